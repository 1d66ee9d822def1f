"""The normalizing flows of the stochastic duration predictor, with PaddleSpeech's state-dict keys.

Every flow takes the same arguments, with channels last:

- `z` (B, T, 2) is the variable to transform.
- `valid_mask` (B, T, 1) is 0 on padding and 1 elsewhere.
- `context` (B, T, channels) is the conditioning input.
- `inverse` selects the inverse transform.

It returns the transformed `z` and the log-determinant (B,) of the Jacobian of the forward transform.
"""

from __future__ import annotations

from paddle_predictor.prosody.stochastic.convolutions import DilatedSeparableConvs, apply_conv
from paddle_predictor.prosody.stochastic.spline import apply_spline
import paddle
from paddle import Tensor, nn

SPLINE_BIN_COUNT = 10
SPLINE_TAIL_BOUND = 5.0


class AffineFlow(nn.Layer):
    """Scales and shifts each of the two channels."""

    def __init__(self) -> None:
        super().__init__()
        # `m` is the shift and `logs` is the log scale.
        self.m = _create_zero_parameter([2, 1])
        self.logs = _create_zero_parameter([2, 1])

    def forward(
        self, z: Tensor, valid_mask: Tensor, context: Tensor, inverse: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the transformed `z` and the log-determinant. `context` is not used."""
        shift, log_scale = self.m.flatten(), self.logs.flatten()
        z = (z - shift) / log_scale.exp() if inverse else z * log_scale.exp() + shift
        return z * valid_mask, (log_scale * valid_mask).sum([1, 2])


class FlipFlow(nn.Layer):
    """Exchanges the two channels."""

    def forward(
        self, z: Tensor, valid_mask: Tensor, context: Tensor, inverse: bool = False
    ) -> tuple[Tensor, float]:
        """Return the flipped `z` and a log-determinant of 0. The transform is its own inverse."""
        return paddle.concat([z[:, :, 1:], z[:, :, :1]], 2), 0.0


class SplineCouplingFlow(nn.Layer):
    """Transforms the second channel with a spline that is predicted from the first channel and the context.

    Args:
        channels: The number of channels of the context and of the convolutions.
        kernel_size: The kernel size of the depthwise convolutions.
        layer_count: The number of convolution blocks.
    """

    def __init__(self, channels: int, kernel_size: int, layer_count: int) -> None:
        super().__init__()
        self.logit_scale = channels**-0.5
        self.input_conv = nn.Conv1D(1, channels, 1)
        self.dds_conv = DilatedSeparableConvs(channels, kernel_size, layer_count)
        # The outputs are a width and a height for each bin, and a slope for each interior knot.
        self.proj = nn.Conv1D(channels, 3 * SPLINE_BIN_COUNT - 1, 1)
        self.proj.weight = _create_zero_parameter(self.proj.weight.shape)
        self.proj.bias = _create_zero_parameter(self.proj.bias.shape)

    def forward(
        self, z: Tensor, valid_mask: Tensor, context: Tensor, inverse: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the transformed `z` and the log-determinant."""
        first_channel, second_channel = z.split(2, 2)
        hidden = self.dds_conv(apply_conv(self.input_conv, first_channel) + context, valid_mask)
        spline_parameters = apply_conv(self.proj, hidden)
        bin_logits = spline_parameters[:, :, : 2 * SPLINE_BIN_COUNT] * self.logit_scale
        bin_logits = bin_logits.reshape([0, 0, 2, SPLINE_BIN_COUNT])
        raw_slopes = spline_parameters[:, :, 2 * SPLINE_BIN_COUNT :]
        second_channel, log_derivative = apply_spline(
            second_channel, bin_logits, raw_slopes, SPLINE_TAIL_BOUND, inverse=inverse
        )
        z = paddle.concat([first_channel, second_channel], 2) * valid_mask
        return z, (log_derivative * valid_mask).sum([1, 2])


def build_flows(coupling_count: int, channels: int, kernel_size: int, layer_count: int) -> nn.LayerList:
    """Build an `AffineFlow` followed by `coupling_count` pairs of `SplineCouplingFlow` and `FlipFlow`."""
    flows = nn.LayerList([AffineFlow()])
    for _ in range(coupling_count):
        flows.extend([SplineCouplingFlow(channels, kernel_size, layer_count), FlipFlow()])
    return flows


def apply_flows(flows: nn.LayerList, z: Tensor, valid_mask: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
    """Apply `flows` in the forward direction, and return the result and the summed log-determinants (B,)."""
    total_log_determinant = 0.0
    for flow in flows:
        z, log_determinant = flow(z, valid_mask, context)
        total_log_determinant = log_determinant + total_log_determinant
    return z, total_log_determinant


def _create_zero_parameter(shape: list[int]) -> Tensor:
    return paddle.create_parameter(list(shape), "float32", default_initializer=nn.initializer.Constant())
