"""The reference encoder of Skerry-Ryan et al. (2018), which summarizes an utterance in one vector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypedDict

from paddle_predictor._utils import validation
from paddle_predictor._utils.expansion import gather_per_row
from paddle_predictor._utils.tensors import make_constant
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.config.constraints import Constraint
from paddle_predictor.masked_fill import masked_fill
import paddle
from paddle import Tensor, nn

DEFAULT_CONV_CHANNELS = (32, 32, 64, 64, 128, 128)
BATCH_NORM_MOMENTUM = 0.9
BATCH_NORM_EPSILON = 1e-5

# The predicate receives the inverted mask, which must be a nonempty run of ones followed by zeros.
_TRAILING_PADDING = Constraint(
    "true only on trailing padding, after at least one valid frame",
    lambda valid_mask: (valid_mask[:, :1] > 0) & (valid_mask.cumprod(1) == valid_mask),
)


class ReferenceEncoderOptions(TypedDict, total=False):
    """The keyword arguments of `ReferenceEncoder` other than `idim`."""

    conv_layers: int
    conv_chans_list: Sequence[int]
    conv_kernel_size: int
    conv_stride: int
    gru_layers: int
    gru_units: int


class ReferenceEncoder(nn.Layer):
    """Applies strided blocks of Conv2D, batch normalization and ReLU, followed by a GRU.

    The arguments and the state-dict keys are those of PaddleSpeech's `ReferenceEncoder`. `StyleEncoder`
    documents the arguments.
    """

    def __init__(
        self,
        idim: int = 80,
        conv_layers: int = 6,
        conv_chans_list: Sequence[int] = DEFAULT_CONV_CHANNELS,
        conv_kernel_size: int = 3,
        conv_stride: int = 2,
        gru_layers: int = 1,
        gru_units: int = 128,
    ) -> None:
        super().__init__()
        if len(conv_chans_list) != validation.validate_positive_int("conv_layers", conv_layers):
            raise ValueError(
                f"conv_chans_list must have conv_layers={conv_layers} entries, got {list(conv_chans_list)}"
            )
        self.idim = validation.validate_positive_int("idim", idim)
        self.stride = validation.validate_positive_int("conv_stride", conv_stride)
        kernel_size = validation.validate_positive_int("conv_kernel_size", conv_kernel_size, odd=True)

        layers = []
        band_count = idim
        for in_channels, out_channels in zip([1, *conv_chans_list], conv_chans_list):
            conv = nn.Conv2D(
                in_channels,
                validation.validate_positive_int("conv_chans_list", out_channels),
                kernel_size,
                stride=conv_stride,
                padding=kernel_size // 2,
                bias_attr=False,
            )
            layers += [conv, nn.BatchNorm2D(out_channels, BATCH_NORM_MOMENTUM, BATCH_NORM_EPSILON), nn.ReLU()]
            band_count = math.ceil(band_count / conv_stride)
        self.convs = nn.Sequential(*layers)
        self.gru_input_size = band_count * conv_chans_list[-1]
        self.gru = nn.GRU(
            self.gru_input_size,
            validation.validate_positive_int("gru_units", gru_units),
            validation.validate_positive_int("gru_layers", gru_layers),
        )

    @disable_dy2static
    def forward(self, speech: Tensor, speech_masks: Tensor | None = None) -> Tensor:
        """Encode each reference as the GRU state at its last valid frame.

        Args:
            speech: The features of the reference, (B, L, idim).
            speech_masks: A mask (B, L) that is true on the padding at the end of each row.

        Returns:
            One vector per utterance, (B, gru_units).

        Raises:
            ValueError: If a shape is wrong, a reference has no frames, or padding precedes a valid frame.
        """
        validation.check_features("the reference", speech, self.idim)
        if validation.is_empty(speech):
            raise ValueError(f"the reference must have at least one frame, got shape {tuple(speech.shape)}")
        padding = validation.validate_mask("the reference mask", speech_masks, speech)
        valid_mask = paddle.ones_like(speech[:, :, 0]) if padding is None else (~padding).astype(speech.dtype)
        validation.check_values("the reference mask", valid_mask, *_TRAILING_PADDING)
        if padding is not None:
            speech = masked_fill(speech, padding.unsqueeze(2), 0)

        hs = speech.unsqueeze(1)  # (B, channels, frames, bands)
        layers = list(self.convs.children())
        for conv, norm, relu in zip(layers[::3], layers[1::3], layers[2::3]):
            valid_mask = valid_mask[:, :: self.stride]
            broadcast_mask = valid_mask.unsqueeze([1, 3])
            if padding is None:
                hs = relu(norm(conv(hs)))
            else:
                hs = relu(_apply_masked_batch_norm(norm, conv(hs), broadcast_mask)) * broadcast_mask
        # In Paddle, a size of 0 copies that dimension from the input.
        states, _ = self.gru(hs.transpose([0, 2, 1, 3]).reshape([0, 0, self.gru_input_size]))
        lengths = valid_mask.astype("int64").sum(1, keepdim=True)
        return gather_per_row(states, lengths - make_constant(1, lengths)).squeeze(1)


def _apply_masked_batch_norm(norm: nn.BatchNorm2D, hs: Tensor, valid_mask: Tensor) -> Tensor:
    """Apply `norm` to `hs` (B, C, L, bands), with batch statistics from where `valid_mask` is 1.

    `valid_mask` has shape (B, 1, L, 1). In training mode, this also updates the running statistics.
    """
    if not norm.training:
        return norm(hs)
    weights = valid_mask / (valid_mask.sum() * hs.shape[3])
    mean = (hs * weights).sum([0, 2, 3], keepdim=True)
    variance = ((hs - mean).square() * weights).sum([0, 2, 3], keepdim=True)
    with paddle.no_grad():
        # Paddle has no public attribute for the running statistics. `parameters()` lists them after the
        # weight and the bias.
        running_mean, running_variance = norm.parameters()[2:]
        for running, current in ((running_mean, mean), (running_variance, variance)):
            updated = running * BATCH_NORM_MOMENTUM + current.flatten() * (1 - BATCH_NORM_MOMENTUM)
            paddle.assign(updated, running)
    scale = norm.weight.unsqueeze([0, 2, 3]) * (variance + BATCH_NORM_EPSILON).rsqrt()
    return (hs - mean) * scale + norm.bias.unsqueeze([0, 2, 3])
