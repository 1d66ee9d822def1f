"""Tests for deriving speakers, utterance ids and audio files from the directory layout of a corpus."""

import re
import shlex

import pytest
from helpers import format_textgrid

from paddle_predictor.cli import main

WIDE_PITCH_RANGE = (50, 800)


def read_ids(corpus, **options):
    """Return `id|speaker` for each utterance."""
    return [f"{utterance.name}|{utterance.speaker}" for utterance in corpus.read_corpus(**options)]


def read_pitches(corpus, relative_path="", **options):
    """Return the pitch of each utterance in Hz, which identifies the audio file that was assigned to it."""
    utterances = corpus.read_corpus(relative_path, pitch_range_hz=WIDE_PITCH_RANGE, **options)
    return [round(utterance.pitch_hz[20]) for utterance in utterances]


def format_master_file(*entry_paths):
    return "#!MLF!#\n" + "".join(f'"{path}"\n0 4000000 a -1.5 A\n.\n' for path in entry_paths)


def test_speaker_is_directory_name_and_hidden_files_are_ignored(corpus):
    corpus.write_file("top.TextGrid")
    corpus.write_file("王 芳/a b.textgrid")
    corpus.write_file("王 芳/._a b.lab", "\0")
    corpus.write_file(".backup/top.TextGrid")
    assert read_ids(corpus) == ["top|corpus", "a b|王 芳"]


def test_nested_directories_require_speaker_level(corpus):
    corpus.write_file("train/ann/a.TextGrid")
    corpus.write_file("train/bo/b.TextGrid")
    with pytest.raises(ValueError, match=r"--speaker-level 0 \(corpus\) or 1 \(train\) or 2 \(ann, bo\)"):
        corpus.read_corpus()
    assert read_ids(corpus, speaker_level=2) == ["a|ann", "b|bo"]
    assert read_ids(corpus, speaker_level=0) == ["a|corpus", "b|corpus"]
    with pytest.raises(ValueError, match="--speaker-level must be at most 2 for .*a.TextGrid, got 3"):
        corpus.read_corpus(speaker_level=3)


def test_speaker_level_overrides_speaker_in_tier_name(corpus):
    corpus.write_file("x/y/a.TextGrid", format_textgrid([(0, 1, "a")], "ann-marie - phones"))
    assert read_ids(corpus) == ["a|ann-marie"]
    assert read_ids(corpus, speaker_level=1) == ["a|x"]


def test_name_shared_by_speakers_is_prefixed_with_speaker(corpus, caplog):
    for name in ("ann/1", "ann/2", "bo/1"):
        corpus.write_file(f"{name}.TextGrid")
    assert read_ids(corpus) == ["ann_1|ann", "2|ann", "bo_1|bo"]
    assert "(ann_1, bo_1)" in caplog.messages[0]
    with pytest.raises(ValueError, match="bo/1.TextGrid: duplicate utterance id"):
        corpus.read_corpus(speaker_level=0)


def test_audio_in_parallel_directory_tree_is_matched_by_speaker(corpus):
    for speaker, pitch_hz in [("ann", 200), ("bo", 100)]:
        corpus.write_file(f"aligned/{speaker}/1.TextGrid")
        corpus.write_tone(f"wavs/{speaker}/1.wav", pitch_hz)
        corpus.write_file(f"wavs/{speaker}/1.lab", "ma")
    assert read_pitches(corpus, "aligned", audio=corpus.root / "wavs") == [200, 100]
    assert read_pitches(corpus, speaker_level=2) == [200, 100]


def test_audio_of_another_speaker_is_not_matched(corpus):
    corpus.write_file("ann/1.TextGrid")
    corpus.write_tone("bo/1.wav", 100)
    corpus.write_file("bo/2.TextGrid")
    corpus.write_tone("bo/2.wav", 100)
    with pytest.raises(ValueError, match="ann/1.TextGrid: no matching audio file"):
        read_pitches(corpus)


