"""Fixtures for the tests of `control` and `paddle-predictor run`."""

import pytest
from export.conftest import in_process_onnx_conversion, short_call_stacks  # noqa: F401

from paddle_predictor.dropin.controllers.text_context import lost_context_guard
from paddle_predictor.dropin.patching import registry


@pytest.fixture(autouse=True)
def undo_controllers():
    """Start each test without the controllers and known phone ids that earlier tests left in this process."""
    for controller in list(registry.state.active_controllers):
        controller.undo()
    lost_context_guard.clear()
