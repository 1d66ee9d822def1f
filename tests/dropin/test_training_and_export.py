"""PaddleSpeech's training script and `am_to_static` with the replaced layers, and its recipes' configs."""

import json
import shutil
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import assert_allclose, run_python, to_tensor

import paddle_predictor as pp
import paddle

pytestmark = pytest.mark.paddlespeech
# The arguments of `export_models.check_export`.
EXPORT_CASES = {
    "fastspeech2": {"model_name": "fastspeech2", "onnx": True},
    "speedyspeech": {"model_name": "speedyspeech", "onnx": True},
    "jets": {"model_name": "jets"},
    "vits": {"model_name": "vits"},
    "controlled fastspeech2": {
        "model_name": "fastspeech2",
        "onnx": True,
        "controls": {"alpha": 1.3, "pitch_shift": 2, "pitch_stats": (5.3, 0.2)},
    },
    "controlled vits": {"model_name": "vits", "controls": {"alpha": 0.8, "min_frames": 2}},
}
# Its arguments are the interpreter, the number of epochs, and the directory of PaddleSpeech's scripts.
TRAINING_SCRIPT = """set -e
export PYTHONPATH="$PWD:$PYTHONPATH"
"$1" "$3/fastspeech2/train.py" \\
    --train-metadata metadata.jsonl --dev-metadata metadata.jsonl \\
    --config "$2.yaml" --output-dir exp --ngpu=0 --phones-dict phones.txt
[ "$2" != 9 ] || "$1" "$3/synthesize.py" --am fastspeech2_csmsc --am_config 9.yaml \\
    --am_ckpt exp/checkpoints/snapshot_iter_18.pdz --am_stat stats.npy --phones_dict phones.txt \\
    --voc pwgan_csmsc --voc_config vocoder.yaml --voc_ckpt vocoder.pdz --voc_stat stats.npy \\
    --test_metadata metadata.jsonl --output_dir wavs --ngpu 0
"""


@pytest.fixture(scope="module")
def export_errors(tmp_path_factory):
    script = Path(__file__).with_name("export_models.py")
    process = run_python(script, tmp_path_factory.mktemp("graphs"), json.dumps(EXPORT_CASES))
    return json.loads(process.stdout.splitlines()[-1])


@pytest.mark.xdist_group("exports")
@pytest.mark.parametrize("case", EXPORT_CASES)
def test_am_to_static_graph_matches_dygraph(export_errors, case):
    assert export_errors[case] is None, export_errors[case]


def write_training_files(directory):
    import models
    import recipe

    from paddlespeech.t2s.models.parallel_wavegan import PWGGenerator

    recipe.write_training_data(directory, models.MEL_COUNT)
    recipe.write_id_map(directory / "phones.txt", [f"p{index}" for index in range(models.PHONE_COUNT)])
    np.save(directory / "stats.npy", np.stack([np.zeros(8, "float32"), np.ones(8, "float32")]))
    vocoder = {"layers": 1, "stacks": 1, "aux_channels": 8, "upsample_scales": [2]}
    paddle.save({"generator_params": PWGGenerator(**vocoder).state_dict()}, str(directory / "vocoder.pdz"))
    (directory / "vocoder.yaml").write_text(yaml.safe_dump({"generator_params": vocoder}))
    config = {**recipe.TRAINING_CONFIG, "fs": 8000, "n_shift": 2, "n_mels": 8, "num_snapshots": 5}
    config.update(model=models.FASTSPEECH2, optimizer={"optim": "adam", "learning_rate": 0.02})
    for epochs in (8, 9, 10):
        (directory / f"{epochs}.yaml").write_text(yaml.safe_dump({**config, "max_epoch": epochs}))


def test_training_resumes_from_unpatched_to_patched_and_back(tmp_path):
    write_training_files(tmp_path)
    scripts_directory = Path(find_spec("paddlespeech").origin).parent / "t2s/exps"
    (tmp_path / "sitecustomize.py").write_text("import zlib  # Paddle 2.6.2 needs it loaded first.")
    (tmp_path / "run.sh").write_text(TRAINING_SCRIPT)
    unpatched = ["-c", "import os, sys; os.execvp('bash', sys.argv[1:])"]
    for epochs, launcher in ((8, unpatched), (9, ["-m", "paddle_predictor", "run", "--"]), (10, unpatched)):
        command = [shutil.which("bash"), "run.sh", sys.executable, epochs, scripts_directory]
        process = run_python(*launcher, *command, cwd=tmp_path)
        assert process.stderr.count("paddle_predictor: replaced") == 2 * (epochs == 9)
        snapshot_path = tmp_path / f"exp/checkpoints/snapshot_iter_{2 * epochs}.pdz"
        snapshot = paddle.load(str(snapshot_path))
        # Adam's power of beta1 counts the steps of all runs so far.
        optimizer_state = snapshot["main_optimizer"]
        powers = [value.numpy().item() for name, value in optimizer_state.items() if "beta1_pow" in name]
        assert len(powers) > 50
        assert_allclose(powers, [0.9 ** (2 * epochs + 1)] * len(powers))
        weights = pp.read_checkpoint(snapshot_path)
        assert_allclose(weights["feat_out.weight"], snapshot["main_params"]["feat_out.weight"], 0)
    assert all((tmp_path / f"wavs/u{length}.wav").stat().st_size > 44 for length in (5, 9, 12, 7))


@pytest.mark.data
@pytest.mark.parametrize("model_name", ["fastspeech2", "jets", "diffsinger"])
def test_adaptor_from_a_recipe_and_its_snapshot_matches_the_model(data_directory, tmp_path, model_name):
    import models

    config_path = data_directory.parent / "paddlespeech" / f"{model_name}.yaml"
    config, ids = yaml.safe_load(config_path.read_text())["model"], models.make_phone_ids(40)
    if model_name == "fastspeech2":
        model = models.FastSpeech2(20, 80, **config)
        generator, infer = model, partial(model.inference, ids)
    elif model_name == "jets":
        model = models.JETS(20, 80, **config)
        generator, infer = model.generator, partial(model.inference, ids[:8])
    else:
        model = models.DiffSinger(-paddle.ones([80]), paddle.ones([80]), 20, 80, **config)
        generator = model.fs2
        infer = partial(model.inference, ids, ids, ids.astype("float32"), ids % 2, get_mel_fs2=True)
    snapshot = {"epoch": 1, "main_params": models.perturb_duration_predictor(model).state_dict()}
    paddle.save(snapshot, str(tmp_path / "snapshot.pdz"))
    recorded = {}
    generator.encoder.register_forward_post_hook(lambda *call: recorded.update(xs=call[-1][0].numpy()))
    generator.decoder.register_forward_pre_hook(lambda _, inputs: recorded.update(frames=inputs[0].numpy()))
    infer()
    adaptor = pp.VarianceAdaptor.from_config(config_path)
    adaptor.eval()
    pp.load_checkpoint(adaptor, tmp_path / "snapshot.pdz")
    assert_allclose(adaptor.inference(to_tensor(recorded["xs"])).frames, recorded["frames"])


@pytest.mark.data
@pytest.mark.parametrize("model_type", ["SpeedySpeech", "VITS"])
def test_adaptor_from_an_unsupported_recipe_raises(data_directory, model_type):
    with pytest.raises(ValueError, match=model_type):
        pp.VarianceAdaptor.from_config(data_directory.parent / "paddlespeech" / f"{model_type.lower()}.yaml")
