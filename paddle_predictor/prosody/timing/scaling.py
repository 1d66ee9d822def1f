"""Scaling and fitting of validated frame counts, such that no token loses all of its frames.

Frame counts are nonempty int64 arrays or tensors of shape (B, T).
"""

from __future__ import annotations

import numpy as np

from paddle_predictor._utils.arrays import Array, get_namespace
from paddle_predictor._utils.tensors import make_constant
from paddle_predictor.config.constraints import Constraint
from paddle_predictor.prosody.timing.rounding import MAX_DYGRAPH_FRAMES, scale_and_round
from paddle_predictor.prosody.timing.spans import Spans, UtteranceSpans
import paddle

_UTTERANCE_LENGTH = Constraint(
    f"below {MAX_DYGRAPH_FRAMES:,} frames", lambda lengths: lengths < MAX_DYGRAPH_FRAMES
)


def check_utterance_lengths(name: str, ds: Array, alpha: Array = 1.0) -> None:
    """Raise `ValueError` in dygraph if a row of `ds * alpha` (B, T) sums to `MAX_DYGRAPH_FRAMES` or more."""
    if paddle.in_dynamic_mode():
        _UTTERANCE_LENGTH.check(name, (np.asarray(ds, np.float64) * np.asarray(alpha)).sum(1))


def scale_frame_counts(frames: Array, alpha: Array) -> Array:
    """Multiply `frames` by a validated `alpha` that broadcasts to them, as `scale_durations` specifies."""
    check_utterance_lengths("the sum of the durations times alpha", frames, alpha)
    # Tokens with an alpha of 1 are excluded, so that rounding cannot change them.
    frames_to_scale = frames * (alpha != 1).astype("int64")
    min_frames = get_namespace(frames).minimum(frames_to_scale, make_constant(1, frames))
    unscaled_frames = frames - frames_to_scale
    scaled_frames = scale_and_round(frames_to_scale, alpha)
    return unscaled_frames + enforce_min_durations(scaled_frames, min_frames, UtteranceSpans())


def fit_frame_counts(frames: Array, totals: Array, spans: Spans, min_frames: Array | None = None) -> Array:
    """Scale the frame counts of each span proportionally, so that they sum to its total.

    Args:
        frames: The frame counts, (B, T).
        totals: The target length of each span, in the shape that `spans.compute_span_totals` returns.
        spans: The partition of the tokens.
        min_frames: The minimum of each token (B, T), or None. A token with frames always keeps at least one.

    Returns:
        The new frame counts, (B, T). A span exceeds its total if the minimums require more frames.
    """
    xp = get_namespace(frames)
    one_if_nonempty = xp.minimum(frames, make_constant(1, frames))
    min_frames = one_if_nonempty if min_frames is None else xp.maximum(min_frames, one_if_nonempty)
    return enforce_min_durations(spans.distribute_totals(totals, frames), min_frames, spans)


def enforce_min_durations(frames: Array, min_frames: Array, spans: Spans) -> Array:
    """Lengthen each token to its minimum, and shorten the other tokens of its span to compensate.

    Each token is shortened in proportion to its surplus over its own minimum.

    Args:
        frames: The frame counts, (B, T).
        min_frames: The minimum of each token, (B, T).
        spans: The partition of the tokens.

    Returns:
        The new frame counts, (B, T). A span becomes longer only if its surplus is less than its deficit.
    """
    xp = get_namespace(frames)
    if xp is np and (frames >= min_frames).all():
        return frames
    lengthened = xp.maximum(frames, min_frames)
    surplus = lengthened - min_frames
    total_deficit = spans.compute_span_totals(lengthened - frames)
    total_reduction = xp.minimum(total_deficit, spans.compute_span_totals(surplus))
    return lengthened - spans.distribute_totals(total_reduction, surplus)
