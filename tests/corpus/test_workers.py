"""Tests for the worker processes that read a corpus."""

import signal
import subprocess
import sys

import pytest

SCRIPT = """
import os, time
from paddle_predictor.corpus.workers import MIN_PARALLEL_ITEMS, map_in_workers

def report_and_sleep(_):
    os.write(1, b"started\\n")
    time.sleep(100)

if __name__ == "__main__":
    map_in_workers(report_and_sleep, range(MIN_PARALLEL_ITEMS), "sleeping")
"""


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_exit_when_parent_is_killed(tmp_path, signal_number):
    script_path = tmp_path / "script.py"
    script_path.write_text(SCRIPT)
    with subprocess.Popen([sys.executable, script_path], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"started\n"
        parent.send_signal(signal_number)
        # The workers inherit stdout, so the pipe reaches EOF only after all of them have exited.
        parent.communicate(timeout=60)
    assert parent.returncode == -signal_number
