"""Locates SSML `<mark>` elements among the tokens of a synthesized text."""

from __future__ import annotations

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from paddle_predictor.text.ssml import MarkElement, SsmlDocument
from paddle_predictor.text.tokenized_text import TokenizedText, is_punctuation

_get_offset = attrgetter("offset")


class Mark(NamedTuple):
    """The time at which the speech reaches an SSML `<mark>`.

    Attributes:
        name: The element's `name` attribute.
        time: The time in seconds.
        offset: The offset of the tag in the source text, in characters.
    """

    name: str
    time: float
    offset: int


def compute_marks(
    tokenized: TokenizedText, source_indices: np.ndarray, starts: Sequence[float], ends: Sequence[float]
) -> list[Mark]:
    """Return the marks that belong to the T tokens of some consecutive model calls.

    A mark is at the start of the next word. If punctuation or a break follows it directly, it is at the start
    of that pause instead. Each mark belongs to exactly one model call.

    Args:
        tokenized: The whole text.
        source_indices: Each token's index in `tokenized`, or a negative value if it was inserted, (T,).
        starts: The start time of each token, (T,).
        ends: The end time of each token, (T,).

    Returns:
        The marks in document order.
    """
    document, char_spans = tokenized.document, tokenized.char_spans
    if document is None or char_spans is None or not document.marks:
        return []
    token_count = len(tokenized.phone_ids)
    positions = {index: position for position, index in enumerate(source_indices.tolist()) if index >= 0}

    def filter_speech(indices: Iterable[int]) -> Iterator[int]:
        return (index for index in indices if tokenized.word_indices[index] >= 0)

    # The pauses at both ends extend to the nearest speech in other calls, or to the ends of the text.
    speech_indices = [
        next(filter_speech(reversed(range(min(positions)))), -1),
        *filter_speech(positions),
        next(filter_speech(range(max(positions) + 1, token_count)), token_count),
    ]
    marks = []
    for previous, following in itertools.pairwise(speech_indices):
        gap_start = char_spans[previous, 1] if previous >= 0 else 0
        gap_end = char_spans[following, 0] if following < token_count else len(document.source)
        # Pauses are inserted directly before the following token, in the call of the token before that one.
        gap_stop = positions.get(following, len(starts))
        for element, later_break_count in _locate_in_gap(document, gap_start, gap_end):
            if later_break_count is None:
                owner = max(previous, 0)
                time = ends[positions[previous]] if previous in positions else starts[0]
            elif later_break_count:
                owner = max(following - 1, 0)
                time = starts[max(gap_stop - later_break_count, 0)]
            else:
                owner = min(following, token_count - 1)
                time = starts[gap_stop] if following in positions else ends[-1]
            if owner in positions:
                marks.append(Mark(element.name, time, element.offset))
    return marks


def _locate_in_gap(document: SsmlDocument, start: int, end: int) -> Iterator[tuple[MarkElement, int | None]]:
    """Yield each mark between two words, which is the range of the source from `start` to `end`.

    With it comes None if the mark precedes the whole pause, or else the number of breaks that follow it.
    """
    first, last = (bisect_left(document.marks, offset, key=_get_offset) for offset in (start, end))
    if first >= last:
        return
    first_break, last_break = (
        bisect_left(document.breaks, offset, key=_get_offset) for offset in (start, end)
    )
    break_offsets = [element.offset for element in document.breaks[first_break:last_break] if element.seconds]
    punctuation_offsets = (
        document.source_starts[offset]
        for offset in range(document.to_plain_offset(start), document.to_plain_offset(end))
        if is_punctuation(document.plain_text[offset])
    )
    pause_offset = break_offsets[0] if break_offsets else next(punctuation_offsets, -1)
    for element in document.marks[first:last]:
        later_break_count = len(break_offsets) - bisect_right(break_offsets, element.offset)
        yield element, None if element.offset < pause_offset else later_break_count
