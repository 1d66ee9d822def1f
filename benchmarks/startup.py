"""The cost of compiling and loading the kernels, and the start-up time of the command line."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import PACKAGES, print_row

# Prints the seconds and the MB of resident memory that the first call of each kind adds. It needs Linux.
FIRST_CALLS = """
import json, mmap, time, zlib
from pathlib import Path
import paddle
from paddle_predictor import VariancePredictor, fast_path

def read_resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20

layer, xs, order = VariancePredictor(128, 2, 128), paddle.randn([1, 100, 128]), paddle.arange(100)[None]
lstms = paddle.nn.LSTM(128, 64), paddle.nn.LSTM(128, 64)
calls = {
    "inference": paddle.no_grad()(lambda: layer(xs)),
    "and training": lambda: layer(xs).sum().backward(),
    "and the LSTM of fit": lambda: fast_path.run_bilstm(*lstms, xs, order).sum().backward(),
}
results, megabytes, start = {}, read_resident_megabytes(), time.perf_counter()
for name, call in calls.items():
    call()
    results[name] = time.perf_counter() - start
print(json.dumps({**results, "added MB": read_resident_megabytes() - megabytes}))
"""


def time_command(package, *arguments):
    """Return the shortest of two runs of the package's command line, in seconds."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", package.__name__, *arguments], capture_output=True, check=True)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def fit_model(directory, adim):
    """Fit a model of this width to a few utterances, with the oldest package so that all can load it."""
    corpus, config, model_directory = (directory / f"{adim}{suffix}" for suffix in (".txt", ".yaml", ""))
    corpus.write_text("".join(f"u{index}|speaker|a 3 b {4 + index} c 5\n" for index in range(8)))
    keys = ("adim", "duration_predictor_chans", "pitch_predictor_chans", "energy_predictor_chans")
    config.write_text(json.dumps({**dict.fromkeys(keys, adim), "training": {"epochs": 1}}))
    list(PACKAGES.values())[-1].fit(corpus, model_directory, config=config)
    return model_directory


def benchmark_startup():
    """Print the cumulative seconds of the first calls in a process, and the seconds of whole commands."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        os.environ["NUMBA_CACHE_DIR"] = str(directory / "cache")
        for process in ("first, which compiles", "later"):
            output = subprocess.run(
                [sys.executable, "-c", FIRST_CALLS], capture_output=True, check=True
            ).stdout
            print_row(process=process, **json.loads(output))

        (directory / "phones").write_text("a b c " * 20)
        commands = {"--help": ["--help"]}
        for adim in (64, 128):
            arguments = ["predict", fit_model(directory, adim), "--input", directory / "phones"]
            commands[f"predict, 60 phones, adim {adim}"] = arguments
        for command, arguments in commands.items():
            seconds = {key: time_command(package, *arguments) for key, package in PACKAGES.items()}
            print_row(command=command, **seconds)
