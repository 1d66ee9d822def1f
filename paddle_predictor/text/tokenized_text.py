"""The phone ids of a text, with the word and the source characters that each id belongs to."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from paddle_predictor.text.ssml import SsmlDocument

CharSpan: TypeAlias = tuple[int, int]  # the offset of the first character, and the offset after the last

BLANK_PHONE = "<pad>"  # VITS recipes insert it between syllables
PAUSE_PHONE_PATTERN = re.compile(r"sp[\dln]?|sil")


def is_punctuation(name: object) -> bool:
    """Return whether `name` is a string of one punctuation character."""
    return isinstance(name, str) and len(name) == 1 and unicodedata.category(name).startswith("P")


@dataclass(kw_only=True)
class TokenizedText:
    """The N tokens of one utterance. A token is silent if it is a pause or a blank.

    Attributes:
        phone_ids: The phone id of each token, shape (N,).
        tone_ids: The tone id of each token, shape (N,), or None if the frontend returned no tones.
        call_bounds: The index of the first token of each model call, followed by N.
        document: The parsed text, or None for phone ids without a text.
        pause_phones: The phones that the frontend emits for pauses. The first is the one to insert.
        pause_tone_id: The tone id of a pause phone.
        words: The words after text normalization.
        word_indices: Each token's index in `words`, or -1 if it is silent or has no text, shape (N,).
        written_spans: The ranges of `document.source` that the `written` tier reports, in order.
        written_indices: Each token's index in `written_spans`, or -1 as in `word_indices`, shape (N,).
        char_spans: The range of `document.source` of each non-silent token's syllable, English word or
            number, shape (N, 2). Rows of silent tokens are 0. None for phone ids without a text.
    """

    phone_ids: np.ndarray
    call_bounds: list[int]
    word_indices: np.ndarray
    written_indices: np.ndarray
    tone_ids: np.ndarray | None = None
    document: SsmlDocument | None = None
    pause_phones: tuple[str, ...] = ("sp",)
    pause_tone_id: int = 0
    words: list[str] = field(default_factory=list)
    written_spans: list[CharSpan] = field(default_factory=list)
    char_spans: np.ndarray | None = None

    @classmethod
    def from_phone_ids(cls, calls: Sequence[np.ndarray]) -> TokenizedText:
        """Create an instance without a text.

        Args:
            calls: The phone ids of each model call, each of shape (T,).

        Returns:
            An instance that has no document, words or character spans.
        """
        phone_ids = np.concatenate([np.zeros(0, "int64"), *calls]).astype("int64")
        return cls(
            phone_ids=phone_ids,
            call_bounds=[0, *accumulate(len(call) for call in calls)],
            word_indices=np.full(len(phone_ids), -1),
            written_indices=np.full(len(phone_ids), -1),
        )

    @property
    def call_count(self) -> int:
        """The number of model calls."""
        return len(self.call_bounds) - 1

    @property
    def has_ssml_controls(self) -> bool:
        """Whether the text has SSML elements that control durations, pitch or energy."""
        return self.document is not None and self.document.has_controls
