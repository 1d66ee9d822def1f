"""Text input, atomic output and directory locks.

Output is staged on the target's file system and then renamed, so a failure leaves the previous output intact.
A directory is updated in place and its parent is never modified, because it may be a mount point.
"""

from __future__ import annotations

import json
import logging
import os
import re
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from paddle_predictor.config import PathLike

logger = logging.getLogger(__name__)

LOCK_FILENAME = ".paddle-predictor-lock"
STAGING_PREFIX = ".paddle-predictor-writing-"
MANAGED_FILES_KEY = "paddle_predictor_files"  # The manifest's list of the files that this package wrote.
# On POSIX, mode 0700 hides staged files from other users and does not affect the files' own modes. On
# Windows it would set an owner-only ACL, which the staged files would inherit and keep after the rename.
STAGING_DIRECTORY_MODE = 0o777 if sys.platform == "win32" else 0o700


def read_text(path: PathLike) -> str:
    """Return the text of a UTF-8 or UTF-16 file, with or without a byte order mark."""
    data = Path(path).read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not text in UTF-8 or UTF-16: save it as UTF-8") from None


def check_safe_to_overwrite(target: PathLike, signature: bytes) -> None:
    """Check that `target` is absent, empty, or a file that this package wrote.

    Args:
        target: Path of the output file.
        signature: A regular expression that matches somewhere in every file of this format.

    Raises:
        FileExistsError: If `target` is anything else.
    """
    target = Path(target)
    if target.exists() and not (target.is_file() and re.search(rb"\A\Z|" + signature, target.read_bytes())):
        raise FileExistsError(f"{target} exists and this command did not write it; choose another path")


def check_writable(target: PathLike) -> None:
    """Raise an `OSError` if `write_file_atomically` could not write `target`. Call it before a long job."""
    with _stage_file(target) as staged_path:
        _check_free_space(staged_path)


@contextmanager
def write_file_atomically(target: PathLike) -> Iterator[Path]:
    """Yield a temporary path, and replace `target` with that file if the block raises no exception.

    An existing `target` keeps its permissions. Missing parent directories are created.

    Raises:
        OSError: If writing fails, with a message that names `target`.
    """
    with _stage_file(target) as staged_path:
        yield staged_path
        target = Path(target).resolve()
        _copy_permissions(target, staged_path)
        try:
            os.replace(staged_path, target)
        except OSError:
            if not target.is_file():
                raise
            # A bind-mounted file, or one in a read-only directory, cannot be replaced by a rename.
            _overwrite_in_place(staged_path, target)


def check_directory_replaceable(
    target: PathLike, manifest_name: str, only: Collection[str] | None = None
) -> None:
    """Check that writing the directory `target` would replace only files that this package wrote.

    Args:
        target: The output directory. It need not exist.
        manifest_name: Name of the JSON file in `target` that lists the files that this package wrote.
        only: Names of the files to be written, besides the manifest.

    Raises:
        FileExistsError: If one of those files, or the manifest, exists and is not listed.
    """
    managed_names = _list_managed_files(Path(target), manifest_name)
    for name in [*sorted(only or ()), manifest_name]:
        if os.path.lexists(Path(target, name)) and name not in managed_names:
            raise FileExistsError(
                f"{target} contains {name}, which this command did not write; choose another directory"
            )


@contextmanager
def write_directory_atomically(
    target: PathLike, manifest_name: str, contents: Mapping[str, object], only: Collection[str] | None = None
) -> Iterator[Path]:
    """Yield a temporary directory, and move its files into `target` if the block raises no exception.

    A replaced file keeps its permissions. Files that this package did not write are never modified.

    Args:
        target: The output directory, which is created if necessary.
        manifest_name: Name of the JSON file in `target` that lists the files that this package wrote.
        contents: The other entries of the manifest. They are read after the block.
        only: Names of the previously written files to remove. None removes all of them.

    Raises:
        FileExistsError: If a file that this package did not write would be replaced.
    """
    target = Path(target).resolve()
    check_directory_replaceable(target, manifest_name, only)
    target.mkdir(parents=True, exist_ok=True)
    with _create_staging_directory(target) as staging_directory:
        new_directory, backup_directory = staging_directory / "new", staging_directory / "backup"
        new_directory.mkdir()
        backup_directory.mkdir()
        yield new_directory

        new_names = set(os.listdir(new_directory))
        check_directory_replaceable(target, manifest_name, new_names)
        old_names = _list_managed_files(target, manifest_name) - {manifest_name}
        removed_names = old_names if only is None else old_names & {*only, *new_names}
        manifest = {**contents, MANAGED_FILES_KEY: sorted(new_names | (old_names - removed_names))}
        with _name_target_in_errors(target):
            manifest_text = json.dumps(manifest, indent=1, ensure_ascii=False) + "\n"
            (new_directory / manifest_name).write_text(manifest_text, "utf-8")
            # The manifest is removed last and added first, so even a killed process never leaves files of
            # two different outputs together.
            renames = [
                (target / name, backup_directory / name)
                for name in [*removed_names, manifest_name]
                if (target / name).exists()
            ]
            for name in [manifest_name, *new_names]:
                _copy_permissions(target / name, new_directory / name)
                renames.append((new_directory / name, target / name))
            _rename_all(renames)


