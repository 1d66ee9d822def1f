"""Control over which functions Paddle's two dygraph-to-static translators rewrite."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from paddle_predictor._utils import paddle_compat
import paddle

F = TypeVar("F", bound=Callable[..., Any])


def disable_dy2static(function: F) -> F:
    """Mark an entry point that runs untranslated, on dygraph tensors and static graph variables alike.

    This package never branches on the values in a static graph, so `paddle.jit.save` only has to execute it.
    Its AST translator would turn each check of a dynamic dimension into a branch of the graph. The bytecode
    translator, the default of `to_static`, cannot trace NumPy, so under it the call runs in dygraph mode.
    """

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        previous_translator = paddle_compat.set_bytecode_translator(None)
        try:
            return function(*args, **kwargs)
        finally:
            if previous_translator is not None:
                paddle_compat.set_bytecode_translator(previous_translator)

    wrapper.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    paddle.jit.not_to_static(function)
    return cast(F, paddle.jit.not_to_static(wrapper))


def convert_with_dy2static(function: F) -> F:
    """Return `function` translated by dy2static in a static graph, and unchanged in dygraph mode.

    Use it to call third-party code from a function marked with `disable_dy2static`.
    """
    return function if paddle.in_dynamic_mode() else cast(F, paddle_compat.translate_source(function))
