"""Generators of synthetic corpora with known durations and pitch, and of small model configurations."""

from typing import NamedTuple

import numpy as np
import soundfile
import yaml
from helpers import ROOT, format_textgrid, make_waveform

from paddle_predictor.config.loading import read_yaml
from paddle_predictor.config.training import HIDDEN_SIZE_SETTINGS


class PhoneSpec(NamedTuple):
    frames: int
    pitch_hz: int  # Before the speaker's `pitch_factor`; 0 is unvoiced.


PHONE_SPECS = {
    "a1": PhoneSpec(frames=12, pitch_hz=100),
    "a2": PhoneSpec(frames=8, pitch_hz=140),
    "o1": PhoneSpec(frames=16, pitch_hz=110),
    "s": PhoneSpec(frames=10, pitch_hz=0),
    "$n": PhoneSpec(frames=6, pitch_hz=120),
}
SAMPLE_RATE = 8000
HOP_LENGTH = 80
FRAMES_PER_SECOND = SAMPLE_RATE // HOP_LENGTH
FRAME_RATE_OPTIONS = {"sample_rate": SAMPLE_RATE, "hop_length": HOP_LENGTH}
FRAME_RATE_FLAGS = [f"--sample-rate={SAMPLE_RATE}", f"--hop-length={HOP_LENGTH}"]


def generate_utterance(rng, phone_count=12):
    """Return random phones and their durations in frames.

    A phone that precedes `$n` is 1.5 times as long, so only a model that uses context can be accurate.
    """
    phones = rng.choice(list(PHONE_SPECS), phone_count).tolist()
    durations = []
    for phone, next_phone in zip(phones, [*phones[1:], None]):
        duration_factor = 1.5 if next_phone == "$n" else 1
        durations.append(round(PHONE_SPECS[phone].frames * duration_factor))
    return phones, durations


def write_speaker(directory, utterance_count, pitch_factor, rng):
    """Write one speaker's TextGrids and audio, with the pitch in `PHONE_SPECS` times `pitch_factor`."""
    directory.mkdir(parents=True)
    for index in range(utterance_count):
        phones, durations = generate_utterance(rng)
        end_times = np.cumsum(durations) / FRAMES_PER_SECOND
        intervals = list(zip([0, *end_times], end_times, phones))
        path_stem = directory / f"{directory.name}{index}"
        path_stem.with_suffix(".TextGrid").write_text(format_textgrid(intervals))
        segments = [
            (frames / FRAMES_PER_SECOND, PHONE_SPECS[phone].pitch_hz * pitch_factor)
            for phone, frames in zip(phones, durations)
        ]
        soundfile.write(path_stem.with_suffix(".wav"), make_waveform(segments, SAMPLE_RATE), SAMPLE_RATE)


def write_durations_file(path, utterance_count, duration_scales=(1,)):
    """Write a single-speaker durations file whose utterances cycle through `duration_scales`."""
    rng = np.random.default_rng(utterance_count)
    lines = []
    for index in range(utterance_count):
        phones, durations = generate_utterance(rng, rng.integers(8, 20))
        scale = duration_scales[index % len(duration_scales)]
        pairs = [f"{phone} {round(frames * scale)}" for phone, frames in zip(phones, durations)]
        lines.append(f"u{index}|me|{' '.join(pairs)}")
    path.write_text("\n".join(lines))
    return path


def write_small_config(path, base_config=None, **adaptor_settings):
    """Write the configuration of a small model, on top of the shipped file `base_config`."""
    settings = read_yaml(ROOT / "configs" / base_config) if base_config else {}
    settings.update(dict.fromkeys(HIDDEN_SIZE_SETTINGS, 32), **adaptor_settings)
    # The synthetic data is noise-free, so little dropout is needed.
    settings["training"] = {
        "encoder_blocks": 2,
        "encoder_dropout": 0.1,
        "phone_dropout": 0.0,
        "epochs": 25,
        "learning_rate": 0.01,
    }
    path.write_text(yaml.safe_dump(settings))
    return path
