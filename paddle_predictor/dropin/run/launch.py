"""Start a command whose Python processes all patch PaddleSpeech. This module does not import Paddle."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from paddle_predictor.config.controls import validate_utterance_controls
from paddle_predictor.dropin.run.times_file import TimesFileClaim, claim_times_file

# The environment variables that `startup/paddle_predictor_trigger.py` reads.
PATCH_VARIABLE = "PADDLE_PREDICTOR_SWAP"
OPTIONS_VARIABLE = "PADDLE_PREDICTOR_CONTROLS"

CPU_INFO_PATH = "/proc/cpuinfo"
IS_WINDOWS = sys.platform == "win32"


@dataclass(frozen=True)
class RunOptions:
    """The flags of `paddle-predictor run`. Paths are absolute, because a recipe may change its directory.

    Attributes:
        controls: One number for each control, for every text.
        pause: Seconds by punctuation character, phone name or "paragraph".
        ssml: Whether to apply SSML even without any control.
        timestamps: The output file for timestamps.
        pitch_stats: The corpus's `pitch_stats.npy`.
        energy_stats: The corpus's `energy_stats.npy`.
        config: The model's YAML file.
        phones_dict: The model's `phone_id_map.txt`.
        times_file_claim: Set by `launch` for the command's processes.
    """

    controls: dict[str, float] = field(default_factory=dict)
    pause: dict[str, float] = field(default_factory=dict)
    ssml: bool = False
    timestamps: str | None = None
    pitch_stats: str | None = None
    energy_stats: str | None = None
    config: str | None = None
    phones_dict: str | None = None
    times_file_claim: TimesFileClaim | None = None

    @classmethod
    def from_environment(cls) -> RunOptions:
        """Return the options that `launch` passed to this process."""
        values = json.loads(os.environ[OPTIONS_VARIABLE])
        claim = values.pop("times_file_claim")
        return cls(**values, times_file_claim=claim and TimesFileClaim(**claim))

    def check(self) -> None:
        """Raise now for what would otherwise stop a long recipe at its last stage."""
        for name, value in validate_utterance_controls(self.controls).items():
            if np.ndim(value):
                raise ValueError(
                    f"--{name.replace('_', '-')} takes one number, which applies to every text; "
                    f"got {np.size(value)}"
                )
        for name in ("pitch_stats", "energy_stats", "config", "phones_dict"):
            path = getattr(self, name)
            if path is not None and not os.path.isfile(path):
                raise FileNotFoundError(f"--{name.replace('_', '-')}: there is no file {path}")


def launch(command: Sequence[str], options: RunOptions, *, isolate_padding: bool = True) -> NoReturn:
    """Replace this process by `command`, so that signals, streams and the exit status pass through.

    Args:
        command: The program and its arguments.
        options: The controls for every model that the command runs.
        isolate_padding: As for `patch_paddlespeech`.

    Raises:
        ValueError: If `command` is empty, a control is invalid, or an enclosing `run` has controls too.
        OSError: If the program cannot be started, or the timestamps file cannot be written.
    """
    if not command:
        raise ValueError(
            "a command is required, as in: paddle-predictor run -- ./run.sh --stage 3 --stop-stage 3"
        )
    program = shutil.which(command[0])
    if program is None:
        raise OSError(f"cannot run {command[0]}: it is not found, or is not executable")
    options.check()
    has_controls = bool(options.controls or options.pause or options.timestamps)
    is_nested = OPTIONS_VARIABLE in os.environ
    if has_controls and is_nested:
        raise ValueError("this runs under another `run` that has controls: pass them all to one of the two")

    import_paths = [str(Path(__file__).parents[1] / "startup"), os.environ.get("PYTHONPATH")]
    environment = {
        **_get_mkl_environment(),
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, import_paths)),
        PATCH_VARIABLE: "isolate" if isolate_padding else "no-isolate",
    }
    with ExitStack() as stack:
        if options.timestamps:
            options = replace(
                options, times_file_claim=stack.enter_context(claim_times_file(options.timestamps))
            )
        if (has_controls or options.ssml) and not is_nested:
            environment[OPTIONS_VARIABLE] = json.dumps(asdict(options))
        try:
            _exec_command(program, list(command), environment)
        except OSError as error:
            raise OSError(f"cannot run {command[0]}: {error.strerror}") from None


def _get_mkl_environment() -> dict[str, str]:
    """Return the variable that makes Paddle's MKL use AVX2 on AMD processors, where it takes a slow path."""
    with suppress(OSError), open(CPU_INFO_PATH) as cpu_info:
        if {"AuthenticAMD", "avx2", "fma", "bmi2"} <= set(cpu_info.read(8192).split()):
            return {"MKL_DEBUG_CPU_TYPE": "5"}
    return {}


def _exec_command(program: str, command: list[str], environment: Mapping[str, str]) -> NoReturn:
    if IS_WINDOWS:
        # On Windows, `exec` starts the command and exits with 0 at once. Ctrl-C reaches the command directly.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call([program, *command[1:]], env=environment))
    # Python ignores these two signals, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execve(program, command, environment)
