"""Resolves a request's arguments, pauses and SSML to one set of per-token controls."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from paddle_predictor.config.controls import CONTROLS, ControlValue
from paddle_predictor.config.pauses import merge_fixed_durations
from paddle_predictor.prosody.timing.durations import apply_duration_controls
from paddle_predictor.synthesis import call_limits
from paddle_predictor.synthesis.pauses import TokenSequence, insert_pauses, resolve_pause_frames
from paddle_predictor.synthesis.ssml_controls import (
    DurationConstraint,
    SsmlControls,
    compute_element_frames,
    compute_ssml_controls,
)
from paddle_predictor.text.ssml import SsmlDocument
from paddle_predictor.text.tokenized_text import TokenizedText
import paddle

if TYPE_CHECKING:
    from paddle_predictor.synthesis.metadata import ModelMetadata


@dataclass(frozen=True)
class TokenControls:
    """The M tokens to synthesize for one text, including inserted ones, and their controls.

    Attributes:
        phone_ids: The phone id of each token, (M,).
        tone_ids: The tone id of each token, (M,), or None if the frontend returned no tones.
        source_indices: The index in the `TokenizedText`, or `INSERTED_PAUSE` or `CONTEXT_TOKEN`, (M,).
        is_fixed_pause: Whether a pause or a break determines the token's duration, (M,).
        call_bounds: The index of the first token of each model call, followed by M.
        controls: The controls that the request needs, each a number or (M,).
        duration_constraints: The constraints that `apply_predictions` has yet to convert to `exact_frames`,
            each after those nested in it.
    """

    phone_ids: np.ndarray
    tone_ids: np.ndarray | None
    source_indices: np.ndarray
    is_fixed_pause: np.ndarray
    call_bounds: list[int]
    controls: Mapping[str, ControlValue]
    duration_constraints: tuple[DurationConstraint, ...] = ()

    @property
    def call_count(self) -> int:
        """The number of model calls."""
        return len(self.call_bounds) - 1

    @property
    def needs_pitch_prediction(self) -> bool:
        """Whether `pitch_range` needs the mean pitch over several model calls."""
        return "pitch_range" in self.controls and self.call_count > 1

    def get_call_slice(self, call_index: int) -> slice:
        """Return the range of the tokens of one model call."""
        return slice(self.call_bounds[call_index], self.call_bounds[call_index + 1])

    def select_controls(self, token_slice: slice) -> dict[str, ControlValue]:
        """Return the controls of the T tokens in `token_slice`, each a number or (T,)."""
        return {
            name: value[token_slice] if np.ndim(value) else value for name, value in self.controls.items()
        }

    def list_calls_to_predict(self) -> list[int]:
        """Return the indices of the model calls whose predictions `apply_predictions` needs."""
        if self.needs_pitch_prediction:
            return list(range(self.call_count))
        if not self.duration_constraints:
            return []
        is_constrained = np.zeros(len(self.phone_ids), bool)
        for constraint in self.duration_constraints:
            is_constrained[constraint.token_slice] = True
        return [index for index in range(self.call_count) if is_constrained[self.get_call_slice(index)].any()]


def resolve_controls(
    tokenized: TokenizedText,
    controls: Mapping[str, ControlValue],
    pause: Mapping[str, float] | None,
    metadata: ModelMetadata,
    speaker_id: int | None = None,
) -> TokenControls:
    """Combine the caller's controls and pauses with the text's SSML, and check the limits per model call.

    Args:
        tokenized: The text, with N tokens.
        controls: Validated controls, each a number or (N,).
        pause: The seconds for each phone, each punctuation character or "paragraph".
        metadata: The model's phones, frame rate and statistics.
        speaker_id: The speaker whose mean pitch is the reference for SSML pitch values in Hz.

    Returns:
        The tokens and their controls. If `list_calls_to_predict()` is not empty, they must go through
        `apply_predictions` before synthesis.

    Raises:
        ValueError: If a control, pause or SSML element cannot be applied, or a limit is exceeded.
    """
    metadata.check_controls(controls)
    document = tokenized.document or SsmlDocument("")
    if tokenized.char_spans is None and (document.breaks or document.prosody_elements or document.marks):
        raise ValueError(
            "cannot apply <break>, <prosody>, <emphasis> or <mark>: the frontend's phones could not be "
            "aligned to this text"
        )
    element_frames = compute_element_frames(document, metadata)
    break_frames = {element.offset: element_frames[element.offset] for element in document.breaks}
    tokens = insert_pauses(tokenized, resolve_pause_frames(pause, metadata), break_frames, metadata)
    token_count, call_bounds = len(tokens.phone_ids), tokens.compute_call_bounds(tokenized.call_count)

    resolved = {
        name: _expand_to_tokens(name, value, tokens, len(tokenized.phone_ids))
        for name, value in controls.items()
    }
    is_fixed_pause = tokens.fixed_frames >= 0
    if is_fixed_pause.any():
        requested_frames = np.where(tokens.source_indices < 0, -1, resolved.get("exact_frames", -1))
        resolved["exact_frames"] = merge_fixed_durations(tokens.fixed_frames, requested_frames)
    constraints: list[DurationConstraint] = []
    if document.breaks or document.prosody_elements:
        ssml = compute_ssml_controls(document, tokens.char_spans, element_frames, metadata, speaker_id)
        resolved = _merge_ssml_controls(resolved, ssml)
        metadata.check_controls(resolved)
        constraints += ssml.duration_constraints
        added_frames = _estimate_added_frames(tokens, list(break_frames), resolved, ssml)
        call_limits.check_ssml_limits(added_frames, call_bounds, len(tokenized.phone_ids))
    if tokenized.call_count > 1 and (total_frames := resolved.pop("total_frames", 0)):
        constraints.append(_make_total_constraint(token_count, total_frames))

    token_controls = TokenControls(
        phone_ids=tokens.phone_ids,
        tone_ids=None if tokenized.tone_ids is None else tokens.tone_ids,
        source_indices=tokens.source_indices,
        is_fixed_pause=is_fixed_pause,
        call_bounds=call_bounds.tolist(),
        controls=resolved,
        duration_constraints=tuple(constraints),
    )
    _check_call_limits(token_controls)
    return token_controls


def apply_predictions(
    token_controls: TokenControls,
    durations: np.ndarray,
    pitch: np.ndarray,
    metadata: ModelMetadata,
    speaker_id: int | None = None,
) -> TokenControls:
    """Replace the controls that span several model calls or a part of one by per-token controls.

    Duration constraints become `exact_frames`, and `pitch_range` about the mean of the whole text becomes
    `pitch_shift`. The controls `durations`, `pitch` and `pitch_hz` take precedence over the predictions.

    Args:
        token_controls: The result of `resolve_controls`.
        durations: The predicted frames, (M,). Only those of `list_calls_to_predict()` are read.
        pitch: The predicted pitch as z-scores, (M,). It is read only if `needs_pitch_prediction`.
        metadata: The model's pitch statistics.
        speaker_id: The speaker whose statistics apply.

    Returns:
        Controls for which `list_calls_to_predict()` is empty.

    Raises:
        ValueError: If a duration constraint cannot be met, or a model call would have too many frames.
    """
    controls = dict(token_controls.controls)
    if token_controls.duration_constraints:
        controls["exact_frames"] = _solve_constraints(token_controls, controls.get("durations", durations))
    if token_controls.needs_pitch_prediction:
        if "pitch_hz" in controls:
            if (controls["pitch_hz"] <= 0).any():
                raise ValueError(f"pitch_hz must be above 0, got {controls['pitch_hz'].min()}")
            log_hz = np.log(controls["pitch_hz"])
        else:
            mean, std = metadata.get_pitch_mean_std(speaker_id)
            log_hz = np.asarray(controls.get("pitch", pitch), "float64") * std + mean
        semitones_from_mean = (log_hz - log_hz.mean()) * 12 / math.log(2)
        range_shift = semitones_from_mean * (controls.pop("pitch_range") - 1)
        controls["pitch_shift"] = controls.get("pitch_shift", 0) + range_shift
    result = replace(token_controls, controls=controls, duration_constraints=())
    # A constraint over several calls may have given one of them more frames than was estimated.
    _check_call_limits(result)
    return result


def list_required_controls(token_controls: TokenControls) -> set[str]:
    """Return the names of the controls that inference passes to the model after `apply_predictions`."""
    names = set(token_controls.controls)
    if token_controls.duration_constraints:
        names.add("exact_frames")
    if token_controls.needs_pitch_prediction:
        names = names - {"pitch_range"} | {"pitch_shift"}
    return names


def _expand_to_tokens(
    name: str, value: ControlValue, tokens: TokenSequence, phone_count: int
) -> ControlValue:
    """Return a control as a number or (M,). An inserted token takes the value of the preceding token."""
    values = np.reshape(value, -1)
    if len(values) == 1 and CONTROLS[name].identity is not None:
        return values.item()
    if len(values) != phone_count:
        raise ValueError(
            f"{name} must be a number, or one for each of the text's {phone_count} phones, got {len(values)}"
        )
    return values[np.maximum.accumulate(tokens.source_indices).clip(0)]


def _merge_ssml_controls(controls: Mapping[str, ControlValue], ssml: SsmlControls) -> dict[str, ControlValue]:
    """Combine `controls` with those of SSML that have an effect, since each needs an input in an export."""
    merged = dict(controls)
    if (ssml.alpha != 1).any():
        merged["alpha"] = controls.get("alpha", 1) * ssml.alpha
    if ssml.pitch_shift.any():
        merged["pitch_shift"] = controls.get("pitch_shift", 0) + ssml.pitch_shift
    if (ssml.energy_scale != 1).any():
        merged["energy_scale"] = controls.get("energy_scale", 1) * ssml.energy_scale
    return merged


def _estimate_added_frames(
    tokens: TokenSequence, break_offsets: list[int], controls: Mapping[str, ControlValue], ssml: SsmlControls
) -> np.ndarray:
    """Return the frames (M,) of breaks and `duration` elements, and those that a slower rate adds."""
    is_timed = np.isin(tokens.char_spans[:, 0], break_offsets)
    for constraint in ssml.duration_constraints:
        is_timed[constraint.token_slice] = True
    frames = call_limits.estimate_frames(len(is_timed), controls, ssml.duration_constraints)
    return np.where(is_timed, frames, call_limits.TYPICAL_FRAMES_PER_TOKEN * np.maximum(ssml.alpha - 1, 0))


def _make_total_constraint(token_count: int, total_frames: int) -> DurationConstraint:
    return DurationConstraint(slice(0, token_count), total_frames, f"the text (total_frames={total_frames})")


def _check_call_limits(token_controls: TokenControls) -> None:
    token_count, constraints = len(token_controls.phone_ids), list(token_controls.duration_constraints)
    if total_frames := token_controls.controls.get("total_frames"):
        constraints.append(_make_total_constraint(token_count, total_frames))
    frames = call_limits.estimate_frames(token_count, token_controls.controls, constraints)
    call_limits.check_call_limits(frames, token_controls.call_bounds)


def _solve_constraints(token_controls: TokenControls, durations: np.ndarray) -> np.ndarray:
    """Return `exact_frames` (M,) that scale `durations` (M,) to meet every duration constraint."""
    exact_frames = np.full(len(durations), token_controls.controls.get("exact_frames", -1), "int64")
    for token_slice, frames, description in token_controls.duration_constraints:
        controls = {**token_controls.select_controls(token_slice), "exact_frames": exact_frames[token_slice]}
        batch_controls = {name: value[None] if np.ndim(value) else value for name, value in controls.items()}
        batch_controls["total_frames"] = frames
        try:
            batch = paddle.to_tensor(durations[None, token_slice], place=paddle.CPUPlace())
            exact_frames[token_slice] = apply_duration_controls(batch, None, batch_controls).numpy()[0]
        except ValueError as error:
            raise ValueError(f"{description} cannot last {frames:,} frames: {error}") from None
    return exact_frames
