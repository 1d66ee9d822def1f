"""The training loss of `fit`: a weighted sum of the adaptor's losses and a loss on pitch differences."""

from __future__ import annotations

import numpy as np

from paddle_predictor._utils.arrays import to_tensor
from paddle_predictor.prosody.results import Predictions
from paddle_predictor.training.batching import Batch
from paddle_predictor.training.model import ProsodyModel
import paddle
from paddle import Tensor


def compute_loss(model: ProsodyModel, predictions: Predictions, batch: Batch, step: int | None) -> Tensor:
    """Compute the weighted loss of one batch.

    Args:
        model: Provides the adaptor's loss function and, in `training_config`, the loss weights.
        predictions: The output of `model(**batch)`.
        batch: The inputs and targets.
        step: The number of optimizer steps so far, which sets the KL warm-up of a VAE. None applies the
            full KL weight.

    Returns:
        A scalar tensor.
    """
    config = model.training_config
    targets = {name: tensor for name, tensor in batch.items() if name not in ("phones", "speaker")}
    losses = model.adaptor.loss(predictions, **targets, step=step)
    # `losses.total` already contains the weighted KL term and every other loss with weight 1.
    total = losses.total
    if predictions.pitch is not None:
        total = total + (config.pitch_weight - 1) * losses.pitch
        total = total + (config.voicing_weight - 1) * losses.voicing
        total = total + config.pitch_step_weight * compute_pitch_step_loss(predictions.pitch, batch["pitch"])
    if predictions.energy is not None:
        total = total + (config.energy_weight - 1) * losses.energy
    return total


def compute_pitch_step_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Compute the mean squared error of the differences between consecutive voiced pitch values.

    A speaker's pitch level drifts between phrases for reasons that the phones do not determine, and a model
    that is trained on absolute values alone overfits that drift. Differences are invariant to it.

    Args:
        predicted: The predicted z-scores, shape (B, N, 1), where N counts phones or frames.
        target: The target z-scores, shape (B, N), with 0 at unvoiced and padded positions.

    Returns:
        A scalar tensor, which is 0 if no utterance has two voiced values.
    """
    voiced_indices = np.flatnonzero(target.numpy()).astype("int64")
    utterance_indices = voiced_indices // target.shape[1]
    is_same_utterance = utterance_indices[1:] == utterance_indices[:-1]
    if not is_same_utterance.any():
        return paddle.zeros([])
    errors = (predicted.squeeze(2) - target).flatten()
    previous_errors = paddle.gather(errors, to_tensor(voiced_indices[:-1][is_same_utterance], errors))
    next_errors = paddle.gather(errors, to_tensor(voiced_indices[1:][is_same_utterance], errors))
    return (next_errors - previous_errors).square().mean()
