"""The configuration of the variance adaptor. A setting that PaddleSpeech also has keeps its name."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from paddle_predictor.config.base import BaseConfig, define_setting, document_settings
from paddle_predictor.config.constraints import (
    DROPOUT_RATE,
    MAX_FRAMES,
    NON_NEGATIVE,
    NON_NEGATIVE_COUNT,
    ODD_COUNT,
    POSITIVE_COUNT,
)

Level = Literal["token", "frame"]
EmbedType = Literal["conv", "linear", "log"]


# The `repr` is hashed into `resume.npz`. Changing the name of this class, or the names or order of its
# fields, prevents interrupted training runs from resuming.
@document_settings
@dataclass(frozen=True)
class AdaptorConfig(BaseConfig):
    """The settings of a `VarianceAdaptor`."""

    adim: int = define_setting(384, "Hidden size of the input and output sequences", POSITIVE_COUNT)
    duration_predictor_type: Literal["conv", "stochastic"] = define_setting(
        "conv", "FastSpeech's convolutional duration predictor or VITS's flow-based one"
    )
    duration_predictor_flows: int = define_setting(
        4, "Number of coupling layers in the stochastic duration predictor", POSITIVE_COUNT
    )
    duration_predictor_layers: int = define_setting(
        2, "Number of convolution layers in the duration predictor", POSITIVE_COUNT
    )
    duration_predictor_chans: int = define_setting(
        384,
        "Channels of the convolutional duration predictor; the stochastic one uses `adim`",
        POSITIVE_COUNT,
    )
    duration_predictor_kernel_size: int = define_setting(
        3, "Kernel size of the duration predictor", ODD_COUNT
    )
    duration_predictor_dropout_rate: float = define_setting(
        0.1, "Dropout rate of the duration predictor", DROPOUT_RATE
    )
    length_regulator: Literal["repeat", "gaussian"] = define_setting(
        "repeat", "Whether tokens are expanded to frames by repetition or by Gaussian upsampling"
    )
    max_frames: int = define_setting(MAX_FRAMES, "Maximum number of frames in a padded batch", POSITIVE_COUNT)
    condition_dim: int = define_setting(
        0, "Size of the conditioning vector, such as a speaker embedding; 0 disables it", NON_NEGATIVE_COUNT
    )

    use_pitch_pred: bool = define_setting(True, "Whether pitch is predicted")
    pitch_level: Level = define_setting("token", "Whether pitch is predicted per token or per frame")
    pitch_unvoiced: Literal["interpolate", "zero", "head"] = define_setting(
        "interpolate", "Pitch of unvoiced sounds: interpolated, 0, or 0 as decided by a voicing classifier"
    )
    pitch_predictor_layers: int = define_setting(
        2, "Number of convolution layers in the pitch predictor", POSITIVE_COUNT
    )
    pitch_predictor_chans: int = define_setting(384, "Channels of the pitch predictor", POSITIVE_COUNT)
    pitch_predictor_kernel_size: int = define_setting(3, "Kernel size of the pitch predictor", ODD_COUNT)
    pitch_predictor_dropout: float = define_setting(0.5, "Dropout rate of the pitch predictor", DROPOUT_RATE)
    pitch_embed_type: EmbedType = define_setting(
        "conv", "Whether pitch is embedded by a convolution, by linear bins or by logarithmic bins"
    )
    pitch_embed_kernel_size: int = define_setting(
        9, "Kernel size of the convolutional pitch embedding", ODD_COUNT
    )
    pitch_embed_dropout: float = define_setting(
        0.5, "Dropout rate of the convolutional pitch embedding", DROPOUT_RATE
    )
    pitch_embed_bins: int = define_setting(256, "Number of bins of a binned pitch embedding", POSITIVE_COUNT)
    pitch_embed_min: float = define_setting(
        -4.0, "Lower bound of the pitch bins: a z-score, or Hz for log bins"
    )
    pitch_embed_max: float = define_setting(
        4.0, "Upper bound of the pitch bins: a z-score, or Hz for log bins"
    )
    stop_gradient_from_pitch_predictor: bool = define_setting(
        False, "Whether the gradient of the pitch loss is stopped before the encoder"
    )

    use_energy_pred: bool = define_setting(True, "Whether energy is predicted")
    energy_level: Level = define_setting("token", "Whether energy is predicted per token or per frame")
    energy_predictor_layers: int = define_setting(
        2, "Number of convolution layers in the energy predictor", POSITIVE_COUNT
    )
    energy_predictor_chans: int = define_setting(384, "Channels of the energy predictor", POSITIVE_COUNT)
    energy_predictor_kernel_size: int = define_setting(3, "Kernel size of the energy predictor", ODD_COUNT)
    energy_predictor_dropout: float = define_setting(
        0.5, "Dropout rate of the energy predictor", DROPOUT_RATE
    )
    energy_embed_type: EmbedType = define_setting(
        "conv", "Whether energy is embedded by a convolution, by linear bins or by logarithmic bins"
    )
    energy_embed_kernel_size: int = define_setting(
        9, "Kernel size of the convolutional energy embedding", ODD_COUNT
    )
    energy_embed_dropout: float = define_setting(
        0.5, "Dropout rate of the convolutional energy embedding", DROPOUT_RATE
    )
    energy_embed_bins: int = define_setting(
        256, "Number of bins of a binned energy embedding", POSITIVE_COUNT
    )
    energy_embed_min: float = define_setting(
        -4.0, "Lower bound of the energy bins: a z-score, or raw energy for log bins"
    )
    energy_embed_max: float = define_setting(
        4.0, "Upper bound of the energy bins: a z-score, or raw energy for log bins"
    )
    stop_gradient_from_energy_predictor: bool = define_setting(
        False, "Whether the gradient of the energy loss is stopped before the encoder"
    )

    style: Literal["none", "tokens", "vae"] = define_setting(
        "none", "Encoder of a reference utterance: none, global style tokens or a prosody VAE"
    )
    style_reference_dim: int = define_setting(
        80, "Feature size of a reference utterance, such as its number of mel bins", POSITIVE_COUNT
    )
    style_dim: int = define_setting(
        256, "Size of the style embedding or of the VAE's latent vector", POSITIVE_COUNT
    )
    style_conv_layers: int = define_setting(
        6, "Number of stride-2 convolution layers in the reference encoder", POSITIVE_COUNT
    )
    style_tokens: int = define_setting(10, "Number of global style tokens", POSITIVE_COUNT)
    style_heads: int = define_setting(4, "Number of attention heads over the style tokens", POSITIVE_COUNT)
    vae_beta: float = define_setting(
        0.001, "Weight of the VAE's KL divergence, which is in nats per utterance", NON_NEGATIVE
    )
    vae_warmup_steps: int = define_setting(
        1000, "Number of training steps over which the KL weight rises to `vae_beta`", NON_NEGATIVE_COUNT
    )

    @property
    def variance_features(self) -> list[str]:
        """The names of the predicted features, out of "pitch" and "energy"."""
        is_enabled = {"pitch": self.use_pitch_pred, "energy": self.use_energy_pred}
        return [feature for feature in is_enabled if is_enabled[feature]]

    @property
    def has_voicing(self) -> bool:
        """Whether the adaptor has a voiced/unvoiced classifier."""
        return self.use_pitch_pred and self.pitch_unvoiced == "head"

    def has_unvoiced_zeros(self, feature: str) -> bool:
        """Return whether a value of exactly 0 means unvoiced for `feature`, "pitch" or "energy"."""
        return feature == "pitch" and self.pitch_unvoiced != "interpolate"

    def is_frame_level(self, feature: str) -> bool:
        """Return whether `feature`, "pitch" or "energy", is predicted per frame instead of per token."""
        return self.get_variance_config(feature).level == "frame"

    def has_physical_units(self, feature: str) -> bool:
        """Return whether `feature` is in Hz or raw energy, as log bins require, instead of z-scores."""
        return self.get_variance_config(feature).embed_type == "log"

    def get_variance_config(self, feature: str) -> VarianceConfig:
        """Return the settings of `feature`, "pitch" or "energy"."""
        return _extract_variance_config(self, feature)


class VarianceConfig(NamedTuple):
    """The pitch or energy settings of an `AdaptorConfig`, without the feature in their names."""

    level: Level
    predictor_layers: int
    predictor_chans: int
    predictor_kernel_size: int
    predictor_dropout: float
    embed_type: EmbedType
    embed_kernel_size: int
    embed_dropout: float
    embed_bins: int
    embed_min: float
    embed_max: float
    stop_gradient: bool


@lru_cache(maxsize=16)
def _extract_variance_config(config: AdaptorConfig, feature: str) -> VarianceConfig:
    names = {field: f"{feature}_{field}" for field in VarianceConfig._fields}
    names["stop_gradient"] = f"stop_gradient_from_{feature}_predictor"
    return VarianceConfig(**{field: getattr(config, name) for field, name in names.items()})
