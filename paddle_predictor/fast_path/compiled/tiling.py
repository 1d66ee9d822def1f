"""The valid tokens of a padded batch, cut into tiles.

The utterances are laid end to end on an axis of slots, with enough empty slots around each for the filter.
A row map holds the row of a matrix that each slot refers to, or `NO_ROW` for a slot that reads as zeros and
is never written. A tile's window stays within one utterance's slots, so utterances cannot affect each other.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from paddle_predictor.fast_path.compiled.jit import subroutine
from paddle_predictor.fast_path.compiled.memory import (
    Buffer,
    as_float32,
    as_int64,
    copy_span,
    fill_zeros,
    get_buffer,
    get_span,
)
from paddle_predictor.fast_path.compiled.winograd import Algorithm, make_direct_algorithm

NO_ROW = -1


class Rows(NamedTuple):
    """A matrix (N, channels) of tokens, and the int64 row map through which a kernel accesses it."""

    data: Buffer
    channels: int
    row_map: Buffer


class Tiles(NamedTuple):
    """The tiles of one convolution.

    Attributes:
        algorithm: How to convolve a tile.
        starts: The int64 slot of each tile's first token.
        halo: The number of slots that the filter reads before a token.
    """

    algorithm: Algorithm
    starts: Buffer
    halo: int


class Tiling:
    """The slots, tiles and row maps of a batch, whose `valid_mask` (B, T) is false on padding.

    Attributes:
        token_indices: The indices of the N valid tokens in the flattened batch.
        batch_rows: The row map of a padded batch (B, T, C).
        compact_rows: The row map of a matrix (N, C) of the valid tokens.
        tiles: The tiles for `kernel_size`, without those that contain only padding.
        pointwise_tiles: One tile for each valid token, for a projection.
    """

    def __init__(self, valid_mask: np.ndarray, algorithm: Algorithm, kernel_size: int) -> None:
        batch_size, length = valid_mask.shape
        halo, width = kernel_size // 2, algorithm.tile_width
        padded_taps = algorithm.segment_count * algorithm.segment_taps
        slots_per_utterance = -(-(length + width + padded_taps) // width) * width
        slot_mask = np.zeros((batch_size, slots_per_utterance), bool)
        slot_mask[:, :length] = valid_mask
        self.token_indices = valid_mask.ravel().nonzero()[0]
        token_slots = slot_mask.ravel().nonzero()[0] + halo
        tile_starts = slot_mask.reshape(-1, width).any(1).nonzero()[0] * width + halo
        batch_rows, compact_rows = np.full((2, slot_mask.size + halo), NO_ROW, np.int64)
        batch_rows[token_slots] = self.token_indices
        compact_rows[token_slots] = np.arange(len(token_slots))

        self._arrays = batch_rows, compact_rows, tile_starts, token_slots  # Keeps the buffers valid.
        self.batch_rows, self.compact_rows = get_buffer(batch_rows), get_buffer(compact_rows)
        self.tiles = Tiles(algorithm, get_buffer(tile_starts), halo)
        self.pointwise_tiles = Tiles(make_direct_algorithm(1), get_buffer(token_slots), 0)

    def get_tiles(self, kernel_size: int) -> Tiles:
        """Return the tiles of a layer, whose `kernel_size` is either the constructor's or 1."""
        return self.tiles if kernel_size > 1 else self.pointwise_tiles


@subroutine
def gather_window(rows: Rows, first_slot: int, slot_count: int, window: np.ndarray, stride: int) -> None:
    """Copy consecutive slots to `window` (slot_count, stride), with zeros in empty slots and columns."""
    for index in range(slot_count):
        row = as_int64(rows.row_map)[first_slot + index]
        copied = 0
        if row != NO_ROW:
            copied = rows.channels
            source = get_span(as_float32(rows.data), row * copied, copied)
            copy_span(source, get_span(window, index * stride, stride))
        fill_zeros(get_span(window, index * stride + copied, stride - copied))
