"""The infer stage: phone ids and controls to acoustic output, on a dygraph model or an exported one."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from paddle_predictor.config.controls import CONTROLS, ControlValue
from paddle_predictor.export.runtime import ExportedModel
from paddle_predictor.prosody.timing.rounding import RoundingResidual
from paddle_predictor.synthesis.calls import InferenceCall
from paddle_predictor.synthesis.controlled_inference import (
    AppliedProsody,
    ControlledInference,
    EncoderCache,
)
from paddle_predictor.synthesis.metadata import ModelMetadata
from paddle_predictor.synthesis.model_lock import ModelLock
import paddle


class InferenceRequest(NamedTuple):
    """The T tokens of one model call and their controls.

    Attributes:
        phone_ids: (T,).
        tone_ids: (T,), or None if the frontend returned none.
        controls: Each is a number or has the shape (T,).
        is_fixed_pause: (T,), true on the pause tokens that have a fixed duration.
        is_inserted: (T,), true on the tokens that the frontend did not return.
    """

    phone_ids: np.ndarray
    tone_ids: np.ndarray | None
    controls: Mapping[str, ControlValue]
    is_fixed_pause: np.ndarray
    is_inserted: np.ndarray


class ProsodyPrediction(NamedTuple):
    """The `durations` (T,) in frames and the `pitch` (T,) in z-scores, or None if the model has no pitch."""

    durations: np.ndarray
    pitch: np.ndarray | None


class InferenceResult(NamedTuple):
    """The model's `output` for one call, and the `durations` (T,) in frames that it used."""

    output: Any
    durations: np.ndarray


class AcousticBackend(Protocol):
    """Runs an acoustic model on the calls of one text."""

    def check_controls(self, names: Collection[str]) -> None:
        """Raise ValueError if the model cannot take one of the controls of these names."""

    def predict_prosody(self, request: InferenceRequest) -> ProsodyPrediction:
        """Return the model's predictions, after only the controls that replace a prediction."""

    def infer(self, request: InferenceRequest, residual: RoundingResidual) -> InferenceResult:
        """Run the model with all controls, and update the text's rounding `residual`."""


def _select_replacement_controls(controls: Mapping[str, ControlValue]) -> dict[str, ControlValue]:
    return {name: value for name, value in controls.items() if CONTROLS[name].identity is None}


@dataclass(frozen=True)
class DygraphBackend:
    """An `AcousticBackend` for a PaddleSpeech model in dygraph.

    Attributes:
        call: The call to make. Its phone and tone ids are replaced by those of each request.
        metadata: The model's metadata.
        lock: Serializes inference on the model.
        encoder_cache: Shared by the calls of one text, so that a prediction pass encodes nothing twice.
        owner: The controller that intercepted `call`, if any. The call's own ids are then the request's,
            or the caller's edit of them, and `infer` keeps them.
    """

    call: InferenceCall
    metadata: ModelMetadata
    lock: ModelLock
    encoder_cache: EncoderCache
    owner: object = None

    def check_controls(self, names: Collection[str]) -> None:
        self.metadata.check_controls(names)

    def predict_prosody(self, request: InferenceRequest) -> ProsodyPrediction:
        inference = ControlledInference(
            _select_replacement_controls(request.controls),
            self.metadata,
            self.owner,
            encoder_cache=self._get_usable_cache(),
        )
        with self.lock:
            prosody = inference.predict(self.call.with_tokens(request.phone_ids, request.tone_ids))
        pitch = None if prosody.pitch is None else prosody.pitch.numpy().reshape(-1)
        return ProsodyPrediction(self._get_durations(prosody, request), pitch)

    def infer(self, request: InferenceRequest, residual: RoundingResidual) -> InferenceResult:
        inference = ControlledInference(
            request.controls,
            self.metadata,
            self.owner,
            residual=residual,
            is_fixed_pause=request.is_fixed_pause,
            encoder_cache=self._get_usable_cache() or None,
        )
        call = self._make_call(request)
        with self.lock:
            output, prosody = inference.run(call)
        return InferenceResult(output, self._get_durations(prosody, request))

    def _make_call(self, request: InferenceRequest) -> InferenceCall:
        if self.owner is None:
            return self.call.with_tokens(request.phone_ids, request.tone_ids)
        if not request.is_inserted.any():
            return self.call
        phone_ids, tone_ids = request.phone_ids.copy(), request.tone_ids
        phone_ids[~request.is_inserted] = self.call.phone_ids.numpy()
        if tone_ids is not None and self.call.tone_ids is not None:
            tone_ids = tone_ids.copy()
            tone_ids[~request.is_inserted] = self.call.tone_ids.numpy()
        return self.call.with_tokens(phone_ids, tone_ids)

    def _get_usable_cache(self) -> EncoderCache | None:
        # A cached encoding has no gradient, so it serves only a caller who has disabled gradients.
        return None if paddle.is_grad_enabled() else self.encoder_cache

    def _get_durations(self, prosody: AppliedProsody, request: InferenceRequest) -> np.ndarray:
        durations = prosody.durations.numpy().reshape(-1)
        if len(durations) != len(request.phone_ids):
            raise ValueError(
                f"cannot apply controls to {self.call.qualified_name}: it predicted {len(durations)} "
                f"durations for {len(request.phone_ids)} phone ids"
            )
        return durations


