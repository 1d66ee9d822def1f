"""Tests for inference, teacher forcing and the loss of `VarianceAdaptor` in each configuration."""

import numpy as np
import pytest
import reference
from helpers import ADAPTOR_VARIANTS, assert_allclose, make_batch, make_small_adaptor, to_tensor

import paddle

TOKEN_COUNTS = [45, 12, 0, 1]
parametrize_variants = pytest.mark.parametrize("variant", ADAPTOR_VARIANTS)


def make_condition_arguments(adaptor, rows=slice(None)):
    """Return the `condition` keyword for `rows` of a batch of four, if the config requires one."""
    condition = np.arange(12, dtype="float32").reshape(4, 3)[rows] / 10
    return {"condition": to_tensor(condition)} if adaptor.config.condition_dim else {}


def make_targets(adaptor, xs, padding):
    """Return the keywords of `forward` and `loss`: learnable functions of `xs`, invalid on padding."""
    ds = np.where(padding, 0, 2 + 3 * (xs[:, :, 0] > 0))
    variances = {"pitch": xs[:, :, 1:2], "energy": xs[:, :, 2:3]}
    if adaptor.config.pitch_unvoiced != "interpolate":
        variances["pitch"] = variances["pitch"] * (xs[:, :, 3:4] > -0.5)
    if adaptor.config.has_physical_units("energy"):
        variances["energy"] = np.exp(variances["energy"] / 2)
    for feature in variances:
        if getattr(adaptor.config, f"{feature}_level") == "frame":
            variances[feature] = reference.expand(variances[feature], ds, np.nan)
    arrays = {"durations": np.where(padding, -7, ds), **variances, "x_masks": padding}
    return {name: to_tensor(array) for name, array in arrays.items()}


def compute_reference_embedding(weights, feature, values):
    """Apply the convolutional embedding of `feature` to `values` (N, 1) in NumPy."""
    return reference.apply_conv(
        values, weights[f"{feature}_embed.0.weight"], weights[f"{feature}_embed.0.bias"]
    )


def test_inference_matches_reference(backend):
    adaptor = make_small_adaptor()
    xs, padding = make_batch(TOKEN_COUNTS, 8)
    output = adaptor.inference(to_tensor(xs), to_tensor(padding))
    # The field order is public: the documentation unpacks the result.
    assert output._fields == ("frames", "frame_lengths", "durations", "pitch", "energy")
    frames, lengths, ds, pitch, energy = (field.numpy() for field in output)
    assert lengths.tolist() == ds.sum(1).tolist()
    assert lengths[0] > 90
    weights = reference.get_weights(adaptor)
    for row, token_count in enumerate(TOKEN_COUNTS):
        expected_frames, expected_log_ds, expected_pitch, expected_energy = reference.run_adaptor(
            weights, xs[row, :token_count], ds[row, :token_count]
        )
        expected_ds = np.maximum(np.round(np.exp(expected_log_ds) - 1), 0)
        assert_allclose(frames[row, : lengths[row]], expected_frames)
        np.testing.assert_array_equal(ds[row, :token_count], expected_ds)
        assert_allclose(pitch[row, :token_count, 0], expected_pitch, scale=pitch)
        assert_allclose(energy[row, :token_count, 0], expected_energy, scale=energy)
        assert not frames[row, lengths[row] :].any()
    assert not (ds[padding].any() or pitch[padding].any() or energy[padding].any())


