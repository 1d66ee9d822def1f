"""Tests of the metrics and the plot of `evaluate`."""

import json

import numpy as np
import pytest
from helpers import assert_allclose, format_textgrid
from training.synthetic_corpus import FRAME_RATE_FLAGS
from training.training_helpers import get_cli_error, run_cli, run_cli_json

import paddle_predictor as pp
from paddle_predictor.training import plots

pytestmark = pytest.mark.xdist_group("training")


def test_trained_model_outperforms_phone_mean_baseline(model_directory, corpus_directory, capsys):
    command = ["evaluate", model_directory, corpus_directory / "dev"]
    report = run_cli_json(capsys, *command)
    assert report["log_duration_rmse"] < 0.4 * report["baseline"]["log_duration_rmse"]
    assert report["pitch_rmse_semitones"] < 1
    assert report["baseline"]["pitch_rmse_semitones"] == pytest.approx(6, abs=0.5)
    assert report["voicing_error"] == 0
    assert f"{report['energy_rmse']:.3f}" in run_cli(capsys, *command).out


def test_duration_metrics_match_closed_form_values(tmp_path):
    (tmp_path / "train").write_text("u|s|a 1 b 3 a 7")
    (tmp_path / "dev").write_text("v|t|a 7 b 1\nw|t|b 3")
    model = pp.fit(tmp_path / "train", tmp_path / "model", sample_rate=8000, hop_length=100, epochs=1)
    # Predict 1.4 frames for every phone, which rounds to 1.
    output_layer = model.adaptor.duration_predictor.linear
    output_layer.weight.set_value(output_layer.weight * 0)
    output_layer.bias.set_value(np.log([2.4]).astype("float32"))
    report = pp.evaluate(model, tmp_path / "dev")
    assert_allclose(report["log_duration_rmse"], np.sqrt(np.mean(np.log(np.array([8, 2, 4]) / 2.4) ** 2)))
    assert_allclose(report["duration_rmse_ms"], 12.5 * np.sqrt((6**2 + 0 + 2**2) / 3))
    assert_allclose(report["length_error"], (6 / 8 + 2 / 3) / 2)
    assert_allclose(report["baseline"]["log_duration_rmse"], np.log(2) * np.sqrt(2 / 3))
    assert_allclose(report["baseline"]["length_error"], (2 / 8 + 0) / 2)


def test_unknown_phones_and_speakers_are_skipped_and_counted(model_directory, tmp_path, capsys):
    durations_path = tmp_path / "durations.txt"
    durations_path.write_text("u|low|a1 12 zh 3\nv|low|a1 12 s 10\nw|low|q 1\nx|other|a1 12")
    output = run_cli(capsys, "evaluate", model_directory, durations_path, "--format=json")
    report = json.loads(output.out)
    assert (report["utterances"], report["phones"], report["left_out"]) == (1, 2, 3)
    assert output.err.splitlines() == [
        "Skipped 2 utterances: phone not in the model (u [zh], w [q])",
        "Skipped 1 utterance: speaker not in the model (x [other])",
    ]


def test_skipping_every_utterance_is_an_error(model_directory, tmp_path, capsys):
    durations_path = tmp_path / "durations.txt"
    durations_path.write_text("u|low|zh 3")
    assert "phone not in the model (zh)" in get_cli_error(capsys, "evaluate", model_directory, durations_path)


def test_boundary_labels_have_zero_duration_error(mandarin_model_directory, tmp_path):
    durations_path = tmp_path / "durations.txt"
    durations_path.write_text("u|you|#1 0 #2 0")
    assert pp.evaluate(mandarin_model_directory, durations_path)["log_duration_rmse"] == 0


def test_pause_labels_of_fit_are_reused(mandarin_model_directory, tmp_path):
    durations_path = tmp_path / "durations.txt"
    durations_path.write_text("u|you|n 5 breath 30 h 6")
    assert pp.evaluate(mandarin_model_directory, durations_path)["phones"] == 3


def test_tier_of_fit_is_reused_unless_overridden(tmp_path, capsys):
    train_path, test_path, model_path = tmp_path / "u.TextGrid", tmp_path / "v.TextGrid", tmp_path / "model"
    for path, tier in [(train_path, "segments"), (test_path, "other")]:
        path.write_text(format_textgrid([(0, 0.1, "m"), (0.1, 0.3, "a")], tier))
    flags = ["--tier=segments", "--output", model_path, "--epochs=1", *FRAME_RATE_FLAGS]
    run_cli(capsys, "fit", train_path, *flags)
    assert run_cli_json(capsys, "evaluate", model_path, train_path)["phones"] == 2
    assert run_cli_json(capsys, "evaluate", model_path, test_path, "--tier=other")["phones"] == 2


def test_unwritable_plot_path_is_reported_before_reading_the_corpus(model_directory, capsys):
    plot_path = model_directory / "weights.npz/new/plot.png"
    error = get_cli_error(capsys, "evaluate", model_directory, "missing corpus", "--plot", plot_path)
    assert "cannot write" in error


def test_f0_flags_override_the_stored_pitch_range(model_directory, corpus_directory, capsys):
    # With this maximum, the pitch tracker reports the high speaker an octave too low.
    flags = ["--f0min=60", "--f0max=160"]
    report = run_cli_json(capsys, "evaluate", model_directory, corpus_directory / "dev", *flags)
    assert report["pitch_rmse_semitones"] > 6


def test_plotted_pitch_matches_reported_rmse(
    model_directory, corpus_directory, tmp_path, capsys, monkeypatch
):
    panels_by_title = {}

    def record_and_write_plot(panels, path):
        panels_by_title.update({panel.title: panel for panel in panels})
        plots.write_comparison_plot(panels, path)

    monkeypatch.setattr("paddle_predictor.training.evaluate.write_comparison_plot", record_and_write_plot)
    plot_path = tmp_path / "plot.png"
    report = run_cli_json(capsys, "evaluate", model_directory, corpus_directory / "dev", "--plot", plot_path)
    assert plot_path.read_bytes().startswith(b"\x89PNG")
    panel = panels_by_title["pitch of voiced phones (Hz)"]
    assert_allclose([panel.expected.min(), panel.expected.max()], [100, 280], 0.03)
    semitone_errors = 12 * np.log2(panel.predicted / panel.expected)
    assert_allclose(np.sqrt(np.mean(semitone_errors**2)), report["pitch_rmse_semitones"], 1e-3)
