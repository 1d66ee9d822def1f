"""The kernels on worker threads, on the caller's threads, and after a fork."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import make_batch, perturb_parameters, to_tensor
from threadpoolctl import threadpool_limits

from paddle_predictor import DurationPredictor
from paddle_predictor.fast_path.compiled import inference, scheduler, training
import paddle


@pytest.fixture
def layer():
    return perturb_parameters(DurationPredictor(16, 2, 128))


def use_thread_count(monkeypatch, thread_count):
    for module in (inference, training):
        monkeypatch.setattr(module, "choose_thread_count", lambda _: thread_count)


@pytest.mark.parametrize("kernel_size", [1, 3, 9])
@pytest.mark.parametrize("lengths", [[5], [100], [2000, 1500]])
def test_results_are_bitwise_equal_on_any_thread_count(monkeypatch, kernel_size, lengths):
    layer, (xs, mask) = DurationPredictor(16, 2, 100, kernel_size), make_batch(lengths, 16)

    def run_step(thread_count):
        use_thread_count(monkeypatch, thread_count)
        paddle.seed(1)
        inputs = to_tensor(xs, stop_gradient=False)
        output = layer(inputs, to_tensor(mask))
        grads = paddle.grad(output.square().sum(), [inputs, *layer.parameters()])
        with paddle.no_grad():
            inference_output = layer(inputs, to_tensor(mask))
        return np.concatenate([tensor.numpy().ravel() for tensor in (output, inference_output, *grads)])

    expected = run_step(1)
    assert np.isfinite(expected).all()
    for thread_count in (2, 3, 4):
        np.testing.assert_array_equal(run_step(thread_count), expected)


@pytest.mark.parametrize("blas_threads, expected", [(1, 1), (2, 2), (9, 4)])
def test_thread_count_follows_blas_limit(blas_threads, expected):
    with threadpool_limits(blas_threads, "blas"):
        assert scheduler.choose_thread_count(10**9) == expected
        assert scheduler.choose_thread_count(1000) == 1


def test_concurrent_callers_get_their_own_results(layer, monkeypatch):
    use_thread_count(monkeypatch, 2)
    inputs = [to_tensor(make_batch([length], 16, seed=length)[0]) for length in (5, 80, 3000, 4000)] * 4
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(layer, inputs))
    for xs, actual in zip(inputs, outputs):
        np.testing.assert_array_equal(actual, layer(xs))


def test_forked_process_starts_its_own_workers(layer, monkeypatch):
    use_thread_count(monkeypatch, 2)
    xs = to_tensor(make_batch([500], 16)[0])
    expected = layer(xs).numpy()

    def check_child():
        np.testing.assert_array_equal(layer(xs), expected)
        assert "paddle_predictor_0" in [thread.name for thread in threading.enumerate()]

    child = multiprocessing.get_context("fork").Process(target=check_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
