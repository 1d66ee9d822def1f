"""The base class of configuration dataclasses, whose fields declare a description and a constraint."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self, TypeVar, get_args, get_origin, get_type_hints

from paddle_predictor.config.constraints import (
    FINITE,
    Constraint,
    find_nearest_name,
    validate_choice,
    validate_scalar,
)

ConfigT = TypeVar("ConfigT", bound="BaseConfig")


def define_setting(default: Any, description: str, constraint: Constraint = FINITE) -> Any:
    """Return a dataclass field for a subclass of `BaseConfig`.

    Args:
        default: The default value.
        description: One sentence, without the final period, for the class's docstring.
        constraint: The condition on a numeric value. String choices are declared with a `Literal` annotation.
    """
    return field(default=default, metadata={"description": description, "constraint": constraint})


@dataclass(frozen=True)
class BaseConfig:
    """An immutable configuration that validates each field against its annotation and its constraint."""

    def __post_init__(self) -> None:
        annotations = get_type_hints(type(self))
        for setting in fields(self):
            name = setting.name
            value = _validate_setting(
                name, getattr(self, name), annotations[name], setting.metadata["constraint"]
            )
            object.__setattr__(self, name, value)

    def with_overrides(self, values: Mapping[str, Any]) -> Self:
        """Return a copy in which the settings named in `values` are replaced.

        Args:
            values: New values by setting name.

        Raises:
            ValueError: If a name is unknown or a value is invalid.
        """
        for key in values:
            if key not in vars(self):
                nearest = find_nearest_name(str(key).lower(), vars(self))
                raise ValueError(f"unknown setting {key!r}; the nearest is {nearest!r}")
        return replace(self, **values)


def document_settings(config_class: type[ConfigT]) -> type[ConfigT]:
    """Append an `Args` section with every setting to the docstring of `config_class`."""
    annotations = get_type_hints(config_class)
    lines = [inspect.getdoc(config_class) or "", "", "Args:"]
    for setting in fields(config_class):
        annotation, description = annotations[setting.name], setting.metadata["description"]
        if get_origin(annotation) is Literal:
            description += ". One of " + ", ".join(f"`{choice}`" for choice in get_args(annotation))
            annotation = str
        lines.append(f"    {setting.name} ({inspect.formatannotation(annotation)}): {description}.")
    config_class.__doc__ = "\n".join(lines)
    return config_class


def _validate_setting(name: str, value: object, annotation: Any, constraint: Constraint) -> object:
    """Return `value` as the type in `annotation`.

    A wrong type also raises `ValueError`, because settings are usually data from a YAML file.
    """
    if annotation in (int | None, float | None):
        return None if value is None else _validate_setting(name, value, get_args(annotation)[0], constraint)
    if get_origin(annotation) is Literal:
        return validate_choice(name, value, get_args(annotation))
    if annotation is bool:
        if not isinstance(value, bool):
            raise ValueError(f"{name} must be true or false, got {value!r}")
        return value
    try:
        return validate_scalar(name, value, annotation, constraint)
    except TypeError as error:
        raise ValueError(str(error)) from None
