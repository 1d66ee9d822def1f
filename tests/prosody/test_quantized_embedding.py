"""Tests for `QuantizedEmbedding`, and for the controls of an adaptor that uses it."""

import numpy as np
import pytest
from helpers import assert_allclose, make_batch, make_small_adaptor, to_tensor

import paddle_predictor as pp

XS = to_tensor(make_batch([3], 8)[0])
DS = to_tensor([[1, 1, 1]])
LOG_BIN_SETTINGS = {
    "pitch_embed_type": "log",
    "pitch_embed_min": 50,
    "pitch_embed_max": 800,
    "energy_embed_type": "log",
    "energy_embed_min": 0.1,
    "energy_embed_max": 100,
}


def make_log_bin_adaptor(*, with_statistics=False, **settings):
    adaptor = make_small_adaptor(**LOG_BIN_SETTINGS, **settings)
    if not with_statistics:
        adaptor.statistics.clear()
    return adaptor


@pytest.mark.parametrize(
    "scale, edges", [("linear", np.linspace(80, 400, 257)), ("log", np.geomspace(80, 400, 257))]
)
def test_bin_lookup_matches_searchsorted(scale, edges):
    embedding = pp.QuantizedEmbedding(4, 80, 400, scale=scale)
    bin_centers = (edges[1:] + edges[:-1]) / 2
    values = np.concatenate([[-5, 0, 80, 400, 1e9], bin_centers]).astype("float32")
    expected = embedding.table.weight.numpy()[np.searchsorted(edges[1:-1], values)]
    np.testing.assert_array_equal(embedding(to_tensor(values[None]))[0], expected)


@pytest.mark.parametrize("with_statistics", [False, True])
@pytest.mark.parametrize("pitch_control", ["pitch", "pitch_hz"])
def test_log_bin_controls_use_physical_units(backend, pitch_control, with_statistics):
    adaptor = make_log_bin_adaptor(with_statistics=with_statistics)
    controls = {pitch_control: [[101, 202, 303]], "raw_energy": [[1, 2, 3]], "energy_scale": 1.5}
    output = adaptor.inference(XS, durations=DS, pitch_shift=12, **controls)
    assert_allclose(output.pitch[0, :, 0], [202, 404, 606], 1e-6)
    assert_allclose(output.energy[0, :, 0], [1.5, 3, 4.5], 1e-6)
    teacher_forced = adaptor(XS, DS, to_tensor([[202.0, 404, 606]]), to_tensor([[1.5, 3, 4.5]]))
    assert_allclose(output.frames, teacher_forced.frames, 0)


def test_pitch_range_with_log_bins_scales_log_hz(backend):
    adaptor = make_log_bin_adaptor(pitch_unvoiced="zero")
    output = adaptor.inference(XS, pitch_hz=[[100, 0, 400]], pitch_range=2)
    assert_allclose(output.pitch[0, :, 0], [50, 0, 800], 1e-6)


def test_prediction_is_clipped_to_log_bin_range_before_controls(backend):
    for pitch_unvoiced in ("interpolate", "zero"):
        # An untrained predictor outputs values near 0, which are clipped to 50 Hz.
        output = make_log_bin_adaptor(pitch_unvoiced=pitch_unvoiced).inference(XS, pitch_shift=12)
        assert_allclose(output.pitch[0, :, 0], [100, 100, 100], 1e-6)


@pytest.mark.parametrize("feature, value", [("pitch", -0.3), ("pitch", 0), ("energy", -1), ("energy", 0)])
def test_non_positive_value_with_log_bins_raises(backend, feature, value):
    adaptor = make_log_bin_adaptor()
    targets = {"pitch": to_tensor([[100.0] * 3]), "energy": to_tensor([[1.0] * 3])}
    targets[feature] = to_tensor([[1.0, value, 1.0]])
    message = f"{feature} must be in physical units, not z-scores"
    with pytest.raises(ValueError, match=message):
        adaptor(XS, DS, **targets)
    with pytest.raises(ValueError, match=message):
        adaptor.inference(XS, **targets)


def test_zero_target_is_accepted_for_zero_duration_token():
    target = to_tensor([[100.0, 0, 100.0]])
    output = make_log_bin_adaptor()(XS, to_tensor([[1, 0, 1]]), pitch=target, energy=target)
    assert output.frames.shape[1] == 2


@pytest.mark.parametrize("pitch_level", ["token", "frame"])
def test_controlled_values_are_clipped_to_bin_range(backend, pitch_level):
    adaptor = make_small_adaptor(
        pitch_embed_type="linear", energy_embed_type="linear", pitch_level=pitch_level, energy_embed_min=1.0
    )
    xs, padding = make_batch([3, 2], 8)
    output = adaptor.inference(
        to_tensor(xs), to_tensor(padding), durations=[[1] * 3] * 2, pitch_shift=60, energy_scale=0
    )
    assert output.pitch[:, :, 0].tolist() == [[4, 4, 4], [4, 4, 0]]
    assert output.energy[:, :, 0].tolist() == [[1, 1, 1], [1, 1, 0]]
