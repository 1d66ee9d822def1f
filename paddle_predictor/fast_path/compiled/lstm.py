"""The recurrence of one LSTM layer, forward and backward.

Tokens are rows of the flattened batch. Slot `utterance * T + step` of a row map holds the row that a step
reads, so one kernel serves both directions. A row of gates holds the input, forget, cell and output gate.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from paddle_predictor.fast_path.compiled import memory
from paddle_predictor.fast_path.compiled.jit import Kernel, subroutine
from paddle_predictor.fast_path.compiled.matmul import MAX_BLOCK_ROWS, Matrix, multiply
from paddle_predictor.fast_path.compiled.memory import (
    NO_BUFFER,
    Buffer,
    as_float32,
    as_int64,
    copy_span,
    count_panels,
    fill_zeros,
    get_span,
    get_task_range,
)
from paddle_predictor.fast_path.compiled.scheduler import Program, choose_thread_count
from paddle_predictor.fast_path.compiled.target import PANEL_WIDTH
from paddle_predictor.fast_path.compiled.tiling import NO_ROW, Rows, Tiles
from paddle_predictor.fast_path.compiled.weight_gradient import add_weight_gradient
from paddle_predictor.fast_path.compiled.weights import Weight, add_packing
from paddle_predictor.fast_path.compiled.winograd import make_direct_algorithm


class _Arguments(NamedTuple):
    """The arguments of both kernels, for N = B * T rows and a hidden size H.

    Attributes:
        row_map: The int64 row of each slot.
        step_count: T.
        hidden_size: H.
        weight: The packed recurrent weight, which is transposed for the backward pass.
        gates: (N, 4H). The forward pass turns the input projections into the activated gates.
        cells: The cell states (N, H).
        outputs: The hidden states (N, H).
        grad_outputs: The gradient of `outputs`, in the backward pass.
        grad_projections: The result (N, 4H) of the backward pass.
    """

    row_map: Buffer
    step_count: int
    hidden_size: int
    weight: Buffer
    gates: Buffer
    cells: Buffer
    outputs: Buffer
    grad_outputs: Buffer
    grad_projections: Buffer


class LstmPass:
    """One call of an LSTM's recurrence, which starts from zero states.

    Args:
        projections: The input's contribution to the gates (B, T, 4H), including both biases.
        weight: The recurrent weight (4H, H).
        time_indices: (B, T). Each row is the permutation of `range(T)` in which that utterance is read.

    Raises:
        ValueError: If the shapes do not match, or a row of `time_indices` is not a permutation.
    """

    def __init__(self, projections: np.ndarray, weight: np.ndarray, time_indices: np.ndarray) -> None:
        batch_size, step_count = time_indices.shape
        hidden_size = weight.shape[1]
        if projections.shape != (batch_size, step_count, 4 * hidden_size) or len(weight) != 4 * hidden_size:
            raise ValueError(
                f"Expected projections ({batch_size}, {step_count}, 4H) and weight (4H, H), "
                f"got {projections.shape} and {weight.shape}"
            )
        if not (np.sort(time_indices, 1) == np.arange(step_count)).all():
            raise ValueError(f"Each row of time_indices must be a permutation of range({step_count})")
        self._row_map = np.ascontiguousarray(
            time_indices + np.arange(batch_size)[:, None] * step_count, np.int64
        )
        self._weight = weight.copy()
        self._thread_count = choose_thread_count(time_indices.size * weight.size)
        self._gates = memory.allocate(*projections.shape)
        self._gates[:] = projections
        self._cells = memory.allocate(batch_size, step_count, hidden_size)
        self._outputs = memory.allocate(batch_size, step_count, hidden_size)

    def forward(self) -> np.ndarray:
        """Return the hidden states (B, T, H). The backward pass reads them, so they must not be modified."""
        program = Program()
        self._add_recurrence(program, _run_forward, _view_weight(self._weight))
        program.run(self._thread_count)
        return self._outputs

    def backward(self, grad_outputs: np.ndarray) -> list[np.ndarray]:
        """Return the gradients of `projections` and `weight`, given the gradient of the hidden states."""
        if grad_outputs.shape != self._outputs.shape:
            raise ValueError(f"grad_outputs must have shape {self._outputs.shape}, got {grad_outputs.shape}")
        program = Program()
        transposed = _view_weight(self._weight).transpose()
        grad_projections = memory.allocate(*self._gates.shape)
        self._add_recurrence(
            program, _run_backward, transposed, program.retain(grad_outputs), program.retain(grad_projections)
        )
        program.add_barrier()

        gate_count, hidden_size = self._weight.shape
        previous_rows = np.roll(self._row_map, 1, axis=1)
        previous_rows[:, 0] = NO_ROW
        slots = np.arange(self._row_map.size, dtype=np.int64)
        grad_weight = memory.allocate(gate_count, hidden_size)
        add_weight_gradient(
            program,
            Tiles(make_direct_algorithm(1), program.retain(slots), 0),
            Rows(program.retain(self._outputs), hidden_size, program.retain(previous_rows)),
            Rows(program.retain(grad_projections), gate_count, program.retain(self._row_map)),
            _view_weight(grad_weight),
        )
        program.run(self._thread_count)
        return [grad_projections, grad_weight]

    def _add_recurrence(
        self,
        program: Program,
        kernel: Kernel,
        weight: Weight,
        grad_outputs: Buffer = NO_BUFFER,
        grad_projections: Buffer = NO_BUFFER,
    ) -> None:
        (batch_size, step_count), hidden_size = self._row_map.shape, self._weight.shape[1]
        arguments = _Arguments(
            row_map=program.retain(self._row_map),
            step_count=step_count,
            hidden_size=hidden_size,
            weight=add_packing(program, weight, make_direct_algorithm(1)),
            gates=program.retain(self._gates),
            cells=program.retain(self._cells),
            outputs=program.retain(self._outputs),
            grad_outputs=grad_outputs,
            grad_projections=grad_projections,
        )
        # A task runs up to `MAX_BLOCK_ROWS` utterances through all steps.
        scratch_size = 3 * MAX_BLOCK_ROWS * count_panels(4 * hidden_size) * PANEL_WIDTH
        program.add_call(kernel, arguments, -(-batch_size // MAX_BLOCK_ROWS), scratch_size)


def _view_weight(weight: np.ndarray) -> Weight:
    gate_count, hidden_size = weight.shape
    return Weight(memory.get_buffer(weight), gate_count, hidden_size, 1, 0, hidden_size, 1, 1)


@subroutine
def _apply_tanh(values: np.ndarray, scale: float, shift: float) -> None:
    """Compute `scale * tanh(scale * values) + shift` in place. With 0.5 for both, it is the sigmoid.

    libm's tanh does not vectorize. This uses tanh(x) = e / (e + 2) with e = expm1(2x), from the Taylor series
    of expm1(x / 16) and five doublings expm1(2y) = expm1(y) * (expm1(y) + 2).
    """
    limit = np.float32(10)  # Beyond this, tanh is 1 in float32.
    for index in range(len(values)):
        x = values[index] * np.float32(scale)
        x = limit if x > limit else -limit if x < -limit else x  # NaN propagates.
        y = x * np.float32(1 / 16)
        e = np.float32(0)
        for degree in range(7, 0, -1):
            e = y * np.float32(1 / degree) * (e + np.float32(1))
        for _ in range(5):
            e *= e + np.float32(2)
        values[index] = e / (e + np.float32(2)) * np.float32(scale) + np.float32(shift)


@subroutine
def _split_gates(gates: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the input, forget, cell and output gate of one row."""
    input_gate, forget_gate = get_span(gates, 0, size), get_span(gates, size, size)
    return input_gate, forget_gate, get_span(gates, 2 * size, size), get_span(gates, 3 * size, size)