@contextmanager
def lock_directory(directory: PathLike) -> Iterator[None]:
    """Hold an exclusive inter-process lock on `directory`, which is created if necessary.

    The operating system releases the lock when the process ends, even if it is killed. On a file system
    without locks, a warning is logged and the block runs unlocked. A directory that this call created is
    removed again if it is still empty.

    Raises:
        FileExistsError: If `directory` is a file, or another process has locked it.
        OSError: If `directory` is not writable, or its disk is full.
    """
    directory = Path(directory)
    if directory.is_file():
        raise FileExistsError(f"{directory} is a file; expected a directory")
    with ExitStack() as cleanup:
        if not directory.exists():
            cleanup.callback(_remove_if_empty, directory)
        with _name_target_in_errors(directory):
            os.makedirs(directory.resolve(), exist_ok=True)
        if cleanup.enter_context(_acquire_lock(directory)):
            # No other writer is running, so any staging directory was left by a killed process.
            for stale_directory in directory.glob(f"{STAGING_PREFIX}*"):
                shutil.rmtree(stale_directory, ignore_errors=True)
        with _name_target_in_errors(directory), _create_staging_directory(directory) as staging_directory:
            _check_free_space(staging_directory / "probe")
        yield


@contextmanager
def _acquire_lock(directory: Path) -> Iterator[bool]:
    """Lock `directory` without blocking. Yield False if its file system does not support locks."""
    import filelock  # Imported here because it takes tens of milliseconds, and few callers need it.

    lock_path = directory / LOCK_FILENAME
    # The fallback is a marker file, which would keep the directory locked after a crash on another host.
    lock = filelock.FileLock(lock_path, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise FileExistsError(
            f"another run is writing {directory}; wait for it to finish, or choose another directory"
        ) from None
    except OSError as error:
        # An error from opening the lock file has a file name. One from the locking call has none.
        if error.filename is not None:
            raise _make_write_error(directory, error) from None
        logger.warning(
            "%s cannot be locked (%s); do not write to it from a second process", directory, error.strerror
        )
    try:
        yield lock.is_locked
    finally:
        # Unlinking after the release could delete a lock file that another process has just locked. On
        # Windows this call fails, and `release` deletes the file.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()


@contextmanager
def _stage_file(target: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the file name of `target`, on the same file system where possible."""
    with _name_target_in_errors(target):
        path = Path(target).resolve()
        os.makedirs(path.parent, exist_ok=True)
        is_parent_read_only = os.access(path, os.W_OK) and not os.access(path.parent, os.W_OK)
        parent = Path(tempfile.gettempdir()) if is_parent_read_only else path.parent
        with _create_staging_directory(parent) as staging_directory:
            yield staging_directory / path.name


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent`, and delete it afterwards.

    `tempfile.TemporaryDirectory` is not usable here, because it always passes mode 0700.
    """
    directory = parent / f"{STAGING_PREFIX}{uuid.uuid4().hex[:12]}"
    directory.mkdir(STAGING_DIRECTORY_MODE)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _check_free_space(probe_path: Path) -> None:
    probe_path.write_bytes(b"Creating an empty file would succeed on a full disk.")


def _copy_permissions(old_path: Path, new_path: Path) -> None:
    """Copy the mode of the file `old_path`, if it exists, to `new_path`, and its owner where permitted."""
    if not old_path.is_file():
        return
    old_status, new_status = old_path.stat(), new_path.stat()
    if sys.platform != "win32":
        # Any member of a group may assign that group, but only root may assign another owner.
        with suppress(OSError):
            os.chown(new_path, -1, old_status.st_gid)
            os.chown(new_path, old_status.st_uid, -1)
    # File systems without permissions, such as FAT, report one mode for all files and may reject `chmod`.
    if old_status.st_mode != new_status.st_mode:
        new_path.chmod(stat.S_IMODE(old_status.st_mode))


def _overwrite_in_place(source: Path, target: Path) -> None:
    """Copy the contents of `source` into `target`, and restore the previous contents if that fails."""
    previous_contents = target.read_bytes()
    try:
        shutil.copyfile(source, target)
    except BaseException:
        target.write_bytes(previous_contents)
        raise


def _rename_all(renames: list[tuple[Path, Path]]) -> None:
    """Apply the (source, destination) pairs in order. If one fails, roll back the preceding ones."""
    with ExitStack() as rollback:
        for source, destination in renames:
            os.replace(source, destination)
            rollback.callback(os.replace, destination, source)
        rollback.pop_all()


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _list_managed_files(directory: Path, manifest_name: str) -> set[str]:
    """Return the names of the manifest and of the existing files that it lists, if it is valid."""
    try:
        listed_names = json.loads((directory / manifest_name).read_bytes())[MANAGED_FILES_KEY]
        return {manifest_name, *listed_names}.intersection(os.listdir(directory))
    except (OSError, ValueError, KeyError, TypeError):
        return set()


@contextmanager
def _name_target_in_errors(target: PathLike) -> Iterator[None]:
    """Re-raise an `OSError` with a message that names `target` instead of a temporary path."""
    try:
        yield
    except OSError as error:
        raise _make_write_error(target, error) from None


def _make_write_error(target: PathLike, error: OSError) -> OSError:
    return type(error)(f"cannot write {target}: {error.strerror or error}")
