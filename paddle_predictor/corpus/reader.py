"""`read_corpus`, which reads a corpus in any supported format."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TypedDict

from paddle_predictor.config import PathLike
from paddle_predictor.corpus import layout
from paddle_predictor.corpus.alignments import Alignment
from paddle_predictor.corpus.phones import canonicalize_phones, normalize_nfc
from paddle_predictor.corpus.sources import load_alignments
from paddle_predictor.corpus.targets import (
    PitchRange,
    PitchRangeSpec,
    check_pitch_ranges,
    compute_targets,
    resolve_pitch_ranges,
)
from paddle_predictor.corpus.utterance import Utterance, read_durations
from paddle_predictor.corpus.validation import (
    ValidationIssue,
    ValidationReport,
    format_count,
    format_examples,
    log_skipped,
    raise_validation_issues,
)
from paddle_predictor.corpus.workers import map_in_workers

logger = logging.getLogger(__name__)

METADATA_FILE_NAME = "metadata.jsonl"
# The Montreal Forced Aligner's JSON and CSV outputs match this pattern within their first bytes.
_MFA_EXPORT_PATTERN = re.compile(rb'"tiers"\s*:|Begin\W+End\W+Label')
_MFA_EXPORT_HEADER_BYTES = 400


class ReadingOptions(TypedDict, total=False):
    """The keyword arguments of `read_corpus` that describe a corpus's layout and labels.

    Attributes:
        tier: The name of the phone tier in TextGrids.
        audio: The directory of the audio files.
        speaker_level: The depth of the directories that are named after speakers.
        pauses: Additional labels to treat as pauses.
        skip_bad: Whether to skip invalid files instead of raising an error.
    """

    tier: str | None
    audio: PathLike | None
    speaker_level: int | None
    pauses: Sequence[str]
    skip_bad: bool


class Corpus(list[Utterance]):
    """A list of `Utterance` objects, with the pitch search ranges that were used to extract their pitch.

    Attributes:
        pitch_ranges_hz: `(f0min, f0max)` in Hz for each speaker. It is empty if no pitch was extracted.
    """

    def __init__(self, utterances: Iterable[Utterance], pitch_ranges_hz: dict[str, PitchRange]) -> None:
        super().__init__(utterances)
        self.pitch_ranges_hz = pitch_ranges_hz


def read_corpus(
    path: PathLike,
    sample_rate: int | None = None,
    hop_length: int | None = None,
    *,
    pitch_range_hz: PitchRangeSpec | None = None,
    known_phones: Collection[str] = (),
    tier: str | None = None,
    audio: PathLike | None = None,
    speaker_level: int | None = None,
    pauses: Sequence[str] = (),
    skip_bad: bool = False,
) -> Corpus:
    """Read the phones and durations of a corpus and, optionally, extract pitch and energy from its audio.

    Utterances that have no alignment, only pauses, or no voiced frames are skipped with a warning.
    Alignments are processed in worker processes, so on macOS and Windows call this function under
    `if __name__ == "__main__":`.

    Args:
        path: A directory of TextGrids or label files, a single such file, a durations file, or a
            `metadata.jsonl` or its directory.
        sample_rate: The sample rate of the mel spectrogram, in Hz. Required only for alignments.
        hop_length: The frame shift, in samples. Required only for alignments.
        pitch_range_hz: The pitch search range `(f0min, f0max)` in Hz, or a mapping from speakers to ranges.
            A bound that is None is estimated for each speaker. If the argument itself is None, or the corpus
            has no audio, pitch and energy are not extracted.
        known_phones: A model's phone set. These phones keep the model's Unicode form, and a built-in pause
            label among them, such as `pau`, is not renamed.
        tier: The name of the phone tier in TextGrids. By default it is detected from the tier names.
        audio: The directory of the audio files. By default they are searched for under `path`.
        speaker_level: The depth of the directories that are named after speakers: 0 is `path`, 1 is its
            subdirectories, and so on. Required if alignments are more than one level below `path` and
            their tier names do not include the speaker.
        pauses: Additional labels to treat as pauses.
        skip_bad: Whether to skip invalid files with a warning instead of raising an error.

    Returns:
        The utterances, in file order. If several speakers use the same utterance name, the id of each such
        utterance is `speaker_name`.

    Raises:
        FileNotFoundError: If `path` does not exist.
        NotADirectoryError: If `audio` is not a directory.
        ValueError: If an argument is invalid, the layout is ambiguous, no utterance is usable, or files are
            invalid and `skip_bad` is false. A single error reports all invalid files.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if audio is not None and not Path(audio).is_dir():
        raise NotADirectoryError(f"--audio must be a directory, got {audio}")
    if speaker_level is not None and speaker_level < 0:
        raise ValueError(f"--speaker-level must be at least 0, got {speaker_level}")
    if pitch_range_hz is not None:
        check_pitch_ranges(pitch_range_hz)
    pauses = [pauses] if isinstance(pauses, str) else pauses
    known_phones = frozenset(known_phones)
    report = ValidationReport()
    files = layout.list_files(path) if path.is_dir() else [path]

    if not layout.select_alignment_files(files):
        durations_path = _find_durations_file(path, files)
        if audio is not None:
            raise ValueError(f"--audio requires alignments, but {durations_path} contains only durations")
        utterances = _read_durations_corpus(durations_path, pauses, known_phones, report)
        return Corpus(_finalize_utterances(utterances, path, report, skip_bad), {})

    if not (sample_rate and hop_length and 0 < hop_length <= sample_rate):
        raise ValueError(
            f"alignments require 0 < hop_length <= sample_rate, got sample_rate={sample_rate} and "
            f"hop_length={hop_length}; pass --sample-rate and --hop-length, or --recipe"
        )
    logger.debug("Reading alignments in %s with sample_rate=%s, hop_length=%s", path, sample_rate, hop_length)
    alignments = load_alignments(
        path,
        files,
        report,
        tier_name=tier,
        audio_directory=Path(audio) if audio else None,
        speaker_level=speaker_level,
    )
    if not alignments and not report.invalid:
        _reject_mfa_exports(files)
    pitch_ranges = {}
    if pitch_range_hz is not None:
        alignments = _exclude_missing_audio(alignments, path, report)
        pitch_ranges = resolve_pitch_ranges(alignments, pitch_range_hz)

    compute_utterance = partial(
        compute_targets,
        sample_rate=sample_rate,
        hop_length=hop_length,
        pitch_ranges=pitch_ranges,
        pauses=pauses,
        known_phones=known_phones,
    )
    utterances = []
    for alignment, result in zip(alignments, map_in_workers(compute_utterance, alignments, "targets")):
        if isinstance(result, Exception):
            report.add_error(alignment.location, result)
        else:
            utterances.append(result)
    utterances = _finalize_utterances(utterances, path, report, skip_bad)
    _warn_about_unknown_words(utterances)
    speakers = {utterance.speaker for utterance in utterances}
    used_ranges = {speaker: bounds for speaker, bounds in pitch_ranges.items() if speaker in speakers}
    return Corpus(utterances, used_ranges)


