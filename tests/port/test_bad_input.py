"""Each kind of invalid input to a layer raises an error that names the argument."""

import numpy as np
import pytest
import typeguard
from helpers import to_tensor

import paddle_predictor as pp
import paddle

TypeCheckError = getattr(typeguard, "TypeCheckError", TypeError)  # typeguard 2 raises TypeError.
xs, ds = paddle.ones([2, 3, 4]), paddle.ones([2, 3], "int64")


def make_predictor():
    return pp.DurationPredictor(4, 1, 4)


INVALID_CALLS = [
    (
        lambda: pp.DurationPredictor(4, kernel_size=4),
        ValueError,
        "kernel_size must be positive and odd, got 4",
    ),
    (lambda: pp.DurationPredictor(0), ValueError, "idim"),
    (lambda: pp.DurationPredictor(4.0), TypeError, "idim"),
    (lambda: pp.DurationPredictor(4, n_layers=0), ValueError, "n_layers"),
    (lambda: pp.DurationPredictor(4, dropout_rate=1.5), ValueError, "dropout_rate"),
    (lambda: pp.DurationPredictor(4, offset=np.nan), ValueError, "offset"),
    (lambda: pp.VariancePredictor("4"), TypeCheckError, "idim"),
    (lambda: pp.VariancePredictor(4, n_chans=-1), ValueError, "n_chans"),
    (lambda: make_predictor()(xs[0]), ValueError, r"xs must have shape \(B, T, 4\), got \(3, 4\)"),
    (lambda: make_predictor()(xs[:, :, :3]), ValueError, r"\(B, T, 4\), got \(2, 3, 3\)"),
    (lambda: make_predictor()(xs.numpy()), TypeError, "xs must be a paddle.Tensor"),
    (lambda: make_predictor()(xs.astype("int64")), TypeError, "xs must have a floating-point dtype"),
    (lambda: make_predictor()(xs.astype("float64")), TypeError, "xs is .*float64.* weights are .*float32"),
    (lambda: make_predictor()(xs, ds[:, :2] > 1), ValueError, r"x_masks must have shape \(2, 3\)"),
    (lambda: make_predictor().inference(xs * np.nan), ValueError, "not finite"),
    (lambda: pp.DurationPredictorLoss(reduction="max"), ValueError, "reduction"),
    (lambda: pp.DurationPredictorLoss()(xs[:, :, :1], ds), ValueError, "targets must have shape"),
    (lambda: pp.DurationPredictorLoss()(xs[:, :, 0], -ds), ValueError, "targets must be finite and not neg"),
    (lambda: pp.LengthRegulator()(xs, ds[:1]), ValueError, r"ds must have shape \(2, 3\)"),
    (lambda: pp.LengthRegulator()(xs[:1], to_tensor([[3, -1, 2]])), ValueError, "not negative, got -1"),
    (lambda: pp.LengthRegulator()(xs[:1], to_tensor([[3, -1, 2]]), 0.1), ValueError, "not negative, got -1"),
    (lambda: pp.LengthRegulator().expand(xs[:1], to_tensor([[3, np.nan, 2]])), ValueError, "finite"),
    (lambda: pp.LengthRegulator()(xs[:1], to_tensor([[3, np.inf, 2]])), ValueError, "finite"),
    (lambda: pp.LengthRegulator()(xs, ds, 0), ValueError, "alpha must be finite and above 0"),
    (lambda: pp.LengthRegulator()(xs, ds, to_tensor(-1.0)), ValueError, "alpha"),
    (lambda: pp.LengthRegulator()(xs, ds, np.nan), ValueError, "alpha"),
    (lambda: pp.LengthRegulator()(xs, ds, "fast"), TypeError, "alpha"),
    (lambda: pp.LengthRegulator()(xs, ds, [1, 2, 3]), ValueError, r"alpha .* \(2,\) or \(2, 3\)"),
    (lambda: pp.LayerNorm(4, 1)(xs), ValueError, "size 4 on axis 1"),
    (lambda: pp.masked_fill(xs, ds > 0, 0), ValueError, "mask must broadcast"),
]


@pytest.mark.parametrize("call, error_type, message", INVALID_CALLS)
def test_invalid_input_raises_with_cause(backend, call, error_type, message):
    with pytest.raises(error_type, match=message):
        call()


def test_overflowing_prediction_raises(backend):
    layer = make_predictor()
    layer.linear.bias.set_value(np.array([60], "float32"))
    with pytest.raises(ValueError, match="too large"):
        layer.inference(xs)
