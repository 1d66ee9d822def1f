"""The flags and the report that the `export` and `export-fastspeech2` commands share."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, TypedDict

from paddle_predictor.config.controls import CONTROLS

if TYPE_CHECKING:
    from paddle_predictor.export.exporter import ExportReport


class ExportOptions(TypedDict):
    """The keyword arguments that every export function accepts."""

    onnx: bool
    name: str
    controls: list[str]
    constants: dict[str, float]


def add_export_flags(parser: ArgumentParser) -> None:
    """Add the output directory, the flags for `ExportOptions`, `--pitch-stats` and `--energy-stats`."""
    optional_controls = ", ".join(name for name in CONTROLS if name != "alpha")
    parser.add_argument("output_directory", metavar="OUT", help="the output directory")
    parser.add_argument("--onnx", action="store_true", help="also write an ONNX file")
    parser.add_argument(
        "--name",
        default="model",
        help="the stem of the file names, such as fastspeech2_csmsc (default: model)",
    )
    parser.add_argument(
        "--controls",
        metavar="NAME,...",
        type=_parse_control_names,
        action="extend",
        default=[],
        help=f"the controls that become graph inputs in addition to alpha: {optional_controls}",
    )
    parser.add_argument(
        "--set",
        metavar="NAME=X",
        dest="constants",
        type=_parse_constant,
        action="append",
        default=[],
        help="make a control a constant of the graph, such as alpha=0.9; can be repeated",
    )
    parser.add_argument(
        "--pitch-stats", metavar="NPY", help="the corpus's pitch_stats.npy, for controls in Hz or semitones"
    )
    parser.add_argument(
        "--energy-stats", metavar="NPY", help="the corpus's energy_stats.npy, for energy_scale and raw_energy"
    )


def parse_export_options(arguments: Namespace) -> ExportOptions:
    """Convert the flags of `add_export_flags` to keyword arguments.

    Raises:
        ValueError: If `--set` specifies the same control twice.
    """
    constants: dict[str, float] = {}
    for name, value in arguments.constants:
        if name in constants:
            raise ValueError(f"--set specifies {name} twice, as {constants[name]} and {value}")
        constants[name] = value
    return ExportOptions(
        onnx=arguments.onnx, name=arguments.name, controls=arguments.controls, constants=constants
    )


def print_report(report: ExportReport) -> None:
    """Print the graph's files, inputs and outputs, and its difference from dygraph under each runtime."""
    print(f"Saved {report.folder / report.name}.*")
    for name, input_metadata in report.inputs.items():
        print(f"  input   {name:<16}{input_metadata['dtype']:<9}{input_metadata['shape']}")
    for name in report.outputs:
        print(f"  output  {name}")
    for runtime, difference in report.differences.items():
        print(f"Largest difference from dygraph under {runtime}: {difference:.1e}")
        for index in report.ties[runtime]:
            print(f"  Sample {index} has a rounding tie, which {runtime} rounds differently from dygraph.")


def _parse_control_names(text: str) -> list[str]:
    """Split a list of names at commas and spaces, and normalize a spelling such as `Pitch-Shift`."""
    return text.lower().replace("-", "_").replace(",", " ").split()


def _parse_constant(text: str) -> tuple[str, float]:
    """Parse `NAME=X` into a control name and a number."""
    try:
        name_text, value_text = text.split("=")
        (name,) = _parse_control_names(name_text)
        return name, float(value_text)
    except ValueError:
        raise ArgumentTypeError(f"expected a control and a number, such as alpha=0.9, got {text!r}") from None
