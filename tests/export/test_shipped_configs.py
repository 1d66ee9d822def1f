"""Tests that each file in `configs/` can be trained and exported, at its real channel counts."""

import numpy as np
import pytest
from export.runtimes import assert_outputs_match, run_dygraph
from helpers import make_batch
from training.synthetic_corpus import write_speaker

import paddle_predictor as pp
from paddle_predictor.cli import main
from paddle_predictor.config.shipped import list_shipped_configs


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus") / "speaker"
    write_speaker(directory, 4, 1, np.random.default_rng(0))
    return directory


@pytest.mark.parametrize("config", list_shipped_configs())
def test_trained_and_exported_model_predicts_the_dygraph_durations(config, corpus_directory, tmp_path):
    model_directory, output_directory = tmp_path / "model", tmp_path / "out"
    model = pp.fit(
        corpus_directory, model_directory, config=config, sample_rate=8000, hop_length=80, epochs=2
    )
    assert main(["export", str(output_directory), f"--model={model_directory}"]) == 0
    exported_model = pp.ExportedModel(output_directory)
    _, padding_mask = make_batch([8, 8, 5, 3], 1)
    inputs = {
        "phones": np.random.default_rng(0).integers(5, size=padding_mask.shape),
        "x_masks": padding_mask,
    }
    if "temperature" in exported_model.inputs:
        inputs["temperature"] = 0
    model.eval()
    # The export's own verification covers pitch and energy, and allows for rounding ties at bin edges.
    assert_outputs_match([exported_model(**inputs)["durations"]], run_dygraph(model.inference, inputs)[:1])
