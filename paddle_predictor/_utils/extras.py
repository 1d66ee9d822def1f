"""Import of optional dependencies, with an error that names the extra to install."""

from __future__ import annotations

import importlib
import zlib  # noqa: F401  Paddle 2.6.2 can crash in its bundled zlib unless Python's is loaded first.
from types import ModuleType

_INSTALL_HINTS = {
    "paddle": " (or paddlepaddle-gpu, for a GPU) on Python 3.13 or older",
    "paddle2onnx": " on Python 3.12 or older",
}


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise a `ModuleNotFoundError` that says to install the package's `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        hint = _INSTALL_HINTS.get(module, "")
        raise ModuleNotFoundError(
            f"{error.name} is not installed: install paddle-predictor[{extra}]{hint}",
            name=error.name,
        ) from None
