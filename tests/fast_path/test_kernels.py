"""The kernels on random shapes, for each panel width and with bounds checking."""

import os
from pathlib import Path

import pytest
from helpers import ROOT, run_python

from paddle_predictor.fast_path.compiled import target

BOUNDS_CHECKING = {"NUMBA_BOUNDSCHECK": "1"}


def run_random_shapes(*arguments, **environment):
    """Run random_shapes.py, and return the panel width that it used."""
    python_path = os.pathsep.join([str(ROOT / "tests"), os.environ["PYTHONPATH"]])
    environment = {**os.environ, "PYTHONPATH": python_path, **environment}
    return int(run_python(Path(__file__).with_name("random_shapes.py"), *arguments, env=environment).stdout)


def test_default_build_matches_float64_reference():
    assert run_random_shapes() == target.PANEL_WIDTH


def test_generic_cpu_build_matches_reference_within_bounds():
    assert run_random_shapes(8, NUMBA_CPU_NAME="generic", **BOUNDS_CHECKING) == 8


def test_widest_panels_match_reference_within_bounds():
    # Together, the three tests cover all widths, whether or not the CPU has AVX-512.
    panel_width = 16 if target.PANEL_WIDTH == 32 else 32
    assert run_random_shapes(panel_width, **BOUNDS_CHECKING) == panel_width


@pytest.mark.parametrize(
    "features, triple, expected",
    [
        ("+avx,+avx2,+avx512f", "x86_64-unknown-linux-gnu", 32),
        ("+avx,+avx2,-avx512f", "x86_64-unknown-linux-gnu", 16),
        ("", "x86_64-pc-windows-msvc", 8),
        ("", "arm64-apple-darwin", 16),
    ],
)
def test_panel_width_fits_the_vector_registers(features, triple, expected):
    assert target.choose_panel_width(features, triple) == expected
