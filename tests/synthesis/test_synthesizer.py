"""`Synthesizer` on small dygraph models."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import ROOT, assert_allclose, run_python, to_tensor
from synthesis_helpers import MODEL_NAMES, count_frames, count_gap_frames

import paddle_predictor as pp
import paddle

pytestmark = [pytest.mark.paddlespeech, pytest.mark.xdist_group("texts")]
TEXT = "你好，我们明天见，再见。"
SSML = (
    '<speak><mark name="first"/>你好，<mark name="second"/><break time="0.3s"/>'
    '<prosody duration="1.5s">我们明天见，<mark name="third"/>再见</prosody>。<mark name="end"/></speak>'
)


def get_output(result):
    return result.waveform if result.mel is None else result.mel


def synthesize_with_paddlespeech(frontends, model_name, text):
    """Return the output of the loop in PaddleSpeech's `synthesize_e2e.py` scripts."""
    am_inference = frontends.make_am_inference(model_name)
    options = {"get_tone_ids": model_name == "speedyspeech", "add_blank": model_name == "vits"}
    ids = frontends.zh.get_input_ids(text, merge_sentences=False, **options)
    calls = zip(*(ids[key] for key in ("phone_ids", "tone_ids") if key in ids))
    with paddle.no_grad():
        return np.concatenate([am_inference(*inputs).numpy() for inputs in calls])


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_output_without_controls_equals_paddlespeechs(frontends, model_name):
    synthesizer = frontends.make_synthesizer("zh", model_name)
    paddle.seed(0)
    expected = synthesize_with_paddlespeech(frontends, model_name, TEXT)
    paddle.seed(0)
    result = synthesizer.synthesize(TEXT)
    assert_allclose(get_output(result), expected, 1e-5)
    assert (result.mel is None) == (result.waveform is not None) == (model_name in ("jets", "vits"))


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_result_equals_that_of_control(frontends, model_name):
    controls = {"alpha": 1.3, "pause": {"sp": 0.2}}
    controlled = frontends.make_controlled_model("zh", model_name, **controls)
    expected_times = controlled.synthesize(SSML)
    synthesizer = frontends.make_synthesizer("zh", model_name)
    paddle.seed(0)
    result = synthesizer.synthesize(SSML, **controls)
    assert result.times == expected_times
    assert_allclose(get_output(result), controlled.output, 1e-5)


@pytest.mark.parametrize("text", [TEXT, SSML])
def test_concatenated_stream_equals_synthesize(frontends, text):
    synthesizer = frontends.make_synthesizer(vocoder=lambda mel: mel[:, :2])
    expected = synthesizer.synthesize(text, alpha=1.27, utt_id="a")
    chunks = list(synthesizer.stream(text, alpha=1.27, utt_id="a"))
    assert len(chunks) == len(expected.times.sentences) == 3
    np.testing.assert_array_equal(np.concatenate([chunk.mel for chunk in chunks]), expected.mel)
    np.testing.assert_array_equal(np.concatenate([chunk.waveform for chunk in chunks]), expected.waveform)
    np.testing.assert_array_equal(expected.waveform, expected.mel[:, :2].ravel())
    for tier in ("sentences", "words", "phones", "written", "marks"):
        streamed = [span for chunk in chunks for span in getattr(chunk.times, tier)]
        assert streamed == list(getattr(expected.times, tier)), tier
    chunk_times = [chunk.times for chunk in chunks]
    assert pp.Times.concatenate(chunk_times * 2) == pp.Times.concatenate([expected.times] * 2)


def test_stream_validates_at_once_and_runs_one_call_for_each_chunk(frontends):
    vocoded_mels = []
    synthesizer = frontends.make_synthesizer(vocoder=lambda mel: vocoded_mels.append(mel) or mel)
    with pytest.raises(ValueError, match="alpha must be"):
        synthesizer.stream(TEXT, alpha=0)
    chunks = synthesizer.stream(TEXT)
    next(chunks)
    assert len(vocoded_mels) == 1 and paddle.is_grad_enabled()


