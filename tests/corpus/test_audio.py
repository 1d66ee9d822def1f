"""Tests for audio loading, pitch search ranges, and pitch and energy extraction."""

import tracemalloc

import numpy as np
import pytest
import soundfile
from helpers import assert_allclose, format_textgrid, make_waveform

from paddle_predictor.corpus import audio

ESTIMATED_RANGE = (None, None)


@pytest.mark.parametrize(
    "file_name, sample_rate, channel_count, write_options",
    [
        ("u.wav", 16000, 1, {}),
        ("u.WAV", 44100, 2, {"subtype": "PCM_24"}),
        ("u.wav", 8000, 1, {"subtype": "FLOAT"}),
        ("u.flac", 48000, 2, {}),
        ("u.aif", 16000, 1, {"format": "AIFF"}),
        ("u.sph", 16000, 1, {"format": "NIST"}),
    ],
)
def test_pitch_and_energy_are_independent_of_audio_format(
    corpus, file_name, sample_rate, channel_count, write_options
):
    corpus.write_file("u.TextGrid", format_textgrid([(0, 0.3, "a"), (0.3, 0.6, "s"), (0.6, 1, "o")]))
    mono_samples = make_waveform([(0.3, 120), (0.3, 0), (0.43, 240)], sample_rate)
    samples = np.tile(mono_samples[:, None], channel_count)
    soundfile.write(corpus.root / file_name, samples, sample_rate, **write_options)
    (utterance,) = corpus.read_corpus(pitch_range_hz=ESTIMATED_RANGE)
    assert utterance.frames.sum() == len(utterance.pitch_hz) == len(utterance.energy) == 104
    assert_allclose(utterance.pitch_hz[[3, 27, 34, 56, 63, 100]], [120, 120, 0, 0, 240, 240], 0.005)
    # Parseval's theorem for a sine of amplitude 0.3, a Hann window of 640 samples and an FFT size of 1024.
    expected_energy = np.sqrt(0.3**2 / 2 * 640 * 3 / 8 * 1024 / 2)
    assert_allclose(utterance.energy[[15, 80]], [expected_energy] * 2, 0.01)


def test_pitch_is_extracted_from_opus(corpus):
    corpus.write_file("u.TextGrid")
    soundfile.write(corpus.root / "u.opus", make_waveform([(0.4, 200)], 48000), 48000, "OPUS", format="OGG")
    (utterance,) = corpus.read_corpus(pitch_range_hz=ESTIMATED_RANGE)
    assert_allclose(utterance.pitch_hz[20], 200, 0.005)


def test_energy_of_impulse_peaks_at_frame_centred_on_it():
    impulse = np.zeros(1600, "float32")
    impulse[800] = 1
    assert audio.extract_energy(impulse, hop_length=160).argmax() == 5


@pytest.fixture
def two_speaker_corpus(corpus):
    """Return a corpus with a 600 Hz speaker, and a 110 Hz speaker whose audio has a 450 Hz outlier."""
    corpus.write_file("high/1.TextGrid")
    corpus.write_tone("high/1.wav", 600)
    corpus.write_file("low/2.TextGrid", format_textgrid([(0, 1, "a")]))
    corpus.write_audio("low/2.wav", make_waveform([(0.9, 110), (0.1, 450)], 16000))
    return corpus


def test_pitch_range_is_estimated_per_speaker(two_speaker_corpus):
    utterances = two_speaker_corpus.read_corpus(pitch_range_hz=ESTIMATED_RANGE)
    high, low = utterances
    assert_allclose(high.pitch_hz[20], 600, 0.005)
    assert_allclose(low.pitch_hz[20], 110, 0.005)
    assert low.pitch_hz.max() < 220
    assert utterances.pitch_ranges_hz["low"][1] < 220 < utterances.pitch_ranges_hz["high"][0]


