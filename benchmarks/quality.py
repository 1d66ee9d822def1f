"""What the models learn from real speech, and how the commands scale.

These need PREDICTOR_DATA. `festvox` also needs FESTVOX_RU, a directory with Debian's festvox-ru unpacked.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from harness import TEMP_DIRECTORY, print_row
from helpers import to_tensor

import paddle_predictor as pp
from paddle_predictor.corpus.validation import format_count

LJSPEECH = Path(os.environ["PREDICTOR_DATA"]) / "ljspeech"
FRAME_RATE = {"sample_rate": 22050, "hop_length": 256}
TEMPOS = (0.75, 1, 1.33)
WORK_DIRECTORY = Path(TEMP_DIRECTORY.name)


def scale_utterance(utterance, tempo):
    return utterance._replace(frames=pp.scale_durations(to_tensor(utterance.frames[None]), tempo).numpy()[0])


def get_phone_ids(model, utterance):
    return to_tensor(model.inventory.get_phone_ids(utterance.phones)[None])


def encode_style(model, utterance, tempo):
    duration_features = model.compute_duration_features(
        get_phone_ids(model, utterance), to_tensor(scale_utterance(utterance, tempo).frames[None])
    )
    encoded = model.adaptor.style_encoder(duration_features)
    return encoded.mean if isinstance(encoded, pp.Posterior) else encoded


def predict_total_frames(model, utterance, style):
    return int(model.inference(get_phone_ids(model, utterance), style=style).durations.sum())


def is_interpolation_monotonic(model, reference, utterance):
    fast = encode_style(model, reference, TEMPOS[0])
    slow = encode_style(model, reference, TEMPOS[2])
    lengths = [predict_total_frames(model, utterance, fast + w * (slow - fast)) for w in np.linspace(0, 1, 7)]
    return (np.diff(lengths) > 0).all()


def evaluate_tempo_transfer():
    """Fit to a quarter of the training set at three unlabeled tempos, and transfer tempo within dev."""
    train = pp.read_corpus(LJSPEECH / "train.txt")[::4]
    pp.write_durations(
        [scale_utterance(u, TEMPOS[n % 3]) for n, u in enumerate(train)], WORK_DIRECTORY / "train"
    )
    dev = pp.read_corpus(LJSPEECH / "dev.txt")
    pairs = list(zip(dev[:267], dev[267:]))
    factors = np.resize(TEMPOS, len(pairs))
    for name in ("style_tokens", "vae"):
        model = pp.fit(WORK_DIRECTORY / "train", WORK_DIRECTORY / name, config=name, epochs=4)
        length_ratios = []
        for (reference, utterance), factor in zip(pairs, factors):
            length = predict_total_frames(model, utterance, encode_style(model, reference, factor))
            length_ratios.append(length / utterance.frames.sum())
        monotonic_count = sum(is_interpolation_monotonic(model, *pair) for pair in pairs[:100])
        correlation = np.corrcoef(factors, length_ratios)[0, 1]
        print_row(
            encoder=name, correlation=correlation, monotone_from_fast_to_slow=f"{monotonic_count} of 100"
        )


def evaluate_duration_spread():
    """Print the standard deviation of log durations within each phone, pooled over the dev set."""
    dev = pp.read_corpus(LJSPEECH / "dev.txt")
    phones = np.unique([phone for u in dev for phone in u.phones], return_inverse=True)[1]

    def compute_pooled_std(frames):
        logs = np.log(np.array(frames) + 1)
        return np.std(logs - (np.bincount(phones, logs) / np.bincount(phones))[phones])

    recorded_std = compute_pooled_std(np.concatenate([u.frames for u in dev]))
    print_row(durations="recorded", spread=recorded_std, ratio_to_recorded="")
    for name in ("stochastic", "fit"):
        model = pp.fit(LJSPEECH / "train.txt", WORK_DIRECTORY / name, config=name, epochs=2)
        predictions = pp.predict(model, [" ".join(u.phones) for u in dev])
        predicted_std = compute_pooled_std(
            [phone["frames"] for prediction in predictions for phone in prediction.phones]
        )
        print_row(
            durations=f"{name}.yaml",
            spread=predicted_std,
            ratio_to_recorded=f"{predicted_std / recorded_std:.0%}",
        )


def evaluate_on_festvox():
    """Hold out every tenth file of festvox-ru, train on the others and evaluate."""
    if "FESTVOX_RU" not in os.environ:
        print("Skipped: set FESTVOX_RU to a directory with Debian's festvox-ru unpacked.")
        return
    labels = sorted(Path(os.environ["FESTVOX_RU"]).resolve().rglob("lab/ru_*.lab"))
    for index, label in enumerate(labels, 1):
        directory = WORK_DIRECTORY / ("festvox_train" if index % 10 else "festvox_test")
        directory.mkdir(exist_ok=True)
        for file in (label, label.parents[1] / "wav" / f"{label.stem}.wav"):
            (directory / file.name).symlink_to(file)
    model = pp.fit(WORK_DIRECTORY / "festvox_train", WORK_DIRECTORY / "ru", sample_rate=16000, hop_length=200)
    report = pp.evaluate(model, WORK_DIRECTORY / "festvox_test")
    for name, baseline_error in report["baseline"].items():
        print_row(error=name, model=report[name], phone_mean=baseline_error)


def measure_command(name, *arguments):
    """Time a command. It starts from a small parent process, whose memory does not inflate its peak."""
    start = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("peak_memory.py"), *arguments], cwd=WORK_DIRECTORY
    )
    print_row(command=name, seconds=time.perf_counter() - start, peak_MB=int(peak) / 1024)


def benchmark_commands():
    grids = sorted((LJSPEECH / "clips").glob("*.TextGrid"))
    (WORK_DIRECTORY / "grids").mkdir()
    for index in range(13_000):
        shutil.copy(grids[index % len(grids)], WORK_DIRECTORY / f"grids/{index}.TextGrid")
    options = ["--sample-rate=22050", "--hop-length=256", "--output=d"]
    measure_command("durations, 13,000 TextGrids", "durations", "grids", *options)

    pp.fit(LJSPEECH / "train.txt", WORK_DIRECTORY / "model", epochs=1, **FRAME_RATE)
    dev = pp.read_corpus(LJSPEECH / "dev.txt")
    for count in (1, 10_000, 100_000):
        (WORK_DIRECTORY / "lines").write_text(
            "\n".join(" ".join(dev[n % len(dev)].phones) for n in range(count))
        )
        name = f"predict, {format_count(count, 'utterance')}"
        measure_command(name, "predict", "model", "--input=lines", "--format=json")
