"""Tests for `StochasticDurationPredictor` and its spline."""

import numpy as np
from helpers import assert_allclose, make_batch, to_tensor

import paddle_predictor as pp
from paddle_predictor.prosody.stochastic.spline import apply_spline
import paddle


def test_spline_inverse_and_log_derivative():
    rng = np.random.default_rng(0)
    x = to_tensor(np.linspace(-7, 7, 200).reshape(1, -1, 1))
    bin_logits = to_tensor(np.repeat(rng.standard_normal((1, 1, 2, 10)), 200, 1))
    raw_slopes = to_tensor(np.repeat(rng.standard_normal((1, 1, 9)), 200, 1))

    def transform(values, inverse=False):
        return apply_spline(values, bin_logits, raw_slopes, tail_bound=5.0, inverse=inverse)[0]

    y, log_derivative = apply_spline(x, bin_logits, raw_slopes, tail_bound=5.0, inverse=False)
    assert_allclose(transform(y, inverse=True), x, 1e-9)
    assert_allclose(log_derivative.exp(), (transform(x + 1e-6) - transform(x - 1e-6)) / 2e-6, 1e-6)
    # The spline is the identity in the tails, but not inside the bound.
    assert_allclose(y[:, :25], x[:, :25], 0)
    assert float((y - x).abs().max()) > 0.5


def test_identity_flows_produce_log_normal_distribution():
    # With equal bins and a slope of 1 at every knot, each coupling is the identity, so the loss has a
    # closed form.
    predictor = pp.StochasticDurationPredictor(4, flows=2)
    for name, parameter in predictor.named_parameters():
        if name.endswith("proj.bias") and "flows" in name:
            parameter.set_value(np.array([0] * 20 + [np.log(np.expm1(0.999))] * 9, "float32"))
    x = paddle.ones([1, 4, 50])
    x_mask = paddle.ones([1, 1, 50])
    noise = make_batch([50], 2)[0].transpose(0, 2, 1)
    assert_allclose(predictor(x, x_mask, inverse=True, noise=to_tensor(noise))[0, 0], noise[0, 0])

    durations = np.arange(1, 51, dtype="float32")
    offsets = 1 / (1 + np.exp(-noise[0, 0]))
    log_durations = np.log(durations - offsets)
    expected = (log_durations**2 - noise[0, 0] ** 2) / 2 + log_durations - np.log(offsets * (1 - offsets))
    actual = predictor(x, x_mask, to_tensor(durations[None, None]), noise=to_tensor(noise))
    assert_allclose(actual, [expected.sum()])


def test_training_learns_mean_and_per_token_standard_deviation():
    adaptor = pp.VarianceAdaptor(
        8,
        duration_predictor_type="stochastic",
        duration_predictor_layers=1,
        duration_predictor_flows=2,
        use_pitch_pred=False,
        use_energy_pred=False,
    )
    scheduler = paddle.optimizer.lr.CosineAnnealingDecay(0.03, 250)
    optimizer = paddle.optimizer.Adam(scheduler, parameters=adaptor.parameters())
    rng = np.random.default_rng(0)
    token_ids = np.arange(400) % 2
    log_duration_stds = 0.15 + 0.35 * token_ids
    xs = to_tensor(np.eye(8, dtype="float32")[token_ids][None])
    for _ in range(250):
        ds = to_tensor(np.exp(2.5 + log_duration_stds * rng.standard_normal((1, 400))).astype("int64"))
        adaptor.loss(adaptor(xs, ds), ds).total.backward()
        optimizer.step()
        optimizer.clear_grad()
        scheduler.step()
    adaptor.eval()
    log_durations = np.log(adaptor.inference(xs.tile([10, 1, 1])).durations.numpy() + 0.5)
    actual = [log_durations[:, ::2].std(), log_durations[:, 1::2].std(), log_durations.mean()]
    np.testing.assert_allclose(actual, [0.15, 0.5, 2.5], rtol=0.15)
