"""Connects a result that was computed outside Paddle to Paddle's autograd graph.

`PyLayer` is the usual way, but it has two defects (Paddle 2.6 to 3.3). A second backward pass through a
retained graph crashes the process. And `paddle.grad` with respect to only some of its inputs raises an error
unless `backward` returns None for the others, which Paddle does not identify.

This module builds a chain of native ops on proxies instead, and replaces their data:

    input -> reshape (proxy) -> concat -> sin (holds the result) -> reshape -> output

Each proxy holds a single number, so the ops cost almost nothing. A hook on `sin` computes the true gradients,
and a hook on each proxy substitutes its gradient for the dummy one that arrives there.

Paddle also converts every exception from a hook into `OSError`, including `KeyboardInterrupt`.
`_make_interruptible` restores the original exception.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Sequence
from functools import partial
from types import FrameType

import numpy as np

from paddle_predictor._utils import paddle_compat
from paddle_predictor._utils.arrays import to_tensor
from paddle_predictor.fast_path.tensors import view_as_array
import paddle
from paddle import Tensor

Backward = Callable[[np.ndarray], Sequence[np.ndarray]]
_Hook = Callable[[Tensor], Tensor | None]


def attach_backward(value: np.ndarray, inputs: Sequence[Tensor], backward: Backward) -> Tensor:
    """Return `value` as a tensor that is differentiable with respect to `inputs`.

    Args:
        value: The float32 result. The tensor takes over its memory.
        inputs: The tensors from which `value` was computed.
        backward: Maps the gradient of `value` to a float32 gradient for each of `inputs`. The entries for
            inputs with `stop_gradient` are ignored. It is called once in each backward pass.
    """
    indices = [index for index, tensor in enumerate(inputs) if not tensor.stop_gradient]
    if not (indices and paddle.is_grad_enabled()):
        return to_tensor(value)
    ops = paddle_compat.get_c_ops()
    # Each proxy costs an op and a hook, so all vectors share one.
    vector_indices = [index for index in indices if inputs[index].ndim == 1]
    groups = [[index] for index in indices if index not in vector_indices]
    proxies = [ops.reshape(inputs[index], [-1]) for (index,) in groups]
    if vector_indices:
        groups.append(vector_indices)
        proxies.append(ops.concat([inputs[index] for index in vector_indices], 0))

    pending_grads: dict[int, np.ndarray] = {}

    def compute_gradients(grad_output: Tensor) -> Tensor:
        # NaN propagates silently, as in Paddle's own ops. The outer context changes nothing, but restores
        # the setting if KeyboardInterrupt is raised while the inner one is entered or left.
        with np.errstate(), np.errstate(all="ignore"):
            grads = backward(view_as_array(grad_output))
        for proxy_index, group in enumerate(groups):
            flat_grads = [grads[index].ravel() for index in group]
            pending_grads[proxy_index] = np.concatenate(flat_grads) if len(group) > 1 else flat_grads[0]
        return to_tensor(np.zeros(len(groups), np.float32), like=grad_output)

    def inject_gradient(proxy_index: int, dummy_grad: Tensor) -> Tensor:
        # If an input of a later op was on another device, the gradient is on that device too.
        return to_tensor(pending_grads.pop(proxy_index), like=dummy_grad)

    scalar = to_tensor(np.zeros(1, np.float32))
    for proxy_index, proxy in enumerate(proxies):
        paddle_compat.replace_data(proxy, scalar)
        proxy.register_hook(_make_interruptible(partial(inject_gradient, proxy_index)))
    concatenated = ops.concat(proxies, 0)
    concatenated.register_hook(_make_interruptible(_reject_second_derivative))
    result = ops.sin(concatenated)
    result.register_hook(_make_interruptible(compute_gradients))
    paddle_compat.replace_data(result, to_tensor(value))
    # One more op, so that the caller's own hooks run before `compute_gradients`.
    return ops.reshape(result, list(value.shape))


def _reject_second_derivative(grad: Tensor) -> None:
    # The gradient of `sin` depends on its input, so it has a graph exactly if `create_graph` is set.
    if not grad.is_leaf:
        raise RuntimeError("paddle_predictor's layers have no second derivatives: create_graph must be False")


def _make_interruptible(hook: _Hook) -> _Hook:
    """Wrap `hook` so that `KeyboardInterrupt` and `SystemExit` reach the caller of `backward` unchanged.

    A signal that arrives during Paddle's own ops is raised when the next hook starts. That is before any
    `try` in a function, but a generator resumes inside its `try`. A profile function then replaces Paddle's
    `OSError` with the original exception.
    """

    def run_hook() -> Generator[Tensor | None, Tensor, None]:
        try:
            # The list is emptied as it is yielded, so that the generator keeps no gradient alive.
            results: list[Tensor | None] = [None]
            while True:
                results.append(hook((yield results.pop())))
        except (KeyboardInterrupt, SystemExit) as error:
            sys.setprofile(partial(_raise_in_frame, sys._getframe(1), error))
            raise

    generator = run_hook()
    next(generator)
    return generator.send


def _raise_in_frame(caller: FrameType, error: BaseException, frame: FrameType, *_: object) -> None:
    """Replace the exception that leaves `caller` with `error`. Python then removes this profile function."""
    if frame is caller:
        raise error
