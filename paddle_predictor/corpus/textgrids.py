"""A parser for Praat TextGrids in the long, short, chronological and binary formats.

Praat's reader, through Parselmouth, is used only for binary files. For text files it has two silent faults:
it drops the interval after a zero-length interval, and it decodes any unknown encoding as Latin-1.
"""

from __future__ import annotations

import re
import tempfile
from collections import deque
from pathlib import Path
from typing import NamedTuple, TypeVar

from paddle_predictor._utils.extras import import_optional
from paddle_predictor._utils.files import read_text
from paddle_predictor.config.units import Span
from paddle_predictor.corpus.validation import InvalidFileError

Number = TypeVar("Number", int, float)

# The text formats consist of quoted strings and free-standing numbers. Praat ignores all other text, and
# everything from `!` to the end of the line.
_TOKEN_PATTERN = re.compile(
    r"""
    [^-+.\d"!\[]*                       # Consuming ignored characters is faster than searching past them.
    (?: ( "[^"]*(?:""[^"]*)*"           # A string, in which a quote is escaped by doubling.
        | (?<![^\s=]) [-+.\d][^\s!]* )  # A number.
      | !.* | \[[ \d]*\] | . | \Z )     # A comment, an index such as [3], or any other character.
    """,
    re.VERBOSE,
)
_PHONE_TIER_PATTERN = r"(?i)(.*[\W_])?phon(e|eme)?s?"
_WEBMAUS_TIER_PATTERN = "(?i)MAU"
_BINARY_SIGNATURE = b"ooBinaryFile"
_INTERVAL_TIER_CLASS = "IntervalTier"
_INVALID_TEXTGRID = "invalid TextGrid"
_UNEXPECTED_END = "unexpected end of file"
_TIER_END_TOLERANCE_SECONDS = 0.01


class Tier(NamedTuple):
    """An interval tier of a TextGrid.

    Attributes:
        name: The tier's name.
        intervals: The labelled intervals, with times in seconds.
        start: The start time of the TextGrid, in seconds.
        end: The end time of the TextGrid, in seconds.
    """

    name: str
    intervals: list[Span]
    start: float
    end: float

    @property
    def speaker(self) -> str:
        """The speaker in a Montreal Forced Aligner tier name such as `ann - phones`, or an empty string."""
        return self.name.rpartition(" - ")[0].strip()


class _TierHeader(NamedTuple):
    class_name: str
    name: str
    start: float
    end: float


def is_csmsc_file(path: Path) -> bool:
    """Return whether `path` has the suffix `.interval`, which the CSMSC corpus uses for its TextGrids."""
    return path.suffix.lower() == ".interval"


def read_phone_tier(path: Path, tier_name: str | None) -> Tier:
    """Read the phone tier of a TextGrid.

    Args:
        path: The TextGrid file.
        tier_name: The name of the tier, or None to detect it from the names that aligners use.

    Returns:
        The tier, with its intervals sorted by time.

    Raises:
        InvalidFileError: If the file is malformed, or if no tier or more than one tier matches.
    """
    tier = _select_tier(_parse_textgrid(_read_as_text(path)), path, tier_name)
    # Sorting by midpoint orders a zero-length interval correctly even if its neighbours overlap slightly.
    return tier._replace(intervals=sorted(tier.intervals, key=lambda span: span.start + span.end))


def _select_tier(tiers: list[Tier], path: Path, tier_name: str | None) -> Tier:
    """Return the only tier that matches the most specific applicable name pattern."""
    if tier_name is not None:
        patterns = [re.escape(tier_name), f"(?i)(.* - )?{re.escape(tier_name)}"]
    else:
        patterns = [_PHONE_TIER_PATTERN, _WEBMAUS_TIER_PATTERN]
        if len(tiers) == 1:  # CSMSC names its only tier after the file.
            patterns.append(".*" if is_csmsc_file(path) else rf"{re.escape(path.stem)}(\.\w+)?|.*\.interval")
    for pattern in patterns:
        matches = [tier for tier in tiers if re.fullmatch(pattern, tier.name.strip())]
        if matches:
            break
    if len(matches) == 1:
        return matches[0]
    quantifier = "more than one" if matches else "no"
    expected = "phone tier" if tier_name is None else f"interval tier named {tier_name!r}"
    available = ", ".join(repr(tier.name) for tier in tiers) or "none"
    raise InvalidFileError(f"{quantifier} {expected}; select one with --tier", f"interval tiers: {available}")


