"""A predicted pitch or energy sequence with the metadata that its controls require."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import Array, convert_like, get_namespace, to_array, to_tensor
from paddle_predictor.config.constraints import FINITE, Constraint
from paddle_predictor.config.controls import CONTROLS, ControlValue
from paddle_predictor.length_regulator import LengthRegulator
from paddle_predictor.masked_fill import masked_fill
from paddle_predictor.prosody.variances.statistics import Statistics
from paddle import Tensor

_LOG_BIN_DESCRIPTION = "in physical units, not z-scores, and above 0 for log bins"
_LOG_BIN_VALUE = Constraint(_LOG_BIN_DESCRIPTION, lambda values: values > 0)
_LOG_BIN_VALUE_OR_UNVOICED = Constraint(f"{_LOG_BIN_DESCRIPTION} (0 if unvoiced)", lambda values: values >= 0)


@dataclass
class VarianceContour:
    """A batch of predicted pitch or energy values, with their padding and units.

    N is the token count T, or the frame count L for a frame-level contour. The methods take and return
    values of shape (B, N): NumPy arrays in dygraph on the CPU, and tensors otherwise.

    Attributes:
        feature: "pitch" or "energy".
        predicted: The prediction, (B, N, 1).
        padding: A mask (B, N) that is true on padding.
        statistics: The corpus statistics that convert z-scores to log Hz or raw energy.
        speaker: Speaker ids (B,), which select from per-speaker `statistics`.
        has_unvoiced_zeros: Whether a value of exactly 0 means unvoiced.
        has_physical_units: Whether the values are in Hz or raw energy instead of z-scores.
        durations: The durations in frames (B, T) for a frame-level contour, or None at token level.
        token_padding: For a frame-level contour, a mask (B, T) that is true on padding tokens.
    """

    feature: str
    predicted: Tensor
    padding: Tensor | None = None
    statistics: Statistics | None = None
    speaker: ControlValue | None = None
    has_unvoiced_zeros: bool = False
    has_physical_units: bool = False
    durations: Tensor | None = None
    token_padding: Tensor | None = None

    @cached_property
    def values(self) -> Array:
        """The prediction with shape (B, N)."""
        return to_array(self.predicted)[:, :, 0]

    @cached_property
    def valid_mask(self) -> Array:
        """A float mask (B, N) that is 0 on padding and 1 elsewhere."""
        if self.padding is None:
            return get_namespace(self.values).ones_like(self.values)
        return (~convert_like(self.padding, self.values)).astype(self.values.dtype)

    def expand_control(self, name: str, value: ControlValue) -> Array:
        """Validate the control `name`, whose `value` is (), (B,) or (B, T), and expand it to (B, N)."""
        if self.durations is None:
            token_template, token_padding = self.values, self.padding
        else:
            token_template, token_padding = convert_like(self.durations, self.values), self.token_padding
        control = validation.validate_control(CONTROLS[name], value, token_template, token_padding)
        control = control.astype(self.values.dtype)
        # Broadcast explicitly. oneDNN computes wrong results if both operands of an op are broadcast, and
        # paddle.inference 2.6 does if a numerator is.
        per_token = get_namespace(token_template).zeros_like(token_template, control.dtype) + control
        if self.durations is None:
            return per_token
        per_frame = LengthRegulator(max_frames=2**31)(to_tensor(per_token[:, :, None]), self.durations)
        return convert_like(per_frame, self.values)[:, :, 0]

    def validate_replacement(self, name: str, value: ControlValue) -> Array:
        """Validate a control that replaces the prediction, and return it as (B, N) with 0 on padding."""
        values = validate_sequence(name, value, self.predicted, self.padding, CONTROLS[name].constraint)
        if self.has_physical_units:
            check_log_bin_values(name, values, self.padding, allow_zero=self.has_unvoiced_zeros)
        return convert_like(values, self.values).astype(self.values.dtype)

    def to_output_tensor(self, values: Array) -> Tensor:
        """Convert `values` (B, N) to a tensor (B, N, 1) with 0 on padding."""
        if self.padding is not None:
            xp = get_namespace(values)
            values = xp.where(self.valid_mask > 0, values, xp.zeros_like(values))
        return to_tensor(values[:, :, None])

    def denormalize(self, values: Array) -> Array:
        """Convert z-scores to log Hz or raw energy. With `has_physical_units`, this is the identity."""
        mean, std = self._mean_and_std
        return values * std + mean

    def normalize(self, values: Array) -> Array:
        """Convert log Hz or raw energy to z-scores. With `has_physical_units`, this is the identity."""
        mean, std = self._mean_and_std
        return (values - mean) / std

    def normalize_difference(self, difference: Array) -> Array:
        """Convert a `difference` between denormalized values to a difference in the contour's units."""
        _, std = self._mean_and_std
        return difference / std

    @cached_property
    def _mean_and_std(self) -> tuple[Array, Array]:
        if self.has_physical_units or self.statistics is None:
            return 0.0, 1.0
        return self.statistics.get_mean_std(self.values, self.speaker)


def validate_sequence(
    name: str, values: ControlValue, like: Tensor, padding: Tensor | None, constraint: Constraint = FINITE
) -> Tensor:
    """Validate an argument that has one value per token or frame.

    Args:
        name: The parameter name, for error messages.
        values: A tensor, array or nested list of shape (B, N) or (B, N, 1).
        like: A tensor (B, N, ...) that determines the expected shape, and the device of a converted array.
        padding: A mask (B, N) that is true on padding, or None. Values on padding are not validated.
        constraint: The condition that every other value must satisfy.

    Returns:
        The values as a tensor (B, N), with 0 on padding.

    Raises:
        TypeError: If `values` is not numeric.
        ValueError: If `values` has the wrong shape or violates `constraint`.
    """
    sequence = validation.validate_per_token(name, validation.as_tensor(name, values, like), like)
    if padding is not None:
        sequence = masked_fill(sequence, padding, 0)
    validation.check_values(name, sequence, *constraint)
    return sequence


def check_log_bin_values(name: str, values: Tensor, ignore_mask: Tensor | None, *, allow_zero: bool) -> None:
    """Check that values are positive, as an embedding with log bins requires.

    Args:
        name: The parameter name, for error messages.
        values: The pitch or energy, (B, N).
        ignore_mask: A mask (B, N) that is true on values to skip, or None.
        allow_zero: Whether to accept 0, which marks an unvoiced position.

    Raises:
        ValueError: If a value is negative, or is 0 without `allow_zero`.
    """
    if ignore_mask is not None:
        values = masked_fill(values, ignore_mask, 1)
    constraint = _LOG_BIN_VALUE_OR_UNVOICED if allow_zero else _LOG_BIN_VALUE
    validation.check_values(name, values, *constraint)
