"""The kernel launches and host reads that each call would cause on a GPU, counted on a mock device."""

from functools import partial

import models
import numpy as np
from device_counts import count
from harness import make_durations, make_features, print_row
from helpers import make_small_adaptor, to_tensor

import paddle_predictor as pp
import paddle
from paddlespeech.t2s.models.fastspeech2 import FastSpeech2Loss
from paddlespeech.t2s.models.jets.length_regulator import GaussianUpsampling
from paddlespeech.t2s.modules.predictor.duration_predictor import DurationPredictorLoss
from paddlespeech.t2s.modules.predictor.length_regulator import LengthRegulator


def print_counts(name, current_counts, original_counts=()):
    print_row(
        call=name,
        current=", ".join(map(str, current_counts)),
        PaddleSpeech=", ".join(map(str, original_counts)),
    )


def make_training_step():
    """Build a FastSpeech2, and return a function that runs its forward and backward pass."""
    model, batch = models.make_fastspeech2(), models.make_training_batch([40, 25, 30])
    model.train()

    def run_step():
        before, after, log_durations, pitch, energy, mel, lengths, *_ = model(**batch)
        targets = mel, batch["durations"], batch["pitch"], batch["energy"], batch["text_lengths"], lengths
        sum(FastSpeech2Loss()(after, before, log_durations, pitch, energy, *targets)[:4]).backward()

    return run_step


def count_device_operations():
    """Print the number of ops launched and of reads to the host."""
    paddle.set_device("stand_in")
    frames = make_durations("800 tokens").reshape(8, 100)
    xs, ds = to_tensor(make_features(frames, 8)), to_tensor(frames)
    frame_mask = to_tensor(np.arange(frames.sum(1).max()) < frames.sum(1, keepdims=True))
    cases = [
        (
            "`GaussianUpsampling`, 8 × 100 tokens",
            GaussianUpsampling,
            (xs, ds.astype("float32"), frame_mask, ds > 0),
        ),
        ("regulator, training", LengthRegulator, (xs, ds)),
        ("regulator, inference, 20 tokens", LengthRegulator, (xs[:1, :20], ds[:1, :20], 1.0, True)),
        ("duration loss", DurationPredictorLoss, (xs[:, :, 0], ds)),
    ]
    for name, original_class, arguments in cases:
        current_class = getattr(pp, original_class.__name__)
        print_counts(
            name, count(partial(current_class(), *arguments)), count(partial(original_class(), *arguments))
        )
    controls = {"alpha": 1.1, "min_frames": 1, "total_frames": 900, "pitch_shift": 2, "energy_scale": 1.1}
    inference = partial(make_small_adaptor().inference, xs, ds == 0, **controls)
    print_counts("adaptor inference, five controls", count(inference))

    unpatched_counts = count(make_training_step())
    pp.patch_paddlespeech()
    print_counts("a FastSpeech2 training step", count(make_training_step()), unpatched_counts)