def _read_as_text(path: Path) -> str:
    """Return the contents of a TextGrid. A binary file is converted to the short text format."""
    with open(path, "rb") as file:
        is_binary = file.read(len(_BINARY_SIGNATURE)) == _BINARY_SIGNATURE
    if not is_binary:
        return read_text(path)
    parselmouth = import_optional("parselmouth", "corpus")
    with tempfile.TemporaryDirectory() as temporary_directory:
        converted_path = Path(temporary_directory, "converted.TextGrid")
        try:
            parselmouth.read(str(path)).save_as_short_text_file(str(converted_path))
        except parselmouth.PraatError as error:
            raise InvalidFileError(_INVALID_TEXTGRID, str(error).splitlines()[0]) from None
        return read_text(converted_path)


class _TokenStream:
    """The strings and numbers of a TextGrid. The `read_*` methods raise `InvalidFileError` on a mismatch."""

    def __init__(self, text: str) -> None:
        self._tokens = deque(filter(None, _TOKEN_PATTERN.findall(text)))

    def has_next(self) -> bool:
        return bool(self._tokens)

    def has_next_number(self) -> bool:
        return self.has_next() and not self._tokens[0].startswith('"')

    def read_string(self) -> str:
        token = self._read_token()
        if not token.startswith('"'):
            raise InvalidFileError(_INVALID_TEXTGRID, f"expected a quoted string, got {token[:30]!r}")
        return token[1:-1].replace('""', '"')

    def read_number(self, number_type: type[Number]) -> Number:
        token = self._read_token()
        try:
            return number_type(token)
        except ValueError:
            expected = "an integer" if number_type is int else "a number"
            raise InvalidFileError(_INVALID_TEXTGRID, f"expected {expected}, got {token[:30]!r}") from None

    def _read_token(self) -> str:
        if not self._tokens:
            raise InvalidFileError(_INVALID_TEXTGRID, _UNEXPECTED_END)
        return self._tokens.popleft()


def _parse_textgrid(text: str) -> list[Tier]:
    """Return the interval tiers of a TextGrid in any text format. Point tiers are discarded."""
    tokens = _TokenStream(text)
    is_chronological = "chronological" in tokens.read_string()
    if not is_chronological:
        tokens.read_string()  # The object class, "TextGrid".
    start = tokens.read_number(float)
    end = tokens.read_number(float)
    tier_count = tokens.read_number(int)
    read_tiers = _read_chronological_tiers if is_chronological else _read_sequential_tiers
    return [
        Tier(header.name, entries, start, end)
        for header, entries in read_tiers(tokens, tier_count)
        if header.class_name == _INTERVAL_TIER_CLASS
    ]


def _read_sequential_tiers(tokens: _TokenStream, tier_count: int) -> list[tuple[_TierHeader, list[Span]]]:
    """Read the long or short format, in which each tier's header is followed by its entries."""
    tiers = []
    for _ in range(tier_count):
        header = _read_tier_header(tokens)
        declared_count = tokens.read_number(int)
        entries: list[Span] = []
        # A manually edited tier can have more entries than it declares.
        while len(entries) < declared_count or tokens.has_next_number():
            entries.append(_read_entry(tokens, header))
        tiers.append((header, entries))
    return tiers


def _read_chronological_tiers(tokens: _TokenStream, tier_count: int) -> list[tuple[_TierHeader, list[Span]]]:
    """Read the chronological format, in which all headers precede entries tagged with a tier number."""
    tiers: list[tuple[_TierHeader, list[Span]]] = [(_read_tier_header(tokens), []) for _ in range(tier_count)]
    while tokens.has_next():
        tier_number = tokens.read_number(int)
        if not 1 <= tier_number <= tier_count:
            raise InvalidFileError(
                _INVALID_TEXTGRID, f"expected a tier number from 1 to {tier_count}, got {tier_number}"
            )
        header, entries = tiers[tier_number - 1]
        entries.append(_read_entry(tokens, header))
    # This format declares no entry counts, so truncation can be detected only from the end times.
    for header, entries in tiers:
        is_truncated = not entries or entries[-1].end < header.end - _TIER_END_TOLERANCE_SECONDS
        if header.class_name == _INTERVAL_TIER_CLASS and is_truncated:
            raise InvalidFileError(_INVALID_TEXTGRID, _UNEXPECTED_END)
    return tiers


def _read_tier_header(tokens: _TokenStream) -> _TierHeader:
    return _TierHeader(
        class_name=tokens.read_string(),
        name=tokens.read_string(),
        start=tokens.read_number(float),
        end=tokens.read_number(float),
    )


def _read_entry(tokens: _TokenStream, header: _TierHeader) -> Span:
    """Read one interval, or one point as a zero-length interval."""
    start = tokens.read_number(float)
    end = tokens.read_number(float) if header.class_name == _INTERVAL_TIER_CLASS else start
    return Span(tokens.read_string(), start, end)
