"""The gradient of a convolution's weight.

At each Winograd point it is a matrix product over the tiles, of the transformed inputs and the transformed
output gradients. The transposed filter transform then maps the points back to taps. The tiles are processed
in passes of a fixed size, which bounds the memory and fixes the order of the sum.
"""

from __future__ import annotations

from typing import NamedTuple

from paddle_predictor.fast_path.compiled import memory
from paddle_predictor.fast_path.compiled.jit import Kernel
from paddle_predictor.fast_path.compiled.matmul import Matrix, multiply
from paddle_predictor.fast_path.compiled.memory import (
    Buffer,
    as_float32,
    as_int64,
    copy_strided,
    count_panels,
    get_task_range,
)
from paddle_predictor.fast_path.compiled.scheduler import Program
from paddle_predictor.fast_path.compiled.target import PANEL_WIDTH
from paddle_predictor.fast_path.compiled.tiling import Rows, Tiles, gather_window
from paddle_predictor.fast_path.compiled.weights import Weight

MAX_TILES_PER_PASS = 192
TILES_PER_TASK = 24


class _Arguments(NamedTuple):
    """The arguments of one pass. `PANEL_WIDTH` is the last axis of the three temporary buffers.

    Attributes:
        tiles: All tiles of the convolution.
        source: The convolution's input.
        grad_output: The gradient of its output.
        grad_weight: The gradient of its weight.
        transformed_inputs: (points, segments * input panels, tile_count).
        transformed_grads: (points, output panels, tile_count).
        sums: (points, output panels, segments * input panels * PANEL_WIDTH).
        first_tile: The first tile of this pass.
        tile_count: The number of tiles in this pass.
    """

    tiles: Tiles
    source: Rows
    grad_output: Rows
    grad_weight: Weight
    transformed_inputs: Buffer
    transformed_grads: Buffer
    sums: Buffer
    first_tile: int
    tile_count: int


