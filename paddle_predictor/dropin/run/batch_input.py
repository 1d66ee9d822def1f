"""Read the batch input of `paddlespeech tts`, whose own reader accepts no space in a text and so no SSML."""

from __future__ import annotations

import re
import sys
from functools import wraps
from typing import Any

from paddle_predictor._utils.files import read_text
from paddle_predictor.dropin.controllers.frontend_hooks import check_unique_utt_ids
from paddle_predictor.dropin.controllers.text_context import Text, make_text
from paddle_predictor.dropin.patching.patches import Function


def wrap_get_input_source(get_input_source: Function) -> Function:
    """Return a `TTSExecutor.get_input_source` that reads a batch file or stdin into `Text` objects."""

    @wraps(get_input_source)
    def read_input(executor: Any, input_: str | None) -> Any:
        if executor._is_job_input(input_):
            return parse_batch_file(read_text(str(input_)), str(input_))
        if input_ is None and not sys.stdin.isatty():
            return parse_stdin(sys.stdin.read())
        return get_input_source(executor, input_)

    return read_input


def parse_batch_file(contents: str, path: str) -> dict[str, Text]:
    """Return the texts of a batch file by utt_id. Each line is `utt_id text`.

    Raises:
        ValueError: If a line has no text, or an utt_id is repeated.
    """
    texts = []
    for line_number, line in _enumerate_lines(contents):
        utt_id, *string = line.split(maxsplit=1)
        if not string or "<" in utt_id:
            raise ValueError(f"line {line_number} of {path} must be an utt_id and a text, got {line[:40]!r}")
        texts.append(make_text(string[0], utt_id))
    return _index_by_utt_id(texts, path)


def parse_stdin(contents: str) -> dict[str, Text]:
    """Return the texts on stdin by utt_id. Each line is `utt_id text`, or a text named by its line number.

    As in PaddleSpeech, a line of two fields starts with an utt_id. In a longer line, the first field is an
    utt_id if it contains a digit or an underscore, or if SSML follows it.

    Raises:
        ValueError: If it is ambiguous whether a line starts with an utt_id, or an utt_id is repeated.
    """
    texts = []
    for line_number, line in _enumerate_lines(contents.removeprefix("\ufeff")):
        first_field, *rest = line.split(maxsplit=1)
        if not rest or "<" in first_field:
            texts.append(make_text(line, str(line_number)))
        elif len(rest[0].split()) == 1 or re.search(r"[0-9_]", first_field) or rest[0].startswith("<speak"):
            texts.append(make_text(rest[0], first_field))
        else:
            raise ValueError(
                f"line {line_number} of stdin is ambiguous, because {first_field!r} could be an utt_id or a "
                "word: start the line with an utt_id that contains a digit, or put the text in <speak>"
            )
    return _index_by_utt_id(texts, "stdin")


def _enumerate_lines(contents: str) -> list[tuple[int, str]]:
    """Return the non-blank lines, stripped, with their line numbers from 1."""
    # `str.splitlines` would also split a text at U+2028 or a form feed, which PaddleSpeech does not.
    lines = (line.strip() for line in re.split(r"\r\n?|\n", contents))
    return [(line_number, line) for line_number, line in enumerate(lines, 1) if line]


def _index_by_utt_id(texts: list[Text], source_name: str) -> dict[str, Text]:
    utt_ids = [str(text.utt_id) for text in texts]
    check_unique_utt_ids(utt_ids, source_name)
    return dict(zip(utt_ids, texts))
