"""Corpus statistics, which convert between physical units and the z-scores that the predictors use."""

from __future__ import annotations

import math
import os
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import Array, to_tensor
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.config import PathLike
from paddle_predictor.config.constraints import FINITE, Constraint, make_id_constraint
from paddle_predictor.config.controls import CONTROLS, SPEAKER_SPEC, ControlValue
import paddle

StatisticsSource: TypeAlias = PathLike | ArrayLike

# The mean pitch of any speaker is between 20 and 2000 Hz.
_MIN_MEAN_LOG_HZ = math.log(20)
_MAX_MEAN_LOG_HZ = math.log(2000)

_STD = Constraint("above 0", lambda std: std > 0)
_PITCH_MEAN = Constraint(
    f"in log Hz, between {_MIN_MEAN_LOG_HZ:.1f} and {_MAX_MEAN_LOG_HZ:.1f}",
    lambda mean: (mean > _MIN_MEAN_LOG_HZ) & (mean < _MAX_MEAN_LOG_HZ),
)
_PITCH_STD = Constraint(f"in log Hz, below {_MIN_MEAN_LOG_HZ:.0f}", lambda std: std < _MIN_MEAN_LOG_HZ)
_ENERGY_MEAN = Constraint("an STFT norm, above 0", lambda mean: mean > 0)


class Statistics:
    """The mean and standard deviation of log pitch or of energy, for a corpus or for each speaker.

    Args:
        source: The path of a PaddleSpeech `*_stats.npy` file, a pair `(mean, std)`, or an array of shape
            (2, speakers).

    Attributes:
        table: The means in row 0 and the standard deviations in row 1, float32 (2, speakers).
        source_name: The path of the file, or "statistics" for an array. Error messages use it.

    Raises:
        OSError: If the file cannot be read.
        ValueError: If the data is not a finite numeric array of a valid shape, or a standard deviation is
            not above 0.
    """

    def __init__(self, source: StatisticsSource) -> None:
        self.source_name = "statistics"
        try:
            if isinstance(source, (str, os.PathLike)):
                self.source_name = str(source)
                source = np.load(source, allow_pickle=False)
            table = np.array(source, np.float32)
        except (ValueError, TypeError, EOFError):
            # NumPy's own message can recommend `allow_pickle=True`, which is unsafe.
            raise ValueError(
                f"{self.source_name} must be a numeric NumPy array of means and standard deviations, with "
                "shape (2,) or (2, speakers)"
            ) from None
        if table.ndim not in (1, 2) or len(table) != 2 or not table.size:
            raise ValueError(f"{self.source_name} must have shape (2,) or (2, speakers), got {table.shape}")
        self.table = table.reshape(2, -1)
        FINITE.check(self.source_name, self.table)
        _STD.check(f"the standard deviation in {self.source_name}", self.table[1])

    @classmethod
    def from_source(cls, feature: str, source: Statistics | StatisticsSource) -> Statistics:
        """Load statistics and check that they are plausible for a feature.

        The check detects swapped pitch and energy files, and pitch statistics in Hz instead of log Hz.

        Args:
            feature: "pitch" or "energy".
            source: A `Statistics`, or any source that the constructor accepts.

        Returns:
            The statistics. A `Statistics` argument is returned without being copied.

        Raises:
            ValueError: If `source` is malformed, or a value is implausible for `feature`.
        """
        statistics = source if isinstance(source, Statistics) else cls(source)
        means, stds = statistics.table
        mean_name = f"the {feature} mean in {statistics.source_name}"
        if feature == "pitch":
            _PITCH_MEAN.check(mean_name, means)
            _PITCH_STD.check(f"the pitch standard deviation in {statistics.source_name}", stds)
        else:
            _ENERGY_MEAN.check(mean_name, means)
        return statistics

    def get_mean_std(self, like: Array, speaker: ControlValue | None = None) -> tuple[Array, Array]:
        """Return the mean and standard deviation for each row of a batch.

        Args:
            like: An array or tensor (B, ...) that determines the type, device and rank of the results.
            speaker: One speaker id, or one per utterance (B,). Required for per-speaker statistics.

        Returns:
            The mean and the standard deviation, each with a shape that broadcasts to that of `like`.

        Raises:
            ValueError: If the statistics are per speaker and `speaker` is missing or invalid.
        """
        speaker_count = self.table.shape[1]
        is_numpy = not validation.is_tensor(like)
        mean_std_pairs = self.table.T if is_numpy else to_tensor(self.table.T.copy(), like)
        if speaker_count > 1:
            if speaker is None:
                raise ValueError(f"speaker is required, because the statistics have {speaker_count} speakers")
            batch = like if like.ndim > 1 else like.reshape([1, -1])
            speaker_ids = validation.validate_control(SPEAKER_SPEC, speaker, batch).reshape([-1])
            validation.check_values("speaker", speaker, *make_id_constraint(speaker_count))
            if is_numpy:
                mean_std_pairs = mean_std_pairs[speaker_ids]
            else:
                mean_std_pairs = paddle.gather(mean_std_pairs, speaker_ids)
        shape = [-1] + [1] * (like.ndim - 1)
        return mean_std_pairs[:, 0].reshape(shape), mean_std_pairs[:, 1].reshape(shape)

    @disable_dy2static
    def normalize(self, values: Array, speaker: ControlValue | None = None) -> Array:
        """Convert log pitch or energy to z-scores.

        Args:
            values: An array or tensor in log Hz or raw energy: a batch (B, ...) or one utterance (T,).
            speaker: One speaker id, or one per utterance (B,). Required for per-speaker statistics.

        Returns:
            The z-scores, with the type and shape of `values`.

        Raises:
            ValueError: If the statistics are per speaker and `speaker` is missing or invalid.
        """
        mean, std = self.get_mean_std(values, speaker)
        return (values - mean) / std

    @disable_dy2static
    def restore(self, values: Array, speaker: ControlValue | None = None) -> Array:
        """Convert z-scores to log pitch or energy. This is the inverse of `normalize`.

        Args:
            values: An array or tensor of z-scores: a batch (B, ...) or one utterance (T,).
            speaker: One speaker id, or one per utterance (B,). Required for per-speaker statistics.

        Returns:
            The values in log Hz or raw energy, with the type and shape of `values`.

        Raises:
            ValueError: If the statistics are per speaker and `speaker` is missing or invalid.
        """
        mean, std = self.get_mean_std(values, speaker)
        return values * std + mean


def require_statistics(control_name: str, statistics: Statistics | None) -> None:
    """Raise `ValueError` if `statistics` is None. `control_name` is the control that requires them."""
    if statistics is None:
        feature = CONTROLS[control_name].feature
        raise ValueError(
            f"{control_name} needs the corpus's {feature} statistics, but none are set: pass {feature}_stats "
            f"(--{feature}-stats) or call VarianceAdaptor.set_statistics()"
        )


def load_statistics(
    pitch: Statistics | StatisticsSource | None, energy: Statistics | StatisticsSource | None
) -> dict[str, Statistics]:
    """Load and validate the sources that are not None, and return them under "pitch" and "energy"."""
    sources = {"pitch": pitch, "energy": energy}
    return {
        feature: Statistics.from_source(feature, source)
        for feature, source in sources.items()
        if source is not None
    }
