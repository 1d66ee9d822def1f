"""Parser for the input lines of `predict`.

A line has the form `[name|[speaker|]]phones`. Phones are separated by white space, and brackets group them
into words, with an optional spelling: `hi[HH AY1] sp [DH EH1 R]`.
"""

from __future__ import annotations

import sys
from typing import NamedTuple

import numpy as np

from paddle_predictor.corpus.phones import canonicalize_phones, is_pause
from paddle_predictor.corpus.utterance import MAX_PHONES
from paddle_predictor.training.inventory import Inventory


class InputLine(NamedTuple):
    """One parsed utterance of T phones.

    Attributes:
        name: The utterance name.
        speaker_id: The index of the speaker in `Inventory.speakers`.
        labels: The phone labels as they appear in the input, before pause labels are canonicalized.
        phone_ids: The model's id of each phone, shape (T,).
        words: The spelling of each word or, if it has none, its labels joined by spaces.
        word_indices: For each phone, the index of its word in `words`, or None outside a word. The list is
            empty if the line has no words.
    """

    name: str
    speaker_id: int
    labels: list[str]
    phone_ids: np.ndarray
    words: list[str]
    word_indices: list[int | None]


class _Token(NamedTuple):
    """One white-space-separated token, of the form `spelling[label]` with every part optional.

    Attributes:
        spelling: The text before `[`, which may be empty, or None if the token opens no word.
        label: The phone label, which is empty if the token contains no phone.
        closes_word: Whether the token ends with a `]` that is not part of the label.
    """

    spelling: str | None
    label: str
    closes_word: bool


def parse_line(text: str, inventory: Inventory, default_name: str, default_speaker: str | None) -> InputLine:
    """Parse one line and look up its phones and speaker.

    Args:
        text: The line.
        inventory: The metadata of the model.
        default_name: The utterance name to use if the line has none.
        default_speaker: The speaker to use if the line has none.

    Returns:
        The parsed line.

    Raises:
        ValueError: If the line is malformed, or contains an unknown phone or speaker.
    """
    *header_fields, phones_field = (field.strip() for field in text.split("|"))
    labels, words, word_indices = _parse_phones_field(phones_field, inventory)
    if len(header_fields) > 2:
        raise ValueError(f"expected [name|[speaker|]]phones, got {len(header_fields) + 1} fields")
    if not 0 < len(labels) <= MAX_PHONES:
        raise ValueError(f"expected 1 to {MAX_PHONES:,} phones, got {len(labels):,}")
    speaker = header_fields[1] if len(header_fields) == 2 else default_speaker
    phone_ids = inventory.get_phone_ids(canonicalize_phones(labels, inventory.pauses, inventory.phone_to_id))
    return InputLine(
        name=header_fields[0] if header_fields else default_name,
        speaker_id=inventory.get_speaker_id(speaker),
        labels=labels,
        phone_ids=phone_ids,
        words=words,
        word_indices=word_indices,
    )


def _parse_phones_field(text: str, inventory: Inventory) -> tuple[list[str], list[str], list[int | None]]:
    """Return the `labels`, `words` and `word_indices` of an `InputLine`."""
    labels: list[str] = []
    words: list[str] = []
    word_indices: list[int | None] = []
    word_start = None  # The index in `labels` at which the open word starts, or None outside a word.
    for token_text in text.split():
        token = _parse_token(token_text, inventory)
        if token.spelling is not None:
            if word_start is not None:
                raise ValueError(f"{token_text!r} opens a nested word; close the previous word with ]")
            word_start = len(labels)
            words.append(token.spelling)
        if token.label:
            # All lines are parsed before inference, so interning saves memory on large inputs.
            labels.append(sys.intern(token.label))
            word_indices.append(None if word_start is None else len(words) - 1)
        if token.closes_word:
            if word_start is None or word_start == len(labels):
                raise ValueError(
                    f"{token_text!r} has an unmatched ] or closes an empty word; expected a word such as "
                    "hi[HH AY1]"
                )
            words[-1] = words[-1] or " ".join(labels[word_start:])
            word_start = None
    if word_start is not None:
        raise ValueError("the last word has an unmatched [; expected ] before the end of the line")
    return labels, words, word_indices if words else []


def _parse_token(text: str, inventory: Inventory) -> _Token:
    # A bracket can be part of a phone label, as in [SIL], so known labels take precedence.
    if text in inventory.phone_to_id or is_pause(text, inventory.pauses):
        return _Token(spelling=None, label=text, closes_word=False)
    label = text.removesuffix("]")
    spelling = None
    if "[" in label and label not in inventory.phone_to_id:
        spelling, _, label = label.partition("[")
    return _Token(spelling, label, closes_word=text.endswith("]"))
