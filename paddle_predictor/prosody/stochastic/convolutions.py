"""The convolutions of the stochastic duration predictor, on channels-last tensors (B, T, C)."""

from __future__ import annotations

from paddle_predictor import fast_path
from paddle_predictor._utils import paddle_compat
from paddle_predictor.layer_norm import LayerNorm
import paddle
from paddle import Tensor, nn


def apply_conv(conv: nn.Layer, x: Tensor) -> Tensor:
    """Apply a pointwise or depthwise `Conv1D` to a channels-last tensor.

    This computes with the layer's weights directly, which avoids two transposes and Paddle's slow grouped
    kernel. A layer that has been modified or replaced is called normally.

    Args:
        conv: The convolution, with padding that preserves the length.
        x: The input, (B, T, in_channels).

    Returns:
        The output, (B, T, out_channels).
    """
    dilation = None
    if paddle_compat.get_unmodified_state(conv, nn.Conv1D) is not None:
        dilation = paddle_compat.get_same_padding_dilation(conv, conv.weight.shape[2])
    if dilation is None:
        return conv(x.transpose([0, 2, 1])).transpose([0, 2, 1])
    _, channels_per_group, kernel_size = conv.weight.shape
    if kernel_size > 1 or channels_per_group != x.shape[2]:
        return _apply_depthwise_conv(x, conv.weight.squeeze(1).t().unbind(), conv.bias, dilation)
    output = fast_path.run_pointwise_conv(x, conv.weight, conv.bias)
    if output is None:
        # Use a matmul even for one input channel. With fewer tokens than channels, oneDNN stores a broadcast
        # product as (B, C, T), and a later matmul reads it as (B, T, C). `transpose_y` cannot replace `t()`
        # either, because oneDNN computes wrong values with it for one input channel.
        output = x @ conv.weight.squeeze(2).t() + conv.bias
    return output


def _apply_depthwise_conv(x: Tensor, tap_weights: list[Tensor], bias: Tensor, dilation: int) -> Tensor:
    """Sum shifted copies of `x` (B, T, C), each multiplied by the weights (C,) of one kernel tap."""
    total_padding = dilation * (len(tap_weights) - 1)
    if not total_padding:
        return x * tap_weights[0] + bias
    # Concatenate zeros, because `pad` pads the last axis instead in a Paddle 2.6 static graph.
    batch_size = x.shape[0] if x.shape[0] > 0 else paddle.shape(x)[0]
    zeros = paddle.zeros([batch_size, total_padding // 2, x.shape[2]], x.dtype)
    padded = paddle.concat([zeros, x, zeros], 1)
    output = bias
    for index, tap_weight in enumerate(tap_weights):
        start = index * dilation
        # The stop index is relative to the end, because T may be dynamic.
        stop = start - total_padding if start < total_padding else None
        output = padded[:, start:stop] * tap_weight + output
    return output


class DilatedSeparableConvs(nn.Layer):
    """A stack of residual blocks, each with a dilated depthwise convolution and a pointwise convolution.

    Args:
        channels: The number of input and output channels.
        kernel_size: The kernel size of the depthwise convolutions. Block `i` has dilation `kernel_size**i`.
        layer_count: The number of blocks.
        dropout_rate: The dropout rate at the end of each block.
    """

    def __init__(self, channels: int, kernel_size: int, layer_count: int, dropout_rate: float = 0.0) -> None:
        super().__init__()
        self.convs = nn.LayerList()
        for index in range(layer_count):
            dilation = kernel_size**index
            padding = dilation * (kernel_size // 2)
            # The keys are the indices of these layers in PaddleSpeech's `Sequential`, so state dicts match.
            block = {
                "0": nn.Conv1D(
                    channels, channels, kernel_size, padding=padding, dilation=dilation, groups=channels
                ),
                "2": LayerNorm(channels),
                "5": nn.Conv1D(channels, channels, 1),
                "7": LayerNorm(channels),
                "10": nn.Dropout(dropout_rate),
            }
            self.convs.append(nn.LayerDict(block))

    def forward(self, x: Tensor, valid_mask: Tensor) -> Tensor:
        """Transform `x` (B, T, channels). `valid_mask` (B, T, 1) is 0 on padding and 1 elsewhere."""
        for block in self.convs:
            depthwise_conv, depthwise_norm, pointwise_conv, pointwise_norm, dropout = block.values()
            hidden = nn.functional.gelu(depthwise_norm(apply_conv(depthwise_conv, x * valid_mask)))
            x = x + dropout(nn.functional.gelu(pointwise_norm(apply_conv(pointwise_conv, hidden))))
        return x * valid_mask
