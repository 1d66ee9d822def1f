"""The networks and inputs of the predictors' benchmarks. Subprocesses import it, so it imports no peer."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from typing import NamedTuple
from unittest import mock

from harness import PACKAGES, make_durations, make_features
from helpers import to_tensor

import paddle


class Network(NamedTuple):
    """The first arguments of `VariancePredictor`."""

    idim: int
    n_layers: int
    n_chans: int
    kernel_size: int

    def __str__(self):
        prefix = "" if self.idim == 384 else f"{self.idim} in, "
        return f"{prefix}{self.n_layers}×{self.n_chans}, kernel {self.kernel_size}"


NETWORKS = [Network(384, 2, 384, 3), Network(384, 2, 256, 3), Network(384, 5, 256, 5)]


def build_predictor(implementation, network):
    """Return the predictor of "PaddleSpeech" or of a key of `PACKAGES`, with fixed weights, in eval mode."""
    module = PACKAGES.get(implementation) or import_module(
        "paddlespeech.t2s.modules.predictor.variance_predictor"
    )
    paddle.seed(0)
    layer = module.VariancePredictor(*network)
    layer.eval()
    return layer


def make_inputs(network, case):
    """Return features (B, T, idim) and a padding mask (B, T, 1)."""
    ds = make_durations(case)
    return make_features(ds, network.idim), (ds == 0)[:, :, None]


def make_inference_call(layer, xs, mask):
    return paddle.no_grad()(partial(layer, to_tensor(xs), to_tensor(mask)))


def make_training_step(implementation, network, case):
    layer = build_predictor(implementation, network)
    layer.train()
    xs, mask = map(to_tensor, make_inputs(network, case))
    xs.stop_gradient = False

    def run_step():
        layer(xs, mask).square().mean().backward()
        layer.clear_gradients()
        xs.clear_gradient()

    return run_step


def start_process(**environment):
    """Return an executor with one new process, which has these additional environment variables."""
    with mock.patch.dict(os.environ, environment):
        executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        executor.submit(int).result()
    return executor
