"""Propagate a `TextContext` through PaddleSpeech's code, from the frontend's input to the model's input.

PaddleSpeech passes a string to its frontend and, later and possibly in another thread, tensors of phone ids
to its model. `Text` and `PhoneIds` are subclasses of those two types that refer to their text. A context is
found by object reference, never by comparing phone id values.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, finalize

import numpy as np

from paddle_predictor.synthesis.controlled_inference import EncoderCache
from paddle_predictor.synthesis.metadata import ModelMetadata
from paddle_predictor.synthesis.session import ControlOptions, SynthesisSession, Timeline
from paddle_predictor.text.timestamps import Times
from paddle_predictor.text.tokenized_text import TokenizedText
import paddle


class Text(str):
    """A string that has its own controls and, once it is synthesized, its own timestamps.

    `Voice.text` creates it. Pass it to PaddleSpeech wherever a string is expected.

    Attributes:
        utt_id: The text's name in the timestamps, or None.
    """

    utt_id: str | None = None
    _options: ControlOptions | None = None
    # The factor by which PaddleSpeech's server will speed up the finished waveform.
    _speed: float = 1.0
    _timeline: Timeline | None = None

    @property
    def times(self) -> Times:
        """The timestamps of all completed model calls. Raises ValueError before the first call."""
        if self._timeline is None:
            raise ValueError("there are no timestamps yet: no controlled model has synthesized this text")
        return self._timeline.compute_times()


def make_text(string: str, utt_id: str | None = None, options: ControlOptions | None = None) -> Text:
    """Return `string` as a `Text` with this name and these controls."""
    text = Text(string)
    text.utt_id, text._options = utt_id, options
    return text


@dataclass(eq=False)
class ActiveSession:
    """A session with the state that its intercepted calls share."""

    session: SynthesisSession
    encoder_cache: EncoderCache = field(default_factory=dict)


@dataclass(eq=False)
class TextContext:
    """A text, the frontend's result for it, and its latest sessions.

    The same phone ids can be synthesized again, by several models, or by several threads at once. Each of
    those is a session of its own.
    """

    text: Text
    tokenized: TokenizedText
    # The key is (metadata, thread id). The thread id None has the latest session of any thread.
    _sessions: dict[tuple[ModelMetadata, int | None], ActiveSession] = field(default_factory=dict)

    @property
    def has_text_controls(self) -> bool:
        """Whether the text has controls of its own, from SSML or from `Voice.text`."""
        return self.text._options is not None or self.tokenized.has_ssml_controls

    def find_session(self, metadata: ModelMetadata, call_index: int) -> ActiveSession | None:
        """Return a session on the model that has not run `call_index`: this thread's, or the latest."""
        for thread_id in (threading.get_ident(), None):
            active = self._sessions.get((metadata, thread_id))
            if active is not None and call_index not in active.session.timeline.calls:
                return active
        return None

    def store_session(self, active: ActiveSession) -> None:
        """Make `active` this thread's session on its model, and the latest one."""
        metadata = active.session.timeline.metadata
        self._sessions[metadata, None] = self._sessions[metadata, threading.get_ident()] = active


class LostContextGuard:
    """Rejects phone ids that equal those of a text with its own controls, but have no `TextContext`.

    The controls would be ignored for such a copy. The guard stores the hashes of a text's ids while the
    frontend's tensors exist. A copy can outlive those tensors, so hashes are retained until `clear` if the
    ids were converted to NumPy or to a list, or if no tensor of the text ever reached a model. Neither
    happens in a server, even for a failed or abandoned request.
    """

    def __init__(self) -> None:
        self._contexts: WeakKeyDictionary[TextContext, _CallHashes] = WeakKeyDictionary()
        self._retained_hashes: set[int] = set()
        self._lock = threading.Lock()

    def add_context(self, context: TextContext) -> None:
        """Start rejecting copies of the ids of each call of `context`."""
        tokenized = context.tokenized
        hashes = frozenset(map(_hash_ids, np.split(tokenized.phone_ids, tokenized.call_bounds[1:-1])))
        with self._lock:
            # The finalizer takes no lock, because the garbage collector may run it while `_lock` is held.
            finalizer = finalize(context, self._retained_hashes.update, hashes)
            finalizer.atexit = False
            self._contexts[context] = _CallHashes(hashes, finalizer)

    def mark_synthesized(self, context: TextContext) -> None:
        """Record that one of the frontend's own tensors for `context` has reached a model."""
        with self._lock:
            if context in self._contexts:
                self._contexts[context].retaining_finalizer.detach()

    def add_converted_ids(self, phone_ids: np.ndarray) -> None:
        """Reject copies of `phone_ids` (T,) until `clear`."""
        self._retained_hashes.add(_hash_ids(phone_ids))

    def clear(self) -> None:
        """Remove all stored hashes."""
        with self._lock:
            self._contexts.clear()
            # A new set, because the finalizers of existing contexts still update the old one.
            self._retained_hashes = set()

    def check_phone_ids(self, phone_ids: np.ndarray) -> None:
        """Raise ValueError if `phone_ids` (T,), which have no context, match a stored hash."""
        ids_hash = _hash_ids(phone_ids)
        with self._lock:
            is_known = any(ids_hash in hashes.all_calls for hashes in self._contexts.values())
        if is_known or ids_hash in self._retained_hashes:
            raise ValueError(
                "these phone ids equal those of a text with SSML or with controls from Voice.text(), but are "
                "a copy without that text's controls: pass the frontend's own tensors, or use Synthesizer"
            )


class _CallHashes(NamedTuple):
    """The hash of the phone ids of each call of a text, and the finalizer that would retain them."""

    all_calls: frozenset[int]
    retaining_finalizer: finalize


def _hash_ids(phone_ids: np.ndarray) -> int:
    return hash(phone_ids.astype("int64").tobytes())


lost_context_guard = LostContextGuard()


def _preserve_context(method_name: str) -> Callable[..., PhoneIds]:
    def call_method(phone_ids: PhoneIds, *args: Any, **kwargs: Any) -> PhoneIds:
        result = getattr(paddle.Tensor, method_name)(phone_ids, *args, **kwargs)
        return attach_context(result, phone_ids.context, phone_ids.call_index)

    return call_method


class PhoneIds(paddle.Tensor):
    """The phone ids (T,) of one model call, as the frontend returns them while a controller is active.

    Attributes:
        context: The context of the source text.
        call_index: The index of the call in that text.
    """

    context: TextContext
    call_index: int

    astype = _preserve_context("astype")
    cast = _preserve_context("cast")
    clone = _preserve_context("clone")
    detach = _preserve_context("detach")
    cpu = _preserve_context("cpu")
    cuda = _preserve_context("cuda")
    to = _preserve_context("to")

    @property
    def has_text_controls(self) -> bool:
        """Whether the text has controls of its own, from SSML or from `Voice.text`."""
        return self.context.has_text_controls

    def numpy(self, *args: Any) -> np.ndarray:
        """Return the ids as an array, which does not carry the text. `tolist` and `np.asarray` call this."""
        values = paddle.Tensor.numpy(self, *args)
        if self.has_text_controls:
            lost_context_guard.add_converted_ids(values)
        return values


def attach_context(phone_ids: paddle.Tensor, context: TextContext, call_index: int) -> PhoneIds:
    """Return `phone_ids` (T,) as `PhoneIds` of one call of a text, on the same device."""
    result = PhoneIds(phone_ids, place=phone_ids.place)
    result.context, result.call_index = context, call_index
    return result
