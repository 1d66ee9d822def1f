"""What `control` and `paddle-predictor run` share: routing each model call to the session of its text."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from functools import wraps
from traceback import walk_stack
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import numpy as np

from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.config.controls import CONTROLS
from paddle_predictor.dropin.controllers import frontend_hooks
from paddle_predictor.dropin.controllers.text_context import (
    ActiveSession,
    PhoneIds,
    TextContext,
    lost_context_guard,
)
from paddle_predictor.dropin.patching import registry
from paddle_predictor.dropin.patching.patches import Function
from paddle_predictor.synthesis.backends import DygraphBackend
from paddle_predictor.synthesis.calls import InferenceCall
from paddle_predictor.synthesis.controlled_inference import (
    ControlledInference,
    add_phone_pauses,
    find_controlled_inference,
)
from paddle_predictor.synthesis.metadata import ModelFiles, ModelMetadata
from paddle_predictor.synthesis.model_lock import ModelLock
from paddle_predictor.synthesis.models import get_acoustic_model
from paddle_predictor.synthesis.pauses import resolve_pause_frames
from paddle_predictor.synthesis.session import ControlOptions, SynthesisSession, Timeline
from paddle_predictor.text.tokenized_text import is_punctuation
import paddle
from paddle.nn import Layer

logger = logging.getLogger(__name__)

_model_locks: WeakKeyDictionary[Layer, ModelLock] = WeakKeyDictionary()


class BaseController(ABC):
    """Wraps the inference methods of PaddleSpeech models so that they apply controls.

    Args:
        files: The model's files, as far as the user specified them.
        options: The controls for every text that has none of its own.
    """

    def __init__(self, files: ModelFiles, options: ControlOptions) -> None:
        frontend_hooks.install_frontend_hooks()
        self._files = files
        self._options = options
        self._metadata_by_model: WeakKeyDictionary[Layer, ModelMetadata] = WeakKeyDictionary()
        registry.state.active_controllers.add(self)

    def __deepcopy__(self, memo: object) -> BaseController:
        """Return this controller, so that a deep copy of a controlled model shares it."""
        return self

    @property
    def _is_active(self) -> bool:
        return self in registry.state.active_controllers

    def get_metadata(self, layer: Layer) -> ModelMetadata:
        """Return the metadata of a model or an `am_inference` wrapper.

        Raises:
            TypeError: If the model does not support controls.
            ValueError: If it does not support this controller's.
        """
        model = get_acoustic_model(layer)
        if model not in self._metadata_by_model:
            metadata = ModelMetadata.from_model(model, self._files, self._find_fallback_files())
            check_options(self._options, metadata)
            self._metadata_by_model.setdefault(model, metadata)
        return self._metadata_by_model[model]

    def log_saved_graph(self, path: str) -> None:
        """Log which controls the static graph at `path` contains, and which it lacks."""
        controls, pause = self._options
        included = [name if np.ndim(value) else f"{name}={value:g}" for name, value in controls.items()]
        missing = []
        for name, seconds in pause.items():
            if needs_text(name):
                missing.append(f"pause {name}={seconds:g}")
            else:
                included.append(f"pause {name}={seconds:g} at every {name}")
        logger.warning(
            "saved the graph %s.* with %s; its input is phone ids, so it lacks %s",
            path,
            ", ".join(included) or "no controls",
            ", ".join([*missing, "SSML"]),
        )

    def _wrap_inference_method(self, method: Function) -> Function:
        """Return an unbound `method` of a model or an `am_inference` wrapper with the controls applied."""

        @disable_dy2static
        @wraps(method)
        def infer(layer: Layer, *args: Any, **kwargs: Any) -> Any:
            call = InferenceCall(method, layer, args, kwargs)
            if not self._is_active or not self._should_intercept(layer):
                return call.invoke(layer)
            return self._synthesize(call) if paddle.in_dynamic_mode() else self._trace(call)

        vars(infer)[registry.CONTROLLER_ATTRIBUTE] = self
        return infer

    def _should_intercept(self, layer: Layer) -> bool:
        """Return False for a call that is nested in one that already has its controls."""
        outer = find_controlled_inference(layer)
        if outer is None:
            model = get_acoustic_model(layer)
            if layer is not model and registry.find_attached_controller(model):
                self._raise_controller_conflict()
            return True
        # An inference without an owner is that of a `Synthesizer`, which `control` does not affect.
        is_independent = outer.owner is None and self is not registry.state.global_controller
        if outer.owner is not self and not is_independent:
            self._raise_controller_conflict()
        return False

    def _synthesize(self, call: InferenceCall) -> Any:
        metadata, phone_ids = self.get_metadata(call.layer), call.phone_ids
        if isinstance(phone_ids, PhoneIds):
            context, call_index = phone_ids.context, phone_ids.call_index
            lost_context_guard.mark_synthesized(context)
            call = call.with_phone_ids(paddle.Tensor.detach(phone_ids))
        else:
            context, call_index = frontend_hooks.create_default_context(phone_ids), 0
        lock = _get_model_lock(get_acoustic_model(call.layer))
        with lock, frontend_hooks.add_utt_id_to_errors(context.text):
            active = self._get_session(context, call_index, call, metadata)
            backend = DygraphBackend(call, metadata, lock, active.encoder_cache, owner=self)
            output = self._synthesize_call(active.session, call_index, backend)
            context.text._timeline = active.session.timeline
        return output

    def _get_session(
        self, context: TextContext, call_index: int, call: InferenceCall, metadata: ModelMetadata
    ) -> ActiveSession:
        """Return the session that `call` continues, or start one."""
        text, call_options = context.text, self._get_call_options(call, context)
        options = text._options or call_options or self._options
        if call.is_teacher_forced:
            options = _remove_duration_controls(options, context)
        active = context.find_session(metadata, call_index)
        if active is None:
            timeline = Timeline(context.tokenized, metadata, text.utt_id, text._speed)
            speaker_id = None if call.speaker_id is None else int(np.asarray(call.speaker_id).flat[0])
            active = ActiveSession(SynthesisSession(timeline, options, speaker_id))
        elif call_options and not text._options:
            active.session.set_options(options)
        context.store_session(active)
        return active

    def _trace(self, call: InferenceCall) -> Any:
        """Build the controls into a static graph. That has no text, so only pauses by phone name apply."""
        metadata = self.get_metadata(call.layer)
        pause_frames = resolve_pause_frames(self._options.pause, metadata)
        phone_pauses = {name: frames for name, frames in pause_frames.items() if name in metadata.phones}
        controls = add_phone_pauses(self._options.controls, phone_pauses, call.phone_ids, metadata)
        with _get_model_lock(get_acoustic_model(call.layer)):
            output, _ = ControlledInference(controls, metadata, owner=self).run(call)
        return output

    @abstractmethod
    def _synthesize_call(self, session: SynthesisSession, call_index: int, backend: DygraphBackend) -> Any:
        """Run one call of `session`, publish its timestamps, and return the model's output."""

    @abstractmethod
    def _get_call_options(self, call: InferenceCall, context: TextContext) -> ControlOptions | None:
        """Return the options that replace the controller's from this call to the end of its text, if any."""

    @abstractmethod
    def _raise_controller_conflict(self) -> NoReturn:
        """Raise the error for a call to which another controller applies too."""

    def _find_fallback_files(self) -> ModelFiles:
        """Return the files to use where neither the user nor the model specifies them."""
        return ModelFiles()


