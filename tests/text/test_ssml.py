"""The SSML parser, without a frontend or a model."""

import math
import re
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paddle_predictor.text.ssml import parse_ssml

NAMESPACE = "http://www.w3.org/2001/10/synthesis"
MEAN_HZ = 100


def parse_content(content):
    return parse_ssml(f"<speak>{content}</speak>")


def parse_nested_prosody(attribute, values):
    """Return the innermost of nested `<prosody>` elements that have these values."""
    start_tags = "".join(f'<prosody {attribute}="{value}">' for value in values)
    return parse_content(start_tags + "a" + "</prosody>" * len(values)).prosody_elements[0]


def insert_separators(text, offsets):
    return "|".join(text[start:end] for start, end in zip([0, *offsets], [*offsets, len(text)]))


@pytest.mark.parametrize(
    "text", ["3 < 5 & <b>", "I <speak English", "<speaker>x</speaker>", "</speak>", "<p>a <breakfast/>", ""]
)
def test_text_without_ssml_tags_is_plain(text):
    document = parse_ssml(text)
    assert (document.plain_text, document.tag_offsets, document.has_controls) == (text, [], False)


def test_each_character_maps_to_its_source_range():
    source = (
        '前<?xml version="1.0" encoding="GBK"?>\r\n<speak xml:lang="zh">𠀀&amp;&#22909;<!-- é -->\r\n'
        "<![CDATA[<&amp;]]><break/>a\ud800\n</speak >后"
    )
    document = parse_ssml(source)
    assert document.plain_text == "前𠀀&好\n<&amp;a\ud800\n后"
    assert [source[start:end] for start, end in zip(document.source_starts, document.source_ends)] == [
        *["前", "𠀀", "&amp;", "&#22909;", "\r\n"],
        *"<&amp;a\ud800\n后",
    ]
    assert document.breaks == [(source.index("<break/>"), 0.4)]


CONTENT = st.recursive(
    st.text("a 好𠀀<&>]\n\r\t", max_size=4).map(escape) | st.sampled_from(["<break/>", "&#10;", "<!--é-->"]),
    lambda children: st.builds(
        lambda name, parts: f"<{name}>{''.join(parts)}</{name}>",
        st.sampled_from(["p", "s", "emphasis"]),
        st.lists(children, max_size=4),
    ),
    max_leaves=10,
)


@given(st.lists(CONTENT, max_size=4))
def test_plain_text_and_offsets_match_elementtree(parts):
    def extract_text(content):
        return "".join(ElementTree.fromstring(f"<speak>{content}</speak>").itertext())

    document = parse_content("".join(parts))
    assert document.plain_text == extract_text("".join(parts))
    source_ranges = zip(document.source_starts, document.source_ends)
    assert [extract_text(document.source[start:end]) for start, end in source_ranges] == [
        *document.plain_text
    ]


def test_tags_without_speak_apply_and_other_characters_stay_text():
    source = '3 < 5 & Q&A &nbsp;<break time="1s"/><prosody rate="50%">a &lt; b</prosody>'
    document = parse_ssml(source)
    assert document.plain_text == "3 < 5 & Q&A &nbsp;a < b"
    assert document.breaks == [(source.index("<break"), 1)]
    assert document.prosody_elements[0][:3] == (source.index("<prosody"), source.index("</prosody"), 0.5)


@pytest.mark.parametrize(
    "source",
    [
        '<speak xmlns:mstts="https://www.w3.org/2001/mstts" xmlns:emo="x">a<break xmlns:b="y"/>b</speak>',
        f'<ssml:speak xmlns:ssml="{NAMESPACE}" version="1.1">a<ssml:break/>b</ssml:speak>',
        f'<speak xmlns:s="{NAMESPACE}"><s xml:lang="en">a<s:break/>b</s></speak>',
    ],
)
def test_namespace_declarations_and_prefixes_are_accepted(source):
    document = parse_ssml(source)
    assert (document.plain_text, len(document.breaks)) == ("ab", 1)


