"""The `predict` function, which runs batched inference on lines of phones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from paddle_predictor._utils.modes import use_eval_mode
from paddle_predictor._utils.signatures import add_controls_signature
from paddle_predictor.config import PathLike
from paddle_predictor.config.controls import CONTROLS, AllControls, validate_utterance_controls
from paddle_predictor.config.pauses import (
    convert_duration_to_frames,
    convert_pauses_to_frames,
    merge_fixed_durations,
)
from paddle_predictor.config.units import frames_to_seconds
from paddle_predictor.corpus.phones import canonicalize_phones, is_pause
from paddle_predictor.corpus.validation import ValidationIssue, raise_validation_issues
from paddle_predictor.training.batching import Sample, collate_samples, group_by_length
from paddle_predictor.training.data import read_corpus_for_model
from paddle_predictor.training.input_lines import InputLine, parse_line
from paddle_predictor.training.inventory import Inventory
from paddle_predictor.training.model import UNCONSTRAINED, ProsodyModel
from paddle_predictor.training.prediction import PredictedPhone, Prediction
from paddle_predictor.training.storage import resolve_model
import paddle

# The fields of `PhoneProsody` that are not None, for one utterance, including its batch's padding.
UtteranceOutputs = dict[str, np.ndarray]

# Lines are sorted by length within chunks of this size, which bounds memory and the time to the first result.
LINES_PER_CHUNK = 512
OUTPUT_DECIMALS = 4  # For pitch and energy.


@add_controls_signature
def predict(
    model: ProsodyModel | PathLike,
    lines: str | Sequence[str],
    *,
    speaker: str | None = None,
    pause: Mapping[str, float] | None = None,
    total_seconds: float | None = None,
    reference: PathLike | None = None,
    tier: str | None = None,
    seed: int = 0,
    **controls: Unpack[AllControls],
) -> Iterator[Prediction]:
    """Predict the prosody of each input line.

    Every line is validated before this function returns. Inference runs lazily, as the result is iterated.

    Args:
        model: A model, or a directory that `fit` wrote.
        lines: One utterance per line, as `phones`, `name|phones` or `name|speaker|phones`. Brackets group
            phones into a word, with an optional spelling: `hi[HH AY1] sp [DH EH1 R]`. Blank lines are
            skipped, and the default name is the line number.
        speaker: The speaker of the lines that specify none. A single-speaker model needs none.
        pause: A fixed duration in seconds for each listed phone label, such as `{"sp": 0.3}`.
        total_seconds: The total duration of each utterance, which is rounded to the nearest frame.
        reference: An alignment or a durations file of one utterance, as the input of the style encoder.
        tier: The phone tier of `reference`. The default is the tier that the model was trained with.
        seed: The random seed for stochastic durations and for sampled VAE styles.
        **controls: Prosody controls, such as `alpha` or `pitch_shift`. Each is a number, or a list with one
            value per phone. `min_frames` defaults to 1.

    Returns:
        An iterator over one `Prediction` per line, in input order.

    Raises:
        ValueError: If a line is malformed or has an unknown phone or speaker, if a control is invalid, or
            if `pause` or `total_seconds` is used with a model that has no frame rate.
    """
    model = resolve_model(model)
    validated_controls = validate_utterance_controls(controls)
    if total_seconds is not None:
        if "total_frames" in validated_controls:
            raise ValueError(
                f"total_seconds={total_seconds} and total_frames={validated_controls['total_frames']} "
                "are mutually exclusive; pass only one"
            )
        validated_controls["total_frames"] = _convert_total_seconds(total_seconds, model.inventory)
    request = _PredictionRequest(
        model=model,
        controls=validated_controls,
        reference=None if reference is None else _read_reference_features(model, reference, tier),
        pause_frames=_resolve_pause_frames(pause or {}, model.inventory),
        seed=seed,
    )
    parsed_lines = request.parse_lines(lines.splitlines() if isinstance(lines, str) else lines, speaker)
    return request.generate_predictions(parsed_lines)


@dataclass
class _PredictionRequest:
    """The validated arguments of one `predict` call, which apply to all of its lines.

    Attributes:
        model: The model to run.
        controls: The prosody controls, each a scalar or a sequence.
        reference: The input of the style encoder, shape (1, T, 2), or None.
        pause_frames: Fixed durations in frames, keyed by input label or by the model's phone.
        seed: The random seed.
    """

    model: ProsodyModel
    controls: dict[str, Any]
    reference: paddle.Tensor | None
    pause_frames: dict[str, int]
    seed: int

    def parse_lines(self, texts: Sequence[str], default_speaker: str | None) -> list[InputLine]:
        """Parse the non-blank lines, and raise one `ValueError` that reports all invalid ones."""
        lines, issues = [], []
        for line_number, text in enumerate(texts, 1):
            if not text.strip():
                continue
            try:
                line = parse_line(text, self.model.inventory, str(line_number), default_speaker)
                self._check_control_lengths(len(line.phone_ids))
            except ValueError as error:
                issues.append(ValidationIssue(f"line {line_number}", str(error)))
            else:
                lines.append(line)
        raise_validation_issues(issues)
        if not lines:
            raise ValueError("the input contains no phones; expected at least one non-blank line")
        return lines

    def generate_predictions(self, lines: list[InputLine]) -> Iterator[Prediction]:
        """Run inference in batches of similar length, and yield the results in input order."""
        for chunk_start in range(0, len(lines), LINES_PER_CHUNK):
            chunk = lines[chunk_start : chunk_start + LINES_PER_CHUNK]
            samples = [self._make_sample(line, index) for index, line in enumerate(chunk, chunk_start)]
            outputs_by_index: dict[int, UtteranceOutputs] = {}
            for indices in group_by_length(samples):
                batch_outputs = self._infer_batch([samples[index] for index in indices])
                outputs_by_index.update(zip(indices, batch_outputs))
            for index, line in enumerate(chunk):
                yield _build_prediction(line, outputs_by_index[index], self.model.inventory)

    def _check_control_lengths(self, phone_count: int) -> None:
        """Raise if a phone-level control is a sequence whose length is not `phone_count`."""
        config = self.model.adaptor.config
        for name, value in self.controls.items():
            spec = CONTROLS[name]
            is_frame_level = spec.granularity == "prediction" and config.is_frame_level(spec.feature)
            if np.ndim(value) and len(value) != phone_count and not is_frame_level:
                raise ValueError(f"{name} must have one value per phone ({phone_count}), got {len(value)}")

    def _make_sample(self, line: InputLine, line_index: int) -> Sample:
        """Build the model inputs that vary by utterance or by phone."""
        config, phone_count = self.model.adaptor.config, len(line.phone_ids)
        sample = {"phones": line.phone_ids, "speaker": np.array(line.speaker_id, "int64")}
        if "min_frames" not in self.controls:
            sample["min_frames"] = np.where(self.model.inventory.is_boundary_label[line.phone_ids], 0, 1)
        for name, value in self.controls.items():
            if np.ndim(value):
                sample[name] = np.asarray(value)
            elif CONTROLS[name].identity is None:
                # A control without an identity value replaces the prediction and needs one value per phone.
                sample[name] = np.full(phone_count, value)
        if self.pause_frames:
            sample["exact_frames"] = merge_fixed_durations(
                self._get_fixed_durations(line), self.controls.get("exact_frames", UNCONSTRAINED)
            )
        # Seeding per utterance makes its noise independent of how the lines are batched.
        rng = np.random.default_rng([self.seed, line_index])
        if config.duration_predictor_type == "stochastic":
            sample["noise"] = rng.standard_normal((phone_count, 2))
        if config.style == "vae" and self.reference is None and "temperature" in self.controls:
            sample["style"] = rng.standard_normal(config.style_dim) * self.controls["temperature"]
        return sample

    def _get_fixed_durations(self, line: InputLine) -> np.ndarray:
        """Look up each phone in `pause_frames`, first by its input label and then by the model's name."""
        phones = [self.model.inventory.phones[phone_id] for phone_id in line.phone_ids]
        return np.array(
            [
                self.pause_frames.get(label, self.pause_frames.get(phone, UNCONSTRAINED))
                for label, phone in zip(line.labels, phones)
            ]
        )

    def _infer_batch(self, samples: list[Sample]) -> list[UtteranceOutputs]:
        inputs = {**self.controls, "reference": self.reference, **collate_samples(samples)}
        if "noise" in inputs:
            # Samples are padded along their first axis, but the predictor takes noise of shape (B, 2, T).
            inputs["noise"] = inputs["noise"].transpose([0, 2, 1])
        with use_eval_mode(self.model):
            prosody = self.model.inference(**inputs)
        arrays = {name: tensor.numpy() for name, tensor in prosody._asdict().items() if tensor is not None}
        return [{name: array[row] for name, array in arrays.items()} for row in range(len(samples))]


