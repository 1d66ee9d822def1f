"""The forward pass without a backward pass, from a cached plan.

On a short utterance, packing the weights or even building the program in Python would take longer than the
convolutions. A plan therefore holds both, with placeholders for everything that depends on the batch.

Paddle emits no signal when a parameter changes: an optimizer step keeps its address and its
`inplace_version`. The program computes checksums of the packed weights' sources as it runs, and a mismatch
discards the result and the plan. All other parameters are read in place.
"""

from __future__ import annotations

import weakref
from typing import NamedTuple

import numpy as np

from paddle_predictor.fast_path.compiled import convolution, memory, weights
from paddle_predictor.fast_path.compiled.memory import NO_BUFFER, Buffer
from paddle_predictor.fast_path.compiled.network import (
    BatchLayout,
    view_normalization,
    view_vector,
    view_weight,
)
from paddle_predictor.fast_path.compiled.scheduler import (
    Executable,
    Program,
    choose_thread_count,
    generate_placeholders,
)
from paddle_predictor.fast_path.compiled.tiling import Rows
from paddle_predictor.fast_path.compiled.winograd import Algorithm
from paddle_predictor.fast_path.layers import Network


class _Buffers(NamedTuple):
    """The buffers that differ between calls. The hidden layers write the two `hidden` ones alternately."""

    xs: Buffer
    output: Buffer
    even_hidden: Buffer
    odd_hidden: Buffer
    checksums: Buffer
    batch_rows: Buffer
    compact_rows: Buffer
    tile_starts: Buffer
    token_slots: Buffer


class _Scalars(NamedTuple):
    """The numbers that differ between calls."""

    tile_task_count: int
    pointwise_task_count: int
    unpacked_task_count: int
    dropout_seed: int


class _Plan:
    """The packed weights and the program of one network, for all batches that use the same algorithm."""

    def __init__(self, network: Network, layout: BatchLayout) -> None:
        self.signature = network.signature
        self._hidden_channels = max((layer.out_channels for layer in network.layers[:-1]), default=0)
        self._executable = Executable(
            self._build_program(network, layout, self._pack_weights(network, layout))
        )

    def run(
        self, xs: np.ndarray, output: np.ndarray, layout: BatchLayout, dropout_seed: int, thread_count: int
    ) -> bool:
        """Write `output`. Return false if it is invalid because a weight has changed."""
        tiling, token_count = layout.tiling, layout.token_count
        hidden_size = token_count * self._hidden_channels
        hidden, checksums = memory.allocate(2, hidden_size), np.zeros(len(self._checksums), np.uint64)
        hidden_address = memory.get_buffer(hidden).address
        # In the order of `_Buffers` and `_Scalars`. Constructing those would slow down short calls.
        variables = [
            *memory.get_buffer(xs),
            *memory.get_buffer(output),
            *(hidden_address, hidden_size),
            *(hidden_address + hidden_size * hidden.itemsize, hidden_size),
            *memory.get_buffer(checksums),
            *tiling.batch_rows,
            *tiling.compact_rows,
            *tiling.tiles.starts,
            *tiling.pointwise_tiles.starts,
            convolution.count_packed_tasks(tiling.tiles.starts.size, thread_count),
            convolution.count_packed_tasks(token_count, thread_count),
            convolution.count_unpacked_tasks(token_count),
            dropout_seed,
        ]
        self._executable.run(variables, thread_count)
        return checksums.tobytes() == self._checksums.tobytes()

    def _pack_weights(self, network: Network, layout: BatchLayout) -> dict[int, Buffer]:
        """Pack the weights that need it, and return their buffers by layer index."""
        sources = {
            index: (view_weight(layer), layout.tiling.get_tiles(layer.kernel_size).algorithm)
            for index, layer in enumerate(network.layers)
            if layout.is_packed(layer)
        }
        sizes = [weights.compute_packed_size(*source) for source in sources.values()]
        # NumPy requests huge pages for one large array, but not for several smaller ones.
        self._packed_weights = memory.allocate_aligned(sum(sizes))
        self._checksums = np.zeros(len(network.layers), np.uint64)
        program, buffers = Program(), {}
        arrays = np.split(self._packed_weights, np.cumsum(sizes, dtype=int))
        for (index, (weight, algorithm)), array in zip(sources.items(), arrays):
            weights.add_checksum(program, weight.data, program.retain(self._checksums), index)
            buffers[index] = weights.add_packing(program, weight, algorithm, array)
        program.run(1)
        return buffers

    def _build_program(
        self, network: Network, layout: BatchLayout, packed_weights: dict[int, Buffer]
    ) -> Program:
        placeholders = generate_placeholders()
        buffers = _Buffers(*(Buffer(next(placeholders), next(placeholders)) for _ in _Buffers._fields))
        scalars = _Scalars(*(next(placeholders) for _ in _Scalars._fields))
        program = Program()
        source = Rows(buffers.xs, network.layers[0].in_channels, buffers.batch_rows)
        for index, layer in enumerate(network.layers):
            if index == len(network.layers) - 1:
                target = Rows(buffers.output, layer.out_channels, buffers.batch_rows)
            else:
                hidden = buffers.odd_hidden if index % 2 else buffers.even_hidden
                target = Rows(hidden, layer.out_channels, buffers.compact_rows)
            if layer.kernel_size > 1:
                starts, task_count = buffers.tile_starts, scalars.tile_task_count
            else:
                starts, task_count = buffers.token_slots, scalars.pointwise_task_count
            weight = view_weight(layer).data
            arguments = convolution.Convolution(
                tiles=layout.tiling.get_tiles(layer.kernel_size)._replace(starts=starts),
                source=source,
                target=target,
                weight=packed_weights.get(index, weight),
                bias=view_vector(layer, layer.bias),
                normalization=view_normalization(layer, index, scalars.dropout_seed, NO_BUFFER),
            )
            if index in packed_weights:
                convolution.add_convolution(program, arguments, task_count)
                weights.add_checksum(program, weight, buffers.checksums, index)
            else:
                convolution.add_unpacked_convolution(program, arguments, scalars.unpacked_task_count)
            program.add_barrier()
            source = target
        return program


# The plans of each network, by the id of its first weight. `weakref.finalize` removes them with that weight.
_plans: dict[int, dict[tuple[Algorithm, bool], _Plan]] = {}


def run_inference(network: Network, xs: np.ndarray, layout: BatchLayout, dropout_seed: int) -> np.ndarray:
    """Return the output (B, T, O), with zeros on padding, for the `xs` that `layout` was chosen for."""
    first_weight = network.layers[0].weight
    plans = _plans.get(id(first_weight))
    if plans is None:
        weakref.finalize(first_weight, _plans.pop, id(first_weight), None)
        plans = _plans[id(first_weight)] = {}
    output = layout.allocate_batch(network.layers[-1].out_channels)
    thread_count = choose_thread_count(layout.token_count * network.weight_count)
    key = layout.tiling.tiles.algorithm, layout.use_packing
    plan = plans.get(key)
    if plan is not None:
        if plan.signature == network.signature and plan.run(xs, output, layout, dropout_seed, thread_count):
            return output
        plans.clear()
    plan = plans[key] = _Plan(network, layout)
    plan.run(xs, output, layout, dropout_seed, thread_count)
    return output
