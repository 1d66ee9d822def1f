"""How `paddle-predictor run` starts a command. A stub package replaces PaddleSpeech."""

import os
import signal
import subprocess
import sys

import pytest
from helpers import run_python

from paddle_predictor import Times
from paddle_predictor.dropin.run import launch

RUN = ["-m", "paddle_predictor", "run"]
PROBE_SCRIPT = """
from paddlespeech.t2s.modules.predictor.length_regulator import LengthRegulator
print(LengthRegulator.__module__)
"""


@pytest.fixture
def stub_checkout(tmp_path):
    """A directory with a stub `paddlespeech`, and `probe.py`, which prints the module of its regulator."""
    directory = tmp_path / "paddlespeech/t2s/modules/predictor"
    directory.mkdir(parents=True)
    for package in [directory, *list(directory.parents)[:3]]:
        (package / "__init__.py").touch()
    (directory / "length_regulator.py").write_text("class LengthRegulator: pass")
    (tmp_path / "probe.py").write_text(PROBE_SCRIPT)
    return tmp_path


def test_arguments_exit_status_and_streams_pass_through():
    code = "import sys; print(sys.argv[1:], input()); sys.exit(7)"
    command = [sys.executable, "-c", code, "a b", "--", "--help", "$x"]
    process = run_python(*RUN, "--", *command, input="in", check=False)
    assert (process.returncode, process.stderr) == (7, "")
    assert process.stdout == "['a b', '--', '--help', '$x'] in\n"


def test_signals_pass_through():
    command = [sys.executable, *RUN, "--", "sh", "-c", "yes | head -1; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM and not process.stderr.read()


def test_process_without_paddlespeech_imports_no_library_and_keeps_its_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("is_custom = True")
    code = (
        "import sys, sitecustomize; "
        "print(sitecustomize.is_custom, {'paddle', 'numpy', 'yaml'} & set(sys.modules))"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])}
    assert run_python(*RUN, "--", sys.executable, "-c", code, env=environment).stdout == "True set()\n"


def test_spawned_processes_are_patched(stub_checkout):
    (stub_checkout / "train.py").write_text(
        "import zlib, paddle\n"
        "def train():\n    import probe\n"
        "if __name__ == '__main__':\n    paddle.distributed.spawn(train, nprocs=2, backend='gloo')\n"
    )
    process = run_python(*RUN, "--", "sh", "-c", f'"{sys.executable}" train.py', cwd=stub_checkout)
    assert process.stdout.count("paddle_predictor.length_regulator") == 2
    assert process.stderr.count("paddle_predictor: replaced") == 2


@pytest.mark.parametrize("assignment", ['PYTHONPATH="$PWD"', 'PYTHONPATH="$PWD:$PYTHONPATH"'])
def test_script_that_sets_pythonpath_is_patched(stub_checkout, assignment):
    (stub_checkout / "sitecustomize.py").write_text("print('custom')")
    process = run_python(
        *RUN, "--", "sh", "-c", f'{assignment} "{sys.executable}" probe.py', cwd=stub_checkout
    )
    assert process.stdout.split() == ["custom", "paddle_predictor.length_regulator"]


@pytest.mark.parametrize(
    "source, message",
    [
        ("", "has no LengthRegulator, which is needed for replacing the layers"),
        ("def LengthRegulator(mode): pass", "takes mode"),
    ],
)
def test_incompatible_paddlespeech_exits_despite_an_except_clause(stub_checkout, source, message):
    (stub_checkout / "paddlespeech/t2s/modules/predictor/length_regulator.py").write_text(source)
    code = "try:\n    import probe\nexcept Exception:\n    pass\nprint('continued')"
    process = run_python(*RUN, "--", sys.executable, "-c", code, cwd=stub_checkout, check=False)
    assert process.returncode == 1 and message in process.stderr and not process.stdout


def test_unsupported_python_version_is_reported_with_the_interpreter(stub_checkout):
    code = "import sys; sys.version_info = (3, 10, 13); import probe"
    process = run_python(*RUN, "--", sys.executable, "-c", code, cwd=stub_checkout, check=False)
    assert process.returncode == 1 and f"{sys.executable}: it needs Python 3.11 or later" in process.stderr


