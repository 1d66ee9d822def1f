"""Tests for parsing TextGrids and selecting their phone tier."""

import parselmouth
import pytest
from helpers import format_textgrid
from parselmouth import praat

import paddle_predictor as pp

INTERVALS = [(0, 0.1, ""), (0.1, 0.2, "你"), (0.2, 0.3, 'a""!1'), (0.3, 0.4, "")]
TEXTGRID = format_textgrid(INTERVALS)
EXPECTED_DURATIONS = 'sil 10 你 10 a"!1 10 sil 11'


def write_textgrid_with_tiers(corpus, tier_names, file_name="u.TextGrid"):
    """Write a TextGrid with Praat. Tier 1 contains the single phone `p1`, tier 2 `p2`, and so on."""
    textgrid = praat.call("Create TextGrid", 0, 0.4, "tier " * len(tier_names), "")
    for tier_number, tier_name in enumerate(tier_names, 1):
        praat.call(textgrid, "Set tier name", tier_number, tier_name)
        praat.call(textgrid, "Set interval text", tier_number, 1, f"p{tier_number}")
    textgrid.save(str(corpus.write_file(file_name)))


@pytest.mark.parametrize("format_name", ["text", "short text", "chronological text", "binary"])
def test_each_praat_format_is_parsed_and_truncation_is_detected(corpus, format_name):
    path = corpus.write_file("u.TextGrid", TEXTGRID)
    textgrid = parselmouth.read(str(path))
    praat.call(textgrid, "Insert point tier", 1, "tones")
    praat.call(textgrid, "Insert point", 1, 0.15, "H*")
    praat.call(textgrid, f"Save as {format_name} file", str(path))
    assert corpus.read_durations() == EXPECTED_DURATIONS
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="invalid TextGrid"):
        corpus.read_corpus()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings_are_accepted(corpus, encoding, newline):
    corpus.write_file("u.textgrid", f"\n{TEXTGRID.rstrip()}".replace("\n", newline).encode(encoding))
    assert corpus.read_durations() == EXPECTED_DURATIONS


@pytest.mark.parametrize(
    "intervals, expected",
    [
        pytest.param([(0, 5e-05, ""), (5e-05, 0.1, "m")], "sil 1 m 10", id="scientific notation"),
        pytest.param([(0, 0.10000001, "m"), (0.1, 0.2, "a")], "m 10 a 11", id="overlap within tolerance"),
        pytest.param([(0, 0.1, "m"), (0.1, 0.1, "t"), (0.1, 0.2, "a")], "m 10 t 1 a 10", id="zero length"),
        pytest.param([(0, 0.10497, "m"), (0.10503, 0.2, "a")], "m 10 a 11", id="gap within tolerance"),
        pytest.param([(0, 0.1, " m "), (0.15, 0.2, "a")], "m 10 sp 5 a 6", id="gap becomes pause"),
    ],
)
def test_interval_times_are_converted_to_frames(corpus, intervals, expected):
    corpus.write_file("u.TextGrid", format_textgrid(intervals))
    assert corpus.read_durations() == expected


@pytest.mark.parametrize("start", [30, -0.1, -30])
def test_times_are_relative_to_textgrid_start(corpus, start):
    text = format_textgrid([(start, start + 0.1, "m"), (start + 0.1, start + 0.2, "a")])
    corpus.write_file("u.TextGrid", text.replace("xmin = 0\n", f"xmin = {start}\n", 2))
    assert corpus.read_durations() == "m 10 a 11"


def test_intervals_are_sorted_by_time(corpus):
    corpus.write_file("u.TextGrid", format_textgrid([INTERVALS[index] for index in (0, 2, 1, 3)]))
    assert corpus.read_durations() == EXPECTED_DURATIONS


def test_intervals_beyond_declared_count_are_read(corpus):
    corpus.write_file("u.TextGrid", TEXTGRID.replace("size = 4", "size = 2"))
    assert corpus.read_durations() == EXPECTED_DURATIONS


