"""Tests for the CLI entry point: error reporting, `--debug`, exit statuses and `--help`."""

import logging
import os
import subprocess
import sys

import pytest
from helpers import run_python

import paddle_predictor as pp
from paddle_predictor.cli import main

TRACEBACK_HEADER = "Traceback (most recent call last)"
DEBUG_HINT = "(use `paddle-predictor --debug ...` to print the traceback)"


@pytest.fixture
def durations_command(tmp_path):
    """Return the arguments of a `durations` command that succeeds."""
    (tmp_path / "input.txt").write_text("u|s|a 1\n")
    return ["durations", str(tmp_path / "input.txt"), f"--output={tmp_path / 'output.txt'}"]


def make_read_corpus_raise(monkeypatch, error):
    def raise_injected_error(*args, **kwargs):
        raise error

    monkeypatch.setattr(pp, "read_corpus", raise_injected_error)


@pytest.mark.parametrize(
    "error, expected",
    [
        (ValueError("100% invalid"), "100% invalid"),
        (FileNotFoundError("a.txt does not exist"), "a.txt does not exist"),
        (ModuleNotFoundError("soxr is not installed"), "soxr is not installed"),
        (TypeError("bad operand"), f"TypeError: bad operand {DEBUG_HINT}"),
        (RuntimeError("failed\n  [Hint: shape]\n"), f"RuntimeError: failed [Hint: shape] {DEBUG_HINT}"),
        (KeyError("fs"), f"KeyError: 'fs' {DEBUG_HINT}"),
        (MemoryError(), f"MemoryError {DEBUG_HINT}"),
    ],
)
def test_error_is_one_line_on_stderr(durations_command, monkeypatch, capsys, error, expected):
    make_read_corpus_raise(monkeypatch, error)
    assert main(durations_command) == 1
    assert capsys.readouterr() == ("", f"paddle-predictor: {expected}\n")


@pytest.mark.parametrize("debug_index", [0, 1, 3], ids=["before command", "after command", "last"])
@pytest.mark.parametrize(
    "error_type, expected_status", [(ValueError, 1), (TypeError, 1), (KeyboardInterrupt, 130)]
)
def test_debug_prints_traceback(
    durations_command, monkeypatch, capsys, debug_index, error_type, expected_status
):
    make_read_corpus_raise(monkeypatch, error_type("injected"))
    durations_command.insert(debug_index, "--debug")
    assert main(durations_command) == expected_status
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert TRACEBACK_HEADER in stderr and "in raise_injected_error" in stderr
    assert DEBUG_HINT not in stderr


def test_keyboard_interrupt_exits_silently(durations_command, monkeypatch, capsys):
    make_read_corpus_raise(monkeypatch, KeyboardInterrupt())
    assert main(durations_command) == 130
    assert capsys.readouterr() == ("", "")


def test_debug_logs_to_stderr_and_does_not_change_stdout(durations_command, capsys):
    assert main(["--debug", *durations_command]) == 0
    debug_stdout, debug_stderr = capsys.readouterr()
    assert debug_stdout.startswith("Wrote 1 utterance to ")
    assert f"DEBUG paddle_predictor.cli: paddle-predictor {pp.__version__}" in debug_stderr
    assert main(durations_command) == 0
    assert capsys.readouterr() == (debug_stdout, "")


def test_main_restores_logger_settings(durations_command, caplog):
    caplog.set_level(logging.ERROR, logger="paddle_predictor")
    logger = logging.getLogger("paddle_predictor")
    handlers = list(logger.handlers)
    assert main(["--debug", *durations_command]) == 0
    assert (logger.level, logger.propagate, logger.handlers) == (logging.ERROR, True, handlers)


def test_closed_stdout_pipe_exits_silently():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "wb") as stdout:
        result = subprocess.run(
            [sys.executable, "-m", "paddle_predictor", "config"],
            stdout=stdout,
            stderr=subprocess.PIPE,
            env={**os.environ, "PYTHONUNBUFFERED": ""},
        )
    assert (result.returncode, result.stderr) == (141, b"")


def test_help_of_every_command_lists_debug_and_does_not_import_paddle():
    commands = ["export", "export-fastspeech2", "run", "subtitles", "durations"]
    commands += ["fit", "predict", "evaluate", "config"]
    script = """
import contextlib, sys
from paddle_predictor.cli import main

for arguments in [[], *([command] for command in sys.argv[1:])]:
    with contextlib.suppress(SystemExit):
        main([*arguments, "--help"])
assert "paddle" not in sys.modules
"""
    assert run_python("-c", script, *commands).stdout.count("\n  --debug ") == 1 + len(commands)
