"""The entry points for durations: controls, scaling, fitting, timestamps and frame-to-token alignment.

In dygraph, each function copies its durations to the host once, and returns its result on the device of its
first argument.
"""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np

from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import Array, get_namespace, to_array, to_tensor, upcast_half
from paddle_predictor._utils.expansion import (
    compute_cumsum,
    compute_frame_token_indices,
    get_fixed_frame_count,
    sum_segments,
)
from paddle_predictor._utils.tensors import (
    add_to_size,
    get_size,
    is_floating_point,
    make_constant,
    move_to_device,
    to_cpu,
    truncate_to_int64,
)
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.config.constraints import DURATION, MAX_FRAMES
from paddle_predictor.config.controls import CONTROLS, ControlValue
from paddle_predictor.config.frame_totals import check_total_frames, check_totals
from paddle_predictor.config.units import frames_to_seconds
from paddle_predictor.masked_fill import masked_fill
from paddle_predictor.prosody.timing.rounding import RoundingResidual, scale_and_round
from paddle_predictor.prosody.timing.scaling import (
    check_utterance_lengths,
    fit_frame_counts,
    scale_frame_counts,
)
from paddle_predictor.prosody.timing.spans import (
    GroupSpans,
    UtteranceSpans,
    check_group_indices,
    count_groups,
    validate_groups,
)
import paddle
from paddle import Tensor


class _DurationControls(NamedTuple):
    """The validated duration controls. Each broadcasts to (B, T), or is None if it has no effect."""

    exact_frames: Array | None
    alpha: Array | None
    min_frames: Array | None
    total_frames: Array | None


@disable_dy2static
def apply_duration_controls(
    ds: Tensor,
    padding: Tensor | None,
    controls: Mapping[str, ControlValue],
    residual: RoundingResidual | None = None,
) -> Tensor:
    """Apply the duration controls. This is the only function that defines their order.

    `exact_frames` sets fixed durations. `alpha`, `min_frames` and `total_frames` then apply to the other
    tokens, in that order.

    Args:
        ds: The durations in frames (B, T), with 0 on padding. For fractional durations, the cumulative sums
            are rounded half up.
        padding: A mask (B, T) that is true on padding, or None.
        controls: Control values by name. Other controls, and values of None, are ignored.
        residual: In dygraph, the rounding state that the sentences of one text share. It is updated.

    Returns:
        The durations in frames, int64 (B, T).

    Raises:
        ValueError: If a duration or a control is invalid, or `total_frames` cannot be reached.
    """
    validation.check_shape("durations", ds, "B", "T")
    cpu_ds, cpu_padding = to_cpu(ds, padding)
    frames = _round_durations("durations", cpu_ds)
    padding_array = None if cpu_padding is None else to_array(cpu_padding)
    validated = _DurationControls._make(
        _validate_optional_control(name, controls.get(name), frames, padding_array)
        for name in _DurationControls._fields
    )
    if not validation.is_empty(frames):
        frames = _apply_validated_controls(frames, padding_array, validated, residual)
    if validated.total_frames is not None and paddle.in_dynamic_mode():
        check_total_frames(np.asarray(validated.total_frames), np.asarray(frames))
    return move_to_device(frames, ds)


def _validate_optional_control(
    name: str, value: ControlValue | None, frames: Array, padding: Array | None
) -> Array | None:
    """Return the control in a shape that broadcasts to `frames`, or None if it is unset or the identity."""
    spec = CONTROLS[name]
    if value is None or (isinstance(value, Real) and value == spec.identity):
        return None
    return validation.validate_control(spec, value, frames, padding=padding)


def _apply_validated_controls(
    frames: Array, padding: Array | None, controls: _DurationControls, residual: RoundingResidual | None
) -> Array:
    """Apply `controls` to nonempty int64 `frames` (B, T)."""
    xp = get_namespace(frames)
    fixed_frames = min_frames = None
    if controls.exact_frames is not None or controls.min_frames is not None:
        # Without a padding mask, `frames >= 0` creates a mask that is true everywhere.
        is_adjustable = (frames >= 0 if padding is None else ~padding).astype("int64")

    if controls.exact_frames is not None:
        is_fixed = is_adjustable * (controls.exact_frames >= 0).astype("int64")
        fixed_frames = controls.exact_frames * is_fixed
        is_adjustable = is_adjustable - is_fixed
        frames = frames * is_adjustable

    if controls.alpha is not None:
        alpha = controls.alpha if residual is None else residual.adjust_alpha(controls.alpha, frames)
        frames = scale_frame_counts(frames, alpha)

    if controls.min_frames is not None:
        min_frames = controls.min_frames * is_adjustable
        frames = xp.maximum(frames, min_frames)

    if controls.total_frames is not None:
        check_utterance_lengths("the sum of the durations after min_frames", frames)
        spans = UtteranceSpans()
        totals = controls.total_frames
        if fixed_frames is not None:
            totals = xp.maximum(totals - spans.compute_span_totals(fixed_frames), make_constant(0, totals))
        # A `total_frames` of 0 keeps the current length of the utterance.
        totals = totals + spans.compute_span_totals(frames) * (controls.total_frames == 0).astype("int64")
        frames = fit_frame_counts(frames, totals, spans, min_frames)

    return frames if fixed_frames is None else frames + fixed_frames


