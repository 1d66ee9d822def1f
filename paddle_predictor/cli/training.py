"""The `fit`, `predict` and `evaluate` commands."""

from __future__ import annotations

import json
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import paddle_predictor
from paddle_predictor._utils.extras import import_optional
from paddle_predictor._utils.files import read_text
from paddle_predictor.cli.control_flags import add_control_flags, add_pause_flag, get_specified_controls
from paddle_predictor.cli.corpus import (
    add_frame_rate_flags,
    add_reading_flags,
    get_reading_options,
    resolve_frame_rate,
)
from paddle_predictor.config.controls import CONTROLS

if TYPE_CHECKING:
    from argparse import _SubParsersAction

    from paddle_predictor.training.prediction import Prediction

CORPUS_HELP = "a durations file, a metadata.jsonl, or a directory of TextGrids or label files"
MODEL_HELP = "a model directory written by fit"


def add_commands(commands: _SubParsersAction[ArgumentParser]) -> None:
    """Register the three commands with the subparsers `commands`."""

    def add_command(name: str, action: Callable[[Namespace], None], summary: str) -> ArgumentParser:
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(action=action)
        return parser

    fit_summary = "train a model that predicts durations from phones, and pitch and energy if there is audio"
    evaluate_summary = "measure the errors of a model and of a baseline that predicts each phone's mean"
    _add_fit_arguments(add_command("fit", _run_fit, fit_summary))
    _add_predict_arguments(add_command("predict", _run_predict, "predict the prosody of phone sequences"))
    _add_evaluate_arguments(add_command("evaluate", _run_evaluate, evaluate_summary))


def _add_fit_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=CORPUS_HELP)
    parser.add_argument("--output", metavar="MODEL", required=True, help="the model directory to write")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing model in MODEL")
    parser.add_argument("--dev", metavar="INPUT", help="held-out data for selecting the best epoch")
    parser.add_argument(
        "--config", metavar="YAML", help="a configuration file, or the name of a shipped one, such as vae"
    )
    parser.add_argument(
        "--epochs", metavar="N", type=int, help="the number of epochs (default: depends on the corpus size)"
    )
    parser.add_argument(
        "--seed", metavar="N", type=int, help="the random seed for initialization, batching and dropout"
    )
    _add_pitch_range_flags(parser, default_description="estimated for each speaker")
    add_frame_rate_flags(parser)
    add_reading_flags(parser)


def _add_predict_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    phones_argument = parser.add_argument(
        "phones",
        metavar="PHONES",
        help='one utterance, such as "HH AY1" or, with words, "hi[HH AY1] sp you[Y UW1]"; omit with --input',
    )
    # With nargs="?", argparse would not match PHONES when it follows an option.
    phones_argument.required = False
    parser.add_argument(
        "--input", metavar="FILE", help="a file with one utterance per line: [name|[speaker|]]phones"
    )
    parser.add_argument(
        "--speaker", metavar="NAME", help="the speaker of a multi-speaker model, for lines that specify none"
    )
    _add_format_flag(parser)
    parser.add_argument(
        "--textgrid", metavar="PATH", help="the TextGrid file to write; with --input, an output directory"
    )
    parser.add_argument(
        "--plot", metavar="PATH", help="the .png, .svg or .pdf to write; with --input, an output directory"
    )
    add_pause_flag(parser)
    parser.add_argument(
        "--total-seconds", metavar="X", type=float, help="the total duration of each utterance, in seconds"
    )
    add_control_flags(
        parser,
        CONTROLS.values(),
        "Each takes one number, or comma-separated numbers with one per phone. --min-frames defaults to 1.",
    )
    group = parser.add_argument_group("models with a style encoder or stochastic durations")
    group.add_argument(
        "--reference", metavar="FILE", help="the style reference: an alignment or a one-line durations file"
    )
    group.add_argument("--tier", metavar="NAME", help="the phone tier of --reference (default: as in fit)")
    group.add_argument("--seed", metavar="N", type=int, default=0, help="the random seed (default: 0)")


def _add_evaluate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("input", metavar="INPUT", help=CORPUS_HELP)
    _add_format_flag(parser)
    parser.add_argument(
        "--plot", metavar="FILE", help="write a .png, .svg or .pdf plot of predicted against true values"
    )
    _add_pitch_range_flags(parser, default_description="as in fit")
    add_reading_flags(parser)


