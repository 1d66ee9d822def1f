"""A parser for the label files of HTK, HTS, Julius and Festival, and for HTK master label files (MLF)."""

from __future__ import annotations

import re
from itertools import pairwise
from pathlib import PureWindowsPath
from statistics import median
from typing import NamedTuple

from paddle_predictor.config.units import Span
from paddle_predictor.corpus.validation import InvalidFileError

HTK_TIME_UNIT_SECONDS = 1e-7
# The plausible range of a file's median segment duration, which is used to detect the time unit.
MIN_MEDIAN_SECONDS = 0.001
MAX_MEDIAN_SECONDS = 5

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ROW_PATTERN = re.compile(rf"({_NUMBER})\s+({_NUMBER})\s+(\S.*)")
# This is more permissive than `_ROW_PATTERN`, so that a malformed label file is reported, not skipped.
_TIMED_LINE_PATTERN = re.compile(r"(?<![^\r\n])[ \t]*-?[\d.][-+\d.,eE]*[ \t,;]+[\d.]")
_TRIPHONE_PATTERN = re.compile(r"[^-]+-(?P<phone>[^+]+)\+")
_BIPHONE_PATTERN = re.compile(r"(?:(?P<left>[^-+]+)-)?(?P<phone>[^-+]+)(?:\+(?P<right>[^-+]+))?")
# Both capture the phone name and the HMM state number. The first matches `a_s2` and `s2`; the second matches
# `a[2]`, and any other label with an empty state number.
_SUFFIXED_STATE_PATTERN = re.compile(r"^(?:(.+)_)?s(\d+)$")
_BRACKETED_STATE_PATTERN = re.compile(r"^(.+?)(?:\[(\d+)\])?$")


class MasterFileEntry(NamedTuple):
    """One label file embedded in a master label file.

    Attributes:
        path: The entry's path pattern, such as `*/ann/1.rec`. `PureWindowsPath` accepts both separators.
        text: The entry's label lines.
    """

    path: PureWindowsPath
    text: str


class _Row(NamedTuple):
    """One line of a label file, read as `start end label ...` in the file's time unit.

    In a Festival file, `start` is actually the end time and `end` is a display colour code.
    """

    start: float
    end: float
    label: str
    extra_columns: list[str]  # Scores, HMM names and words.


def has_timed_lines(text: str) -> bool:
    """Return whether any line starts with two numbers, which distinguishes labels from a transcript."""
    return bool(_TIMED_LINE_PATTERN.search(text))


def has_only_numeric_labels(spans: list[Span]) -> bool:
    """Return whether every label is a number instead of a phone, as in Festival's pitch mark files."""
    return bool(spans) and all(_is_number(span.label) for span in spans)


def is_master_file(text: str) -> bool:
    """Return whether `text` starts with the header of an HTK master label file."""
    return text.lstrip().startswith("#!MLF!#")


def split_master_file(text: str) -> list[MasterFileEntry]:
    """Split an HTK master label file into its entries.

    Args:
        text: The contents of the file.

    Returns:
        The entries, in file order.

    Raises:
        InvalidFileError: If an entry does not end with a line that contains only a period.
    """
    stripped_text = "\n".join(line.strip() for line in text.splitlines())
    # The result is the header, followed by alternating paths and bodies.
    parts = re.split(r'(?m)^"(.+)"\s*$', stripped_text)
    entries = []
    for path_pattern, body in zip(parts[1::2], parts[2::2]):
        path = PureWindowsPath(path_pattern)
        if not body.rstrip().endswith("\n."):
            raise InvalidFileError("MLF entry is missing its terminating '.' line", path.stem)
        entries.append(MasterFileEntry(path, body.rstrip().removesuffix(".")))
    return entries


def parse_labels(text: str) -> list[Span]:
    """Parse one label file.

    HMM states are merged into phones. Phone contexts, scores and words are discarded.

    Args:
        text: Lines of `start end label` in seconds or in units of 100 ns, or Festival's `end colour label`.

    Returns:
        One span for each phone, with times in seconds.

    Raises:
        InvalidFileError: If a line is malformed, or the time unit cannot be determined.
    """
    lines = [line.strip() for line in text.splitlines()]
    has_header = "#" in lines
    rows = _parse_rows(lines[lines.index("#") + 1 :] if has_header else lines)
    if not rows:
        return []
    if _is_festival_format(rows, has_header):
        end_times = [row.start for row in rows]
        # xlabel separates additional fields from the label with a semicolon.
        labels = [row.label.partition(";")[0] for row in rows]
        return list(map(Span, labels, [0.0, *end_times], end_times))
    unit_seconds = _detect_time_unit(rows)
    spans = _merge_states(rows)
    labels = _strip_contexts([_unescape_label(span.label) for span in spans])
    return [
        Span(label, span.start * unit_seconds, span.end * unit_seconds) for label, span in zip(labels, spans)
    ]


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(_NUMBER, text))


