"""The layers and the adaptor on a mock device, which checks placement and counts ops but not speed."""

import json
from pathlib import Path

import pytest
from helpers import run_on_mock_device

pytestmark = [pytest.mark.device, pytest.mark.xdist_group("device")]


@pytest.fixture(scope="module")
def device_report():
    return json.loads(run_on_mock_device(Path(__file__).with_name("on_device.py")).splitlines()[-1])


def test_every_placement_matches_cpu_results_and_gradients(device_report):
    assert len(device_report["errors"]) == 6
    for placement, errors in device_report["errors"].items():
        for error in errors:
            assert isinstance(error, float) and error < 1e-4, f"{placement}: {error}"


@pytest.mark.parametrize(
    "call, max_reads",
    [
        ("regulator, training", 1),
        ("regulator, inference", 2),
        ("duration loss", 0),
        ("predictor", 0),
        ("adaptor inference", 4),
    ],
)
def test_host_reads_are_bounded(device_report, call, max_reads):
    ops, reads = device_report["counts"][call]
    assert ops > 0 and reads <= max_reads


def test_device_memory_is_not_viewed_as_host_memory(device_report):
    assert device_report["is_device_memory_viewed"] is False
