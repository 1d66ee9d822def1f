"""Tests for the label files of HTK, HTS, Julius and Festival."""

import pytest


def format_rows(*labels, duration=1_000_000):
    """Return contiguous `start end label` lines. `duration` is in units of 100 ns and defaults to 0.1 s."""
    return "".join(
        f"{index * duration} {(index + 1) * duration} {label}\n" for index, label in enumerate(labels)
    )


def format_state_rows(*labels):
    """Return lines of 0.05 s, so that two HMM states form a phone of 0.1 s."""
    return format_rows(*labels, duration=500_000)


EQUIVALENT_LABEL_FILES = {
    "monophones": format_rows("sil", "m", "a"),
    "scores and words": format_rows("sil -51.2", "m -70.1 MA 30.0", "a -66.0"),
    "quoted labels": format_rows('"sil"', '"m"', '"a"'),
    "triphones": format_rows("sil", "sil-m+a", "m-a+sil"),
    "biphones": format_rows("sil", "m+a", "m-a"),
    "left biphones": format_rows("sil", "sil-m", "m-a"),
    "full contexts": format_rows("x^x-pau+m=a@x/A:0-1+2|x", "x^pau-m+a=x@1/A:0-1+2", "pau^m-a+x=x@2/A:-1+2"),
    "bracketed states": format_state_rows(
        "sil[2]", "sil[3]", "x^x-m+a=x[2] x^x-m+a=x", "x^x-m+a=x[4]", "a[2] -3 a -5 A", "a[3] -2"
    ),
    "states with HMM names": format_state_rows(
        "s2 -1 sil -2", "s4 -1", "s2 -1 sil-m+a -2 MA", "s3 -1", "s2 a", "s3"
    ),
    "suffixed states": format_state_rows("sil_s2", "sil_s3", "m_s2", "m_s3", "a_s2", "a_s3"),
    "zero-length pause": format_rows("sil", "m") + "2000000 2000000 sp -0.1\n2000000 3000000 a",
    "alternative hypotheses": format_rows("sil", "m", "a") + "///\n" + format_rows("sil", "n", "o"),
    "nonzero start": "1000000 2000000 m\n2000000 3000000 a",
    "HTK units as floats": "0.0 1e+06 sil\n1e+06 2000000.0 m\n2000000.0 3000000.0 a",
    "Julius": "0.0000000 0.1000000 silB\n0.1000000 0.2000000 m\n0.2000000 0.3000000 a\n",
    "seconds with extra whitespace": "\n  0\t.1\tsil \n\n0.1\t0.2\tm\n0.2\t0.3\ta\n\n",
    "seconds with header": "#\n0 0.1 sil\n0.1 0.2 m\n0.2 0.3 a\n",
    "Festival": "#\n0.10 125 pau\n0.20 125 m\n0.30 125 a\n",
    "xlabel": "signal u\nseparator ;\nnfields 1\n#\n\t0.1 26 H# ; x\n\t0.2 121 m; y\n\t0.3 26 a\n",
    "Festival without header": "0.05 125 pau\n0.10 125 pau\n0.20 125 m\n0.30 125 a\n",
}


@pytest.mark.parametrize("format_name", EQUIVALENT_LABEL_FILES)
def test_all_label_formats_produce_same_durations(corpus, format_name):
    corpus.write_file("u.LAB", EQUIVALENT_LABEL_FILES[format_name].replace("\n", "\r\n").encode("utf-8-sig"))
    assert corpus.read_durations() == "sil 10 m 10 a 11"


def test_states_of_repeated_phone_are_not_merged_across_phones(corpus):
    corpus.write_file("u.lab", format_state_rows("a[2]", "a[3]", "a[2]", "a[3]"))
    assert corpus.read_durations() == "a 10 a 11"


@pytest.mark.parametrize("phone", ["ax-h", "a+", "+breath+", "s2", "r\\", "@"])
def test_phone_resembling_context_state_or_escape_is_unchanged(corpus, phone):
    corpus.write_file("u.lab", format_rows("t", phone, "m"))
    assert corpus.read_durations() == f"t 10 {phone} 10 m 11"


def test_htk_octal_escapes_are_decoded_as_utf8(corpus):
    corpus.write_file("u.lab", format_rows(r"\344\275\240"))
    assert corpus.read_durations() == "你 11"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n  "])
def test_master_label_file_produces_one_utterance_per_entry(corpus, newline):
    text = f'\n#!MLF!#\n"*/one.rec"\n{format_rows("m")}.\n"/data/two.lab"\n{format_rows("a", "m")}.\n'
    corpus.write_file("all.mlf", text.replace("\n", newline))
    actual = {utterance.name: utterance.frames.tolist() for utterance in corpus.read_corpus()}
    assert actual == {"one": [11], "two": [10, 11]}


@pytest.mark.parametrize(
    "text, expected_message",
    [
        ("", "the file is empty"),
        (format_rows("a") + "1000000 20", "expected lines of `start end label` .got '1000000 20'"),
        ("0,0 0,1 a", "expected lines of `start end label`"),
        (format_rows("a", "b", duration=100), "times must be in seconds or in units of 100 ns"),
        (format_rows("a", "b", duration=80.5), "times must be in seconds or in units of 100 ns"),
        ("0 2000000 a\n1000000 3000000 b", "overlaps.*'b' starts at 0.1 s, expected 0.2 s or later"),
        (format_rows("a", "b", "c", duration=10_000), "more phones than frames"),
        (format_state_rows("s2", "s3"), "HMM state has no phone name"),
        (f'#!MLF!#\n"*/one.rec"\n{format_rows("m")}', "missing its terminating '.' line"),
    ],
)
def test_invalid_label_file_raises_with_path_and_reason(corpus, text, expected_message):
    corpus.write_file("u.lab", text)
    with pytest.raises(ValueError, match=f"u.lab: .*{expected_message}"):
        corpus.read_corpus()
