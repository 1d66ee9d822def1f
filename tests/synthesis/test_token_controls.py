"""The resolution of controls, pauses and SSML to per-token values, without a frontend or a model."""

import math
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from paddle_predictor.prosody.timing.durations import apply_duration_controls
from paddle_predictor.synthesis.metadata import ModelFiles, ModelMetadata
from paddle_predictor.synthesis.token_controls import (
    apply_predictions,
    list_required_controls,
    resolve_controls,
)
from paddle_predictor.text.ssml import parse_ssml
from paddle_predictor.text.tokenized_text import TokenizedText
import paddle

SAMPLE_RATE, HOP_LENGTH = 22050, 256
PAUSE_ID, SPEECH_ID = 0, 1
MEAN_HZ, LOG_HZ_STD = 200, 0.25
PITCH_STATS = (math.log(MEAN_HZ), LOG_HZ_STD)


def make_metadata(model_type="FastSpeech2", pitch_stats=PITCH_STATS):
    files = ModelFiles(
        {"fs": SAMPLE_RATE, "n_shift": HOP_LENGTH}, pitch_stats=pitch_stats, energy_stats=(30, 12)
    )
    return ModelMetadata(model_type, 2, files, default_phones=["sp", "A"])


def tokenize(source):
    """Each letter is a word of one token, and each comma is an `sp` that ends a model call."""
    document = parse_ssml(source)
    calls, char_spans = [[]], []
    for char, offset in zip(document.plain_text, document.source_starts):
        if char.isalpha() or char == ",":
            if calls[-1][-1:] == [PAUSE_ID]:
                calls.append([])
            calls[-1].append(SPEECH_ID if char.isalpha() else PAUSE_ID)
            char_spans.append((offset, offset + 1) if char.isalpha() else (0, 0))
    tokenized = TokenizedText.from_phone_ids(calls)
    is_speech = tokenized.phone_ids == SPEECH_ID
    tokenized.document, tokenized.char_spans = document, np.array(char_spans)
    tokenized.word_indices = np.where(is_speech, is_speech.cumsum() - 1, -1)
    return tokenized


def resolve(source, pause=None, metadata=None, speaker_id=None, **controls):
    return resolve_controls(tokenize(source), controls, pause, metadata or make_metadata(), speaker_id)


def predict(token_controls, durations=8, pitch=0.0):
    durations, pitch = (np.full(len(token_controls.phone_ids), value) for value in (durations, pitch))
    return apply_predictions(token_controls, durations, pitch, make_metadata())


def compute_call_frames(token_controls, predicted_frames=8):
    """Return the frames that the decoder would receive in each model call."""
    call_frames = []
    for call_index in range(token_controls.call_count):
        token_slice = token_controls.get_call_slice(call_index)
        controls = token_controls.select_controls(token_slice)
        controls = {name: value[None] if np.ndim(value) else value for name, value in controls.items()}
        durations = paddle.full([1, token_slice.stop - token_slice.start], predicted_frames, "int64")
        call_frames.append(int(apply_duration_controls(durations, None, controls).sum()))
    return call_frames


@pytest.mark.parametrize(
    "content, controls, expected",
    [
        ("a, b", {}, set()),
        (
            '<s>a</s><mark name="m"/><prosody rate="default" volume="+0dB" pitch="medium">b</prosody>',
            {},
            set(),
        ),
        ("a<break/>b", {}, {"exact_frames"}),
        ('<prosody volume="loud">a</prosody>', {}, {"energy_scale"}),
        ("<emphasis>a</emphasis>", {}, {"alpha", "pitch_shift", "energy_scale"}),
        ('<prosody duration="1s">a</prosody>', {}, {"exact_frames"}),
        ("a b", {"total_frames": 50, "pitch_range": 2}, {"total_frames", "pitch_range"}),
        ("a, b", {"total_frames": 50, "pitch_range": 2}, {"exact_frames", "pitch_shift"}),
    ],
)
def test_only_the_necessary_controls_are_emitted(content, controls, expected):
    token_controls = resolve(f"<speak>{content}</speak>", **controls)
    assert list_required_controls(token_controls) == set(predict(token_controls).controls) == expected


