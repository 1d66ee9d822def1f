"""Writes SubRip and WebVTT subtitles from the timestamps of a text."""

from __future__ import annotations

import html
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from paddle_predictor._utils.extras import import_optional
from paddle_predictor._utils.files import read_text, write_file_atomically
from paddle_predictor.config import PathLike
from paddle_predictor.text import cue_layout
from paddle_predictor.text.cue_layout import CueOptions, CueWord, compute_display_width, lay_out_cues
from paddle_predictor.text.display_text import WORD_JOINER, find_separators, parse_synthesized_text
from paddle_predictor.text.segmentation import (
    HAN_RANGES,
    SURROGATE_PATTERN,
    BoundaryLevel,
    Segmentation,
    segment_text,
)
from paddle_predictor.text.timestamps import Times, list_written_spans

FORMATS = ("srt", "vtt")

_RESERVED_FILE_NAME_PATTERN = re.compile(r'[\x00-\x1f/\\:*?"<>|%\ud800-\udfff]')
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# A Han character, or a run of other letters and digits with any punctuation that is inside it.
_SCENE_SEPARATOR_PATTERN = re.compile(r"[\s*#~=_•※＊-]+")
_WORD_PATTERN = re.compile(rf"[{HAN_RANGES}]|[^\s{HAN_RANGES}]*[^\W{HAN_RANGES}]")
# SubRip has no escape sequences, and players apply the same heuristics to WebVTT. A word joiner after each
# match keeps the text from being parsed as something else.
_MARKUP_PATTERN = re.compile(
    r"""
      <(?=[^>]*>)               # an HTML tag; ffmpeg also removes `<60 fail and >`
    | \{(?=\\|\w:)              # an ASS or MicroDVD style
    | \\(?=[Nnh]|p\d)           # an ASS line break, space or drawing
    | --(?=>)                   # the arrow of a timing line
    | (?<=\d):(?=\d+[.,]\d)     # a timestamp
    | (?<=\d)[\]}](?=[\[{])     # an MPL2 or MicroDVD timing, which makes format detection fail
    """,
    re.VERBOSE,
)


def write_subtitles(
    times: Times,
    path: PathLike,
    *,
    overwrite: bool = False,
    line_width: int = cue_layout.DEFAULT_LINE_WIDTH,
    max_lines: int = cue_layout.DEFAULT_MAX_LINES,
    min_duration: float = cue_layout.DEFAULT_MIN_DURATION,
) -> None:
    """Write the subtitles of one text, which requires the extra `subtitles`.

    A cue ends at the end of a sentence or paragraph, and before a pause of half a second. A longer sentence
    is split into cues and lines of similar width, at punctuation where possible.

    Args:
        times: The timestamps of the text. `Times.concatenate` combines several texts.
        path: The output file. Its suffix selects SubRip (`.srt`) or WebVTT (`.vtt`).
        overwrite: Whether to replace an existing file that has different content.
        line_width: The maximum columns of a line, of which a Chinese character occupies two.
        max_lines: The maximum number of lines in a cue.
        min_duration: The seconds to which a shorter cue is extended, as far as the next cue allows.

    Raises:
        ValueError: If `path` has another suffix, an option is out of range, or `times` has no text.
        FileExistsError: If `path` has different content and `overwrite` is false.
    """
    if not isinstance(times, Times):
        raise TypeError(f"times must be a Times, got {type(times).__name__}; Times.concatenate joins several")
    _write_files({Path(path): times}, CueOptions(line_width, max_lines, min_duration), overwrite)


def write_all_subtitles(
    times_file: PathLike, output_directory: PathLike, file_format: str, options: CueOptions, overwrite: bool
) -> int:
    """Write one subtitle file for each entry of `times_file`, named after its `utt_id` or its number.

    Args:
        times_file: The output of `run --timestamps`.
        output_directory: The directory for the files.
        file_format: One of `FORMATS`.
        options: The limits of a cue.
        overwrite: Whether to replace existing files that have different content.

    Returns:
        The number of files.
    """
    times_by_path = {}
    name_counts: Counter[str] = Counter()
    for entry_number, times in enumerate(_read_times_file(times_file), 1):
        name = str(entry_number if times.utt_id in (None, "") else times.utt_id)
        name = _RESERVED_FILE_NAME_PATTERN.sub(
            lambda match: quote(match[0], "", errors="surrogatepass"), name
        )
        # Some file systems ignore case. The suffix cannot collide, because `%` in an id is escaped.
        name_counts[name.lower()] += 1
        suffix = f"%-{name_counts[name.lower()]}" if name_counts[name.lower()] > 1 else ""
        times_by_path[Path(output_directory, f"{name}{suffix}.{file_format}")] = times
    _write_files(times_by_path, options, overwrite)
    return len(times_by_path)


def _read_times_file(path: PathLike) -> Iterator[Times]:
    # `str.splitlines` would also split at U+2028, which JSON strings may contain.
    lines = [line for line in re.split("[\r\n]", read_text(path)) if line.strip()]
    if not lines:
        raise ValueError(f"{path} contains no timestamps")
    for entry_number, line in enumerate(lines, 1):
        try:
            yield Times.from_json(line)
        except ValueError as error:
            raise ValueError(f"{path}, entry {entry_number}: {error}") from None


