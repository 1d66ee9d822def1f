"""The implementation of the pitch and energy controls that `config/controls.py` declares."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import Array, get_namespace
from paddle_predictor.config.constraints import FINITE, Constraint
from paddle_predictor.config.controls import CONTROLS, ControlValue
from paddle_predictor.prosody.variances.contour import VarianceContour
from paddle_predictor.prosody.variances.statistics import require_statistics
import paddle

LOG_HZ_PER_SEMITONE = math.log(2) / 12
# The z-score that replaces a voiced 0. It is inaudible, and nonzero in every floating-point type.
VOICED_EPSILON = 1e-5

_VOICED_HZ = Constraint("above 0 in a model with pitch_unvoiced='interpolate'", lambda hz: hz > 0)


def apply_variance_controls(contour: VarianceContour, controls: Mapping[str, ControlValue]) -> paddle.Tensor:
    """Apply the controls for the contour's feature.

    Args:
        contour: The predicted pitch or energy.
        controls: Control values by name, none of them None. Controls for other features are ignored.

    Returns:
        The controlled values (B, N, 1) in the contour's units, or `contour.predicted` if no control applies.

    Raises:
        ValueError: If a control is invalid or lacks the statistics that it requires, if two controls
            replace the prediction, or if the result is not finite.
    """
    feature_controls = {
        name: value for name, value in controls.items() if CONTROLS[name].feature == contour.feature
    }
    if not feature_controls or validation.is_empty(contour.predicted):
        return contour.predicted
    replacement_names = [name for name in feature_controls if CONTROLS[name].identity is None]
    if len(replacement_names) > 1:
        raise ValueError(f"{' and '.join(replacement_names)} are mutually exclusive, but both were specified")
    for name in feature_controls:
        if CONTROLS[name].needs_statistics and not contour.has_physical_units:
            require_statistics(name, contour.statistics)

    # An overflow raises ValueError below, so NumPy's warning would be redundant.
    with np.errstate(all="ignore"):
        if contour.feature == "pitch":
            values = _apply_pitch_controls(contour, feature_controls)
        else:
            values = _apply_energy_controls(contour, feature_controls)
    controlled = contour.to_output_tensor(values)
    if validation.is_eager_cpu_tensor(controlled):
        validation.check_values(f"the {contour.feature} after the controls", controlled, *FINITE)
    return controlled


def apply_voicing_mask(values: Array, voiced: Array) -> Array:
    """Encode voicing in pitch values, so that exactly the unvoiced positions are 0.

    Args:
        values: The pitch, as an array or tensor.
        voiced: A boolean or 0/1 mask with the shape of `values`.

    Returns:
        The pitch with 0 at unvoiced positions. A voiced value of 0 becomes `VOICED_EPSILON`.
    """
    return (values + (values == 0).astype(values.dtype) * VOICED_EPSILON) * voiced.astype(values.dtype)


def _apply_pitch_controls(contour: VarianceContour, controls: Mapping[str, ControlValue]) -> Array:
    """Return the pitch (B, N) after any replacement, then `pitch_range`, then `pitch_shift`."""
    pitch = (
        contour.validate_replacement("pitch", controls["pitch"]) if "pitch" in controls else contour.values
    )
    is_voiced = pitch != 0
    if "pitch_hz" in controls:
        pitch, is_voiced = _convert_from_hz(contour, controls["pitch_hz"])
    voiced_mask = contour.valid_mask
    if contour.has_unvoiced_zeros:
        voiced_mask = voiced_mask * is_voiced.astype(pitch.dtype)

    if "pitch_range" in controls:
        log_hz = _compute_safe_log(pitch) if contour.has_physical_units else contour.denormalize(pitch)
        offset_from_mean = log_hz - _compute_masked_row_mean(log_hz, voiced_mask)
        range_factor = contour.expand_control("pitch_range", controls["pitch_range"])
        pitch = _shift_pitch(contour, pitch, offset_from_mean * (range_factor - 1))
    if "pitch_shift" in controls:
        semitones = contour.expand_control("pitch_shift", controls["pitch_shift"])
        pitch = _shift_pitch(contour, pitch, semitones * LOG_HZ_PER_SEMITONE)
    return apply_voicing_mask(pitch, voiced_mask) if contour.has_unvoiced_zeros else pitch


def _apply_energy_controls(contour: VarianceContour, controls: Mapping[str, ControlValue]) -> Array:
    """Return the energy (B, N) after any replacement, then `energy_scale`."""
    if "energy" in controls:
        energy = contour.validate_replacement("energy", controls["energy"])
    elif "raw_energy" in controls:
        energy = contour.normalize(contour.validate_replacement("raw_energy", controls["raw_energy"]))
    else:
        energy = contour.values
    if "energy_scale" in controls:
        # Add a difference instead of renormalizing a product, so that a scale of 1 is bit-exact.
        raw_energy = contour.denormalize(energy)
        scale = contour.expand_control("energy_scale", controls["energy_scale"])
        energy = energy + contour.normalize_difference(raw_energy * (scale - 1))
    return energy


def _convert_from_hz(contour: VarianceContour, pitch_hz: ControlValue) -> tuple[Array, Array]:
    """Validate `pitch_hz`, and return it in the contour's units together with a boolean voicing mask."""
    hz = contour.validate_replacement("pitch_hz", pitch_hz)
    if not contour.has_unvoiced_zeros:
        # The padding is 0, so add 1 there to exclude it from the check.
        validation.check_values("pitch_hz", hz + (1 - contour.valid_mask), *_VOICED_HZ)
    pitch = hz if contour.has_physical_units else contour.normalize(_compute_safe_log(hz))
    return pitch, hz > 0


def _shift_pitch(contour: VarianceContour, pitch: Array, log_ratio: Array) -> Array:
    """Multiply the frequency of `pitch`, which is in the contour's units, by `exp(log_ratio)`."""
    if contour.has_physical_units:
        return pitch * get_namespace(pitch).exp(log_ratio)
    return pitch + contour.normalize_difference(log_ratio)


def _compute_safe_log(hz: Array) -> Array:
    """Return the natural logarithm of `hz`, or 0 where `hz` is 0."""
    return get_namespace(hz).log(hz + (hz == 0).astype(hz.dtype))


def _compute_masked_row_mean(values: Array, mask: Array) -> Array:
    """Return the mean (B, 1) of `values` (B, N) where `mask` is 1, or 0 for a row with no such value."""
    count = mask.sum(1)[:, None]
    return (values * mask).sum(1)[:, None] / (count + (count == 0).astype(count.dtype))
