"""Tests for `GaussianUpsampling`, with both algorithms, against a dense NumPy reference."""

import numpy as np
import pytest
import reference
from helpers import assert_allclose, make_batch, pad_rows, to_tensor
from hypothesis import given
from hypothesis import strategies as st

from paddle_predictor import GaussianUpsampling
from paddle_predictor.prosody.gaussian import upsampling
import paddle

# A run is a duration and a repeat count. Long runs of 0 and long tokens are the edge cases for windows.
DURATION_RUNS = st.tuples(st.sampled_from([0, 0, 1, 2, 7, 0.25, 3.5, 400]), st.sampled_from([1, 1, 3, 40]))
DURATION_ROWS = st.lists(DURATION_RUNS, min_size=1, max_size=6).map(
    lambda runs: np.repeat(*zip(*runs)).astype("float32")
)


@pytest.fixture(autouse=True, scope="module", params=[0, 10**6], ids=["windowed", "dense"])
def max_dense_weights(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(upsampling, "MAX_DENSE_WEIGHTS_CPU", request.param)
        yield


@given(st.lists(DURATION_ROWS, min_size=1, max_size=3), st.sampled_from([0.1, 0.1, 0.003, 4.0]))
def test_each_batched_utterance_matches_reference(rows, delta):
    hs, padding = make_batch([len(row) for row in rows], 3)
    ds = pad_rows(rows) + 5 * padding
    actual = GaussianUpsampling(delta)(to_tensor(hs), to_tensor(ds), None, to_tensor(~padding)).numpy()
    assert actual.shape == (len(rows), max(int(row.sum()) for row in rows), 3)
    assert np.isfinite(actual).all()
    for frames, features, row in zip(actual, hs, rows):
        expected = reference.upsample_gaussian(features[: len(row)].astype(float), row.astype(float), delta)
        np.testing.assert_allclose(frames[: len(expected)], expected, atol=1e-5)


def test_masked_frames_are_copies_of_first_frame():
    hs, _ = make_batch([3, 3], 2)
    h_masks = np.arange(9) < np.array([[9], [4]])
    actual = GaussianUpsampling()(to_tensor(hs), to_tensor([[3, 3, 3], [1, 2, 1]]), to_tensor(h_masks))
    expected = reference.upsample_gaussian(hs[1], [1, 2, 1])[[0, 1, 2, 3, 0, 0, 0, 0, 0]]
    assert_allclose(actual[1], expected, 1e-5)


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((60, 2))
    durations = rng.uniform(1, 6, 60)
    hs = to_tensor(features[None], stop_gradient=False)
    ds = to_tensor(durations[None], stop_gradient=False)
    (GaussianUpsampling()(hs, ds) ** 2).sum().backward()
    for tensor, upsample in (
        (hs, lambda values: reference.upsample_gaussian(values, durations)),
        (ds, lambda values: reference.upsample_gaussian(features, values)),
    ):
        point = tensor.numpy()[0]
        step = 1e-6 * rng.standard_normal(point.shape)
        central_difference = (upsample(point + step) ** 2).sum() - (upsample(point - step) ** 2).sum()
        assert 2 * (tensor.grad.numpy()[0] * step).sum() == pytest.approx(central_difference, rel=1e-5)


def test_long_input_does_not_allocate_dense_weights():
    # The dense weights would require 320 GB.
    ds = np.full((1, 200_000), 2)
    ds[0, 50_000:150_000] = 0
    hs = np.arange(200_000, dtype="float64").reshape(1, -1, 1)
    actual = GaussianUpsampling()(to_tensor(hs), to_tensor(ds))
    assert_allclose(actual[0, :100], reference.upsample_gaussian(hs[0, :100], ds[0, :100])[:100], 1e-9)


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_masked_tokens_between_valid_tokens_are_ignored(dtype):
    is_valid = np.array([0, 1, 1, 0, 0, 1, 0, 1, 1, 0, 1, 0], bool)
    ds = np.array([9, 0, 0, -4, 9, 0, 9, 150, 3, 9, 150, 9], dtype)
    hs, _ = make_batch([12], 2)
    hs[0, ~is_valid] = np.nan
    actual = GaussianUpsampling(0.001)(to_tensor(hs), to_tensor(ds[None]), None, to_tensor(is_valid[None]))
    assert_allclose(actual[0], reference.upsample_gaussian(hs[0, is_valid], ds[is_valid], 0.001), 1e-5)


def test_zero_durations_return_no_frames():
    assert list(GaussianUpsampling()(paddle.ones([2, 3, 4]), paddle.zeros([2, 3])).shape) == [2, 0, 4]


def test_exceeding_max_frames_raises():
    with pytest.raises(ValueError, match="max_frames"):
        GaussianUpsampling()(paddle.ones([2, 3, 4]), paddle.full([2, 3], 1e9))


def test_zero_delta_raises():
    with pytest.raises(ValueError, match="delta"):
        GaussianUpsampling(0)
