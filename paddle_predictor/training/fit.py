"""The `fit` function, which reads a corpus, trains a `ProsodyModel` and saves it."""

from __future__ import annotations

import logging
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, cast

from paddle_predictor._utils import validation
from paddle_predictor._utils.files import lock_directory
from paddle_predictor.config import PathLike
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.config.loading import load_fit_config, read_yaml
from paddle_predictor.config.training import HIDDEN_SIZE_SETTINGS, TrainingConfig, choose_hidden_size
from paddle_predictor.config.units import frames_to_seconds
from paddle_predictor.corpus.reader import Corpus, ReadingOptions, read_corpus
from paddle_predictor.corpus.validation import format_count, format_examples
from paddle_predictor.training.batching import Sample
from paddle_predictor.training.checkpoint import TrainingCheckpoint, compute_fingerprint
from paddle_predictor.training.data import (
    UtteranceTargets,
    build_inventory,
    compute_held_out_targets,
    get_pause_labels,
    make_samples,
    read_corpus_for_model,
)
from paddle_predictor.training.inventory import Inventory
from paddle_predictor.training.model import DURATION_FEATURE_COUNT, ProsodyModel
from paddle_predictor.training.storage import check_output_directory, save_model
from paddle_predictor.training.trainer import Trainer
import paddle
from paddle import distributed

logger = logging.getLogger(__name__)


def fit(
    corpus: PathLike,
    output: PathLike,
    *,
    overwrite: bool = False,
    dev: PathLike | None = None,
    config: PathLike | None = None,
    sample_rate: int | None = None,
    hop_length: int | None = None,
    **options: Any,
) -> ProsodyModel:
    """Train a `ProsodyModel` on a corpus and save it.

    The model predicts durations and, if the corpus has audio, pitch and energy. A checkpoint is written to
    `output` after every epoch, so repeating an interrupted call resumes it. This function sets Paddle's
    global random seed.

    Args:
        corpus: A corpus directory, an alignment file or a durations file.
        output: The directory in which to save the model.
        overwrite: Whether to replace a model in `output`. It is replaced only after training has finished.
        dev: Held-out data in the same formats as `corpus`. If provided, the weights of the epoch with the
            lowest loss on it are saved, and otherwise those of the last epoch.
        config: A YAML file with the keys of `configs/fit.yaml`, or the name of a shipped one, such as `vae`.
        sample_rate: The sample rate in Hz. It is required for alignments, and for predictions in seconds.
        hop_length: The number of audio samples per frame. It is required together with `sample_rate`.
        **options: Keys of `ReadingOptions`, such as `tier` or `audio`, and fields of `TrainingConfig`, such
            as `epochs` or `seed`. The latter override the values in `config`.

    Returns:
        The trained model, in eval mode.

    Raises:
        ValueError: If an option, the corpus or the checkpoint in `output` is invalid.
        FileExistsError: If `output` contains a model and `overwrite` is false, contains the checkpoint of a
            run with other data or settings, or is locked by another run.
        RuntimeError: If the loss becomes NaN or infinite.
    """
    reading_keys = options.keys() & ReadingOptions.__annotations__.keys()
    reading_options = cast(ReadingOptions, {key: options.pop(key) for key in reading_keys})
    adaptor_config, training_config = load_fit_config(config)
    training_config = training_config.with_overrides(options)
    if sample_rate is not None or hop_length is not None:
        sample_rate = validation.validate_positive_int("sample_rate", sample_rate)
        hop_length = validation.validate_positive_int("hop_length", hop_length)

    # In distributed training, only rank 0 writes files and logs progress.
    is_main_process = distributed.get_rank() == 0
    with lock_directory(output) if is_main_process else nullcontext():
        # Both checks precede the corpus, which can take minutes to read.
        check_output_directory(output, overwrite)
        checkpoint = TrainingCheckpoint(output)

        pitch_range_hz = (training_config.f0min, training_config.f0max)
        utterances = read_corpus(
            corpus,
            sample_rate,
            hop_length,
            pitch_range_hz=pitch_range_hz if adaptor_config.variance_features else None,
            **reading_options,
        )
        adaptor_config, training_config = _apply_corpus_defaults(
            adaptor_config, training_config, utterances, config
        )
        corpus_targets = [UtteranceTargets.from_utterance(utterance) for utterance in utterances]
        inventory = replace(
            build_inventory(corpus_targets, adaptor_config),
            sample_rate=sample_rate,
            hop_length=hop_length,
            pauses=get_pause_labels(reading_options),
            pitch_ranges_hz=utterances.pitch_ranges_hz,
            tier=reading_options.get("tier"),
        )
        if is_main_process:
            logger.info(_format_corpus_summary(utterances, inventory, adaptor_config))
        train_samples = make_samples(corpus_targets, inventory, adaptor_config)
        dev_samples = []
        if dev is not None:
            dev_samples = _read_dev_samples(dev, inventory, adaptor_config, reading_options)
        checkpoint.bind_to_run(
            compute_fingerprint(
                adaptor_config,
                training_config,
                inventory,
                distributed.get_world_size(),
                train_samples + dev_samples,
            )
        )

        # The optimizer state is keyed by parameter names, which Paddle numbers with process-wide counters.
        # The guard resets the counters, so that a resumed run generates the names in the checkpoint.
        with paddle.utils.unique_name.guard():
            paddle.seed(training_config.seed)
            model = ProsodyModel(adaptor_config, training_config, inventory)
            Trainer(model, checkpoint).train_model(train_samples, dev_samples)
        if is_main_process:
            save_model(model, output)
            checkpoint.path.unlink(missing_ok=True)
    return model


