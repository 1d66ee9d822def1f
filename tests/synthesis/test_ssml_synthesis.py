"""SSML through PaddleSpeech's frontends and models, measured in frames. `test_audio.py` measures audio."""

import itertools
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import assert_allclose
from hypothesis import given
from hypothesis import strategies as st
from synthesis_helpers import FRAMES_PER_SECOND, MODEL_NAMES, count_frames, count_gap_frames, get_labels

import paddle_predictor as pp
import paddle

pytestmark = [pytest.mark.paddlespeech, pytest.mark.xdist_group("texts")]
MERGED = {"merge_sentences": True}


def synthesize_times(synthesizer, content, **controls):
    """Return the timestamps of `content`, after checking that they end where the model's output does."""
    paddle.seed(0)
    mel, waveform, times = synthesizer.synthesize(f"<speak>{content}</speak>", **controls)
    assert count_frames(times.phones).sum() == (len(waveform) / 2 if mel is None else len(mel))
    return times


@contextmanager
def record_inputs(layer):
    """Record the first input of each call. A `Synthesizer` copies the hook only if it is created later."""
    inputs = []
    hook = layer.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0].numpy()[0]))
    try:
        yield inputs
    finally:
        hook.remove()


@pytest.mark.parametrize("model_name", MODEL_NAMES)
@pytest.mark.parametrize("merge_sentences", [False, True])
def test_breaks_have_exact_frames_on_every_model(frontends, model_name, merge_sentences):
    content = (
        '<break time="1s"/>你好<break time="800ms"/>，再<break/>见；<break time=".1s"/>'
        '<break strength="weak"/>今天，明天<break strength="x-strong"/>'
    )
    options = {"merge_sentences": merge_sentences}
    synthesizer = frontends.make_synthesizer("zh", model_name, frontend_options=options)
    times = synthesize_times(synthesizer, content, alpha=1.5, pause={"，": 0.5})
    assert times.written[0].start == 1 and count_gap_frames(times) == [64, 32, 24, 40, 96]


@pytest.mark.parametrize(
    "language, content, expected",
    [
        ("en", 'Well,<break time="1s"/> go <break time="0s"/>now!<break strength="none"/>', [80, 0, 0]),
        ("zh", '1<break time="1s"/>一<break/>2', [80, 32, 0]),
        ("en", 'Go.<break time="1s"/>Now', [80, 0]),
        ("en", "cup<break/>board", [32, 0]),
        ("en", "3<break/>7<break/>2", [32, 32, 0]),
        ("zh", "3<break/>7<break/>2", [32, 32, 0]),
        (
            "mix",
            '你好<break time="1s"/>Go <break time="2s"/>now<break/>再见。<break time="1s"/>',
            [80, 160, 32, 80],
        ),
        ("zh", '25<break time="1s"/>元<say-as pinyin="dao3">倒</say-as><break/>了', [80, 0, 32, 0]),
    ],
)
def test_breaks_in_each_language(frontends, language, content, expected):
    assert count_gap_frames(synthesize_times(frontends.make_synthesizer(language), content)) == expected


def test_adjacent_elements_separate_words(frontends):
    content = '<prosody rate="fast">Run.</prosody><prosody rate="slow">Now</prosody>'
    times = synthesize_times(frontends.make_synthesizer("en"), content)
    assert get_labels(times.written) == ["Run", "Now"]


def test_break_without_speak_is_applied(frontends):
    times = frontends.make_synthesizer("en").synthesize('Go <break time="1s"/> now').times
    assert get_labels(times.words) == ["go", "now"] and count_gap_frames(times) == [80, 0]


def test_paragraph_pause_applies_between_p_elements_and_at_blank_lines(frontends):
    content = "<p><s>Go</s><s>now</s></p>\n<p>Stop,\n\nwait</p>"
    times = synthesize_times(frontends.make_synthesizer("en"), content, pause={"paragraph": 0.8, ",": 0.1})
    assert count_gap_frames(times)[1:] == [64, 64, 0]


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_duration_spans_model_calls_and_keeps_its_breaks(frontends, model_name):
    inner = '你好，<prosody duration="1s">再见</prosody><break time="0.5s"/>明天'
    content = f'今天<prosody duration="3.2s" rate="50%">{inner}</prosody>，再见'
    times = synthesize_times(frontends.make_synthesizer("zh", model_name), content, alpha=0.8)
    speech = [phone for phone in times.phones if phone.label not in ("sp", "<pad>")]
    assert round((speech[15].end - speech[4].start) * FRAMES_PER_SECOND) == 256
    assert round((speech[11].end - speech[8].start) * FRAMES_PER_SECOND) == 80
    assert count_gap_frames(times)[2] == 40


