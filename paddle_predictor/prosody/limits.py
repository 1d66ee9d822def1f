"""Frame limits for static graphs, whose predicted durations cannot be validated before they run."""

from __future__ import annotations

from collections.abc import Mapping

from paddle_predictor._utils import validation
from paddle_predictor._utils.tensors import make_constant
from paddle_predictor.config.constraints import MAX_FRAMES
from paddle_predictor.config.controls import CONTROLS, ControlValue
from paddle_predictor.config.units import MAX_GRAPH_FRAMES
import paddle
from paddle import Tensor


def enforce_frame_limits(
    controlled_ds: Tensor,
    ds: Tensor,
    padding: Tensor | None,
    controls: Mapping[str, ControlValue],
    max_frames: int = MAX_FRAMES,
) -> Tensor:
    """Replace every duration with -1 if the batch exceeds a frame limit in a static graph.

    A static graph cannot raise an exception, so -1 signals the error; it expands to no frames. No utterance
    may exceed `MAX_GRAPH_FRAMES` before the controls, after them, or with each token at the largest duration
    that any control requests. That bounds every intermediate value, in any order of the controls.

    Args:
        controlled_ds: The result of `apply_duration_controls`, int64 (B, T).
        ds: The durations in frames before the controls, (B, T).
        padding: A mask (B, T) that is true on padding, or None.
        controls: The controls that were applied, by name.
        max_frames: The limit on the batch size times the length of the longest utterance.

    Returns:
        `controlled_ds`, or a tensor of its shape filled with -1. Dygraph always returns `controlled_ds`,
        because there the timing functions and the length regulator raise instead.
    """
    if paddle.in_dynamic_mode():
        return controlled_ds
    # Compute in floating point, because integers could overflow.
    requested_ds = ds.astype("float32") * validation.validate_control(
        CONTROLS["alpha"], controls.get("alpha", 1), ds
    )
    for name in ("exact_frames", "min_frames"):
        if name in controls:
            frame_counts = validation.validate_control(CONTROLS[name], controls[name], ds)
            if padding is not None:
                frame_counts = frame_counts * (~padding).astype("int64")
            requested_ds = paddle.maximum(requested_ds, frame_counts.astype("float32"))
    lengths = controlled_ds.sum(1)
    max_length = paddle.concat(
        [ds.sum(1).astype("float32"), requested_ds.sum(1), lengths.astype("float32")]
    ).max()
    padded_frame_count = paddle.maximum(lengths, lengths.max(keepdim=True)).astype("float32").sum()
    exceeds_limit = (max_length > MAX_GRAPH_FRAMES + 0.5) | (padded_frame_count > max_frames)
    error_flag = exceeds_limit.reshape([1]).astype("int64")
    return controlled_ds * (make_constant(1, error_flag) - error_flag) - error_flag
