"""One interface for the two kinds of acoustic model that `Synthesizer` accepts: dygraph and exported."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from paddle_predictor._utils.arrays import to_tensor
from paddle_predictor.config.constraints import make_id_constraint, validate_array
from paddle_predictor.export.runtime import ExportedModel
from paddle_predictor.synthesis.backends import AcousticBackend, DygraphBackend, ExportedBackend
from paddle_predictor.synthesis.calls import InferenceCall, list_positional_parameters
from paddle_predictor.synthesis.copies import clone_for_inference
from paddle_predictor.synthesis.metadata import ModelFiles, ModelMetadata
from paddle_predictor.synthesis.model_lock import ModelLock
from paddle_predictor.synthesis.models import (
    WAVEFORM_MODEL_TYPES,
    count_speakers,
    get_acoustic_model,
    has_tone_embedding,
)
from paddle_predictor.synthesis.paddlespeech_api import check_attributes
from paddle.nn import Layer


class AcousticOutput(NamedTuple):
    """What one model call generated: a `mel` (L, n_mels), or the `waveform` (samples,) of JETS or VITS."""

    mel: np.ndarray | None
    waveform: np.ndarray | None


class ModelAdapter(Protocol):
    """An acoustic model as `Synthesizer` sees it.

    Attributes:
        metadata: The model's metadata.
        takes_tones: Whether the model needs tone ids from the frontend.
        speaker_count: The number of speaker ids, or 0 if the model takes none.
        speaker_embedding_size: The size of `spk_emb`, or 0 if the model takes none.
        default_pause: The pauses that are built into the model, in seconds by phone.
        is_mel_normalized: Whether the mel is in z-scores instead of log magnitudes.
    """

    metadata: ModelMetadata
    takes_tones: bool
    speaker_count: int
    speaker_embedding_size: int
    default_pause: Mapping[str, float]
    is_mel_normalized: bool

    def create_backend(self, speaker_inputs: Mapping[str, np.ndarray], call_count: int) -> AcousticBackend:
        """Return the backend for one text of `call_count` model calls."""

    def convert_output(self, output: Any) -> AcousticOutput:
        """Convert the output of this model's backend to NumPy arrays."""


def validate_speaker_inputs(
    model: ModelAdapter, spk_id: ArrayLike | None, spk_emb: ArrayLike | None
) -> dict[str, np.ndarray]:
    """Return `spk_id` as int64 (1,) or `spk_emb` as float32 (D,), by name, or nothing for a single speaker.

    PaddleSpeech would ignore a speaker that the model cannot use, and run without a missing one.

    Raises:
        ValueError: If the model needs a speaker and none is specified, or cannot use the specified one.
    """
    accepted = ["spk_id"] * bool(model.speaker_count) + ["spk_emb"] * bool(model.speaker_embedding_size)
    specified = [name for name, value in (("spk_id", spk_id), ("spk_emb", spk_emb)) if value is not None]
    if len(specified) != bool(accepted) or not set(specified) <= set(accepted):
        raise ValueError(
            f"this model takes {' or '.join(accepted) or 'no spk_id or spk_emb'}, "
            f"got {' and '.join(specified) or 'no speaker'}"
        )
    if spk_id is not None:
        speaker_ids = validate_array("spk_id", spk_id, "int64", [1])
        make_id_constraint(model.speaker_count).check("spk_id", speaker_ids)
        return {"spk_id": speaker_ids}
    if spk_emb is not None:
        return {"spk_emb": validate_array("spk_emb", spk_emb, "float32", [model.speaker_embedding_size])}
    return {}


class DygraphAdapter:
    """A `ModelAdapter` that runs a private, weight-sharing clone of a PaddleSpeech model in eval mode.

    Args:
        layer: A FastSpeech2, SpeedySpeech, JETS or VITS, or the `am_inference` wrapper around one.
        files: The model's files, as far as the user specified them.
    """

    def __init__(self, layer: Layer, files: ModelFiles) -> None:
        check_attributes(layer)
        model = get_acoustic_model(layer)
        self.metadata = ModelMetadata.from_model(model, files)
        self._generates_waveform = self.metadata.model_type in WAVEFORM_MODEL_TYPES
        # The wrappers of JETS and VITS add nothing, and that of JETS drops the speaker.
        uses_wrapper = layer is not model and not self._generates_waveform
        self._layer = clone_for_inference(layer if uses_wrapper else model)
        self._method = type(layer).forward if uses_wrapper else type(model).inference
        self._lock = ModelLock()
        parameters = list_positional_parameters(self._method)
        self._tone_parameter = next((name for name in ("tones", "tone_id") if name in parameters), None)
        self.takes_tones = self._tone_parameter is not None and has_tone_embedding(model)
        self.speaker_count = count_speakers(model)
        self.speaker_embedding_size = getattr(model, "spk_embed_dim", None) or 0
        self.default_pause: Mapping[str, float] = {}
        self.is_mel_normalized = not uses_wrapper and not self._generates_waveform

    def create_backend(self, speaker_inputs: Mapping[str, np.ndarray], call_count: int) -> AcousticBackend:
        weight = self._layer.parameters()[0]
        kwargs = {name: to_tensor(values.copy(), weight) for name, values in speaker_inputs.items()}
        if self._generates_waveform and "spk_id" in kwargs:
            kwargs["sids"] = kwargs.pop("spk_id")
        # The backend replaces these ids with each call's, on the same device.
        placeholder_ids = to_tensor(np.zeros(1, "int64"), weight)
        if self._tone_parameter is not None:
            kwargs[self._tone_parameter] = placeholder_ids if self.takes_tones else None
        call = InferenceCall(self._method, self._layer, [placeholder_ids], kwargs)
        return DygraphBackend(call, self.metadata, self._lock, encoder_cache={})

    def convert_output(self, output: Any) -> AcousticOutput:
        if self._generates_waveform:
            return AcousticOutput(None, output["wav"].numpy().reshape(-1))
        mel = output[0] if isinstance(output, tuple) else output
        return AcousticOutput(mel.numpy(), None)


class ExportedAdapter:
    """A `ModelAdapter` for a graph of `export-fastspeech2`.

    Args:
        model: The graph.
        files: Files that take precedence over the metadata in `export.json`.
    """

    def __init__(self, model: ExportedModel, files: ModelFiles) -> None:
        self.metadata = ModelMetadata.from_export(model, files)
        self._model = model
        prosody_graph = model.metadata.get("prosody_graph")
        self._prosody_model = model if prosody_graph is None else model.open_graph(prosody_graph)
        self.takes_tones = "tone_id" in model.inputs
        self.speaker_count = model.metadata["id_counts"].get("spk_id", 0)
        self.speaker_embedding_size = model.inputs["spk_emb"]["shape"][0] if "spk_emb" in model.inputs else 0
        # The graph applies its pauses itself, but a total must know them to leave them unchanged.
        can_fix_durations = "exact_frames" in model.inputs
        self.default_pause: Mapping[str, float] = model.metadata.get("pause", {}) if can_fix_durations else {}
        self.is_mel_normalized = model.metadata.get("normalized_mel", False)

    def create_backend(self, speaker_inputs: Mapping[str, np.ndarray], call_count: int) -> AcousticBackend:
        return ExportedBackend(self._model, self._prosody_model, speaker_inputs, call_count == 1)

    def convert_output(self, output: Any) -> AcousticOutput:
        return AcousticOutput(output, None)
