"""When Numba is imported, and where compiled kernels are cached."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT, run_python

# Runs the smallest kernel, and prints whether it came from the cache.
RUN_KERNEL = """
import zlib, numpy as np
from paddle_predictor.fast_path.compiled import scheduler, weights
program, checksum = scheduler.Program(), np.zeros(1, np.uint64)
weights.add_checksum(program, program.retain(np.ones(9, np.float32)), program.retain(checksum), 0)
program.run(1)
assert checksum[0] != 0
print(weights._compute_checksum._compiled.cache_hits)
"""


def test_tiny_layers_and_the_regulator_do_not_import_numba():
    code = """
import sys, zlib, paddle, paddle_predictor as pp
pp.ExportedModel
xs = paddle.randn([2, 50, 16])
pp.VariancePredictor(16, 2, 32)(xs).sum().backward()
xs = paddle.randn([2, 500, 384])
xs.stop_gradient = False
pp.LengthRegulator()(xs, paddle.full([2, 500], 3)).sum().backward()
assert "numba" not in sys.modules
pp.VariancePredictor(384)(xs[:1, :1])
assert "numba" in sys.modules
"""
    run_python("-c", code)


@pytest.fixture
def run_in_read_only_installation(tmp_path):
    """Return a function that runs `RUN_KERNEL` on a copy of the package that cannot hold a cache."""
    package = tmp_path / "paddle_predictor"
    shutil.copytree(ROOT / "paddle_predictor", package, ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions would not stop root, but a file in place of the directory does.
    (package / "fast_path/compiled/__pycache__").touch()

    def run_kernel(user_cache_directory):
        environment = {**os.environ, "XDG_CACHE_HOME": str(user_cache_directory), "NUMBA_CACHE_DIR": ""}
        return run_python("-c", RUN_KERNEL, cwd=tmp_path, env=environment)

    return run_kernel


def test_concurrent_processes_fill_the_user_cache(run_in_read_only_installation, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run_in_read_only_installation, [tmp_path / "cache"] * 2))
    assert 0 in [int(result.stdout) for result in results]
    assert int(run_in_read_only_installation(tmp_path / "cache").stdout) == 1

    with open(tmp_path / "paddle_predictor/fast_path/compiled/memory.py", "a") as source:
        source.write("# A change in another file than the kernel's must invalidate the cache.\n")
    assert int(run_in_read_only_installation(tmp_path / "cache").stdout) == 0


def test_missing_cache_directory_logs_one_warning(run_in_read_only_installation, tmp_path):
    (tmp_path / "file").touch()
    result = run_in_read_only_installation(tmp_path / "file/cache")
    assert result.stderr.count("Set NUMBA_CACHE_DIR") == 1
