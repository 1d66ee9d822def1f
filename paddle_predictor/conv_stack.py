"""The network that the duration and variance predictors share: convolution blocks and a projection."""

from __future__ import annotations

from paddle_predictor import fast_path
from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import upcast_half
from paddle_predictor.layer_norm import LayerNorm
from paddle_predictor.masked_fill import masked_fill
import paddle
from paddle import Tensor, nn


def build_conv_blocks(
    idim: int, n_layers: int, n_chans: int, kernel_size: int, dropout_rate: float, *, bias: bool = True
) -> nn.LayerList:
    """Build blocks of Conv1D, ReLU, LayerNorm and Dropout that map (B, idim, T) to (B, n_chans, T).

    Args:
        idim: The number of input channels.
        n_layers: The number of blocks.
        n_chans: The number of output channels of each block.
        kernel_size: The kernel size of the convolutions, which must be odd.
        dropout_rate: The dropout probability, in [0, 1).
        bias: Whether the convolutions have a bias.

    Returns:
        One `nn.Sequential` for each block, with PaddleSpeech's parameter names.

    Raises:
        TypeError: If a size is not an integer, or `dropout_rate` is not a number.
        ValueError: If a value is out of range.
    """
    in_channels = validation.validate_positive_int("idim", idim)
    n_chans = validation.validate_positive_int("n_chans", n_chans)
    kernel_size = validation.validate_positive_int("kernel_size", kernel_size, odd=True)
    dropout_rate = validation.validate_number("dropout_rate", dropout_rate, 0, 1)
    blocks = nn.LayerList()
    for _ in range(validation.validate_positive_int("n_layers", n_layers)):
        conv = nn.Conv1D(in_channels, n_chans, kernel_size, padding=kernel_size // 2, bias_attr=bool(bias))
        blocks.append(nn.Sequential(conv, nn.ReLU(), LayerNorm(n_chans, dim=1), nn.Dropout(dropout_rate)))
        in_channels = n_chans
    return blocks


def run_conv_stack(
    blocks: nn.LayerList,
    linear: nn.Layer,
    xs: Tensor,
    padding: Tensor | None,
    isolate_padding: bool = True,
) -> Tensor:
    """Apply the convolution blocks and the projection.

    Args:
        blocks: The result of `build_conv_blocks`.
        linear: The projection to N channels.
        xs: The input (B, T, C).
        padding: A boolean mask (B, T) that is true on padding, or None.
        isolate_padding: If true, the convolutions read zeros instead of the padding's values.

    Returns:
        The output (B, T, N), with zeros on padding.
    """
    if padding is not None and not isolate_padding:
        return _zero_padding(run_conv_stack(blocks, linear, xs, None), padding)
    if validation.is_empty(xs):
        return paddle.zeros([*xs.shape[:2], linear.weight.shape[1]], xs.dtype)
    ys = fast_path.run_conv_stack(blocks, linear, LayerNorm, xs, padding)
    return _run_native_ops(blocks, linear, xs, padding) if ys is None else ys


def _run_native_ops(blocks: nn.LayerList, linear: nn.Layer, xs: Tensor, padding: Tensor | None) -> Tensor:
    validation.check_same_precision("xs", xs, blocks.parameters()[0])
    # Each convolution must read zeros past an utterance's end, as it does without batching.
    valid_mask = None
    if padding is not None:
        xs = _zero_padding(xs, padding)
        if len(blocks) > 1:
            valid_mask = (~padding).astype(xs.dtype).unsqueeze(1)
    hs = xs.transpose([0, 2, 1])
    for index, block in enumerate(blocks):
        if index > 0 and valid_mask is not None:
            # Under mixed precision a block may change the dtype.
            hs = hs * (valid_mask if hs.dtype == xs.dtype else valid_mask.astype(hs.dtype))
        hs = block(hs)
    ys = linear(hs.transpose([0, 2, 1]))
    if paddle.in_dynamic_mode():
        # Paddle's ReLU turns NaN into 0, which would turn invalid input into a plausible prediction.
        ys = (upcast_half(ys) + (upcast_half(xs).detach() * 0).sum(2, keepdim=True)).astype(ys.dtype)
    return ys if padding is None else _zero_padding(ys, padding)


def _zero_padding(xs: Tensor, padding: Tensor) -> Tensor:
    """Return `xs` (B, T, C) with zeros where `padding` (B, T) is true."""
    mask = padding.unsqueeze(2)
    mask.stop_gradient = True
    if paddle.in_dynamic_mode() or xs.shape[2] < 0:
        return masked_fill(xs, mask, 0.0)
    # `masked_fill` cannot assume that B and T match, and would add ten ops to a static graph.
    return paddle.where(
        mask if xs.shape[2] == 1 else mask.tile([1, 1, xs.shape[2]]), paddle.zeros_like(xs), xs
    )
