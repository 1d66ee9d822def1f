"""The predictors compared with the float64 reference, on the fast path and on native Paddle ops."""

import numpy as np
import pytest
import reference
from helpers import assert_allclose, make_batch, perturb_parameters, to_tensor
from hypothesis import given
from hypothesis import strategies as st

from paddle_predictor import (
    DurationPredictor,
    DurationPredictorLoss,
    LayerNorm,
    VariancePredictor,
    masked_fill,
)
import paddle


def predict_with_reference(layer, xs, mask):
    weights, predictions = reference.get_weights(layer), np.zeros(mask.shape)
    for row, x, length in zip(predictions, xs, (~mask).sum(1)):
        row[:length] = reference.run_predictor(weights, x[:length].astype("float64"))
    return predictions


def predict_typical_values(layer):
    """Return enough predictions to estimate their magnitude."""
    return predict_with_reference(layer, *make_batch([20], layer.idim))


@pytest.mark.parametrize("kernel_size", [1, 3, 5, 7, 9])
@pytest.mark.parametrize("lengths", [[1], [7, 2], [130, 0, 61, 1], [900, 700]])
@pytest.mark.parametrize("channels", [24, 128])
def test_batched_predictions_match_unbatched_reference(backend, kernel_size, lengths, channels):
    layer = perturb_parameters(VariancePredictor(20, 3, channels, kernel_size))
    xs, mask = make_batch(lengths, 20)
    assert_allclose(
        layer(to_tensor(xs), to_tensor(mask)),
        predict_with_reference(layer, xs, mask)[..., None],
        scale=predict_typical_values(layer),
    )


@given(st.lists(st.integers(0, 90), min_size=1, max_size=5).filter(any), st.sampled_from([3, 5]))
def test_predictions_match_reference_for_any_lengths(lengths, kernel_size):
    layer = perturb_parameters(DurationPredictor(8, 2, 16, kernel_size))
    xs, mask = make_batch(lengths, 8)
    assert_allclose(
        layer(to_tensor(xs), to_tensor(mask)),
        predict_with_reference(layer, xs, mask),
        scale=predict_typical_values(layer),
    )


@pytest.mark.parametrize("architecture", [(2, 384, 3), (5, 256, 5)])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6, "outliers", "silence"])
def test_full_size_predictor_matches_reference_at_any_magnitude(backend, architecture, scale):
    layer = DurationPredictor(384, *architecture)
    layer.eval()
    xs, mask = make_batch([120], 384)
    if scale == "outliers":
        xs[:, ::17] *= 1e5
    elif scale == "silence":
        xs[:, 40:70] = 0
    else:
        xs *= scale
    assert_allclose(layer(to_tensor(xs)), predict_with_reference(layer, xs, mask))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "lengths, kernel_size, bias, scale",
    [([9, 4], 3, True, 1), ([150, 33], 3, False, 1e3), ([300, 0, 81], 5, True, 1e-3), ([90], 9, True, 1)],
)
def test_gradients_match_complex_step_derivatives(backend, training, lengths, kernel_size, bias, scale):
    layer = perturb_parameters(VariancePredictor(12, 2, 64, kernel_size, bias, 0.0))
    layer.train() if training else layer.eval()
    xs, mask = make_batch(lengths, 12)
    xs *= scale
    rng = np.random.default_rng(2)
    output_weights = rng.standard_normal(mask.shape).astype("float32")
    inputs = to_tensor(xs, stop_gradient=False)
    (layer(inputs, to_tensor(mask))[:, :, 0] * to_tensor(output_weights)).sum().backward()

    def compute_loss(point):
        rows = zip(point["xs"], output_weights, lengths)
        return sum(reference.run_predictor(point, x[:length]) @ weight[:length] for x, weight, length in rows)

    point = {**reference.get_weights(layer), "xs": xs.astype("float64")}
    for name, value in [*layer.named_parameters(), ("xs", inputs)]:
        grad = value.grad.numpy().astype("float64")
        # Derivatives along random directions have a standard deviation equal to the gradient's norm,
        # which sets the scale of the tolerance.
        directions = rng.standard_normal((8, *grad.shape))
        expected = [
            reference.compute_directional_derivative(
                lambda argument, name=name: compute_loss({**point, name: argument}), point[name], direction
            )
            for direction in directions
        ]
        assert_allclose([(grad * direction).sum() for direction in directions], expected)
    assert not inputs.grad.numpy()[mask].any()


