"""Tests that every entry of `CONTROLS` is implemented. An unimplemented one would be silently ignored."""

import numpy as np
import pytest
from helpers import make_batch, make_small_adaptor, to_tensor

from paddle_predictor.config.controls import CONTROLS
import paddle

XS, _ = make_batch([12], 8)
OUTPUT_FIELD_BY_FEATURE = {
    "time": "durations",
    "randomness": "durations",
    "pitch": "pitch",
    "energy": "energy",
}


@pytest.fixture(scope="module")
def stochastic_adaptor():
    paddle.seed(0)
    return make_small_adaptor(duration_predictor_type="stochastic", duration_predictor_flows=1)


@pytest.mark.parametrize("name", CONTROLS)
def test_control_changes_output_unless_set_to_identity(stochastic_adaptor, name):
    spec = CONTROLS[name]

    def compute_output_field(**controls):
        paddle.seed(0)
        output = stochastic_adaptor.inference(to_tensor(XS), **controls)
        return getattr(output, OUTPUT_FIELD_BY_FEATURE[spec.feature]).numpy()

    baseline = compute_output_field()
    shape = (1,) if spec.granularity == "utterance" else (1, 12)
    controlled = compute_output_field(**{name: np.full(shape, spec.typical_range[1])})
    assert np.abs(controlled - baseline).max() > 0.01
    if spec.identity is not None:
        np.testing.assert_array_equal(compute_output_field(**{name: np.full(shape, spec.identity)}), baseline)
