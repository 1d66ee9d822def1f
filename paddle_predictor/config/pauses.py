"""Conversion of durations and pauses in seconds to the frame counts that the duration controls take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from paddle_predictor.config.constraints import validate_number
from paddle_predictor.config.units import seconds_to_frames

MAX_SECONDS = 10**6  # Keeps frame counts far below integer overflow.


def convert_duration_to_frames(name: str, seconds: Any, sample_rate: int, hop_length: int) -> int:
    """Validate a duration in seconds and round it to the nearest number of frames.

    Args:
        name: Name of the argument, for error messages.
        seconds: The duration, in [0, `MAX_SECONDS`).
        sample_rate: Samples per second.
        hop_length: Samples per frame.

    Raises:
        TypeError: If `seconds` is not a number.
        ValueError: If `seconds` is out of range.
    """
    validate_number(name, seconds, 0, MAX_SECONDS)
    return int(seconds_to_frames(seconds, sample_rate, hop_length))


def convert_pauses_to_frames(pause: object, sample_rate: int, hop_length: int) -> dict[str, int]:
    """Convert the `pause` argument, which maps phones or punctuation to seconds, to frame counts."""
    if not isinstance(pause, Mapping):
        raise TypeError(f"pause must map phones to seconds, as in {{'sp': 0.3}}, got {pause!r}")
    return {
        symbol: convert_duration_to_frames(f"the pause {symbol!r}", seconds, sample_rate, hop_length)
        for symbol, seconds in pause.items()
    }


def merge_fixed_durations(pause_frames: Any, exact_frames: Any) -> Any:
    """Return `exact_frames` where it is not negative, and `pause_frames` elsewhere.

    Both are integer arrays or tensors that broadcast together, with -1 for an unconstrained token. Arithmetic
    replaces `where` so that the same code runs on NumPy and on Paddle.
    """
    difference = exact_frames - pause_frames
    # The sum is `exact_frames`, broadcast to the shape and type of the result.
    has_exact_frames = (difference + pause_frames >= 0).astype(difference.dtype)
    return pause_frames + difference * has_exact_frames
