"""Paragraph, sentence and clause boundaries, and the classification of punctuation."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paddle_predictor.text.segmentation import BoundaryLevel, segment_text
from paddle_predictor.text.ssml import parse_ssml


def split_text(source, min_level):
    segmentation = segment_text(parse_ssml(source))
    offsets = [offset for offset, level in segmentation.boundaries if level >= min_level]
    parts = [segmentation.text[start:end].strip() for start, end in pairwise([0, *offsets, None])]
    return [part for part in parts if part]


@pytest.mark.parametrize(
    "text",
    [
        "Rents in the U.K. keep rising.",
        "Ask Prof. Alder about it.",
        "Ask Ms. Okafor or Mr. J. B. Stone about Vol. 2 today.",
        "It weighs 2,300 tons and costs $1,256.50 at 3:30 p.m. on Monday.",
        "See https://example.com/a.html for version 1.2.3 today.",
        "我见了Mr. Li和1,256万人。",
        '<speak>Ask <sub alias="Acme">A. C., Me.</sub> Today is fine.</speak>',
    ],
)
def test_punctuation_inside_token_is_not_a_boundary(text):
    assert len(split_text(text, BoundaryLevel.CLAUSE)) == 1
    assert len(segment_text(parse_ssml(text)).pause_punctuation) == 1


@pytest.mark.parametrize(
    "sentences",
    [
        ["Mrs. Alder is here. ", "Come in."],
        ["She met Dr. Who. ", "He left."],
        ['"Come in. ', 'Sit down," she said. ', '"Now!"'],
        ['"Stop!" she said. ', "Oh no. ", "Wait."],
        ["门开了。", '"快进来！"', '"好。"'],
        ["他说：“走吧。”", "「好？！」"],
        ["1. Open it. ", "Then close it."],
    ],
)
def test_sentences_include_their_own_quotes(sentences):
    assert split_text("".join(sentences), BoundaryLevel.SENTENCE) == [text.strip() for text in sentences]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("She knew—too late, I think", ["She knew—", "too late,", "I think"]),
        ("Take 1,2,300 or 10,20", ["Take 1,", "2,", "300 or 10,", "20"]),
        ("A well-known one - or... none", ["A well-known one -", "or...", "none"]),
        ("<speak>1,<break/>000</speak>", ["1,", "000"]),
    ],
)
def test_clauses_end_at_other_punctuation(text, expected):
    assert split_text(text, BoundaryLevel.CLAUSE) == expected


@pytest.mark.parametrize(
    "text, expected",
    [
        ("Part Two\n\nThe ship left\nat dawn.", ["Part Two", "The ship left\nat dawn."]),
        ("One\r\n \r\nTwo", ["One", "Two"]),
        ("<speak><p>One</p><p><s>Two</s> <s>Three</s></p></speak>", ["One", "Two Three"]),
        ("<speak>One\n<break/>\nTwo\n\nThree</speak>", ["One\n\nTwo", "Three"]),
    ],
)
def test_paragraphs_end_at_blank_lines_and_p_tags(text, expected):
    assert split_text(text, BoundaryLevel.PARAGRAPH) == expected


@pytest.mark.parametrize(
    "first, second",
    [("a", ' "b'), ('"a,"', " (b"), ("他说", "“好"), ('说"好"', "了"), ("a.'", " 'b"), ("他说", '"好')],
)
def test_split_offset_assigns_quotes_to_the_quoted_word(first, second):
    text = first + second
    gap_start = max(offset for offset, character in enumerate(first, 1) if character.isalpha())
    offset = segment_text(parse_ssml(text)).find_split_offset(gap_start, len(text) - 1)
    assert (text[:offset].strip(), text[offset:].strip()) == (first, second.strip())


@given(st.lists(st.sampled_from([*"aB1 \n.,!:—\"'”（）。好😀\ud800", "Mr.", "\n\n"])).map("".join))
def test_offsets_are_ordered_and_punctuation_has_one_class(text):
    segmentation = segment_text(parse_ssml(text))
    offsets = [boundary.offset for boundary in segmentation.boundaries]
    assert offsets == sorted(set(offsets)) and set(offsets) <= set(range(len(text) + 1))
    pause_offsets = {offset for span in segmentation.pause_punctuation for offset in range(*span)}
    for offset, character in enumerate(text):
        if character in ".,!:—。":
            assert (offset in pause_offsets) != (offset in segmentation.token_punctuation)
