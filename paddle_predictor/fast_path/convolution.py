"""The predictors' network and the pointwise convolution, each as one differentiable op on the kernels."""

from __future__ import annotations

import numpy as np

from paddle_predictor._utils.arrays import to_tensor
from paddle_predictor.fast_path import compiled
from paddle_predictor.fast_path.autograd import attach_backward
from paddle_predictor.fast_path.layers import Layer, read_layers, validate_layers
from paddle_predictor.fast_path.tensors import is_supported, view_as_array
import paddle
from paddle import Tensor, nn

# A call uses the kernels if it reaches either limit, so that a unit test on tiny layers compiles nothing.
# The choice depends on shapes alone, which keeps results reproducible.
MIN_WEIGHT_COUNT = 20_000
MIN_MULTIPLY_ADDS = 2_000_000


def run_conv_stack(
    blocks: nn.LayerList, linear: nn.Layer, norm_type: type, xs: Tensor, padding: Tensor | None
) -> Tensor | None:
    """Run blocks of Conv1D, ReLU, layer norm and dropout, followed by a projection.

    In eval mode nothing is saved for the backward pass, which then repeats the forward pass.

    Args:
        blocks: The blocks, as `build_conv_blocks` returns them.
        linear: The projection to N channels.
        norm_type: The class of the blocks' layer norm.
        xs: The input (B, T, C).
        padding: A boolean mask (B, T) that is true on padding, or None.

    Returns:
        The output (B, T, N) with zeros on padding, or None to fall back to Paddle's ops.
    """
    layers = read_layers(blocks, linear, norm_type) if is_supported(xs) else None
    return None if layers is None else _run_layers(layers, xs, padding, linear.training)


def run_pointwise_conv(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """Apply a convolution of kernel size 1 to channels-last input.

    Args:
        x: The input (B, T, I).
        weight: The weight (O, I, 1).
        bias: The bias (O,), or None.

    Returns:
        The output (B, T, O), or None to fall back to Paddle's ops.
    """
    if not is_supported(x):
        return None
    out_channels, in_channels, _ = weight.shape
    return _run_layers([Layer(weight, bias, None, out_channels, in_channels, 1)], x, None, training=True)


def _run_layers(layers: list[Layer], xs: Tensor, padding: Tensor | None, training: bool) -> Tensor | None:
    batch_size, length, channels = xs.shape
    network = validate_layers(layers, channels)
    if network is None:
        return None
    if (
        network.weight_count < MIN_WEIGHT_COUNT
        and network.weight_count * batch_size * length < MIN_MULTIPLY_ADDS
    ):
        return None
    # As bytes, the mask is quick to count and can be the key of a cache.
    padding_bytes = bytes(batch_size * length) if padding is None else padding.numpy().tobytes()
    if 0 not in padding_bytes:
        return None
    values, inputs = view_as_array(xs), [xs, *network.parameters]
    needs_grad = paddle.is_grad_enabled() and not all(tensor.stop_gradient for tensor in inputs)
    layout = compiled.choose_layout(network, values, padding_bytes, training and needs_grad)
    # The seed comes from Paddle, so that `paddle.seed` fixes it.
    dropout_seed = paddle.randint(2**31 - 1).item() if network.has_dropout else 0
    if not needs_grad:
        return to_tensor(compiled.run_inference(network, values, layout, dropout_seed))

    training_pass = compiled.TrainingPass(network, layout, dropout_seed)
    if training:
        output = training_pass.forward(values)
    else:
        output = compiled.run_inference(network, values, layout, dropout_seed)
    # Detached, because the graph would otherwise keep itself alive through its own hook.
    detached_xs, version, needs_input_grad = xs.detach(), xs.inplace_version, not xs.stop_gradient

    def backward(grad_output: np.ndarray) -> list[np.ndarray]:
        if validate_layers(layers, channels) is None:
            raise RuntimeError("The layer's parameters were cast, moved or reshaped before the backward pass")
        if not training_pass.has_saved_tensors():
            if detached_xs.inplace_version != version:
                raise RuntimeError("xs was changed in place between the forward and the backward pass")
            training_pass.forward(view_as_array(detached_xs))
        return training_pass.backward(grad_output, needs_input_grad)

    return attach_backward(output, inputs, backward)
