"""Groups timed words into subtitle cues with balanced lines."""

from __future__ import annotations

import itertools
import math
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import NamedTuple

from paddle_predictor.text.segmentation import BoundaryLevel

# The defaults and the maximum duration are those of Netflix's Timed Text Style Guide.
DEFAULT_LINE_WIDTH = 42
DEFAULT_MAX_LINES = 2
DEFAULT_MIN_DURATION = 5 / 6
MAX_CUE_SECONDS = 7
MIN_CUE_ENDING_PAUSE_SECONDS = 0.5

# The layout minimizes the sum of these costs and of the squared fill ratios, which is least for equal widths.
_CUE_COST = 1.0
_MID_CLAUSE_CUE_COST = 1.0
_SINGLE_WORD_CUE_COST = 4.0
_SHORT_CUE_COST = 1.0
_LINE_COST = 100.0  # high enough that a cue never has more lines than it needs
_MID_CLAUSE_LINE_COST = 0.2
_SINGLE_WORD_LINE_COST = 0.5
_BOUND_WORD_COST = 0.3

# These words, and abbreviations such as `Mr.`, are read together with the word after them.
_BOUND_WORDS = frozenset({"a", "an", "the", "of", "to", "in", "on", "at", "for", "with", "by", "and", "or"})


class CueWord(NamedTuple):
    """A word with its punctuation and any trailing space, its times in seconds, and the boundary after it."""

    text: str
    start: float
    end: float
    boundary: BoundaryLevel = BoundaryLevel.NONE


class Cue(NamedTuple):
    """The `lines` that are displayed from `start` to `end`, in seconds."""

    lines: list[str]
    start: float
    end: float


@dataclass(frozen=True)
class CueOptions:
    """The limits of a cue. `write_subtitles` documents them."""

    line_width: int = DEFAULT_LINE_WIDTH
    max_lines: int = DEFAULT_MAX_LINES
    min_duration: float = DEFAULT_MIN_DURATION

    def __post_init__(self) -> None:
        for name, count in (("line_width", self.line_width), ("max_lines", self.max_lines)):
            if isinstance(count, bool) or not isinstance(count, Integral):
                raise TypeError(f"{name} must be an integer, got {count!r}")
            if count < 1:
                raise ValueError(f"{name} must be at least 1, got {count}")
        if isinstance(self.min_duration, bool) or not isinstance(self.min_duration, Real):
            raise TypeError(f"min_duration must be a number of seconds, got {self.min_duration!r}")
        if not 0 <= self.min_duration <= 3600:
            raise ValueError(f"min_duration must be between 0 and 3600 seconds, got {self.min_duration}")


