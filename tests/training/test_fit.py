"""Tests of the accuracy, defaults, loss and batching of `fit`."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from helpers import ROOT, assert_allclose, to_tensor
from training.synthetic_corpus import (
    FRAME_RATE_FLAGS,
    FRAME_RATE_OPTIONS,
    write_durations_file,
    write_small_config,
)
from training.training_helpers import get_column, run_cli

import paddle_predictor as pp
from paddle_predictor.config.loading import load_fit_config, read_yaml
from paddle_predictor.training.batching import group_by_length
from paddle_predictor.training.loss import compute_loss, compute_pitch_step_loss
from paddle_predictor.training.trainer import Trainer

pytestmark = pytest.mark.xdist_group("training")


def test_model_learns_durations_pitch_voicing_and_energy(model_directory):
    (prediction,) = pp.predict(model_directory, "a1 s o1 $n a2 a1", speaker="high")
    phones = prediction.phones[:5]
    np.testing.assert_allclose(get_column(phones, "frames"), [12, 10, 24, 6, 8], atol=1)
    np.testing.assert_allclose(get_column(phones, "pitch_hz"), [200, 0, 220, 240, 280], rtol=0.07)
    assert phones[1]["energy"] < 0.4 * phones[0]["energy"]


def test_pitch_range_is_estimated_per_speaker(model_directory):
    ranges = pp.load_model(model_directory).inventory.pitch_ranges_hz
    assert ranges["low"][0] < 100 and ranges["low"][1] > 140
    assert ranges["high"][0] < 200 and ranges["high"][1] > 280
    assert_allclose(ranges["high"], 2 * np.array(ranges["low"]), 0.15)


def test_explicit_pitch_range_is_logged_and_stored(corpus_directory, tmp_path, capsys):
    flags = ["--output", tmp_path, "--epochs=1", "--f0min=70", "--f0max=400", *FRAME_RATE_FLAGS]
    summary = run_cli(capsys, "fit", corpus_directory / "dev", *flags).err.splitlines()[0]
    assert summary == (
        "8 utterances, 2 speakers, 0.00 hours, pitch range 70-400 Hz; "
        "training targets: durations, pitch, energy, voicing"
    )
    assert pp.load_model(tmp_path).inventory.pitch_ranges_hz == {"high": [70, 400], "low": [70, 400]}


@pytest.mark.parametrize("flags, expected_length", [(FRAME_RATE_FLAGS, "1.50 hours"), ([], "540,000 frames")])
def test_corpus_summary_reports_hours_or_frames(tmp_path, capsys, flags, expected_length):
    durations_path = tmp_path / "durations.txt"
    durations_path.write_text("u|me|a 500000 b 40000")
    output = run_cli(capsys, "fit", durations_path, "--output", tmp_path / "model", "--epochs=1", *flags)
    summary = output.err.splitlines()[0]
    assert summary == f"1 utterance, 1 speaker, {expected_length}; training targets: durations"


def test_dev_utterances_with_unknown_phones_are_skipped(tmp_path, capsys):
    (tmp_path / "train").write_text("u|me|a 3 b 4")
    (tmp_path / "dev").write_text("v|me|a 3 zh 4\nw|me|b 3")
    flags = ["--dev", tmp_path / "dev", "--output", tmp_path / "model", "--epochs=1"]
    log = run_cli(capsys, "fit", tmp_path / "train", *flags).err
    assert "Skipped 1 utterance: phone not in the model (v [zh])" in log
    assert "dev loss" in log


def test_epoch_with_lowest_dev_loss_is_saved(tmp_path, monkeypatch):
    dev_losses = iter([3.0, 1.0, 2.0])
    epoch_biases = []

    def mock_compute_dev_loss(trainer, samples):
        epoch_biases.append(trainer.checkpoint.average_weights["adaptor.duration_predictor.linear.bias"])
        return next(dev_losses)

    monkeypatch.setattr(Trainer, "_compute_dev_loss", mock_compute_dev_loss)
    durations_path = write_durations_file(tmp_path / "durations.txt", 3)
    pp.fit(durations_path, tmp_path / "model", dev=durations_path, epochs=3)
    saved_bias = pp.load_model(tmp_path / "model").adaptor.duration_predictor.linear.bias.numpy()
    assert [saved_bias == bias for bias in epoch_biases] == [False, True, False]


def test_defaults_scale_with_corpus_size():
    _, default_config = load_fit_config()
    base_config = default_config.with_overrides({"batch_tokens": 77})
    phone_counts = (10, 50_000, 200_000, 800_000, 10**7)
    configs = [base_config.with_corpus_defaults(phone_count) for phone_count in phone_counts]
    assert [config.encoder_blocks for config in configs] == [4, 4, 5, 6, 6]
    assert [config.encoder_dropout for config in configs] == [0.2, 0.2, 0.15, 0.1, 0.1]
    assert {config.batch_tokens for config in configs} == {77}


def test_explicit_hidden_size_overrides_corpus_default(tmp_path):
    (tmp_path / "config.yaml").write_text("adim: 128")
    durations_path = write_durations_file(tmp_path / "durations.txt", 1)
    model = pp.fit(durations_path, tmp_path / "model", config=tmp_path / "config.yaml", epochs=1)
    assert (model.adaptor.config.adim, model.adaptor.config.duration_predictor_chans) == (128, 64)


def test_fit_yaml_matches_the_defaults():
    adaptor_config, training_config = load_fit_config()
    assert load_fit_config(ROOT / "configs/fit.yaml") == (adaptor_config, training_config)
    assert read_yaml(ROOT / "configs/fit.yaml")["training"] == vars(training_config)


def test_pitch_step_loss_skips_unvoiced_phones_and_utterance_boundaries():
    target = to_tensor([[1.0, 0, 3, 0], [5, 4, 0, 0]])
    predicted = to_tensor([[2.0, 9, 7, 9], [-1, -3, 9, 9]]).unsqueeze(2)
    assert_allclose(compute_pitch_step_loss(predicted, target), ((5 - 2) ** 2 + (-2 + 1) ** 2) / 2)
    assert compute_pitch_step_loss(predicted[:, :1], target[:, :1]) == 0


def test_loss_applies_each_configured_weight(model_directory):
    model = pp.load_model(model_directory)
    loss_weights = {"pitch_weight": 2, "pitch_step_weight": 3, "voicing_weight": 5, "energy_weight": 7}
    model.training_config = model.training_config.with_overrides(loss_weights)
    targets = {
        "durations": to_tensor([[1, 9, 4]]),
        "pitch": to_tensor([[1.0, 0, -2]]),
        "energy": to_tensor([[1.0, 2, 0]]),
    }
    batch = {
        "phones": to_tensor([[0, 1, 2]]),
        "x_masks": to_tensor([[False] * 3]),
        "speaker": to_tensor([0]),
        **targets,
    }
    predictions = model(**batch)
    losses = model.adaptor.loss(predictions, **targets)
    step_loss = compute_pitch_step_loss(predictions.pitch, targets["pitch"])
    expected = losses.duration + 2 * losses.pitch + 3 * step_loss + 5 * losses.voicing + 7 * losses.energy
    assert_allclose(compute_loss(model, predictions, batch, step=None), expected)


@hypothesis.given(
    lengths=st.lists(st.integers(1, 30), min_size=1),
    max_tokens=st.integers(1, 90),
    seed=st.none() | st.integers(0, 9),
)
def test_batches_partition_the_samples_and_respect_max_tokens(lengths, max_tokens, seed):
    rng = None if seed is None else np.random.default_rng(seed)
    batches = group_by_length([{"phones": np.zeros(length)} for length in lengths], max_tokens, rng)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for batch in batches:
        assert len(batch) == 1 or len(batch) * max(lengths[index] for index in batch) <= max_tokens


def test_frame_level_model_trains_predicts_and_exports(corpus_directory, tmp_path):
    config_path = write_small_config(tmp_path / "config.yaml", "paper.yaml")
    model = pp.fit(
        corpus_directory / "train", tmp_path / "model", config=config_path, epochs=12, **FRAME_RATE_OPTIONS
    )
    assert pp.evaluate(model, corpus_directory / "dev")["pitch_rmse_semitones"] < 1.5

    (prediction,) = pp.predict(model, "a1 s a2", speaker="low")
    np.testing.assert_allclose(get_column(prediction.phones, "pitch_hz"), [100, 0, 140], rtol=0.1)
    (controlled,) = pp.predict(model, "a1 a2", speaker="low", durations=[2, 1], pitch_hz=[100, 100, 130])
    assert_allclose(get_column(controlled.phones, "pitch_hz"), [100, 130], 0.01)

    pp.export_model(model, tmp_path / "export")
    phone_ids = model.inventory.get_phone_ids(["a1", "s", "a2"])
    outputs = pp.ExportedModel(tmp_path / "export")(phones=[phone_ids], x_masks=[[0] * 3], speaker=1, alpha=1)
    for feature in ("pitch_hz", "energy"):
        assert_allclose(outputs[feature][0], get_column(prediction.phones, feature))
