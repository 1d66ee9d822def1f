"""Tests of duration arithmetic and Gaussian upsampling under every runtime, up to the frame limit."""

import importlib
from contextlib import nullcontext
from importlib.util import find_spec

import numpy as np
import pytest
import reference
from export.runtimes import (
    ALL_RUNTIMES,
    FLOAT32_RUNTIMES,
    ONNX_RUNTIMES,
    OPENVINO_DEFAULT_PRECISION,
    assert_outputs_match,
    load_exported_model,
    run_dygraph,
)
from helpers import assert_allclose, pad_rows, read_ljspeech_durations, to_tensor

import paddle_predictor as pp
from paddle_predictor._utils.expansion import use_fixed_frame_count
from paddle_predictor.config.units import MAX_GRAPH_FRAMES
from paddle_predictor.prosody.timing.durations import apply_duration_controls
import paddle
from paddle.static import InputSpec

pytestmark = pytest.mark.xdist_group("timing graphs")
FIXED_TOKEN_COUNT, FIXED_FRAME_COUNT = 12, 90


class TimingLayer(paddle.nn.Layer):
    """Returns durations (outputs 0-2), other exact results (3-6), and floating-point features (7-10)."""

    DURATION_OUTPUT_COUNT = 3
    EXACT_OUTPUT_COUNT = 7

    def __init__(self):
        super().__init__()
        self.regulator = pp.LengthRegulator(pad_value=-1)
        # OpenVINO keeps float32 for values that no matmul reads, which would hide precision errors.
        self.decoder = paddle.nn.Linear(2, 2)

    def forward(
        self,
        xs,
        ds,
        mask,
        alpha,
        exact_frames,
        min_frames,
        total_frames,
        fractional_ds,
        groups,
        group_totals,
        frame_values,
    ):
        controls = {
            "alpha": alpha,
            "exact_frames": exact_frames,
            "min_frames": min_frames,
            "total_frames": total_frames,
        }
        controlled = apply_duration_controls(ds, mask, controls)
        scaled = pp.scale_durations(ds, alpha)
        rounded = apply_duration_controls(fractional_ds, None, {})
        decoded = [self.decoder(self.regulator(xs, durations)) for durations in (controlled, scaled, rounded)]
        return [
            controlled,
            scaled,
            rounded,
            pp.fit_durations(ds, group_totals, groups=groups),
            pp.frame_to_token(controlled),
            pp.timestamps(controlled, 256, 22050),
            pp.timestamps(controlled, 256, 22050, groups=groups),
            pp.average_by_token(frame_values, ds),
            *decoded,
        ]


class GaussianLayer(paddle.nn.Layer):
    """Upsamples with a mask, without a mask, and with fractional durations."""

    def __init__(self):
        super().__init__()
        self.upsampling = pp.GaussianUpsampling()

    def forward(self, xs, ds, mask, fractional_ds):
        return [
            self.upsampling(xs, ds, None, ~mask),
            self.upsampling(xs, ds),
            self.upsampling(xs, fractional_ds),
        ]


