"""Tests that an export keeps a graph only if it matches dygraph."""

from pathlib import Path

import numpy as np
import pytest
from export.scaling_graphs import read_files
from helpers import make_batch, make_small_adaptor, run_on_mock_device

import paddle_predictor as pp
from paddle_predictor.export.controlled_graph import build_controlled_graph
from paddle_predictor.export.to_onnx import convert_in_subprocess
import paddle
from paddle.static import InputSpec

INPUT_SPECS = [InputSpec([-1, -1, 8], name="x")]


def make_samples(count=8):
    return [{"x": make_batch([4 + index], 8, seed=index)[0]} for index in range(count)]


def export_with_mismatch(directory, dygraph_function, static_function, samples):
    """Export a function that computes `dygraph_function` in dygraph and `static_function` in the graph."""

    def call(x):
        return dygraph_function(x) if paddle.in_dynamic_mode() else static_function(x)

    return pp.export_layer(pp.LayerNorm(8), directory, INPUT_SPECS, samples, call=call)


def is_last_sample(x):
    """Return 1.0 for the last of eight samples, and 0.0 for the others."""
    return (paddle.shape(x)[1] == 11).astype("float32")


# Each case is a pair of the dygraph function and the incorrect static function.
MISMATCHES = {
    "one sample of eight": (lambda x: x * 2, lambda x: x * (2 + is_last_sample(x))),
    "shape": (lambda x: x * 2, lambda x: x[:, :10] * 2),
    "small values": (lambda x: x * 1e-5, lambda x: x * 1.5e-5),
    "large integer off by one": (
        lambda x: (x > 0).astype("int64") + 5000,
        lambda x: (x > 0).astype("int64") + 5001,
    ),
    "output with infinities": (
        lambda x: x / (x > 0).astype("float32"),
        lambda x: 2 * x / (x > 0).astype("float32"),
    ),
    "NaN": (lambda x: x.abs().sqrt(), lambda x: x.sqrt()),
    "rounding far from a tie": (
        lambda x: (x * 9).floor(),
        lambda x: (x * 9 + 0.05 * is_last_sample(x)).floor(),
    ),
}


@pytest.mark.parametrize("mismatch", MISMATCHES)
def test_mismatching_graph_raises_and_writes_nothing(tmp_path, mismatch):
    with pytest.raises(RuntimeError, match="differs from dygraph under paddle.inference: output_0 of sample"):
        export_with_mismatch(tmp_path / "out", *MISMATCHES[mismatch], make_samples())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "mismatch, message",
    [
        ("shape", r"sample 7 has shape \(1, 10, 8\), expected \(1, 11, 8\)"),
        ("large integer off by one", "sample 0 has an absolute error of 1, expected at most 0"),
    ],
)
def test_mismatch_error_states_actual_and_expected_values(tmp_path, mismatch, message):
    with pytest.raises(RuntimeError, match=message):
        export_with_mismatch(tmp_path, *MISMATCHES[mismatch], make_samples())


def test_mismatching_graph_keeps_the_previous_export(tmp_path):
    pp.export_layer(pp.LayerNorm(8), tmp_path, INPUT_SPECS, make_samples(1))
    original_files = read_files(tmp_path)
    with pytest.raises(RuntimeError, match="differs from dygraph"):
        export_with_mismatch(tmp_path, lambda x: x * 2, lambda x: x * 3, make_samples(1))
    assert read_files(tmp_path) == original_files


def test_rounding_tie_is_accepted_and_reported(tmp_path):
    samples = make_samples(3)
    samples[1]["x"][0, :2, 0] = [1, 2]
    report = export_with_mismatch(tmp_path, lambda x: x.floor(), lambda x: (x - 2e-7).floor(), samples)
    assert report.ties == {"paddle.inference": [1]}
    assert report.differences == {"paddle.inference": 0}


class FlooredEmbedding(paddle.nn.Layer):
    """Rounds an embedding down. A static graph subtracts 2e-7 first."""

    def __init__(self):
        super().__init__()
        self.embedding = paddle.nn.Embedding(2, 1)
        self.embedding.weight.set_value(np.array([[0.5], [1]], "float32"))

    def forward(self, ids):
        return (self.embedding(ids) - (0 if paddle.in_dynamic_mode() else 2e-7)).floor()


