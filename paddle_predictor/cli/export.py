"""The `export` command, which saves a variance adaptor or a trained prosody model as a graph."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace, _SubParsersAction

import paddle_predictor
from paddle_predictor.cli import export_fastspeech2
from paddle_predictor.cli.export_flags import add_export_flags, parse_export_options, print_report

# The flags that describe a variance adaptor, which are invalid together with `--model`.
_ADAPTOR_FLAGS = ("config", "checkpoint", "pitch_stats", "energy_stats")


def add_commands(commands: _SubParsersAction[ArgumentParser]) -> None:
    """Register the `export` and `export-fastspeech2` commands."""
    parser = commands.add_parser(
        "export", help="export a variance adaptor, or a model trained with `fit`, as a static or ONNX graph"
    )
    add_export_flags(parser)
    parser.add_argument(
        "--config",
        metavar="YAML",
        help="the adaptor's config: a YAML file, a PaddleSpeech recipe's config, or a shipped config's name",
    )
    parser.add_argument(
        "--checkpoint",
        metavar="PDZ",
        help="the adaptor's weights, as a .pdz or .pdparams file (default: seeded random weights)",
    )
    parser.add_argument(
        "--model",
        metavar="MODEL",
        help="a model directory that `fit` wrote, instead of --config, --checkpoint and the statistics",
    )
    parser.add_argument(
        "--fixed-tokens",
        metavar="N",
        type=int,
        help="make all shapes static, for one utterance padded to N tokens; requires --fixed-frames",
    )
    parser.add_argument(
        "--fixed-frames", metavar="M", type=int, help="pad the utterance to M frames; requires --fixed-tokens"
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="allow random weights to replace an export of trained weights with the same --name",
    )
    parser.set_defaults(action=_run_export)
    export_fastspeech2.add_commands(commands)


def _run_export(arguments: Namespace) -> None:
    options = parse_export_options(arguments)
    fixed_shapes = {"fixed_tokens": arguments.fixed_tokens, "fixed_frames": arguments.fixed_frames}
    if arguments.model is not None:
        for flag in _ADAPTOR_FLAGS:
            if getattr(arguments, flag) is not None:
                raise ValueError(
                    f"--{flag.replace('_', '-')} cannot be combined with --model, because a model directory "
                    "contains its own config, weights and statistics"
                )
        report = paddle_predictor.export_model(
            arguments.model, arguments.output_directory, **options, **fixed_shapes
        )
    else:
        report = paddle_predictor.export_adaptor(
            arguments.output_directory,
            arguments.config,
            arguments.checkpoint,
            pitch_stats=arguments.pitch_stats,
            energy_stats=arguments.energy_stats,
            overwrite=arguments.overwrite,
            **options,
            **fixed_shapes,
        )
    print_report(report)
