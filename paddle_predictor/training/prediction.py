"""The result types of `predict`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from paddle_predictor.config.units import Span
from paddle_predictor.training.inventory import MISSING_FRAME_RATE_MESSAGE

# Embedded in every TextGrid and plot of this package. Only files that contain it are overwritten, which
# protects an aligner's output and the user's own files. Existing files depend on this exact value.
FILE_SIGNATURE = "made by paddle_predictor"


class PredictedWord(TypedDict):
    """The predicted timing of one word.

    Attributes:
        word: The spelling or, if the input had none, the phone labels joined by spaces.
        frames: The duration in frames.
        start: The start time in seconds, or None if the model has no frame rate.
        end: The end time in seconds, or None if the model has no frame rate.
    """

    word: str
    frames: int
    start: float | None
    end: float | None


# A base class, because `NotRequired` is not detected at run time when annotations are postponed.
class _RequiredPhoneFields(TypedDict):
    phone: str
    frames: int
    start: float | None
    end: float | None


class PredictedPhone(_RequiredPhoneFields, total=False):
    """The predicted prosody of one phone.

    Attributes:
        phone: The model's label for the phone.
        frames: The duration in frames.
        start: The start time in seconds, or None if the model has no frame rate.
        end: The end time in seconds, or None if the model has no frame rate.
        pitch_hz: The pitch in Hz, or 0 if the phone is unvoiced. Present only if the model predicts pitch.
        energy: The mean L2 norm of the phone's STFT frames. Present only if the model predicts energy.
        word: The word that contains the phone, or None between words. Present only if the line has words.
        word_index: The zero-based index of that word, or None between words. Present together with `word`.
    """

    pitch_hz: float
    energy: float
    word: str | None
    word_index: int | None


class Prediction(NamedTuple):
    """The predicted prosody of one utterance.

    Attributes:
        name: The name in the input line or, if it had none, the line number.
        speaker: The model's name for the speaker.
        phones: The phones, in order.
    """

    name: str
    speaker: str
    phones: list[PredictedPhone]

    @property
    def words(self) -> list[PredictedWord]:
        """The words of the utterance, each from the start of its first phone to the end of its last."""
        words_by_index: dict[int, PredictedWord] = {}
        for phone in self.phones:
            word_index = phone.get("word_index")
            if word_index is not None:
                new_word = PredictedWord(word=phone["word"] or "", frames=0, start=phone["start"], end=None)
                word = words_by_index.setdefault(word_index, new_word)
                word["frames"] += phone["frames"]
                word["end"] = phone["end"]
        return list(words_by_index.values())

    def get_total_seconds(self) -> float:
        """Return the duration of the utterance, for outputs that have a time axis.

        Returns:
            The end time of the last phone in seconds, which is positive.

        Raises:
            ValueError: If the model has no frame rate, or the utterance has 0 frames.
        """
        total_seconds = self.phones[-1]["end"]
        if total_seconds is None:
            raise ValueError(MISSING_FRAME_RATE_MESSAGE)
        if total_seconds == 0:
            raise ValueError(f"utterance {self.name!r} has 0 frames; a plot or a TextGrid needs at least 1")
        return total_seconds


def make_spans(segments: Sequence[Mapping[str, Any]], label_format: str) -> list[Span]:
    """Convert predicted phones or words to labeled time spans, omitting those with 0 frames.

    Args:
        segments: `PredictedPhone` or `PredictedWord` dictionaries, with times in seconds.
        label_format: A format string over the keys of a segment, such as `"{pitch_hz:.1f}"`.

    Returns:
        The spans, in order.
    """
    return [
        Span(label_format.format_map(segment), segment["start"], segment["end"])
        for segment in segments
        if segment["frames"]
    ]
