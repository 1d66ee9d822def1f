"""Temporary placement of a layer on the CPU for an export."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from paddle_predictor._utils.extras import import_optional
from paddle_predictor._utils.modes import use_eval_mode

if TYPE_CHECKING:
    import paddle
else:
    paddle = import_optional("paddle", "cpu")


@contextmanager
def use_cpu_eval_mode(layer: paddle.nn.Layer) -> Iterator[None]:
    """Put `layer` in eval mode on the CPU, and make the CPU the default device, within the block.

    A GPU may round matrix products to TF32, so its dygraph results are not a valid reference for an exported
    graph. The device and mode of each sublayer are restored on exit.
    """
    default_device = paddle.get_device()
    sublayer_devices = _list_sublayer_devices(layer)
    must_move = any(device != "cpu" for _, device in sublayer_devices)
    try:
        paddle.set_device("cpu")
        if must_move:
            layer.to("cpu")
        with use_eval_mode(layer):
            yield
    finally:
        paddle.set_device(default_device)
        if must_move:
            # `Layer.to` is recursive. Parents come first, so each sublayer ends up on its own device.
            for sublayer, device in sublayer_devices:
                sublayer.to(device)


def _list_sublayer_devices(layer: paddle.nn.Layer) -> list[tuple[paddle.nn.Layer, str]]:
    """Return each sublayer that directly owns tensors, with the name of their device, such as `gpu:0`."""
    sublayer_devices = []
    for sublayer in layer.sublayers(include_self=True):
        tensors = [*sublayer.parameters(include_sublayers=False), *sublayer.buffers(include_sublayers=False)]
        if tensors:
            # `Layer.to` of Paddle 2.6 accepts a device name, but not the value of `Tensor.place`.
            device = str(tensors[0].place).removeprefix("Place(").removesuffix(")")
            sublayer_devices.append((sublayer, device))
    return sublayer_devices
