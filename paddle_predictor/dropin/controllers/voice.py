"""`control`: prosody controls and timestamps for one PaddleSpeech model, executor or request handler."""

from __future__ import annotations

import copy
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from types import MethodType
from typing import Any, NamedTuple, NoReturn, Unpack

from paddle_predictor._utils.signatures import add_controls_signature
from paddle_predictor.config import PathLike
from paddle_predictor.config.controls import AllControls, ControlValue, validate_utterance_controls
from paddle_predictor.dropin.controllers.base import BaseController, check_options, is_inside_jit_save
from paddle_predictor.dropin.controllers.text_context import Text, TextContext, lost_context_guard, make_text
from paddle_predictor.dropin.patching import registry
from paddle_predictor.dropin.patching.patches import Function
from paddle_predictor.dropin.patching.registry import CONTROLLER_ATTRIBUTE, find_attached_controller
from paddle_predictor.prosody.variances.statistics import load_statistics
from paddle_predictor.synthesis import paddlespeech_api
from paddle_predictor.synthesis.backends import DygraphBackend
from paddle_predictor.synthesis.calls import InferenceCall
from paddle_predictor.synthesis.copies import copy_with_overrides
from paddle_predictor.synthesis.metadata import (
    ModelFiles,
    StatisticsSource,
    get_executor_files,
    record_model_files,
)
from paddle_predictor.synthesis.models import get_acoustic_model, get_model_type, list_inference_methods
from paddle_predictor.synthesis.session import ControlOptions, SynthesisSession, Timeline
from paddle_predictor.text.timestamps import Times
from paddle.nn import Layer


@add_controls_signature
def control(
    target: Any,
    *,
    pause: Mapping[str, float] | None = None,
    pitch_stats: StatisticsSource | None = None,
    energy_stats: StatisticsSource | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    phones_dict: PathLike | None = None,
    **controls: Unpack[AllControls],
) -> Voice:
    """Apply prosody controls and SSML to everything that `target` synthesizes, until `Voice.undo`.

    Call it before the frontend tokenizes the text. An executor knows `config` and `phones_dict`, and so does
    a model that `get_am_inference` built after `patch_paddlespeech`.

    Args:
        target: A `TTSExecutor`, a server's engine or connection handler, an `am_inference` wrapper, or a
            FastSpeech2, SpeedySpeech, JETS or VITS.
        pause: Exact seconds by punctuation character, phone name or "paragraph", as in `{"sp": 0.3}`.
        pitch_stats: As `Statistics` takes them. The default is `pitch_stats.npy` beside `speech_stats.npy`.
        energy_stats: Likewise, for `energy_stats.npy`.
        config: The recipe's YAML file or its contents, for pauses and timestamps.
        phones_dict: The recipe's `phone_id_map.txt`, for pauses and timestamps.
        **controls: Each is a number, or one value for each phone of a text.

    Returns:
        The controller, which is also a context manager.

    Raises:
        TypeError: If `target` is of an unsupported type.
        ValueError: If a control is invalid or unsupported, or `target` is already controlled.
    """
    statistics = load_statistics(pitch_stats, energy_stats)
    voice = Voice(ModelFiles(config, phones_dict, None, statistics.get("pitch"), statistics.get("energy")))
    try:
        voice._attach(target)
        voice._options = voice._merge_options(pause, controls)
    except Exception:
        voice.undo()
        raise
    return voice


class _Override(NamedTuple):
    """An instance attribute that a `Voice` has set on a controlled object."""

    target: object
    name: str
    value: object


class _ThreadState(threading.local):
    # The options from this thread's `set`, until its next model call takes them.
    pending_options: ControlOptions | None = None
    last_timeline: Timeline | None = None


