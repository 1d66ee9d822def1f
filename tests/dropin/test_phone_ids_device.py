"""The frontend's phone ids move between devices as any tensor does."""

import json
from pathlib import Path

import pytest
from helpers import run_on_mock_device


@pytest.mark.device
def test_phone_ids_move_between_devices_and_keep_their_text():
    output = run_on_mock_device(Path(__file__).with_name("move_ids_on_mock_device.py"))
    assert json.loads(output.splitlines()[-1]) == {
        name: {"is_on_cpu": is_on_cpu, "values": [4, 9, 2], "keeps_context": True}
        for name, is_on_cpu in {"original": False, "cpu": True, "to cpu": True, "to device": False}.items()
    }
