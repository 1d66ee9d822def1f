"""The convolution of tiles, fused with its bias and normalization."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from paddle_predictor.fast_path.compiled.jit import Kernel, subroutine
from paddle_predictor.fast_path.compiled.matmul import Matrix, multiply
from paddle_predictor.fast_path.compiled.memory import (
    Buffer,
    as_float32,
    as_int64,
    copy_span,
    count_panels,
    get_span,
    get_task_range,
)
from paddle_predictor.fast_path.compiled.normalization import Normalization, normalize_row
from paddle_predictor.fast_path.compiled.scheduler import Program
from paddle_predictor.fast_path.compiled.target import PANEL_WIDTH
from paddle_predictor.fast_path.compiled.tiling import NO_ROW, Rows, Tiles, gather_window

# A task reads all weights once. More tiles would amortize that better, but overflow the L2 cache.
MAX_TILES_PER_TASK = 48
# With fewer tiles, a task is limited by reading the weights, and splitting it gains nothing.
MIN_TILES_PER_TASK = 4
UNPACKED_TOKENS_PER_TASK = 24


class Convolution(NamedTuple):
    """The arguments of a convolution from `source` to `target`.

    Attributes:
        tiles: The tiles to compute.
        source: The input tokens.
        target: The output tokens.
        weight: The packed weight or, for `add_unpacked_convolution`, a contiguous array (O, I, K).
        bias: The bias (O,), or an empty buffer.
        normalization: What to apply to each output token, or `NO_NORMALIZATION`.
    """

    tiles: Tiles
    source: Rows
    target: Rows
    weight: Buffer
    bias: Buffer
    normalization: Normalization


def count_packed_tasks(tile_count: int, thread_count: int) -> int:
    """Return the `task_count` for `add_convolution`, which does not affect the result."""
    task_count = -(-tile_count // MAX_TILES_PER_TASK)
    if tile_count >= MIN_TILES_PER_TASK * thread_count:
        task_count += -task_count % thread_count
    return task_count


def count_unpacked_tasks(token_count: int) -> int:
    """Return the `task_count` for `add_unpacked_convolution`."""
    return -(-token_count // UNPACKED_TOKENS_PER_TASK)


def add_convolution(program: Program, convolution: Convolution, task_count: int) -> None:
    """Add a convolution by a packed weight to `program`."""
    algorithm = convolution.tiles.algorithm
    input_stride = _compute_row_stride(algorithm.segment_count * convolution.source.channels)
    output_stride = _compute_row_stride(convolution.target.channels)
    scratch_size = algorithm.point_count * (MAX_TILES_PER_TASK + 2) * (input_stride + output_stride)
    program.add_call(_convolve_tiles, convolution, task_count, scratch_size)


def add_unpacked_convolution(program: Program, convolution: Convolution, task_count: int) -> None:
    """Add a direct convolution that reads the weight in place, which is faster for few tokens or outputs."""
    depth = convolution.tiles.algorithm.segment_count * convolution.source.channels
    scratch_size = (UNPACKED_TOKENS_PER_TASK + 1) * (depth + convolution.target.channels)
    program.add_call(_convolve_tokens, convolution, task_count, scratch_size)


@subroutine
def _compute_row_stride(channels: int) -> int:
    """Return a stride with a spare panel. An odd panel count spreads the rows over the cache's sets."""
    return ((count_panels(channels) + 1) | 1) * PANEL_WIDTH


@Kernel
def _convolve_tiles(arguments: Convolution, task: int, task_count: int, scratch: Buffer) -> None:
    tiles, source, target = arguments.tiles, arguments.source, arguments.target
    algorithm = tiles.algorithm
    first_tile, tile_count = get_task_range(tiles.starts.size, task, task_count)
    starts = get_span(as_int64(tiles.starts), first_tile, tile_count)
    points, depth = algorithm.point_count, algorithm.segment_count * source.channels
    input_panels, output_panels = count_panels(source.channels), count_panels(target.channels)
    input_stride, output_stride = _compute_row_stride(depth), _compute_row_stride(target.channels)

    # `inputs` and `products` are (points, tiles, stride). `window` holds the tokens of one tile.
    input_size, product_size = (tile_count | 1) * input_stride, (tile_count | 1) * output_stride
    inputs = get_span(as_float32(scratch), 0, points * input_size)
    products = get_span(as_float32(scratch), len(inputs), points * product_size)
    window = get_span(
        as_float32(scratch), len(inputs) + len(products), points * (input_stride + output_stride)
    )

    for tile in range(tile_count):
        for segment in range(algorithm.segment_count):
            first_slot = starts[tile] - tiles.halo + segment * algorithm.segment_taps
            offset = tile * input_stride + segment * source.channels
            if points == 1:
                gather_window(
                    source, first_slot, 1, get_span(inputs, offset, source.channels), source.channels
                )
                continue
            gather_window(source, first_slot, points, window, input_panels * PANEL_WIDTH)
            # The last panel may extend into the next segment, which then overwrites it.
            multiply(
                Matrix(as_float32(algorithm.input_transform), 0, points, 1),
                Matrix(window, 0, input_panels * PANEL_WIDTH, PANEL_WIDTH),
                Matrix(inputs, offset, input_size, PANEL_WIDTH),
                points,
                points,
                input_panels,
                False,
            )

    panel_size = depth * PANEL_WIDTH
    for point in range(points):
        multiply(
            Matrix(inputs, point * input_size, input_stride, 1),
            Matrix(as_float32(arguments.weight), point * output_panels * panel_size, PANEL_WIDTH, panel_size),
            Matrix(products, point * product_size, output_stride, PANEL_WIDTH),
            tile_count,
            depth,
            output_panels,
            False,
        )

    for tile in range(tile_count):
        outputs = get_span(products, tile * output_stride, output_stride)
        if points > 1:
            outputs = window
            multiply(
                Matrix(as_float32(algorithm.output_transform), 0, points, 1),
                Matrix(products, tile * output_stride, product_size, PANEL_WIDTH),
                Matrix(outputs, 0, output_stride, PANEL_WIDTH),
                algorithm.tile_width,
                points,
                output_panels,
                False,
            )
        for token in range(algorithm.tile_width):
            _store_token(
                arguments, get_span(outputs, token * output_stride, target.channels), starts[tile] + token
            )


