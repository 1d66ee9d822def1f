"""Run callbacks on another package's module after it is imported. This module does not import Paddle."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

_callbacks: dict[str, list[Callable[[ModuleType], None]]] = {}
_modules_being_imported: set[str] = set()


def watch_module(name: str) -> None:
    """Track the import of the module `name`, so that a callback can be added in the middle of that import."""
    if _CallbackFinder not in sys.meta_path:
        sys.meta_path.insert(0, _CallbackFinder)
    _callbacks.setdefault(name, [])


def is_imported(name: str) -> bool:
    """Return whether the import of the module `name` has finished."""
    return name in sys.modules and name not in _modules_being_imported


def call_after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call `callback` with the module `name` now if it is imported, and after each later import of it."""
    watch_module(name)
    if is_imported(name):
        callback(sys.modules[name])
    _callbacks[name].append(callback)


def replace_module_attribute(module: ModuleType, name: str, replacement: object) -> None:
    """Replace the attribute `name` in `module` and in every module that has imported it from there."""
    original = getattr(module, name)
    for importer in list(sys.modules.values()):
        if isinstance(importer, ModuleType) and vars(importer).get(name) is original:
            setattr(importer, name, replacement)


class _CallbackFinder:
    """A meta path finder that delegates to the other finders and wraps the loader of a watched module."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _callbacks:
            return None
        other_finders = (finder for finder in sys.meta_path if finder is not _CallbackFinder)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in other_finders)), None)
        if spec and spec.loader:
            spec.loader = _CallbackLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _CallbackLoader:
    """A proxy for a loader that runs a module's callbacks after executing the module."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        _modules_being_imported.add(module.__name__)
        try:
            self._loader.exec_module(module)
        finally:
            _modules_being_imported.discard(module.__name__)
        for callback in _callbacks[module.__name__]:
            callback(module)
