"""Checks of frame counts, shared by dygraph mode and by the runner of exported models.

The duration arithmetic never raises, because a static graph cannot. It gets as close to `total_frames` as the
other controls allow, and these checks infer the cause of a mismatch from the resulting durations.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike


def check_frame_limit(lengths: np.ndarray, limit: int) -> None:
    """Check that utterances of `lengths` (B,) frames form a padded batch of at most `limit` frames."""
    frame_count = len(lengths) * float(lengths.max(initial=0))
    if frame_count > limit:
        raise ValueError(
            f"the durations produce {frame_count:,.0f} frames (batch size times the longest utterance), "
            f"more than max_frames={limit:,}"
        )


def check_total_frames(total_frames: ArrayLike, durations: np.ndarray) -> None:
    """Check that each utterance's durations sum to its `total_frames`.

    Args:
        total_frames: A number, or shape (B,) or (B, 1). 0 leaves an utterance unconstrained.
        durations: The final durations in frames (B, T).
    """
    expected, actual = np.reshape(total_frames, -1), durations.sum(1)
    check_totals(np.where(expected == 0, actual, expected), actual)


def check_totals(expected: np.ndarray, actual: np.ndarray) -> None:
    """Check that the `actual` frame counts of utterances or token groups equal the `expected` ones."""
    expected, actual = np.broadcast_arrays(expected, actual)
    is_too_small, is_too_large = expected < actual, expected > actual
    if is_too_small.any():
        raise ValueError(
            f"total_frames must be at least {actual[is_too_small][0]} here, got {expected[is_too_small][0]}: "
            "each token with a nonzero duration needs one frame, or its min_frames or exact_frames"
        )
    if is_too_large.any():
        raise ValueError(
            f"total_frames must be {actual[is_too_large][0]} here, got {expected[is_too_large][0]}: "
            "every duration is 0 or fixed by exact_frames, so no token can be lengthened"
        )