def compute_display_width(text: str) -> int:
    """Return the columns that `text` occupies: 2 for a Chinese character and 0 for a combining one."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
        if unicodedata.category(char) not in ("Mn", "Me", "Cf")
    )


def lay_out_cues(words: Sequence[CueWord], options: CueOptions) -> list[Cue]:
    """Group `words` into cues.

    A cue always ends at the end of a sentence and before a long pause. A sentence that does not fit into one
    cue is split into cues of similar width, at clause boundaries where possible. A cue that is shorter than
    `options.min_duration` is extended, but never beyond the start of the next one.
    """
    cues = [
        Cue(_break_lines(cue_words, options.line_width), cue_words[0].start, cue_words[-1].end)
        for group in _split_at_mandatory_boundaries(words)
        for cue_words in _break_cues(_merge_unspaced_words(group, options.line_width), options)
    ]
    next_starts = [*(cue.start for cue in cues[1:]), math.inf]
    return [
        cue._replace(end=max(cue.end, min(cue.start + options.min_duration, next_start)))
        for cue, next_start in zip(cues, next_starts)
    ]


def _split_at_mandatory_boundaries(words: Sequence[CueWord]) -> Iterator[Sequence[CueWord]]:
    start = 0
    for stop, word in enumerate(words, 1):
        if (
            stop == len(words)
            or word.boundary >= BoundaryLevel.SENTENCE
            or round(words[stop].start - word.end, 6) >= MIN_CUE_ENDING_PAUSE_SECONDS
        ):
            yield words[start:stop]
            start = stop


def _merge_unspaced_words(words: Sequence[CueWord], line_width: int) -> list[CueWord]:
    """Merge words such as those of `km/h`. Only a space, a dash or a wide character allows a line break."""
    merged = [words[0]]
    for word in words[1:]:
        previous = merged[-1]
        text = previous.text + word.text
        if (
            previous.text[-1] in " —–…"
            or compute_display_width(previous.text[-1] + word.text[0]) > 2
            or compute_display_width(text.rstrip()) > line_width
        ):
            merged.append(word)
        else:
            merged[-1] = word._replace(text=text, start=previous.start)
    return merged


def _is_bound_to_next_word(word: CueWord) -> bool:
    text = word.text.strip().lower()
    return word.boundary == BoundaryLevel.NONE and (text in _BOUND_WORDS or text.endswith("."))


class _Columns:
    """The column at which each word would start and end if all of them were on one line."""

    def __init__(self, words: Sequence[CueWord]) -> None:
        self._starts = [0, *itertools.accumulate(compute_display_width(word.text) for word in words)]
        self._ends = [end - word.text.endswith(" ") for word, end in zip(words, self._starts[1:])]

    def get_width(self, start: int, stop: int) -> int:
        """Return the width of the words from index `start` up to `stop`, without a trailing space."""
        return self._ends[stop - 1] - self._starts[start]

    def find_max_stop(self, start: int, line_width: int, line_count: int) -> int:
        """Return the index after the last word that fits on `line_count` lines that begin at `start`."""
        stop = start
        for _ in range(line_count):
            if stop == len(self._ends):
                break
            # A word that is wider than a line gets a line of its own.
            stop = max(bisect_right(self._ends, self._starts[stop] + line_width), stop + 1)
        return stop


def _break_cues(words: Sequence[CueWord], options: CueOptions) -> list[Sequence[CueWord]]:
    columns, capacity = _Columns(words), options.line_width * options.max_lines

    def compute_cost(start: int, stop: int) -> float:
        seconds = words[stop - 1].end - words[start].start
        return (
            _CUE_COST
            + (columns.get_width(start, stop) / capacity) ** 2
            + _MID_CLAUSE_CUE_COST * (stop < len(words) and words[stop - 1].boundary == BoundaryLevel.NONE)
            + _BOUND_WORD_COST * _is_bound_to_next_word(words[stop - 1])
            + _SINGLE_WORD_CUE_COST * (stop - start == 1)
            + _SHORT_CUE_COST * (seconds < options.min_duration)
            + max(seconds - max(MAX_CUE_SECONDS, options.min_duration), 0)
        )

    max_stops = [
        columns.find_max_stop(start, options.line_width, options.max_lines) for start in range(len(words))
    ]
    return _find_cheapest_partition(words, max_stops, compute_cost)


def _break_lines(words: Sequence[CueWord], line_width: int) -> list[str]:
    columns = _Columns(words)

    def compute_cost(start: int, stop: int) -> float:
        return (
            _LINE_COST
            + (columns.get_width(start, stop) / line_width) ** 2
            + _MID_CLAUSE_LINE_COST * (words[stop - 1].boundary == BoundaryLevel.NONE)
            + _BOUND_WORD_COST * _is_bound_to_next_word(words[stop - 1])
            + _SINGLE_WORD_LINE_COST * (stop - start == 1)
        )

    max_stops = [columns.find_max_stop(start, line_width, 1) for start in range(len(words))]
    lines = _find_cheapest_partition(words, max_stops, compute_cost)
    return ["".join(word.text for word in line).strip() for line in lines]


def _find_cheapest_partition(
    words: Sequence[CueWord], max_stops: Sequence[int], compute_cost: Callable[[int, int], float]
) -> list[Sequence[CueWord]]:
    """Split `words` into the consecutive parts of least total cost, by dynamic programming.

    Args:
        words: The words to split.
        max_stops: For each start index, the greatest stop index of a part.
        compute_cost: Returns the cost of the part `words[start:stop]`.

    Returns:
        The parts in order.
    """
    suffix_costs, best_stops = [0.0] * (len(words) + 1), [0] * len(words)
    for start in reversed(range(len(words))):
        suffix_costs[start], best_stops[start] = min(
            (compute_cost(start, stop) + suffix_costs[stop], stop)
            for stop in range(start + 1, max_stops[start] + 1)
        )
    parts = []
    start = 0
    while start < len(words):
        parts.append(words[start : best_stops[start]])
        start = best_stops[start]
    return parts
