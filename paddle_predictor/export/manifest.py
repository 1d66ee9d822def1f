"""The schema of `export.json`, and the names of the files in an export directory.

The metadata of the default graph is at the top level of `export.json`. That of any other graph is in the
list `other_graphs`. The keys are stored in users' files, so they cannot be renamed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Required, TypedDict

import numpy as np

from paddle_predictor.config.constraints import MAX_FRAMES
from paddle_predictor.config.controls import CONTROLS

MANIFEST_FILENAME = "export.json"
# Graphs of version 0.1 count frames in 64-bit integers, so their limit is above `MAX_GRAPH_FRAMES`.
_V0_1_MAX_UTTERANCE_FRAMES = 8_000_000

# The inputs or outputs of a graph, by name.
NamedArrays = dict[str, np.ndarray]
PaddedAxis = Literal["tokens", "frames"]
ValueRange = Literal["positive", "not negative"]


class InputMetadata(TypedDict):
    """The type of one graph input.

    Attributes:
        shape: The dimensions, with -1 for a dynamic one.
        dtype: The NumPy name of the data type.
    """

    shape: list[int]
    dtype: str


class FixedShapes(TypedDict):
    """The dimensions of a graph whose shapes are all static.

    Attributes:
        tokens: The number of tokens to which an utterance is padded.
        frames: The number of frames to which an utterance is padded.
        inputs: For each padded input, whether its axis 1 counts tokens or frames.
    """

    tokens: int
    frames: int
    inputs: dict[str, PaddedAxis]


class ControlMetadata(TypedDict, total=False):
    """The keys that describe a graph with prosody controls. A graph from `export_layer` has none of them.

    Attributes:
        batched: Whether the inputs and outputs have a batch axis.
        controls: The default value of each control input, or None for a required input.
        constants: The value of each control that is a constant of the graph.
        id_counts: The vocabulary size of each input that contains ids.
        per_frame: The features, such as `pitch`, that the model predicts per frame instead of per token.
        levels_unknown: Present for a graph of version 0.1, which did not record `per_frame`.
        needs_frames: Whether the graph fails if the durations sum to zero frames.
        ranges: The valid range of each pitch or energy input whose logarithm the model takes.
        max_frames: The maximum number of frames in a padded batch.
        max_utterance_frames: The maximum number of frames in one utterance.
        fixed: The dimensions of the graph. Present only if all shapes are static.
    """

    batched: bool
    controls: dict[str, float | None]
    constants: dict[str, float]
    id_counts: dict[str, int]
    per_frame: list[str]
    levels_unknown: bool
    needs_frames: bool
    ranges: dict[str, ValueRange]
    max_frames: int
    max_utterance_frames: int
    fixed: FixedShapes


class GraphMetadata(ControlMetadata, total=False):
    """One graph's entry in `export.json`. Only `name`, `inputs` and `outputs` are always present.

    Attributes:
        name: The stem of the graph's file names.
        inputs: The type of each input by name, in the graph's order.
        outputs: The output names, in the graph's order.
        random_weights: True if the weights are seeded random numbers. If absent, they count as trained.
        float32_nodes: The ONNX nodes that a conversion to float16 must keep in float32.
        sample_rate: The model's sample rate in Hz.
        hop_length: The number of audio samples per frame.
        phone_ids: The id of each phone.
        speaker_ids: The id of each speaker.
        pitch_stats: The pitch mean and standard deviation of each speaker, of shape (2, speakers).
        pause: The pause durations that are constants of the graph, in seconds by phone name.
        prosody_graph: The name of a companion graph in the same directory that predicts prosody.
        normalized_mel: True if the output `mel` is in z-scores, because the model had no speech statistics.
    """

    name: Required[str]
    inputs: Required[dict[str, InputMetadata]]
    outputs: Required[list[str]]
    random_weights: bool
    float32_nodes: list[str]
    sample_rate: int
    hop_length: int
    phone_ids: dict[str, int]
    speaker_ids: dict[str, int]
    pitch_stats: list[list[float]]
    pause: dict[str, float]
    prosody_graph: str
    normalized_mel: bool


class StaticGraphFiles(NamedTuple):
    """The files that `paddle.jit.save` wrote for one graph.

    Attributes:
        program: The path of the program.
        weights: The path of the weights, or None if the graph has no weights.
    """

    program: Path
    weights: Path | None


def read_manifest(directory: Path) -> dict[str, GraphMetadata]:
    """Read the metadata of all graphs in an export directory.

    Args:
        directory: The directory that contains `export.json`.

    Returns:
        The metadata by graph name, with the graphs of the latest export first.

    Raises:
        FileNotFoundError: If `export.json` does not exist.
        ValueError: If `export.json` is not a valid manifest.
    """
    path = directory / MANIFEST_FILENAME
    try:
        manifest = json.loads(path.read_bytes())
        del manifest["paddle_predictor_files"]
        other_graphs = manifest.pop("other_graphs", [])
        if "name" not in manifest:
            manifest = _upgrade_v0_1_metadata(manifest["inputs"], manifest["outputs"])
        graphs = {graph["name"]: graph for graph in [manifest, *other_graphs]}
        for name, graph in graphs.items():
            if not graph.keys() >= {"inputs", "outputs"}:
                raise ValueError(f"graph {name!r} must have the keys 'inputs' and 'outputs'")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"missing key {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a valid export manifest: {reason}") from error
    return graphs


def build_manifest(graphs: Sequence[GraphMetadata]) -> dict[str, object]:
    """Return the contents of `export.json` for `graphs`, of which the first is the default graph."""
    return {**graphs[0], "other_graphs": list(graphs[1:])}


def check_graph_name(name: str) -> None:
    """Raise a `ValueError` unless `name` can be the stem of a graph's file names."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError(
            "name must be a file name stem of letters, digits, '_', '-' and '.', without a directory and "
            f"without a leading '-' or '.', got {name!r}"
        )
    if f"{name}.json".lower() == MANIFEST_FILENAME:
        raise ValueError(f"name={name!r} is reserved: {name}.json would conflict with {MANIFEST_FILENAME}")


