"""The matrix product behind every transform, convolution and gradient."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from paddle_predictor.fast_path.compiled.jit import intrinsic, subroutine
from paddle_predictor.fast_path.compiled.memory import CACHE_LINE_FLOATS, emit_bounds_check, get_array_data
from paddle_predictor.fast_path.compiled.target import PANEL_WIDTH

MAX_BLOCK_ROWS = 6
# One panel of the right operand, up to this depth, stays in the L1 cache while all row blocks use it.
MAX_BLOCK_DEPTH = 400
PREFETCH_DISTANCE_FLOATS = 1024

_INT32 = ir.IntType(32)
_PANEL = ir.VectorType(ir.FloatType(), PANEL_WIDTH)


class Matrix(NamedTuple):
    """A strided matrix, whose entry (r, c) starts at `data[offset + r * row_stride + c * column_stride]`.

    An entry of a product's left operand is one float. An entry of its right operand or of its result is a
    panel: `PANEL_WIDTH` consecutive floats.
    """

    data: np.ndarray
    offset: int
    row_stride: int
    column_stride: int


@subroutine
def multiply(
    left: Matrix, right: Matrix, result: Matrix, row_count: int, depth: int, panel_count: int, add: bool
) -> None:
    """Compute `left` (row_count, depth) times `right` (depth, panel_count) into `result`.

    With `add`, the product is added to `result`. Each row is summed in an order that depends on `depth`
    alone, so its value does not depend on the other rows.
    """
    block_count = (row_count + MAX_BLOCK_ROWS - 1) // MAX_BLOCK_ROWS
    # Blocks of nearly equal size, because a block of one or two rows leaves the multipliers idle.
    base_rows = row_count // block_count
    larger_block_count = row_count - base_rows * block_count
    # Several blocks leave the time to fetch the whole next panel from the outer caches.
    prefetch_offset = right.column_stride if block_count > 1 else PREFETCH_DISTANCE_FLOATS
    for start in range(0, depth, MAX_BLOCK_DEPTH):
        for panel in range(panel_count):
            row = 0
            for block in range(block_count):
                rows = base_rows + (block < larger_block_count)
                _multiply_block(
                    left,
                    right,
                    result,
                    (row, start, panel),
                    rows,
                    min(MAX_BLOCK_DEPTH, depth - start),
                    add or start > 0,
                    prefetch_offset,
                )
                row += rows


@intrinsic
def _multiply_block(
    typing_context: Any,
    left: Any,
    right: Any,
    result: Any,
    origin: Any,
    row_count: Any,
    depth: Any,
    add: Any,
    prefetch_offset: Any,
) -> Any:
    """The microkernel: up to `MAX_BLOCK_ROWS` rows times one panel, accumulated in vector registers.

    `origin` is the first row, the first index of the sum and the panel. The kernel is written in LLVM IR
    because Numba has no vector type. LLVM lowers the vectors to AVX-512, AVX2, SSE or NEON.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        operands = [_Operand(context, builder, left, matrix) for matrix in values[:3]]
        origin, row_count, *options = values[3:]
        end = builder.append_basic_block("end")
        switch = builder.switch(row_count, end)
        for rows in range(1, MAX_BLOCK_ROWS + 1):
            case = builder.append_basic_block(f"rows_{rows}")
            switch.add_case(rows, case)
            builder.position_at_end(case)
            _emit_block(builder, operands, cgutils.unpack_tuple(builder, origin), rows, *options)
            builder.branch(end)
        builder.position_at_end(end)

    index = types.int64
    return types.void(left, right, result, origin, index, index, types.boolean, index), generate


class _Operand:
    """Emits the address calculations for a `Matrix`."""

    def __init__(self, context: Any, builder: Any, matrix_type: Any, matrix: Any) -> None:
        self.context, self.builder, self.array_type = context, builder, matrix_type[0]
        self.array, self.offset, self.row_stride, self.column_stride = cgutils.unpack_tuple(builder, matrix)
        self.data = get_array_data(context, builder, self.array_type, self.array)

    def get_pointer(self, row: Any, column: Any, size: int) -> Any:
        """Emit the pointer to an entry of `size` floats."""
        builder = self.builder
        offset = builder.add(builder.mul(row, self.row_stride), builder.mul(column, self.column_stride))
        offset = builder.add(self.offset, offset)
        emit_bounds_check(self.context, builder, self.array_type, self.array, offset, offset.type(size))
        return builder.gep(self.data, [offset])


def _emit_block(
    builder: Any,
    operands: list[_Operand],
    origin: list[Any],
    row_count: int,
    depth: Any,
    add: Any,
    prefetch_offset: Any,
) -> None:
    left, right, result = operands
    first_row, first_step, panel = origin
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_PANEL, [_PANEL] * 3), f"llvm.fmuladd.v{PANEL_WIDTH}f32"
    )
    rows = [builder.add(first_row, first_row.type(row)) for row in range(row_count)]
    sums = [cgutils.alloca_once_value(builder, _PANEL(None)) for _ in rows]
    with cgutils.for_range(builder, depth) as loop:
        step = builder.add(first_step, loop.index)
        pointer = right.get_pointer(step, panel, PANEL_WIDTH)
        factors = builder.load(builder.bitcast(pointer, _PANEL.as_pointer()), align=4)
        _emit_prefetch(builder, builder.gep(pointer, [prefetch_offset]))
        for row, total in zip(rows, sums):
            scalar = builder.load(left.get_pointer(row, step, 1))
            vector = builder.insert_element(_PANEL(None), scalar, _INT32(0))
            broadcast = builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, PANEL_WIDTH)(None))
            builder.store(builder.call(multiply_add, [broadcast, factors, builder.load(total)]), total)
        last_block = builder.block
    _disable_unrolling(builder.module, last_block.terminator)

    pointers = [builder.bitcast(result.get_pointer(r, panel, PANEL_WIDTH), _PANEL.as_pointer()) for r in rows]
    with builder.if_then(add):
        for pointer, total in zip(pointers, sums):
            builder.store(builder.fadd(builder.load(pointer, align=4), builder.load(total)), total)
    for pointer, total in zip(pointers, sums):
        builder.store(builder.load(total), pointer, align=4)


def _disable_unrolling(module: ir.Module, back_edge: ir.Instruction) -> None:
    """Keep a loop rolled. For Zen 3, LLVM 14 would unroll it until it spills and runs at half the speed."""
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    loop_id = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop_id.operands = (loop_id, hint)  # LLVM requires a loop's metadata to refer to itself.
    back_edge.set_metadata("llvm.loop", loop_id)


def _emit_prefetch(builder: Any, pointer: Any) -> None:
    """Emit a prefetch of one panel into the L2 cache. A prefetch of an invalid address is ignored."""
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
    # LLVM appends the pointer type to the name, whose spelling depends on its version.
    prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch")
    is_write, locality, is_data = _INT32(0), _INT32(2), _INT32(1)
    for offset in range(0, PANEL_WIDTH, CACHE_LINE_FLOATS):
        line = builder.bitcast(builder.gep(pointer, [_INT32(offset)]), cgutils.voidptr_t)
        builder.call(prefetch, [line, is_write, locality, is_data])
