"""Computation of training targets, and of the pitch search range of each speaker."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from paddle_predictor.corpus import audio
from paddle_predictor.corpus.alignments import Alignment
from paddle_predictor.corpus.frames import compute_phone_durations
from paddle_predictor.corpus.utterance import Utterance
from paddle_predictor.corpus.validation import InvalidFileError, UnusableUtteranceError
from paddle_predictor.corpus.workers import map_in_workers

logger = logging.getLogger(__name__)

PitchRange = tuple[float, float]  # `(f0min, f0max)` in Hz.
PartialPitchRange = tuple[float | None, float | None]  # A bound that is None is estimated from the audio.
PitchRangeSpec = PartialPitchRange | Mapping[str, PitchRange]  # One range for all, or one per speaker.

FULL_PITCH_RANGE_HZ = (50.0, 1200.0)  # From a low bass to the top of a soprano's range.
# A first pass estimates each speaker's range from about this much audio, sampled evenly over the corpus.
FIRST_PASS_SECONDS = 180
FIRST_PASS_SAMPLE_RATE = 16000
FIRST_PASS_HOP_LENGTH = 320
# The estimated bounds are these multiples of the lower and upper quartile of the first pass's pitch.
LOWER_QUARTILE_FACTOR = 0.6
UPPER_QUARTILE_FACTOR = 1.8


def check_pitch_ranges(spec: PitchRangeSpec) -> None:
    """Raise `ValueError` unless every range in `spec` has finite bounds with `0 < f0min < f0max`."""
    for bounds in spec.values() if isinstance(spec, Mapping) else [spec]:
        f0min, f0max = _fill_missing_bounds(bounds, FULL_PITCH_RANGE_HZ)
        if not 0 < f0min < f0max < np.inf:
            raise ValueError(f"f0min must be above 0 and below f0max, got {f0min:g} and {f0max:g} Hz")


def resolve_pitch_ranges(alignments: list[Alignment], spec: PitchRangeSpec) -> dict[str, PitchRange]:
    """Determine the pitch search range of each speaker who has audio.

    A single range for all speakers would cause octave errors for high voices and spurious peaks for low ones.

    Args:
        alignments: The corpus's alignments, with speakers and audio paths assigned.
        spec: The bounds that the caller specified. Missing bounds are estimated in a first pass.

    Returns:
        The range of each speaker, in Hz.
    """
    alignments_by_speaker = defaultdict(list)
    for alignment in alignments:
        if alignment.audio_path:
            alignments_by_speaker[alignment.speaker].append(alignment)

    subset = []
    for speaker, speaker_alignments in alignments_by_speaker.items():
        if None in _get_specified_bounds(spec, speaker):
            total_seconds = sum(alignment.end - alignment.start for alignment in speaker_alignments)
            stride = max(int(total_seconds / FIRST_PASS_SECONDS), 1)
            subset += speaker_alignments[::stride]

    voiced_pitch_by_speaker = {speaker: [np.zeros(0)] for speaker in alignments_by_speaker}
    results = map_in_workers(partial(_extract_voiced_pitch, spec=spec), subset, "pitch ranges")
    for alignment, result in zip(subset, results):
        if not isinstance(result, Exception):  # `compute_targets` raises the same error, which is reported.
            voiced_pitch_by_speaker[alignment.speaker].append(result)

    pitch_ranges = {}
    for speaker, pitch_arrays in voiced_pitch_by_speaker.items():
        estimated_range = _estimate_pitch_range(np.concatenate(pitch_arrays))
        pitch_ranges[speaker] = _fill_missing_bounds(_get_specified_bounds(spec, speaker), estimated_range)
        logger.debug("Pitch search range for speaker %r: %g to %g Hz", speaker, *pitch_ranges[speaker])
    return pitch_ranges


def _get_specified_bounds(spec: PitchRangeSpec, speaker: str) -> PartialPitchRange:
    if not isinstance(spec, Mapping):
        return spec
    # A single-speaker model's range applies to any speaker name, which is often just a directory name.
    if len(spec) == 1:
        return next(iter(spec.values()))
    return spec.get(speaker, (None, None))


def _fill_missing_bounds(bounds: PartialPitchRange, defaults: PitchRange) -> PitchRange:
    f0min, f0max = bounds
    default_f0min, default_f0max = defaults
    return (default_f0min if f0min is None else f0min, default_f0max if f0max is None else f0max)


def _extract_voiced_pitch(alignment: Alignment, spec: PitchRangeSpec) -> np.ndarray:
    """Run the first pass on an alignment that has audio, and return the pitch of its voiced frames in Hz."""
    segment = audio.locate_segment(cast(Path, alignment.audio_path), alignment.start, alignment.end)
    samples = audio.read_audio(segment, FIRST_PASS_SAMPLE_RATE)
    f0min, f0max = _fill_missing_bounds(_get_specified_bounds(spec, alignment.speaker), FULL_PITCH_RANGE_HZ)
    pitch_hz = audio.extract_pitch(samples, FIRST_PASS_SAMPLE_RATE, FIRST_PASS_HOP_LENGTH, f0min, f0max)
    return pitch_hz[pitch_hz > 0]


def _estimate_pitch_range(voiced_pitch_hz: np.ndarray) -> PitchRange:
    if not len(voiced_pitch_hz):
        return FULL_PITCH_RANGE_HZ
    lower_quartile, upper_quartile = np.percentile(voiced_pitch_hz, [25, 75])
    return (
        float(np.floor(lower_quartile * LOWER_QUARTILE_FACTOR)),
        float(np.ceil(upper_quartile * UPPER_QUARTILE_FACTOR)),
    )


def compute_targets(
    alignment: Alignment,
    sample_rate: int,
    hop_length: int,
    pitch_ranges: Mapping[str, PitchRange],
    pauses: Collection[str],
    known_phones: Collection[str],
) -> Utterance:
    """Compute the durations of one utterance and, if requested, its pitch and energy.

    Args:
        alignment: The alignment, with its speaker and audio path assigned. If it has audio, the audio
            determines the total number of frames.
        sample_rate: The sample rate of the mel spectrogram, in Hz.
        hop_length: The frame shift, in samples.
        pitch_ranges: The pitch search ranges. Pitch and energy are extracted only for these speakers.
        pauses: Additional pause labels.
        known_phones: A model's phone set, as in `canonicalize_phones`.

    Returns:
        The utterance's targets.

    Raises:
        InvalidFileError: If the audio is unreadable, silent or inconsistent with the alignment.
        UnusableUtteranceError: If there are only pauses, or pitch is requested and no frame is voiced.
    """
    pitch_hz = energy = None
    if alignment.audio_path is None:
        sample_count = round((alignment.end - alignment.start) * sample_rate)
    else:
        segment = audio.locate_segment(alignment.audio_path, alignment.start, alignment.end)
        alignment = alignment._replace(start=segment.alignment_start)
        sample_count = segment.get_resampled_length(sample_rate)
        if alignment.speaker in pitch_ranges:
            f0min, f0max = pitch_ranges[alignment.speaker]
            samples = audio.read_audio(segment, sample_rate)
            pitch_hz = audio.extract_pitch(samples, sample_rate, hop_length, f0min, f0max)
            if not pitch_hz.any():
                raise UnusableUtteranceError("no voiced frames", f"searched {f0min:g} to {f0max:g} Hz")
            energy = audio.extract_energy(samples, hop_length)
        elif audio.is_silent(audio.read_audio(segment, segment.sample_rate)):
            raise InvalidFileError("audio is silent", segment.path.name)
    total_frames = sample_count // hop_length + 1
    phones, frames = compute_phone_durations(
        alignment, total_frames, sample_rate, hop_length, pauses, known_phones
    )
    return Utterance(alignment.name, alignment.speaker, phones, frames, pitch_hz, energy)
