"""The phones, model calls and source-text alignment that `phonemize` returns."""

import copy
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from offline_frontends import use_offline_g2pw

from paddle_predictor.synthesis.phonemization import get_language, phonemize
from paddle_predictor.text.call_splitting import MAX_CALL_PHONES
from paddle_predictor.text.pause_sites import find_pause_sites, find_token_internal_pauses

pytestmark = [pytest.mark.paddlespeech, pytest.mark.xdist_group("texts")]

CHINESE_FRONTENDS = ["zh", "g2pw"]


class FakeRhythmPredictor:
    """Replaces a downloaded model. Like that model, it keeps only the common Han characters."""

    def _clean_text(self, text):
        return re.sub("[^A-Za-z0-9\u4e00-\u9fa5]", "", text)

    def get_prediction(self, text):
        assert self._clean_text(text)
        return text.replace("我们", "我们%")

    def pinyin_align(self, syllables, text):
        remaining = iter(syllables)
        return ["sp1" if character == "%" else next(remaining) for character in text]


@pytest.fixture(scope="module")
def all_frontends(frontends):
    """The frontends by name. `zh` uses pypinyin, and `g2pw` runs the default branch without its network."""
    from paddlespeech.t2s.frontend import zh_frontend
    from paddlespeech.t2s.frontend.canton_frontend import CantonFrontend

    with pytest.MonkeyPatch.context() as patch, use_offline_g2pw():
        patch.setattr(zh_frontend.Frontend, "_init_pypinyin", lambda frontend: None)
        g2pw = zh_frontend.Frontend("g2pW", frontends.phones_dict, frontends.tones_dict)
    rhythm = copy.copy(g2pw)
    rhythm.use_rhy, rhythm.rhy_predictor = True, FakeRhythmPredictor()
    canton = CantonFrontend(None)
    canton_phones = dict.fromkeys(["sp", *canton.get_phonemes("今天我们三七二")[0]])
    canton.vocab_phones = {phone: index for index, phone in enumerate(canton_phones)}
    return {
        "zh": frontends.zh,
        "en": frontends.en,
        "mix": frontends.mix,
        "g2pw": g2pw,
        "rhythm": rhythm,
        "canton": canton,
    }


def get_phones(frontend, phone_ids):
    phones = list(getattr(frontend, "zh_frontend", frontend).vocab_phones)
    return " ".join(phones[phone_id] for phone_id in phone_ids)


def get_calls(tokenized):
    return [tokenized.phone_ids[start:stop].tolist() for start, stop in pairwise(tokenized.call_bounds)]


def get_written_phones(frontend, text, **options):
    """Return each `written` span's source text and phones."""
    tokenized = phonemize(frontend, text, **options)
    return [
        (text[start:end], get_phones(frontend, tokenized.phone_ids[tokenized.written_indices == index]))
        for index, (start, end) in enumerate(tokenized.written_spans)
    ]


def get_written_labels(frontend, text, **options):
    return [label for label, _ in get_written_phones(frontend, text, **options)]


@pytest.mark.parametrize(
    "name, text, options, expected",
    [
        (
            "zh",
            "我有3个，小院儿。",
            {},
            {"我有": "uo2 iou3", "三个": "s an1 g e5", "小院儿": "x iao3 van4 er2"},
        ),
        ("zh", "不，再见。", {}, {"不": "b u4", "再见": "z ai4 j ian4"}),
        ("zh", "今天，再见。", {"get_tone_ids": True}, {"今天": "j in t ian", "再见": "z ai j ian"}),
        ("zh", "今天，再见。", {"add_blank": True}, {"今天": "j in1 t ian1", "再见": "z ai4 j ian4"}),
        ("zh", "今天，再见。", {"robot": True}, {"今天": "j in1 t ian1", "再见": "z ai1 j ian1"}),
        ("en", "Need it, 2.", {}, {"need": "N IY1 D", "it": "IH1 T", "two": "T UW1"}),
        ("mix", "今天 need，再见。", {}, {"今天": "j in1 t ian1", "need": "N IY1 D", "再见": "z ai4 j ian4"}),
        (
            "zh",
            "<speak>今天<say-as pinyin='dao3'>倒</say-as></speak>",
            {},
            {"今天": "j in1 t ian1", "倒": "d ao3"},
        ),
    ],
)
@pytest.mark.parametrize("merge_sentences", [False, True])
def test_each_word_has_its_phones(all_frontends, name, text, options, expected, merge_sentences):
    frontend = all_frontends[name]
    tokenized = phonemize(frontend, text, merge_sentences=merge_sentences, **options)
    assert [
        (word, get_phones(frontend, tokenized.phone_ids[tokenized.word_indices == index]))
        for index, word in enumerate(tokenized.words)
    ] == list(expected.items())


