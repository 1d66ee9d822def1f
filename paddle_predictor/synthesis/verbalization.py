"""Apply `<sub>` and `<say-as interpret-as>`, and rewrite the text that a frontend would misread."""

from __future__ import annotations

import re
import string
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from paddle_predictor.synthesis.paddlespeech_api import CHINESE_NUMBER_READER
from paddle_predictor.text.segmentation import (
    GROUPED_INTEGER_PATTERN,
    HAN_RANGES,
    SURROGATE_PATTERN,
    Segmentation,
)
from paddle_predictor.text.spoken_text import Replacement, SpokenText
from paddle_predictor.text.ssml import SsmlDocument

# Splits a text into consecutive runs, each a pair of its text and its language.
LanguageSplitter: TypeAlias = Callable[[str], list[tuple[str, str]]]


class _Names(NamedTuple):
    """The words for one character or sign."""

    english: str
    chinese: str


def _make_names(characters: str, english: str, chinese: str) -> dict[str, _Names]:
    return dict(zip(characters, map(_Names, english.split(","), chinese.split(",")), strict=True))


# The Chinese frontend also reads the 1 of a digit string as 幺, which has no tone sandhi.
_DIGIT_NAMES = _make_names(
    string.digits, "zero,one,two,three,four,five,six,seven,eight,nine", "零,幺,二,三,四,五,六,七,八,九"
)
# The English dictionary has each letter's name, but reads `a` as the article. Chinese frontends drop letters.
_LETTER_NAMES = _make_names(
    string.ascii_lowercase,
    ",".join(["ay", *string.ascii_lowercase[1:]]),
    "诶,比,西,迪,伊,艾弗,吉,艾尺,艾,杰,开,艾尔,艾姆,恩,欧,皮,丘,阿尔,艾斯,提,优,维,达布溜,艾克斯,歪,兹",
)
_SYMBOL_NAMES = _make_names(
    ".,:-_/\\@#&*+=%$!?'",
    "dot,comma,colon,dash,underscore,slash,backslash,at,hash,ampersand,star,plus,equals,percent,dollar,"
    "exclamation mark,question mark,apostrophe",
    "点,逗号,冒号,杠,下划线,斜杠,反斜杠,艾特,井号,和,星号,加,等于,百分号,美元,感叹号,问号,撇号",
)
_CHARACTER_NAMES = _DIGIT_NAMES | _LETTER_NAMES | _SYMBOL_NAMES
_SIGN_NAMES = _make_names("-−+", "minus,minus,plus", "负,负,正")
_ENGLISH_SCALES = ["", "thousand", "million", "billion", "trillion", "quadrillion", "quintillion"]
_CURRENCY_NAMES = {"$": "dollars", "£": "pounds"}

_HAN = re.compile(f"[{HAN_RANGES}]")
_FRACTION = r"(?:\.(?P<fraction>[0-9]+))?"
_CARDINAL = re.compile(
    rf"(?:(?<![0-9A-Za-z])(?P<sign>[-−+]))?(?P<currency>[$£])?"
    rf"(?P<integer>{GROUPED_INTEGER_PATTERN.pattern}|[0-9]+){_FRACTION}"
)
_MISREAD_TEXT = re.compile(
    rf"(?P<currency>[$£])?(?P<integer>{GROUPED_INTEGER_PATTERN.pattern}){_FRACTION}"
    r"|(?<=\S)(?P<dash>[—–―]+|--+)(?=\S)"
    # The English frontend raises an error on a number of more than 36 digits.
    r"|(?P<digits>[0-9]{37,})"
)


def verbalize_text(
    document: SsmlDocument, segmentation: Segmentation, split_languages: LanguageSplitter, language: str
) -> SpokenText:
    """Return the text to pass to a frontend.

    Args:
        document: The parsed text.
        segmentation: The segmentation of `document`.
        split_languages: A function that divides a text by language, as the frontend does.
        language: The frontend's language, as `get_language` returns it.

    Returns:
        The plain text with its substitutions applied, numbers with thousands separators verbalized, and
        spaces around English dashes.

    Raises:
        ValueError: If `<say-as interpret-as="characters">` has a character whose name is not known.
    """
    # A frontend may print its input, which fails on a lone surrogate.
    spoken = SpokenText.from_plain_text(SURROGATE_PATTERN.sub("\ufffd", document.plain_text))
    if document.substitutions:
        is_english = _make_english_test(spoken.text, split_languages)
        spoken = spoken.apply_replacements(_verbalize_substitutions(document, is_english, language))
    if _MISREAD_TEXT.search(spoken.text):
        is_english = _make_english_test(spoken.text, split_languages)
        spoken = spoken.apply_replacements(_rewrite_misread_text(spoken, segmentation, is_english))
    return spoken


def _make_english_test(text: str, split_languages: LanguageSplitter) -> Callable[[int], bool]:
    """Return a function that tells whether the character at an offset of `text` is read in English."""
    runs = split_languages(text)
    run_ends = list(accumulate(len(run_text) for run_text, _ in runs))
    return lambda offset: runs[bisect_right(run_ends, offset)][1] == "en"


