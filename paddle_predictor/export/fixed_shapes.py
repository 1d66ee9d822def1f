"""Padding of inputs and trimming of outputs for a graph whose shapes are all static."""

from __future__ import annotations

import numpy as np

from paddle_predictor.config.controls import CONTROLS
from paddle_predictor.export.manifest import ControlMetadata, FixedShapes, NamedArrays


def pad_inputs(inputs: NamedArrays, fixed_shapes: FixedShapes, token_count: int) -> NamedArrays:
    """Pad the inputs of one utterance to the static shapes of a graph.

    Masks are padded with True, controls with their identity value, and other inputs with zeros.

    Args:
        inputs: The inputs, each with a batch axis of size 1.
        fixed_shapes: The dimensions of the graph.
        token_count: The number of tokens in the utterance, to which a control of shape (1, 1) is broadcast.

    Raises:
        ValueError: If an input is longer than the graph's dimension.
    """
    padded_inputs = dict(inputs)
    for name, axis in fixed_shapes["inputs"].items():
        values, fixed_length = inputs[name], fixed_shapes[axis]
        if values.shape[1] > fixed_length:
            raise ValueError(
                f"{name} has {values.shape[1]} {axis}, but the graph was exported with "
                f"fixed_{axis}={fixed_length}"
            )
        pad_value: float = 1 if values.dtype == bool else 0
        identity = CONTROLS[name].identity if name in CONTROLS else None
        if identity is not None:
            values, pad_value = np.broadcast_to(values, (1, token_count)), identity
        padded_inputs[name] = np.full((1, fixed_length, *values.shape[2:]), pad_value, values.dtype)
        padded_inputs[name][:, : values.shape[1]] = values
    return padded_inputs


def trim_outputs(
    outputs: NamedArrays, metadata: ControlMetadata, token_count: int, frame_count: int
) -> NamedArrays:
    """Remove the padding from the outputs of a graph with static shapes.

    Args:
        outputs: The outputs, each with a batch axis of size 1.
        metadata: The graph's metadata.
        token_count: The number of tokens in the utterance.
        frame_count: The sum of the utterance's durations.

    Raises:
        ValueError: If `frame_count` exceeds the graph's dimension, so that the graph truncated the frames.
    """
    fixed_frames = metadata["fixed"]["frames"]
    if frame_count > fixed_frames:
        raise ValueError(
            f"the durations sum to {frame_count} frames, but the graph was exported with "
            f"fixed_frames={fixed_frames}"
        )
    # A `ProsodyModel` has no `frames` output, and averages frame-level pitch and energy over each phone.
    frame_level_outputs = ["frames", *metadata["per_frame"]] if "frames" in outputs else []
    trimmed_outputs = {}
    for name, values in outputs.items():
        length = frame_count if name.removesuffix("_out") in frame_level_outputs else token_count
        trimmed_outputs[name] = values if values.ndim == 1 else values[:, :length]
    return trimmed_outputs
