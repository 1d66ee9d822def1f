"""Prevent PaddleSpeech from using the network in the tests' subprocesses."""

import subprocess
import sys
import zlib  # noqa: F401  Paddle 2.6.2 can crash unless zlib is imported first.
from functools import partialmethod

from paddle_predictor.dropin.patching.patches import patch
from paddle_predictor.synthesis.paddlespeech_api import NameGroup

FRONTEND = "paddlespeech.t2s.frontend.zh_frontend:Frontend"
TELEMETRY_FUNCTIONS = ["paddlespeech.cli.utils:_note_one_stat", "paddlespeech.server.util:_note_one_stat"]


def reject_host_lookups(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise OSError(f"a test tried to resolve {arguments[0]}")


def call_only_once(function):
    results = []

    def call(*arguments):
        if not results:
            results.append(function(*arguments))

    return call


def change_speed(samples, speed, sample_rate):
    """Run the program sox. PaddleSpeech's function of this name would run pip to install a binding to it."""
    if speed == 1:
        return samples
    raw_stream = ["-t", "f32", "-c", "1", "-r", str(sample_rate), "-"]
    command = ["sox", *raw_stream, *raw_stream, "tempo", str(speed)]
    return memoryview(subprocess.run(command, input=samples.tobytes(), capture_output=True).stdout).cast("f")


sys.addaudithook(reject_host_lookups)
# The default G2P model, g2pW, needs a download.
patch(NameGroup("tests", f"{FRONTEND}.__init__"), lambda init: partialmethod(init, g2p_model="pypinyin"))
patch(NameGroup("tests", f"{FRONTEND}._init_pypinyin"), call_only_once)
patch(NameGroup("tests", *TELEMETRY_FUNCTIONS), lambda _: lambda *arguments: None)
patch(NameGroup("tests", "paddlespeech.server.utils.audio_process:change_speed"), lambda _: change_speed)
