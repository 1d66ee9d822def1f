"""`control` on phone ids, with models that have PaddleSpeech's original layers."""

import copy
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from helpers import assert_allclose, to_tensor
from synthesis_helpers import MODEL_NAMES, count_frames

import paddle_predictor as pp
import paddle

pytestmark = pytest.mark.paddlespeech
PAUSE_ID = 1
PHONE_IDS = [4, 9, PAUSE_ID, 7, 12, PAUSE_ID, 5]


@pytest.fixture
def model_files(tmp_path):
    """The keywords of `control` that pauses and timestamps need, at 80 frames a second."""
    import recipe

    recipe.write_id_map(tmp_path / "phones.txt", ["<pad>", "sp", *(f"p{index}" for index in range(2, 20))])
    return {"config": {"fs": 160, "n_shift": 2}, "phones_dict": tmp_path / "phones.txt"}


def make_am_inference(model_name="fastspeech2", model=None):
    import models

    return models.make_am_inference(model_name, model)


def make_style_wrapper():
    import models

    from paddlespeech.t2s.models.fastspeech2 import StyleFastSpeech2Inference

    return StyleFastSpeech2Inference(models.make_normalizer(), models.make_fastspeech2())


def synthesize(am, ids=PHONE_IDS):
    paddle.seed(0)
    tones = [to_tensor(ids) % 5] if "Speedy" in type(am).__name__ else []
    with paddle.no_grad():
        return am(to_tensor(ids), *tones).numpy()


def get_durations(voice):
    return count_frames(voice.times.phones).tolist()


def count_output_frames(output):
    """Return the frames of a mel, or of a waveform with a hop length of 2."""
    return len(output) // 2 if output.ndim == 1 else len(output)


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_output_without_controls_is_unchanged(model_name):
    am = make_am_inference(model_name)
    expected = synthesize(am)
    pp.control(am)
    assert_allclose(synthesize(am), expected, 1e-6)


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_set_changes_the_controls_between_calls(model_name, model_files):
    am = make_am_inference(model_name)
    voice = pp.control(am, **model_files)
    synthesize(am)
    baseline = np.array(get_durations(voice))
    voice.set(alpha=3, pause={"sp": 0.25})
    assert count_output_frames(synthesize(am)) == sum(get_durations(voice))
    assert get_durations(voice) == np.where(np.array(PHONE_IDS) == PAUSE_ID, 20, 3 * baseline).tolist()
    voice.set(alpha=None, exact_frames=[0, -1, 2, -1, -1, -1, 301])
    assert count_output_frames(synthesize(am)) == sum(get_durations(voice))
    assert get_durations(voice) == [0, baseline[1], 2, baseline[3], baseline[4], 20, 301]
    voice.set(exact_frames=None, pause={}, total_frames=77)
    assert count_output_frames(synthesize(am)) == 77


def test_undo_restores_the_attributes_and_the_output():
    am = make_am_inference()
    expected, attribute_names = synthesize(am), set(vars(am))
    with pp.control(am, alpha=2):
        assert len(synthesize(am)) == 2 * len(expected)
    assert set(vars(am)) == attribute_names
    assert_allclose(synthesize(am), expected, 0)


@pytest.mark.parametrize("model_name", ["fastspeech2", "jets"])
def test_pitch_and_energy_controls_change_the_embedded_values(model_name):
    am, contours = make_am_inference(model_name), []
    generator = getattr(am.acoustic_model, "generator", am.acoustic_model)
    for layer in (generator.pitch_embed, generator.energy_embed):
        layer.register_forward_pre_hook(lambda _, inputs: contours.append(inputs[0].numpy()))
    synthesize(am)
    pp.control(am, pitch_shift=12, energy_scale=2, pitch_stats=(5.3, 0.2), energy_stats=(30, 10))
    synthesize(am)
    pitch, energy, shifted_pitch, scaled_energy = contours
    assert_allclose(np.exp(shifted_pitch * 0.2 + 5.3), 2 * np.exp(pitch * 0.2 + 5.3))
    assert_allclose(scaled_energy * 10 + 30, 2 * (energy * 10 + 30))


