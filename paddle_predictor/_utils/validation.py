"""Validation of tensor arguments, built on `config/constraints.py`.

Shapes and types are checked in both modes. Values are checked only in dygraph mode, because a static graph
cannot raise. In the shapes below, B is the batch size, T the number of tokens and C the number of channels.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from paddle_predictor._utils.arrays import Array, to_array, to_tensor, upcast_half
from paddle_predictor._utils.tensors import is_floating_point, to_cpu
from paddle_predictor.config.constraints import (
    DURATION,
    POSITIVE,
    Constraint,
    Dimension,
    is_broadcastable,
    is_matching_shape,
    make_id_constraint,
    make_min_integer_constraint,
    make_shape_error,
    to_numeric_array,
)

# Re-exported so that a layer needs only this module to validate its arguments.
from paddle_predictor.config.constraints import validate_number as validate_number
from paddle_predictor.config.constraints import validate_positive_int as validate_positive_int
from paddle_predictor.config.frame_totals import check_frame_limit
import paddle

if TYPE_CHECKING:
    from paddle_predictor.config.controls import ControlSpec, ControlValue


def is_tensor(value: object) -> bool:
    """Return whether `value` is a dygraph tensor, a legacy static graph variable or a PIR value."""
    return hasattr(value, "stop_gradient")


def is_eager_cpu_tensor(x: paddle.Tensor) -> bool:
    """Return whether the values of `x` can be read without synchronizing with a device."""
    return paddle.in_dynamic_mode() and x.place.is_cpu_place()


def is_empty(x: Array) -> bool:
    """Return whether `x` is known to have no elements. Most ops of Paddle 2.6 reject such a tensor."""
    return 0 in tuple(x.shape)


def has_frames(ds: Array) -> bool:
    """Return False if the durations `ds` (B, T) are known to produce no frames."""
    return not is_empty(ds) and (not paddle.in_dynamic_mode() or bool(ds.sum(1).max() >= 1))


def check_shape(name: str, x: Any, *expected_shape: Dimension) -> None:
    """Check that `x` is a tensor of `expected_shape`, in which a string or -1 matches any size."""
    if not is_tensor(x):
        raise TypeError(f"{name} must be a paddle.Tensor, got {type(x).__name__}")
    shape = tuple(x.shape)
    if shape != expected_shape and not is_matching_shape(shape, expected_shape):
        raise make_shape_error(name, shape, expected_shape)


def check_features(name: str, xs: Any, channels: Dimension = "C") -> None:
    """Check that `xs` is a floating-point tensor of shape (B, T, `channels`)."""
    check_shape(name, xs, "B", "T", channels)
    if xs.dtype != paddle.float32 and not is_floating_point(xs):
        raise TypeError(f"{name} must have a floating-point dtype, got {xs.dtype}")


def check_same_precision(name: str, x: paddle.Tensor, weight: paddle.Tensor) -> None:
    """Check that both or neither of `x` and `weight` are float64. `paddle.amp` handles half precision."""
    if paddle.in_dynamic_mode() and (x.dtype == paddle.float64) != (weight.dtype == paddle.float64):
        raise TypeError(f"{name} is {x.dtype} but the weights are {weight.dtype}: cast one of them")


def check_broadcastable(mask: Any, xs: Any) -> None:
    """Check that `mask` and `xs` are tensors, and that `mask` broadcasts to `xs` by NumPy's rules."""
    if not (is_tensor(xs) and is_tensor(mask)):
        type_names = f"{type(xs).__name__} and {type(mask).__name__}"
        raise TypeError(f"xs and mask must be paddle.Tensors, got {type_names}")
    mask_shape, xs_shape = tuple(mask.shape), tuple(xs.shape)
    if not is_broadcastable(mask_shape[::-1], xs_shape[::-1]):
        raise ValueError(f"mask must broadcast to the shape of xs, {xs_shape}, got {mask_shape}")


