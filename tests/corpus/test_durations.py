"""Tests for reading durations files and `metadata.jsonl`, and for the output of the `durations` command."""

import json
import stat

import pytest

RECORD = {"utt_id": "u", "speaker": "s", "phones": ["sil", "a1"], "durations": [3, 4], "speech": "u.npy"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line", [" u | s |sil\t3  a1 4", json.dumps(RECORD)], ids=["durations", "metadata"])
def test_bom_utf16_crlf_and_extra_whitespace_are_accepted(corpus, encoding, line):
    corpus.write_file("file", f"\r\n{line}\r\n\r\n".encode(encoding))
    (utterance,) = corpus.read_corpus("file")
    assert (utterance.name, utterance.speaker) == ("u", "s")
    assert (utterance.phones, utterance.frames.tolist()) == (["sil", "a1"], [3, 4])
    assert utterance.pitch_hz is None and utterance.energy is None


def test_speedyspeech_tones_are_appended_to_phones(corpus):
    corpus.write_file("metadata.jsonl", json.dumps({**RECORD, "phones": ["sil", "a"], "tones": ["0", "1"]}))
    assert corpus.read_durations() == "sil 3 a1 4"


@pytest.mark.parametrize(
    "overrides, expected_message",
    [
        ({"phones": None, "text": [1, 2]}, "use the metadata.jsonl in raw/"),
        ({"durations": [3]}, "2 phones, 1 durations"),
        ({"durations": [3, 0.25]}, "durations must be integers.*got '0.25'"),
        ({"phones": ["sil", "a b"]}, "must not contain whitespace.*got 'a b'"),
        ({"phones": ["sil", ""]}, "empty string .at index 1"),
        ({"tones": ["0"]}, "`tones` must be a list with one entry for each phone"),
    ],
)
def test_invalid_metadata_record_raises_with_line_number(corpus, overrides, expected_message):
    corpus.write_file("metadata.jsonl", json.dumps({**RECORD, **overrides}))
    with pytest.raises(ValueError, match=f"line 1: .*{expected_message}"):
        corpus.read_corpus()


def test_all_invalid_lines_are_reported_or_skipped(corpus):
    corpus.write_file("d.txt", "u|s|a 1\nu|s|a 1\nv|s|a 1 b\nw|s|a -1\nx|a 1\ny|s|a 1.5")
    expected_message = (
        "(?s)5 problems.*line 2: duplicate utterance id.*line 3.*line 5.*durations must.*line 4.*line 6"
    )
    with pytest.raises(ValueError, match=expected_message):
        corpus.read_corpus("d.txt")
    assert corpus.read_durations("d.txt", skip_bad=True) == "a 1"


def test_durations_file_keeps_phone_names_and_merges_equivalent_unicode_forms(corpus):
    corpus.write_file("d.txt", "u|s|pau 1 pau 0 e\u0301 2 a\u0303 3 \u00e3 4 sp 5")
    assert corpus.read_durations("d.txt") == "pau 1 pau 0 e\u0301 2 \u00e3 3 \u00e3 4 sp 5"


@pytest.mark.parametrize("existing_text", ["other|corpus|a 1\n", "u|someone else|a 1\n"])
def test_removing_existing_utterances_requires_overwrite(corpus, existing_text):
    corpus.write_file("u.TextGrid")
    corpus.output_path.write_text(existing_text)
    exit_status, (message,) = corpus.run_durations()
    assert exit_status == 1 and "1 utterance that would be lost" in message
    assert corpus.output_path.read_text() == existing_text
    assert corpus.run_durations("--overwrite") == (0, [])
    # Adding an utterance does not require the flag.
    corpus.write_file("v.TextGrid")
    assert corpus.run_durations() == (0, [])
    assert [line[:9] for line in corpus.output_path.read_text().splitlines()] == ["u|corpus|", "v|corpus|"]


def test_overwrite_does_not_replace_file_in_other_format(corpus):
    corpus.write_file("u.TextGrid")
    corpus.output_path.write_text("notes")
    assert corpus.run_durations("--overwrite").exit_status == 1
    assert corpus.output_path.read_text() == "notes"


@pytest.mark.parametrize("mode", [0o600, 0o664], ids=oct)
def test_rewriting_output_preserves_file_mode(corpus, mode):
    corpus.write_file("u.TextGrid")
    corpus.output_path.write_text("u|corpus|a 1\n")
    corpus.output_path.chmod(mode)
    assert corpus.run_durations() == (0, [])
    assert corpus.output_path.read_text() == "u|corpus|sil 10 m 10 a 10 sil 11\n"
    assert stat.S_IMODE(corpus.output_path.stat().st_mode) == mode


def test_unwritable_output_is_reported_before_reading_corpus(corpus):
    corpus.output_path = corpus.write_file("u.TextGrid", "invalid") / "out/durations.txt"
    expected_message = "paddle-predictor: cannot write u.TextGrid/out/durations.txt: Not a directory"
    assert corpus.run_durations() == (1, [expected_message])


def test_recipe_provides_frame_rate(corpus):
    corpus.write_file("u.TextGrid")
    recipe_path = corpus.write_file("default.yaml", "fs: 24000  # Hz\nn_shift: 300\nmodel: {adim: 384}")
    assert corpus.run_durations(frame_rate_flags=[f"--recipe={recipe_path}"]) == (0, [])
    assert corpus.output_path.read_text() == "u|corpus|sil 8 m 8 a 8 sil 9\n"


@pytest.mark.parametrize(
    "recipe_text, flags, expected_message",
    [
        ("fs: 24000", [], "must set n_shift to a positive integer, got None"),
        ("fs: 24000\nn_shift: 300", ["--hop-length=256"], "--hop-length is 256, but"),
    ],
)
def test_incomplete_or_conflicting_recipe_fails(corpus, recipe_text, flags, expected_message):
    corpus.write_file("u.TextGrid")
    recipe_path = corpus.write_file("default.yaml", recipe_text)
    exit_status, (message,) = corpus.run_durations(frame_rate_flags=[f"--recipe={recipe_path}", *flags])
    assert exit_status == 1 and expected_message in message
