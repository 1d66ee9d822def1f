"""Subtitle files from timestamps, read back by pysubs2 and ffmpeg."""

import html
import itertools
import json
import re
import shutil
import subprocess

import pysubs2
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

import paddle_predictor as pp
from paddle_predictor.cli import main

WORD_JOINER = "\u2060"
WORD_PATTERN = r"[0-9]+(?:,[0-9]{3})+|[A-Za-z0-9']+|[\u4e00-\u9fff]{1,2}"


def make_times(text, word_pattern=WORD_PATTERN, utt_id=None, pause_after=None):
    """Each word lasts 0.3 s. It is followed by 0.1 s of silence, or by 1 s if it is `pause_after`."""
    written, time = [], 0
    for match in re.finditer(f"<[a-z/][^>]*>|&\\w+;|({word_pattern})", text):
        if match[1]:
            written.append(pp.WrittenSpan(match[1], time, time + 0.3, match.start()))
            time += 1.3 if match[1] == pause_after else 0.4
    return pp.Times(utt_id, text, [pp.Span("", 0, time)], [], [], written)


def write_and_load(times, directory, name="a.srt", **options):
    pp.write_subtitles(times, directory / name, overwrite=True, **options)
    return pysubs2.load(directory / name)


def write_and_read_cues(times, directory, **options):
    """Return the text of each cue, with `|` for a line break."""
    return [event.text.replace(r"\N", "|") for event in write_and_load(times, directory, **options)]


def test_exact_bytes_of_both_formats(tmp_path):
    times = make_times("Well, go. 再见！")
    srt = "1\n00:00:00,000 --> 00:00:00,700\nWell, go.\n\n2\n00:00:00,800 --> 00:00:01,100\n再见！\n\n"
    for name, expected in {"a.srt": srt, "a.VTT": "WEBVTT\n\n" + re.sub(r",(\d)", r".\1", srt)}.items():
        pp.write_subtitles(times, tmp_path / name, min_duration=0)
        assert (tmp_path / name).read_bytes() == expected.encode()


@pytest.mark.parametrize(
    "text, expected",
    [
        ('He said "Go!" (Dr. Lee went.) "Why?"', ['He said "Go!"', "(Dr. Lee went.)", '"Why?"']),
        ("他说：“好。”《再见》？！", ["他说：“好。”", "《再见》？！"]),
        ('门开了。"快进来！"', ["门开了。", '"快进来！"']),
        ("Rents in the U.K. keep rising.", ["Rents in the U.K. keep rising."]),
        ("Ask Prof. Alder about it.", ["Ask Prof. Alder about it."]),
        ("Part Two\n\nThe ship left\nat dawn.", ["Part Two", "The ship left at dawn."]),
        ("\ufeffGo\x00 now\ud800.", ["Go now\ufffd."]),
        (
            '<speak>You &amp; <prosody rate="50%">me</prosody>,\n  wait<break/> here</speak>',
            ["You & me, wait", "here"],
        ),
        ("<speak><s>One two</s><s>Three</s></speak>", ["One two", "Three"]),
        (
            '<speak>cup<break/>board 3<break/>7 你<break/>好 H<sub alias="two">2</sub>O</speak>',
            ["cup board 3 7 你好 H2O"],
        ),
    ],
    ids=lambda value: ascii(value[0])[:20],
)
def test_cues_end_at_sentences_paragraphs_and_long_pauses(tmp_path, text, expected):
    assert write_and_read_cues(make_times(text, pause_after="wait"), tmp_path) == expected


@pytest.mark.parametrize(
    "text, options, expected",
    [
        (
            "one two three four five six seven eight nine ten",
            {},
            ["one two three four five|six seven eight nine ten"],
        ),
        (
            "one two three four five six seven eight nine ten",
            {"max_lines": 1},
            ["one two three four five", "six seven eight nine ten"],
        ),
        (
            "今天天气很好，我们出去走走，然后回家吃饭，再看一场电影。",
            {"max_lines": 1},
            ["今天天气很好，我们出去走走，", "然后回家吃饭，再看一场电影。"],
        ),
        # Punctuation is preferred to equal widths, unless it leaves a single word.
        (
            "When it rains, we all stay inside the old house",
            {},
            ["When it rains,|we all stay inside the old house"],
        ),
        (
            "We all stay inside the old house by the sea, sir.",
            {"line_width": 45, "max_lines": 1, "min_duration": 0},
            ["We all stay inside the old", "house by the sea, sir."],
        ),
        ("we go at km/hour or so", {"line_width": 14}, ["we go at|km/hour or so"]),
        ("aa bb cc dd ee ff", {"line_width": 8, "max_lines": 3}, ["aa bb cc|dd ee ff"]),
        ("aa bb cc dd ee ff", {"line_width": 5, "max_lines": 3}, ["aa bb|cc dd|ee ff"]),
    ],
)
def test_long_sentences_are_split_into_balanced_cues_and_lines(tmp_path, text, options, expected):
    assert write_and_read_cues(make_times(text), tmp_path, **options) == expected


