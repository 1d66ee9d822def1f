"""Timestamps from durations, their JSON format, and their concatenation."""

import re

import numpy as np
import pytest

import paddle_predictor as pp
from paddle_predictor.text.ssml import parse_ssml
from paddle_predictor.text.timestamps import CallDurations, compute_timestamps
from paddle_predictor.text.tokenized_text import TokenizedText

PHONES = ["sp", "A"]
FRAMES_PER_SECOND = 10


def make_inputs(source):
    """Return a tokenized text and the durations of its model calls.

    Each word is one token of 1 s. Each comma is a pause of 0.5 s that ends a call, and each break is an
    inserted pause.
    """
    document = parse_ssml(source)
    seconds_by_offset = dict(document.breaks)
    spans, word_indices, calls = [], [], [[]]
    for match in re.finditer(r"<[^>]*>|(?P<word>(?:\w|&\w+;)+)|(?P<comma>,)", source):
        if match.start() in seconds_by_offset:
            calls[-1].append((0, round(seconds_by_offset[match.start()] * FRAMES_PER_SECOND), -1))
        elif match["word"]:
            calls[-1].append((1, 10, len(word_indices)))
            word_indices.append(len(spans))
            spans.append(match.span())
        elif match["comma"]:
            calls[-1].append((0, 5, len(word_indices)))
            word_indices.append(-1)
            calls.append([])
    tokenized = TokenizedText.from_phone_ids(
        [[phone_id for phone_id, _, index in call if index >= 0] for call in calls]
    )
    tokenized.document, tokenized.written_spans = document, spans
    tokenized.words = [source[start:end].lower() for start, end in spans]
    tokenized.word_indices = tokenized.written_indices = np.array(word_indices)
    tokenized.char_spans = np.array([spans[index] if index >= 0 else (0, 0) for index in word_indices])
    return tokenized, [CallDurations(*np.array(call).T) for call in calls]


def make_times(source, call_count=None):
    tokenized, calls = make_inputs(source)
    return compute_timestamps(tokenized, "id", calls[:call_count], PHONES, FRAMES_PER_SECOND, 1)


def test_tiers_continue_across_model_calls():
    times = make_times('<speak>A<break time="2s"/>B, C</speak>')
    assert times.sentences == [("a b", 0, 4.5), ("c", 4.5, 5.5)]
    assert times.words == [("a", 0, 1), ("b", 3, 4), ("c", 4.5, 5.5)]
    assert times.written == [("A", 0, 1, 7), ("B", 3, 4, 26), ("C", 4.5, 5.5, 29)]
    assert times.phones == [("A", 0, 1), ("sp", 1, 3), ("A", 3, 4), ("sp", 4, 4.5), ("A", 4.5, 5.5)]


def test_tiers_are_empty_without_calls():
    assert make_times("A B", call_count=0) == ("id", "A B", [], [], [], [], [])


@pytest.mark.parametrize(
    "content, expected",
    [
        ("@A @B@", [0, 1, 2]),
        ("A@, @B", [1, 1.5]),
        ('@<break time="1s"/>@A', [0, 1]),
        ('A@<break time="1s"/>@<break time="2s"/>@B', [1, 2, 4]),
        ('A@<break time="1s"/>@', [1, 2]),
        ('A@<break time="1s"/>@<break time="0s"/>@<break time="2s"/>B', [1, 2, 2]),
    ],
)
def test_marks_are_at_their_position_among_words_and_pauses(content, expected):
    source = "<speak>" + content.replace("@", '<mark name="m"/>') + "</speak>"
    offsets = [match.start() for match in re.finditer("<mark", source)]
    assert make_times(source).marks == [("m", time, offset) for time, offset in zip(expected, offsets)]


def test_timestamps_of_single_calls_add_up_to_those_of_the_text():
    source = "<speak>@A@ B@,@,@ C@,@ D@</speak>".replace("@", '<mark name="m"/>')
    tokenized, calls = make_inputs(source)
    start_frames = np.cumsum([0, *(call.frames.sum() for call in calls)])
    chunks = [
        compute_timestamps(tokenized, "id", [call], PHONES, FRAMES_PER_SECOND, 1, start_frame)
        for call, start_frame in zip(calls, start_frames)
    ]
    expected = make_times(source)
    assert [mark.time for mark in expected.marks] == [0, 1, 2, 3, 3, 4, 4.5, 5.5]
    for tier in ("sentences", "words", "phones", "written", "marks"):
        assert [item for chunk in chunks for item in getattr(chunk, tier)] == getattr(expected, tier)


def test_json_round_trip_with_a_lone_surrogate():
    times = make_times('<speak>好 \ud83d\\ <mark name="m"/>B</speak>')
    line = times.to_json().encode().decode()
    assert "好" in line and pp.Times.from_json(line) == times


def test_concatenate_shifts_times_and_maps_offsets_to_the_plain_text():
    parts = [make_times("A, B"), make_times('<speak>C&amp;D<break time="1s"/>E <mark name="m"/>F</speak>')]
    times = pp.Times.concatenate(iter(parts), gap_seconds=0.25, utt_id="both")
    assert (times.utt_id, times.text) == ("both", "A, B\n\nC&D E F")
    assert times.written == [
        ("A", 0, 1, 0),
        ("B", 1.5, 2.5, 3),
        ("C&D", 2.75, 3.75, 6),
        ("E", 4.75, 5.75, 10),
        ("F", 5.75, 6.75, 12),
    ]
    assert times.marks == [("m", 5.75, 12)]
    assert [span[1:] for span in times.sentences] == [(0, 1.5), (1.5, 2.5), (2.75, 6.75)]
    assert times.phones[3] == ("A", 2.75, 3.75) and times.words[-1] == ("f", 5.75, 6.75)


def test_concatenate_is_associative():
    first, second, third = map(make_times, ["<speak><s>A</s><s>B</s></speak>", "C, D", "E<break/>F"])
    nested = pp.Times.concatenate([pp.Times.concatenate([first, second]), third])
    assert nested == pp.Times.concatenate([first, second, third])


def test_concatenate_keeps_escaped_tags_as_text():
    times = pp.Times.concatenate([make_times("<speak>&lt;break/&gt; A</speak>")])
    assert parse_ssml(times.text).plain_text.replace("\u2060", "") == "<break/> A"
    assert all(times.text.startswith(span.label, span.offset) for span in times.written)


def test_concatenate_counts_the_length_of_parts_without_words():
    phone_ids_only = pp.Times(None, None, [pp.Span("", 0, 2)], [], [pp.Span("A", 0, 2)])
    times = pp.Times.concatenate([phone_ids_only, phone_ids_only._replace(text="Hi there"), make_times("A")])
    assert times.written == [("Hi there", 2, 4, 0), ("A", 4, 5, 10)]


@pytest.mark.parametrize(
    "parts, gap_seconds, error_type, message",
    [
        (make_times("A"), 0, TypeError, "iterable of Times, got an item of type str"),
        ([], -1, ValueError, "gap_seconds must be finite and at least 0, got -1"),
    ],
)
def test_concatenate_rejects_invalid_arguments(parts, gap_seconds, error_type, message):
    with pytest.raises(error_type, match=message):
        pp.Times.concatenate(parts, gap_seconds=gap_seconds)
