"""Under `control`, each text has its own controls and timestamps, whichever threads run its model calls."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_allclose
from synthesis_helpers import MODEL_NAMES, count_frames, count_gap_frames, get_labels

import paddle_predictor as pp
import paddle

pytestmark = [pytest.mark.paddlespeech, pytest.mark.xdist_group("texts")]
FIRST_TEXT, SECOND_TEXT = "你好，我们明天见，再见。", "你好，今天天气很好，再见。"


def test_calls_of_two_texts_can_run_in_any_order_and_thread(frontends):
    model = frontends.make_controlled_model()
    expected = [model.synthesize(model.voice.text(FIRST_TEXT, alpha=2)), model.synthesize(SECOND_TEXT)]
    texts = [model.voice.text(FIRST_TEXT, alpha=2), model.voice.text(SECOND_TEXT)]
    first_calls, second_calls = map(model.tokenize, texts)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda inputs: model.am(*inputs), [*second_calls[::-2], *first_calls, second_calls[1]]))
    assert [text.times for text in texts] == expected


def test_concurrent_requests_with_equal_strings_get_their_own_controls(frontends):
    model, expected = frontends.make_controlled_model(), list(range(40, 140))
    all_tokenized = threading.Barrier(len(expected))

    def handle_request(total_frames):
        text = model.voice.text("你好，再见。", total_frames=total_frames)
        calls = model.tokenize(text)
        all_tokenized.wait(120)
        mel_frames = sum(len(model.am(*inputs)) for inputs in calls)
        return mel_frames, count_frames(text.times.phones).sum(), count_frames(model.voice.times.phones).sum()

    with ThreadPoolExecutor(len(expected)) as pool:
        assert list(pool.map(handle_request, expected)) == [(frames,) * 3 for frames in expected]


def test_main_thread_gets_the_timestamps_of_a_worker_threads_text(frontends):
    model = frontends.make_controlled_model()
    model.synthesize("你好。")
    asyncio.run(asyncio.to_thread(model.synthesize, FIRST_TEXT))
    assert model.voice.times.text == FIRST_TEXT


@pytest.mark.parametrize("share_ids", [False, True])
def test_threads_that_call_set_get_their_own_controls_and_timestamps(frontends, share_ids):
    model, barrier = frontends.make_controlled_model(), threading.Barrier(2)
    baseline = count_frames(model.synthesize(FIRST_TEXT).phones).sum()
    shared_calls = model.tokenize(FIRST_TEXT) if share_ids else None

    def handle_request(alpha):
        model.voice.set(alpha=alpha)
        frame_count = 0
        for inputs in shared_calls or model.tokenize(FIRST_TEXT):
            barrier.wait(60)
            frame_count += len(model.am(*inputs))
        barrier.wait(60)
        return frame_count, count_frames(model.voice.times.phones).sum()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(handle_request, [2, 3])) == [(2 * baseline,) * 2, (3 * baseline,) * 2]


def test_set_between_two_calls_applies_to_the_rest_of_the_text(frontends):
    model = frontends.make_controlled_model()
    baseline = count_frames(model.synthesize(FIRST_TEXT).sentences)
    for call_index, inputs in enumerate(model.tokenize(FIRST_TEXT)):
        if call_index == 1:
            model.voice.set(alpha=2)
        model.am(*inputs)
    assert count_frames(model.voice.times.sentences).tolist() == (baseline * [1, 2, 2]).tolist()


@pytest.mark.parametrize(
    "language, text, pause, expected_gaps",
    [
        ("mix", "我用Python写代码。", {"sp": 0.3}, [None, None, None, None, 24]),
        ("zh", "真的？！好", {"sp": 0.3}, [24, 0]),
        ("zh", "真的？！", {"sp": 0}, [1]),
        ("zh", "约翰·史密斯", {"sp": 0.3}, [None, 0]),
        ("en", "Take 2.5 now", {".": 0.3}, [0, 0, 0]),
        ("zh", "约翰·史密斯", {"·": 0.1}, [8, 0]),
        ("zh", "你好，再见。今天；明天", {"，": 0.15, "。": 0.6}, [12, 48, None, 0]),
        ("zh", "你好，再见？！今天……“明天”。", {"sp": 0.3, "？": 0.1, "！": 0.5}, [24, 40, 24, 24]),
        ("en", "Well, go; take 2.5 - now.", {"sp": 0.3, ",": 0.1}, [8, 24, 0, 24, 24]),
        ("mix", "你好，Go, now.再见。", {"，": 0.1, ",": 0.2, ".": 0.5, "。": 0.6}, [8, 16, 40, 48]),
    ],
)
def test_consecutive_punctuation_gets_one_pause(frontends, language, text, pause, expected_gaps):
    """An expected gap of None is the one that the model predicts."""
    predicted_gaps = count_gap_frames(frontends.make_controlled_model(language).synthesize(text))
    times = frontends.make_controlled_model(language, pause=pause).synthesize(text)
    assert count_gap_frames(times) == [
        predicted if expected is None else expected
        for predicted, expected in zip(predicted_gaps, expected_gaps)
    ]


@pytest.mark.parametrize("model_name", MODEL_NAMES)
@pytest.mark.parametrize("merge_sentences", [False, True])
def test_pause_equals_the_whole_gap_between_two_words(frontends, model_name, merge_sentences):
    model = frontends.make_controlled_model("zh", model_name, pause={"sp": 0.3, "。": 0.5})
    times = model.synthesize("你好，再见——明天。", merge_sentences=merge_sentences)
    assert count_gap_frames(times) == [24, 24, 40]


def test_sp_pause_applies_to_the_rhythm_frontends_pauses_at_punctuation(frontends, monkeypatch):
    class StubRhythmPredictor:
        """Like the real one, which needs a download, this replaces punctuation by boundary symbols."""

        def _clean_text(self, text):
            return text.strip("，。")

        def get_prediction(self, text):
            return text.replace("我们", "我们%") + "$"

    def get_initials_finals(word):
        pause = {"%": ["sp1"], "$": ["sp4"]}.get(word)
        return (pause, pause) if pause else type(frontends.zh)._get_initials_finals(frontends.zh, word)

    monkeypatch.setattr(frontends.zh, "use_rhy", True)
    monkeypatch.setattr(frontends.zh, "rhy_predictor", StubRhythmPredictor(), raising=False)
    monkeypatch.setitem(vars(frontends.zh), "_get_initials_finals", get_initials_finals)
    times = frontends.make_controlled_model(pause={"sp": 0.3, "sp1": 0.05}).synthesize("你好，我们出去。")
    assert count_gap_frames(times) == [24, 4, 24] and "sp" not in get_labels(times.phones)


@pytest.mark.parametrize("phone", ["sil", "sp2"])
def test_pause_for_a_phone_that_the_frontend_never_emits_raises(frontends, phone):
    with pytest.raises(ValueError, match=f"pause key '{phone}' has no effect"):
        frontends.make_controlled_model(pause={phone: 0.5}).synthesize(FIRST_TEXT)


def test_punctuation_pause_raises_for_ids_without_a_text(frontends):
    with pytest.raises(ValueError, match="phone ids alone contain no punctuation"):
        frontends.make_controlled_model(pause={"，": 0.5}).am(paddle.to_tensor([5, 30, 3]))


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_total_frames_spans_all_calls_of_a_text(frontends, model_name):
    model = frontends.make_controlled_model(
        "zh", model_name, total_frames=301, min_frames=2, pause={"sp": 0.3}
    )
    times = model.synthesize("你好，我们明天见。")
    assert count_frames(times.phones).sum() == 301
    assert [gap for gap in count_gap_frames(times) if gap] == [24, 24]
    model.voice.set(total_frames=50)
    with pytest.raises(ValueError, match="cannot last 50 frames: .* at least"):
        model.synthesize("你好，我们明天见。")


def test_total_frames_preserves_the_proportions(frontends):
    baseline = count_frames(frontends.make_controlled_model().synthesize(FIRST_TEXT).phones)
    times = frontends.make_controlled_model(total_frames=3 * baseline.sum()).synthesize(FIRST_TEXT)
    assert count_frames(times.phones).tolist() == (3 * baseline).tolist()


@pytest.mark.parametrize("model_name", ["fastspeech2", "speedyspeech", "jets"])
def test_prediction_pass_encodes_each_call_once(frontends, model_name):
    reference, embedding_calls = frontends.make_controlled_model("zh", model_name, alpha=3), []
    total_frames = count_frames(reference.synthesize(FIRST_TEXT).phones).sum()
    model = frontends.make_controlled_model("zh", model_name, total_frames=total_frames)
    generator = getattr(model.am.acoustic_model, "generator", model.am.acoustic_model)
    hook = generator.encoder.sublayers()[0].register_forward_pre_hook(lambda *_: embedding_calls.append(None))
    sentences = model.synthesize(FIRST_TEXT).sentences
    hook.remove()
    assert len(embedding_calls) == len(sentences) == 3
    assert_allclose(model.output, reference.output)


def test_encoder_cache_is_bypassed_for_edited_ids_and_for_gradients(frontends):
    model = frontends.make_controlled_model(total_frames=200)
    (first_ids,), (edited_ids,), _ = model.tokenize(FIRST_TEXT)
    edited_ids[0] = first_ids[0]
    with paddle.no_grad():
        model.am(first_ids)
        edited_mel = model.am(edited_ids).numpy()
        (first_ids,), (unedited_ids,), _ = model.tokenize(FIRST_TEXT)
        model.am(first_ids)
        assert np.abs(model.am(unedited_ids).numpy() - edited_mel).max() > 1e-3
    weight = model.am.acoustic_model.encoder.embed.parameters()[0]
    (gradient,) = paddle.grad(model.am(*model.tokenize(FIRST_TEXT)[0]).square().sum(), weight)
    assert gradient.abs().max() > 0


def test_pitch_range_scales_around_the_mean_of_the_whole_text(frontends):
    model, contours = frontends.make_controlled_model(), []
    pitch_embed = model.am.acoustic_model.pitch_embed
    hook = pitch_embed.register_forward_pre_hook(lambda _, inputs: contours.append(inputs[0].numpy()))
    model.synthesize(FIRST_TEXT)
    model.voice.set(pitch_range=0.5)
    model.synthesize(FIRST_TEXT)
    hook.remove()
    baseline, narrowed = np.concatenate(contours[:3], 2), np.concatenate(contours[-3:], 2)
    assert_allclose(narrowed, baseline.mean() + 0.5 * (baseline - baseline.mean()))


def test_mean_pitch_includes_the_style_wrappers_pitch_scale(frontends, tmp_path):
    from paddlespeech.t2s.models.fastspeech2 import StyleFastSpeech2Inference

    am, contours = frontends.make_am_inference(), []
    np.save(tmp_path / "pitch.npy", np.float32([[5.3], [0.2]]))
    wrapper = StyleFastSpeech2Inference(am.normalizer, am.acoustic_model, tmp_path / "pitch.npy")
    pitch_embed = am.acoustic_model.pitch_embed
    hook = pitch_embed.register_forward_pre_hook(lambda _, inputs: contours.append(inputs[0].numpy()))
    pp.control(wrapper, pitch_range=0, pitch_stats=(5.3, 0.2))
    means = []
    for pitch_scale in (1, 2):
        wrapper(frontends.zh.get_input_ids(FIRST_TEXT, False)["phone_ids"][0], pitch_scale=pitch_scale)
        means.append(contours[-1].mean())
    hook.remove()
    assert means[1] - means[0] == pytest.approx(np.log(2) / 0.2, abs=1e-3)


def test_per_phone_values_span_all_calls_of_a_text(frontends):
    model = frontends.make_controlled_model()
    phone_count = len(model.synthesize(FIRST_TEXT).phones)
    model.voice.set(exact_frames=np.arange(phone_count) + 1)
    assert count_frames(model.synthesize(FIRST_TEXT).phones).tolist() == list(range(1, phone_count + 1))
    with pytest.raises(ValueError, match=f"one for each of the text's .* phones, got {phone_count}"):
        model.synthesize(SECOND_TEXT)