def test_scene_separator_is_in_no_cue(tmp_path):
    assert write_and_read_cues(make_times("* * *\n\nOne.\n\n* * *\n\nTwo.\n\n---"), tmp_path) == [
        "One.",
        "Two.",
    ]


def test_line_does_not_end_with_an_article(tmp_path):
    times = make_times("She said that the house was very old")
    assert write_and_read_cues(times, tmp_path, line_width=24) == ["She said that|the house was very old"]


def test_min_duration_extends_a_cue_up_to_the_next_one(tmp_path):
    times = make_times("Yes. Stop. We left the old house early. Go.", pause_after="Stop")

    def get_intervals(**options):
        return [(event.start, event.end) for event in write_and_load(times, tmp_path, **options)]

    assert get_intervals(min_duration=0) == [(0, 300), (400, 700), (1700, 4000), (4100, 4400)]
    assert get_intervals() == [(0, 400), (400, 1233), (1700, 4000), (4100, 4933)]
    assert get_intervals(min_duration=2) == [(0, 400), (400, 1700), (1700, 4000), (4100, 6100)]


def test_a_slow_sentence_is_split_to_stay_within_seven_seconds(tmp_path):
    times = make_times("a b c d e f g h i j " * 3)
    assert [event.duration for event in write_and_load(times, tmp_path)] == [5900, 5900]


def test_a_span_wider_than_a_line_is_split_with_interpolated_times(tmp_path):
    text = "今天天气很好我们出去走，然后回家吃饭再看一场电影"
    times = pp.Times(None, text, [pp.Span("", 0, 4.8)], [], [])
    events = write_and_load(times, tmp_path, line_width=30, max_lines=1)
    assert [(event.text, event.start, event.end) for event in events] == [
        (text[:12], 0, 2400),
        (text[12:], 2400, 4800),
    ]


@given(
    st.lists(st.sampled_from(["word ", "a", "今天", "，", ". ", "“", "”", " (", "\n\n", "?"]), max_size=60),
    st.integers(10, 42),
    st.integers(1, 3),
)
def test_cues_contain_the_whole_text_within_the_limits(tmp_path_factory, parts, line_width, max_lines):
    text = "Go " + " ".join(parts)
    options = {"line_width": line_width, "max_lines": max_lines}
    events = write_and_load(make_times(text), tmp_path_factory.getbasetemp(), **options)
    assert "".join("".join(event.plaintext for event in events).split()) == "".join(text.split())
    assert all(event.start < event.end <= following.start for event, following in itertools.pairwise(events))
    for event in events:
        lines = event.plaintext.split("\n")
        assert len(lines) <= max_lines
        for line in lines:
            width = len(line) + len(re.findall("[今天，]", line))
            assert width <= line_width or len(make_times(line).written) == 1


MARKUP_LIKE_TEXTS = [
    "Scores <60 fail and >90 pass.",
    r"Type {a\p1} here",
    r"Use <B> {\an8} {y:i} \N \h --> & &amp; <> <<i>>",
    "If the count is <3 on this first line then the second line has >5 of them",
    "From 00:00:01,000 to 00:00:02.000",
    "00:00:01,000 --> 00:00:02,000",
    "[1][2] cite {1}{2} it",
    "12",
]


@pytest.fixture(params=["srt", "vtt"])
def markup_file(request, tmp_path):
    """A subtitle file with one cue for each of `MARKUP_LIKE_TEXTS`."""
    parts = [make_times(text) for text in MARKUP_LIKE_TEXTS]
    path = tmp_path / f"a.{request.param}"
    pp.write_subtitles(pp.Times.concatenate(parts), path)
    return path


def decode_ass_text(text):
    return text.replace(r"\N", " ").replace(WORD_JOINER, "")


def test_text_that_resembles_markup_survives_pysubs2(markup_file):
    texts = [decode_ass_text(event.text) for event in pysubs2.load(markup_file).get_text_events()]
    # pysubs2 does not decode the character references that WebVTT requires.
    assert (list(map(html.unescape, texts)) if markup_file.suffix == ".vtt" else texts) == MARKUP_LIKE_TEXTS


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
def test_text_that_resembles_markup_survives_ffmpeg(markup_file):
    command = ["ffmpeg", "-nostdin", "-v", "error", "-i", markup_file, "-f", "ass", "-"]
    ass = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout
    texts = [line.split(",", 9)[9] for line in ass.splitlines() if line.startswith("Dialogue:")]
    # From WebVTT, ffmpeg escapes braces for ASS.
    assert [decode_ass_text(re.sub(r"\\([{}])", r"\1", text)) for text in texts] == MARKUP_LIKE_TEXTS