def make_sample(duration_rows, alpha=None, total_frames=0, frame_count=None):
    """Return inputs for both layers. Few tokens are constrained, so that `total_frames` is reachable."""
    rng = np.random.default_rng(0)
    ds = pad_rows([np.array(row, "int64") for row in duration_rows])
    batch_size, token_count = ds.shape
    mask = np.arange(token_count) >= np.array([[len(row)] for row in duration_rows])
    alphas = rng.uniform(0.05, 1, ds.shape) if alpha is None else np.full(ds.shape, alpha)
    # A token of category 1 has `exact_frames`, one of category 2 has `min_frames`, and one of 3 has no group.
    categories = rng.integers(0, 12, ds.shape) * (ds > 1)
    categories[:, 0] = 0
    groups = np.where(mask | (categories == 3), -1, np.arange(token_count) * 3 // token_count)
    nonzero_token_counts = np.stack([((groups == group) & (ds > 0)).sum(1) for group in range(3)], 1)
    return {
        "xs": rng.standard_normal((*ds.shape, 2), "float32"),
        "ds": ds,
        "mask": mask,
        "alpha": alphas.astype("float32"),
        "exact_frames": np.where(categories == 1, 1, -1),
        "min_frames": np.where(categories == 2, 2, 0),
        "total_frames": np.full(batch_size, total_frames),
        "fractional_ds": (ds * alphas).astype("float32"),
        "groups": groups,
        "group_totals": np.where(
            nonzero_token_counts > 0, np.maximum(nonzero_token_counts, total_frames // 3), 0
        ),
        "frame_values": rng.standard_normal((batch_size, frame_count or ds.sum(1).max()), "float32"),
    }


def make_max_length_durations(seed):
    """Return realistic durations that sum to `MAX_GRAPH_FRAMES`. A third of them are a single frame."""
    end_frames = np.random.default_rng(seed).choice([1, 1, 0, 7, 12, 30], MAX_GRAPH_FRAMES).cumsum()
    return np.diff([0, *end_frames[end_frames < MAX_GRAPH_FRAMES], MAX_GRAPH_FRAMES])


TIMING_SAMPLES = {
    "short": make_sample([[9, 6, 5], [10]], 1.05),
    "alpha close to 1": make_sample([[600, 6, 5]], 1.001),
    "one token": make_sample([[3]], 0.2, 7),
    "largest float32 below 1": make_sample([[1] * MAX_GRAPH_FRAMES], 1 - 2**-24),
    "output at the limit": make_sample([[1, 2, 3] * 100], 108.33, MAX_GRAPH_FRAMES),
    "input at the limit": make_sample(
        [make_max_length_durations(1), make_max_length_durations(2)], None, 9_001
    ),
    "input and output at the limit": make_sample(
        [make_max_length_durations(3), [32_501, 32_499]], 0.9999, MAX_GRAPH_FRAMES - 1
    ),
    "most tokens at the minimum of one frame": make_sample([[1] * 30_000 + [35_000]], 0.5, 31_999),
}
GAUSSIAN_SAMPLES = {
    "more tokens in a window than frames in a block": make_sample([[1] * 32 + [0, 0, 1]], 1),
    "short tokens": make_sample([[1, 0, 1, 2] * 40, [1] * 70], 0.3),
    "zeros and padding": make_sample([[0, 0, 40, 3, 0, 0, 0, 2, 9], [5], [0, 7]], 0.5),
    "long": make_sample([make_max_length_durations(4)], 0.5),
}
FIXED_SAMPLES = {
    "padded": make_sample([[3, 0, 7, 1, 1, 9, 4, 2, 0, 0, 5, 6]], 1.3, frame_count=FIXED_FRAME_COUNT),
    "full": make_sample([[3, 0, 7, 1, 1, 9, 4, 2, 0, 0, 5, 6]], 0.4, FIXED_FRAME_COUNT, FIXED_FRAME_COUNT),
    "truncated": make_sample([[7] * FIXED_TOKEN_COUNT], 2.5, frame_count=FIXED_FRAME_COUNT),
}


class ExportedLayer:
    """A `TimingLayer` or `GaussianLayer`, exported once for all runtimes, with dynamic or static shapes."""

    def __init__(self, layer, directory, is_fixed):
        self.layer, self.directory, self.is_fixed = layer, directory, is_fixed
        self.models = {}
        inputs = self.select_inputs(FIXED_SAMPLES["padded"])
        specs = [self.make_input_spec(name, value) for name, value in inputs.items()]
        with self.make_frame_count_context():
            pp.export_layer(layer, directory, specs, [inputs], onnx=find_spec("paddle2onnx") is not None)

    def run_sample(self, runtime, sample):
        """Return the outputs of the graph under `runtime`, and those of dygraph."""
        inputs = self.select_inputs(sample)
        with self.make_frame_count_context():
            expected = run_dygraph(self.layer, inputs)
        if runtime not in self.models:
            self.models[runtime] = load_exported_model(self.directory, runtime)
        return list(self.models[runtime](**inputs).values()), expected

    def load_onnx_graph(self, **shape_inference_options):
        onnx = importlib.import_module("onnx")
        model = onnx.load(self.directory / "model.onnx")
        return onnx.shape_inference.infer_shapes(model, **shape_inference_options).graph

    def select_inputs(self, sample):
        if isinstance(self.layer, GaussianLayer):
            return {name: sample[name] for name in ("xs", "ds", "mask", "fractional_ds")}
        return sample

    def make_input_spec(self, name, value):
        dynamic_shape = [None if axis < 2 else size for axis, size in enumerate(value.shape)]
        return InputSpec(value.shape if self.is_fixed else dynamic_shape, value.dtype.name, name)

    def make_frame_count_context(self):
        return use_fixed_frame_count(FIXED_FRAME_COUNT) if self.is_fixed else nullcontext()


@pytest.fixture(scope="module")
def get_export(tmp_path_factory):
    """A function that returns the `ExportedLayer` of a layer class, and exports it on first use."""
    exports = {}

    def get_or_create_export(layer_class, is_fixed=False):
        if (layer_class, is_fixed) not in exports:
            directory = tmp_path_factory.mktemp("graph")
            exports[layer_class, is_fixed] = ExportedLayer(layer_class(), directory, is_fixed)
        return exports[layer_class, is_fixed]

    return get_or_create_export


def get_float_tolerance(runtime):
    # bfloat16, which is the default on some CPUs, has 8 significant bits.
    return 2**-5 if runtime == OPENVINO_DEFAULT_PRECISION else 1e-5


def assert_timing_outputs_match(actual, expected, runtime):
    exact_count = TimingLayer.EXACT_OUTPUT_COUNT
    assert_outputs_match(actual[:exact_count], expected[:exact_count], 2e-7)
    assert_outputs_match(actual[exact_count:], expected[exact_count:], get_float_tolerance(runtime))


@pytest.mark.parametrize("sample_name", TIMING_SAMPLES)
@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_durations_match_dygraph_exactly(get_export, runtime, sample_name):
    actual, expected = get_export(TimingLayer).run_sample(runtime, TIMING_SAMPLES[sample_name])
    for durations in expected[: TimingLayer.DURATION_OUTPUT_COUNT]:
        assert durations.sum(1).max() <= MAX_GRAPH_FRAMES
    assert_timing_outputs_match(actual, expected, runtime)


@pytest.mark.parametrize("runtime", FLOAT32_RUNTIMES)
def test_gaussian_upsampling_of_a_long_pause_matches_dygraph(get_export, runtime):
    # bfloat16 is excluded, because it cannot represent the square of a distance of 200 frames.
    sample = make_sample([[0, 0, 400, 3, 0, 90], [5]], 0.5)
    assert_outputs_match(*get_export(GaussianLayer).run_sample(runtime, sample), 1e-5)


@pytest.mark.parametrize("runtime", ONNX_RUNTIMES)
def test_gaussian_upsampling_of_zero_frames_matches_dygraph(get_export, runtime):
    assert_outputs_match(*get_export(GaussianLayer).run_sample(runtime, make_sample([[0, 0], [0]], 1)))


@pytest.mark.parametrize("sample_name", GAUSSIAN_SAMPLES)
@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_gaussian_upsampling_matches_dygraph(get_export, runtime, sample_name):
    actual, expected = get_export(GaussianLayer).run_sample(runtime, GAUSSIAN_SAMPLES[sample_name])
    # The last output uses fractional durations, which are only as precise as the runtime's floats.
    output_count = 2 if runtime == OPENVINO_DEFAULT_PRECISION else 3
    assert_outputs_match(actual[:output_count], expected[:output_count], get_float_tolerance(runtime))


@pytest.mark.data
def test_gaussian_upsampling_of_fast_speech_matches_dygraph(get_export, data_directory):
    ds = pp.scale_durations(pad_rows(read_ljspeech_durations(data_directory, "dev.txt")[:64]), 0.3).numpy()
    sample = make_sample([np.trim_zeros(row, "b") for row in ds], 1)
    assert_outputs_match(*get_export(GaussianLayer).run_sample("paddle.inference", sample), 1e-5)


@pytest.mark.onnx
@pytest.mark.parametrize("layer_class", [TimingLayer, GaussianLayer])
@pytest.mark.parametrize("is_fixed", [False, True])
def test_onnx_graph_has_no_float64(get_export, layer_class, is_fixed):
    onnx = importlib.import_module("onnx")
    graph = get_export(layer_class, is_fixed).load_onnx_graph()
    element_types = {value.type.tensor_type.elem_type for value in graph.value_info}
    assert onnx.TensorProto.INT64 in element_types
    assert onnx.TensorProto.DOUBLE not in element_types


@pytest.mark.parametrize("sample_name", FIXED_SAMPLES)
@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_fixed_shapes_match_dygraph(get_export, runtime, sample_name):
    sample = FIXED_SAMPLES[sample_name]
    actual, expected = get_export(TimingLayer, is_fixed=True).run_sample(runtime, sample)
    assert_timing_outputs_match(actual, expected, runtime)
    actual, expected = get_export(GaussianLayer, is_fixed=True).run_sample(runtime, sample)
    # Fractional durations, from which the last output is computed, are tested with dynamic shapes.
    assert_outputs_match(actual[:2], expected[:2], get_float_tolerance(runtime))


@pytest.mark.onnx
@pytest.mark.parametrize("layer_class", [TimingLayer, GaussianLayer])
def test_fixed_graph_has_static_shapes_no_scatter_and_no_integer_cumsum(get_export, layer_class):
    onnx = importlib.import_module("onnx")
    graph = get_export(layer_class, is_fixed=True).load_onnx_graph(data_prop=True)
    tensor_types = {value.name: value.type.tensor_type for value in [*graph.value_info, *graph.output]}
    for output in graph.output:
        assert all(dimension.dim_value > 0 for dimension in tensor_types[output.name].shape.dim), output.name
    for node in graph.node:
        assert not node.op_type.startswith("Scatter")
        assert node.op_type != "CumSum" or tensor_types[node.output[0]].elem_type == onnx.TensorProto.FLOAT


@pytest.mark.parametrize("frame_count", [4, 6, 9])
def test_fixed_frame_count_only_pads_or_truncates(frame_count):
    xs, ds = np.arange(1, 7, dtype="float32").reshape(1, 3, 2), [[2, 0, 4]]
    with use_fixed_frame_count(frame_count):
        assert pp.frame_to_token(to_tensor(ds)).tolist() == [[0, 0, 2, 2, 2, 2, -1, -1, -1][:frame_count]]
        assert pp.scale_durations(to_tensor(ds), 3).tolist() == [[6, 0, 12]]
        repeated = pp.LengthRegulator(pad_value=-1)(to_tensor(xs), to_tensor(ds))
        upsampled = pp.GaussianUpsampling()(to_tensor(xs), to_tensor(ds))
    assert repeated[0, :, 0].tolist() == [1, 1, 5, 5, 5, 5, -1, -1, -1][:frame_count]
    assert list(upsampled.shape) == [1, frame_count, 2]
    assert_allclose(upsampled[0, :6], reference.upsample_gaussian(xs[0], ds[0])[:frame_count], 1e-6)