@pytest.mark.parametrize(
    "text, expected",
    [
        (
            "门票25元，打8折。",
            {"门票": "m en2 p iao4", "25元": "er4 sh iii2 u3 van2", "打": "d a3", "8折": "b a1 zh e2"},
        ),
        ("“這個”（5%）", {"這個": "zh e4 g e5", "5%": "b ai3 f en1 zh iii1 u3"}),
        ("1，2、是10000万", {"1": "i1", "2": "er4", "是": "sh iii4", "10000万": "i1 uan4 uan4"}),
        (
            "在2021/03/05见",
            {"在": "z ai4", "2021/03/05": "er4 l ing2 er4 i4 n ian2 s an1 ve4 u3 r iii4", "见": "j ian4"},
        ),
        ("<speak>再<prosody rate='50%'>见</prosody></speak>", {"再": "z ai4", "见": "j ian4"}),
        ("3,256万", {"3,256万": "s an1 q ian1 er4 b ai3 u3 sh iii2 l iou4 uan4"}),
        ("4,000", {"4,000": "s ii4 q ian1"}),
        ("-4,000", {"-4,000": "f u4 s ii4 q ian1"}),
        ("是26<break/>摄氏度。", {"是": "sh iii4", "26": "er4 sh iii2 l iou4", "摄氏度": "d u4"}),
        (
            "40%<break/>分6期",
            {"40%": "b ai3 f en1 zh iii1 s ii4 sh iii2", "分": "f en1", "6期": "l iou4 q i1"},
        ),
        ("300<break/>元", {"300": "s an1 b ai3", "元": "van2"}),
        (
            "3摄氏度中午12摄氏度",
            {"3摄氏度": "s an1 d u4", "中午": "zh ong1 u3", "12摄氏度": "sh iii2 er4 d u4"},
        ),
        ("好了...我们走。", {"好": "h ao3", "了": "l e5", "我们": "uo3 m en5", "走": "z ou3"}),
        ("「你好」「再见」是。", {"你好": "n i2 h ao3", "再见": "z ai4 j ian4", "是": "sh iii4"}),
        ("「湖泊」。", {"湖泊": "h u2 p o1"}),
        ("得分90\n2号", {"得分": "d e2 f en1", "90": "j iou3 sh iii2", "2号": "er4 h ao4"}),
        ("张三）2024年", {"张": "zh ang1", "三": "s an1", "2024年": "er4 l ing2 er4 s ii4 n ian2"}),
        ("好....", {"好": "h ao3"}),
        ("好\ud800走", {"好": "h ao3", "走": "z ou3"}),
    ],
)
@pytest.mark.parametrize("name", CHINESE_FRONTENDS)
def test_chinese_written_spans_have_their_phones(all_frontends, name, text, expected):
    assert get_written_phones(all_frontends[name], text) == list(expected.items())


