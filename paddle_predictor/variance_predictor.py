"""The pitch and energy predictor of FastSpeech 2.

Ren et al., "FastSpeech 2: Fast and High-Quality End-to-End Text to Speech", section 2.3:
https://arxiv.org/abs/2006.04558
"""

from typeguard import typechecked

from paddle_predictor._utils import validation
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.conv_stack import build_conv_blocks, run_conv_stack
from paddle import Tensor, nn


class VariancePredictor(nn.Layer):
    """Predicts one scalar per token, such as pitch or energy.

    The network is `n_layers` blocks of Conv1D, ReLU, LayerNorm and Dropout, followed by a Linear layer.

    Args:
        idim: Number of input channels.
        n_layers: Number of convolution layers.
        n_chans: Number of output channels of each convolution.
        kernel_size: Kernel size of each convolution, in tokens. It must be odd.
        bias: Whether the convolutions have a bias.
        dropout_rate: Dropout rate after each block, in [0, 1).
        isolate_padding: If true, an utterance has the same result in a padded batch as alone. If false, the
            convolutions read the padded positions, as PaddleSpeech's do.

    Raises:
        typeguard.TypeCheckError: If an argument has the wrong type. typeguard 2 raises `TypeError`.
        ValueError: If an argument is out of range.

    Examples:
        >>> predictor = VariancePredictor(idim=384)
        >>> list(predictor(paddle.randn([2, 5, 384])).shape)
        [2, 5, 1]
    """

    @typechecked
    def __init__(
        self,
        idim: int,
        n_layers: int = 2,
        n_chans: int = 384,
        kernel_size: int = 3,
        bias: bool = True,
        dropout_rate: float = 0.5,
        *,
        isolate_padding: bool = True,
    ) -> None:
        super().__init__()
        self.idim = idim
        self.isolate_padding = isolate_padding
        self.conv = build_conv_blocks(idim, n_layers, n_chans, kernel_size, dropout_rate, bias=bias)
        self.linear = nn.Linear(n_chans, 1, bias_attr=True)

    @disable_dy2static
    def forward(self, xs: Tensor, x_masks: Tensor | None = None) -> Tensor:
        """Predict one value per token.

        Args:
            xs: Hidden states (B, T, idim).
            x_masks: Padding mask (B, T, 1) or (B, T), true on padding.

        Returns:
            Predictions (B, T, 1), with 0 on padding.

        Raises:
            TypeError: If an argument is not a tensor, or `xs` has an unsupported dtype.
            ValueError: If an argument has the wrong shape.
        """
        validation.check_features("xs", xs, self.idim)
        padding = validation.validate_mask("x_masks", x_masks, xs)
        return run_conv_stack(self.conv, self.linear, xs, padding, self.isolate_padding)
