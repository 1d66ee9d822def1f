"""Whole PaddleSpeech models compute the same results with the replaced layers as with the original ones."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_allclose, run_python

import paddle

pytestmark = [pytest.mark.paddlespeech, pytest.mark.xdist_group("models")]
MODEL_NAMES = ["fastspeech2", "multi-speaker fastspeech2", "speedyspeech", "jets", "vits", "diffsinger"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The results of `record_models.py` in each variant of PaddleSpeech."""
    directory, run_command = tmp_path_factory.mktemp("results"), ["-m", "paddle_predictor", "run"]
    launchers = {
        "original": [],
        "patched": [*run_command, "--", sys.executable],
        "no_padding_isolation": [*run_command, "--no-isolate-padding", "--", sys.executable],
    }
    for variant, launcher in launchers.items():
        process = run_python(*launcher, Path(__file__).with_name("record_models.py"), directory / variant)
        assert process.stderr.count("paddle_predictor: replaced") == bool(launcher)
    return {variant: pickle.loads((directory / variant).read_bytes()) for variant in launchers}


def assert_matches_original(results, key, variant="patched", tolerance=1e-4):
    actual_arrays, expected_arrays = results[variant][key], results["original"][key]
    assert not isinstance(actual_arrays, str), actual_arrays
    assert not isinstance(expected_arrays, str), expected_arrays
    assert len(actual_arrays) == len(expected_arrays) > 0
    for actual, expected in zip(actual_arrays, expected_arrays):
        assert actual.dtype == expected.dtype
        assert_allclose(actual.astype(float), expected.astype(float), tolerance)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_same_seed_produces_the_same_weights_and_parameter_names(results, name):
    patched, original = results["patched"], results["original"]
    assert "paddle_predictor" in patched[name, "packages"] - original[name, "packages"]
    assert patched[name, "parameter names"] == original[name, "parameter names"]
    assert_matches_original(results, (name, "weights"), tolerance=0)


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("length", [7, 80])
def test_inference_matches_the_original(results, name, length):
    assert_matches_original(results, (name, f"inference {length}"))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_training_outputs_and_gradients_match_the_original(results, name):
    step_size = results["patched"][name, "step"]
    assert not isinstance(step_size, str) and 0 < step_size[0] < 0.01, step_size
    assert_matches_original(results, (name, "unpadded"))
    if name == "vits" and paddle.__version__ < "3":
        # PaddleSpeech's spline raises an error on a batch there.
        assert "unconstrained_rational_quadratic_spline" in results["original"]["vits", "padded"]
    else:
        assert_matches_original(results, (name, "padded"), "no_padding_isolation")


def test_padding_is_isolated_by_default(results):
    patched, original = (results[variant]["fastspeech2", "padded"][2] for variant in ("patched", "original"))
    assert_allclose(patched[0], original[0])
    assert np.abs(patched[1] - original[1]).max() > 1e-3


@pytest.mark.parametrize("scale", ["numpy scale", "tensor scale"])
def test_style_wrapper_scales_durations(results, scale):
    assert_matches_original(results, ("style", scale))
    assert len(results["patched"]["style", scale][0]) > 1.3 * len(results["patched"]["style", "no scale"][0])


@pytest.mark.parametrize("name", ["tacotron2", "transformer_tts", "ernie_sat"])
def test_other_callers_of_masked_fill_match_the_original(results, name):
    assert_matches_original(results, (name, "forward"))