@pytest.mark.parametrize(
    "name, text, expected",
    [
        (
            "en",
            "“NEED” $2 1 café",
            {"NEED": "N IY1 D", "$2": "T UW1 D AA1 L ER0 Z", "1": "W AH1 N", "café": "K AH0 F EY1"},
        ),
        ("en", "<speak>I&apos;m &amp; 2nd</speak>", {"I&apos;m": "AY1 M", "2nd": "S EH1 K AH0 N D"}),
        ("en", "the U.K. too", {"the": "DH AH0", "U.K": "Y UW1 K EY1", "too": "T UW1"}),
        ("en", "knew—too--late", {"knew": "N UW1", "too": "T UW1", "late": "L EY1 T"}),
        ("en", "cup<break/>board", {"cup": "K AH1 P", "board": "B AO1 R D"}),
        (
            "en",
            '<prosody rate="slow">Run.</prosody><prosody rate="fast">Now</prosody>',
            {"Run": "R AH1 N", "Now": "N AW1"},
        ),
        ("en", "<speak><emphasis>Ann</emphasis>'s cup</speak>", {"Ann": "AE1 N Z", "cup": "K AH1 P"}),
        ("mix", "若3<5，Go 2", {"若": "r uo4", "3<5": "s an1 sh iii2 u3", "Go": "G OW1", "2": "T UW1"}),
        (
            "mix",
            "Go<speak>在<say-as pinyin='dao3 le5'>倒了</say-as>2</speak>",
            {"Go": "G OW1", "在": "z ai4", "倒了": "d ao3 l e5", "2": "er4"},
        ),
        ("rhythm", "我们走，二〇三。”", {"我们": "uo3 m en5", "走": "z ou3", "二": "er4", "三": "s an1"}),
    ],
)
def test_other_written_spans_have_their_phones(all_frontends, name, text, expected):
    assert get_written_phones(all_frontends[name], text) == list(expected.items())


def test_cantonese_has_one_span_for_each_clause(all_frontends):
    assert get_written_labels(all_frontends["canton"], "“今天，我们3。”") == ["今天", "我们3"]


def test_clause_with_uncertain_alignment_is_one_span(all_frontends):
    # Without final punctuation, g2pW assigns to the periods the syllables of later characters.
    assert get_written_labels(all_frontends["g2pw"], "今天，一...二三五个") == ["今天", "一...二三五个"]


@pytest.mark.parametrize("name", ["zh", "g2pw", "en", "mix", "canton"])
@pytest.mark.parametrize("separator", ["<break/>", " <break/> "])
def test_break_separates_numbers(all_frontends, name, separator):
    frontend = all_frontends[name]
    expected = [get_written_phones(frontend, digit)[0] for digit in "372"]
    assert get_written_phones(frontend, separator.join("372")) == expected


def make_say_as(kind, content):
    return f'<say-as interpret-as="{kind}">{content}</say-as>'


@pytest.mark.parametrize(
    "name, markup, expected",
    [
        ("en", "2,300", "two thousand three hundred"),
        ("en", "1,256.05", "one thousand two hundred fifty six point zero five"),
        ("en", "$12,000,015.50", "twelve million fifteen dollars fifty cents"),
        ("en", "£5,000", "five thousand pounds"),
        ("en", "1,000th", "one thousandth"),
        ("en", "7" * 37, " ".join(["seven"] * 37)),
        ("en", '<sub alias="one, 2">x</sub>', "one two"),
        ("en", make_say_as("cardinal", "-1984"), "minus one thousand nine hundred eighty four"),
        ("en", make_say_as("digits", "1905"), "one nine zero five"),
        ("en", make_say_as("characters", "Ab-1"), "ay b dash one"),
        ("zh", '<sub alias="世界卫生组织">WHO</sub>', "世界卫生组织"),
        ("zh", make_say_as("cardinal", "2021.15"), "二千零二十一点一五"),
        ("zh", make_say_as("digits", "21"), "二幺"),
        ("zh", make_say_as("characters", "B好2"), "比好二"),
        ("mix", make_say_as("characters", "B2"), "b two"),
        ("mix", make_say_as("digits", "25"), "二五"),
        ("canton", make_say_as("digits", "37"), "三七"),
    ],
)
def test_verbalized_text_is_one_span(all_frontends, name, markup, expected):
    frontend = all_frontends[name]
    tokenized = phonemize(frontend, f"<speak>{markup}</speak>")
    assert "".join(tokenized.words) == expected.replace(" ", "")
    assert get_written_labels(frontend, f"<speak>{markup}</speak>") == [re.sub("<.*?>", "", markup)]


