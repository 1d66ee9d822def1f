"""PaddleSpeech's own script and server under `paddle-predictor run`."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import models
import numpy as np
import recipe
import soundfile
import test_servers
import yaml
from adaptor import RECIPE_SETTINGS
from harness import TEMP_DIRECTORY, print_row
from whole_models import FASTSPEECH2_SIZES

import paddle
from paddlespeech.t2s.models.hifigan import HiFiGANGenerator

DIRECTORY = Path(TEMP_DIRECTORY.name)


def measure_server_memory():
    """Print the resident MB of `paddlespeech_server` after every 500 requests, sent three at a time."""
    recipe.create_recipe_directory(DIRECTORY)
    texts = [test_servers.INVALID_SSML, *(test_servers.make_ssml(1 + index / 100) for index in range(49))]
    megabytes = {}
    with (
        test_servers.start_server(DIRECTORY, "python", DIRECTORY / "times.jsonl") as port,
        ThreadPoolExecutor(3) as pool,
    ):
        server_pid = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()[-1]
        for request_count in range(500, 2501, 500):
            list(pool.map(lambda text: test_servers.post_json(port, "tts", text=text), texts * 10))
            status = Path(f"/proc/{server_pid}/status").read_text()
            megabytes[f"{request_count:,}"] = int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) / 1024
    print_row(requests="resident MB", **megabytes)


def create_full_size_recipe():
    """Write a FastSpeech2 and a HiFi-GAN of the recipes' sizes, and return the scripts' environment."""
    environment = recipe.create_recipe_directory(DIRECTORY)
    model_config = {**FASTSPEECH2_SIZES, **RECIPE_SETTINGS}
    model = models.perturb_duration_predictor(models.FastSpeech2(len(recipe.PHONES), 80, **model_config))
    model.duration_predictor.parameters()[-1].set_value(np.log([8]).astype("float32"))
    recipe.save_model(DIRECTORY, "default", recipe.SNAPSHOT, model, model_config)
    vocoder_config = {"upsample_scales": [5, 5, 4, 3], "upsample_kernel_sizes": [10, 10, 8, 6]}
    paddle.nn.initializer.set_global_initializer(None)
    (DIRECTORY / "conf/hifigan.yaml").write_text(yaml.safe_dump({"generator_params": vocoder_config}))
    weights = recipe.amplify_weights(HiFiGANGenerator(**vocoder_config))
    paddle.save({"generator_params": weights}, str(DIRECTORY / "exp/hifigan.pdz"))
    return {**os.environ, **environment}


def read_samples(directory):
    return np.concatenate([soundfile.read(path)[0] for path in sorted(directory.glob("*.wav"))])


def benchmark_text_to_wav():
    """Time `synthesize_e2e.py` by its own timer and as a whole process, with and without `run`."""
    environment = create_full_size_recipe()
    script = [
        sys.executable,
        "-m",
        "paddlespeech.t2s.exps.synthesize_e2e",
        "--ngpu=0",
        "--text=sentences.txt",
    ]
    script += recipe.format_flags(recipe.get_model_arguments())
    run = [sys.executable, "-m", "paddle_predictor", "run", "--"]
    launchers = {
        "plain": [],
        "run without the MKL variable": ["env", "MKL_DEBUG_CPU_TYPE=", *run],
        "run": run,
    }
    seconds = {name: [] for name in launchers}
    for name, launcher in [*launchers.items()] * 3:
        start = time.perf_counter()
        stdout = subprocess.check_output(
            [*launcher, *script, f"--output_dir={name}"],
            cwd=DIRECTORY,
            env=environment,
            text=True,
            stderr=subprocess.DEVNULL,
        )
        # The script prints milliseconds with the unit "s".
        synthesis_seconds = sum(map(int, re.findall(r"time: (\d+)s", stdout))) / 1000
        seconds[name].append([synthesis_seconds, time.perf_counter() - start])

    expected = read_samples(DIRECTORY / "plain")
    for name, rounds in seconds.items():
        actual = read_samples(DIRECTORY / name)
        synthesis_seconds, process_seconds = np.median(rounds, 0)
        print_row(
            command=name,
            text_to_wav_s=synthesis_seconds,
            process_s=process_seconds,
            audio_s=len(actual) / recipe.SAMPLE_RATE,
            difference=np.abs(actual - expected).max() * 2**15,
            peak=np.abs(expected).max() * 2**15,
        )
