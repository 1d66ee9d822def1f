"""What follows each convolution: ReLU, layer norm and dropout, forward and backward."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from paddle_predictor.fast_path.compiled import memory
from paddle_predictor.fast_path.compiled.jit import Kernel, subroutine
from paddle_predictor.fast_path.compiled.memory import (
    NO_BUFFER,
    Buffer,
    as_float32,
    copy_span,
    fill_zeros,
    get_span,
    get_task_range,
)
from paddle_predictor.fast_path.compiled.scheduler import Program

ROWS_PER_TASK = 128


class Normalization(NamedTuple):
    """The parameters of ReLU, layer norm and dropout, for N tokens of C channels.

    Attributes:
        gamma: The layer norm's scale (C,).
        beta: The layer norm's shift (C,).
        epsilon: The constant that the layer norm adds to the variance.
        dropout_rate: The probability of dropping a value.
        dropout_seed: Together with a value's layer, row and channel, determines whether it is dropped.
        layer_index: The index of the layer in its network.
        activations: The ReLU's output (N, C), saved for the backward pass. It is empty in inference.
    """

    gamma: Buffer
    beta: Buffer
    epsilon: float
    dropout_rate: float
    dropout_seed: int
    layer_index: int
    activations: Buffer


NO_NORMALIZATION = Normalization(NO_BUFFER, NO_BUFFER, 0.0, 0.0, 0, 0, NO_BUFFER)


@subroutine
def normalize_row(normalization: Normalization, values: np.ndarray, row: int, output: np.ndarray) -> None:
    """Apply ReLU to `values` (C,) in place, and write the result of layer norm and dropout to `output`."""
    channels = len(values)
    for channel in range(channels):
        # NaN fails this comparison, and so propagates.
        values[channel] = np.float32(0) if values[channel] < 0 else values[channel]
    if normalization.activations.size:
        copy_span(values, get_span(as_float32(normalization.activations), row * channels, channels))
    mean, inverse_std = _compute_statistics(values, normalization.epsilon)
    gamma, beta = as_float32(normalization.gamma), as_float32(normalization.beta)
    for channel in range(channels):
        output[channel] = (values[channel] - mean) * inverse_std * gamma[channel] + beta[channel]
    if normalization.dropout_rate:
        _apply_dropout(normalization, output, row)


@subroutine
def _compute_statistics(values: np.ndarray, epsilon: float) -> tuple[np.float32, np.float32]:
    """Return the mean of `values` and the reciprocal of their standard deviation."""
    total = squares = np.float32(0)
    for channel in range(len(values)):
        total += values[channel]
    mean = total / np.float32(len(values))
    for channel in range(len(values)):
        squares += (values[channel] - mean) * (values[channel] - mean)
    return mean, np.float32(1 / np.sqrt(squares / len(values) + epsilon))


@subroutine
def _hash_uint32(value: int | np.integer) -> np.uint32:
    """Return MurmurHash3's finalizer of the low 32 bits of `value`."""
    bits = np.uint32(value)
    bits = np.uint32(np.uint32(bits ^ (bits >> 16)) * 0x85EBCA6B)
    bits = np.uint32(np.uint32(bits ^ (bits >> 13)) * 0xC2B2AE35)
    return np.uint32(bits ^ (bits >> 16))


@subroutine
def _apply_dropout(normalization: Normalization, values: np.ndarray, row: int) -> None:
    """Apply dropout in place. The mask is a hash of the position, so the backward pass can recompute it."""
    row_key = _hash_uint32(_hash_uint32(normalization.dropout_seed + normalization.layer_index) + row)
    threshold = np.uint32(normalization.dropout_rate * 2.0**32)
    scale = np.float32(1 / (1 - normalization.dropout_rate))
    for channel in range(len(values)):
        is_kept = _hash_uint32(row_key + channel * 0x9E3779B9) >= threshold
        values[channel] *= scale if is_kept else np.float32(0)


class _BackwardArguments(NamedTuple):
    normalization: Normalization
    grad: Buffer
    partial_sums: Buffer


def add_normalization_backward(
    program: Program, normalization: Normalization, grad: np.ndarray
) -> np.ndarray:
    """Add a call that turns `grad` (N, C) in place from the block's gradient into the convolution's.

    Returns:
        An array (tasks, 3, C). After the program has run, its sums over the first axis are the gradients of
        the convolution's bias, gamma and beta.
    """
    row_count, channels = grad.shape
    task_count = -(-row_count // ROWS_PER_TASK)
    partial_sums = memory.allocate(task_count, 3, channels)
    arguments = _BackwardArguments(normalization, program.retain(grad), program.retain(partial_sums))
    program.add_call(_backpropagate_rows, arguments, task_count)
    return partial_sums


@Kernel
def _backpropagate_rows(arguments: _BackwardArguments, task: int, task_count: int, scratch: Buffer) -> None:
    normalization = arguments.normalization
    gamma = as_float32(normalization.gamma)
    channels = len(gamma)
    sums = get_span(as_float32(arguments.partial_sums), task * 3 * channels, 3 * channels)
    fill_zeros(sums)
    grad_bias = get_span(sums, 0, channels)
    grad_gamma = get_span(sums, channels, channels)
    grad_beta = get_span(sums, 2 * channels, channels)

    first_row, row_count = get_task_range(arguments.grad.size // channels, task, task_count)
    for row in range(first_row, first_row + row_count):
        grad = get_span(as_float32(arguments.grad), row * channels, channels)
        activations = get_span(as_float32(normalization.activations), row * channels, channels)
        if normalization.dropout_rate:
            _apply_dropout(normalization, grad, row)
        mean, inverse_std = _compute_statistics(activations, normalization.epsilon)
        grad_mean = grad_projection = np.float32(0)
        for channel in range(channels):
            value, normalized = grad[channel], (activations[channel] - mean) * inverse_std
            grad_mean += value * gamma[channel]
            grad_projection += value * gamma[channel] * normalized
            grad_gamma[channel] += value * normalized
            grad_beta[channel] += value
        grad_mean /= np.float32(channels)
        grad_projection /= np.float32(channels)
        for channel in range(channels):
            normalized = (activations[channel] - mean) * inverse_std
            value = grad[channel] * gamma[channel] - grad_mean - normalized * grad_projection
            value *= inverse_std if activations[channel] > 0 else np.float32(0)
            grad[channel] = value
            grad_bias[channel] += value
