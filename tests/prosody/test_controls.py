"""Tests that each control of `VarianceAdaptor.inference` changes its own feature by the requested amount."""

import numpy as np
import pytest
from helpers import ADAPTOR_VARIANTS, assert_allclose, make_batch, make_small_adaptor, to_tensor

import paddle_predictor as pp

XS, PADDING = make_batch([12, 7], 8)
VALID = ~PADDING


def run_inference(adaptor, **controls):
    """Run `adaptor` on the module's batch, and return the result with NumPy arrays as fields."""
    output = adaptor.inference(to_tensor(XS), to_tensor(PADDING), **controls)
    return pp.Prosody(*(None if field is None else field.numpy() for field in output))


def compute_pitch_hz(output):
    """Denormalize the pitch with the statistics of `make_small_adaptor`."""
    return 200 * np.exp(0.25 * output.pitch[:, :, 0])


def compute_raw_energy(output):
    """Denormalize the energy with the statistics of `make_small_adaptor`."""
    return 30 + 12 * output.energy[:, :, 0]


@pytest.fixture
def adaptor(backend):
    return make_small_adaptor()


def test_pitch_shift_of_12_semitones_doubles_frequency(adaptor):
    pitch_hz = to_tensor(np.full(PADDING.shape, 200, "float32"))
    output = run_inference(adaptor, pitch_hz=pitch_hz, pitch_shift=12)
    assert_allclose(compute_pitch_hz(output)[VALID], np.full(19, 400), 1e-6)


def test_per_token_controls_ignore_values_on_padding(adaptor):
    values = np.where(PADDING, np.nan, np.arange(12) % 3).astype("float32")
    baseline = run_inference(adaptor)
    output = run_inference(
        adaptor, alpha=values + 1, pitch_shift=values, energy_scale=to_tensor(values), min_frames=values
    )
    assert_allclose(compute_pitch_hz(output)[VALID], (compute_pitch_hz(baseline) * 2 ** (values / 12))[VALID])
    assert_allclose(compute_raw_energy(output)[VALID], (compute_raw_energy(baseline) * values)[VALID])
    assert (output.durations == np.maximum(baseline.durations * (values + 1), values))[VALID].all()
    assert np.isfinite(output.frames).all()
    assert not output.durations[PADDING].any()
    assert not output.pitch[PADDING].any()


def test_pitch_range_scales_log_hz_around_utterance_mean(adaptor):
    baseline = np.log(compute_pitch_hz(run_inference(adaptor)))
    actual = np.log(compute_pitch_hz(run_inference(adaptor, pitch_range=[0, 2])))
    assert_allclose(actual[0], np.full(12, baseline[0].mean()), 1e-6)
    assert_allclose(actual[1, :7], 2 * baseline[1, :7] - baseline[1, :7].mean(), 1e-6)


def test_min_frames_applies_after_alpha(adaptor):
    ds = to_tensor(np.tile([0, 2, 12], (2, 4)))
    output = run_inference(adaptor, durations=ds, alpha=0.5, min_frames=2)
    assert output.durations[0, :3].tolist() == [2, 2, 6]


@pytest.mark.parametrize(
    "controls, expected",
    [
        ({"durations": [[30, 5, 30]], "min_frames": [[0, 40, 0]], "total_frames": 60}, [10, 40, 10]),
        ({"durations": [[7, 9, 5]], "exact_frames": [[-1, 2, -1]]}, [7, 2, 5]),
        ({"durations": [[7, 9, 5]], "exact_frames": [[-1, 2, -1]], "alpha": 2}, [14, 2, 10]),
        ({"durations": [[1.4, 1.4, 1.4]]}, [1, 2, 1]),
    ],
)
def test_duration_controls_determine_frame_count(adaptor, controls, expected):
    output = adaptor.inference(to_tensor(XS[:1, :3]), **controls)
    assert output.durations.tolist() == [expected]
    assert output.frames.shape[1] == sum(expected)


@pytest.mark.parametrize("variant", ["default", "paper", "voicing head"])
@pytest.mark.parametrize(
    "controls, feature",
    [({"pitch_shift": 3}, "pitch"), ({"pitch_range": 0.2}, "pitch"), ({"energy_scale": 2}, "energy")],
)
def test_control_changes_only_its_feature_and_frames(backend, variant, controls, feature):
    adaptor = make_small_adaptor(**ADAPTOR_VARIANTS[variant])
    baseline = run_inference(adaptor)._asdict()
    output = run_inference(adaptor, **controls)._asdict()
    changed_fields = {name for name in output if not np.array_equal(output[name], baseline[name])}
    assert changed_fields == {"frames", feature}


def test_identity_controls_do_not_change_frames(adaptor):
    controls = {"min_frames": 0, "total_frames": 0, "pitch_shift": 0, "pitch_range": 1, "energy_scale": 1}
    output = run_inference(adaptor, alpha=to_tensor(1.0), **controls)
    assert_allclose(output.frames, run_inference(adaptor).frames, 0)


def test_passing_predictions_as_replacements_does_not_change_frames(adaptor):
    baseline = run_inference(adaptor)
    in_model_units = {name: to_tensor(getattr(baseline, name)) for name in ("durations", "pitch", "energy")}
    in_physical_units = {
        "pitch_hz": to_tensor(compute_pitch_hz(baseline)),
        "raw_energy": to_tensor(compute_raw_energy(baseline)),
    }
    assert_allclose(run_inference(adaptor, **in_model_units).frames, baseline.frames, 0)
    assert_allclose(run_inference(adaptor, **in_physical_units).frames, baseline.frames)


