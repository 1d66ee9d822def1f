"""The checkpoint `resume.npz`, from which `fit` resumes an interrupted run.

The archive contains the scalars `paddle_predictor_run` (the fingerprint of the run), `epochs`, `steps` and
`best_loss`, and one array per `GROUP:NAME`, where the group is `model`, `optimizer`, `average` or `best`.
Checkpoints of earlier releases must remain resumable, so the keys and the fingerprint must not change.
"""

from __future__ import annotations

import hashlib
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from paddle_predictor._utils.files import check_safe_to_overwrite, write_file_atomically
from paddle_predictor.config import PathLike
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.config.training import TrainingConfig
from paddle_predictor.training.batching import Sample
from paddle_predictor.training.inventory import Inventory
import paddle

StateDict = dict[str, np.ndarray]

CHECKPOINT_FILENAME = "resume.npz"
FINGERPRINT_KEY = "paddle_predictor_run"  # Also the signature that identifies the file as a checkpoint.


def compute_fingerprint(
    adaptor_config: AdaptorConfig,
    training_config: TrainingConfig,
    inventory: Inventory,
    world_size: int,
    samples: Iterable[Sample],
) -> str:
    """Hash every input that determines the result of a training run.

    Args:
        adaptor_config: The settings of the adaptor.
        training_config: The training settings, with the defaults resolved.
        inventory: The corpus metadata.
        world_size: The number of training processes.
        samples: The training samples, followed by the dev samples.

    Returns:
        A hexadecimal SHA-256 digest.
    """
    digest = hashlib.sha256(repr((adaptor_config, training_config, inventory, world_size)).encode())
    for sample in samples:
        for array in sample.values():
            digest.update(array.tobytes())
    return digest.hexdigest()


class TrainingCheckpoint:
    """The state of a training run that persists across epochs.

    The constructor loads the checkpoint in `output_directory`, if there is one.

    Args:
        output_directory: The output directory of `fit`.

    Attributes:
        path: The path of the checkpoint file.
        fingerprint: The result of `compute_fingerprint` for the run, or None before it is known.
        completed_epochs: The number of finished epochs.
        completed_steps: The number of optimizer steps so far.
        average_weights: The exponential moving average of the model's weights.
        best_weights: The value of `average_weights` after the epoch with the lowest dev loss.
        best_loss: The dev loss of `best_weights`, which is 0 without a dev set.

    Raises:
        FileExistsError: If `path` exists and is not a checkpoint.
        ValueError: If the checkpoint is corrupt.
    """

    def __init__(self, output_directory: PathLike) -> None:
        self.path = Path(output_directory, CHECKPOINT_FILENAME)
        self.fingerprint: str | None = None
        self.completed_epochs = 0
        self.completed_steps = 0
        self.average_weights: StateDict = {}
        self.best_weights: StateDict = {}
        self.best_loss = np.inf
        self._loaded_model_state: StateDict = {}
        self._loaded_optimizer_state: StateDict = {}
        check_safe_to_overwrite(self.path, FINGERPRINT_KEY.encode())
        if self.path.exists():
            self._load_file()

    def _load_file(self) -> None:
        groups = {
            "model": self._loaded_model_state,
            "optimizer": self._loaded_optimizer_state,
            "average": self.average_weights,
            "best": self.best_weights,
        }
        try:
            # Given a path, `np.load` leaks the file handle if the archive is corrupt.
            with open(self.path, "rb") as file, np.load(file, allow_pickle=False) as archive:
                self.fingerprint = archive[FINGERPRINT_KEY].item()
                self.completed_epochs = archive["epochs"].item()
                self.completed_steps = archive["steps"].item()
                self.best_loss = archive["best_loss"].item()
                for key in archive:
                    group, _, name = key.partition(":")
                    if name:
                        groups[group][name] = archive[key]
        except (ValueError, KeyError, EOFError, OSError, NotImplementedError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"the checkpoint {self.path} is corrupt and cannot be resumed; delete it to restart training"
            ) from error

    def bind_to_run(self, fingerprint: str) -> None:
        """Record the `fingerprint` of the current run.

        Raises:
            FileExistsError: If the loaded checkpoint has a different fingerprint.
        """
        if self.fingerprint not in (None, fingerprint):
            raise FileExistsError(
                f"{self.path} is the checkpoint of an unfinished run with different data or settings; "
                "repeat the original command to resume it, or delete the file"
            )
        self.fingerprint = fingerprint

    def restore_state(self, model: paddle.nn.Layer, optimizer: paddle.optimizer.Optimizer) -> None:
        """Copy the loaded state into `model` and `optimizer`. Do nothing if no checkpoint was loaded."""
        if self.completed_epochs:
            model.set_state_dict(self._loaded_model_state)
            optimizer.set_state_dict(
                {name: paddle.to_tensor(array) for name, array in self._loaded_optimizer_state.items()}
            )

    def save_state(self, model: paddle.nn.Layer, optimizer: paddle.optimizer.Optimizer) -> None:
        """Atomically replace the checkpoint file with the current state."""
        entries: dict[str, Any] = {
            FINGERPRINT_KEY: self.fingerprint,
            "epochs": self.completed_epochs,
            "steps": self.completed_steps,
            "best_loss": self.best_loss,
        }
        groups = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "average": self.average_weights,
            "best": self.best_weights,
        }
        for group, state in groups.items():
            entries.update({f"{group}:{name}": np.asarray(value) for name, value in state.items()})
        with write_file_atomically(self.path) as temporary_path:
            np.savez(temporary_path, **entries)