def check_values(name: str, x: Array, description: str, predicate: Callable[[Any], Any]) -> None:
    """Check every element of an array or a dygraph tensor. A static graph's tensor is not checked.

    Args:
        name: Name of the argument.
        x: The values. A tensor on an accelerator is copied to the host.
        description: The condition as a phrase that completes "<name> must be".
        predicate: Maps a NumPy array to booleans that are true where the condition is met.
    """
    if not is_tensor(x):
        Constraint(description, predicate).check(name, np.asarray(x))
    elif paddle.in_dynamic_mode():
        Constraint(description, predicate).check(name, upcast_half(x).numpy())


def as_tensor(name: str, x: Any, like: paddle.Tensor | None = None) -> paddle.Tensor:
    """Convert a number, a nested list or an array to a float32 or int64 tensor. A tensor is returned as is.

    A new tensor is created on the device of `like`, or on the CPU if `like` is None.
    """
    if is_tensor(x):
        return x
    array = to_numeric_array(name, x)
    return to_tensor(array.astype("float32" if array.dtype.kind == "f" else "int64"), like)


def validate_tensor(
    name: str, x: Any, *expected_shape: Dimension, like: paddle.Tensor | None = None
) -> paddle.Tensor:
    """Convert `x` with `as_tensor` and check that it has `expected_shape`."""
    tensor = as_tensor(name, x, like)
    check_shape(name, tensor, *expected_shape)
    return tensor


def validate_integers(name: str, x: Any, minimum: int, *expected_shape: Dimension) -> Array:
    """Return integer values of at least `minimum` as int64, on the host in dygraph mode.

    The result is a NumPy array where `arrays.to_array` returns one, and a tensor otherwise.
    """
    host_tensor, _ = to_cpu(validate_tensor(name, x, *expected_shape))
    values = to_array(host_tensor)
    check_values(name, values, *make_min_integer_constraint(minimum))
    return values.astype("int64")


def validate_ids(
    name: str, x: Any, id_count: int, *expected_shape: Dimension, like: paddle.Tensor | None = None
) -> paddle.Tensor:
    """Return integer values in [0, `id_count`) as an int64 tensor. `like` is passed to `as_tensor`."""
    ids = validate_tensor(name, x, *expected_shape, like=like)
    check_values(name, x, *make_id_constraint(id_count))
    return ids if is_empty(ids) else ids.astype("int64")


def validate_per_token(name: str, x: Any, like: paddle.Tensor) -> paddle.Tensor:
    """Return a tensor of shape (B, T) or (B, T, 1) as (B, T), where `like` has shape (B, T, ...)."""
    if is_tensor(x) and x.ndim == 3 and x.shape[2] in (1, -1):
        x = x.squeeze(2)
    check_shape(name, x, *like.shape[:2])
    return x


def validate_mask(name: str, x: Any, like: paddle.Tensor) -> paddle.Tensor | None:
    """Return a mask that `validate_per_token` accepts as a boolean tensor (B, T), or None if `x` is None."""
    if x is None:
        return None
    mask = validate_per_token(name, x, like)
    return mask if mask.dtype == paddle.bool else mask.astype("bool")


def validate_scale(name: str, x: Any, like: paddle.Tensor) -> paddle.Tensor:
    """Return positive factors of shape (), (B,) or (B, T) as float32 that broadcasts to `like` (B, T)."""
    scale = as_tensor(name, x, like)
    shape, (batch_size, token_count) = tuple(scale.shape), like.shape
    if not is_broadcastable(shape, (batch_size, token_count)):
        raise ValueError(
            f"{name} must be a number or have shape ({batch_size},) or ({batch_size}, {token_count}), "
            f"got {shape}"
        )
    check_values(name, x, *POSITIVE)
    scale = scale.unsqueeze(1) if scale.ndim == 1 else scale
    return scale if scale.dtype == paddle.float32 else scale.astype("float32")