def test_teacher_forcing_and_loss_match_reference(backend):
    adaptor = make_small_adaptor()
    xs, padding = make_batch(TOKEN_COUNTS, 8)
    targets = make_targets(adaptor, xs, padding)
    output = adaptor(to_tensor(xs), **targets)
    weights = reference.get_weights(adaptor)
    errors = []
    for row, token_count in enumerate(TOKEN_COUNTS):
        x = xs[row, :token_count]
        ds = targets["durations"].numpy()[row, :token_count]
        _, log_ds, pitch, energy = reference.run_adaptor(weights, x, ds)
        errors.append(np.stack([log_ds - np.log(ds + 1), pitch - x[:, 1], energy - x[:, 2]]))
        embedded = x + compute_reference_embedding(weights, "pitch", x[:, 1:2])
        embedded = embedded + compute_reference_embedding(weights, "energy", x[:, 2:3])
        assert_allclose(output.frames.numpy()[row, : ds.sum()], np.repeat(embedded, ds, 0))
    mean_squared_errors = (np.concatenate(errors, 1) ** 2).mean(1)
    losses = adaptor.loss(output, **targets)
    actual = [float(getattr(losses, name)) for name in ("total", "duration", "pitch", "energy", "voicing")]
    assert_allclose(actual, [mean_squared_errors.sum(), *mean_squared_errors, 0])


def test_voicing_head_loss_and_decision_match_reference():
    adaptor = make_small_adaptor(pitch_unvoiced="head")
    xs, padding = make_batch(TOKEN_COUNTS, 8)
    targets = make_targets(adaptor, xs, padding)
    output = adaptor(to_tensor(xs), **targets)
    losses = adaptor.loss(output, **targets)
    target_pitch = targets["pitch"].numpy()[~padding]
    logits = output.voicing.numpy()[~padding]
    is_voiced = target_pitch != 0
    assert_allclose(losses.voicing, np.log1p(np.exp(np.where(is_voiced, -logits, logits))).mean())
    assert_allclose(losses.pitch, ((output.pitch.numpy()[~padding] - target_pitch)[is_voiced] ** 2).mean())
    predicted_pitch = adaptor.inference(to_tensor(xs), to_tensor(padding)).pitch.numpy()[~padding]
    np.testing.assert_array_equal(predicted_pitch != 0, logits > 0)


def test_unvoiced_embedding_is_added_only_to_unvoiced_tokens():
    adaptor = make_small_adaptor(pitch_unvoiced="head", use_energy_pred=False)
    xs, _ = make_batch([3], 8)
    pitch = np.array([[0.5], [0], [-1]])
    weights = reference.get_weights(adaptor)
    expected = xs[0] + compute_reference_embedding(weights, "pitch", pitch)
    expected[1] += weights["unvoiced_embed.weight"][0]
    output = adaptor(to_tensor(xs), to_tensor([[1, 1, 1]]), to_tensor(pitch[None]))
    assert_allclose(output.frames[0], expected)


def test_frame_level_energy_predictor_input_includes_pitch_embedding():
    adaptor = make_small_adaptor(pitch_level="frame", energy_level="frame")
    xs, _ = make_batch([9], 8)
    output = adaptor.inference(to_tensor(xs))
    weights = reference.get_weights(adaptor)
    frames = np.repeat(xs[0], output.durations.numpy()[0], 0)
    for feature in ("pitch", "energy"):
        expected = reference.run_predictor(weights, frames, f"{feature}_predictor.")[:, None]
        assert_allclose(getattr(output, feature)[0], expected)
        frames = frames + compute_reference_embedding(weights, feature, expected)
    assert_allclose(output.frames[0], frames)


@parametrize_variants
def test_batched_inference_matches_single_utterance(backend, variant):
    adaptor = make_small_adaptor(**ADAPTOR_VARIANTS[variant])
    xs, padding = make_batch(TOKEN_COUNTS, 8)
    batched = adaptor.inference(to_tensor(xs), to_tensor(padding), 1.3, **make_condition_arguments(adaptor))
    for row, token_count in enumerate(TOKEN_COUNTS):
        utterance = to_tensor(xs[row : row + 1, :token_count])
        single = adaptor.inference(utterance, None, 1.3, **make_condition_arguments(adaptor, [row]))
        for batched_field, single_field in zip(batched, single):
            if single_field is not None:
                actual = np.atleast_1d(batched_field.numpy()[row])
                expected = np.atleast_1d(single_field.numpy()[0])
                assert_allclose(actual[: len(expected)], expected, scale=batched_field)
                assert not actual[len(expected) :].any()


