"""Tests for `Statistics`: conversion between physical units and z-scores, and validation."""

import numpy as np
import pytest
from helpers import assert_allclose, make_small_adaptor, to_tensor

import paddle_predictor as pp

# Row 0 contains the means of two speakers, and row 1 their standard deviations.
TWO_SPEAKER_TABLE = np.array([[5.0, 5.5], [0.1, 0.3]])


@pytest.mark.parametrize("shape", [(2, 2), (2, 2, 1), (2, 1, 1), (2, 5, 1), (2, 5, 3)])
@pytest.mark.parametrize("convert", [np.asarray, to_tensor])
def test_each_row_uses_its_speaker_statistics(shape, convert):
    statistics = pp.Statistics(TWO_SPEAKER_TABLE)
    z_scores = np.random.default_rng(0).standard_normal(shape).astype("float32")
    log_hz = np.stack([z_scores[0] * 0.3 + 5.5, z_scores[1] * 0.1 + 5.0]).astype("float32")
    assert_allclose(statistics.restore(convert(z_scores), speaker=[1, 0]), log_hz)
    assert_allclose(statistics.normalize(convert(log_hz), speaker=[1, 0]), z_scores)


def test_one_dimensional_input_is_one_utterance():
    statistics = pp.Statistics(TWO_SPEAKER_TABLE)
    assert_allclose(statistics.restore(to_tensor([0.0, 1.0]), speaker=1), [5.5, 5.8])
    with pytest.raises(ValueError, match=r"speaker must .*\(1,\), got \(2,\)"):
        statistics.restore(to_tensor([0.0, 1.0]), speaker=[1, 0])


@pytest.mark.parametrize(
    "source, message",
    [
        ((1, 0), "standard deviation in statistics must be above 0"),
        ((np.nan, 1), "statistics must be finite"),
        ([1, 2, 3], r"statistics must have shape .* got \(3,\)"),
        ({"mean": 1}, "statistics must be a numeric NumPy array"),
    ],
)
def test_malformed_source_raises(source, message):
    with pytest.raises(ValueError, match=message):
        pp.Statistics(source)


@pytest.mark.parametrize(
    "feature, mean_and_std, message",
    [
        ("pitch", (30, 12), "pitch mean in .*stats.npy must be in log Hz"),
        ("pitch", (220, 40), "pitch mean in .* must be in log Hz"),
        ("pitch", (5, 4), "pitch standard deviation in .* must be in log Hz"),
        ("energy", (-2, 1), "energy mean in .* must be an STFT norm"),
    ],
)
def test_implausible_statistics_raise_and_are_not_set(tmp_path, feature, mean_and_std, message):
    path = tmp_path / "stats.npy"
    np.save(path, np.array(mean_and_std, "float32")[:, None])
    adaptor = make_small_adaptor()
    original_statistics = dict(adaptor.statistics)
    with pytest.raises(ValueError, match=message):
        adaptor.set_statistics(**{"pitch": (5, 0.1), feature: path})
    assert adaptor.statistics == original_statistics
