"""`Synthesizer` on exports of the trained English model, compared with dygraph, `control` and `run`."""

import json
import shutil
import sys

import numpy as np
import pytest
import trained_voice
from helpers import ROOT, assert_allclose, run_python

import paddle_predictor as pp
from paddle_predictor.cli import main
import paddle

pytestmark = [pytest.mark.paddlespeech, pytest.mark.data, pytest.mark.xdist_group("exported synthesizer")]
TEXT = "Well, if you must go, take the early train, and write soon."
SSML = (
    '<speak><break time="200ms"/>Well, <prosody duration="2.2s">if you must go, take the train,</prosody>'
    ' and <prosody rate="70%" pitch="+2st">write</prosody>'
    '<break time="0.4s"/><emphasis>soon</emphasis>.</speak>'
)
ALL_CONTROLS = "exact_frames,min_frames,total_frames,pitch_shift,pitch_range,energy_scale"
RUNTIMES = ["paddle.inference", "onnxruntime"]


def export_model(directory, *flags):
    files = {"config": "default.yaml", "checkpoint": "snapshot.pdz", "phones-dict": "phone_id_map.txt"}
    files["speech-stats"] = "speech_stats.npy"
    file_flags = [
        f"--{name}={trained_voice.get_directory() / file_name}" for name, file_name in files.items()
    ]
    assert main(["export-fastspeech2", str(directory), *file_flags, *flags]) == 0
    return directory


@pytest.fixture(scope="module")
def model_files():
    return {
        "config": trained_voice.get_directory() / "default.yaml",
        "phones_dict": trained_voice.get_directory() / "phone_id_map.txt",
    }


@pytest.fixture(scope="module")
def frontend():
    return trained_voice.make_frontend()


@pytest.fixture(scope="module")
def dygraph(frontend, model_files):
    return pp.Synthesizer(frontend, trained_voice.load_am_inference(), **model_files)


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    return export_model(tmp_path_factory.mktemp("export"), "--onnx", f"--controls={ALL_CONTROLS}")


@pytest.fixture(scope="module", params=RUNTIMES)
def exported(request, frontend, export_directory):
    return pp.Synthesizer(frontend, pp.ExportedModel(export_directory, onnx=request.param == "onnxruntime"))


@pytest.mark.parametrize(
    "text, arguments",
    [
        (TEXT, {}),
        (TEXT, {"alpha": 0.83}),
        (TEXT, {"total_frames": 400, "min_frames": 3, "pause": {",": 0.25}}),
        (TEXT, {"pitch_range": 1.5, "pitch_shift": -1, "energy_scale": 1.2}),
        ("Go now", {"total_frames": 60, "pitch_range": 0.5}),
        (SSML, {"alpha": 1.17, "pause": {"sp": 0.3}}),
    ],
)
def test_export_matches_dygraph(dygraph, exported, text, arguments):
    expected, actual = dygraph.synthesize(text, **arguments), exported.synthesize(text, **arguments)
    assert actual.times == expected.times
    assert_allclose(actual.mel, expected.mel, 1e-3)
    assert len(actual.mel) == arguments.get("total_frames", len(expected.mel))


def test_control_and_run_match_the_synthesizer(frontend, model_files, dygraph, tmp_path):
    expected = dygraph.synthesize(SSML, alpha=1.17, pause={"sp": 0.3}).times
    am_inference = trained_voice.load_am_inference()
    with pp.control(am_inference, alpha=1.17, pause={"sp": 0.3}, **model_files) as voice, paddle.no_grad():
        for phone_ids in frontend.get_input_ids(SSML)["phone_ids"]:
            am_inference(phone_ids)
    assert voice.times == expected

    script = f"""
import sys, zlib
sys.path.append({str(ROOT / "tests")!r})
import trained_voice
am_inference = trained_voice.load_am_inference()
for phone_ids in trained_voice.make_frontend().get_input_ids({SSML!r})["phone_ids"]:
    am_inference(phone_ids)
"""
    flags = ["--alpha=1.17", "--pause=sp=0.3", f"--timestamps={tmp_path / 'times.jsonl'}"]
    run_python("-m", "paddle_predictor", "run", *flags, "--", sys.executable, "-c", script)
    assert pp.Times.from_json((tmp_path / "times.jsonl").read_text()) == expected


def test_export_without_the_prosody_graph_matches_dygraph(frontend, dygraph, export_directory, tmp_path):
    """Exports of release 0.3 have neither the second graph nor the pitch statistics."""
    directory = shutil.copytree(export_directory, tmp_path / "export")
    manifest = json.loads((directory / "export.json").read_text())
    del manifest["prosody_graph"], manifest["pitch_stats"], manifest["other_graphs"]
    (directory / "export.json").write_text(json.dumps(manifest))
    synthesizer = pp.Synthesizer(frontend, pp.ExportedModel(directory, onnx=True))
    assert synthesizer.synthesize(SSML, alpha=1.17).times == dygraph.synthesize(SSML, alpha=1.17).times
    with pytest.raises(ValueError, match="pass pitch_stats"):
        synthesizer.synthesize(TEXT, pitch_range=2)


def test_built_in_controls_apply_and_missing_inputs_name_the_flag(frontend, dygraph, tmp_path):
    flags = ["--controls=exact_frames", "--set=alpha=2", "--pause=sp=0.5"]
    synthesizer = pp.Synthesizer(frontend, pp.ExportedModel(export_model(tmp_path, *flags)))
    for arguments in ({}, {"total_frames": 700}):
        expected = dygraph.synthesize(TEXT, alpha=2, pause={"sp": 0.5}, **arguments).times
        actual = synthesizer.synthesize(TEXT, pitch_shift=0, **arguments).times
        np.testing.assert_allclose(
            [phone.end for phone in actual.phones], [phone.end for phone in expected.phones], atol=0.012
        )
    with pytest.raises(ValueError, match="with --controls exact_frames,pitch_shift$"):
        synthesizer.stream(TEXT, pitch_shift=2)
    with pytest.raises(ValueError, match="without --set for alpha"):
        synthesizer.stream(TEXT, alpha=1.2)


def test_graph_without_a_mel_output_raises(frontend, export_directory):
    with pytest.raises(ValueError, match="export-fastspeech2.*the outputs durations, pitch"):
        pp.Synthesizer(frontend, pp.ExportedModel(export_directory, name="model_prosody"))