def _apply_corpus_defaults(
    adaptor_config: AdaptorConfig,
    training_config: TrainingConfig,
    utterances: Corpus,
    config_path: PathLike | None,
) -> tuple[AdaptorConfig, TrainingConfig]:
    """Resolve the settings that depend on the size of the corpus and on whether it has audio.

    Hidden sizes that the file at `config_path` sets explicitly are preserved.
    """
    phone_count = sum(len(utterance.phones) for utterance in utterances)
    explicit_settings = {} if config_path is None else read_yaml(config_path)
    hidden_sizes = {
        name: choose_hidden_size(phone_count)
        for name in HIDDEN_SIZE_SETTINGS
        if name not in explicit_settings
    }
    adaptor_config = adaptor_config.with_overrides(
        {**hidden_sizes, "style_reference_dim": DURATION_FEATURE_COUNT}
    )
    if utterances[0].energy is None:
        adaptor_config = replace(adaptor_config, use_pitch_pred=False, use_energy_pred=False)
    for feature in adaptor_config.variance_features:
        if adaptor_config.has_physical_units(feature):
            raise ValueError(
                f"{feature}_embed_type must be 'conv' or 'linear' for fit, got 'log': "
                "the targets are z-scores, which can be negative"
            )
    return adaptor_config, training_config.with_corpus_defaults(phone_count)


def _read_dev_samples(
    path: PathLike, inventory: Inventory, adaptor_config: AdaptorConfig, reading_options: ReadingOptions
) -> list[Sample]:
    utterances = read_corpus_for_model(path, inventory, reading_options, inventory.pitch_ranges_hz)
    corpus_targets = compute_held_out_targets(utterances, inventory)
    if adaptor_config.variance_features and corpus_targets[0].utterance.energy is None:
        raise ValueError(f"dev must have audio because the training corpus does, but {path} has none")
    return make_samples(corpus_targets, inventory, adaptor_config)


def _format_corpus_summary(utterances: Corpus, inventory: Inventory, adaptor_config: AdaptorConfig) -> str:
    """Return a log line such as "558 utterances, 1 speaker, 1.49 hours; training targets: durations"."""
    fields = [format_count(len(utterances), "utterance"), format_count(len(inventory.speakers), "speaker")]
    frame_count = sum(int(utterance.frames.sum()) for utterance in utterances)
    if inventory.has_frame_rate:
        seconds = frames_to_seconds(frame_count, *inventory.get_frame_rate())
        fields.append(f"{seconds / 3600:.2f} hours")
    else:
        fields.append(f"{frame_count:,} frames")

    range_labels = {
        speaker: f"{min_hz:.0f}-{max_hz:.0f} Hz"
        for speaker, (min_hz, max_hz) in inventory.pitch_ranges_hz.items()
    }
    distinct_labels = set(range_labels.values())
    if len(distinct_labels) == 1:
        fields.append(f"pitch range {distinct_labels.pop()}")
    elif range_labels:
        speaker_ranges = [f"{label} for {speaker}" for speaker, label in range_labels.items()]
        fields.append(f"pitch range {format_examples(speaker_ranges)}")

    target_names = ["durations", *adaptor_config.variance_features]
    if adaptor_config.has_voicing:
        target_names.append("voicing")
    return f"{', '.join(fields)}; training targets: {', '.join(target_names)}"
