"""Run PaddleSpeech's frontends on one clause, and record which characters each phone comes from.

An adapter works on a shallow copy of a frontend, and records through overrides on that instance. Create one
adapter for each text; it is not thread-safe.
"""

from __future__ import annotations

import copy
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import chain, dropwhile, groupby, repeat
from typing import Any, NamedTuple, TypeAlias

from paddle_predictor.synthesis.paddlespeech_api import ENGLISH_NORMALIZER, PINYIN_LEXICON
from paddle_predictor.text.normalization_alignment import (
    align_chinese,
    align_english,
    extract_han,
    extract_letters,
    trim_delimiters,
)
from paddle_predictor.text.tokenized_text import BLANK_PHONE, PAUSE_PHONE_PATTERN, CharSpan
from paddle_predictor.text.tokenized_text_builder import ClausePhones, G2PUnit

PaddleSpeechFrontend: TypeAlias = Any  # PaddleSpeech is optional, and its frontends share no base class

# Marks a frontend instance that the hooks of `dropin` must not intercept.
PRIVATE_COPY_ATTRIBUTE = "_paddle_predictor_private_copy"

_CLAUSE_PUNCTUATION = "[：、，；。？！,;?!]"
# The Chinese normalizer deletes these characters before it splits a text into clauses.
_DELETED_IN_CHINESE = r" —《》【】<=>{}()（）#&@“”^_|…\\"
_HAS_CHINESE_CONTENT = re.compile(rf"[^\s{_DELETED_IN_CHINESE}]")
_TONAL_FINAL = re.compile(r"(?!sp)[a-z]+[1-5]")
# The English frontend verbalizes numbers with one global `inflect` engine, which keeps state during a call.
_INFLECT_LOCK = threading.Lock()


class FrontendAdapter(ABC):
    """The interface to a frontend of one language.

    Attributes:
        clause_end_pattern: Matches the characters after which the frontend starts a new model call.
        frontend: The private copy.
        blank_id: The id of the blank that starts each call, or None if the frontend adds no blanks.
    """

    clause_end_pattern = re.compile(rf"{_CLAUSE_PUNCTUATION}[{_DELETED_IN_CHINESE}]*’?|\n")

    def __init__(self, frontend: PaddleSpeechFrontend, options: Mapping[str, Any]) -> None:
        self.frontend = copy.copy(frontend)
        setattr(self.frontend, PRIVATE_COPY_ATTRIBUTE, True)
        self.blank_id: int | None = None
        self._options = options
        self._silent_ids = {
            phone_id for phone, phone_id in frontend.vocab_phones.items() if _is_silent_phone(phone)
        }

    def has_content(self, clause: str) -> bool:
        """Return whether the frontend would process `clause` as part of a longer text."""
        return bool(_HAS_CHINESE_CONTENT.search(clause))

    @abstractmethod
    def phonemize_clause(self, clause: str, *, is_last: bool, pinyin: str | None) -> ClausePhones:
        """Convert one clause to tokens.

        Args:
            clause: A text in which `clause_end_pattern` matches at most at the end.
            is_last: Whether the clause ends the text.
            pinyin: The syllables from `<say-as pinyin>`, which only the Chinese adapter receives.

        Returns:
            The tokens, whose units have offsets in `clause`.
        """

    def _run_frontend(self, clause: str) -> ClausePhones:
        result = self.frontend.get_input_ids(clause, merge_sentences=False, to_tensor=False, **self._options)
        return ClausePhones(
            phone_ids=[phone_id for call in result.get("phone_ids", ()) for phone_id in call.tolist()],
            tone_ids=[tone_id for call in result.get("tone_ids", ()) for tone_id in call.tolist()],
        )

    def _assign_units(
        self, phones: ClausePhones, units: Sequence[G2PUnit | None] | None, clause: str, clause_label: str
    ) -> None:
        """Set `phones.units`. Unless `units` covers every non-silent token, the clause becomes one unit."""
        is_silent = [phone_id in self._silent_ids for phone_id in phones.phone_ids]
        if (
            units is None
            or len(units) != len(is_silent)
            or not all(unit or silent for unit, silent in zip(units, is_silent))
        ):
            start, end = trim_delimiters(clause, 0, len(clause))
            units = [G2PUnit(clause_label or clause[start:end], start, end, 0)] * len(is_silent)
        phones.units = [None if silent else unit for unit, silent in zip(units, is_silent)]