@pytest.mark.parametrize(
    "tier_names, tier_option, expected_phone",
    [
        (["words", "Phones"], None, "p2"),
        (["ORT-MAU", "KAN-MAU", "MAU"], None, "p3"),
        (["u.interval"], None, "p1"),
        (["u"], None, "p1"),
        (["phones", "segments"], "segments", "p2"),
        (["ann - words", "ann - phones"], "phones", "p2"),
    ],
)
def test_phone_tier_is_selected_by_name(corpus, tier_names, tier_option, expected_phone):
    write_textgrid_with_tiers(corpus, tier_names)
    assert corpus.read_durations(tier=tier_option) == f"{expected_phone} 41"


def test_only_tier_of_csmsc_file_is_selected_regardless_of_name(corpus):
    write_textgrid_with_tiers(corpus, ["1"], "000001.interval")
    assert corpus.read_durations() == "p1 41"


@pytest.mark.parametrize("tier_names", [["words"], ["ann - phones", "bo - phones"]])
def test_missing_or_ambiguous_phone_tier_raises_with_tier_names(corpus, tier_names):
    write_textgrid_with_tiers(corpus, tier_names)
    expected_message = f"phone tier; select one with --tier .interval tiers: '{tier_names[0]}'"
    with pytest.raises(ValueError, match=expected_message):
        corpus.read_corpus()


@pytest.mark.parametrize(
    "content, expected_message",
    [
        pytest.param(TEXTGRID[: TEXTGRID.index("intervals [4]")], "unexpected end of file", id="truncated"),
        pytest.param("", "invalid TextGrid", id="empty"),
        pytest.param(TEXTGRID.replace("0.", "0,"), "expected a number, got '0,4'", id="decimal comma"),
        pytest.param(TEXTGRID.encode("gbk"), "UTF-8", id="GBK"),
        pytest.param(TEXTGRID.replace("xmin = 0.2", "xmin = 0.1"), "overlaps", id="overlap"),
        pytest.param(TEXTGRID.replace("xmax = 0.2", "xmax = 0.05"), "ends before it starts", id="reversed"),
        pytest.param(TEXTGRID.replace("0.4", "1e999"), "times must be finite.*got inf", id="infinite"),
        pytest.param(format_textgrid([(0, 1, "a b")]), "whitespace.*got 'a b'", id="space in label"),
        pytest.param(format_textgrid([(0, 1, "a|b")]), r"whitespace.*got 'a\|b'", id="pipe in label"),
    ],
)
def test_invalid_textgrid_raises_with_path_and_reason(corpus, content, expected_message):
    corpus.write_file("u.TextGrid", content)
    with pytest.raises(ValueError, match=f"u.TextGrid: .*{expected_message}"):
        corpus.read_corpus()


@pytest.mark.data
def test_public_alignments_are_read_unless_phone_tier_is_missing(data_directory):
    expected_phone_and_frame_counts = {
        "acoustic_corpus": (216, 2673),
        "arctic_a0009_phone": (40, 308),
        "bobby_phones": (15, 120),
        "bobby_phones_elan": (15, 120),
        "damon_set_test": (18, 92),
        "mary": (16, 187),
        "mary_longfile": (16, 187),
        "mary_with_negative_zero": (16, 187),
        "mfa_michael": (18, 136),
    }
    paths = [*data_directory.glob("textgrids/*/*.TextGrid"), *data_directory.glob("arctic/*.lab")]
    assert len(paths) == 15
    for path in paths:
        if path.stem in expected_phone_and_frame_counts:
            (utterance,) = pp.read_corpus(path, 16000, 160)
            actual_counts = (len(utterance.phones), utterance.frames.sum())
            assert actual_counts == expected_phone_and_frame_counts[path.stem], path
        else:
            with pytest.raises(ValueError, match="no phone tier; select one with --tier"):
                pp.read_corpus(path, 16000, 160)
