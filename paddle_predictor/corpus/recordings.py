"""Matching of audio files with alignments by file name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from paddle_predictor.corpus.alignments import MASTER_LABEL_SUFFIXES, Alignment
from paddle_predictor.corpus.layout import filter_by_suffix, list_files
from paddle_predictor.corpus.phones import normalize_nfc
from paddle_predictor.corpus.validation import InvalidFileError, ValidationIssue, format_examples

# The formats that libsndfile reads, in order of preference for files that differ only in their suffix.
SUPPORTED_AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".mp3", ".aiff", ".aif", ".aifc", ".opus", ".oga", ".sph", ".nist", ".wave"),
    *(".w64", ".rf64", ".bwf", ".caf", ".au", ".snd", ".sf", ".ircam", ".voc", ".paf", ".avr", ".mp2"),
    *(".pvf", ".svx", ".8svx", ".wve", ".sds"),
)
# These are recognized only to warn that they are skipped.
UNSUPPORTED_AUDIO_SUFFIXES = (
    *(".m4a", ".mp4", ".aac", ".wma", ".webm", ".amr", ".ape", ".wv", ".wv1", ".shn", ".raw", ".pcm"),
)


def list_audio_files(corpus_path: Path, corpus_files: list[Path], audio_directory: Path | None) -> list[Path]:
    """List the audio files that can belong to a corpus, including those in unsupported formats.

    Args:
        corpus_path: The corpus directory, or a single alignment file.
        corpus_files: All files of the corpus.
        audio_directory: The directory to search. If None, the corpus directory is searched, or the directory
            that contains the single alignment file.

    Returns:
        The audio files. For a single TextGrid or label file, only those with the same stem are included.
    """
    if audio_directory:
        files = list_files(audio_directory)
    elif corpus_path.is_file():
        files = sorted(corpus_path.parent.glob("[!.]*"))
    else:
        files = corpus_files
    if corpus_path.is_file() and corpus_path.suffix.lower() not in MASTER_LABEL_SUFFIXES:
        files = [file for file in files if file.stem == corpus_path.stem]
    return filter_by_suffix(files, SUPPORTED_AUDIO_SUFFIXES + UNSUPPORTED_AUDIO_SUFFIXES)


class AudioMatcher:
    """Assigns each audio file to at most one alignment that has the same name.

    Args:
        files: The candidate audio files.
        root: The directory that contains `files`.
        speakers: The corpus's speakers. A file under a directory that is named after a speaker is never
            assigned to another speaker.
    """

    def __init__(self, files: list[Path], root: Path, speakers: Iterable[str]) -> None:
        self._files = files
        self._file_by_name_and_directory: dict[tuple[str, Path], Path] = {}
        # The speaker is None for files that are not under any speaker's directory.
        self._files_by_name_and_speaker: dict[tuple[str, str | None], list[Path]] = defaultdict(list)
        self._alignment_by_file: dict[Path, Alignment] = {}

        speaker_names = set(speakers)
        supported_files = filter_by_suffix(files, SUPPORTED_AUDIO_SUFFIXES)
        supported_files.sort(key=lambda file: SUPPORTED_AUDIO_SUFFIXES.index(file.suffix.lower()))
        for file in supported_files:
            name = normalize_nfc(file.stem)
            if (name, file.parent) in self._file_by_name_and_directory:
                continue  # The same recording exists in a preferred format.
            self._file_by_name_and_directory[name, file.parent] = file
            directory_names = map(normalize_nfc, file.parent.relative_to(root).parts)
            for speaker in speaker_names.intersection(directory_names) or [None]:
                self._files_by_name_and_speaker[name, speaker].append(file)

    def assign_file(self, alignment: Alignment, speaker: str) -> Path | None:
        """Find the audio file of an alignment and mark it as used.

        A file in the alignment's directory is preferred. Otherwise the file whose path has the most
        directory names in common with the alignment's is selected.

        Args:
            alignment: The alignment to match.
            speaker: The alignment's resolved speaker.

        Returns:
            The audio file, or None if there is no candidate.

        Raises:
            InvalidFileError: If several files match equally, or the file is assigned to another alignment.
        """
        name = normalize_nfc(alignment.name)
        file = self._file_by_name_and_directory.get((name, alignment.path.parent))
        if file is None:
            index = self._files_by_name_and_speaker
            candidates = index.get((name, speaker)) or index.get((name, None))
            if not candidates:
                return None
            file = _select_most_similar_path(
                candidates, {*alignment.path.parent.parts, *alignment.entry_directories}
            )
        if file in self._alignment_by_file:
            raise InvalidFileError(
                "audio file matches more than one alignment",
                f"{file} also matches {self._alignment_by_file[file].path}",
            )
        self._alignment_by_file[file] = alignment
        return file

    def classify_unassigned_files(self) -> tuple[list[Path], list[ValidationIssue]]:
        """Explain why each remaining audio file was not assigned.

        Returns:
            The files that have no alignment, and an issue for each file that was skipped because it is a
            duplicate in another format or its format is unsupported.
        """
        assigned_stems = {file.with_suffix("") for file in self._alignment_by_file}
        unaligned_files = []
        skipped_issues = []
        for file in self._files:
            if file in self._alignment_by_file:
                continue
            if file.with_suffix("") in assigned_stems:
                skipped_issues.append(ValidationIssue(str(file), "another format of the same file is used"))
            elif file.suffix.lower() in UNSUPPORTED_AUDIO_SUFFIXES:
                skipped_issues.append(
                    ValidationIssue(str(file), "unsupported format; convert to WAV or FLAC")
                )
            else:
                unaligned_files.append(file)
        return unaligned_files, skipped_issues


def _select_most_similar_path(candidates: list[Path], directory_names: set[str]) -> Path:
    """Return the candidate whose path contains the most `directory_names`, or raise if several are tied."""
    scores = [len(directory_names.intersection(candidate.parent.parts)) for candidate in candidates]
    best_score = max(scores)
    best_candidates = [candidate for candidate, score in zip(candidates, scores) if score == best_score]
    if len(best_candidates) > 1:
        raise InvalidFileError(
            "multiple audio files match; select a directory with --audio", format_examples(best_candidates)
        )
    return best_candidates[0]
