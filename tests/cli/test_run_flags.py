"""Tests for how `run` converts its command line into a call of `launch`."""

from unittest.mock import create_autospec

import pytest

from paddle_predictor.cli import main, run
from paddle_predictor.dropin.run.launch import RunOptions


@pytest.fixture
def launch(monkeypatch):
    """Replace `launch`, which would replace the test process, with a mock."""
    mock = create_autospec(run.launch)
    monkeypatch.setattr(run, "launch", mock)
    return mock


@pytest.mark.parametrize(
    "arguments, expected_command, expected_debug",
    [
        ("run -- script --debug", "script --debug", False),
        ("run script --debug", "script --debug", False),
        ("run -- --debug", "--debug", False),
        ("run --debug -- script", "script", True),
        ("--debug run -- script --debug -- x", "script --debug -- x", True),
    ],
)
def test_debug_in_launched_command_is_passed_through(
    launch, capsys, arguments, expected_command, expected_debug
):
    assert main(arguments.split()) == 0
    launch.assert_called_once_with(expected_command.split(), RunOptions(), isolate_padding=True)
    assert ("DEBUG" in capsys.readouterr().err) == expected_debug


def test_flags_become_run_options_with_absolute_paths(launch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path_options = ["timestamps", "pitch_stats", "energy_stats", "config", "phones_dict"]
    flags = [f"--{name.replace('_', '-')}={name}" for name in path_options]
    flags += ["--alpha=1.2", "--pause=paragraph=1", "--pause", "a=b = 0.3", "--ssml", "--no-isolate-padding"]
    assert main(["run", *flags, "--", "script"]) == 0
    expected = RunOptions(
        controls={"alpha": 1.2},
        pause={"paragraph": 1.0, "a=b": 0.3},
        ssml=True,
        **{name: str(tmp_path / name) for name in path_options},
    )
    launch.assert_called_once_with(["script"], expected, isolate_padding=False)


@pytest.mark.parametrize(
    "flags, expected_message",
    [
        ("--alpha=fast", "--alpha: expected a number or a comma-separated list of numbers, got 'fast'"),
        ("--alpha=,", "--alpha: expected a number"),
        ("--pause=0.3", "--pause: expected NAME=SECONDS"),
        ("--pause=sp=-1", "got 'sp=-1'"),
        ("--pause=sp=inf", "got 'sp=inf'"),
        ("--pause=sp=0,3", "got 'sp=0,3'"),
        ("--pause=sp=1 --pause=sp=2", "'sp' is specified more than once"),
    ],
)
def test_invalid_flag_value_is_usage_error(launch, capsys, flags, expected_message):
    with pytest.raises(SystemExit) as exit_info:
        main(["run", *flags.split(), "--", "script"])
    assert exit_info.value.code == 2
    assert expected_message in capsys.readouterr().err
    launch.assert_not_called()
