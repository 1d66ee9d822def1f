"""Tests of the controls, words, pauses and boundary labels of `predict`."""

import json

import numpy as np
import pytest
from helpers import assert_allclose
from training.synthetic_corpus import generate_utterance, write_durations_file
from training.training_helpers import get_cli_error, get_column, run_cli, run_cli_json

import paddle_predictor as pp

pytestmark = pytest.mark.xdist_group("training")


@pytest.fixture
def predict_durations(mandarin_model_directory):
    """A function that returns the frames that the Mandarin model predicts for one line."""

    def predict_line(line, **options):
        (prediction,) = pp.predict(mandarin_model_directory, line, **options)
        return get_column(prediction.phones, "frames")

    return predict_line


@pytest.fixture
def predict_phones(model_directory, capsys):
    """A function that runs the `predict` command for the speaker `low` and returns the phones."""

    def run_predict(*arguments):
        return run_cli_json(capsys, "predict", model_directory, "--speaker=low", *arguments)["phones"]

    return run_predict


def test_json_output_has_documented_keys_and_contiguous_timestamps(model_directory, capsys):
    record = run_cli_json(capsys, "predict", model_directory, "hi|low|a1 s o1")
    assert list(record) == ["name", "speaker", "phones"]
    phones = record["phones"]
    assert list(phones[0]) == ["phone", "frames", "start", "end", "pitch_hz", "energy"]
    assert_allclose(get_column(phones, "end"), np.cumsum(get_column(phones, "frames")) / 100, 1e-12)
    assert get_column(phones, "start") == [0, *get_column(phones, "end")[:-1]]


def test_per_phone_controls_apply_to_their_phone(predict_phones):
    first, second = predict_phones("a1 o2")
    shifted, lengthened = predict_phones("a1 o2", "--alpha=1,2", "--pitch-shift=12,0", "--energy-scale=2")
    assert (shifted["frames"], lengthened["frames"]) == (first["frames"], 2 * second["frames"])
    assert_allclose(
        [shifted["pitch_hz"], lengthened["pitch_hz"]], [2 * first["pitch_hz"], second["pitch_hz"]]
    )
    assert_allclose(lengthened["energy"], 2 * second["energy"])
    assert get_column(predict_phones("a1 o2", "--exact-frames=-1,2"), "frames") == [first["frames"], 2]


def test_explicit_durations_and_pitch_replace_predictions(predict_phones):
    phones = predict_phones("a1 s", "--durations=3,4", "--pitch-hz=0")
    assert get_column(phones, "frames") == [3, 4]
    assert get_column(phones, "pitch_hz") == [0, 0]


def test_batching_preserves_line_order_and_results(model_directory, predict_phones, tmp_path, capsys):
    lines = []
    for index in range(600):  # More than one chunk.
        phones, _ = generate_utterance(np.random.default_rng(index), index % 40 + 1)
        lines.append(" ".join(phones))
    (tmp_path / "input.txt").write_text("\r\n\r\n".join(lines), "utf-16")
    flags = ["--input", tmp_path / "input.txt", "--speaker=low", "--total-frames=500", "--format=json"]
    output = run_cli(capsys, "predict", model_directory, *flags)
    results = [json.loads(line)["phones"] for line in output.out.splitlines()]
    assert [" ".join(get_column(phones, "phone")) for phones in results] == lines
    assert {sum(get_column(phones, "frames")) for phones in results} == {500}
    assert_allclose(get_column(results[522], "energy"), get_column(predict_phones(lines[522]), "energy"))


def test_word_timestamps_span_their_phones(mandarin_model_directory, capsys):
    line = "sil 你好[n i3 #1 h ao3] sp [ n i3 ] a[ao3]"
    durations_flag = "--durations=10,1,2,0,3,4,20,5,6,7"
    record = run_cli_json(capsys, "predict", mandarin_model_directory, line, durations_flag)
    assert record["words"] == [
        {"word": "你好", "frames": 10, "start": 0.1, "end": 0.2},
        {"word": "n i3", "frames": 11, "start": 0.4, "end": 0.51},
        {"word": "a", "frames": 7, "start": 0.51, "end": 0.58},
    ]
    assert get_column(record["phones"], "word_index") == [None, 0, 0, 0, 0, 0, None, 1, 1, 2]


def test_word_brackets_do_not_affect_durations(predict_durations):
    assert predict_durations("ni[n i3] sp ni[n i3]") == predict_durations("n i3 sp n i3")


