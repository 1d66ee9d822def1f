"""Prints the benchmark tables as Markdown. docs/benchmarks.md lists what to install.

Usage: python benchmarks/run.py [TABLE ...] [--threads 1 2] [--avx2] [--baseline COMMIT]
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# The function that prints each table.
TABLES = {
    "inference": "predictors.benchmark_inference",
    "training": "predictors.benchmark_training",
    "other_sizes": "predictors.benchmark_other_sizes",
    "memory": "training_memory.benchmark_memory",
    "startup": "startup.benchmark_startup",
    "regulator": "regulators.benchmark_length_regulator",
    "gaussian": "regulators.benchmark_gaussian_upsampling",
    "adaptor": "adaptor.benchmark_dygraph_against_export",
    "exported": "adaptor.benchmark_export",
    "controls": "adaptor.benchmark_controls",
    "style": "adaptor.benchmark_style_layers",
    "counts": "device.count_device_operations",
    "models": "whole_models.benchmark_models",
    "heard": "audio_controls.measure_controls",
    "to_mel": "synthesizer.benchmark_text_to_mel",
    "long_texts": "synthesizer.benchmark_long_texts",
    "server": "recipes.measure_server_memory",
    "to_wav": "recipes.benchmark_text_to_wav",
    "tempo": "quality.evaluate_tempo_transfer",
    "spread": "quality.evaluate_duration_spread",
    "festvox": "quality.evaluate_on_festvox",
    "commands": "quality.benchmark_commands",
}
# These limit Numba, OpenBLAS, NumPy, oneDNN, MKL and PyTorch to AVX2. onnxruntime has no such setting.
AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}
ROOT = Path(__file__).resolve().parents[1]


def run_git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, encoding="utf-8")


def extract_baseline(commit, directory):
    """Write the package of `commit` as `baseline_predictor`, so that both versions can run in one process."""
    for name in run_git("ls-tree", "-r", "--name-only", commit, "paddle_predictor", "configs").split():
        relative_path = Path("baseline_predictor", name.removeprefix("paddle_predictor/"))
        path = Path(directory, relative_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        source = run_git("show", f"{commit}:{name}")
        path.write_text(source.replace("paddle_predictor", "baseline_predictor"), "utf-8")


def run_table_in_subprocess(table, thread_count, baseline_directory):
    # The libraries read these variables when they are loaded.
    thread_variables = {f"{name}_NUM_THREADS": thread_count for name in ("OMP", "OPENBLAS", "MKL")}
    python_path = os.pathsep.join(map(str, [ROOT, ROOT / "tests", ROOT / "tests/dropin", baseline_directory]))
    command = [sys.executable, __file__, table, "--child"]
    if table == "counts":
        command = ["bash", Path(os.environ["PREDICTOR_DATA"]).parent / "device/with-device", *command]
    subprocess.run(command, env={**os.environ, **thread_variables, "PYTHONPATH": python_path}, check=True)


def print_table(table):
    importlib.import_module("harness").print_heading(table)
    module_name, function_name = TABLES[table].split(".")
    getattr(importlib.import_module(module_name), function_name)()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"default: all of {', '.join(TABLES)}")
    parser.add_argument("--threads", nargs="+", default=["1"], help="run each table with these thread counts")
    parser.add_argument("--avx2", action="store_true", help="run as on a processor without AVX-512")
    parser.add_argument("--baseline", metavar="COMMIT", help="also time this commit, in the same rounds")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for table in arguments.tables:
        if table not in TABLES:
            parser.error(f"TABLE must be one of {', '.join(TABLES)}, got {table!r}")
    if arguments.child:
        print_table(arguments.tables[0])
        return
    if arguments.avx2:
        os.environ.update(AVX2_ENVIRONMENT)
    with tempfile.TemporaryDirectory() as baseline_directory:
        if arguments.baseline:
            extract_baseline(arguments.baseline, baseline_directory)
        for table in arguments.tables or TABLES:
            for thread_count in arguments.threads:
                run_table_in_subprocess(table, thread_count, baseline_directory)


if __name__ == "__main__":
    main()
