"""The quantized pitch and energy embedding of the FastSpeech 2 paper."""

from __future__ import annotations

import math

from paddle_predictor._utils import validation
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.masked_fill import masked_fill
from paddle import Tensor, nn


class QuantizedEmbedding(nn.Layer):
    """Quantizes scalar values into bins and looks up an embedding vector for each bin.

    Values outside the range from `low` to `high` use the first or last bin.

    Args:
        dim: The size of each embedding vector.
        low: The lower edge of the first bin. It must be above 0 with `scale="log"`.
        high: The upper edge of the last bin. It must be above `low`.
        n_bins: The number of bins.
        scale: The scale on which the bins have equal width: "linear" or "log".

    Raises:
        TypeError: If a numeric argument has the wrong type.
        ValueError: If an argument is out of range.
    """

    def __init__(self, dim: int, low: float, high: float, n_bins: int = 256, scale: str = "linear") -> None:
        super().__init__()
        if scale not in ("linear", "log"):
            raise ValueError(f"scale must be 'linear' or 'log', got {scale!r}")
        self.scale = scale
        self.n_bins = validation.validate_positive_int("n_bins", n_bins)
        lower_bound = 0 if scale == "log" else -math.inf
        self.low = validation.validate_number(
            f"low (with scale={scale!r})", low, lower_bound, exclude_low=True
        )
        self.high = validation.validate_number("high", high, low, exclude_low=True)
        self.table = nn.Embedding(n_bins, validation.validate_positive_int("dim", dim))

    @disable_dy2static
    def forward(self, values: Tensor) -> Tensor:
        """Embed each value.

        Args:
            values: The values (B, T), in the units of `low` and `high`.

        Returns:
            The embedding vectors, (B, T, dim).
        """
        validation.check_shape("values", values, "B", "T")
        low, high = self.low, self.high
        values = values.astype("float32").clip(low, high)
        if self.scale == "log":
            values, low, high = values.log(), math.log(low), math.log(high)
        fractional_index = (values - low) * (self.n_bins / (high - low))
        return self.table(fractional_index.clip(0, self.n_bins - 0.5).astype("int64"))


def clip_to_bin_range(config: AdaptorConfig, feature: str, values: Tensor, padding: Tensor | None) -> Tensor:
    """Clip pitch or energy to the range that its embedding can distinguish.

    Args:
        config: The adaptor's config.
        feature: "pitch" or "energy".
        values: The values, (B, N, 1).
        padding: A mask (B, N) that is true on padding, or None.

    Returns:
        The clipped values, in which padding and unvoiced positions remain 0. A convolutional embedding has
        no range, so then `values` is returned unchanged.
    """
    variance_config = config.get_variance_config(feature)
    if variance_config.embed_type == "conv" or validation.is_empty(values):
        return values
    clipped = values.clip(variance_config.embed_min, variance_config.embed_max)
    if config.has_unvoiced_zeros(feature):
        return masked_fill(clipped, values == 0, 0)
    return clipped if padding is None else masked_fill(clipped, padding.unsqueeze(2), 0)
