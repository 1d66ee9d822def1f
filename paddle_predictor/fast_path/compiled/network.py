"""What inference and training share: the layout of a batch, and the arguments of each layer."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from paddle_predictor.fast_path.compiled import memory, winograd
from paddle_predictor.fast_path.compiled.memory import NO_BUFFER, Buffer
from paddle_predictor.fast_path.compiled.normalization import NO_NORMALIZATION, Normalization
from paddle_predictor.fast_path.compiled.tiling import Tiling
from paddle_predictor.fast_path.compiled.weights import Weight
from paddle_predictor.fast_path.layers import Layer, Network
from paddle import Tensor

MIN_TOKENS_TO_PACK_PER_CALL = 48


class BatchLayout(NamedTuple):
    """How one batch is convolved.

    Attributes:
        valid_mask: (B, T), false on padding.
        token_count: The number of valid tokens.
        tiling: The tiles, with their algorithm.
        use_packing: Whether the convolutions use packed weights.
    """

    valid_mask: np.ndarray
    token_count: int
    tiling: Tiling
    use_packing: bool

    def is_packed(self, layer: Layer) -> bool:
        """Return whether the forward pass packs the layer's weight, or else reads it in place."""
        # A projection to one channel is a dot product, and its weight (I, 1) is laid out like (1, I).
        return layer.out_channels > 1 if layer.is_linear else self.use_packing

    def allocate_batch(self, channels: int) -> np.ndarray:
        """Return an array (B, T, channels) that is zero on padding."""
        batch = memory.allocate(*self.valid_mask.shape, channels)
        if batch.size > self.token_count * channels:
            batch.fill(0)
        return batch


def choose_layout(network: Network, xs: np.ndarray, padding: bytes, training: bool) -> BatchLayout:
    """Choose the algorithm and the tiles.

    Args:
        network: The layers.
        xs: The float32 input (B, T, C).
        padding: The bytes of a boolean mask (B, T) that is true on padding. At least one must be false.
        training: Whether the layout is for a `TrainingPass`, which packs the weights on every call.

    Raises:
        ValueError: If the sizes of `xs`, `padding` and the first layer do not match.
    """
    (batch_size, length, channels), layer = xs.shape, network.layers[0]
    if len(padding) != batch_size * length or channels != layer.in_channels:
        raise ValueError(
            f"xs must have {len(padding)} tokens of {layer.in_channels} channels, got shape {xs.shape}"
        )
    layout = _make_layout(padding, batch_size, layer.kernel_size, training, True)
    if layout.tiling.tiles.algorithm.point_count > 1 and not winograd.has_uniform_norms(
        xs, layout.valid_mask
    ):
        return _make_layout(padding, batch_size, layer.kernel_size, training, False)
    return layout


@lru_cache(maxsize=16)  # The predictors of a model share the layout of a batch.
def _make_layout(
    padding: bytes, batch_size: int, kernel_size: int, training: bool, allow_winograd: bool
) -> BatchLayout:
    valid_mask = np.frombuffer(padding, np.uint8).reshape(batch_size, -1) == 0
    token_count = padding.count(0)
    if training and token_count < MIN_TOKENS_TO_PACK_PER_CALL:
        algorithm, use_packing = winograd.make_direct_algorithm(kernel_size), False
    else:
        algorithm, use_packing = winograd.choose_algorithm(kernel_size, token_count, allow_winograd)
    return BatchLayout(valid_mask, token_count, Tiling(valid_mask, algorithm, kernel_size), use_packing)


def view_weight(layer: Layer, data: Buffer | None = None) -> Weight:
    """Describe the layer's weight, or the `data` of an array of the same shape."""
    outputs, inputs, taps = layer.out_channels, layer.in_channels, layer.kernel_size
    strides = (1, outputs, 1) if layer.is_linear else (inputs * taps, taps, 1)
    return Weight(
        data or Buffer(layer.weight.data_ptr(), layer.weight_count), outputs, inputs, taps, 0, *strides
    )


def view_vector(layer: Layer, parameter: Tensor | None) -> Buffer:
    """Return the buffer of the layer's bias, gamma or beta."""
    return NO_BUFFER if parameter is None else Buffer(parameter.data_ptr(), layer.out_channels)


def view_normalization(
    layer: Layer, layer_index: int, dropout_seed: int, activations: Buffer
) -> Normalization:
    """Describe the layer's ReLU, layer norm and dropout, which save to `activations` unless it is empty."""
    norm = layer.norm
    if norm is None:
        return NO_NORMALIZATION
    gamma, beta = view_vector(layer, norm.gamma), view_vector(layer, norm.beta)
    return Normalization(gamma, beta, norm.epsilon, norm.dropout_rate, dropout_seed, layer_index, activations)
