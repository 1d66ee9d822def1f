"""Tests that every layer can be saved with plain `paddle.jit.save`, and runs at any batch size and length."""

import importlib

import numpy as np
import pytest
import reference
from export.runtimes import (
    FLOAT32_RUNTIMES,
    SESSION_FACTORIES,
    assert_outputs_match,
    create_openvino_session,
    load_exported_model,
)
from helpers import assert_allclose, make_batch, make_small_adaptor, perturb_parameters, to_tensor

import paddle_predictor as pp
from paddle_predictor._utils import validation
from paddle_predictor.export.to_onnx import convert_to_onnx
import paddle
from paddle.static import InputSpec

pytestmark = pytest.mark.xdist_group("export layers")


class FunctionLayer(paddle.nn.Layer):
    """Wraps a function of two or three tensors. Any `layer` is passed as its first argument."""

    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, first, second, third=None):
        inputs = (first, second) if third is None else (first, second, third)
        return self.function(*inputs) if self.layer is None else self.function(self.layer, *inputs)


def infer_durations(layer, xs, mask):
    return layer.inference(xs, mask)


def infer_adaptor(layer, xs, mask, alpha):
    return list(layer.inference(xs, mask, alpha))


def run_teacher_forced(layer, xs, ds, values):
    return list(layer(xs, ds, values, values)[:5])


def regulate_length(layer, xs, ds):
    return layer(xs, ds, 1.27, True)


def fill_padding(xs, mask):
    return pp.masked_fill(xs, mask.unsqueeze(2), -np.inf)


def run_timing_functions(ds, alpha, total_frames):
    scaled = pp.scale_durations(ds, alpha)
    fitted = pp.fit_durations(ds, total_frames)
    return [scaled, fitted, pp.timestamps(scaled, 300, 24000), pp.frame_to_token(ds)]


def encode_style(layer, xs, mask):
    return list(layer(xs, mask))


def run_flow_in_both_directions(layer, xs, mask, ds):
    channels_first, valid_mask = xs.transpose([0, 2, 1]), (~mask).astype("float32").unsqueeze(1)
    noise, durations = channels_first[:, :2] * 3, (ds.unsqueeze(1) + 1).astype("float32")
    return [
        layer(channels_first, valid_mask, durations, noise=noise),
        layer(channels_first, valid_mask, inverse=True, noise=noise),
    ]


def expand_and_average(layer, xs, ds):
    return pp.average_by_token(layer(xs, ds), ds)


INPUT_TYPES = {
    "xs": ([-1, -1, 8], "float32"),
    "nan_padded": ([-1, -1, 8], "float32"),
    "mask": ([-1, -1], "bool"),
    "ds": ([-1, -1], "int64"),
    "values": ([-1, -1], "float32"),
    "alpha": ([1], "float32"),
    "total_frames": ([-1], "int64"),
}
# Each case is a pair of the layer's factory and the names of its inputs.
LAYERS = {
    "duration": (lambda: pp.DurationPredictor(8, 2, 16), "nan_padded mask"),
    "duration, no mask": (lambda: pp.DurationPredictor(8, 2, 16), "xs"),
    "inference": (lambda: FunctionLayer(infer_durations, pp.DurationPredictor(8, 2, 16)), "nan_padded mask"),
    "variance": (lambda: pp.VariancePredictor(8, 2, 16, 5), "nan_padded mask"),
    "loss": (lambda: pp.DurationPredictorLoss(reduction="none"), "values ds"),
    "regulator": (lambda: pp.LengthRegulator(-1), "nan_padded ds"),
    "regulator, alpha input": (pp.LengthRegulator, "nan_padded ds alpha"),
    "regulator, inference": (lambda: FunctionLayer(regulate_length, pp.LengthRegulator()), "nan_padded ds"),
    "gaussian": (pp.GaussianUpsampling, "xs ds"),
    "layer norm": (lambda: pp.LayerNorm(8), "xs"),
    "masked_fill": (lambda: FunctionLayer(fill_padding), "nan_padded mask"),
    "quantized embedding": (lambda: pp.QuantizedEmbedding(4, 0.1, 2, 8, "log"), "values"),
    "timing": (lambda: FunctionLayer(run_timing_functions), "ds alpha total_frames"),
    "style tokens": (lambda: pp.StyleEncoder(8, 3, 8, 2, 2, (4, 4), gru_units=4), "nan_padded mask"),
    "vae": (
        lambda: FunctionLayer(encode_style, pp.ProsodyVAE(8, 2, conv_layers=1, conv_chans_list=[2])),
        "nan_padded mask",
    ),
    "stochastic": (
        lambda: FunctionLayer(run_flow_in_both_directions, pp.StochasticDurationPredictor(8, flows=2)),
        "xs mask ds",
    ),
    "average": (lambda: FunctionLayer(expand_and_average, pp.LengthRegulator()), "xs ds"),
    "adaptor": (lambda: FunctionLayer(infer_adaptor, make_small_adaptor()), "nan_padded mask alpha"),
    "adaptor, teacher-forced": (
        lambda: FunctionLayer(run_teacher_forced, make_small_adaptor()),
        "xs ds values",
    ),
}
# The batch sizes and token counts are below, at and above the layers' channel counts, 8 and 16.
BATCH_LENGTHS = [[5], [50, 9, 31], [2, 17], [7, 3, 7, 5], [8] * 8, [16, 4], [3] * 16, [2] * 17]
# For each case that predicts integer durations, the index of that output.
PREDICTED_DURATION_INDICES = {"inference": 0, "adaptor": 2}


