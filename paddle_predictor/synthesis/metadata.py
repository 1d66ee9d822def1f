"""Model metadata for synthesis: phone names, frame rate and feature statistics."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import ArrayLike

from paddle_predictor._utils import validation
from paddle_predictor._utils.files import read_text
from paddle_predictor.config import PathLike
from paddle_predictor.config.controls import CONTROLS
from paddle_predictor.config.loading import read_yaml
from paddle_predictor.prosody.variances.statistics import Statistics, require_statistics
from paddle_predictor.synthesis import paddlespeech_api
from paddle_predictor.synthesis.models import (
    PREDICTED_FEATURES,
    WAVEFORM_MODEL_TYPES,
    count_phones,
    get_acoustic_model,
    get_model_type,
)

if TYPE_CHECKING:
    from paddle_predictor.export.runtime import ExportedModel
    from paddle.nn import Layer

# A `*_stats.npy` file, its contents, or the loaded statistics.
StatisticsSource = PathLike | ArrayLike | Statistics

_FILES_ATTRIBUTE = "paddle_predictor_model_files"


class ModelFiles(NamedTuple):
    """The files of a trained model other than its checkpoint. None means that a file is unknown.

    Attributes:
        config: The recipe's YAML file, or its contents.
        phones_dict: The recipe's `phone_id_map.txt`.
        speech_stats: The path of `speech_stats.npy`, which is used only to find the other statistics.
        pitch_stats: The mean and standard deviation of log pitch.
        energy_stats: The mean and standard deviation of energy.
    """

    config: PathLike | Mapping[str, Any] | None = None
    phones_dict: PathLike | None = None
    speech_stats: PathLike | None = None
    pitch_stats: StatisticsSource | None = None
    energy_stats: StatisticsSource | None = None

    def with_defaults(self, defaults: ModelFiles) -> ModelFiles:
        """Return a copy in which each unknown file is taken from `defaults`."""
        known = {name: value for name, value in self._asdict().items() if value is not None}
        return defaults._replace(**known)

    def find_statistics_file(self, feature: str) -> Path | None:
        """Return the `*_stats.npy` of "pitch" or "energy" that is stored with these files, or None."""
        if self.speech_stats:
            directories = [Path(self.speech_stats).parent]
        elif self.phones_dict:
            # A released model has all its files in one directory. A recipe has its phone map in `dump/` and
            # its statistics in `dump/train/`, and a JETS recipe has no `speech_stats.npy`.
            directories = [Path(self.phones_dict).parent, Path(self.phones_dict).parent / "train"]
        else:
            return None
        paths = (directory / f"{feature}_stats.npy" for directory in directories)
        return next((path for path in paths if path.is_file()), None)


def make_model_files(config: Mapping[str, Any], phones_dict: PathLike, speech_stats: PathLike) -> ModelFiles:
    """Return `ModelFiles` with absolute paths, which stay valid if the working directory changes."""
    return ModelFiles(config, os.path.abspath(phones_dict), os.path.abspath(speech_stats))


def get_executor_files(executor: Any) -> ModelFiles:
    """Return the files from which a `TTSExecutor` or a server's executor loaded its acoustic model."""
    return make_model_files(executor.am_config, executor.phones_dict, executor.am_stat)


def record_model_files(layer: Layer, files: ModelFiles) -> None:
    """Store `files` on a model or its `am_inference` wrapper, for `ModelMetadata.from_model` to find."""
    vars(get_acoustic_model(layer))[_FILES_ATTRIBUTE] = files


