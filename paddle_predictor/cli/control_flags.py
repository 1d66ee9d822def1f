"""Command-line flags for the prosody controls, generated from the `CONTROLS` registry, and `--pause`."""

from __future__ import annotations

import math
from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable

from paddle_predictor.config.controls import CONTROLS, ControlSpec, ControlValue


def add_control_flags(parser: ArgumentParser, controls: Iterable[ControlSpec], description: str) -> None:
    """Add one flag for each control, such as `--pitch-shift X` for `pitch_shift`.

    Args:
        parser: The command's parser.
        controls: The controls that the command supports.
        description: The text that `--help` shows above these flags.
    """
    group = parser.add_argument_group("controls", description)
    for control in controls:
        group.add_argument(
            "--" + control.name.replace("_", "-"),
            metavar="X",
            type=_parse_control_value,
            help=f"{control.description} ({control.unit})",
        )


def get_specified_controls(args: Namespace) -> dict[str, ControlValue]:
    """Return the controls specified on the command line, as keyword arguments.

    Each value is a float or a list of floats.
    """
    return {name: value for name, value in vars(args).items() if name in CONTROLS and value is not None}


def _parse_control_value(text: str) -> float | list[float]:
    """Parse a single number, or a list of numbers separated by commas or spaces."""
    try:
        values = [float(field) for field in text.replace(",", " ").split()]
    except ValueError:
        values = []
    if not values:
        raise ArgumentTypeError(f"expected a number or a comma-separated list of numbers, got {text!r}")
    return values[0] if len(values) == 1 else values


def add_pause_flag(parser: ArgumentParser, name_description: str = "phone") -> None:
    """Add the repeatable flag `--pause NAME=SECONDS`, which is parsed into the dict `args.pause`.

    Args:
        parser: The command's parser.
        name_description: What NAME can be, for `--help`. It follows the words "NAME is a".
    """
    parser.add_argument(
        "--pause",
        metavar="NAME=SECONDS",
        action=_AddPauseAction,
        default={},
        help=f"set the exact duration of a pause, as in sp=0.3; repeatable. NAME is a {name_description}",
    )


class _AddPauseAction(Action):
    """Parses one `NAME=SECONDS` argument and adds it to `namespace.pause`."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: object, option_string: str | None = None
    ) -> None:
        # Split at the last equals sign, because a phone name can contain one.
        name, _, seconds_text = (part.strip() for part in str(values).rpartition("="))
        try:
            seconds = float(seconds_text)
        except ValueError:
            seconds = math.nan
        if not name or not 0 <= seconds < math.inf:
            raise ArgumentError(
                self, f"expected NAME=SECONDS with finite SECONDS >= 0, as in sp=0.3, got {values!r}"
            )
        if name in namespace.pause:
            raise ArgumentError(self, f"{name!r} is specified more than once")
        # Create a new dict, because the initial one is the parser's default.
        namespace.pause = {**namespace.pause, name: seconds}
