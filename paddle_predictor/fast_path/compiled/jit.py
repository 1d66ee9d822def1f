"""Compilation of the kernels, and their cache on disk."""

from __future__ import annotations

import hashlib
import logging
import typing
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import extending, types

from paddle_predictor.fast_path.compiled import target

logger = logging.getLogger(__name__)

# Sums may be reordered so that they vectorize, but NaN and infinity keep their meaning. Kernels allocate
# nothing, so they need no reference counting (`_nrt`).
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "_nrt": False}

# Decorates a function that kernels call. Called from Python, it runs as ordinary Python.
subroutine = extending.register_jitable(no_cfunc_wrapper=True, **_OPTIONS)
# Decorates a function that emits LLVM IR. Callers omit its first parameter, unlike in Numba's type stubs.
intrinsic: Callable[..., Any] = extending.intrinsic


@cache
def make_record_dtype(fields: type) -> np.dtype:
    """Return the structured dtype of a `NamedTuple` class whose fields are ints, floats or such classes."""
    scalars: dict[type, Any] = {int: np.int64, float: np.float64}
    hints = typing.get_type_hints(fields)
    members = [(name, scalars.get(hint) or make_record_dtype(hint)) for name, hint in hints.items()]
    return np.dtype(members, align=True)


class Kernel:
    """Decorates `function(arguments, task, task_count, scratch)`, which runs one task of an operation.

    `arguments` and `scratch` are annotated with `NamedTuple` classes, and compiled code receives them as
    records with the same fields. The function is compiled, or loaded from the cache, on first use.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        hints = typing.get_type_hints(function)
        self.arguments_dtype = make_record_dtype(hints["arguments"])
        self._scratch_dtype = make_record_dtype(hints["scratch"])

    @cached_property
    def address(self) -> int:
        """The address of the compiled C function."""
        arguments, scratch = numba.from_dtype(self.arguments_dtype), numba.from_dtype(self._scratch_dtype)
        signature = types.void(arguments, types.int64, types.int64, scratch)
        compiled = _compile(partial(numba.cfunc, signature), self._function)
        # The object owns the machine code. If two threads get here at once, the first one's is kept.
        return vars(self).setdefault("_compiled", compiled).address


def compile_entry_point(signature: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls directly and that releases the GIL."""
    return _compile(partial(numba.njit, signature, nogil=True, no_cfunc_wrapper=True), function)


def _compile(decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
    # Numba names its cache files after `__qualname__`. On its own it would miss a change in a subroutine's
    # file, and two processes with different settings could overwrite each other's entries.
    function.__qualname__ = f"{function.__name__}_{_compute_build_id()}"
    logger.debug("Loading or compiling the CPU kernel %s", function.__qualname__)
    try:
        return decorator(cache=True, **_OPTIONS)(function)
    except (RuntimeError, OSError) as error:  # No cache directory is writable, or the disk is full.
        compiled = decorator(**_OPTIONS)(function)
        logger.debug("Cannot cache %s: %s", function.__qualname__, error)
        _warn_about_missing_cache()
        return compiled


@cache
def _compute_build_id() -> str:
    """Return a hash of the source files and settings that determine the machine code."""
    settings = (numba.__version__, target.CPU_NAME, target.CPU_FEATURES, target.PANEL_WIDTH)
    digest = hashlib.sha256(repr((settings, target.CHECK_BOUNDS)).encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


@cache
def _warn_about_missing_cache() -> None:
    logger.warning(
        "Cannot cache the compiled CPU kernels, so every process compiles them again. "
        "Set NUMBA_CACHE_DIR to a writable directory."
    )
