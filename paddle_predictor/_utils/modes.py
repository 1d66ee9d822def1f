"""Temporary switching of a layer to eval mode."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import paddle


@contextmanager
def use_eval_mode(layer: paddle.nn.Layer) -> Iterator[None]:
    """Put `layer` in eval mode within the block, then restore the previous mode of each sublayer."""
    previous_modes = [(sublayer, sublayer.training) for sublayer in layer.sublayers(include_self=True)]
    for sublayer, _ in previous_modes:
        sublayer.training = False
    try:
        yield
    finally:
        for sublayer, was_training in previous_modes:
            sublayer.training = was_training
