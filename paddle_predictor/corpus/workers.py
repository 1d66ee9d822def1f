"""A parallel map over corpus files that collects per-file errors instead of stopping at the first."""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import TypeVar

from paddle_predictor._utils.extras import import_optional

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

MIN_PARALLEL_ITEMS = 8  # With fewer items, starting processes costs more time than it saves.
MAX_CHUNK_SIZE = 50


def map_in_workers(
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> list[Result | Exception]:
    """Apply `function` to each item, using one worker process per CPU core.

    Args:
        function: A picklable function of one item.
        items: Picklable items. Fewer than `MIN_PARALLEL_ITEMS` are processed in the calling process.
        description: The label of the progress bar, which is shown only if stderr is a terminal.

    Returns:
        For each item in order, the return value of `function`, or the `ValueError` or `OSError` that it
        raised. Other exceptions propagate.
    """
    call = partial(_call_and_capture_error, function)
    if len(items) < MIN_PARALLEL_ITEMS:
        return [call(item) for item in items]
    tqdm = import_optional("tqdm", "corpus").tqdm
    executor = ProcessPoolExecutor(initializer=_initialize_worker)
    try:
        chunk_size = min(len(items) // MIN_PARALLEL_ITEMS, MAX_CHUNK_SIZE)
        result_iterator = executor.map(call, items, chunksize=chunk_size)
        results = list(tqdm(result_iterator, desc=description, total=len(items), leave=False, disable=None))
    except BaseException:
        # A `with` block would wait for the running tasks, which delays Ctrl-C.
        executor.shutdown(wait=False, cancel_futures=True)
        raise
    executor.shutdown()
    return results


def _call_and_capture_error(function: Callable[[Item], Result], item: Item) -> Result | Exception:
    try:
        return function(item)
    except (ValueError, OSError) as error:
        logger.debug("Failed to process a corpus item", exc_info=True)
        # The traceback's frames would keep the file's audio samples in memory.
        return error.with_traceback(None)


def _initialize_worker() -> None:
    """Make this worker exit silently on SIGINT and SIGTERM, and exit when its parent process does."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(signal_number) is not signal.SIG_IGN:
            signal.signal(signal_number, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Block until the parent process terminates, even by SIGKILL, and then terminate this process."""
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)
