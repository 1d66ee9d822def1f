"""Recipe directories with small Chinese models, for PaddleSpeech's scripts and the manual's examples."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import models
import numpy as np
import yaml

import paddle
import paddlespeech
from paddlespeech.t2s.models.hifigan import HiFiGANGenerator
from paddlespeech.t2s.models.parallel_wavegan import PWGGenerator

SAMPLE_RATE, HOP_LENGTH, MEL_COUNT = 24000, 300, 80
GAN_SAMPLE_RATE, GAN_HOP_LENGTH = 160, 2  # also 80 frames a second
INITIALS = "b p m f d t n l g k h zh ch sh r z c s j q x"
FINALS = (
    "a ai an ang ao e ei en eng er i ia ian iang iao ie ii iii in ing io iong iou o ong ou "
    "u ua uai uan uang uei uen ueng uo v van ve vn"
)
SPECIAL_PHONES = ["<pad>", "<unk>", "sil", "sp"]
TONELESS = [*SPECIAL_PHONES, *INITIALS.split(), *FINALS.split()]
PHONES = [*SPECIAL_PHONES, *INITIALS.split(), *(final + tone for final in FINALS.split() for tone in "12345")]
# PaddleSpeech's graph runners warm up on random ids below 266.
PHONES += [f"unused{index}" for index in range(len(PHONES), 268)]
TEXTS = {"001": "你好，欢迎使用语音合成。今天，天气，很好，我们，出去，走走。", "002": "再见。"}
SSML = (
    '<speak>验证码是<break time="800ms"/><prosody duration="1.5s" pitch="+2st">三七二九</prosody>。</speak>'
)
STREAMING_CONFIG = {**models.CNN_DECODER, "adim": 384}  # the streaming scripts hard-code this hidden size
HIFIGAN_CONFIG = {
    **models.HIFIGAN_SIZES,
    "channels": 8,
    "upsample_scales": [20, 15],
    "upsample_kernel_sizes": [40, 30],
}
PWG_CONFIG = {
    "layers": 1,
    "stacks": 1,
    "upsample_scales": [20, 15],
    "residual_channels": 4,
    "gate_channels": 4,
}
SNAPSHOT = "default/checkpoints/snapshot_iter_153"
TRAINING_CONFIG = {
    **{"batch_size": 2, "num_workers": 0, "num_snapshots": 1, "seed": 1, "max_epoch": 1, "updater": {}},
    "optimizer": {"optim": "adam", "learning_rate": 0.001},
}
# The recipe's scripts default to a GPU.
PYTHON3_WRAPPER = """#!/bin/sh
case "$1" in */t2s/exps/*) set -- "$@" --ngpu=0 ;; esac
exec "{python}" "$@"
"""


def get_offline_environment(directory):
    """Return the environment variables under which a process does not use the network."""
    paths = [str(Path(__file__).with_name("offline")), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PPSPEECH_HOME": str(directory / "home")}


def get_model_arguments(name="fastspeech2"):
    """Return the arguments by which the scripts and the executor find a model and its vocoder."""
    am = {"am": "fastspeech2_csmsc", "am_config": f"conf/{name}.yaml", "am_ckpt": f"exp/{name}.pdz"}
    am.update(am_stat="dump/train/speech_stats.npy", phones_dict="dump/phone_id_map.txt")
    if name == "fastspeech2":
        am.update(am_config="conf/default.yaml", am_ckpt=f"exp/{SNAPSHOT}.pdz")
    if name == "speedyspeech":
        am.update(am="speedyspeech_csmsc", phones_dict="dump/toneless.txt", tones_dict="dump/tones.txt")
    vocoder = {"voc": "hifigan_csmsc", "voc_config": "conf/hifigan.yaml", "voc_ckpt": "exp/hifigan.pdz"}
    return {**am, **vocoder, "voc_stat": "dump/train/speech_stats.npy"}


def format_flags(arguments):
    return [f"--{name}={value}" for name, value in arguments.items()]


def write_id_map(path, names):
    path.write_text("".join(f"{name} {index}\n" for index, name in enumerate(names)), "utf-8")


def create_recipe_directory(directory):
    """Write two FastSpeech2 models and a vocoder, and return the environment for processes that use them."""
    for name in ("conf", "exp/default/checkpoints", "dump/train"):
        (directory / name).mkdir(parents=True)
    paddle.seed(0)
    model = models.make_fastspeech2(len(PHONES), MEL_COUNT)
    save_model(directory, "default", SNAPSHOT, model, models.FASTSPEECH2, **TRAINING_CONFIG)
    model = models.make_fastspeech2(len(PHONES), MEL_COUNT, **STREAMING_CONFIG)
    save_model(directory, "cnndecoder", "cnndecoder", model, {**models.FASTSPEECH2, **STREAMING_CONFIG})

    vocoder_config = {"generator_params": HIFIGAN_CONFIG, "fs": SAMPLE_RATE, "n_shift": HOP_LENGTH}
    (directory / "conf/hifigan.yaml").write_text(yaml.safe_dump(vocoder_config))
    vocoder_weights = amplify_weights(HiFiGANGenerator(**HIFIGAN_CONFIG))
    paddle.save({"generator_params": vocoder_weights}, str(directory / "exp/hifigan.pdz"))

    write_id_map(directory / "dump/phone_id_map.txt", PHONES)
    speech_stats = np.float32([np.linspace(-1, 1, MEL_COUNT), np.linspace(1, 2, MEL_COUNT)])
    np.save(directory / "dump/train/speech_stats.npy", speech_stats)
    np.save(directory / "dump/train/pitch_stats.npy", np.float32([[5.3], [0.2]]))
    sentences = "".join(f"{utt_id} {text}\n" for utt_id, text in TEXTS.items())
    (directory / "sentences.txt").write_text(sentences, "utf-8")
    row = {"utt_id": "ids", "text": [5, 30, 3, 9, 61]}
    (directory / "metadata.jsonl").write_text(json.dumps(row) + "\n")
    return get_offline_environment(directory)


def create_checkout(root, data_directory):
    """Copy PaddleSpeech's recipe `csmsc/tts3` and add small models. Return its directory and environment."""
    shutil.copytree(data_directory.parent / "paddlespeech/checkout", root, copy_function=shutil.copyfile)
    for path in [root, *root.rglob("*")]:
        path.chmod(0o755)
    directory = root / "examples/csmsc/tts3"
    environment = create_recipe_directory(directory)

    # The scripts find their sentences through `..`, so the directories on that path cannot be symlinks.
    installed = Path(paddlespeech.__file__).parent
    real_directories = [Path(name) for name in (".", "t2s", "t2s/assets", "t2s/exps", "t2s/exps/fastspeech2")]
    for name in real_directories:
        (root / "paddlespeech" / name).mkdir()
        for entry in (installed / name).iterdir():
            if name / entry.name not in real_directories:
                (root / "paddlespeech" / name / entry.name).symlink_to(entry)
    sentences_path = root / "paddlespeech/t2s/assets/sentences.txt"
    sentences_path.unlink(missing_ok=True)
    sentences_path.write_text((directory / "sentences.txt").read_text("utf-8") + f"003 {SSML}\n", "utf-8")
    # `path.sh` puts the root of the checkout first on the PATH.
    (root / "python3").write_text(PYTHON3_WRAPPER.format(python=sys.executable))
    (root / "python3").chmod(0o755)

    add_parallel_wavegan(directory)
    for split in ("train", "dev"):
        (directory / f"dump/{split}/norm").mkdir(parents=True)
        write_training_data(directory / f"dump/{split}/norm", MEL_COUNT)
    return directory, environment


def add_parallel_wavegan(directory):
    """Write a Parallel WaveGAN vocoder with the file names that the recipes expect."""
    vocoder_directory = directory / "pwg_baker_ckpt_0.4"
    vocoder_directory.mkdir()
    (vocoder_directory / "pwg_default.yaml").write_text(yaml.safe_dump({"generator_params": PWG_CONFIG}))
    weights = {"generator_params": PWGGenerator(**PWG_CONFIG).state_dict()}
    paddle.save(weights, str(vocoder_directory / "pwg_snapshot_iter_400000.pdz"))
    shutil.copy(directory / "dump/train/speech_stats.npy", vocoder_directory / "pwg_stats.npy")


def write_training_data(directory, mel_count):
    """Write the features and `metadata.jsonl` of four utterances."""
    with open(directory / "metadata.jsonl", "w") as metadata_file:
        for length in (5, 9, 12, 7):
            sample = {key: value.numpy()[0] for key, value in models.make_training_batch([length]).items()}
            sample["speech"] = np.tile(sample["speech"], mel_count // models.MEL_COUNT)
            for key in ("speech", "pitch", "energy"):
                np.save(directory / f"{key}{length}.npy", sample[key])
                sample[key] = np.array(str(directory / f"{key}{length}.npy"))
            record = {key: value.tolist() for key, value in sample.items()}
            print(json.dumps({"utt_id": f"u{length}", **record}), file=metadata_file)


def add_other_models(directory):
    """Write a SpeedySpeech, a JETS and a VITS."""
    write_id_map(directory / "dump/toneless.txt", TONELESS)
    write_id_map(directory / "dump/tones.txt", "012345")
    model = models.make_speedyspeech(len(TONELESS), MEL_COUNT, tones=6)
    save_model(directory, "speedyspeech", "speedyspeech", model, models.make_speedyspeech_config(MEL_COUNT))
    features = {"fs": GAN_SAMPLE_RATE, "n_shift": GAN_HOP_LENGTH, "n_fft": 2 * (models.MEL_COUNT - 1)}
    save_model(
        directory, "jets", "jets", models.make_jets(len(PHONES)), models.make_jets_config(), **features
    )
    save_model(
        directory, "vits", "vits", models.make_vits(len(PHONES)), models.make_vits_config(), **features
    )


def save_model(directory, config_name, snapshot_name, model, model_config, **config_overrides):
    config = {"fs": SAMPLE_RATE, "n_shift": HOP_LENGTH, "n_mels": MEL_COUNT, "model": model_config}
    # The round trip through JSON converts tuples, which `safe_dump` rejects.
    config = json.loads(json.dumps({**config, **config_overrides}))
    (directory / f"conf/{config_name}.yaml").write_text(yaml.safe_dump(config))
    paddle.save({"main_params": model.state_dict()}, str(directory / f"exp/{snapshot_name}.pdz"))


def amplify_weights(vocoder):
    """Return a HiFi-GAN's weights with more gain and no biases, so that its output depends on the mel."""
    weights = vocoder.state_dict()
    weights["input_conv.weight_g"] = weights["input_conv.weight_g"] * 10
    return {name: value * 0 if name.endswith("bias") else value for name, value in weights.items()}


class JobResult(NamedTuple):
    """The outcome of one job of `jobs.py`.

    Attributes:
        error: None, the message of a SystemExit after "exit: ", or the traceback of another exception.
        stdout: What the job printed.
        timestamps: The lines that the job appended to the file of `run --timestamps`, parsed.
    """

    error: str | None
    stdout: str
    timestamps: list[dict]


def run_jobs(directory, jobs, *launcher):
    """Run the named `jobs` in one process in `directory`, through the Python arguments `launcher`, if any.

    Returns:
        A `JobResult` for each name, and the process's stderr.
    """
    from helpers import run_python

    script = Path(__file__).with_name("jobs.py")
    command = [*launcher, sys.executable, script] if launcher else [script]
    environment = {**os.environ, **get_offline_environment(directory)}
    process = run_python(*command, json.dumps(jobs), cwd=directory, env=environment)
    results = json.loads(process.stdout.splitlines()[-1])
    return {name: JobResult(**result) for name, result in results.items()}, process.stderr
