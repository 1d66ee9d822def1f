"""Tests of graphs whose shapes are all static."""

import importlib

import numpy as np
import pytest
from export.runtimes import (
    ALL_RUNTIMES,
    FLOAT32_RUNTIMES,
    SESSION_FACTORIES,
    assert_outputs_match,
    load_exported_model,
    run_dygraph,
)
from export.tensorrt_operators import SUPPORTED_TYPES
from helpers import ADAPTOR_VARIANTS, ROOT, make_batch, make_small_adaptor

import paddle_predictor as pp
from paddle_predictor.cli import main
import paddle

pytestmark = [pytest.mark.onnx, pytest.mark.xdist_group("export fixed shapes")]

FIXED_TOKENS, FIXED_FRAMES = 12, 150
DURATION_CONTROLS = {
    "alpha": 1.3,
    "exact_frames": [[-1, -1, 2, -1, -1, -1, -1]],
    "min_frames": 2,
    "total_frames": 61,
}
XS = make_batch([7], 8)[0]
NOISE = np.random.default_rng(0).standard_normal((1, 61, 5)).astype("float32")
STYLE_CONFIG = {
    "style_dim": 8,
    "style_reference_dim": 5,
    "style_conv_layers": 2,
    "duration_predictor_flows": 2,
}
# Each case is a pair of the adaptor's config, or None for a trained prosody model, and the extra inputs.
CASES = {
    "default": ({}, {**DURATION_CONTROLS, "pitch_shift": 2, "pitch_range": 0.5, "energy_scale": 1.2}),
    "paper": (ADAPTOR_VARIANTS["paper"], {**DURATION_CONTROLS, "pitch_shift": [[0, 1, 2, 3, 2, 1, 0]]}),
    "teacher-forced": (
        ADAPTOR_VARIANTS["voicing head"],
        {"durations": np.array([[9, 0, 9, 9, 9, 9, 16]]), "pitch": NOISE[:, :7, 0], "energy": NOISE[:, :, 1]},
    ),
    "gaussian": (ADAPTOR_VARIANTS["gaussian, conditioned"], {"alpha": 1.3, "condition": NOISE[:, 0, :3]}),
    "style, stochastic": (
        {"style": "tokens", "duration_predictor_type": "stochastic", **STYLE_CONFIG},
        {"reference": NOISE, "temperature": 0},
    ),
    "vae": ({"style": "vae", **STYLE_CONFIG}, {"temperature": 0}),
    "prosody model": (None, {**DURATION_CONTROLS, "pitch_shift": 2}),
}


class FixedExport:
    """One of `CASES`, exported to `directory`, with its `layer` and a complete set of `inputs`."""

    def __init__(self, case_name, directory):
        paddle.seed(0)
        config, extra_inputs = CASES[case_name]
        options = {"onnx": True, "fixed_tokens": FIXED_TOKENS, "fixed_frames": FIXED_FRAMES}
        controls = [name for name in extra_inputs if name != "condition"]
        self.directory = directory
        if config is None:
            self.layer = pp.load_model(ROOT / "tests/fixtures/model_v1")
            pp.export_model(self.layer, directory, controls=controls, **options)
            phones = np.array([[0, 1, 2, 1, 0, 2, 1]])
            self.inputs = {"phones": phones, "speaker": np.array([1]), **extra_inputs}
        else:
            self.layer = make_small_adaptor(**config)
            pp.export_adaptor(directory, self.layer, controls=controls, **options)
            self.inputs = {"xs": XS, **extra_inputs}

    def load_onnx_graph(self):
        onnx = importlib.import_module("onnx")
        model = onnx.load(self.directory / "model.onnx")
        onnx.checker.check_model(model, full_check=True)
        return model.graph


def get_tensor_types(graph):
    """Return the element type and shape of each value in an ONNX graph, by name."""
    onnx = importlib.import_module("onnx")
    types = {value.name: value.type for value in [*graph.input, *graph.value_info, *graph.output]}
    for tensor in graph.initializer:
        types[tensor.name] = onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    return {name: value_type.tensor_type for name, value_type in types.items()}


@pytest.fixture(scope="module", params=CASES)
def fixed_export(request, tmp_path_factory):
    return FixedExport(request.param, tmp_path_factory.mktemp("fixed_export"))


@pytest.mark.parametrize("runtime", FLOAT32_RUNTIMES)
def test_shorter_utterance_is_padded_and_trimmed_to_match_dygraph(fixed_export, runtime):
    outputs = load_exported_model(fixed_export.directory, runtime)(**fixed_export.inputs)
    assert_outputs_match(outputs.values(), run_dygraph(fixed_export.layer.inference, fixed_export.inputs))