@pytest.mark.parametrize("model_name", ["fastspeech2", "vits"])
def test_marks_are_at_word_and_break_boundaries(frontends, model_name):
    content = '@<break time="1s"/>@今天@，@再见，@<break time="0.5s"/>@<break time="1s"/>@你好@'
    content = content.replace("@", '<mark name="m"/>')
    synthesizer = frontends.make_synthesizer("zh", model_name)
    times = synthesize_times(synthesizer, content)
    first, second, third = times.written
    assert [mark.time for mark in times.marks] == pytest.approx(
        [0, 1, first.end, second.start, second.end, second.end + 0.5, third.start, times.phones[-1].end]
    )
    paddle.seed(0)
    chunks = synthesizer.stream(times.text)
    assert [mark for chunk in chunks for mark in chunk.times.marks] == times.marks


def test_jets_does_not_blend_adjacent_phones_into_a_long_break(frontends):
    decoder = frontends.make_am_inference("jets").acoustic_model.generator.decoder
    with record_inputs(decoder) as inputs:
        times = synthesize_times(frontends.make_synthesizer("zh", "jets"), '你好<break time="4s"/>再见')
    before, after = times.written
    start, stop = (round(seconds * FRAMES_PER_SECOND) for seconds in (before.end, after.start))
    break_frames = inputs[0][start + 10 : stop - 10]
    assert_allclose(break_frames, np.tile(break_frames[150], (300, 1)))


def test_nested_pitch_adds_up_on_the_enclosed_phones_only(frontends):
    with record_inputs(frontends.make_am_inference().acoustic_model.pitch_embed) as inputs:
        synthesizer = frontends.make_synthesizer()
        for content in (
            "今天再见",
            '今<prosody pitch="high">天<prosody pitch="-50%">再</prosody></prosody>见',
        ):
            synthesize_times(synthesizer, content, pitch_shift=1)
    _, log_hz_std = frontends.model_files["pitch_stats"]
    semitones = (inputs[1] - inputs[0]).ravel() * log_hz_std * 12 / np.log(2)
    assert_allclose(semitones, np.repeat([0, 2, -10, 0], 2))


TOKEN_COUNTS = {"今": 2, "天": 2, "我": 1, "们": 2, "见": 2, "，": 1}
# A node is a character, the seconds of a break, or a prosody attribute with its child nodes.
NODES = st.recursive(
    st.sampled_from([*TOKEN_COUNTS, 0.1, 0.25]),
    lambda children: st.tuples(
        st.sampled_from([("rate", 50), ("rate", 80), ("rate", 160), ("duration", 0.5), ("duration", 3)]),
        st.lists(children, min_size=1, max_size=4),
    ),
    max_leaves=8,
)


class ReferenceToken(NamedTuple):
    label: str
    alpha: float
    exact_frames: int


class ReferenceBuilder:
    """Converts a tree of nodes both to SSML and, independently of the parser, to per-token controls."""

    def __init__(self):
        self.plain_text, self.tokens, self.durations = "", [], []

    def add_node(self, node, alpha=1.0):
        """Append the tokens of `node`, and return its SSML."""
        if isinstance(node, str):
            self.plain_text += node
            self.tokens += [ReferenceToken(node, alpha, -1)] * TOKEN_COUNTS[node]
            return node
        if isinstance(node, float):
            self.tokens.append(ReferenceToken("break", alpha, round(node * FRAMES_PER_SECOND)))
            # The character separates the break from any following pause.
            return f'<break time="{node}s"/>' + self.add_node("天", alpha)
        (attribute, value), children = node
        start = len(self.tokens)
        child_alpha = alpha * 100 / value if attribute == "rate" else alpha
        content = "".join(self.add_node(child, child_alpha) for child in children)
        if attribute == "duration":
            self.durations.append((slice(start, len(self.tokens)), round(value * FRAMES_PER_SECOND)))
        return f'<prosody {attribute}="{value}{"%" if attribute == "rate" else "s"}">{content}</prosody>'


@given(st.lists(NODES, max_size=4))
def test_nested_ssml_equals_the_same_per_token_controls(frontends, nodes):
    builder = ReferenceBuilder()
    text = "<speak>" + "".join(builder.add_node(node) for node in ["见", *nodes, "见"]) + "</speak>"
    labels, alpha, exact_frames = (np.array(column) for column in zip(*builder.tokens))
    if any(label == "，" and following in ("，", "break") for label, following in itertools.pairwise(labels)):
        return  # Adjacent pauses merge, which other tests cover.

    synthesizer = frontends.make_synthesizer(frontend_options=MERGED)
    (phone_ids,) = frontends.zh.get_input_ids(builder.plain_text, **MERGED)["phone_ids"]
    break_indices = np.flatnonzero(exact_frames >= 0)
    insertion_indices = break_indices - np.arange(len(break_indices))
    phone_ids = paddle.to_tensor(
        np.insert(phone_ids.numpy(), insertion_indices, frontends.phones.index("sp"))
    )
    reference = pp.ControllableFastSpeech2(frontends.make_am_inference(), 2, 160)
    predicted = reference(phone_ids).durations.numpy()
    try:
        for tokens, total_frames in builder.durations:
            controls = {
                "alpha": alpha[tokens],
                "exact_frames": exact_frames[tokens],
                "durations": predicted[tokens],
            }
            exact_frames[tokens] = reference(
                phone_ids[tokens], total_frames=total_frames, **controls
            ).durations.numpy()
    except ValueError:
        with pytest.raises(ValueError, match="cannot last|outside the limits"):
            synthesizer.synthesize(text)
        return
    if alpha.max() > 5 or alpha.min() < 0.2:
        with pytest.raises(ValueError, match="outside the limits"):
            synthesizer.synthesize(text)
        return
    expected = reference(phone_ids, alpha=alpha, exact_frames=exact_frames)
    actual = synthesizer.synthesize(text)
    assert count_frames(actual.times.phones).tolist() == expected.durations.tolist()
    assert_allclose(actual.mel, expected.mel)


