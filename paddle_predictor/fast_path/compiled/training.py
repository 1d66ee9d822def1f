"""The forward pass that saves its activations, and the backward pass.

Weights change at every training step, so both passes pack them again and cache nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from paddle_predictor.fast_path.compiled import convolution, memory
from paddle_predictor.fast_path.compiled.convolution import Convolution
from paddle_predictor.fast_path.compiled.memory import NO_BUFFER
from paddle_predictor.fast_path.compiled.network import (
    BatchLayout,
    view_normalization,
    view_vector,
    view_weight,
)
from paddle_predictor.fast_path.compiled.normalization import NO_NORMALIZATION, add_normalization_backward
from paddle_predictor.fast_path.compiled.scheduler import Program, choose_thread_count
from paddle_predictor.fast_path.compiled.tiling import Rows
from paddle_predictor.fast_path.compiled.weight_gradient import add_weight_gradient
from paddle_predictor.fast_path.compiled.weights import add_packing
from paddle_predictor.fast_path.layers import Network


class _SavedTensors(NamedTuple):
    """A layer's input (N, I) and its ReLU's output (N, O), which is empty for a projection."""

    inputs: np.ndarray
    activations: np.ndarray


class TrainingPass:
    """One differentiable call of a network.

    Args:
        network: The layers.
        layout: The layout of the batch.
        dropout_seed: The seed of the dropout masks, which both passes compute.
    """

    def __init__(self, network: Network, layout: BatchLayout, dropout_seed: int) -> None:
        self._layers, self._layout, self._dropout_seed = network.layers, layout, dropout_seed
        self._thread_count = choose_thread_count(layout.token_count * network.weight_count)
        self._saved: list[_SavedTensors] = []

    def forward(self, xs: np.ndarray) -> np.ndarray:
        """Return the output (B, T, O), with zeros on padding, for the `xs` that the layout was chosen for."""
        layout, program, saved = self._layout, Program(), []
        # The saved input is a copy, because the caller may modify `xs` in place before the backward pass.
        inputs = self._select_valid_tokens(xs)
        for index, layer in enumerate(self._layers):
            if index == len(self._layers) - 1:
                outputs = layout.allocate_batch(layer.out_channels)
            else:
                outputs = memory.allocate(layout.token_count, layer.out_channels)
            activations = memory.allocate(layout.token_count if layer.norm else 0, layer.out_channels)
            saved.append(_SavedTensors(inputs, activations))
            tiles, weight = layout.tiling.get_tiles(layer.kernel_size), view_weight(layer)
            is_packed = layout.is_packed(layer)
            arguments = Convolution(
                tiles=tiles,
                source=self._retain_rows(program, inputs),
                target=self._retain_rows(program, outputs),
                weight=add_packing(program, weight, tiles.algorithm) if is_packed else weight.data,
                bias=view_vector(layer, layer.bias),
                normalization=view_normalization(
                    layer, index, self._dropout_seed, program.retain(activations)
                ),
            )
            if is_packed:
                self._add_convolution(program, arguments)
            else:
                task_count = convolution.count_unpacked_tasks(layout.token_count)
                convolution.add_unpacked_convolution(program, arguments, task_count)
            program.add_barrier()
            inputs = outputs
        program.run(self._thread_count)
        self._saved = saved
        return outputs

    def has_saved_tensors(self) -> bool:
        """Return whether `backward` can run without another call of `forward`."""
        return len(self._saved) == len(self._layers)

    def backward(self, grad_output: np.ndarray, needs_input_grad: bool) -> list[np.ndarray]:
        """Return the gradients of `xs` and of the network's parameters, and free the saved tensors.

        Args:
            grad_output: The gradient (B, T, O) of the output of `forward`.
            needs_input_grad: If false, the gradient of `xs` is an empty array.
        """
        layout = self._layout
        expected_shape = (*layout.valid_mask.shape, self._layers[-1].out_channels)
        if grad_output.shape != expected_shape:
            raise ValueError(f"grad_output must have shape {expected_shape}, got {grad_output.shape}")
        grad = self._select_valid_tokens(grad_output)
        parameter_grads: list[np.ndarray] = []
        for index, layer in reversed(list(enumerate(self._layers))):
            if index == 0 and needs_input_grad:
                grad_input = layout.allocate_batch(layer.in_channels)
            else:
                grad_input = memory.allocate(layout.token_count if index > 0 else 0, layer.in_channels)
            parameter_grads[:0] = self._backpropagate_layer(index, grad, grad_input)
            grad = grad_input
        return [grad, *parameter_grads]

    def _backpropagate_layer(self, index: int, grad: np.ndarray, grad_input: np.ndarray) -> list[np.ndarray]:
        """Write `grad_input` unless it is empty, and return the parameters' gradients. Overwrites `grad`."""
        layer, saved, program = self._layers[index], self._saved.pop(), Program()
        tiles, grad_rows = self._layout.tiling.get_tiles(layer.kernel_size), self._retain_rows(program, grad)
        if layer.norm:
            activations = program.retain(saved.activations)
            normalization = view_normalization(layer, index, self._dropout_seed, activations)
            partial_sums = add_normalization_backward(program, normalization, grad)
            program.add_barrier()
        if grad_input.size:
            packed = add_packing(program, view_weight(layer).transpose(), tiles.algorithm)
            target = self._retain_rows(program, grad_input)
            self._add_convolution(
                program, Convolution(tiles, grad_rows, target, packed, NO_BUFFER, NO_NORMALIZATION)
            )
        grad_weight = memory.allocate(*layer.weight.shape)
        source = self._retain_rows(program, saved.inputs)
        add_weight_gradient(
            program, tiles, source, grad_rows, view_weight(layer, program.retain(grad_weight))
        )
        program.run(self._thread_count)

        grad_bias, *grad_norm = partial_sums.sum(0) if layer.norm else [grad.sum(0)]
        return [grad_weight, *grad_norm] if layer.bias is None else [grad_weight, grad_bias, *grad_norm]

    def _add_convolution(self, program: Program, arguments: Convolution) -> None:
        task_count = convolution.count_packed_tasks(arguments.tiles.starts.size, self._thread_count)
        convolution.add_convolution(program, arguments, task_count)

    def _retain_rows(self, program: Program, array: np.ndarray) -> Rows:
        """Describe a padded batch (B, T, C) or a matrix (N, C) of the valid tokens to `program`."""
        tiling = self._layout.tiling
        row_map = tiling.batch_rows if array.ndim == 3 else tiling.compact_rows
        return Rows(program.retain(array), array.shape[-1], row_map)

    def _select_valid_tokens(self, batch: np.ndarray) -> np.ndarray:
        """Copy the valid tokens of `batch` (B, T, C) to a matrix (N, C)."""
        tokens = memory.allocate(self._layout.token_count, batch.shape[2])
        # In any mode but "raise", NumPy writes directly to `out`.
        return batch.reshape(-1, batch.shape[2]).take(self._layout.tiling.token_indices, 0, tokens, "clip")