@pytest.mark.parametrize("fixed_export", ["style, stochastic", "vae"], indirect=True)
@pytest.mark.parametrize("runtime", FLOAT32_RUNTIMES)
def test_random_sampling_is_not_folded_into_constants(fixed_export, runtime):
    model = load_exported_model(fixed_export.directory, runtime)
    inputs = {**fixed_export.inputs, "temperature": 0.6}
    distinct_outputs = {model(**inputs)["frames"].tobytes() for _ in range(8)}
    assert len(distinct_outputs) > 1


def test_every_onnx_value_has_a_static_shape(fixed_export):
    graph = fixed_export.load_onnx_graph()
    tensor_types = get_tensor_types(graph)
    for node in graph.node:
        for name in filter(None, [*node.input, *node.output]):
            assert tensor_types[name].HasField("shape"), node
            assert all(dimension.HasField("dim_value") for dimension in tensor_types[name].shape.dim), node


def test_large_initializers_are_not_duplicated(fixed_export):
    initializers = fixed_export.load_onnx_graph().initializer
    contents = [tensor.raw_data for tensor in initializers if len(tensor.raw_data) > 1000]
    assert contents
    assert len(set(contents)) == len(contents)


def test_tensorrt_supports_every_operator_and_type(fixed_export):
    graph = fixed_export.load_onnx_graph()
    tensor_types = get_tensor_types(graph)
    get_type_name = importlib.import_module("onnx").TensorProto.DataType.Name
    unsupported = set()
    for node in graph.node:
        # The other inputs have the same type, or are indices.
        value_names = [node.output[0]] if node.op_type in ("Where", "RandomNormal") else [node.input[0]]
        if node.op_type == "Cast":
            value_names.append(node.output[0])
        for name in value_names:
            type_name = get_type_name(tensor_types[name].elem_type)
            if type_name not in SUPPORTED_TYPES.get(node.op_type, ()):
                unsupported.add((node.op_type, type_name))
    assert not unsupported


def test_stochastic_durations_with_one_fixed_token_match_dygraph(tmp_path):
    adaptor = make_small_adaptor(duration_predictor_type="stochastic", duration_predictor_flows=1)
    pp.export_adaptor(
        tmp_path, adaptor, constants={"min_frames": 1}, fixed_tokens=1, fixed_frames=FIXED_FRAMES
    )
    inputs = {"xs": XS[:, :1], "temperature": 0}
    expected = run_dygraph(adaptor.inference, {**inputs, "min_frames": 1})
    assert_outputs_match(pp.ExportedModel(tmp_path)(**inputs).values(), expected)


@pytest.fixture(scope="module")
def long_export_directory(tmp_path_factory):
    """An export for 4 tokens and 4,000 frames that takes durations as an input."""
    directory = tmp_path_factory.mktemp("long_export")
    config_path = directory / "config.yaml"
    config_path.write_text("adim: 8")
    flags = ["--onnx", "--controls=durations,total_frames", "--fixed-tokens=4", "--fixed-frames=4000"]
    assert main(["export", str(directory), f"--config={config_path}", *flags]) == 0
    return directory


@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_utterance_of_exactly_the_fixed_sizes_has_exact_token_boundaries(long_export_directory, runtime):
    model = load_exported_model(long_export_directory, runtime)
    outputs = model(xs=XS[:, :4], durations=[[601, 333, 1, 1065]], alpha=2)
    assert outputs["durations_out"].tolist() == [[1202, 666, 2, 2130]]
    assert outputs["frames"].shape == (1, 4000, 8)
    boundaries = np.flatnonzero(np.diff(outputs["frames"][0], axis=0).any(1)) + 1
    assert boundaries.tolist() == [1202, 1868, 1870]


@pytest.mark.parametrize("runtime", FLOAT32_RUNTIMES)
def test_raw_graph_truncates_frames_and_reports_the_true_length(long_export_directory, runtime):
    inputs = {
        "xs": XS[:, :4].copy(),
        "x_masks": np.zeros((1, 4), bool),
        "alpha": np.ones((1, 4), "float32"),
        "durations": np.full((1, 4), 1500),
        "total_frames": np.zeros(1, "int64"),
    }
    frames, frame_lengths, *_ = SESSION_FACTORIES[runtime](long_export_directory)(inputs)
    assert frames.shape == (1, 4000, 8)
    assert frame_lengths.tolist() == [6000]


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({"xs": XS[:, :2], "durations": [[4000, 1]]}, "4001 frames, but .* fixed_frames=4000"),
        ({"xs": XS[:, :5], "durations": [[1] * 5]}, "5 tokens, but .* fixed_tokens=4"),
        ({"xs": XS[[0, 0], :2], "durations": [[1, 1]] * 2}, r"xs must have shape \(1, "),
    ],
)
def test_input_larger_than_the_fixed_sizes_raises(long_export_directory, inputs, message):
    with pytest.raises(ValueError, match=message):
        pp.ExportedModel(long_export_directory, onnx=True)(**inputs)
