"""The length regulator and Gaussian upsampling."""

from functools import partial

import torch
from harness import (
    PACKAGES,
    THREAD_COUNT,
    check_same_results,
    format_speedup,
    make_durations,
    make_features,
    print_row,
    time_candidates,
)
from helpers import to_tensor

import paddle_predictor as pp
from paddlespeech.t2s.models.jets.length_regulator import GaussianUpsampling
from paddlespeech.t2s.modules.predictor.length_regulator import LengthRegulator

torch.set_num_threads(THREAD_COUNT)


def expand_with_torch(xs, ds):
    utterances = xs.flatten(0, 1).repeat_interleave(ds.flatten(), 0).split(ds.sum(1).tolist())
    return torch.nn.utils.rnn.pad_sequence(utterances, batch_first=True)


def compute_input_gradient(layer, xs, ds, grad_frames):
    layer(xs, ds).backward(grad_frames)
    grad = xs.grad.detach()
    xs.clear_gradient(False)
    return grad


def build_layers(original_class):
    """Return an instance of PaddleSpeech's `original_class` and of each package's class of that name."""
    layers = {name: getattr(package, original_class.__name__)() for name, package in PACKAGES.items()}
    return {**layers, "PaddleSpeech": original_class()}


def benchmark_length_regulator():
    for case in ("20 tokens", "100 tokens", "1000 tokens", "batch 32", "batch 64"):
        ds = make_durations(case)
        xs = make_features(ds, 384)
        is_inference = "batch" not in case  # PaddleSpeech's inference path does not support batches.
        arguments = to_tensor(xs), to_tensor(ds), 1.0, is_inference
        calls = {name: partial(layer, *arguments) for name, layer in build_layers(LengthRegulator).items()}
        calls["PyTorch"] = partial(expand_with_torch, torch.tensor(xs), torch.tensor(ds))
        milliseconds = time_candidates({**calls, "plain copy": calls["current"]().numpy().copy})
        print_row(input=case, **milliseconds, vs_PyTorch=format_speedup(milliseconds, "PyTorch"))
    for case in ("batch 32", "batch 64"):
        benchmark_forward_and_backward(case)


def benchmark_forward_and_backward(case):
    ds = make_durations(case)
    xs, ds = to_tensor(make_features(ds, 384), stop_gradient=False), to_tensor(ds)
    grad_frames = pp.LengthRegulator()(xs.detach(), ds)
    layers = build_layers(LengthRegulator)
    steps = {
        name: partial(compute_input_gradient, layer, xs, ds, grad_frames) for name, layer in layers.items()
    }
    check_same_results(steps)
    # Paddle copies the gradient that is passed to `backward`, whatever the layer. This shows that cost.
    frames = grad_frames.clone()
    frames.stop_gradient = False
    steps["reshape only"] = partial(
        compute_input_gradient, lambda x, _: x.reshape(x.shape), frames, ds, grad_frames
    )
    milliseconds = time_candidates({**steps, "plain copy": grad_frames.numpy().copy}, check=False)
    ratio = milliseconds["current"] / milliseconds["plain copy"]
    print_row(input=f"{case}, with backward", **milliseconds, vs_copy=f"{ratio:.1f} times")


def benchmark_gaussian_upsampling():
    for case in ("10 tokens", "50 tokens", "200 tokens", "2000 tokens"):
        ds = make_durations(case)
        arguments = (
            to_tensor(make_features(ds, 256)),
            to_tensor(ds.astype("float32")),
            None,
            to_tensor(ds > 0),
        )
        layers = build_layers(GaussianUpsampling)
        milliseconds = time_candidates({name: partial(layer, *arguments) for name, layer in layers.items()})
        print_row(input=case, **milliseconds, speedup=format_speedup(milliseconds, "PaddleSpeech"))
