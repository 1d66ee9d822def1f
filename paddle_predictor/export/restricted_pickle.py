"""A reader for the pickles that `paddle.save` writes, which cannot execute code from the file.

`paddle.load` uses plain `pickle`, which can. This reader resolves only the globals that a checkpoint needs.
It also replaces NumPy's classes, because their `__setstate__` methods trust the file with raw memory.
"""

from __future__ import annotations

import codecs
import pickle
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np


class PickledDType:
    """The replacement for `numpy.dtype`, limited to booleans, integers and floats.

    Attributes:
        dtype: The data type, with the stored byte order.
    """

    def __init__(self, type_code: str, *unused_arguments: object) -> None:
        self.dtype = np.dtype(type_code)
        if self.dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it contains an array of the non-numeric dtype {type_code!r}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        byte_order = state[1]
        self.dtype = self.dtype.newbyteorder(byte_order)


class PickledArray:
    """The replacement for `numpy.ndarray`.

    Attributes:
        array: The stored values. bfloat16 is converted to float32.
    """

    def __init__(self, *unused_arguments: object) -> None:
        self.array: np.ndarray = np.empty(0)

    def __setstate__(self, state: tuple[int, tuple[int, ...], PickledDType, bool, bytes]) -> None:
        _version, shape, pickled_dtype, is_fortran_order, data = state
        values = np.frombuffer(data, pickled_dtype.dtype)
        self.array = values.reshape(shape, order="F" if is_fortran_order else "C")
        if self.array.dtype == np.uint16:
            # Paddle stores bfloat16 as uint16. Its bits are the upper half of a float32.
            self.array = (self.array.astype(np.uint32) << 16).view(np.float32)


_ALLOWED_GLOBALS: dict[str, Callable[..., object]] = {
    "numpy.dtype": PickledDType,
    "numpy.ndarray": PickledArray,
    "numpy.core.multiarray._reconstruct": PickledArray,
    "numpy.core.multiarray.scalar": lambda pickled_dtype, data: np.frombuffer(data, pickled_dtype.dtype)[0],
    "collections.OrderedDict": OrderedDict,
    "builtins.tuple": tuple,
    # Pickle protocol 2 encodes empty bytes as `bytes()`, and other bytes as `_codecs.encode(text, "latin1")`.
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, encoding: codecs.encode(text, "latin1"),
}


class RestrictedUnpickler(pickle.Unpickler):
    """An unpickler that accepts only built-in containers, numbers, strings and numeric arrays."""

    def find_class(self, module: str, name: str) -> Callable[..., object]:
        """Return the safe replacement for a global, or raise `pickle.UnpicklingError` if there is none."""
        # NumPy 2 renamed `numpy.core` to `numpy._core`. Pickle protocol 2 calls `builtins` `__builtin__`.
        qualified_name = f"{module}.{name}".replace("._core.", ".core.").replace("__builtin__", "builtins")
        if qualified_name not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"loading it would call {module}.{name}, which is not allowed")
        return _ALLOWED_GLOBALS[qualified_name]
