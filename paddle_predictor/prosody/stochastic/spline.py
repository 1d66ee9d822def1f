"""The monotonic rational-quadratic spline of Durkan et al., "Neural Spline Flows" (2019)."""

from __future__ import annotations

from paddle_predictor._utils.tracing import disable_dy2static
import paddle
from paddle import Tensor
from paddle.nn import functional as F

MIN_BIN_FRACTION = 1e-3  # The minimum width or height of a bin, relative to the entire interval.
MIN_KNOT_SLOPE = 1e-3


@disable_dy2static
def apply_spline(
    x: Tensor, bin_logits: Tensor, raw_slopes: Tensor, tail_bound: float, *, inverse: bool
) -> tuple[Tensor, Tensor]:
    """Transform each value with its own spline, or with the inverse of that spline.

    Args:
        x: The input, (B, T, 1).
        bin_logits: The logits of the bin widths (index 0) and heights (index 1), (B, T, 2, bin_count).
        raw_slopes: The unconstrained slopes at the interior knots, (B, T, bin_count - 1).
        tail_bound: The transform is the identity outside the interval from `-tail_bound` to `tail_bound`.
        inverse: Whether to apply the inverse transform.

    Returns:
        The output, and the log derivative of the forward transform, both (B, T, 1).
    """
    # Axis 2 of a tensor of knots contains the x coordinate, the y coordinate and the slope.
    bin_count = raw_slopes.shape[2] + 1
    bin_fractions = F.softmax(bin_logits) * (1 - MIN_BIN_FRACTION * bin_count) + MIN_BIN_FRACTION
    interior_coordinates = bin_fractions.cumsum(3)[:, :, :, :-1] * (2 * tail_bound) - tail_bound
    # `-log_sigmoid(-x)` is `softplus(x)`, which paddle2onnx 2.1 fails to convert.
    interior_slopes = MIN_KNOT_SLOPE - F.log_sigmoid(-raw_slopes)
    interior_knots = paddle.concat([interior_coordinates, interior_slopes.unsqueeze(2)], 2)
    boundary_knots = paddle.to_tensor([[-tail_bound, tail_bound], [-tail_bound, tail_bound], [1, 1]], x.dtype)
    boundary_knots = boundary_knots + paddle.zeros_like(interior_knots[:, :, :, :2])
    knots = paddle.concat([boundary_knots[:, :, :, :1], interior_knots, boundary_knots[:, :, :, 1:]], 3)

    # To avoid branching, inputs in the tails are clipped here and restored at the end.
    clipped = x.clip(-tail_bound, tail_bound)
    input_coordinates = interior_knots[:, :, 1 if inverse else 0]
    bin_index = (clipped >= input_coordinates).astype(x.dtype).sum(2, keepdim=True)
    all_bin_indices = paddle.arange(bin_count, dtype="int64").astype(x.dtype)
    bin_one_hot = (bin_index == all_bin_indices).astype(x.dtype).unsqueeze(2)
    x0, y0, slope0 = (knots[:, :, :, :-1] * bin_one_hot).sum(3).split(3, 2)
    x1, y1, slope1 = (knots[:, :, :, 1:] * bin_one_hot).sum(3).split(3, 2)

    width, height = x1 - x0, y1 - y0
    # This equals `height / width`. paddle.inference 3.3 may divide in place and overwrite the numerator,
    # and `height` is read again below.
    secant_slope = (y0 - y1) / (x0 - x1)
    slope_excess = slope0 + slope1 - 2 * secant_slope
    # `t` is the relative position in the bin along the x axis, from 0 to 1.
    if inverse:
        # Solve a * t**2 + b * t - c = 0, with the form of the root that is stable when `a` is near 0.
        y_offset = clipped - y0
        b = height * slope0 - y_offset * slope_excess
        a = height * secant_slope - b
        c = secant_slope * y_offset
        t = 2 * c / (b + F.relu(b * b + 4 * a * c).sqrt())
    else:
        t = (clipped - x0) / width
    cross_term = t * (1 - t)
    denominator = secant_slope + slope_excess * cross_term
    if inverse:
        output = x0 + t * width
    else:
        output = y0 + height * (secant_slope * t * t + slope0 * cross_term) / denominator
    interpolated_slope = slope1 * t * t + 2 * secant_slope * cross_term + slope0 * (1 - t) * (1 - t)
    derivative = interpolated_slope * (secant_slope / denominator) ** 2
    is_inside = x.abs() <= tail_bound
    return paddle.where(is_inside, output, x), derivative.log() * is_inside.astype(x.dtype)
