"""Time spans, conversion between seconds and frames, and the frame limit of exported models."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

# If an utterance has at most this many frames before and after each control, every integer in the duration
# arithmetic stays below 2**24. The result is then exact even in a runtime that computes integers in float32.
MAX_GRAPH_FRAMES = 65_000


class Span(NamedTuple):
    """The time interval of a sentence, a word or a phone.

    Attributes:
        label: The text of the sentence or word, or the symbol of the phone.
        start: Start time in seconds.
        end: End time in seconds.
    """

    label: str
    start: float
    end: float


def seconds_to_frames(seconds: Any, sample_rate: int, hop_length: int) -> np.ndarray:
    """Convert a number or an array of seconds to int64 frames, rounding half up."""
    return np.floor(np.asarray(seconds) * sample_rate / hop_length + 0.5).astype("int64")


def frames_to_seconds(frames: Any, sample_rate: Any, hop_length: int) -> Any:
    """Convert frames to seconds.

    Args:
        frames: A number, a NumPy array or a floating-point tensor.
        sample_rate: Samples per second. It may be a tensor, because Paddle divides by a Python number by
            multiplying with its reciprocal, which can change the last bit.
        hop_length: Samples per frame.

    Returns:
        Seconds in the type of `frames`, or float64 for integers.
    """
    return frames * hop_length / sample_rate
