"""Conversion of a saved static graph to ONNX, with paddle2onnx."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import inspect
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from paddle_predictor._utils.extras import import_optional
from paddle_predictor.export.manifest import find_static_graph_files
from paddle_predictor.export.onnx_precision import rewrite_integer_divisions
from paddle_predictor.export.onnx_simplification import OPSET_VERSION, simplify_model

# The line of dashes that precedes Paddle's C++ traceback when a process aborts.
_ABORT_REPORT_SEPARATOR = "-" * 30


def check_onnx_dependencies() -> None:
    """Raise an `ImportError` unless onnxruntime and a paddle2onnx that supports this Paddle are installed."""
    paddle_version = import_optional("paddle", "cpu").__version__
    is_paddle_2 = paddle_version.startswith("2.")
    # The version is checked before the import, at which paddle2onnx 2 would ask for a nightly Paddle build.
    if importlib.util.find_spec("paddle2onnx"):
        converter_version = importlib.metadata.version("paddle2onnx")
        if converter_version.startswith("1.") != is_paddle_2:
            requirement = "paddle2onnx==1.3.1" if is_paddle_2 else "paddle2onnx>=2"
            raise ImportError(
                f"paddle2onnx {converter_version} does not support Paddle {paddle_version}: "
                f'pip install "{requirement}"'
            )
    import_optional("paddle2onnx", "onnx")
    import_optional("onnxruntime", "onnx")


def convert_to_onnx(
    directory: Path, output_names: Sequence[str], name: str = "model", *, allow_negative_operands: bool = True
) -> None:
    """Convert the static graph `name` in `directory` to the file `name.onnx` in the same directory.

    paddle2onnx aborts the process on an unsupported operator. `convert_in_subprocess` raises instead.

    Args:
        directory: The directory that contains the static graph.
        output_names: The names for the first outputs of the ONNX graph, in order.
        name: The stem of the file names.
        allow_negative_operands: Whether an integer division in the graph can have a negative operand.
            False saves two nodes per division.

    Raises:
        RuntimeError: If paddle2onnx returns an empty graph.
    """
    paddle2onnx = import_optional("paddle2onnx", "onnx")
    onnx = import_optional("onnx", "onnx")
    files = find_static_graph_files(directory, name)
    # The default optimizer of paddle2onnx 2 runs pip. paddle2onnx 1 has no such parameter.
    has_optimizer = "optimize_tool" in inspect.signature(paddle2onnx.export).parameters
    options = {"optimize_tool": None} if has_optimizer else {}
    serialized_model = paddle2onnx.export(
        str(files.program), str(files.weights or ""), opset_version=OPSET_VERSION, verbose=False, **options
    )
    model = onnx.load_from_string(serialized_model)
    if not model.graph.node:
        raise RuntimeError(f"paddle2onnx returned an empty graph for {files.program.name}")
    for output, output_name in zip(model.graph.output, output_names):
        model.graph.node.append(onnx.helper.make_node("Identity", [output.name], [output_name]))
        output.name = output_name
    model = onnx.shape_inference.infer_shapes(model)
    rewrite_integer_divisions(model.graph, allow_negative_operands)
    onnx_path = directory / f"{name}.onnx"
    onnx.save(simplify_model(model, temporary_path=onnx_path), onnx_path)


def convert_in_subprocess(
    directory: Path, output_names: Sequence[str], name: str, *, allow_negative_operands: bool
) -> None:
    """Call `convert_to_onnx` with the same arguments in a child process, which paddle2onnx may abort.

    Raises:
        RuntimeError: If the conversion fails.
    """
    arguments = {
        "output_names": list(output_names),
        "name": name,
        "allow_negative_operands": allow_negative_operands,
    }
    # The child must import the same copy of this package as the parent.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    process = subprocess.run(
        [sys.executable, "-m", __name__, json.dumps(arguments)],
        cwd=directory,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if process.returncode != 0:
        last_lines = process.stdout.split(_ABORT_REPORT_SEPARATOR)[0].strip().splitlines()[-3:]
        raise RuntimeError(f"paddle2onnx could not convert the graph {name!r}: {' '.join(last_lines)}")


if __name__ == "__main__":
    convert_to_onnx(Path.cwd(), **json.loads(sys.argv[1]))