def find_static_graph_files(directory: Path, name: str) -> StaticGraphFiles:
    """Locate the files of the static graph `name`, in the format of Paddle 3 or of Paddle 2.

    Raises:
        FileNotFoundError: If `directory` contains no program file for `name`.
    """
    weights = directory / f"{name}.pdiparams"
    for program in (directory / f"{name}.json", directory / f"{name}.pdmodel"):
        if program.exists():
            return StaticGraphFiles(program, weights if weights.exists() else None)
    raise FileNotFoundError(f"{directory} contains neither {name}.json nor {name}.pdmodel")


def list_graph_filenames(name: str) -> set[str]:
    """Return every file name that the graph `name` can have, on Paddle 2 or Paddle 3."""
    return {f"{name}.{suffix}" for suffix in ("json", "pdmodel", "pdiparams", "pdiparams.info", "onnx")}


def list_frame_level_controls(metadata: ControlMetadata) -> list[str]:
    """Return the names of the control inputs that have one value per frame."""
    return [
        name
        for name in metadata["controls"]
        if CONTROLS[name].granularity == "prediction" and CONTROLS[name].feature in metadata["per_frame"]
    ]


def _upgrade_v0_1_metadata(inputs: dict[str, InputMetadata], outputs: list[str]) -> GraphMetadata:
    """Infer the metadata of a graph of version 0.1, which recorded only its inputs and outputs."""
    metadata = GraphMetadata(name="model", inputs=inputs, outputs=outputs)
    has_controls = (
        "alpha" in inputs
        and next(iter(inputs)) in ("xs", "phones", "text")
        and not {"durations", "durations_out"}.isdisjoint(outputs)
    )
    if not has_controls:
        return metadata
    defaults = {name: CONTROLS[name].identity for name in inputs if name in CONTROLS}
    if "temperature" in defaults:
        defaults["temperature"] = None  # The default depends on the model type, which was not recorded.
    return {
        **metadata,
        "batched": len(inputs["alpha"]["shape"]) == 2,
        "controls": defaults,
        "constants": {},
        "id_counts": {},
        "per_frame": [],
        "levels_unknown": True,
        "needs_frames": True,
        "ranges": {},
        "max_frames": MAX_FRAMES,
        "max_utterance_frames": _V0_1_MAX_UTTERANCE_FRAMES,
    }
