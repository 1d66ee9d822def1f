"""Assemble the tokens of consecutive clauses into a `TokenizedText`, with its words and `written` spans."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from paddle_predictor.text.segmentation import Segmentation
from paddle_predictor.text.spoken_text import SpokenText
from paddle_predictor.text.ssml import SsmlDocument
from paddle_predictor.text.tokenized_text import CharSpan, TokenizedText


@dataclass(eq=False, slots=True)
class G2PUnit:
    """The smallest text whose phones are known: a Chinese syllable, an English word, or a whole clause.

    All tokens of a unit share one instance.

    Attributes:
        label: The normalized text.
        start: The offset of its first character.
        end: The offset after its last character.
        word_index: The index of its word in the clause.
    """

    label: str
    start: int
    end: int
    word_index: int


@dataclass
class ClausePhones:
    """The tokens of one clause.

    Attributes:
        phone_ids: The phone id of each token.
        tone_ids: The tone id of each token, or an empty list.
        units: The unit of each token, or None if the token is silent.
        ends_with_pause: Whether the frontend would remove the last token when it merges sentences.
    """

    phone_ids: list[int]
    tone_ids: list[int] = field(default_factory=list)
    units: list[G2PUnit | None] = field(default_factory=list)
    ends_with_pause: bool = False


class _Alignment(NamedTuple):
    """A token's indices in the words and the `written` spans, and its range of the source."""

    word_index: int
    written_index: int
    source_start: int
    source_end: int


_SILENT = _Alignment(-1, -1, 0, 0)


class TokenizedTextBuilder:
    """Collects the clauses of one text, in order.

    Args:
        document: The parsed text.
        segmentation: The segmentation of `document`.
        spoken: The text that the clauses are ranges of.
    """

    def __init__(self, document: SsmlDocument, segmentation: Segmentation, spoken: SpokenText) -> None:
        self._document, self._segmentation, self._spoken = document, segmentation, spoken
        self._phone_ids: list[int] = []
        self._tone_ids: list[int] = []
        self._alignments: list[_Alignment] = []
        self._call_starts = [0]
        self._words: list[str] = []
        self._written_spans: list[CharSpan] = []
        self._previous_plain_end = 0
        self._ends_with_pause = False

    def start_call(self) -> None:
        """Make the next token the first of a model call."""
        self._call_starts.append(len(self._phone_ids))

    def append_clause(self, phones: ClausePhones, offset: int, blank_id: int | None) -> None:
        """Append the tokens of a clause.

        Args:
            phones: The tokens.
            offset: The clause's offset in the spoken text.
            blank_id: The id of the blank that starts the clause, if any. Only a call's first clause keeps it.
        """
        if not phones.phone_ids:
            return
        first = int(blank_id is not None and len(self._phone_ids) > self._call_starts[-1])
        self._phone_ids += phones.phone_ids[first:]
        self._tone_ids += phones.tone_ids[first:]
        if first < len(phones.phone_ids):
            self._ends_with_pause = phones.ends_with_pause
        previous, alignment = None, _SILENT
        for unit in phones.units[first:]:
            if unit and unit is not previous:
                starts_word = previous is None or unit.word_index != previous.word_index
                previous, alignment = unit, self._append_unit(unit, offset, starts_word)
            self._alignments.append(alignment if unit else _SILENT)

    def append_pause(self, phone_id: int) -> None:
        """Append a pause to the last call that has tokens, if there is one."""
        if self._phone_ids:
            while self._call_starts[-1] == len(self._phone_ids):
                self._call_starts.pop()
            self._phone_ids.append(phone_id)
            self._alignments.append(_SILENT)

    def remove_final_pause(self, phone_id: int | None = None) -> None:
        """Remove the last token if it is `phone_id`, or by default if its clause `ends_with_pause`."""
        if self._ends_with_pause if phone_id is None else self._phone_ids[-1:] == [phone_id]:
            del self._phone_ids[-1], self._alignments[-1], self._tone_ids[len(self._phone_ids) :]
            self._ends_with_pause = False

    def build(self) -> TokenizedText:
        """Return the text of all appended tokens. It has no empty call."""
        alignments = np.array(self._alignments, "int64").reshape(-1, len(_Alignment._fields))
        return TokenizedText(
            phone_ids=np.array(self._phone_ids, "int64"),
            tone_ids=np.array(self._tone_ids, "int64") if self._tone_ids else None,
            call_bounds=sorted({*self._call_starts, len(self._phone_ids)}),
            document=self._document,
            words=self._words,
            word_indices=alignments[:, 0],
            written_spans=self._written_spans,
            written_indices=alignments[:, 1],
            char_spans=alignments[:, 2:],
        )

    def _append_unit(self, unit: G2PUnit, offset: int, starts_word: bool) -> _Alignment:
        """Add `unit` to the words and the `written` spans, and return the alignment of its tokens."""
        if starts_word:
            self._words.append("")
        self._words[-1] += unit.label

        plain_start, plain_end = self._spoken.get_plain_span(offset + unit.start, offset + unit.end)
        start, end = self._document.source_starts[plain_start], self._document.source_ends[plain_end - 1]
        # A span is a word, divided at any character or tag inside it, and joined with the other words of the
        # same number, initialism or substitution.
        if self._written_spans and (
            plain_start < self._previous_plain_end
            or (not starts_word and start == self._written_spans[-1][1])
            or self._segmentation.is_inside_compound_token(self._previous_plain_end, plain_start)
        ):
            self._written_spans[-1] = (self._written_spans[-1][0], end)
        else:
            self._written_spans.append((start, end))
        self._previous_plain_end = plain_end
        return _Alignment(len(self._words) - 1, len(self._written_spans) - 1, start, end)