def make_sample(lengths, input_names):
    nan_padded, mask = make_batch(lengths, 8, seed=len(lengths))
    rng = np.random.default_rng(0)
    ds = rng.integers(0, 7, mask.shape) * ~mask
    inputs = {
        "xs": np.nan_to_num(nan_padded, nan=0.5),
        "nan_padded": nan_padded,
        "mask": mask,
        "ds": ds,
        "values": rng.standard_normal(mask.shape, "float32"),
        "alpha": np.array([0.3 + 0.41 * (len(lengths) % 5)], "float32"),
        "total_frames": np.array(lengths) * 3 * ds.any(1),
    }
    return {name: inputs[name] for name in input_names}


def make_input_specs(input_names):
    return [InputSpec(*INPUT_TYPES[name], name) for name in input_names]


def run_samples(function, samples):
    """Return the list of outputs for each sample."""
    results = [function(*map(to_tensor, sample.values())) for sample in samples]
    return [list(result) if isinstance(result, (list, tuple)) else [result] for result in results]


class SavedLayer:
    """One of `LAYERS`, saved to `directory`, with samples and their dygraph outputs from before the save."""

    def __init__(self, name, directory):
        paddle.seed(0)
        create_layer, input_names = LAYERS[name][0], LAYERS[name][1].split()
        self.name, self.directory = name, directory
        layer = perturb_parameters(create_layer())
        if paddle.__version__.startswith("3.0"):
            # `paddle.inference` 3.0 cannot load a graph without weights. `export_layer` adds one too.
            layer.unused = layer.create_parameter([1])
        self.samples = [make_sample(lengths, input_names) for lengths in BATCH_LENGTHS]
        self.expected_outputs = run_samples(layer, self.samples)
        # Without `full_graph`, Paddle 3 would run the layers in dygraph.
        self.static_layer = paddle.jit.to_static(layer, make_input_specs(input_names), full_graph=True)
        paddle.jit.save(self.static_layer, str(directory / "model"))

    def assert_matches_dygraph(self, outputs_per_sample, tolerance=1e-4):
        """Compare the outputs for the first samples with those of dygraph."""
        for actual, expected in zip(outputs_per_sample, self.expected_outputs):
            assert_outputs_match(actual, expected, tolerance)

    def ensure_onnx_file(self):
        path = self.directory / "model.onnx"
        if not path.exists():
            convert_to_onnx(self.directory, [])
        return path


@pytest.fixture(scope="module", params=LAYERS)
def saved_layer(request, tmp_path_factory):
    return SavedLayer(request.param, tmp_path_factory.mktemp("layer"))


