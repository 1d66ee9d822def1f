"""The connection to Paddle's autograd: hooks, unsupported uses, and Ctrl-C during a backward pass."""

import ctypes
import gc
import inspect
import itertools
import signal
import sys
import weakref

import numpy as np
import pytest
from helpers import assert_allclose, make_batch, perturb_parameters, to_tensor
from threadpoolctl import threadpool_limits

from paddle_predictor import LengthRegulator, VariancePredictor, plain_ops
from paddle_predictor.fast_path.autograd import attach_backward
from paddle_predictor.fast_path.compiled import scheduler
import paddle

XS = make_batch([30], 4)[0]
# A hook in C, so that the signal is still pending when the next callback in Python starts.
SET_INTERRUPT = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyErr_SetInterrupt", ctypes.pythonapi))


@pytest.fixture
def layer():
    return perturb_parameters(VariancePredictor(4, 1, 8))


def expand(xs):
    return LengthRegulator()(xs, paddle.full(xs.shape[:2], 2))


def test_paddle_grad_applies_hooks_on_the_output(layer):
    def compute_gradients():
        xs = to_tensor(XS, stop_gradient=False)
        output = layer(xs)
        output.register_hook(lambda grad: 3 * grad)
        return paddle.grad((output**2).sum(), [xs, layer.conv[0][0].weight, layer.linear.bias])

    actual_grads = compute_gradients()
    with plain_ops():
        for actual, expected in zip(actual_grads, compute_gradients()):
            assert_allclose(actual, expected)


def test_output_can_be_modified_in_place_and_used_twice():
    xs = to_tensor(XS, stop_gradient=False)
    frames = expand(xs)
    frames.scale_(3.0)
    (frames.sum() + frames.sum()).backward()
    np.testing.assert_array_equal(xs.grad, np.full_like(XS, 12))


@pytest.mark.parametrize("training", [False, True])
def test_retained_graph_allows_repeated_backward_passes(layer, training):
    layer.train() if training else layer.eval()
    xs = to_tensor(XS, stop_gradient=False)
    loss = expand(layer(xs)).square().sum()
    loss.backward(retain_graph=True)
    once = xs.grad.numpy()
    loss.backward(retain_graph=True)
    loss.backward()
    assert once.any()
    assert_allclose(xs.grad, 3 * once)


def test_saved_arrays_are_freed_with_the_output_without_garbage_collection():
    xs, saved = to_tensor(XS, stop_gradient=False), XS.copy()
    saved_reference = weakref.ref(saved)
    output = attach_backward(XS.copy(), [xs], lambda grad, saved=saved: [grad * saved])
    del saved
    assert saved_reference() is not None
    del output
    assert saved_reference() is None


@pytest.mark.parametrize("final_call", ["backward", "paddle.grad"])
def test_gradient_penalty_through_predictor_raises(layer, backend, final_call):
    xs = to_tensor(XS, stop_gradient=False)
    loss = layer(xs).sum()
    with pytest.raises((RuntimeError, OSError), match="create_graph"):
        total = loss + paddle.grad(loss, xs, create_graph=True)[0].square().sum()
        if final_call == "backward":
            total.backward()
        else:
            paddle.grad(total, layer.parameters())


def test_gradient_penalty_through_regulator_raises():
    xs = to_tensor(XS, stop_gradient=False)
    with pytest.raises((RuntimeError, OSError), match="no second derivatives"):
        paddle.grad(expand(xs).square().sum(), xs, create_graph=True)


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("call", [lambda loss, _: loss.backward(), paddle.grad], ids=["backward", "grad"])
def test_signal_during_native_ops_raises_its_original_exception(error_type, call):
    def handle_signal(*_):
        raise error_type

    xs = to_tensor(XS, stop_gradient=False)
    frames = expand(xs)
    frames.register_hook(SET_INTERRUPT)
    loss, previous_handler = frames.sum(), signal.signal(signal.SIGINT, handle_signal)
    try:
        with pytest.raises(error_type):
            call(loss, xs)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert sys.getprofile() is None


def interrupt_backward(loss, call_index):
    """Raise KeyboardInterrupt in Python call number `call_index`, and return whether that call exists."""
    call_counter, interrupted_code = itertools.count(), []

    def trace(frame, *_):
        # A tracer would interrupt a generator where no signal can: before its `try`, or while it is freed.
        if not frame.f_code.co_flags & inspect.CO_GENERATOR and next(call_counter) == call_index:
            interrupted_code.append(frame.f_code)
            raise KeyboardInterrupt

    previous_trace = sys.gettrace()
    loss.register_hook(lambda _: sys.settrace(trace))
    # A collection may run unrelated callbacks and finalizers, and Python discards their exceptions.
    gc.disable()
    try:
        loss.backward()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous_trace)
        gc.enable()
    assert not interrupted_code, "the interrupt was lost"
    return False


def test_keyboard_interrupt_anywhere_in_backward_propagates(layer, monkeypatch):
    monkeypatch.setattr(scheduler, "MIN_PARALLEL_MULTIPLY_ADDS", 0)
    layer.train()

    def compute_gradient():
        paddle.seed(0)
        return paddle.grad(layer(to_tensor(XS)).sum(), layer.conv[0][0].weight)[0].numpy()

    with threadpool_limits(2, "blas"):
        expected, error_state = compute_gradient(), np.geterr()
        for call_index in itertools.count():
            if not interrupt_backward(layer(to_tensor(XS)).sum(), call_index):
                break
            assert np.geterr() == error_state, call_index
        np.testing.assert_array_equal(compute_gradient(), expected)
    assert call_index > 50
