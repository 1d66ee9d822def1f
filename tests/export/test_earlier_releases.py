"""Tests that exports from earlier releases still load and produce the outputs of those releases.

Version 0.1 wrote `fixtures/export_v1`, and version 0.3.0 wrote `fixtures/export_v2`, both on Paddle 2.6.2,
whose format Paddle 3 also reads. The JSON file beside each directory has inputs and that release's outputs.
"""

import json
import shutil

import numpy as np
import pytest
from export.runtimes import with_and_without_onnx
from export.scaling_graphs import make_scaling_spec, measure_factor
from helpers import ROOT, assert_allclose

import paddle_predictor as pp
from paddle_predictor.export.exporter import export_graphs

EXPORT_V1 = ROOT / "tests/fixtures/export_v1"
EXPORT_V2 = ROOT / "tests/fixtures/export_v2"
# An adaptor with dynamic shapes, an adaptor with static shapes and a constant, and a trained prosody model.
EXPORT_V2_GRAPHS = ["model", "fixed", "fitted"]


def read_recorded_results(directory):
    return json.loads(directory.with_suffix(".json").read_bytes())


def assert_recorded_outputs(outputs, expected_outputs):
    assert list(outputs) == list(expected_outputs)
    for name, expected in expected_outputs.items():
        assert_allclose(outputs[name], expected)


@with_and_without_onnx
def test_version_0_1_export_produces_the_recorded_outputs(onnx):
    recorded, model = read_recorded_results(EXPORT_V1), pp.ExportedModel(EXPORT_V1, onnx=onnx)
    for inputs in (recorded["inputs"], {"xs": recorded["inputs"]["xs"]}):
        assert_recorded_outputs(model(**inputs), recorded["outputs"])


@with_and_without_onnx
@pytest.mark.parametrize("name", EXPORT_V2_GRAPHS)
def test_version_0_3_export_produces_the_recorded_outputs(name, onnx):
    recorded = read_recorded_results(EXPORT_V2)[name]
    model = pp.ExportedModel(EXPORT_V2, onnx=onnx, name=name)
    assert_recorded_outputs(model(**recorded["inputs"]), recorded["outputs"])


@pytest.mark.parametrize(
    "name, changed_inputs, message",
    [
        ("model", {"pitch_hz": [[180, 0, 240]]}, "pitch_hz must be finite and above 0"),
        ("fixed", {"durations": [[4, 4, 4]]}, "18 frames, but the graph was exported with fixed_frames=12"),
        ("fixed", {"alpha": 1}, "exported with the constant alpha=1.5"),
        ("fitted", {"speaker": 2}, r"speaker must be an integer id in \[0, 2\)"),
    ],
)
def test_version_0_3_export_enforces_its_stored_limits(name, changed_inputs, message):
    inputs = read_recorded_results(EXPORT_V2)[name]["inputs"] | changed_inputs
    with pytest.raises((ValueError, TypeError), match=message):
        pp.ExportedModel(EXPORT_V2, name=name)(**inputs)


def test_graphs_can_be_added_to_and_replaced_in_a_version_0_1_export(tmp_path):
    directory = shutil.copytree(EXPORT_V1, tmp_path / "out")
    export_graphs(directory, [make_scaling_spec("a", 2)])
    assert pp.ExportedModel(directory, name="model")(xs=np.ones((1, 3, 4)))["durations"].shape == (1, 3)
    export_graphs(directory, [make_scaling_spec("model", 3)])
    assert measure_factor(pp.ExportedModel(directory, name="model")) == 3
    assert not (directory / "model.onnx").exists()


def test_adding_a_graph_to_a_version_0_3_export_preserves_its_metadata(tmp_path):
    directory = shutil.copytree(EXPORT_V2, tmp_path / "out")
    original_manifest = json.loads((directory / "export.json").read_bytes())
    del original_manifest["paddle_predictor_files"]
    other_graphs = original_manifest.pop("other_graphs")
    export_graphs(directory, [make_scaling_spec("a", 2)])
    manifest = json.loads((directory / "export.json").read_bytes())
    assert manifest["other_graphs"] == [original_manifest, *other_graphs]


def test_missing_program_file_raises(tmp_path):
    directory = shutil.copytree(EXPORT_V1, tmp_path / "out")
    (directory / "model.pdmodel").unlink()
    with pytest.raises(FileNotFoundError, match="model.pdmodel"):
        pp.ExportedModel(directory)
