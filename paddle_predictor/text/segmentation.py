"""The paragraph, sentence and clause boundaries of a text.

Pauses, model calls, `written` spans and subtitle cues all use this one segmentation. Every offset in this
module is an index in `SsmlDocument.plain_text`.
"""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from operator import attrgetter, itemgetter
from typing import NamedTuple

import sentencex

from paddle_predictor.text.ssml import SsmlDocument
from paddle_predictor.text.tokenized_text import CharSpan

HAN_RANGES = "\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # for a regular expression's [...]
SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
# The integer part of a number with thousands separators. `1,2,300` and `10,200,30` are lists.
GROUPED_INTEGER_PATTERN = re.compile(r"(?<![0-9])(?<![0-9][,.])[1-9][0-9]{0,2}(?:,[0-9]{3})+(?!,?[0-9])")

# Punctuation that is part of a token: in a number, time or range, in an initialism, and in a URL's scheme.
_COMPOUND_TOKEN = re.compile(
    rf"(?:{GROUPED_INTEGER_PATTERN.pattern}|(?<!\d)\d+(?=[.．:—]\d))(?:[.．:—]\d+)*"
    r"|(?<![A-Za-z])(?:[A-Za-z]{1,2}\.){1,8}[A-Za-z](?![A-Za-z])"
    r"|(?<=[a-z])://"
)
# Quotes and brackets are absent because a reader does not pause at them.
_PAUSE_PUNCTUATION = re.compile(r"\.(?: ?\.)+|[，。？！、：；,.?!:;…—―．]|--+|(?<=\s)[-–](?=\s)")
_BLANK_LINE = re.compile(r"\n(?:[^\S\n]*\n)+|\u2029")
_LIST_NUMBER = re.compile(r"^[^\S\n]*\d{1,3}\.", re.MULTILINE)
_STRAIGHT_QUOTE = re.compile(r"""["＂]|(?<![A-Za-z])'|'(?![A-Za-z])""")
_OPENING_CATEGORIES, _CLOSING_CATEGORIES = ("Ps", "Pi"), ("Pe", "Pf")
# sentencex does not split inside quotes or brackets, and misses an abbreviation that follows a Han character.
_HIDDEN_FROM_SENTENCEX = re.compile(
    rf"""[\s"＂“”‘„«»()（）\[\]【】「」『』《》]|(?<![A-Za-z])['’]|['’](?![A-Za-z])|[{HAN_RANGES}](?=[A-Za-z])"""
)
# sentencex takes this word for the abbreviation of "number" even if no number follows.
_SENTENCE_FINAL_NO = re.compile(r"\b[Nn]o\.(?= +[A-Z])")
# Abbreviations that sentencex lacks or splits before a word such as `Who`, each with the context in which it
# cannot end a sentence.
_MISSING_ABBREVIATION = re.compile(
    r"\b(?:(?:Mr|Mrs|Ms|Mx|Dr|Prof|Ft|Amb)\.(?= +[A-Z])"
    r"|(?i:figs|vol|ch|approx|eq|rm|apt|tel|est)\.(?= *[0-9])|lbs\.(?= +[a-z]))"
)


class BoundaryLevel(IntEnum):
    """The strength of a boundary. `LINE` is a single newline, which may only be hard wrapping."""

    NONE = 0
    LINE = 1
    CLAUSE = 2
    SENTENCE = 3
    PARAGRAPH = 4


class Boundary(NamedTuple):
    """The end of a segment.

    Attributes:
        offset: The offset after the segment's punctuation and closing quotes.
        level: The largest kind of segment that ends here.
    """

    offset: int
    level: BoundaryLevel