def _find_durations_file(path: Path, files: list[Path]) -> Path:
    """Return the file to read for a corpus without alignments: `path`, or the `metadata.jsonl` in it."""
    if (path / METADATA_FILE_NAME).exists():
        return path / METADATA_FILE_NAME
    _reject_mfa_exports(files)
    if path.is_dir():
        raise ValueError(f"{path} contains no TextGrids, label files or {METADATA_FILE_NAME}")
    return path


def _reject_mfa_exports(files: list[Path]) -> None:
    """Raise `ValueError` if `files` include the Montreal Forced Aligner's JSON or CSV output."""
    for path in layout.filter_by_suffix(files, (".json", ".csv")):
        with open(path, "rb") as file:
            # Removing NUL bytes makes the ASCII pattern match UTF-16 as well.
            header = file.read(_MFA_EXPORT_HEADER_BYTES).replace(b"\0", b"")
        if _MFA_EXPORT_PATTERN.search(header):
            raise ValueError(
                f"{path} is in the Montreal Forced Aligner's JSON or CSV format, which is not supported; "
                "export TextGrids with `mfa align --output_format long_textgrid`"
            )


def _read_durations_corpus(
    path: Path, pauses: Sequence[str], known_phones: Collection[str], report: ValidationReport
) -> list[Utterance]:
    """Read a durations file or a `metadata.jsonl`, and canonicalize its phones."""
    logger.debug("Reading %s as a durations file or %s", path, METADATA_FILE_NAME)
    utterances = read_durations(path, report)
    if not known_phones:
        # Without a model, the file defines the phone set, so its names are preserved. The exception is a
        # phone that also occurs in NFC form, which is merged with that form.
        file_phones = {phone for utterance in utterances for phone in utterance.phones}
        known_phones = {
            phone
            for phone in file_phones
            if normalize_nfc(phone) == phone or normalize_nfc(phone) not in file_phones
        }
    return [
        utterance._replace(phones=canonicalize_phones(utterance.phones, pauses, known_phones))
        for utterance in utterances
    ]


