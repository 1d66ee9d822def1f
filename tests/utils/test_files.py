"""Atomic writes and directory locks: previous output survives a failure, and no temporary file remains."""

import errno
import fcntl
import itertools
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import run_python

from paddle_predictor._utils import files

MANIFEST_NAME = "manifest.json"
BLOCKED_WRITER_SCRIPT = """
import sys, time
from paddle_predictor._utils import files
target, manifest_name = sys.argv[1:]
with files.lock_directory(target), files.write_directory_atomically(target, manifest_name, {}) as staged:
    (staged / "file").write_text("partial")
    print("writing", flush=True)
    time.sleep(100)
"""


def write_file(target, text):
    with files.write_file_atomically(target) as staged_path:
        staged_path.write_text(text)


def write_directory(target, **texts):
    with files.lock_directory(target), files.write_directory_atomically(target, MANIFEST_NAME, {}) as staged:
        for name, text in texts.items():
            (staged / name).write_text(text)


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def make_failing_call(error_number):
    def raise_error(*arguments):
        raise OSError(error_number, os.strerror(error_number))

    return raise_error


@pytest.fixture
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.mark.parametrize("failing_call_index", range(6))
def test_failed_rename_restores_previous_directory(tmp_path, monkeypatch, failing_call_index):
    write_directory(tmp_path / "out", both="old", first="old")
    previous_contents = read_directory(tmp_path / "out")
    call_indices = itertools.count()

    def replace_or_fail(source, target, original_replace=os.replace):
        if next(call_indices) == failing_call_index:
            raise OSError("no space")
        original_replace(source, target)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    with pytest.raises(OSError, match="no space"):
        write_directory(tmp_path / "out", both="new", second="new")
    assert read_directory(tmp_path / "out") == previous_contents
    assert os.listdir(tmp_path) == ["out"]


def test_working_directory_is_updated_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_directory(".", first="old")
    write_directory(".", second="new")
    assert sorted(os.listdir()) == [MANIFEST_NAME, "second"]
    assert os.path.samefile(".", tmp_path)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_writer_keeps_previous_output_and_next_writer_cleans_up(tmp_path, signal_number):
    write_directory(tmp_path, file="old")
    command = [sys.executable, "-c", BLOCKED_WRITER_SCRIPT, tmp_path, MANIFEST_NAME]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            assert writer.stdout.readline() == b"writing\n"
            for _ in range(2):  # A rejected writer must not remove the lock file.
                with pytest.raises(FileExistsError, match="another run"):
                    write_directory(tmp_path, file="new")
        finally:
            writer.send_signal(signal_number)
    assert (tmp_path / "file").read_text() == "old"
    write_directory(tmp_path, file="new")
    assert sorted(os.listdir(tmp_path)) == ["file", MANIFEST_NAME]


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_file_system_without_locks_is_written_with_warning(tmp_path, monkeypatch, caplog, error_number):
    monkeypatch.setattr(fcntl, "flock", make_failing_call(error_number))
    write_directory(tmp_path, file="new")
    assert sorted(os.listdir(tmp_path)) == ["file", MANIFEST_NAME]
    (message,) = caplog.messages
    assert f"{tmp_path} cannot be locked ({os.strerror(error_number)})" in message


def test_lock_file_that_cannot_be_opened_raises(tmp_path, caplog):
    (tmp_path / files.LOCK_FILENAME).mkdir()
    with pytest.raises(OSError, match=f"cannot write {tmp_path}: Is a directory"):
        write_directory(tmp_path, file="new")
    assert not caplog.messages


def test_lock_detects_full_disk_and_removes_new_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "write_bytes", make_failing_call(errno.ENOSPC))
    with pytest.raises(OSError, match=f"cannot write {tmp_path}/out: No space"):
        write_directory(tmp_path / "out", file="new")
    assert not os.listdir(tmp_path)


def test_filelock_is_not_imported_by_layers_or_help():
    code = """
import sys
sys.modules["filelock"] = None
from paddle_predictor import DurationPredictor, LengthRegulator, VarianceAdaptor, VariancePredictor
from paddle_predictor.cli import main
main(["--help"])
"""
    assert "usage" in run_python("-c", code).stdout


