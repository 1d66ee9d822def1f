"""Compares pitch and energy targets with those of PaddleSpeech's extractors, on real speech."""

import numpy as np
import pytest
import soundfile
from helpers import assert_allclose

import paddle_predictor as pp
from paddle_predictor.training.data import compute_contours

pytestmark = [pytest.mark.paddlespeech, pytest.mark.data]


def test_pitch_and_energy_match_paddlespeech(data_directory):
    from paddlespeech.t2s.datasets.get_feats import Energy, Pitch

    clip_directory = data_directory / "ljspeech/clips"
    pitch_extractor = Pitch(22050, 256, 80, 400)
    energy_extractor = Energy(1024, 256)
    # Each list has one entry for each phone in the corpus.
    pitch_errors, voiced_fractions, reference_voiced = [], [], []
    for utterance in pp.read_corpus(clip_directory, 22050, 256, pitch_range_hz=(80, 400)):
        samples, _ = soundfile.read(clip_directory / f"{utterance.name}.wav")
        targets = compute_contours(utterance)
        expected_energy = energy_extractor.get_energy(samples, duration=utterance.frames)[:, 0]
        assert_allclose(targets["energy"], expected_energy)

        expected_log_pitch = pitch_extractor.get_pitch(samples, duration=utterance.frames)[:, 0]
        pitch_errors.extend(np.abs(targets["pitch"] - expected_log_pitch))
        voiced_fractions.extend(targets["voiced"])
        reference_frame_pitch = pitch_extractor.get_pitch(samples, use_continuous_f0=False)[:, 0]
        phone_boundaries = utterance.frames.cumsum()[:-1]
        reference_voiced.extend(frames.all() for frames in np.split(reference_frame_pitch, phone_boundaries))

    semitone_errors = np.array(pitch_errors) * 12 / np.log(2)
    voiced_fractions = np.array(voiced_fractions)
    # This package uses Praat's tracker and PaddleSpeech uses WORLD's. They differ where their voicing does.
    errors_by_subset = {
        "all": semitone_errors,
        "voiced": semitone_errors[voiced_fractions >= 0.5],
        "voiced for both": semitone_errors[(voiced_fractions == 1) & np.array(reference_voiced)],
    }
    for subset, errors in errors_by_subset.items():
        print(f"{subset}: median {np.median(errors):.2f} semitones, {np.mean(errors < 1):.1%} within one")
    assert np.median(errors_by_subset["voiced"]) < 0.2
    assert np.mean(errors_by_subset["voiced for both"] < 1) > 0.95
