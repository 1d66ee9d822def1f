"""Route calls of PaddleSpeech's frontends through the pipeline's parse, segment and phonemize stages."""

from __future__ import annotations

import copy
import inspect
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from itertools import pairwise
from typing import Any

import numpy as np

from paddle_predictor.dropin.controllers.text_context import (
    Text,
    TextContext,
    attach_context,
    lost_context_guard,
    make_text,
)
from paddle_predictor.dropin.patching import patches, registry
from paddle_predictor.dropin.patching.patches import Function
from paddle_predictor.synthesis import paddlespeech_api
from paddle_predictor.synthesis.phonemization import PRIVATE_COPY_ATTRIBUTE, phonemize
from paddle_predictor.text.tokenized_text import TokenizedText
import paddle


class _ThreadState(threading.local):
    # `synthesize.py` builds its phone ids from a row of a `DataTable`, which has the utt_id.
    last_table_row: Mapping[str, Any] = {}


_thread_state = _ThreadState()


def install_frontend_hooks() -> None:
    """Patch the frontend classes, and the functions that know a text's utt_id. Only the first call acts."""
    patches.patch(paddlespeech_api.GET_INPUT_IDS, _wrap_get_input_ids)
    patches.patch(paddlespeech_api.RUN_FRONTEND, _wrap_run_frontend)
    patches.patch(paddlespeech_api.SERVER_REQUEST, _wrap_server_request)
    patches.observe(paddlespeech_api.GET_SENTENCES, _attach_utt_ids)
    patches.observe(paddlespeech_api.DATA_TABLE_ROW, _record_table_row)


def create_default_context(phone_ids: paddle.Tensor) -> TextContext:
    """Return the context for `phone_ids` (T,) that no frontend returned: a text of one call, without words.

    Raises:
        ValueError: If the ids may be a copy of those of a text that has its own controls.
    """
    values, row = phone_ids.numpy(), _thread_state.last_table_row
    lost_context_guard.check_phone_ids(values)
    is_from_row = np.array_equal(row.get("text", row.get("phones", [])), values)
    text = make_text("", row.get("utt_id") if is_from_row else None)
    return TextContext(text, TokenizedText.from_phone_ids([values]))


@contextmanager
def add_utt_id_to_errors(text: Text) -> Iterator[None]:
    """Prefix the message of a ValueError with the text's utt_id, so that a batch names its invalid line."""
    try:
        yield
    except ValueError as error:
        if text.utt_id is None or type(error) is not ValueError:
            raise
        raise ValueError(f"utt_id {text.utt_id!r}: {error}") from error


def check_unique_utt_ids(utt_ids: Iterable[str], source_name: str) -> None:
    """Raise ValueError if an utt_id is repeated in the file or stream `source_name`."""
    for utt_id, count in Counter(utt_ids).items():
        if count > 1:
            raise ValueError(f"utt_id {utt_id!r} is repeated in {source_name}; each names one output file")


def _wrap_get_input_ids(get_input_ids: Function) -> Function:
    frontend_parameter, text_parameter = list(inspect.signature(get_input_ids).parameters)[:2]

    @wraps(get_input_ids)
    def tokenize(frontend: Any, *args: Any, **kwargs: Any) -> Any:
        if not registry.state.active_controllers or vars(frontend).get(PRIVATE_COPY_ATTRIBUTE):
            return get_input_ids(frontend, *args, **kwargs)
        options = patches.bind_arguments(get_input_ids, (frontend, *args), kwargs)
        del options[frontend_parameter]
        string, to_tensor = options.pop(text_parameter), options.pop("to_tensor")
        if not isinstance(string, str):
            return get_input_ids(frontend, *args, **kwargs)
        text = string if isinstance(string, Text) else make_text(string)
        with add_utt_id_to_errors(text):
            tokenized = phonemize(frontend, str(text), **options)
            if tokenized.call_count:
                return _make_frontend_result(TextContext(text, tokenized), to_tensor)
        # For a text without phones, each frontend has its own result or error, which its callers expect.
        plain_text = tokenized.document.plain_text if tokenized.document else str(text)
        return get_input_ids(_copy_without_hooks(frontend), plain_text, to_tensor=to_tensor, **options)

    return tokenize


def _copy_without_hooks(frontend: Any) -> Any:
    """Return a shallow copy of `frontend` whose calls go straight to PaddleSpeech's code."""
    frontend = copy.copy(frontend)
    setattr(frontend, PRIVATE_COPY_ATTRIBUTE, True)
    for name in ("zh_frontend", "en_frontend"):
        if hasattr(frontend, name):
            setattr(frontend, name, _copy_without_hooks(getattr(frontend, name)))
    return frontend


def _make_frontend_result(context: TextContext, to_tensor: bool) -> dict[str, list[Any]]:
    """Return `phone_ids` and any `tone_ids` as lists with one array or tensor for each model call."""
    tokenized = context.tokenized
    if context.has_text_controls:
        if not to_tensor:
            raise ValueError(
                "to_tensor must be True for a text with SSML or with controls from Voice.text(), because "
                "NumPy arrays cannot carry them to the model; or use Synthesizer"
            )
        lost_context_guard.add_context(context)
    result: dict[str, list[Any]] = {}
    for name, ids in (("phone_ids", tokenized.phone_ids), ("tone_ids", tokenized.tone_ids)):
        if ids is not None:
            arrays = [ids[start:stop].copy() for start, stop in pairwise(tokenized.call_bounds)]
            result[name] = [paddle.to_tensor(array) for array in arrays] if to_tensor else arrays
    if to_tensor:
        result["phone_ids"] = [
            attach_context(ids, context, index) for index, ids in enumerate(result["phone_ids"])
        ]
    return result


def _wrap_run_frontend(run_frontend: Function) -> Function:
    """Keep `add_blank` for SSML, for which `run_frontend` does not pass it to the frontend."""

    @wraps(run_frontend)
    def tokenize(*args: Any, **kwargs: Any) -> Any:
        arguments = patches.bind_arguments(run_frontend, args, kwargs)
        if registry.state.active_controllers and arguments["lang"] == "zh" and arguments["add_blank"]:
            original = arguments["frontend"]
            arguments["frontend"] = copy.copy(original)
            arguments["frontend"].get_input_ids_ssml = partial(original.get_input_ids, add_blank=True)
        return run_frontend(**arguments)

    return tokenize


def _wrap_server_request(run: Function) -> Function:
    """Record a request's `speed`, by which the server stretches the waveform, so the timestamps follow."""

    @wraps(run)
    def handle_request(*args: Any, **kwargs: Any) -> Any:
        arguments = patches.bind_arguments(run, args, kwargs)
        if not isinstance(arguments["sentence"], Text):
            arguments["sentence"] = make_text(arguments["sentence"])
        arguments["sentence"]._speed = arguments["speed"]
        return run(**arguments)

    return handle_request


def _attach_utt_ids(lines: list[tuple[str, str]], *args: Any, **kwargs: Any) -> None:
    if registry.state.global_controller is not None:
        # `get_sentences` repeats the previous line for a blank one, which would repeat its timestamps.
        lines[:] = dict.fromkeys(lines)
        check_unique_utt_ids((utt_id for utt_id, _ in lines), "the sentences file")
    if registry.state.active_controllers:
        lines[:] = [(utt_id, make_text(string, utt_id)) for utt_id, string in lines]


def _record_table_row(row: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
    _thread_state.last_table_row = row
