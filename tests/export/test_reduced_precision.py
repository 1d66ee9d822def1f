"""Tests that durations and timestamps stay exact when an ONNX file is converted to float16 or int8."""

import importlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from export.runtimes import OPENVINO_DEFAULT_PRECISION, assert_outputs_match, load_exported_model, run_dygraph
from helpers import ROOT, make_batch, make_small_adaptor

import paddle_predictor as pp
import paddle
from paddle.static import InputSpec

pytestmark = [pytest.mark.onnx, pytest.mark.xdist_group("export reduced precision")]

RNG = np.random.default_rng(0)
# The utterances are long enough that rounding alpha to float16 would move many token boundaries.
DURATION_CONTROLS = {
    "durations": RNG.integers(0, 60, (3, 700)),
    "alpha": [1.2345, 0.3, 1.7],
    "exact_frames": np.where(np.arange(700) % 50 == 2, 3, -1)[None],
    "min_frames": [0, 2, 1],
    "total_frames": [0, 0, 64_999],
}


class Float32Export(NamedTuple):
    directory: Path
    inputs: dict
    expected_outputs: list


def convert_to_float16(directory):
    """Convert `model.onnx` in place, as docs/export.md shows."""
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel, convert_float_to_float16

    path = directory / "model.onnx"
    float32_nodes = json.loads((directory / "export.json").read_bytes())["float32_nodes"]
    model = convert_float_to_float16(onnx.load(path), keep_io_types=True, node_block_list=float32_nodes)
    editor = OnnxModel(model)
    editor.topological_sort()
    editor.remove_cascaded_cast_nodes()
    editor.save_model_to_file(str(path))


def quantize_to_int8(directory):
    quantization = importlib.import_module("onnxruntime.quantization")
    path = directory / "model.onnx"
    quantization.quantize_dynamic(path, path, weight_type=quantization.QuantType.QUInt8)


@pytest.fixture(scope="module", params=["repeat", "gaussian", "prosody model"])
def float32_export(request, tmp_path_factory):
    paddle.seed(0)
    directory = tmp_path_factory.mktemp("float32_export")
    if request.param == "prosody model":
        layer = pp.load_model(ROOT / "tests/fixtures/model_v1")
        pp.export_model(layer, directory, onnx=True, controls=list(DURATION_CONTROLS))
        inputs = {"phones": RNG.integers(3, size=(3, 700)), "speaker": np.zeros(3, "int64")}
    else:
        layer = make_small_adaptor(length_regulator=request.param)
        pp.export_adaptor(directory, layer, onnx=True, controls=list(DURATION_CONTROLS))
        inputs = {"xs": make_batch([700] * 3, 8)[0]}
    inputs |= DURATION_CONTROLS
    return Float32Export(directory, inputs, run_dygraph(layer.inference, inputs))


def assert_exact_timing(model, float32_export, tolerance):
    """Assert exact durations and timestamps, and other floats within `tolerance`."""
    outputs = model(**float32_export.inputs)
    assert_outputs_match(outputs.values(), float32_export.expected_outputs, tolerance)
    if "timestamps" in outputs:
        expected_timestamps = float32_export.expected_outputs[model.outputs.index("timestamps")]
        assert_outputs_match([outputs["timestamps"]], [expected_timestamps], 1e-6)


@pytest.mark.parametrize(
    "convert_model, weight_type, tolerance",
    [(convert_to_float16, "FLOAT16", 0.01), (quantize_to_int8, "UINT8", 0.1)],
)
def test_converted_model_has_exact_timing(float32_export, convert_model, weight_type, tolerance, tmp_path):
    onnx = importlib.import_module("onnx")
    directory = shutil.copytree(float32_export.directory, tmp_path / "converted")
    convert_model(directory)
    weights = onnx.load(directory / "model.onnx").graph.initializer
    largest_weight = max(weights, key=lambda weight: np.prod(weight.dims))
    assert largest_weight.data_type == getattr(onnx.TensorProto, weight_type)
    assert_exact_timing(pp.ExportedModel(directory, onnx=True), float32_export, tolerance)


@pytest.mark.parametrize("float32_export", ["repeat"], indirect=True)
def test_float16_without_a_block_list_is_exact_for_a_representable_alpha(float32_export, tmp_path):
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    directory = shutil.copytree(float32_export.directory, tmp_path / "converted")
    path = directory / "model.onnx"
    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), path)
    outputs = pp.ExportedModel(directory, onnx=True)(xs=np.ones((1, 3, 8)), durations=[[9, 6, 5]], alpha=1.5)
    assert outputs["durations_out"].tolist() == [[14, 9, 7]]


@pytest.mark.openvino
def test_openvino_default_precision_has_exact_timing(float32_export):
    model = load_exported_model(float32_export.directory, OPENVINO_DEFAULT_PRECISION)
    assert_exact_timing(model, float32_export, 0.1)


def test_onnxruntime_loads_the_file_without_warnings(float32_export, capfd):
    importlib.import_module("onnxruntime").InferenceSession(str(float32_export.directory / "model.onnx"))
    assert capfd.readouterr().err == ""


def test_constant_shared_by_float32_and_float16_nodes_stays_exact(tmp_path):
    specs = [InputSpec([-1], "int64", "count"), InputSpec([-1], "float32", "x")]
    inputs = {"count": [1], "x": [1]}

    def call(count, x):
        return count.astype("float32") * 22051, x * 22051

    pp.export_layer(pp.LayerNorm(8), tmp_path, specs, [inputs], call=call, onnx=True)
    convert_to_float16(tmp_path)
    assert pp.ExportedModel(tmp_path, onnx=True)(**inputs)["output_0"] == [22051]
