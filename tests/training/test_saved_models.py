"""Tests of loading models and checkpoints from earlier releases, and of exporting a trained model."""

import json
import re
import shutil

import numpy as np
import pytest
from helpers import ROOT, assert_allclose
from training.synthetic_corpus import FRAME_RATE_FLAGS
from training.training_helpers import get_column, read_arrays, run_cli

import paddle_predictor as pp
from paddle_predictor.training.storage import save_model
from paddle_predictor.training.trainer import Trainer

pytestmark = pytest.mark.xdist_group("training")
FIXTURE_DIRECTORY = ROOT / "tests/fixtures"


@pytest.mark.parametrize("fixture_name", ["model_v1", "model_v2", "model_v3"])
def test_stored_model_reproduces_its_stored_prediction(fixture_name, backend):
    expected = json.loads((FIXTURE_DIRECTORY / f"{fixture_name}.json").read_text())
    line = " ".join(get_column(expected["phones"], "phone"))
    (actual,) = pp.predict(FIXTURE_DIRECTORY / fixture_name, line, speaker=expected["speaker"])
    for key in expected["phones"][0].keys() - {"phone"}:
        assert_allclose(get_column(actual.phones, key), get_column(expected["phones"], key))


def test_saving_a_loaded_model_preserves_the_stored_keys_and_values(tmp_path):
    source_directory = FIXTURE_DIRECTORY / "model_v3"
    save_model(pp.load_model(source_directory), tmp_path)
    assert json.loads((tmp_path / "predictor.json").read_bytes()) == json.loads(
        (source_directory / "predictor.json").read_bytes()
    )
    np.testing.assert_equal(
        read_arrays(tmp_path / "weights.npz"), read_arrays(source_directory / "weights.npz")
    )


def write_inputs_of_interrupted_fit(directory):
    """Write the inputs of the run in `model_interrupted`, and return the arguments of its `fit` command.

    The checkpoint's fingerprint includes the means of `log(frames + 1)`. Every `frames + 1` here is 1, 2 or
    4, so that the logarithms do not depend on NumPy's SIMD kernels. Dropout is disabled, so that the result
    does not depend on Paddle's random number generator.
    """
    lines = [f"u{index}|speaker{index % 2}|{'a 3 b 1 # 0 c 1 ' * (1 + index % 3)}a 1" for index in range(8)]
    (directory / "train").write_text("\n".join(lines))
    (directory / "dev").write_text("v|speaker0|a 3 c 1 b 1")
    (directory / "config.yaml").write_text(
        "adim: 4\n"
        "duration_predictor_chans: 4\n"
        "training: {encoder_blocks: 1, encoder_dropout: 0.0, phone_dropout: 0.0, epochs: 4}\n"
    )
    flags = ["--dev", directory / "dev", "--config", directory / "config.yaml", *FRAME_RATE_FLAGS]
    return [directory / "train", *flags]


