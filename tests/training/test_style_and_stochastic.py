"""Tests of trained models with a style encoder or a stochastic duration predictor."""

import numpy as np
import pytest
from training.synthetic_corpus import FRAME_RATE_FLAGS, write_durations_file, write_small_config
from training.training_helpers import get_column, run_cli, run_cli_json

import paddle_predictor as pp

pytestmark = pytest.mark.xdist_group("training")
PHONES = "a1 o1 s a2 o1 a1 s o1"
UNSCALED_FRAME_COUNT = 100  # The total duration of `PHONES` in the synthetic corpus.


@pytest.mark.parametrize("base_config", ["style_tokens.yaml", "vae.yaml"])
def test_reference_transfers_its_speaking_rate(tmp_path, capsys, base_config):
    duration_scales = np.array([0.7, 1, 1.4])
    durations_path = write_durations_file(tmp_path / "durations.txt", 150, duration_scales)
    config_path = write_small_config(tmp_path / "config.yaml", base_config, vae_warmup_steps=50)
    flags = ["--output", tmp_path / "model", "--config", config_path, *FRAME_RATE_FLAGS]
    run_cli(capsys, "fit", durations_path, *flags)

    command = ["predict", tmp_path / "model", PHONES]
    frame_counts = []
    for scale in duration_scales:
        reference_path = write_durations_file(tmp_path / "reference.txt", 1, [scale])
        record = run_cli_json(capsys, *command, "--reference", reference_path)
        frame_counts.append(sum(get_column(record["phones"], "frames")))
    np.testing.assert_allclose(frame_counts, duration_scales * UNSCALED_FRAME_COUNT, rtol=0.1)

    if base_config == "vae.yaml":
        outputs = [run_cli(capsys, *command, "--temperature=2", f"--seed={seed}").out for seed in (1, 1, 2)]
        assert outputs[0] == outputs[1] != outputs[2]


def test_stochastic_durations_depend_on_seed_unless_temperature_is_zero(tmp_path, capsys):
    durations_path = write_durations_file(tmp_path / "durations.txt", 40, (0.7, 1.4))
    config_path = write_small_config(tmp_path / "config.yaml", "stochastic.yaml")
    pp.fit(durations_path, tmp_path / "model", config=config_path, epochs=5)

    def sample_output(temperature, seed):
        flags = [f"--temperature={temperature}", f"--seed={seed}"]
        return run_cli(capsys, "predict", tmp_path / "model", PHONES, *flags)

    assert sample_output(1, seed=1) == sample_output(1, seed=1) != sample_output(1, seed=2)
    assert sample_output(0, seed=1) == sample_output(0, seed=2)
    assert pp.evaluate(tmp_path / "model", durations_path)["log_duration_rmse"] < 0.5
