"""The length regulator as a copy of rows, and its gradient as sums of rows.

Both are limited by memory bandwidth, so they use NumPy and need no compiled kernel.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from paddle_predictor._utils import paddle_compat
from paddle_predictor._utils.arrays import to_tensor
from paddle_predictor.fast_path.autograd import attach_backward
from paddle_predictor.fast_path.tensors import is_supported, view_as_array
from paddle import Tensor

# The gradient gathers this many floats at a time, so that it sums them while they are in the cache.
GATHER_CHUNK_FLOATS = 2**16
# Up to this length, Paddle's `gather` is faster than converting a result from NumPy.
MAX_GATHERED_FRAMES = 1024


def repeat_tokens(xs: Tensor, frame_counts: np.ndarray, pad_value: float) -> Tensor | None:
    """Repeat each token for its duration.

    Args:
        xs: The tokens' features (B, T, C).
        frame_counts: Non-negative integer durations (B, T), of which at least one is positive.
        pad_value: The value after the end of a shorter utterance.

    Returns:
        The frames (B, L, C), or None to fall back to Paddle's ops.
    """
    if not is_supported(xs) or 0 in xs.shape:
        return None
    if len(frame_counts) == 1 and xs.stop_gradient:
        token_indices = np.arange(frame_counts.size, dtype=np.int64).repeat(frame_counts[0])
        if len(token_indices) <= MAX_GATHERED_FRAMES:
            return paddle_compat.get_c_ops().gather(xs, to_tensor(token_indices), 1)
    tokens = view_as_array(xs)
    # NumPy requests huge pages. Paddle does not, so its page faults cost five times as much as the copy.
    if len(frame_counts) == 1:
        frames = tokens.repeat(frame_counts[0], 1)
    else:
        frames = _repeat_and_pad(tokens, frame_counts, pad_value)
    return attach_backward(frames, [xs], partial(_sum_frames_by_token, frame_counts))


def _repeat_and_pad(tokens: np.ndarray, frame_counts: np.ndarray, pad_value: float) -> np.ndarray:
    lengths = frame_counts.sum(1).tolist()
    frames = np.empty((len(tokens), max(lengths), tokens.shape[2]), np.float32)
    token_indices = np.arange(frame_counts.shape[1])
    for output, utterance, counts, length in zip(frames, tokens, frame_counts, lengths):
        # In any mode but "raise", NumPy writes directly to `out`.
        utterance.take(token_indices.repeat(counts), 0, output[:length], "clip")
        output[length:] = pad_value
    return frames


def _sum_frames_by_token(frame_counts: np.ndarray, grad_frames: np.ndarray) -> list[np.ndarray]:
    """Return the tokens' gradient. Grouping by duration is several times faster than `np.add.reduceat`."""
    batch_size, length, channels = grad_frames.shape
    rows = grad_frames.reshape(-1, channels)
    first_rows = (frame_counts.cumsum(1) - frame_counts + np.arange(batch_size)[:, None] * length).ravel()
    sums = np.zeros((frame_counts.size, channels), np.float32)
    for duration in np.unique(frame_counts[frame_counts > 0]).tolist():
        token_indices = np.flatnonzero(frame_counts == duration)
        chunk_size = max(GATHER_CHUNK_FLOATS // (duration * channels), 1)
        for start in range(0, len(token_indices), chunk_size):
            chunk = token_indices[start : start + chunk_size]
            sums[chunk] = rows.take(first_rows[chunk] + np.arange(duration)[:, None], 0).sum(0)
    return [sums]
