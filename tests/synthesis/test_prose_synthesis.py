"""Pauses, subtitle cues and audibility on ordinary prose, through `Synthesizer`."""

import numpy as np
import pytest
import trained_voice
from synthesis_helpers import count_gap_frames

import paddle_predictor as pp

pytestmark = [pytest.mark.paddlespeech, pytest.mark.xdist_group("texts")]

# As one model call, this paragraph has more than ten inaudible words.
PARAGRAPH_WITHOUT_COMMAS = (
    "The tide was low and the gulls were walking about on the mud. Far out beyond the bar she could see the "
    "white stern of the ferry turning slowly toward the north. The island lay to the west. She watched until "
    "the boat was hidden behind the headland. There had been a time when she would have run along the sea "
    "wall and shouted at the top of her voice. Now she only opened the ledger and began to read the entries "
    "for the winter one by one."
)


def read_cues(times, directory):
    pp.write_subtitles(times, directory / "cues.srt")
    blocks = (directory / "cues.srt").read_text("utf-8").strip().split("\n\n")
    return [" ".join(block.split("\n")[2:]) for block in blocks]


@pytest.mark.data
def test_every_word_of_a_long_paragraph_is_audible():
    synthesizer = pp.Synthesizer(
        trained_voice.make_frontend(),
        trained_voice.load_am_inference(),
        config=trained_voice.get_directory() / "default.yaml",
        phones_dict=trained_voice.get_directory() / "phone_id_map.txt",
    )
    result = synthesizer.synthesize(PARAGRAPH_WITHOUT_COMMAS)
    decibels = trained_voice.measure_levels_db(trained_voice.vocode_mel(result.mel))
    word_frames = (
        np.array([(word.start, word.end) for word in result.times.written])
        * trained_voice.SAMPLE_RATE
        / trained_voice.HOP_LENGTH
    )
    peaks = [decibels[start:stop].max() for start, stop in word_frames.round().astype(int)]
    assert len(peaks) == len(PARAGRAPH_WITHOUT_COMMAS.split())
    assert min(peaks) > np.percentile(decibels, 99) - 30


@pytest.mark.parametrize(
    "language, cues",
    [
        ("en", ["Rents in the U.K. keep rising. ", "Ask Prof. Alder or Ms. Okafor about it."]),
        ("en", ["Part Two\n\n", "It weighs 2,300 tons."]),
        ("zh", ["门开了。", '"快进来！"']),
    ],
)
def test_cues_end_at_sentences_and_paragraphs(frontends, tmp_path, language, cues):
    times = frontends.make_synthesizer(language).synthesize("".join(cues), min_frames=8).times
    assert read_cues(times, tmp_path) == [cue.strip() for cue in cues]


@pytest.mark.parametrize(
    "language, text, pause, expected",
    [
        ("en", "It weighs 2,300 tons, too", {"sp": 0.5}, [0, 0, 0, 40, 0]),
        ("en", "Mrs. Alder is here. Come in.", {".": 0.6}, [0, 0, 0, 48, 0, 48]),
        ("en", "She knew—too late", {"sp": 0.5}, [0, 40, 0, 0]),
        ("en", "Part Two\n\nThe ship\nleft", {"paragraph": 0.8}, [0, 64, 0, 0, 0]),
        ("zh", "1,256万，再见", {"sp": 0.5}, [40, 0]),
    ],
)
def test_pauses_apply_only_at_boundaries(frontends, language, text, pause, expected):
    times = frontends.make_synthesizer(language).synthesize(text, pause=pause, min_frames=1).times
    assert count_gap_frames(times) == expected


def test_text_of_only_punctuation_is_synthesized_with_pauses(frontends):
    times = frontends.make_synthesizer().synthesize("“？！”", pause={"。": 0.6}, min_frames=1).times
    assert [phone.label for phone in times.phones] == ["sp", "sp"]


def test_adjacent_words_share_the_blank_between_them(frontends):
    synthesizer = frontends.make_synthesizer("zh", "vits", frontend_options={"add_blank": True})
    times = synthesizer.synthesize("今天再见", min_frames=2).times
    blank = times.phones[6]
    assert (blank.label, times.phones[7].label) == ("<pad>", "z")
    for tier in (times.words, times.written):
        assert tier[0].end == tier[1].start == pytest.approx((blank.start + blank.end) / 2)