@dataclass(frozen=True)
class Segmentation:
    """The structure of a document's plain text.

    Attributes:
        text: The plain text.
        boundaries: The boundaries, in order, at most one for each offset.
        pause_punctuation: The range of each punctuation character, dash or ellipsis at which a reader pauses.
        token_punctuation: The offsets of punctuation that is part of a token, as in `Mrs.` and `2,300`.
        compound_tokens: The range of each number or initialism that contains punctuation, in order.
        opening_quotes: The offsets of the straight quotes that open a quotation.
        tag_offsets: The offsets at which the source has an SSML tag, in order. No token spans one.
    """

    text: str
    boundaries: list[Boundary]
    pause_punctuation: list[CharSpan]
    token_punctuation: frozenset[int]
    compound_tokens: list[CharSpan]
    opening_quotes: frozenset[int]
    tag_offsets: list[int]

    def get_boundary_level(self, start: int, end: int) -> BoundaryLevel:
        """Return the level of the strongest boundary between two words.

        Args:
            start: The offset after the first word.
            end: The offset of the second word.

        Returns:
            The highest level from `start` to `end` inclusive, or `BoundaryLevel.NONE`.
        """
        return max((level for _, level in self._get_boundaries(start, end)), default=BoundaryLevel.NONE)

    def find_split_offset(self, start: int, end: int) -> int:
        """Return the offset at which to divide the characters between two words.

        Punctuation and closing quotes belong to the first word. Opening quotes and brackets, and whatever
        follows a sentence's end, belong to the second.

        Args:
            start: The offset after the first word.
            end: The offset of the second word.

        Returns:
            An offset from `start` to `end` inclusive.
        """
        boundaries = self._get_boundaries(start, end)
        if boundaries:
            return max(reversed(boundaries), key=attrgetter("level")).offset
        for offset in range(start, end):
            if (
                offset in self.opening_quotes
                or unicodedata.category(self.text[offset]) in _OPENING_CATEGORIES
            ):
                return offset
        last_space = self.text.rfind(" ", start, end)
        return end if last_space < 0 else last_space

    def is_inside_compound_token(self, start: int, end: int) -> bool:
        """Return whether the range from `start` to `end` is strictly inside a number or an initialism."""
        index = bisect_left(self.compound_tokens, start, key=itemgetter(0)) - 1
        return index >= 0 and end < self.compound_tokens[index][1]

    def _get_boundaries(self, start: int, end: int) -> list[Boundary]:
        first = bisect_left(self.boundaries, start, key=itemgetter(0))
        return self.boundaries[first : bisect_right(self.boundaries, end, key=itemgetter(0))]


def segment_text(document: SsmlDocument) -> Segmentation:
    """Find the boundaries of a text, and classify its punctuation.

    A paragraph ends at a blank line or a `<p>` tag. A sentence ends where `sentencex` finds an end, or at an
    `<s>` tag. A clause ends at any other punctuation that is not part of a token.

    Args:
        document: The result of `parse_ssml`.

    Returns:
        The segmentation of `document.plain_text`.
    """
    text = _mask_substitutions(document)
    tag_offsets = sorted(set(map(document.to_plain_offset, document.tag_offsets)))
    paragraph_ends = sorted({*_find_blank_lines(document), *document.paragraph_boundaries})

    opening_quotes: set[int] = set()
    sentence_ends: set[int] = set()
    for start, end in pairwise([0, *paragraph_ends, len(text)]):
        opening_quotes.update(start + offset for offset in _find_opening_quotes(text[start:end]))
    for start, end in pairwise(sorted({0, *paragraph_ends, *document.sentence_boundaries, len(text)})):
        sentence_ends.update(start + offset for offset in _find_sentence_ends(text[start:end]))

    compound_tokens = [
        (start + match.start(), start + match.end())
        for start, end in pairwise([0, *tag_offsets, len(text)])
        for match in _COMPOUND_TOKEN.finditer(text[start:end])
    ]
    token_punctuation = {
        offset for start, end in compound_tokens for offset in range(start, end) if not text[offset].isalnum()
    }
    list_number_ends = {match.end() for match in _LIST_NUMBER.finditer(text)}

    levels = {match.start(): BoundaryLevel.LINE for match in re.finditer("\n", text)}
    pause_punctuation = []
    for match in _PAUSE_PUNCTUATION.finditer(text):
        if match[0] == "." and match.end() not in sentence_ends:
            token_punctuation.add(match.start())
        if match.start() in token_punctuation:
            continue
        pause_punctuation.append(match.span())
        offset = _skip_closing_quotes(text, match.end(), opening_quotes)
        # In `"Stop!" she said`, the sentence continues after the quotation.
        is_continued = offset > match.end() and text[offset : offset + 8].lstrip()[:1].islower()
        is_sentence_end = match.end() in sentence_ends and match.end() not in list_number_ends
        # Consecutive punctuation is one boundary.
        levels[offset] = max(
            levels.pop(match.start(), BoundaryLevel.NONE),
            BoundaryLevel.SENTENCE if is_sentence_end and not is_continued else BoundaryLevel.CLAUSE,
        )
    levels.update(dict.fromkeys(document.sentence_boundaries, BoundaryLevel.SENTENCE))
    levels.update(dict.fromkeys(paragraph_ends, BoundaryLevel.PARAGRAPH))

    return Segmentation(
        text=document.plain_text,
        boundaries=[Boundary(offset, levels[offset]) for offset in sorted(levels)],
        pause_punctuation=pause_punctuation,
        token_punctuation=frozenset(token_punctuation),
        compound_tokens=compound_tokens,
        opening_quotes=frozenset(opening_quotes),
        tag_offsets=tag_offsets,
    )


