"""The directory layout of a corpus: which files are alignments, and which directories are speakers."""

from __future__ import annotations

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import takewhile
from pathlib import Path
from typing import NoReturn

import numpy as np

from paddle_predictor.corpus.alignments import (
    LABEL_SUFFIXES,
    MASTER_LABEL_SUFFIXES,
    TEXTGRID_SUFFIXES,
    Alignment,
)
from paddle_predictor.corpus.phones import normalize_nfc
from paddle_predictor.corpus.validation import format_examples

DirectoryNames = tuple[str, ...]  # The components of a directory path, outermost first.

# Two different recordings do not have identical boundaries for more labels than this.
MAX_COINCIDENTAL_LABELS = 10
# Festival, HTS and Merlin name a directory after its label type, as in `prompt-lab` or `label_state_align`.
_LABEL_DIRECTORY_PATTERN = re.compile(r"(?i)(?<![a-z])(labs?|labels?|full|mono)(?![a-z])")


def list_files(directory: Path) -> list[Path]:
    """List the non-hidden files under `directory` recursively, sorted by directory and then by name.

    Symbolic links are followed. An unreadable subdirectory raises `OSError`.
    """

    def raise_error(error: OSError) -> NoReturn:
        raise error

    files = []
    for parent, subdirectories, file_names in os.walk(directory, onerror=raise_error, followlinks=True):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        visible_files = [Path(parent, name) for name in file_names if not name.startswith(".")]
        files += sorted(visible_files, key=lambda file: (file.stem, file.suffix))
    return files


def filter_by_suffix(files: Iterable[Path], suffixes: tuple[str, ...]) -> list[Path]:
    """Return the `files` whose lowercased suffix is in `suffixes`."""
    return [file for file in files if file.suffix.lower() in suffixes]


def select_alignment_files(files: list[Path]) -> list[Path]:
    """Return the TextGrids and label files in `files` or, if there are none, the master label files."""
    # A `.lab` file with the same stem as a TextGrid or an HTK `.rec` file is the aligner's input.
    output_stems = {file.with_suffix("") for file in filter_by_suffix(files, (*TEXTGRID_SUFFIXES, ".rec"))}
    input_files = {
        file for file in filter_by_suffix(files, (".lab",)) if file.with_suffix("") in output_stems
    }
    candidates = filter_by_suffix(files, TEXTGRID_SUFFIXES + LABEL_SUFFIXES)
    alignment_files = [file for file in candidates if file not in input_files]
    return alignment_files or filter_by_suffix(files, MASTER_LABEL_SUFFIXES)


def check_single_label_set(alignments: list[Alignment], root: Path, root_has_audio: bool) -> None:
    """Reject sibling directories, such as `full` and `mono`, that contain alignments of the same utterances.

    Such directories would otherwise be read as different speakers.

    Args:
        alignments: The corpus's alignments.
        root: The corpus directory.
        root_has_audio: Whether the audio is under `root`, so that the suggested arguments need `--audio`.

    Raises:
        ValueError: If two such directories exist. The message suggests arguments that select one of them.
    """
    first_by_key: dict[tuple[Path, str], Alignment] = {}
    for alignment in alignments:
        first = first_by_key.setdefault((alignment.path.parent.parent, alignment.name), alignment)
        if first.path.parent == alignment.path.parent:
            continue
        # The shorter name is usually the primary label set, as with `lab` and `prompt-lab`.
        suggested, other = sorted([first.path.parent, alignment.path.parent], key=lambda path: len(path.name))
        is_long = len(first.labels) > MAX_COINCIDENTAL_LABELS
        is_same_recording = is_long and np.array_equal(first.intervals, alignment.intervals)
        if is_same_recording or _LABEL_DIRECTORY_PATTERN.search(f"{suggested.name} {other.name}"):
            arguments = [str(suggested), "--audio", str(root)] if root_has_audio else [str(suggested)]
            raise ValueError(
                f"{suggested} and {other} both contain an alignment of utterance {alignment.name!r}. "
                f"Pass one of them instead of {root}, as in `{shlex.join(arguments)}`. If they are different "
                f"speakers, pass --speaker-level {len(suggested.relative_to(root).parts)}"
            )


def resolve_speakers(alignments: list[Alignment], root: Path, speaker_level: int | None) -> list[str]:
    """Determine the speaker of each alignment.

    Args:
        alignments: The corpus's alignments.
        root: The corpus directory.
        speaker_level: The depth below `root` of the directories that are named after speakers. If None, the
            speaker in the tier name is used, or else the alignment's directory if its depth is 0 or 1.

    Returns:
        One NFC-normalized speaker name for each alignment.

    Raises:
        ValueError: If `speaker_level` exceeds an alignment's depth, or is None for an ambiguous layout.
    """
    directories_by_alignment = _list_directory_names(alignments, root)
    speakers = []
    for alignment, directories in zip(alignments, directories_by_alignment):
        depth = len(directories) - 1
        if speaker_level is not None:
            if speaker_level > depth:
                raise ValueError(
                    f"--speaker-level must be at most {depth} for {alignment.location}, got {speaker_level}"
                )
            speakers.append(directories[speaker_level])
        elif alignment.speaker:
            speakers.append(alignment.speaker)
        elif depth <= 1:
            speakers.append(directories[-1])
        else:
            raise ValueError(
                f"cannot determine which directory level in {root} contains the speakers; "
                f"pass --speaker-level {_format_level_choices(directories_by_alignment)}"
            )
    return [normalize_nfc(speaker) for speaker in speakers]


def _list_directory_names(alignments: list[Alignment], root: Path) -> list[DirectoryNames]:
    """Return each alignment's directories: those on disk from `root` down, then those of its MLF entry."""
    entries_by_directory = defaultdict(set)
    for alignment in alignments:
        entries_by_directory[alignment.path.parent].add(alignment.entry_directories)
    names_by_key = {}
    for directory, entries in entries_by_directory.items():
        disk_names = (root.resolve().name, *directory.relative_to(root).parts)
        prefix_length = _count_common_prefix(entries)
        for entry in entries:
            # A prefix common to all entries is only the aligner's working directory. The exception is
            # `*/ann` in an MLF at the root, which specifies a speaker even if there is only one.
            is_wildcard_speaker = directory == root and len(entry) == 2 and entry[0] == "*"
            entry_names = entry[1:] if is_wildcard_speaker else entry[prefix_length:]
            # The backslash is the root component of an absolute `PureWindowsPath`.
            entry_names = tuple(name for name in entry_names if name not in ("*", "\\"))
            names_by_key[directory, entry] = disk_names + entry_names
    return [names_by_key[alignment.path.parent, alignment.entry_directories] for alignment in alignments]


def _count_common_prefix(paths: Collection[DirectoryNames]) -> int:
    """Return the number of leading components that are equal in all `paths`."""
    return len(list(takewhile(lambda components: len(set(components)) == 1, zip(*paths))))


def _format_level_choices(paths: list[DirectoryNames]) -> str:
    """Describe each directory level with example names, as in "0 (corpus) or 1 (ann, bo)"."""
    choices = []
    for level in range(max(map(len, paths))):
        names = sorted({path[level] for path in paths if level < len(path)})
        choices.append(f"{level} ({format_examples(names)})")
    return " or ".join(choices)