def test_festival_voice_directory_is_read_without_options(corpus, caplog):
    corpus.write_file("lab/1.lab", "#\n0.1 125 pau\n0.4 125 a\n")
    corpus.write_tone("wav/1.wav", 110)
    corpus.write_file("pm_lab/1.lab", "#\n0.010000 125 1.000000\n0.020000 125 1.000000\n")
    corpus.write_file("mcep/1.mcep", b"\0")
    corpus.write_file("festival/trees/a.tree", "()")
    assert read_pitches(corpus) == [110]
    assert read_pitches(corpus, "lab", audio=corpus.root / "wav") == [110]
    assert not caplog.messages
    assert corpus.read_corpus("lab", pitch_range_hz=WIDE_PITCH_RANGE)[0].pitch_hz is None
    assert "specify the audio directory with --audio" in caplog.messages[0]


def test_label_file_is_rejected_only_if_all_labels_are_numeric(corpus):
    corpus.write_file("1.lab", "#\n0.01 125 1.0\n0.4 125 1\n")
    expected_message = "paddle-predictor: 1.lab: not a phone alignment, because all labels are numbers"
    assert corpus.run_durations() == (1, [expected_message])
    corpus.write_file("1.lab", "#\n0.1 125 9\n0.4 125 t\n")
    assert corpus.read_durations() == "9 10 t 31"


@pytest.mark.parametrize(
    "suggested_directory, other_directory, phone_count",
    [
        ("full", "mono", 2),
        ("lab", "prompt-lab", 2),
        ("my data/label_phone_align", "my data/label_state_align", 2),
        ("new", "older", 20),
    ],
)
def test_duplicate_label_sets_raise_and_suggested_arguments_succeed(
    corpus, suggested_directory, other_directory, phone_count
):
    duration = 4_000_000 // phone_count
    text = "".join(f"{index * duration} {(index + 1) * duration} a\n" for index in range(phone_count))
    for directory in (suggested_directory, other_directory):
        corpus.write_file(f"{directory}/1.lab", text)
    assert len(corpus.read_corpus(speaker_level=len(suggested_directory.split("/")))) == 2
    corpus.write_tone("wav/1.wav", 100)
    with pytest.raises(ValueError, match="both contain an alignment of utterance '1'") as error_info:
        corpus.read_corpus()
    suggested_arguments = shlex.split(re.findall("`(.+)`", str(error_info.value))[0])
    assert suggested_arguments == [str(corpus.root / suggested_directory), "--audio", str(corpus.root)]
    flags = ["--sample-rate=16000", "--hop-length=160", f"--output={corpus.output_path}"]
    assert main(["durations", *suggested_arguments, *flags]) == 0
    assert len(corpus.output_path.read_text().splitlines()) == 1


@pytest.mark.parametrize("entry_path", ["tmp.rec", "./tmp/tmp.rec", "/tmp/ann_4711.rec"])
def test_p2fa_utterance_id_is_master_file_stem(corpus, entry_path):
    for name, pitch_hz in [("one", 100), ("two", 200)]:
        corpus.write_file(f"{name}.mlf", format_master_file(entry_path))
        corpus.write_tone(f"{name}.wav", pitch_hz)
    assert read_ids(corpus) == ["one|corpus", "two|corpus"]
    assert read_pitches(corpus) == [100, 200]


