"""Functions that build the sublayers of `VarianceAdaptor` from its config."""

from __future__ import annotations

from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.duration_predictor import DurationPredictor
from paddle_predictor.length_regulator import LengthRegulator
from paddle_predictor.prosody.gaussian.upsampling import GaussianUpsampling
from paddle_predictor.prosody.stochastic.predictor import StochasticDurationPredictor
from paddle_predictor.prosody.style.encoders import ProsodyVAE, StyleEncoder
from paddle_predictor.prosody.style.reference_encoder import DEFAULT_CONV_CHANNELS
from paddle_predictor.prosody.variances.embeddings import QuantizedEmbedding
from paddle_predictor.variance_predictor import VariancePredictor
from paddle import nn


def build_duration_predictor(config: AdaptorConfig) -> DurationPredictor | StochasticDurationPredictor:
    """Build the deterministic duration predictor of FastSpeech or the stochastic one of VITS."""
    if config.duration_predictor_type == "stochastic":
        return StochasticDurationPredictor(
            channels=config.adim,
            kernel_size=config.duration_predictor_kernel_size,
            dropout_rate=config.duration_predictor_dropout_rate,
            flows=config.duration_predictor_flows,
            dds_conv_layers=config.duration_predictor_layers,
        )
    return DurationPredictor(
        idim=config.adim,
        n_layers=config.duration_predictor_layers,
        n_chans=config.duration_predictor_chans,
        kernel_size=config.duration_predictor_kernel_size,
        dropout_rate=config.duration_predictor_dropout_rate,
    )


def build_variance_predictor(config: AdaptorConfig, feature: str) -> VariancePredictor:
    """Build a predictor with the settings of `feature`, which is "pitch" or "energy"."""
    variance_config = config.get_variance_config(feature)
    return VariancePredictor(
        idim=config.adim,
        n_layers=variance_config.predictor_layers,
        n_chans=variance_config.predictor_chans,
        kernel_size=variance_config.predictor_kernel_size,
        dropout_rate=variance_config.predictor_dropout,
    )


def build_variance_embedding(config: AdaptorConfig, feature: str) -> nn.Sequential | QuantizedEmbedding:
    """Build the embedding of `feature`: PaddleSpeech's convolution or the FastSpeech 2 paper's bins."""
    variance_config = config.get_variance_config(feature)
    if variance_config.embed_type != "conv":
        return QuantizedEmbedding(
            dim=config.adim,
            low=variance_config.embed_min,
            high=variance_config.embed_max,
            n_bins=variance_config.embed_bins,
            scale=variance_config.embed_type,
        )
    kernel_size = variance_config.embed_kernel_size
    conv = nn.Conv1D(1, config.adim, kernel_size, padding=kernel_size // 2)
    return nn.Sequential(conv, nn.Dropout(variance_config.embed_dropout))


def build_length_regulator(config: AdaptorConfig) -> LengthRegulator | GaussianUpsampling:
    """Build the length regulator of FastSpeech or the Gaussian upsampling of JETS."""
    if config.length_regulator == "gaussian":
        return GaussianUpsampling(max_frames=config.max_frames)
    return LengthRegulator(max_frames=config.max_frames)


def build_style_encoder(config: AdaptorConfig) -> StyleEncoder | ProsodyVAE:
    """Build a global style token encoder or a VAE."""
    layer_count = config.style_conv_layers
    # Layers beyond the default six have the channel count of the sixth.
    last_index = len(DEFAULT_CONV_CHANNELS) - 1
    conv_channels = [DEFAULT_CONV_CHANNELS[min(index, last_index)] for index in range(layer_count)]
    if config.style == "vae":
        return ProsodyVAE(
            idim=config.style_reference_dim,
            latent_dim=config.style_dim,
            conv_layers=layer_count,
            conv_chans_list=conv_channels,
        )
    return StyleEncoder(
        idim=config.style_reference_dim,
        gst_tokens=config.style_tokens,
        gst_token_dim=config.style_dim,
        gst_heads=config.style_heads,
        conv_layers=layer_count,
        conv_chans_list=conv_channels,
    )
