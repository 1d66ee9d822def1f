"""What the frontends return under `control`: phone ids that refer to their text by identity only."""

import copy
import gc
import weakref

import numpy as np
import pytest
from synthesis_helpers import count_gap_frames, get_labels

from paddle_predictor.dropin.controllers.text_context import lost_context_guard
import paddle

pytestmark = [pytest.mark.paddlespeech, pytest.mark.xdist_group("texts")]
TEXT = "早安，今天很热。"
SLOW_SSML = f'<speak><prosody rate="50%">{TEXT}</prosody></speak>'
CONTEXT_PRESERVING_COPIES = {
    "astype": lambda ids: ids.astype("int32"),
    "cast": lambda ids: ids.cast("int64"),
    "clone, detach and cpu": lambda ids: ids.clone().detach().cpu(),
    "to": lambda ids: ids.to("cpu"),
}
PLAIN_COPIES = {
    "numpy": lambda ids: paddle.to_tensor(ids.numpy()),
    "np.asarray": lambda ids: paddle.to_tensor(np.asarray(ids)),
    "tolist": lambda ids: paddle.to_tensor(ids.tolist()),
    "paddle.to_tensor": lambda ids: paddle.to_tensor(ids),
    "paddle.cast": lambda ids: paddle.cast(ids, "int32"),
    "addition": lambda ids: ids + 0,
    "slice": lambda ids: ids[None][0],
    "deepcopy": copy.deepcopy,
}


@pytest.fixture(params=["ssml", "Voice.text"])
def make_slow_text(request):
    """A function that returns `TEXT` at half speed for a controller, by each of the two methods."""
    return lambda voice: SLOW_SSML if request.param == "ssml" else voice.text(TEXT, alpha=2)


def count_output_frames(model, calls):
    return sum(len(model.am(ids)) for ids in calls)


def tokenize(model, text):
    return [ids for (ids,) in model.tokenize(text)]


def call_and_describe(function, *args, **kwargs):
    """Return a frontend's result as lists, or the type of its error."""
    try:
        return {name: [ids.tolist() for ids in calls] for name, calls in function(*args, **kwargs).items()}
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("method", CONTEXT_PRESERVING_COPIES)
def test_tensor_methods_preserve_the_text(frontends, method):
    model = frontends.make_controlled_model()
    for text in ("早安，我们走。", f'<speak><break/><prosody rate="50%">{TEXT}</prosody></speak>', TEXT):
        expected = model.synthesize(text)
        model.synthesize("好")
        count_output_frames(model, [CONTEXT_PRESERVING_COPIES[method](ids) for ids in tokenize(model, text)])
        assert model.voice.times == expected


def test_equal_strings_keep_their_own_controls_in_any_order(frontends):
    model = frontends.make_controlled_model()
    first, second = (tokenize(model, model.voice.text("你好", total_frames=frames)) for frames in (100, 400))
    assert [count_output_frames(model, calls) for calls in (second, first, second)] == [400, 100, 400]


def test_ssml_applies_to_every_retry_and_to_many_texts_tokenized_in_advance(frontends):
    model = frontends.make_controlled_model()
    expected = list(range(20, 120))
    texts = [f'<speak><prosody duration="{frames * 12.5}ms">好</prosody></speak>' for frames in expected]
    tokenized = [tokenize(model, text) for text in texts]
    with paddle.no_grad():
        assert [count_output_frames(model, calls) for calls in tokenized] == expected
        assert count_output_frames(model, tokenized[0]) == expected[0]


def test_to_tensor_false_raises_for_a_text_with_controls(frontends, make_slow_text):
    model = frontends.make_controlled_model()
    with pytest.raises(ValueError, match="to_tensor must be True"):
        model.tokenize(make_slow_text(model.voice), to_tensor=False)


def test_to_tensor_false_returns_paddlespeechs_arrays_for_plain_text(frontends):
    expected = frontends.zh.get_input_ids(TEXT, to_tensor=False)["phone_ids"]
    frontends.make_controlled_model(alpha=2)
    (actual,) = frontends.zh.get_input_ids(TEXT, to_tensor=False)["phone_ids"]
    assert type(actual) is np.ndarray and actual.dtype == expected[0].dtype
    np.testing.assert_array_equal([actual], expected)


