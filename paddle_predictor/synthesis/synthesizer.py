"""Text or SSML to a mel spectrogram, a waveform and timestamps, with no global state."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from paddle_predictor._utils.extras import import_optional
from paddle_predictor._utils.signatures import add_controls_signature
from paddle_predictor.config import PathLike
from paddle_predictor.config.controls import CONTROLS, AllControls, ControlValue, validate_utterance_controls
from paddle_predictor.export.runtime import ExportedModel
from paddle_predictor.synthesis.backends import AcousticBackend
from paddle_predictor.synthesis.metadata import (
    ModelFiles,
    StatisticsSource,
    get_executor_files,
    list_names_by_id,
)
from paddle_predictor.synthesis.model_adapters import (
    AcousticOutput,
    DygraphAdapter,
    ExportedAdapter,
    ModelAdapter,
    validate_speaker_inputs,
)
from paddle_predictor.synthesis.models import WAVEFORM_MODEL_TYPES
from paddle_predictor.synthesis.paddlespeech_api import check_attributes, find_class_name
from paddle_predictor.synthesis.phonemization import get_language, phonemize
from paddle_predictor.synthesis.session import ControlOptions, SynthesisSession, Timeline
from paddle_predictor.text.timestamps import Times
import paddle
from paddle.nn import Layer


class SynthesisResult(NamedTuple):
    """The speech of a text, or of one model call of `Synthesizer.stream`.

    Attributes:
        mel: float32 (frames, n_mels), or None for JETS and VITS, which generate no mel.
        waveform: float32 (samples,), or None if a mel model has no vocoder.
        times: The timestamps, in seconds from the start of the whole text's waveform.
    """

    mel: np.ndarray | None
    waveform: np.ndarray | None
    times: Times


class Synthesizer:
    """Synthesizes plain text or SSML with prosody controls, and returns timestamps.

    It patches nothing and does not modify `frontend` or `acoustic_model`. One instance can serve any number
    of threads. A dygraph model runs in eval mode, one call at a time.

    Args:
        frontend: PaddleSpeech's Chinese, English, mixed or Cantonese frontend.
        acoustic_model: A FastSpeech2, SpeedySpeech, JETS or VITS, the `am_inference` wrapper around one, or
            an `ExportedModel` from `export-fastspeech2`. A FastSpeech2 or SpeedySpeech without its wrapper
            returns a normalized mel.
        config: The recipe's YAML file or its contents, for `fs` and `n_shift`. An export needs none.
        phones_dict: The recipe's `phone_id_map.txt`. The default is the export's or the frontend's map.
        pitch_stats: As `Statistics` takes them. The default is `pitch_stats.npy` beside `phones_dict`, or in
            the directory `train` beside it.
        energy_stats: Likewise, for `energy_stats.npy`.
        vocoder: A callable from a mel tensor (frames, n_mels) to samples, such as `voc_inference`.
        frontend_options: Keywords for the frontend's `get_input_ids`. By default `get_tone_ids` is true for
            a model that takes tones, and `add_blank` for VITS with the Chinese frontend, as in the recipes.

    Attributes:
        sample_rate: The samples per second of the waveform.

    Raises:
        TypeError: If the frontend or the model is of an unsupported type.
        ValueError: If `config` is missing, or the frontend, model and vocoder do not fit together.
    """

    def __init__(
        self,
        frontend: object,
        acoustic_model: Layer | ExportedModel,
        *,
        config: PathLike | Mapping[str, Any] | None = None,
        phones_dict: PathLike | None = None,
        pitch_stats: StatisticsSource | None = None,
        energy_stats: StatisticsSource | None = None,
        vocoder: Callable[[paddle.Tensor], ArrayLike] | None = None,
        frontend_options: Mapping[str, Any] | None = None,
    ) -> None:
        language = get_language(frontend)
        files = ModelFiles(config, phones_dict, pitch_stats=pitch_stats, energy_stats=energy_stats)
        self._model: ModelAdapter
        if isinstance(acoustic_model, ExportedModel):
            self._model = ExportedAdapter(acoustic_model, files)
        else:
            self._model = DygraphAdapter(acoustic_model, files)
        self._frontend, self._vocoder = frontend, vocoder
        self._match_phone_maps()
        self._check_vocoder()
        metadata = self._model.metadata
        metadata.check_timestamps_available()
        self.sample_rate: int = metadata.sample_rate
        default_options = {
            "get_tone_ids": self._model.takes_tones,
            "add_blank": metadata.model_type == "VITS" and language == "zh",
        }
        self._frontend_options = {name: True for name, is_set in default_options.items() if is_set}
        self._frontend_options.update(frontend_options or {})

    @classmethod
    def from_executor(cls, executor: Any, **model_arguments: Any) -> Synthesizer:
        """Return a synthesizer with the frontend, acoustic model and vocoder of a `TTSExecutor`.

        Args:
            executor: A `paddlespeech.cli.tts.TTSExecutor`.
            **model_arguments: For an executor that has not loaded a model yet, the keywords that select
                one, as in a call of the executor: `am`, `voc`, `lang`, `am_config`, `am_ckpt` and so on.
                PaddleSpeech downloads a released model unless its files are specified.

        Raises:
            TypeError: If `executor` is not a `TTSExecutor`.
            ValueError: If `model_arguments` are specified for an executor that has loaded its model.
        """
        if find_class_name(executor, ["TTSExecutor"]) is None:
            raise TypeError(f"executor must be a TTSExecutor, got {type(executor).__name__}")
        check_attributes(executor)
        if not hasattr(executor, "am_inference"):
            executor._init_from_path(**model_arguments)
        elif model_arguments:
            raise ValueError(
                f"executor has already loaded its model, so {', '.join(model_arguments)} would be ignored: "
                "pass a new TTSExecutor"
            )
        files = get_executor_files(executor)
        return cls(
            executor.frontend,
            executor.am_inference,
            config=files.config,
            phones_dict=files.phones_dict,
            vocoder=executor.voc_inference,
            pitch_stats=files.find_statistics_file("pitch"),
            energy_stats=files.find_statistics_file("energy"),
        )

    @add_controls_signature
    def synthesize(
        self,
        text: str,
        *,
        pause: Mapping[str, float] | None = None,
        spk_id: int | None = None,
        spk_emb: ArrayLike | None = None,
        utt_id: str | None = None,
        progress: bool = False,
        **controls: Unpack[AllControls],
    ) -> SynthesisResult:
        """Synthesize a whole text.

        Args:
            text: Plain text or SSML.
            pause: Exact seconds by punctuation character, phone name or "paragraph", as in `{"sp": 0.3}`.
            spk_id: The speaker of a multi-speaker model.
            spk_emb: A speaker embedding (D,), in place of `spk_id`.
            utt_id: The text's name in the timestamps.
            progress: Whether to show a progress bar on stderr.
            **controls: Each is a number, or one value for each of the text's phones.

        Returns:
            The mel, the waveform and the timestamps.

        Raises:
            ValueError: If the SSML or a control is invalid or unsupported, the text has no phones, or a limit
                is exceeded.
        """
        session, backend = self._start_session(text, controls, pause, spk_id, spk_emb, utt_id)
        outputs = list(self._run_calls(session, backend, progress))
        return SynthesisResult(
            mel=_concatenate([output.mel for output in outputs]),
            waveform=_concatenate([output.waveform for output in outputs]),
            times=session.timeline.compute_times(),
        )

    @add_controls_signature
    def stream(
        self,
        text: str,
        *,
        pause: Mapping[str, float] | None = None,
        spk_id: int | None = None,
        spk_emb: ArrayLike | None = None,
        utt_id: str | None = None,
        progress: bool = False,
        **controls: Unpack[AllControls],
    ) -> Iterator[SynthesisResult]:
        """Synthesize a text one model call at a time.

        The arguments are those of `synthesize`. They are validated before this method returns.

        Returns:
            An iterator over one result for each model call. Concatenated, the mels, the waveforms and each
            tier of the timestamps equal the result of `synthesize`.
        """
        session, backend = self._start_session(text, controls, pause, spk_id, spk_emb, utt_id)
        return _add_call_times(self._run_calls(session, backend, progress), session.timeline)

    def _start_session(
        self,
        text: str,
        controls: Mapping[str, ControlValue],
        pause: Mapping[str, float] | None,
        spk_id: int | None,
        spk_emb: ArrayLike | None,
        utt_id: str | None,
    ) -> tuple[SynthesisSession, AcousticBackend]:
        """Run every stage that precedes the model, and so raise every error that the request can cause."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, got {type(text).__name__}")
        # An export needs no input for a control that changes nothing.
        controls = {
            name: value
            for name, value in validate_utterance_controls(controls).items()
            if np.ndim(value) or value != CONTROLS[name].identity
        }
        if pause is None or isinstance(pause, Mapping):
            pause = {**self._model.default_pause, **(pause or {})}
        speaker_inputs = validate_speaker_inputs(self._model, spk_id, spk_emb)
        speaker_id = speaker_inputs["spk_id"].item() if "spk_id" in speaker_inputs else None

        tokenized = phonemize(self._frontend, text, **self._frontend_options)
        if tokenized.call_count == 0:
            raise ValueError(f"text must contain a word that this frontend can read, got {text[:40]!r}")
        timeline = Timeline(tokenized, self._model.metadata, utt_id)
        session = SynthesisSession(timeline, ControlOptions(controls, pause), speaker_id)
        backend = self._model.create_backend(speaker_inputs, tokenized.call_count)
        session.check_backend(backend)
        return session, backend

    def _run_calls(
        self, session: SynthesisSession, backend: AcousticBackend, progress: bool
    ) -> Iterator[AcousticOutput]:
        call_indices = range(session.timeline.tokenized.call_count)
        if progress:
            call_indices = import_optional("tqdm", "corpus").tqdm(call_indices, "Synthesizing", unit="call")
        for call_index in call_indices:
            # The block ends before the yield, which would disable gradients in the consumer too.
            with paddle.no_grad():
                output = self._model.convert_output(session.synthesize_call(call_index, backend))
                if self._vocoder is not None and output.mel is not None:
                    samples = self._vocoder(paddle.to_tensor(output.mel))
                    output = output._replace(waveform=np.asarray(samples, np.float32).reshape(-1))
            yield output

    def _match_phone_maps(self) -> None:
        """Use the frontend's phone map if the model has none, and check that the two agree."""
        metadata = self._model.metadata
        phone_ids = getattr(self._frontend, "zh_frontend", self._frontend).vocab_phones  # type: ignore[attr-defined]
        if not phone_ids:
            raise ValueError("frontend has no phone map: construct it with phone_vocab_path")
        if metadata.default_phones is None:
            metadata.default_phones = list_names_by_id(phone_ids)
        for phone, phone_id in phone_ids.items():
            if metadata.phones[phone_id : phone_id + 1] != [phone]:
                raise ValueError(
                    f"frontend maps the phone {phone!r} to the id {phone_id}, but the model's phone map does "
                    "not: construct the frontend with the model's phone_id_map.txt"
                )

    def _check_vocoder(self) -> None:
        model_type = self._model.metadata.model_type
        if self._vocoder is None:
            return
        if not callable(self._vocoder):
            raise TypeError(f"vocoder must be callable, got {type(self._vocoder).__name__}")
        if model_type in WAVEFORM_MODEL_TYPES:
            raise ValueError(f"vocoder must be None for {model_type}, which generates the waveform itself")
        if self._model.is_mel_normalized and hasattr(self._vocoder, "normalizer"):
            raise ValueError(
                "vocoder takes a log mel, but acoustic_model returns a normalized one: "
                "pass the model's am_inference wrapper, or an export with speech statistics"
            )


def _add_call_times(outputs: Iterator[AcousticOutput], timeline: Timeline) -> Iterator[SynthesisResult]:
    start_frame = 0
    for call_index, output in enumerate(outputs):
        times = timeline.compute_call_times(call_index, start_frame)
        start_frame += int(timeline.calls[call_index].frames.sum())
        yield SynthesisResult(output.mel, output.waveform, times)


def _concatenate(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if present else None
