"""The training loss of `VarianceAdaptor`."""

from __future__ import annotations

from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import upcast_half
from paddle_predictor._utils.expansion import make_padding_mask
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.config.constraints import DURATION
from paddle_predictor.duration_predictor import DurationPredictorLoss
from paddle_predictor.prosody.results import Losses, Predictions
from paddle_predictor.prosody.style.encoders import ProsodyVAE
from paddle_predictor.prosody.variances.contour import validate_sequence
import paddle
from paddle import Tensor
from paddle.nn import functional as F


def compute_adaptor_loss(
    config: AdaptorConfig,
    predictions: Predictions,
    durations: Tensor,
    pitch: Tensor | None,
    energy: Tensor | None,
    x_masks: Tensor | None,
    step: int | None,
) -> Losses:
    """Compute the loss terms of an adaptor with `config`. `VarianceAdaptor.loss` documents the arguments."""
    validation.check_shape("durations", durations, predictions.frame_lengths.shape[0], "T")
    padding = validation.validate_mask("x_masks", x_masks, durations)
    terms = dict.fromkeys(("duration", "pitch", "energy", "voicing"), paddle.zeros([]))
    if not validation.is_empty(durations):
        terms["duration"] = _compute_duration_loss(predictions, durations, padding)

    targets = {"pitch": pitch, "energy": energy}
    for feature, predicted in (("pitch", predictions.pitch), ("energy", predictions.energy)):
        if predicted is None or validation.is_empty(predicted):
            continue
        ignore_mask = padding
        if config.is_frame_level(feature):
            ignore_mask = make_padding_mask(predictions.frame_lengths, predicted)
        predicted = upcast_half(predicted).squeeze(2)
        target = validate_sequence(feature, targets[feature], predicted, ignore_mask).astype(predicted.dtype)
        if feature == "pitch" and predictions.voicing is not None:
            terms["voicing"] = _compute_voicing_loss(predictions.voicing, target, ignore_mask)
            # This also covers the padding, which `validate_sequence` sets to 0.
            ignore_mask = target == 0
        terms[feature] = _compute_masked_mean((predicted - target) ** 2, ignore_mask)

    total = sum(terms.values())
    if predictions.kl is None:
        return Losses(total, kl=paddle.zeros([]), **terms)
    kl = predictions.kl.mean()
    warmup_steps = config.vae_warmup_steps
    kl_weight = ProsodyVAE.compute_kl_weight(
        warmup_steps if step is None else step, config.vae_beta, warmup_steps
    )
    return Losses(total + kl_weight * kl, kl=kl, **terms)


def _compute_duration_loss(predictions: Predictions, durations: Tensor, padding: Tensor | None) -> Tensor:
    """Return the squared error of the log durations, or their negative log-likelihood, per valid token."""
    ds = validate_sequence("durations", durations, durations, padding, DURATION)
    nll = predictions.duration_nll
    if nll is None:
        squared_errors = DurationPredictorLoss(reduction="none")(predictions.log_durations, ds)
        return _compute_masked_mean(squared_errors, padding)
    valid_mask = paddle.ones_like(ds) if padding is None else ~padding
    return nll.sum() / valid_mask.astype(nll.dtype).sum().clip(min=1)


def _compute_voicing_loss(logits: Tensor, target_pitch: Tensor, padding: Tensor | None) -> Tensor:
    """Return the cross-entropy of `logits` (B, N, 1), where a `target_pitch` (B, N) of 0 means unvoiced."""
    voiced = (target_pitch != 0).astype(target_pitch.dtype)
    losses = F.binary_cross_entropy_with_logits(upcast_half(logits).squeeze(2), voiced, reduction="none")
    return _compute_masked_mean(losses, padding)


def _compute_masked_mean(losses: Tensor, ignore_mask: Tensor | None) -> Tensor:
    """Average `losses` where `ignore_mask` is false. The result is 0 if it is true everywhere."""
    if ignore_mask is None:
        return losses.mean()
    weights = (~ignore_mask).astype(losses.dtype)
    return (losses * weights).sum() / weights.sum().clip(min=1)
