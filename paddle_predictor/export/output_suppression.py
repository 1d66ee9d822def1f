"""Suppression of the progress output that Paddle prints during an export."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_STDOUT_DESCRIPTOR, _STDERR_DESCRIPTOR = 1, 2


@contextmanager
def suppress_output() -> Iterator[None]:
    """Discard the standard output, standard error and warnings of the whole process within the block.

    The file descriptors are redirected, because Paddle's C++ code bypasses `sys.stdout` and `sys.stderr`.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    duplicates = {descriptor: os.dup(descriptor) for descriptor in (_STDOUT_DESCRIPTOR, _STDERR_DESCRIPTOR)}
    with open(os.devnull, "w") as null_device, warnings.catch_warnings(action="ignore"):
        try:
            for descriptor in duplicates:
                os.dup2(null_device.fileno(), descriptor)
            yield
        finally:
            sys.stdout.flush()
            for descriptor, duplicate in duplicates.items():
                os.dup2(duplicate, descriptor)
                os.close(duplicate)
