"""The entry point of the `paddle-predictor` command.

Each command module defines `add_commands(commands)`, which adds its subparsers and sets their `action`
default to the function that runs the command. These modules import Paddle only inside an action, so `--help`
and the commands that do not need Paddle start quickly.

A command prints its results to stdout. Diagnostics and errors go through `logging` to stderr.
"""

from __future__ import annotations

import argparse
import io
import logging
import os
import platform
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import paddle_predictor
from paddle_predictor.cli import config, corpus, export, run, subtitles, training

logger = logging.getLogger(__name__)

PROGRAM_NAME = "paddle-predictor"
EXIT_SUCCESS = 0
EXIT_FAILURE = 1
# Shells report a process that a signal terminated as 128 plus the signal number.
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
# These report invalid input, a file system failure or a missing extra, and their message is sufficient.
USER_ERROR_TYPES = (ValueError, OSError, ImportError)


def main(argv: Sequence[str] | None = None) -> int:
    """Parse the command line and run the selected command.

    Args:
        argv: The arguments after the program name. Defaults to `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 1 on an error, 130 after Ctrl-C, and 141 if the reader of stdout
        closed the pipe.

    Raises:
        SystemExit: After `--help` or `--version` (status 0), or on a usage error (status 2).
    """
    args = build_parser().parse_args(argv)
    if not args.debug:
        warnings.filterwarnings("ignore", module="paddle[.]")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Phones and names can be in any writing system, and JSON output must be UTF-8 in every locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with _log_to_stderr(args.debug):
        logger.debug(
            "%s %s, Python %s (%s)",
            PROGRAM_NAME,
            paddle_predictor.__version__,
            platform.python_version(),
            sys.executable,
        )
        return _run_command(args)


def build_parser() -> argparse.ArgumentParser:
    """Create the argument parser, with one subparser for each command."""
    parser = argparse.ArgumentParser(
        PROGRAM_NAME, description="FastSpeech 2's duration, length and variance modules for PaddlePaddle."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {paddle_predictor.__version__}")
    _add_debug_flag(parser, default=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (export, run, subtitles, corpus, training, config):
        module.add_commands(commands)
    for command_parser in commands.choices.values():
        # Any other default would overwrite a `--debug` that precedes the command name.
        _add_debug_flag(command_parser, default=argparse.SUPPRESS)
    return parser


def _add_debug_flag(parser: argparse.ArgumentParser, default: bool | str) -> None:
    parser.add_argument(
        "--debug",
        action="store_true",
        default=default,
        help="enable debug logging and print the traceback of any error",
    )


def _run_command(args: argparse.Namespace) -> int:
    """Call `args.action`, log any exception that it raises, and return the exit status."""
    try:
        args.action(args)
        # Flush here, so that a closed pipe is handled below instead of at interpreter shutdown.
        print(end="", flush=True)
    except BrokenPipeError:
        # A reader such as `head` exited. Redirect stdout, or the flush at shutdown would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except KeyboardInterrupt:
        logger.debug("Interrupted", exc_info=True)
        return EXIT_INTERRUPTED
    except Exception as error:
        logger.error("%s: %s", PROGRAM_NAME, _format_error(error, args.debug), exc_info=args.debug)
        return EXIT_FAILURE
    return EXIT_SUCCESS


def _format_error(error: Exception, debug: bool) -> str:
    """Return the message for `error`. An unexpected type gets its name and a hint about `--debug`."""
    if debug or isinstance(error, USER_ERROR_TYPES):
        return str(error)
    # Paddle's error messages span several lines.
    summary = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    return f"{summary} (use `{PROGRAM_NAME} --debug ...` to print the traceback)"


@contextmanager
def _log_to_stderr(debug: bool) -> Iterator[None]:
    """Write this package's log records to stderr, and restore the logger's settings on exit."""
    package_logger = logging.getLogger("paddle_predictor")
    previous_level = package_logger.level
    previous_propagate = package_logger.propagate
    handler = logging.StreamHandler()
    if debug:
        handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.DEBUG if debug else logging.INFO)
    # Other libraries add handlers to the root logger, which would print each record a second time.
    package_logger.propagate = False
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)
        package_logger.propagate = previous_propagate
