"""Sizes, constants and casts in forms that are correct on every runtime and device.

Combine an integer with an integer tensor through `make_constant`. With a Python number, the ONNX graph would
compute in floating point and lose precision when converted to float16. In dygraph mode, a size is a Python
integer, and a new tensor is created on the device of an existing one, never on the default device.
"""

from __future__ import annotations

import re
from typing import TypeAlias

import numpy as np

from paddle_predictor._utils.arrays import Array, to_tensor, upcast_half
import paddle

# An integer if the size is known, or a tensor (1,) for a dynamic dimension of a static graph.
Size: TypeAlias = int | paddle.Tensor


def get_size(x: Array, axis: int, dtype: str = "int64") -> Size:
    """Return the size of `x` along `axis`. `dtype` is the type of a dynamic size."""
    if x.shape[axis] >= 0:
        return x.shape[axis]
    return paddle.shape(x).astype(dtype)[axis : axis + 1]


def get_batch_and_length(x: Array, dtype: str = "int64") -> tuple[Size, Size]:
    """Return the sizes of axes 0 and 1 of `x`."""
    return get_size(x, 0, dtype), get_size(x, 1, dtype)


def get_max_size(x: Array) -> Size:
    """Return the maximum of the integers `x` as a size. On an accelerator, this synchronizes."""
    return int(x.max()) if paddle.in_dynamic_mode() else x.max().reshape([1])


def add_to_size(size: Size, increment: int) -> Size:
    """Return `size + increment`."""
    return size + make_constant(increment, size)


def multiply_sizes(first: Size, second: Size) -> Size:
    """Return `first * second`."""
    like = second if isinstance(first, int) else first
    return make_constant(first, like) * make_constant(second, like)


def to_shape_dimension(size: Size) -> Size:
    """Return `size` as an element of a shape, which Paddle 2.6 requires to be int32."""
    return size if isinstance(size, int) else size.astype("int32")


def make_constant(value: float | Size, like: Array) -> Array:
    """Return `value` as an operand for arithmetic with `like`.

    If `like` is a tensor, a number becomes a tensor (1,) of its dtype and device. Otherwise it is unchanged.
    """
    if isinstance(like, (int, np.ndarray)) or not isinstance(value, (int, float)):
        return value
    if paddle.in_dynamic_mode():
        return to_tensor(np.array([value]), like).astype(like.dtype)
    return paddle.full([1], value, like.dtype)


def make_range(count: Size, like: paddle.Tensor) -> paddle.Tensor:
    """Return the int64 tensor `[0, ..., count - 1]` on the device of `like`."""
    # With a Python integer, `paddle.arange` of Paddle 3 would compute in float64.
    if isinstance(count, int):
        return to_tensor(np.arange(count, dtype="int64"), like)
    return paddle.arange(count, dtype="int64")


def make_full_like(x: paddle.Tensor, value: float) -> paddle.Tensor:
    """Return `paddle.full_like(x, value)` on the device of `x`."""
    if paddle.in_dynamic_mode():
        return make_constant(float(value), x).expand(x.shape)
    return paddle.full_like(x, value)


def make_zeros(shape: list[Size], like: paddle.Tensor) -> paddle.Tensor:
    """Return zeros of `shape` with the dtype and device of `like`."""
    if paddle.in_dynamic_mode():
        return make_constant(0, like).expand(shape)
    return paddle.zeros(shape, like.dtype)


def is_floating_point(x: Array) -> bool:
    """Return whether the array or tensor `x` has a floating-point dtype."""
    if isinstance(x, np.ndarray):
        return x.dtype.kind == "f"
    return bool(re.search("float|fp|bf", str(x.dtype).lower()))


def truncate_to_int64(x: Array) -> Array:
    """Cast the non-negative values `x` to int64, dropping any fraction."""
    if isinstance(x, np.ndarray) or paddle.in_dynamic_mode() or not is_floating_point(x):
        return x.astype("int64")
    # In paddle.inference 3.3, the first consumer of a oneDNN result, such as this cast's, may overwrite it
    # before the other consumers have run. So the cast has a single consumer, which allocates a new tensor.
    integers = x.astype("int64")
    return paddle.maximum(integers, make_constant(0, integers))


def to_cpu(x: paddle.Tensor, mask: paddle.Tensor | None = None) -> tuple[paddle.Tensor, paddle.Tensor | None]:
    """Copy `x` and an optional boolean `mask` of the same shape to the CPU in a single transfer.

    A copied tensor has no gradient and is upcast from half precision. CPU tensors and static graph variables
    are returned unchanged.
    """
    if mask is not None and _is_on_accelerator(x) and _is_on_accelerator(mask) and 0 not in x.shape:
        upcast = upcast_half(x)
        values, mask_values = paddle.stack([upcast, mask.astype(upcast.dtype)]).numpy()
        return to_tensor(values), to_tensor(mask_values != 0)
    if mask is not None and _is_on_accelerator(mask):
        mask = to_tensor(mask.numpy())
    return (to_tensor(upcast_half(x).numpy()) if _is_on_accelerator(x) else x), mask


def move_to_device(x: Array, like: paddle.Tensor) -> paddle.Tensor:
    """Return the array or tensor `x` as a tensor on the device of `like`. A copy has no gradient."""
    if isinstance(x, np.ndarray):
        return to_tensor(x, like)
    return x if is_same_device(x, like) else to_tensor(upcast_half(x).numpy(), like)


def is_same_device(x: paddle.Tensor, other: paddle.Tensor) -> bool:
    """Return whether two tensors are on the same device, which is always true in a static graph."""
    return not paddle.in_dynamic_mode() or str(x.place) == str(other.place)


def _is_on_accelerator(x: paddle.Tensor) -> bool:
    return paddle.in_dynamic_mode() and not x.place.is_cpu_place()
