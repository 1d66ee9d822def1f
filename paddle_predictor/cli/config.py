"""The `config` command, which prints one of the configuration files included in the package."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace, _SubParsersAction

from paddle_predictor.config.shipped import list_shipped_configs


def add_commands(commands: _SubParsersAction[ArgumentParser]) -> None:
    """Add the `config` subparser to `commands`."""
    summary = "print a built-in YAML configuration, to inspect it or to save and edit a copy"
    parser = commands.add_parser("config", help=summary, description=summary)
    parser.add_argument(
        "name",
        nargs="?",
        default="default",
        choices=list(list_shipped_configs()),
        help="the configuration name, which --config also accepts (default: %(default)s)",
    )
    parser.set_defaults(action=_print_config)


def _print_config(args: Namespace) -> None:
    print(list_shipped_configs()[args.name].read_text("utf-8"), end="")
