"""Decorators that expand a function's `**kwargs` into named parameters for `help()` and editors."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from paddle_predictor.config.controls import CONTROLS, describe_controls

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")


def add_config_signature(
    config_class: Callable[P, Any],
) -> Callable[[Any], Callable[Concatenate[Any, P], None]]:
    """Return a decorator for a constructor that forwards its arguments to the dataclass `config_class`."""

    def decorate(constructor: Any) -> Any:
        parameters = inspect.signature(config_class).parameters
        _expand_var_keyword(constructor, {name: parameter.default for name, parameter in parameters.items()})
        constructor.__doc__ = inspect.getdoc(config_class)
        return constructor

    return decorate


def add_controls_signature(function: F) -> F:
    """Add every entry of `CONTROLS` to the signature and docstring of a function that takes `**controls`."""
    _expand_var_keyword(function, dict.fromkeys(CONTROLS))
    function.__doc__ = f"{inspect.getdoc(function)}\n\n{describe_controls()}"
    return function


def _expand_var_keyword(function: Any, defaults: dict[str, Any]) -> None:
    """Replace `**kwargs` in the reported signature with keyword-only parameters that have `defaults`."""
    signature = inspect.signature(function)
    parameters = [
        parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD
    ]
    for name, default in defaults.items():
        if name not in signature.parameters:
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
    function.__signature__ = signature.replace(parameters=parameters)
