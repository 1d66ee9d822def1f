"""Tests for `VarianceAdaptor` under `paddle.DataParallel`. The test runs this file as a script."""

import os
import sys

import numpy as np
from helpers import ROOT, assert_allclose, make_batch, make_small_adaptor, run_python, to_tensor

import paddle


def compute_gradients(rows, *, data_parallel=False):
    """Return the flattened parameter gradients for `rows` of a fixed batch of four utterances."""
    paddle.seed(0)
    adaptor = make_small_adaptor()
    model = paddle.DataParallel(adaptor) if data_parallel else adaptor
    xs, padding = (array[rows] for array in make_batch([90, 30, 30, 90], 8))
    targets = {
        "durations": to_tensor(np.full(padding.shape, 3)),
        "pitch": to_tensor(xs[:, :, 0]),
        "energy": to_tensor(xs[:, :, 1]),
        "x_masks": to_tensor(padding),
    }
    output = model(to_tensor(xs), **targets)
    (adaptor.loss(output, **targets).total + output.frames.square().mean()).backward()
    return np.concatenate([parameter.grad.numpy().ravel() for parameter in adaptor.parameters()])


def run_worker(output_directory):
    paddle.distributed.init_parallel_env()
    rank = paddle.distributed.get_rank()
    gradients = compute_gradients(slice(2 * rank, 2 * rank + 2), data_parallel=True)
    np.save(f"{output_directory}/{rank}.npy", gradients)


def test_data_parallel_gradients_match_full_batch(tmp_path):
    python_path = os.pathsep.join([str(ROOT / "tests"), os.environ["PYTHONPATH"]])
    run_python(__file__, tmp_path, timeout=200, env={**os.environ, "PYTHONPATH": python_path})
    expected = compute_gradients(slice(None))
    for rank in (0, 1):
        assert_allclose(np.load(tmp_path / f"{rank}.npy"), expected)


if __name__ == "__main__":
    paddle.distributed.spawn(run_worker, (sys.argv[1],), nprocs=2, backend="gloo")
