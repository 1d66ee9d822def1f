"""Access to the memory of Paddle's CPU tensors."""

from __future__ import annotations

from functools import lru_cache
from types import SimpleNamespace

import numpy as np

from paddle_predictor._utils import paddle_compat
from paddle_predictor._utils.arrays import is_numpy_allowed
import paddle
from paddle import Tensor

_FLOAT32 = paddle.float32


def is_supported(xs: Tensor) -> bool:
    """Return whether `xs` is a float32 dygraph tensor on the CPU, outside `plain_ops`."""
    if not (is_numpy_allowed() and is_cpu_float32(xs)):
        return False
    return not paddle.is_grad_enabled() or paddle_compat.can_replace_data()


def is_cpu_float32(tensor: Tensor) -> bool:
    """Return whether a dygraph tensor is float32 and on the CPU."""
    dtype = tensor.dtype
    # Where the identity test succeeds, it is four times as fast as `==`.
    return (dtype is _FLOAT32 or dtype == _FLOAT32) and tensor.place.is_cpu_place()


def view_as_array(tensor: Tensor) -> np.ndarray:
    """Return a float32 tensor as a read-only array, which is valid only while the caller holds the tensor.

    A tensor that is not contiguous or not on the CPU is copied. A gradient can be on another device.
    """
    if tensor.is_contiguous() and tensor.place.is_cpu_place():
        return _view_memory(tensor.data_ptr(), tuple(tensor.shape))
    return np.ascontiguousarray(tensor.numpy())


@lru_cache(maxsize=256)
def _view_memory(address: int, shape: tuple[int, ...]) -> np.ndarray:
    # Tensors of Paddle 2.6 do not support DLPack.
    interface = {"version": 3, "typestr": "<f4", "shape": shape, "data": (address, True)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))
