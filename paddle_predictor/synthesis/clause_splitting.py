"""Divide a text into the clauses that a frontend converts one at a time."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

from paddle_predictor.synthesis.frontend_adapters import FrontendAdapter
from paddle_predictor.synthesis.verbalization import LanguageSplitter
from paddle_predictor.text.segmentation import HAN_RANGES, BoundaryLevel, Segmentation
from paddle_predictor.text.spoken_text import SpokenText
from paddle_predictor.text.ssml import SsmlDocument
from paddle_predictor.text.tokenized_text import CharSpan

# The frontends' time is quadratic in the length of a clause, and g2pW reads at most 512 tokens.
_MAX_CLAUSE_CHARACTERS = 400
# The text that may end a part of a longer clause, in order of preference. The last pattern always matches.
_PART_PATTERNS = [
    re.compile(f".*{ending}", re.DOTALL) for ending in (r"\. (?=[^.])", r"\s", f"[{HAN_RANGES}]", "")
]


@dataclass
class Clause:
    """A range of the spoken text that is in one language.

    Attributes:
        text: The text to pass to the frontend.
        start: The offset of `text` in the spoken text.
        language: The key of the adapter that converts it.
        pinyin: The syllables of its `<say-as pinyin>` element, if it is one.
        starts_call: Whether it starts a model call.
        ends_run: Whether the language changes or the text ends after it.
    """

    text: str
    start: int
    language: str
    pinyin: str | None = None
    starts_call: bool = True
    ends_run: bool = False


def split_clauses(
    document: SsmlDocument,
    segmentation: Segmentation,
    spoken: SpokenText,
    split_languages: LanguageSplitter,
    adapters: Mapping[str, FrontendAdapter],
) -> list[Clause]:
    """Divide a text where its frontend would, at `<s>` and `<p>` tags, and wherever a clause is too long.

    Args:
        document: The parsed text.
        segmentation: The segmentation of `document`.
        spoken: The result of `verbalize_text`.
        split_languages: A function that divides a text by language, as the frontend does.
        adapters: The adapter of each language.

    Returns:
        The clauses in order, without those that the frontend would delete.
    """
    element_ends = [spoken.find_offset(offset) for offset in document.sentence_boundaries]
    runs = list(_split_language_runs(document, spoken, split_languages))
    clauses: list[Clause] = []
    for index, run in enumerate(runs, 1):
        adapter = adapters[run.language]
        if run.language == "zh" and (run.pinyin is not None or "en" in adapters):
            # PaddleSpeech deletes all whitespace here, including newlines. Its normalizer deletes spaces.
            run.text = re.sub(r"\s", " ", run.text)
        run_end = run.start + len(run.text)
        ends = {run_end}
        if run.pinyin is None:
            ends.update(run.start + match.end() for match in adapter.clause_end_pattern.finditer(run.text))
            ends.update(
                element_ends[bisect_right(element_ends, run.start) : bisect_left(element_ends, run_end)]
            )

        starts_call = True
        for start, end in pairwise([run.start, *sorted(ends)]):
            clause_text = run.text[start - run.start : end - run.start]
            parts = _split_long_clause(clause_text) if run.pinyin is None else [(0, len(clause_text))]
            for part_start, part_end in parts:
                if adapter.has_content(text := clause_text[part_start:part_end]):
                    clauses.append(replace(run, text=text, start=start + part_start, starts_call=starts_call))
                    starts_call = False
            if not (document.tag_offsets and _is_line_wrap(segmentation, spoken, start, end)):
                starts_call = True
        if clauses and not (index < len(runs) and run.language == runs[index].language == "zh"):
            clauses[-1].ends_run = True
    return clauses


def _split_language_runs(
    document: SsmlDocument, spoken: SpokenText, split_languages: LanguageSplitter
) -> Iterator[Clause]:
    """Divide the spoken text where the language changes, and around each `<say-as pinyin>` element."""

    def split_range(start: int, end: int) -> Iterator[Clause]:
        for text, language in split_languages(spoken.text[start:end]):
            if text:
                yield Clause(text, start, language)
                start += len(text)

    end = 0
    for element in document.pinyin_elements:
        start = spoken.find_offset(element.start)
        yield from split_range(end, start)
        end = spoken.find_offset(element.end)
        yield Clause(spoken.text[start:end], start, "zh", element.syllables)
    yield from split_range(end, len(spoken.text))


def _split_long_clause(text: str) -> list[CharSpan]:
    """Return consecutive ranges of `text` that have at most `_MAX_CLAUSE_CHARACTERS` characters each."""
    bounds = [0]
    while len(text) - bounds[-1] > _MAX_CLAUSE_CHARACTERS:
        window = (bounds[-1] + _MAX_CLAUSE_CHARACTERS // 4, bounds[-1] + _MAX_CLAUSE_CHARACTERS)
        bounds.append(
            next(match.end() for pattern in _PART_PATTERNS if (match := pattern.match(text, *window)))
        )
    return list(pairwise([*bounds, len(text)]))


def _is_line_wrap(segmentation: Segmentation, spoken: SpokenText, start: int, end: int) -> bool:
    """Return whether the clause from `start` to `end` ends with a newline that is inside a sentence."""
    text = spoken.text[start:end]
    if not text.endswith("\n"):
        return False
    plain_start, plain_end = spoken.get_plain_span(start + len(text.rstrip()), end)
    return segmentation.get_boundary_level(plain_start, plain_end - 1) < BoundaryLevel.SENTENCE