def add_weight_gradient(
    program: Program, tiles: Tiles, source: Rows, grad_output: Rows, grad_weight: Weight
) -> None:
    """Add the calls that write `grad_weight`, for a convolution of `source`."""
    algorithm, points = tiles.algorithm, tiles.algorithm.point_count
    input_panels = algorithm.segment_count * count_panels(source.channels)
    output_panels = count_panels(grad_output.channels)
    pass_count = -(-tiles.starts.size // MAX_TILES_PER_PASS)
    capacity = -(-tiles.starts.size // pass_count) | 1
    inputs = program.retain(memory.allocate_aligned(points, input_panels, capacity, PANEL_WIDTH))
    grads = program.retain(memory.allocate_aligned(points, output_panels, capacity, PANEL_WIDTH))
    sums = program.retain(
        memory.allocate_aligned(points, output_panels, input_panels * PANEL_WIDTH, PANEL_WIDTH)
    )
    window_size = points * max(input_panels, output_panels) * PANEL_WIDTH
    for index in range(pass_count):
        first_tile, tile_count = get_task_range(tiles.starts.size, index, pass_count)
        arguments = _Arguments(
            tiles, source, grad_output, grad_weight, inputs, grads, sums, first_tile, tile_count
        )
        program.add_call(_transform_tiles, arguments, -(-tile_count // TILES_PER_TASK), window_size)
        program.add_barrier()
        program.add_call(_accumulate_products, arguments, points * input_panels)
        program.add_barrier()
    filter_size = algorithm.segment_taps * source.channels * PANEL_WIDTH
    program.add_call(_transform_sums_to_taps, arguments, output_panels, filter_size)


@Kernel
def _transform_tiles(arguments: _Arguments, task: int, task_count: int, scratch: Buffer) -> None:
    tiles, source, grad_output = arguments.tiles, arguments.source, arguments.grad_output
    algorithm, window = tiles.algorithm, as_float32(scratch)
    points, panel_size = algorithm.point_count, (arguments.tile_count | 1) * PANEL_WIDTH
    input_panels, output_panels = count_panels(source.channels), count_panels(grad_output.channels)
    segment_size = input_panels * panel_size
    inputs, grads = as_float32(arguments.transformed_inputs), as_float32(arguments.transformed_grads)
    first_tile, tile_count = get_task_range(arguments.tile_count, task, task_count)
    for tile in range(first_tile, first_tile + tile_count):
        start = as_int64(tiles.starts)[arguments.first_tile + tile]
        for segment in range(algorithm.segment_count):
            first_slot = start - tiles.halo + segment * algorithm.segment_taps
            gather_window(source, first_slot, points, window, input_panels * PANEL_WIDTH)
            offset = segment * segment_size + tile * PANEL_WIDTH
            multiply(
                Matrix(as_float32(algorithm.input_transform), 0, points, 1),
                Matrix(window, 0, input_panels * PANEL_WIDTH, PANEL_WIDTH),
                Matrix(inputs, offset, algorithm.segment_count * segment_size, panel_size),
                points,
                points,
                input_panels,
                False,
            )
        gather_window(grad_output, start, algorithm.tile_width, window, output_panels * PANEL_WIDTH)
        multiply(
            Matrix(as_float32(algorithm.output_transform), 0, 1, points),  # Transposed.
            Matrix(window, 0, output_panels * PANEL_WIDTH, PANEL_WIDTH),
            Matrix(grads, tile * PANEL_WIDTH, output_panels * panel_size, panel_size),
            points,
            algorithm.tile_width,
            output_panels,
            False,
        )


@Kernel
def _accumulate_products(arguments: _Arguments, task: int, task_count: int, scratch: Buffer) -> None:
    """Add this pass's tiles to the sums of one point and one panel of input channels."""
    input_panels = task_count // arguments.tiles.algorithm.point_count
    output_panels = count_panels(arguments.grad_output.channels)
    point, input_panel = task // input_panels, task % input_panels
    panel_size = (arguments.tile_count | 1) * PANEL_WIDTH
    block_size = PANEL_WIDTH * PANEL_WIDTH
    sums_offset = (point * output_panels * input_panels + input_panel) * block_size
    multiply(
        Matrix(as_float32(arguments.transformed_inputs), task * panel_size, 1, PANEL_WIDTH),  # Transposed.
        Matrix(
            as_float32(arguments.transformed_grads),
            point * output_panels * panel_size,
            PANEL_WIDTH,
            panel_size,
        ),
        Matrix(as_float32(arguments.sums), sums_offset, PANEL_WIDTH, input_panels * block_size),
        PANEL_WIDTH,
        arguments.tile_count,
        output_panels,
        arguments.first_tile > 0,
    )


@Kernel
def _transform_sums_to_taps(arguments: _Arguments, panel: int, panel_count: int, scratch: Buffer) -> None:
    weight, algorithm = arguments.grad_weight, arguments.tiles.algorithm
    values, filters = as_float32(weight.data), as_float32(scratch)  # `filters` is (taps, inputs, lanes).
    taps, inputs = algorithm.segment_taps, weight.in_channels
    lane_count = min(PANEL_WIDTH, weight.out_channels - panel * PANEL_WIDTH)
    segment_size = count_panels(inputs) * PANEL_WIDTH * PANEL_WIDTH
    panel_size = algorithm.segment_count * segment_size
    for segment in range(algorithm.segment_count):
        offset = panel * panel_size + segment * segment_size
        multiply(
            Matrix(as_float32(algorithm.filter_transform), 0, 1, taps),  # Transposed.
            Matrix(as_float32(arguments.sums), offset, panel_count * panel_size, PANEL_WIDTH),
            Matrix(filters, 0, inputs * PANEL_WIDTH, PANEL_WIDTH),
            taps,
            algorithm.point_count,
            inputs,
            False,
        )
        for tap in range(min(taps, weight.kernel_size - segment * taps)):
            start = weight.offset + panel * PANEL_WIDTH * weight.out_stride
            start += (segment * taps + tap) * weight.tap_stride
            for channel in range(inputs):
                source_start, target_start = (
                    (tap * inputs + channel) * PANEL_WIDTH,
                    start + channel * weight.in_stride,
                )
                copy_strided(filters, source_start, 1, values, target_start, weight.out_stride, lane_count)