def test_concurrent_requests_with_equal_strings_get_their_own_controls(frontends):
    synthesizer, frame_counts = frontends.make_synthesizer(), range(100, 200)
    barrier = threading.Barrier(len(frame_counts))

    def request(total_frames):
        barrier.wait(60)
        result = synthesizer.synthesize("你好，再见。", total_frames=total_frames)
        return len(result.mel), count_frames(result.times.phones).sum()

    with ThreadPoolExecutor(len(frame_counts)) as pool:
        assert list(pool.map(request, frame_counts)) == [(count, count) for count in frame_counts]


def test_model_in_training_mode_is_run_in_eval_mode_and_left_unchanged(frontends):
    import models

    am_inference = models.make_am_inference("fastspeech2", models.make_fastspeech2(len(frontends.phones)))
    expected = pp.Synthesizer(frontends.zh, am_inference, **frontends.model_files).synthesize(TEXT).mel
    am_inference.train()
    attributes = [dict(vars(layer)) for layer in (frontends.zh, am_inference, am_inference.acoustic_model)]
    actual = pp.Synthesizer(frontends.zh, am_inference, **frontends.model_files).synthesize(TEXT).mel
    np.testing.assert_array_equal(actual, expected)
    assert all(layer.training for layer in am_inference.sublayers())
    assert [vars(layer) for layer in (frontends.zh, am_inference, am_inference.acoustic_model)] == attributes


@pytest.mark.data
def test_nothing_is_patched():
    code = f"""
import sys, zlib
sys.path.append({str(ROOT / "tests")!r})
import trained_voice, paddle_predictor
frontend, am_inference = trained_voice.make_frontend(), trained_voice.load_am_inference()
def list_attributes():
    modules = [m for name, m in list(sys.modules.items()) if name.startswith(("paddlespeech", "g2p_en"))]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    classes = [value for value in classes if sys.modules.get(value.__module__) in modules]
    return {{(owner, name): id(value) for owner in modules + classes for name, value in vars(owner).items()}}
before, finders = list_attributes(), list(sys.meta_path)
config = trained_voice.get_directory() / "default.yaml"
synthesizer = paddle_predictor.Synthesizer(frontend, am_inference, config=config)
synthesizer.synthesize('<speak>Go <break/> now.</speak>', alpha=1.2)
assert before.items() <= list_attributes().items() and finders == sys.meta_path
assert not [name for name in sys.modules if name.startswith("paddle_predictor.dropin")]
"""
    run_python("-c", code)


def test_control_on_the_same_model_does_not_affect_the_synthesizer(frontends):
    import models

    am_inference = models.make_am_inference("fastspeech2", models.make_fastspeech2(len(frontends.phones)))
    expected = pp.Synthesizer(frontends.zh, am_inference, **frontends.model_files).synthesize(SSML)
    for target in (am_inference, am_inference.acoustic_model):
        with pp.control(target, alpha=3):
            actual = pp.Synthesizer(frontends.zh, am_inference, **frontends.model_files).synthesize(SSML)
        assert actual.times == expected.times


def test_speaker_id_selects_the_embedding_and_the_statistics(frontends):
    import models

    model = models.make_fastspeech2(len(frontends.phones), spk_num=2, spk_embed_dim=4)
    am_inference, files = models.make_am_inference("fastspeech2", model), frontends.model_files
    synthesizer = pp.Synthesizer(
        frontends.zh, am_inference, **{**files, "pitch_stats": [[4.8, 5.3], [0.4, 0.2]]}
    )
    (phone_ids,) = frontends.zh.get_input_ids("你好")["phone_ids"]
    assert_allclose(
        synthesizer.synthesize("你好", spk_id=1).mel, am_inference(phone_ids, to_tensor([1])), 1e-5
    )
    controls = {"spk_id": 1, "pitch_shift": 3, "pitch_range": 0.5}
    expected = pp.Synthesizer(frontends.zh, am_inference, **files).synthesize(TEXT, **controls).mel
    assert_allclose(synthesizer.synthesize(TEXT, **controls).mel, expected, 1e-5)
    for arguments, message in [({}, "takes spk_id or spk_emb, got no speaker"), ({"spk_id": 2}, r"\[0, 2\)")]:
        with pytest.raises(ValueError, match=message):
            synthesizer.synthesize(TEXT, **arguments)


