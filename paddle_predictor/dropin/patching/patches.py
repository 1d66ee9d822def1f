"""Patch the names of `synthesis/paddlespeech_api.py`. This module does not import Paddle."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, wraps
from types import ModuleType
from typing import Any

from paddle_predictor.dropin.patching import import_hooks
from paddle_predictor.synthesis import paddlespeech_api
from paddle_predictor.synthesis.paddlespeech_api import IncompatiblePaddleSpeechError, NameGroup

Function = Callable[..., Any]


@dataclass
class _PatchState:
    # `paddle-predictor run` sets this, because a recipe's `except Exception` cannot swallow SystemExit.
    exits_if_incompatible: bool = False
    patched_groups: set[NameGroup] = field(default_factory=set)


state = _PatchState()


def patch(group: NameGroup, decorator: Callable[[Any], Any]) -> None:
    """Replace each name of `group` by `decorator(original)`, now or when its module is imported.

    A second call for the same group does nothing.

    Raises:
        IncompatiblePaddleSpeechError: If an imported module lacks one of the names. Nothing is patched then.
    """
    if group in state.patched_groups:
        return
    with report_incompatibility():
        for module_name, path in group.names:
            if import_hooks.is_imported(module_name):
                group.get_from_module(sys.modules[module_name], path)
    state.patched_groups.add(group)
    for module_name, path in group.names:
        import_hooks.call_after_import(module_name, partial(_patch_name, group, path, decorator))


def observe(group: NameGroup, observer: Function) -> None:
    """Patch the functions of `group` to call `observer(result, *args, **kwargs)` before they return."""

    def add_observer(function: Function) -> Function:
        @wraps(function)
        def call_and_observe(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            observer(result, *args, **kwargs)
            return result

        return call_and_observe

    patch(group, add_observer)


def watch_all_modules() -> None:
    """Track the import of every module in the table.

    `run` patches once `paddlespeech.t2s` is imported, which may be in the middle of importing any of them.
    """
    for group in vars(paddlespeech_api).values():
        if isinstance(group, NameGroup):
            for name in group.names:
                import_hooks.watch_module(name.module)


@contextmanager
def report_incompatibility() -> Iterator[None]:
    """Turn an `IncompatiblePaddleSpeechError` into SystemExit if the process runs under `run`."""
    try:
        yield
    except IncompatiblePaddleSpeechError as error:
        if state.exits_if_incompatible:
            raise SystemExit(f"paddle_predictor: {error}") from None
        raise


def bind_arguments(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of `function(*args, **kwargs)` by parameter name, including the defaults."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _patch_name(group: NameGroup, path: str, decorator: Callable[[Any], Any], module: ModuleType) -> None:
    with report_incompatibility():
        replacement = decorator(group.get_from_module(module, path))
    class_name, _, name = path.rpartition(".")
    if class_name:
        setattr(getattr(module, class_name), name, replacement)
    else:
        import_hooks.replace_module_attribute(module, name, replacement)
