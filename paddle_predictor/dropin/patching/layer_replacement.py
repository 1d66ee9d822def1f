"""Replace PaddleSpeech's predictor layers by this package's.

Importing this module does not import Paddle, so the patched functions import what they need when called.
"""

from __future__ import annotations

import inspect
import logging
import os
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from paddle_predictor import dropin
from paddle_predictor.dropin.patching import import_hooks, patches
from paddle_predictor.dropin.patching.patches import Function
from paddle_predictor.synthesis import paddlespeech_api
from paddle_predictor.synthesis.paddlespeech_api import IncompatiblePaddleSpeechError
from paddle_predictor.synthesis.release_fingerprints import is_unmodified

logger = logging.getLogger(__name__)


@dataclass
class _ReplacementState:
    isolate_padding: bool = True
    is_installed: bool = False
    is_logged: bool = False


state = _ReplacementState()


def patch_paddlespeech(*, isolate_padding: bool = True) -> None:
    """Replace PaddleSpeech's predictor layers in this process, for the models that are built from now on.

    Args:
        isolate_padding: Whether an utterance's result is independent of its batch. With False, padded
            batches have PaddleSpeech's results too.

    Raises:
        RuntimeError: If the installed PaddleSpeech lacks a layer, or one has other parameters. For a module
            that is not imported yet, its import raises the error.
    """
    state.isolate_padding = isolate_padding
    if state.is_installed:
        return
    import_hooks.call_after_import(paddlespeech_api.MODULES_PACKAGE, _check_predictor_package)
    patches.patch(paddlespeech_api.REPLACED_LAYERS, _get_replacement)
    patches.patch(paddlespeech_api.GET_AM_INFERENCE, _wrap_get_am_inference)
    patches.patch(paddlespeech_api.AM_TO_STATIC, _wrap_am_to_static)
    state.is_installed = True


def _check_predictor_package(modules: ModuleType) -> None:
    if not any(Path(path, "predictor").is_dir() for path in modules.__path__):
        with patches.report_incompatibility():
            raise IncompatiblePaddleSpeechError(
                f"{modules.__name__} has no predictor package, which is needed for replacing the layers"
            )


def _get_replacement(original: Function) -> Function:
    name = original.__name__
    replacement = getattr(dropin, name)
    unknown = set(inspect.signature(original).parameters) - set(inspect.signature(replacement).parameters)
    if unknown:
        raise IncompatiblePaddleSpeechError(
            f"this {name} takes {', '.join(sorted(unknown))}, which that of PaddleSpeech 1.5 does not"
        )
    if not state.is_logged:
        state.is_logged = True
        logger.info("replaced PaddleSpeech's predictor layers")
    if original is not replacement and not is_unmodified(original):
        logger.warning(
            "%s in %s differs from PaddleSpeech 1.4 and 1.5. It is replaced, so an edit to it has no effect.",
            name,
            original.__module__,
        )
    return replacement


def _wrap_get_am_inference(get_am_inference: Function) -> Function:
    """Record a model's files on it, because a model knows neither its phone names nor its frame rate."""

    @wraps(get_am_inference)
    def build_model(*args: Any, **kwargs: Any) -> Any:
        from paddle_predictor.synthesis.metadata import make_model_files, record_model_files

        result = get_am_inference(*args, **kwargs)
        arguments = patches.bind_arguments(get_am_inference, args, kwargs)
        files = make_model_files(arguments["am_config"], arguments["phones_dict"], arguments["am_stat"])
        record_model_files(result[0] if isinstance(result, tuple) else result, files)
        return result

    return build_model


def _wrap_am_to_static(am_to_static: Function) -> Function:
    """Export a clone, because the tensors that a model has cached would make its graph wrong."""

    @wraps(am_to_static)
    def export_model(am_inference: Any, *args: Any, **kwargs: Any) -> Any:
        from paddle_predictor.dropin.patching.registry import find_controller
        from paddle_predictor.synthesis.copies import clone_layer
        from paddle_predictor.synthesis.models import find_model_type, get_acoustic_model

        controller = find_controller(am_inference)
        if controller is not None:
            # Raises before the translator runs, which would bury the message in its own report.
            controller.get_metadata(am_inference)
        if find_model_type(get_acoustic_model(am_inference)) is None:
            return am_to_static(am_inference, *args, **kwargs)
        graph = am_to_static(clone_layer(am_inference), *args, **kwargs)
        if controller is None:
            return graph
        arguments = patches.bind_arguments(am_to_static, (am_inference, *args), kwargs)
        controller.log_saved_graph(os.path.join(arguments["inference_dir"], arguments["am"]))
        # The recipe synthesizes with what this returns, and a loaded graph cannot apply a text's controls.
        return am_inference

    return export_model
