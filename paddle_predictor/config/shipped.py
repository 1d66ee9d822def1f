"""Lookup of the YAML files in `configs/`, which are installed with the package."""

from __future__ import annotations

from pathlib import Path

from paddle_predictor.config import PathLike

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def list_shipped_configs() -> dict[str, Path]:
    """Return the path of each shipped file by its name without the extension, such as "default"."""
    directory = _PACKAGE_DIRECTORY / "configs"
    if not directory.is_dir():  # In a source checkout, the directory is next to the package.
        directory = _PACKAGE_DIRECTORY.parent / "configs"
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def find_config(path: PathLike) -> PathLike:
    """Return the shipped file that `path` names, or `path` itself if it is a file or names none."""
    return path if Path(path).is_file() else list_shipped_configs().get(str(path), path)
