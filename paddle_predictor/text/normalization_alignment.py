"""Align the output of a frontend's text normalizer to its input.

A grapheme is a Han character in Chinese, and a letter from a to z in English. Most graphemes are copied from
the input. The others verbalize a non-standard word, such as a number, and are aligned to that whole word.
An alignment is accepted only if normalizing its parts separately reproduces the normalized clause.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeAlias

from paddle_predictor.text.segmentation import HAN_RANGES
from paddle_predictor.text.tokenized_text import CharSpan

Normalizer: TypeAlias = Callable[[str], str]

_NON_HAN = re.compile(f"[^{HAN_RANGES}]+")
_NON_LETTER = re.compile("[^a-z]+")
# Characters that are never verbalized at the edge of a non-standard word.
_DELIMITERS = r"""\s'"‘’“”()（）\[\]【】《》<>{}「」『』…—·_、：，；。？！,;?!\ufeff"""
_WORD_EDGE = rf"[^{_DELIMITERS}{HAN_RANGES}.:]"
# A Han character, or a non-standard word. The latter may have dots and colons inside, and start like `.5`.
_CHINESE_ATOM = re.compile(
    rf"(?P<han>[{HAN_RANGES}])|(?:\.(?=\d))?{_WORD_EDGE}(?:[^{_DELIMITERS}{HAN_RANGES}]*{_WORD_EDGE})?"
)
_TRIMMED = re.compile(rf"[^{_DELIMITERS}.:](?:.*[^{_DELIMITERS}.:])?", re.DOTALL)
_ENGLISH_ATOM = re.compile(
    r"(?i:i\.e\.|e\.g\.)|(?P<letters>[A-Za-z]+)"
    r"|[£$0-9](?:[£$.0-9]*[0-9])?(?:st|nd|rd|th)?|[^\s!-/:-@][\u0300-\u036f]*"
)
_WHITESPACE_DELIMITED = re.compile(r"[^ ]+")


def extract_han(text: str) -> str:
    """Return the Han characters of `text`."""
    return _NON_HAN.sub("", text)


def extract_letters(text: str) -> str:
    """Return the letters from a to z of `text`."""
    return _NON_LETTER.sub("", text)


def trim_delimiters(text: str, start: int, end: int) -> CharSpan:
    """Return the range without its outer spaces, quotes and punctuation, unless it has nothing else."""
    match = _TRIMMED.search(text, start, end)
    return match.span() if match else (start, end)


def align_english(clause: str, graphemes: str, normalize: Normalizer) -> list[CharSpan] | None:
    """Find the range of `clause` that each normalized letter comes from.

    Args:
        clause: The normalizer's input.
        graphemes: The letters of the normalizer's output.
        normalize: The frontend's normalizer.

    Returns:
        One range for each of `graphemes`, or None if they are not the normalization of `clause`.
    """
    # English verbalizes each number independently of its context, so normalizing by atom nearly always works.
    for pattern in (_ENGLISH_ATOM, _WHITESPACE_DELIMITED):
        spans: list[CharSpan] = []
        outputs = []
        for atom in pattern.finditer(clause):
            if atom.lastgroup == "letters":
                outputs.append(atom[0].lower())
                spans += pairwise(range(atom.start(), atom.end() + 1))
            else:
                outputs.append(extract_letters(normalize(atom[0])))
                spans += [atom.span()] * len(outputs[-1])
        if "".join(outputs) == graphemes:
            return spans
    return None


def align_chinese(clause: str, graphemes: str, normalize: Normalizer) -> list[CharSpan] | None:
    """Find the range of `clause` that each normalized Han character comes from.

    The reading of a number depends on what follows it, as in `2021年` and `100元`. So each non-standard word
    is extended to the right until it and the remainder of the clause can be normalized separately.

    Args:
        clause: The normalizer's input.
        graphemes: The Han characters of the normalizer's output.
        normalize: The frontend's normalizer.

    Returns:
        One range for each of `graphemes`, or None if they are not the normalization of `clause`.
    """
    atoms = list(_CHINESE_ATOM.finditer(clause))
    atom_starts = [*(atom.start() for atom in atoms), len(clause)]

    def normalize_atoms(first: int, stop: int) -> str:
        return extract_han(normalize(clause[atom_starts[first] : atom_starts[stop]])) if first < stop else ""

    spans: list[CharSpan] = []
    first = 0
    while first < len(atoms):
        if atoms[first]["han"]:
            spans.append(atoms[first].span())
            first += 1
            continue
        remainder = graphemes[len(spans) :]
        for stop in range(first + 1, len(atoms) + 1):
            output = normalize_atoms(first, stop)
            if remainder.startswith(output) and remainder[len(output) :] == normalize_atoms(stop, len(atoms)):
                break
        else:
            return None
        spans += _align_non_standard_word(atoms[first:stop], output, normalize_atoms(first + 1, stop))
        first = stop
    return spans if len(spans) == len(graphemes) else None


def _align_non_standard_word(
    atoms: Sequence[re.Match[str]], output: str, context_output: str
) -> list[CharSpan]:
    """Divide `output` between a non-standard word, `atoms[0]`, and the context that decided its reading.

    Args:
        atoms: The non-standard word and its right context.
        output: The graphemes of all `atoms`.
        context_output: The graphemes of the context when it is normalized alone.

    Returns:
        One range for each character of `output`.
    """
    context = atoms[1:]
    suffix_length = max(
        length for length in range(len(output) + 1) if context_output.endswith(output[len(output) - length :])
    )
    if not 0 < suffix_length < len(output) or not all(atom["han"] for atom in context):
        return [(atoms[0].start(), atoms[-1].end())] * len(output)
    word_spans = [atoms[0].span()] * (len(output) - suffix_length)
    if suffix_length == len(context):
        return word_spans + [atom.span() for atom in context]
    # The normalizer shortened the context, as from `摄氏度` to `度`.
    return word_spans + [(context[0].start(), context[-1].end())] * suffix_length