def test_specified_pitch_bound_is_kept_and_missing_bound_is_estimated(two_speaker_corpus):
    ranges = two_speaker_corpus.read_corpus(pitch_range_hz=(80, None)).pitch_ranges_hz
    assert ranges["low"][0] == ranges["high"][0] == 80
    assert ranges["low"][1] < 600 < ranges["high"][1]


def test_pitch_range_mapping_is_looked_up_by_speaker(two_speaker_corpus):
    utterances = two_speaker_corpus.read_corpus(pitch_range_hz={"low": (70, 500), "other": (50, 60)})
    assert utterances.pitch_ranges_hz["low"] == (70, 500)
    assert utterances.pitch_ranges_hz["high"][1] > 600


def test_single_entry_pitch_range_mapping_applies_to_any_speaker(two_speaker_corpus):
    utterances = two_speaker_corpus.read_corpus("low", pitch_range_hz={"other": (70, 500)})
    assert utterances.pitch_ranges_hz == {"low": (70, 500)}


@pytest.mark.parametrize("bounds", [(0, 100), (300, 200), (None, 20), (float("nan"), None)])
def test_invalid_pitch_range_raises(two_speaker_corpus, bounds):
    with pytest.raises(ValueError, match="f0min must be above 0 and below f0max"):
        two_speaker_corpus.read_corpus(pitch_range_hz=bounds)


@pytest.mark.parametrize(
    "tones", [[(0.4, 200)], [(1, 100), (0.4, 200), (1, 100)]], ids=["extracted part", "original recording"]
)
def test_textgrid_with_nonzero_start_selects_matching_audio_segment(corpus, tones):
    corpus.write_file("u.TextGrid", format_textgrid([(1, 1.4, "a")]).replace("xmin = 0\n", "xmin = 1\n"))
    corpus.write_audio("u.wav", make_waveform(tones, 16000))
    (utterance,) = corpus.read_corpus(pitch_range_hz=(60, 400))
    assert utterance.frames.tolist() == [41]
    assert_allclose(utterance.pitch_hz[[3, 37]], [200, 200], 0.005)


def test_textgrid_with_start_near_zero_covers_entire_recording(corpus):
    text = format_textgrid([(0.05, 0.2, "m"), (0.2, 0.4, "a")])
    corpus.write_file("u.TextGrid", text.replace("xmin = 0\n", "xmin = 0.05\n"))
    corpus.write_tone("u.wav", 200)
    assert corpus.read_durations() == "sil 5 m 15 a 21"


def test_pitch_and_energy_are_independent_of_block_size(monkeypatch):
    loud_samples = make_waveform([(1, 120), (0.5, 0), (1.5, 200)], 8000)
    # This part is below the silence threshold of the entire signal, even in blocks that contain nothing else.
    quiet_samples = make_waveform([(3, 150)], 8000) / 100
    samples = np.append(loud_samples, quiet_samples)
    expected_pitch = audio.extract_pitch(samples, 8000, 80, f0min=60, f0max=400)
    expected_energy = audio.extract_energy(samples, 80)
    monkeypatch.setattr(audio, "BLOCK_FRAMES", 70)
    assert_allclose(audio.extract_pitch(samples, 8000, 80, f0min=60, f0max=400), expected_pitch, 0.005)
    assert_allclose(audio.extract_energy(samples, 80), expected_energy, 1e-6)


def test_peak_memory_is_bounded_for_long_stereo_recording(corpus):
    corpus.write_file("u.TextGrid", format_textgrid([(0, 120, "a")]))
    one_second = np.tile(make_waveform([(1, 200)], 96000)[:, None], 2)
    with soundfile.SoundFile(corpus.root / "u.wav", "w", 96000, 2) as file:
        for _ in range(120):
            file.write(one_second)
    tracemalloc.start()
    (utterance,) = corpus.read_corpus(pitch_range_hz=(150, 250))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_allclose(utterance.pitch_hz[5:-5], np.full(11991, 200), 0.005)
    # Decoding the file in one call, or computing its STFT in one call, exceeds this limit.
    assert peak_bytes < 120 * 96000 * 2 * 4 + 20e6
