"""Conversion of a corpus to training targets, corpus metadata and normalized samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from paddle_predictor.config import PathLike
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.corpus.audio import interpolate_log_pitch
from paddle_predictor.corpus.reader import Corpus, ReadingOptions, read_corpus
from paddle_predictor.corpus.targets import PitchRange
from paddle_predictor.corpus.utterance import Utterance
from paddle_predictor.corpus.validation import ValidationIssue, log_skipped, raise_validation_issues
from paddle_predictor.prosody.timing.durations import average_by_token
from paddle_predictor.prosody.variances.controls import apply_voicing_mask
from paddle_predictor.prosody.variances.statistics import Statistics
from paddle_predictor.training.batching import Sample
from paddle_predictor.training.inventory import Inventory, add_tone_variants, split_tone
import paddle

# One-dimensional arrays of equal length, keyed by `log_durations`, `pitch`, `voiced` or `energy`.
FeatureArrays = dict[str, np.ndarray]

VOICED_THRESHOLD = 0.5  # A phone is voiced if at least this fraction of its frames is.
MIN_STANDARD_DEVIATION = 1e-3  # Keeps the z-scores of a constant feature finite.


def compute_contours(utterance: Utterance, *, per_frame: bool = False) -> FeatureArrays:
    """Compute the pitch, voicing and energy targets of an utterance.

    Args:
        utterance: An utterance of T phones and L frames.
        per_frame: Whether to return one value per frame, shape (L,), instead of the mean over each phone,
            shape (T,).

    Returns:
        `pitch` (natural log of Hz, interpolated over unvoiced frames), `voiced` (the fraction of voiced
        frames) and `energy`. The result is empty if the utterance has no audio.
    """
    if utterance.pitch_hz is None or utterance.energy is None:
        return {}
    contours = np.stack(
        [interpolate_log_pitch(utterance.pitch_hz), utterance.pitch_hz > 0, utterance.energy], axis=1
    )
    if not per_frame:
        means = average_by_token(paddle.to_tensor(contours[None]), paddle.to_tensor(utterance.frames[None]))
        contours = means.numpy()[0]
    return dict(zip(("pitch", "voiced", "energy"), contours.T))


class UtteranceTargets(NamedTuple):
    """An utterance with its unnormalized training targets.

    Attributes:
        utterance: The source utterance, of T phones.
        phone_level: `log_durations`, which is `log(frames + 1)`, and the result of `compute_contours`. Each
            array has shape (T,).
    """

    utterance: Utterance
    phone_level: FeatureArrays

    @classmethod
    def from_utterance(cls, utterance: Utterance) -> UtteranceTargets:
        """Compute the targets of `utterance`."""
        return cls(utterance, {"log_durations": np.log(utterance.frames + 1), **compute_contours(utterance)})

    def get_contours(self, *, per_frame: bool) -> FeatureArrays:
        """Return the frame-level or the phone-level targets."""
        return compute_contours(self.utterance, per_frame=True) if per_frame else self.phone_level


def build_inventory(corpus_targets: Sequence[UtteranceTargets], config: AdaptorConfig) -> Inventory:
    """Collect the phones, speakers and statistics of a training set.

    Args:
        corpus_targets: The training set.
        config: Selects the features that need statistics, and their level (phone or frame).

    Returns:
        An inventory in which the frame rate and the reading options are not set yet.
    """
    utterances = [targets.utterance for targets in corpus_targets]
    phones = add_tone_variants({phone for utterance in utterances for phone in utterance.phones})
    speakers = sorted({utterance.speaker for utterance in utterances})
    inventory = Inventory(phones, speakers, sample_rate=None, hop_length=None)

    phone_ids = np.concatenate([inventory.get_phone_ids(utterance.phones) for utterance in utterances])
    occurrence_counts = np.bincount(phone_ids, minlength=len(phones))
    for feature in corpus_targets[0].phone_level:
        values = np.concatenate([targets.phone_level[feature] for targets in corpus_targets])
        sums = np.bincount(phone_ids, weights=values, minlength=len(phones))
        means = sums / np.maximum(occurrence_counts, 1)
        # A tone variant that never occurs takes the mean of the whole corpus.
        inventory.phone_means[feature] = np.where(occurrence_counts, means, values.mean()).tolist()

    durations = np.concatenate([utterance.frames for utterance in utterances])
    frame_totals = np.bincount(phone_ids, weights=durations, minlength=len(phones))
    inventory.marks = _find_boundary_labels(phones, occurrence_counts, frame_totals)
    for feature in config.variance_features:
        inventory.statistics[feature] = _compute_speaker_statistics(corpus_targets, speakers, feature, config)
    return inventory


def _find_boundary_labels(
    phones: list[str], occurrence_counts: np.ndarray, frame_totals: np.ndarray
) -> list[str]:
    """Return the phones whose duration is always 0.

    A tone variant that never occurs, such as `#4`, is included only if no phone with its base has frames.
    """
    bases_with_frames = {split_tone(phone)[0] for phone, total in zip(phones, frame_totals) if total}
    return [
        phone
        for phone, occurrence_count, frame_total in zip(phones, occurrence_counts, frame_totals)
        if frame_total == 0 and (occurrence_count > 0 or split_tone(phone)[0] not in bases_with_frames)
    ]


def _compute_speaker_statistics(
    corpus_targets: Sequence[UtteranceTargets], speakers: list[str], feature: str, config: AdaptorConfig
) -> list[list[float]]:
    """Return the means and the standard deviations of `feature`, each indexed by speaker id."""
    contours_by_speaker: dict[str, list[np.ndarray]] = {speaker: [] for speaker in speakers}
    for targets in corpus_targets:
        contours = targets.get_contours(per_frame=config.is_frame_level(feature))
        contours_by_speaker[targets.utterance.speaker].append(contours[feature])
    speaker_values = [np.concatenate(arrays) for arrays in contours_by_speaker.values()]
    return [
        [float(values.mean()) for values in speaker_values],
        [max(float(values.std()), MIN_STANDARD_DEVIATION) for values in speaker_values],
    ]


def get_pause_labels(reading_options: ReadingOptions) -> list[str]:
    """Return the `pauses` option as a list. A single string is one label."""
    pauses = reading_options.get("pauses", ())
    return [pauses] if isinstance(pauses, str) else list(pauses)


def read_corpus_for_model(
    path: PathLike,
    inventory: Inventory,
    reading_options: ReadingOptions,
    pitch_ranges_hz: Mapping[str, PitchRange],
) -> Corpus:
    """Read a corpus with the frame rate, phone set, pause labels and tier that a model was trained with.

    Args:
        path: A corpus directory, an alignment file or a durations file.
        inventory: The metadata of the model.
        reading_options: Options of `read_corpus`. `pauses` extends the model's labels, and `tier`
            overrides the model's tier.
        pitch_ranges_hz: The pitch tracker's range for each speaker. If it is empty, pitch and energy are
            not extracted.

    Returns:
        The utterances, including those with phones or speakers that the model does not support.
    """
    merged_options: ReadingOptions = {
        **reading_options,
        "pauses": [*inventory.pauses, *get_pause_labels(reading_options)],
        "tier": reading_options.get("tier") or inventory.tier,
    }
    return read_corpus(
        path,
        inventory.sample_rate,
        inventory.hop_length,
        pitch_range_hz=pitch_ranges_hz or None,
        known_phones=inventory.phones,
        **merged_options,
    )


def compute_held_out_targets(utterances: Corpus, inventory: Inventory) -> list[UtteranceTargets]:
    """Compute the targets of a dev or test set, skipping and logging utterances that the model cannot encode.

    Args:
        utterances: The held-out utterances.
        inventory: The metadata of the model.

    Returns:
        The targets of the utterances whose phones and speaker are in `inventory`.

    Raises:
        ValueError: If every utterance is skipped.
    """
    corpus_targets, issues = [], []
    for utterance in utterances:
        unknown_phones = inventory.find_unknown_phones(utterance.phones)
        if unknown_phones:
            issues.append(ValidationIssue(utterance.name, "phone not in the model", " ".join(unknown_phones)))
        elif len(inventory.speakers) > 1 and utterance.speaker not in inventory.speakers:
            issues.append(ValidationIssue(utterance.name, "speaker not in the model", utterance.speaker))
        else:
            corpus_targets.append(UtteranceTargets.from_utterance(utterance))
    if not corpus_targets:
        raise_validation_issues(issues)
    log_skipped(issues)
    return corpus_targets


def make_samples(
    corpus_targets: Sequence[UtteranceTargets], inventory: Inventory, config: AdaptorConfig
) -> list[Sample]:
    """Convert utterances to model inputs.

    Args:
        corpus_targets: The utterances to convert.
        inventory: Provides the phone ids, the speaker ids and the normalization statistics.
        config: Selects the features and their level (phone or frame).

    Returns:
        For each utterance: `phones` (T,), the scalar `speaker`, `durations` (T,) in frames, and the z-scores
        of each variance feature, (T,) or (L,). The z-scores are 0 if the utterance has no audio.
    """
    statistics = {feature: Statistics(table) for feature, table in inventory.statistics.items()}
    samples = []
    for targets in corpus_targets:
        utterance = targets.utterance
        speaker_id = inventory.get_speaker_id(utterance.speaker)
        # The order and the dtypes of these arrays are part of the fingerprint in resume.npz.
        sample = {
            "phones": inventory.get_phone_ids(utterance.phones),
            "speaker": np.array(speaker_id, "int64"),
            "durations": utterance.frames,
        }
        for feature in config.variance_features:
            per_frame = config.is_frame_level(feature)
            contours = targets.get_contours(per_frame=per_frame)
            if feature not in contours:
                sample[feature] = np.zeros(utterance.frames.sum() if per_frame else len(utterance.phones))
                continue
            sample[feature] = statistics[feature].normalize(contours[feature], speaker_id)
            if config.has_unvoiced_zeros(feature):
                sample[feature] = apply_voicing_mask(sample[feature], contours["voiced"] >= VOICED_THRESHOLD)
        samples.append(sample)
    return samples