def _parse_rows(lines: list[str]) -> list[_Row]:
    rows = []
    for line in filter(None, lines):
        if line == "///":  # HTK lists less likely hypotheses after this separator.
            break
        match = _ROW_PATTERN.fullmatch(line)
        if not match:
            raise InvalidFileError("expected lines of `start end label`", f"got {line[:50]!r}")
        label, *extra_columns = match[3].split()
        rows.append(_Row(float(match[1]), float(match[2]), label, extra_columns))
    return rows


def _is_festival_format(rows: list[_Row], has_header: bool) -> bool:
    """Return whether `rows` are `end colour label`. Most such files have a header that ends with `#`."""
    if len(rows) < 2:
        return has_header
    colour_codes = {row.end for row in rows}
    is_contiguous = all(row.end == next_row.start for row, next_row in pairwise(rows))
    if is_contiguous or not all(code.is_integer() for code in colour_codes):
        return False
    return has_header or len(colour_codes) == 1


def _detect_time_unit(rows: list[_Row]) -> float:
    """Return the time unit in seconds, 1 or 1e-7, for which the median duration is plausible for speech."""
    median_duration = median([row.end - row.start for row in rows if row.end > row.start] or [0])
    if median_duration * HTK_TIME_UNIT_SECONDS >= MIN_MEDIAN_SECONDS:
        return HTK_TIME_UNIT_SECONDS
    # Small integer times are probably frame indices, not seconds.
    if median_duration < MAX_MEDIAN_SECONDS and not all(row.end.is_integer() for row in rows):
        return 1.0
    raise InvalidFileError(
        "times must be in seconds or in units of 100 ns", f"the median duration is {median_duration:g}"
    )


def _merge_states(rows: list[_Row]) -> list[Span]:
    """Merge consecutive HMM states of one phone into a single span.

    A state-level alignment has several rows per phone, with increasing state numbers: `a[2]`, `a_s2` or `s2`.
    Rows without a state number become one span each.
    """
    # `s2` can also be a phone, so it is a state only if every label has this form.
    is_suffixed = all(_SUFFIXED_STATE_PATTERN.match(row.label) for row in rows)
    pattern = _SUFFIXED_STATE_PATTERN if is_suffixed else _BRACKETED_STATE_PATTERN
    spans: list[Span] = []
    previous_name: str | None = None
    previous_state = 0
    for row in rows:
        name, state_digits = pattern.findall(row.label)[0]
        state = int(state_digits or 0)
        if 0 < previous_state < state and name == previous_name:
            spans[-1] = spans[-1]._replace(end=row.end)
        else:
            # If the label is only a state, the phone's first row has the HMM name after the state's score.
            phone = name or next((column for column in row.extra_columns if not _is_number(column)), "")
            if not phone:
                raise InvalidFileError("HMM state has no phone name", f"got {row.label!r}")
            spans.append(Span(phone, row.start, row.end))
        previous_name = name
        previous_state = state
    return spans


def _unescape_label(label: str) -> str:
    """Remove HTK's optional quotes, and decode its octal escapes of non-ASCII bytes as UTF-8."""
    label = re.sub(r'^"(.+)"$', r"\1", label)
    return re.sub(rb"\\([23][0-7]{2})", lambda match: bytes([int(match[1], 8)]), label.encode()).decode()


def _strip_contexts(labels: list[str]) -> list[str]:
    """Return the central phone of each label if the file is context-dependent, or else `labels` unchanged.

    The central phone is `b` in the triphone `a-b+c`, in an HTS full-context label that contains that
    triphone, and in the biphones `a-b` and `b+c`.
    """
    triphones = [_TRIPHONE_PATTERN.match(label) for label in labels]
    biphones = [_BIPHONE_PATTERN.fullmatch(label) for label in labels]
    phones = []
    for label, triphone, biphone in zip(labels, triphones, biphones):
        match = triphone or biphone
        phones.append(match["phone"] if match else label)
    # A phone such as TIMIT's `ax-h` resembles a biphone, but a real context equals the adjacent phone.
    has_biphone_context = any(
        biphone and (biphone["left"] == previous_phone or biphone["right"] == next_phone)
        for biphone, previous_phone, next_phone in zip(biphones, ["sil", *phones], [*phones[1:], "sil"])
    )
    return phones if any(triphones) or has_biphone_context else labels