def test_only_calls_inside_a_duration_are_predicted():
    token_controls = resolve('a, b<prosody duration="1s">c, d</prosody>, e')
    assert token_controls.list_calls_to_predict() == [1, 2]
    assert predict(token_controls).list_calls_to_predict() == []


def test_inner_elements_override_outer_ones_and_multiply_the_arguments():
    controls = resolve(
        'a<prosody rate="x-slow" volume="+20dB" pitch="400Hz">b'
        '<prosody rate="default" volume="default" pitch="-100Hz">c</prosody>'
        '<emphasis level="strong">d<emphasis level="none">e</emphasis></emphasis></prosody>',
        alpha=1.5,
        pitch_shift=1,
        energy_scale=2,
    ).controls
    assert controls["alpha"] == pytest.approx([1.5, 3, 1.5, 3 * 1.3, 3])
    assert controls["pitch_shift"] == pytest.approx([1, 13, 1 + 12 * math.log2(1.5), 16, 13])
    assert controls["energy_scale"] == pytest.approx([2, 20, 2, 20 * 10**0.2, 20])


def test_pitch_in_hz_is_relative_to_the_speakers_mean():
    metadata = make_metadata(pitch_stats=np.array([np.log([100, 400]), [0.2, 0.2]]))
    text = '<prosody pitch="200Hz">a</prosody>'
    shifts = [resolve(text, None, metadata, speaker_id).controls["pitch_shift"][0] for speaker_id in (0, 1)]
    assert shifts == pytest.approx([12, -12])


def test_emphasis_changes_only_durations_on_a_model_without_pitch_and_energy():
    controls = resolve("<speak>a<emphasis>b</emphasis></speak>", metadata=make_metadata("VITS")).controls
    assert {name: value.tolist() for name, value in controls.items()} == {"alpha": [1, 1.15]}


@pytest.mark.parametrize("replacement", [None, "pitch", "pitch_hz"])
def test_pitch_range_scales_about_the_mean_of_all_calls(replacement):
    # The geometric mean is 200 Hz, although that of neither call is.
    pitch_hz = np.array([100.0, 200, 400])
    z_scores = np.log(pitch_hz / MEAN_HZ) / LOG_HZ_STD
    controls = {"pitch": {"pitch": z_scores}, "pitch_hz": {"pitch_hz": pitch_hz}}.get(replacement, {})
    token_controls = resolve("a, b", pitch_range=0.5, pitch_shift=1, **controls)
    result = predict(token_controls, pitch=0.0 if replacement else z_scores)
    assert result.controls["pitch_shift"] == pytest.approx([7, 1, -5])
    assert token_controls.controls["pitch_range"] == 0.5


def test_paragraph_pause_overrides_punctuation_and_a_break_overrides_both():
    text = '<speak>a, b,\n\nc\n\nd<p>e</p><break time="0s"/>f\n\n</speak>'
    token_controls = resolve(text, pause={",": 0.1, "paragraph": 1})
    assert token_controls.controls["exact_frames"].tolist() == [-1, 9, -1, 86, -1, 86, -1, 86, -1, -1]


@pytest.mark.parametrize(
    "pause, message",
    [({"paragraph": 1}, "'paragraph' needs a text"), ({"paragrah": 1}, "the nearest is 'paragraph'")],
)
def test_invalid_paragraph_pause_raises(pause, message):
    with pytest.raises(ValueError, match=message):
        resolve_controls(TokenizedText.from_phone_ids([[SPEECH_ID]]), {}, pause, make_metadata())


@given(st.lists(st.tuples(st.booleans(), st.integers(200, 3000)), min_size=1, max_size=30))
@example([(True, 500), (False, 2000)] * 40)
def test_rounding_does_not_accumulate_over_breaks_and_durations(elements):
    text = "".join(
        f'a,<break time="{milliseconds}ms"/>'
        if is_break
        else f'<prosody duration="{milliseconds}ms">a</prosody>,'
        for is_break, milliseconds in elements
    )
    exact_frames = predict(resolve(text)).controls["exact_frames"]
    expected = Fraction(sum(milliseconds for _, milliseconds in elements) * SAMPLE_RATE, 1000 * HOP_LENGTH)
    assert abs(int(exact_frames.clip(0).sum()) - expected) <= 0.5


