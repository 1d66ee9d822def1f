"""Error metrics of a model on a corpus, compared with a baseline that predicts each phone's mean."""

from __future__ import annotations

from typing import TypedDict, Unpack

import numpy as np

from paddle_predictor._utils.files import check_writable
from paddle_predictor._utils.modes import use_eval_mode
from paddle_predictor.config import PathLike
from paddle_predictor.config.units import frames_to_seconds
from paddle_predictor.corpus.reader import ReadingOptions
from paddle_predictor.prosody.timing.durations import average_by_token
from paddle_predictor.training.batching import Batch, collate_samples, group_by_length
from paddle_predictor.training.data import (
    VOICED_THRESHOLD,
    FeatureArrays,
    compute_held_out_targets,
    make_samples,
    read_corpus_for_model,
)
from paddle_predictor.training.inventory import Inventory
from paddle_predictor.training.model import ProsodyModel
from paddle_predictor.training.plots import ComparisonPanel, check_plot_path, write_comparison_plot
from paddle_predictor.training.storage import resolve_model
import paddle

SEMITONES_PER_LOG_UNIT = 12 / np.log(2)  # Converts a difference of natural-log pitch to semitones.


class Errors(TypedDict, total=False):
    """Error metrics over all phones of a corpus.

    `duration_rmse_ms` is present only if the model has a frame rate. The pitch, voicing and energy metrics
    are present only if the model predicts the feature and the corpus has audio.

    Attributes:
        log_duration_rmse: The root-mean-square error (RMSE) of `log(frames + 1)`, before rounding.
        duration_rmse_ms: The RMSE of the durations after rounding to integer frames, in milliseconds.
        length_error: The mean absolute relative error of the utterance length.
        pitch_rmse_semitones: The RMSE of pitch over the voiced phones, in semitones.
        voicing_error: The fraction of phones that are misclassified as voiced or unvoiced.
        energy_rmse: The RMSE of energy, which is the L2 norm of an STFT frame.
    """

    log_duration_rmse: float
    duration_rmse_ms: float
    length_error: float
    pitch_rmse_semitones: float
    voicing_error: float
    energy_rmse: float


class Evaluation(Errors):
    """The result of `evaluate`: the model's `Errors`, plus the following keys.

    Attributes:
        utterances: The number of evaluated utterances.
        phones: The number of phones in those utterances.
        left_out: The number of utterances that were skipped because of an unknown phone or speaker.
        baseline: The errors of predicting each phone's mean over the training set.
    """

    utterances: int
    phones: int
    left_out: int
    baseline: Errors


def evaluate(
    model: ProsodyModel | PathLike,
    corpus: PathLike,
    *,
    plot: PathLike | None = None,
    f0min: float | None = None,
    f0max: float | None = None,
    **reading_options: Unpack[ReadingOptions],
) -> Evaluation:
    """Measure the prediction errors of a model on a corpus.

    Utterances with an unknown phone or speaker are skipped, logged and counted. A model with a style
    encoder uses each utterance as its own reference.

    Args:
        model: A model, or a directory that `fit` wrote.
        corpus: A corpus directory, an alignment file or a durations file.
        plot: The path of a `.png`, `.svg` or `.pdf` plot of predicted against true values to write.
        f0min: The minimum frequency of the pitch tracker in Hz. The default is each speaker's value in `fit`.
        f0max: The maximum frequency of the pitch tracker in Hz. The default is each speaker's value in `fit`.
        **reading_options: Options of `read_corpus`, such as `tier` or `audio`.

    Returns:
        The errors of the model and of the phone-mean baseline, and the size of the corpus.

    Raises:
        ValueError: If the corpus is invalid, every utterance is skipped, or `plot` has another extension.
        OSError: If `plot` cannot be written, or is an existing file that this package did not write.
    """
    model = resolve_model(model)
    inventory = model.inventory
    if plot is not None:
        check_plot_path(plot)
        check_writable(plot)
    pitch_ranges_hz = {
        speaker: (min_hz if f0min is None else f0min, max_hz if f0max is None else f0max)
        for speaker, (min_hz, max_hz) in inventory.pitch_ranges_hz.items()
    }
    utterances = read_corpus_for_model(corpus, inventory, reading_options, pitch_ranges_hz)
    corpus_targets = compute_held_out_targets(utterances, inventory)
    samples = make_samples(corpus_targets, inventory, model.adaptor.config)

    index_batches = group_by_length(samples)
    batches = (collate_samples([samples[index] for index in indices]) for indices in index_batches)
    with use_eval_mode(model), paddle.no_grad():
        predicted = _concatenate_features([_predict_batch(model, batch) for batch in batches])

    # Every array below has one entry per phone, with the utterances in batch order.
    batch_order = [index for indices in index_batches for index in indices]
    expected = _concatenate_features([corpus_targets[index].phone_level for index in batch_order])
    id_sequences = [samples[index]["phones"] for index in batch_order]
    phone_ids = np.concatenate(id_sequences)
    utterance_indices = np.repeat(np.arange(len(id_sequences)), list(map(len, id_sequences)))
    baseline = {feature: np.array(inventory.phone_means[feature])[phone_ids] for feature in predicted}
    if plot is not None:
        write_comparison_plot(_make_comparison_panels(predicted, expected), plot)
    return {
        "utterances": len(samples),
        "phones": len(phone_ids),
        "left_out": len(utterances) - len(samples),
        **_compute_errors(predicted, expected, utterance_indices, inventory),
        "baseline": _compute_errors(baseline, expected, utterance_indices, inventory),
    }


