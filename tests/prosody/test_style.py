"""Tests for `StyleEncoder` and `ProsodyVAE`, alone and in `VarianceAdaptor`."""

import numpy as np
import pytest
from helpers import assert_allclose, make_batch, make_small_adaptor, perturb_parameters, to_tensor

import paddle_predictor as pp
import paddle

ADAPTOR_STYLE_SETTINGS = {"style_dim": 8, "style_reference_dim": 6, "style_conv_layers": 2}


def make_encoder(style):
    options = {"conv_layers": 2, "conv_chans_list": (4, 4), "gru_units": 8}
    if style == "vae":
        return pp.ProsodyVAE(idim=6, latent_dim=3, **options)
    return pp.StyleEncoder(idim=6, gst_tokens=5, gst_token_dim=8, gst_heads=2, **options)


def compute_style(encoder, *arrays):
    """Return a deterministic style: the output of a `StyleEncoder`, or the posterior mean of a VAE."""
    output = encoder(*map(to_tensor, arrays))
    return output.mean if isinstance(output, pp.Posterior) else output


@pytest.mark.parametrize("style", ["tokens", "vae"])
def test_style_is_independent_of_padding_and_batch(style):
    encoder = perturb_parameters(make_encoder(style), noise_std=0.02)
    lengths = [33, 18, 1]
    speech, padding = make_batch(lengths, 6)
    batched = compute_style(encoder, speech, padding)
    for row, length in enumerate(lengths):
        assert_allclose(batched[row], compute_style(encoder, speech[row : row + 1, :length])[0])
    # In training mode, the batch statistics must exclude the padding.
    encoder.train()
    padded = compute_style(encoder, speech[1:2], padding[1:2])
    assert_allclose(padded, compute_style(encoder, speech[1:2, :18]))


@pytest.mark.parametrize("style", ["tokens", "vae"])
def test_inverted_reference_mask_raises(style):
    speech, padding = make_batch([33, 18, 1], 6)
    with pytest.raises(ValueError, match="reference mask must be true only on trailing padding"):
        compute_style(make_encoder(style), speech, ~padding)


def test_from_weights_matches_reference():
    encoder = perturb_parameters(make_encoder("tokens"))
    token_weights = np.array([[0.5, 0, -0.3, 0, 1]], "float32")
    state = {name: value.numpy() for name, value in encoder.stl.state_dict().items()}
    values = np.tanh(state["gst_embs"]) @ state["mha.linear_v.weight"] + state["mha.linear_v.bias"]
    expected = token_weights @ values @ state["mha.linear_out.weight"] + state["mha.linear_out.bias"]
    assert_allclose(encoder.from_weights(to_tensor(token_weights)), expected)


def test_vae_interpolation_sampling_and_kl_match_definitions():
    vae = perturb_parameters(make_encoder("vae"))
    vae.moments.bias.set_value(np.array([1, 0, -1, -2, 0, 1], "float32"))
    speech = to_tensor(make_batch([20, 20], 6)[0])
    assert_allclose(vae.interpolate(speech[:1], speech[1:], 0.25), [[0.75, 0.25]] @ vae(speech).mean.numpy())
    assert float(vae.sample(20_000, 0.5).std()) == pytest.approx(0.5, rel=0.02)

    # Compare the closed-form KL divergence with a Monte Carlo estimate.
    vae.train()
    posterior = pp.Posterior(*(field.numpy() for field in vae(speech[:1].tile([20_000, 1, 1]))))
    variance = np.exp(posterior.log_variance)
    log_q = -((posterior.style - posterior.mean) ** 2 / variance + posterior.log_variance).sum(1) / 2
    log_p = -(posterior.style**2).sum(1) / 2
    assert (log_q - log_p).mean() == pytest.approx(posterior.kl[0], rel=0.03)
    assert_allclose(posterior.style.var(0), variance[0], 0.03)


def test_kl_weight_increases_linearly_during_warmup():
    adaptor = make_small_adaptor(style="vae", vae_beta=2.0, vae_warmup_steps=100, **ADAPTOR_STYLE_SETTINGS)
    xs = to_tensor(make_batch([9], 8)[0])
    targets = {"durations": paddle.ones([1, 9], "int64"), "pitch": xs[:, :, 0], "energy": xs[:, :, 1]}
    output = adaptor(xs, **targets, reference=xs[:, :, :6])
    for step, kl_weight in ((0, 0), (25, 0.5), (500, 2), (None, 2)):
        losses = adaptor.loss(output, **targets, step=step)
        other_terms = losses.duration + losses.pitch + losses.energy + losses.voicing
        assert_allclose(losses.total, other_terms + kl_weight * output.kl[0], 1e-6)


@pytest.mark.parametrize("style", ["tokens", "vae"])
def test_inference_with_reference_and_noise_is_independent_of_batch(backend, style):
    adaptor = make_small_adaptor(style=style, duration_predictor_type="stochastic", **ADAPTOR_STYLE_SETTINGS)
    xs, padding = make_batch([30, 11], 8)
    speech, speech_padding = make_batch([9, 25], 6)
    noise = make_batch([30, 30], 2, seed=3)[0].transpose(0, 2, 1)
    batched = adaptor.inference(
        to_tensor(xs),
        to_tensor(padding),
        reference=to_tensor(speech),
        reference_masks=to_tensor(speech_padding),
        noise=to_tensor(noise),
    )
    single = adaptor.inference(
        to_tensor(xs[1:, :11]), reference=to_tensor(speech[1:]), noise=to_tensor(noise[1:, :, :11])
    )
    assert batched.durations[1].tolist() == single.durations[0].tolist() + [0] * 19
    assert_allclose(batched.frames[1, : single.frames.shape[1]], single.frames[0])

    # The default style is deterministic at temperature 0, and differs from the style of the reference.
    first, second = (adaptor.inference(to_tensor(xs), to_tensor(padding), temperature=0) for _ in range(2))
    assert_allclose(first.pitch, second.pitch, 0)
    assert float((first.pitch - batched.pitch).abs().max()) > 1e-3