def test_mixed_frontend_verbalizes_in_the_language_of_the_preceding_text(frontends):
    number = make_say_as("digits", "25")
    assert (
        "".join(phonemize(frontends.mix, f"<speak>是{number}Go {number}</speak>").words) == "是二五gotwofive"
    )


# Each item is a list of pairs of a text that no span may divide, and its phones without tones.
CHINESE_WORDS = [
    [("今", "j in"), ("天", "t ian")],
    [("我", "uo"), ("们", "m en")],
    [("這", "zh e"), ("裡", "l i")],
    [("看", "k an"), ("一", "i"), ("看", "k an")],
    [("是", "sh iii"), ("25", "er sh iii u"), ("元", "van")],
    [("是", "sh iii"), ("2021", "er l ing er i"), ("年", "n ian")],
    [("是", "sh iii"), ("40%", "b ai f en zh iii s ii sh iii"), ("分", "f en")],
    [("是", "sh iii"), ("3", "s an"), ("摄氏度", "d u")],
    [("是", "sh iii"), ("3/4", "s ii f en zh iii s an"), ("杯", "b ei")],
    [("是", "sh iii"), ("12:30", "sh iii er d ian b an"), ("走", "z ou")],
    [("是", "sh iii"), ("3,000", "s an q ian"), ("万", "uan")],
    [("是", "sh iii"), ("②", "er")],
]
ENGLISH_WORDS = [
    [(" ", ""), (text, phones), (" ", "")]
    for text, phones in {
        "THE": "DH AH",
        "café": "K AH F EY",
        "don't": "D OW N T",
        "e.g.": "F AO R IH G Z AE M P AH L",
        "U.K": "Y UW K EY",
        "Mrs": "M IH S IH Z",
    }.items()
] + [
    [(" ", ""), ("Go", "G OW"), (" ", ""), (text, phones), (" ", "")]
    for text, phones in {
        "$2.10": "T UW D AA L ER Z T EH N S EH N T S",
        "2nd": "S EH K AH N D",
        "2,000": "T UW TH AW Z AH N D",
    }.items()
]
PUNCTUATION = [*"，。？！、；：,.?!;…—“”‘’（）《》「」·<& ", "...", "，\n"]
WORDS = {
    "zh": CHINESE_WORDS,
    "g2pw": CHINESE_WORDS,
    "en": ENGLISH_WORDS,
    "mix": CHINESE_WORDS + ENGLISH_WORDS,
}


@pytest.mark.parametrize("name", WORDS)
@given(data=st.data())
def test_written_spans_partition_the_words_and_have_their_phones(all_frontends, name, data):
    frontend = all_frontends[name]
    items = st.sampled_from(WORDS[name]) | st.sampled_from(PUNCTUATION).map(lambda text: [(text, "")])
    atoms = [atom for item in data.draw(st.lists(items, min_size=1, max_size=9)) for atom in item]
    text = "".join(atom_text for atom_text, _ in atoms) + "。"
    offsets = np.cumsum([0, *(len(atom_text) for atom_text, _ in atoms)]).tolist()

    tokenized = phonemize(frontend, text)
    previous_stop = 0
    for index, (start, end) in enumerate(tokenized.written_spans):
        first, stop = offsets.index(start), offsets.index(end)
        assert first >= previous_stop and not any(phones for _, phones in atoms[previous_stop:first])
        actual = get_phones(frontend, tokenized.phone_ids[tokenized.written_indices == index])
        assert (
            re.sub(r"\d", "", actual).split() == " ".join(phones for _, phones in atoms[first:stop]).split()
        )
        previous_stop = stop
    assert not any(phones for _, phones in atoms[previous_stop:])


PLAIN_TEXT_PARTS = [
    *["今天", "我们", "一", "不", "年", "小院儿", "摄氏度", "３", "5kg", "Go ", " café ", "Mrs. ", " e.g. "],
    *["7", "1.5", "50%", "-3°C", "12:30", "010-12345678", " $5.50 ", *"，。？！、；：.?!;…“”’（）· \n"],
]


