"""The `subtitles` command, which converts a timestamps file to subtitle files."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace, _SubParsersAction

from paddle_predictor.corpus.validation import format_count
from paddle_predictor.text import cue_layout
from paddle_predictor.text.subtitles import FORMATS, write_all_subtitles


def add_commands(commands: _SubParsersAction[ArgumentParser]) -> None:
    """Add the `subtitles` command to the subparsers `commands`."""
    parser = commands.add_parser("subtitles", help="write subtitles from the output of `run --timestamps`")
    parser.add_argument("times_file", metavar="JSONL", help="the timestamps file")
    parser.add_argument(
        "output_directory",
        metavar="DIRECTORY",
        help="receives one file for each text, named after its utt_id",
    )
    parser.add_argument(
        "--format", choices=FORMATS, type=str.lower, default="srt", help="SubRip (the default) or WebVTT"
    )
    parser.add_argument(
        "--line-width",
        type=int,
        default=cue_layout.DEFAULT_LINE_WIDTH,
        metavar="COLUMNS",
        help="maximum width of a line; a Chinese character counts twice (default: %(default)s)",
    )
    parser.add_argument(
        "--max-lines",
        type=int,
        default=cue_layout.DEFAULT_MAX_LINES,
        metavar="N",
        help="maximum number of lines in a cue (default: %(default)s)",
    )
    parser.add_argument(
        "--min-duration",
        type=float,
        default=cue_layout.DEFAULT_MIN_DURATION,
        metavar="SECONDS",
        help="extend a shorter cue to this duration, as far as the next cue allows (default: %(default).2f)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files that have different content")
    parser.set_defaults(action=_run_subtitles_command)


def _run_subtitles_command(args: Namespace) -> None:
    options = cue_layout.CueOptions(args.line_width, args.max_lines, args.min_duration)
    file_count = write_all_subtitles(
        args.times_file, args.output_directory, args.format, options, args.overwrite
    )
    print(f"Saved {format_count(file_count, f'.{args.format} file')} in {args.output_directory}")