@parametrize_variants
def test_training_halves_every_loss_term(variant):
    no_dropout = {"pitch_predictor_dropout": 0.0, "energy_predictor_dropout": 0.0, "pitch_embed_dropout": 0.0}
    adaptor = make_small_adaptor(**ADAPTOR_VARIANTS[variant], **no_dropout)
    adaptor.train()
    optimizer = paddle.optimizer.Adam(0.01, parameters=adaptor.parameters())

    def run_batch(seed):
        xs, padding = make_batch([40, 30, 40, 9], 8, seed=seed)
        targets = make_targets(adaptor, xs, padding)
        output = adaptor(to_tensor(xs), **targets, **make_condition_arguments(adaptor))
        return adaptor.loss(output, **targets), output.frames

    initial_losses, _ = run_batch(seed=0)
    for step in range(100):
        losses, frames = run_batch(seed=step + 1)
        # The second term replaces a decoder's loss, so that the embeddings receive gradients.
        (losses.total + 1e-3 * frames.square().mean()).backward()
        if step == 0:
            assert all(np.abs(parameter.grad.numpy()).max() > 0 for parameter in adaptor.parameters())
        optimizer.step()
        optimizer.clear_grad()
    adaptor.eval()
    final_losses, _ = run_batch(seed=0)
    assert all(float(final) <= 0.5 * float(initial) for final, initial in zip(final_losses, initial_losses))


@pytest.mark.parametrize("stop_gradient", [True, False])
def test_stop_gradient_setting_detaches_pitch_predictor_input(stop_gradient):
    adaptor = make_small_adaptor(stop_gradient_from_pitch_predictor=stop_gradient)
    xs, padding = make_batch([5], 8)
    inputs = to_tensor(xs, stop_gradient=False)
    adaptor(inputs, **make_targets(adaptor, xs, padding)).pitch.sum().backward()
    assert (inputs.grad is None) == stop_gradient


def test_inputs_are_not_mutated(backend):
    adaptor = make_small_adaptor()
    xs, padding = make_batch([45, 12], 8)
    inputs = to_tensor(xs)
    targets = make_targets(adaptor, xs, padding)
    tensors = [inputs, *targets.values()]
    original_values = [tensor.numpy() for tensor in tensors]
    adaptor.loss(adaptor(inputs, **targets), **targets).total.backward()
    adaptor.inference(
        inputs, targets["x_masks"], 1.5, durations=targets["durations"], pitch=targets["pitch"], pitch_shift=2
    )
    for tensor, original_value in zip(tensors, original_values):
        np.testing.assert_array_equal(tensor, original_value)


@parametrize_variants
def test_with_frames_false_omits_only_frames(variant):
    adaptor = make_small_adaptor(**ADAPTOR_VARIANTS[variant])
    xs, padding = make_batch(TOKEN_COUNTS, 8)
    condition_arguments = make_condition_arguments(adaptor)
    for method, arguments in (
        (adaptor, make_targets(adaptor, xs, padding)),
        (adaptor.inference, {"x_masks": to_tensor(padding)}),
    ):
        actual = method(to_tensor(xs), **arguments, **condition_arguments, with_frames=False)._asdict()
        expected = method(to_tensor(xs), **arguments, **condition_arguments)._asdict()
        assert actual.pop("frames") is None
        for name in actual:
            np.testing.assert_array_equal(actual[name], expected[name])


@pytest.mark.parametrize("duration", [-1.0, np.nan, 1e30])
def test_invalid_target_duration_raises(backend, duration):
    adaptor = make_small_adaptor()
    xs, padding = make_batch([3], 8)
    targets = {**make_targets(adaptor, xs, padding), "durations": to_tensor([[1, duration, 1]])}
    with pytest.raises(ValueError, match="durations"):
        adaptor(to_tensor(xs), **targets)