@dataclass(eq=False)
class ModelMetadata:
    """The phone names, frame rate and statistics of an acoustic model.

    Each is read from `files` on first use, so a request that does not need a file works without it.

    Attributes:
        model_type: A key of `PREDICTED_FEATURES`.
        phone_count: The number of phone ids that the model accepts.
        files: Where to read the metadata from.
        default_phones: The phone names by id, used if `files.phones_dict` is None.
        reduction_factor: The mel frames that one unit of duration produces.
        waveform_config: `fs` and `n_shift` of a model that generates the waveform itself.
        is_exported: Whether the model is a static graph, which contains the statistics that it needs.
        statistics: The statistics of "pitch" and "energy" that have been loaded so far.
    """

    model_type: str
    phone_count: int
    files: ModelFiles
    default_phones: Sequence[str] | None = None
    reduction_factor: int = 1
    waveform_config: Mapping[str, int] | None = None
    is_exported: bool = False
    statistics: dict[str, Statistics] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Statistics that the caller specified are validated eagerly.
        for feature in ("pitch", "energy"):
            if getattr(self.files, f"{feature}_stats") is not None:
                self.load_statistics(feature)

    @classmethod
    def from_model(cls, model: Layer, files: ModelFiles, fallback: ModelFiles | None = None) -> ModelMetadata:
        """Describe a dygraph model.

        Args:
            model: A FastSpeech2, SpeedySpeech, JETS or VITS.
            files: The files that the user specified. They take precedence over those that
                `record_model_files` stored on the model.
            fallback: The values for fields that are None in both `files` and the recorded files.

        Raises:
            TypeError: If the model does not support controls.
        """
        model_type = get_model_type(model)
        paddlespeech_api.check_attributes(model)
        paddlespeech_api.check_parameters(model)
        recorded = vars(model).get(_FILES_ATTRIBUTE, ModelFiles())
        waveform_config = None
        if model_type in WAVEFORM_MODEL_TYPES:
            waveform_config = {"fs": model.fs, "n_shift": model.generator.upsample_factor}
        return cls(
            model_type,
            count_phones(model),
            files.with_defaults(recorded).with_defaults(fallback or ModelFiles()),
            reduction_factor=getattr(model, "reduction_factor", 1),
            waveform_config=waveform_config,
        )

    @classmethod
    def from_export(cls, model: ExportedModel, files: ModelFiles) -> ModelMetadata:
        """Describe a graph of `export-fastspeech2`. `files` take precedence over its `export.json`.

        Raises:
            ValueError: If the graph does not turn phone ids into a mel spectrogram.
        """
        if "mel" not in model.outputs or "text" not in model.metadata.get("id_counts", {}):
            raise ValueError(
                "acoustic_model must be a graph that export-fastspeech2 wrote without --streaming, got one "
                f"with the inputs {', '.join(model.inputs)} and the outputs {', '.join(model.outputs)}"
            )
        stored = ModelFiles(
            config={"fs": model.sample_rate, "n_shift": model.hop_length},
            pitch_stats=model.metadata.get("pitch_stats"),
        )
        return cls(
            "FastSpeech2",
            model.metadata["id_counts"]["text"],
            files.with_defaults(stored),
            default_phones=list_names_by_id(model.phone_ids) if model.phone_ids else None,
            is_exported=True,
        )

    def supports_feature(self, feature: str) -> bool:
        """Return whether the model predicts `feature`, which is "time" (durations), "pitch" or "energy"."""
        return feature in PREDICTED_FEATURES[self.model_type]

    def check_controls(self, names: Iterable[str]) -> None:
        """Check that the model supports the controls of these names, and load the statistics they need.

        Raises:
            ValueError: If the model does not predict a control's feature, or its statistics are unknown.
        """
        for name in names:
            control = CONTROLS[name]
            if not self.supports_feature(control.feature):
                raise ValueError(
                    f"{name} is not supported for {self.model_type}, which predicts no {control.feature}"
                )
            if control.needs_statistics and not self.is_exported:
                require_statistics(name, self.load_statistics(control.feature))

    def load_statistics(self, feature: str) -> Statistics | None:
        """Load, cache and return the statistics of "pitch" or "energy". Return None if they are unknown."""
        if feature not in self.statistics:
            source = getattr(self.files, f"{feature}_stats")
            if source is None:
                source = self.files.find_statistics_file(feature)
            if source is None:
                return None
            self.statistics[feature] = Statistics.from_source(feature, source)
        return self.statistics[feature]

    def get_pitch_mean_std(self, speaker_id: int | None = None) -> tuple[float, float]:
        """Return the mean and standard deviation of a speaker's pitch, in log Hz.

        Raises:
            ValueError: If the statistics are unknown, or are per speaker and lack `speaker_id`.
        """
        statistics = self.load_statistics("pitch")
        if statistics is None:
            raise ValueError("this pitch control needs the corpus's pitch statistics: pass pitch_stats")
        speaker_count = statistics.table.shape[1]
        column = 0 if speaker_count == 1 else speaker_id
        if column is None or not 0 <= column < speaker_count:
            raise ValueError(
                f"spk_id must be in [0, {speaker_count}), the speakers of pitch_stats, got {speaker_id}"
            )
        mean, standard_deviation = statistics.table[:, column].tolist()
        return mean, standard_deviation

    @cached_property
    def sample_rate(self) -> int:
        """The samples per second of the waveform."""
        return validation.validate_positive_int("fs", self._frame_config["fs"])

    @cached_property
    def hop_length(self) -> int:
        """The samples in one unit of the model's durations."""
        hop_length = validation.validate_positive_int("n_shift", self._frame_config["n_shift"])
        return hop_length * self.reduction_factor

    @cached_property
    def _frame_config(self) -> dict[str, Any]:
        config = self.files.config or {}
        values = dict(config) if isinstance(config, Mapping) else read_yaml(config)
        if self.waveform_config:
            # The model's `fs` is only its constructor's default if the recipe does not pass one.
            values = {**self.waveform_config, **values, "n_shift": self.waveform_config["n_shift"]}
        if not {"fs", "n_shift"} <= values.keys():
            raise ValueError(
                "pauses and timestamps need fs and n_shift: pass the recipe's YAML as config (--config)"
            )
        return values

    @cached_property
    def phones(self) -> list[str]:
        """The name of each phone id."""
        path = self.files.phones_dict
        phones = self.default_phones if path is None else read_id_map(path)
        if phones is None:
            raise ValueError(
                "pauses and timestamps need phone_id_map.txt: pass it as phones_dict (--phones-dict)"
            )
        if len(phones) != self.phone_count:
            raise ValueError(
                f"{path or 'the phone map'} has {len(phones)} phones, but the model has {self.phone_count}"
            )
        return list(phones)

    def check_timestamps_available(self) -> None:
        """Raise ValueError unless the frame rate and the phone names, which timestamps need, are known."""
        _ = self.sample_rate, self.hop_length, self.phones

    def get_pause_phone_id(self, phone: str) -> int:
        """Return the id of the pause phone `phone`.

        Raises:
            ValueError: If the phone map does not contain it.
        """
        if phone not in self.phones:
            raise ValueError(
                f"the phone {phone!r} is needed for a pause, "
                f"but is not in {self.files.phones_dict or 'the phone map'}"
            )
        return self.phones.index(phone)


def list_names_by_id(ids_by_name: Mapping[str, int]) -> list[str]:
    """Return the keys of `ids_by_name` in the order of their ids."""
    return sorted(ids_by_name, key=ids_by_name.__getitem__)


def read_id_map(path: PathLike) -> list[str]:
    """Return the names by id from a file such as `phone_id_map.txt`, whose lines are `name id`.

    Raises:
        ValueError: If a line has another form, or the ids are not 0, 1, 2 and so on, each once.
    """
    rows = [line.strip().rsplit(maxsplit=1) for line in read_text(path).splitlines() if line.strip()]
    names = {int(row[1]): row[0] for row in rows if len(row) == 2 and row[1].isdecimal()}
    if not rows or sorted(names) != list(range(len(rows))):
        raise ValueError(f"{path} must have one `name id` pair per line, with each id from 0 up once")
    return [names[index] for index in range(len(rows))]
