"""Reference implementations in float64 NumPy. Except for `expand`, each processes a single utterance."""

import itertools
import math
from fractions import Fraction

import numpy as np


def get_weights(layer):
    """Return the state dict of `layer` as float64 arrays."""
    return {name: value.numpy().astype(np.float64) for name, value in layer.state_dict().items()}


def apply_conv(x, weight, bias=0.0):
    """Convolve `x` (T, I) with `weight` (O, I, K) using zero padding, and return shape (T, O)."""
    kernel_size = weight.shape[2]
    padded = np.pad(x, [(kernel_size // 2, kernel_size // 2), (0, 0)])
    return (
        sum(padded[offset : offset + len(x)] @ weight[:, :, offset].T for offset in range(kernel_size)) + bias
    )


def apply_layer_norm(x, gamma, beta):
    centered = x - x.mean(-1, keepdims=True)
    return centered / np.sqrt((centered**2).mean(-1, keepdims=True) + 1e-5) * gamma + beta


def run_predictor(weights, x, prefix=""):
    """Map `x` (T, C) to predictions (T,). Complex input is supported for complex-step derivatives."""
    for block_index in itertools.count():
        key = f"{prefix}conv.{block_index}."
        if key + "0.weight" not in weights:
            break
        x = apply_conv(x, weights[key + "0.weight"], weights.get(key + "0.bias", 0.0))
        x = apply_layer_norm(x * (x.real > 0), weights[key + "2.weight"], weights[key + "2.bias"])
    return (x @ weights[prefix + "linear.weight"] + weights[prefix + "linear.bias"])[:, 0]


def compute_directional_derivative(function, point, direction):
    """Return the derivative along `direction` by the complex-step method, which is exact up to rounding."""
    return function(point + 1e-30j * direction).imag / 1e-30


def expand(xs, ds, pad_value=0.0):
    """Repeat each token of `xs` (B, T, C) by its duration in `ds` (B, T), and return shape (B, L, C)."""
    frames = np.full((len(xs), int(np.sum(ds, 1).max()), xs.shape[2]), pad_value, xs.dtype)
    for row, tokens, durations in zip(frames, xs, ds):
        row[: sum(durations)] = np.repeat(tokens, durations, 0)
    return frames


def upsample_gaussian(x, durations, delta=0.1):
    """Map tokens `x` (T, C) to frames (L, C) by Gaussian upsampling."""
    centers = np.cumsum(durations) - np.asarray(durations) / 2
    logits = -delta * (np.arange(int(np.sum(durations)))[:, None] - centers) ** 2
    weights = np.exp(logits - logits.max(1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(1, keepdims=True) @ x


def round_cumulative_sums(lengths):
    """Return the integer durations whose cumulative sums are those of `lengths`, rounded half up."""
    ends = [math.floor(end + Fraction(1, 2)) for end in np.cumsum([0, *lengths])]
    return np.diff(ends)


def run_adaptor(weights, x, durations):
    """Run FastSpeech 2's adaptor with fixed `durations`. Return frames, log durations, pitch and energy."""
    log_durations, pitch, energy = (
        run_predictor(weights, x, f"{name}_predictor.") for name in ("duration", "pitch", "energy")
    )
    for name, values in (("pitch", pitch), ("energy", energy)):
        x = x + apply_conv(
            values[:, None], weights[f"{name}_embed.0.weight"], weights[f"{name}_embed.0.bias"]
        )
    return np.repeat(x, durations, 0), log_durations, pitch, energy
