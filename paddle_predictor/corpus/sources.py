"""Loading of all alignments in a corpus, each with its speaker and audio file."""

from __future__ import annotations

import logging
from functools import partial
from pathlib import Path

from paddle_predictor.corpus import layout
from paddle_predictor.corpus.alignments import TEXTGRID_SUFFIXES, Alignment, read_alignment_file
from paddle_predictor.corpus.recordings import AudioMatcher, list_audio_files
from paddle_predictor.corpus.utterance import check_id_and_speaker
from paddle_predictor.corpus.validation import (
    InvalidFileError,
    UnusableUtteranceError,
    ValidationIssue,
    ValidationReport,
    log_skipped,
)
from paddle_predictor.corpus.workers import map_in_workers

logger = logging.getLogger(__name__)


def load_alignments(
    corpus_path: Path,
    corpus_files: list[Path],
    report: ValidationReport,
    *,
    tier_name: str | None,
    audio_directory: Path | None,
    speaker_level: int | None,
) -> list[Alignment]:
    """Read the alignments of a corpus, and assign a speaker and an audio file to each.

    Args:
        corpus_path: The corpus directory, or a single alignment file.
        corpus_files: All files of the corpus.
        report: Receives an issue for each invalid or unaligned utterance.
        tier_name: The name of the phone tier in TextGrids, or None to detect it.
        audio_directory: The directory of the audio files, or None if they are in the corpus.
        speaker_level: The depth of the speaker directories, as in `layout.resolve_speakers`.

    Returns:
        The valid alignments, in file order.

    Raises:
        ValueError: If the directory layout is ambiguous, or no file in `audio_directory` matches.
    """
    root = corpus_path if corpus_path.is_dir() else corpus_path.parent
    alignments, errors_by_file = _read_files(layout.select_alignment_files(corpus_files), tier_name)
    invalid_names = set()
    for file, error in errors_by_file.items():
        if not isinstance(error, UnusableUtteranceError):
            report.add_error(file, error)
            invalid_names.add(file.stem)

    audio_files = list_audio_files(corpus_path, corpus_files, audio_directory)
    logger.debug("Found %d alignments and %d audio files", len(alignments), len(audio_files))
    if speaker_level is None:
        root_has_audio = bool(audio_files) and not audio_directory
        layout.check_single_label_set(alignments, root, root_has_audio)
    speakers = layout.resolve_speakers(alignments, root, speaker_level)
    matcher = AudioMatcher(audio_files, audio_directory or root, speakers)
    valid_alignments = _assign_speakers_and_audio(alignments, speakers, matcher, report)
    if audio_directory and valid_alignments and not any(item.audio_path for item in valid_alignments):
        raise ValueError(
            f"--audio {audio_directory} contains no supported audio file with the same name as an alignment "
            f"in {corpus_path}"
        )

    unaligned_audio_files, skipped_audio_issues = matcher.classify_unassigned_files()
    log_skipped(skipped_audio_issues, "audio file")
    # Report each utterance once. An invalid alignment takes precedence over unaligned audio, which takes
    # precedence over an unaligned transcript.
    reason = f"no alignment in {corpus_path}" if audio_directory else "no alignment"
    for file in unaligned_audio_files:
        if file.stem not in invalid_names:
            report.unusable.append(ValidationIssue(str(file), reason))
    handled_names = invalid_names.union(
        (alignment.name for alignment in alignments), (file.stem for file in unaligned_audio_files)
    )
    for file, error in errors_by_file.items():
        if file.stem not in handled_names:
            report.add_error(file, error)
    return valid_alignments


def _read_files(files: list[Path], tier_name: str | None) -> tuple[list[Alignment], dict[Path, Exception]]:
    """Read `files` in parallel, and return their alignments and the error of each file that failed."""
    has_textgrids = bool(layout.filter_by_suffix(files, TEXTGRID_SUFFIXES))
    read_file = partial(read_alignment_file, tier_name=tier_name, corpus_has_textgrids=has_textgrids)
    alignments = []
    errors_by_file = {}
    for file, result in zip(files, map_in_workers(read_file, files, "alignments")):
        if isinstance(result, Exception):
            errors_by_file[file] = result
        else:
            alignments += result
    return alignments, errors_by_file


def _assign_speakers_and_audio(
    alignments: list[Alignment], speakers: list[str], matcher: AudioMatcher, report: ValidationReport
) -> list[Alignment]:
    """Return `alignments` with `speaker` and `audio_path` set. Invalid ones go to `report` instead."""
    valid_alignments = []
    path_by_key: dict[tuple[str, str], Path] = {}
    for alignment, speaker in zip(alignments, speakers):
        key = (speaker, alignment.name)
        try:
            check_id_and_speaker(alignment.name, speaker)
            if key in path_by_key:
                raise InvalidFileError("duplicate utterance id", f"also in {path_by_key[key]}")
            path_by_key[key] = alignment.path
            audio_path = matcher.assign_file(alignment, speaker)
        except InvalidFileError as error:
            report.add_error(alignment.location, error)
        else:
            valid_alignments.append(alignment._replace(speaker=speaker, audio_path=audio_path))
    return valid_alignments
