"""Assertions, input generators and subprocess runners shared by the tests."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

from paddle_predictor import VarianceAdaptor
import paddle

ROOT = Path(__file__).parent.parent
to_tensor = paddle.to_tensor


def assert_allclose(actual, expected, tolerance=1e-4, *, scale=None):
    """Assert equal shapes, and an absolute error of at most `tolerance` times the magnitude of the data.

    The magnitude is the largest absolute value of `expected`. If `expected` has too few elements to be
    representative, pass typical values as `scale`.
    """
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.isfinite(expected).all()
    magnitude = np.abs(expected if scale is None else np.asarray(scale)).max(initial=1e-30)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * magnitude)


def make_batch(lengths, channels, fill=np.nan, seed=0):
    """Return random features (B, T, C) with `fill` on padding, and the padding mask (B, T)."""
    mask = np.arange(max(lengths)) >= np.array(lengths)[:, None]
    xs = np.random.default_rng(seed).standard_normal((*mask.shape, channels)).astype("float32")
    xs[mask] = fill
    return xs, mask


def perturb_parameters(layer, seed=1, noise_std=0.1):
    """Return `layer` in eval mode, with noise of standard deviation `noise_std` added to constant parameters.

    Parameters left at their initial 0 or 1 would hide errors. An adaptor's duration predictor is also
    adjusted to predict a few frames per token.
    """
    rng = np.random.default_rng(seed)
    for name, parameter in layer.named_parameters():
        value = parameter.numpy()
        if value.ndim == 1 or not value.any():
            value = value + noise_std * rng.standard_normal(value.shape).astype(value.dtype)
        if name.endswith("duration_predictor.linear.weight"):
            value = value * 0.3
        if name.endswith("duration_predictor.linear.bias"):
            value = value + 1.5
        parameter.set_value(value)
    layer.eval()
    return layer


def run_python(*arguments, check=True, **options):
    """Run the interpreter with `arguments`, capture its output and, if `check` is true, assert success."""
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stdout[-1000:] + result.stderr[-3000:]
    return result


def disable_nltk_downloads(directory):
    """Create empty NLTK archives in `directory`, which PaddleSpeech's English frontend would download."""
    for name in ("taggers/averaged_perceptron_tagger.zip", "corpora/cmudict.zip"):
        (directory / name).parent.mkdir()
        zipfile.ZipFile(directory / name, "w").close()
    os.environ["NLTK_DATA"] = str(directory)


def read_ljspeech_durations(data_directory, filename):
    """Return the phone durations of each utterance, in frames."""
    lines = (data_directory / "ljspeech" / filename).read_text().splitlines()
    return [np.array(line.split("|")[2].split()[1::2], "int64") for line in lines]


def pad_rows(rows):
    """Stack arrays of different lengths, padded with zeros."""
    padded = np.zeros((len(rows), max(map(len, rows)), *rows[0].shape[1:]), rows[0].dtype)
    for target, row in zip(padded, rows):
        target[: len(row)] = row
    return padded


def make_small_adaptor(**settings):
    """Return an adaptor of hidden size 8, with statistics, that predicts a few frames per token."""
    sizes = {f"{name}_predictor_chans": 16 for name in ("duration", "pitch", "energy")}
    adaptor = perturb_parameters(VarianceAdaptor(8, **{**sizes, **settings}))
    adaptor.set_statistics(pitch=(np.log(200), 0.25), energy=(30, 12))
    return adaptor


ADAPTOR_VARIANTS = {
    "default": {},
    "paper": {
        "pitch_level": "frame",
        "energy_level": "frame",
        "pitch_embed_type": "linear",
        "energy_embed_type": "linear",
        "pitch_embed_bins": 16,
        "energy_embed_bins": 16,
    },
    "log bins": {"energy_embed_type": "log", "energy_embed_min": 0.1, "energy_embed_bins": 8},
    "singing": {"pitch_level": "frame", "use_energy_pred": False, "pitch_unvoiced": "zero"},
    "voicing head": {"pitch_unvoiced": "head", "energy_level": "frame"},
    "gaussian, conditioned": {"length_regulator": "gaussian", "condition_dim": 3},
    "durations alone": {"use_pitch_pred": False, "use_energy_pred": False},
}


def format_textgrid(intervals, tier="phones"):
    """Return a TextGrid in Praat's long text format, with one tier of (start, end, label) `intervals`."""
    span = f"xmin = 0\nxmax = {intervals[-1][1]}\n"
    text = (
        f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n{span}tiers? <exists>\nsize = 1\nitem []:\n'
    )
    text += f'item [1]:\nclass = "IntervalTier"\nname = "{tier}"\n{span}intervals: size = {len(intervals)}\n'
    for number, (start, end, label) in enumerate(intervals, 1):
        text += f'intervals [{number}]:\nxmin = {start}\nxmax = {end}\ntext = "{label}"\n'
    return text


def make_waveform(segments, sample_rate):
    """Return sines of amplitude 0.3 for (seconds, Hz) `segments`, with low-level noise where Hz is 0."""
    pitch = np.concatenate([np.full(round(seconds * sample_rate), hz) for seconds, hz in segments])
    noise = 0.02 * np.random.default_rng(0).standard_normal(len(pitch))
    return np.where(pitch > 0, 0.3 * np.sin(2 * np.pi * pitch.cumsum() / sample_rate), noise)


def run_on_mock_device(script, *arguments, **environment):
    """Run `script` with the mock device "stand_in" and return its output. Requires the marker `device`."""
    launcher = Path(os.environ["PREDICTOR_DATA"]).parent / "device/with-device"
    python_path = os.pathsep.join([str(ROOT / "tests"), os.environ["PYTHONPATH"]])
    command = ["bash", launcher, sys.executable, script, *arguments]
    env = {**os.environ, "PYTHONPATH": python_path, **environment}
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout
