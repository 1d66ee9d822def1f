"""The corpus metadata that is stored with a model: phones, speakers, frame rate and statistics."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

MISSING_FRAME_RATE_MESSAGE = (
    "cannot convert between frames and seconds: the model has sample_rate=None and hop_length=None; "
    "pass both to fit (--sample-rate, --hop-length)"
)
MAX_SUGGESTED_PHONES = 3
MAX_LISTED_SPEAKERS = 20


def split_tone(phone: str) -> tuple[str, str]:
    """Split `phone` into its base and its stress or tone suffix.

    Args:
        phone: A label such as `AH0` or `a3`. The suffix consists of trailing digits or IPA tone letters.

    Returns:
        The base, and the suffix, which is empty if there is none.
    """
    match = re.fullmatch(r"(.+?)([0-9˥-˩]*)", phone)
    return (match[1], match[2]) if match else (phone, "")


def add_tone_variants(phones: set[str]) -> list[str]:
    """Return `phones`, sorted, plus every combination of their tonal bases with their tones.

    The encoder embeds base and tone separately, so it can predict a combination that the corpus lacks.
    """
    tonal_phones = [(base, tone) for base, tone in map(split_tone, phones) if tone]
    tones = {tone for _, tone in tonal_phones}
    return sorted(phones | {base + tone for base, _ in tonal_phones for tone in tones})


# The field names are keys of predictor.json, and the repr is part of the fingerprint in resume.npz. Renaming
# the class, or renaming or reordering a field, makes existing files unusable.
@dataclass
class Inventory:
    """Metadata of the corpus that a `ProsodyModel` was trained on.

    Attributes:
        phones: The phone labels. The id of a phone is its index in this list.
        speakers: The speaker names. The id of a speaker is its index in this list.
        sample_rate: The sample rate in Hz, or None if `fit` received none.
        hop_length: The number of audio samples per frame, or None if `fit` received none.
        statistics: For `"pitch"` (natural log of Hz) and `"energy"`, the means and the standard deviations,
            each a list indexed by speaker id.
        phone_means: For each training target, its mean indexed by phone id. This is the baseline of
            `evaluate`.
        marks: The prosodic boundary labels, such as `#1`: the phones whose duration was always 0 frames.
        pauses: The additional pause labels that were passed to `fit`.
        pitch_ranges_hz: For each speaker, the minimum and maximum frequency of the pitch tracker.
        tier: The name of the TextGrid phone tier, if one was passed to `fit`.
    """

    phones: list[str]
    speakers: list[str]
    sample_rate: int | None
    hop_length: int | None
    statistics: dict[str, list[list[float]]] = field(default_factory=dict)
    phone_means: dict[str, list[float]] = field(default_factory=dict)
    marks: list[str] = field(default_factory=list)
    pauses: list[str] = field(default_factory=list)
    pitch_ranges_hz: dict[str, tuple[float, float]] = field(default_factory=dict)
    # Excluded from the fingerprint: identical data from another tier is the same training run.
    tier: str | None = field(default=None, repr=False)

    @cached_property
    def phone_to_id(self) -> dict[str, int]:
        """The mapping from phone label to phone id."""
        return {phone: index for index, phone in enumerate(self.phones)}

    @cached_property
    def is_boundary_label(self) -> np.ndarray:
        """A boolean array, indexed by phone id, that is true for the phones in `marks`."""
        return np.isin(self.phones, self.marks)

    @property
    def has_frame_rate(self) -> bool:
        """Whether `sample_rate` and `hop_length` are set, so that frames can be converted to seconds."""
        return bool(self.sample_rate and self.hop_length)

    def find_unknown_phones(self, phones: Sequence[str]) -> list[str]:
        """Find the phones that the model has no id for.

        Args:
            phones: The phone labels to look up.

        Returns:
            The distinct unknown labels, in order of first occurrence.
        """
        return [phone for phone in dict.fromkeys(phones) if phone not in self.phone_to_id]

    def get_phone_ids(self, phones: Sequence[str]) -> np.ndarray:
        """Convert phone labels to ids.

        Args:
            phones: T phone labels.

        Returns:
            An int64 array of shape (T,).

        Raises:
            ValueError: If a phone is unknown. The message suggests similar labels.
        """
        unknown_phones = self.find_unknown_phones(phones)
        if unknown_phones:
            raise ValueError(
                f"unknown phone {', '.join(map(repr, unknown_phones))}; expected one of the model's phones, "
                f"such as {', '.join(self._find_similar_phones(unknown_phones[0]))}"
            )
        return np.array([self.phone_to_id[phone] for phone in phones], "int64")

    def get_speaker_id(self, speaker: str | None) -> int:
        """Convert a speaker name to its id.

        Args:
            speaker: The name. A single-speaker model accepts any name, or None, because speaker names
                often come from directory names, which differ between training and test sets.

        Returns:
            The index of the speaker in `speakers`.

        Raises:
            ValueError: If the model has several speakers and `speaker` is not one of them.
        """
        if len(self.speakers) == 1:
            return 0
        if speaker is None or speaker not in self.speakers:
            expected = ", ".join(self.speakers[:MAX_LISTED_SPEAKERS])
            raise ValueError(f"speaker must be one of {expected}, got {speaker!r}")
        return self.speakers.index(speaker)

    def get_frame_rate(self) -> tuple[int, int]:
        """Return the two values that define the frame rate.

        Returns:
            `sample_rate` and `hop_length`.

        Raises:
            ValueError: If the model was trained without them.
        """
        if not (self.sample_rate and self.hop_length):
            raise ValueError(MISSING_FRAME_RATE_MESSAGE)
        return self.sample_rate, self.hop_length

    def _find_similar_phones(self, label: str) -> list[str]:
        """Return the model's phones that are closest to `label`, ignoring case."""
        phones_by_lowercase = {phone.lower(): phone for phone in self.phones}
        matches = difflib.get_close_matches(
            label.lower(), phones_by_lowercase, n=MAX_SUGGESTED_PHONES, cutoff=0
        )
        return [phones_by_lowercase[match] for match in matches]
