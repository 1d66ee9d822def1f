"""The synthesis of one text, one model call at a time. `Synthesizer`, `control` and `run` all use it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from paddle_predictor.config.controls import ControlValue
from paddle_predictor.prosody.timing.rounding import RoundingResidual
from paddle_predictor.synthesis.backends import AcousticBackend, InferenceRequest
from paddle_predictor.synthesis.metadata import ModelMetadata
from paddle_predictor.synthesis.pauses import CONTEXT_TOKEN
from paddle_predictor.synthesis.token_controls import (
    TokenControls,
    apply_predictions,
    list_required_controls,
    resolve_controls,
)
from paddle_predictor.text.timestamps import CallDurations, Times, compute_timestamps
from paddle_predictor.text.tokenized_text import TokenizedText


class ControlOptions(NamedTuple):
    """The controls that a user requests for a text.

    Attributes:
        controls: Each is a number, or one value for each of the text's phones.
        pause: Seconds by punctuation character, phone name or "paragraph".
    """

    controls: Mapping[str, ControlValue]
    pause: Mapping[str, float]


@dataclass(eq=False)
class Timeline:
    """The durations of the calls of a text that have been synthesized so far.

    Attributes:
        tokenized: The text.
        metadata: The model's metadata.
        utt_id: The text's name in `Times`.
        speed: The factor by which the finished waveform will be sped up, as PaddleSpeech's server does.
        calls: The durations by call index.
    """

    tokenized: TokenizedText
    metadata: ModelMetadata
    utt_id: str | None = None
    speed: float = 1.0
    calls: dict[int, CallDurations] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        """Whether every call of the text has been synthesized."""
        return len(self.calls) == self.tokenized.call_count

    def compute_times(self) -> Times:
        """Return the timestamps so far, in seconds from the start of the concatenated waveform."""
        # A copy, because another thread may be adding a call.
        calls = self.calls.copy()
        return self._compute_timestamps([calls[index] for index in sorted(calls)], start_frame=0)

    def compute_call_times(self, call_index: int, start_frame: int) -> Times:
        """Return the timestamps of one call that starts at `start_frame` of the concatenated output."""
        return self._compute_timestamps([self.calls[call_index]], start_frame)

    def _compute_timestamps(self, calls: list[CallDurations], start_frame: int) -> Times:
        metadata = self.metadata
        return compute_timestamps(
            self.tokenized,
            self.utt_id,
            calls,
            metadata.phones,
            metadata.sample_rate * self.speed,
            metadata.hop_length,
            start_frame,
        )


class SynthesisSession:
    """Resolves the controls of one text, and runs its model calls in any order.

    A session is not thread-safe.

    Args:
        timeline: The text and model. The session records each call's durations in it.
        options: The controls.
        speaker_id: The speaker whose pitch statistics apply, if the model has several.

    Raises:
        ValueError: If a control is not supported, or a call would exceed a limit.
    """

    def __init__(self, timeline: Timeline, options: ControlOptions, speaker_id: int | None = None) -> None:
        self.timeline = timeline
        self._speaker_id = speaker_id
        self._residual = RoundingResidual()
        self.set_options(options)

    def set_options(self, options: ControlOptions) -> None:
        """Resolve `options` for the calls that have not been synthesized yet."""
        metadata = self.timeline.metadata
        self._token_controls = resolve_controls(
            self.timeline.tokenized, options.controls, options.pause, metadata, self._speaker_id
        )
        self._has_predictions = False

    def check_backend(self, backend: AcousticBackend) -> None:
        """Raise ValueError if `backend` cannot take a control that this text needs."""
        backend.check_controls(list_required_controls(self._token_controls))

    def synthesize_call(self, call_index: int, backend: AcousticBackend) -> Any:
        """Run the model on the call of this index, and return the backend's output."""
        if not self._has_predictions:
            self._token_controls = self._run_prediction_pass(backend)
            self._has_predictions = True
        request = self._make_request(call_index)
        output, durations = backend.infer(request, self._residual)
        source_indices = self._token_controls.source_indices[self._token_controls.get_call_slice(call_index)]
        is_audible = source_indices != CONTEXT_TOKEN
        self.timeline.calls[call_index] = CallDurations(
            request.phone_ids[is_audible], durations[is_audible], source_indices[is_audible]
        )
        return output

    def _run_prediction_pass(self, backend: AcousticBackend) -> TokenControls:
        """Return the controls with totals and the mean pitch resolved, both of which span several calls."""
        token_controls = self._token_controls
        call_indices = token_controls.list_calls_to_predict()
        if not call_indices:
            return token_controls
        token_count = len(token_controls.phone_ids)
        durations, pitch = np.zeros(token_count, "int64"), np.zeros(token_count)
        for call_index in call_indices:
            tokens = token_controls.get_call_slice(call_index)
            prediction = backend.predict_prosody(self._make_request(call_index))
            durations[tokens] = prediction.durations
            if prediction.pitch is not None:
                pitch[tokens] = prediction.pitch
        return apply_predictions(token_controls, durations, pitch, self.timeline.metadata, self._speaker_id)

    def _make_request(self, call_index: int) -> InferenceRequest:
        token_controls = self._token_controls
        tokens = token_controls.get_call_slice(call_index)
        return InferenceRequest(
            phone_ids=token_controls.phone_ids[tokens],
            tone_ids=None if token_controls.tone_ids is None else token_controls.tone_ids[tokens],
            controls=token_controls.select_controls(tokens),
            is_fixed_pause=token_controls.is_fixed_pause[tokens],
            is_inserted=token_controls.source_indices[tokens] < 0,
        )
