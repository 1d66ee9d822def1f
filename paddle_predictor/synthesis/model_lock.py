"""The lock that serializes inference on a PaddleSpeech model."""

from __future__ import annotations

import os
import threading


class ModelLock:
    """A reentrant lock that a forked child or a deep copy gets in the released state.

    PaddleSpeech's layers cache positional encodings and attention weights on themselves, so they are not
    thread-safe.
    """

    def __init__(self) -> None:
        # By process id, because the thread that holds the lock during a fork does not exist in the child.
        self._locks: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *exception: object) -> None:
        self._locks[os.getpid()].release()

    def __reduce__(self) -> tuple[type[ModelLock], tuple[()]]:
        return ModelLock, ()
