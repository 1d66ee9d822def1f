"""The `Utterance` record, and I/O for PaddleSpeech's durations file and `metadata.jsonl`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paddle_predictor._utils.files import check_safe_to_overwrite, read_text, write_file_atomically
from paddle_predictor.config import PathLike
from paddle_predictor.corpus.validation import (
    InvalidFileError,
    ValidationReport,
    format_count,
    format_examples,
)

MAX_PHONES = 20_000  # The limit for one utterance, which is about half an hour of speech.
MAX_DURATION_DIGITS = 6
# Matches the start of a durations file, which is the only type of file that `write_durations` replaces.
DURATIONS_FILE_SIGNATURE = rb"\A[^|\n]+\|[^|\n]+\|\S+ \d+\s"


class Utterance(NamedTuple):
    """The training targets of one utterance with T phones and L frames.

    Attributes:
        name: The utterance id, which is unique within a corpus.
        speaker: The speaker's name.
        phones: The T phone names.
        frames: The duration of each phone in frames, as int64 of shape (T,). The durations sum to L.
        pitch_hz: The pitch of each frame in Hz, of shape (L,), with 0 for unvoiced frames. None if pitch
            was not extracted.
        energy: The L2 norm of each STFT frame, of shape (L,). None if pitch was not extracted.
    """

    name: str
    speaker: str
    phones: list[str]
    frames: np.ndarray
    pitch_hz: np.ndarray | None = None
    energy: np.ndarray | None = None


def check_id_and_speaker(name: str, speaker: str) -> None:
    """Raise `InvalidFileError` if `name` or `speaker` contains a separator of the durations file format."""
    if "|" in name + speaker or len(f"{name} {speaker}".splitlines()) > 1:
        raise InvalidFileError(
            "utterance id and speaker must not contain '|' or a line break",
            f"got id {name!r} and speaker {speaker!r}",
        )


def check_phone_names(phones: Iterable[str]) -> None:
    """Raise `InvalidFileError` if a phone contains a separator of the durations file format."""
    for phone in dict.fromkeys(phones):
        if re.search(r"[\s|]", phone):
            raise InvalidFileError("phone labels must not contain whitespace or '|'", f"got {phone!r}")


def check_phone_count(phone_count: int) -> None:
    """Raise `InvalidFileError` if `phone_count` exceeds `MAX_PHONES`."""
    if phone_count > MAX_PHONES:
        raise InvalidFileError(f"utterance has more than {MAX_PHONES:,} phones", f"got {phone_count:,}")


def read_durations(path: Path, report: ValidationReport) -> list[Utterance]:
    """Read a durations file or a `metadata.jsonl`. The format is detected from the contents.

    Args:
        path: The file to read.
        report: Receives an issue for each invalid line.

    Returns:
        The utterances of the valid lines, without pitch and energy.
    """
    text = read_text(path)
    parse_line = _parse_metadata_line if re.match(r'\s*\{\s*"', text) else _parse_durations_line
    utterances: dict[tuple[str, str], Utterance] = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        try:
            utterance = parse_line(line)
            key = (utterance.name, utterance.speaker)
            if key in utterances:
                raise InvalidFileError("duplicate utterance id", utterance.name)
            utterances[key] = utterance
        except InvalidFileError as error:
            report.add_error(f"{path}, line {line_number}", error)
    return list(utterances.values())


def _parse_durations_line(line: str) -> Utterance:
    fields = [field.strip() for field in line.split("|")]
    tokens = fields[-1].split()
    if len(fields) != 3 or not all(fields) or len(tokens) % 2:
        raise InvalidFileError("expected `name|speaker|phone frames phone frames ...`", f"got {line[:50]!r}")
    return _create_utterance(name=fields[0], speaker=fields[1], phones=tokens[::2], durations=tokens[1::2])


def _parse_metadata_line(line: str) -> Utterance:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise InvalidFileError("invalid JSON", f"{error.msg}, column {error.colno}") from None
    except ValueError as error:  # An integer literal exceeds Python's limit on digits.
        raise InvalidFileError("invalid JSON", str(error)) from None
    if not (isinstance(record, dict) and "utt_id" in record and isinstance(record.get("durations"), list)):
        raise InvalidFileError("expected a JSON object with `utt_id` and a list of `durations`")
    phones = record.get("phones")
    durations = record["durations"]
    if not (isinstance(phones, list) and all(isinstance(phone, str) for phone in phones)):
        raise InvalidFileError(
            "`phones` must be a list of phone names; use the metadata.jsonl in raw/, not the one in norm/"
        )
    if not phones or len(phones) != len(durations):
        raise InvalidFileError(
            "`phones` and `durations` must have the same nonzero length",
            f"got {len(phones)} phones, {len(durations)} durations",
        )
    # SpeedySpeech stores tones separately, with 0 for a phone that has no tone.
    tones = record.get("tones", ["0"] * len(phones))
    if not (isinstance(tones, list) and len(tones) == len(phones)):
        raise InvalidFileError("`tones` must be a list with one entry for each phone", f"got {tones!r:.50}")
    phones = [phone if str(tone) == "0" else f"{phone}{tone}" for phone, tone in zip(phones, tones)]
    if "" in phones:
        raise InvalidFileError("`phones` must not contain an empty string", f"at index {phones.index('')}")
    check_phone_names(phones)
    name = str(record["utt_id"])
    speaker = str(record.get("speaker", "speaker"))
    check_id_and_speaker(name, speaker)
    # Accept integral floats, such as 3.0.
    return _create_utterance(name, speaker, phones, [str(value).removesuffix(".0") for value in durations])


def _create_utterance(name: str, speaker: str, phones: list[str], durations: list[str]) -> Utterance:
    """Validate `durations`, which are frame counts as decimal strings, and build an `Utterance`."""
    check_phone_count(len(phones))
    for duration in durations:
        if not duration.isdecimal() or len(duration) > MAX_DURATION_DIGITS:
            raise InvalidFileError(
                f"durations must be integers from 0 to {10**MAX_DURATION_DIGITS - 1}",
                f"got {duration[:20]!r}",
            )
    frames = np.array([int(duration) for duration in durations], "int64")
    return Utterance(name, speaker, [sys.intern(phone) for phone in phones], frames)


def write_durations(utterances: Iterable[Utterance], path: PathLike, *, overwrite: bool = False) -> None:
    """Write a PaddleSpeech durations file, with lines of `name|speaker|phone frames phone frames ...`.

    The file is written atomically, in UTF-8.

    Args:
        utterances: The utterances to write, one per line.
        path: The output file.
        overwrite: Whether to replace an existing durations file that contains utterances which are not in
            `utterances`. A file in any other format is never replaced.

    Raises:
        FileExistsError: If `path` exists and is not a durations file, or if replacing it would remove
            utterances and `overwrite` is false.
    """
    utterances = list(utterances)
    check_safe_to_overwrite(path, DURATIONS_FILE_SIGNATURE)
    if Path(path).exists() and not overwrite:
        _check_no_utterance_removed(utterances, path)
    with (
        write_file_atomically(path) as temporary_path,
        open(temporary_path, "w", encoding="utf-8", newline="\n") as file,
    ):
        file.writelines(map(_format_durations_line, utterances))


def _format_durations_line(utterance: Utterance) -> str:
    pairs = zip(utterance.phones, utterance.frames.tolist())
    phones_and_durations = " ".join(f"{phone} {duration}" for phone, duration in pairs)
    return f"{utterance.name}|{utterance.speaker}|{phones_and_durations}\n"


def _check_no_utterance_removed(utterances: list[Utterance], path: PathLike) -> None:
    """Raise `FileExistsError` if the durations file `path` has an utterance that is not in `utterances`."""
    new_keys = {f"{utterance.name}|{utterance.speaker}" for utterance in utterances}
    existing_keys = ["|".join(line.split("|")[:2]) for line in read_text(path).splitlines() if line.strip()]
    removed_keys = [key for key in existing_keys if key not in new_keys]
    if removed_keys:
        raise FileExistsError(
            f"{path} contains {format_count(len(removed_keys), 'utterance')} that would be lost "
            f"({format_examples(removed_keys)}); choose another output path, or pass --overwrite"
        )