def check_options(options: ControlOptions, metadata: ModelMetadata) -> None:
    """Raise ValueError or TypeError unless the model supports the controls and knows the pauses."""
    metadata.check_controls(options.controls)
    resolve_pause_frames(options.pause, metadata)


def needs_text(pause_name: str) -> bool:
    """Return whether a pause is located by the text, so that phone ids alone cannot have it."""
    return pause_name == "paragraph" or is_punctuation(pause_name)


def is_inside_jit_save() -> bool:
    """Return whether the current trace is that of `paddle.jit.save`, and not of a `to_static` function."""
    return any(
        frame.f_code.co_name == "save" and frame.f_globals.get("__name__") == "paddle.jit.api"
        for frame, _ in walk_stack(None)
    )


def _get_model_lock(model: Layer) -> ModelLock:
    # The key is a sublayer, which the shallow copies of a model share.
    return _model_locks.setdefault(next(model.children()), ModelLock())


def _remove_duration_controls(options: ControlOptions, context: TextContext) -> ControlOptions:
    """Return the options for a teacher-forced call, whose durations must stay those of the caller."""
    if context.tokenized.has_ssml_controls:
        raise ValueError("cannot apply SSML to a call that passes the model its durations")
    controls = {name: value for name, value in options.controls.items() if CONTROLS[name].feature != "time"}
    return ControlOptions(controls, {})
