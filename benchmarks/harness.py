"""Timing, inputs and output formatting for the benchmarks."""

import os
import tempfile
import time
import zlib  # noqa: F401  Paddle 2.6.2 needs it loaded first.
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numba
import numpy as np
from helpers import assert_allclose, disable_nltk_downloads, pad_rows, read_ljspeech_durations
from llvmlite import binding

import paddle_predictor
from paddle_predictor.export.output_suppression import suppress_output
from paddle_predictor.export.sessions import create_onnx_session, create_paddle_session
from paddle_predictor.export.to_onnx import convert_to_onnx
import paddle

# Importing Paddle does not change this variable, because run.py has set it.
THREAD_COUNT = int(os.environ["OMP_NUM_THREADS"])
ROUND_COUNT = 3
MIN_ROUND_SECONDS = 0.03
# A call that takes this long gains nothing from a warm-up call.
SLOW_CALL_SECONDS = 0.25
# How long the idle threads of the previous candidate may keep spinning.
THREAD_SPIN_SECONDS = 0.15

TEMP_DIRECTORY = tempfile.TemporaryDirectory()
disable_nltk_downloads(Path(TEMP_DIRECTORY.name))
# The package of this checkout and, with --baseline, that of another commit.
PACKAGES = {"current": paddle_predictor}
if find_spec("baseline_predictor"):
    PACKAGES["baseline"] = import_module("baseline_predictor")

_printed_columns = []


def time_call(call):
    """Return the median seconds per call, over at least `MIN_ROUND_SECONDS` after one warm-up call."""
    time.sleep(THREAD_SPIN_SECONDS if THREAD_COUNT > 1 else 0)
    seconds = []
    while len(seconds) < 2 or sum(seconds[1:]) < MIN_ROUND_SECONDS:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
        if seconds[0] > SLOW_CALL_SECONDS:
            return seconds[0]
    return np.median(seconds[1:])


def check_same_results(candidates):
    expected, *others = (np.asarray(call()) for call in candidates.values())
    for actual in others:
        assert_allclose(actual, expected)


def time_candidates(candidates, check=True):
    """Return the median milliseconds of each candidate, over interleaved rounds.

    Args:
        candidates: Callables by name. One that runs in another process has a method `time_call` of its own.
        check: Whether to check first that all candidates return the same result.
    """
    if check:
        check_same_results(candidates)
    rounds = [
        [call.time_call() if hasattr(call, "time_call") else time_call(call) for call in candidates.values()]
        for _ in range(ROUND_COUNT)
    ]
    return dict(zip(candidates, np.median(rounds, 0) * 1e3))


def print_heading(table):
    """Print the table's title, the library versions, and this machine's arithmetic and memory throughput."""
    matrix, source = np.ones((1500, 1500), "float32"), np.ones(2**24, "float32")
    target = source.copy()
    flops = 2 * 1500**3 / time_call(lambda: matrix @ matrix)
    bytes_per_second = source.nbytes / time_call(lambda: np.copyto(target, source))
    cpu_name = numba.config.CPU_NAME or binding.get_host_cpu_name()
    print(f"\n### {table}, {THREAD_COUNT} thread{'s' * (THREAD_COUNT > 1)}\n")
    print(f"Paddle {paddle.__version__}, NumPy {np.__version__}, Numba {numba.__version__} ({cpu_name}).")
    print(f"Matrix product {flops / 1e9:.0f} GFLOP/s, copy {bytes_per_second / 1e9:.0f} GB/s.\n")


def print_row(**cells):
    """Print a row of a Markdown table, after a new header if the columns have changed."""
    if list(cells) != _printed_columns:
        if _printed_columns:
            print()
        print("| " + " | ".join(cells).replace("_", " ") + " |")
        print("| --- " * len(cells) + "|")
        _printed_columns[:] = cells
    texts = [v if isinstance(v, str) else f"{v:.0f}" if v >= 100 else f"{v:#.3g}" for v in cells.values()]
    print("| " + " | ".join(texts) + " |", flush=True)


def format_speedup(milliseconds, peer):
    """Return how many times faster the current package is than the candidate `peer`."""
    return f"{milliseconds[peer] / milliseconds['current']:.2f}x"


def make_durations(case):
    """Return durations (B, T) for a case such as "100 tokens" or "batch 32": LJSpeech's, or similar ones."""
    rng = np.random.default_rng(0)
    if "PREDICTOR_DATA" in os.environ:
        utterances = read_ljspeech_durations(Path(os.environ["PREDICTOR_DATA"]), "dev.txt")
    else:
        lengths = rng.triangular(10, 80, 125, 500).astype(int)
        utterances = [np.ceil(rng.lognormal(1.9, 0.5, length)).astype("int64") for length in lengths]
    utterances = [utterances[index] for index in rng.permutation(len(utterances))]
    count = next(int(word) for word in case.split() if word.isdigit())
    return pad_rows(utterances[:count]) if "batch" in case else np.concatenate(utterances)[None, :count]


def make_features(ds, channels):
    return np.random.default_rng(1).standard_normal((*ds.shape, channels), "float32")


def create_sessions(layer, input_specs, onnx=True):
    """Export `layer` with `paddle.jit.save`, and return its sessions in paddle.inference and onnxruntime."""
    with tempfile.TemporaryDirectory() as name, suppress_output():
        directory = Path(name)
        input_specs = [paddle.static.InputSpec(*spec) for spec in input_specs]
        paddle.jit.save(layer, str(directory / "model"), input_specs)
        sessions = [create_paddle_session(directory, "model", THREAD_COUNT)]
        if onnx:
            convert_to_onnx(directory, [])
            sessions.append(create_onnx_session(directory, "model", THREAD_COUNT))
    return sessions
