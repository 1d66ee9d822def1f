"""The `run` command, which runs a PaddleSpeech script or recipe with this package's layers and controls."""

from __future__ import annotations

import logging
import os
from argparse import REMAINDER, ArgumentParser, Namespace, _SubParsersAction

from paddle_predictor.cli.control_flags import add_control_flags, add_pause_flag, get_specified_controls
from paddle_predictor.config.controls import CONTROLS, ControlSpec
from paddle_predictor.dropin.run.launch import RunOptions, launch

logger = logging.getLogger(__name__)


def add_commands(commands: _SubParsersAction[ArgumentParser]) -> None:
    """Add the `run` subparser to `commands`."""
    summary = "run a command with PaddleSpeech patched to use this package's layers and prosody controls"
    parser = commands.add_parser(
        "run", help=summary, description=f"{summary}, in every Python process that the command starts"
    )
    parser.add_argument(
        "--no-isolate-padding",
        action="store_true",
        help="reproduce PaddleSpeech's results on padded batches, where padding affects shorter utterances",
    )
    add_control_flags(
        parser,
        _list_scalar_controls(),
        "Controls apply to everything that the command synthesizes or exports, and never to training.",
    )
    add_pause_flag(parser, "phone, a punctuation character, or 'paragraph' for paragraph boundaries")
    parser.add_argument(
        "--ssml",
        action="store_true",
        help="parse SSML in the input texts; implied by any control and by --timestamps",
    )
    _add_path_flag(
        parser, "--timestamps", "JSONL", "write sentence, word and phone timestamps of each wav to this file"
    )
    _add_path_flag(
        parser, "--pitch-stats", "NPY", "the corpus's pitch_stats.npy (default: next to speech_stats.npy)"
    )
    _add_path_flag(
        parser, "--energy-stats", "NPY", "the corpus's energy_stats.npy (default: next to speech_stats.npy)"
    )
    _add_path_flag(
        parser, "--config", "YAML", "the model's config, if the script does not pass it as the recipes do"
    )
    _add_path_flag(
        parser,
        "--phones-dict",
        "TXT",
        "the model's phone_id_map.txt, if the script does not pass it as the recipes do",
    )
    parser.add_argument(
        "command", nargs=REMAINDER, metavar="-- COMMAND ...", help="the command to run, with its arguments"
    )
    parser.set_defaults(action=_launch_command)


def _list_scalar_controls() -> list[ControlSpec]:
    """Return the controls for which a single value is meaningful for any input text.

    `exact_frames` is excluded, because `--pause` provides it for selected tokens.
    """
    return [
        control
        for control in CONTROLS.values()
        if control.identity is not None and control.granularity == "token" and control.name != "exact_frames"
    ]


def _add_path_flag(parser: ArgumentParser, flag: str, metavar: str, help_text: str) -> None:
    # The path is made absolute, because a recipe can change its working directory.
    parser.add_argument(flag, metavar=metavar, type=os.path.abspath, help=help_text)


def _launch_command(args: Namespace) -> None:
    # argparse keeps the `--` separator in a REMAINDER argument.
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    options = RunOptions(
        controls=get_specified_controls(args),
        pause=args.pause,
        ssml=args.ssml,
        timestamps=args.timestamps,
        pitch_stats=args.pitch_stats,
        energy_stats=args.energy_stats,
        config=args.config,
        phones_dict=args.phones_dict,
    )
    logger.debug("Launching %s with %s", command, options)
    launch(command, options, isolate_padding=not args.no_isolate_padding)
