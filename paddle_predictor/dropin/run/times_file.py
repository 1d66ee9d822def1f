"""The file of `run --timestamps`, to which every process of the command appends one line for each text."""

from __future__ import annotations

import atexit
import logging
import os
import sys
import tempfile
import threading
import uuid
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

from paddle_predictor._utils.files import check_safe_to_overwrite

if TYPE_CHECKING:
    from paddle_predictor.synthesis.session import SynthesisSession, Timeline

logger = logging.getLogger(__name__)

FILE_SIGNATURE = rb'\A(\xef\xbb\xbf)?\{"utt_id": [^\n]*"sentences": '

# POSIX reserves 0 to 9 for scripts, and shells allocate their own descriptors from 10 upwards.
_MIN_LOCK_DESCRIPTOR = 100


@dataclass(frozen=True)
class TimesFileClaim:
    """What the processes of one run need in order to share a timestamps file.

    Attributes:
        path: The timestamps file.
        previous_size: Its size in bytes before the run.
        previous_mtime_ns: Its modification time before the run.
        append_lock_path: The lock file that serializes the run's writes.
    """

    path: str
    previous_size: int
    previous_mtime_ns: int
    append_lock_path: str


@contextmanager
def claim_times_file(path: str) -> Iterator[TimesFileClaim]:
    """Lock a timestamps file against other runs, without changing its contents.

    The lock survives `exec`, so it is held until the command and its children have exited.

    Raises:
        FileExistsError: If `path` is not a timestamps file, or another run is writing it.
    """
    import filelock  # Imported here because it takes tens of milliseconds, and `--help` imports this module.

    check_safe_to_overwrite(path, FILE_SIGNATURE)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    # A lock on Windows is mandatory, so one on the file itself would block the run's own writes.
    run_lock_path = f"{path}.lock" if sys.platform == "win32" else path
    with (
        open(path, "ab") as file,
        open(run_lock_path, "ab", opener=_open_above_shell_descriptors) as run_lock,
    ):
        try:
            is_locked_by_another_run = not filelock.lock_descriptor(run_lock.fileno(), blocking=False)
        except OSError as error:
            is_locked_by_another_run = False
            logger.warning("%s cannot be locked (%s), so start no second run on it", path, error.strerror)
        if is_locked_by_another_run:
            raise FileExistsError(
                f"another run is writing {path}; wait for it to finish, or choose another path"
            )
        os.set_inheritable(run_lock.fileno(), True)
        status = os.fstat(file.fileno())
        append_lock_path = os.path.join(tempfile.gettempdir(), f"paddle-predictor-{uuid.uuid4().hex}.lock")
        yield TimesFileClaim(path, status.st_size, status.st_mtime_ns, append_lock_path)


def _open_above_shell_descriptors(path: str, flags: int) -> int:
    """Open `path` with a descriptor that a shell script's redirection, such as `exec 4>log`, cannot close."""
    descriptor = os.open(path, flags, 0o666)
    if sys.platform == "win32":
        return descriptor
    import fcntl

    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD, _MIN_LOCK_DESCRIPTOR)
    finally:
        os.close(descriptor)


class TimesFileWriter:
    """Appends one line for each text. The run's first line replaces the file's previous contents.

    A text is written when its last call is complete. One that is abandoned before that, such as a stream
    whose client disconnects, is written when its session is garbage collected, or at exit.
    """

    def __init__(self, claim: TimesFileClaim) -> None:
        self._claim = claim
        # The keys are the timelines that have calls but no line yet.
        self._unwritten: dict[Timeline, bool] = {}
        self._abandoned: deque[Timeline] = deque()
        self._thread_state = threading.local()
        atexit.register(self._write_remaining)

    def record_call(self, session: SynthesisSession) -> None:
        """Take note of a call that `session` has completed.

        Raises:
            OSError: If the text is complete and its line cannot be written.
        """
        timeline = session.timeline
        if timeline not in self._unwritten:
            self._unwritten[timeline] = True
            if not timeline.is_complete:
                weakref.finalize(session, self._write_abandoned, timeline).atexit = False
        if timeline.is_complete:
            self._write(timeline)

    def discard(self, session: SynthesisSession) -> None:
        """Write no line for a text that has failed, and so has no waveform."""
        self._unwritten.pop(session.timeline, None)

    def _write_remaining(self) -> None:
        for timeline in list(self._unwritten):
            self._write(timeline)

    def _write_abandoned(self, timeline: Timeline) -> None:
        if getattr(self._thread_state, "is_writing", False):
            # The garbage collector has interrupted this thread's own write, which holds the lock.
            self._abandoned.append(timeline)
        else:
            self._write(timeline)

    def _write(self, timeline: Timeline) -> None:
        if self._unwritten.pop(timeline, False):
            self._thread_state.is_writing = True
            try:
                self._append_line(f"{timeline.compute_times().to_json()}\n".encode())
            except OSError as error:
                raise OSError(f"cannot write {self._claim.path}: {error.strerror}") from None
            finally:
                self._thread_state.is_writing = False
        with suppress(IndexError):
            self._write(self._abandoned.popleft())

    def _append_line(self, line: bytes) -> None:
        import filelock

        claim = self._claim
        with filelock.FileLock(claim.append_lock_path), open(claim.path, "ab", buffering=0) as file:
            status = os.fstat(file.fileno())
            has_previous_contents = (status.st_size, status.st_mtime_ns) == (
                claim.previous_size,
                claim.previous_mtime_ns,
            )
            # Appending first proves that the disk has room for the line before anything is deleted.
            _append_or_restore(file, line)
            if has_previous_contents and status.st_size:
                file.truncate(0)
                _append_or_restore(file, line)


def _append_or_restore(file: IO[bytes], line: bytes) -> None:
    """Append `line` to `file`. If the write fails, restore the size and modification time and re-raise."""
    status = os.fstat(file.fileno())
    try:
        while line:
            line = line[file.write(line) :]
    except BaseException:
        file.truncate(status.st_size)
        os.utime(file.name, ns=(status.st_atime_ns, status.st_mtime_ns))
        raise
