"""PaddleSpeech's unmodified inference scripts run the graphs of `export-fastspeech2`."""

import runpy
import sys
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import yaml
from helpers import assert_allclose

import paddle_predictor as pp
from paddle_predictor.cli import main
from paddle_predictor.export.sessions import create_onnx_session, create_paddle_session
from paddle_predictor.export.to_onnx import convert_to_onnx
import paddle

pytestmark = [pytest.mark.paddlespeech, pytest.mark.onnx, pytest.mark.xdist_group("runners")]
TEXT_FLAGS = ["--text=sentences.txt", "--phones_dict=dump/phone_id_map.txt"]
STREAMING_FLAGS = [*TEXT_FLAGS, "--am_stat=dump/train/speech_stats.npy", "--am_streaming=true"]


class RunnerCase(NamedTuple):
    model_name: str  # as `recipe.get_model_arguments` takes it
    flags: list[str]
    utt_id: str  # of the wav file to compare


RUNNERS = {
    "ort_predict": RunnerCase("fastspeech2", ["--test_metadata=metadata.jsonl"], "ids"),
    "ort_predict_e2e": RunnerCase("fastspeech2", TEXT_FLAGS, "002"),
    "inference": RunnerCase("fastspeech2", TEXT_FLAGS, "002"),
    "inference_streaming": RunnerCase("cnndecoder", STREAMING_FLAGS, "001"),
    "ort_predict_streaming": RunnerCase("cnndecoder", STREAMING_FLAGS, "001"),
}


@pytest.fixture(scope="module")
def graph_directory(recipe_directory, tmp_path_factory):
    """A directory with the recipe's own vocoder graphs, and a whole and a streaming export."""
    import recipe
    from yacs.config import CfgNode

    from paddlespeech.t2s.exps.syn_utils import get_voc_inference, voc_to_static

    directory, stats_path = (
        tmp_path_factory.mktemp("inference"),
        recipe_directory / "dump/train/speech_stats.npy",
    )
    config = CfgNode(yaml.safe_load((recipe_directory / "conf/hifigan.yaml").read_text()))
    vocoder = get_voc_inference(
        "hifigan_csmsc", config, str(recipe_directory / "exp/hifigan.pdz"), stats_path
    )
    voc_to_static(vocoder, "hifigan_csmsc", str(directory))
    convert_to_onnx(directory, ["wav"], "hifigan_csmsc")
    for model_name, flag in (("fastspeech2", f"--speech-stats={stats_path}"), ("cnndecoder", "--streaming")):
        files = recipe.get_model_arguments(model_name)
        flags = [
            *("--onnx", "--name=fastspeech2_csmsc", "--set=alpha=1.5", "--pause=sp=0.2", flag),
            f"--phones-dict={recipe_directory / files['phones_dict']}",
            f"--config={recipe_directory / files['am_config']}",
            f"--checkpoint={recipe_directory / files['am_ckpt']}",
        ]
        assert main(["export-fastspeech2", str(directory), *flags]) == 0
    return directory


def get_phone_ids(runner, utt_id):
    import recipe

    from paddlespeech.t2s.frontend.zh_frontend import Frontend

    if utt_id == "ids":
        return [5, 30, 3, 9, 61]
    frontend = Frontend(phone_vocab_path="dump/phone_id_map.txt")
    result = frontend.get_input_ids(recipe.TEXTS[utt_id], merge_sentences=runner != "ort_predict_e2e")
    return result["phone_ids"][0]


@pytest.mark.parametrize("runner", RUNNERS)
def test_runner_waveform_matches_dygraph(in_recipe, graph_directory, tmp_path, monkeypatch, runner):
    import recipe
    import soundfile

    case = RUNNERS[runner]
    directory_flags = [f"--inference_dir={graph_directory}", f"--output_dir={tmp_path}"]
    arguments = ["--device=cpu", "--voc=hifigan_csmsc", *directory_flags, *case.flags]
    monkeypatch.setattr(sys, "argv", [runner, *arguments])
    run_script = partial(runpy.run_module, f"paddlespeech.t2s.exps.{runner}", run_name="__main__")
    if runner == "inference_streaming" and paddle.__version__ >= "3":
        # On Paddle 3, the script rejects the file names that it has built itself, before it opens any graph.
        with pytest.raises(AssertionError, match="The prefix of model_file and params_file"):
            run_script()
        return
    run_script()

    files = recipe.get_model_arguments(case.model_name)
    model = pp.ControllableFastSpeech2.from_recipe(
        files["am_config"], files["am_ckpt"], files["phones_dict"], speech_stats=files["am_stat"]
    )
    mel = model(get_phone_ids(runner, case.utt_id), alpha=1.5, pause={"sp": 0.2}).mel.numpy()
    # The reference uses the runner's vocoder graph, because paddle2onnx 2.1 loses the slope of a LeakyReLU.
    create_session = create_onnx_session if runner.startswith("ort") else create_paddle_session
    expected = create_session(graph_directory, "hifigan_csmsc")({"logmel": mel})[0][:, 0]
    actual, _ = soundfile.read(tmp_path / f"{case.utt_id}.wav")
    assert expected.std() > 0.003
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2**-14)


def test_streaming_encoder_graph_returns_timestamps(graph_directory):
    graph = pp.ExportedModel(graph_directory, name="fastspeech2_csmsc_am_encoder_infer")
    outputs = graph(text=[9, graph.phone_ids["sp"], 40])
    assert (graph.sample_rate, graph.hop_length, list(graph.inputs)) == (24000, 300, ["text"])
    assert_allclose(np.diff(outputs["timestamps"][1]), [0.2])
    assert_allclose(outputs["timestamps"][-1, 1], outputs["frames"].shape[1] / 80)
