"""The length regulator of FastSpeech.

Ren et al., "FastSpeech: Fast, Robust and Controllable Text to Speech", section 3.2:
https://arxiv.org/abs/1905.09263
"""

from __future__ import annotations

from numbers import Real

import numpy as np

from paddle_predictor import fast_path
from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import can_use_numpy
from paddle_predictor._utils.expansion import compute_frame_indices, gather_frames
from paddle_predictor._utils.tensors import make_constant
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.config.constraints import MAX_FRAMES
import paddle
from paddle import Tensor, nn


class LengthRegulator(nn.Layer):
    """Expands tokens to frames, by repeating each token for its duration.

    The expansion has two steps. `compute_frame_indices` lists the token of each frame, so that the durations
    [2, 0, 3] become [0, 0, 2, 2, 2]. Then `gather_frames` gathers those tokens.

    Args:
        pad_value: The value after the end of the shorter utterances of a batch.
        max_frames: The maximum number of frames in dygraph mode, counted as the batch size times the length
            of the longest utterance.

    Raises:
        TypeError: If `pad_value` is not a number, or `max_frames` is not an integer.
        ValueError: If `max_frames` is not positive.

    Example:
        >>> xs = paddle.to_tensor([[[10.0], [20.0], [30.0]]])
        >>> LengthRegulator()(xs, paddle.to_tensor([[2, 0, 3]])).flatten().tolist()
        [10.0, 10.0, 30.0, 30.0, 30.0]
    """

    def __init__(self, pad_value: float = 0.0, *, max_frames: int = MAX_FRAMES) -> None:
        super().__init__()
        if not issubclass(type(pad_value), Real):
            raise TypeError(f"pad_value must be a number, got {pad_value!r}")
        self.pad_value: float = pad_value
        self.max_frames: int = validation.validate_positive_int("max_frames", max_frames)

    @disable_dy2static
    def forward(
        self, xs: Tensor, ds: Tensor, alpha: float | Tensor = 1.0, is_inference: bool = False
    ) -> Tensor:
        """Expand tokens to frames.

        Args:
            xs: The tokens' features (B, T, C).
            ds: The durations in frames (B, T), with 0 on padding. Fractional durations are truncated.
            alpha: A factor on the durations, each of which is then rounded. Values above 1 slow speech down.
                It is a number, or a tensor with one value per utterance (B,) or per token (B, T).
            is_inference: On other devices than the CPU, selects `expand` instead of `expand_numpy`. Both
                return the same frames.

        Returns:
            The frames (B, L, C), where L is the length of the longest utterance.

        Raises:
            ValueError: If a shape does not match, a duration is negative or not finite, `alpha` is not
                positive, or the result would exceed `max_frames`.
        """
        if not (isinstance(alpha, (int, float)) and alpha == 1):
            ds = _scale_durations(ds, alpha)
        # On the CPU, `expand_numpy` is much faster.
        if is_inference and not (isinstance(xs, Tensor) and can_use_numpy(xs)):
            return self.expand(xs, ds)
        return self.expand_numpy(xs, ds)

    @disable_dy2static
    def expand(self, encodings: Tensor, durations: Tensor) -> Tensor:
        """Expand tokens to frames with native Paddle ops only.

        Args:
            encodings: The tokens' features (B, T, C).
            durations: The durations in frames (B, T).

        Returns:
            The frames (B, L, C).
        """
        frame_counts = validation.validate_frame_counts(encodings, durations, self.max_frames)
        if frame_counts is not None and not np.count_nonzero(frame_counts):
            return _make_empty_frames(encodings)
        # A static graph cannot raise an error, so it treats a negative duration as 0.
        integer_durations = durations.astype("int64")
        integer_durations = paddle.maximum(integer_durations, make_constant(0, integer_durations))
        return gather_frames(encodings, compute_frame_indices(integer_durations), self.pad_value)

    @disable_dy2static
    def expand_numpy(self, encodings: Tensor, durations: Tensor) -> Tensor:
        """Expand tokens to frames. In dygraph mode NumPy builds the index and, on the CPU, copies the rows.

        Args:
            encodings: The tokens' features (B, T, C).
            durations: The durations in frames (B, T).

        Returns:
            The frames (B, L, C).
        """
        frame_counts = validation.validate_frame_counts(encodings, durations, self.max_frames)
        if frame_counts is None:
            return self.expand(encodings, durations)
        if not np.count_nonzero(frame_counts):
            return _make_empty_frames(encodings)
        frames = fast_path.repeat_tokens(encodings, frame_counts, self.pad_value)
        if frames is None:
            frames = gather_frames(encodings, compute_frame_indices(frame_counts), self.pad_value)
        return frames


def _make_empty_frames(xs: Tensor) -> Tensor:
    return paddle.zeros([len(xs), 0, xs.shape[2]], xs.dtype) if validation.is_empty(xs) else xs[:, :0]


def _scale_durations(ds: Tensor, alpha: float | Tensor) -> Tensor:
    validation.check_shape("ds", ds, "B", "T")
    factor = validation.validate_scale("alpha", alpha, ds)
    if validation.is_empty(ds):
        return ds
    ds = ds.astype("float32")
    factor = paddle.zeros_like(ds) + factor
    # Negative durations stay unchanged, so that the expansion rejects them.
    return paddle.where((factor != 1) & (ds > 0), (ds * factor).round(), ds)
