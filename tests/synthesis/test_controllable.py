"""`ControllableFastSpeech2` and its exports, compared with PaddleSpeech's FastSpeech2."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import yaml
from export import runtimes
from helpers import assert_allclose, to_tensor

import paddle_predictor as pp
from paddle_predictor.cli import main
import paddle

pytestmark = pytest.mark.paddlespeech
HOP_LENGTH, SAMPLE_RATE = 300, 24000
MODEL_VARIANTS = {
    "single speaker": {},
    "multi-speaker": {"spk_num": 3, "spk_embed_dim": 4, "spk_embed_integration_type": "concat"},
    "conformer": {"encoder_type": "conformer", "decoder_type": "conformer"},
    "cnn decoder": {
        "decoder_type": "cnndecoder",
        "cnn_decoder_embedding_dim": 16,
        "cnn_postnet_resblock_kernel_sizes": [8, 8],
    },
}
STATISTICS = {"pitch_stats": [[5.3], [0.2]], "energy_stats": [[30], [10]]}
CONTROLS_FLAG = "--controls=exact_frames,min_frames,total_frames,pitch_shift,energy_scale"


class ExportedVariant(NamedTuple):
    directory: Path  # contains the recipe's files, and the export in `export/`
    am_inference: paddle.nn.Layer
    speaker_inputs: dict[str, np.ndarray]


def make_controllable(model, **options):
    return pp.ControllableFastSpeech2(model, HOP_LENGTH, SAMPLE_RATE, **options)


def write_recipe_files(directory, variant, am_inference):
    """Write the files of a trained model, and return the flags that name them to `export-fastspeech2`."""
    import models

    model_config = {**models.FASTSPEECH2, **MODEL_VARIANTS[variant]}
    model_config.pop("spk_num", None)
    config = {"fs": SAMPLE_RATE, "n_shift": HOP_LENGTH, "n_mels": 8, "model": model_config}
    contents = {
        "config": yaml.safe_dump(config),
        "phones-dict": "\ufeff" + "".join(f"p{index} {index}\r\n" for index in range(20)) + "\r\n",
    }
    if variant == "multi-speaker":
        contents["speaker-dict"] = "a 0\nb 1\nc 2\n"
    for name, text in contents.items():
        (directory / name).write_bytes(text.encode())
    paddle.save({"main_params": am_inference.acoustic_model.state_dict()}, str(directory / "checkpoint"))
    flags = [f"--{name}={directory / name}" for name in [*contents, "checkpoint"]]
    speech_stats = [am_inference.normalizer.mu, am_inference.normalizer.sigma]
    for name, values in {**STATISTICS, "speech_stats": speech_stats}.items():
        np.save(directory / name, np.array(values, "float32"))
        flags.append(f"--{name.replace('_', '-')}={directory / name}.npy")
    return flags


@pytest.fixture(scope="module", params=MODEL_VARIANTS)
def exported(request, tmp_path_factory):
    import models

    paddle.seed(0)
    directory = tmp_path_factory.mktemp("model")
    am_inference = models.make_am_inference(
        "fastspeech2", models.make_fastspeech2(**MODEL_VARIANTS[request.param])
    )
    flags = write_recipe_files(directory, request.param, am_inference)
    assert main(["export-fastspeech2", str(directory / "export"), "--onnx", CONTROLS_FLAG, *flags]) == 0
    speaker_inputs = {"spk_id": np.array([2])} if request.param == "multi-speaker" else {}
    return ExportedVariant(directory, am_inference, speaker_inputs)


@pytest.mark.xdist_group("controllable")
def test_mel_matches_paddlespeechs_style_wrapper(exported):
    import models

    from paddlespeech.t2s.models.fastspeech2 import StyleFastSpeech2Inference

    am, ids = exported.am_inference, models.make_phone_ids(33)
    controllable = make_controllable(am, **STATISTICS)
    stats_paths = [exported.directory / f"{name}.npy" for name in STATISTICS]
    reference = StyleFastSpeech2Inference(am.normalizer, am.acoustic_model, *stats_paths)
    speaker_inputs = {name: to_tensor(value) for name, value in exported.speaker_inputs.items()}
    assert_allclose(controllable(ids, **speaker_inputs).mel, reference(ids, **speaker_inputs))
    expected = reference(ids, pitch_scale=2 ** (3 / 12), energy_scale=1.5, **speaker_inputs)
    assert_allclose(controllable(ids, pitch_shift=3, energy_scale=1.5, **speaker_inputs).mel, expected)


@pytest.mark.onnx
@pytest.mark.xdist_group("controllable")
@pytest.mark.parametrize("runtime", runtimes.FLOAT32_RUNTIMES)
def test_export_matches_dygraph_for_every_control(exported, runtime):
    import models

    controllable = make_controllable(exported.am_inference, **STATISTICS)
    graph = runtimes.load_exported_model(exported.directory / "export", runtime)
    for length, min_frames, controls in (
        (4, 0, {"alpha": 1, "pitch_shift": 0, "total_frames": 0}),
        (33, 25, {"alpha": 0.7, "pitch_shift": 3, "total_frames": 0}),
        (70, 60, {"alpha": 1.4, "pitch_shift": -5, "total_frames": 500}),
    ):
        ids, indices = models.make_phone_ids(length).numpy(), np.arange(length)
        inputs = {
            **exported.speaker_inputs,
            **controls,
            "energy_scale": 1.1,
            "min_frames": np.where(indices == 2, min_frames, 0),
            "exact_frames": np.where(indices == 1, 11, -1),
        }
        expected = controllable(ids, **inputs)
        assert len(expected.mel) == (controls["total_frames"] or int(expected.durations.sum()))
        assert expected.durations[1] == 11 and expected.durations[2] >= min_frames
        actual = graph(text=ids, **inputs)
        assert list(actual) == ["mel", "durations", "timestamps", "pitch", "energy"]
        for name, value in actual.items():
            assert_allclose(value, getattr(expected, name))
        assert actual["timestamps"][-1, 1] == pytest.approx(len(actual["mel"]) * HOP_LENGTH / SAMPLE_RATE)
    if runtime != "OpenVINO":  # `ExportedModel` supports only the other two.
        with pytest.raises(ValueError, match="more than 65,000 frames"):
            graph(text=ids, **exported.speaker_inputs, alpha=60000)


def test_edited_predictions_match_teacher_forcing_without_statistics():
    import models

    model, ids = models.make_fastspeech2(), [4, 9, 2, 7]
    controllable = make_controllable(model)
    predicted = controllable(ids)
    _, durations, _ = predicted
    _, _, pitch, energy = model.inference(to_tensor(ids))
    assert_allclose(predicted.pitch, pitch[:, 0])
    assert_allclose(predicted.energy, energy[:, 0])
    pitch[2] += 1.5
    durations[0] = 9
    expected, *_ = model.inference(to_tensor(ids), durations, pitch, energy, use_teacher_forcing=True)
    actual = controllable(
        ids, durations=durations.tolist(), pitch=pitch[:, 0].numpy(), energy=predicted.energy
    )
    assert_allclose(actual.mel, expected)


def test_callers_model_keeps_its_mode_and_sublayers():
    import models

    model, ids = models.make_fastspeech2(), models.make_phone_ids(9)
    expected, *_ = model.inference(ids)
    model.train()
    layers = model.sublayers(include_self=True)
    assert_allclose(make_controllable(model)(ids).mel, expected)
    assert model.sublayers(include_self=True) == layers and all(layer.training for layer in layers)


@pytest.mark.parametrize("modification", ["offset", "activation", "hook"])
def test_modified_predictors_are_used_for_synthesis_and_export(modification, tmp_path):
    import models

    model, ids = models.make_fastspeech2(), models.make_phone_ids(9)
    unmodified, *_ = model.inference(ids)
    if modification == "offset":
        model.duration_predictor.offset = 0
    elif modification == "activation":
        model.pitch_predictor.conv[0].add_sublayer("1", paddle.nn.Tanh())
    else:
        model.energy_predictor.linear.register_forward_post_hook(lambda layer, inputs, output: output + 1)
    expected, *_ = model.inference(ids)
    assert expected.shape != unmodified.shape or (expected - unmodified).abs().max() > 0.01
    controllable = make_controllable(model)
    assert_allclose(controllable(ids).mel, expected)
    if modification == "offset":
        controllable.export(tmp_path)
        assert_allclose(pp.ExportedModel(tmp_path)(text=ids.numpy())["mel"], expected)


def test_tone_ids_and_speaker_embedding_are_passed_to_the_model():
    import models

    model = models.make_fastspeech2(spk_embed_dim=4, tone_num=5, tone_embed_dim=3)
    ids, embedding = models.make_phone_ids(9), np.float32([1, -2, 0.5, 3])
    expected, *_ = model.inference(ids, spk_emb=to_tensor(embedding), tone_id=ids % 5)
    assert_allclose(make_controllable(model)(ids, spk_emb=embedding, tone_id=ids % 5).mel, expected)


@pytest.mark.parametrize("ids, controls", [([], {}), ([3, 4], {"exact_frames": 0})])
def test_zero_frames_return_an_empty_mel(ids, controls):
    import models

    speech = make_controllable(models.make_fastspeech2())(ids, **controls)
    assert (list(speech.mel.shape), speech.durations.numpy().tolist()) == ([0, 8], [0] * len(ids))


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({"text": [3, 20]}, r"integer id in \[0, 20\), got 20"),
        ({"text": [3, 1.5]}, r"integer id in \[0, 20\), got 1.5"),
        ({"text": "你好"}, "text must be a number or an array of numbers"),
        ({"text": [[3, 4]]}, "text must have shape"),
        ({"text": [3], "spk_id": 1}, "one speaker"),
        ({"text": [3], "tone_id": [1]}, "takes no tone_id"),
        ({"text": [3], "alpha": [1, 2]}, "alpha must be a number or"),
        ({"text": [3], "temperature": 0}, "temperature is not supported for FastSpeech2"),
        ({"text": [3], "pause": {"sp": 0.2}}, "phones_dict"),
    ],
)
def test_invalid_input_raises(inputs, message):
    import models

    with pytest.raises((ValueError, TypeError), match=message):
        make_controllable(models.make_fastspeech2())(**inputs)


def test_streaming_export_requires_the_cnn_decoder(tmp_path):
    import models

    with pytest.raises(ValueError, match="cnndecoder, got transformer"):
        make_controllable(models.make_fastspeech2()).export(tmp_path, streaming=True)


def test_weights_are_shared_with_the_model_and_export_works_after_a_call(tmp_path):
    import models

    model, ids = models.make_fastspeech2(), models.make_phone_ids(9)
    controllable = make_controllable(model)
    previous_mel = controllable(ids).mel
    model.set_state_dict(models.make_fastspeech2().state_dict())
    controllable.export(tmp_path)
    assert_allclose(controllable(ids).mel, model.inference(ids)[0])
    assert_allclose(pp.ExportedModel(tmp_path)(text=ids.numpy(), alpha=1)["mel"], controllable(ids).mel)
    assert not np.array_equal(previous_mel, controllable(ids).mel)
