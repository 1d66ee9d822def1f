"""Properties of the CPU that Numba compiles for."""

from typing import Any

import numba
from llvmlite import binding

_config: Any = numba.config  # Its attributes are created at run time, from environment variables.


def _get_cpu_features() -> str:
    """Return LLVM's feature string, such as "+avx2,-avx512f". `NUMBA_CPU_NAME=generic` makes it empty."""
    if _config.CPU_FEATURES is not None:
        return _config.CPU_FEATURES
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot detect the features on every platform.
        return ""


def choose_panel_width(cpu_features: str, triple: str) -> int:
    """Return how many output channels the matrix product accumulates at once for each of its six rows.

    The accumulators must fit in the vector registers: 12 of 32 with AVX-512, 12 of 16 with AVX or SSE, and
    24 of 32 with NEON.
    """
    features = cpu_features.split(",")
    if "+avx512f" in features:
        return 32
    return 16 if "+avx" in features or triple.startswith(("aarch64", "arm64")) else 8


CPU_NAME = _config.CPU_NAME or binding.get_host_cpu_name()
CPU_FEATURES = _get_cpu_features()
PANEL_WIDTH = choose_panel_width(CPU_FEATURES, binding.get_process_triple())
CHECK_BOUNDS = bool(_config.BOUNDSCHECK)