def test_pitch_shift_uses_the_speakers_statistics():
    import models

    am = make_am_inference(model=models.make_fastspeech2(spk_num=2, spk_embed_dim=4))
    speaker_id = to_tensor([1])
    with pp.control(am, pitch_shift=4, pitch_stats=(5.5, 0.1)):
        expected = am(to_tensor(PHONE_IDS), speaker_id)
    pp.control(am, pitch_shift=4, pitch_stats=[[4.8, 5.5], [0.4, 0.1]])
    assert_allclose(am(to_tensor(PHONE_IDS), speaker_id), expected)


@pytest.mark.parametrize("model_name", ["fastspeech2", "vits"])
def test_alpha_multiplies_the_callers_alpha(model_name):
    def measure_output_length():
        paddle.seed(0)
        result = model.inference(to_tensor(PHONE_IDS), alpha=1.3)
        return len(result["wav"] if model_name == "vits" else result[0])

    model = make_am_inference(model_name).acoustic_model
    baseline = measure_output_length()
    pp.control(model, alpha=2)
    assert measure_output_length() == 2 * baseline


def test_jets_returns_the_controlled_durations():
    model = make_am_inference("jets").acoustic_model
    pp.control(model, alpha=2)
    result = model.inference(to_tensor(PHONE_IDS))
    assert 2 * int(result["duration"].sum()) == len(result["wav"])


def test_controls_apply_once_to_the_style_wrapper(model_files):
    wrapper = make_style_wrapper()
    baseline = len(wrapper(to_tensor(PHONE_IDS), durations_scale=1.5))
    voice = pp.control(wrapper, alpha=2, **model_files)
    assert (
        len(wrapper(to_tensor(PHONE_IDS), durations_scale=1.5)) == 2 * baseline == sum(get_durations(voice))
    )


def test_timestamps_include_the_reduction_factor(model_files):
    import models

    am = make_am_inference(model=models.make_fastspeech2(reduction_factor=2))
    voice = pp.control(am, pause={"sp": 0.25}, **model_files)
    assert len(synthesize(am)) == sum(get_durations(voice)) and get_durations(voice)[2] == 20


def test_two_controllers_of_one_model_in_two_threads_are_independent(model_files):
    import models

    model, barrier = models.make_fastspeech2(), threading.Barrier(2)
    baseline = len(synthesize(make_am_inference(model=model)))

    def collect_lengths(alpha):
        am = make_am_inference(model=model)
        voice = pp.control(am, alpha=alpha, **model_files)
        barrier.wait(60)
        return {(len(am(to_tensor(PHONE_IDS))), sum(get_durations(voice))) for _ in range(20)}

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(collect_lengths, [2, 5]))
    assert results == [{(alpha * baseline, alpha * baseline)} for alpha in (2, 5)]


def test_calls_of_one_model_are_serialized():
    """PaddleSpeech's layers cache tensors. The barrier times out unless two calls overlap."""
    am, barrier = make_am_inference(), threading.Barrier(2)

    def wait_for_other_thread(layer, inputs):
        with suppress(threading.BrokenBarrierError):
            barrier.wait(0.5)

    am.acoustic_model.encoder.register_forward_pre_hook(wait_for_other_thread)
    pp.control(am, alpha=2)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(am, [to_tensor(PHONE_IDS), to_tensor(PHONE_IDS[:3])]))
    assert barrier.broken


def test_executor_is_controlled_from_its_first_call(in_recipe, tmp_path):
    import recipe
    import soundfile

    from paddlespeech.cli.tts import TTSExecutor

    def synthesize_seconds():
        path = executor(text=recipe.TEXTS["001"], output=tmp_path / "a.wav", **recipe.get_model_arguments())
        return soundfile.info(path).duration

    executor = TTSExecutor()
    with pp.control(executor, alpha=1.37) as voice:
        slow_seconds = synthesize_seconds()
        assert voice.times.phones[-1].end == pytest.approx(slow_seconds)
        voice.set(pause={"sp": 0.5})
        synthesize_seconds()
        assert voice.times.words[1].start - voice.times.words[0].end == pytest.approx(0.5)
        voice.set(total_frames=500)
        assert synthesize_seconds() == 500 / 80
        with pytest.raises(ValueError, match="already exported"):
            executor.infer_onnx("你好")
    assert abs(slow_seconds - 1.37 * synthesize_seconds()) <= 0.501 / 80