def _write_files(times_by_path: Mapping[Path, Times], options: CueOptions, overwrite: bool) -> None:
    """Write every file, or none if one of them is invalid or would be overwritten."""
    contents = {path: _format_subtitles(times, path, options) for path, times in times_by_path.items()}
    for path, content in contents.items():
        if not overwrite and path.exists() and path.read_bytes() != content:
            raise FileExistsError(
                f"{path} exists with different content; choose another path or set overwrite (--overwrite)"
            )
    for path, content in contents.items():
        with write_file_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)


def _format_subtitles(times: Times, path: Path, options: CueOptions) -> bytes:
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in FORMATS:
        raise ValueError(f"path must end in .srt or .vtt, got {path}")
    if not times.text and not times.words:
        raise ValueError(f"there is no text for {path.name}: it was synthesized from phone ids")
    pysubs2 = import_optional("pysubs2", "subtitles")
    subtitles = pysubs2.SSAFile()
    for cue in lay_out_cues(_build_cue_words(times, options.line_width), options):
        text = "\n".join(cue.lines)
        if file_format == "vtt":
            text = html.escape(text, quote=False)
        text = _MARKUP_PATTERN.sub(lambda match: match[0] + WORD_JOINER, text)
        subtitles.append(pysubs2.SSAEvent(round(cue.start * 1000), round(cue.end * 1000), text))
    return subtitles.to_string(file_format, keep_ssa_tags=True).encode()


class _TimedRange(NamedTuple):
    """A range of the plain text, and its times in seconds."""

    start_offset: int
    end_offset: int
    start_time: float
    end_time: float


def _build_cue_words(times: Times, line_width: int) -> list[CueWord]:
    """Return each word with its adjacent punctuation, so that the words add up to the text without tags."""
    if not times.text or (times.words and not times.written):
        return [
            CueWord(word.label + " " * word.label.isascii(), word.start, word.end)
            for word in times.words
            if word.label
        ]
    document = parse_synthesized_text(times.text, [span.offset for span in times.written])
    plain_text, segmentation = document.plain_text, segment_text(document)
    separators = find_separators(document)
    characters = [separators.get(offset, "") + char for offset, char in enumerate(plain_text)]
    ranges = []
    for span in list_written_spans(times):
        start, end = map(document.to_plain_offset, (span.offset, span.offset + len(span.label)))
        ranges += _split_wide_range(_TimedRange(start, end, span.start, span.end), plain_text, line_width)
    for start, end in _find_scene_separators(segmentation, ranges):
        characters[start:end] = " " * (end - start)

    words: list[CueWord] = []
    start = 0
    for index, current in enumerate(ranges, 1):
        end, level = len(plain_text), BoundaryLevel.PARAGRAPH
        if index < len(ranges):
            gap = (current.end_offset, ranges[index].start_offset)
            end, level = segmentation.find_split_offset(*gap), segmentation.get_boundary_level(*gap)
        text = _remove_unprintable("".join(characters[start:end]))
        if words and text[:1].isspace():
            words[-1] = words[-1]._replace(text=words[-1].text.rstrip() + " ")
        if text.strip():
            text = " ".join(text.split()) + " " * text[-1].isspace()
            words.append(CueWord(text, current.start_time, current.end_time, level))
        start = end
    return words


def _find_scene_separators(
    segmentation: Segmentation, ranges: list[_TimedRange]
) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each paragraph, such as `* * *`, that only separates two scenes."""
    text, spoken_starts = segmentation.text, {timed_range.start_offset for timed_range in ranges}
    ends = [offset for offset, level in segmentation.boundaries if level == BoundaryLevel.PARAGRAPH]
    for start, end in pairwise([0, *ends, len(text)]):
        if _SCENE_SEPARATOR_PATTERN.fullmatch(text, start, end) and spoken_starts.isdisjoint(
            range(start, end)
        ):
            yield start, end


def _split_wide_range(timed_range: _TimedRange, plain_text: str, line_width: int) -> list[_TimedRange]:
    """Split a range that is wider than a line into words, with times in proportion to their offsets.

    Such a range is a clause that could not be aligned word by word.
    """
    start, end, start_time, end_time = timed_range
    if compute_display_width(plain_text[start:end]) <= line_width:
        return [timed_range]
    word_spans = [match.span() for match in _WORD_PATTERN.finditer(plain_text, start, end)] or [(start, end)]
    start, end = word_spans[0][0], word_spans[-1][1]
    seconds_per_character = (end_time - start_time) / (end - start)
    next_starts = [*(word_start for word_start, _ in word_spans[1:]), end]
    return [
        _TimedRange(
            word_start,
            word_end,
            start_time + (word_start - start) * seconds_per_character,
            start_time + (next_start - start) * seconds_per_character,
        )
        for (word_start, word_end), next_start in zip(word_spans, next_starts)
    ]


def _remove_unprintable(text: str) -> str:
    """Remove byte order marks, and replace control characters and lone surrogates."""
    return SURROGATE_PATTERN.sub("\ufffd", _CONTROL_CHARACTER_PATTERN.sub(" ", text.replace("\ufeff", "")))
