"""Markers, fixtures and settings shared by all tests."""

import os
import re
import zlib  # noqa: F401  Paddle 2.6.2 can crash unless zlib is imported first.
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import hypothesis
import pytest
from helpers import ROOT, disable_nltk_downloads
from paddlespeech_fixtures import frontends, in_recipe, pinyin_tables, recipe_directory  # noqa: F401

from paddle_predictor import plain_ops
import paddle

# Subprocesses must import this checkout, even if another copy of the package is installed.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))

# The package that each marker requires.
PACKAGE_BY_MARKER = {"paddlespeech": "paddlespeech", "onnx": "paddle2onnx", "openvino": "openvino"}

hypothesis.settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")


def pytest_configure(config):
    """Apply the error filters of pyproject.toml to the helper modules of the tests as well.

    Test modules are named `tests.*`, but helper modules are imported by their own names through `pythonpath`.
    """
    directories = [path for path in config.getini("pythonpath") if path.is_relative_to(ROOT / "tests")]
    names = sorted({re.escape(path.stem) for directory in directories for path in directory.iterdir()})
    for entry in list(config.getini("filterwarnings")):
        if entry.startswith("error:"):
            action_message_and_category = ":".join(entry.split(":")[:3])
            config.addinivalue_line("filterwarnings", rf"{action_message_and_category}:({'|'.join(names)})\b")


def pytest_itemcollected(item):
    """Add the marker `data` to every test that uses `data_directory`, directly or through another fixture."""
    if "data_directory" in item.fixturenames:
        item.add_marker(pytest.mark.data)


def pytest_runtest_setup(item):
    for marker, package in PACKAGE_BY_MARKER.items():
        if item.get_closest_marker(marker) and not find_spec(package):
            pytest.skip(f"{package} is not installed")
    needs_data = item.get_closest_marker("data") or item.get_closest_marker("device")
    if needs_data and not os.environ.get("PREDICTOR_DATA"):
        pytest.skip("PREDICTOR_DATA does not point to the speech data")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Report a skipped test as failed if PREDICTOR_NO_SKIPS is set."""
    report = yield
    if report.skipped and os.environ.get("PREDICTOR_NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def reset_paddle_state():
    # Several PaddleSpeech models set a global initializer and never reset it.
    paddle.nn.initializer.set_global_initializer(None)
    paddle.seed(0)


@pytest.fixture(params=["fast", "plain"])
def backend(request, monkeypatch):
    """Run the test on the CPU fast path, then on the native Paddle ops that other devices use."""
    # The tests' layers are too small to use the kernels by default.
    monkeypatch.setattr("paddle_predictor.fast_path.convolution.MIN_WEIGHT_COUNT", 0)
    with plain_ops() if request.param == "plain" else nullcontext():
        yield request.param


@pytest.fixture(scope="session", autouse=True)
def nltk_data(tmp_path_factory):
    disable_nltk_downloads(tmp_path_factory.mktemp("nltk"))


@pytest.fixture(scope="session")
def data_directory():
    return Path(os.environ["PREDICTOR_DATA"])