@pytest.mark.parametrize(
    "model_name, options, message",
    [
        ("speedyspeech", {"pitch": [0.0]}, "pitch is not supported for SpeedySpeech"),
        ("vits", {"energy_scale": 2, "energy_stats": (30, 10)}, "energy_scale is not supported for VITS"),
        ("fastspeech2", {"pitch_shift": 2}, "pass pitch_stats"),
        ("fastspeech2", {"pause": {"SP": 0.3}}, "'SP' is not a punctuation character.*the nearest is 'sp'"),
        ("fastspeech2", {"pause": {"sp": -1}}, "the pause 'sp' must be"),
        ("fastspeech2", {"pause": 0.3}, "pause must map phones to seconds"),
        ("fastspeech2", {"pause": {"sp": 1}, "config": None}, "need fs and n_shift"),
        ("fastspeech2", {"pause": {"sp": 1}, "phones_dict": None}, "need phone_id_map.txt"),
        ("fastspeech2", {"alpha": 0}, "alpha must be finite and above 0"),
        ("fastspeech2", {"alpah": 2}, "the nearest is 'alpha'"),
    ],
)
def test_invalid_control_raises_and_leaves_the_model_unmodified(model_files, model_name, options, message):
    am = make_am_inference(model_name)
    attribute_names = set(vars(am))
    with pytest.raises((ValueError, TypeError), match=message):
        pp.control(am, **{**model_files, **options})
    assert set(vars(am)) == attribute_names


def test_unsupported_target_raises():
    import models

    diffsinger = models.make_diffsinger()
    for target in (diffsinger, diffsinger.fs2, "model"):
        with pytest.raises(TypeError, match=f"got {type(target).__name__}"):
            pp.control(target, alpha=2)


def test_second_control_on_one_object_raises():
    am = make_am_inference()
    baseline = len(synthesize(am))
    pp.control(am, alpha=2)
    with pytest.raises(ValueError, match="already active on this FastSpeech2Inference"):
        pp.control(am, alpha=3)
    assert len(synthesize(am)) == 2 * baseline


@pytest.mark.parametrize("model_name", ["fastspeech2", "style", "speedyspeech", "vits"])
def test_teacher_forced_durations_are_unchanged(model_files, model_name):
    expected = [3, 9, 4, 1, 7, 20, 6]
    ids, durations = to_tensor(PHONE_IDS), to_tensor(expected)
    model = make_style_wrapper() if model_name == "style" else make_am_inference(model_name).acoustic_model
    voice = pp.control(model, alpha=1.2, min_frames=2, pause={"sp": 1}, **model_files)
    if model_name == "style":
        output = model(ids, durations=durations)
    elif model_name == "fastspeech2":
        output = model.inference(ids, durations, use_teacher_forcing=True)[0]
    elif model_name == "speedyspeech":
        output = model.inference(ids, ids % 5, durations[None])
    else:
        output = model.inference(ids, durations=durations.astype("float32"))["wav"]
    assert get_durations(voice) == expected and count_output_frames(output) == 50


def test_vits_supports_many_tokens_of_zero_frames(model_files):
    am = make_am_inference("vits")
    pp.control(am, exact_frames=[0, 3] * 20, **model_files)
    assert count_output_frames(synthesize(am, [4, 9] * 20)) == 60


def test_pause_includes_the_adjacent_blanks(model_files):
    am = make_am_inference("vits")
    voice = pp.control(am, min_frames=2, pause={"sp": 0.25}, **model_files)
    synthesize(am, [0, 4, 0, PAUSE_ID, 0, 9, 0])
    durations = get_durations(voice)
    assert durations[2:5] == [0, 20, 0] and min(durations[0], durations[-1]) >= 2