@dataclass(frozen=True)
class ExportedBackend:
    """An `AcousticBackend` for a graph of `export-fastspeech2`. Its output is the mel (L, n_mels).

    Attributes:
        model: The graph.
        prosody_model: A graph with the outputs `durations` and `pitch`: the export's companion graph, which
            stops before the decoder, or else `model` itself.
        speaker_inputs: The graph's input `spk_id` or `spk_emb`, if it has one.
        is_single_call: Whether the text has one call, so that no rounding residual is carried.
    """

    model: ExportedModel
    prosody_model: ExportedModel
    speaker_inputs: Mapping[str, np.ndarray]
    is_single_call: bool

    def check_controls(self, names: Collection[str]) -> None:
        missing = [name for name in CONTROLS if name in names and name not in self.model.inputs]
        if not missing:
            return
        required = [name for name in CONTROLS if name in missing or name in self.model.inputs]
        flag = "--controls " + ",".join([name for name in required if name != "alpha"] or ["alpha"])
        constants = [name for name in missing if name in self.model.metadata["constants"]]
        raise ValueError(
            f"this request needs the graph input {', '.join(missing)}: export the model again with {flag}"
            + (f" and without --set for {', '.join(constants)}" if constants else "")
        )

    def predict_prosody(self, request: InferenceRequest) -> ProsodyPrediction:
        outputs = self._run(self.prosody_model, request, _select_replacement_controls(request.controls))
        return ProsodyPrediction(outputs["durations"], outputs["pitch"])

    def infer(self, request: InferenceRequest, residual: RoundingResidual) -> InferenceResult:
        controls = dict(request.controls)
        if not self.is_single_call and np.any(np.asarray(controls.get("alpha", 1)) != 1):
            controls["alpha"] = self._carry_residual(request, residual)
        outputs = self._run(self.model, request, controls)
        return InferenceResult(outputs["mel"], outputs["durations"])

    def _carry_residual(self, request: InferenceRequest, residual: RoundingResidual) -> np.ndarray:
        """Return the `alpha` (1,) or (T,) that dygraph uses after correcting it by the `residual`."""
        alpha = np.asarray(request.controls["alpha"], np.float32).reshape(1, -1)
        is_scaled = np.asarray(request.controls.get("exact_frames", -1)) < 0
        if not is_scaled.any():
            return alpha[0]
        frames = self.predict_prosody(request).durations * is_scaled
        return residual.adjust_alpha(alpha, frames[None])[0]

    def _run(
        self, graph: ExportedModel, request: InferenceRequest, controls: Mapping[str, ControlValue]
    ) -> dict[str, np.ndarray]:
        tone_inputs = {"tone_id": request.tone_ids} if "tone_id" in graph.inputs else {}
        outputs = graph(text=request.phone_ids, **tone_inputs, **self.speaker_inputs, **controls)
        # An output that has the name of an input is exported with this suffix.
        return {name.removesuffix("_out"): value for name, value in outputs.items()}
