"""Winograd's minimal filtering algorithms, and the choice between them.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks": https://arxiv.org/abs/1509.09308

The filter and a window of the input are treated as polynomials and multiplied at `point_count` points. A long
filter is split into segments of equal length, whose products are summed before the output transform. With one
point and one tap per segment, all transforms are the identity and the algorithm is the direct convolution.
"""

from __future__ import annotations

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from paddle_predictor.fast_path.compiled.jit import compile_entry_point
from paddle_predictor.fast_path.compiled.memory import Buffer, get_buffer

# The eighth point is infinity. More points would save multiplications, but lose float32's precision.
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
# A tile's rounding error is proportional to its largest token, and would dominate a much smaller token.
MAX_SQUARED_NORM_RATIO = 100

# The cost model counts multiply-adds. It is fixed, not measured, so that results are reproducible.
READ_COST = 6  # Of reading one weight from outside the core's own caches.
UNPACKED_MULTIPLY_COST = 1.5


class Algorithm(NamedTuple):
    """One way to convolve a tile.

    Attributes:
        point_count: The number of products per tile, which is also the length of a segment's input window.
        tile_width: The number of output tokens per tile.
        segment_count: The number of segments of the filter.
        segment_taps: The length of a segment. The last one is padded with zeros.
        input_transform: The matrix (point_count, point_count).
        filter_transform: The matrix (point_count, segment_taps).
        output_transform: The matrix (tile_width, point_count).
    """

    point_count: int
    tile_width: int
    segment_count: int
    segment_taps: int
    input_transform: Buffer
    filter_transform: Buffer
    output_transform: Buffer


@cache
def make_algorithm(kernel_size: int, point_count: int, segment_count: int) -> Algorithm:
    """Return the algorithm with these numbers of points and segments."""
    taps = math.ceil(kernel_size / segment_count)
    transforms = map(get_buffer, _compute_transforms(point_count, taps))
    return Algorithm(point_count, point_count - taps + 1, segment_count, taps, *transforms)


def make_direct_algorithm(kernel_size: int) -> Algorithm:
    """Return the direct convolution, in which tokens do not affect each other's rounding errors."""
    return make_algorithm(kernel_size, 1, kernel_size)


@lru_cache(maxsize=1024)
def choose_algorithm(kernel_size: int, token_count: int, allow_winograd: bool) -> tuple[Algorithm, bool]:
    """Return the cheapest algorithm for `token_count` tokens, and whether packing the weights pays."""

    def estimate_cost(algorithm: Algorithm) -> float:
        products = algorithm.point_count * algorithm.segment_count
        tile_count = math.ceil(token_count / algorithm.tile_width)
        # The checksum reads the original weights. Reading the packed ones overlaps with the arithmetic.
        return products * max(tile_count + READ_COST / 3, READ_COST) + kernel_size * READ_COST

    direct = make_direct_algorithm(kernel_size)
    candidates = [direct]
    if allow_winograd and kernel_size > 1:
        candidates += [
            make_algorithm(kernel_size, point_count, math.ceil(kernel_size / taps))
            for point_count in (6, 8)
            for taps in range(3, point_count)
        ]
    cheapest = min(candidates, key=estimate_cost)
    unpacked_cost = kernel_size * max(token_count * UNPACKED_MULTIPLY_COST + READ_COST / 3, READ_COST)
    return (direct, False) if unpacked_cost <= estimate_cost(cheapest) else (cheapest, True)


@cache  # The cache also keeps the arrays alive for the buffers in `Algorithm`.
def _compute_transforms(point_count: int, taps: int) -> list[np.ndarray]:
    """Return Toom-Cook's input, filter and output transforms."""

    def make_evaluation_matrix(term_count: int) -> np.ndarray:
        finite_points = np.vander(POINTS[: point_count - 1], term_count, increasing=True)
        return np.vstack([finite_points, np.eye(term_count)[-1]])

    matrices = (
        np.linalg.inv(make_evaluation_matrix(point_count)).T,
        make_evaluation_matrix(taps),
        make_evaluation_matrix(point_count - taps + 1).T,
    )
    return [np.ascontiguousarray(matrix.round(12), np.float32) for matrix in matrices]


def _compare_token_norms(xs: np.ndarray, valid_mask: np.ndarray) -> bool:
    """Return whether the valid tokens of `xs` (B, T, C) are finite and have similar norms."""
    smallest, largest = np.inf, 0.0
    for utterance in range(xs.shape[0]):
        for token in range(xs.shape[1]):
            if valid_mask[utterance, token]:
                squared_norm = np.float32(0)
                for channel in range(xs.shape[2]):
                    squared_norm += xs[utterance, token, channel] * xs[utterance, token, channel]
                if not squared_norm < np.inf:
                    return False
                smallest, largest = min(smallest, float(squared_norm)), max(largest, float(squared_norm))
    return largest <= MAX_SQUARED_NORM_RATIO * smallest


has_uniform_norms = compile_entry_point(
    "boolean(Array(float32, 3, 'C', readonly=True), boolean[:, ::1])",
    _compare_token_norms,
)
