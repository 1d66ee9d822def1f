"""Tests of interrupted, repeated, concurrent and distributed runs of `fit`, and of its output directory."""

import os
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import run_python
from training.synthetic_corpus import (
    FRAME_RATE_FLAGS,
    FRAME_RATE_OPTIONS,
    write_durations_file,
    write_small_config,
)
from training.training_helpers import get_cli_error, read_arrays, run_cli

import paddle_predictor as pp
from paddle_predictor.training.trainer import Trainer

pytestmark = pytest.mark.xdist_group("training")
MODEL_FILENAMES = ["predictor.json", "weights.npz"]


@pytest.fixture
def durations_path(tmp_path):
    return write_durations_file(tmp_path / "durations.txt", 3)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "model"


def read_flat_weights(model_directory):
    return np.concatenate([array.ravel() for array in read_arrays(model_directory / "weights.npz").values()])


def run_interrupted_fit(monkeypatch, durations_path, output_directory, **options):
    """Train for two epochs, and raise `KeyboardInterrupt` just before the model is saved."""

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("paddle_predictor.training.fit.save_model", raise_interrupt)
        pp.fit(durations_path, output_directory, epochs=2, **options)


def test_killed_run_resumes_to_identical_weights(tmp_path, output_directory, capsys):
    durations_path = write_durations_file(tmp_path / "durations.txt", 40)
    config_path = write_small_config(tmp_path / "config.yaml")
    command = ["fit", durations_path, "--config", config_path, "--epochs=15", "--output"]
    run_cli(capsys, *command, tmp_path / "uninterrupted")
    arguments = [sys.executable, "-m", "paddle_predictor", *command, output_directory]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        while not (output_directory / "resume.npz").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert "resuming after epoch" in run_cli(capsys, *command, output_directory).err
    np.testing.assert_array_equal(
        read_flat_weights(output_directory), read_flat_weights(tmp_path / "uninterrupted")
    )
    assert sorted(os.listdir(output_directory)) == MODEL_FILENAMES


@pytest.mark.parametrize("changed_options", [{"seed": 1}, FRAME_RATE_OPTIONS])
def test_checkpoint_with_different_settings_is_rejected(
    durations_path, output_directory, monkeypatch, changed_options
):
    run_interrupted_fit(monkeypatch, durations_path, output_directory)
    with pytest.raises(FileExistsError, match="unfinished run"):
        pp.fit(durations_path, output_directory, epochs=2, **changed_options)


