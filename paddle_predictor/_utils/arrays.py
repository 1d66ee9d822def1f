"""Conversion between NumPy arrays and tensors.

Arithmetic on small inputs is written once, and runs on NumPy for dygraph CPU tensors and on Paddle otherwise.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from paddle_predictor._utils import paddle_compat
import paddle

# A NumPy array or a Paddle tensor. Code typed with it uses only operations that both support.
Array = Any

HALF_DTYPES = (paddle.float16, paddle.bfloat16)
_plain_ops_enabled = ContextVar("plain_ops", default=False)


@contextmanager
def plain_ops() -> Iterator[None]:
    """Run the layers on native Paddle ops only, as they run on a GPU or in a static graph.

    This context manager disables the CPU fast path for the current thread.
    """
    token = _plain_ops_enabled.set(True)
    try:
        yield
    finally:
        _plain_ops_enabled.reset(token)


def is_numpy_allowed() -> bool:
    """Return whether NumPy may replace Paddle ops: in dygraph mode and outside `plain_ops`."""
    return paddle.in_dynamic_mode() and not _plain_ops_enabled.get()


def can_use_numpy(x: paddle.Tensor) -> bool:
    """Return whether NumPy may replace Paddle ops on `x`, which requires `x` to be on the CPU."""
    return is_numpy_allowed() and x.place.is_cpu_place()


def upcast_half(x: paddle.Tensor) -> paddle.Tensor:
    """Cast a half-precision tensor to float32, which is exact and has a kernel for every op."""
    return x.astype("float32") if x.dtype in HALF_DTYPES else x


def to_array(x: paddle.Tensor) -> Array:
    """Return `x` as a NumPy array if `can_use_numpy(x)`, else as a tensor. Half precision is upcast.

    On a few hundred elements, NumPy is about ten times faster than Paddle.
    """
    x = upcast_half(x)
    return x.numpy() if can_use_numpy(x) else x


def to_tensor(x: Array, like: paddle.Tensor | None = None) -> paddle.Tensor:
    """Convert a NumPy array to a tensor, and return a tensor unchanged.

    The new tensor is on the device of `like`, or on the CPU if `like` is None. On the CPU it may share memory
    with the array, so the caller must not modify the array afterwards.
    """
    if not isinstance(x, np.ndarray):
        return x
    if not paddle.in_dynamic_mode():
        return paddle.to_tensor(x)
    if like is not None and not like.place.is_cpu_place():
        return paddle.to_tensor(x, place=like.place)
    return paddle_compat.wrap_array(x if x.flags.carray else x.copy())


def convert_like(x: paddle.Tensor, like: Array) -> Array:
    """Copy the tensor `x` from any device to a NumPy array if `like` is one, else return it unchanged."""
    return upcast_half(x).numpy() if isinstance(like, np.ndarray) else x


def get_namespace(x: Array) -> Any:
    """Return the module, `numpy` or `paddle`, whose functions accept `x`."""
    return np if isinstance(x, np.ndarray) else paddle
