"""The timestamps of the sentences, words, phones and SSML marks of a synthesized text."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from paddle_predictor.config.units import Span, frames_to_seconds
from paddle_predictor.text.display_text import WORD_JOINER, find_separators, parse_synthesized_text
from paddle_predictor.text.mark_times import Mark, compute_marks
from paddle_predictor.text.ssml import contains_ssml
from paddle_predictor.text.tokenized_text import BLANK_PHONE, TokenizedText

_DECIMALS = 6  # of a time in seconds


class WrittenSpan(NamedTuple):
    """A word as it is written in the source text, so that `text[offset : offset + len(label)] == label`.

    Attributes:
        label: The characters of the source text.
        start: The start time in seconds.
        end: The end time in seconds.
        offset: The offset of `label` in the source text, in characters.
    """

    label: str
    start: float
    end: float
    offset: int


_TIER_TYPES: dict[str, Any] = {
    "sentences": Span,
    "words": Span,
    "phones": Span,
    "written": WrittenSpan,
    "marks": Mark,
}
_FIELD_TYPES = {"label": str, "name": str, "start": float, "end": float, "time": float, "offset": int}
_TIME_FIELDS = {"start", "end", "time"}
_TEXT_SEPARATOR = "\n\n"


class Times(NamedTuple):
    """The timestamps of one text, in seconds from the start of its waveform.

    A tier is empty if the input lacks its information, as phone ids lack words.

    Attributes:
        utt_id: The utterance id, if the text has one.
        text: The source text, including any SSML, or None for phone ids.
        sentences: One span for each model call.
        words: The words as they were read, with numbers verbalized.
        phones: Every token, including pauses.
        written: The words as they are written in `text`.
        marks: The SSML `<mark>` elements.
    """

    utt_id: str | None
    text: str | None
    sentences: list[Span]
    words: list[Span]
    phones: list[Span]
    written: Sequence[WrittenSpan] = ()
    marks: Sequence[Mark] = ()

    def to_json(self) -> str:
        """Serialize the timestamps as one line of JSON, in which each span and mark is an object."""
        record: dict[str, Any] = self._asdict()
        for tier in _TIER_TYPES:
            record[tier] = [item._asdict() for item in record[tier]]
        # UTF-8 cannot encode a lone surrogate, and Python's escape sequence for one is valid JSON.
        return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace").decode()

    @classmethod
    def from_json(cls, line: str) -> Times:
        """Parse the output of `to_json`.

        Args:
            line: One line of a timestamps file. The tiers `written` and `marks` are optional.

        Returns:
            The timestamps.

        Raises:
            ValueError: If `line` does not have the format of `to_json`.
        """
        try:
            record = {"written": [], "marks": [], **json.loads(line)}
            if not isinstance(record["text"], str | None):
                raise TypeError("text must be a string or null")
            tiers: dict[str, Any] = {
                tier: [_parse_item(item_type, item) for item in record[tier]]
                for tier, item_type in _TIER_TYPES.items()
            }
            times = cls(record["utt_id"], record["text"], **tiers)
            _check_written_spans(times)
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            reason = f"the key {error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(
                f"expected times as `run --timestamps` writes them, got {line[:40]!r}: {reason}"
            ) from None
        return times

    @classmethod
    def concatenate(
        cls, parts: Iterable[Times], *, gap_seconds: float = 0.0, utt_id: str | None = None
    ) -> Times:
        """Combine the timestamps of texts whose waveforms are played one after another.

        Args:
            parts: The timestamps of each text, in order. Consecutive chunks of `Synthesizer.stream` count as
                one text.
            gap_seconds: The silence between two waveforms.
            utt_id: The utterance id of the result.

        Returns:
            The timestamps from the start of the first waveform. Its `text` consists of the texts without
            their SSML tags, separated by blank lines, and each offset refers to that text.

        Raises:
            TypeError: If an item of `parts` is not a `Times`, or `gap_seconds` is not a number.
            ValueError: If `gap_seconds` is negative or not finite.
        """
        if isinstance(gap_seconds, bool) or not isinstance(gap_seconds, Real):
            raise TypeError(f"gap_seconds must be a number, got {gap_seconds!r}")
        if not 0 <= gap_seconds < math.inf:
            raise ValueError(f"gap_seconds must be finite and at least 0, got {gap_seconds}")
        tiers: dict[str, Any] = {tier: [] for tier in _TIER_TYPES}
        texts = []
        start_time, start_offset = 0.0, 0
        for part in _merge_stream_chunks(parts):
            plain_part = _remove_ssml(part)
            for tier, items in tiers.items():
                items += [_shift_item(item, start_time, start_offset) for item in getattr(plain_part, tier)]
            if plain_part.text:
                texts.append(plain_part.text)
                start_offset += len(plain_part.text) + len(_TEXT_SEPARATOR)
            start_time += get_end_time(part) + float(gap_seconds)
        return cls(utt_id, _TEXT_SEPARATOR.join(texts) or None, **tiers)


def _merge_stream_chunks(parts: Iterable[Times]) -> list[Times]:
    """Merge each part that continues the previous one, since its times and offsets must not be shifted."""
    groups: list[list[Times]] = []
    for part in parts:
        if not isinstance(part, Times):
            raise TypeError(f"parts must be an iterable of Times, got an item of type {type(part).__name__}")
        previous = groups[-1][-1] if groups else None
        start = part.sentences[0].start if part.sentences else 0
        if previous is not None and part.text == previous.text and 0 < start == get_end_time(previous):
            groups[-1].append(part)
        else:
            groups.append([part])
    merged = []
    for chunks in groups:
        tiers: dict[str, Any] = {
            tier: [item for chunk in chunks for item in getattr(chunk, tier)] for tier in _TIER_TYPES
        }
        merged.append(chunks[0]._replace(**tiers))
    return merged


def get_end_time(times: Times) -> float:
    """Return the length in seconds of the waveform that `times` describes."""
    tiers = (times.sentences, times.words, times.phones, times.written)
    return max((tier[-1].end for tier in tiers if tier), default=0.0)


def list_written_spans(times: Times) -> Sequence[WrittenSpan]:
    """Return `times.written`, or one span for the whole text if it was synthesized without that tier."""
    if times.written or not times.text or not times.sentences:
        return times.written
    return [WrittenSpan(times.text, 0.0, get_end_time(times), 0)]


def _parse_item(item_type: Any, item: dict[str, Any]) -> Any:
    values = {name: _FIELD_TYPES[name](item[name]) for name in item_type._fields}
    for name in _TIME_FIELDS & values.keys():
        if not 0 <= values[name] < math.inf:
            raise ValueError(f"{name} must be finite and at least 0, got {values[name]}")
    return item_type(**values)


def _check_written_spans(times: Times) -> None:
    """Raise `ValueError` if `text` was edited, since subtitles would then be cut at the wrong offsets."""
    for span in times.written:
        if times.text and not times.text.startswith(span.label, span.offset):
            raise ValueError(f"text does not contain the written span {span.label!r} at offset {span.offset}")


def _shift_item(item: Any, seconds: float, characters: int) -> Any:
    changes = {
        name: round(getattr(item, name) + seconds, _DECIMALS) for name in _TIME_FIELDS & {*item._fields}
    }
    if "offset" in item._fields:
        changes["offset"] = item.offset + characters
    return item._replace(**changes)


def _remove_ssml(times: Times) -> Times:
    """Return `times` with its text as plain text. Several SSML documents cannot be parsed as one text."""
    if not times.text:
        return times
    document = parse_synthesized_text(times.text, [span.offset for span in times.written])
    separators = find_separators(document)
    characters = list(document.plain_text)
    if contains_ssml(document.plain_text):
        # Escaped tags must not become markup when the result is parsed.
        characters = [char + WORD_JOINER if char == "<" else char for char in characters]
    pieces = [separators.get(offset, "") + char for offset, char in enumerate(characters)]
    text = "".join(pieces)
    bounds = [0, *itertools.accumulate(map(len, pieces))]

    written = []
    for span in list_written_spans(times):
        plain_start, plain_end = map(document.to_plain_offset, (span.offset, span.offset + len(span.label)))
        start = bounds[plain_start] + len(separators.get(plain_start, ""))
        written.append(span._replace(label=text[start : bounds[plain_end]], offset=start))
    marks = [mark._replace(offset=bounds[document.to_plain_offset(mark.offset)]) for mark in times.marks]
    return times._replace(text=text, written=written, marks=marks)


class CallDurations(NamedTuple):
    """The durations of the T tokens of one model call.

    Attributes:
        phone_ids: The phone id of each token, (T,).
        frames: The duration of each token, (T,).
        source_indices: The index of each token in the `TokenizedText`, or a negative value for a token that
            was inserted, (T,).
    """

    phone_ids: np.ndarray
    frames: np.ndarray
    source_indices: np.ndarray


def compute_timestamps(
    tokenized: TokenizedText,
    utt_id: str | None,
    calls: Sequence[CallDurations],
    phones: Sequence[str],
    sample_rate: float,
    hop_length: int,
    start_frame: int = 0,
) -> Times:
    """Compute the timestamps of the concatenated audio of `calls`.

    Args:
        tokenized: The text that was synthesized.
        utt_id: The utterance id to store in the result.
        calls: The durations of the text's model calls in order, or of some consecutive ones.
        phones: The name of each phone id.
        sample_rate: The samples per second.
        hop_length: The samples per frame.
        start_frame: The frames of the text that precede `calls`.

    Returns:
        The timestamps. Without any calls, every tier is empty.
    """
    source = tokenized.document.source if tokenized.document else ""
    if not calls:
        return Times(utt_id, source or None, [], [], [], [], [])
    phone_ids, frames, source_indices = (np.concatenate(column) for column in zip(*calls))
    boundaries = frames_to_seconds(np.concatenate([[start_frame], frames]).cumsum(), sample_rate, hop_length)
    labels = [phones[phone_id] for phone_id in phone_ids.tolist()]
    word_indices = np.where(source_indices < 0, -1, tokenized.word_indices[source_indices.clip(0)])
    written_indices = np.where(source_indices < 0, -1, tokenized.written_indices[source_indices.clip(0)])
    is_blank = np.array([label == BLANK_PHONE for label in labels], bool)
    starts, ends = _split_blanks(boundaries, word_indices >= 0, is_blank)
    seconds = boundaries.round(_DECIMALS).tolist()

    sentences = []
    call_start = 0
    for call in calls:
        call_stop = call_start + len(call.phone_ids)
        call_word_indices = dict.fromkeys(word_indices[call_start:call_stop].tolist())
        label = " ".join(tokenized.words[index] for index in call_word_indices if index >= 0)
        sentences.append(Span(label, seconds[call_start], seconds[call_stop]))
        call_start = call_stop
    words = [
        Span(tokenized.words[index], start, end)
        for index, (start, end) in _compute_group_intervals(word_indices, starts, ends).items()
    ]
    written = []
    for index, (start, end) in _compute_group_intervals(written_indices, starts, ends).items():
        start_offset, end_offset = tokenized.written_spans[index]
        written.append(WrittenSpan(source[start_offset:end_offset], start, end, start_offset))
    marks = compute_marks(tokenized, source_indices, starts, ends)
    phone_spans = list(map(Span, labels, seconds, seconds[1:]))
    return Times(utt_id, source or None, sentences, words, phone_spans, written, marks)


def _split_blanks(
    boundaries: np.ndarray, is_speech: np.ndarray, is_blank: np.ndarray
) -> tuple[list[float], list[float]]:
    """Return the start and end time of each token, given the token `boundaries` (T + 1,) in seconds.

    VITS's blanks contain speech, so the blanks between two non-silent tokens are split at their midpoint.
    """
    starts, ends = boundaries[:-1].copy(), boundaries[1:].copy()
    non_blanks = np.flatnonzero(~is_blank)
    is_speech_pair = is_speech[non_blanks[:-1]] & is_speech[non_blanks[1:]]
    left, right = non_blanks[:-1][is_speech_pair], non_blanks[1:][is_speech_pair]
    ends[left] = starts[right] = (ends[left] + starts[right]) / 2
    return starts.round(_DECIMALS).tolist(), ends.round(_DECIMALS).tolist()


def _compute_group_intervals(
    group_indices: np.ndarray, starts: list[float], ends: list[float]
) -> dict[int, tuple[float, float]]:
    """Map each non-negative group index to the start of its first token and the end of its last token."""
    intervals: dict[int, tuple[float, float]] = {}
    for index, start, end in zip(group_indices.tolist(), starts, ends):
        if index >= 0:
            intervals[index] = (intervals[index][0] if index in intervals else start, end)
    return intervals
