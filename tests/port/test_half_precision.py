"""Mixed precision. `auto_cast` has no effect on the CPU, so a hook casts where it would on a GPU."""

import numpy as np
import pytest
import reference
from helpers import assert_allclose, make_batch, perturb_parameters, to_tensor

import paddle_predictor as pp
import paddle

XS, MASK = make_batch([30, 20], 8)
parametrize_half_dtypes = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


def add_output_cast(layer, dtype):
    layer.linear.register_forward_post_hook(lambda _, inputs, output: output.astype(dtype))
    return layer


@parametrize_half_dtypes
def test_predictor_preserves_half_dtype_and_gradient(dtype):
    layer = add_output_cast(perturb_parameters(pp.DurationPredictor(8, 2, 16)), dtype)
    actual = layer(to_tensor(XS), to_tensor(MASK))
    assert actual.dtype == getattr(paddle, dtype)
    expected = reference.run_predictor(reference.get_weights(layer), XS[1, :20])
    # The tolerance is half an ULP of bfloat16.
    assert_allclose(actual.astype("float32")[1], np.pad(expected, (0, 10)), 2**-8)
    actual.astype("float32").sum().backward()
    assert layer.linear.bias.grad.tolist() == [50]


@parametrize_half_dtypes
def test_durations_beyond_half_range_are_exact(dtype):
    layer = add_output_cast(perturb_parameters(pp.DurationPredictor(8, 1, 8)), dtype)
    layer.linear.weight.set_value(paddle.zeros([8, 1]))
    layer.linear.bias.set_value(to_tensor([11.5]))
    assert layer.inference(to_tensor(XS), to_tensor(MASK))[1, 19:21].tolist() == [round(np.expm1(11.5)), 0]


@parametrize_half_dtypes
def test_loss_is_computed_in_float32(dtype):
    loss = pp.DurationPredictorLoss()(to_tensor([1.5]).astype(dtype), to_tensor([70_001]))
    assert float(loss) == pytest.approx((1.5 - np.log(70_002)) ** 2, rel=1e-6)


@parametrize_half_dtypes
def test_sums_of_half_precision_durations_are_exact(backend, dtype):
    tokens = paddle.arange(999).reshape([1, -1, 1]).astype("float32")
    for is_inference in (False, True):
        frames = pp.LengthRegulator()(
            tokens, paddle.full([1, 999], 7).astype(dtype), is_inference=is_inference
        )
        np.testing.assert_array_equal(frames.numpy().ravel(), np.arange(999).repeat(7))