@disable_dy2static
def scale_durations(ds: Tensor, alpha: ControlValue) -> Tensor:
    """Multiply durations by a factor, without accumulating rounding errors.

    The cumulative sums are rounded half up. A duration of 0 remains 0, and a token whose `alpha` is 1 does
    not change. Any other token keeps at least one frame, which is taken from the other scaled tokens if
    they have a surplus.

    Args:
        ds: The durations in frames (B, T) with 0 on padding, as a tensor, array or nested list.
        alpha: The factor, above 0: a scalar, one per utterance (B,) or one per token (B, T).

    Returns:
        The scaled durations in frames, int64 (B, T).

    Raises:
        ValueError: If a shape or value is invalid, or an utterance has 2**31 frames or more.
    """
    ds = validation.validate_tensor("ds", ds, "B", "T")
    frames = _round_durations("ds", ds)
    alpha = validation.validate_control(CONTROLS["alpha"], alpha, frames)
    if not validation.is_empty(frames):
        frames = scale_frame_counts(frames, alpha)
    return move_to_device(frames, ds)


@disable_dy2static
def fit_durations(ds: Tensor, total_frames: ControlValue, *, groups: Tensor | None = None) -> Tensor:
    """Scale durations proportionally, so that they sum to exactly `total_frames`.

    Rounding is the same as in `scale_durations`.

    Args:
        ds: The durations in frames (B, T) with 0 on padding, as a tensor, array or nested list.
        total_frames: The target length: a scalar or one per utterance (B,). With `groups`, it is one per
            group, (B, G).
        groups: The index of each token's word or note (B, T), non-decreasing from 0. A token with index -1
            belongs to no group and keeps its duration.

    Returns:
        The fitted durations in frames, int64 (B, T).

    Raises:
        ValueError: If a shape or value is invalid, if a total is less than the number of tokens that have
            frames, or if a total is above 0 and all of its durations are 0.
    """
    ds = validation.validate_tensor("ds", ds, "B", "T")
    frames = _round_durations("ds", ds)
    if groups is not None:
        return move_to_device(_fit_groups(frames, total_frames, groups), ds)
    totals = validation.validate_control(CONTROLS["total_frames"], total_frames, frames)
    if not validation.is_empty(frames):
        frames = fit_frame_counts(frames, totals, UtteranceSpans())
    if paddle.in_dynamic_mode():
        check_totals(np.asarray(totals)[:, 0], np.asarray(frames).sum(1))
    return move_to_device(frames, ds)


def _fit_groups(frames: Array, total_frames: ControlValue, groups: Tensor) -> Array:
    """Validate `total_frames` (B, G) and `groups` (B, T), and fit the `frames` of each group to its total."""
    totals = validation.validate_integers("total_frames", total_frames, 0, frames.shape[0], "G")
    group_indices = validate_groups(groups, frames)
    group_count = get_size(totals, 1)
    check_group_indices(group_indices, group_count, "the group count of total_frames")
    if validation.is_empty(frames) or validation.is_empty(totals):
        validation.check_values("total_frames", totals, "0 if ds has no tokens", lambda total: total == 0)
        return frames
    spans = GroupSpans(group_indices, group_count)
    grouped_frames = frames * spans.is_grouped
    ungrouped_frames = frames - grouped_frames
    frames = ungrouped_frames + fit_frame_counts(grouped_frames, spans.expand_to_tokens(totals), spans)
    if paddle.in_dynamic_mode():
        check_totals(np.asarray(totals), np.asarray(spans.sum_by_group(frames)))
    return frames


@disable_dy2static
def timestamps(ds: Tensor, hop_length: int, sample_rate: int, *, groups: Tensor | None = None) -> Tensor:
    """Compute the start and end time of each token, or of each group of tokens.

    Args:
        ds: The durations in frames (B, T) with 0 on padding, as a tensor, array or nested list. Fractions
            are truncated, as in `LengthRegulator`.
        hop_length: The number of audio samples per frame.
        sample_rate: The number of audio samples per second.
        groups: The index of each token's word or note (B, T), non-decreasing from 0, with -1 for a token
            that belongs to no group. An empty group starts and ends where the previous group ends.

    Returns:
        The start and end in seconds, float32 (B, T, 2), or (B, G, 2) with `groups`.

    Raises:
        TypeError: If `hop_length` or `sample_rate` is not an integer.
        ValueError: If a shape or value is invalid.
    """
    hop_length = validation.validate_positive_int("hop_length", hop_length)
    sample_rate = validation.validate_positive_int("sample_rate", sample_rate)
    ds = validation.validate_tensor("ds", ds, "B", "T")
    frames = _truncate_durations("ds", ds)
    span_count = get_size(frames, 1)
    if groups is not None:
        groups = validate_groups(groups, frames)
        span_count = count_groups(groups)
    if validation.is_empty(frames) or (isinstance(span_count, int) and span_count == 0):
        return to_tensor(np.zeros([len(frames), span_count, 2], "float32"), ds)
    ends = compute_cumsum(frames)
    starts = ends - frames
    if groups is not None:
        starts, ends = GroupSpans(groups, span_count).compute_bounds(starts, ends)
    bounds = get_namespace(ends).stack([starts, ends], 2).astype("float32")
    return move_to_device(frames_to_seconds(bounds, make_constant(sample_rate, bounds), hop_length), ds)


