"""The registry of prosody controls, shared by the adaptor, the exporters, `ExportedModel` and the CLI.

To add a control, declare it in `Controls`. Then implement it in `prosody/variances/` if it applies to pitch
or energy, or in `prosody/timing/` if it applies to durations.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypedDict, get_type_hints

import numpy as np

from paddle_predictor.config.constraints import (
    DURATION,
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    Constraint,
    find_nearest_name,
    is_broadcastable,
    make_min_integer_constraint,
    to_numeric_array,
)

# A number, or a list, array or tensor with one value per utterance (B,) or per token (B, T).
ControlValue = Any


@dataclass(frozen=True, kw_only=True)
class ControlSpec:
    """The specification of one control.

    Attributes:
        description: A noun phrase in lower case, shown in `--help` and `help()`.
        feature: What the control applies to.
        unit: The unit of its values.
        identity: The value that has no effect. None for a control that replaces a prediction.
        constraint: The condition on its values.
        typical_range: The range from which an export samples inputs for verification.
        granularity: The finest level at which values may differ. `prediction` means per token, or per frame
            if the model predicts `feature` per frame.
        dtype: Its type as an input of a static graph.
        needs_statistics: Whether it is in physical units, which must be converted to the model's z-scores.
        name: Its keyword. For the entries of `CONTROLS`, this is taken from the declaration.
    """

    description: str
    feature: Literal["time", "pitch", "energy", "randomness", "speaker"]
    unit: str
    identity: float | None
    constraint: Constraint
    typical_range: tuple[float, float]
    granularity: Literal["utterance", "token", "prediction"] = "token"
    dtype: Literal["float32", "int64"] = "float32"
    needs_statistics: bool = False
    name: str = ""

    def check_shape(self, shape: tuple[int, ...], batch_size: int, token_count: int) -> None:
        """Check that `shape` is (), (B,) or (B, T). A size of 1 broadcasts, and a size of -1 is dynamic."""
        is_per_utterance = self.granularity == "utterance"
        if is_broadcastable(shape, (batch_size, 1 if is_per_utterance else token_count)):
            return
        if is_per_utterance:
            expected = f"one for each utterance, of shape ({batch_size},)"
        else:
            expected = f"have shape ({batch_size},) or ({batch_size}, {token_count})"
        raise ValueError(f"{self.name} must be a number or {expected}, got {shape}")

    def validate(
        self, value: ControlValue, batch_size: int, token_count: int, padding: np.ndarray | None = None
    ) -> np.ndarray:
        """Return `value` as a 2-D array of this control's `dtype` that broadcasts to (B, T).

        Args:
            value: A number, or values of shape (B,) or (B, T).
            batch_size: B.
            token_count: T.
            padding: Boolean (B, T). Where it is true, per-token values are replaced with `identity`, or 0.

        Raises:
            TypeError: If `value` is not numeric.
            ValueError: If `value` has another shape or violates `constraint`.
        """
        values = to_numeric_array(self.name, value)
        self.check_shape(values.shape, batch_size, token_count)
        if padding is not None and values.shape == padding.shape:
            values = np.where(padding, self.identity or 0, values)
        self.constraint.check(self.name, values)
        if values.ndim < 2:
            values = values.reshape(-1, 1)
        return values.astype(self.dtype)


# fmt: off
class Controls(TypedDict, total=False):
    """The controls that `VarianceAdaptor.inference` takes as keyword arguments."""

    exact_frames: Annotated[ControlValue, ControlSpec(
        description="fixed duration of a token; -1 leaves the token unconstrained",
        feature="time", unit="frames", identity=-1, constraint=make_min_integer_constraint(-1),
        typical_range=(-1, 4), dtype="int64",
    )]
    min_frames: Annotated[ControlValue, ControlSpec(
        description="minimum duration of a token whose duration is not fixed by exact_frames",
        feature="time", unit="frames", identity=0, constraint=make_min_integer_constraint(0),
        typical_range=(0, 4), dtype="int64",
    )]
    total_frames: Annotated[ControlValue, ControlSpec(
        description="exact duration of the utterance; 0 leaves it unconstrained",
        feature="time", unit="frames", identity=0, constraint=make_min_integer_constraint(0),
        typical_range=(400, 600), granularity="utterance", dtype="int64",
    )]
    pitch_shift: Annotated[ControlValue, ControlSpec(
        description="offset added to the pitch; a negative value lowers it",
        feature="pitch", unit="semitones", identity=0, constraint=FINITE,
        typical_range=(-4, 4), needs_statistics=True,
    )]
    pitch_range: Annotated[ControlValue, ControlSpec(
        description="multiplier of the pitch's deviation from the utterance mean; 0 is monotone",
        feature="pitch", unit="factor", identity=1, constraint=NON_NEGATIVE,
        typical_range=(0, 2), needs_statistics=True,
    )]
    energy_scale: Annotated[ControlValue, ControlSpec(
        description="multiplier of the energy",
        feature="energy", unit="factor", identity=1, constraint=NON_NEGATIVE,
        typical_range=(0.5, 2), needs_statistics=True,
    )]
    durations: Annotated[ControlValue, ControlSpec(
        description="token durations that replace the predicted ones",
        feature="time", unit="frames", identity=None, constraint=DURATION,
        typical_range=(1, 9), dtype="int64",
    )]
    pitch: Annotated[ControlValue, ControlSpec(
        description="pitch values that replace the predicted ones",
        feature="pitch", unit="z-scores, or Hz with log bins", identity=None, constraint=FINITE,
        typical_range=(-2, 2), granularity="prediction",
    )]
    energy: Annotated[ControlValue, ControlSpec(
        description="energy values that replace the predicted ones",
        feature="energy", unit="z-scores, or STFT norm with log bins", identity=None, constraint=FINITE,
        typical_range=(-2, 2), granularity="prediction",
    )]
    pitch_hz: Annotated[ControlValue, ControlSpec(
        description="F0 values that replace the predicted pitch; 0 means unvoiced",
        feature="pitch", unit="Hz", identity=None, constraint=NON_NEGATIVE,
        typical_range=(90, 300), granularity="prediction", needs_statistics=True,
    )]
    raw_energy: Annotated[ControlValue, ControlSpec(
        description="unnormalized energy values that replace the predicted energy",
        feature="energy", unit="STFT norm", identity=None, constraint=FINITE,
        typical_range=(1, 50), granularity="prediction", needs_statistics=True,
    )]
    # Runtimes sample different noise than dygraph mode, so an export can be verified only at temperature 0.
    temperature: Annotated[ControlValue, ControlSpec(
        description="scale of the noise sampled by a stochastic duration predictor or a prosody VAE",
        feature="randomness", unit="factor", identity=1, constraint=NON_NEGATIVE,
        typical_range=(0, 0), granularity="utterance",
    )]


class AllControls(Controls, total=False):
    """All keys of `Controls`, and `alpha`, which the adaptor also takes by position as PaddleSpeech does."""

    alpha: Annotated[ControlValue, ControlSpec(
        description="multiplier of the durations; above 1 is slower",
        feature="time", unit="factor", identity=1, constraint=POSITIVE,
        typical_range=(0.6, 1.8),
    )]
# fmt: on


def _collect_control_specs() -> dict[str, ControlSpec]:
    annotations = get_type_hints(AllControls, include_extras=True)
    names = ["alpha", *Controls.__annotations__]
    return {name: replace(annotations[name].__metadata__[0], name=name) for name in names}


CONTROLS = _collect_control_specs()

# `speaker` is not a control, but it is passed and validated like one.
SPEAKER_SPEC = ControlSpec(
    name="speaker",
    description="index of the speaker whose pitch and energy statistics are used",
    feature="speaker",
    unit="id",
    identity=None,
    constraint=make_min_integer_constraint(0),
    typical_range=(0, 0),
    granularity="utterance",
    dtype="int64",
)


def filter_specified_controls(controls: Mapping[str, ControlValue]) -> dict[str, ControlValue]:
    """Return the entries of `controls` that are not None.

    Raises:
        TypeError: If a name is not in `CONTROLS`. The message suggests the most similar one.
    """
    for name in controls:
        if name not in CONTROLS:
            nearest = find_nearest_name(name, CONTROLS)
            raise TypeError(
                f"{name!r} is not a control; the nearest is {nearest!r}, of {', '.join(CONTROLS)}"
            )
    return {name: value for name, value in controls.items() if value is not None}


def validate_utterance_controls(controls: Mapping[str, ControlValue]) -> dict[str, ControlValue]:
    """Validate the controls of a single utterance whose number of phones is not known yet.

    Returns:
        The entries that are not None, each as a Python number or as a new 1-D array.

    Raises:
        TypeError: If a name is unknown or a value is not numeric.
        ValueError: If a value has an invalid shape or violates its control's constraint.
    """
    validated = {}
    for name, value in filter_specified_controls(controls).items():
        spec, values = CONTROLS[name], np.asarray(value)
        is_per_utterance = spec.granularity == "utterance"
        if values.size > 1 and (is_per_utterance or values.size != len(values)):
            expected = "one number" if is_per_utterance else "a number, or one for each phone"
            raise ValueError(f"{name} must be {expected}, got values of shape {values.shape}")
        # Any length is valid here, so the values are checked as a batch of single tokens.
        spec.validate(values.reshape(-1), values.size, 1)
        validated[name] = values.reshape(-1).copy() if values.ndim else values.item()
    return validated


def describe_controls() -> str:
    """Return a Google-style docstring section that lists every control."""
    lines = [
        f"    {name} (ControlValue): The {spec.description}. Unit: {spec.unit}."
        for name, spec in CONTROLS.items()
    ]
    return "\n".join(["Keyword Args:", *lines])