def test_failed_file_write_names_target_and_keeps_previous_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with (
        pytest.raises(OSError, match=f"cannot write {tmp_path}/file: No space"),
        files.write_file_atomically(tmp_path / "file") as staged_path,
    ):
        staged_path.write_text("partial")
        make_failing_call(errno.ENOSPC)()
    assert read_directory(tmp_path) == {"file": "old"}


def test_mounted_file_in_read_only_directory_is_overwritten_in_place(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("the old text")
    os.utime(tmp_path, (0, 0))
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)
    monkeypatch.setattr(os, "replace", make_failing_call(errno.EBUSY))
    write_file(tmp_path / "file", "new")
    assert read_directory(tmp_path) == {"file": "new"} and tmp_path.stat().st_mtime == 0

    def copy_partially(source, target):
        target.write_text("partial")
        make_failing_call(errno.ENOSPC)()

    monkeypatch.setattr(shutil, "copyfile", copy_partially)
    with pytest.raises(OSError, match="No space"):
        write_file(tmp_path / "file", "newer")
    assert read_directory(tmp_path) == {"file": "new"}


def test_only_listed_managed_files_are_replaced(tmp_path):
    output = tmp_path / "out"
    write_directory(output, kept="old", stale="old")
    (output / "unmanaged").write_text("user data")
    with files.write_directory_atomically(output, MANIFEST_NAME, {}, only={"stale", "added"}) as staged:
        (staged / "added").write_text("new")
    contents = read_directory(output)
    assert json.loads(contents.pop(MANIFEST_NAME))["paddle_predictor_files"] == ["added", "kept"]
    assert contents == {"kept": "old", "added": "new", "unmanaged": "user data"}
    with pytest.raises(FileExistsError, match="contains unmanaged"):
        files.check_directory_replaceable(output, MANIFEST_NAME, only={"unmanaged"})
    with pytest.raises(FileExistsError, match="contains unmanaged"):
        write_directory(output, unmanaged="new")
    assert (output / "unmanaged").read_text() == "user data"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444], ids=oct)
def test_rewritten_file_keeps_its_mode(tmp_path, default_umask, mode):
    write_file(tmp_path / "file", "old")
    assert get_mode(tmp_path / "file") == 0o644
    (tmp_path / "file").chmod(mode)
    write_file(tmp_path / "file", "new")
    assert get_mode(tmp_path / "file") == mode and read_directory(tmp_path) == {"file": "new"}


def test_files_replaced_in_directory_keep_their_modes(tmp_path, default_umask):
    write_directory(tmp_path, private="old")
    (tmp_path / "private").chmod(0o600)
    (tmp_path / MANIFEST_NAME).chmod(0o640)
    write_directory(tmp_path, private="new", added="new")
    modes = {path.name: get_mode(path) for path in tmp_path.iterdir()}
    assert modes == {"private": 0o600, MANIFEST_NAME: 0o640, "added": 0o644}


def test_rewritten_file_keeps_its_owner_and_group(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    # Only root may assign another owner. Other users may assign one of their own groups.
    expected = (12345, 54321) if os.getuid() == 0 else (os.getuid(), max([os.getgid(), *os.getgroups()]))
    os.chown(path, *expected)
    write_file(path, "new")
    assert (path.stat().st_uid, path.stat().st_gid) == expected


def test_staged_files_are_inaccessible_to_other_users(tmp_path, default_umask):
    with files.write_file_atomically(tmp_path / "file") as staged_path:
        staged_path.write_text("private")
        assert get_mode(staged_path.parent) == 0o700
    with files.write_directory_atomically(tmp_path, MANIFEST_NAME, {}) as staged_directory:
        assert get_mode(staged_directory.parent) == 0o700


def test_staging_directory_requests_no_owner_only_acl_on_windows(tmp_path):
    """On Windows, CPython's `mkdir` sets an inheritable owner-only ACL if and only if the mode is 0700."""
    code = """
import json, logging, pathlib, shutil, sys, tempfile, uuid
sys.addaudithook(lambda event, arguments: event == "os.mkdir" and print(oct(arguments[1])))
sys.platform = "win32"
from paddle_predictor._utils import files
with files.write_file_atomically("file") as path, files.write_directory_atomically("out", "manifest", {}):
    path.touch()
"""
    assert set(run_python("-B", "-c", code, cwd=tmp_path).stdout.split()) == {"0o777"}
