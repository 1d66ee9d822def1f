"""Fixtures that make the export tests faster."""

from unittest import mock

import pytest

from paddle_predictor.export.to_onnx import convert_to_onnx


@pytest.fixture(scope="module", autouse=True)
def in_process_onnx_conversion():
    """Avoid importing Paddle in a subprocess for each export. `test_cli.py` and `test_parity.py` use one."""
    with mock.patch("paddle_predictor.export.exporter.convert_in_subprocess", convert_to_onnx):
        yield


@pytest.fixture(scope="module", autouse=True)
def short_call_stacks():
    """Limit the call stack that Paddle records per operator, which takes half of a save under pytest."""
    with mock.patch("sys.tracebacklimit", 4, create=True):
        yield
