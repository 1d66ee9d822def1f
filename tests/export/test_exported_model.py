"""Tests of the input validation, defaults and thread safety of `ExportedModel`."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from export.runtimes import assert_outputs_match, run_dygraph, with_and_without_onnx
from helpers import ADAPTOR_VARIANTS, ROOT, make_batch, make_small_adaptor, run_python

import paddle_predictor as pp
from paddle_predictor.config.units import MAX_GRAPH_FRAMES
import paddle

pytestmark = pytest.mark.xdist_group("exported model")

XS = make_batch([4], 8)[0]
DURATIONS = np.array([[30, 5, 30, 0]])


class ExportedAdaptor:
    """An adaptor with pitch statistics for two speakers, and the `ExportedModel` of its export."""

    def __init__(self, directory, controls, **config):
        paddle.seed(0)
        self.adaptor = make_small_adaptor(**config)
        self.adaptor.set_statistics(pitch=[[5.0, 5.4], [0.2, 0.3]])
        pp.export_adaptor(directory, self.adaptor, controls=controls)
        self.model = pp.ExportedModel(directory)

    def assert_matches_dygraph(self, inputs):
        assert_outputs_match(self.model(**inputs).values(), run_dygraph(self.adaptor.inference, inputs))

    def assert_raises_dygraph_error(self, inputs):
        with pytest.raises((ValueError, TypeError)) as expected:
            run_dygraph(self.adaptor.inference, inputs)
        with pytest.raises(expected.type, match=re.escape(str(expected.value))):
            self.model(**inputs)

    def assert_exceeds_frame_limit(self, inputs, message="more than 65,000 frames"):
        """Assert that the error names the limit, and that the graph ran at most once and made no frames."""
        session, frame_outputs = self.model._session, []

        def run_and_record(arrays):
            outputs = session(arrays)
            frame_outputs.append(outputs[self.model.outputs.index("frames")])
            return outputs

        with (
            mock.patch.object(self.model, "_session", run_and_record),
            pytest.raises(ValueError, match=message),
        ):
            self.model(**inputs)
        assert len(frame_outputs) <= 1
        assert not any(frames.size for frames in frame_outputs)


@pytest.fixture(scope="module")
def teacher_forced(tmp_path_factory):
    """An export that takes durations and pitch as inputs."""
    controls = ["durations", "exact_frames", "min_frames", "total_frames", "pitch_hz", "pitch_range"]
    return ExportedAdaptor(tmp_path_factory.mktemp("teacher_forced"), controls, max_frames=100_000)


@pytest.fixture(scope="module")
def predicting(tmp_path_factory):
    """An export that predicts its durations."""
    return ExportedAdaptor(tmp_path_factory.mktemp("predicting"), ["min_frames", "total_frames"])


@pytest.fixture(scope="module")
def frame_level(tmp_path_factory):
    """An export that takes durations, and one energy value per frame."""
    directory = tmp_path_factory.mktemp("frame_level")
    return ExportedAdaptor(directory, ["durations", "energy"], **ADAPTOR_VARIANTS["paper"])


def make_inputs(**overrides):
    """Return inputs for `teacher_forced`, which are valid unless `overrides` are not."""
    pitch_hz = np.full((1, 4), 200, "float32")
    return {"xs": XS, "durations": DURATIONS, "pitch_hz": pitch_hz, "speaker": 0, **overrides}


@pytest.mark.parametrize(
    "overrides",
    [
        {"alpha": 0},
        {"alpha": -1},
        {"alpha": np.nan},
        {"alpha": "fast"},
        {"alpha": [1, 2, 1, 2]},
        {"total_frames": -5},
        {"total_frames": [[1, 2, 3, 4]]},
        {"total_frames": 2},
        {"total_frames": 41, "min_frames": [[0, 40, 0, 0]]},
        {"total_frames": 9, "exact_frames": 2},
        {"total_frames": 9, "durations": DURATIONS * 0},
        {"min_frames": 0.5},
        {"exact_frames": -2},
        {"pitch_range": -1},
        {"speaker": -1},
        {"durations": -DURATIONS},
        {"durations": DURATIONS[:, :3]},
        {"x_masks": np.zeros((1, 3), bool)},
    ],
    ids=str,
)
def test_invalid_input_raises_the_same_error_as_dygraph(teacher_forced, overrides):
    teacher_forced.assert_raises_dygraph_error(make_inputs(**overrides))


@pytest.mark.parametrize(
    "overrides, message",
    [
        ({"xs": XS * np.nan}, "xs must be finite, got nan"),
        ({"xs": XS[:, :0]}, "at least one token"),
        ({"xs": XS[:, :, :7]}, "xs must have shape"),
        ({"speaker": 2}, r"speaker must be an integer id in \[0, 2\)"),
        ({"speaker": 0.5}, "speaker must be an integer"),
        ({"durations": DURATIONS + 0.4}, "durations must be an integer"),
        ({"pitch_hz": np.zeros((1, 4))}, "pitch_hz must be finite and above 0"),
        ({"speaker": None}, "required input speaker is missing"),
        ({"speed": 2}, "'speed' is not an input"),
    ],
)
def test_invalid_input_error_names_the_input(teacher_forced, overrides, message):
    with pytest.raises((ValueError, TypeError), match=message):
        teacher_forced.model(**make_inputs(**overrides))


def test_batch_above_max_frames_raises_without_allocating_frames(teacher_forced):
    inputs = make_inputs(total_frames=[50_000, 3])
    inputs.update({name: inputs[name].repeat(2, 0) for name in ("xs", "durations", "pitch_hz")})
    assert teacher_forced.model(**inputs)["frames"].shape == (2, 50_000, 8)
    teacher_forced.assert_exceeds_frame_limit({**inputs, "total_frames": [50_001, 3]}, "max_frames=100,000")


def test_invalid_values_on_padding_are_ignored(teacher_forced):
    xs, padding_mask = make_batch([4, 2], 8)
    nan_on_padding = np.where(padding_mask, np.nan, 1.0).astype("float32")
    inputs = {
        "xs": xs,
        "x_masks": padding_mask,
        "alpha": nan_on_padding * 2,
        "durations": 3 - 9 * padding_mask,
        "pitch_hz": nan_on_padding * 150,
        "speaker": 1,
    }
    teacher_forced.assert_matches_dygraph(inputs)


def test_min_frames_is_respected_under_total_frames(teacher_forced):
    outputs = teacher_forced.model(**make_inputs(min_frames=[[0, 40, 0, 0]], total_frames=60))
    assert outputs["durations_out"].tolist() == [[10, 40, 10, 0]]


def test_utterance_at_the_frame_limit_is_accepted(teacher_forced):
    outputs = teacher_forced.model(**make_inputs(total_frames=MAX_GRAPH_FRAMES))
    assert outputs["frames"].shape[1] == MAX_GRAPH_FRAMES


@pytest.mark.parametrize(
    "overrides",
    [
        {"total_frames": MAX_GRAPH_FRAMES + 1},
        {"alpha": 1e30},
        {"alpha": 1001, "total_frames": 100},
        {"min_frames": 2**30},
        {"exact_frames": 20_000},
        {"alpha": [[2000, 1, 1, 1]], "min_frames": [[0, 9000, 0, 0]], "total_frames": 20_000},
        {"durations": DURATIONS * 2000, "alpha": 0.01},
        {"durations": DURATIONS * 1e30},
    ],
    ids=str,
)
def test_controls_above_the_frame_limit_raise(teacher_forced, overrides):
    teacher_forced.assert_exceeds_frame_limit(make_inputs(**overrides))


@pytest.mark.parametrize(
    "token_count, controls",
    [
        (4, {"alpha": 1e9}),
        (400, {"alpha": 60_000}),
        (4000, {"alpha": 9}),
        (4000, {"alpha": 9, "total_frames": 20_000}),
        (30_000, {"alpha": 0.1}),
    ],
    ids=str,
)
def test_predicted_durations_above_the_frame_limit_raise(predicting, token_count, controls):
    predicting.assert_exceeds_frame_limit({"xs": make_batch([token_count], 8)[0], **controls})


def test_min_frames_on_padding_does_not_count_towards_the_frame_limit(predicting):
    xs, padding_mask = make_batch([2, 2], 8)
    xs = np.pad(xs, [(0, 0), (0, 98), (0, 0)])
    padding_mask = np.pad(padding_mask, [(0, 0), (0, 98)], constant_values=True)
    outputs = predicting.model(xs=xs, x_masks=padding_mask, min_frames=1000)
    assert outputs["frame_lengths"].tolist() == [2000, 2000]


def test_large_alpha_within_the_frame_limit_matches_dygraph(predicting):
    predicting.assert_matches_dygraph({"xs": XS, "alpha": 50, "min_frames": 200})


def test_total_frames_below_the_token_count_raises_the_same_error_as_dygraph(predicting):
    predicting.assert_raises_dygraph_error({"xs": XS, "total_frames": 1})


def test_unreachable_constant_total_frames_raises(tmp_path):
    pp.export_adaptor(tmp_path, make_small_adaptor(), constants={"total_frames": 30})
    model = pp.ExportedModel(tmp_path)
    assert model(xs=make_batch([11], 8)[0])["frame_lengths"] == [30]
    with pytest.raises(ValueError, match="^total_frames.*30"):
        model(xs=make_batch([60], 8)[0])


@pytest.mark.parametrize("length", [1, 64, 66])
def test_frame_level_control_of_the_wrong_length_raises(frame_level, length):
    with pytest.raises(
        ValueError, match="energy (must have shape|does not have exactly one value per frame)"
    ):
        frame_level.model(xs=XS, durations=DURATIONS, energy=np.zeros((1, length)))


def test_infinite_frame_level_control_raises_the_same_error_as_dygraph(frame_level):
    energy = np.full((1, 65), np.inf, "float32")
    frame_level.assert_raises_dygraph_error({"xs": XS, "durations": DURATIONS, "energy": energy})


def test_frame_level_model_above_the_frame_limit_raises(frame_level):
    inputs = {"xs": XS, "durations": DURATIONS, "alpha": 2000, "energy": np.zeros((1, 65))}
    frame_level.assert_exceeds_frame_limit(inputs)


def test_frame_level_model_with_zero_frames_raises(frame_level):
    with pytest.raises(ValueError, match="sum to 0 frames"):
        frame_level.model(xs=XS, durations=DURATIONS * 0, energy=np.zeros((1, 0)))


def test_prosody_model_validates_phone_ids_and_trailing_padding(tmp_path):
    prosody_model = pp.load_model(ROOT / "tests/fixtures/model_v1")
    pp.export_model(prosody_model, tmp_path)
    model, phone_count = pp.ExportedModel(tmp_path), len(prosody_model.inventory.phones)
    assert model(phones=[[0, -7]], x_masks=[[False, True]], speaker=0)["durations"][0, 1] == 0
    with pytest.raises(ValueError, match=rf"phones must be .* \[0, {phone_count}\), got {phone_count}"):
        model(phones=[[0, phone_count]], speaker=0)
    with pytest.raises(ValueError, match="x_masks must be true only at the end of each row"):
        model(phones=[[0, 1]], x_masks=[[True, False]], speaker=0)


@with_and_without_onnx
def test_concurrent_calls_return_their_own_outputs(tmp_path, onnx):
    pp.export_adaptor(tmp_path, make_small_adaptor(), onnx=onnx)
    model = pp.ExportedModel(tmp_path, onnx=onnx)
    batches = [make_batch([40 + seed], 8, seed=seed)[0] for seed in range(2)]
    expected_outputs = [model(xs=xs).values() for xs in batches]

    def call_repeatedly(xs, expected):
        for _ in range(40):
            assert_outputs_match(model(xs=xs).values(), expected)

    with ThreadPoolExecutor(2) as executor:
        list(executor.map(call_repeatedly, batches, expected_outputs))


@pytest.mark.onnx
def test_onnx_inference_and_validation_do_not_import_paddle():
    process = run_python(Path(__file__).with_name("run_without_paddle.py"), ROOT / "tests/fixtures/export_v1")
    assert process.stdout == "(1, 3)\nalpha must be finite and above 0, got 0\n"
