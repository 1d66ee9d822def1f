"""Limits on the tokens and frames of a model call, which are checked before the model runs.

The memory of self-attention grows with the square of the sequence length, so without these limits one request
could exhaust the memory of a server.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from paddle_predictor.config.controls import ControlValue
from paddle_predictor.synthesis.ssml_controls import DurationConstraint

MAX_TOKENS_PER_CALL = 2_000
MAX_FRAMES_PER_CALL = 12_000
MAX_SSML_FRAMES_PER_CALL = 6_000
MAX_SSML_FRAMES_PER_TEXT = 50_000
# The duration that is assumed for a token before the model has predicted one.
TYPICAL_FRAMES_PER_TOKEN = 8


def estimate_frames(
    token_count: int, controls: Mapping[str, ControlValue], constraints: Iterable[DurationConstraint]
) -> np.ndarray:
    """Estimate the duration of each token after all controls, without running the model.

    Args:
        token_count: The number of tokens, M.
        controls: The controls, each a number or (M,).
        constraints: The duration constraints, each after those nested in it.

    Returns:
        The frames of each token, float64 (M,). They are exact for fixed durations.

    Raises:
        ValueError: If the fixed durations inside a constraint already exceed it.
    """
    exact_frames = np.broadcast_to(controls.get("exact_frames", -1), token_count)
    is_fixed = exact_frames >= 0
    durations = np.asarray(controls.get("durations", TYPICAL_FRAMES_PER_TOKEN), "float64")
    scaled_frames = np.maximum(durations * controls.get("alpha", 1), controls.get("min_frames", 0))
    frames = np.where(is_fixed, exact_frames, scaled_frames)
    for token_slice, target_frames, description in constraints:
        window, is_free = frames[token_slice], ~is_fixed[token_slice]
        fixed_total, free_total = round(window[~is_free].sum()), window[is_free].sum()
        if fixed_total > target_frames:
            raise ValueError(
                f"{description} cannot last {target_frames:,} frames: the breaks, pauses and fixed durations "
                f"inside it already last {fixed_total:,}"
            )
        if free_total:
            window[is_free] *= (target_frames - fixed_total) / free_total
        is_fixed[token_slice] = True
    return frames


def check_call_limits(frames: np.ndarray, call_bounds: Sequence[int] | np.ndarray) -> None:
    """Raise `ValueError` if a model call has too many tokens or too many of the estimated `frames` (M,)."""
    for unit, counts, limit, remedy in (
        ("tokens", np.diff(call_bounds), MAX_TOKENS_PER_CALL, "split the text into shorter sentences"),
        (
            "frames (estimated)",
            _sum_by_call(frames, call_bounds),
            MAX_FRAMES_PER_CALL,
            "split the text into shorter sentences, or reduce alpha, the pauses or the requested durations",
        ),
    ):
        if counts.max(initial=0) > limit:
            raise ValueError(
                f"model call {counts.argmax() + 1} of {len(counts)} has {counts.max():,.0f} {unit}, "
                f"which exceeds the limit of {limit:,}; {remedy}"
            )


def check_ssml_limits(added_frames: np.ndarray, call_bounds: np.ndarray, phone_count: int) -> None:
    """Raise `ValueError` if SSML adds too many frames to a model call or to the whole text.

    Args:
        added_frames: The frames that breaks, durations and slower rates add to each token, (M,).
        call_bounds: The index of the first token of each call, followed by M.
        phone_count: The number of tokens from the frontend. SSML may always double the length of a text.
    """
    call_frames = _sum_by_call(added_frames, call_bounds)
    text_limit = max(MAX_SSML_FRAMES_PER_TEXT, phone_count * TYPICAL_FRAMES_PER_TOKEN)
    for scope, frames, limit in (
        ("text", call_frames.sum(), text_limit),
        ("model call", call_frames.max(), MAX_SSML_FRAMES_PER_CALL),
    ):
        if frames > limit:
            raise ValueError(
                f"SSML adds {frames:,.0f} frames to one {scope}, which exceeds the limit of {limit:,}"
            )


def _sum_by_call(frames: np.ndarray, call_bounds: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([[0], frames.cumsum()])[call_bounds]).round()
