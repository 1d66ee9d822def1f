"""The package keeps working, if more slowly, when an upgrade of Paddle removes a private name."""

import ast

import numpy as np
import pytest
import reference
from helpers import ROOT, assert_allclose, make_batch, perturb_parameters, run_python, to_tensor

import paddle_predictor as pp
from paddle_predictor._utils import paddle_compat
import paddle

# These names of the standard library and of Numba's extension API only look private.
PUBLIC_NAMES = {"_asdict", "_make", "_fields", "_replace", "_exit", "_getframe", "_getvalue"}


def test_private_attributes_are_used_only_in_paddle_compat():
    files = [file for file in (ROOT / "paddle_predictor").rglob("*.py") if file.name != "paddle_compat.py"]
    trees = {file: list(ast.walk(ast.parse(file.read_text("utf-8")))) for file in files}
    nodes = [node for tree in trees.values() for node in tree]
    defined_names = {node.name for node in nodes if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
    defined_names |= {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }
    for file, tree in trees.items():
        if {"dropin", "synthesis"} & set(file.relative_to(ROOT).parts):
            continue  # Their private names are PaddleSpeech's.
        used_names = {node.attr for node in tree if isinstance(node, ast.Attribute)}
        for node in tree:
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in ("paddle", "numpy"):
                used_names |= {*node.module.split("."), *(alias.name for alias in node.names)}
        foreign = {
            name
            for name in used_names - defined_names - PUBLIC_NAMES
            if name[0] == "_" and not name.endswith("__")
        }
        assert not foreign | (used_names & {"set_eval_frame", "dy2static", "__cpu_features__"}), file


def test_package_imports_and_runs_without_private_names():
    code = """
import sys, zlib, numpy as np, paddle
from paddle.base import core
del core.set_eval_frame, paddle._C_ops, paddle.jit.dy2static.Call
import paddle_predictor as pp
xs = paddle.randn([1, 80, 4])
layer = pp.DurationPredictor(4, 2, 128, dropout_rate=0.0)
fast = layer(xs)
fast.sum().backward()
with pp.plain_ops():
    np.testing.assert_allclose(fast, layer(xs), atol=1e-4)
assert layer.linear.bias.grad.tolist() == [80]
pp.LengthRegulator()(xs, paddle.ones([1, 80]), alpha=2)
assert "paddle_predictor.config.controls" not in sys.modules, "the port must not import the controls"
"""
    run_python("-c", code)


class ModuleWithoutName:
    """A proxy for `paddle` in which `missing_name` does not exist."""

    def __init__(self, module, missing_name):
        self.module, self.missing_name = module, missing_name

    def __getattr__(self, name):
        if name == self.missing_name:
            raise AttributeError(name)
        value = getattr(self.module, name)
        is_namespace = name in ("base", "core", "DenseTensor", "LoDTensor")
        return ModuleWithoutName(value, self.missing_name) if is_namespace else value


def check_values_and_gradients(layer):
    xs, _ = make_batch([80], 4)
    weights = reference.get_weights(layer)
    inputs = to_tensor(xs, stop_gradient=False)
    frames = pp.LengthRegulator()(layer(inputs), paddle.full([1, 80], 2))
    assert_allclose(frames[0, :, 0], reference.run_predictor(weights, xs[0]).repeat(2))
    frames.sum().backward()
    expected = 2 * reference.compute_directional_derivative(
        lambda x: reference.run_predictor(weights, x).sum(), xs[0].astype(float), xs[0, ::-1]
    )
    assert (inputs.grad.numpy()[0] * xs[0, ::-1]).sum() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["base", "_share_data_with", "_C_ops"])
def test_results_without_private_paddle_name(monkeypatch, name):
    monkeypatch.setattr(paddle_compat, "paddle", ModuleWithoutName(paddle, name))
    check_values_and_gradients(perturb_parameters(pp.VariancePredictor(4, 2, 8)))


@pytest.mark.parametrize("name", ["_padding_mode", "_dilation", "_stride", "_padding", "_data_format"])
def test_results_without_private_conv_attribute(monkeypatch, name):
    def forward(conv, x):
        return paddle.nn.functional.conv1d(x, conv.weight, conv.bias, padding=1)

    monkeypatch.setattr(paddle.nn.Conv1D, "forward", forward)
    layer = perturb_parameters(pp.VariancePredictor(4, 2, 8))
    del vars(layer.conv[1][0])[name]
    check_values_and_gradients(layer)


@pytest.mark.parametrize("name", ["_forward_pre_hooks", "_sub_layers", "_parameters", "_epsilon"])
def test_results_without_private_layer_attribute(monkeypatch, name):
    def get_visible_attributes(layer):
        return {key: value for key, value in vars(layer).items() if key != name}

    monkeypatch.setattr(paddle_compat, "vars", get_visible_attributes, raising=False)
    check_values_and_gradients(perturb_parameters(pp.VariancePredictor(4, 2, 8)))


def test_results_without_zero_copy_constructor(monkeypatch):
    proxy = ModuleWithoutName(paddle, None)
    proxy.Tensor = np.negative  # It rejects the arguments, as a changed constructor would.
    monkeypatch.setattr(paddle_compat, "paddle", proxy)
    check_values_and_gradients(perturb_parameters(pp.VariancePredictor(4, 2, 8)))