def test_rounding_tie_in_a_sublayer_output_is_detected_and_hooks_are_removed(tmp_path):
    layer, samples = FlooredEmbedding(), [{"ids": np.array([0])}, {"ids": np.array([0, 1])}]
    report = pp.export_layer(layer, tmp_path, [InputSpec([-1], "int64", "ids")], samples)
    assert report.ties == {"paddle.inference": [1]}
    # A remaining noise hook would round half of these calls down to 0.
    assert all(layer(paddle.to_tensor([1])).item() == 1 for _ in range(20))


def test_rounding_tie_in_a_sublayer_input_is_detected(tmp_path):
    embedding = pp.QuantizedEmbedding(2, 0, 2, 2)

    def call(ids):
        return embedding(ids.astype("float32") - (0 if paddle.in_dynamic_mode() else 2e-7))

    specs = [InputSpec([-1, -1], "int64", "ids")]
    report = pp.export_layer(paddle.nn.Sequential(embedding), tmp_path, specs, [{"ids": [[1]]}], call=call)
    assert report.ties == {"paddle.inference": [0]}


def test_sample_dimensions_are_below_at_and_above_each_channel_count():
    adaptor = make_small_adaptor()
    specs = [InputSpec([-1, -1, 8], name="xs"), InputSpec([-1, -1], "bool", "x_masks")]
    spec = build_controlled_graph(
        adaptor, adaptor.config, adaptor.inference, specs, controls=["total_frames"]
    )
    shapes = [sample["x_masks"].shape for sample in spec.samples]
    batch_sizes, token_counts = zip(*(shape for shape in shapes if min(shape) > 1))
    for sizes in (batch_sizes, token_counts):
        assert min(sizes) < 8
        assert {8, 9, 16, 17} <= set(sizes)


@pytest.mark.onnx
def test_unsupported_onnx_operator_raises_instead_of_aborting(tmp_path, monkeypatch):
    monkeypatch.setattr("paddle_predictor.export.exporter.convert_in_subprocess", convert_in_subprocess)
    layer = pp.LayerNorm(8)
    with pytest.raises(RuntimeError, match="paddle2onnx could not convert the graph"):
        pp.export_layer(
            layer,
            tmp_path / "out",
            INPUT_SPECS,
            make_samples(1),
            call=lambda x: layer(x).digamma(),
            onnx=True,
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.onnx
def test_integer_floor_division_is_exact_in_onnx(tmp_path):
    specs = [InputSpec([-1], "int64", name) for name in "ab"]
    sample = {"a": np.array([2**40 + 1, 7]), "b": np.array([3, 2])}
    pp.export_layer(pp.LayerNorm(8), tmp_path, specs, [sample], call=lambda a, b: a // b, onnx=True)
    outputs = pp.ExportedModel(tmp_path, onnx=True)(a=[2**40 + 1, -7], b=[1, 2])
    assert outputs["output_0"].tolist() == [2**40 + 1, -4]


@pytest.mark.parametrize(
    "specs, samples, message",
    [
        (INPUT_SPECS, [], "at least one"),
        (INPUT_SPECS, [{"y": np.ones(1)}], r"samples\[0\] must have the keys \['x'\], got \['y'\]"),
        ([InputSpec([-1])], [{"x": np.ones(1)}], r"specs\[0\] must have a name"),
    ],
)
def test_invalid_specs_or_samples_raise(tmp_path, specs, samples, message):
    with pytest.raises(ValueError, match=message):
        pp.export_layer(pp.LayerNorm(8), tmp_path, specs, samples)


@pytest.mark.parametrize("pitch_level", ["token", "frame"])
def test_model_that_predicts_no_frames_raises(tmp_path, pitch_level):
    adaptor = make_small_adaptor(pitch_level=pitch_level)
    adaptor.duration_predictor.linear.bias.set_value(np.full(1, -9, "float32"))
    with pytest.raises(ValueError, match="predicts no frames"):
        pp.export_adaptor(tmp_path, adaptor, controls=["total_frames"])


def test_export_restores_the_training_mode_of_each_sublayer(tmp_path):
    adaptor = make_small_adaptor()
    adaptor.train()
    adaptor.pitch_predictor.eval()
    pp.export_adaptor(tmp_path, adaptor)
    assert adaptor.training
    assert adaptor.energy_predictor.training
    assert not adaptor.pitch_predictor.training


@pytest.mark.device
def test_reference_outputs_are_computed_on_the_cpu(tmp_path):
    assert "exported" in run_on_mock_device(Path(__file__).with_name("export_on_mock_device.py"), tmp_path)