@pytest.mark.parametrize(
    "entry_paths_by_file, expected_ids",
    [
        ({"all": ["*/ann/1.rec", "*/bo/2.rec"]}, ["1|ann", "2|bo"]),
        ({"all": ["/data/mfc/ann/1.rec", "/data/mfc/bo/1.rec"]}, ["ann_1|ann", "bo_1|bo"]),
        ({"all": [r"C:\data\ann\1.rec", r"C:\data\bo\2.rec"]}, ["1|ann", "2|bo"]),
        ({"a": ["/data/ann/1.rec"], "b": ["/data/bo/2.rec"]}, ["1|ann", "2|bo"]),
        ({"dev": ["*/ann/1.rec"]}, ["1|ann"]),
        ({"all": ["/data/mfc/1.rec", "/data/mfc/2.rec"]}, ["1|corpus", "2|corpus"]),
        ({"ann/a": ["*/lab/1.rec"], "bo/b": ["*/lab/2.rec"]}, ["1|ann", "2|bo"]),
    ],
)
def test_speakers_are_derived_from_master_file_entry_paths(corpus, entry_paths_by_file, expected_ids):
    for name, entry_paths in entry_paths_by_file.items():
        corpus.write_file(f"{name}.mlf", format_master_file(*entry_paths))
    assert read_ids(corpus) == expected_ids


def test_nested_master_file_entries_require_speaker_level_and_match_audio(corpus):
    corpus.write_file("all.mlf", format_master_file("*/dr1/ann/1.rec", "*/dr1/bo/1.rec", "*/dr2/cy/2.rec"))
    for name, pitch_hz in [("ann/1", 200), ("bo/1", 100), ("cy/2", 150)]:
        corpus.write_tone(f"wav/{name}.wav", pitch_hz)
    with pytest.raises(ValueError, match=r"1 \(dr1, dr2\) or 2 \(ann, bo, cy\)"):
        corpus.read_corpus()
    assert read_pitches(corpus, speaker_level=2) == [200, 100, 150]
    with pytest.raises(ValueError, match="all.mlf, 1: duplicate utterance id"):
        corpus.read_corpus(speaker_level=1)


def test_ambiguous_audio_files_raise(corpus):
    corpus.write_file("lab/1.TextGrid")
    corpus.write_tone("clean/1.wav", 100)
    corpus.write_tone("noisy/1.wav", 200)
    with pytest.raises(ValueError, match="multiple audio files match"):
        corpus.read_corpus()


def test_audio_file_matching_two_alignments_raises(corpus):
    corpus.write_file("first/1.TextGrid")
    corpus.write_file("second/1.TextGrid")
    corpus.write_tone("wav/1.wav", 100)
    with pytest.raises(ValueError, match="audio file matches more than one alignment"):
        corpus.read_corpus()


def test_unused_audio_files_are_logged_with_reason(corpus):
    corpus.write_file("grids/1.TextGrid")
    for relative_path in ("grids/1.wav", "wavs/1.wav", "wavs/1.flac", "wavs/2.wav"):
        corpus.write_tone(relative_path, 100)
    corpus.write_file("wavs/3.m4a", b"\0")
    expected_messages = [
        "Skipped 1 audio file: another format of the same file is used (wavs/1.flac)",
        "Skipped 1 audio file: unsupported format; convert to WAV or FLAC (wavs/3.m4a)",
        "Skipped 1 utterance: no alignment in grids (wavs/2.wav)",
    ]
    assert corpus.run_durations(f"--audio={corpus.root}/wavs", relative_path="grids") == (
        0,
        expected_messages,
    )


def test_audio_directory_without_matches_raises(corpus):
    corpus.write_file("grids/1.TextGrid")
    corpus.write_tone("wavs/1_mic1.wav", 100)
    with pytest.raises(ValueError, match="wavs contains no supported audio file"):
        corpus.read_corpus("grids", audio=corpus.root / "wavs")


def test_audio_with_most_similar_path_is_matched(corpus):
    corpus.write_file("grids/test/1.TextGrid")
    corpus.write_tone("wavs/test/1.wav", 200)
    corpus.write_tone("wavs/train/1.wav", 100)
    assert read_pitches(corpus, speaker_level=0) == [200]


def test_rec_file_takes_precedence_over_lab_file(corpus):
    corpus.write_file("u.lab", "0 1000000 input")
    corpus.write_file("u.rec", "0 1000000 output -12.5")
    assert corpus.read_durations() == "output 11"
