"""Lazy import of a package's public names, so that importing the package does not import Paddle.

The `lazy_loader` library does the same, but `paddle-predictor run` loads this package into interpreters where
that library may not be installed.
"""

from __future__ import annotations

import importlib
import sys
from functools import cache
from types import ModuleType

from paddle_predictor._utils.extras import import_optional


class LazyPackage(ModuleType):
    """A package whose public names are the imports in its `__init__.pyi`, the stub for type checkers."""

    def __getattr__(self, name: str) -> object:
        module_by_name = _read_stub_imports(self)
        if name == "__all__":
            return sorted(module_by_name)
        if name not in module_by_name:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        try:
            module = importlib.import_module(module_by_name[name])
        except ModuleNotFoundError as error:
            if error.name == "paddle":
                import_optional("paddle", "cpu")  # Raises the error that says what to install.
            raise
        value = vars(self)[name] = getattr(module, name)
        return value

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the submodule `masked_fill` must not shadow the function of the same name.
        if not (name == "masked_fill" and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *_read_stub_imports(self)})


def attach(package: str) -> None:
    """Make the already imported `package` a `LazyPackage`."""
    sys.modules[package].__class__ = LazyPackage


@cache
def _read_stub_imports(package: ModuleType) -> dict[str, str]:
    """Return the module that defines each name imported in the `__init__.pyi` of `package`."""
    import ast

    with open(f"{package.__file__}i", "rb") as stub:
        imports = [node for node in ast.parse(stub.read()).body if isinstance(node, ast.ImportFrom)]
    return {alias.name: str(node.module) for node in imports for alias in node.names}
