"""Tests for phone and pause names, and for rounding boundaries to frames."""

from pathlib import Path

import numpy as np
import pytest
from helpers import format_textgrid
from hypothesis import given
from hypothesis import strategies as st

import paddle_predictor as pp
from paddle_predictor.corpus.alignments import Alignment
from paddle_predictor.corpus.frames import compute_phone_durations
from paddle_predictor.corpus.phones import canonicalize_phones

NFC_PHONE = "\u00e3"
NFD_PHONE = "a\u0303"


def format_uniform_textgrid(*labels):
    """Return a TextGrid with one interval of 0.1 s for each label."""
    return format_textgrid([(index / 10, (index + 1) / 10, label) for index, label in enumerate(labels)])


@pytest.mark.parametrize("pause", ["", "pau", "<p:>", "[SIL]", "silB", "silE", "SIL", "(...)", "<", ">"])
def test_pause_label_becomes_sil_at_edges_and_sp_elsewhere(corpus, pause):
    corpus.write_file("u.TextGrid", format_uniform_textgrid(pause, "m", pause, "a", pause))
    assert corpus.read_durations() == "sil 10 m 10 sp 10 a 10 sil 11"


@pytest.mark.parametrize(
    "labels, expected",
    [
        (["a", "sp", ""], "a 10 sil 21"),
        (["a", "sp"], "a 10 sil 11"),
        (["", "sil", "a", "sil", ""], "sil 20 a 10 sil 21"),
        (["a", "pau", "pau", "m"], "a 10 sp 20 m 11"),
        (["a", "sp", "sil", "m"], "a 10 sil 20 m 11"),
        (["a", "a", "spn", "spn"], "a 10 a 10 spn 10 spn 11"),
    ],
)
def test_consecutive_pauses_are_merged_but_repeated_phones_are_not(corpus, labels, expected):
    corpus.write_file("u.TextGrid", format_uniform_textgrid(*labels))
    assert corpus.read_durations() == expected


@pytest.mark.parametrize("suffix, expected_phone", [(".TextGrid", "sp1"), (".interval", "sp")])
def test_sp1_is_pause_only_in_csmsc_files(corpus, suffix, expected_phone):
    corpus.write_file(f"u{suffix}", format_uniform_textgrid("sil", "a2", "sp1", "u3", "sp2"))
    assert corpus.run_durations() == (0, [])
    assert corpus.output_path.read_text() == f"u|corpus|sil 10 a2 10 {expected_phone} 10 u3 10 sp2 11\n"


def test_spn_logs_one_warning_unless_declared_as_pause(corpus):
    for name, label in {"u": "spn", "v": "m", "w": "spn"}.items():
        corpus.write_file(f"{name}.TextGrid", format_uniform_textgrid(label, "a", label))
    exit_status, (message,) = corpus.run_durations()
    assert exit_status == 0
    assert message.startswith("spn, ") and message.endswith("a phone in 2 utterances (u, w)")
    assert corpus.run_durations("--pause=spn") == (0, [])


def test_pause_flag_adds_pause_labels(corpus):
    corpus.write_file("u.TextGrid", format_uniform_textgrid("%", "m", "brth", "a"))
    assert corpus.run_durations("--pause", "%", "--pause=brth") == (0, [])
    assert corpus.output_path.read_text() == "u|corpus|sil 10 m 10 sp 10 a 11\n"


def test_phones_are_normalized_to_nfc(corpus):
    corpus.write_file("u.TextGrid", format_uniform_textgrid(NFC_PHONE, NFD_PHONE))
    assert corpus.read_corpus()[0].phones == [NFC_PHONE, NFC_PHONE]


def test_known_phones_override_nfc_and_builtin_pause_labels(corpus):
    known_phones = ["silB", NFD_PHONE, "sp", "sil"]
    phones = canonicalize_phones(["silB", NFC_PHONE, "pau", "sp"], known_phones=known_phones)
    assert phones == ["silB", NFD_PHONE, "sp", "sp"]
    corpus.write_file("u.TextGrid", format_uniform_textgrid("silB", NFC_PHONE, "sp", ""))
    assert corpus.read_durations(known_phones=known_phones) == f"silB 10 {NFD_PHONE} 10 sil 21"


@given(st.lists(st.sampled_from([0.001, 0.003, 0.014, 0.086]), min_size=1, max_size=30), st.integers(0, 3))
def test_durations_are_positive_and_sum_to_total_with_rounded_boundaries(phone_seconds, extra_frames):
    end_times = np.cumsum(phone_seconds)
    phone_count = len(end_times)
    total_frames = max(round(end_times[-1] * 100), phone_count) + extra_frames
    intervals = np.stack([[0, *end_times[:-1]], end_times], axis=1)
    alignment = Alignment(Path("u.lab"), "u", ["a"] * phone_count, intervals, start=0, end=end_times[-1])
    phones, frames = compute_phone_durations(alignment, total_frames, sample_rate=16000, hop_length=160)
    assert len(phones) == phone_count and frames.min() >= 1 and frames.sum() == total_frames
    # A phone shorter than one frame moves boundaries beyond the rounding error.
    if min(phone_seconds) > 0.01:
        assert np.abs(frames.cumsum() - end_times * 100)[:-1].max(initial=0) <= 0.5 + 1e-9


@pytest.mark.data
def test_ljspeech_textgrids_match_reference_durations(data_directory):
    expected_by_name = {
        utterance.name: utterance
        for file_name in ("train.txt", "dev.txt")
        for utterance in pp.read_corpus(data_directory / "ljspeech" / file_name)
    }
    utterances = pp.read_corpus(data_directory / "ljspeech/clips", 22050, 256)
    assert len(utterances) == 32
    assert utterances[1].name == "LJ001-0002" and utterances[1].frames.sum() == 164
    for actual in utterances:
        expected = expected_by_name[actual.name]
        assert actual.phones == expected.phones
        assert actual.frames.tolist() == expected.frames.tolist()