def _exclude_missing_audio(
    alignments: list[Alignment], path: Path, report: ValidationReport
) -> list[Alignment]:
    """Return the alignments that have audio and report the others, or return all if none has audio."""
    alignments_with_audio = [alignment for alignment in alignments if alignment.audio_path]
    if alignments and not alignments_with_audio:
        logger.warning(
            "No audio files match the alignments in %s, so pitch and energy are not extracted; "
            "specify the audio directory with --audio",
            path,
        )
        return alignments
    report.invalid.extend(
        ValidationIssue(alignment.location, "no matching audio file, although other utterances have one")
        for alignment in alignments
        if not alignment.audio_path
    )
    return alignments_with_audio


def _finalize_utterances(
    utterances: list[Utterance], path: Path, report: ValidationReport, skip_bad: bool
) -> list[Utterance]:
    """Make the utterance ids unique, and log or raise the issues in `report`."""
    if not utterances:
        issues = report.invalid + report.unusable
        raise_validation_issues(issues or [ValidationIssue(str(path), "no utterances")])
    name_counts = Counter(utterance.name for utterance in utterances)
    utterances_by_id: dict[str, Utterance] = {}
    for utterance in utterances:
        is_unique = name_counts[utterance.name] == 1
        utterance_id = utterance.name if is_unique else f"{utterance.speaker}_{utterance.name}"
        if utterance_id in utterances_by_id:
            report.invalid.append(ValidationIssue(str(path), "duplicate utterance id", utterance_id))
        else:
            utterances_by_id[utterance_id] = utterance._replace(name=utterance_id)

    log_skipped(report.unusable)
    if skip_bad:
        log_skipped(report.invalid)
    else:
        raise_validation_issues(report.invalid)
    prefixed_ids = [utterance_id for utterance_id in utterances_by_id if utterance_id not in name_counts]
    if prefixed_ids:
        logger.warning(
            "Added the speaker as a prefix to %s, because several speakers use the same name (%s)",
            format_count(len(prefixed_ids), "utterance id"),
            format_examples(prefixed_ids),
        )
    return list(utterances_by_id.values())


def _warn_about_unknown_words(utterances: list[Utterance]) -> None:
    """Log one warning for all utterances that contain the Montreal Forced Aligner's label `spn`."""
    names = [utterance.name for utterance in utterances if "spn" in utterance.phones]
    if names:
        logger.warning(
            "spn, the aligner's label for an out-of-vocabulary word, is treated as a phone in %s (%s)",
            format_count(len(names), "utterance"),
            format_examples(names),
        )
