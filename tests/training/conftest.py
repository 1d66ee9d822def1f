import numpy as np
import pytest
from training.synthetic_corpus import FRAME_RATE_OPTIONS, write_small_config, write_speaker

import paddle_predictor as pp
from paddle_predictor.training.storage import save_model


@pytest.fixture(scope="session")
def corpus_directory(tmp_path_factory):
    """A corpus with the splits `train` and `dev`, and the speakers `low` and `high`, an octave apart."""
    directory = tmp_path_factory.mktemp("corpus")
    rng = np.random.default_rng(0)
    for split, utterance_count in (("train", 30), ("dev", 4)):
        for speaker, pitch_factor in (("low", 1), ("high", 2)):
            write_speaker(directory / split / speaker, utterance_count, pitch_factor, rng)
    return directory


@pytest.fixture(scope="session")
def model_directory(corpus_directory):
    """A model of durations, pitch and energy that was trained on `corpus_directory`."""
    pp.fit(
        corpus_directory / "train",
        corpus_directory / "model",
        dev=corpus_directory / "dev",
        config=write_small_config(corpus_directory / "config.yaml"),
        **FRAME_RATE_OPTIONS,
    )
    return corpus_directory / "model"


@pytest.fixture(scope="session")
def mandarin_model_directory(tmp_path_factory):
    """A single-speaker duration model with 10 ms frames, pauses, boundary labels and unusual phone labels."""
    directory = tmp_path_factory.mktemp("mandarin")
    alignment = "sil 20 n 5 i3 9 #1 0 h 6 ao3 14 #2 0 breath 30 你 7 1e3 4 a[ 3 a] 3 sil 20"
    durations_path = directory / "durations.txt"
    durations_path.write_text("\n".join(f"u{index}|me|{alignment}" for index in range(8)), "utf-8")
    model = pp.fit(
        durations_path,
        directory / "model",
        config=write_small_config(directory / "config.yaml"),
        epochs=3,
        pauses=["breath"],
        **FRAME_RATE_OPTIONS,
    )
    # Lengthen every prediction, so that a boundary label has 0 frames only if inference enforces it.
    bias = model.adaptor.duration_predictor.linear.bias
    bias.set_value(bias + 1.5)
    save_model(model, directory / "model")
    return directory / "model"
