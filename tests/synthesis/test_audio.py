"""The effect of SSML and controls on the audio of a trained model."""

import itertools
import re
from typing import NamedTuple

import numpy as np
import pytest
import trained_voice
from helpers import ROOT

import paddle_predictor as pp

pytestmark = [pytest.mark.paddlespeech, pytest.mark.data, pytest.mark.xdist_group("sound")]
SENTENCE = "Please take the early train today."
TARGET_WORD_INDEX = 3  # "early"
CLAUSES = "Well, if you must go, take the train."


class Audio(NamedTuple):
    waveform: np.ndarray
    times: pp.Times


def wrap_target_word(element, attributes):
    return "<speak>" + SENTENCE.replace("early", f"<{element} {attributes}>early</{element}>") + "</speak>"


def measure_gain(audio, reference_audio):
    """Return the RMS level of `audio` relative to `reference_audio`, in decibels."""
    return 20 * np.log10(audio.waveform.std() / reference_audio.waveform.std())


def get_word_seconds(audio):
    return np.array([word.end - word.start for word in audio.times.written])


@pytest.fixture(scope="module")
def synthesizer():
    files = {
        "config": trained_voice.get_directory() / "default.yaml",
        "phones_dict": trained_voice.get_directory() / "phone_id_map.txt",
    }
    return pp.Synthesizer(trained_voice.make_frontend(), trained_voice.load_am_inference(), **files)


@pytest.fixture(scope="module")
def synthesize(synthesizer):
    def synthesize(text, **controls):
        result = synthesizer.synthesize(text, **controls)
        return Audio(trained_voice.vocode_mel(result.mel), result.times)

    return synthesize


@pytest.fixture(scope="module")
def plain_audio(synthesize):
    return synthesize(SENTENCE)


@pytest.fixture(scope="module")
def split_frames():
    """A function that returns the frame-level `values` inside each of `spans`."""

    def split_frames(values, spans):
        frame_rate = trained_voice.SAMPLE_RATE / trained_voice.HOP_LENGTH
        return [values[round(span.start * frame_rate) : round(span.end * frame_rate)] for span in spans]

    return split_frames


@pytest.fixture(scope="module")
def measure_word_decibels(split_frames):
    def measure_word_decibels(audio):
        power = 10 ** (trained_voice.measure_levels_db(audio.waveform) / 10)
        return 10 * np.log10([frames.mean() for frames in split_frames(power, audio.times.written)])

    return measure_word_decibels


@pytest.mark.parametrize("seconds", [0.3, 1, 4])
@pytest.mark.parametrize("text", ["{0}Yes, please take {0}the early train", "Well,{0} take the train{0}"])
def test_break_is_silent(synthesize, text, seconds):
    waveform, times = synthesize("<speak>" + text.format(f'<break time="{seconds}s"/>') + "</speak>")
    breaks = [phone for phone in times.phones if phone.label == "sp" and phone.end - phone.start > 0.28]
    silences = [trained_voice.measure_silence_seconds(waveform, phone.start, phone.end) for phone in breaks]
    assert silences == pytest.approx([seconds] * 2, abs=0.1)


@pytest.mark.parametrize(
    "text, pause, expected",
    [
        (
            "Well, come in; sit down. Really?! Yes",
            {"sp": 0.3, ",": 0.15, ".": 0.6},
            {"Well": 0.15, "in": 0.3, "down": 0.6, "Really": 0.3},
        ),
        ("Part Two\n\nThe ship left at dawn.\n\nWe slept.", {"paragraph": 0.8}, {"Two": 0.8, "dawn": 0.8}),
    ],
    ids=["punctuation", "paragraph"],
)
def test_pauses_are_silent(synthesize, text, pause, expected):
    waveform, times = synthesize(text, pause=pause)
    silences = {
        word.label: trained_voice.measure_silence_seconds(waveform, word.end, following.start)
        for word, following in itertools.pairwise(times.written)
        if word.label in expected
    }
    assert silences == pytest.approx(expected, abs=0.1)


def test_rate_lengthens_only_its_word(synthesize, plain_audio):
    slow_audio = synthesize(wrap_target_word("prosody", 'rate="50%"'))
    plain_seconds = get_word_seconds(plain_audio)
    assert get_word_seconds(slow_audio) == pytest.approx(plain_seconds * [1, 1, 1, 2, 1, 1], abs=1e-5)
    # The added frames must be speech, not silence.
    levels = [trained_voice.measure_levels_db(audio.waveform) for audio in (plain_audio, slow_audio)]
    plain_count, slow_count = ((level > level.max() - 30).sum() for level in levels)
    added_seconds = (slow_count - plain_count) * trained_voice.HOP_LENGTH / trained_voice.SAMPLE_RATE
    assert added_seconds == pytest.approx(plain_seconds[TARGET_WORD_INDEX], abs=0.1)