@Kernel
def _convolve_tokens(arguments: Convolution, task: int, task_count: int, scratch: Buffer) -> None:
    tiles, source = arguments.tiles, arguments.source
    first_token, token_count = get_task_range(tiles.starts.size, task, task_count)
    slots = get_span(as_int64(tiles.starts), first_token, token_count)
    kernel_size, channels = tiles.algorithm.segment_count, arguments.target.channels
    depth = source.channels * kernel_size
    window = get_span(as_float32(scratch), 0, depth)
    columns = get_span(as_float32(scratch), depth, token_count * depth)  # (tokens, inputs, taps)
    outputs = get_span(as_float32(scratch), depth + len(columns), token_count * channels)

    for token in range(token_count):
        column = get_span(columns, token * depth, depth)
        if kernel_size == 1:
            gather_window(source, slots[token], 1, column, depth)
            continue
        gather_window(source, slots[token] - tiles.halo, kernel_size, window, source.channels)
        for tap in range(kernel_size):
            values = get_span(window, tap * source.channels, source.channels)
            for channel in range(len(values)):
                column[channel * kernel_size + tap] = values[channel]
    for channel in range(0, channels, 4):
        for token in range(0, token_count, 3):
            _compute_dot_products(columns, as_float32(arguments.weight), outputs, token, channel, depth)
    for token in range(token_count):
        _store_token(arguments, get_span(outputs, token * channels, channels), slots[token])


@subroutine
def _compute_dot_products(
    columns: np.ndarray, filters: np.ndarray, outputs: np.ndarray, token: int, channel: int, depth: int
) -> None:
    """Compute `outputs = columns @ filters.T` for 3 tokens and 4 channels, which fill 12 vector registers.

    At the edges of `outputs`, the last token or channel is computed repeatedly.
    """
    token_count, channels = len(columns) // depth, len(filters) // depth
    t0, t1, t2 = token, min(token + 1, token_count - 1), min(token + 2, token_count - 1)
    c0, c1 = channel, min(channel + 1, channels - 1)
    c2, c3 = min(channel + 2, channels - 1), min(channel + 3, channels - 1)
    x0, x1 = get_span(columns, t0 * depth, depth), get_span(columns, t1 * depth, depth)
    x2 = get_span(columns, t2 * depth, depth)
    w0, w1 = get_span(filters, c0 * depth, depth), get_span(filters, c1 * depth, depth)
    w2, w3 = get_span(filters, c2 * depth, depth), get_span(filters, c3 * depth, depth)
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = s20 = s21 = s22 = s23 = np.float32(0)
    for index in range(depth):
        a, b, c = x0[index], x1[index], x2[index]
        w = w0[index]
        s00, s10, s20 = s00 + a * w, s10 + b * w, s20 + c * w
        w = w1[index]
        s01, s11, s21 = s01 + a * w, s11 + b * w, s21 + c * w
        w = w2[index]
        s02, s12, s22 = s02 + a * w, s12 + b * w, s22 + c * w
        w = w3[index]
        s03, s13, s23 = s03 + a * w, s13 + b * w, s23 + c * w
    for row, sums in ((t0, (s00, s01, s02, s03)), (t1, (s10, s11, s12, s13)), (t2, (s20, s21, s22, s23))):
        output = get_span(outputs, row * channels, channels)
        output[c0], output[c1], output[c2], output[c3] = sums


@subroutine
def _store_token(convolution: Convolution, values: np.ndarray, slot: int) -> None:
    """Add the bias to `values` (O,) in place, and write them, normalized if required, to the slot's row."""
    row = as_int64(convolution.target.row_map)[slot]
    if row == NO_ROW:
        return
    bias = as_float32(convolution.bias)
    for channel in range(len(bias)):
        values[channel] += bias[channel]
    output = get_span(as_float32(convolution.target.data), row * len(values), len(values))
    if convolution.normalization.gamma.size:
        normalize_row(convolution.normalization, values, row, output)
    else:
        copy_span(values, output)