def test_checkpoint_of_release_0_3_resumes_with_its_stored_state(tmp_path, capsys, monkeypatch, backend):
    """Release 0.3.0 wrote the checkpoint after epoch 2 of 4, and the expected weights by resuming it."""
    output_directory = shutil.copytree(FIXTURE_DIRECTORY / "model_interrupted", tmp_path / "model")
    checkpoint_arrays = read_arrays(output_directory / "resume.npz")
    initial_weights = {}
    original_train_model = Trainer.train_model

    def record_weights_and_train(trainer, *samples):
        initial_weights.update({name: tensor.numpy() for name, tensor in trainer.model.state_dict().items()})
        original_train_model(trainer, *samples)

    monkeypatch.setattr(Trainer, "train_model", record_weights_and_train)
    log = run_cli(capsys, "fit", *write_inputs_of_interrupted_fit(tmp_path), "--output", output_directory).err

    assert "resuming after epoch 2" in log
    assert re.findall(r"epoch (\d)/4", log) == ["3", "4"]
    # The final weights also depend on the restored Adam moments, moving average and step count.
    expected_weights = read_arrays(FIXTURE_DIRECTORY / "model_interrupted_final_weights.npz")
    actual_weights = read_arrays(output_directory / "weights.npz")
    assert actual_weights.keys() == expected_weights.keys()
    for name, expected in expected_weights.items():
        np.testing.assert_array_equal(initial_weights[name], checkpoint_arrays[f"model:{name}"], name)
        np.testing.assert_allclose(actual_weights[name], expected, rtol=0, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("model_phone", ["sp", "sp1"])
def test_format_2_reads_sp1_as_a_pause_unless_it_is_a_model_phone(tmp_path, model_phone):
    model_directory = shutil.copytree(FIXTURE_DIRECTORY / "model_v2", tmp_path / "model")
    manifest_path = model_directory / "predictor.json"
    manifest_path.write_text(manifest_path.read_text().replace('"$n"', f'"{model_phone}"'))
    (prediction,) = pp.predict(model_directory, "a1 sp1 a2", speaker="low")
    assert get_column(prediction.phones, "phone") == ["a1", model_phone, "a2"]


def test_format_1_pitch_range_applies_to_every_speaker():
    ranges = pp.load_model(FIXTURE_DIRECTORY / "model_v1").inventory.pitch_ranges_hz
    assert ranges == {"high": (65, 500), "low": (65, 500)}


@pytest.mark.parametrize(
    "filename, corrupt_bytes, message",
    [
        ("predictor.json", lambda data: data.replace(b'version": 1', b'version": 4'), "got 4; upgrade"),
        ("predictor.json", lambda data: data[:100], "cannot load the model"),
        ("weights.npz", lambda data: data[:100], "cannot load the model"),
        ("weights.npz", lambda data: b"cos\ngetcwd\n(tR.", "cannot load the model"),
    ],
    ids=["future format", "truncated manifest", "truncated weights", "pickled weights"],
)
def test_corrupt_or_unsupported_model_raises(tmp_path, filename, corrupt_bytes, message):
    model_directory = shutil.copytree(FIXTURE_DIRECTORY / "model_v1", tmp_path / "model")
    path = model_directory / filename
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        pp.load_model(model_directory)


@pytest.mark.onnx
def test_exported_model_matches_predict(model_directory, tmp_path, capsys):
    run_cli(capsys, "export", tmp_path, "--model", model_directory, "--onnx", "--controls=pitch_shift")
    (expected,) = pp.predict(model_directory, "o1 s a2 $n", speaker="low", alpha=1.5, pitch_shift=2)
    expected_timestamps = [(phone["start"], phone["end"]) for phone in expected.phones]
    phone_ids = pp.load_model(model_directory).inventory.get_phone_ids(["o1", "s", "a2", "$n"])
    padded_batch = {
        "phones": [[*phone_ids, 0, 0], [1] * 6],
        "x_masks": [[0] * 4 + [1] * 2, [0] * 6],
        "speaker": [1, 0],
    }
    for onnx in (False, True):
        outputs = pp.ExportedModel(tmp_path, onnx=onnx)(**padded_batch, alpha=1.5, pitch_shift=2)
        assert_allclose(outputs["timestamps"][0, :4], expected_timestamps)
        assert_allclose(outputs["pitch_hz"][0, :4], get_column(expected.phones, "pitch_hz"))


@pytest.mark.onnx
def test_exported_boundary_labels_have_zero_frames_unless_set(mandarin_model_directory, tmp_path):
    pp.export_model(mandarin_model_directory, tmp_path, onnx=True, controls=["exact_frames"])
    phone_ids = pp.load_model(mandarin_model_directory).inventory.get_phone_ids(["n", "#1", "h", "#2"])
    for onnx in (False, True):
        exported_model = pp.ExportedModel(tmp_path, onnx=onnx)
        outputs = exported_model(phones=[phone_ids], x_masks=[[0] * 4], exact_frames=[[-1, -1, 2, 5]])
        durations = outputs["durations"][0]
        assert durations[0] > 0 and durations[1:].tolist() == [0, 2, 5]
