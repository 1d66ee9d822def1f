"""The duration predictor of FastSpeech, and its loss.

Ren et al., "FastSpeech: Fast, Robust and Controllable Text to Speech", section 3.3:
https://arxiv.org/abs/1905.09263
"""

from __future__ import annotations

from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import upcast_half
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.conv_stack import build_conv_blocks, run_conv_stack
from paddle_predictor.masked_fill import masked_fill
import paddle
from paddle import Tensor, nn


class DurationPredictor(nn.Layer):
    """Predicts the duration of each token in frames.

    The network is `n_layers` blocks of Conv1D, ReLU, LayerNorm and Dropout, followed by a Linear layer. It
    predicts `log(frames + offset)`, which is closer to normally distributed than the frame count. `forward`
    returns this log duration for training, and `inference` returns frames.

    Args:
        idim: Number of input channels.
        n_layers: Number of convolution layers.
        n_chans: Number of output channels of each convolution.
        kernel_size: Kernel size of each convolution, in tokens. It must be odd.
        dropout_rate: Dropout rate after each block, in [0, 1).
        offset: Added to the frame count so that a duration of 0 has a finite logarithm.
        isolate_padding: If true, an utterance has the same result in a padded batch as alone. If false, the
            convolutions read the padded positions, as PaddleSpeech's do.

    Raises:
        TypeError: If a size is not an integer, or `dropout_rate` or `offset` is not a number.
        ValueError: If an argument is out of range.

    Examples:
        >>> predictor = DurationPredictor(idim=384)
        >>> xs = paddle.randn([2, 5, 384])
        >>> loss = DurationPredictorLoss()(predictor(xs), paddle.full([2, 5], 7))
        >>> list(predictor.inference(xs).shape)
        [2, 5]
    """

    def __init__(
        self,
        idim: int,
        n_layers: int = 2,
        n_chans: int = 384,
        kernel_size: int = 3,
        dropout_rate: float = 0.1,
        offset: float = 1.0,
        *,
        isolate_padding: bool = True,
    ) -> None:
        super().__init__()
        self.idim = validation.validate_positive_int("idim", idim)
        self.offset = validation.validate_number("offset", offset)
        self.isolate_padding = isolate_padding
        self.conv = build_conv_blocks(idim, n_layers, n_chans, kernel_size, dropout_rate)
        self.linear = nn.Linear(n_chans, 1, bias_attr=True)

    @disable_dy2static
    def forward(self, xs: Tensor, x_masks: Tensor | None = None) -> Tensor:
        """Predict log durations.

        Args:
            xs: Hidden states (B, T, idim).
            x_masks: Padding mask (B, T), true on padding.

        Returns:
            `log(frames + offset)`, shape (B, T), with 0 on padding.

        Raises:
            TypeError: If an argument is not a tensor, or `xs` has an unsupported dtype.
            ValueError: If an argument has the wrong shape.
        """
        return self._predict_log_durations(xs, x_masks)

    @disable_dy2static
    def inference(self, xs: Tensor, x_masks: Tensor | None = None) -> Tensor:
        """Predict durations in frames.

        Args:
            xs: Hidden states (B, T, idim).
            x_masks: Padding mask (B, T), true on padding.

        Returns:
            Non-negative int64 frame counts (B, T), with 0 on padding.

        Raises:
            TypeError: If an argument is not a tensor, or `xs` has an unsupported dtype.
            ValueError: If an argument has the wrong shape, or a prediction is not finite or overflows.
        """
        frames = upcast_half(self._predict_log_durations(xs, x_masks)).exp() - self.offset
        if x_masks is not None and self.offset < 1:
            # On padding, exp(0) - offset is positive, so it must be masked again.
            frames = masked_fill(frames, validation.validate_mask("x_masks", x_masks, xs), 0.0)
        return to_frame_counts(frames.round())

    # `inference` cannot call `forward`, which `to_static` replaces with a static graph of fixed signature.
    def _predict_log_durations(self, xs: Tensor, x_masks: Tensor | None) -> Tensor:
        validation.check_features("xs", xs, self.idim)
        padding = validation.validate_mask("x_masks", x_masks, xs)
        return run_conv_stack(self.conv, self.linear, xs, padding, self.isolate_padding).squeeze(2)


class DurationPredictorLoss(nn.Layer):
    """The squared error between predicted log durations and `log(targets + offset)`.

    Args:
        offset: The `offset` of the `DurationPredictor`.
        reduction: "mean", "sum" or "none".
    """

    def __init__(self, offset: float = 1.0, reduction: str = "mean") -> None:
        super().__init__()
        self.criterion = nn.MSELoss(reduction=reduction)
        self.offset = validation.validate_number("offset", offset)

    @disable_dy2static
    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            outputs: Log durations from `DurationPredictor.forward`, of any shape.
            targets: Ground-truth durations in frames, with the shape of `outputs`.

        Returns:
            A scalar, or the loss of each element if `reduction` is "none". Half-precision `outputs` produce a
            float32 loss.

        Raises:
            ValueError: If the shapes differ, or `targets` is on the CPU and has a negative or non-finite
                value.
        """
        validation.check_log_targets(targets, outputs, self.offset)
        outputs = upcast_half(outputs)
        return self.criterion(outputs, paddle.log(targets.astype(outputs.dtype) + self.offset))


def to_frame_counts(frames: Tensor) -> Tensor:
    """Cast rounded duration predictions to int64, replacing negative values with 0."""
    validation.check_predicted_frames(frames)
    if not paddle.in_dynamic_mode():
        # A static graph cannot raise. Without the upper bound, an overflowing cast would yield no frames.
        return frames.clip(0, 2**30).astype("int64")
    return nn.functional.relu(frames).astype("int64")