def _predict_batch(model: ProsodyModel, batch: Batch) -> FeatureArrays:
    """Return the teacher-forced, denormalized predictions for the non-padding phones of `batch`."""
    config = model.adaptor.config
    predictions = model(**batch)

    def to_phone_level(feature: str, contour: paddle.Tensor) -> paddle.Tensor:
        contour = contour.squeeze(2)
        return average_by_token(contour, batch["durations"]) if config.is_frame_level(feature) else contour

    tensors = {"log_durations": predictions.log_durations}
    if predictions.log_durations is None:
        tensors["log_durations"] = _infer_noiseless_log_durations(model, batch)
    for feature in config.variance_features:
        z_scores = to_phone_level(feature, getattr(predictions, feature))
        tensors[feature] = model.adaptor.statistics[feature].restore(z_scores, batch["speaker"])
    if predictions.voicing is not None:
        tensors["voiced"] = to_phone_level("pitch", paddle.nn.functional.sigmoid(predictions.voicing))

    valid_mask = ~batch["x_masks"].numpy()
    features = {feature: tensor.numpy()[valid_mask] for feature, tensor in tensors.items()}
    # Inference fixes boundary labels at 0 frames, whatever the predictor outputs.
    features["log_durations"][model.inventory.is_boundary_label[batch["phones"].numpy()[valid_mask]]] = 0
    return features


def _infer_noiseless_log_durations(model: ProsodyModel, batch: Batch) -> paddle.Tensor:
    """Return `log(frames + 1)`, shape (B, T), from a stochastic duration predictor at temperature 0."""
    phones, x_masks = batch["phones"], batch["x_masks"]
    reference_inputs = model.make_reference_inputs(phones, batch["durations"], x_masks)
    prosody = model.inference(phones, x_masks, batch["speaker"], temperature=0, **reference_inputs)
    return (prosody.durations.astype("float32") + 1).log()


def _compute_errors(
    predicted: FeatureArrays, expected: FeatureArrays, utterance_indices: np.ndarray, inventory: Inventory
) -> Errors:
    """Compute the metrics of the features that both `predicted` and `expected` contain.

    Args:
        predicted: The predictions for all N phones of the corpus, each array of shape (N,).
        expected: The targets for the same phones.
        utterance_indices: The index of each phone's utterance, shape (N,).
        inventory: Provides the frame rate.
    """
    errors: Errors = {
        "log_duration_rmse": _compute_rms(predicted["log_durations"] - expected["log_durations"])
    }
    predicted_frames = _round_to_frames(predicted["log_durations"])
    expected_frames = _round_to_frames(expected["log_durations"])
    if inventory.has_frame_rate:
        rmse_frames = _compute_rms(predicted_frames - expected_frames)
        errors["duration_rmse_ms"] = 1000 * frames_to_seconds(rmse_frames, *inventory.get_frame_rate())
    predicted_lengths = np.bincount(utterance_indices, weights=predicted_frames)
    expected_lengths = np.bincount(utterance_indices, weights=expected_frames)
    relative_errors = np.abs(predicted_lengths - expected_lengths) / np.maximum(expected_lengths, 1)
    errors["length_error"] = float(relative_errors.mean())

    common_features = predicted.keys() & expected.keys()
    if "pitch" in common_features:
        log_pitch_errors = (predicted["pitch"] - expected["pitch"])[_get_voiced_mask(expected)]
        errors["pitch_rmse_semitones"] = _compute_rms(log_pitch_errors * SEMITONES_PER_LOG_UNIT)
    if "voiced" in common_features:
        errors["voicing_error"] = float(np.mean(_get_voiced_mask(predicted) != _get_voiced_mask(expected)))
    if "energy" in common_features:
        errors["energy_rmse"] = _compute_rms(predicted["energy"] - expected["energy"])
    return errors


def _make_comparison_panels(predicted: FeatureArrays, expected: FeatureArrays) -> list[ComparisonPanel]:
    panels = [ComparisonPanel("log(frames + 1)", expected["log_durations"], predicted["log_durations"])]
    common_features = predicted.keys() & expected.keys()
    if "pitch" in common_features and (voiced_mask := _get_voiced_mask(expected)).any():
        expected_hz = np.exp(expected["pitch"][voiced_mask])
        predicted_hz = np.exp(predicted["pitch"][voiced_mask])
        panels.append(ComparisonPanel("pitch of voiced phones (Hz)", expected_hz, predicted_hz))
    if "energy" in common_features:
        panels.append(ComparisonPanel("energy", expected["energy"], predicted["energy"]))
    return panels


def _get_voiced_mask(features: FeatureArrays) -> np.ndarray:
    return features["voiced"] >= VOICED_THRESHOLD


def _round_to_frames(log_durations: np.ndarray) -> np.ndarray:
    return np.maximum(np.round(np.expm1(log_durations)), 0)


def _compute_rms(values: np.ndarray) -> float:
    """Return the root mean square of `values`, accumulated in float64, or 0 if there are none."""
    return float(np.sqrt(np.sum(np.square(values, dtype=float)) / max(len(values), 1)))


def _concatenate_features(chunks: list[FeatureArrays]) -> FeatureArrays:
    return {feature: np.concatenate([chunk[feature] for chunk in chunks]) for feature in chunks[0]}
