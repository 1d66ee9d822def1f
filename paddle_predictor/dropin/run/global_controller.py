"""Apply the controls of `paddle-predictor run` to every model in this process."""

from __future__ import annotations

import argparse
import asyncio
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial, wraps
from typing import Any, NoReturn

from paddle_predictor.config.controls import validate_utterance_controls
from paddle_predictor.dropin.controllers.base import BaseController, is_inside_jit_save, needs_text
from paddle_predictor.dropin.controllers.text_context import PhoneIds, TextContext
from paddle_predictor.dropin.patching import patches, registry
from paddle_predictor.dropin.patching.patches import Function
from paddle_predictor.dropin.run.batch_input import wrap_get_input_source
from paddle_predictor.dropin.run.launch import RunOptions
from paddle_predictor.dropin.run.times_file import TimesFileWriter
from paddle_predictor.synthesis import paddlespeech_api
from paddle_predictor.synthesis.backends import DygraphBackend
from paddle_predictor.synthesis.calls import InferenceCall
from paddle_predictor.synthesis.metadata import (
    ModelFiles,
    ModelMetadata,
    get_executor_files,
    record_model_files,
)
from paddle_predictor.synthesis.models import find_model_type, get_acoustic_model, list_inference_methods
from paddle_predictor.synthesis.session import ControlOptions, SynthesisSession
from paddle_predictor.synthesis.synthesizer import Synthesizer
import paddle
from paddle.nn import Layer

logger = logging.getLogger(__name__)


def install_global_controller(options: RunOptions) -> None:
    """Install the controller and its patches. Call this once `paddlespeech.t2s` is imported."""
    if registry.state.global_controller is not None:
        # Both the `.pth` file and `sitecustomize` have installed an import hook.
        return
    controller = registry.state.global_controller = GlobalController(options)
    patches.patch(paddlespeech_api.ACOUSTIC_MODELS, controller.attach_to_class)
    patches.patch(paddlespeech_api.GRAPH_RUNNERS, lambda _: _exit_for_exported_model)
    patches.patch(paddlespeech_api.GRAPH_ENGINES, lambda _: _exit_for_exported_model)
    patches.patch(paddlespeech_api.BATCH_INPUT, wrap_get_input_source)
    patches.observe(paddlespeech_api.ONLINE_ENGINE, _record_engine_files)
    patches.observe(paddlespeech_api.GET_CHUNKS, _pad_first_chunk)
    # A `Synthesizer` on an exported model calls none of the patched methods, so it is rejected when built.
    Synthesizer.__init__ = _exit_for_other_controls  # type: ignore[method-assign]
    paddle.jit.save = controller.wrap_jit_save(paddle.jit.save)
    paddle.jit.load = controller.wrap_jit_load(paddle.jit.load)


