"""Expansion of tokens to frames, and the indexing operations that implement it.

B is the batch size, T the number of tokens, L the number of frames of the longest utterance and C the number
of channels. Durations are integer frame counts.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from paddle_predictor._utils.arrays import Array, plain_ops, to_tensor, upcast_half
from paddle_predictor._utils.tensors import (
    Size,
    add_to_size,
    get_batch_and_length,
    get_max_size,
    get_size,
    make_constant,
    make_full_like,
    make_range,
    make_zeros,
    multiply_sizes,
    to_shape_dimension,
)
import paddle

_fixed_frame_count: ContextVar[int | None] = ContextVar("fixed_frame_count", default=None)


@contextmanager
def use_fixed_frame_count(frame_count: int) -> Iterator[None]:
    """Pad or truncate every expanded utterance to exactly `frame_count` frames, in the current thread.

    Durations are unchanged. A graph traced from inputs of static shapes then has only static shapes.
    Comparisons and reductions replace integer scatters and cumulative sums, which TensorRT does not support.
    """
    reset_token = _fixed_frame_count.set(frame_count)
    try:
        # The fast path does not support a fixed frame count.
        with plain_ops():
            yield
    finally:
        _fixed_frame_count.reset(reset_token)


def get_fixed_frame_count() -> int | None:
    """Return the frame count of the enclosing `use_fixed_frame_count`, or None outside one."""
    return _fixed_frame_count.get()


def compute_frame_indices(ds: Array) -> Array:
    """Return the index of each frame's token in the flattened batch of B * T tokens.

    Args:
        ds: Durations (B, T).

    Returns:
        int64 (B, L), with B * T on padding.
    """
    if isinstance(ds, np.ndarray):
        return _repeat_token_indices(np.arange(ds.size, dtype="int64"), ds, ds.size)
    token_indices = _count_ended_tokens(ds)
    batch_size, token_count = get_batch_and_length(ds)
    row_length = make_constant(token_count, ds)
    padding_index = make_constant(multiply_sizes(batch_size, token_count), ds)
    row_offsets = make_range(batch_size, ds).unsqueeze(1) * row_length
    is_padding = (token_indices >= row_length).astype("int64")
    return paddle.minimum(row_offsets + token_indices + is_padding * padding_index, padding_index)[:, :-1]


def compute_frame_token_indices(ds: Array) -> Array:
    """Return the index of each frame's token within its utterance.

    Args:
        ds: Durations (B, T).

    Returns:
        int64 (B, L), with -1 on padding.
    """
    if isinstance(ds, np.ndarray):
        return _repeat_token_indices(np.tile(np.arange(ds.shape[1], dtype="int64"), len(ds)), ds, -1)
    token_indices = _count_ended_tokens(ds)
    one = make_constant(1, ds)
    is_valid = (token_indices < make_constant(get_size(ds, 1), ds)).astype("int64")
    return ((token_indices + one) * is_valid - one)[:, :-1]


def _repeat_token_indices(token_indices: np.ndarray, ds: np.ndarray, padding_index: int) -> np.ndarray:
    """Repeat each of the B * T `token_indices` by its duration, and pad the rows to shape (B, L)."""
    lengths = ds.sum(1, keepdims=True)
    max_length = max(lengths.max(initial=0), get_fixed_frame_count() or 0)
    frame_indices = np.full((len(ds), max_length), padding_index, "int64")
    frame_indices[np.arange(max_length) < lengths] = token_indices.repeat(ds.ravel())
    return frame_indices[:, : get_fixed_frame_count()]


def _count_ended_tokens(ds: paddle.Tensor) -> paddle.Tensor:
    """Return the number of tokens that end at or before each frame, shape (B, L + 1).

    This count is the index of the frame's token, or T on padding. Callers drop the extra frame in their last
    step, because L may be 0 and Paddle 2.6 cannot compare empty tensors.
    """
    # Neither `repeat_interleave` nor `searchsorted` converts to ONNX.
    end_frames = compute_cumsum(ds)
    fixed_frame_count = get_fixed_frame_count()
    if fixed_frame_count is not None:
        frame_indices = make_range(fixed_frame_count + 1, ds).unsqueeze(1)
        return (end_frames.unsqueeze(1) <= frame_indices).astype("int64").sum(2)
    return count_at_most(end_frames, add_to_size(get_max_size(end_frames), 1))


def gather_frames(xs: paddle.Tensor, frame_indices: Array, pad_value: float) -> paddle.Tensor:
    """Copy the features of each token to its frames.

    Args:
        xs: Token features (B, T, C).
        frame_indices: The result of `compute_frame_indices`, shape (B, L).
        pad_value: The value of padded frames.

    Returns:
        Frame features (B, L, C).
    """
    table = upcast_half(xs).flatten(0, 1)
    if not isinstance(frame_indices, np.ndarray) or frame_indices[:, -1].max() == len(table):
        table = paddle.concat([table, make_full_like(table[:1], pad_value)])
    frames = _gather_rows(table, to_tensor(frame_indices, xs))
    return frames if frames.dtype == xs.dtype else frames.astype(xs.dtype)


def make_padding_mask(lengths: paddle.Tensor, like: paddle.Tensor) -> paddle.Tensor:
    """Return a mask (B, L) that is true from index `lengths` (B,) on, where `like` has shape (B, L, ...)."""
    if 0 in tuple(like.shape[:2]):
        return to_tensor(np.zeros(like.shape[:2], bool), like)
    return make_range(get_size(like, 1), lengths).unsqueeze(0) >= lengths.unsqueeze(1)


def compute_cumsum(x: Array) -> Array:
    """Return the cumulative sum along each row of the integers `x` (B, T)."""
    if isinstance(x, np.ndarray) or get_fixed_frame_count() is None:
        return x.cumsum(1)
    token_indices = make_range(x.shape[1], x)
    lower_triangle = (token_indices.unsqueeze(1) >= token_indices).astype(x.dtype)
    return (x.reshape([-1, 1, x.shape[1]]) * lower_triangle).sum(2)


def count_at_most(values: paddle.Tensor, limit: Size) -> paddle.Tensor:
    """Return counts (B, `limit`), where `[b, i]` is the number of `values[b]` that are at most `i`.

    `values` (B, T) must be integers in [0, `limit`).
    """
    return compute_cumsum(sum_segments(make_full_like(values, 1), values, limit))


def sum_segments(values: Array, segment_ids: Array, segment_count: Size) -> Array:
    """Sum the values that have the same segment id, separately for each row.

    Args:
        values: Shape (B, T) or (B, T, C).
        segment_ids: Integers (B, T) in [0, `segment_count`).
        segment_count: Number of segments per row.

    Returns:
        Sums of shape (B, `segment_count`) or (B, `segment_count`, C).
    """
    channel_shape = list(values.shape[2:])
    if isinstance(values, np.ndarray):
        sums = np.zeros([len(values), segment_count, *channel_shape], values.dtype)
        np.add.at(sums, (np.arange(len(values))[:, None], segment_ids), values)
        return sums
    if get_fixed_frame_count() is not None:
        # An unsqueeze must not follow an int64 product: paddle.inference 3.3 fuses them and drops the axis.
        row_shape = [-1, 1, segment_ids.shape[1]]
        one_hot = (
            segment_ids.reshape(row_shape) == make_range(segment_count, segment_ids).unsqueeze(1)
        ).astype(values.dtype)
        return one_hot @ values if channel_shape else (one_hot * values.reshape(row_shape)).sum(2)
    batch_size, token_count = get_batch_and_length(segment_ids, "int32")
    indices = _flatten_indices(segment_ids, get_size(segment_ids, 0), segment_count)
    segment_dimension = to_shape_dimension(segment_count)
    sums = make_zeros([multiply_sizes(batch_size, segment_dimension), *channel_shape], values)
    # Paddle 2.6 requires `indices` and `values` to have the same length, even if it is dynamic.
    flat_length = multiply_sizes(batch_size, token_count)
    sums = paddle.scatter_nd_add(
        sums, indices.reshape([flat_length, 1]), values.reshape([flat_length, *channel_shape])
    )
    return sums.reshape([batch_size, segment_dimension, *channel_shape])


def gather_per_row(values: Array, indices: Array) -> Array:
    """Select elements along axis 1, with separate indices for each row.

    Args:
        values: Shape (B, T) or (B, T, C).
        indices: Integers (B, N) or (1, N) in [0, T).

    Returns:
        Shape (B, N) or (B, N, C).
    """
    if isinstance(values, np.ndarray):
        return values[np.arange(len(values))[:, None], indices]
    return _gather_rows(values.flatten(0, 1), _flatten_indices(indices, *get_batch_and_length(values)))


def _gather_rows(table: paddle.Tensor, indices: paddle.Tensor) -> paddle.Tensor:
    """Return the rows of `table` at `indices` (B, N), with shape (B, N, ...)."""
    if paddle.in_dynamic_mode() and table.ndim == 2 and not table.stop_gradient:
        # On CUDA, only this op has a deterministic gradient, with FLAGS_embedding_deterministic=1.
        return paddle.nn.functional.embedding(indices, table)
    return paddle.gather_nd(table, indices.unsqueeze(2))


def _flatten_indices(indices: paddle.Tensor, batch_size: Size, row_length: Size) -> paddle.Tensor:
    """Convert per-row `indices` (B, N) to indices into a flat array of `batch_size * row_length`."""
    row_offsets = make_range(batch_size, indices).unsqueeze(1) * make_constant(row_length, indices)
    return indices + row_offsets
