"""Reading and validation of alignment files in any supported format."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paddle_predictor._utils.files import read_text
from paddle_predictor.config.units import Span
from paddle_predictor.corpus import labels, textgrids
from paddle_predictor.corpus.utterance import check_phone_count, check_phone_names
from paddle_predictor.corpus.validation import InvalidFileError, UnusableUtteranceError

TEXTGRID_SUFFIXES = (".textgrid", ".interval")
LABEL_SUFFIXES = (".lab", ".rec")
MASTER_LABEL_SUFFIXES = (".mlf",)
# A gap or overlap between intervals up to this length is attributed to rounding in the file.
BOUNDARY_TOLERANCE_SECONDS = 1e-3
MAX_TIME_SECONDS = 1e6


class Alignment(NamedTuple):
    """The phone alignment of one utterance with N intervals.

    Attributes:
        path: The alignment file.
        name: The utterance's name, which is the stem of `path` or of its master label file entry.
        labels: The N labels, as the aligner wrote them.
        intervals: The start and end of each label in seconds, of shape (N, 2). A list of `Span` objects
            would use several times as much memory.
        start: The start time of the utterance, in seconds.
        end: The end time of the utterance, in seconds.
        entry_directories: The directory names in the path of a master label file entry.
        speaker: The speaker from the tier name, if any. `load_alignments` sets the final value.
        audio_path: The matching audio file, if any. `load_alignments` sets it.
    """

    path: Path
    name: str
    labels: list[str]
    intervals: np.ndarray
    start: float
    end: float
    entry_directories: tuple[str, ...] = ()
    speaker: str = ""
    audio_path: Path | None = None

    @property
    def location(self) -> str:
        """The path for error messages, followed by the utterance's name if that differs from the stem."""
        return str(self.path) if self.name == self.path.stem else f"{self.path}, {self.name}"


def read_alignment_file(path: Path, tier_name: str | None, corpus_has_textgrids: bool) -> list[Alignment]:
    """Read a TextGrid, a label file or a master label file.

    Args:
        path: The file to read.
        tier_name: The name of a TextGrid's phone tier, or None to detect it.
        corpus_has_textgrids: Whether the corpus contains TextGrids. If so, a label file with a single line is
            assumed to be the aligner's input transcript, and it is not decoded.

    Returns:
        One alignment, or one for each entry of a master label file.

    Raises:
        InvalidFileError: If the file is malformed.
        UnusableUtteranceError: If a label file contains a transcript or pitch marks instead of an alignment.
    """
    if path.suffix.lower() in TEXTGRID_SUFFIXES:
        return [_read_textgrid(path, tier_name)]
    if corpus_has_textgrids and len(path.read_bytes().strip(b"\r\n\0 ").splitlines()) <= 1:
        raise UnusableUtteranceError("no alignment")
    text = read_text(path)
    if not text.strip():
        raise InvalidFileError("the file is empty")
    if not labels.has_timed_lines(text):
        raise UnusableUtteranceError("no alignment")
    if labels.is_master_file(text):
        return _parse_master_file(path, text)
    spans = labels.parse_labels(text)
    if labels.has_only_numeric_labels(spans):
        raise UnusableUtteranceError("not a phone alignment, because all labels are numbers")
    return [_create_alignment(path, spans)]


def _read_textgrid(path: Path, tier_name: str | None) -> Alignment:
    tier = textgrids.read_phone_tier(path, tier_name)
    spans = tier.intervals
    # `sp1` is CSMSC's pause label. Other files keep it, because rhythm recipes use sp1 to sp4 as phones.
    if textgrids.is_csmsc_file(path):
        spans = [span._replace(label="") if span.label.strip() == "sp1" else span for span in spans]
    return _create_alignment(path, spans, tier.start, tier.end)._replace(speaker=tier.speaker)


def _parse_master_file(path: Path, text: str) -> list[Alignment]:
    entries = labels.split_master_file(text)
    alignments = []
    for entry in entries:
        alignment = _create_alignment(path, labels.parse_labels(entry.text))
        # P2FA aligns a temporary copy of one recording, so only the MLF's file name identifies the utterance.
        is_p2fa_output = len(entries) == 1 and "tmp" in (entry.path.stem, entry.path.parent.name)
        if not is_p2fa_output:
            alignment = alignment._replace(name=entry.path.stem, entry_directories=entry.path.parent.parts)
        alignments.append(alignment)
    return alignments


def _create_alignment(path: Path, spans: list[Span], start: float = 0, end: float = 0) -> Alignment:
    """Validate `spans` and build an `Alignment`, with `end` extended to the end of the last span."""
    check_phone_count(len(spans))
    span_labels = [sys.intern(span.label.strip()) for span in spans]
    check_phone_names(span_labels)
    intervals = np.array([(span.start, span.end) for span in spans]).reshape(-1, 2)
    times = np.append(intervals, [start, end])
    invalid_times = times[~(np.abs(times) < MAX_TIME_SECONDS)]  # The negation also selects NaN.
    if invalid_times.size:
        raise InvalidFileError(
            f"times must be finite and within {MAX_TIME_SECONDS:,.0f} s of 0", f"got {invalid_times[0]:g}"
        )
    previous_end = start
    for span in spans:
        if span.start < previous_end - BOUNDARY_TOLERANCE_SECONDS:
            raise InvalidFileError(
                "interval overlaps the previous one",
                f"{span.label!r} starts at {span.start:g} s, expected {previous_end:g} s or later",
            )
        if span.start > span.end + BOUNDARY_TOLERANCE_SECONDS:
            raise InvalidFileError(
                "interval ends before it starts", f"{span.label!r} from {span.start:g} s to {span.end:g} s"
            )
        previous_end = span.end
    return Alignment(path, path.stem, span_labels, intervals, start, max(end, previous_end))