@disable_dy2static
def frame_to_token(ds: Tensor, *, max_frames: int = MAX_FRAMES) -> Tensor:
    """Compute the index of the token that each frame belongs to.

    Args:
        ds: The durations in frames (B, T) with 0 on padding, as a tensor, array or nested list. Fractions
            are truncated, as in `LengthRegulator`.
        max_frames: The limit on the batch size times the length of the longest utterance, in dygraph.

    Returns:
        The token indices, int64 (B, L), with -1 on padding.

    Raises:
        ValueError: If `ds` has an invalid shape or value, or the output would exceed `max_frames`.
    """
    ds = validation.validate_tensor("ds", ds, "B", "T")
    frames = _truncate_durations("ds", ds)
    validation.check_padded_frame_count(frames, max_frames)
    if not validation.has_frames(frames):
        return to_tensor(np.full([len(frames), get_fixed_frame_count() or 0], -1, "int64"), ds)
    return move_to_device(compute_frame_token_indices(frames), ds)


@disable_dy2static
def average_by_token(values: Tensor, ds: Tensor) -> Tensor:
    """Average frame-level values over the frames of each token.

    Args:
        values: A floating-point tensor, (B, L) or (B, L, C). Frames after the end of an utterance are
            ignored.
        ds: The durations in frames (B, T) with 0 on padding, as a tensor, array or nested list. Fractions
            are truncated, as in `LengthRegulator`.

    Returns:
        The means, (B, T) or (B, T, C), with the dtype of `values`. A token with no frames gets 0.

    Raises:
        TypeError: If `values` is not a floating-point tensor.
        ValueError: If a shape or duration is invalid, or a row of `ds` sums to more than L.
    """
    if validation.is_tensor(values) and values.ndim == 2:
        return average_by_token(values.unsqueeze(2), ds).squeeze(2)
    frames = _truncate_durations("ds", validation.validate_tensor("ds", ds, "B", "T"))
    validation.check_features("values", values)
    validation.check_shape("values", values, frames.shape[0], "L", "C")
    frame_count = values.shape[1]
    validation.check_values(
        "the sum of ds",
        frames.sum(1),
        f"at most {frame_count}, the frame count of values",
        lambda lengths: lengths <= frame_count,
    )
    if not validation.has_frames(frames):
        return to_tensor(np.zeros([*frames.shape, values.shape[2]], "float32"), values).astype(values.dtype)

    token_indices = move_to_device(compute_frame_token_indices(frames), values)
    frame_values = upcast_half(values)[:, : get_size(token_indices, 1, "int32")]
    if get_fixed_frame_count() is not None:
        # With fixed shapes `sum_segments` is a matmul, which would propagate a NaN from the padding.
        token_indices = token_indices[:, :frame_count]
        frame_values = masked_fill(frame_values, (token_indices < 0).unsqueeze(2), 0)
    # Shift the indices by 1, so that segment 0 receives the padding frames and can be discarded.
    segment_ids = token_indices + make_constant(1, token_indices)
    sums = sum_segments(frame_values, segment_ids, add_to_size(get_size(frames, 1), 1))[:, 1:]
    divisors = move_to_device(get_namespace(frames).maximum(frames, make_constant(1, frames)), values)
    return (sums / divisors.astype(sums.dtype).unsqueeze(2)).astype(values.dtype)


def _validate_durations(name: str, ds: Tensor) -> Array:
    """Validate `ds` (B, T) and return it with no negative values, on the host in dygraph."""
    cpu_ds, _ = to_cpu(ds)
    durations = to_array(cpu_ds)
    validation.check_values(name, durations, *DURATION)
    check_utterance_lengths(f"the sum of {name}", durations)
    if validation.is_empty(durations):
        return durations
    # `DURATION` accepts fractions above -1, and a static graph does not check values.
    return get_namespace(durations).maximum(durations, make_constant(0, durations))


def _truncate_durations(name: str, ds: Tensor) -> Array:
    """Validate `ds` (B, T) and truncate it to int64, as `LengthRegulator` does."""
    return truncate_to_int64(_validate_durations(name, ds))


def _round_durations(name: str, ds: Tensor) -> Array:
    """Validate `ds` (B, T) and convert it to int64, rounding the cumulative sums of fractional durations."""
    durations = _validate_durations(name, ds)
    frames = truncate_to_int64(durations)
    if validation.is_empty(ds) or not is_floating_point(durations):
        return frames
    is_fractional = (durations != frames.astype(durations.dtype)).astype("int64")
    # Each fractional duration is the factor for a count of 1. The other durations remain unchanged.
    return frames - frames * is_fractional + scale_and_round(is_fractional, durations)
