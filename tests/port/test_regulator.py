"""The length regulator against `numpy.repeat`."""

import numpy as np
import pytest
import reference
from helpers import assert_allclose, make_batch, pad_rows, read_ljspeech_durations, to_tensor
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from paddle_predictor import LengthRegulator, plain_ops
import paddle

both_methods = pytest.mark.parametrize("method", ["expand", "expand_numpy"])
all_implementations = pytest.mark.parametrize(
    "method, use_plain_ops", [("expand", False), ("expand_numpy", False), ("expand_numpy", True)]
)


def make_expand_function(method, use_plain_ops):
    """Return `method` of a regulator that pads with -1."""
    expand = getattr(LengthRegulator(-1), method)
    return plain_ops()(expand) if use_plain_ops else expand


def sum_frames_by_token(frames, ds):
    """Return the sum (B, T, C) over each token's `frames` (B, L, C), which is the expected gradient."""
    cumulative = np.pad(frames.astype(float).cumsum(1), [(0, 0), (1, 0), (0, 0)])
    return np.diff(
        np.take_along_axis(cumulative, np.pad(ds.cumsum(1), [(0, 0), (1, 0)])[:, :, None], 1), axis=1
    )


@all_implementations
@given(arrays("int64", array_shapes(min_dims=2, max_dims=2, max_side=6), elements=st.integers(0, 5)))
def test_frames_and_gradients_match_reference(method, use_plain_ops, ds):
    xs, _ = make_batch([ds.shape[1]] * len(ds), 3)
    xs[ds == 0] = np.nan
    inputs = to_tensor(xs, stop_gradient=False)
    frames = make_expand_function(method, use_plain_ops)(inputs, to_tensor(ds))
    np.testing.assert_array_equal(frames, reference.expand(xs, ds, -1))
    np.testing.assert_array_equal(
        make_expand_function(method, use_plain_ops)(to_tensor(xs), to_tensor(ds)), frames
    )
    if ds.any():
        grad_frames = np.arange(frames.numpy().size, dtype="float32").reshape(frames.shape)
        (frames * to_tensor(grad_frames)).sum().backward()
        np.testing.assert_array_equal(inputs.grad, sum_frames_by_token(grad_frames, ds))


@pytest.mark.parametrize(
    "method, disabled_functions",
    [
        ("expand", ["fast_path.repeat_tokens", "_utils.expansion._repeat_token_indices"]),
        ("expand_numpy", ["_utils.expansion._count_ended_tokens"]),
    ],
)
def test_expand_and_expand_numpy_are_independent(backend, method, disabled_functions, monkeypatch):
    for name in disabled_functions:
        monkeypatch.setattr(f"paddle_predictor.{name}", None)
    xs, ds = make_batch([3], 2)[0], [[2, 0, 1]]
    np.testing.assert_array_equal(
        getattr(LengthRegulator(), method)(to_tensor(xs), to_tensor(ds)), xs[:, [0, 0, 2]]
    )


@pytest.mark.parametrize("is_inference", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_frames_keep_input_dtype(backend, is_inference, dtype):
    xs, ds = np.arange(12.0).reshape(2, 3, 2), np.array([[1, 2, 1], [2, 0, 1]])
    inputs = to_tensor(xs).astype(dtype)
    frames = LengthRegulator(-1)(inputs, to_tensor(ds), is_inference=is_inference)
    assert frames.dtype == inputs.dtype
    np.testing.assert_array_equal(frames.astype("float64"), reference.expand(xs, ds, -1))


@pytest.mark.parametrize(
    "ds, alpha, expected",
    [
        ([[1.9, -0.9, 2.2]], 1.0, [[1, 0, 2]]),
        ([[1.9, -0.9, 2.2]], np.ones(1, "float32"), [[1, 0, 2]]),
        ([[1, 2, 3]], 1.3, [[1, 3, 4]]),
        ([[1, 2, 3]], np.float32(0.4), [[0, 1, 1]]),
        ([[1, 2, 3], [1, 2, 3]], np.array([2.0, 1.0]), [[2, 4, 6], [1, 2, 3]]),
        ([[1, 2, 3]], np.array([[1, 3, 1]]), [[1, 6, 3]]),
    ],
)
def test_scaled_durations_are_rounded_and_unscaled_ones_truncated(backend, ds, alpha, expected):
    xs, _ = make_batch([3] * len(ds), 2)
    alpha = to_tensor(alpha) if isinstance(alpha, np.ndarray) else alpha
    np.testing.assert_array_equal(
        LengthRegulator()(to_tensor(xs), to_tensor(ds), alpha), reference.expand(xs, expected)
    )


@both_methods
@pytest.mark.parametrize("shape", [(2, 3), (2, 0), (0, 3)])
def test_zero_durations_return_empty_frames(backend, method, shape):
    frames = getattr(LengthRegulator(), method)(paddle.ones([*shape, 4]), paddle.zeros(shape, "int64"))
    assert list(frames.shape) == [shape[0], 0, 4]


@pytest.mark.parametrize(
    "ds", [[[2**62, 2**62, 2**62, 2**62]], [[1e30, 1.0]], [[1_000_001], [1]], [[2**63 - 1]]]
)
def test_exceeding_max_frames_raises(backend, ds):
    with pytest.raises(ValueError, match="max_frames=2,000,000"):
        LengthRegulator()(paddle.ones([len(ds), len(ds[0]), 1]), to_tensor(ds))


def test_max_frames_is_adjustable_and_inclusive():
    xs = paddle.ones([1, 1, 1])
    assert LengthRegulator(max_frames=2_000_001)(xs, to_tensor([[2_000_001]])).shape[1] == 2_000_001
    with pytest.raises(ValueError, match="max_frames=5"):
        LengthRegulator(max_frames=5)(xs, to_tensor([[3]]), alpha=2)


@pytest.mark.data
@all_implementations
def test_frames_and_gradients_match_reference_on_ljspeech(data_directory, method, use_plain_ops):
    rows = read_ljspeech_durations(data_directory, "train.txt") + read_ljspeech_durations(
        data_directory, "dev.txt"
    )
    assert len(rows) == 12_593
    rng = np.random.default_rng(0)
    for start in range(0, len(rows), 256):
        ds = pad_rows(rows[start : start + 256])
        xs = np.arange(1, ds.size + 1, dtype="float32").reshape(*ds.shape, 1)
        inputs = to_tensor(xs, stop_gradient=False)
        frames = make_expand_function(method, use_plain_ops)(inputs, to_tensor(ds))
        assert np.array_equal(frames.numpy(), reference.expand(xs, ds, -1))
        grad_frames = rng.integers(-99, 99, frames.shape).astype("float32")
        frames.backward(to_tensor(grad_frames))
        assert np.array_equal(inputs.grad.numpy(), sum_frames_by_token(grad_frames, ds))


def test_gradient_of_many_tokens_with_equal_duration(backend):
    xs, grad_frames = (
        to_tensor(make_batch([700], 64)[0], stop_gradient=False),
        make_batch([2100], 64, seed=1)[0],
    )
    (LengthRegulator()(xs, paddle.full([1, 700], 3)) * to_tensor(grad_frames)).sum().backward()
    assert_allclose(xs.grad, grad_frames.reshape(1, 700, 3, 64).sum(2))