def test_phone_labels_may_contain_brackets(mandarin_model_directory):
    (prediction,) = pp.predict(mandarin_model_directory, "[SIL] a[ a] x[a[ n a]]")
    assert get_column(prediction.phones, "phone") == ["sil", "a[", "a]", "a[", "n", "a]"]
    assert get_column(prediction.phones, "word") == [None, None, None, "x", "x", "x"]


def test_pause_labels_and_single_speaker_name_are_canonicalized(mandarin_model_directory):
    (prediction,) = pp.predict(mandarin_model_directory, "u|anyone|pau n <p:> h breath i3 silE")
    assert get_column(prediction.phones, "phone") == ["sil", "n", "sp", "h", "sp", "i3", "sil"]
    assert prediction.speaker == "me"


def test_pause_and_total_seconds_are_both_exact(mandarin_model_directory, capsys):
    flags = ["--pause=sp=0.3", "--pause=sil=0", "--alpha=3", "--total-seconds=1.5"]
    record = run_cli_json(capsys, "predict", mandarin_model_directory, "sil n sp h pau i3", *flags)
    durations = get_column(record["phones"], "frames")
    assert durations[::2] == [0, 30, 30]
    assert sum(durations) == 150


def test_pause_accepts_an_alternative_label(predict_durations):
    assert predict_durations("pau n sp h", pause={"pau": 0.07})[::2] == [7, 7]


def test_exact_frames_overrides_pause(predict_durations):
    assert predict_durations("sp n sp", pause={"sp": 0.07}, exact_frames=[2, 1, -1]) == [2, 1, 7]


@pytest.mark.parametrize("controls", [{}, {"alpha": 2}, {"min_frames": 3}, {"total_frames": 90}])
def test_boundary_labels_have_zero_frames(predict_durations, controls):
    durations = predict_durations("n #1 h #2 i3 #3", **controls)
    assert durations[1::2] == [0, 0, 0]
    assert min(durations[::2]) > 0


def test_boundary_label_duration_can_be_set_explicitly(predict_durations):
    assert predict_durations("n #1 #2", pause={"#1": 0.2})[1:] == [20, 0]
    assert predict_durations("n #1 #2", durations=[0, 5, 0]) == [1, 5, 0]


def test_model_without_frame_rate_has_no_timestamps_and_rejects_seconds(tmp_path):
    model = pp.fit(write_durations_file(tmp_path / "durations.txt", 1), tmp_path / "model", epochs=1)
    (prediction,) = pp.predict(model, "w[s]", durations=2)
    assert prediction.words == [{"word": "w", "frames": 2, "start": None, "end": None}]
    with pytest.raises(ValueError, match="sample_rate=None and hop_length=None"):
        pp.predict(model, "s", total_seconds=1)
    with pytest.raises(ValueError, match="sample_rate=None and hop_length=None"):
        pp.write_textgrid(prediction, tmp_path / "output.TextGrid")


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["a1 ZZ A1"], "unknown phone 'ZZ', 'A1'"),
        (["u|nobody|a1"], "speaker must be one of high, low"),
        (["u|low|extra|a1"], "got 4 fields"),
        (["u|low|"], "expected 1 to 20,000 phones, got 0"),
        ([""], "no phones"),
        (["a1 s", "--alpha=1,2,3"], "alpha must have one value per phone (2), got 3"),
        (["a1", "--alpha=0"], "alpha must be"),
        (["a1 s", "--total-frames=5,6"], "total_frames must be one number"),
        (["a1", "--temperature=1"], "temperature requires"),
        (["a1", "--plot=p.bmp"], "must end in .png"),
        (["a1", "--pause=zz=1"], "unknown phone 'zz'"),
        (["a1", "--pause=pau=1"], "unknown phone 'sp'"),
        (["a1", "--total-seconds=0.001"], "must round to at least 1 frame"),
        (["a1", "--total-seconds=nan"], "total_seconds must be"),
        (["a1", "--total-seconds=1", "--total-frames=9"], "mutually exclusive"),
        (["w[a1 v[s]]"], "opens a nested word"),
        (["w[a1 s"], "unmatched ["),
        (["a1 s]"], "unmatched ]"),
        (["a1 w[]"], "closes an empty word"),
        ([], "either PHONES or --input, got neither"),
    ],
)
def test_invalid_arguments_produce_one_line_error(model_directory, capsys, arguments, message):
    assert message in get_cli_error(capsys, "predict", model_directory, "--speaker=low", *arguments)
