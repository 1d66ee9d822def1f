"""Tests for which utterances are skipped, which files are errors, and how both are reported."""

import numpy as np
import pytest
from helpers import format_textgrid, make_waveform


@pytest.fixture
def corpus_without_phone_tiers(corpus):
    """Return a corpus of nine invalid TextGrids, which is enough to use worker processes."""
    for index in range(9):
        corpus.write_file(f"{index}.TextGrid", format_textgrid([(0, 1, "a")], "words"))
    return corpus


def test_repeated_issue_is_reported_on_one_line(corpus_without_phone_tiers):
    exit_status, (message,) = corpus_without_phone_tiers.run_durations()
    assert exit_status == 1
    assert "9 times: no phone tier" in message
    assert message.count(".TextGrid") == 3 and message.endswith("…)")


def test_debug_lists_every_file_of_repeated_issue(corpus_without_phone_tiers):
    stderr_lines = corpus_without_phone_tiers.run_durations("--debug").stderr_lines
    for index in range(9):
        assert any(f": {index}.TextGrid: no phone tier" in line for line in stderr_lines)


def test_unaligned_utterance_is_skipped_and_counted_once(corpus):
    corpus.write_file("a.TextGrid")
    corpus.write_file("a.lab", "0 1 aligned")
    corpus.write_file("b.lab", "你好".encode("gbk"))
    corpus.write_tone("b.wav", 100)
    corpus.write_file("c.lab", "20 000 leagues")
    corpus.write_file("d.TextGrid", format_textgrid([(0, 1, "")]))
    expected_messages = [
        "Skipped 2 utterances: no alignment (b.wav, c.lab)",
        "Skipped 1 utterance: no phones other than pauses (d.TextGrid)",
    ]
    assert corpus.run_durations() == (0, expected_messages)
    assert corpus.output_path.read_text() == "a|corpus|sil 10 m 10 a 10 sil 11\n"


def test_corpus_with_only_transcripts_fails(corpus):
    corpus.write_file("a.lab", "hello there")
    assert corpus.run_durations() == (1, ["paddle-predictor: a.lab: no alignment"])


def test_decoding_errors_in_different_files_are_grouped(corpus):
    for name in ("a", "b"):
        corpus.write_file(f"{name}.TextGrid", format_textgrid([(0, 1, "你")]).encode("gbk"))
    with pytest.raises(ValueError, match="^2 times: .*UTF-8"):
        corpus.read_corpus()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "relative_path, text",
    [
        ("ann/u.json", '{\n "start": 0,\n "end": 1,\n "tiers": {"phones": {"entries": [[0, 1, "a"]]}}}'),
        ("ann/u.CSV", "Begin,End,Label,Type,Speaker\r\n0,1,a,phones,ann"),
        ("ann/u.csv", '"Begin";"End";"Label";"Type";"Speaker"\n0;1;a;phones;ann'),
    ],
)
def test_mfa_json_and_csv_fail_with_hint_to_export_textgrids(corpus, relative_path, text, encoding):
    corpus.write_file("alignment_analysis.csv", "file,begin,end,speaker")
    corpus.write_file(relative_path, text.encode(encoding))
    results = [corpus.run_durations(), corpus.run_durations(relative_path=relative_path)]
    corpus.write_file("ann/u.lab", "the words")
    results.append(corpus.run_durations())
    for exit_status, (message,) in results:
        assert exit_status == 1 and relative_path in message and "export TextGrids" in message
    corpus.write_file("ann/u.TextGrid")
    assert corpus.run_durations() == (0, [])


def test_utterance_without_voiced_frames_is_skipped(corpus, caplog):
    for name in ("voiced", "noise", "silence"):
        corpus.write_file(f"{name}.TextGrid")
    corpus.write_tone("voiced.wav", 200)
    corpus.write_tone("noise.wav", 0)
    corpus.write_audio("silence.wav", np.zeros(6400))
    assert [utterance.name for utterance in corpus.read_corpus(pitch_range_hz=(None, None))] == ["voiced"]
    assert caplog.messages[0].startswith("Skipped 2 utterances: no voiced frames")


@pytest.fixture
def expected_errors(corpus):
    """Write one valid and five invalid utterances, and return the expected message for each invalid one."""
    for name in ("valid", "silent", "long", "corrupt", "x|y"):
        corpus.write_file(f"{name}.TextGrid")
    corpus.write_audio("silent.wav", np.zeros(6400))
    corpus.write_audio("long.wav", make_waveform([(2, 100)], 16000))
    corpus.write_file("corrupt.wav", "not audio")
    corpus.write_file("empty.TextGrid", "")
    corpus.write_tone("empty.wav", 100)
    return {
        "silent": "audio is silent",
        "long": "long.wav 2.00 s",
        "corrupt": "cannot decode audio",
        "x|y": "id and speaker must not contain '|'",
        "empty": "invalid TextGrid",
    }


def test_all_invalid_files_are_reported_and_no_output_is_written(corpus, expected_errors):
    exit_status, (header, *messages) = corpus.run_durations()
    assert (exit_status, header) == (1, "paddle-predictor: 5 problems:")
    for name, expected in expected_errors.items():
        assert any(f"{name}.TextGrid: " in message and expected in message for message in messages), name
    assert list(corpus.root.parent.iterdir()) == [corpus.root]


def test_skip_bad_skips_invalid_files(corpus, expected_errors):
    exit_status, messages = corpus.run_durations("--skip-bad")
    assert exit_status == 0 and len(messages) == len(expected_errors)
    assert all(message.startswith("Skipped 1 utterance: ") for message in messages)
    assert corpus.output_path.read_text() == "valid|corpus|sil 10 m 10 a 10 sil 11\n"