def test_from_executor_matches_the_executors_waveform(in_recipe, tmp_path):
    import recipe
    import soundfile

    from paddlespeech.cli.tts import TTSExecutor

    executor, arguments = TTSExecutor(), recipe.get_model_arguments()
    synthesizer = pp.Synthesizer.from_executor(executor, **arguments)
    expected, sample_rate = soundfile.read(executor(text=TEXT, output=tmp_path / "a.wav", **arguments))
    result = synthesizer.synthesize(TEXT)
    np.testing.assert_allclose(result.waveform, expected, rtol=0, atol=2**-14)
    assert result.times.phones[-1].end == pytest.approx(len(expected) / sample_rate)
    assert synthesizer.sample_rate == sample_rate
    shifted = pp.Synthesizer.from_executor(executor).synthesize(TEXT, pitch_shift=2)
    assert np.abs(shifted.mel - result.mel).max() > 1e-3
    with pytest.raises(ValueError, match="already loaded its model, so am would be ignored"):
        pp.Synthesizer.from_executor(executor, am="speedyspeech_csmsc")


def test_statistics_are_found_in_the_train_directory_of_a_recipe(frontends, tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "phone_id_map.txt").write_bytes(frontends.phones_dict.read_bytes())
    np.save(tmp_path / "train/pitch_stats.npy", np.float32([[5.3], [0.2]]))
    expected = frontends.make_synthesizer("zh", "jets").synthesize(TEXT, pitch_shift=2).waveform
    synthesizer = frontends.make_synthesizer(
        "zh", "jets", phones_dict=tmp_path / "phone_id_map.txt", pitch_stats=None
    )
    np.testing.assert_array_equal(synthesizer.synthesize(TEXT, pitch_shift=2).waveform, expected)


def test_phone_map_defaults_to_the_frontends(frontends):
    times = frontends.make_synthesizer(phones_dict=None).synthesize(TEXT, pause={"sp": 0.3}).times
    assert [frames for frames in count_gap_frames(times) if frames] == [24, 24, 24]


def test_progress_bar_counts_the_model_calls(frontends, capsys):
    frontends.make_synthesizer().synthesize(TEXT, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_mismatched_components_raise(frontends, tmp_path):
    import recipe

    recipe.write_id_map(tmp_path / "reversed.txt", frontends.phones[::-1])
    am_inference = frontends.make_am_inference()
    for create, error_type, message in [
        (lambda: frontends.make_synthesizer(config=None), ValueError, "need fs and n_shift"),
        (
            lambda: frontends.make_synthesizer(phones_dict=tmp_path / "reversed.txt"),
            ValueError,
            "maps the phone",
        ),
        (lambda: frontends.make_synthesizer("zh", "vits", vocoder=abs), ValueError, "vocoder must be None"),
        (lambda: frontends.make_synthesizer(vocoder="hifigan"), TypeError, "vocoder must be callable"),
        (lambda: pp.Synthesizer("zh", am_inference), TypeError, "frontend must be one of"),
        (lambda: pp.Synthesizer(frontends.zh, "model"), TypeError, "support FastSpeech2.*got str"),
        (lambda: pp.Synthesizer.from_executor(am_inference), TypeError, "must be a TTSExecutor"),
    ]:
        with pytest.raises(error_type, match=message):
            create()
    with pytest.raises(ValueError, match="returns a normalized one"):
        pp.Synthesizer(
            frontends.zh, am_inference.acoustic_model, vocoder=am_inference, **frontends.model_files
        )


@pytest.mark.parametrize(
    "text, arguments, error_type, message",
    [
        (b"text", {}, TypeError, "text must be a str"),
        (" ", {}, ValueError, "a word that this frontend can read"),
        (TEXT, {"spk_id": 0}, ValueError, "takes no spk_id or spk_emb, got spk_id"),
        (TEXT, {"alpah": 2}, TypeError, "'alpha'"),
        (TEXT, {"pause": 0.3}, TypeError, "pause must"),
        (TEXT, {"energy_scale": 2}, ValueError, "energy_stats"),
    ],
)
def test_invalid_request_raises(frontends, text, arguments, error_type, message):
    with pytest.raises(error_type, match=message):
        frontends.make_synthesizer().synthesize(text, **arguments)