@pytest.mark.parametrize(
    "command, message", [([], "a command is required"), (["./missing.sh"], "cannot run ./missing.sh")]
)
def test_invalid_command_is_reported_in_one_line(command, message):
    process = run_python(*RUN, "--", *command, check=False)
    assert process.returncode == 1 and message in process.stderr and process.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--alpha=0"], "alpha must be finite and above 0"),
        (["--alpha=1,2"], "--alpha takes one number"),
        (["--energy-scale=2", "--energy-stats=missing.npy"], "there is no file"),
        (["--timestamps=notes.txt"], "this command did not write it"),
    ],
)
def test_invalid_flags_are_rejected_before_the_command_starts(tmp_path, flags, message):
    (tmp_path / "notes.txt").write_text("user data")
    process = run_python(*RUN, *flags, "--", "echo", "started", cwd=tmp_path, check=False)
    assert (process.returncode, process.stdout) == (1, "") and message in process.stderr
    assert (tmp_path / "notes.txt").read_text() == "user data"


def test_modified_layer_class_is_reported_on_stderr(stub_checkout):
    stderr = run_python(*RUN, "--", sys.executable, "probe.py", cwd=stub_checkout).stderr
    assert "LengthRegulator in paddlespeech.t2s" in stderr and "an edit to it has no effect" in stderr


def test_command_that_synthesizes_nothing_keeps_the_previous_timestamps(tmp_path):
    previous_contents = Times("001", "text", [], [], []).to_json() + "\n"
    (tmp_path / "times").write_text(previous_contents)
    assert run_python(*RUN, "--timestamps=times", "--", "false", cwd=tmp_path, check=False).returncode == 1
    assert (tmp_path / "times").read_text() == previous_contents


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-uc", "print('started'); input()"],
        ["sh", "-c", "exec 3>&1 4>&1 5>&1 6>&1 7>&1 8>&1 9>&1; echo started; head -1"],
    ],
    ids=["python", "shell script with redirections"],
)
def test_timestamps_file_is_locked_until_the_command_exits(tmp_path, command):
    launcher = [*RUN, "--timestamps=times", "--"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *launcher, *command], cwd=tmp_path, text=True, **pipes) as first:
        assert first.stdout.readline() == "started\n"
        second = run_python(*launcher, "echo", "started", cwd=tmp_path, check=False)
        first.communicate("\n", timeout=60)
    assert (second.returncode, second.stdout) == (1, "") and "another run is writing" in second.stderr
    assert run_python(*launcher, "echo", "started", cwd=tmp_path).stdout == "started\n"


def test_nested_run_inherits_the_controls_and_cannot_add_any():
    launcher = [*RUN, "--alpha=1.5", "--", sys.executable, *RUN]
    assert '"alpha": 1.5' in run_python(*launcher, "--ssml", "--", "printenv", launch.OPTIONS_VARIABLE).stdout
    process = run_python(*launcher, "--pause=sp=1", "--", "echo", "started", check=False)
    assert (process.returncode, process.stdout) == (1, "") and "under another `run`" in process.stderr


@pytest.mark.parametrize(
    "cpu_info, user_environment, expected",
    [
        ("AuthenticAMD fma avx2 bmi2", {}, "5"),
        ("AuthenticAMD fma avx2 bmi2", {"MKL_DEBUG_CPU_TYPE": ""}, ""),
        ("AuthenticAMD fma avx", {}, None),
        ("GenuineIntel fma avx2 bmi2", {}, None),
    ],
)
def test_mkl_cpu_type_is_set_only_on_amd_with_avx2_unless_the_user_set_it(
    monkeypatch, tmp_path, cpu_info, user_environment, expected
):
    (tmp_path / "cpuinfo").write_text(cpu_info)
    monkeypatch.setattr(launch, "CPU_INFO_PATH", tmp_path / "cpuinfo")
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], **user_environment})
    actual = {}
    monkeypatch.setattr(launch, "_exec_command", lambda program, command, variables: actual.update(variables))
    launch.launch(["true"], launch.RunOptions())
    assert actual.get("MKL_DEBUG_CPU_TYPE") == expected


def test_exit_status_passes_through_on_windows(monkeypatch):
    monkeypatch.setattr(launch, "IS_WINDOWS", True)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    monkeypatch.delattr(os, "execve")
    code = "import os, sys; sys.exit(7 if 'PADDLE_PREDICTOR_SWAP' in os.environ else 1)"
    with pytest.raises(SystemExit) as exit_info:
        launch.launch([sys.executable, "-c", code], launch.RunOptions())
    assert exit_info.value.code == 7
