"""The text that a frontend receives, with a map back to the document's plain text."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from paddle_predictor.text.tokenized_text import CharSpan


class Replacement(NamedTuple):
    """New `text` for the characters from `start` to `end`, which must be at least one."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class SpokenText:
    """A plain text after replacements.

    Attributes:
        text: The text to phonemize.
        plain_starts: The plain-text offset at which each character's range starts. All characters of a
            replacement have the range of the replaced text.
        plain_ends: The plain-text offset at which each character's range ends.
    """

    text: str
    plain_starts: Sequence[int]
    plain_ends: Sequence[int]

    @classmethod
    def from_plain_text(cls, text: str) -> SpokenText:
        """Create an instance without replacements."""
        return cls(text, range(len(text)), range(1, len(text) + 1))

    def apply_replacements(self, replacements: Iterable[Replacement]) -> SpokenText:
        """Return a copy with `replacements` applied. They must be in order and must not overlap."""
        parts: list[str] = []
        plain_starts: list[int] = []
        plain_ends: list[int] = []
        offset = 0
        for start, end, text in replacements:
            parts += [self.text[offset:start], text]
            plain_starts += [*self.plain_starts[offset:start], *[self.plain_starts[start]] * len(text)]
            plain_ends += [*self.plain_ends[offset:start], *[self.plain_ends[end - 1]] * len(text)]
            offset = end
        if not parts:
            return self
        return SpokenText(
            "".join(parts) + self.text[offset:],
            [*plain_starts, *self.plain_starts[offset:]],
            [*plain_ends, *self.plain_ends[offset:]],
        )

    def find_offset(self, plain_offset: int) -> int:
        """Return the offset in `text` of the first character that starts at or after `plain_offset`."""
        return bisect_left(self.plain_starts, plain_offset)

    def get_plain_span(self, start: int, end: int) -> CharSpan:
        """Return the plain-text range of the non-empty range of `text` from `start` to `end`."""
        return self.plain_starts[start], self.plain_ends[end - 1]
