"""Runs a list of kernel calls on several threads, without returning to Python in between.

The threads claim tasks in order from a shared counter. A task starts when every task before the preceding
barrier has finished. A worker that wakes up late finds fewer tasks left, so nothing waits for it.

Tasks run only while the calling thread is inside `_run_tasks`. An exception in Python, such as
`KeyboardInterrupt`, therefore never leaves a worker writing to freed memory.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import struct
import sys
import threading
from collections.abc import Iterator
from functools import cache
from queue import SimpleQueue
from typing import Any

import numpy as np
import threadpoolctl
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from paddle_predictor.fast_path.compiled import memory
from paddle_predictor.fast_path.compiled.jit import Kernel, compile_entry_point, intrinsic
from paddle_predictor.fast_path.compiled.memory import Buffer, get_array_data

MAX_THREADS = 4
# Below about 100 microseconds of work, waking a worker costs more than it saves.
MIN_PARALLEL_MULTIPLY_ADDS = 4_000_000
# How often a worker polls for the calling thread, which an exception may have stopped, before it returns.
MAX_START_POLLS = 1000

# A program is an int64 array. It starts with the shared counters, on cache lines of their own. Each call
# follows as a header and the kernel's arguments.
_CLAIMED, _FINISHED, _FIRST_CALL = 0, 1, 16
_KERNEL, _TASK_COUNT, _FOLLOWS_BARRIER, _ARGUMENTS_SIZE, _HEADER_SIZE = range(5)
# No address, size or stride is this large, and as a float64 it is a NaN that no arithmetic produces.
_FIRST_PLACEHOLDER = 0x7FFF << 48

_Job = tuple[np.ndarray, int]


def choose_thread_count(multiply_adds: int) -> int:
    """Return the number of threads for a program of this size: as many as NumPy's BLAS may use, up to 4.

    `OMP_NUM_THREADS` cannot be read directly, because importing Paddle sets it to 1 if it was unset.
    """
    if multiply_adds < MIN_PARALLEL_MULTIPLY_ADDS:
        return 1
    counts = [library.get_num_threads() or 1 for library in _find_blas_libraries()]
    return min(max(counts, default=1), MAX_THREADS)


def generate_placeholders() -> Iterator[int]:
    """Yield integers that stand for the first, second and later `variables` of `Executable.run`."""
    return itertools.count(_FIRST_PLACEHOLDER)


class Program:
    """A list of kernel calls under construction."""

    def __init__(self) -> None:
        self.code = bytearray(8 * _FIRST_CALL)
        self.scratch_size = 0
        self._arrays: list[np.ndarray] = []
        self._follows_barrier = False

    def retain(self, array: np.ndarray) -> Buffer:
        """Return the buffer of `array`, and keep the array alive as long as the program."""
        self._arrays.append(array)
        return memory.get_buffer(array)

    def add_call(self, kernel: Kernel, arguments: tuple, task_count: int, scratch_size: int = 0) -> None:
        """Append `task_count` tasks of `kernel`, each of which may use `scratch_size` temporary floats."""
        record = np.array(arguments, kernel.arguments_dtype).tobytes()
        self.code += struct.pack("4q", kernel.address, task_count, self._follows_barrier, len(record) // 8)
        self.code += record
        self.scratch_size = max(self.scratch_size, scratch_size)
        self._follows_barrier = False

    def add_barrier(self) -> None:
        """Make all later calls wait for all earlier ones."""
        self._follows_barrier = True

    def run(self, thread_count: int) -> None:
        """Run all calls on `thread_count` threads, including the calling one."""
        _run_code(np.frombuffer(self.code, np.int64).copy(), self.scratch_size, thread_count)


class Executable:
    """A finished program that runs repeatedly, with other values for its placeholders each time."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._code = np.frombuffer(program.code, np.int64)
        self._positions = np.flatnonzero(self._code >= _FIRST_PLACEHOLDER)
        self._variable_indices = self._code[self._positions] - _FIRST_PLACEHOLDER

    def run(self, variables: list[int], thread_count: int) -> None:
        """Run all calls with `variables` in place of the placeholders. This method is thread-safe."""
        code = self._code.copy()
        code[self._positions] = np.array(variables, np.int64)[self._variable_indices]
        _run_code(code, self._program.scratch_size, thread_count)


def _run_code(code: np.ndarray, scratch_size: int, thread_count: int) -> None:
    scratch = _scratch.reserve(scratch_size)
    for index in range(thread_count - 1):
        _start_worker(os.getpid(), index).put((code, scratch_size))
    _run_tasks(code, scratch, False)


