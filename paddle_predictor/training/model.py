"""`ProsodyModel`: a phone encoder followed by the variance adaptor."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import to_tensor
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.config.constraints import TRAILING_PADDING
from paddle_predictor.config.controls import CONTROLS, ControlValue
from paddle_predictor.config.training import TrainingConfig
from paddle_predictor.duration_predictor import DurationPredictor
from paddle_predictor.masked_fill import masked_fill
from paddle_predictor.prosody.adaptor import VarianceAdaptor
from paddle_predictor.prosody.results import Predictions
from paddle_predictor.prosody.timing.durations import average_by_token, timestamps
from paddle_predictor.training.data import VOICED_THRESHOLD
from paddle_predictor.training.encoder import PhoneEncoder
from paddle_predictor.training.inventory import Inventory
from paddle_predictor.variance_predictor import VariancePredictor
import paddle
from paddle import Tensor, nn

DURATION_FEATURE_COUNT = 2  # The number of channels in the style encoder's input.
TYPICAL_LOG_DURATION = 2  # Approximately centers the first of those channels.
OUTPUT_WEIGHT_INIT_SCALE = 0.1
UNCONSTRAINED = -1  # The value of `exact_frames` for a phone whose duration is predicted.


class PhoneProsody(NamedTuple):
    """The phone-level output of `ProsodyModel.inference`, for B utterances of T phones.

    Attributes:
        durations: The durations in frames, int64 of shape (B, T).
        timestamps: The start and end of each phone in seconds, shape (B, T, 2), or None if the model has no
            frame rate.
        pitch_hz: The pitch in Hz, shape (B, T), which is 0 for unvoiced phones, or None if the model does
            not predict pitch.
        energy: The energy, shape (B, T), or None if the model does not predict energy.
    """

    durations: Tensor
    timestamps: Tensor | None
    pitch_hz: Tensor | None
    energy: Tensor | None


class ProsodyModel(nn.Layer):
    """A model that predicts duration, pitch and energy from phone ids.

    Use `fit` to train one and `load_model` to load one.

    Args:
        config: The settings of the variance adaptor.
        training_config: The settings of the encoder and of training. Fields that are None take the defaults
            for a small corpus.
        inventory: The phones, speakers and statistics of the training corpus.

    Attributes:
        encoder: The phone encoder, which consists of embeddings, convolutions and a bidirectional LSTM.
        adaptor: The `VarianceAdaptor`.
        training_config: The training settings, with the defaults resolved.
        inventory: The metadata of the training corpus.
    """

    def __init__(self, config: AdaptorConfig, training_config: TrainingConfig, inventory: Inventory) -> None:
        super().__init__()
        self.training_config = training_config.with_corpus_defaults(0)
        self.inventory = inventory
        self.encoder = PhoneEncoder(
            config.adim,
            inventory,
            self.training_config.encoder_blocks,
            self.training_config.encoder_kernel_size,
            self.training_config.encoder_dropout,
            self.training_config.phone_dropout,
        )
        self.adaptor = VarianceAdaptor.from_config(config)
        self.adaptor.set_statistics(**inventory.statistics)
        self._initialize_output_layers()

    def _initialize_output_layers(self) -> None:
        """Initialize each predictor so that its output starts near the corpus mean."""
        for name, predictor in self.adaptor.named_children():
            if isinstance(predictor, (DurationPredictor, VariancePredictor)):
                predictor.linear.weight.set_value(predictor.linear.weight * OUTPUT_WEIGHT_INIT_SCALE)
                # Pitch and energy are z-scores, so only the duration has a nonzero mean.
                if name == "duration_predictor":
                    mean_log_duration = np.mean(self.inventory.phone_means["log_durations"])
                    predictor.linear.bias.set_value(np.full(1, mean_log_duration, "float32"))

    @disable_dy2static
    def encode(self, phones: Tensor, x_masks: Tensor | None, speaker: Tensor | None) -> Tensor:
        """Convert phone ids to hidden states.

        Args:
            phones: The phone ids, shape (B, T).
            x_masks: A mask of shape (B, T) that is true on the padding at the end of each row, or None.
            speaker: The speaker ids, shape (B,). It may be None for a single-speaker model.

        Returns:
            The hidden states, shape (B, T, adim).

        Raises:
            ValueError: If a shape or a phone id is invalid, if padding precedes a phone, or if `speaker` is
                None for a multi-speaker model.
        """
        validation.check_shape("phones", phones, "B", "T")
        x_masks = validation.validate_mask("x_masks", x_masks, phones)
        if x_masks is not None:
            validation.check_values("x_masks", x_masks, *TRAILING_PADDING)
            phones = masked_fill(phones, x_masks, 0)
        id_count = len(self.inventory.phones)
        validation.check_values(
            "phones", phones, f"ids from 0 to {id_count - 1}", lambda ids: (ids >= 0) & (ids < id_count)
        )
        if speaker is None:
            speaker = paddle.full([1], self.inventory.get_speaker_id(None), "int64")
        return self.encoder(phones, x_masks, speaker)

    @disable_dy2static
    def forward(self, phones: Tensor, x_masks: Tensor, speaker: Tensor, **targets: Tensor) -> Predictions:
        """Run the teacher-forced forward pass that training uses.

        A model with a style encoder uses each utterance as its own reference.

        Args:
            phones: The phone ids, shape (B, T).
            x_masks: A mask of shape (B, T) that is true on the padding at the end of each row.
            speaker: The speaker ids, shape (B,).
            **targets: The `durations` in frames, shape (B, T), and the z-scores `pitch` and `energy` if the
                model predicts them, as for `VarianceAdaptor.forward`.

        Returns:
            The predictions of the adaptor, without frame-level hidden states.
        """
        reference_inputs = self.make_reference_inputs(phones, targets["durations"], x_masks)
        hs = self.encode(phones, x_masks, speaker)
        return self.adaptor(hs, x_masks=x_masks, with_frames=False, **targets, **reference_inputs)

    def make_reference_inputs(self, phones: Tensor, durations: Tensor, x_masks: Tensor) -> dict[str, Tensor]:
        """Build the adaptor arguments that make each utterance its own style reference.

        Args:
            phones: The phone ids, shape (B, T).
            durations: The durations in frames, shape (B, T).
            x_masks: A mask of shape (B, T) that is true on padding.

        Returns:
            `reference` and `reference_masks`, or an empty dictionary if the model has no style encoder.
        """
        if self.adaptor.config.style == "none":
            return {}
        return {"reference": self.compute_duration_features(phones, durations), "reference_masks": x_masks}

    @disable_dy2static
    def compute_duration_features(self, phones: Tensor, durations: Tensor) -> Tensor:
        """Compute the duration features that are the input of the style encoder.

        Args:
            phones: The phone ids, shape (B, T).
            durations: The durations in frames, shape (B, T).

        Returns:
            A tensor of shape (B, T, 2): `log(durations + 1)` minus a constant, and `log(durations + 1)`
            minus the phone's mean over the training set.
        """
        log_durations = (durations.astype("float32") + 1).log()
        mean_table = paddle.to_tensor(np.array(self.inventory.phone_means["log_durations"], "float32"))
        phone_means = paddle.gather_nd(mean_table, phones.unsqueeze(2))
        return paddle.stack([log_durations - TYPICAL_LOG_DURATION, log_durations - phone_means], 2)

    @disable_dy2static
    def inference(
        self,
        phones: Tensor,
        x_masks: Tensor | None = None,
        speaker: Tensor | None = None,
        **controls: Any,
    ) -> PhoneProsody:
        """Predict the duration, pitch and energy of each phone.

        The boundary labels in `Inventory.marks` have 0 frames, unless `durations` or `exact_frames` sets
        them.

        Args:
            phones: The phone ids, shape (B, T).
            x_masks: A mask of shape (B, T) that is true on the padding at the end of each row, or None.
            speaker: The speaker ids, shape (B,). It may be None for a single-speaker model.
            **controls: Keyword arguments of `VarianceAdaptor.inference`, such as `alpha` or `reference`.

        Returns:
            The predictions in frames, seconds, Hz and energy units.

        Raises:
            ValueError: If an input or a control is invalid.
        """
        inventory = self.inventory
        with paddle.no_grad():
            hs = self.encode(phones, x_masks, speaker)
            if inventory.marks and controls.get("durations") is None:
                controls["exact_frames"] = self._constrain_boundary_durations(
                    phones, x_masks, controls.get("exact_frames")
                )
            prosody = self.adaptor.inference(hs, x_masks, speaker=speaker, with_frames=False, **controls)
            phone_timestamps = None
            if inventory.has_frame_rate:
                sample_rate, hop_length = inventory.get_frame_rate()
                phone_timestamps = timestamps(prosody.durations, hop_length, sample_rate)
            pitch_hz = self._denormalize_contour("pitch", prosody.pitch, prosody.durations, speaker)
            energy = self._denormalize_contour("energy", prosody.energy, prosody.durations, speaker)
        return PhoneProsody(prosody.durations, phone_timestamps, pitch_hz, energy)

    def _constrain_boundary_durations(
        self, phones: Tensor, x_masks: Tensor | None, exact_frames: ControlValue | None
    ) -> Tensor:
        """Return `exact_frames`, shape (B, T), with 0 for each unconstrained boundary label."""
        x_masks = validation.validate_mask("x_masks", x_masks, phones)
        if x_masks is not None:
            phones = masked_fill(phones, x_masks, 0)
        frames_by_id = np.where(self.inventory.is_boundary_label, 0, UNCONSTRAINED).astype("int64")
        default_frames = paddle.gather_nd(to_tensor(frames_by_id, phones), phones.unsqueeze(2))
        if exact_frames is None:
            return default_frames
        requested_frames = validation.validate_control(
            CONTROLS["exact_frames"], exact_frames, phones, x_masks
        )
        return paddle.maximum(default_frames, requested_frames)

    def _denormalize_contour(
        self, feature: str, z_scores: Tensor | None, durations: Tensor, speaker: Tensor | None
    ) -> Tensor | None:
        """Convert a pitch or energy contour of the adaptor to phone-level values in physical units.

        Args:
            feature: `"pitch"` or `"energy"`.
            z_scores: The contour, shape (B, T, 1) or (B, L, 1), or None if the model does not predict it.
            durations: The durations in frames, shape (B, T).
            speaker: The speaker ids, shape (B,), which select the statistics.

        Returns:
            Hz or energy, shape (B, T), with 0 for unvoiced and zero-length phones. None if `z_scores` is.
        """
        if z_scores is None:
            return None
        config = self.adaptor.config
        z_scores = z_scores.squeeze(2)
        if config.has_unvoiced_zeros(feature):
            voiced_fraction = (z_scores != 0).astype("float32")
        else:
            voiced_fraction = paddle.ones_like(z_scores)
        if config.is_frame_level(feature):
            # Unvoiced frames are 0, so dividing by the voiced fraction yields the mean of the voiced frames.
            voiced_fraction = average_by_token(voiced_fraction, durations)
            z_scores = average_by_token(z_scores, durations) / voiced_fraction.clip(min=1e-3)
        values = self.adaptor.statistics[feature].restore(z_scores, speaker)
        values = values.exp() if feature == "pitch" else nn.functional.relu(values)
        return masked_fill(values, (voiced_fraction < VOICED_THRESHOLD) | (durations == 0), 0.0)
