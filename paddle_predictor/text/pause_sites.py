"""The positions between two non-silent tokens at which a text has punctuation, a break or a paragraph end."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from paddle_predictor.text.segmentation import BoundaryLevel, Segmentation, segment_text
from paddle_predictor.text.ssml import Break
from paddle_predictor.text.tokenized_text import CharSpan, TokenizedText

_NUMBER = re.compile(r"[$£]?[0-9.,]+(?:st|nd|rd|th)?")


@dataclass
class PauseSite:
    """A position at which a pause can be set.

    Attributes:
        start: The index of the first silent token at this position.
        stop: The index after the last silent token. It equals `start` if the frontend emitted none.
        offset: The source offset of the first punctuation character; without one, of the first break or of
            the paragraph's end.
        punctuation: The punctuation characters at this position, except those that are part of a token.
        is_pause: Whether a reader pauses at one of them.
        breaks: The `<break>` elements at this position.
        is_paragraph_boundary: Whether this position is between two paragraphs that both have speech.
    """

    start: int
    stop: int
    offset: int
    punctuation: str = ""
    is_pause: bool = False
    breaks: list[Break] = field(default_factory=list)
    is_paragraph_boundary: bool = False


def find_pause_sites(
    tokenized: TokenizedText, extra_punctuation: Sequence[str]
) -> tuple[list[PauseSite], np.ndarray]:
    """Find the pause sites of a text, and assign source ranges to its silent tokens.

    Args:
        tokenized: A text of N tokens that has a document.
        extra_punctuation: Characters that create a site although a reader does not pause at them.

    Returns:
        The sites in order, and a copy of `tokenized.char_spans`, shape (N, 2). In the copy, a silent token
        has the range of its punctuation character, or else the range of the non-silent tokens on both sides.

    Raises:
        ValueError: If `tokenized` has no document.
    """
    document, token_count = tokenized.document, len(tokenized.phone_ids)
    if document is None or tokenized.char_spans is None:
        raise ValueError("tokenized must have a document and char_spans, got phone ids without a text")
    segmentation = segment_text(document)
    speech_indices = np.flatnonzero(tokenized.word_indices >= 0)
    speech_starts, speech_ends = tokenized.char_spans[speech_indices].T.tolist()
    char_spans = _extend_to_silent_tokens(tokenized.char_spans, speech_indices, len(document.source))
    speech_bounds = [-1, *speech_indices.tolist(), token_count]
    sites: dict[int, PauseSite] = {}

    def get_site(source_offset: int) -> PauseSite | None:
        """Return the site at `source_offset`, or None if that offset is inside a word."""
        index = bisect_right(speech_starts, source_offset)
        if index and speech_ends[index - 1] > source_offset:
            return None
        site = PauseSite(speech_bounds[index] + 1, speech_bounds[index + 1], source_offset)
        return sites.setdefault(index, site)

    def is_between_words(site: PauseSite) -> bool:
        return site.start > 0 and site.stop < token_count

    for (start, end), is_pause in _list_punctuation(segmentation, extra_punctuation):
        if site := get_site(document.source_starts[start]):
            site.punctuation += document.plain_text[start:end]
            # At the start and end of a text, there is a pause only if the frontend emitted one.
            if is_pause and not site.is_pause and (is_between_words(site) or site.start < site.stop):
                site.is_pause = True
                char_spans[site.start : site.stop] = site.offset, site.offset + 1
    for break_element in document.breaks:
        if site := get_site(break_element.offset):
            site.breaks.append(break_element)
    for offset, level in segmentation.boundaries:
        if (
            level == BoundaryLevel.PARAGRAPH
            and offset
            and (site := get_site(document.source_ends[offset - 1]))
        ):
            site.is_paragraph_boundary = is_between_words(site)
    return [sites[index] for index in sorted(sites)], char_spans


def find_token_internal_pauses(tokenized: TokenizedText, phones: Sequence[str]) -> list[int]:
    """Find the pause phones that the frontend emitted inside an abbreviation or a number.

    The English frontend emits one for every period, as in `Mrs. Alder` and `U.K.`, and inside `$4.50`.

    Args:
        tokenized: The text.
        phones: The phone of each id.

    Returns:
        The indices of those tokens, ascending.
    """
    document, char_spans = tokenized.document, tokenized.char_spans
    if document is None or char_spans is None:
        return []
    segmentation = segment_text(document)
    speech_indices = np.flatnonzero(tokenized.word_indices >= 0)
    internal_indices = []
    for index in np.flatnonzero(tokenized.word_indices < 0).tolist():
        following = np.searchsorted(speech_indices, index)
        if phones[tokenized.phone_ids[index]] != "sp" or not 0 < following < len(speech_indices):
            continue
        previous_span, next_span = char_spans[speech_indices[following - 1 : following + 1]].tolist()
        start, end = document.to_plain_offset(previous_span[1]), document.to_plain_offset(next_span[0])
        if start > end:
            is_internal = bool(_NUMBER.fullmatch(document.source, *previous_span))
        else:
            has_token_punctuation = not segmentation.token_punctuation.isdisjoint(range(start, end))
            is_internal = has_token_punctuation and (
                segmentation.get_boundary_level(start, end) <= BoundaryLevel.LINE
            )
        if is_internal:
            internal_indices.append(index)
    return internal_indices


def _list_punctuation(
    segmentation: Segmentation, extra_punctuation: Sequence[str]
) -> list[tuple[CharSpan, bool]]:
    """Return the plain-text range of each punctuation item, in order, and whether a reader pauses at it."""
    items = [(span, True) for span in segmentation.pause_punctuation]
    if extra_punctuation:
        excluded = segmentation.token_punctuation.union(*(range(*span) for span, _ in items))
        matches = re.finditer("|".join(map(re.escape, extra_punctuation)), segmentation.text)
        items += [(match.span(), False) for match in matches if match.start() not in excluded]
    return sorted(items)


def _extend_to_silent_tokens(
    char_spans: np.ndarray, speech_indices: np.ndarray, source_length: int
) -> np.ndarray:
    """Return `char_spans` (N, 2) with each silent token covering the non-silent tokens on both sides."""
    if not len(speech_indices):
        return np.tile([0, source_length], (len(char_spans), 1))
    token_indices = np.arange(len(char_spans))
    previous = (np.searchsorted(speech_indices, token_indices, "right") - 1).clip(0)
    following = np.searchsorted(speech_indices, token_indices).clip(max=len(speech_indices) - 1)
    return np.stack([char_spans[speech_indices[previous], 0], char_spans[speech_indices[following], 1]], 1)