def _verbalize_substitutions(
    document: SsmlDocument, is_english: Callable[[int], bool], language: str
) -> Iterator[Replacement]:
    for substitution in document.substitutions:
        start, end = substitution.start, substitution.end
        # NFKC converts full-width letters and digits to ASCII.
        content = unicodedata.normalize("NFKC", document.plain_text[start:end])
        if substitution.kind == "alias":
            text = substitution.alias
        elif substitution.kind == "characters":
            text = _spell_characters(content, is_english(start), has_english=language in ("en", "mix"))
        elif substitution.kind == "digits":
            text = _spell_digits(content, is_english(start))
        else:
            text = _verbalize_cardinals(content, is_english(start))
        yield Replacement(start, end, text or "")


def _rewrite_misread_text(
    spoken: SpokenText, segmentation: Segmentation, is_english: Callable[[int], bool]
) -> Iterator[Replacement]:
    tag_offsets = segmentation.tag_offsets
    for match in _MISREAD_TEXT.finditer(spoken.text):
        start, end = match.span()
        plain_start, plain_end = spoken.get_plain_span(start, end)
        if bisect_right(tag_offsets, plain_start) < bisect_left(tag_offsets, plain_end):
            continue
        if not is_english(start):
            if match["integer"]:
                # The Chinese normalizer reads a number together with a sign, range or unit symbol.
                has_symbol = re.search(
                    "[-~/%°℃]", spoken.text[max(start - 1, 0) : start] + spoken.text[end : end + 1]
                )
                text = match[0].replace(",", "") if has_symbol else _verbalize_number(match, False)
                yield Replacement(start, end, text)
        elif match["dash"]:
            yield Replacement(start, end, f" {match[0]} ")
        elif match["digits"]:
            yield Replacement(start, end, _spell_digits(match[0], True))
        elif spoken.text.startswith(("st", "nd", "rd", "th"), end):
            yield Replacement(start, end, match[0].replace(",", ""))
        else:
            yield Replacement(start, end, _verbalize_number(match, True))


def _get_name(names: _Names, is_english: bool) -> str:
    return f" {names.english} " if is_english else names.chinese


def _spell_characters(content: str, is_english: bool, has_english: bool) -> str:
    """Return the name of each character. Letters have English names if the frontend `has_english`."""
    names = []
    for character in "".join(unicodedata.normalize("NFD", content).lower().split()):
        if character in _CHARACTER_NAMES:
            in_english = has_english if character in _LETTER_NAMES else is_english
            names.append(_get_name(_CHARACTER_NAMES[character], in_english))
        elif _HAN.match(character):
            names.append(character)
        elif not unicodedata.combining(character):
            raise ValueError(
                f'<say-as interpret-as="characters"> cannot spell {character!r} in {content[:40]!r}; '
                f"expected Latin letters, digits, Han characters or one of {' '.join(_SYMBOL_NAMES)}"
            )
    return "".join(names)


def _spell_digits(content: str, is_english: bool) -> str:
    """Return `content` with each digit replaced by its name."""
    return re.sub("[0-9]", lambda digit: _get_name(_DIGIT_NAMES[digit[0]], is_english), content)


def _verbalize_cardinals(content: str, is_english: bool) -> str:
    """Return `content` with each number replaced by its cardinal reading."""

    def verbalize_match(match: re.Match[str]) -> str:
        sign = _get_name(_SIGN_NAMES[match["sign"]], is_english) if match["sign"] else ""
        return sign + _verbalize_number(match, is_english)

    return _CARDINAL.sub(verbalize_match, content)


def _verbalize_number(match: re.Match[str], is_english: bool) -> str:
    """Return the cardinal reading of a match that has the groups `currency`, `integer` and `fraction`.

    The frontends cannot be given the bare digits: English would read 1256 as a year and pause inside 12345,
    and Chinese would read both digit by digit.
    """
    integer, fraction, currency = match["integer"].replace(",", ""), match["fraction"], match["currency"]
    if len(integer) > 3 * len(_ENGLISH_SCALES):
        words = _spell_digits(integer, is_english)
    elif is_english:
        words = _verbalize_english_integer(int(integer))
    else:
        words = CHINESE_NUMBER_READER.load()(integer)
    if not is_english:
        return words + (f"点{_spell_digits(fraction, False).replace('幺', '一')}" if fraction else "")
    if currency == "$" and fraction and len(fraction) == 2:
        return f" {words} dollars $0.{fraction} " if int(fraction) else f" {words} dollars "
    decimals = f" point {_spell_digits(fraction, True)}" if fraction else ""
    return f" {words}{decimals} {_CURRENCY_NAMES.get(currency, '')} "


def _verbalize_english_integer(integer: int) -> str:
    """Return `integer` as scale words and numbers that the frontend reads as one or two words each."""
    parts: list[str] = []
    for scale in _ENGLISH_SCALES:
        integer, group = divmod(integer, 1000)
        # The frontend's dictionary lacks most hyphenated numbers, such as "fifty-six".
        below_100 = [group % 100] if group % 100 < 20 else [group % 100 - group % 10, group % 10]
        numbers = [str(number) for number in (group - group % 100, *below_100) if number]
        if numbers:
            parts = [*numbers, scale, *parts]
    return " ".join(parts) or "0"