def test_control_on_both_model_and_wrapper_raises():
    first, second = make_am_inference(), make_am_inference()
    pp.control(first.acoustic_model, alpha=2)
    with pytest.raises(ValueError, match="active on both"):
        pp.control(first, alpha=3)
    pp.control(second, alpha=3)
    pp.control(second.acoustic_model, alpha=2)
    with pytest.raises(ValueError, match="active on both"):
        synthesize(second)


def test_deep_copy_shares_the_controller_until_it_gets_its_own():
    def measure_length_ratios():
        return [len(synthesize(layer)) / baseline for layer in (am, first_copy, second_copy)]

    am = make_am_inference()
    baseline = len(synthesize(am))
    with pp.control(am, alpha=2):
        first_copy, second_copy = copy.deepcopy(am), copy.deepcopy(am)
        pp.control(second_copy, alpha=3)
        assert measure_length_ratios() == [2, 2, 3]
    assert measure_length_ratios() == [1, 1, 3]


def test_set_raises_after_undo_or_to_static():
    voice = pp.control(make_am_inference())
    voice.undo()
    with pytest.raises(ValueError, match="is undone"):
        voice.set(alpha=2)
    am = make_am_inference()
    voice = pp.control(am, alpha=2)
    paddle.jit.to_static(am, full_graph=True)
    with pytest.raises(ValueError, match="to_static"):
        voice.set(alpha=3)


def test_set_works_after_jit_save_and_raises_after_a_static_function_has_run(tmp_path):
    import models

    model, input_specs = models.make_speedyspeech(), [paddle.static.InputSpec([-1], "int64")] * 2
    model.length_regulator = pp.LengthRegulator()
    am = make_am_inference("speedyspeech", model)
    baseline = len(synthesize(am))
    voice = pp.control(am, alpha=2)
    paddle.jit.save(am, str(tmp_path / "graph"), input_specs)
    voice.set(alpha=3)
    static_function = paddle.jit.to_static(am.forward, input_specs, full_graph=True)
    assert len(static_function(to_tensor(PHONE_IDS), to_tensor(PHONE_IDS) % 5)) == 3 * baseline
    with pytest.raises(ValueError, match="to_static"):
        voice.set(alpha=1)


def test_subclass_that_bypasses_the_length_regulator_raises():
    import models

    class EncoderOnly(models.FastSpeech2):
        def inference(self, text):
            return self.encoder(text[None], None)[0]

    model = EncoderOnly(models.PHONE_COUNT, models.MEL_COUNT, **models.FASTSPEECH2)
    pp.control(model, alpha=2)
    with pytest.raises(ValueError, match="cannot apply controls to EncoderOnly.inference"):
        model.inference(to_tensor(PHONE_IDS))


def test_process_forked_during_another_threads_call_can_synthesize():
    am, call_started, has_forked = make_am_inference(), threading.Event(), threading.Event()
    baseline = len(synthesize(am))

    def wait_for_fork(layer, inputs):
        if not call_started.is_set():
            call_started.set()
            has_forked.wait(60)

    am.acoustic_model.encoder.register_forward_pre_hook(wait_for_fork)
    pp.control(am, alpha=2)
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: os._exit(len(synthesize(am)) // baseline))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(am, to_tensor(PHONE_IDS))
        call_started.wait(60)
        child.start()
        has_forked.set()
    child.join(60)
    child.kill()
    assert child.exitcode == 2


def test_statistics_are_found_beside_the_phone_map(model_files, tmp_path):
    am = make_am_inference()
    with pp.control(am, pitch_shift=3, pitch_stats=(5.3, 0.1)):
        expected = synthesize(am)
    np.save(tmp_path / "pitch_stats.npy", [[5.3], [0.1]])
    pp.control(am, pitch_shift=3, **model_files)
    assert_allclose(synthesize(am), expected, 0)


@pytest.mark.parametrize(
    "contents, message",
    [("a 0\nb 1\n", "has 2 phones, but the model has 20"), ("a 0\nb 0\n", "each id from 0 up once")],
)
def test_invalid_phone_map_raises(model_files, contents, message):
    model_files["phones_dict"].write_text(contents)
    with pytest.raises(ValueError, match=message):
        pp.control(make_am_inference(), pause={"a": 1}, **model_files)
