"""Utterance-level conditioning: selecting a style vector, and adding a vector to the hidden states."""

from __future__ import annotations

from paddle_predictor._utils import validation
from paddle_predictor.prosody.style.encoders import ProsodyVAE, StyleEncoder
import paddle
from paddle import Tensor, nn


def encode_reference(
    encoder: StyleEncoder | ProsodyVAE, reference: Tensor, reference_masks: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Encode a reference utterance with either type of style encoder.

    Args:
        encoder: The adaptor's style encoder.
        reference: The features of the reference, (B, L, style_reference_dim).
        reference_masks: A mask (B, L) that is true on padding, or None.

    Returns:
        The style (B, style_dim), and the KL divergence (B,) in nats or None if `encoder` is not a VAE.
    """
    if isinstance(encoder, ProsodyVAE):
        posterior = encoder(reference, reference_masks)
        return posterior.style, posterior.kl
    return encoder(reference, reference_masks), None


def make_default_style(encoder: StyleEncoder | ProsodyVAE, xs: Tensor, temperature: Tensor | None) -> Tensor:
    """Return the style for inference when neither a reference nor a style is specified.

    Args:
        encoder: The adaptor's style encoder.
        xs: The hidden states (B, T, adim), which determine the batch size.
        temperature: The standard deviation for sampling from a VAE's prior, (B, 1) or (1, 1), or None.

    Returns:
        For style tokens, the style (1, style_dim) with uniform token weights. For a VAE, the mean of the
        prior (1, style_dim) or, with `temperature`, a sample (B, style_dim).
    """
    if not isinstance(encoder, ProsodyVAE):
        return encoder.from_weights(paddle.full([1, encoder.token_count], 1 / encoder.token_count))
    if temperature is None:
        return paddle.zeros([1, encoder.latent_dim])
    # The batch size must be a tensor: with a constant shape, paddle.inference 2.6 samples once and caches it.
    return encoder.sample(paddle.shape(xs)[0], temperature)


def add_utterance_vector(
    name: str, xs: Tensor, vector: Tensor | None, vector_dim: int, projection: nn.Linear
) -> Tensor:
    """Project one vector per utterance and add it to every token.

    Args:
        name: The parameter name of `vector`, for error messages.
        xs: The hidden states, (B, T, adim).
        vector: The vectors (B, vector_dim), or one for the entire batch (1, vector_dim).
        vector_dim: The expected size of each vector.
        projection: The layer that maps `vector_dim` channels to `adim`.

    Returns:
        The conditioned hidden states, (B, T, adim).

    Raises:
        TypeError: If `vector` is None or is not a tensor.
        ValueError: If `vector` has the wrong shape.
    """
    is_shared = vector is not None and validation.is_tensor(vector) and tuple(vector.shape)[:1] == (1,)
    validation.check_shape(name, vector, 1 if is_shared else xs.shape[0], vector_dim)
    return xs if validation.is_empty(xs) else xs + projection(vector).unsqueeze(1)