@pytest.mark.parametrize(
    "name, options",
    [
        *((name, {}) for name in ["zh", "g2pw", "en", "mix", "canton"]),
        ("zh", {"add_blank": True}),
        ("zh", {"get_tone_ids": True, "robot": True}),
        ("mix", {"add_sp": False}),
    ],
)
@settings(max_examples=30)
@given(parts=st.lists(st.sampled_from(PLAIN_TEXT_PARTS), max_size=6), merge_sentences=st.booleans())
def test_plain_text_has_the_same_calls_as_in_paddlespeech(
    all_frontends, name, options, parts, merge_sentences
):
    frontend, text = all_frontends[name], "".join(["是a", *parts])
    try:
        expected = frontend.get_input_ids(text, merge_sentences=merge_sentences, **options)
    except IndexError:  # PaddleSpeech's tone sandhi fails on some runs of punctuation
        assume(False)
    tokenized = phonemize(frontend, text, merge_sentences=merge_sentences, **options)
    assert get_calls(tokenized) == [call.tolist() for call in expected["phone_ids"]]
    if "tone_ids" in expected:
        assert tokenized.tone_ids.tolist() == [
            tone for call in expected["tone_ids"] for tone in call.tolist()
        ]


def test_rhythm_frontend_has_the_same_calls_as_in_paddlespeech(all_frontends):
    frontend, text = all_frontends["rhythm"], "我们走，再见。”"
    tokenized = phonemize(frontend, text)
    expected = frontend.get_input_ids(text, merge_sentences=False)["phone_ids"]
    assert get_calls(tokenized) == [call.tolist() for call in expected]
    assert tokenized.pause_phones[0] == "sp3"


@pytest.mark.parametrize("merge_sentences", [False, True])
def test_pinyin_has_the_same_calls_as_in_paddlespeech(frontends, merge_sentences):
    text = "<speak>今天，<say-as pinyin='dao3 le5'>倒了</say-as>再见。</speak>"
    options = {"merge_sentences": merge_sentences, "add_blank": True}
    expected = frontends.zh.get_input_ids_ssml(text, **options)["phone_ids"]
    assert get_calls(phonemize(frontends.zh, text, **options)) == [call.tolist() for call in expected]


def test_pinyin_works_on_a_frontend_without_a_lexicon(frontends):
    frontend = copy.copy(frontends.zh)
    del frontend.pinyin2phone
    text = "<speak><say-as pinyin='dao3'>倒</say-as></speak>"
    assert get_written_phones(frontend, text) == [("倒", "d ao3")]


SENTENCE = "The tide was low and the gulls were walking about on the mud near Mrs. Alder."


def test_long_call_is_split_at_sentence_ends(frontends):
    expected = frontends.en.get_input_ids(SENTENCE)["phone_ids"][0].tolist()
    assert get_calls(phonemize(frontends.en, " ".join([SENTENCE] * 2))) == [expected * 2]
    assert get_calls(phonemize(frontends.en, " ".join([SENTENCE] * 12))) == [expected] * 12
    assert phonemize(frontends.en, " ".join([SENTENCE] * 12), merge_sentences=True).call_count == 1


@pytest.mark.parametrize("name, word", [("en", "walking "), ("zh", "今天我们"), ("mix", "再见我们")])
def test_text_without_punctuation_is_split_between_words(all_frontends, name, word):
    frontend, text = all_frontends[name], word * 130
    tokenized = phonemize(frontend, text)
    assert tokenized.phone_ids.tolist() == frontend.get_input_ids(text)["phone_ids"][0].tolist()
    assert min(np.diff(tokenized.call_bounds)) > MAX_CALL_PHONES / 2
    assert max(np.diff(tokenized.call_bounds)) <= MAX_CALL_PHONES
    for bound in tokenized.call_bounds[1:-1]:
        assert tokenized.word_indices[bound - 1] < tokenized.word_indices[bound]


def test_each_part_of_a_split_call_starts_with_a_blank(frontends):
    tokenized = phonemize(frontends.zh, "今天我们" * 30, add_blank=True)
    assert tokenized.call_count == 2
    for start, stop in pairwise(tokenized.call_bounds):
        text = "".join(tokenized.words[index] for index in np.unique(tokenized.word_indices[start:stop])[1:])
        expected = frontends.zh.get_input_ids(text, add_blank=True)["phone_ids"][0].tolist()
        assert tokenized.phone_ids[start:stop].tolist() == expected


