"""Safe loading of `.pdparams` files and PaddleSpeech snapshots (`.pdz`) into layers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from paddle_predictor._utils.extras import import_optional
from paddle_predictor.config import PathLike
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.export.restricted_pickle import PickledArray, RestrictedUnpickler

if TYPE_CHECKING:
    import paddle

# The optional sublayers of a variance adaptor, each with the config field that enables it.
_OPTIONAL_SUBLAYER_FIELDS = {
    "pitch_predictor": "use_pitch_pred",
    "pitch_embed": "use_pitch_pred",
    "energy_predictor": "use_energy_pred",
    "energy_embed": "use_energy_pred",
    "voicing_predictor": "pitch_unvoiced",
    "unvoiced_embed": "pitch_unvoiced",
    "condition_projection": "condition_dim",
    "style_encoder": "style",
    "style_projection": "style",
}


def read_checkpoint(path: PathLike) -> dict[str, np.ndarray]:
    """Read the weights in a checkpoint, without executing code from it and without importing Paddle.

    Args:
        path: A `.pdparams` file, or a PaddleSpeech snapshot (`.pdz`), whose optimizer state is ignored.

    Returns:
        The model's weights by name, as arrays. bfloat16 is converted to float32.

    Raises:
        OSError: If the file cannot be opened.
        ValueError: If the file is corrupt, or contains objects other than containers and numeric arrays.
    """
    with open(path, "rb") as file:
        try:
            contents = RestrictedUnpickler(file, encoding="latin1").load()
            weights = {}
            for name, entry in contents.get("main_params", contents).items():
                # In a snapshot, Paddle stores each tensor as a pair of its internal name and its array.
                value = entry[1] if isinstance(entry, tuple) else entry
                if isinstance(value, PickledArray):
                    weights[name] = value.array
        except Exception as error:  # A corrupt pickle can raise almost any exception type.
            raise ValueError(f"{path} is not a checkpoint that can be read safely: {error}") from error
    return weights


def load_checkpoint(
    layer: paddle.nn.Layer, path: PathLike, prefix: str | None = None, *, whole: bool = False
) -> None:
    """Load a layer's weights from a checkpoint of that layer, or of a larger model that contains it.

    The layer is not modified if an exception is raised.

    Args:
        layer: The layer that receives the weights. They are cast to the data types of its parameters.
        path: A file that `read_checkpoint` accepts.
        prefix: The prefix of the layer's weight names in the checkpoint, such as `generator.`. By default it
            is detected.
        whole: Whether every weight under `prefix` must belong to `layer`. If false, the weights of the other
            sublayers of a larger model are ignored.

    Raises:
        ValueError: If a weight is missing, has the wrong shape or is not finite; if the checkpoint contains a
            weight of a sublayer that the layer's config disables; or if the prefix is ambiguous.
    """
    checkpoint = read_checkpoint(path)
    weight_names = list(layer.state_dict())
    if not weight_names:
        raise ValueError(f"layer must have weights to load, got a {type(layer).__name__} without any")
    if prefix is None:
        prefix = _detect_prefix(weight_names[0], checkpoint, path)
    weights = {
        name.removeprefix(prefix): array for name, array in checkpoint.items() if name.startswith(prefix)
    }
    set_weights(layer, weights if whole else _select_layer_weights(layer, weights), path)


def set_weights(layer: paddle.nn.Layer, weights: Mapping[str, np.ndarray], source: PathLike) -> None:
    """Assign `weights` to `layer`, or raise without modifying it.

    Args:
        layer: The layer that receives the weights.
        weights: Exactly the entries of `layer.state_dict()`, as arrays.
        source: The file that `weights` came from, for error messages.

    Raises:
        ValueError: If a weight is missing or unexpected, has the wrong shape, or is not finite.
    """
    state_dict = layer.state_dict()
    missing_names = [name for name in state_dict if name not in weights]
    if missing_names:
        raise ValueError(
            f"{source} is missing {len(missing_names)} of the model's weights, such as {missing_names[0]}"
            + _format_config_hint(missing_names[0], weights)
        )
    unexpected_names = [name for name in weights if name not in state_dict]
    if unexpected_names:
        raise ValueError(
            f"{source} contains the unexpected weight {unexpected_names[0]}, which the model does not have"
            + _format_config_hint(unexpected_names[0], state_dict)
        )
    tensors = {name: _convert_weight(name, weights[name], state_dict[name], source) for name in state_dict}
    for name, parameter in state_dict.items():
        parameter.set_value(tensors[name])


def _detect_prefix(weight_name: str, checkpoint_names: Iterable[str], path: PathLike) -> str:
    """Return the prefix under which a checkpoint stores `weight_name`, or an empty string if it has none."""
    prefixes = [
        name.removesuffix(weight_name) for name in checkpoint_names if f".{name}".endswith(f".{weight_name}")
    ]
    if not prefixes or "" in prefixes:
        return ""
    if len(prefixes) > 1:
        raise ValueError(
            f"{path} contains {weight_name} under several prefixes ({', '.join(prefixes)}); specify prefix"
        )
    return prefixes[0]


def _select_layer_weights(
    layer: paddle.nn.Layer, weights: Mapping[str, np.ndarray]
) -> Mapping[str, np.ndarray]:
    """Drop the weights of a larger model's other sublayers, such as its encoder and decoder.

    The weights of an adaptor's optional sublayers are kept, so that a config that disables one is an error.
    """
    sublayer_names = {name.split(".")[0] for name in layer.state_dict()}
    if isinstance(getattr(layer, "config", None), AdaptorConfig):
        optional_names = set(_OPTIONAL_SUBLAYER_FIELDS)
        if "note_embedding_table.weight" in weights:
            # DiffSinger stores an energy predictor even if its recipe never runs it.
            optional_names -= {"energy_predictor", "energy_embed"}
        sublayer_names |= optional_names
    elif type(layer).__module__.startswith("paddle_predictor."):
        # Unlike the adaptor, the other layers of this package never share a prefix with sibling sublayers.
        return weights
    return {name: array for name, array in weights.items() if name.split(".")[0] in sublayer_names}


def _format_config_hint(weight_name: str, other_names: Iterable[str]) -> str:
    """Name the config field to change, if `weight_name` is in an optional sublayer not in `other_names`."""
    other_components = {component for name in other_names for component in name.split(".")}
    for component in weight_name.split("."):
        if component in _OPTIONAL_SUBLAYER_FIELDS and component not in other_components:
            return f"; set {_OPTIONAL_SUBLAYER_FIELDS[component]} to the value used in training"
    return ""


def _convert_weight(
    name: str, array: np.ndarray, parameter: paddle.Tensor, source: PathLike
) -> paddle.Tensor:
    """Return `array` as a CPU tensor with the shape and data type of `parameter`."""
    paddle = import_optional("paddle", "cpu")
    expected_shape = tuple(parameter.shape)
    # Some versions of PaddleSpeech store a scalar with shape (), and others with shape (1,).
    if (array.shape or (1,)) != (expected_shape or (1,)):
        raise ValueError(
            f"{name} in {source} has shape {array.shape}, but the model expects {expected_shape}"
        )
    native_array = array.reshape(expected_shape).astype(array.dtype.newbyteorder("="))
    # Paddle performs the cast, because NumPy has no bfloat16.
    tensor = paddle.to_tensor(native_array, place=paddle.CPUPlace()).astype(parameter.dtype)
    if not np.isfinite(array).all() or not np.isfinite(tensor.astype("float32").numpy()).all():
        raise ValueError(f"{name} in {source} is not finite as {parameter.dtype}")
    return tensor
