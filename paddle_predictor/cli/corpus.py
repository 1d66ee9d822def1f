"""The `durations` command, and the flags shared by all commands that read a corpus."""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace, _SubParsersAction
from typing import TYPE_CHECKING

import paddle_predictor
from paddle_predictor._utils.files import check_writable
from paddle_predictor.config.loading import read_yaml
from paddle_predictor.corpus.validation import format_count

if TYPE_CHECKING:
    from paddle_predictor.corpus.reader import ReadingOptions

logger = logging.getLogger(__name__)


def add_commands(commands: _SubParsersAction[ArgumentParser]) -> None:
    """Add the `durations` subparser to `commands`."""
    summary = "convert alignments to a PaddleSpeech durations file"
    parser = commands.add_parser("durations", help=summary, description=summary)
    parser.add_argument(
        "corpus",
        metavar="CORPUS",
        help="a TextGrid or label file, or a directory of them; audio files are optional",
    )
    parser.add_argument("--output", metavar="FILE", required=True, help="the durations file to write")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace FILE even if it contains utterances that are not in CORPUS",
    )
    add_frame_rate_flags(parser)
    add_reading_flags(parser)
    parser.set_defaults(action=_write_durations_file)


def add_frame_rate_flags(parser: ArgumentParser) -> None:
    """Add `--sample-rate`, `--hop-length` and `--recipe`, which `resolve_frame_rate` reads."""
    group = parser.add_argument_group(
        "frame rate", "Alignments require --sample-rate and --hop-length, or --recipe."
    )
    group.add_argument(
        "--sample-rate", metavar="N", type=int, help="the sample rate of the mel spectrogram, in Hz"
    )
    group.add_argument("--hop-length", metavar="N", type=int, help="the frame shift, in samples")
    group.add_argument(
        "--recipe", metavar="YAML", help="read both from fs and n_shift in a PaddleSpeech recipe's config"
    )


def resolve_frame_rate(args: Namespace) -> tuple[int | None, int | None]:
    """Resolve the frame rate from the flags that `add_frame_rate_flags` added.

    Args:
        args: The parsed command line.

    Returns:
        The sample rate in Hz and the hop length in samples. Each is None if it was not specified.

    Raises:
        ValueError: If the recipe has no valid `fs` or `n_shift`, or a flag conflicts with the recipe.
    """
    if args.recipe is None:
        return args.sample_rate, args.hop_length
    recipe = read_yaml(args.recipe)
    for key, flag, flag_value in [
        ("fs", "--sample-rate", args.sample_rate),
        ("n_shift", "--hop-length", args.hop_length),
    ]:
        recipe_value = recipe.get(key)
        # `isinstance` would accept a bool.
        if type(recipe_value) is not int or recipe_value <= 0:
            raise ValueError(f"{args.recipe} must set {key} to a positive integer, got {recipe_value!r}")
        if flag_value not in (None, recipe_value):
            raise ValueError(f"{flag} is {flag_value}, but {args.recipe} sets {key} to {recipe_value}")
    logger.debug("Read fs=%d and n_shift=%d from %s", recipe["fs"], recipe["n_shift"], args.recipe)
    return recipe["fs"], recipe["n_shift"]


def add_reading_flags(parser: ArgumentParser) -> None:
    """Add the flags that describe a corpus's layout and labels, for `get_reading_options`."""
    group = parser.add_argument_group("reading a corpus")
    group.add_argument(
        "--tier", metavar="NAME", help="the name of the phone tier in the TextGrids (default: detected)"
    )
    group.add_argument(
        "--audio", metavar="DIR", help="the directory of the audio files (default: the corpus directory)"
    )
    group.add_argument(
        "--speaker-level",
        metavar="N",
        type=int,
        help="the depth of the speaker directories: 0 is the corpus directory, 1 its subdirectories, etc.",
    )
    group.add_argument(
        "--pause",
        metavar="LABEL",
        dest="pauses",
        action="append",
        default=[],
        help="an additional label to treat as a pause; repeatable",
    )
    group.add_argument(
        "--skip-bad", action="store_true", help="skip invalid files with a warning instead of failing"
    )


def get_reading_options(args: Namespace) -> ReadingOptions:
    """Return the flags that `add_reading_flags` added, as keyword arguments for `read_corpus`."""
    return {
        "tier": args.tier,
        "audio": args.audio,
        "speaker_level": args.speaker_level,
        "pauses": args.pauses,
        "skip_bad": args.skip_bad,
    }


def _write_durations_file(args: Namespace) -> None:
    # Reading a large corpus takes minutes, so check the output path first.
    check_writable(args.output)
    sample_rate, hop_length = resolve_frame_rate(args)
    utterances = paddle_predictor.read_corpus(
        args.corpus, sample_rate, hop_length, **get_reading_options(args)
    )
    paddle_predictor.write_durations(utterances, args.output, overwrite=args.overwrite)
    print(f"Wrote {format_count(len(utterances), 'utterance')} to {args.output}")
