"""Apply controls to one inference call of a PaddleSpeech model, in dygraph or while it is being exported.

PaddleSpeech's own code runs the call, on a shallow copy of the model in which wrappers replace the layers
that consume durations, pitch and energy. The model itself is not modified, so training is unaffected and
concurrent calls share no controls.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import to_tensor
from paddle_predictor._utils.tracing import convert_with_dy2static, disable_dy2static
from paddle_predictor.config.controls import CONTROLS, ControlValue
from paddle_predictor.config.pauses import merge_fixed_durations
from paddle_predictor.prosody.limits import enforce_frame_limits
from paddle_predictor.prosody.timing.durations import apply_duration_controls
from paddle_predictor.prosody.timing.rounding import RoundingResidual
from paddle_predictor.prosody.variances.contour import VarianceContour
from paddle_predictor.prosody.variances.controls import apply_variance_controls
from paddle_predictor.synthesis.calls import InferenceCall
from paddle_predictor.synthesis.copies import clone_layer, copy_with_overrides
from paddle_predictor.synthesis.metadata import ModelMetadata
from paddle_predictor.synthesis.models import get_acoustic_model, get_generator
from paddle_predictor.synthesis.paddlespeech_api import find_class_name
from paddle_predictor.synthesis.pauses import compute_phone_pause_frames
import paddle
from paddle import Tensor
from paddle.nn import Layer

# The encoder's outputs from a prediction pass, by the encoder's arguments.
EncoderCache = dict[str, Any]

_INFERENCE_ATTRIBUTE = "paddle_predictor_controlled_inference"

# Paddle's `exp` never returns 0. Its product with this factor underflows, so VITS can assign 0 frames.
_VITS_UNDERFLOW_ALPHA = 2.0**-30


class AppliedProsody(NamedTuple):
    """The prosody that a model used after the controls.

    Attributes:
        durations: The frames of each token, int64 (1, T).
        pitch: The embedded z-scores (1, T, 1), or None if the model predicts no pitch.
        energy: The embedded z-scores (1, T, 1), or None if the model predicts no energy.
    """

    durations: Tensor
    pitch: Tensor | None
    energy: Tensor | None


class NoFramesError(ValueError):
    """Every duration is 0, which PaddleSpeech's decoders do not accept."""

    def __init__(self, prosody: AppliedProsody) -> None:
        super().__init__("every phone of the model call has 0 frames; at least one needs 1 or more")
        self.prosody = prosody


class _StopBeforeDecoder(Exception):
    """Ends a prediction pass once the durations are known."""


@dataclass(frozen=True)
class ControlledInference:
    """The controls for one inference call, and their context.

    Attributes:
        controls: Each is a number or has the shape (T,).
        metadata: The model's metadata.
        owner: The controller that intercepted the call, so that it does not intercept nested calls again.
        speaker: The speaker whose statistics to use. The default is the call's own speaker id.
        residual: The rounding residual of the text's earlier calls, which this call updates.
        is_fixed_pause: (T,), true on the pause tokens that have a fixed duration.
        encoder_cache: `predict` stores the encoder's output here, and `run` reuses it.
    """

    controls: Mapping[str, ControlValue]
    metadata: ModelMetadata
    owner: object = None
    speaker: ControlValue | None = None
    residual: RoundingResidual | None = None
    is_fixed_pause: np.ndarray | None = None
    encoder_cache: EncoderCache | None = None

    def run(self, call: InferenceCall) -> tuple[Any, AppliedProsody]:
        """Make `call` with the controls, and return its result and the prosody that the model used.

        Raises:
            NoFramesError: If every duration is 0.
            ValueError: If the method bypasses the layers through which the controls apply.
        """
        wrappers = _LayerWrappers(self, call, stop_before_decoder=False)
        result = wrappers.invoke()
        reports_durations = isinstance(result, dict) and "duration" in result
        if wrappers.durations is None and call.is_teacher_forced and reports_durations:
            # Teacher-forced VITS does not call its duration predictor.
            wrappers.durations = result["duration"].astype("int64").reshape([1, -1])
        prosody = wrappers.get_prosody()
        if reports_durations:
            # JETS reports the regulator's input, which is from before the controls.
            result["duration"] = prosody.durations[0].astype(result["duration"].dtype)
        return result, prosody

    def predict(self, call: InferenceCall) -> AppliedProsody:
        """Run `call` up to the decoder, without gradients, and return its prosody."""
        wrappers = _LayerWrappers(self, call, stop_before_decoder=True)
        try:
            with paddle.no_grad():
                wrappers.invoke()
        except _StopBeforeDecoder:
            pass
        return wrappers.get_prosody()


