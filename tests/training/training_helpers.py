"""Helpers that run the CLI in-process and read its results."""

import json

import numpy as np

from paddle_predictor.cli import main


def run_cli(capsys, *arguments, expected_status=0):
    """Run a command, assert its exit status, and return its output as `.out` and `.err`."""
    capsys.readouterr()
    status = main(list(map(str, arguments)))
    output = capsys.readouterr()
    assert status == expected_status, output.err
    return output


def run_cli_json(capsys, *arguments):
    """Run a command with `--format=json` and return the parsed output."""
    return json.loads(run_cli(capsys, *arguments, "--format=json").out)


def get_cli_error(capsys, *arguments):
    """Run a command, assert that it fails with one line on stderr and no stdout, and return that line."""
    output = run_cli(capsys, *arguments, expected_status=1)
    assert not output.out and output.err.count("\n") == 1
    return output.err


def get_column(phones, key):
    """Return the value of `key` for each of the predicted `phones`."""
    return [phone[key] for phone in phones]


def read_arrays(path):
    """Return the arrays of an .npz file by name."""
    with np.load(path) as archive:
        return dict(archive)
