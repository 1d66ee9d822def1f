"""Prepares a synthesized text for display without its SSML tags."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from paddle_predictor.text.ssml import SsmlDocument, parse_ssml

WORD_JOINER = "\u2060"  # invisible, and prevents a parser from matching the characters around it
_FIRST_CJK_CHARACTER = "\u2e80"


def parse_synthesized_text(source: str, word_offsets: Iterable[int]) -> SsmlDocument:
    """Parse `source`, or return it as plain text if its tags were read aloud.

    Timestamps files from release 0.3 can contain such texts, for example `<break/>` without `<speak>`. They
    fail to parse, or some of their `word_offsets` are inside a tag.
    """
    with suppress(ValueError):
        document = parse_ssml(source)
        if set(document.source_starts).issuperset(word_offsets):
            return document
    return SsmlDocument.from_plain_text(source)


def find_separators(document: SsmlDocument) -> dict[int, str]:
    """Return the white space that replaces tags, by the plain-text offset of the next character."""
    text, substitutions = document.plain_text, document.substitutions
    # A substitution can be a part of a word, as in `H<sub alias="two">2</sub>O`.
    inside_word = {item.start for item in substitutions} ^ {item.end for item in substitutions}
    inside_word -= {document.to_plain_offset(element.offset) for element in document.breaks}
    separators = {
        offset: " "
        for offset in document.token_boundaries
        if 0 < offset < len(text)
        and offset not in inside_word
        and _needs_space(text[offset - 1], text[offset])
    }
    return separators | {offset: "\n\n" for offset in document.sentence_boundaries if 0 < offset < len(text)}


def _needs_space(before: str, after: str) -> bool:
    """Return whether two characters belong to different words of a script that is written with spaces."""
    return (
        max(before, after) < _FIRST_CJK_CHARACTER
        and after.isalnum()
        and (before.isalnum() or before in ".,;:!?…")
    )
