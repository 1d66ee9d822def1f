"""Converts the `<break>`, `<prosody>` and `<emphasis>` elements of a text to frames and per-token values."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paddle_predictor.config.units import seconds_to_frames
from paddle_predictor.text.ssml import SsmlDocument

if TYPE_CHECKING:
    from paddle_predictor.synthesis.metadata import ModelMetadata

_NANOSECONDS_PER_SECOND = 10**9


class DurationConstraint(NamedTuple):
    """Requires the tokens in `token_slice` to total exactly `frames`. `description` names it in errors."""

    token_slice: slice
    frames: int
    description: str


class SsmlControls(NamedTuple):
    """The effect of a document's `<prosody>` and `<emphasis>` elements on its M tokens.

    Attributes:
        alpha: The factor on each duration, (M,).
        pitch_shift: The shift in semitones, (M,).
        energy_scale: The factor on the energy, (M,).
        duration_constraints: One for each `duration` attribute, each after those nested in it.
    """

    alpha: np.ndarray
    pitch_shift: np.ndarray
    energy_scale: np.ndarray
    duration_constraints: list[DurationConstraint]


def compute_element_frames(document: SsmlDocument, metadata: ModelMetadata) -> dict[int, int]:
    """Convert the time of each `<break>` and `<prosody duration>` to frames, by the element's source offset.

    The cumulative time is rounded, so rounding errors do not accumulate over the document. An element that is
    nested in a `<prosody duration>` is timed from that element's start, so nested frame counts sum to the
    outer count if their times do.
    """
    timed_ranges = [(element.offset, element.offset, element.seconds) for element in document.breaks]
    timed_ranges += [
        (element.start, element.end, element.seconds)
        for element in document.prosody_elements
        if element.seconds is not None
    ]
    if not timed_ranges:
        return {}
    timed_ranges.sort()
    # Integer nanoseconds make equal sums round to the same frame.
    intervals = []
    elapsed_nanoseconds = 0
    enclosing: list[tuple[int, int]] = []  # the end offset and end time of each open element
    for start_offset, end_offset, seconds in timed_ranges:
        while enclosing and enclosing[-1][0] <= start_offset:
            elapsed_nanoseconds = enclosing.pop()[1]
        end_time = elapsed_nanoseconds + round(seconds * _NANOSECONDS_PER_SECOND)
        intervals.append((elapsed_nanoseconds, end_time))
        enclosing.append((end_offset, end_time))
    interval_seconds = np.array(intervals) / _NANOSECONDS_PER_SECOND
    frames = np.diff(seconds_to_frames(interval_seconds, metadata.sample_rate, metadata.hop_length))[:, 0]
    return {start_offset: count for (start_offset, _, _), count in zip(timed_ranges, frames.tolist())}


def compute_ssml_controls(
    document: SsmlDocument,
    char_spans: np.ndarray,
    element_frames: dict[int, int],
    metadata: ModelMetadata,
    speaker_id: int | None,
) -> SsmlControls:
    """Apply each `<prosody>` and `<emphasis>` element to the tokens that it contains.

    Emphasis uses whichever of pitch and energy the model predicts, since SSML leaves its realization open.

    Args:
        document: The parsed text.
        char_spans: The start and end offsets of each token in `document.source`, (M, 2), ascending.
        element_frames: The result of `compute_element_frames`.
        metadata: The model's features and pitch statistics.
        speaker_id: The speaker whose mean pitch is the reference for values in Hz.

    Returns:
        The per-token values and the duration constraints.

    Raises:
        ValueError: If a duration has no content, or a pitch in Hz is too far from the speaker's mean.
    """
    elements = document.prosody_elements
    starts = np.searchsorted(char_spans[:, 0], [element.start for element in elements]).tolist()
    stops = np.searchsorted(char_spans[:, 1], [element.end for element in elements], "right").tolist()
    token_slices = list(map(slice, starts, stops))

    mean_hz = 1.0  # Only values in Hz depend on it.
    if any(element.pitch.offset_hz for element in elements):
        metadata.check_controls(["pitch_shift"])
        mean_hz = math.exp(metadata.get_pitch_mean_std(speaker_id)[0])
    has_pitch, has_energy = metadata.supports_feature("pitch"), metadata.supports_feature("energy")
    alpha, semitones, decibels = (
        np.ones(len(char_spans)),
        np.zeros(len(char_spans)),
        np.zeros(len(char_spans)),
    )
    # `elements` is in post-order and includes inherited values, so in reverse the innermost is written last.
    for element, token_slice in zip(reversed(elements), reversed(token_slices)):
        alpha[token_slice] = element.emphasis.alpha / element.rate
        semitones[token_slice] = element.pitch.to_semitones(mean_hz) + has_pitch * element.emphasis.semitones
        decibels[token_slice] = element.decibels + has_energy * element.emphasis.decibels

    constraints = []
    for element, token_slice in zip(elements, token_slices):
        if element.seconds is not None:
            description = f'<prosody duration="{element.seconds:g}s">'
            if token_slice.start >= token_slice.stop or not element_frames[element.start]:
                raise ValueError(f"{description} must contain speech or a break, and last at least one frame")
            constraints.append(DurationConstraint(token_slice, element_frames[element.start], description))
    return SsmlControls(alpha, semitones, 10 ** (decibels / 20), constraints)
