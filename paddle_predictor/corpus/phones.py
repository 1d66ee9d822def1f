"""Normalization of aligner labels to phone names, including PaddleSpeech's pause phones `sil` and `sp`."""

from __future__ import annotations

import sys
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache

PAUSE_PHONES = ("sil", "sp")
# The labels that aligners and corpora use for a pause, in lowercase.
PAUSE_LABELS = frozenset(
    [
        *("", "sil", "sp", "pau", "ssil", "silb", "sile", "h#", "#", "_"),
        *("!sil", "[sil]", "<sil>", "<p:>", "<p>", "<", ">", "(...)"),
    ]
)


@lru_cache(maxsize=4096)
def normalize_nfc(text: str) -> str:
    """Return `text` in Unicode normalization form NFC, interned because a corpus repeats few phones."""
    return sys.intern(unicodedata.normalize("NFC", text))


def is_pause(label: str, pauses: Collection[str] = (), known_phones: Collection[str] = ()) -> bool:
    """Return whether `canonicalize_phones` maps `label` to `sil` or `sp`.

    Args:
        label: An aligner's label.
        pauses: Additional pause labels. They take precedence over `known_phones`.
        known_phones: A model's phone set. A built-in pause label in this set, such as `pau`, is treated as
            an ordinary phone.
    """
    if label in PAUSE_PHONES or normalize_nfc(label) in map(normalize_nfc, pauses):
        return True
    return label.lower() in PAUSE_LABELS and label not in known_phones


def canonicalize_phones(
    labels: Sequence[str], pauses: Collection[str] = (), known_phones: Collection[str] = ()
) -> list[str]:
    """Convert the labels of one utterance to phone names.

    `sil` and `sp` are unchanged. Any other pause label becomes `sil` at the start or end of the utterance
    and `sp` elsewhere. All other labels are normalized to NFC.

    Args:
        labels: The labels, in time order.
        pauses: Additional pause labels.
        known_phones: A model's phone set. A label that is canonically equivalent to one of these phones is
            converted to the model's form of it instead of NFC.

    Returns:
        One phone for each label.
    """
    distinct_labels = set(labels).difference(PAUSE_PHONES)
    pause_labels = {label for label in distinct_labels if is_pause(label, pauses, known_phones)}
    phone_by_label = {
        label: _normalize_phone(label, known_phones) for label in distinct_labels - pause_labels
    }
    phones = []
    for index, label in enumerate(labels):
        if label in pause_labels:
            phones.append("sil" if index in (0, len(labels) - 1) else "sp")
        else:
            phones.append(phone_by_label.get(label, label))
    return phones


def _normalize_phone(label: str, known_phones: Collection[str]) -> str:
    """Return the member of `known_phones` that is canonically equivalent to `label`, or else its NFC form."""
    if label in known_phones:
        return label
    normalized = normalize_nfc(label)
    # `min` makes the choice independent of set order if several phones are equivalent.
    return min((phone for phone in known_phones if normalize_nfc(phone) == normalized), default=normalized)