@pytest.mark.parametrize(
    "options, error_type, message",
    [
        ({"line_width": 0}, ValueError, "line_width must be at least 1, got 0"),
        ({"max_lines": 1.5}, TypeError, "max_lines must be an integer, got 1.5"),
        ({"min_duration": float("nan")}, ValueError, "min_duration must be .* got nan"),
        ({"min_duration": "1"}, TypeError, "min_duration must be a number"),
    ],
)
def test_invalid_options_raise(tmp_path, options, error_type, message):
    with pytest.raises(error_type, match=message):
        pp.write_subtitles(make_times("Go."), tmp_path / "a.srt", **options)


def test_command_passes_the_layout_options(tmp_path):
    (tmp_path / "times").write_text(make_times("aa bb cc dd ee ff", utt_id="a").to_json())
    options = ["--line-width=5", "--max-lines=3", "--min-duration=4"]
    assert main(["subtitles", str(tmp_path / "times"), str(tmp_path), *options]) == 0
    assert (tmp_path / "a.srt").read_text() == "1\n00:00:00,000 --> 00:00:04,000\naa bb\ncc dd\nee ff\n\n"


def test_command_escapes_file_names_and_keeps_them_unique(tmp_path):
    utt_ids = ["001", "../up", "a/b", None, "A/B", "001", "\ud800"]
    lines = [make_times("Go.\u2028", utt_id=utt_id).to_json() for utt_id in utt_ids]
    (tmp_path / "times").write_bytes(("\ufeff" + "\r\n\r\n".join(lines)).encode())
    assert main(["subtitles", str(tmp_path / "times"), str(tmp_path / "out"), "--format=VTT"]) == 0
    actual = {str(path.relative_to(tmp_path / "out")) for path in tmp_path.rglob("*.vtt")}
    names = ["001", "..%2Fup", "a%2Fb", "4", "A%2FB%-2", "001%-2", "%ED%A0%80"]
    assert actual == {f"{name}.vtt" for name in names}


def test_command_writes_nothing_if_a_file_would_be_overwritten(tmp_path, capsys):
    (tmp_path / "times").write_text("\n".join(make_times("Go.", utt_id=name).to_json() for name in "ab"))
    (tmp_path / "b.srt").write_text("existing")
    command = ["subtitles", str(tmp_path / "times"), str(tmp_path)]
    assert main(command) == 1 and "b.srt exists" in capsys.readouterr().err
    assert (tmp_path / "b.srt").read_text() == "existing" and not (tmp_path / "a.srt").exists()
    assert main([*command, "--overwrite"]) == main(command) == 0


def test_timestamps_of_release_0_2_are_read_completely(tmp_path):
    line = (ROOT / "tests/fixtures/times_v1.jsonl").read_text("utf-8")
    times = pp.Times.from_json(line)
    assert json.loads(times.to_json()) == {**json.loads(line), "written": [], "marks": []}
    assert write_and_read_cues(times, tmp_path) == ["再见"]


def test_timestamps_of_release_0_3_are_read_completely(tmp_path):
    lines = (ROOT / "tests/fixtures/times_v2.jsonl").read_text("utf-8").splitlines()
    cues = []
    for line in lines:
        times = pp.Times.from_json(line)
        assert json.loads(times.to_json()) == {**json.loads(line), "marks": []}
        cues.append([text.replace(WORD_JOINER, "") for text in write_and_read_cues(times, tmp_path)])
    # That release read the tags of the last two texts aloud.
    assert cues == [["Go.", "Now & then"], ["Go <break/> on"], ["<SPEAK>Go</SPEAK>"]]


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "contains no timestamps"),
        ('{"utt_id": "a", "text"', "entry 1: expected times"),
        ("[1]", "entry 1: expected times"),
        ('{"utt_id": "a", "text": "Go"}', "the key 'sentences' is missing"),
        (make_times("Go").to_json().replace("0.3", "NaN"), "end must be finite"),
        (make_times("Go")._replace(text="I Go").to_json(), "written span 'Go' at offset 0"),
        (pp.Times("a", None, [], [], []).to_json(), "no text for a.srt"),
    ],
    ids=lambda value: value[:24],
)
def test_command_reports_an_invalid_timestamps_file(tmp_path, capsys, content, message):
    (tmp_path / "times").write_text(content)
    assert main(["subtitles", str(tmp_path / "times"), str(tmp_path)]) == 1
    assert message in capsys.readouterr().err