@pytest.mark.parametrize(
    "name, text, call_count",
    [("en", f"{SENTENCE}\n" * 80, 80), ("en", "\n  The tide\n  was low\n", 1), ("zh", "第1\n2个", 1)],
    ids=["sentences", "wrapped", "number"],
)
def test_newlines_in_ssml_produce_the_phones_of_plain_text(all_frontends, name, text, call_count):
    frontend = all_frontends[name]
    tokenized = phonemize(frontend, f"<speak>{text}</speak>")
    assert tokenized.phone_ids.tolist() == phonemize(frontend, text).phone_ids.tolist()
    assert tokenized.call_count == call_count


def test_sentence_elements_are_model_calls(frontends):
    assert phonemize(frontends.en, "<speak><p><s>Go</s><s>on</s></p>now</speak>").call_count == 3


@pytest.mark.parametrize("name", ["zh", "en", "mix", "canton"])
@pytest.mark.parametrize("text", ["", " \n", "（）"])
@pytest.mark.parametrize("merge_sentences", [False, True])
def test_text_without_phones_has_no_calls(all_frontends, name, text, merge_sentences):
    assert get_language(all_frontends[name]) == name
    assert phonemize(all_frontends[name], text, merge_sentences=merge_sentences).call_count == 0


def test_concurrent_calls_are_independent_and_leave_the_frontend_unchanged(frontends):
    instances = [
        frontends.mix,
        frontends.zh,
        frontends.en,
        frontends.en.backend,
        frontends.zh.text_normalizer,
    ]
    attributes = [dict(vars(instance)) for instance in instances]
    texts = [f"门票{number}元，we need {number} cups。" for number in range(1000, 9000, 200)]
    expected = [get_written_phones(frontends.mix, text) for text in texts]
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(lambda text: get_written_phones(frontends.mix, text), texts)) == expected
    for instance, original in zip(instances, attributes):
        assert vars(instance).keys() == original.keys()
        assert all(value is original[name] for name, value in vars(instance).items())


@pytest.mark.parametrize(
    "name, text, options, error, message",
    [
        ("en", "<speak><say-as pinyin='a1'>a</say-as></speak>", {}, ValueError, "needs the Chinese"),
        ("en", f"<speak>{make_say_as('characters', 'a§')}</speak>", {}, ValueError, "cannot spell '§'"),
        ("zh", "好", {"add_blank": True, "get_tone_ids": True}, ValueError, "cannot be combined"),
        ("mix", "好", {"robot": True}, TypeError, "no option 'robot'"),
        ("en", b"a", {}, TypeError, "text must be a str, got bytes"),
        ("unknown", "a", {}, TypeError, "frontend must be one of .* got NoneType"),
    ],
)
def test_invalid_input_raises(all_frontends, name, text, options, error, message):
    with pytest.raises(error, match=message):
        phonemize(all_frontends.get(name), text, **options)


def test_pause_sites_exclude_punctuation_inside_tokens(frontends):
    text = "\n\nPart Two\n\nMrs. Alder paid 2,300 at 3:30—in (the) U.K. shop.\n\n"
    sites, _ = find_pause_sites(phonemize(frontends.en, text), [".", ",", ":", ")"])
    assert [
        (site.offset, site.punctuation, site.is_pause, site.is_paragraph_boundary, site.stop - site.start)
        for site in sites
    ] == [
        (text.index("\n\nMrs"), "", False, True, 0),
        (text.index("—"), "—", True, False, 0),
        (text.index(")"), ")", False, False, 0),
        (text.rindex("."), ".", True, False, 1),
    ]


def test_token_internal_pauses_are_those_in_abbreviations_and_numbers(frontends):
    tokenized = phonemize(frontends.en, "Mrs. Alder, in the U.K., paid $4.50. Go - now.")
    indices = find_token_internal_pauses(tokenized, frontends.phones)
    preceding_words = [tokenized.words[tokenized.word_indices[index - 1]] for index in indices]
    assert preceding_words == ["mrs", "u", "dollars"]
