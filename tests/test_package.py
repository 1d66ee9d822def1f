"""The package's imports, their side effects, and the documentation that `help()` shows."""

import doctest
import importlib
import inspect
import pydoc
import re
import shutil

import pytest
from helpers import ROOT, run_python

import paddle_predictor as pp
from paddle_predictor.config.controls import CONTROLS
import paddle

LINT_IMPORTS_CODE = "from importlinter.cli import lint_imports_command; lint_imports_command(['--no-cache'])"


def make_import_blocker(module):
    """Return a code prefix after which importing `module` fails."""
    return f"import sys; sys.modules[{module!r}] = None; "


def test_every_public_name_resolves():
    assert "DurationPredictor" in pp.__all__
    for name in set(pp.__all__) - {"PathLike", "ControlValue"}:
        assert getattr(pp, name).__name__ == name


def test_masked_fill_submodule_does_not_shadow_function():
    run_python(
        "-c", "import paddle_predictor.masked_fill, paddle_predictor as pp; assert callable(pp.masked_fill)"
    )


@pytest.mark.parametrize("module", ["duration_predictor", "length_regulator", "variance_predictor"])
def test_layer_docstring_example_passes(module):
    result = doctest.testmod(
        importlib.import_module(f"paddle_predictor.{module}"), extraglobs={"paddle": paddle}
    )
    assert result.attempted and not result.failed


@pytest.mark.parametrize("flag, expected_text", [("--help", "export"), ("--version", pp.__version__)])
def test_help_and_version_run_without_paddle(flag, expected_text):
    code = make_import_blocker("paddle") + f"from paddle_predictor.cli import main; main(['{flag}'])"
    assert expected_text in run_python("-c", code).stdout


def test_help_shows_every_setting_control_and_sublayer():
    text = pydoc.render_doc(pp.VarianceAdaptor, renderer=pydoc.plaintext)
    adaptor = pp.VarianceAdaptor(8, pitch_unvoiced="head", condition_dim=2, style="vae", style_conv_layers=1)
    for name in [*vars(adaptor.config), *CONTROLS, *dict(adaptor.named_children())]:
        assert re.search(rf"^ \|\s+{name}\b", text, re.MULTILINE), name
    assert inspect.signature(pp.VarianceAdaptor).parameters.keys() == vars(adaptor.config).keys()
    assert CONTROLS.keys() <= inspect.signature(adaptor.inference).parameters.keys()


@pytest.mark.parametrize(
    "module", ["length_regulator", "variance_predictor", "prosody.adaptor", "export.exporter"]
)
def test_missing_paddle_error_names_cpu_extra(module):
    result = run_python(
        "-c", make_import_blocker("paddle") + f"import paddle_predictor.{module}", check=False
    )
    assert "install paddle-predictor[cpu]" in result.stderr


def test_cli_reports_missing_extra_without_traceback(tmp_path):
    code = make_import_blocker("paddle2onnx") + "from paddle_predictor.cli import main; sys.exit(main())"
    result = run_python("-c", code, "export", tmp_path / "out", "--onnx", check=False)
    assert result.returncode == 1 and "install paddle-predictor[onnx]" in result.stderr
    assert "Traceback" not in result.stderr and not list(tmp_path.iterdir())


def test_importing_changes_no_global_state():
    code = """
import os, sys, zlib, numpy as np, paddle, typeguard
def seed_and_get_state():
    paddle.seed(1)
    return dict(os.environ), np.geterr(), list(sys.meta_path), paddle.get_default_dtype()
previous_state, expected = seed_and_get_state(), paddle.rand([3]).tolist()
seed_and_get_state()
from paddle_predictor import VarianceAdaptor
assert paddle.rand([3]).tolist() == expected and seed_and_get_state() == previous_state
"""
    run_python("-c", code)


def test_subprocesses_import_this_checkout(tmp_path):
    result = run_python("-c", "import paddle_predictor; print(paddle_predictor.__file__)", cwd=tmp_path)
    assert result.stdout.strip() == str(ROOT / "paddle_predictor/__init__.py")


def test_import_contracts_are_kept():
    assert "0 broken" in run_python("-c", LINT_IMPORTS_CODE, cwd=ROOT).stdout


def test_import_linter_detects_layer_violation(tmp_path):
    shutil.copytree(ROOT / "paddle_predictor", tmp_path / "paddle_predictor")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "paddle_predictor/fast_path/violation.py").write_text("from paddle_predictor import cli")
    result = run_python("-c", LINT_IMPORTS_CODE, cwd=tmp_path, check=False)
    assert (
        result.returncode and "paddle_predictor.fast_path.violation -> paddle_predictor.cli" in result.stdout
    )


def test_every_public_name_reports_missing_paddle_with_the_cpu_extra():
    code = """
import paddle_predictor
for name in paddle_predictor.__all__:
    try:
        getattr(paddle_predictor, name)
    except ImportError as error:
        print(error)
"""
    messages = run_python("-c", make_import_blocker("paddle") + code).stdout.splitlines()
    assert messages and all("install paddle-predictor[cpu]" in message for message in messages)
