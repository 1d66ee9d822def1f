"""Conversion of a caller's arguments to the input arrays of an exported graph.

A static graph cannot raise an exception, so the validation that dygraph performs is repeated here, with NumPy
and without Paddle.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from paddle_predictor.config.constraints import (
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    TRAILING_PADDING,
    Constraint,
    make_id_constraint,
    make_min_integer_constraint,
    make_shape_error,
    validate_array,
)
from paddle_predictor.config.controls import CONTROLS, ControlSpec
from paddle_predictor.export.manifest import GraphMetadata, NamedArrays, ValueRange, list_frame_level_controls

# The name of the padding mask of each input that has one.
_MASK_NAMES = {"xs": "x_masks", "phones": "x_masks", "reference": "reference_masks"}
_RANGE_CONSTRAINTS: dict[ValueRange, Constraint] = {"positive": POSITIVE, "not negative": NON_NEGATIVE}
_NON_NEGATIVE_INTEGER = make_min_integer_constraint(0)


class PreparedInputs(NamedTuple):
    """The inputs of a graph with prosody controls.

    Attributes:
        arrays: All inputs by name. They are not yet padded to the static shapes of the graph, if it has any.
        token_count: The length of the token axis.
    """

    arrays: NamedArrays
    token_count: int


def prepare_layer_inputs(metadata: GraphMetadata, arguments: Mapping[str, ArrayLike]) -> NamedArrays:
    """Convert `arguments` for a graph from `export_layer`, of which only the shapes and data types are known.

    Raises:
        TypeError: If an input is missing, unknown or not numeric.
        ValueError: If an input has the wrong shape, or an integer input has a fractional value.
    """
    _check_argument_names(metadata, arguments, optional_names=())
    for name, input_metadata in metadata["inputs"].items():
        # `validate_array` would append an axis, and so read T tokens (T,) as a batch (T, 1).
        shape = np.shape(arguments[name])
        if shape and -1 in input_metadata["shape"][len(shape) :]:
            raise make_shape_error(name, shape, input_metadata["shape"])
    return {
        name: validate_array(name, arguments[name], input_metadata["dtype"], input_metadata["shape"])
        for name, input_metadata in metadata["inputs"].items()
    }


class ControlledInputPreparer:
    """Validates, converts and completes the arguments for a graph with prosody controls.

    It keeps no state between calls, so threads can share it.

    Args:
        metadata: The graph's metadata, which must have the keys of `ControlMetadata`.

    Attributes:
        frame_level_controls: The names of the control inputs that have one value per frame.
    """

    def __init__(self, metadata: GraphMetadata) -> None:
        self._metadata = metadata
        self.frame_level_controls = list_frame_level_controls(metadata)
        self._defaults = {name: value for name, value in metadata["controls"].items() if value is not None}
        self._optional_names = {*self._defaults, *_MASK_NAMES.values()}
        model_input_names = [name for name in metadata["inputs"] if name not in metadata["controls"]]
        self._token_input_name, *self._other_model_input_names = model_input_names
        # The shapes that a caller may pass. An axis that is padded later accepts any length.
        self._shapes = {name: list(value["shape"]) for name, value in metadata["inputs"].items()}
        if "fixed" in metadata:
            for name in metadata["fixed"]["inputs"]:
                self._shapes[name][1] = -1

    def prepare_inputs(self, arguments: Mapping[str, ArrayLike]) -> PreparedInputs:
        """Convert `arguments` to arrays, and add the default of each omitted control and mask.

        Raises:
            TypeError: If an input is missing, unknown, not numeric or a constant of the graph.
            ValueError: If an input has an invalid shape or value.
        """
        _check_argument_names(self._metadata, arguments, self._optional_names)
        arguments = {**self._defaults, **arguments}

        # The first input determines the dynamic dimensions: (B, T), or (T,) without a batch axis.
        tokens = self._convert_token_input(arguments[self._token_input_name])
        dimensions = tokens.shape[:2] if self._metadata["batched"] else tokens.shape[:1]
        arrays = {self._token_input_name: tokens}
        for name in self._other_model_input_names:
            # The number of reference frames is independent of the number of tokens.
            if name == "reference":
                input_dimensions: Sequence[int] = (dimensions[0], -1)
            elif name == "reference_masks":
                input_dimensions = arrays["reference"].shape
            else:
                input_dimensions = dimensions
            arrays[name] = self._convert_model_input(name, arguments.get(name), input_dimensions)
        for name in arrays:
            self._check_model_input_values(name, arrays)

        padding_mask = arrays["x_masks"] if "x_masks" in arrays else np.zeros((1, *dimensions), bool)
        for name in self._metadata["controls"]:
            values = self._convert_control(CONTROLS[name], arguments[name], padding_mask)
            arrays[name] = values.ravel() if len(self._shapes[name]) == 1 else values
        return PreparedInputs(arrays, token_count=padding_mask.shape[1])

    def check_frame_level_controls(self, arrays: NamedArrays, frame_counts: np.ndarray) -> None:
        """Validate the controls that have one value per frame, which is possible only after inference.

        Args:
            arrays: The arrays that `prepare_inputs` returned.
            frame_counts: The number of frames in each utterance, of shape (B,).

        Raises:
            ValueError: If a control has the wrong length, or an invalid value outside the padding.
        """
        for name in self.frame_level_controls:
            padding_mask = np.arange(frame_counts.max()) >= frame_counts[:, None]
            values = validate_array(name, np.atleast_2d(arrays[name]), "float32", padding_mask.shape)
            self._validate_control_values(CONTROLS[name], values, padding_mask)

    def _convert_token_input(self, value: ArrayLike) -> np.ndarray:
        name = self._token_input_name
        tokens = validate_array(name, value, self._metadata["inputs"][name]["dtype"], self._shapes[name])
        if tokens.size == 0:
            raise ValueError(f"{name} must contain at least one token, got shape {tokens.shape}")
        return tokens

    def _convert_model_input(
        self, name: str, value: ArrayLike | None, dimensions: Sequence[int]
    ) -> np.ndarray:
        """Convert an input that is not a control, taking the sizes of its dynamic axes from `dimensions`."""
        shape = [size if size >= 0 else dimensions[axis] for axis, size in enumerate(self._shapes[name])]
        dtype = self._metadata["inputs"][name]["dtype"]
        if value is None:  # Only a mask can be omitted.
            return np.zeros(shape, bool)
        if dtype != "bool" and self._metadata["batched"] and np.shape(value)[:1] in ((), (1,)):
            # A single speaker, condition or style applies to the whole batch.
            return validate_array(name, value, dtype, [1, *shape[1:]]).repeat(shape[0], axis=0)
        return validate_array(name, value, dtype, shape)

    def _check_model_input_values(self, name: str, arrays: NamedArrays) -> None:
        """Check that floats are finite and that ids are in range, except on padding."""
        values = arrays[name]
        is_float = values.dtype.kind == "f"
        if values.dtype == bool or (is_float and np.isfinite(values).all()):
            return
        if name in _MASK_NAMES:
            values = values[~arrays[_MASK_NAMES[name]]]
        (FINITE if is_float else _NON_NEGATIVE_INTEGER).check(name, values)
        id_count = self._metadata["id_counts"].get(name)
        if id_count is not None and values.max(initial=0) >= id_count:
            make_id_constraint(id_count).check(name, values)
        if name == "phones":
            TRAILING_PADDING.check("x_masks", arrays["x_masks"])

    def _convert_control(
        self, control: ControlSpec, value: ArrayLike, padding_mask: np.ndarray
    ) -> np.ndarray:
        """Convert a control to a 2-D array. `padding_mask` has shape (B, T)."""
        name = control.name
        if not self._metadata["batched"] and np.ndim(value) > 0 and control.granularity != "utterance":
            value = np.asarray(value)[None]
        replaces_prediction = control.identity is None
        if replaces_prediction:
            if np.shape(value)[2:] == (1,):
                value = np.squeeze(value, 2)
            may_be_frame_level = name in self.frame_level_controls or (
                control.granularity == "prediction" and "levels_unknown" in self._metadata
            )
            if may_be_frame_level:
                # The expected length depends on the durations. See `check_frame_level_controls`.
                return validate_array(name, value, control.dtype, [len(padding_mask), -1])
            # The padding is zeroed first, because it may contain values that `control.dtype` rejects.
            value = np.where(padding_mask, 0, validate_array(name, value, "float64", padding_mask.shape))
            value = validate_array(name, value, control.dtype, padding_mask.shape)
        return np.ascontiguousarray(self._validate_control_values(control, value, padding_mask))

    def _validate_control_values(
        self, control: ControlSpec, value: ArrayLike, padding_mask: np.ndarray
    ) -> np.ndarray:
        """Apply the control's own constraint, and then the stricter limits of this graph."""
        batch_size, length = padding_mask.shape
        values = control.validate(value, batch_size, length, padding_mask)
        value_range = self._metadata["ranges"].get(control.name)
        if value_range is not None:
            _RANGE_CONSTRAINTS[value_range].check(control.name, values[~padding_mask])
        frame_limit = self._metadata["max_utterance_frames"]
        if control.feature == "time" and values.max() > frame_limit:
            raise ValueError(
                f"{control.name} must be at most {frame_limit}, got {values.max()}: an exported graph cannot "
                f"count more than {frame_limit:,} frames per utterance exactly"
            )
        return values


def _check_argument_names(
    metadata: GraphMetadata, arguments: Mapping[str, ArrayLike], optional_names: Collection[str]
) -> None:
    input_names = metadata["inputs"].keys()
    for name in arguments:
        if name in input_names:
            continue
        if name in metadata.get("constants", {}):
            raise TypeError(
                f"{name} is not an input of this graph: it was exported with the constant "
                f"{name}={metadata['constants'][name]}"
            )
        raise TypeError(f"{name!r} is not an input of this graph; the inputs are {', '.join(input_names)}")
    for name in input_names:
        if name not in arguments and name not in optional_names:
            raise TypeError(f"the required input {name} is missing; the inputs are {', '.join(input_names)}")