@pytest.mark.parametrize("method", PLAIN_COPIES)
@pytest.mark.parametrize("keeps_originals", [True, False])
def test_plain_copy_of_ids_with_controls_raises(frontends, make_slow_text, method, keeps_originals):
    model = frontends.make_controlled_model()
    originals = tokenize(model, make_slow_text(model.voice))
    copies = list(map(PLAIN_COPIES[method], originals))
    if not keeps_originals:
        originals.clear()
    for ids in copies * 2:
        with pytest.raises(ValueError, match="a copy without that text's controls"):
            model.am(ids)


def test_plain_copy_of_ids_without_controls_is_a_text_without_words(frontends):
    model = frontends.make_controlled_model(alpha=2)
    expected = model.synthesize("早安")
    model.am(PLAIN_COPIES["numpy"](tokenize(model, "早安")[0]))
    times = model.voice.times
    assert (times.phones, times.words, times.written) == (expected.phones, [], [])


def test_stored_ids_do_not_get_the_controls_of_an_equal_text(frontends):
    model = frontends.make_controlled_model()
    own_tensors = tokenize(model, TEXT)
    stored = list(map(PLAIN_COPIES["numpy"], own_tensors))
    expected = count_output_frames(model, stored)
    slow = tokenize(model, SLOW_SSML)
    assert count_output_frames(model, own_tensors) == expected
    with pytest.raises(ValueError, match="a copy without that text's controls"):
        count_output_frames(model, stored)
    assert count_output_frames(model, slow) == 2 * expected
    del slow
    assert count_output_frames(model, stored) == expected


def test_finished_request_is_freed_without_the_cycle_collector(frontends):
    model = frontends.make_controlled_model(total_frames=100)
    gc.disable()
    try:
        text = model.voice.text(TEXT, pitch_range=0.5)
        calls = tokenize(model, text)
        count_output_frames(model, calls)
        references = [weakref.ref(value) for value in (text, calls[0].context, text._timeline)]
        del text, calls
        # The controller keeps the timestamps of its last text.
        model.synthesize("好")
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()
    assert not lost_context_guard._retained_hashes


def test_frontend_behaves_as_paddlespeechs_after_the_last_undo(frontends):
    text = "<speak><unknown>你好</unknown></speak>"
    first, second = frontends.make_controlled_model(), frontends.make_controlled_model()
    expected = call_and_describe(type(frontends.zh).get_input_ids.__wrapped__, frontends.zh, text)
    stored = PLAIN_COPIES["numpy"](tokenize(first, SLOW_SSML)[0])
    first.voice.undo()
    with pytest.raises(ValueError, match="unknown"):
        frontends.zh.get_input_ids(text)
    second.voice.undo()
    get_input_ids = frontends.zh.get_input_ids
    assert call_and_describe(get_input_ids, text) == expected and expected["phone_ids"]
    assert type(get_input_ids(TEXT)["phone_ids"][0]) is paddle.Tensor
    assert len(frontends.make_controlled_model().am(stored))


@pytest.mark.parametrize("language", ["zh", "en", "mix"])
@pytest.mark.parametrize("merge_sentences", [False, True])
def test_text_without_phones_behaves_as_in_paddlespeech(frontends, language, merge_sentences):
    def tokenize_all():
        get_input_ids = getattr(frontends, language).get_input_ids
        return {
            text: call_and_describe(get_input_ids, text, merge_sentences=merge_sentences)
            for text in ("", " ", "\n", "。", "...", "《》", "😀")
        }

    expected = tokenize_all()
    frontends.make_controlled_model(language)
    assert tokenize_all() == expected


def test_run_frontend_keeps_the_blanks_of_vits_in_ssml(frontends):
    from paddlespeech.t2s.exps import syn_utils

    expected = syn_utils.run_frontend(frontends.zh, "你好再见", add_blank=True)["phone_ids"][0].tolist()
    model = frontends.make_controlled_model("zh", "vits")
    ssml = '<speak>你好<break time="0.5s"/>再见</speak>'
    (ids,) = syn_utils.run_frontend(frontends.zh, ssml, add_blank=True)["phone_ids"]
    assert ids.tolist() == expected and frontends.phones.index("<pad>") in expected
    model.am(ids)
    assert "<pad>" in get_labels(model.voice.times.phones)
    assert count_gap_frames(model.voice.times)[0] == 40
