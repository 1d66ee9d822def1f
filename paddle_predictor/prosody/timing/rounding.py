"""Exact scaling and division of frame counts, with cumulative sums rounded half up.

The functions use long multiplication and long division in base 256, so that no intermediate value reaches
2**24 for utterances of up to `MAX_GRAPH_FRAMES`. That is required because OpenVINO has only 32-bit integers,
and both OpenVINO and paddle2onnx divide integers in float32. Dygraph runs the same operations in int64, which
raises the limit to `MAX_DYGRAPH_FRAMES`. Every function accepts NumPy arrays and tensors.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from paddle_predictor._utils.arrays import Array, get_namespace
from paddle_predictor._utils.expansion import compute_cumsum
from paddle_predictor._utils.tensors import make_constant, truncate_to_int64
import paddle

MAX_DYGRAPH_FRAMES = 2**31  # The exclusive limit on the length of one utterance.


@dataclass
class RoundingResidual:
    """Accumulates the rounding error of `alpha` across the sentences of one text.

    With it, sentences that are scaled separately have the total length of one scaled utterance.

    Attributes:
        residual_frames: The exact scaled length of the previous sentences minus their rounded length.
    """

    residual_frames: float = 0.0

    def adjust_alpha(self, alpha: Array, frames: Array) -> Array:
        """Return `alpha` corrected by the residual of the previous sentences, and update the residual.

        Args:
            alpha: The factors for the next sentence, as a float array or tensor that broadcasts to `frames`.
            frames: The unscaled frame counts of that sentence, (1, T).

        Returns:
            The corrected factors. A factor of 1 is unchanged. If the scaled tokens add up to less than one
            frame, neither `alpha` nor the residual changes.
        """
        is_scaled = (alpha != 1).astype(alpha.dtype)
        scaled_length = float((np.asarray(frames) * np.asarray(alpha * is_scaled, np.float64)).sum())
        if scaled_length < 1:
            return alpha
        previous_residual = self.residual_frames
        target_length = scaled_length + previous_residual
        self.residual_frames = target_length - math.floor(target_length + 0.5)
        return alpha + alpha * is_scaled * (previous_residual / scaled_length)


def scale_and_round(counts: Array, factors: Array) -> Array:
    """Multiply integers by floating-point factors, and round the cumulative sums of the products half up.

    Args:
        counts: Non-negative int64 values, (B, T).
        factors: Non-negative floats that broadcast to `counts`.

    Returns:
        The int64 differences (B, T) between consecutive rounded cumulative sums.
    """
    one = make_constant(1, counts)
    four = make_constant(4, counts)
    base = make_constant(256, counts)
    last_digit_base = make_constant(64, counts)
    if isinstance(factors, np.ndarray):
        # The factor for a count of 0 may be arbitrarily large, and NumPy would warn about the overflow.
        factors = np.minimum(factors, factors.dtype.type(MAX_DYGRAPH_FRAMES))

    # Convert each factor to fixed point with 30 fractional bits, and split it into digits. `high_bits` is
    # the integer part and 8 fractional bits, `middle_bits` the next 16, and `last_digit` the last 6.
    shifted = factors * 256
    high_bits = truncate_to_int64(shifted)
    low_bits = truncate_to_int64((shifted - high_bits.astype(shifted.dtype)) * 2**22)
    middle_bits = low_bits // last_digit_base
    # Add the maximum representation error of float32, which is `factor * 2**-24`. Otherwise 10 * 1.05 would
    # round down, because float32 stores 1.05 as 1.04999995.
    last_digit = low_bits % last_digit_base + high_bits // four + one

    carry = compute_cumsum(counts * last_digit) // last_digit_base
    for digit in (middle_bits % base, middle_bits // base):
        carry = (compute_cumsum(counts * digit) + carry) // base
    # Adding half of the base rounds half up.
    rounded_cumsum = (compute_cumsum(counts * high_bits) + carry + make_constant(128, counts)) // base
    return diff_cumsum(rounded_cumsum)


def divide_and_round(total: Array, numerator: Array, denominator: Array) -> Array:
    """Compute `total * numerator / denominator`, rounded half up.

    Args:
        total: Non-negative int64 values that broadcast to `numerator`.
        numerator: Int64 values from 0 to `denominator`.
        denominator: Non-negative int64 values that broadcast to `numerator`.

    Returns:
        Int64 values with the shape of `numerator`. They are 0 where `denominator` is 0.
    """
    one = make_constant(1, numerator)
    two = make_constant(2, numerator)
    base = make_constant(256, numerator)
    denominator = get_namespace(numerator).maximum(denominator, one)
    half_denominator = denominator // two

    def divide_with_remainder(dividend: Array) -> tuple[Array, Array]:
        # OpenVINO may multiply by a reciprocal, so move the dividend midway between two multiples of the
        # denominator, where a rounding error cannot change the quotient.
        remainder = dividend % denominator
        return (dividend - remainder + half_denominator) // denominator, remainder

    high_quotient, remainder = divide_with_remainder(numerator * (total // base))
    middle_quotient, remainder = divide_with_remainder(remainder * base)
    low_quotient, _ = divide_with_remainder(remainder + numerator * (total % base) + half_denominator)
    return high_quotient * base + middle_quotient + low_quotient


def diff_cumsum(cumsum: Array) -> Array:
    """Return the integers (B, T) whose cumulative sums along each row are `cumsum`."""
    concatenate = np.concatenate if isinstance(cumsum, np.ndarray) else paddle.concat
    previous = concatenate([cumsum[:, :1] * make_constant(0, cumsum), cumsum], axis=1)[:, :-1]
    return cumsum - previous