@cache
def _is_silent_phone(phone: str) -> bool:
    return phone == BLANK_PHONE or bool(PAUSE_PHONE_PATTERN.fullmatch(phone)) or not re.search(r"\w", phone)


class _Call(NamedTuple):
    """The positional arguments and the result of one recorded call."""

    arguments: tuple[Any, ...]
    result: Any


def _record_calls(instance: object, name: str) -> list[_Call]:
    """Override the callable attribute `name` on `instance`, and return the list that collects its calls."""
    function: Callable[..., Any] = getattr(instance, name)
    calls: list[_Call] = []

    def record_call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        calls.append(_Call(args, result))
        return result

    setattr(instance, name, record_call)
    return calls


class _LookupRecorder(dict[str, Any]):
    """A dictionary that records the keys of its membership tests."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        super().__init__(items)
        self.tested_keys: list[str] = []

    def __contains__(self, key: object) -> bool:
        self.tested_keys.append(str(key))
        return super().__contains__(key)


class EnglishAdapter(FrontendAdapter):
    """The adapter for `English`, whose units are words."""

    clause_end_pattern = re.compile(rf"{_CLAUSE_PUNCTUATION}[”’]?|\n")

    def __init__(self, frontend: PaddleSpeechFrontend, options: Mapping[str, Any]) -> None:
        super().__init__(frontend, options)
        self._normalize = ENGLISH_NORMALIZER.load()
        # g2p_en does not return its words, but tests each one for being a homograph.
        self.frontend.backend = copy.copy(frontend.backend)
        self._homographs = _LookupRecorder(frontend.backend.homograph2features)
        self.frontend.backend.homograph2features = self._homographs
        self._backend_calls = _record_calls(self.frontend, "backend")

    def phonemize_clause(self, clause: str, *, is_last: bool, pinyin: str | None) -> ClausePhones:
        words = self._homographs.tested_keys
        words.clear()
        self._backend_calls.clear()
        with _INFLECT_LOCK if re.search("[0-9]", clause) else nullcontext():
            phones = self._run_frontend(clause)
            spans = align_english(clause, extract_letters("".join(words)), self._normalize)
        units = None if spans is None else self._list_units(words, spans)
        self._assign_units(phones, units, clause, " ".join(words))
        phones.ends_with_pause = phones.phone_ids[-1:] == [self.frontend.vocab_phones.get("sp")]
        return phones

    def _list_units(self, words: list[str], grapheme_spans: list[CharSpan]) -> list[G2PUnit | None] | None:
        """Return the unit of each token, or None if the pronunciations do not correspond to `words`."""
        # A space separates the pronunciations. Punctuation is its own pronunciation, and has no letters.
        symbols = [symbol for call in self._backend_calls for symbol in (*call.result, " ")]
        known_symbols = self.frontend.vocab.stoi
        units: list[G2PUnit | None] = []
        word_index = grapheme_index = 0
        for is_separator, group in groupby(symbols, " ".__eq__):
            if is_separator:
                continue
            pronunciation = list(group)
            unit = None
            if re.search("[A-Za-z]", pronunciation[0]):
                word = words[word_index]
                start = grapheme_spans[grapheme_index][0]
                grapheme_index += len(extract_letters(word))
                unit = G2PUnit(word, start, grapheme_spans[grapheme_index - 1][1], word_index)
                word_index += 1
            units += [unit for symbol in pronunciation if symbol in known_symbols]
        return units if word_index == len(words) else None


class CantoneseAdapter(FrontendAdapter):
    """The adapter for `CantonFrontend`. That frontend does not segment words, so a unit is a clause."""

    def __init__(self, frontend: PaddleSpeechFrontend, options: Mapping[str, Any]) -> None:
        super().__init__(frontend, options)
        self.frontend.text_normalizer = copy.copy(frontend.text_normalizer)
        self._normalizer_calls = _record_calls(self.frontend.text_normalizer, "normalize")

    def phonemize_clause(self, clause: str, *, is_last: bool, pinyin: str | None) -> ClausePhones:
        self._normalizer_calls.clear()
        phones = self._run_frontend(clause)
        self._assign_units(phones, None, clause, _get_graphemes(self._normalizer_calls))
        return phones


def _get_graphemes(normalizer_calls: list[_Call]) -> str:
    """Return the Han characters of the recorded results of a Chinese normalizer."""
    return extract_han("".join(chain.from_iterable(call.result for call in normalizer_calls)))


class _ChineseWord(NamedTuple):
    """A word and its syllables, each a pair of an initial and a final.

    Text without pinyin, such as punctuation, has a pseudo-syllable that repeats it.
    """

    text: str
    syllables: list[tuple[str, str]]
    has_erhua: bool  # whether the last syllable absorbed a following 儿


class ChineseAdapter(FrontendAdapter):
    """The adapter for `Frontend`, whose units are syllables."""

    def __init__(self, frontend: PaddleSpeechFrontend, options: Mapping[str, Any]) -> None:
        super().__init__(frontend, options)
        self._blank_phone = options.get("blank_token", BLANK_PHONE) if options.get("add_blank") else None
        if self._blank_phone is not None:
            if options.get("get_tone_ids"):
                raise ValueError(
                    "add_blank=True cannot be combined with get_tone_ids=True: blanks get no tone"
                )
            self.blank_id = int(frontend._p2id([self._blank_phone])[0])
            self._silent_ids.add(self.blank_id)
        self._original = frontend
        self._convert_graphemes = self.frontend._g2p
        self._add_final_pause = self.frontend.add_sp_if_no
        self.frontend.text_normalizer = copy.copy(frontend.text_normalizer)
        self._normalizer_calls = _record_calls(self.frontend.text_normalizer, "normalize")
        # `_merge_erhua` is the last step that processes one word at a time.
        self._erhua_calls = _record_calls(self.frontend, "_merge_erhua")
        self._tone_calls = _record_calls(self.frontend, "_get_phone_tone")
        self._id_calls = _record_calls(self.frontend, "_p2id")

    def has_content(self, clause: str) -> bool:
        if not self.frontend.use_rhy or re.search("[\u4e00-\u9fa5]", clause):
            return super().has_content(clause)
        # The rhythm predictor raises an error on a clause without a Han character in this range.
        return bool(re.search("[\u4e00-\u9fa5]", self._normalize(clause)))

    def phonemize_clause(self, clause: str, *, is_last: bool, pinyin: str | None) -> ClausePhones:
        for calls in (self._normalizer_calls, self._erhua_calls, self._tone_calls, self._id_calls):
            calls.clear()
        # The rhythm frontend ends a text with a pause, not each clause.
        self.frontend.add_sp_if_no = self._add_final_pause if is_last else lambda phonemes: phonemes
        self.frontend._g2p = self._convert_graphemes if pinyin is None else self._make_pinyin_g2p(pinyin)
        phones = self._run_frontend(clause)
        graphemes = _get_graphemes(self._normalizer_calls)
        self._assign_units(phones, self._list_units(clause, graphemes), clause, graphemes)
        phones.ends_with_pause = bool(self._tone_calls) and self._tone_calls[-1].arguments[0][-1:] == ["sp"]
        return phones

    def _normalize(self, text: str) -> str:
        return "".join(self._original.text_normalizer.normalize(text))

    def _make_pinyin_g2p(self, pinyin: str) -> Callable[..., Any]:
        """Return a replacement for `_g2p` that assigns `pinyin`, so that no XML has to be generated."""
        if not hasattr(self.frontend, "pinyin2phone"):
            # The frontend builds this table only for its G2P models other than pypinyin.
            self.frontend.pinyin2phone = PINYIN_LEXICON.load()(with_tone=True, with_erhua=False)
        return lambda sentences, **_: self.frontend._g2p_assign(
            ["".join(sentences)], pinyin.split(), merge_sentences=False
        )

    def _list_units(self, clause: str, graphemes: str) -> list[G2PUnit | None] | None:
        """Return the unit of each token, or None if the clause cannot be aligned by syllable."""
        # `_merge_erhua(initials, finals, word, pos)` returns `(initials, finals)`.
        words = [
            _ChineseWord(
                call.arguments[2], list(zip(*call.result)), len(call.result[1]) < len(call.arguments[1])
            )
            for call in self._erhua_calls
        ]
        if not words or len(self._tone_calls) != 1 or len(self._id_calls) != 1:
            return None
        spans = align_chinese(clause, graphemes, self._normalize)
        syllable_units = None if spans is None else self._align_syllables(words, graphemes, spans)
        if syllable_units is None:
            return None

        units: list[G2PUnit | None] = []
        syllables = chain.from_iterable(word.syllables for word in words)
        for (initial, final), unit in zip(syllables, syllable_units):
            has_final = (
                bool(final) and final not in self.frontend.punc and final not in self.frontend.rhy_phns
            )
            units += [unit] * (bool(initial) + has_final)

        # `_get_phone_tone(phones, get_tone_ids)` returns `(split_phones, tones)`.
        (phones, *_), (split_phones, _) = self._tone_calls[0]
        if len(phones) - len(units) not in ((0, 1) if self.frontend.use_rhy else (0,)):
            return None
        units += [None] * (len(phones) - len(units))  # the rhythm frontend's final pause
        if len(split_phones) != len(phones):
            # An erhua final that is not in the phone map was split in two.
            get_tone_ids = self._options.get("get_tone_ids", False)
            counts = [len(self._original._get_phone_tone([phone], get_tone_ids)[0]) for phone in phones]
            units = list(chain.from_iterable(map(repeat, units, counts)))
        remaining_units = iter(units)
        return [
            None if phone == self._blank_phone else next(remaining_units, None)
            for phone in self._id_calls[0].arguments[0]
        ]

    def _align_syllables(
        self, words: list[_ChineseWord], graphemes: str, spans: list[CharSpan]
    ) -> list[G2PUnit | None] | None:
        """Return the unit of each syllable of `words`, or None if the correspondence is not certain."""
        # The rhythm frontend drops graphemes such as U+3007, so the words are a subsequence of `graphemes`.
        remaining_graphemes = zip(graphemes, spans)
        word_units: list[list[G2PUnit]] = []
        for word_index, word in enumerate(words):
            word_units.append([])
            for character in extract_han(word.text):
                span = next((span for grapheme, span in remaining_graphemes if grapheme == character), None)
                if span is None:
                    return None
                word_units[-1].append(G2PUnit(character, *span, word_index))

        is_g2pw = self.frontend.g2p_model == "g2pW"
        if is_g2pw and any(len(word.syllables) + word.has_erhua != len(word.text) for word in words):
            # On consecutive non-Han characters g2pW falls back to g2pM, whose shorter output is still sliced
            # by character index. Syllables then shift into earlier words, and only their order is reliable,
            # unless the corrector overwrote some of them.
            shifted_words = dropwhile(_has_no_multicharacter_pseudo_syllable, words)
            if any(self.frontend.corrector.correct_pronunciation(word.text, None) for word in shifted_words):
                return None
            return _match_syllables(words, list(chain.from_iterable(word_units)))

        units: list[G2PUnit | None] = []
        for word, characters in zip(words, word_units):
            matched_units = _match_syllables([word], characters)
            if matched_units is None:
                if is_g2pw or not characters:
                    # g2pW can assign to punctuation the syllable of a later character.
                    return None
                matched_units = [_merge_units(characters)] * len(word.syllables)
            units += matched_units
        return units


def _has_no_multicharacter_pseudo_syllable(word: _ChineseWord) -> bool:
    """Return whether no pseudo-syllable of `word` repeats several characters."""
    return all(len(final) == 1 or _TONAL_FINAL.fullmatch(final) for _, final in word.syllables)


def _match_syllables(words: list[_ChineseWord], characters: list[G2PUnit]) -> list[G2PUnit | None] | None:
    """Assign `characters` in order to the real syllables of `words`. Return None if the counts differ."""
    units: list[G2PUnit | None] = []
    start = 0
    for word in words:
        for index, (_, final) in enumerate(word.syllables, 1):
            if not _TONAL_FINAL.fullmatch(final):
                units.append(None)
                continue
            stop = start + (2 if word.has_erhua and index == len(word.syllables) else 1)
            if stop > len(characters):
                return None
            units.append(_merge_units(characters[start:stop]))
            start = stop
    return units if start == len(characters) else None


def _merge_units(units: list[G2PUnit]) -> G2PUnit:
    if len(units) == 1:
        return units[0]
    return G2PUnit("".join(unit.label for unit in units), units[0].start, units[-1].end, units[0].word_index)
