"""The return types of `VarianceAdaptor`."""

from __future__ import annotations

from typing import NamedTuple

from paddle import Tensor


class Prosody(NamedTuple):
    """The output of `VarianceAdaptor.inference`. Every tensor is 0 on padding.

    Attributes:
        frames: The input for the decoder, (B, L, adim). It is None with `with_frames=False`.
        frame_lengths: The number of frames in each utterance, int64 (B,).
        durations: The number of frames in each token, int64 (B, T).
        pitch: The pitch that was embedded in `frames`: (B, T, 1), or (B, L, 1) at frame level. It is in
            z-scores of log Hz, or in Hz with log bins. It is None if the config disables pitch.
        energy: The energy that was embedded in `frames`: (B, T, 1), or (B, L, 1) at frame level. It is in
            z-scores, or is the raw energy with log bins. It is None if the config disables energy.
    """

    frames: Tensor
    frame_lengths: Tensor
    durations: Tensor
    pitch: Tensor | None
    energy: Tensor | None


class Predictions(NamedTuple):
    """The output of `VarianceAdaptor.forward`. Every tensor is 0 on padding.

    A field is None if the config disables the sublayer that computes it.

    Attributes:
        frames: The input for the decoder, (B, L, adim), computed from the targets. It is None with
            `with_frames=False`.
        frame_lengths: The number of frames in each utterance, int64 (B,).
        log_durations: The predicted `log(frames + 1)` of each token, (B, T).
        pitch: The predicted pitch in the units of the target: (B, T, 1), or (B, L, 1) at frame level.
        energy: The predicted energy in the units of the target: (B, T, 1), or (B, L, 1) at frame level.
        voicing: The logits of the voicing predictor, with the shape of `pitch`. Positive means voiced.
        duration_nll: The negative log-likelihood of the target durations in nats, (B,). A stochastic
            duration predictor returns it instead of `log_durations`.
        kl: The KL divergence of the VAE's posterior from its prior in nats, (B,).
    """

    frames: Tensor
    frame_lengths: Tensor
    log_durations: Tensor | None
    pitch: Tensor | None
    energy: Tensor | None
    voicing: Tensor | None
    duration_nll: Tensor | None
    kl: Tensor | None


class Losses(NamedTuple):
    """The scalar output of `VarianceAdaptor.loss`. A term that the config disables is 0.

    Attributes:
        total: The sum of the other terms, with `kl` multiplied by its weight.
        duration: The mean squared error of the log durations or, for a stochastic duration predictor, the
            negative log-likelihood per token.
        pitch: The mean squared error of the pitch. With a voicing predictor, only voiced targets count.
        energy: The mean squared error of the energy.
        voicing: The binary cross-entropy of the voicing predictor.
        kl: The unweighted KL divergence of the VAE, averaged over the batch.
    """

    total: Tensor
    duration: Tensor
    pitch: Tensor
    energy: Tensor
    voicing: Tensor
    kl: Tensor