def find_controlled_inference(layer: Layer) -> ControlledInference | None:
    """Return the `ControlledInference` that made `layer` as its private copy, or None for any other layer."""
    return vars(layer).get(_INFERENCE_ATTRIBUTE)


def add_phone_pauses(
    controls: Mapping[str, ControlValue],
    pause_frames: Mapping[str, int],
    phone_ids: Tensor,
    metadata: ModelMetadata,
) -> dict[str, ControlValue]:
    """Return `controls` with pauses as `exact_frames`, for phone ids that have no text, as in a graph.

    Args:
        controls: Each is a number or has the shape (T,).
        pause_frames: The fixed duration of every occurrence of a phone, by the phone's name.
        phone_ids: (T,).
        metadata: The model's metadata.
    """
    if not pause_frames:
        return dict(controls)
    fixed_frames = compute_phone_pause_frames(phone_ids.astype("int64"), pause_frames, metadata).unsqueeze(0)
    if "exact_frames" in controls:
        specified = _add_batch_axis(controls["exact_frames"])
        fixed_frames = merge_fixed_durations(
            fixed_frames, validation.validate_control(CONTROLS["exact_frames"], specified, fixed_frames)
        )
    return {**controls, "exact_frames": fixed_frames.squeeze(0)}


def _add_batch_axis(value: ControlValue) -> ControlValue:
    return value[None] if getattr(value, "ndim", 0) else value