@pytest.mark.parametrize(
    "content, expected",
    [
        ("cup<break/>board", "cup|board"),
        ('3<break/>7<mark name="m"/>2', "3|7|2"),
        ('<prosody rate="fast">Run</prosody><prosody rate="slow">now</prosody>', "Run|now"),
        ("<emphasis>Run.</emphasis>Now", "Run.|Now"),
        ("银<emphasis>行</emphasis>卡", "银行卡"),
        ('H<sub alias="two">2</sub>O', "H|2|O"),
    ],
)
def test_token_boundaries(content, expected):
    document = parse_content(content)
    assert insert_separators(document.plain_text, document.token_boundaries) == expected


def test_sentence_and_paragraph_boundaries():
    document = parse_content("a<p><s>b</s><s>c</s></p>d")
    assert (document.sentence_boundaries, document.paragraph_boundaries) == ([1, 2, 3], [1, 3])


def test_substitutions_have_plain_text_ranges():
    document = parse_content(
        '<sub alias="World &amp; Web">WW</sub> <say-as interpret-as="number">12</say-as>'
        '<say-as interpret-as="digits">3</say-as><say-as pinyin="dao3">倒</say-as>'
    )
    assert document.substitutions == [
        (0, 2, "alias", "World & Web"),
        (3, 5, "cardinal", ""),
        (5, 6, "digits", ""),
    ]
    assert document.pinyin_elements == [(6, 7, "dao3")]


@pytest.mark.parametrize(
    "content, expected",
    [
        ("a", False),
        ('<say-as pinyin="dao3">倒</say-as>', False),
        ("<s>a</s>", True),
        ('<mark name="m"/>a', True),
        ("<emphasis>a</emphasis>", True),
        ('<sub alias="b">a</sub>', True),
    ],
)
def test_has_controls_excludes_what_paddlespeech_supports(content, expected):
    assert parse_content(content).has_controls is expected


@pytest.mark.parametrize(
    "attributes, seconds",
    [
        ('time="0.8s"', 0.8),
        ("time=' 250ms'", 0.25),
        ('time=".5s" strength="none"', 0.5),
        ('strength="strong"', 0.7),
    ],
)
def test_break_seconds(attributes, seconds):
    assert parse_content(f"<break {attributes}></break>").breaks[0].seconds == seconds


@pytest.mark.parametrize(
    "values, expected",
    [
        (["70%"], 0.7),
        (["+20%"], 1.2),
        (["-20%"], 0.8),
        (["1.2"], 1.2),
        (["x-slow"], 0.5),
        (["x-slow", "80%"], 0.4),
        (["x-slow", "default"], 1),
        (["x-slow", "fast"], 1.25),
    ],
)
def test_effective_rate(values, expected):
    assert parse_nested_prosody("rate", values).rate == pytest.approx(expected)


@pytest.mark.parametrize(
    "values, expected_semitones",
    [
        (["+2st"], 2),
        (["2st"], 2),
        (["-10%"], 12 * math.log2(0.9)),
        (["100%"], 12),
        (["x-high", "-1st"], 3),
        (["x-high", "low"], -2),
        (["200Hz", "default"], 0),
        (["x-high", "200Hz"], 12),
        (["200Hz", "+2st"], 14),
        (["+12st", "-150Hz"], -12),
    ],
)
def test_effective_pitch(values, expected_semitones):
    pitch = parse_nested_prosody("pitch", values).pitch
    assert pitch.to_semitones(MEAN_HZ) == pytest.approx(expected_semitones)


@pytest.mark.parametrize(
    "values, expected_decibels",
    [
        (["+6dB", "-2.5dB"], 3.5),
        (["+6dB", "soft"], -3),
        (["x-loud", "default"], 0),
        (["loud", "-90%"], -17),
        (["loud", "10"], -20),
        (["silent", "+6dB"], -math.inf),
        (["0"], -math.inf),
    ],
)
def test_effective_volume(values, expected_decibels):
    assert parse_nested_prosody("volume", values).decibels == pytest.approx(expected_decibels)


def test_duration_is_not_inherited():
    inner, outer = parse_content(
        '<prosody duration="3200ms"><emphasis>a</emphasis></prosody>'
    ).prosody_elements
    assert (inner.seconds, outer.seconds) == (None, 3.2)