def test_corrupt_checkpoint_is_reported_and_preserved(durations_path, output_directory, monkeypatch, capsys):
    run_interrupted_fit(monkeypatch, durations_path, output_directory)
    checkpoint_path = output_directory / "resume.npz"
    original = checkpoint_path.read_bytes()
    partly_zeroed = original[:9000] + bytes(5000) + original[14000:]
    for corrupt in (b"", original[:100], original[: len(original) // 2], original[:-1], partly_zeroed):
        checkpoint_path.write_bytes(corrupt)
        error = get_cli_error(capsys, "fit", durations_path, "--output", output_directory, "--epochs=2")
        assert "resume.npz is corrupt" in error
        assert checkpoint_path.read_bytes() == corrupt


def test_concurrent_run_with_same_output_is_rejected(durations_path, output_directory, monkeypatch, capsys):
    original_train_model = Trainer.train_model
    errors = []

    def start_second_run_and_train(trainer, *samples):
        monkeypatch.setattr(Trainer, "train_model", original_train_model)
        flags = ["--output", output_directory, "--epochs=1", "--seed=2"]
        errors.append(get_cli_error(capsys, "fit", durations_path, *flags))
        original_train_model(trainer, *samples)

    monkeypatch.setattr(Trainer, "train_model", start_second_run_and_train)
    pp.fit(durations_path, output_directory, epochs=1, seed=1)
    assert "another run is writing" in errors[0]
    assert pp.load_model(output_directory).training_config.seed == 1


def test_fit_and_export_do_not_modify_the_parent_directory(
    durations_path, output_directory, monkeypatch, capsys
):
    """The output directory may be a mount point, or have a read-only parent."""
    output_directory.mkdir()
    monkeypatch.chdir(output_directory)
    # Creating an entry in the parent, even a temporary one, would update its modification time.
    os.utime(output_directory.parent, (0, 0))
    run_cli(capsys, "fit", durations_path, "--output=.", "--epochs=1")
    assert sorted(os.listdir()) == MODEL_FILENAMES
    run_cli(capsys, "export", ".", "--model=.")
    assert pp.ExportedModel(".").phone_ids == pp.load_model(".").inventory.phone_to_id
    assert output_directory.parent.stat().st_mtime == 0


def test_existing_model_is_replaced_only_by_a_completed_overwrite(
    durations_path, output_directory, monkeypatch, capsys
):
    pp.fit(durations_path, output_directory, epochs=1)
    original_weights = read_flat_weights(output_directory)
    command = ["fit", durations_path, "--output", output_directory, "--epochs=2"]
    error = get_cli_error(capsys, *command)
    assert "already contains a trained model" in error and "--overwrite" in error
    run_interrupted_fit(monkeypatch, durations_path, output_directory, overwrite=True)
    np.testing.assert_array_equal(read_flat_weights(output_directory), original_weights)
    run_cli(capsys, *command, "--overwrite")
    assert pp.load_model(output_directory).training_config.epochs == 2


def test_unrelated_files_in_output_directory_are_preserved(durations_path, tmp_path):
    unrelated_filenames = [".DS_Store", "Thumbs.db", "fit.log"]
    for filename in unrelated_filenames:
        (tmp_path / filename).write_text("user data")
    (tmp_path / "lost+found").mkdir()
    for overwrite in (False, True):
        pp.fit(durations_path, tmp_path, epochs=1, overwrite=overwrite)
    expected = {*unrelated_filenames, *MODEL_FILENAMES, durations_path.name, "lost+found"}
    assert set(os.listdir(tmp_path)) == expected


@pytest.mark.parametrize(
    "user_filename, output, message",
    [
        ("weights.npz", ".", "contains weights.npz, which this command did not write"),
        ("predictor.json", ".", "contains predictor.json, which this command did not write"),
        ("resume.npz", ".", "resume.npz exists and this command did not write it"),
        ("file", "file", "is a file; expected a directory"),
        ("file", "file/model", "file/model: Not a directory"),
    ],
)
def test_invalid_output_is_reported_before_reading_the_corpus(
    tmp_path, capsys, user_filename, output, message
):
    (tmp_path / user_filename).write_text("user data")
    error = get_cli_error(capsys, "fit", "missing corpus", "--output", tmp_path / output, "--overwrite")
    assert message in error
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(user_filename, "user data")]


def test_distributed_training_with_two_processes(corpus_directory, tmp_path, output_directory):
    with socket.socket() as unused_port_socket:
        unused_port_socket.bind(("127.0.0.1", 0))
        master_flag = f"--master=127.0.0.1:{unused_port_socket.getsockname()[1]}"
    launcher = ["-m", "paddle.distributed.launch", "--nproc_per_node=2", "--host=127.0.0.1", master_flag]
    executable = shutil.which("paddle-predictor", path=os.path.dirname(sys.executable))
    config_path = write_small_config(tmp_path / "config.yaml")
    flags = ["--config", config_path, "--output", output_directory, "--epochs=12", *FRAME_RATE_FLAGS]
    run_python(*launcher, executable, "fit", corpus_directory / "train", *flags, cwd=tmp_path, timeout=300)
    assert (tmp_path / "log/workerlog.1").exists()
    report = pp.evaluate(output_directory, corpus_directory / "dev")
    assert report["log_duration_rmse"] < 0.5 * report["baseline"]["log_duration_rmse"]