def _add_format_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--format", choices=["table", "json"], default="table", help="the output format (default: table)"
    )


def _add_pitch_range_flags(parser: ArgumentParser, default_description: str) -> None:
    for flag, bound in [("--f0min", "minimum"), ("--f0max", "maximum")]:
        help_text = f"the {bound} frequency of the pitch tracker (default: {default_description})"
        parser.add_argument(flag, metavar="HZ", type=float, help=help_text)


def _get_provided_options(args: Namespace, *names: str) -> dict[str, Any]:
    """Return the arguments in `names` that are not None, so that the others keep the library's defaults."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _run_fit(args: Namespace) -> None:
    sample_rate, hop_length = resolve_frame_rate(args)
    options = _get_provided_options(args, "overwrite", "dev", "config", "epochs", "seed", "f0min", "f0max")
    options.update(get_reading_options(args))
    paddle_predictor.fit(args.input, args.output, sample_rate=sample_rate, hop_length=hop_length, **options)
    print(f"Saved {args.output}")


def _run_predict(args: Namespace) -> None:
    if (args.phones is None) == (args.input is None):
        actual = "neither" if args.input is None else "both"
        raise ValueError(f"expected either PHONES or --input, got {actual}")
    text = args.phones.replace("\n", " ") if args.input is None else read_text(args.input)
    options = _get_provided_options(args, "speaker", "pause", "total_seconds", "reference", "tier", "seed")
    writes_files = bool(args.textgrid or args.plot)
    used_file_stems: set[str] = set()
    for prediction in paddle_predictor.predict(args.model, text, **options, **get_specified_controls(args)):
        if writes_files:
            if args.input:
                _reserve_file_stem(prediction.name, used_file_stems)
            _write_prediction_files(prediction, args)
        if args.format == "json":
            record = prediction._asdict()
            if prediction.words:
                record["words"] = prediction.words
            print(json.dumps(record, ensure_ascii=False))
        elif not writes_files:
            if args.input:
                print(f"# {prediction.name}")
            _print_table(prediction.phones)


def _reserve_file_stem(name: str, used_file_stems: set[str]) -> None:
    """Add the utterance `name` to `used_file_stems`, or raise if it is not a safe and unique file name."""
    if re.search(r"[/\\:]", name):
        raise ValueError(f"the utterance name {name!r} is used as a file name and must not contain / \\ or :")
    # Some file systems are case-insensitive.
    if name.casefold() in used_file_stems:
        raise ValueError(
            f"the utterance name {name!r} is used as a file name and must be unique, ignoring case"
        )
    used_file_stems.add(name.casefold())


def _write_prediction_files(prediction: Prediction, args: Namespace) -> None:
    """Write the outputs of `--textgrid` and `--plot`, which are directories if `--input` is used."""
    if args.textgrid:
        path = Path(args.textgrid, f"{prediction.name}.TextGrid") if args.input else args.textgrid
        paddle_predictor.write_textgrid(prediction, path)
    if args.plot:
        path = Path(args.plot, f"{prediction.name}.png") if args.input else args.plot
        paddle_predictor.write_plot(prediction, path)


def _run_evaluate(args: Namespace) -> None:
    options = {**_get_provided_options(args, "plot", "f0min", "f0max"), **get_reading_options(args)}
    report: Mapping[str, Any] = paddle_predictor.evaluate(args.model, args.input, **options)
    if args.format == "json":
        print(json.dumps(report))
        return
    print(f"{report['utterances']} utterances, {report['phones']} phones")
    _print_table(
        [
            {"error": metric, "model": report[metric], "phone mean": baseline_error}
            for metric, baseline_error in report["baseline"].items()
        ]
    )


def _print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    # A label such as "1e3" or "nan" is text, which tabulate would otherwise reformat as a number.
    text_columns = [index for index, key in enumerate(rows[0]) if key in ("phone", "word")]
    tabulate = import_optional("tabulate", "corpus").tabulate
    table = tabulate(
        rows, headers="keys", tablefmt="plain", floatfmt=".3f", missingval="-", disable_numparse=text_columns
    )
    print(table)
