"""The runtimes under which exported graphs are tested, and helpers to compare their outputs with dygraph."""

import importlib
from functools import partial
from unittest import mock

import numpy as np
import pytest

import paddle_predictor as pp
from paddle_predictor.export.sessions import create_onnx_session, create_paddle_session
import paddle


def create_openvino_session(directory, name="model", threads=1, precision="f32"):
    """Load an ONNX file into OpenVINO. `precision=None` selects its default, which depends on the CPU."""
    config = {"INFERENCE_NUM_THREADS": threads}
    if precision:
        config["INFERENCE_PRECISION_HINT"] = precision
    core = importlib.import_module("openvino").Core()
    compiled_model = core.compile_model(str(directory / f"{name}.onnx"), "CPU", config)
    input_names = {input_name for port in compiled_model.inputs for input_name in port.names}

    def run_session(inputs):
        return list(compiled_model({key: inputs[key] for key in input_names & inputs.keys()}).to_tuple())

    return run_session


SESSION_FACTORIES = {
    "paddle.inference": create_paddle_session,
    "onnxruntime": create_onnx_session,
    "OpenVINO": create_openvino_session,
}
OPENVINO_DEFAULT_PRECISION = "OpenVINO, default precision"

# The markers let the static graph's tests run where paddle2onnx cannot be installed.
with_and_without_onnx = pytest.mark.parametrize("onnx", [False, pytest.param(True, marks=pytest.mark.onnx)])
ONNX_RUNTIMES = [
    pytest.param("onnxruntime", marks=pytest.mark.onnx),
    pytest.param("OpenVINO", marks=[pytest.mark.onnx, pytest.mark.openvino]),
]
FLOAT32_RUNTIMES = ["paddle.inference", *ONNX_RUNTIMES]
ALL_RUNTIMES = [
    *FLOAT32_RUNTIMES,
    pytest.param(OPENVINO_DEFAULT_PRECISION, marks=[pytest.mark.onnx, pytest.mark.openvino]),
]


def load_exported_model(directory, runtime):
    """Return an `ExportedModel` that runs under `runtime`."""
    if runtime == OPENVINO_DEFAULT_PRECISION:
        create_session = partial(create_openvino_session, precision=None)
    else:
        create_session = SESSION_FACTORIES[runtime]
    with mock.patch("paddle_predictor.export.runtime.create_onnx_session", create_session):
        return pp.ExportedModel(directory, onnx=True)


def run_dygraph(function, inputs):
    """Call `function` on the inputs of a graph, and return the outputs that are not None as arrays."""
    tensors = {key: paddle.to_tensor(value) for key, value in inputs.items() if isinstance(value, np.ndarray)}
    return [output.numpy() for output in function(**{**inputs, **tensors}) if output is not None]


def assert_outputs_match(actual_outputs, expected_outputs, tolerance=1e-4):
    """Assert equal dtypes, shapes and integers, and floats within `tolerance` of the largest magnitude."""
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(actual, expected)
