"""Parsing the batch files and the stdin of `paddlespeech tts`."""

import pytest

from paddle_predictor.dropin.run.batch_input import parse_batch_file, parse_stdin

SSML = '<speak>你好<break time="1s"/>再见</speak>'


@pytest.mark.parametrize(
    "contents, expected",
    [
        ("你好\n\n再见\n", {"1": "你好", "3": "再见"}),
        ("\ufeffa 你好\r\nb 再见\r\n", {"a": "你好", "b": "再见"}),
        (f"{SSML}\nname {SSML}\n", {"1": SSML, "name": SSML}),
        ("utt_1 Good morning, all.\n", {"utt_1": "Good morning, all."}),
        ("a1 你好\u2028再见\n", {"a1": "你好\u2028再见"}),
    ],
)
def test_stdin_lines_are_named_by_utt_id_or_line_number(contents, expected):
    texts = parse_stdin(contents)
    assert texts == expected
    assert [text.utt_id for text in texts.values()] == list(expected)


@pytest.mark.parametrize(
    "contents, message",
    [
        ("a 你好\nGood morning, all.\n", "line 2 of stdin is ambiguous, because 'Good'"),
        ("a 你好\na 再见\n", "utt_id 'a' is repeated in stdin"),
        ("2 你好\n再见\n", "utt_id '2' is repeated in stdin"),
    ],
)
def test_invalid_stdin_raises(contents, message):
    with pytest.raises(ValueError, match=message):
        parse_stdin(contents)


@pytest.mark.parametrize("line", ["你好", SSML])
def test_batch_file_line_without_an_utt_id_raises(line):
    with pytest.raises(ValueError, match="line 2 of batch.txt must be an utt_id and a text"):
        parse_batch_file(f"a 你好\n{line}\n", "batch.txt")
