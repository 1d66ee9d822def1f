"""Packing of weights for `matmul`, and their checksums.

A packed weight has the shape (points, output panels, segments * input channels, PANEL_WIDTH), so the matrix
products read it sequentially.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from paddle_predictor.fast_path.compiled import memory
from paddle_predictor.fast_path.compiled.jit import Kernel
from paddle_predictor.fast_path.compiled.matmul import Matrix, multiply
from paddle_predictor.fast_path.compiled.memory import (
    Buffer,
    as_float32,
    as_uint32,
    as_uint64,
    copy_strided,
    count_panels,
    fill_zeros,
    get_span,
)
from paddle_predictor.fast_path.compiled.scheduler import Program
from paddle_predictor.fast_path.compiled.target import PANEL_WIDTH
from paddle_predictor.fast_path.compiled.winograd import Algorithm


class Weight(NamedTuple):
    """A strided view (out_channels, in_channels, kernel_size) of a parameter or of its gradient."""

    data: Buffer
    out_channels: int
    in_channels: int
    kernel_size: int
    offset: int
    out_stride: int
    in_stride: int
    tap_stride: int

    def transpose(self) -> Weight:
        """Return the filter that maps the gradient of the output to the gradient of the input."""
        return self._replace(
            out_channels=self.in_channels,
            in_channels=self.out_channels,
            offset=self.offset + (self.kernel_size - 1) * self.tap_stride,
            out_stride=self.in_stride,
            in_stride=self.out_stride,
            tap_stride=-self.tap_stride,
        )


class _PackArguments(NamedTuple):
    weight: Weight
    algorithm: Algorithm
    packed: Buffer


def compute_packed_size(weight: Weight, algorithm: Algorithm) -> int:
    """Return the number of floats of the packed `weight`."""
    depth = algorithm.segment_count * weight.in_channels
    return algorithm.point_count * count_panels(weight.out_channels) * depth * PANEL_WIDTH


def add_packing(
    program: Program, weight: Weight, algorithm: Algorithm, packed: np.ndarray | None = None
) -> Buffer:
    """Add a call that packs `weight` into `packed` or else a new array, and a barrier. Return its buffer."""
    if packed is None:
        packed = memory.allocate_aligned(compute_packed_size(weight, algorithm))
    arguments = _PackArguments(weight, algorithm, program.retain(packed))
    scratch_size = algorithm.segment_taps * weight.in_channels * PANEL_WIDTH
    program.add_call(_pack_panel, arguments, count_panels(weight.out_channels), scratch_size)
    program.add_barrier()
    return arguments.packed


@Kernel
def _pack_panel(arguments: _PackArguments, panel: int, panel_count: int, scratch: Buffer) -> None:
    weight, algorithm = arguments.weight, arguments.algorithm
    values, filters = as_float32(weight.data), as_float32(scratch)  # `filters` is (taps, inputs, lanes).
    taps, inputs = algorithm.segment_taps, weight.in_channels
    lane_count = min(PANEL_WIDTH, weight.out_channels - panel * PANEL_WIDTH)
    segment_size = inputs * PANEL_WIDTH
    panel_size = algorithm.segment_count * segment_size
    for segment in range(algorithm.segment_count):
        fill_zeros(get_span(filters, 0, taps * segment_size))
        for tap in range(min(taps, weight.kernel_size - segment * taps)):
            start = weight.offset + panel * PANEL_WIDTH * weight.out_stride
            start += (segment * taps + tap) * weight.tap_stride
            for channel in range(inputs):
                source_start, target_start = (
                    start + channel * weight.in_stride,
                    (tap * inputs + channel) * PANEL_WIDTH,
                )
                copy_strided(values, source_start, weight.out_stride, filters, target_start, 1, lane_count)
        offset = panel * panel_size + segment * segment_size
        multiply(
            Matrix(as_float32(algorithm.filter_transform), 0, taps, 1),
            Matrix(filters, 0, segment_size, PANEL_WIDTH),
            Matrix(as_float32(arguments.packed), offset, panel_count * panel_size, PANEL_WIDTH),
            algorithm.point_count,
            taps,
            inputs,
            False,
        )


class _ChecksumArguments(NamedTuple):
    values: Buffer
    words: Buffer
    checksums: Buffer
    checksum_index: int


def add_checksum(program: Program, values: Buffer, checksums: Buffer, checksum_index: int) -> None:
    """Add a call that writes a hash of the float32 `values` to the uint64 `checksums[checksum_index]`."""
    words = Buffer(values.address, values.size // 2)
    program.add_call(_compute_checksum, _ChecksumArguments(values, words, checksums, checksum_index), 1)


@Kernel
def _compute_checksum(arguments: _ChecksumArguments, task: int, task_count: int, scratch: Buffer) -> None:
    """Hash the bits of the values with the NH function of UMAC, keyed by position so that order matters."""
    words, key = as_uint64(arguments.words), np.uint64(0)
    total = np.uint64(as_uint32(arguments.values)[arguments.values.size - 1])  # It may belong to no word.
    for index in range(len(words)):
        key += np.uint64(0x9E3779B97F4A7C15)
        keyed = words[index] ^ key
        total += (keyed & np.uint64(0xFFFFFFFF)) * (keyed >> np.uint64(32)) + words[index]
    as_uint64(arguments.checksums)[arguments.checksum_index] = total
