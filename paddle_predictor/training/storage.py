"""Saving and loading of a model directory.

A model is the manifest `predictor.json` and the archive `weights.npz`. Loading executes no code from either.
"""

from __future__ import annotations

import json
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from paddle_predictor._utils.files import check_directory_replaceable, read_text, write_directory_atomically
from paddle_predictor.config import PathLike
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.config.training import TrainingConfig
from paddle_predictor.export.checkpoint import set_weights
from paddle_predictor.training.inventory import Inventory
from paddle_predictor.training.model import ProsodyModel

MANIFEST_FILENAME = "predictor.json"
WEIGHTS_FILENAME = "weights.npz"
FORMAT_VERSION = 3


def check_output_directory(output_directory: PathLike, overwrite: bool) -> None:
    """Check that `save_model` may write to `output_directory`.

    Raises:
        FileExistsError: If saving would replace a file that this package did not write, or would replace a
            model while `overwrite` is false.
    """
    check_directory_replaceable(output_directory, MANIFEST_FILENAME, [WEIGHTS_FILENAME])
    if Path(output_directory, MANIFEST_FILENAME).exists() and not overwrite:
        raise FileExistsError(
            f"{output_directory} already contains a trained model; "
            "specify another output directory, or pass --overwrite (overwrite=True)"
        )


def save_model(model: ProsodyModel, output_directory: PathLike) -> None:
    """Write `model` to `output_directory`, replacing an earlier model and preserving all other files."""
    manifest = {
        "format_version": FORMAT_VERSION,
        "adaptor": asdict(model.adaptor.config),
        "training": asdict(model.training_config),
        "inventory": asdict(model.inventory),
    }
    weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    with write_directory_atomically(output_directory, MANIFEST_FILENAME, manifest) as temporary_directory:
        np.savez(temporary_directory / WEIGHTS_FILENAME, **weights)


def load_model(folder: PathLike) -> ProsodyModel:
    """Load a model that `fit` saved, in this or any earlier release.

    Args:
        folder: The directory that contains `predictor.json` and `weights.npz`.

    Returns:
        The model, in eval mode.

    Raises:
        FileNotFoundError: If either file is missing.
        ValueError: If a file is corrupt, or has the format of a later release.
    """
    manifest_path, weights_path = Path(folder, MANIFEST_FILENAME), Path(folder, WEIGHTS_FILENAME)
    if not manifest_path.is_file():
        raise FileNotFoundError(f"{folder} is not a model directory: it contains no {MANIFEST_FILENAME}")
    try:
        manifest = json.loads(read_text(manifest_path))
        _migrate_manifest(manifest)
        model = ProsodyModel(
            AdaptorConfig().with_overrides(manifest["adaptor"]),
            TrainingConfig().with_overrides(manifest["training"]),
            Inventory(**manifest["inventory"]),
        )
        # Given a path, `np.load` leaks the file handle if the archive is corrupt.
        with open(weights_path, "rb") as file, np.load(file, allow_pickle=False) as archive:
            set_weights(model, dict(archive), weights_path)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        reason = f"{MANIFEST_FILENAME} has no key {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot load the model in {folder}: {reason}") from error
    model.eval()
    return model


def _migrate_manifest(manifest: dict[str, Any]) -> None:
    """Add to `manifest`, in place, the settings that were implicit in formats 1 and 2.

    The weights have the same layout in all formats.

    Raises:
        ValueError: If the format version is unknown.
    """
    version = manifest["format_version"]
    if version == FORMAT_VERSION:
        return
    if version not in (1, 2):
        raise ValueError(
            f"format_version must be 1 to {FORMAT_VERSION}, got {version!r}; upgrade paddle-predictor"
        )
    training, inventory = manifest["training"], manifest["inventory"]
    # Both formats treated sp1 as a built-in pause label.
    if "sp1" not in inventory["phones"]:
        inventory.setdefault("pauses", []).append("sp1")
    # Format 1 had no phone dropout, and one pitch range for all speakers.
    if version == 1:
        training["phone_dropout"] = 0.0
        if inventory["statistics"]:
            pitch_range_hz = training["f0min"], training["f0max"]
            inventory["pitch_ranges_hz"] = dict.fromkeys(inventory["speakers"], pitch_range_hz)


def resolve_model(model: ProsodyModel | PathLike) -> ProsodyModel:
    """Return `model` itself or, if it is a path, the model loaded from that directory."""
    return model if isinstance(model, ProsodyModel) else load_model(model)