def test_to_static_matches_dygraph_without_falling_back_to_it(saved_layer, monkeypatch):
    dynamic_mode_flags, is_tensor = [], validation.is_tensor

    def record_mode(value):
        dynamic_mode_flags.append(paddle.in_dynamic_mode())
        return is_tensor(value)

    monkeypatch.setattr(validation, "is_tensor", record_mode)
    saved_layer.assert_matches_dygraph(run_samples(saved_layer.static_layer, saved_layer.samples[:2]))
    assert not any(dynamic_mode_flags)


def test_jit_load_matches_dygraph(saved_layer):
    loaded_layer = paddle.jit.load(str(saved_layer.directory / "model"))
    saved_layer.assert_matches_dygraph(run_samples(loaded_layer, saved_layer.samples[:2]))


@pytest.mark.parametrize("runtime", FLOAT32_RUNTIMES)
def test_runtime_matches_dygraph(saved_layer, runtime):
    if runtime != "paddle.inference":
        saved_layer.ensure_onnx_file()
    session = SESSION_FACTORIES[runtime](saved_layer.directory)
    saved_layer.assert_matches_dygraph(map(session, saved_layer.samples))


@pytest.mark.onnx
@pytest.mark.openvino
def test_openvino_default_precision_is_close_to_dygraph(saved_layer):
    """The default is bfloat16 on some CPUs. Input durations must stay exact, and predicted ones close."""
    saved_layer.ensure_onnx_file()
    session = create_openvino_session(saved_layer.directory, precision=None)
    samples = saved_layer.samples[:3]
    index = PREDICTED_DURATION_INDICES.get(saved_layer.name)
    if index is None:
        saved_layer.assert_matches_dygraph(map(session, samples), 0.05)
    else:
        for sample, expected in zip(samples, saved_layer.expected_outputs):
            np.testing.assert_allclose(session(sample)[index], expected[index], atol=2, rtol=0.05)


@pytest.mark.onnx
def test_onnx_graph_has_no_control_flow_and_no_float64(saved_layer):
    onnx = importlib.import_module("onnx")
    graph = onnx.load(saved_layer.ensure_onnx_file()).graph
    assert not {node.op_type for node in graph.node} & {"Loop", "Scan", "If"}
    assert onnx.TensorProto.DOUBLE not in {value.type.tensor_type.elem_type for value in graph.value_info}


@pytest.mark.parametrize("full_graph", [False, True])
def test_to_static_gradient_matches_dygraph(full_graph):
    layer = perturb_parameters(pp.VariancePredictor(8, 2, 16))
    xs, mask = map(to_tensor, make_batch([50, 9], 8))
    layer(xs, mask).sum().backward()
    expected = layer.conv[0][0].weight.grad.numpy()
    layer.clear_gradients()
    layer.train()
    for block in layer.conv:
        dropout = block[3]
        dropout.p = 0.0
    paddle.jit.to_static(layer, full_graph=full_graph)(xs, mask).sum().backward()
    assert_allclose(layer.conv[0][0].weight.grad, expected)


def test_layer_still_uses_the_fast_path_after_jit_save(tmp_path, monkeypatch):
    layer = perturb_parameters(pp.DurationPredictor(8, 2, 96))
    xs, _ = make_batch([50], 8)
    paddle.jit.save(layer, str(tmp_path / "model"), [InputSpec([-1, -1, 8])])
    monkeypatch.setattr(paddle.nn.functional.conv, "_conv_nd", None)
    monkeypatch.setattr(paddle.nn.functional, "conv1d", None)
    assert_allclose(layer(to_tensor(xs))[0], reference.run_predictor(reference.get_weights(layer), xs[0]))


@pytest.mark.parametrize("runtime", FLOAT32_RUNTIMES)
def test_exported_length_regulator_handles_negative_and_zero_durations(tmp_path, runtime):
    input_names = ["xs", "ds"]
    specs, samples = make_input_specs(input_names), [make_sample([4], input_names)]
    pp.export_layer(pp.LengthRegulator(), tmp_path, specs, samples, onnx=runtime != "paddle.inference")
    xs, _ = make_batch([3], 8)
    model = load_exported_model(tmp_path, runtime)
    np.testing.assert_array_equal(
        model(xs=xs, ds=[[3, -1, 2]])["output_0"], reference.expand(xs, [[3, 0, 2]])
    )
    assert model(xs=xs, ds=[[0, 0, 0]])["output_0"].shape == (1, 0, 8)
