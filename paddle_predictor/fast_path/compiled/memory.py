"""Buffers: how Python describes memory to a kernel, and how the kernel accesses it."""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from paddle_predictor.fast_path.compiled.jit import intrinsic, subroutine
from paddle_predictor.fast_path.compiled.target import CHECK_BOUNDS, PANEL_WIDTH

CACHE_LINE_FLOATS = 16


class Buffer(NamedTuple):
    """The address and element count of contiguous memory. It does not keep the memory alive."""

    address: int
    size: int


NO_BUFFER = Buffer(0, 0)


def allocate(*shape: int) -> np.ndarray:
    """Return an uninitialized float32 array. Every float buffer that a kernel writes comes from here."""
    return np.empty(shape, np.float32)


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return an uninitialized float32 array that starts on a cache line."""
    size = math.prod(shape)
    storage = allocate(size + CACHE_LINE_FLOATS)
    start = -storage.ctypes.data // storage.itemsize % CACHE_LINE_FLOATS
    return storage[start : start + size].reshape(shape)


def get_buffer(array: np.ndarray) -> Buffer:
    """Return the buffer of a C-contiguous array, which the caller must keep alive."""
    flags = array.flags
    if not flags.c_contiguous:
        raise ValueError(f"array must be C-contiguous, got shape {array.shape} and strides {array.strides}")
    if flags.writeable and array.size:  # This is three times as fast as `array.ctypes`.
        return Buffer(ctypes.addressof(ctypes.c_char.from_buffer(array)), array.size)
    return Buffer(array.ctypes.data, array.size)


@subroutine
def count_panels(channels: int) -> int:
    """Return the number of panels, of `PANEL_WIDTH` channels each, that cover `channels`."""
    return (channels + PANEL_WIDTH - 1) // PANEL_WIDTH


@subroutine
def get_task_range(item_count: int, task: int, task_count: int) -> tuple[int, int]:
    """Return the first item and the number of items of `task`, when the items are split evenly."""
    first = item_count * task // task_count
    return first, item_count * (task + 1) // task_count - first


def get_array_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit the pointer to the first element of `array`."""
    return context.make_array(array_type)(context, builder, array).data


def emit_bounds_check(context: Any, builder: Any, array_type: Any, array: Any, start: Any, size: Any) -> None:
    """With bounds checking on, emit code that raises unless `size` elements from `start` are in `array`."""
    if not CHECK_BOUNDS:
        return
    length = context.make_array(array_type)(context, builder, array).nitems
    is_negative = builder.icmp_signed("<", builder.or_(start, size), start.type(0))
    is_past_end = builder.icmp_signed(">", builder.add(start, size), length)
    with cgutils.if_unlikely(builder, builder.or_(is_negative, is_past_end)):
        context.call_conv.return_user_exc(builder, IndexError, ("buffer access is out of bounds",))


def _emit_array(context: Any, builder: Any, array_type: Any, data: Any, size: Any) -> Any:
    array = context.make_array(array_type)(context, builder)
    itemsize = size.type(array_type.dtype.bitwidth // 8)
    context.populate_array(
        array, data=data, shape=[size], strides=[itemsize], itemsize=itemsize, meminfo=None
    )
    return array._getvalue()


def _make_buffer_view(dtype: Any) -> Any:
    array_type = types.Array(dtype, 1, "C")

    @intrinsic
    def view_buffer(typing_context: Any, buffer: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            fields = builder.bitcast(values[0], cgutils.intp_t.as_pointer())
            address, size = (builder.load(builder.gep(fields, [cgutils.intp_t(index)])) for index in (0, 1))
            data = builder.inttoptr(address, context.get_data_type(dtype).as_pointer())
            return _emit_array(context, builder, array_type, data, size)

        return array_type(buffer), generate

    return view_buffer


# In compiled code, these return a `Buffer` as a one-dimensional array.
as_float32 = _make_buffer_view(types.float32)
as_int64 = _make_buffer_view(types.int64)
as_uint32 = _make_buffer_view(types.uint32)
as_uint64 = _make_buffer_view(types.uint64)


@intrinsic
def get_span(typing_context: Any, array: Any, start: Any, size: Any) -> Any:
    """Return `array[start : start + size]`. A slice would silently clip a range that is out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, offset, length = values
        emit_bounds_check(context, builder, array, source, offset, length)
        data = builder.gep(get_array_data(context, builder, array, source), [offset])
        return _emit_array(context, builder, array, data, length)

    return array(array, types.int64, types.int64), generate


@intrinsic
def copy_span(typing_context: Any, source: Any, target: Any) -> Any:
    """Copy all of the array `source` to the start of the array `target`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source_array = context.make_array(source)(context, builder, values[0])
        size = source_array.nitems
        emit_bounds_check(context, builder, target, values[1], size.type(0), size)
        target_data = get_array_data(context, builder, target, values[1])
        cgutils.raw_memcpy(builder, target_data, source_array.data, size, source.dtype.bitwidth // 8)

    return types.void(source, target), generate


@subroutine
def copy_strided(
    source: np.ndarray,
    source_start: int,
    source_stride: int,
    target: np.ndarray,
    target_start: int,
    target_stride: int,
    size: int,
) -> None:
    """Copy `size` elements, which is at most `PANEL_WIDTH`, between two strided sequences."""
    # The constant bound lets LLVM unroll the loop, and unsigned indices skip the handling of negative ones.
    for index in range(PANEL_WIDTH):
        if index < size:
            value = source[np.uint64(source_start + index * source_stride)]
            target[np.uint64(target_start + index * target_stride)] = value


@subroutine
def fill_zeros(array: np.ndarray) -> None:
    """Set every element of a one-dimensional array to 0."""
    for index in range(len(array)):
        array[index] = 0