class Voice(BaseController):
    """The prosody controller that `control` returns. As a context manager, it calls `undo` on exit."""

    def __init__(self, files: ModelFiles) -> None:
        super().__init__(files, ControlOptions({}, {}))
        self._layer: Layer | None = None
        self._overrides: list[_Override] = []
        self._undo_stack = ExitStack()
        self._last_timeline: Timeline | None = None
        self._thread_state = _ThreadState()
        self._is_traced_by_to_static = False

    @add_controls_signature
    def set(self, *, pause: Mapping[str, float] | None = None, **controls: Unpack[AllControls]) -> None:
        """Change controls for the texts that start from now on.

        The change also applies from this thread's next model call to the end of that call's text, regardless
        of what other threads set meanwhile.

        Args:
            pause: Replaces all pauses; `{}` removes them.
            **controls: The controls to change; None removes one.

        Raises:
            ValueError: If a control is invalid, or the controller is undone or part of a static graph.
        """
        self._options = self._thread_state.pending_options = self._merge_options(pause, controls)

    @add_controls_signature
    def text(
        self,
        text: str,
        *,
        utt_id: str | None = None,
        pause: Mapping[str, float] | None = None,
        **controls: Unpack[AllControls],
    ) -> Text:
        """Return a string that has its own controls and timestamps.

        Args:
            text: Plain text or SSML.
            utt_id: The text's name in the timestamps.
            pause: As for `set`, but only for this text.
            **controls: As for `set`, but only for this text.

        Returns:
            The string to pass to PaddleSpeech.
        """
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, got {type(text).__name__}")
        return make_text(text, utt_id, self._merge_options(pause, controls))

    @property
    def times(self) -> Times:
        """The timestamps of the last text, up to its last model call. A worker thread gets its own text's."""
        self._check_not_in_static_graph()
        timeline = self._last_timeline
        if threading.current_thread() is not threading.main_thread():
            timeline = self._thread_state.last_timeline or timeline
        if timeline is None:
            raise ValueError("there are no timestamps yet: the controlled model has synthesized nothing")
        return timeline.compute_times()

    def undo(self) -> None:
        """Restore the controlled object. The last timestamps can still be read."""
        registry.state.active_controllers.discard(self)
        if not registry.state.active_controllers:
            lost_context_guard.clear()
        self._overrides.clear()
        self._undo_stack.close()

    def __enter__(self) -> Voice:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def _merge_options(
        self, pause: Mapping[str, float] | None, controls: Mapping[str, ControlValue]
    ) -> ControlOptions:
        """Return the controller's options with these changes, after validating them."""
        if not self._is_active:
            raise ValueError("this Voice is undone, so its controls would not apply: call control() again")
        self._check_not_in_static_graph()
        current = self._options
        options = ControlOptions(
            validate_utterance_controls({**current.controls, **controls}),
            current.pause if pause is None else copy.copy(pause),
        )
        # An executor loads its model on its first call, and is checked then.
        if self._layer is not None:
            check_options(options, self.get_metadata(self._layer))
        return options

    def _check_not_in_static_graph(self) -> None:
        # `to_static(layer)` replaces the layer's `forward` before anything is traced.
        is_replaced = any(vars(target).get(name) is not value for target, name, value in self._overrides)
        if is_replaced or self._is_traced_by_to_static:
            raise ValueError(
                "to_static has converted the controlled model to a static graph, "
                "which has fixed controls and no timestamps"
            )

    def _trace(self, call: InferenceCall) -> Any:
        # `paddle.jit.save` only writes its graph, whereas `to_static` runs it from now on.
        if not is_inside_jit_save():
            self._is_traced_by_to_static = True
        return super()._trace(call)

    def _get_call_options(self, call: InferenceCall, context: TextContext) -> ControlOptions | None:
        options, self._thread_state.pending_options = self._thread_state.pending_options, None
        return options

    def _synthesize_call(self, session: SynthesisSession, call_index: int, backend: DygraphBackend) -> Any:
        output = session.synthesize_call(call_index, backend)
        self._last_timeline = self._thread_state.last_timeline = session.timeline
        return output

    def _raise_controller_conflict(self) -> NoReturn:
        raise ValueError(
            "control() is active on both an am_inference wrapper and its acoustic_model; "
            "call undo() on one of them"
        )

    def _attach(self, target: Any) -> None:
        executor = getattr(target, "executor", target)
        if paddlespeech_api.GRAPH_ENGINES.has_instance(executor):
            _raise_exported_model_error()
        paddlespeech_api.check_attributes(target)
        if hasattr(target, "tts_engine"):
            self._attach_to_handler(target)
        elif paddlespeech_api.find_class_name(executor, ["TTSExecutor"]):
            self._attach_to_executor(executor)
        else:
            self._attach_to_layer(target)

    def _attach_to_layer(self, layer: Layer) -> None:
        model = get_acoustic_model(layer)
        get_model_type(model)
        if model is not layer and find_attached_controller(model):
            self._raise_controller_conflict()
        self.get_metadata(layer)
        names = list_inference_methods(type(layer))
        self._override_methods(
            layer, {name: self._wrap_inference_method(getattr(type(layer), name)) for name in names}
        )
        self._layer = layer

    def _attach_to_executor(self, executor: Any) -> None:
        def attach_to_loaded_model(executor: Any) -> None:
            if (
                hasattr(executor, "am_inference")
                and find_attached_controller(executor.am_inference) is not self
            ):
                record_model_files(executor.am_inference, get_executor_files(executor))
                self._attach_to_layer(executor.am_inference)

        def infer(executor: Any, *args: Any, **kwargs: Any) -> Any:
            if self._is_active:
                attach_to_loaded_model(executor)
            return type(executor).infer(executor, *args, **kwargs)

        self._override_methods(executor, {"infer": infer, "infer_onnx": _raise_exported_model_error})
        attach_to_loaded_model(executor)

    def _attach_to_handler(self, handler: Any) -> None:
        """Control a copy of the model, because the handlers of all requests share their engine's."""
        if find_attached_controller(handler) or find_attached_controller(handler.executor.am_inference):
            raise ValueError(
                "control() is already active on this handler or its engine: "
                "use that Voice's text(), or undo it"
            )
        record_model_files(handler.executor.am_inference, get_executor_files(handler.executor))
        executor = copy.copy(handler.executor)
        executor.am_inference = copy_with_overrides(executor.am_inference)
        self._attach_to_layer(executor.am_inference)
        self._set_attributes(
            handler, {CONTROLLER_ATTRIBUTE: self, "executor": executor, "am_inference": executor.am_inference}
        )

    def _override_methods(self, target: object, methods: Mapping[str, Function]) -> None:
        """Override `methods` on this one object. A copy of a controlled object may get its own controller."""
        other = find_attached_controller(target)
        if isinstance(other, Voice) and any(override.target is target for override in other._overrides):
            raise ValueError(
                f"control() is already active on this {type(target).__name__}: "
                "use that Voice's set(), or undo it"
            )
        bound_methods = {name: MethodType(method, target) for name, method in methods.items()}
        self._set_attributes(target, {CONTROLLER_ATTRIBUTE: self, **bound_methods})

    def _set_attributes(self, target: object, values: Mapping[str, object]) -> None:
        """Set instance attributes of `target`, and register how `undo` restores them."""
        attributes = vars(target)
        previous = {name: attributes[name] for name in values if name in attributes}
        self._undo_stack.callback(attributes.update, previous)
        for name, value in values.items():
            self._undo_stack.callback(attributes.pop, name, None)
            self._overrides.append(_Override(target, name, value))
        attributes.update(values)


def _raise_exported_model_error(*args: Any, **kwargs: Any) -> NoReturn:
    raise ValueError(
        "control() cannot apply to a graph that is already exported; "
        "use Synthesizer with a graph from export-fastspeech2"
    )