@Kernel
def _run_forward(arguments: _Arguments, task: int, task_count: int, scratch: Buffer) -> None:
    size, step_count = arguments.hidden_size, arguments.step_count
    first_utterance, count = get_task_range(arguments.row_map.size // step_count, task, task_count)
    stride = count_panels(4 * size) * PANEL_WIDTH
    fill_zeros(as_float32(scratch))
    products = get_span(as_float32(scratch), 0, count * stride)
    hidden_states = get_span(as_float32(scratch), count * stride, count * size)
    cell_states = get_span(as_float32(scratch), 2 * count * stride, count * size)
    for step in range(step_count):
        multiply(
            Matrix(hidden_states, 0, size, 1),
            Matrix(as_float32(arguments.weight), 0, PANEL_WIDTH, size * PANEL_WIDTH),
            Matrix(products, 0, stride, PANEL_WIDTH),
            count,
            size,
            stride // PANEL_WIDTH,
            False,
        )
        for utterance in range(count):
            row = as_int64(arguments.row_map)[(first_utterance + utterance) * step_count + step]
            gates = get_span(as_float32(arguments.gates), row * 4 * size, 4 * size)
            product = get_span(products, utterance * stride, 4 * size)
            for index in range(len(gates)):
                gates[index] += product[index]
            input_gate, forget_gate, cell_gate, output_gate = _split_gates(gates, size)
            _apply_tanh(get_span(gates, 0, 2 * size), 0.5, 0.5)
            _apply_tanh(cell_gate, 1.0, 0.0)
            _apply_tanh(output_gate, 0.5, 0.5)

            cell = get_span(cell_states, utterance * size, size)
            hidden = get_span(hidden_states, utterance * size, size)
            for index in range(size):
                cell[index] = forget_gate[index] * cell[index] + input_gate[index] * cell_gate[index]
            copy_span(cell, hidden)
            _apply_tanh(hidden, 1.0, 0.0)
            for index in range(size):
                hidden[index] *= output_gate[index]
            copy_span(cell, get_span(as_float32(arguments.cells), row * size, size))
            copy_span(hidden, get_span(as_float32(arguments.outputs), row * size, size))


@Kernel
def _run_backward(arguments: _Arguments, task: int, task_count: int, scratch: Buffer) -> None:
    size, step_count = arguments.hidden_size, arguments.step_count
    first_utterance, count = get_task_range(arguments.row_map.size // step_count, task, task_count)
    stride, one = count_panels(size) * PANEL_WIDTH, np.float32(1)
    fill_zeros(as_float32(scratch))
    grad_gate_rows = get_span(as_float32(scratch), 0, count * 4 * size)
    grad_hidden_states = get_span(as_float32(scratch), count * 4 * size, count * stride)
    grad_cell_states = get_span(as_float32(scratch), count * (4 * size + stride), count * size)
    tanh_cell = get_span(as_float32(scratch), count * (5 * size + stride), size)
    zero_state = get_span(as_float32(scratch), count * (5 * size + stride) + size, size)
    for step in range(step_count - 1, -1, -1):
        for utterance in range(count):
            slot = (first_utterance + utterance) * step_count + step
            row, previous_cell = as_int64(arguments.row_map)[slot], zero_state
            if step > 0:
                previous_row = as_int64(arguments.row_map)[slot - 1]
                previous_cell = get_span(as_float32(arguments.cells), previous_row * size, size)
            gates = get_span(as_float32(arguments.gates), row * 4 * size, 4 * size)
            grad_gates = get_span(grad_gate_rows, utterance * 4 * size, 4 * size)
            input_gate, forget_gate, cell_gate, output_gate = _split_gates(gates, size)
            grad_input_gate, grad_forget_gate, grad_cell_gate, grad_output_gate = _split_gates(
                grad_gates, size
            )
            grad_output = get_span(as_float32(arguments.grad_outputs), row * size, size)
            grad_hidden = get_span(grad_hidden_states, utterance * stride, size)
            grad_cell = get_span(grad_cell_states, utterance * size, size)
            copy_span(get_span(as_float32(arguments.cells), row * size, size), tanh_cell)
            _apply_tanh(tanh_cell, 1.0, 0.0)

            # LLVM vectorizes a loop only if it accesses few arrays, so the work is split.
            for index in range(size):
                grad = (grad_hidden[index] + grad_output[index]) * output_gate[index]
                grad_output_gate[index] = grad * tanh_cell[index] * (one - output_gate[index])
                grad_cell[index] += grad * (one - tanh_cell[index] * tanh_cell[index])
            for index in range(size):
                grad = grad_cell[index] * input_gate[index]
                grad_input_gate[index] = grad * cell_gate[index] * (one - input_gate[index])
                grad_cell_gate[index] = grad * (one - cell_gate[index] * cell_gate[index])
            for index in range(size):
                grad_cell[index] *= forget_gate[index]
                grad_forget_gate[index] = grad_cell[index] * previous_cell[index] * (one - forget_gate[index])
            copy_span(grad_gates, get_span(as_float32(arguments.grad_projections), row * 4 * size, 4 * size))
        multiply(
            Matrix(grad_gate_rows, 0, 4 * size, 1),
            Matrix(as_float32(arguments.weight), 0, PANEL_WIDTH, 4 * size * PANEL_WIDTH),
            Matrix(grad_hidden_states, 0, stride, PANEL_WIDTH),
            count,
            4 * size,
            stride // PANEL_WIDTH,
            False,
        )
