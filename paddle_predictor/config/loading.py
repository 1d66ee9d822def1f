"""Loading of configurations from YAML, in this package's format or a PaddleSpeech recipe's."""

from __future__ import annotations

import re
from typing import Any

import yaml

from paddle_predictor.config import PathLike
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.config.recipes import extract_adaptor_settings
from paddle_predictor.config.shipped import find_config
from paddle_predictor.config.training import FIT_ADAPTOR_DEFAULTS, TrainingConfig


class _UniqueKeyLoader(yaml.SafeLoader):
    """A safe loader that rejects duplicate keys, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key_node.value for key_node, _ in node.value]
        for key in keys:
            if key != "<<" and keys.count(key) > 1:  # The merge key `<<` may be repeated.
                raise yaml.YAMLError(f"{key} is set twice")
        return super().construct_mapping(node, deep)


# YAML 1.1 would parse 1e-3 as a string.
_UniqueKeyLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+[eE][-+]?\d+$"), None
)


def read_yaml(path: PathLike) -> dict[str, Any]:
    """Return the top-level mapping of a YAML file.

    Args:
        path: A file path, or the name of a shipped configuration, such as "paper".

    Raises:
        ValueError: If the file is not valid YAML, has a duplicate key or does not contain a mapping.
    """
    with open(find_config(path), "rb") as stream:
        try:
            values = yaml.load(stream, _UniqueKeyLoader)
        except yaml.YAMLError as error:
            raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        actual = "an empty document" if values is None else repr(str(values)[:60])
        raise ValueError(f"{path} must contain a mapping of `key: value` lines, got {actual}")
    return values


def load_config(path: PathLike) -> AdaptorConfig:
    """Load the variance adaptor's settings from a YAML file.

    Args:
        path: A file of settings, a PaddleSpeech recipe's file, or the name of a shipped configuration. If the
            file has a `training` section, omitted settings take the defaults of `fit`.

    Raises:
        ValueError: If a setting is unknown or invalid, or the recipe is for an unsupported model.
    """
    values = read_yaml(path)
    try:
        if "model" in values or "generator_params" in values:
            values = extract_adaptor_settings(values.get("model"), vars(AdaptorConfig()))
        if "training" in values:
            adaptor_config, _ = _parse_fit_config(values)
            return adaptor_config
        return AdaptorConfig().with_overrides(values)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def load_fit_config(path: PathLike | None = None) -> tuple[AdaptorConfig, TrainingConfig]:
    """Return the default settings of `fit`, overridden by those in the YAML file `path`, if there is one."""
    values = {} if path is None else read_yaml(path)
    try:
        return _parse_fit_config(values)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _parse_fit_config(values: dict[str, Any]) -> tuple[AdaptorConfig, TrainingConfig]:
    adaptor_values = {**FIT_ADAPTOR_DEFAULTS, **values}
    training_values = adaptor_values.pop("training", None) or {}
    if not isinstance(training_values, dict):
        raise ValueError(f"training must be a mapping of `key: value` lines, got {training_values!r}")
    for key in vars(TrainingConfig()):
        if key in adaptor_values:
            raise ValueError(f"{key} belongs under `training:`")
    return AdaptorConfig().with_overrides(adaptor_values), TrainingConfig().with_overrides(training_values)
