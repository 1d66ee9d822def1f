"""The trained English FastSpeech2 in `PREDICTOR_DATA/../voice`, and measurements of its audio.

The libraries are imported on first use, so test modules can import this one where they are not installed.
"""

import itertools
import os
from pathlib import Path

import numpy as np
import yaml
from offline_frontends import make_english_frontend

# The feature extraction settings that the voice was trained with.
SAMPLE_RATE = 22050
HOP_LENGTH = 256
MEL_FILTER_OPTIONS = {"sr": SAMPLE_RATE, "n_fft": 1024, "n_mels": 80, "fmin": 80, "fmax": 7600}
FRAME_SECONDS = HOP_LENGTH / SAMPLE_RATE

# A frame is silent if it is SILENCE_THRESHOLD_DB below the frame of this loudness rank, which ignores clicks.
REFERENCE_FRAME_RANK = 20
SILENCE_THRESHOLD_DB = 30


def get_directory():
    """Return the directory of the voice's files. Requires the marker `data`."""
    return Path(os.environ["PREDICTOR_DATA"]).parent / "voice"


def load_am_inference():
    """Return the voice's `am_inference` wrapper, constructed as in PaddleSpeech's synthesis scripts."""
    from yacs.config import CfgNode

    from paddlespeech.t2s.exps.syn_utils import get_am_inference

    directory = get_directory()
    return get_am_inference(
        am="fastspeech2_ljspeech",
        am_config=CfgNode(yaml.safe_load((directory / "default.yaml").read_text("utf-8"))),
        am_ckpt=str(directory / "snapshot.pdz"),
        am_stat=directory / "speech_stats.npy",
        phones_dict=directory / "phone_id_map.txt",
    )


def make_frontend():
    """Return the English frontend with the voice's phone map."""
    return make_english_frontend(get_directory() / "phone_id_map.txt")


def vocode_mel(mel):
    """Convert a log10 mel spectrogram (frames, 80) to `frames * HOP_LENGTH` samples with Griffin-Lim."""
    import librosa

    inverse_filters = np.linalg.pinv(librosa.filters.mel(**MEL_FILTER_OPTIONS))
    magnitudes = (inverse_filters @ 10 ** np.asarray(mel).T).clip(min=0)
    # The inverse STFT of N centered frames has only N - 1 hops, so the last frame is repeated.
    magnitudes = np.hstack([magnitudes, magnitudes[:, -1:]])
    return librosa.griffinlim(magnitudes, n_iter=32, hop_length=HOP_LENGTH, random_state=0)


def measure_levels_db(waveform):
    """Return the RMS level of each frame, in dB relative to full scale."""
    import librosa

    (rms,) = librosa.feature.rms(y=waveform, frame_length=2 * HOP_LENGTH, hop_length=HOP_LENGTH)
    return 20 * np.log10(rms + 1e-9)


def measure_silence_seconds(waveform, start, end):
    """Return the duration of the longest silence that overlaps `start` to `end` (in seconds), or 0."""
    levels = measure_levels_db(waveform)
    threshold = np.sort(levels)[-REFERENCE_FRAME_RANK] - SILENCE_THRESHOLD_DB
    longest_frames = end_frame = 0
    for is_silent, frames in itertools.groupby(levels < threshold):
        start_frame, end_frame = end_frame, end_frame + len(list(frames))
        if is_silent and start_frame * FRAME_SECONDS < end and end_frame * FRAME_SECONDS > start:
            longest_frames = max(longest_frames, end_frame - start_frame)
    return longest_frames * FRAME_SECONDS


def measure_pitch_semitones(waveform):
    """Return Praat's pitch of each frame in semitones above 100 Hz, with NaN for unvoiced frames."""
    import parselmouth

    sound = parselmouth.Sound(waveform.astype(np.float64), SAMPLE_RATE)
    pitch = sound.to_pitch(time_step=FRAME_SECONDS, pitch_floor=100, pitch_ceiling=450)
    frame_times = np.arange(len(waveform) // HOP_LENGTH) * FRAME_SECONDS
    return 12 * np.log2(np.array([pitch.get_value_at_time(time) for time in frame_times]) / 100)