def validate_control(
    spec: ControlSpec, value: ControlValue, like: Array, padding: Array | None = None
) -> Array:
    """Return the value of a control as a 2-D array or tensor that broadcasts to (B, T).

    Args:
        spec: The control's specification.
        value: A number, or values of shape (B,) or (B, T).
        like: Shape (B, T, ...). The result is a tensor on its device if it is a tensor, else a NumPy array.
        padding: Boolean (B, T). Elements of `value` where it is true are not checked.
    """
    batch_size, token_count = like.shape[:2]
    is_dygraph = paddle.in_dynamic_mode()
    if is_tensor(value) and not is_dygraph:
        spec.check_shape(tuple(value.shape), batch_size, token_count)
        return (value if value.ndim == 2 else value.reshape([-1, 1])).astype(spec.dtype)
    value = upcast_half(value).numpy() if is_tensor(value) else value
    # Reading `padding` may synchronize with a device, so it is read only for per-token values.
    padding = np.asarray(padding) if padding is not None and is_dygraph and np.ndim(value) == 2 else None
    array = spec.validate(value, batch_size, token_count, padding)
    return to_tensor(array, like) if is_tensor(like) else array


def validate_frame_counts(xs: Any, ds: Any, limit: int) -> np.ndarray | None:
    """Check the arguments of a length regulator and return the durations on the host.

    Args:
        xs: Features (B, T, C).
        ds: Durations in frames (B, T).
        limit: Maximum number of frames in the padded batch.

    Returns:
        `ds` truncated to an int64 array, or None in a static graph.
    """
    check_features("xs", xs)
    check_shape("ds", ds, *xs.shape[:2])
    if not paddle.in_dynamic_mode():
        return None
    frame_counts = upcast_half(ds).numpy()
    if frame_counts.size and not _are_all_between(frame_counts, 0, limit // frame_counts.size):
        DURATION.check("ds", frame_counts)
        check_padded_frame_count(np.trunc(frame_counts), limit)
    return frame_counts.astype("int64", copy=False)


def _are_all_between(values: np.ndarray, low: int, high: int) -> bool:
    """Return whether the non-empty `values` are in [`low`, `high`], which NaN is not."""
    if values.size <= 256 and values.dtype.kind == "i":
        # On a short utterance, NumPy's two reductions would take a fifth of the regulator's time.
        integers = values.ravel().tolist()
        return min(integers) >= low and max(integers) <= high
    return bool(values.min() >= low and values.max() <= high)


def check_padded_frame_count(ds: Array, limit: int) -> None:
    """Check that the durations `ds` (B, T) produce a padded batch of at most `limit` frames."""
    if paddle.in_dynamic_mode():
        # The sum is in float64 because an integer sum could wrap around.
        with np.errstate(over="ignore"):
            check_frame_limit(np.asarray(ds).sum(1, dtype=np.float64), limit)


def check_log_targets(targets: Any, like: paddle.Tensor, offset: float) -> None:
    """Check that `targets` has the shape of `like` and that `log(targets + offset)` is finite.

    Values on an accelerator are not checked, because reading them would stall every training step. Invalid
    targets there make the loss NaN or infinite.
    """
    check_shape("targets", targets, *like.shape)
    if is_eager_cpu_tensor(targets):
        description = DURATION.description if offset else "finite and, with offset=0, above 0"
        check_values(
            "targets", targets, description, lambda frames: DURATION.predicate(frames) & (frames > -offset)
        )


def check_predicted_frames(frames: paddle.Tensor) -> None:
    """Check that the predicted durations `frames` can be cast to int64 without overflow."""
    # Reading one scalar detects both NaN and overflow.
    if paddle.in_dynamic_mode() and not is_empty(frames) and not float(frames.sum()) < 2**62:
        raise ValueError("the predicted durations are not finite, or too large: check xs and the weights")