def test_pitch_shifts_only_its_word(synthesize, plain_audio, split_frames):
    high_audio = synthesize(wrap_target_word("prosody", 'pitch="+3st"'))
    shift = trained_voice.measure_pitch_semitones(
        high_audio.waveform
    ) - trained_voice.measure_pitch_semitones(plain_audio.waveform)
    word_shifts = [np.nanmedian(frames) for frames in split_frames(shift, plain_audio.times.written[1:5])]
    assert word_shifts == pytest.approx([0, 0, 3, 0], abs=0.5)


@pytest.mark.parametrize("hz", [180, 280])
def test_pitch_in_hz_sets_the_mean_pitch(synthesize, hz):
    audio = synthesize(f'<prosody pitch="{hz}Hz">{SENTENCE}</prosody>')
    # One sentence's mean differs a little from the speaker's, which is the reference.
    assert np.nanmean(trained_voice.measure_pitch_semitones(audio.waveform)) == pytest.approx(
        12 * np.log2(hz / 100), abs=1
    )


@pytest.mark.parametrize("volume, decibels", [("x-soft", -6), ("+3dB", 3)])
def test_volume_sets_the_level_of_a_sentence(synthesize, plain_audio, volume, decibels):
    audio = synthesize(f'<prosody volume="{volume}">{SENTENCE}</prosody>')
    assert measure_gain(audio, plain_audio) == pytest.approx(decibels, abs=1)


def test_volume_changes_only_its_word(synthesize, plain_audio, measure_word_decibels):
    audio = synthesize(wrap_target_word("prosody", 'volume="x-soft"'))
    gains = measure_word_decibels(audio) - measure_word_decibels(plain_audio)
    assert gains[TARGET_WORD_INDEX] < -5
    assert np.delete(gains, TARGET_WORD_INDEX) == pytest.approx(0, abs=1)


def test_silent_volume_mutes_speech(synthesize, plain_audio):
    audio = synthesize(f'<prosody volume="silent">{SENTENCE}</prosody>')
    assert audio.times.phones == plain_audio.times.phones
    assert measure_gain(audio, plain_audio) < -30


@pytest.mark.parametrize(
    "level, length_ratio, semitones, decibels",
    [("strong", 1.3, 3, 4), ("moderate", 1.15, 1.5, 2), ("reduced", 0.85, -1.5, -3)],
)
def test_emphasis_changes_length_pitch_and_level(
    synthesize,
    plain_audio,
    split_frames,
    measure_word_decibels,
    level,
    length_ratio,
    semitones,
    decibels,
):
    def measure_target_word(audio):
        pitch = split_frames(trained_voice.measure_pitch_semitones(audio.waveform), audio.times.written)
        word_values = (get_word_seconds(audio), list(map(np.nanmedian, pitch)), measure_word_decibels(audio))
        return [values[TARGET_WORD_INDEX] for values in word_values]

    plain_seconds, plain_semitones, plain_decibels = measure_target_word(plain_audio)
    actual_seconds, actual_semitones, actual_decibels = measure_target_word(
        synthesize(wrap_target_word("emphasis", f'level="{level}"'))
    )
    assert actual_seconds == pytest.approx(
        plain_seconds * length_ratio, abs=trained_voice.HOP_LENGTH / trained_voice.SAMPLE_RATE
    )
    assert actual_semitones - plain_semitones == pytest.approx(semitones, abs=0.75)
    assert actual_decibels - plain_decibels == pytest.approx(decibels, abs=1.5)


def test_duration_and_total_frames_are_exact(synthesize):
    waveform, times = synthesize(f'<speak><prosody duration="3.2s">{CLAUSES}</prosody></speak>')
    assert (
        len(times.sentences) == 3
        and abs(len(waveform) - 3.2 * trained_voice.SAMPLE_RATE) <= trained_voice.HOP_LENGTH / 2
    )
    assert (
        len(synthesize(CLAUSES, total_frames=400, pause={",": 0.3}).waveform)
        == 400 * trained_voice.HOP_LENGTH
    )


def test_pitch_range_of_zero_is_monotone_across_model_calls(synthesize, split_frames):
    def measure_spread(audio):
        pitch = split_frames(trained_voice.measure_pitch_semitones(audio.waveform), audio.times.sentences)
        return np.ptp([np.nanmedian(frames) for frames in pitch])

    assert measure_spread(synthesize(CLAUSES, pitch_range=0)) < 0.5 < measure_spread(synthesize(CLAUSES)) / 2


def test_documented_ssml_produces_the_documented_subtitles(synthesizer, tmp_path):
    page = (ROOT / "docs/timestamps.md").read_text("utf-8")
    ssml, subtitles = (re.findall(rf"```{kind}\n(.*?)\n```", page, re.DOTALL)[0] for kind in ("xml", "srt"))
    pp.write_subtitles(synthesizer.synthesize(ssml).times, tmp_path / "example.srt")
    assert (tmp_path / "example.srt").read_text("utf-8").strip() == subtitles
