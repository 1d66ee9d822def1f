"""Tests of the `export` command."""

import json
import re

import pytest
import reference
from export.runtimes import assert_outputs_match, run_dygraph
from helpers import ROOT, assert_allclose, make_batch, make_small_adaptor, run_python

import paddle_predictor as pp
from paddle_predictor.cli import main
import paddle

XS = make_batch([11], 8)[0]


@pytest.fixture
def adaptor():
    return make_small_adaptor()


@pytest.fixture
def adaptor_flags(tmp_path, adaptor):
    """The flags that make the command load `adaptor`."""
    config_path, checkpoint_path = tmp_path / "config.yaml", tmp_path / "weights.pdparams"
    config_path.write_text(json.dumps(vars(adaptor.config)))
    paddle.save(adaptor.state_dict(), str(checkpoint_path))
    return [f"--config={config_path}", f"--checkpoint={checkpoint_path}"]


def test_exported_checkpoint_matches_the_numpy_reference(tmp_path, adaptor, adaptor_flags, capsys):
    output_directory = tmp_path / "new directory" / "模型"
    assert main(["export", str(output_directory), *adaptor_flags]) == 0
    captured = capsys.readouterr()
    assert "x_masks" in captured.out
    assert "paddle.inference" in captured.out
    assert "seeded" not in captured.out + captured.err
    outputs = pp.ExportedModel(output_directory)(xs=XS)
    expected = reference.run_adaptor(reference.get_weights(adaptor), XS[0], outputs["durations"][0])[0]
    assert_allclose(outputs["frames"][0], expected)


def test_name_and_set_flags_determine_the_file_names_and_constants(tmp_path, adaptor, adaptor_flags):
    output_directory = tmp_path / "out"
    flags = ["--name=am_1.0", "--set=alpha=0.9", "--set", "Min-Frames=4"]
    assert main(["export", str(output_directory), *adaptor_flags, *flags]) == 0
    assert (output_directory / "am_1.0.pdiparams").exists()
    assert not list(output_directory.glob("model*"))
    model = pp.ExportedModel(output_directory)
    assert list(model.inputs) == ["xs", "x_masks"]
    expected = run_dygraph(adaptor.inference, {"xs": XS, "alpha": 0.9, "min_frames": 4})
    assert_outputs_match(model(xs=XS).values(), expected)
    with pytest.raises(TypeError, match="exported with the constant alpha=0.9"):
        model(xs=XS, alpha=1)


@pytest.mark.onnx
def test_seeded_exports_repeat_exactly_and_remove_stale_files(tmp_path):
    xs = make_batch([11], 64)[0]
    process = run_python(
        "-m", "paddle_predictor", "export", ".", "--config=stochastic", "--onnx", cwd=tmp_path
    )
    assert "seeded random numbers" in process.stderr
    assert "onnxruntime" in process.stdout
    first_outputs = pp.ExportedModel(tmp_path)(xs=xs, temperature=0)
    pp.export_adaptor(tmp_path, "stochastic")
    assert_allclose(pp.ExportedModel(tmp_path)(xs=xs, temperature=0)["frames"], first_outputs["frames"], 0)
    assert not (tmp_path / "model.onnx").exists()


def test_model_flag_stores_the_frame_rate_and_vocabularies(tmp_path):
    model_directory = ROOT / "tests/fixtures/model_v1"
    assert main(["export", str(tmp_path), "--model", str(model_directory)]) == 0
    inventory = json.loads((model_directory / "predictor.json").read_bytes())["inventory"]
    manifest, model = json.loads((tmp_path / "export.json").read_bytes()), pp.ExportedModel(tmp_path)
    for key in ("sample_rate", "hop_length"):
        assert manifest[key] == getattr(model, key) == inventory[key]
    assert [model.phone_ids[phone] for phone in inventory["phones"]] == list(range(len(inventory["phones"])))
    assert list(model.speaker_ids) == inventory["speakers"]


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--controls=pitch_shift", "pitch_shift .* pitch statistics"),
        ("--controls=speed", "'speed' is not a control"),
        ("--checkpoint=missing.pdz", "missing.pdz"),
        ("--model=model", "--config cannot be combined with --model"),
        ("--set=alpha=0", "alpha must be finite and above 0"),
        ("--set=min_frames=0.5", "min_frames must be an integer"),
        ("--set=durations=3", "not a control that can be a constant"),
        ("--set=temperature=1", "temperature must be 0, got 1"),
        ("--set=alpha=2 --set=alpha=3", "alpha twice"),
        ("--set=alpha=2 --controls=alpha", "alpha is in both controls and constants"),
        ("--name=../model", "without a directory"),
        ("--name=Export", "would conflict with export.json"),
        ("--fixed-tokens=9", "must be specified together"),
        ("--fixed-tokens=0 --fixed-frames=9", "fixed_tokens must be positive"),
        ("--fixed-tokens=2049 --fixed-frames=9", "fixed_tokens must be at most 2048"),
        ("--fixed-tokens=9 --fixed-frames=65001", "fixed_frames must be at most 65000"),
    ],
)
def test_invalid_flags_print_one_error_line_and_write_nothing(
    tmp_path, adaptor_flags, capsys, flags, message
):
    original_paths = set(tmp_path.iterdir())
    assert main(["export", str(tmp_path / "out"), *adaptor_flags, *flags.split()]) == 1
    (error_line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, error_line)
    assert set(tmp_path.iterdir()) == original_paths
