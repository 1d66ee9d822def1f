"""Seeded sample inputs on which a graph with prosody controls is compared with dygraph."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.config.controls import CONTROLS, ControlSpec
from paddle_predictor.config.frame_totals import check_frame_limit
from paddle_predictor.export.fixed_shapes import pad_inputs
from paddle_predictor.export.manifest import (
    ControlMetadata,
    FixedShapes,
    NamedArrays,
    list_frame_level_controls,
)
from paddle_predictor.export.static_graph import GraphFunction, get_dtype_name
import paddle
from paddle.static import InputSpec

# Pairs of batch size and token count, all below the channel counts of a real model.
_BASE_SHAPES = ((1, 7), (3, 40), (1, 1), (5, 2), (1, 90))
# The utterance length to which the `typical_range` of `total_frames` refers.
_TYPICAL_TOKEN_COUNT = 80
_REFERENCE_FRAMES_PER_TOKEN = 3


def generate_samples(
    function: GraphFunction,
    config: AdaptorConfig,
    input_specs: Sequence[InputSpec],
    metadata: ControlMetadata,
) -> list[NamedArrays]:
    """Generate inputs of several shapes that `function` accepts and predicts at least one frame for.

    Args:
        function: The model's inference function, which is run in dygraph to obtain durations.
        config: The configuration of the model's variance adaptor.
        input_specs: The graph's inputs, with dynamic dimensions.
        metadata: The description of the graph's controls.

    Returns:
        The samples, padded to the static shapes of the graph if it has any.

    Raises:
        ValueError: If no generated sample is valid for the model.
    """
    rng = np.random.default_rng(0)
    samples, errors = [], []
    for index, (batch_size, token_count) in enumerate(_list_sample_shapes(config, metadata)):
        lengths = rng.integers(1, token_count + 1, (batch_size, 1))
        lengths[0] = token_count
        padding_mask = np.arange(token_count) >= lengths
        sample = {}
        for spec in input_specs:
            if spec.name in metadata["controls"]:
                control = CONTROLS[spec.name]
                values = _generate_control(rng, config, control, padding_mask, use_scalar=index % 3 == 0)
                sample[spec.name] = values if values.ndim == len(spec.shape) else values[0]
            else:
                sample[spec.name] = _generate_model_input(rng, spec, padding_mask, metadata)
        try:
            sample = _adjust_to_durations(function, sample, metadata)
        except ValueError as error:  # For example, a constant `total_frames` is too small for long samples.
            errors.append(error)
            continue
        samples.append(_truncate_and_pad(sample, metadata["fixed"]) if "fixed" in metadata else sample)
    if not samples:
        raise errors[0]
    return samples


def _list_sample_shapes(config: AdaptorConfig, metadata: ControlMetadata) -> list[tuple[int, int]]:
    """Return the batch size and token count of each sample."""
    token_counts = [token_count for _, token_count in _BASE_SHAPES]
    if "fixed" in metadata:
        fixed_tokens = metadata["fixed"]["tokens"]
        return [(1, min(token_count, fixed_tokens)) for token_count in [*token_counts, fixed_tokens]]
    if not metadata["batched"]:
        return [(1, token_count) for token_count in token_counts]

    # oneDNN selects a tensor's memory layout by comparing its dimensions, so a graph can be incorrect only at
    # particular shapes. Each dynamic dimension is therefore also tested at and above every channel count.
    channel_counts = {config.adim, config.duration_predictor_chans}
    for feature in config.variance_features:
        channel_counts.add(config.get_variance_config(feature).predictor_chans)
    if config.style != "none":
        channel_counts.add(config.style_dim)
    shapes = list(_BASE_SHAPES)
    for channels in sorted(channel_counts):
        shapes += [(2, channels), (2, channels + 1), (channels, 2), (channels + 1, 2)]
    return shapes


def _generate_model_input(
    rng: np.random.Generator, spec: InputSpec, padding_mask: np.ndarray, metadata: ControlMetadata
) -> np.ndarray:
    """Return a mask, random ids or random features for an input that is not a control."""
    if spec.name.startswith("reference"):
        padding_mask = padding_mask.repeat(_REFERENCE_FRAMES_PER_TOKEN, axis=1)
    if get_dtype_name(spec) == "bool":
        return padding_mask
    dynamic_sizes = iter(padding_mask.shape if metadata["batched"] else padding_mask.shape[1:])
    shape = [size if size >= 0 else next(dynamic_sizes) for size in spec.shape]
    if spec.name in metadata["id_counts"]:
        return rng.integers(metadata["id_counts"][spec.name], size=shape, dtype="int64")
    return rng.standard_normal(shape, np.float32)


def _generate_control(
    rng: np.random.Generator,
    config: AdaptorConfig,
    control: ControlSpec,
    padding_mask: np.ndarray,
    use_scalar: bool,
) -> np.ndarray:
    """Return typical values of `control`: (B,), (B, T), or (1, 1) if `use_scalar` and it can broadcast."""
    low, high = control.typical_range
    if control.granularity == "prediction" and config.has_physical_units(control.feature):
        variance_config = config.get_variance_config(control.feature)
        low, high = variance_config.embed_min, variance_config.embed_max
    shape = padding_mask.shape
    if control.granularity == "utterance":
        shape = shape[:1]
    elif use_scalar and control.identity is not None:
        shape = (1, 1)
    values = rng.uniform(low, high, shape)
    if control.name == "alpha" and padding_mask.size > 4 * _TYPICAL_TOKEN_COUNT:
        values /= 4  # Fewer frames make the comparison faster, and rounding ties less likely.
    if control.name == "total_frames":
        values *= (~padding_mask).sum(axis=1) / _TYPICAL_TOKEN_COUNT
    if control.name == "exact_frames":
        # Two thirds of the tokens stay unconstrained, so that the other duration controls have an effect.
        values = np.where(np.arange(shape[-1]) % 3 == 1, values, -1)
    return values.astype(control.dtype)


def _adjust_to_durations(
    function: GraphFunction, sample: NamedArrays, metadata: ControlMetadata
) -> NamedArrays:
    """Return `sample` with `total_frames` and the frame-level controls consistent with its durations."""
    sample = dict(sample)
    frame_level_controls = list_frame_level_controls(metadata)
    if "total_frames" in sample:
        # An utterance whose durations are all 0 cannot be stretched to a target length.
        frame_counts = _predict_frame_counts(
            function, sample, ["total_frames", *frame_level_controls], metadata
        )
        sample["total_frames"] = sample["total_frames"] * (frame_counts > 0)
    max_frame_count = _predict_frame_counts(function, sample, frame_level_controls, metadata).max()
    if max_frame_count == 0:
        raise ValueError(
            "the model predicts no frames for any sample input, so the exported graph cannot be verified; "
            "check that the weights are trained"
        )
    for name in frame_level_controls:
        sample[name] = np.resize(sample[name], (*sample[name].shape[:-1], max_frame_count))
    return sample


def _predict_frame_counts(
    function: GraphFunction, sample: NamedArrays, omitted_names: Collection[str], metadata: ControlMetadata
) -> np.ndarray:
    """Return the frames per utterance (B,) that dygraph predicts for `sample` without `omitted_names`."""
    inputs = {name: paddle.to_tensor(values) for name, values in sample.items() if name not in omitted_names}
    with paddle.no_grad():
        result = function(**inputs)
    durations = result["durations"] if isinstance(result, dict) else result.durations
    frame_counts = np.atleast_2d(durations.numpy()).sum(axis=1)
    check_frame_limit(frame_counts, metadata["max_frames"])
    if frame_counts.max() > metadata["max_utterance_frames"]:
        raise ValueError(
            f"the model predicts {frame_counts.max():,} frames for a sample input, but an exported graph "
            f"supports at most {metadata['max_utterance_frames']:,} per utterance"
        )
    return frame_counts


def _truncate_and_pad(sample: NamedArrays, fixed_shapes: FixedShapes) -> NamedArrays:
    """Fit `sample` to the static shapes. Excess frames are truncated, as the graph truncates its output."""
    truncated = {name: sample[name][:, : fixed_shapes[axis]] for name, axis in fixed_shapes["inputs"].items()}
    return pad_inputs({**sample, **truncated}, fixed_shapes, token_count=sample["x_masks"].shape[1])
