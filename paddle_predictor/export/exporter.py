"""Export of any layer to a static or ONNX graph, verified against dygraph before the files are kept."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from paddle_predictor._utils.files import (
    check_directory_replaceable,
    lock_directory,
    write_directory_atomically,
)
from paddle_predictor.config import PathLike
from paddle_predictor.config.controls import CONTROLS
from paddle_predictor.export.devices import use_cpu_eval_mode
from paddle_predictor.export.manifest import (
    MANIFEST_FILENAME,
    ControlMetadata,
    GraphMetadata,
    InputMetadata,
    NamedArrays,
    build_manifest,
    check_graph_name,
    list_graph_filenames,
    read_manifest,
)
from paddle_predictor.export.onnx_precision import isolate_float32_nodes
from paddle_predictor.export.output_suppression import suppress_output
from paddle_predictor.export.parity import ParityChecker, ParityResult
from paddle_predictor.export.sessions import create_onnx_session, create_paddle_session
from paddle_predictor.export.static_graph import (
    GraphFunction,
    TraceableLayer,
    detect_full_disk,
    get_dtype_name,
)
from paddle_predictor.export.to_onnx import check_onnx_dependencies, convert_in_subprocess
import paddle
from paddle.static import InputSpec

# One set of graph inputs, by name.
Sample = Mapping[str, ArrayLike]


class ExportReport(NamedTuple):
    """A description of an exported graph, and the result of its comparison with dygraph.

    Attributes:
        folder: The output directory.
        inputs: The `shape` and `dtype` of each input by name, in the graph's order.
        outputs: The output names, in the graph's order.
        differences: The largest absolute difference from dygraph, by runtime name.
        name: The stem of the file names. The files are `folder/name.*`.
        ties: The indices of the samples in which the runtime rounds a value at a rounding boundary
            differently from dygraph, by runtime name. For those samples, `differences` is measured against a
            dygraph run that rounds as the runtime does.
    """

    folder: Path
    inputs: dict[str, InputMetadata]
    outputs: list[str]
    differences: dict[str, float]
    name: str
    ties: dict[str, list[int]]


@dataclass
class ExportSpec:
    """The specification of one graph to export.

    Attributes:
        layer: The layer that owns the weights.
        specs: The named inputs, in order.
        samples: The inputs on which the graph is compared with dygraph.
        call: The function to trace, as in `export_layer`. The default is `layer` itself.
        name: The stem of the file names.
        control_metadata: The description of the graph's prosody controls. It is empty if there are none.
        has_random_weights: Whether the weights are placeholders instead of the user's own.
    """

    layer: paddle.nn.Layer
    specs: Sequence[InputSpec]
    samples: Sequence[Sample]
    call: GraphFunction | None = None
    name: str = "model"
    control_metadata: ControlMetadata = field(default_factory=ControlMetadata)
    has_random_weights: bool = False


def export_layer(
    layer: paddle.nn.Layer,
    folder: PathLike,
    specs: Sequence[InputSpec],
    samples: Iterable[Mapping[str, ArrayLike]],
    *,
    call: GraphFunction | None = None,
    onnx: bool = False,
    name: str = "model",
) -> ExportReport:
    """Export any layer in eval mode, and keep the files only if they match dygraph on all samples.

    Args:
        layer: The layer that owns the weights. Its device and training mode are restored afterwards.
        folder: The output directory. An earlier export with the same `name` is replaced.
        specs: The graph's inputs, in order. Each must have a name.
        samples: One or more sets of inputs by name. Pass several shapes, because some runtime bugs occur
            only at particular input shapes.
        call: The function to trace. It receives the inputs by keyword, and returns a tensor, or a tuple,
            named tuple or dict of tensors. The default is `layer` itself.
        onnx: Whether to write an ONNX file too.
        name: The stem of the file names. The files are `folder/name.*`.

    Returns:
        The graph's inputs and outputs, and its difference from dygraph under each runtime.

    Raises:
        ValueError: If `name` is invalid, a spec has no name, or `samples` does not match `specs`.
        FileExistsError: If a file that no export wrote would be replaced, or another process is writing
            `folder`.
        RuntimeError: If the graph differs from dygraph, or cannot be converted to ONNX.
        ImportError: If `onnx` is true and the extra `[onnx]` is not installed.
    """
    (report,) = export_graphs(folder, [ExportSpec(layer, specs, list(samples), call, name)], onnx=onnx)
    return report


def export_graphs(
    output_directory: PathLike,
    specs: Sequence[ExportSpec],
    *,
    onnx: bool = False,
    model_metadata: Mapping[str, object] | None = None,
    overwrite: bool = False,
) -> list[ExportReport]:
    """Export several graphs to one directory, so that either all or none of them are written.

    Existing graphs with the same names are replaced. All other files in the directory are kept.

    Args:
        output_directory: The directory to write.
        specs: The graphs to export. The first becomes the default graph of the directory.
        onnx: Whether to write ONNX files too.
        model_metadata: JSON-serializable properties of the model, with keys of `GraphMetadata` such as
            `sample_rate`. The values that are not None are added to each graph's entry in `export.json`.
        overwrite: Whether a graph with random weights may replace one with trained weights.

    Returns:
        One report per graph, in the order of `specs`.

    Raises:
        ValueError: If a graph's name, input specs or samples are invalid.
        FileExistsError: If the export would replace a protected file, or another process is writing
            `output_directory`.
        RuntimeError: If a graph differs from dygraph, or cannot be converted to ONNX.
        ImportError: If `onnx` is true and the extra `[onnx]` is not installed.
    """
    if onnx:
        check_onnx_dependencies()
    output_directory = Path(output_directory)
    for spec in specs:
        check_graph_name(spec.name)
    filenames = {filename for spec in specs for filename in list_graph_filenames(spec.name)}
    shared_metadata = {key: value for key, value in (model_metadata or {}).items() if value is not None}

    # `write_directory_atomically` writes `manifest` when the block ends, after it has been filled.
    manifest: dict[str, object] = {}
    reports = []
    with (
        lock_directory(output_directory),
        write_directory_atomically(
            output_directory, MANIFEST_FILENAME, manifest, only=filenames
        ) as staging_directory,
        suppress_output(),
    ):
        for spec in specs:
            if spec.has_random_weights and not overwrite:
                check_no_trained_export(output_directory, spec.name)
        existing_graphs = _read_existing_graphs(output_directory)
        new_graphs = []
        for spec in specs:
            with use_cpu_eval_mode(spec.layer):
                metadata, parity_results = _save_and_verify_graph(spec, staging_directory, onnx)
            new_graphs.append(cast(GraphMetadata, {**metadata, **shared_metadata}))
            reports.append(_create_report(output_directory, metadata, parity_results))
            existing_graphs.pop(spec.name, None)
        manifest.update(build_manifest([*new_graphs, *existing_graphs.values()]))
    return reports


def check_no_trained_export(directory: Path, name: str) -> None:
    """Check that a graph with random weights can be written without destroying trained weights.

    An existing graph counts as trained unless its metadata says otherwise, because earlier releases did not
    record the origin of the weights.

    Args:
        directory: The output directory, which need not exist.
        name: The name of the new graph.

    Raises:
        FileExistsError: If `directory` contains a graph `name` with trained weights, or a conflicting file
            that no export wrote.
    """
    check_graph_name(name)
    check_directory_replaceable(directory, MANIFEST_FILENAME, list_graph_filenames(name))
    existing_graph = _read_existing_graphs(directory).get(name)
    if existing_graph is not None and not existing_graph.get("random_weights", False):
        raise FileExistsError(
            f"{directory} contains an export named {name!r} that may have trained weights, and without a "
            "checkpoint it would be replaced with random weights; pass --checkpoint, another --name or "
            "--overwrite (overwrite=True in Python)"
        )


def _read_existing_graphs(directory: Path) -> dict[str, GraphMetadata]:
    return read_manifest(directory) if (directory / MANIFEST_FILENAME).exists() else {}


def _save_and_verify_graph(
    spec: ExportSpec, directory: Path, onnx: bool
) -> tuple[GraphMetadata, dict[str, ParityResult]]:
    """Write one graph to `directory`, and return its metadata and its parity result by runtime name."""
    inputs = _describe_inputs(spec.specs)
    traceable_layer = TraceableLayer(spec.layer, spec.specs, spec.call)
    # Dygraph runs before tracing, because it also validates values and raises more readable errors.
    checker = ParityChecker(spec.layer, traceable_layer.run_dygraph, _convert_samples(spec.samples, inputs))
    metadata: GraphMetadata = {
        "name": spec.name,
        "inputs": inputs,
        "outputs": checker.output_names,
        **spec.control_metadata,
    }
    if spec.has_random_weights:
        metadata["random_weights"] = True

    traceable_layer.save_static_graph(directory, spec.name)
    sessions = {"paddle.inference": create_paddle_session(directory, spec.name)}
    if onnx:
        metadata["float32_nodes"] = _save_onnx_graph(metadata, directory)
        sessions["onnxruntime"] = create_onnx_session(directory, spec.name)
    return metadata, {name: checker.check_session(name, session) for name, session in sessions.items()}


def _save_onnx_graph(metadata: GraphMetadata, directory: Path) -> list[str]:
    """Convert a saved static graph to ONNX, and return the names of the nodes that must stay in float32."""
    name = metadata["name"]
    # The models of this package divide only non-negative frame counts. A user's layer may divide anything.
    is_custom_layer = "controls" not in metadata
    with detect_full_disk(directory):
        convert_in_subprocess(directory, metadata["outputs"], name, allow_negative_operands=is_custom_layer)
    controls = metadata.get("controls", {})
    duration_controls = [control for control in controls if CONTROLS[control].feature == "time"]
    return isolate_float32_nodes(directory / f"{name}.onnx", duration_controls)


def _describe_inputs(input_specs: Sequence[InputSpec]) -> dict[str, InputMetadata]:
    inputs = {}
    for index, spec in enumerate(input_specs):
        if spec.name is None:
            raise ValueError(f"specs[{index}] must have a name, got name=None")
        inputs[spec.name] = InputMetadata(shape=list(spec.shape), dtype=get_dtype_name(spec))
    return inputs


def _convert_samples(samples: Sequence[Sample], inputs: Mapping[str, InputMetadata]) -> list[NamedArrays]:
    """Convert each sample to contiguous arrays with the data types of `inputs`."""
    if not samples:
        raise ValueError("samples must contain at least one set of inputs, got none")
    converted_samples = []
    for index, sample in enumerate(samples):
        if sample.keys() != inputs.keys():
            raise ValueError(f"samples[{index}] must have the keys {list(inputs)}, got {list(sample)}")
        converted_samples.append(
            {name: np.asarray(sample[name], inputs[name]["dtype"], order="C") for name in inputs}
        )
    return converted_samples


def _create_report(
    directory: Path, metadata: GraphMetadata, parity_results: Mapping[str, ParityResult]
) -> ExportReport:
    return ExportReport(
        folder=directory,
        inputs=metadata["inputs"],
        outputs=metadata["outputs"],
        differences={runtime: result.max_error for runtime, result in parity_results.items()},
        name=metadata["name"],
        ties={runtime: result.tie_indices for runtime, result in parity_results.items()},
    )
