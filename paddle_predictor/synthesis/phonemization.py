"""Convert a text to phone ids with a PaddleSpeech frontend, and align the ids to the source text.

The text is divided into the clauses that the frontend would make, and the frontend converts one clause at a
time. An alignment failure therefore affects one clause only.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from paddle_predictor.synthesis.clause_splitting import Clause, split_clauses
from paddle_predictor.synthesis.frontend_adapters import (
    PRIVATE_COPY_ATTRIBUTE,
    CantoneseAdapter,
    ChineseAdapter,
    EnglishAdapter,
    FrontendAdapter,
    PaddleSpeechFrontend,
)
from paddle_predictor.synthesis.paddlespeech_api import check_attributes
from paddle_predictor.synthesis.verbalization import LanguageSplitter, verbalize_text
from paddle_predictor.text.call_splitting import split_long_calls
from paddle_predictor.text.segmentation import segment_text
from paddle_predictor.text.ssml import parse_ssml
from paddle_predictor.text.tokenized_text import TokenizedText
from paddle_predictor.text.tokenized_text_builder import ClausePhones, TokenizedTextBuilder

__all__ = ["PRIVATE_COPY_ATTRIBUTE", "get_language", "phonemize"]

_LANGUAGES = {"Frontend": "zh", "English": "en", "MixFrontend": "mix", "CantonFrontend": "canton"}
_RHYTHM_PAUSE_PHONES = ("sp3", "sp1", "sp2", "sp4")  # the first ends an intonational phrase
_ENGLISH_CLITIC = re.compile(r"['’](?:s|d|m|t|ll|re|ve)", re.IGNORECASE)
# The inner positions next to a character that is not alphanumeric, except for those next to a digit.
_NON_WORD_EDGE = re.compile(r"(?<=\W)(?=\D)|(?<=\D)(?=\W)")


def get_language(frontend: PaddleSpeechFrontend) -> str:
    """Return the language of a frontend.

    Args:
        frontend: PaddleSpeech's Chinese, English, mixed or Cantonese frontend.

    Returns:
        One of "zh", "en", "mix" and "canton".

    Raises:
        TypeError: If `frontend` is another object.
    """
    for base in type(frontend).__mro__:
        if base.__name__ in _LANGUAGES:
            return _LANGUAGES[base.__name__]
    raise TypeError(
        f"frontend must be one of PaddleSpeech's {', '.join(_LANGUAGES)}, got {type(frontend).__name__}"
    )


def phonemize(
    frontend: PaddleSpeechFrontend, text: str, *, merge_sentences: bool = False, **frontend_options: Any
) -> TokenizedText:
    """Parse, segment and phonemize a text. This is thread-safe and does not modify `frontend`.

    Args:
        frontend: PaddleSpeech's Chinese, English, mixed or Cantonese frontend.
        text: Plain text or SSML.
        merge_sentences: Whether to make one model call of any length. The Cantonese frontend never merges.
        **frontend_options: Keywords of the frontend's `get_input_ids`, except `to_tensor`. As in
            PaddleSpeech's `run_frontend`, `add_blank` and `get_tone_ids` are ignored where they do not exist.

    Returns:
        The tokens and their alignment. A text without phones has no model calls.

    Raises:
        TypeError: If `frontend` is not supported, `text` is not a string, or an option is unknown.
        ValueError: If the SSML is invalid, or `frontend` cannot apply it.
    """
    language = get_language(frontend)
    check_attributes(frontend)
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, got {type(text).__name__}")
    adapters = _create_adapters(frontend, language, frontend_options)
    split_languages: LanguageSplitter = (
        frontend.split_by_lang if language == "mix" else lambda run_text: [(run_text, language)]
    )

    document = parse_ssml(text)
    if document.pinyin_elements and language not in ("zh", "mix"):
        raise ValueError(f"<say-as pinyin=...> needs the Chinese or the mixed frontend, got {language!r}")
    if document.has_controls and not document.plain_text.strip():
        raise ValueError("the SSML has no words to synthesize")
    segmentation = segment_text(document)
    spoken = verbalize_text(document, segmentation, split_languages, language)
    clauses = split_clauses(document, segmentation, spoken, split_languages, adapters)

    merge_sentences = merge_sentences and language != "canton"
    builder = TokenizedTextBuilder(document, segmentation, spoken)
    tag_offsets = [spoken.find_offset(offset) for offset in segmentation.tag_offsets]
    for index, clause in enumerate(clauses, 1):
        adapter, is_last = adapters[clause.language], index == len(clauses)
        if clause.starts_call and not merge_sentences:
            builder.start_call()
        for offset, phones in _phonemize_clause(adapter, clause, is_last, tag_offsets):
            builder.append_clause(phones, offset, adapter.blank_id)
        # When merging, the frontends remove a final pause, and the Chinese one also before <say-as pinyin>.
        if language == "mix":
            if clause.ends_run and frontend_options.get("add_sp", True):
                builder.append_pause(frontend.sp_id)
            if merge_sentences and is_last:
                builder.remove_final_pause(frontend.sp_id)
        elif merge_sentences and (is_last or clauses[index].pinyin is not None):
            builder.remove_final_pause()

    tokenized = builder.build()
    if language == "zh":
        tokenized.pause_tone_id = frontend.vocab_tones.get("0", 0)
    else:
        tokenized.tone_ids = None  # the mixed frontend discards the tones of its Chinese runs
    if "zh" in adapters and adapters["zh"].frontend.use_rhy:
        tokenized.pause_phones = _RHYTHM_PAUSE_PHONES
    if merge_sentences:
        return tokenized
    return split_long_calls(tokenized, segmentation, adapters["zh"].blank_id if language == "zh" else None)


def _create_adapters(
    frontend: PaddleSpeechFrontend, language: str, options: Mapping[str, Any]
) -> dict[str, FrontendAdapter]:
    """Return an adapter for each language that the frontend can assign to a run."""
    if language == "zh":
        return {"zh": ChineseAdapter(frontend, options)}
    remaining = {name: options[name] for name in options.keys() - {"add_blank", "get_tone_ids"}}
    if language == "en":
        return {"en": EnglishAdapter(frontend, remaining)}
    if language == "canton":
        return {"canton": CantoneseAdapter(frontend, remaining)}
    if unknown_names := sorted(remaining.keys() - {"add_sp"}):
        raise TypeError(
            f"the mixed frontend has no option {unknown_names[0]!r}; expected add_sp or get_tone_ids"
        )
    check_attributes(frontend.zh_frontend)
    check_attributes(frontend.en_frontend)
    chinese = ChineseAdapter(frontend.zh_frontend, {"get_tone_ids": options.get("get_tone_ids", False)})
    # "other" is the language of a text that has neither letters nor Han characters.
    return {"zh": chinese, "other": chinese, "en": EnglishAdapter(frontend.en_frontend, {})}


def _phonemize_clause(
    adapter: FrontendAdapter, clause: Clause, is_last: bool, tag_offsets: list[int]
) -> Iterator[tuple[int, ClausePhones]]:
    """Yield the tokens of a clause, in parts if an SSML tag is inside a unit or the frontend fails.

    The clause is converted whole first, because context decides readings such as that of `100<break/>元`.

    Args:
        adapter: The adapter of the clause's language.
        clause: The clause to convert.
        is_last: Whether the clause ends the text.
        tag_offsets: The offsets of the tags in the spoken text, ascending.

    Yields:
        Each part's offset in the spoken text, and its tokens.
    """
    try:
        phones = adapter.phonemize_clause(clause.text, is_last=is_last, pinyin=clause.pinyin)
    except IndexError:
        # PaddleSpeech's tone sandhi fails on some words that contain consecutive punctuation, as in `好....`.
        splits = {match.start() for match in _NON_WORD_EDGE.finditer(clause.text)}
        if not splits:
            raise
    else:
        first = bisect_right(tag_offsets, clause.start)
        stop = bisect_left(tag_offsets, clause.start + len(clause.text))
        splits = _find_tags_inside_units(
            phones, clause.text, [offset - clause.start for offset in tag_offsets[first:stop]]
        )
        if not splits:
            yield clause.start, phones
            return
    for start, end in pairwise([0, *sorted(splits), len(clause.text)]):
        part = replace(clause, text=clause.text[start:end], start=clause.start + start)
        if adapter.has_content(part.text):
            yield from _phonemize_clause(adapter, part, is_last and end == len(clause.text), tag_offsets)


def _find_tags_inside_units(phones: ClausePhones, text: str, tag_offsets: list[int]) -> set[int]:
    """Return the `tag_offsets` that are inside a unit of `phones`. All offsets are in the clause's `text`.

    The `'s` of `<emphasis>Ann</emphasis>'s` cannot be pronounced alone. Such a unit is instead shortened in
    place, to end at the tag.
    """
    inner_tags: set[int] = set()
    for unit in filter(None, phones.units if tag_offsets else ()):
        unit_tags = tag_offsets[bisect_right(tag_offsets, unit.start) : bisect_left(tag_offsets, unit.end)]
        if unit_tags and _ENGLISH_CLITIC.fullmatch(text, unit_tags[0], unit.end):
            unit.end = unit_tags[0]
        else:
            inner_tags.update(unit_tags)
    return inner_tags