@pytest.mark.parametrize(
    "language, model_name, content, message",
    [
        ("en", "fastspeech2", '<say-as pinyin="a1">a</say-as>', "needs the Chinese or the mixed"),
        ("zh", "vits", '<prosody pitch="high">好</prosody>', "VITS, which predicts no pitch"),
        ("zh", "vits", '<prosody pitch="200Hz">好</prosody>', "VITS, which predicts no pitch"),
        ("zh", "speedyspeech", '<prosody volume="loud">好</prosody>', "predicts no energy"),
        (
            "zh",
            "fastspeech2",
            '<prosody pitch="900Hz">好</prosody>',
            "mean of 200Hz, which exceeds the limit",
        ),
        ("zh", "fastspeech2", "<break/>", "no words"),
        ("zh", "fastspeech2", '好<prosody duration="1s"/>的', "must contain speech"),
        (
            "zh",
            "fastspeech2",
            '<prosody duration="1s">好<break time="2s"/></prosody>',
            "cannot last 80 frames",
        ),
        ("zh", "fastspeech2", '好<break time="10s"/>' * 8, "6,400 frames to one model call, which exceeds"),
        ("zh", "fastspeech2", '好，<break time="10s"/>' * 63, "50,400 frames to one text, which exceeds"),
        ("zh", "fastspeech2", '<prosody duration="50s">好</prosody>' * 2, "8,000 frames to one model call"),
        (
            "zh",
            "fastspeech2",
            f'<prosody rate="20%">{"再见" * 50}</prosody>',
            "6,400 frames to one model call",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_ssml_that_cannot_be_applied_raises(frontends, language, model_name, content, message):
    with pytest.raises(ValueError, match=message):
        synthesize_times(frontends.make_synthesizer(language, model_name, frontend_options=MERGED), content)


def test_controllable_fastspeech2_rejects_phone_ids_from_ssml(frontends):
    model = frontends.make_controlled_model()
    ((phone_ids,),) = model.tokenize("<speak>你<break/>好</speak>")
    with pytest.raises(ValueError, match="ControllableFastSpeech2 does not support"):
        pp.ControllableFastSpeech2(model.am, 2, 160)(phone_ids)


@contextmanager
def limit_additional_memory(max_bytes):
    import resource

    page_count = int(Path("/proc/self/statm").read_text().split()[0])
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (page_count * os.sysconf("SC_PAGE_SIZE") + max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


# Both durations span many model calls, but all their breaks are in the one call that they share.
OVERLAPPING_DURATIONS = (
    '<prosody duration="60s">' + "今天，" * 20 + '好<break time="10s"/>' * 5 + "</prosody>"
    '<prosody duration="60s">' + '好<break time="10s"/>' * 5 + "今天，" * 20 + "</prosody>"
)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc to set the memory limit")
@pytest.mark.parametrize(
    "content, controls, message",
    [
        ('<prosody duration="1s">好' + "<break/>" * 20_000 + "</prosody>", {}, "cannot last 80 frames"),
        ("好" + '<break time="7ms"/>' * 10_000, {}, "tokens, which exceeds the limit"),
        (OVERLAPPING_DURATIONS, {}, "frames to one model call, which exceeds"),
        ("你好", {"alpha": 5_000}, "frames .* exceeds the limit"),
        ("你好，再见", {"pause": {"，": 900}}, "frames .* exceeds the limit"),
    ],
    ids=["breaks_in_duration", "short_breaks", "overlapping_durations", "alpha", "pause"],
)
def test_oversized_request_raises_before_the_model_runs(frontends, content, controls, message):
    with record_inputs(frontends.make_am_inference().acoustic_model.encoder) as inputs:
        synthesizer = frontends.make_synthesizer()
        synthesize_times(synthesizer, "你好")  # loads the frontend's dictionaries before the limit is set
        with limit_additional_memory(2**28), pytest.raises(ValueError, match=message):
            synthesize_times(synthesizer, content, **controls)
    assert len(inputs) == 1
