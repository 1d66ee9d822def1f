"""Checks the kernels on random shapes, with guard values around every buffer.

Usage: python random_shapes.py [PANEL_WIDTH]. test_kernels.py runs it with various settings of Numba.
"""

import copy
import math
import sys
import zlib  # noqa: F401  Paddle 2.6.2 needs it loaded first.

import numpy as np
from helpers import assert_allclose, make_batch, perturb_parameters, to_tensor
from hypothesis import example, given, settings
from hypothesis import strategies as st

from paddle_predictor import LayerNorm, fast_path
from paddle_predictor.conv_stack import build_conv_blocks, run_conv_stack
from paddle_predictor.fast_path import convolution
from paddle_predictor.fast_path.compiled import target
import paddle

GUARD_SIZE, GUARD_VALUE = 256, np.float32(-1.2345e30)
guarded_arrays = []
reproducible = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def allocate_with_guards(*shape):
    """Return an array of NaN, so that reading an unwritten element shows in the result."""
    storage = np.full(math.prod(shape) + 2 * GUARD_SIZE, GUARD_VALUE)
    storage[GUARD_SIZE:-GUARD_SIZE] = np.nan
    guarded_arrays.append(storage)
    return storage[GUARD_SIZE:-GUARD_SIZE].reshape(shape)


def check_guards():
    assert guarded_arrays
    for storage in guarded_arrays:
        assert (storage[:GUARD_SIZE] == GUARD_VALUE).all() and (storage[-GUARD_SIZE:] == GUARD_VALUE).all()
    guarded_arrays.clear()
    scheduler._scratch.size = -1  # The next example allocates its own scratch memory.


def compute_output_and_gradients(function, xs, parameters):
    xs = to_tensor(xs, stop_gradient=False)
    output = function(xs)
    direction = np.random.default_rng(1).standard_normal(output.shape).astype("float32")
    grads = paddle.grad((output * to_tensor(direction).astype(output.dtype)).sum(), [xs, *parameters])
    return [tensor.numpy() for tensor in (output, *grads)]


@reproducible
@given(
    lengths=st.lists(st.integers(0, 6) | st.integers(0, 70), min_size=1, max_size=4).filter(any),
    in_channels=st.integers(1, 70),
    hidden_channels=st.integers(5, 70),
    out_channels=st.just(1) | st.integers(1, 40),
    layer_count=st.integers(1, 3),
    kernel_size=st.sampled_from([1, 3, 5, 7, 9, 11]),
    has_holes=st.booleans(),
    has_outlier=st.booleans(),
    training=st.booleans(),
)
@example([900, 700], 5, 33, 1, 2, 3, False, False, True)  # Several tasks and passes.
@example([40], 450, 9, 3, 1, 9, False, False, False)  # Several blocks of the product's depth.
def check_conv_stack(
    lengths,
    in_channels,
    hidden_channels,
    out_channels,
    layer_count,
    kernel_size,
    has_holes,
    has_outlier,
    training,
):
    paddle.seed(0)
    blocks = build_conv_blocks(in_channels, layer_count, hidden_channels, kernel_size, 0.0)
    network = perturb_parameters(
        paddle.nn.LayerList([blocks, paddle.nn.Linear(hidden_channels, out_channels)])
    )
    for conv, *_ in (block.children() for block in blocks):
        # Near the ReLU's kink, a rounding error would change the gradient by much more than the tolerance.
        conv.bias.set_value(np.resize(np.float32([12, -12, 10]), hidden_channels))
    if training:
        network.train()
    xs, mask = make_batch(lengths, in_channels)
    if has_holes:
        mask[:, 2::7] = True
        xs[mask] = np.nan
    if has_outlier:
        xs[:, 0] *= 1e-3  # This disables Winograd's algorithm.
    padding, reference = to_tensor(mask), copy.deepcopy(network)
    reference.to(dtype="float64")  # This makes it run on Paddle's ops.

    def run_kernels(inputs):
        return fast_path.run_conv_stack(*network, LayerNorm, inputs, padding)

    actual = compute_output_and_gradients(run_kernels, xs, network.parameters())
    expected = compute_output_and_gradients(
        lambda inputs: run_conv_stack(*reference, inputs, padding),
        xs.astype("float64"),
        reference.parameters(),
    )
    assert_allclose(actual[0], expected[0], scale=max(1, np.abs(expected[0]).max()))
    for actual_grad, expected_grad in zip(actual[1:], expected[1:]):
        assert_allclose(actual_grad, expected_grad)
    check_guards()


@settings(reproducible, max_examples=15)
@given(st.integers(1, 14), st.integers(2, 9), st.integers(1, 40), st.integers(2, 40))
def check_bilstm(batch_size, length, in_channels, hidden_size):
    paddle.seed(0)
    pair = paddle.nn.LayerList(paddle.nn.LSTM(in_channels, hidden_size) for _ in range(2))
    xs, _ = make_batch([length] * batch_size, in_channels)
    reverse_indices = to_tensor(np.tile(np.arange(length)[::-1], (batch_size, 1)))
    actual = compute_output_and_gradients(
        lambda inputs: fast_path.run_bilstm(*pair, inputs, reverse_indices), xs, pair.parameters()
    )
    expected = compute_output_and_gradients(
        lambda inputs: paddle.concat([pair[0](inputs)[0], pair[1](inputs.flip(1))[0].flip(1)], 2),
        xs,
        pair.parameters(),
    )
    for actual_values, expected_values in zip(actual, expected):
        assert_allclose(actual_values, expected_values)
    check_guards()


def check_out_of_bounds_access_is_reported():
    program = scheduler.Program()
    values = program.retain(np.zeros(5, np.float32))
    weights.add_packing(
        program, weights.Weight(values, 2, 3, 1, 0, 3, 1, 1), winograd.make_direct_algorithm(1)
    )
    program.run(1)
    assert isinstance(kernel_errors.pop().exc_value, IndexError)


if __name__ == "__main__":
    target.PANEL_WIDTH = int(sys.argv[1]) if sys.argv[1:] else target.PANEL_WIDTH
    # These modules read the panel width when they are imported.
    from paddle_predictor.fast_path.compiled import memory, scheduler, weights, winograd

    memory.allocate, convolution.MIN_WEIGHT_COUNT = allocate_with_guards, 0
    # A C function cannot raise, so Numba reports a failed bounds check to this hook.
    kernel_errors = []
    sys.unraisablehook = kernel_errors.append
    check_conv_stack()
    check_bilstm()
    if target.CHECK_BOUNDS:
        check_out_of_bounds_access_is_reported()
    assert not kernel_errors, kernel_errors[0].exc_value
    print(memory.PANEL_WIDTH)
