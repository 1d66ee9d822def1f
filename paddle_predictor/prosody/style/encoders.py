"""Two encoders from a reference utterance to a style vector: global style tokens and a VAE."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Unpack

from paddle_predictor._utils import validation
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.prosody.style.reference_encoder import (
    DEFAULT_CONV_CHANNELS,
    ReferenceEncoder,
    ReferenceEncoderOptions,
)
import paddle
from paddle import Tensor, nn


class StyleEncoder(nn.Layer):
    """Computes a style vector by attending to global style tokens (Wang et al., 2018).

    The arguments and the state-dict keys are those of PaddleSpeech's `StyleEncoder`.

    Args:
        idim: The number of features per frame of the reference, such as mel bands.
        gst_tokens: The number of style tokens.
        gst_token_dim: The size of the style vector. It must be a multiple of `gst_heads`.
        gst_heads: The number of attention heads.
        conv_layers: The number of convolutions in the reference encoder.
        conv_chans_list: The number of output channels of each convolution.
        conv_kernel_size: The kernel size of the convolutions. It must be odd.
        conv_stride: The stride of the convolutions, in both time and frequency.
        gru_layers: The number of GRU layers in the reference encoder.
        gru_units: The hidden size of the GRU.

    Raises:
        TypeError: If a size is not an integer.
        ValueError: If a size is out of range or inconsistent with another.
    """

    def __init__(
        self,
        idim: int = 80,
        gst_tokens: int = 10,
        gst_token_dim: int = 256,
        gst_heads: int = 4,
        conv_layers: int = 6,
        conv_chans_list: Sequence[int] = DEFAULT_CONV_CHANNELS,
        conv_kernel_size: int = 3,
        conv_stride: int = 2,
        gru_layers: int = 1,
        gru_units: int = 128,
    ) -> None:
        super().__init__()
        self.token_count = validation.validate_positive_int("gst_tokens", gst_tokens)
        self.head_count = validation.validate_positive_int("gst_heads", gst_heads)
        style_dim = validation.validate_positive_int("gst_token_dim", gst_token_dim)
        if style_dim % self.head_count:
            raise ValueError(
                f"gst_token_dim must be a multiple of gst_heads={gst_heads}, got {gst_token_dim}"
            )
        self.head_dim = style_dim // self.head_count
        self.ref_enc = ReferenceEncoder(
            idim, conv_layers, conv_chans_list, conv_kernel_size, conv_stride, gru_layers, gru_units
        )

        # `stl` (style token layer), `gst_embs` and `mha` (multi-head attention) are PaddleSpeech's keys.
        self.stl = nn.Layer()
        token_shape = [gst_tokens, self.head_dim]
        initializer = nn.initializer.Assign(paddle.randn(token_shape))
        self.stl.gst_embs = paddle.create_parameter(token_shape, "float32", default_initializer=initializer)
        input_sizes = {"q": gru_units, "k": self.head_dim, "v": self.head_dim, "out": gst_token_dim}
        self.stl.mha = nn.LayerDict(
            {f"linear_{name}": nn.Linear(size, gst_token_dim) for name, size in input_sizes.items()}
        )

    @disable_dy2static
    def forward(self, speech: Tensor, speech_masks: Tensor | None = None) -> Tensor:
        """Compute the style of a reference utterance.

        Args:
            speech: The features of the reference, (B, L, idim).
            speech_masks: A mask (B, L) that is true on the padding at the end of each row.

        Returns:
            The style vectors, (B, gst_token_dim).

        Raises:
            ValueError: If a shape is wrong, a reference has no frames, or padding precedes a valid frame.
        """
        return self.from_weights(self.compute_token_weights(speech, speech_masks))

    @disable_dy2static
    def compute_token_weights(self, speech: Tensor, speech_masks: Tensor | None = None) -> Tensor:
        """Compute the attention weights of a reference utterance over the style tokens.

        Args:
            speech: The features of the reference, (B, L, idim).
            speech_masks: A mask (B, L) that is true on the padding at the end of each row.

        Returns:
            The weights (B, gst_heads, gst_tokens), which sum to 1 for each head.
        """
        query = self.stl.mha["linear_q"](self.ref_enc(speech, speech_masks))
        query = query.reshape([-1, self.head_count, 1, self.head_dim])
        scores = (query * self._project_tokens("linear_k")).sum(3) * self.head_dim**-0.5
        return nn.functional.softmax(scores)

    @disable_dy2static
    def from_weights(self, weights: Tensor) -> Tensor:
        """Compute a style from explicit token weights instead of a reference.

        Args:
            weights: The weights for all heads (B, gst_tokens), or for each (B, gst_heads, gst_tokens).
                They may be negative and need not sum to 1.

        Returns:
            The style vectors, (B, gst_token_dim).

        Raises:
            ValueError: If `weights` has the wrong shape.
        """
        if validation.is_tensor(weights) and weights.ndim == 3:
            validation.check_shape("weights", weights, "B", self.head_count, self.token_count)
            weights = weights.unsqueeze(3)
        else:
            validation.check_shape("weights", weights, "B", self.token_count)
            weights = weights.unsqueeze([1, 3])
        head_outputs = (weights * self._project_tokens("linear_v")).sum(2)
        return self.stl.mha["linear_out"](head_outputs.reshape([-1, self.head_count * self.head_dim]))

    def _project_tokens(self, projection_name: str) -> Tensor:
        """Return the attention keys or values of the style tokens, (1, gst_heads, gst_tokens, head_dim)."""
        projected = self.stl.mha[projection_name](self.stl.gst_embs.tanh())
        projected = projected.reshape([1, self.token_count, self.head_count, self.head_dim])
        return projected.transpose([0, 2, 1, 3])


class Posterior(NamedTuple):
    """The output of `ProsodyVAE`: a diagonal Gaussian over styles, and a style from it.

    Attributes:
        style: A sample in training mode and the mean in eval mode, (B, latent_dim).
        mean: The mean, (B, latent_dim).
        log_variance: The natural logarithm of the variance, (B, latent_dim).
        kl: The KL divergence from the standard normal prior in nats, (B,).
    """

    style: Tensor
    mean: Tensor
    log_variance: Tensor
    kl: Tensor


class ProsodyVAE(nn.Layer):
    """Encodes a reference utterance as a Gaussian posterior over styles, with a standard normal prior.

    Args:
        idim: The number of features per frame of the reference, such as mel bands.
        latent_dim: The size of the style vector.
        **encoder_options: The `conv_*` and `gru_*` arguments of `StyleEncoder`.

    Raises:
        TypeError: If a size is not an integer.
        ValueError: If a size is out of range or inconsistent with another.
    """

    def __init__(
        self, idim: int = 80, latent_dim: int = 16, **encoder_options: Unpack[ReferenceEncoderOptions]
    ) -> None:
        super().__init__()
        self.latent_dim = validation.validate_positive_int("latent_dim", latent_dim)
        self.ref_enc = ReferenceEncoder(idim, **encoder_options)
        # This layer outputs the mean and the log variance. Its name is a key in saved state dicts.
        self.moments = nn.Linear(self.ref_enc.gru.hidden_size, 2 * latent_dim)

    @disable_dy2static
    def forward(self, speech: Tensor, speech_masks: Tensor | None = None) -> Posterior:
        """Compute the posterior of a reference utterance.

        Args:
            speech: The features of the reference, (B, L, idim).
            speech_masks: A mask (B, L) that is true on the padding at the end of each row.

        Returns:
            The style, the parameters of the posterior, and its KL divergence from the prior.

        Raises:
            ValueError: If a shape is wrong, a reference has no frames, or padding precedes a valid frame.
        """
        mean, log_variance = self.moments(self.ref_enc(speech, speech_masks)).split(2, 1)
        if self.training:
            style = mean + self.sample(paddle.shape(mean)[0]) * (log_variance / 2).exp()
        else:
            style = mean.clone()
        kl = (mean * mean + log_variance.exp() - log_variance - 1).sum(1) / 2
        return Posterior(style, mean, log_variance, kl)

    @disable_dy2static
    def sample(self, batch_size: int | Tensor, temperature: float | Tensor = 1.0) -> Tensor:
        """Sample styles from the prior.

        Args:
            batch_size: The number of samples.
            temperature: The standard deviation: a scalar, or one per sample (batch_size, 1).

        Returns:
            The style vectors, (batch_size, latent_dim).
        """
        return paddle.randn([batch_size, self.latent_dim]) * temperature

    @disable_dy2static
    def interpolate(
        self,
        first: Tensor,
        second: Tensor,
        weight: float | Tensor,
        first_masks: Tensor | None = None,
        second_masks: Tensor | None = None,
    ) -> Tensor:
        """Interpolate linearly between the posterior means of two references.

        Args:
            first: The features of the first reference, (B, L1, idim).
            second: The features of the second reference, (B, L2, idim).
            weight: The weight of `second`: 0 returns the mean of `first`, and 1 the mean of `second`.
            first_masks: A mask (B, L1) that is true on the padding of `first`.
            second_masks: A mask (B, L2) that is true on the padding of `second`.

        Returns:
            The style vectors, (B, latent_dim).
        """
        first_mean = self(first, first_masks).mean
        second_mean = self(second, second_masks).mean
        return first_mean + (second_mean - first_mean) * weight

    @staticmethod
    def compute_kl_weight(step: int, beta: float, warmup_steps: int) -> float:
        """Return the weight of the KL loss term, which has a linear warm-up against posterior collapse.

        Args:
            step: The number of optimizer steps so far.
            beta: The final weight.
            warmup_steps: The step at which the weight reaches `beta`. 0 disables the warm-up.

        Returns:
            A weight from 0 to `beta`.
        """
        return beta * min(step / warmup_steps, 1) if warmup_steps else beta
