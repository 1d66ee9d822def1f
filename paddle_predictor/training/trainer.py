"""The training loop of `fit`: optimizer steps, weight averaging and selection of the best epoch."""

from __future__ import annotations

import logging
import math

import numpy as np

from paddle_predictor._utils.extras import import_optional
from paddle_predictor.training.batching import Sample, collate_samples, count_phones, group_by_length
from paddle_predictor.training.checkpoint import StateDict, TrainingCheckpoint
from paddle_predictor.training.loss import compute_loss
from paddle_predictor.training.model import ProsodyModel
import paddle
from paddle import distributed

logger = logging.getLogger(__name__)

# The learning rate rises linearly over the first fraction of the run, then decays linearly.
WARMUP_FRACTION = 0.03
FINAL_LEARNING_RATE_FRACTION = 0.1
MAX_GRADIENT_NORM = 1.0

# The saved weights are an exponential moving average, which approximates an ensemble. Consecutive steps have
# nearly identical weights, so the average is updated only every few steps.
MAX_AVERAGING_WINDOW_STEPS = 600
AVERAGING_INTERVAL_STEPS = 4

MIN_BATCHES_PER_EPOCH = 8  # Reduces the batch size for a tiny corpus, which would get too few steps.


class Trainer:
    """Trains a model with AdamW, in one process or in each process of a distributed run.

    Args:
        model: The model to train in place. Its `training_config` provides the hyperparameters.
        checkpoint: The state to resume from. It is updated and saved after every epoch.
    """

    def __init__(self, model: ProsodyModel, checkpoint: TrainingCheckpoint) -> None:
        self.model = model
        self.checkpoint = checkpoint
        self.config = model.training_config
        self.rank = distributed.get_rank()
        self.world_size = distributed.get_world_size()
        self._state_tensors = model.state_dict()
        # Biases and normalization parameters are one-dimensional, and are excluded from weight decay.
        decayed_names = {parameter.name for parameter in model.parameters() if parameter.ndim > 1}
        self.optimizer = paddle.optimizer.AdamW(
            beta2=0.98,
            parameters=model.parameters(),
            weight_decay=self.config.weight_decay,
            apply_decay_param_fun=lambda name: name in decayed_names,
            grad_clip=paddle.nn.ClipGradByGlobalNorm(MAX_GRADIENT_NORM),
        )
        checkpoint.restore_state(model, self.optimizer)
        self._parallel_model = model
        if self.world_size > 1:
            distributed.init_parallel_env()
            # The model has no decoder, so the pitch and energy embeddings receive no gradient.
            self._parallel_model = paddle.DataParallel(model, find_unused_parameters=True)

    def train_model(self, train_samples: list[Sample], dev_samples: list[Sample]) -> None:
        """Run the remaining epochs, then load the best averaged weights and switch to eval mode.

        Args:
            train_samples: The training set.
            dev_samples: The held-out set that selects the best epoch. If it is empty, the last epoch is used.

        Raises:
            RuntimeError: If the loss becomes NaN or infinite.
        """
        checkpoint = self.checkpoint
        if checkpoint.completed_epochs and self.rank == 0:
            logger.info("resuming after epoch %d from %s", checkpoint.completed_epochs, checkpoint.path)
        for epoch_index in range(checkpoint.completed_epochs, self.config.epochs):
            epoch_label = f"epoch {epoch_index + 1}/{self.config.epochs}"
            train_loss = self._train_epoch(epoch_index, train_samples, epoch_label)
            message = f"{epoch_label}: train loss {train_loss:.4f}"
            dev_loss = 0.0  # Without a dev set all epochs tie, and the latest one wins.
            if dev_samples:
                dev_loss = self._compute_dev_loss(dev_samples)
                message += f", dev loss {dev_loss:.4f}"
            if dev_loss <= checkpoint.best_loss or not checkpoint.best_weights:
                checkpoint.best_loss = dev_loss
                checkpoint.best_weights = dict(checkpoint.average_weights)
            checkpoint.completed_epochs = epoch_index + 1
            if self.rank == 0:
                checkpoint.save_state(self.model, self.optimizer)
                logger.info(message)
        self.model.set_state_dict(checkpoint.best_weights)
        self.model.eval()

    def _train_epoch(self, epoch_index: int, samples: list[Sample], epoch_label: str) -> float:
        """Train for one epoch and return the mean loss of its batches."""
        # Seeding per epoch makes a resumed run identical to an uninterrupted one.
        rng = np.random.default_rng([self.config.seed, epoch_index])
        index_batches = self._sample_batches(samples, rng)
        paddle.seed(int(rng.integers(2**31)) + self.rank)
        self.model.train()
        # With `disable=None`, tqdm shows the bar only on a terminal.
        progress_bar = import_optional("tqdm", "corpus").tqdm(
            index_batches, desc=epoch_label, leave=False, disable=True if self.rank > 0 else None
        )
        losses = []
        for step, indices in enumerate(progress_bar, 1):
            completed_fraction = (epoch_index + (step - 0.5) / len(index_batches)) / self.config.epochs
            self.optimizer.set_lr(self._compute_learning_rate(completed_fraction))
            batch = collate_samples([samples[index] for index in indices])
            predictions = self._parallel_model(**batch)
            loss = compute_loss(self.model, predictions, batch, self.checkpoint.completed_steps)
            losses.append(loss.item())
            if not math.isfinite(losses[-1]):
                raise RuntimeError(
                    f"training diverged in {epoch_label}: the loss is {losses[-1]}; "
                    f"use a learning_rate below {self.config.learning_rate}"
                )
            loss.backward()
            self.optimizer.step()
            self.optimizer.clear_grad()
            self.checkpoint.completed_steps += 1
            if step % AVERAGING_INTERVAL_STEPS == 0 or step == len(index_batches):
                self._update_average_weights()
        return float(np.mean(losses))

    def _compute_learning_rate(self, completed_fraction: float) -> float:
        """Return the learning rate after `completed_fraction` of the run, from 0 to 1."""
        warmup_factor = completed_fraction / WARMUP_FRACTION
        decay_factor = 1 - (1 - FINAL_LEARNING_RATE_FRACTION) * completed_fraction
        return self.config.learning_rate * min(warmup_factor, decay_factor)

    def _sample_batches(self, samples: list[Sample], rng: np.random.Generator) -> list[list[int]]:
        """Return the sample indices of this rank's batches for one epoch, in random order."""
        max_tokens = min(self.config.batch_tokens, count_phones(samples) // MIN_BATCHES_PER_EPOCH)
        index_batches = group_by_length(samples, max_tokens, rng)
        # All ranks must take the same number of steps, so a few batches are repeated if necessary.
        padded_batch_count = math.ceil(len(index_batches) / self.world_size) * self.world_size
        batch_order = np.resize(rng.permutation(len(index_batches)), padded_batch_count)
        return [index_batches[index] for index in batch_order[self.rank :: self.world_size]]

    def _copy_weights(self) -> StateDict:
        return {name: tensor.numpy() for name, tensor in self._state_tensors.items()}

    def _update_average_weights(self) -> None:
        """Update the moving average, whose window is a tenth of the steps so far, up to a maximum."""
        window_steps = min(self.checkpoint.completed_steps / 10, MAX_AVERAGING_WINDOW_STEPS)
        update_rate = min(AVERAGING_INTERVAL_STEPS / window_steps, 1)
        average_weights = self.checkpoint.average_weights
        for name, current in self._copy_weights().items():
            previous = average_weights.get(name, current)
            # Not in place, because `best_weights` shares these arrays.
            average_weights[name] = previous + update_rate * (current - previous)

    @paddle.no_grad()
    def _compute_dev_loss(self, samples: list[Sample]) -> float:
        """Return the loss of the averaged weights on `samples`, weighting each batch by its phone count."""
        training_weights = self._copy_weights()
        self.model.set_state_dict(self.checkpoint.average_weights)
        self.model.eval()
        losses, phone_counts = [], []
        for indices in group_by_length(samples):
            batch_samples = [samples[index] for index in indices]
            batch = collate_samples(batch_samples)
            losses.append(compute_loss(self.model, self.model(**batch), batch, step=None).item())
            phone_counts.append(count_phones(batch_samples))
        self.model.set_state_dict(training_weights)
        return float(np.average(losses, weights=phone_counts))
