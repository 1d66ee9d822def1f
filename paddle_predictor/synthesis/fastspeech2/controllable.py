"""A trained PaddleSpeech FastSpeech2 with prosody controls, in dygraph and exported."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from paddle_predictor._utils import validation
from paddle_predictor._utils.signatures import add_controls_signature
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.config import PathLike
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.config.controls import CONTROLS, AllControls, ControlValue, filter_specified_controls
from paddle_predictor.config.loading import load_config, read_yaml
from paddle_predictor.export.checkpoint import load_checkpoint
from paddle_predictor.export.controlled_graph import build_controlled_graph
from paddle_predictor.export.exporter import ExportReport, ExportSpec, export_graphs
from paddle_predictor.prosody.timing.durations import timestamps
from paddle_predictor.prosody.variances.statistics import Statistics
from paddle_predictor.synthesis.calls import InferenceCall
from paddle_predictor.synthesis.controlled_inference import (
    ControlledInference,
    NoFramesError,
    add_phone_pauses,
)
from paddle_predictor.synthesis.fastspeech2.exportable_model import make_exportable_model
from paddle_predictor.synthesis.fastspeech2.inputs import count_input_ids, make_input_specs, validate_inputs
from paddle_predictor.synthesis.metadata import ModelFiles, ModelMetadata, StatisticsSource, read_id_map
from paddle_predictor.synthesis.model_lock import ModelLock
from paddle_predictor.synthesis.models import get_acoustic_model
from paddle_predictor.synthesis.paddlespeech_api import FASTSPEECH2_CLASS, check_attributes
from paddle_predictor.synthesis.pauses import check_punctuation_is_phone, resolve_pause_frames
import paddle
from paddle import Tensor
from paddle.nn import Layer
from paddle.static import InputSpec

# The chunk lengths, in frames, on which the streaming decoder and postnet are compared with dygraph.
_SAMPLE_CHUNK_FRAMES = (1, 14, 66)


class _SpeechTuple(NamedTuple):
    mel: Tensor
    durations: Tensor
    timestamps: Tensor


class Speech(_SpeechTuple):
    """The output of `ControllableFastSpeech2`. It unpacks as its first three attributes.

    Attributes:
        mel: (L, n_mels).
        durations: The frames of each phone, int64 (T,).
        timestamps: The start and end of each phone in seconds, (T, 2).
        pitch: The pitch of each phone, (T,), in the z-scores that the control `pitch` takes.
        energy: The energy of each phone, (T,), in the z-scores that the control `energy` takes.
    """

    pitch: Tensor
    energy: Tensor


class ControllableFastSpeech2(Layer):
    """Runs a PaddleSpeech FastSpeech2 on phone ids with prosody controls. Only the weights are shared.

    A model that `get_am_inference` built after `patch_paddlespeech` needs no `hop_length`, `sample_rate` or
    `phones_dict`.

    Args:
        model: A `FastSpeech2`, or a `FastSpeech2Inference`, which provides `speech_stats`.
        hop_length: The recipe's `n_shift`.
        sample_rate: The recipe's `fs`.
        phones_dict: The recipe's `phone_id_map.txt`, for pauses by phone name.
        speech_stats: As `Statistics` takes them. Without them the mel stays normalized.
        pitch_stats: As `Statistics` takes them. The default is `pitch_stats.npy` beside `speech_stats`.
        energy_stats: Likewise, for `energy_stats.npy`.

    Raises:
        TypeError: If `model` is not a FastSpeech2, or the frame rate is unknown.
        ValueError: If `speech_stats` does not match the model, or its `reduction_factor` is not 1.
    """

    def __init__(
        self,
        model: Layer,
        hop_length: int | None = None,
        sample_rate: int | None = None,
        *,
        phones_dict: PathLike | None = None,
        speech_stats: PathLike | ArrayLike | None = None,
        pitch_stats: StatisticsSource | None = None,
        energy_stats: StatisticsSource | None = None,
    ) -> None:
        super().__init__()
        self.model = make_exportable_model(get_acoustic_model(model))
        check_attributes(model)
        self.training = False
        self._lock = ModelLock()
        self._speakers: list[str] = []

        config = None
        if hop_length is not None or sample_rate is not None:
            config = {
                "n_shift": validation.validate_positive_int("hop_length", hop_length),
                "fs": validation.validate_positive_int("sample_rate", sample_rate),
            }
        speech_stats_path = speech_stats if isinstance(speech_stats, (str, os.PathLike)) else None
        files = ModelFiles(config, phones_dict, speech_stats_path, pitch_stats, energy_stats)
        self._metadata = ModelMetadata.from_model(self.model, files)
        if self._metadata.files.config is None:
            raise TypeError("pass hop_length and sample_rate, which are the recipe's n_shift and fs")
        self.sample_rate, self.hop_length = self._metadata.sample_rate, self._metadata.hop_length

        if speech_stats is None and hasattr(model, "normalizer"):
            speech_stats = [model.normalizer.mu.numpy(), model.normalizer.sigma.numpy()]
        self.speech_stats = None if speech_stats is None else Statistics(speech_stats).table
        if self.speech_stats is not None and self.speech_stats.shape[1] != self.model.odim:
            raise ValueError(
                f"speech_stats must have shape (2, {self.model.odim}), got {self.speech_stats.shape}"
            )

    @classmethod
    def from_recipe(
        cls,
        config: PathLike,
        checkpoint: PathLike,
        phones_dict: PathLike,
        speaker_dict: PathLike | None = None,
        **statistics: PathLike | ArrayLike | None,
    ) -> ControllableFastSpeech2:
        """Build the model from a recipe's files.

        Args:
            config: The recipe's YAML file.
            checkpoint: Its snapshot (`.pdz`).
            phones_dict: Its `phone_id_map.txt`.
            speaker_dict: Its `speaker_id_map.txt`, if it has several speakers.
            **statistics: The constructor's `speech_stats`, `pitch_stats` and `energy_stats`.

        Raises:
            ValueError: If `config` is not a FastSpeech2 recipe, or `checkpoint` does not match it.
        """
        load_config(config)  # Raises for a misspelled key or another model's recipe.
        recipe = read_yaml(config)
        has_keys = {"model", "n_mels", "n_shift", "fs"} <= recipe.keys()
        if not has_keys or {"generator_params", "fastspeech2_params"} & set(recipe["model"]):
            raise ValueError(f"{config} must be a FastSpeech2 recipe, with model, n_mels, n_shift and fs")
        speakers = [] if speaker_dict is None else read_id_map(speaker_dict)
        model = FASTSPEECH2_CLASS.load()(
            len(read_id_map(phones_dict)), recipe["n_mels"], spk_num=len(speakers) or None, **recipe["model"]
        )
        load_checkpoint(model, checkpoint, "", whole=True)
        controllable = cls(model, recipe["n_shift"], recipe["fs"], phones_dict=phones_dict, **statistics)
        controllable._speakers = speakers
        return controllable

    @add_controls_signature
    @disable_dy2static
    def forward(
        self,
        text: Tensor | ArrayLike,
        spk_id: Tensor | ArrayLike | None = None,
        spk_emb: Tensor | ArrayLike | None = None,
        tone_id: Tensor | ArrayLike | None = None,
        *,
        pause: Mapping[str, float] | None = None,
        speaker: ControlValue | None = None,
        **controls: Unpack[AllControls],
    ) -> Speech:
        """Synthesize one utterance. Each input may be a tensor, an array or a list.

        Args:
            text: Phone ids, (T,).
            spk_id: A speaker id, (1,).
            spk_emb: A speaker embedding, (D,).
            tone_id: Tone ids, (T,).
            pause: The exact seconds of every occurrence of a phone, as in `{"sp": 0.3}`.
            speaker: The speaker whose statistics to use. The default is `spk_id`.
            **controls: Each is a number or has the shape (T,), without a batch axis.

        Returns:
            The mel with the durations, timestamps, pitch and energy of each phone.

        Raises:
            ValueError: If an input or a control is invalid, or `text` was tokenized from SSML.
        """
        # The frontend's tensors have this attribute while `control` is active.
        if getattr(text, "has_text_controls", False):
            raise ValueError(
                "text was tokenized from SSML or from Voice.text(), which ControllableFastSpeech2 does not "
                "support; use Synthesizer or paddle_predictor.control(model)"
            )
        inputs = validate_inputs(self.model, text, spk_id, spk_emb, tone_id)
        outputs = self._infer(inputs, controls, pause, speaker)
        speech = Speech(outputs["mel"], outputs["durations"], outputs["timestamps"])
        speech.pitch, speech.energy = outputs["pitch"], outputs["energy"]
        return speech

    def export(
        self,
        folder: PathLike,
        *,
        onnx: bool = False,
        controls: Sequence[str] = (),
        constants: Mapping[str, float] | None = None,
        pause: Mapping[str, float] | None = None,
        name: str = "model",
        streaming: bool = False,
    ) -> ExportReport:
        """Save a static graph whose inputs are `text`, any speaker and tones, `alpha` and the `controls`.

        If the graph has an input through which `Synthesizer` applies a control that spans several calls, a
        second graph `{name}_prosody` is saved beside it. That one stops before the decoder.

        Args:
            folder: The output directory.
            onnx: Whether to write ONNX files too.
            controls: The names of the controls that become inputs.
            constants: The controls that are built in and are not inputs, as in `{"alpha": 0.9}`.
            pause: The pauses that are built in, in seconds by phone name.
            name: The stem of the file names.
            streaming: Whether to save a `cnndecoder` model as the three graphs that PaddleSpeech's streaming
                runners open.

        Returns:
            The report of the graph that takes `text`.

        Raises:
            ValueError: If an argument is invalid, or a saved graph does not match dygraph.
        """
        if streaming and self.model.decoder_type != "cnndecoder":
            raise ValueError(f"streaming needs decoder_type cnndecoder, got {self.model.decoder_type}")
        first_name = f"{name}_am_encoder_infer" if streaming else name
        specs = [self._make_export_spec(first_name, controls, constants, pause, decode=not streaming)]
        prosody_graph = None
        if streaming:
            specs += _make_chunk_specs(self.model, name)
        elif "alpha" not in (constants or {}) or {"exact_frames", "pitch_shift"} & set(controls):
            prosody_graph = f"{name}_prosody"
            replacements = [control for control in controls if CONTROLS[control].identity is None]
            specs.append(
                self._make_export_spec(
                    prosody_graph,
                    replacements,
                    {"alpha": 1},
                    None,
                    False,
                    output_names=("durations", "pitch"),
                )
            )
        metadata = self._metadata
        pitch_statistics = metadata.statistics.get("pitch")
        reports = export_graphs(
            folder,
            specs,
            onnx=onnx,
            model_metadata={
                "sample_rate": self.sample_rate,
                "hop_length": self.hop_length,
                "phone_ids": _map_names_to_ids(metadata.phones if metadata.files.phones_dict else []),
                "speaker_ids": _map_names_to_ids(self._speakers),
                "pitch_stats": None if pitch_statistics is None else pitch_statistics.table.tolist(),
                "pause": {phone: float(seconds) for phone, seconds in pause.items()} if pause else None,
                "normalized_mel": True if self.speech_stats is None and not streaming else None,
                "prosody_graph": prosody_graph,
            },
        )
        return reports[0]

    def _make_export_spec(
        self,
        name: str,
        controls: Sequence[str],
        constants: Mapping[str, float] | None,
        pause: Mapping[str, float] | None,
        decode: bool,
        output_names: Sequence[str] | None = None,
    ) -> ExportSpec:
        """Return the specification of a graph that runs `_infer` and has all or the named outputs."""

        @disable_dy2static
        def infer(
            text: Tensor,
            spk_id: Tensor | None = None,
            spk_emb: Tensor | None = None,
            tone_id: Tensor | None = None,
            **control_values: ControlValue,
        ) -> dict[str, Tensor]:
            inputs = validate_inputs(self.model, text, spk_id, spk_emb, tone_id)
            outputs = self._infer(inputs, control_values, pause, decode=decode)
            return {output_name: outputs[output_name] for output_name in output_names or outputs}

        return build_controlled_graph(
            self,
            AdaptorConfig(),
            infer,
            make_input_specs(self.model),
            id_counts=count_input_ids(self.model),
            batched=False,
            name=name,
            controls=controls,
            constants=constants,
        )

    def _infer(
        self,
        inputs: dict[str, Tensor],
        controls: Mapping[str, ControlValue],
        pause: Mapping[str, float] | None,
        speaker: ControlValue | None = None,
        decode: bool = True,
    ) -> dict[str, Tensor]:
        """Return the outputs by name. The first is `mel`, or without `decode` the `frames` (1, L, adim)."""
        model, metadata, phone_ids = self.model, self._metadata, inputs["text"]
        controls = {
            name: np.asarray(value) if isinstance(value, (list, tuple)) else value
            for name, value in filter_specified_controls(controls).items()
        }
        metadata.check_controls(controls)
        pause_frames = resolve_pause_frames(pause, metadata)
        check_punctuation_is_phone(
            pause_frames, phone_ids.numpy() if paddle.in_dynamic_mode() else [], metadata
        )
        if validation.is_empty(phone_ids):
            return _make_empty_outputs(model.odim)

        controls = add_phone_pauses(controls, pause_frames, phone_ids, metadata)
        method = type(model).inference if decode else type(model).encoder_infer
        inference = ControlledInference(controls, metadata, speaker=speaker)
        with self._lock, paddle.no_grad():
            try:
                result, prosody = inference.run(InferenceCall(method, model, (), inputs))
                first_output = {"mel": self._denormalize(result[0])} if decode else {"frames": result}
            except NoFramesError as error:
                if not decode:
                    raise
                first_output, prosody = {"mel": paddle.zeros([0, model.odim])}, error.prosody
            phone_times = timestamps(prosody.durations, self.hop_length, self.sample_rate)
        return {
            **first_output,
            "durations": prosody.durations.squeeze(0),
            "timestamps": phone_times.squeeze(0),
            "pitch": paddle.flatten(prosody.pitch),
            "energy": paddle.flatten(prosody.energy),
        }

    def _denormalize(self, mel: Tensor) -> Tensor:
        if self.speech_stats is None:
            return mel
        mean, standard_deviation = self.speech_stats
        return mel * paddle.to_tensor(standard_deviation) + paddle.to_tensor(mean)


def _make_chunk_specs(model: Layer, name: str) -> list[ExportSpec]:
    """Return the graphs of the decoder and the postnet, which a streaming runner calls on each chunk."""
    input_shapes = {"decoder": [1, -1, model.pitch_embed[0].weight.shape[0]], "postnet": [1, model.odim, -1]}
    rng = np.random.default_rng(0)
    specs = []
    for sublayer_name, shape in input_shapes.items():
        sample_shapes = [[frames if size < 0 else size for size in shape] for frames in _SAMPLE_CHUNK_FRAMES]
        samples = [{"xs": rng.standard_normal(sample_shape, np.float32)} for sample_shape in sample_shapes]
        inputs = [InputSpec(shape, "float32", "xs")]
        specs.append(
            ExportSpec(getattr(model, sublayer_name), inputs, samples, name=f"{name}_am_{sublayer_name}")
        )
    return specs


def _map_names_to_ids(names: list[str]) -> dict[str, int] | None:
    return {name: index for index, name in enumerate(names)} or None


def _make_empty_outputs(mel_channels: int) -> dict[str, Tensor]:
    """Return the outputs for an utterance of no phones."""
    return {
        "mel": paddle.zeros([0, mel_channels]),
        "durations": paddle.zeros([0], "int64"),
        "timestamps": paddle.zeros([0, 2]),
        "pitch": paddle.zeros([0]),
        "energy": paddle.zeros([0]),
    }