class _Scratch(threading.local):
    """The temporary memory of one thread. It is reused, so that it stays in the CPU's cache."""

    size = -1

    def reserve(self, size: int) -> np.ndarray:
        """Return a `Buffer` of `size` floats, as an int64 array."""
        if size > self.size:
            self.size = -1  # Stays invalid if the following lines are interrupted.
            self._array = memory.allocate_aligned(size)
            self._buffer = np.array(memory.get_buffer(self._array), np.int64)
            self.size = size
        self._buffer[1] = size
        return self._buffer


_scratch = _Scratch()


@cache
def _find_blas_libraries() -> list[threadpoolctl.LibController]:
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _start_worker(process_id: int, index: int) -> SimpleQueue[_Job]:
    """Start a worker and return its queue, once per `process_id` because threads do not survive a fork.

    A `ThreadPoolExecutor` can deadlock if `KeyboardInterrupt` is raised while it holds a lock.
    """
    jobs: SimpleQueue[_Job] = SimpleQueue()
    threading.Thread(target=_run_worker, args=(jobs,), name=f"paddle_predictor_{index}", daemon=True).start()
    return jobs


def _run_worker(jobs: SimpleQueue[_Job]) -> None:
    while True:
        code, scratch_size = jobs.get()
        try:
            scratch = _scratch.reserve(scratch_size)
        except MemoryError:
            continue  # The other threads run all tasks.
        _run_tasks(code, scratch, True)


@intrinsic
def _increment_atomically(typing_context: Any, counters: Any, index: Any) -> Any:
    """Add 1 to `counters[index]`, and return its previous value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.gep(get_array_data(context, builder, counters, values[0]), [values[1]])
        return builder.atomic_rmw("add", pointer, cgutils.intp_t(1), "seq_cst")

    return types.int64(counters, types.int64), generate


@intrinsic
def _load_atomically(typing_context: Any, counters: Any, index: Any) -> Any:
    """Return `counters[index]`, and see all memory that was written before it was incremented."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.gep(get_array_data(context, builder, counters, values[0]), [values[1]])
        return builder.load_atomic(pointer, "acquire", 8)

    return types.int64(counters, types.int64), generate


@intrinsic
def _call_kernel(
    typing_context: Any, address: Any, arguments: Any, task: Any, task_count: Any, scratch: Any
) -> Any:
    """Call the `Kernel` at `address`. The arrays `arguments` and `scratch` are passed as pointers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address_value, *parameters = (
            get_array_data(context, builder, value_type, value)
            if isinstance(value_type, types.Array)
            else value
            for value_type, value in zip(signature.args, values)
        )
        function_type = ir.FunctionType(ir.VoidType(), [parameter.type for parameter in parameters])
        builder.call(builder.inttoptr(address_value, function_type.as_pointer()), parameters)

    return types.void(address, arguments, task, task_count, scratch), generate


def _bind_yield_function() -> Any:
    """Return the system call that lets another thread run, for use in compiled code."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    # Cached machine code can refer to a symbol's name, but not to its address.
    binding.add_symbol("paddle_predictor_yield", ctypes.cast(function, ctypes.c_void_p).value)
    return types.ExternalFunction("paddle_predictor_yield", types.int32())


_yield_cpu = _bind_yield_function()


def _claim_and_run_tasks(code: np.ndarray, scratch: np.ndarray, is_worker: bool) -> None:
    poll_count = 0
    while is_worker and _load_atomically(code, _CLAIMED) == 0:
        poll_count += 1
        if poll_count == MAX_START_POLLS:
            return
        _yield_cpu()

    task = _increment_atomically(code, _CLAIMED)
    position, first_task, prerequisite_count = _FIRST_CALL, 0, 0
    while position < len(code):
        header = memory.get_span(code, position, _HEADER_SIZE)
        arguments = memory.get_span(code, position + _HEADER_SIZE, header[_ARGUMENTS_SIZE])
        if header[_FOLLOWS_BARRIER]:
            prerequisite_count = first_task
        while task < first_task + header[_TASK_COUNT]:
            while _load_atomically(code, _FINISHED) < prerequisite_count:
                _yield_cpu()
            _call_kernel(header[_KERNEL], arguments, task - first_task, header[_TASK_COUNT], scratch)
            _increment_atomically(code, _FINISHED)
            task = _increment_atomically(code, _CLAIMED)
        position += _HEADER_SIZE + len(arguments)
        first_task += header[_TASK_COUNT]

    while not is_worker and _load_atomically(code, _FINISHED) < first_task:
        _yield_cpu()


_run_tasks = compile_entry_point("void(int64[::1], int64[::1], boolean)", _claim_and_run_tasks)
