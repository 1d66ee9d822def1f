"""Each layer has the signature and the results of PaddleSpeech's layer of the same name."""

import importlib
import inspect

import numpy as np
import pytest
from helpers import assert_allclose, make_batch, perturb_parameters, run_python, to_tensor

import paddle_predictor as pp
from paddle_predictor.synthesis.paddlespeech_api import MODULES_PACKAGE, REPLACED_LAYERS
import paddle

pytestmark = pytest.mark.paddlespeech
UPSTREAM_MODULES = {name: module for module, name in REPLACED_LAYERS.names}
UPSTREAM_MODULES["LayerNorm"] = f"{MODULES_PACKAGE}.layer_norm"


def import_upstream(name):
    return getattr(importlib.import_module(UPSTREAM_MODULES[name]), name)


def list_positional_parameters(function):
    return [
        (parameter.name, parameter.default)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind != parameter.KEYWORD_ONLY
    ]


@pytest.mark.parametrize("name", UPSTREAM_MODULES)
def test_positional_parameters_match_upstream(name):
    port, upstream = getattr(pp, name), import_upstream(name)
    assert list_positional_parameters(port) == list_positional_parameters(upstream)
    for method_name in vars(upstream):
        if not method_name.startswith("_"):
            expected = list_positional_parameters(getattr(upstream, method_name))
            assert list_positional_parameters(getattr(port, method_name)) == expected


@pytest.mark.parametrize("name", ["DurationPredictor", "VariancePredictor"])
@pytest.mark.parametrize("sizes", [(2, 384, 3), (5, 256, 5)])
def test_predictors_match_upstream_on_each_utterance(backend, name, sizes):
    paddle.seed(1)
    upstream = import_upstream(name)(384, *sizes)
    paddle.seed(1)
    port = getattr(pp, name)(384, *sizes)
    assert list(port.state_dict()) == list(upstream.state_dict())
    for parameter, upstream_parameter in zip(port.parameters(), upstream.parameters()):
        np.testing.assert_array_equal(parameter, upstream_parameter)
    assert {key for key in vars(upstream) if key[0] != "_"} <= set(vars(port))
    assert upstream.set_state_dict(perturb_parameters(port).state_dict()) == ([], [])
    upstream.eval()
    lengths = [50, 31, 2]
    xs, mask = make_batch(lengths, 384)
    inputs = to_tensor(xs, stop_gradient=False)
    actual = port(inputs, to_tensor(mask))
    actual.square().sum().backward()
    for row, length in enumerate(lengths):
        utterance = to_tensor(xs[row : row + 1, :length], stop_gradient=False)
        expected = upstream(utterance)
        expected.square().sum().backward()
        assert_allclose(actual[row, :length], expected[0], scale=actual)
        assert_allclose(inputs.grad[row, :length], utterance.grad[0])
    for parameter, upstream_parameter in zip(port.parameters(), upstream.parameters()):
        assert_allclose(parameter.grad, upstream_parameter.grad)


@pytest.mark.parametrize("alpha", [1.0, 0.5, 1.5, 1.3])
@pytest.mark.parametrize("is_inference", [False, True])
def test_length_regulator_rounding_matches_upstream(backend, alpha, is_inference):
    arguments = to_tensor(make_batch([6], 4)[0]), to_tensor([[1, 0, 3, 5, 2.7, 7]]), alpha, is_inference
    expected = import_upstream("LengthRegulator")()(*arguments)
    np.testing.assert_array_equal(pp.LengthRegulator()(*arguments), expected)


def test_gaussian_upsampling_matches_upstream_with_long_and_zero_durations():
    ds = np.random.default_rng(0).integers(0, 12, (2, 300))
    ds[0, 50:120], ds[0, 120], ds[1, 200:] = 0, 900, 0
    is_valid_frame = np.arange(ds.sum(1).max()) < ds.sum(1)[:, None]
    hs, is_padding = make_batch([300, 200], 4, fill=1)
    arguments = [to_tensor(value) for value in (hs, ds, is_valid_frame, ~is_padding)]
    expected = import_upstream("GaussianUpsampling")()(*arguments)
    assert_allclose(pp.GaussianUpsampling()(*arguments), expected, 1e-5)


def test_patching_works_after_the_import_and_is_idempotent():
    code = """
import logging, zlib
from paddlespeech.t2s.models.fastspeech2 import fastspeech2
from paddlespeech.t2s.models.speedyspeech import speedyspeech
from paddlespeech.t2s.modules.transformer import attention
from paddlespeech.t2s.modules.predictor.length_regulator import LengthRegulator
import paddle_predictor as pp
from paddle_predictor import dropin
logging.basicConfig(level=logging.INFO, force=True)
pp.patch_paddlespeech()
pp.patch_paddlespeech(isolate_padding=False)
assert fastspeech2.DurationPredictor is dropin.DurationPredictor and attention.masked_fill is pp.masked_fill
assert LengthRegulator is speedyspeech.LengthRegulator is pp.LengthRegulator
assert speedyspeech.DurationPredictor.__module__ == speedyspeech.__name__
assert not fastspeech2.VariancePredictor(4).isolate_padding
"""
    assert run_python("-c", code).stderr.count("replaced PaddleSpeech's predictor layers") == 1


def test_style_encoder_matches_upstream_with_the_same_weights():
    from paddlespeech.t2s.modules.style_encoder import StyleEncoder

    upstream, port = perturb_parameters(StyleEncoder(), noise_std=0.02), pp.StyleEncoder()
    assert port.set_state_dict(upstream.state_dict()) == ([], [])
    expected_parameters = inspect.signature(StyleEncoder).parameters.keys()
    assert inspect.signature(pp.StyleEncoder).parameters.keys() == expected_parameters
    lengths = [301, 130, 1]
    speech, mask = make_batch(lengths, 80)
    port.eval()
    for row, (actual, length) in enumerate(zip(port(to_tensor(speech), to_tensor(mask)), lengths)):
        assert_allclose(actual, upstream(to_tensor(speech[row : row + 1, :length]))[0])
    for layer in (port, upstream):
        layer.train()
    assert_allclose(port(to_tensor(speech[:1])), upstream(to_tensor(speech[:1])))
    for name, value in upstream.state_dict().items():
        assert_allclose(port.state_dict()[name], value)


@pytest.mark.parametrize("inverse", [True, False])
def test_stochastic_duration_predictor_matches_upstream_with_the_same_noise(inverse):
    port = perturb_parameters(pp.StochasticDurationPredictor(32, global_channels=4))
    upstream = import_upstream("StochasticDurationPredictor")(32, global_channels=4)
    assert upstream.set_state_dict(port.state_dict()) == ([], [])
    upstream.eval()
    # On Paddle 2.6.2, upstream's spline fails on batches, and on any value beyond its bounds.
    lengths, max_frames, noise_scale = ([40, 17], 300, 3.0) if paddle.__version__ >= "3" else ([8], 4, 0.5)
    xs, mask = make_batch(lengths, 32, fill=0)
    durations = np.random.default_rng(0).integers(2, max_frames, mask.shape) * ~mask
    arrays = [xs.transpose(0, 2, 1), ~mask[:, None], durations[:, None], xs[:, 0, :4, None]]
    results = []
    for layer in (port, upstream):
        paddle.seed(4)
        inputs = [to_tensor(array.astype("float32")) for array in arrays]
        results.append(layer(*inputs, inverse=inverse, noise_scale=noise_scale))
    assert_allclose(*results)