def test_per_token_control_is_expanded_for_frame_level_pitch(backend):
    adaptor = make_small_adaptor(pitch_level="frame")
    semitones = np.arange(24).reshape(2, 12) / 4
    baseline = run_inference(adaptor)
    ratios = compute_pitch_hz(run_inference(adaptor, pitch_shift=semitones)) / compute_pitch_hz(baseline)
    for row, length in enumerate(baseline.frame_lengths):
        expected = 2 ** (np.repeat(semitones[row], baseline.durations[row]) / 12)
        assert_allclose(ratios[row, :length], expected)


@pytest.mark.parametrize("pitch_unvoiced", ["zero", "head"])
def test_pitch_range_preserves_unvoiced_tokens(backend, pitch_unvoiced):
    pitch_hz = np.tile([0, 200, 100, 400], (2, 3)).astype("float32")
    adaptor = make_small_adaptor(pitch_unvoiced=pitch_unvoiced)
    output = run_inference(adaptor, pitch_hz=to_tensor(pitch_hz), pitch_range=0.5)
    assert ((output.pitch[:, :, 0] == 0) == ((pitch_hz == 0) | PADDING)).all()
    assert_allclose(compute_pitch_hz(output)[0, 1:4], [200, 200 / 2**0.5, 200 * 2**0.5])


def test_voiced_pitch_with_zero_z_score_remains_voiced(backend):
    adaptor = make_small_adaptor(pitch_unvoiced="zero")
    output = run_inference(adaptor, pitch=np.tile([-1.0, 1.0], (2, 6)), pitch_range=0)
    assert output.pitch[0].all()
    assert_allclose(compute_pitch_hz(output)[0], np.full(12, 200))


def test_speaker_selects_per_speaker_statistics_from_file(adaptor, tmp_path):
    path = tmp_path / "pitch_stats.npy"
    np.save(path, [np.log([100, 220]), [0.1, 0.3]])
    adaptor.set_statistics(pitch=path)
    pitch_hz = to_tensor(np.full(PADDING.shape, 150.0))
    output = run_inference(adaptor, pitch_hz=pitch_hz, pitch_shift=12, speaker=[1, 0])
    assert_allclose(output.pitch[:, 0, 0], [np.log(300 / 220) / 0.3, np.log(3) / 0.1])
    log_hz = adaptor.statistics["pitch"].restore(to_tensor(output.pitch[:, :1, 0]), speaker=[1, 0])
    assert_allclose(log_hz.exp(), [[300], [300]])


@pytest.mark.parametrize(
    "speaker, message", [(None, "speaker is required"), (2, r"speaker must be an integer id in \[0, 2\)")]
)
def test_per_speaker_statistics_require_valid_speaker(adaptor, speaker, message):
    adaptor.set_statistics(pitch=[np.log([100, 220]), [0.1, 0.3]])
    with pytest.raises(ValueError, match=message):
        run_inference(adaptor, pitch_shift=1, speaker=speaker)


@pytest.mark.parametrize("control_name", ["pitch_shift", "pitch_range", "energy_scale"])
def test_control_without_statistics_raises(adaptor, control_name):
    adaptor.statistics.clear()
    with pytest.raises(ValueError, match=f"{control_name} needs the corpus's"):
        run_inference(adaptor, **{control_name: 1})


def test_control_for_disabled_feature_raises():
    with pytest.raises(ValueError, match="energy_scale requires .* use_energy_pred=False"):
        run_inference(make_small_adaptor(use_energy_pred=False), energy_scale=2)


@pytest.mark.parametrize(
    "arguments, error_type, message",
    [
        ({"pitch_shfit": 1}, TypeError, "pitch_shfit"),
        ({"energy_scale": -1}, ValueError, "energy_scale must be 0 or more"),
        ({"pitch_shift": np.inf}, ValueError, "pitch_shift must be finite"),
        ({"min_frames": 1.5}, ValueError, "min_frames must be an integer"),
        ({"min_frames": 10**6}, ValueError, "max_frames"),
        ({"total_frames": 3}, ValueError, "total_frames"),
        ({"pitch": to_tensor(XS[:, :5, 0])}, ValueError, r"pitch must have shape \(2, 12\)"),
        ({"pitch_hz": to_tensor(np.zeros(PADDING.shape))}, ValueError, "pitch_hz must be above 0"),
        ({"pitch_hz": np.full(PADDING.shape, -1)}, ValueError, "pitch_hz must be 0 or more"),
        ({"pitch": XS[:, :, 0], "pitch_hz": XS[:, :, 0]}, ValueError, "pitch and pitch_hz are mutually"),
        ({"energy_scale": 3e38}, ValueError, "energy after the controls must be finite"),
        ({"noise": to_tensor(XS)}, ValueError, "noise requires duration_predictor_type='stochastic'"),
        ({"temperature": 0.5}, ValueError, "temperature requires .* style='vae'"),
        ({"condition": to_tensor(XS[:, 0])}, ValueError, "condition requires condition_dim above 0"),
        ({"style": to_tensor(XS[:, 0])}, ValueError, "style requires a style encoder"),
        ({"reference": to_tensor(XS)}, ValueError, "reference requires a style encoder"),
        ({"reference": to_tensor(XS), "style": to_tensor(XS[:, 0])}, ValueError, "mutually exclusive"),
    ],
)
def test_invalid_argument_raises(adaptor, arguments, error_type, message):
    with pytest.raises(error_type, match=message):
        run_inference(adaptor, **arguments)