class GlobalController(BaseController):
    """The controller of `paddle-predictor run`, which patches the model classes instead of one object."""

    def __init__(self, options: RunOptions) -> None:
        files = ModelFiles(
            options.config, options.phones_dict, None, options.pitch_stats, options.energy_stats
        )
        super().__init__(files, ControlOptions(validate_utterance_controls(options.controls), options.pause))
        self._writer = TimesFileWriter(options.times_file_claim) if options.times_file_claim else None
        self._has_logged_model_type = False
        self._last_traced_call: InferenceCall | None = None
        # For each graph that this process has saved, by its absolute path, the same function in dygraph.
        self._dygraph_functions: dict[str, Function] = {}

    def attach_to_class(self, layer_class: type) -> type:
        """Wrap the inference methods of a model class and of its present and future subclasses."""

        def wrap_methods(subclass: type, **keywords: Any) -> None:
            for name in list_inference_methods(subclass):
                if not hasattr(getattr(subclass, name), registry.CONTROLLER_ATTRIBUTE):
                    setattr(subclass, name, self._wrap_inference_method(getattr(subclass, name)))

        for subclass in (layer_class, *layer_class.__subclasses__()):
            wrap_methods(subclass)
        layer_class.__init_subclass__ = classmethod(wrap_methods)  # type: ignore[assignment, method-assign]
        return layer_class

    def wrap_jit_save(self, save: Function) -> Function:
        """Return a `paddle.jit.save` that records the dygraph function of each acoustic model it saves."""

        @wraps(save)
        def save_graph(layer: Any, path: str, *args: Any, **kwargs: Any) -> Any:
            self._last_traced_call = None
            self._dygraph_functions.pop(os.path.abspath(path), None)
            result = save(layer, path, *args, **kwargs)
            call, self._last_traced_call = self._last_traced_call, None
            if isinstance(layer, Layer) and find_model_type(get_acoustic_model(layer)):
                # `to_static` has replaced the instance's `forward`, but not that of the class.
                self._dygraph_functions[os.path.abspath(path)] = partial(type(layer).forward, layer)
            elif call is not None and call.method.__name__ == "encoder_infer":
                self._dygraph_functions[os.path.abspath(path)] = partial(
                    type(call.layer).encoder_infer, call.layer
                )
            return result

        return save_graph

    def wrap_jit_load(self, load: Function) -> Function:
        """Return a `paddle.jit.load` under which a graph that this process has saved runs in dygraph.

        Several scripts save a graph, load it and synthesize with it, but a graph cannot apply a text's
        controls or record timestamps. Any other graph rejects the frontend's phone ids.
        """

        @wraps(load)
        def load_graph(path: str, *args: Any, **kwargs: Any) -> Any:
            graph, function = load(path, *args, **kwargs), self._dygraph_functions.get(os.path.abspath(path))
            if function is None:
                graph.register_forward_pre_hook(_reject_phone_ids)
            else:
                super(GlobalController, self).log_saved_graph(path)
                graph.forward = function
            return graph

        return load_graph

    def log_saved_graph(self, path: str) -> None:
        """Do nothing, because `am_to_static` loads the graph that it saves, and that is logged."""

    def get_metadata(self, layer: Layer) -> ModelMetadata:
        with _exit_on_error():
            metadata = super().get_metadata(layer)
            if self._writer is not None:
                metadata.check_timestamps_available()
        if not self._has_logged_model_type:
            self._has_logged_model_type = True
            logger.info("applying the controls to %s", metadata.model_type)
        return metadata

    def _get_call_options(self, call: InferenceCall, context: TextContext) -> ControlOptions | None:
        # The mel for a recording, as `gen_gta_mel.py` computes it, must match that recording's pitch too.
        is_for_recording = call.is_teacher_forced and context.tokenized.document is None
        return ControlOptions({}, {}) if is_for_recording else None

    def _trace(self, call: InferenceCall) -> Any:
        needs_dygraph = self._writer is not None or any(map(needs_text, self._options.pause))
        if needs_dygraph and not is_inside_jit_save():
            _exit_with_error("--timestamps and pauses at punctuation cannot apply to a to_static function")
        self._last_traced_call = call
        return super()._trace(call)

    def _synthesize_call(self, session: SynthesisSession, call_index: int, backend: DygraphBackend) -> Any:
        if self._writer is None:
            return session.synthesize_call(call_index, backend)
        try:
            output = session.synthesize_call(call_index, backend)
        except BaseException:
            self._writer.discard(session)
            raise
        with _exit_on_error():
            self._writer.record_call(session)
        return output

    def _find_fallback_files(self) -> ModelFiles:
        """Parse the flags by which the scripts that build their own model take its files."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        config_flags = ["--am_config", "--config", "--fastspeech2-config", "--speedyspeech-config"]
        parser.add_argument(*config_flags, dest="config", nargs="?")
        parser.add_argument("--phones_dict", "--phones-dict", nargs="?")
        parser.add_argument("--am_stat", "--fastspeech2-stat", nargs="?")
        arguments, _ = parser.parse_known_args()
        return ModelFiles(arguments.config, arguments.phones_dict, arguments.am_stat)

    def _raise_controller_conflict(self) -> NoReturn:
        _exit_for_other_controls()


def _record_engine_files(result: object, executor: Any, *args: Any, **kwargs: Any) -> None:
    record_model_files(executor.am_inference, get_executor_files(executor))


def _pad_first_chunk(chunks: list[paddle.Tensor], *args: Any, **kwargs: Any) -> None:
    """Pad a short text's first chunk, from which `synthesize_streaming.py` always removes the padding."""
    frames, block_size, pad_size = [*args, *kwargs.values()][:3]
    missing_frames = min(frames.shape[1], block_size) + pad_size - chunks[0].shape[1]
    if missing_frames > 0:
        chunks[0] = paddle.concat([chunks[0], frames[:, -1:].tile([1, missing_frames, 1])], 1)


def _reject_phone_ids(graph: Layer, inputs: tuple[Any, ...]) -> None:
    if any(isinstance(value, PhoneIds) for value in inputs):
        _exit_for_exported_model()


def _exit_for_other_controls(*args: Any, **kwargs: Any) -> NoReturn:
    _exit_with_error(
        "the command applies controls of its own, through control() or Synthesizer, "
        "so those of `run` would not apply: use one of the two"
    )


def _exit_for_exported_model(*args: Any, **kwargs: Any) -> NoReturn:
    _exit_with_error(
        "controls and timestamps cannot apply to a graph that is already exported: "
        "pass the controls to the stage that exports it, and run this one without them"
    )


@contextmanager
def _exit_on_error() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OSError) as error:
        _exit_with_error(str(error))


def _exit_with_error(message: str) -> NoReturn:
    """Raise SystemExit, which a recipe's `except Exception` cannot swallow.

    In an event loop or a worker thread, raise RuntimeError instead. SystemExit would stop a server, or end
    the thread without a message.
    """
    is_serving = threading.current_thread() is not threading.main_thread()
    with suppress(RuntimeError):
        is_serving = is_serving or bool(asyncio.get_running_loop())
    raise (RuntimeError if is_serving else SystemExit)(f"paddle_predictor: {message}") from None