def _mask_substitutions(document: SsmlDocument) -> str:
    """Return the plain text with letters in place of each substitution, which is one token."""
    # sentencex cannot encode a lone surrogate.
    characters = list(SURROGATE_PATTERN.sub("\ufffd", document.plain_text))
    for substitution in document.substitutions:
        length = substitution.end - substitution.start
        characters[substitution.start : substitution.end] = "0" if length == 1 else "X" * length
    return "".join(characters)


def _find_blank_lines(document: SsmlDocument) -> Iterator[int]:
    """Yield the offset of the newline before each blank line. A line that has an SSML tag is not blank."""
    for match in _BLANK_LINE.finditer(document.plain_text):
        preceding_tag_counts = [
            bisect_left(document.tag_offsets, document.source_starts[offset])
            for offset in range(*match.span())
            if document.plain_text[offset] == "\n"
        ]
        if match[0] == "\u2029" or any(first == second for first, second in pairwise(preceding_tag_counts)):
            yield match.start()


def _find_opening_quotes(paragraph: str) -> Iterator[int]:
    """Yield the offset of each straight quote that opens a quotation."""
    is_open: dict[str, bool] = {}
    for match in _STRAIGHT_QUOTE.finditer(paragraph):
        follows_space = not paragraph[max(match.start() - 1, 0) : match.start()].strip()
        precedes_space = not paragraph[match.end() : match.end() + 1].strip()
        # Chinese has no spaces to go by, so its quotes alternate.
        is_open[match[0]] = follows_space if follows_space != precedes_space else not is_open.get(match[0])
        if is_open[match[0]]:
            yield match.start()


def _find_sentence_ends(paragraph: str) -> set[int]:
    """Return the offset after the last punctuation character of each sentence."""
    visible_text = _HIDDEN_FROM_SENTENCEX.sub(" ", paragraph)
    # The English rules also cover Chinese punctuation.
    sentences = sentencex.get_sentence_boundaries("en", visible_text)
    ends = {sentence["start_index"] + len(sentence["text"].rstrip()) for sentence in sentences}
    ends.update(match.end() for match in _SENTENCE_FINAL_NO.finditer(visible_text))
    return ends.difference(match.end() for match in _MISSING_ABBREVIATION.finditer(visible_text))


def _skip_closing_quotes(text: str, offset: int, opening_quotes: set[int]) -> int:
    """Return the offset after the closing quotes and brackets that start at `offset`."""
    while offset < len(text) and (
        unicodedata.category(text[offset]) in _CLOSING_CATEGORIES
        or (text[offset] in "\"＂'" and offset not in opening_quotes)
    ):
        offset += 1
    return offset
