"""The effect of each control on the audio of the trained English model."""

from functools import partial
from typing import NamedTuple

import numpy as np
import trained_voice
from harness import print_row
from trained_voice import measure_pitch_semitones

import paddle_predictor as pp

# SSML applies to the word between the bars.
SENTENCES = [
    "Well, please take the |early| train.",
    "Yes, the old |man| lived by the sea.",
    "If you must go, leave the |yellow| one behind.",
    "Many people came, and |nobody| knew why.",
    "In the morning, we will |remember| your name.",
    "Hello there, is |anyone| at home?",
]


class Audio(NamedTuple):
    waveform: np.ndarray
    times: pp.Times
    word_frames: slice


def synthesize_sentence(synthesizer, sentence, start_tag="", end_tag="", prefix="", **controls):
    head, word, tail = sentence.split("|")
    result = synthesizer.synthesize(
        f"<speak>{prefix}{head}{start_tag}{word}{end_tag}{tail}</speak>", **controls
    )
    (span,) = [span for span in result.times.written if span.label == word]
    word_frames = slice(*(round(seconds / trained_voice.FRAME_SECONDS) for seconds in (span.start, span.end)))
    return Audio(trained_voice.vocode_mel(result.mel), result.times, word_frames)


def measure_longest_pause(reference, audio):
    pauses = [phone for phone in audio.times.phones if phone.label == "sp"]
    longest = max(pauses, key=lambda pause: pause.end - pause.start)
    return trained_voice.measure_silence_seconds(audio.waveform, longest.start, longest.end)


def measure_pitch_shift(reference, audio, select_frames=lambda word_frames: slice(None)):
    shifts = measure_pitch_semitones(audio.waveform) - measure_pitch_semitones(reference.waveform)
    return np.nanmedian(shifts[select_frames(audio.word_frames)])


def measure_pitch_range_ratio(reference, audio):
    before, after = (
        np.subtract(*np.nanpercentile(measure_pitch_semitones(waveform), [75, 25]))
        for waveform in (reference.waveform, audio.waveform)
    )
    return after / before


def measure_gain_db(reference, audio):
    return 10 * np.log10(np.mean(audio.waveform**2) / np.mean(reference.waveform**2))


def measure_controls():
    """Print the median, minimum and maximum of each measurement over the sentences."""
    directory = trained_voice.get_directory()
    synthesizer = pp.Synthesizer(
        trained_voice.make_frontend(),
        trained_voice.load_am_inference(),
        config=directory / "default.yaml",
        phones_dict=directory / "phone_id_map.txt",
    )
    references = {sentence: synthesize_sentence(synthesizer, sentence) for sentence in SENTENCES}

    def print_measurement(requested, measure, **arguments):
        values = [
            measure(references[sentence], synthesize_sentence(synthesizer, sentence, **arguments))
            for sentence in SENTENCES
        ]
        print_row(
            requested=requested, measured=f"{np.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"
        )

    for semitones in (-4, 2, 7):
        print_measurement(
            f"pitch_shift {semitones}, in semitones", measure_pitch_shift, pitch_shift=semitones
        )
    for factor in (0, 0.5, 1.5):
        print_measurement(f"pitch_range {factor}", measure_pitch_range_ratio, pitch_range=factor)
    for factor in (0.5, 2):
        print_measurement(f"energy_scale {factor}, in dB", measure_gain_db, energy_scale=factor)
    print_measurement("a pause of 0.3 s at a comma", measure_longest_pause, pause={",": 0.3})
    for seconds in (0.3, 1, 4):
        tag = f'<break time="{seconds}s"/>'
        print_measurement(f"a break of {seconds} s between words", measure_longest_pause, start_tag=tag)
    print_measurement("a break of 1 s at the start", measure_longest_pause, prefix='<break time="1s"/>')
    tags = {"start_tag": '<prosody pitch="+3st">', "end_tag": "</prosody>"}
    print_measurement(
        "one word at +3st", partial(measure_pitch_shift, select_frames=lambda word: word), **tags
    )
    after_word = partial(measure_pitch_shift, select_frames=lambda word: slice(word.stop, None))
    print_measurement("the words after it", after_word, **tags)
