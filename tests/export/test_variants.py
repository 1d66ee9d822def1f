"""Tests that every adaptor variant and every control match dygraph after export, under each runtime."""

import numpy as np
import pytest
from export.runtimes import (
    FLOAT32_RUNTIMES,
    OPENVINO_DEFAULT_PRECISION,
    SESSION_FACTORIES,
    assert_outputs_match,
    load_exported_model,
    run_dygraph,
)
from helpers import ADAPTOR_VARIANTS, ROOT, assert_allclose, make_batch, make_small_adaptor

import paddle_predictor as pp
from paddle_predictor.config.controls import CONTROLS
import paddle

pytestmark = [pytest.mark.onnx, pytest.mark.xdist_group("export variants")]

XS, PADDING_MASK = make_batch([23, 1, 0, 12], 8)
DURATIONS = np.random.default_rng(0).integers(0, 30, PADDING_MASK.shape)
# A value for every control that modifies a prediction instead of replacing it.
CONTROL_VALUES = {
    "alpha": [1.0, 0.5, 1.0, 1.7],
    "exact_frames": np.where(np.arange(23) % 5 == 2, 3, -1)[None],
    "min_frames": 2,
    "total_frames": [0, 9, 0, 377],
    "pitch_shift": np.linspace(-3, 3, 23, dtype="float32")[None],
    "pitch_range": 0.5,
    "energy_scale": 1.2,
}


def select_supported_controls(adaptor):
    features = ["time", *adaptor.config.variance_features]
    return {name: value for name, value in CONTROL_VALUES.items() if CONTROLS[name].feature in features}


def make_model_inputs(adaptor):
    """Return the inputs other than controls."""
    condition = {"condition": np.ones((4, 3), "float32")} if adaptor.config.condition_dim else {}
    return {"xs": XS, "x_masks": PADDING_MASK, **condition}


@pytest.fixture(scope="module", params=ADAPTOR_VARIANTS)
def adaptor(request):
    paddle.seed(0)
    return make_small_adaptor(**ADAPTOR_VARIANTS[request.param])


@pytest.fixture(scope="module")
def export_directory(adaptor, tmp_path_factory):
    """An export of `adaptor` with all the controls in `CONTROL_VALUES` that it supports."""
    directory = tmp_path_factory.mktemp("variant")
    pp.export_adaptor(directory, adaptor, onnx=True, controls=list(select_supported_controls(adaptor)))
    return directory


@pytest.mark.parametrize("runtime", FLOAT32_RUNTIMES)
def test_controls_match_dygraph_and_raise_above_the_frame_limit(adaptor, export_directory, runtime):
    inputs = make_model_inputs(adaptor) | select_supported_controls(adaptor)
    model = load_exported_model(export_directory, runtime)
    assert_outputs_match(model(**inputs).values(), run_dygraph(adaptor.inference, inputs))
    with pytest.raises(ValueError, match="more than 65,000 frames"):
        model(**{**inputs, "alpha": 60_000})


def test_omitted_controls_have_no_effect(adaptor, export_directory):
    inputs = make_model_inputs(adaptor)
    outputs = load_exported_model(export_directory, "onnxruntime")(**inputs)
    assert_outputs_match(outputs.values(), run_dygraph(adaptor.inference, inputs))


@pytest.mark.openvino
def test_duration_controls_are_exact_in_openvino_default_precision(adaptor, export_directory):
    """The default is bfloat16 on some CPUs, which may change the rounding of a predicted duration."""
    inputs = make_model_inputs(adaptor) | select_supported_controls(adaptor)
    model = load_exported_model(export_directory, OPENVINO_DEFAULT_PRECISION)
    outputs = model(**inputs)
    expected_durations = run_dygraph(adaptor.inference, inputs)[model.outputs.index("durations")]
    # The first utterance has alpha=1 and no `total_frames`.
    np.testing.assert_allclose(outputs["durations"][0], expected_durations[0], atol=1)
    assert outputs["frame_lengths"][1:].tolist() == [9, 0, 377]
    assert outputs["durations"][0, 2::5].tolist() == [3] * 5
    assert np.isfinite(outputs["frames"]).all()


