"""Reads the parameters of a predictor from its sublayers, and checks that the kernels can use them."""

from __future__ import annotations

from typing import NamedTuple

from paddle_predictor._utils import paddle_compat
from paddle_predictor.fast_path.tensors import is_cpu_float32
from paddle import Tensor, nn


class Norm(NamedTuple):
    """The ReLU, layer norm and dropout after a convolution. `dropout_rate` is 0 in eval mode."""

    gamma: Tensor
    beta: Tensor
    epsilon: float
    dropout_rate: float


class Layer(NamedTuple):
    """A convolution with a weight (O, I, K) or, if `is_linear`, a projection with a weight (I, O)."""

    weight: Tensor
    bias: Tensor | None
    norm: Norm | None
    out_channels: int
    in_channels: int
    kernel_size: int
    is_linear: bool = False

    @property
    def weight_count(self) -> int:
        """The number of elements of the weight."""
        return self.out_channels * self.in_channels * self.kernel_size

    def get_parameters(self) -> list[Tensor]:
        """Return the weight, the bias, gamma and beta, omitting those that the layer does not have."""
        parameters = [self.weight] if self.bias is None else [self.weight, self.bias]
        return [*parameters, self.norm.gamma, self.norm.beta] if self.norm else parameters


class Network(NamedTuple):
    """Layers whose parameters the kernels can read. Only `validate_layers` creates one.

    Attributes:
        layers: All but the last have a `norm` and the same `kernel_size`. The last has `kernel_size=1`.
        parameters: The parameters of all layers, in order.
        weight_count: The number of elements of all weights.
        has_dropout: Whether any dropout rate is positive.
        signature: Equal for two networks with the same sizes, settings and parameter addresses.
    """

    layers: list[Layer]
    parameters: list[Tensor]
    weight_count: int
    has_dropout: bool
    signature: list[object]


def validate_layers(layers: list[Layer], in_channels: int) -> Network | None:
    """Return the network, or None unless the kernels, which do not check bounds, can read its parameters."""
    parameters, weight_count, has_dropout = [], 0, False
    signature: list[object] = []
    for layer in layers:
        if layer.in_channels != in_channels:
            return None
        out_channels, norm = layer.out_channels, layer.norm
        shape = (
            [in_channels, out_channels] if layer.is_linear else [out_channels, in_channels, layer.kernel_size]
        )
        signature += shape, layer.bias is None, norm and (norm.epsilon, norm.dropout_rate)
        for parameter in layer.get_parameters():
            if parameter is None or parameter.shape != shape or not is_cpu_float32(parameter):
                return None
            address = parameter.data_ptr()
            if not (address and parameter.is_contiguous()):
                return None
            parameters.append(parameter)
            signature.append(address)
            shape = [out_channels]
        weight_count += layer.weight_count
        has_dropout = has_dropout or bool(norm and norm.dropout_rate)
        in_channels = out_channels
    return Network(layers, parameters, weight_count, has_dropout, signature)


def read_layers(blocks: nn.LayerList, linear: nn.Layer, norm_type: type) -> list[Layer] | None:
    """Return the layers of a predictor, or None if its sublayers were replaced, hooked or reconfigured."""
    blocks_state = paddle_compat.get_unmodified_state(blocks, nn.LayerList)
    linear_state = paddle_compat.get_unmodified_state(linear, nn.Linear)
    if blocks_state is None or linear_state is None:
        return None
    (blocks_by_name, _), (_, linear_parameters) = blocks_state, linear_state
    layers: list[Layer] = []
    for block in blocks_by_name.values():
        layer = _read_block(block, norm_type)
        if layer is None or (layers and layer.kernel_size != layers[0].kernel_size):
            return None
        layers.append(layer)
    weight, bias = linear_parameters.get("weight"), linear_parameters.get("bias")
    if not layers or weight is None:
        return None
    in_channels, out_channels = weight.shape
    return [*layers, Layer(weight, bias, None, out_channels, in_channels, 1, is_linear=True)]


def _read_block(block: nn.Layer, norm_type: type) -> Layer | None:
    block_state = paddle_compat.get_unmodified_state(block, nn.Sequential)
    sublayers, _ = block_state or ({}, {})
    if len(sublayers) != 4:
        return None
    conv, relu, norm, dropout = sublayers.values()
    conv_state = paddle_compat.get_unmodified_state(conv, nn.Conv1D)
    norm_state = paddle_compat.get_unmodified_state(norm, norm_type)
    if conv_state is None or norm_state is None:
        return None
    if not (paddle_compat.get_unmodified_state(relu, nn.ReLU) and _is_standard_dropout(dropout)):
        return None
    (_, conv_parameters), (_, norm_parameters) = conv_state, norm_state
    weight, epsilon = conv_parameters.get("weight"), paddle_compat.get_norm_epsilon(norm)
    if weight is None or epsilon is None or norm.dim != 1:
        return None
    out_channels, in_channels, kernel_size = weight.shape
    if paddle_compat.get_same_padding_dilation(conv, kernel_size) != 1:
        return None
    gamma, beta = norm_parameters.get("weight"), norm_parameters.get("bias")
    norm = Norm(gamma, beta, epsilon, dropout.p if dropout.training else 0.0)
    return Layer(weight, conv_parameters.get("bias"), norm, out_channels, in_channels, kernel_size)


def _is_standard_dropout(dropout: nn.Layer) -> bool:
    if paddle_compat.get_unmodified_state(dropout, nn.Dropout) is None:
        return False
    return dropout.mode == "upscale_in_train" and dropout.axis is None and 0 <= dropout.p < 1
