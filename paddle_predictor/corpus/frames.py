"""Conversion of an alignment in seconds to phones with integer durations in frames."""

from __future__ import annotations

from collections.abc import Collection
from itertools import groupby
from typing import NamedTuple

import numpy as np

from paddle_predictor.config.units import seconds_to_frames
from paddle_predictor.corpus.alignments import BOUNDARY_TOLERANCE_SECONDS, Alignment
from paddle_predictor.corpus.phones import canonicalize_phones, is_pause
from paddle_predictor.corpus.validation import InvalidFileError, UnusableUtteranceError


class _Segment(NamedTuple):
    """A label that extends from the end of the previous segment to `end_frame`."""

    label: str
    end_frame: int


def compute_phone_durations(
    alignment: Alignment,
    total_frames: int,
    sample_rate: int,
    hop_length: int,
    pauses: Collection[str] = (),
    known_phones: Collection[str] = (),
) -> tuple[list[str], np.ndarray]:
    """Round the boundaries of `alignment` to frames, and convert its labels to phones.

    Gaps become pauses, consecutive pauses are merged, and zero-length pauses are removed.

    Args:
        alignment: The utterance's alignment.
        total_frames: The number of frames in the utterance's mel spectrogram.
        sample_rate: The sample rate of the mel spectrogram, in Hz.
        hop_length: The frame shift, in samples.
        pauses: Additional pause labels.
        known_phones: A model's phone set, as in `canonicalize_phones`.

    Returns:
        The T phones, and their durations of shape (T,). Each duration is at least 1, and they sum to
        `total_frames`.

    Raises:
        InvalidFileError: If there are more phones than frames.
        UnusableUtteranceError: If the alignment contains only pauses.
    """
    pause_labels = {label for label in {"", *alignment.labels} if is_pause(label, pauses, known_phones)}
    if pause_labels.issuperset(alignment.labels):
        raise UnusableUtteranceError("no phones other than pauses")
    segments = _merge_pauses(_create_segments(alignment, pause_labels, sample_rate, hop_length), pause_labels)
    if len(segments) > total_frames:
        raise InvalidFileError("more phones than frames", f"{len(segments)} phones, {total_frames} frames")
    phones = canonicalize_phones([segment.label for segment in segments], pauses, known_phones)
    boundaries = np.array([0, *(segment.end_frame for segment in segments[:-1]), total_frames])
    return phones, np.diff(_make_strictly_increasing(boundaries))


def _create_segments(
    alignment: Alignment, pause_labels: set[str], sample_rate: int, hop_length: int
) -> list[_Segment]:
    """Convert intervals to contiguous segments. A gap between intervals gets an empty label."""
    # A zero-length sentinel at the end of the utterance exposes any gap after the last interval.
    labels = [*alignment.labels, ""]
    intervals = np.vstack([alignment.intervals, [alignment.end, alignment.end]]) - alignment.start
    frame_intervals = seconds_to_frames(intervals, sample_rate, hop_length)
    segments = []
    previous_end = 0.0
    previous_end_frame = 0
    for label, (start, end), (start_frame, end_frame) in zip(
        labels, intervals.tolist(), frame_intervals.tolist()
    ):
        if start > previous_end + BOUNDARY_TOLERANCE_SECONDS and start_frame > previous_end_frame:
            segments.append(_Segment("", start_frame))
        # HTK writes a zero-length `sp` between words that have no pause.
        if end > start or label not in pause_labels:
            segments.append(_Segment(label, end_frame))
        previous_end = end
        previous_end_frame = end_frame
    return segments


def _merge_pauses(segments: list[_Segment], pause_labels: set[str]) -> list[_Segment]:
    """Merge consecutive pauses into one segment, and rename a final `sp` to `sil` as PaddleSpeech does."""
    merged = []
    for is_pause_group, group_iterator in groupby(segments, lambda segment: segment.label in pause_labels):
        group = list(group_iterator)
        if is_pause_group and len(group) > 1:
            # For an empty label, `canonicalize_phones` chooses `sil` or `sp` by position.
            label = "sil" if any(segment.label == "sil" for segment in group) else ""
            merged.append(_Segment(label, group[-1].end_frame))
        else:
            merged.extend(group)
    if merged[-1].label == "sp":
        merged[-1] = merged[-1]._replace(label="sil")
    return merged


def _make_strictly_increasing(boundaries: np.ndarray) -> np.ndarray:
    """Move interior `boundaries` (T + 1,) so that each phone has a frame. The first and last do not move."""
    # The boundaries are strictly increasing if and only if `boundaries - indices` is non-decreasing.
    indices = np.arange(len(boundaries))
    offsets = boundaries - indices
    # The upper limit reserves one frame for each of the remaining phones.
    return np.minimum(np.maximum.accumulate(offsets), offsets[-1]) + indices