def test_one_error_lists_every_problem_once():
    with pytest.raises(ValueError) as error:
        parse_content(
            '<voice name="a"><audio src="a.wav"/><audio src="b.wav"/><phoneme ph="a">a</phoneme></voice>'
            '<amazon:effect name="drc"><prosody contour="(0%,+20Hz)" rate="quick">a</prosody></amazon:effect>'
            '<say-as interpret-as="date">a</say-as><mstts:break/>'
        )
    expected = [
        "<voice>",
        "<audio>",
        "<phoneme>",
        "<amazon:effect>",
        "contour",
        "quick",
        "date",
        "<mstts:break>",
    ]
    assert re.findall("|".join(expected), str(error.value)) == expected


@pytest.mark.parametrize(
    "text, message",
    [
        ("<SPEAK>a</SPEAK>", "<SPEAK> must be written <speak>"),
        ("a<Break/>", "<Break> must be written <break>"),
        ('a<break time="1s">b', "mismatched tag"),
        ("<speak><prosody>a</prosody></speak>", "needs an attribute"),
        ("<speak><mark/>a</speak>", "<mark> needs an attribute"),
        ("<speak><speak>a</speak></speak>", "not allowed inside <speak>"),
        ("<speak><say-as pinyin='a1'><break/></say-as></speak>", "not allowed inside <say-as>"),
        ("<speak><say-as pinyin='a1' interpret-as='digits'>1</say-as></speak>", "mutually exclusive"),
        ("<speak><sub alias='a'/></speak>", "must not be empty"),
        ("<speak><break>a</break></speak>", "must be empty"),
        ("<speak>a</speak><break/>", "<break/> is outside <speak>"),
        ("<speak>a", "not well formed"),
        ("<speak>Q&A</speak>", "not well formed: .*Q&A"),
        ("<speak>a<break></speak>", "mismatched tag"),
        ("<speak>a</speak><speak>b</speak>", "not well formed"),
        ('<!DOCTYPE speak [<!ENTITY a "b">]><speak>&a;</speak>', "DTD"),
        ('<speak><break time="3"/></speak>', 'such as "0.8s"'),
        ('<speak><break time="-1s"/></speak>', 'such as "0.8s"'),
        ('<speak><break strength="long"/></speak>', "strength must be one of"),
        ('<speak><emphasis level="x-strong">a</emphasis></speak>', "level must be one of"),
        ('<speak><prosody rate="+2">a</prosody></speak>', "rate must be"),
        ('<speak><prosody pitch="200">a</prosody></speak>', "pitch must be"),
        ('<speak><prosody pitch="-100%">a</prosody></speak>', "pitch must be"),
        ('<speak><prosody pitch="+99999st">a</prosody></speak>', "limit of 24st"),
        ('<speak><prosody volume="101">a</prosody></speak>', "volume must be"),
        ('<speak><prosody volume="+25dB">a</prosody></speak>', "limit of 24dB"),
        ('<speak><break time="10001ms"/></speak>', "limit of 10s"),
        ('<speak><prosody duration="61s">a</prosody></speak>', "limit of 60s"),
        ('<speak><prosody rate="0%">a</prosody></speak>', "effective rate is 0%"),
        ('<speak><prosody rate="40%"><prosody rate="40%">', "effective rate is 16%"),
        ('<speak><prosody pitch="+20st"><prosody pitch="+5st">', "limit of 24st"),
        ("<speak>" + '<prosody rate="medium">' * 17, "limit of 16 elements"),
    ],
    ids=lambda value: value[:40],
)
def test_invalid_ssml_raises_with_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        parse_ssml(text)


@pytest.mark.parametrize(
    "source, plain_text",
    [
        ("Say <emphasis>now</emphasis>", "Say now"),
        ('At <sub alias="three">3</sub><mark name="a"/>', "At 3"),
        ('<say-as interpret-as="digits">12</say-as>', "12"),
        ("<p>H<sub>2</sub>O is <mark>wet</mark></p>", "<p>H<sub>2</sub>O is <mark>wet</mark></p>"),
    ],
)
def test_ssml_elements_apply_without_speak_but_html_stays_text(source, plain_text):
    assert parse_ssml(source).plain_text == plain_text
