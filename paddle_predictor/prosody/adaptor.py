"""The variance adaptor of FastSpeech 2, which predicts duration, pitch and energy and expands to frames."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

from paddle_predictor._utils import validation
from paddle_predictor._utils.expansion import make_padding_mask
from paddle_predictor._utils.signatures import add_config_signature, add_controls_signature
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.config import PathLike
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.config.constraints import DURATION, Constraint
from paddle_predictor.config.controls import CONTROLS, Controls, ControlValue, filter_specified_controls
from paddle_predictor.config.loading import load_config
from paddle_predictor.masked_fill import masked_fill
from paddle_predictor.prosody import builders
from paddle_predictor.prosody.conditioning import add_utterance_vector, encode_reference, make_default_style
from paddle_predictor.prosody.limits import enforce_frame_limits
from paddle_predictor.prosody.loss import compute_adaptor_loss
from paddle_predictor.prosody.results import Losses, Predictions, Prosody
from paddle_predictor.prosody.timing.durations import apply_duration_controls
from paddle_predictor.prosody.variances.contour import (
    VarianceContour,
    check_log_bin_values,
    validate_sequence,
)
from paddle_predictor.prosody.variances.controls import apply_variance_controls
from paddle_predictor.prosody.variances.embeddings import clip_to_bin_range
from paddle_predictor.prosody.variances.statistics import Statistics, StatisticsSource, load_statistics
import paddle
from paddle import Tensor, nn

_TARGET_DURATION = Constraint(
    f"{DURATION.description}, and below 2**31", lambda ds: DURATION.predicate(ds) & (ds < 2**31)
)


class VarianceAdaptor(nn.Layer):
    """Predicts duration, pitch and energy from an encoder's hidden states, and computes a decoder's input.

    The sublayers have the names that PaddleSpeech's `FastSpeech2` uses, so its checkpoints load. A sublayer
    that the config disables is not an attribute.

    Attributes:
        config: The `AdaptorConfig` that the layer was built from.
        statistics: The `Statistics` from `set_statistics`, under the keys "pitch" and "energy".
        duration_predictor: A `DurationPredictor` or a `StochasticDurationPredictor`.
        pitch_predictor: The `VariancePredictor` for pitch.
        pitch_embed: The pitch embedding: a convolution or a `QuantizedEmbedding`.
        energy_predictor: The `VariancePredictor` for energy.
        energy_embed: The energy embedding: a convolution or a `QuantizedEmbedding`.
        length_regulator: A `LengthRegulator` or a `GaussianUpsampling`.
        voicing_predictor: The `VariancePredictor` for voicing logits, with `pitch_unvoiced="head"`.
        unvoiced_embed: The embedding that is added at unvoiced positions, with `pitch_unvoiced="head"`.
        condition_projection: The linear layer that maps `condition` to `adim` channels.
        style_encoder: A `StyleEncoder` or a `ProsodyVAE`.
        style_projection: The linear layer that maps a style vector to `adim` channels.
    """

    @add_config_signature(AdaptorConfig)
    def __init__(self, adim: int = 384, **settings: Any) -> None:
        config = AdaptorConfig().with_overrides({"adim": adim, **settings})
        super().__init__()
        self.config: AdaptorConfig = config
        self.statistics: dict[str, Statistics] = {}

        # FastSpeech2 creates its sublayers in this order, so equal seeds produce equal initial weights.
        self.duration_predictor = builders.build_duration_predictor(config)
        if config.use_pitch_pred:
            self.pitch_predictor = builders.build_variance_predictor(config, "pitch")
            self.pitch_embed = builders.build_variance_embedding(config, "pitch")
        if config.use_energy_pred:
            self.energy_predictor = builders.build_variance_predictor(config, "energy")
            self.energy_embed = builders.build_variance_embedding(config, "energy")
        self.length_regulator = builders.build_length_regulator(config)
        if config.has_voicing:
            self.voicing_predictor = builders.build_variance_predictor(config, "pitch")
            self.unvoiced_embed = nn.Linear(1, config.adim, bias_attr=False)
        if config.condition_dim:
            self.condition_projection = nn.Linear(config.condition_dim, config.adim)
        if config.style != "none":
            self.style_encoder = builders.build_style_encoder(config)
            self.style_projection = nn.Linear(config.style_dim, config.adim)

    @classmethod
    def from_config(cls, config: PathLike | AdaptorConfig) -> VarianceAdaptor:
        """Build an adaptor from a config object or a YAML file.

        Args:
            config: An `AdaptorConfig`, the name of a bundled config such as "default", or the path of a
                YAML file. The file may also be the config of a FastSpeech2, JETS or DiffSinger recipe.

        Returns:
            An adaptor with randomly initialized weights.
        """
        if not isinstance(config, AdaptorConfig):
            config = load_config(config)
        return cls(**vars(config))

    def set_statistics(
        self,
        pitch: Statistics | StatisticsSource | None = None,
        energy: Statistics | StatisticsSource | None = None,
    ) -> None:
        """Set the corpus statistics that controls in physical units require.

        The statistics are not part of the state dict. An argument of None keeps the current value.

        Args:
            pitch: The mean and standard deviation of log Hz: a `Statistics` or any source that it accepts.
            energy: The mean and standard deviation of the energy, in the same forms.

        Raises:
            ValueError: If either argument is malformed or implausible for its feature. Neither is set then.
        """
        self.statistics.update(load_statistics(pitch, energy))

    @disable_dy2static
    @add_controls_signature
    def inference(
        self,
        xs: Tensor,
        x_masks: Tensor | None = None,
        alpha: ControlValue = 1.0,
        *,
        condition: Tensor | None = None,
        reference: Tensor | None = None,
        reference_masks: Tensor | None = None,
        style: Tensor | None = None,
        noise: Tensor | None = None,
        speaker: ControlValue | None = None,
        with_frames: bool = True,
        **controls: Unpack[Controls],
    ) -> Prosody:
        """Predict duration, pitch and energy, apply the controls and compute the frames, without gradients.

        Every control, including `alpha`, is a scalar or has one value per utterance (B,) or per token
        (B, T). A control that replaces a prediction has shape (B, T), or (B, L) for a frame-level feature.

        Args:
            xs: The encoder's hidden states, (B, T, adim).
            x_masks: A mask (B, T) that is true on padding.
            alpha: The factor for the durations. Above 1 is slower.
            condition: Speaker or style vectors, (B, condition_dim). Required if `condition_dim` is above 0.
            reference: The input of the style encoder, (B, L, style_reference_dim).
            reference_masks: A mask (B, L) that is true on the padding of `reference`.
            style: Style vectors (B, style_dim) to use instead of encoding a `reference`.
            noise: Standard normal noise (B, 2, T) for the stochastic duration predictor. It is sampled by
                default.
            speaker: Speaker ids (B,), which select from per-speaker statistics.
            with_frames: Whether to compute the frames. Pass False to save time if there is no decoder.

        Returns:
            The frames (B, L, adim), their lengths (B,), the durations (B, T), the pitch and the energy.

        Raises:
            TypeError: If a keyword is not a control, or an argument has the wrong type.
            ValueError: If a shape or value is invalid, the config does not support an argument, or the
                controls cannot be satisfied.
        """
        validation.check_features("xs", xs, self.config.adim)
        padding = validation.validate_mask("x_masks", x_masks, xs)
        specified = filter_specified_controls({"alpha": alpha, **controls})
        _check_controls_supported(self.config, specified, noise)
        temperature = None
        if "temperature" in specified:
            temperature = validation.validate_control(CONTROLS["temperature"], specified["temperature"], xs)

        with paddle.no_grad():
            if reference is not None and style is not None:
                raise ValueError("reference and style are mutually exclusive, but both were specified")
            if reference is not None:
                style, _ = self._encode_reference(reference, reference_masks)
            elif style is None and self.config.style != "none":
                style = make_default_style(self.style_encoder, xs, temperature)
            hs = self._add_conditioning(xs, condition, style)

            if "durations" in specified:
                ds = validate_sequence("durations", specified["durations"], hs, padding, DURATION)
            elif self.config.duration_predictor_type == "stochastic":
                ds = self.duration_predictor.sample_durations(hs, padding, temperature, noise)
            else:
                ds = self.duration_predictor.inference(hs, padding)
            controlled_ds = apply_duration_controls(ds, padding, specified)
            ds = enforce_frame_limits(controlled_ds, ds, padding, specified, self.config.max_frames)

            # Predict both features before applying their controls, so a pitch control cannot change energy.
            _, uncontrolled = self._predict_variances(hs, ds, padding)
            variances = {
                feature: self._apply_variance_controls(feature, values, ds, padding, specified, speaker)
                for feature, values in uncontrolled.items()
            }
            frames = self._compute_frames(hs, ds, padding, variances) if with_frames else None
        return Prosody(
            frames=frames,
            frame_lengths=_compute_frame_lengths(ds),
            durations=ds,
            pitch=variances.get("pitch"),
            energy=variances.get("energy"),
        )

    @disable_dy2static
    def forward(
        self,
        xs: Tensor,
        durations: Tensor,
        pitch: Tensor | None = None,
        energy: Tensor | None = None,
        x_masks: Tensor | None = None,
        *,
        condition: Tensor | None = None,
        reference: Tensor | None = None,
        reference_masks: Tensor | None = None,
        with_frames: bool = True,
    ) -> Predictions:
        """Run a teacher-forced pass: compute the frames from the targets, and the predictions for `loss`.

        Args:
            xs: The encoder's hidden states, (B, T, adim).
            durations: The target durations in frames, (B, T).
            pitch: The target pitch, (B, N) or (B, N, 1), where N is T at token level and L at frame level.
                It is in z-scores of log Hz, or in Hz with log bins. Required if the config enables pitch.
            energy: The target energy, with the same choice of shapes. It is in z-scores, or is the raw
                energy with log bins. Required if the config enables energy.
            x_masks: A mask (B, T) that is true on padding.
            condition: Speaker or style vectors, (B, condition_dim). Required if `condition_dim` is above 0.
            reference: The input of the style encoder, (B, L, style_reference_dim). Required if the config
                has a style encoder.
            reference_masks: A mask (B, L) that is true on the padding of `reference`.
            with_frames: Whether to compute the frames. Pass False to save time if there is no decoder.

        Returns:
            The frames (B, L, adim), their lengths (B,), and the output of each predictor.

        Raises:
            TypeError: If a required argument is missing or has the wrong type.
            ValueError: If a shape or value is invalid, or the config does not support an argument.
        """
        validation.check_features("xs", xs, self.config.adim)
        padding = validation.validate_mask("x_masks", x_masks, xs)
        ds = validate_sequence("durations", durations, xs, padding, _TARGET_DURATION).astype("int64")

        style = kl = None
        if self.config.style != "none" or reference is not None:
            style, kl = self._encode_reference(reference, reference_masks)
        hs = self._add_conditioning(xs, condition, style)

        predicted, targets = self._predict_variances(hs, ds, padding, {"pitch": pitch, "energy": energy})
        frames = self._compute_frames(hs, ds, padding, targets) if with_frames else None
        log_durations = duration_nll = None
        if self.config.duration_predictor_type == "stochastic":
            duration_nll = self.duration_predictor.compute_nll_bound(hs, padding, ds)
        else:
            log_durations = self.duration_predictor(hs, padding)
        return Predictions(
            frames=frames,
            frame_lengths=_compute_frame_lengths(ds),
            log_durations=log_durations,
            pitch=predicted.get("pitch"),
            energy=predicted.get("energy"),
            voicing=predicted.get("voicing"),
            duration_nll=duration_nll,
            kl=kl,
        )

    @disable_dy2static
    def loss(
        self,
        predictions: Predictions,
        durations: Tensor,
        pitch: Tensor | None = None,
        energy: Tensor | None = None,
        x_masks: Tensor | None = None,
        *,
        step: int | None = None,
    ) -> Losses:
        """Compute the training loss, averaged over the positions that are not padding.

        Args:
            predictions: The output of `forward`.
            durations: The target durations that were passed to `forward`, (B, T).
            pitch: The target pitch that was passed to `forward`.
            energy: The target energy that was passed to `forward`.
            x_masks: A mask (B, T) that is true on padding.
            step: The number of optimizer steps so far, for the warm-up of a VAE's KL weight. None applies
                the final weight, `vae_beta`.

        Returns:
            The total loss and each of its terms, as scalars.

        Raises:
            TypeError: If a required target is missing or has the wrong type.
            ValueError: If a target has an invalid shape or value.
        """
        return compute_adaptor_loss(self.config, predictions, durations, pitch, energy, x_masks, step)

    def _encode_reference(
        self, reference: Tensor | None, reference_masks: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the style (B, style_dim) of `reference` and, for a VAE, the KL divergence (B,)."""
        if self.config.style == "none":
            raise ValueError("reference requires a style encoder, but the config has style='none'")
        return encode_reference(self.style_encoder, reference, reference_masks)

    def _add_conditioning(self, xs: Tensor, condition: Tensor | None, style: Tensor | None) -> Tensor:
        """Add the projections of `condition` and `style` to every token of `xs` (B, T, adim)."""
        config = self.config
        if config.condition_dim:
            xs = add_utterance_vector(
                "condition", xs, condition, config.condition_dim, self.condition_projection
            )
        elif condition is not None:
            raise ValueError("condition requires condition_dim above 0, but the config has condition_dim=0")
        if config.style != "none":
            xs = add_utterance_vector("style", xs, style, config.style_dim, self.style_projection)
        elif style is not None:
            raise ValueError("style requires a style encoder, but the config has style='none'")
        return xs

    def _predict_variances(
        self,
        hs: Tensor,
        ds: Tensor,
        padding: Tensor | None,
        targets: Mapping[str, Tensor | None] | None = None,
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Run the pitch, voicing and energy predictors.

        Token-level predictors all read `hs`, as in PaddleSpeech. Frame-level predictors run afterwards and
        sequentially, as in the paper: each reads frames that contain the embeddings of the earlier features.

        Args:
            hs: The conditioned hidden states, (B, T, adim).
            ds: The durations in frames, int64 (B, T).
            padding: A mask (B, T) that is true on padding, or None.
            targets: The unvalidated targets by feature for teacher forcing, or None for inference.

        Returns:
            The raw output of each predictor, and the values to embed: the validated `targets` or else the
            postprocessed predictions. Both map names to tensors of shape (B, N, 1).
        """
        predicted: dict[str, Tensor] = {}
        variances: dict[str, Tensor] = {}
        for feature in sorted(self.config.variance_features, key=self.config.is_frame_level):
            inputs, input_padding = hs, padding
            if self.config.is_frame_level(feature):
                inputs = self._compute_frames(hs, ds, padding, variances)
                input_padding = make_padding_mask(_compute_frame_lengths(ds), inputs)
            predicted.update(self._run_predictors(feature, inputs, input_padding))
            if targets is None:
                variances[feature] = self._postprocess_prediction(feature, predicted, input_padding)
            else:
                target = targets[feature]
                variances[feature] = self._validate_target(feature, target, inputs, input_padding, ds)
        return predicted, variances

    def _run_predictors(self, feature: str, hs: Tensor, padding: Tensor | None) -> dict[str, Tensor]:
        """Return the prediction (B, N, 1) under the key `feature`, and any logits under "voicing"."""
        if self.config.get_variance_config(feature).stop_gradient:
            hs = hs.detach()
        if feature == "energy":
            return {"energy": self.energy_predictor(hs, padding)}
        predicted = {"pitch": self.pitch_predictor(hs, padding)}
        if self.config.has_voicing:
            predicted["voicing"] = self.voicing_predictor(hs, padding)
        return predicted

    def _postprocess_prediction(
        self, feature: str, predicted: Mapping[str, Tensor], padding: Tensor | None
    ) -> Tensor:
        """Return `predicted[feature]`, clipped to the range of any log bins and set to 0 where unvoiced."""
        values = predicted[feature]
        if self.config.has_physical_units(feature):
            values = clip_to_bin_range(self.config, feature, values, padding)
        if feature == "pitch" and self.config.has_voicing:
            values = masked_fill(values, predicted["voicing"] <= 0, 0)
        return values

    def _validate_target(
        self, feature: str, target: Tensor | None, inputs: Tensor, padding: Tensor | None, ds: Tensor
    ) -> Tensor:
        """Validate a target for the predictor's `inputs` (B, N, adim), and return it as (B, N, 1)."""
        values = validate_sequence(feature, target, inputs, padding)
        if self.config.has_physical_units(feature):
            # A token with no frames has no measured pitch or energy.
            ignore_mask = padding if self.config.is_frame_level(feature) else ds == 0
            allow_zero = self.config.has_unvoiced_zeros(feature)
            check_log_bin_values(feature, values, ignore_mask, allow_zero=allow_zero)
        return values.astype(inputs.dtype).unsqueeze(2)

    def _apply_variance_controls(
        self,
        feature: str,
        values: Tensor,
        ds: Tensor,
        padding: Tensor | None,
        controls: Mapping[str, ControlValue],
        speaker: ControlValue | None,
    ) -> Tensor:
        """Apply `controls` to the `values` (B, N, 1) of `feature`, and clip them to the range of any bins."""
        contour = VarianceContour(
            feature,
            values,
            padding=padding,
            statistics=self.statistics.get(feature),
            speaker=speaker,
            has_unvoiced_zeros=self.config.has_unvoiced_zeros(feature),
            has_physical_units=self.config.has_physical_units(feature),
        )
        if self.config.is_frame_level(feature):
            contour.padding = make_padding_mask(_compute_frame_lengths(ds), values)
            contour.durations = ds
            contour.token_padding = padding
        controlled = apply_variance_controls(contour, controls)
        return clip_to_bin_range(self.config, feature, controlled, contour.padding)

    def _compute_frames(
        self, hs: Tensor, ds: Tensor, padding: Tensor | None, variances: Mapping[str, Tensor]
    ) -> Tensor:
        """Embed the token-level `variances`, expand `hs` to (B, L, adim), and embed the frame-level ones."""
        frame_level_features = [feature for feature in variances if self.config.is_frame_level(feature)]
        for feature, values in variances.items():
            if feature not in frame_level_features:
                hs = self._add_embedding(feature, hs, values)

        is_gaussian = self.config.length_regulator == "gaussian"
        if is_gaussian:
            frames = self.length_regulator(hs, ds, d_masks=None if padding is None else ~padding)
        else:
            frames = self.length_regulator(hs, ds)

        for feature in frame_level_features:
            frames = self._add_embedding(feature, frames, variances[feature])
        if frame_level_features or is_gaussian:
            # Both write nonzero values to the padding frames.
            frame_padding = make_padding_mask(_compute_frame_lengths(ds), frames)
            frames = masked_fill(frames, frame_padding.unsqueeze(2), 0)
        return frames

    def _add_embedding(self, feature: str, hs: Tensor, values: Tensor) -> Tensor:
        """Add the embedding of the `values` (B, N, 1) of `feature` to `hs` (B, N, adim)."""
        if validation.is_empty(hs):
            return hs
        layer = self.pitch_embed if feature == "pitch" else self.energy_embed
        if self.config.get_variance_config(feature).embed_type == "conv":
            embedded = layer(values.transpose([0, 2, 1])).transpose([0, 2, 1])
        else:
            embedded = layer(values.squeeze(2))
        if feature == "pitch" and self.config.has_voicing:
            embedded = embedded + self.unvoiced_embed((values == 0).astype(values.dtype))
        return hs + embedded


def _check_controls_supported(
    config: AdaptorConfig, controls: Mapping[str, ControlValue], noise: Tensor | None
) -> None:
    """Raise `ValueError` if a control or `noise` would have no effect on an adaptor with `config`."""
    for name in controls:
        feature = CONTROLS[name].feature
        if feature in ("pitch", "energy") and feature not in config.variance_features:
            raise ValueError(
                f"{name} requires the {feature} predictor, but the config has use_{feature}_pred=False"
            )
    predictor_type = config.duration_predictor_type
    if predictor_type == "stochastic":
        return
    if noise is not None:
        raise ValueError(
            f"noise requires duration_predictor_type='stochastic', but the config has {predictor_type!r}"
        )
    if "temperature" in controls and config.style != "vae":
        raise ValueError(
            "temperature requires duration_predictor_type='stochastic' or style='vae', but the config has "
            f"duration_predictor_type={predictor_type!r} and style={config.style!r}"
        )


def _compute_frame_lengths(ds: Tensor) -> Tensor:
    """Sum the durations (B, T) to (B,). Paddle 2.6 cannot reduce an empty tensor."""
    return paddle.zeros([len(ds)], "int64") if validation.is_empty(ds) else ds.sum(1)