class _LayerWrappers:
    """The wrappers that replace a model's layers during one call, and the prosody that they record."""

    def __init__(
        self, inference: ControlledInference, call: InferenceCall, stop_before_decoder: bool
    ) -> None:
        self.durations: Tensor | None = None
        self._variances: dict[str, Tensor] = {}
        self._inference = inference
        self._call = call
        self._stop_before_decoder = stop_before_decoder
        self._controls = {name: _add_batch_axis(value) for name, value in inference.controls.items()}
        self._layer = call.layer if paddle.in_dynamic_mode() else clone_layer(call.layer)
        self._model = get_acoustic_model(self._layer)
        self._generator = get_generator(self._model)

    def invoke(self) -> Any:
        """Make the call on a copy of the layer that contains the wrappers, and return its result."""
        controlled = self._copy_model()
        if find_class_name(self._layer, ["StyleFastSpeech2Inference"]):
            controlled = self._restrict_to_second_pass(controlled)
        if self._layer is not self._model:
            controlled = self._make_marked_copy(self._layer, acoustic_model=controlled)
        return self._call.invoke(controlled)

    def get_prosody(self) -> AppliedProsody:
        if self.durations is None:
            raise ValueError(
                f"cannot apply controls to {self._call.qualified_name}: it did not call the model's "
                "length_regulator or duration_predictor in dynamic mode"
            )
        return AppliedProsody(self.durations, self._variances.get("pitch"), self._variances.get("energy"))

    def _make_marked_copy(self, layer: Layer, **overrides: object) -> Layer:
        return copy_with_overrides(layer, **overrides, **{_INFERENCE_ATTRIBUTE: self._inference})

    def _copy_model(self) -> Layer:
        model_type, cache = self._inference.metadata.model_type, self._inference.encoder_cache
        overrides: dict[str, object]
        if model_type == "VITS":
            overrides = {"inference": self._infer_vits}
        elif model_type == "JETS":
            overrides = {"length_regulator": self._upsample_jets}
        else:
            overrides = {"length_regulator": self._regulate_length}
        if self._inference.metadata.supports_feature("pitch"):
            overrides.update(pitch_embed=self._embed_pitch, energy_embed=self._embed_energy)
        if cache is not None and model_type != "VITS":
            overrides["encoder"] = copy_with_overrides(
                self._generator.encoder, forward=partial(self._encode_with_cache, cache)
            )
        if self._generator is not self._model:
            overrides = {"generator": copy_with_overrides(self._generator, **overrides)}
        return self._make_marked_copy(self._model, **overrides)

    def _restrict_to_second_pass(self, controlled: Layer) -> Layer:
        """Return a model that applies the controls only when it is teacher-forced.

        `StyleFastSpeech2Inference` calls its model once to predict, and then with the edited predictions.
        """
        uncontrolled = self._make_marked_copy(self._model)

        @disable_dy2static
        def inference(*args: Any, **kwargs: Any) -> Any:
            model = controlled if kwargs.get("use_teacher_forcing") else uncontrolled
            return convert_with_dy2static(model.inference)(*args, **kwargs)

        return copy_with_overrides(controlled, inference=inference)

    def _encode_with_cache(self, cache: EncoderCache, *args: Any, **kwargs: Any) -> Any:
        # The encoder is most of the cost of a prediction pass.
        key = repr([np.asarray(value).tolist() for value in (*args, *kwargs.values())])
        if key in cache and not self._stop_before_decoder:
            return cache.pop(key)
        encoded = self._generator.encoder.forward(*args, **kwargs)
        if self._stop_before_decoder:
            cache[key] = encoded
        return encoded

    @disable_dy2static
    def _embed_pitch(self, pitch: Tensor) -> Tensor:
        return convert_with_dy2static(self._generator.pitch_embed)(self._adjust_variance("pitch", pitch))

    @disable_dy2static
    def _embed_energy(self, energy: Tensor) -> Tensor:
        return convert_with_dy2static(self._generator.energy_embed)(self._adjust_variance("energy", energy))

    @disable_dy2static
    def _regulate_length(self, xs: Tensor, ds: Tensor, alpha: Any = 1.0, *args: Any, **kwargs: Any) -> Tensor:
        """Replace the regulator of FastSpeech2 or SpeedySpeech, which rounds after `alpha` or truncates."""
        if validation.is_tensor(alpha) or alpha != 1:
            ds = (ds.astype("float32") * alpha).round()
        durations = self._adjust_durations(ds.astype("int64"))
        return convert_with_dy2static(self._generator.length_regulator)(xs, durations, 1.0, *args, **kwargs)

    @disable_dy2static
    def _upsample_jets(self, hs: Tensor, ds: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Replace the Gaussian upsampling of JETS."""
        durations = self._adjust_durations(ds.astype("int64"))
        upsample, is_fixed_pause = self._generator.length_regulator, self._inference.is_fixed_pause
        if is_fixed_pause is None or not is_fixed_pause.any():
            return convert_with_dy2static(upsample)(hs, durations.astype("float32"), *args, **kwargs)
        # Frames are blended by their distance to each token's center, so the phones beside a long pause
        # would sound through half of it. Splitting the pause into tokens of one frame keeps it silent.
        frames = durations.numpy()[0]
        token_indices = np.repeat(np.arange(len(frames)), np.where(is_fixed_pause, frames, 1))
        split_frames = np.where(is_fixed_pause, 1, frames)[None, token_indices].astype("float32")
        return upsample(paddle.gather(hs, to_tensor(token_indices, hs), 1), to_tensor(split_frames, hs))

    @disable_dy2static
    def _infer_vits(self, *args: Any, alpha: Any = 1.0, **kwargs: Any) -> Any:
        """Replace the inference of VITS, which has no regulator and uses `ceil(exp(log_frames) * alpha)`."""

        @disable_dy2static
        def predict_log_frames(*args: Any, **kwargs: Any) -> Tensor:
            log_frames = convert_with_dy2static(self._generator.duration_predictor)(*args, **kwargs)
            durations = self._adjust_durations((log_frames.exp() * alpha).ceil().squeeze(1).astype("int64"))
            # Half a frame less rounds up to the duration despite the rounding error of the logarithm.
            before_ceiling = paddle.nn.functional.relu(durations.astype("float32") - 0.5)
            return (before_ceiling / _VITS_UNDERFLOW_ALPHA).log().unsqueeze(1)

        generator = copy_with_overrides(self._generator, duration_predictor=predict_log_frames)
        return convert_with_dy2static(generator.inference)(*args, alpha=_VITS_UNDERFLOW_ALPHA, **kwargs)

    def _adjust_variance(self, feature: str, predicted: Tensor) -> Tensor:
        """Apply the controls of "pitch" or "energy" to z-scores (1, 1, T), and record the result."""
        speaker = self._inference.speaker
        contour = VarianceContour(
            feature,
            predicted.transpose([0, 2, 1]),
            statistics=self._inference.metadata.statistics.get(feature),
            speaker=self._call.speaker_id if speaker is None else speaker,
        )
        self._variances[feature] = apply_variance_controls(contour, self._controls)
        return self._variances[feature].transpose([0, 2, 1])

    def _adjust_durations(self, durations: Tensor) -> Tensor:
        """Apply the duration controls to int64 frames (1, T), and record the result."""
        controls = self._controls
        if "durations" in controls:
            replacement = validation.as_tensor("durations", controls["durations"], durations)
            durations = validation.validate_per_token("durations", replacement, durations)
        adjusted = apply_duration_controls(durations, None, controls, self._inference.residual)
        self.durations = enforce_frame_limits(adjusted, durations, None, controls)
        if self._stop_before_decoder:
            raise _StopBeforeDecoder
        if not validation.has_frames(self.durations):
            raise NoFramesError(self.get_prosody())
        return self.durations