@pytest.mark.parametrize(
    "variant, controls",
    [
        ("default", ["durations", "pitch_hz", "energy"]),
        ("voicing head", ["durations", "pitch", "raw_energy"]),
        ("voicing head", ["durations", "pitch_hz", "energy", "pitch_shift"]),
    ],
    ids=str,
)
@pytest.mark.openvino
def test_teacher_forcing_with_speaker_statistics_matches_dygraph(variant, controls, tmp_path):
    adaptor = make_small_adaptor(**ADAPTOR_VARIANTS[variant])
    adaptor.set_statistics(pitch=[[5.0, 5.4], [0.2, 0.3]])
    report = pp.export_adaptor(tmp_path, adaptor, onnx=True, controls=controls)
    assert ("speaker" in report.inputs) == ("pitch_hz" in controls)

    rng = np.random.default_rng(0)
    frame_counts = (DURATIONS * ~PADDING_MASK).sum(1)
    energy_shape = (4, frame_counts.max()) if adaptor.config.is_frame_level("energy") else PADDING_MASK.shape
    all_inputs = {
        **make_model_inputs(adaptor),
        "durations": DURATIONS,
        "pitch": rng.standard_normal(PADDING_MASK.shape, "float32"),
        "pitch_hz": rng.uniform(90, 300, PADDING_MASK.shape).astype("float32"),
        "energy": rng.standard_normal(energy_shape, "float32"),
        "raw_energy": rng.uniform(1, 50, energy_shape).astype("float32"),
        "pitch_shift": [1, 2, 3, 4],
        "speaker": [1, 0, 0, 1],
    }
    inputs = {name: value for name, value in all_inputs.items() if name in report.inputs}
    expected = run_dygraph(adaptor.inference, inputs)
    for runtime in SESSION_FACTORIES:
        assert_outputs_match(load_exported_model(tmp_path, runtime)(**inputs).values(), expected)
    outputs = load_exported_model(tmp_path, OPENVINO_DEFAULT_PRECISION)(**inputs)
    assert_outputs_match(outputs.values(), expected, 0.1)


@pytest.mark.parametrize("style, control", [("tokens", "style"), ("vae", "reference")])
@pytest.mark.openvino
def test_stochastic_durations_match_dygraph_at_temperature_0_and_vary_above_it(style, control, tmp_path):
    sizes = {"style_dim": 8, "style_reference_dim": 5, "style_conv_layers": 2, "duration_predictor_flows": 2}
    adaptor = make_small_adaptor(style=style, duration_predictor_type="stochastic", **sizes)
    pp.export_adaptor(tmp_path, adaptor, onnx=True, controls=[control])
    xs, _ = make_batch([300], 8)
    inputs = {"xs": xs, control: xs[:, 0] if control == "style" else xs[:, :, :5]}
    expected = run_dygraph(adaptor.inference, {**inputs, "temperature": 0})
    for runtime in SESSION_FACTORIES:
        model = load_exported_model(tmp_path, runtime)
        deterministic_outputs = model(**inputs, temperature=0)
        assert_outputs_match(deterministic_outputs.values(), expected)
        first_sample, second_sample = (model(**inputs, temperature=0.8)["durations"] for _ in range(2))
        assert first_sample.std() > deterministic_outputs["durations"].std(), runtime
        assert (first_sample != second_sample).any(), runtime
        with pytest.raises(ValueError, match="more than 65,000 frames"):
            model(**inputs, temperature=1e6)


def test_durations_input_removes_the_temperature_input(tmp_path):
    adaptor = make_small_adaptor(duration_predictor_type="stochastic", duration_predictor_flows=1)
    report = pp.export_adaptor(tmp_path, adaptor, controls=["durations"])
    assert list(report.inputs) == ["xs", "x_masks", "alpha", "durations"]
    with pytest.raises(ValueError, match="controls contains 'temperature', but"):
        pp.export_adaptor(tmp_path, adaptor, controls=["durations", "temperature"])


def test_vae_does_not_sample_when_temperature_is_omitted(tmp_path):
    adaptor = make_small_adaptor(style="vae", style_dim=8, style_reference_dim=5, style_conv_layers=1)
    pp.export_adaptor(tmp_path, adaptor, controls=["temperature"])
    inputs = make_model_inputs(adaptor)
    assert_outputs_match(
        pp.ExportedModel(tmp_path)(**inputs).values(), run_dygraph(adaptor.inference, inputs)
    )


@pytest.mark.openvino
def test_prosody_model_matches_dygraph(tmp_path):
    model = pp.load_model(ROOT / "tests/fixtures/model_v1")
    report = pp.export_model(model, tmp_path, onnx=True, controls=["pitch_shift", "total_frames"])
    inputs = {
        "phones": np.random.default_rng(0).integers(len(model.inventory.phones), size=(2, 23)),
        "x_masks": PADDING_MASK[[0, 3]],
        "speaker": np.array([1, 0]),
        "alpha": 1.5,
        "pitch_shift": 2,
        "total_frames": [0, 300],
    }
    expected = run_dygraph(model.inference, inputs)
    for runtime in SESSION_FACTORIES:
        assert_outputs_match(load_exported_model(tmp_path, runtime)(**inputs).values(), expected)
    outputs = load_exported_model(tmp_path, OPENVINO_DEFAULT_PRECISION)(**inputs)
    assert_allclose(outputs["durations"], expected[report.outputs.index("durations")], 0.1)
    end_seconds = outputs["durations"].cumsum(1) * model.inventory.hop_length / model.inventory.sample_rate
    assert_allclose(outputs["timestamps"][:, :, 1], end_seconds, 1e-6)