@pytest.mark.parametrize("extreme_value", [np.nan, np.inf, 1e30])
def test_extreme_values_do_not_affect_other_utterances(backend, extreme_value):
    layer = perturb_parameters(DurationPredictor(8, 2, 16))
    xs, mask = make_batch([60, 60, 59], 8)
    expected = predict_with_reference(layer, xs, mask)
    xs[1] = extreme_value
    assert_allclose(layer(to_tensor(xs), to_tensor(mask)).numpy()[[0, 2]], expected[[0, 2]])


def test_leading_and_interior_padding_is_isolated(backend):
    layer = perturb_parameters(DurationPredictor(8, 2, 16))
    xs, mask = make_batch([200], 8)
    mask[0, :13] = mask[0, 100:109] = True
    xs[mask] = np.nan
    actual, weights = layer(to_tensor(xs), to_tensor(mask)).numpy()[0], reference.get_weights(layer)
    for span in (slice(13, 100), slice(109, 200)):
        assert_allclose(actual[span], reference.run_predictor(weights, xs[0, span]))


def test_padding_is_read_if_isolate_padding_is_false(backend):
    layer = perturb_parameters(DurationPredictor(8, 2, 16, isolate_padding=False))
    xs, mask = make_batch([50, 30], 8, fill=2.0)
    assert_allclose(
        layer(to_tensor(xs), to_tensor(mask)), predict_with_reference(layer, xs, np.zeros_like(mask)) * ~mask
    )


@pytest.mark.parametrize("offset", [0.0, 0.4, 1.0, 2.5])
def test_inference_rounds_and_clips(backend, offset):
    layer = perturb_parameters(DurationPredictor(8, 2, 16, offset=offset))
    xs, mask = make_batch([40, 25], 8)
    actual = layer.inference(to_tensor(xs), to_tensor(mask))
    expected = np.maximum(np.round(np.exp(predict_with_reference(layer, xs, mask)) - offset), 0) * ~mask
    assert actual.dtype == paddle.int64 and expected.max() > 1
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("shape", [(1, 6), (1, 6, 1)])
@pytest.mark.parametrize("dtype", ["bool", "int64", "float32"])
def test_mask_accepts_each_shape_and_dtype(shape, dtype):
    layer = perturb_parameters(VariancePredictor(8, 1, 8))
    xs, mask = make_batch([6], 8)
    mask[0, 4:] = True
    assert_allclose(
        layer(to_tensor(xs), to_tensor(mask.reshape(shape).astype(dtype))),
        predict_with_reference(layer, xs, mask)[..., None],
    )


def test_empty_or_fully_masked_input_is_accepted(backend):
    layer = DurationPredictor(8, 1, 8)
    assert layer.inference(paddle.zeros([2, 0, 8])).numpy().shape == (2, 0)
    assert layer(paddle.zeros([0, 3, 8])).numpy().shape == (0, 3)
    assert not layer(paddle.ones([2, 3, 8]), paddle.ones([2, 3], "bool")).numpy().any()


def test_bias_false_removes_convolution_bias():
    assert "conv.0.0.bias" not in VariancePredictor(8, bias=False).state_dict()


@pytest.mark.parametrize("reduction, reduce", [("mean", np.mean), ("sum", np.sum), ("none", np.asarray)])
@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_duration_loss_matches_formula(reduction, reduce, shape):
    outputs, targets = np.linspace(0, 2, 6, dtype="float32").reshape(shape), np.arange(6).reshape(shape)
    actual = DurationPredictorLoss(0.5, reduction)(to_tensor(outputs), to_tensor(targets))
    assert_allclose(actual, reduce((outputs - np.log(targets + 0.5)) ** 2))


@pytest.mark.parametrize("dim", [-1, 0, 1, 2, -2])
def test_layer_norm_matches_reference_on_each_axis(dim):
    x = np.random.default_rng(0).standard_normal((4, 5, 6)).astype("float32")
    layer = perturb_parameters(LayerNorm(x.shape[dim], dim))
    expected = reference.apply_layer_norm(x.swapaxes(dim, -1), layer.weight.numpy(), layer.bias.numpy())
    assert_allclose(layer(to_tensor(x)), expected.swapaxes(dim, -1))
    assert layer.dim == dim


@pytest.mark.parametrize("value", [0, -2.5, -np.inf, np.nan])
@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 1, 4), (3, 1), (4,), ()])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_masked_fill_matches_numpy_where(value, shape, dtype):
    rng = np.random.default_rng(0)
    x, mask = rng.standard_normal((2, 3, 4)).astype(dtype), np.asarray(rng.random(shape) < 0.7)
    x[0, 0] = np.nan
    actual = masked_fill(to_tensor(x), to_tensor(mask), value).numpy()
    assert actual.dtype == dtype
    np.testing.assert_array_equal(actual, np.where(mask, value, x))
