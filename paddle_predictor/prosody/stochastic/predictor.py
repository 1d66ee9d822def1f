"""The stochastic duration predictor of VITS (Kim et al., 2021)."""

from __future__ import annotations

import math

from paddle_predictor._utils import validation
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.duration_predictor import to_frame_counts
from paddle_predictor.masked_fill import masked_fill
from paddle_predictor.prosody.stochastic.convolutions import DilatedSeparableConvs, apply_conv
from paddle_predictor.prosody.stochastic.flows import apply_flows, build_flows
import paddle
from paddle import Tensor, nn

# The index of the first coupling in the result of `build_flows`.
_FIRST_COUPLING_INDEX = 1


class StochasticDurationPredictor(nn.Layer):
    """Models log durations with a normalizing flow, and trains with variational dequantization.

    A second flow, the posterior, samples the noise that converts integer durations to continuous values. The
    arguments and the state-dict keys are those of PaddleSpeech's `StochasticDurationPredictor`.

    Args:
        channels: The number of input channels and of hidden channels.
        kernel_size: The kernel size of the depthwise convolutions. It must be odd.
        dropout_rate: The dropout rate of the convolutions that encode the input and the durations.
        flows: The number of coupling layers in each of the two flows.
        dds_conv_layers: The number of blocks in each stack of dilated depthwise-separable convolutions.
        global_channels: The number of channels of the global conditioning `g`. 0 or less disables it.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range.
    """

    def __init__(
        self,
        channels: int = 192,
        kernel_size: int = 3,
        dropout_rate: float = 0.5,
        flows: int = 4,
        dds_conv_layers: int = 3,
        global_channels: int = -1,
    ) -> None:
        super().__init__()
        self.channels = validation.validate_positive_int("channels", channels)
        self.global_channels = global_channels
        kernel_size = validation.validate_positive_int("kernel_size", kernel_size, odd=True)
        layer_count = validation.validate_positive_int("dds_conv_layers", dds_conv_layers)
        dropout_rate = validation.validate_number("dropout_rate", dropout_rate, 0, 1)
        coupling_count = validation.validate_positive_int("flows", flows)

        # The input encoder and the main flow.
        self.pre = nn.Conv1D(channels, channels, 1)
        self.dds = DilatedSeparableConvs(channels, kernel_size, layer_count, dropout_rate)
        self.proj = nn.Conv1D(channels, channels, 1)
        self.flows = build_flows(coupling_count, channels, kernel_size, layer_count)
        # The duration encoder and the posterior flow, which only training uses.
        self.post_pre = nn.Conv1D(1, channels, 1)
        self.post_dds = DilatedSeparableConvs(channels, kernel_size, layer_count, dropout_rate)
        self.post_proj = nn.Conv1D(channels, channels, 1)
        self.post_flows = build_flows(coupling_count, channels, kernel_size, layer_count)
        if global_channels > 0:
            self.global_conv = nn.Conv1D(global_channels, channels, 1)

    @disable_dy2static
    def forward(
        self,
        x: Tensor,
        x_mask: Tensor,
        w: Tensor | None = None,
        g: Tensor | None = None,
        inverse: bool = False,
        noise_scale: float | Tensor = 1.0,
        *,
        noise: Tensor | None = None,
    ) -> Tensor:
        """Compute the training loss of the durations `w`, or sample log durations.

        As in VITS, and unlike in the other layers, channels come first and the mask is 0 on padding.

        Args:
            x: The hidden states, (B, channels, T).
            x_mask: A mask (B, 1, T) that is 1 on valid tokens and 0 on padding.
            w: The target durations in frames, (B, 1, T). Required unless `inverse` is true.
            g: The global conditioning, such as a speaker embedding, (B, global_channels, 1). It is detached.
            inverse: Whether to sample durations instead of computing the loss.
            noise_scale: The factor for the noise when sampling.
            noise: Standard normal noise, (B, 2, T). It is sampled by default.

        Returns:
            An upper bound on the negative log-likelihood of `w` in nats, (B,). With `inverse`, the natural
            logarithm of the sampled durations in frames, (B, 1, T).

        Raises:
            TypeError: If a required tensor is missing.
            ValueError: If a shape is wrong, or `g` is specified without `global_channels`.
        """
        validation.check_shape("x", x, "B", self.channels, "T")
        batch_size, _, token_count = x.shape
        validation.check_shape("x_mask", x_mask, batch_size, 1, token_count)
        if validation.is_empty(x):
            return paddle.zeros([batch_size, 1, token_count] if inverse else [batch_size], x.dtype)

        valid_mask = _swap_time_and_channels(x_mask).astype(x.dtype)
        context = self._encode_context(x, valid_mask, g)
        if noise is None:
            # With a constant shape, paddle.inference 2.6 would sample once and cache the result.
            mask_shape = paddle.shape(valid_mask)
            noise = paddle.randn([mask_shape[0], 2, mask_shape[1]], x.dtype)
            # In a static graph, a dynamic dimension is -1.
            if min(batch_size, token_count) > 0:
                # Restore the static shape, which a graph with fixed shapes requires.
                noise = noise.reshape([batch_size, 2, token_count])
        validation.check_shape("noise", noise, batch_size, 2, token_count)

        if inverse:
            z = _swap_time_and_channels(noise * noise_scale)
            return _swap_time_and_channels(self._sample_log_durations(z, valid_mask, context))
        validation.check_shape("w", w, batch_size, 1, token_count)
        durations = masked_fill(_swap_time_and_channels(w).astype(x.dtype), valid_mask == 0, 0)
        masked_noise = _swap_time_and_channels(noise) * valid_mask
        return self._compute_negative_elbo(durations, masked_noise, valid_mask, context)

    def sample_durations(
        self, hs: Tensor, padding: Tensor | None, temperature: Tensor | None, noise: Tensor | None
    ) -> Tensor:
        """Sample integer durations, with the tensor layout and mask convention of `VarianceAdaptor`.

        Args:
            hs: The hidden states, (B, T, channels).
            padding: A mask (B, T) that is true on padding, or None.
            temperature: The factor for the noise, (B, 1) or (1, 1). None means 1.
            noise: Standard normal noise (B, 2, T), or None to sample it.

        Returns:
            The durations in frames, int64 (B, T), with 0 on padding.
        """
        if validation.is_empty(hs):
            return paddle.zeros(hs.shape[:2], "int64")
        x_mask = _make_x_mask(hs, padding)
        noise_scale = 1.0 if temperature is None else temperature.unsqueeze(2)
        x = _swap_time_and_channels(hs)
        log_durations = self(x, x_mask, inverse=True, noise_scale=noise_scale, noise=noise)
        # Dequantization maps `duration + 1` into the interval (duration, duration + 1), and floor inverts it.
        return to_frame_counts((log_durations.exp().floor() * x_mask).squeeze(1))

    def compute_nll_bound(self, hs: Tensor, padding: Tensor | None, durations: Tensor) -> Tensor:
        """Compute the training loss that corresponds to `sample_durations`.

        Args:
            hs: The hidden states, (B, T, channels).
            padding: A mask (B, T) that is true on padding, or None.
            durations: The target durations in frames, (B, T).

        Returns:
            An upper bound on the negative log-likelihood of each utterance in nats, (B,).
        """
        x = _swap_time_and_channels(hs)
        # The offset of 1, as in `DurationPredictor`, lets the flow model tokens with a duration of 0.
        return self(x, _make_x_mask(hs, padding), (durations.unsqueeze(1) + 1).astype(hs.dtype))

    def _encode_context(self, x: Tensor, valid_mask: Tensor, g: Tensor | None) -> Tensor:
        """Encode `x` (B, channels, T) and `g` as the conditioning input of the flows, (B, T, channels)."""
        context = apply_conv(self.pre, masked_fill(_swap_time_and_channels(x), valid_mask == 0, 0))
        if g is not None:
            if self.global_channels <= 0:
                raise ValueError(f"g requires global_channels above 0, got {self.global_channels}")
            validation.check_shape("g", g, "B", self.global_channels, 1)
            context = context + apply_conv(self.global_conv, _swap_time_and_channels(g.detach()))
        return apply_conv(self.proj, self.dds(context, valid_mask)) * valid_mask

    def _sample_log_durations(self, z: Tensor, valid_mask: Tensor, context: Tensor) -> Tensor:
        """Transform the noise `z` (B, T, 2) to log durations (B, T, 1) with the inverse of the main flow."""
        for index in reversed(range(len(self.flows))):
            # The first coupling changes only the second channel, which is discarded.
            if index != _FIRST_COUPLING_INDEX:
                z, _ = self.flows[index](z, valid_mask, context, inverse=True)
        return z[:, :, :1]

    def _compute_negative_elbo(
        self, durations: Tensor, noise: Tensor, valid_mask: Tensor, context: Tensor
    ) -> Tensor:
        """Estimate `log q - log p` (B,) for `durations` (B, T, 1), from one sample of `noise` (B, T, 2)."""
        # Sample the dequantization noise and the auxiliary channel from the posterior q.
        duration_context = self.post_dds(apply_conv(self.post_pre, durations), valid_mask)
        duration_context = apply_conv(self.post_proj, duration_context) * valid_mask
        z, posterior_log_determinant = apply_flows(
            self.post_flows, noise, valid_mask, context + duration_context
        )
        offset_logits, auxiliary = z.split(2, 2)
        log_q = _compute_normal_log_density(noise, valid_mask) - posterior_log_determinant
        # log sigmoid'(x) = log_sigmoid(x) + log_sigmoid(-x) = 2 * log_sigmoid(x) - x
        sigmoid_log_derivative = nn.functional.log_sigmoid(offset_logits) * 2 - offset_logits
        log_q = log_q - (sigmoid_log_derivative * valid_mask).sum([1, 2])

        # Evaluate the dequantized durations under the main flow p.
        log_durations = (durations - nn.functional.sigmoid(offset_logits)).clip(min=1e-5).log() * valid_mask
        z, log_determinant = apply_flows(
            self.flows, paddle.concat([log_durations, auxiliary], 2), valid_mask, context
        )
        # The last term is the log derivative of the logarithm.
        log_p = log_determinant + _compute_normal_log_density(z, valid_mask) - log_durations.sum([1, 2])
        return log_q - log_p


def _compute_normal_log_density(z: Tensor, valid_mask: Tensor) -> Tensor:
    """Return the standard normal log density (B,) of `z` (B, T, 2), summed over the valid tokens."""
    return ((z * z + math.log(2 * math.pi)) * valid_mask).sum([1, 2]) * -0.5


def _make_x_mask(hs: Tensor, padding: Tensor | None) -> Tensor:
    """Convert `padding` (B, T) to the mask that `forward` takes: (B, 1, T), with 0 on padding."""
    valid_mask = paddle.ones_like(hs[:, :, 0]) if padding is None else (~padding).astype(hs.dtype)
    return valid_mask.unsqueeze(1)


def _swap_time_and_channels(x: Tensor) -> Tensor:
    """Transpose (B, C, T) to (B, T, C), or the reverse."""
    return x.transpose([0, 2, 1])
