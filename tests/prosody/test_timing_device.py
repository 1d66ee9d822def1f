"""Tests for device placement and op counts of the timing functions and Gaussian upsampling."""

import json
from pathlib import Path

import pytest
from helpers import run_on_mock_device

pytestmark = [pytest.mark.device, pytest.mark.xdist_group("device")]


@pytest.fixture(scope="module")
def device_report():
    stdout = run_on_mock_device(Path(__file__).with_name("timing_device_probe.py"))
    return json.loads(stdout.splitlines()[-1])


@pytest.mark.parametrize("call_name", ["gaussian_unmasked", "gaussian_jets", "gaussian_adaptor"])
def test_gaussian_upsampling_has_bounded_op_count_and_one_host_copy(device_report, call_name):
    counts = device_report["operation_counts"][call_name]
    assert 0 < counts["ops"] <= 46
    assert counts["host_copies"] == 1


@pytest.mark.parametrize("call_name", ["controls_unmasked", "controls_masked"])
def test_scalar_duration_controls_make_one_host_copy(device_report, call_name):
    assert device_report["operation_counts"][call_name]["host_copies"] == 1


def test_mixed_devices_return_cpu_result_on_device_of_first_argument(device_report):
    assert device_report["mismatches"] == []


def test_cross_device_ds_requiring_gradient_raises(device_report):
    assert "ds requires a gradient" in device_report["cross_device_gradient_error"]