def _convert_total_seconds(total_seconds: float, inventory: Inventory) -> int:
    """Convert `total_seconds` to a positive number of frames."""
    total_frames = convert_duration_to_frames("total_seconds", total_seconds, *inventory.get_frame_rate())
    if total_frames == 0:
        raise ValueError(f"total_seconds must round to at least 1 frame, got {total_seconds}")
    return total_frames


def _resolve_pause_frames(pause_seconds: Mapping[str, float], inventory: Inventory) -> dict[str, int]:
    """Convert pause durations to frames, keyed both by the caller's label and by the model's phone."""
    if not pause_seconds:
        return {}
    frames_by_label = convert_pauses_to_frames(pause_seconds, *inventory.get_frame_rate())
    frames_by_phone = {}
    for label, frames in frames_by_label.items():
        (phone,) = canonicalize_phones([label], inventory.pauses, inventory.phone_to_id)
        if phone != label and is_pause(phone):
            # A single label is at the edge of its sequence, so it became `sil`. The inner pause is `sp`.
            phone = "sp"
        inventory.get_phone_ids([phone])  # Raises for an unknown phone.
        frames_by_phone[phone] = frames
    return {**frames_by_phone, **frames_by_label}


def _read_reference_features(model: ProsodyModel, path: PathLike, tier: str | None) -> paddle.Tensor:
    """Read the single utterance at `path` and return the style encoder's input, shape (1, T, 2)."""
    utterances = read_corpus_for_model(path, model.inventory, {"tier": tier}, pitch_ranges_hz={})
    if len(utterances) != 1:
        raise ValueError(f"reference must contain exactly 1 utterance, but {path} contains {len(utterances)}")
    phone_ids = model.inventory.get_phone_ids(utterances[0].phones)
    return model.compute_duration_features(
        paddle.to_tensor(phone_ids[None]), paddle.to_tensor(utterances[0].frames[None])
    )


def _build_prediction(line: InputLine, outputs: UtteranceOutputs, inventory: Inventory) -> Prediction:
    """Combine an input line with the model's outputs, dropping the padding."""
    durations = outputs["durations"][: len(line.phone_ids)]
    boundaries: list[float | None] = [None] * (len(durations) + 1)
    if inventory.has_frame_rate:
        # Recomputed in float64, because the model's float32 timestamps would print with rounding errors.
        boundaries = frames_to_seconds(np.append(0, durations.cumsum()), *inventory.get_frame_rate()).tolist()
    phones = [
        PredictedPhone(phone=inventory.phones[phone_id], frames=frames, start=start, end=end)
        for phone_id, frames, start, end in zip(
            line.phone_ids, durations.tolist(), boundaries, boundaries[1:]
        )
    ]
    for feature in ("pitch_hz", "energy"):
        if feature in outputs:
            for phone, value in zip(phones, outputs[feature].astype(float).round(OUTPUT_DECIMALS).tolist()):
                phone[feature] = value
    for phone, word_index in zip(phones, line.word_indices):
        phone["word"] = None if word_index is None else line.words[word_index]
        phone["word_index"] = word_index
    return Prediction(line.name, inventory.speakers[line.speaker_id], phones)