@given(st.integers(0, 999), st.lists(st.integers(100, 999), min_size=2, max_size=5))
def test_nested_durations_fill_their_parent_exactly(break_milliseconds, child_milliseconds):
    children = "".join(f'<prosody duration="{value}ms">a</prosody>' for value in child_milliseconds)
    parent = f'<prosody duration="{sum(child_milliseconds)}ms">{children}</prosody>'
    text = f'a<break time="{break_milliseconds}ms"/>{parent}'
    frames = predict(resolve(text)).controls["exact_frames"][-len(child_milliseconds) :]
    assert frames == pytest.approx(np.array(child_milliseconds) * SAMPLE_RATE / HOP_LENGTH / 1000, abs=1)


LONG_CONTENT = st.recursive(
    st.builds(
        lambda unit, count: unit * count,
        st.sampled_from(["a", "a,", '<break time="10s"/>', 'a<break time="1s"/>']),
        st.sampled_from([1, 5, 50, 600]),
    ),
    lambda children: st.builds(
        lambda attribute, parts: f"<prosody {attribute}>{''.join(parts)}</prosody>",
        st.sampled_from(['duration="1s"', 'duration="60s"', 'rate="x-slow"', 'rate="x-fast"']),
        st.lists(children, min_size=1, max_size=3),
    ),
    max_leaves=4,
)
LARGE_CONTROLS = st.fixed_dictionaries(
    {},
    optional={
        "alpha": st.sampled_from([0.1, 4, 100]),
        "min_frames": st.sampled_from([2, 300]),
        "total_frames": st.sampled_from([5_000, 50_000]),
    },
)


@given(st.lists(LONG_CONTENT, max_size=3), LARGE_CONTROLS, st.sampled_from([None, {",": 200}]))
@example(['<prosody duration="1s">' + '<break time="10s"/>' * 600 + "</prosody>"], {}, None)
@example(['<prosody duration="60s">a</prosody>'] * 3, {}, None)
@example(["a" * 50], {"alpha": 100}, None)
@example(["a,a"], {"total_frames": 50_000}, None)
def test_no_accepted_request_exceeds_the_limits_per_call(parts, controls, pause):
    try:
        token_controls = resolve(f"<speak>a{''.join(parts)}</speak>", pause, **controls)
        assert np.diff(token_controls.call_bounds).max() <= 2_000
        call_frames = compute_call_frames(predict(token_controls))
    except ValueError as error:
        assert re.search("exceeds the limit|cannot last|total_frames must", str(error))
    else:
        assert max(call_frames) <= 12_000


@pytest.mark.parametrize(
    "token_count, controls, message",
    [
        (2_001, {"alpha": 0.1}, "call 2 of 2 has 2,001 tokens, which exceeds the limit of 2,000"),
        (1_501, {}, "call 2 of 2 has 12,008 frames .* the limit of 12,000"),
        (10, {"alpha": 1e4}, "800,000 frames"),
        (10, {"min_frames": 2_000}, "20,000 frames"),
        (10, {"exact_frames": 2_000}, "20,000 frames"),
        (10, {"durations": [2_000] * 11}, "20,000 frames"),
        (10, {"total_frames": 22_000}, "20,000 frames"),
    ],
)
def test_limits_apply_to_phone_ids_without_a_text(token_count, controls, message):
    tokenized = TokenizedText.from_phone_ids([[SPEECH_ID], [SPEECH_ID] * token_count])
    with pytest.raises(ValueError, match=message):
        resolve_controls(tokenized, controls, None, make_metadata())


def test_limit_is_checked_again_when_predictions_shift_frames_into_one_call():
    token_controls = resolve("a, b,", total_frames=20_000)
    with pytest.raises(ValueError, match="call 1 of 2 has 18,000 frames"):
        predict(token_controls, durations=[9, 9, 1, 1])


def test_a_long_text_may_contain_proportionally_more_breaks():
    clause = "a" * 24 + ',<break time="0.5s"/>'
    assert resolve(clause * 2_000).controls["exact_frames"].clip(0).sum() == round(
        1000 * SAMPLE_RATE / HOP_LENGTH
    )
