"""The configuration of `fit`, and the defaults that depend on the size of the corpus."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from paddle_predictor.config.base import BaseConfig, define_setting, document_settings
from paddle_predictor.config.constraints import (
    DROPOUT_RATE,
    NON_NEGATIVE,
    NON_NEGATIVE_COUNT,
    ODD_COUNT,
    POSITIVE,
    POSITIVE_COUNT,
)

# A model quickly overfits a small corpus, so that gets a smaller model, more regularization and more epochs.
# Each pair has the default for at most 50,000 phones (one or two hours of speech) and for at least 800,000.
CORPUS_PHONE_COUNTS = (50_000, 800_000)
DEFAULTS_BY_CORPUS_SIZE = {
    "encoder_blocks": (4, 6),
    "encoder_dropout": (0.2, 0.1),
    "phone_dropout": (0.05, 0.02),
    "epochs": (36, 12),
    "batch_tokens": (1200, 2400),
    "learning_rate": (0.005, 0.003),
    "weight_decay": (1.2, 0.3),
}
HIDDEN_SIZES = (64, 128)  # For the encoder and each predictor.
HIDDEN_SIZE_SETTINGS = ("adim", "duration_predictor_chans", "pitch_predictor_chans", "energy_predictor_chans")

# In `fit`, these override the defaults of `AdaptorConfig`, which are sized for a complete FastSpeech2.
FIT_ADAPTOR_DEFAULTS = {
    **dict.fromkeys(HIDDEN_SIZE_SETTINGS, HIDDEN_SIZES[1]),
    "duration_predictor_layers": 1,
    "duration_predictor_dropout_rate": 0.0,
    "pitch_unvoiced": "head",
    "pitch_predictor_layers": 1,
    "pitch_predictor_dropout": 0.0,
    "energy_predictor_layers": 1,
    "energy_predictor_dropout": 0.0,
}


# The `repr` is hashed into `resume.npz`. Changing the name of this class, or the names or order of its
# fields, prevents interrupted training runs from resuming.
@document_settings
@dataclass(frozen=True)
class TrainingConfig(BaseConfig):
    """The settings in the `training` section of `fit`'s YAML file. None selects a value from the corpus."""

    encoder_blocks: int | None = define_setting(
        None, "Number of residual convolution blocks in the phone encoder", POSITIVE_COUNT
    )
    encoder_kernel_size: int = define_setting(3, "Kernel size of the phone encoder", ODD_COUNT)
    encoder_dropout: float | None = define_setting(None, "Dropout rate of the phone encoder", DROPOUT_RATE)
    phone_dropout: float | None = define_setting(
        None, "Fraction of phone embeddings that are zeroed during training", DROPOUT_RATE
    )
    epochs: int | None = define_setting(None, "Number of passes over the training corpus", POSITIVE_COUNT)
    batch_tokens: int | None = define_setting(
        None, "Number of phones per batch, including padding", POSITIVE_COUNT
    )
    learning_rate: float | None = define_setting(
        None, "Peak learning rate of the AdamW optimizer", NON_NEGATIVE
    )
    weight_decay: float | None = define_setting(None, "Weight decay of the AdamW optimizer", NON_NEGATIVE)
    pitch_weight: float = define_setting(
        0.075, "Weight of the pitch loss, relative to the duration loss", NON_NEGATIVE
    )
    pitch_step_weight: float = define_setting(
        0.225, "Weight of the loss on pitch differences between consecutive voiced phones", NON_NEGATIVE
    )
    voicing_weight: float = define_setting(
        0.125, "Weight of the voicing loss, relative to the duration loss", NON_NEGATIVE
    )
    energy_weight: float = define_setting(
        0.125, "Weight of the energy loss, relative to the duration loss", NON_NEGATIVE
    )
    seed: int = define_setting(
        0, "Random seed for weight initialization, batch order and dropout", NON_NEGATIVE_COUNT
    )
    f0min: float | None = define_setting(
        None, "Lower bound of pitch extraction in Hz; None estimates it per speaker", POSITIVE
    )
    f0max: float | None = define_setting(
        None, "Upper bound of pitch extraction in Hz; None estimates it per speaker", POSITIVE
    )

    def with_corpus_defaults(self, phone_count: int) -> Any:
        """Return a copy in which the corpus-dependent settings that are None have their default values.

        Args:
            phone_count: Number of phones in the training corpus.

        Returns:
            A `TrainingConfig`. It is annotated as `Any` because no annotation can express that those settings
            are no longer optional.
        """
        defaults: dict[str, Any] = {}
        for name, endpoints in DEFAULTS_BY_CORPUS_SIZE.items():
            if getattr(self, name) is None:
                value = _interpolate_by_corpus_size(endpoints, phone_count)
                defaults[name] = round(value) if isinstance(endpoints[0], int) else round(value, 4)
        return replace(self, **defaults)


def choose_hidden_size(phone_count: int) -> int:
    """Return the default of the `HIDDEN_SIZE_SETTINGS`, a multiple of 32, for `phone_count` phones."""
    return 32 * round(_interpolate_by_corpus_size(HIDDEN_SIZES, phone_count) / 32)


def _interpolate_by_corpus_size(endpoints: tuple[float, float], phone_count: int) -> float:
    """Interpolate between the values at the two `CORPUS_PHONE_COUNTS`, linearly in log `phone_count`."""
    return float(np.interp(np.log(max(phone_count, 1)), np.log(CORPUS_PHONE_COUNTS), endpoints))
