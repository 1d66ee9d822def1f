"""The `export-fastspeech2` command, which saves a PaddleSpeech FastSpeech2 model as a graph."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace, _SubParsersAction

import paddle_predictor
from paddle_predictor.cli.control_flags import add_pause_flag
from paddle_predictor.cli.export_flags import add_export_flags, parse_export_options, print_report


def add_commands(commands: _SubParsersAction[ArgumentParser]) -> None:
    """Register the `export-fastspeech2` command."""
    parser = commands.add_parser(
        "export-fastspeech2", help="export a PaddleSpeech FastSpeech2 model with prosody controls"
    )
    add_export_flags(parser)
    add_pause_flag(parser)
    parser.add_argument(
        "--streaming",
        action="store_true",
        help="export a cnndecoder model as the three graphs that PaddleSpeech's streaming inference loads",
    )
    parser.add_argument("--config", metavar="YAML", required=True, help="the recipe's config file")
    parser.add_argument("--checkpoint", metavar="PDZ", required=True, help="the model's snapshot (.pdz)")
    parser.add_argument("--phones-dict", metavar="TXT", required=True, help="the model's phone_id_map.txt")
    parser.add_argument("--speaker-dict", metavar="TXT", help="a multi-speaker model's speaker_id_map.txt")
    parser.add_argument(
        "--speech-stats",
        metavar="NPY",
        help="the model's speech_stats.npy; required except with --streaming, where the caller denormalizes",
    )
    parser.set_defaults(action=_run_export)


def _run_export(arguments: Namespace) -> None:
    if arguments.speech_stats is None and not arguments.streaming:
        raise ValueError("--speech-stats is required without --streaming, to denormalize the mel spectrogram")
    options = parse_export_options(arguments)
    model = paddle_predictor.ControllableFastSpeech2.from_recipe(
        arguments.config,
        arguments.checkpoint,
        arguments.phones_dict,
        arguments.speaker_dict,
        speech_stats=arguments.speech_stats,
        pitch_stats=arguments.pitch_stats,
        energy_stats=arguments.energy_stats,
    )
    report = model.export(
        arguments.output_directory, pause=arguments.pause, streaming=arguments.streaming, **options
    )
    print_report(report)
    if arguments.streaming:
        # The report describes only the encoder graph.
        for submodule in ("decoder", "postnet"):
            print(f"Saved {report.folder / options['name']}_am_{submodule}.*")
    print(f"export.json lists every graph in {report.folder}; copy the whole directory to deploy the model.")
