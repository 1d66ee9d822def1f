"""The length regulator of JETS (Lim, Jung and Kim, 2022, https://arxiv.org/abs/2203.16852)."""

from __future__ import annotations

import numpy as np

from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import to_tensor, upcast_half
from paddle_predictor._utils.expansion import compute_cumsum, gather_per_row, get_fixed_frame_count
from paddle_predictor._utils.tensors import (
    Size,
    get_max_size,
    get_size,
    is_floating_point,
    is_same_device,
    make_constant,
    make_range,
    move_to_device,
    to_cpu,
    truncate_to_int64,
)
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.config.constraints import DURATION, MAX_FRAMES
from paddle_predictor.masked_fill import masked_fill
from paddle_predictor.prosody.gaussian.windows import compute_gaussian_weights, upsample_windowed
import paddle
from paddle import Tensor, nn

# The largest weight tensor (batch size * frames * tokens) that is computed densely instead of in windows.
MAX_DENSE_WEIGHTS_CPU = 60_000  # Up to this size, computing the windows costs more time than it saves.
MAX_DENSE_WEIGHTS_ACCELERATOR = 2**25  # This is 128 MB in float32, and training retains a few such tensors.


class GaussianUpsampling(nn.Layer):
    """Expands tokens to frames, each of which is a Gaussian-weighted mean of the tokens.

    A token's weight is proportional to `exp(-delta * distance**2)`, where `distance` is the number of frames
    between the frame and the center of the token. Time and memory are linear in the length of long inputs.

    Args:
        delta: The rate at which the weight decays with the squared distance. It must be above 0.
        max_frames: The limit on the batch size times the length of the longest utterance, in dygraph.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is not above 0.
    """

    def __init__(self, delta: float = 0.1, *, max_frames: int = MAX_FRAMES) -> None:
        super().__init__()
        self.delta = validation.validate_number("delta", delta, exclude_low=True)
        self.max_frames = validation.validate_positive_int("max_frames", max_frames)

    @disable_dy2static
    def forward(
        self, hs: Tensor, ds: Tensor, h_masks: Tensor | None = None, d_masks: Tensor | None = None
    ) -> Tensor:
        """Upsample token features to frames.

        As in JETS, and unlike in the other layers, the masks are false on padding.

        Args:
            hs: The token features, (B, T, C).
            ds: The durations in frames, (B, T). They may be fractional and may require a gradient.
            h_masks: A mask (B, L) that is true on valid frames. A masked frame is a copy of frame 0. Without
                this mask, L is the length of the longest utterance.
            d_masks: A mask (B, T) that is true on valid tokens.

        Returns:
            The frame features, (B, L, C).

        Raises:
            ValueError: If a shape is wrong, a duration is negative or not finite, the output would exceed
                `max_frames`, or `ds` requires a gradient and is not on the device of `hs`.
        """
        validation.check_features("hs", hs)
        validation.check_shape("ds", ds, *hs.shape[:2])
        valid_mask = validation.validate_mask("d_masks", d_masks, hs)
        frame_count: Size | None = get_fixed_frame_count()
        if h_masks is not None:
            validation.check_shape("h_masks", h_masks, hs.shape[0], "L")
            frame_count = get_size(h_masks, 1)
        if paddle.in_dynamic_mode():
            max_length, valid_mask = self._validate_durations(hs, ds, valid_mask)
            if frame_count is None:
                frame_count = max_length
            if validation.is_empty(hs) or frame_count == 0:
                zeros = np.zeros([len(hs), frame_count, hs.shape[2]], "float32")
                return to_tensor(zeros, hs).astype(hs.dtype)

        features = upcast_half(hs)
        ends, centers = _compute_ends_and_centers(move_to_device(ds, hs), valid_mask, features)
        if frame_count is None:
            frame_count = get_max_size(truncate_to_int64(ends))
        frame_indices = make_range(frame_count, hs).unsqueeze(0)
        if h_masks is not None:
            frame_indices = frame_indices * move_to_device(h_masks, hs).astype("int64")
        if _should_use_dense_weights(hs, frame_count):
            frames = _upsample_dense(features, centers, valid_mask, frame_indices, self.delta)
        else:
            frames = upsample_windowed(features, centers, valid_mask, frame_count, self.delta)
            # The gather also trims the last block to `frame_count`, and is faster than a slice.
            frames = gather_per_row(frames, frame_indices)
        return frames.astype(hs.dtype) if frames.dtype != hs.dtype else frames

    def _validate_durations(
        self, hs: Tensor, ds: Tensor, valid_mask: Tensor | None
    ) -> tuple[int, Tensor | None]:
        """Validate `ds` in dygraph, with one device-to-host copy.

        Returns:
            The frame count of the longest utterance, and `valid_mask` on the device of `hs`. The mask is
            None if every token is valid.
        """
        if not (ds.stop_gradient or is_same_device(ds, hs)):
            raise ValueError(
                f"ds requires a gradient, so it must be on the device of hs, {hs.place}, got {ds.place}"
            )
        cpu_ds, cpu_valid_mask = to_cpu(ds, valid_mask)
        durations = upcast_half(cpu_ds).numpy()
        is_valid = np.True_ if cpu_valid_mask is None else cpu_valid_mask.numpy()
        durations = np.where(is_valid, durations, np.zeros_like(durations))
        DURATION.check("ds", durations)
        durations = np.maximum(durations, 0)
        validation.check_padded_frame_count(durations, self.max_frames)
        max_length = int(durations.cumsum(1).max(initial=0))
        return max_length, None if is_valid.all() else move_to_device(valid_mask, hs)


def _compute_ends_and_centers(
    ds: Tensor, valid_mask: Tensor | None, features: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each token's end in frames and its center in half frames, both (B, T).

    Integer durations produce integers, which remain exact in a runtime that computes floats in half
    precision. Floating-point durations produce the dtype of `features`.
    """
    if is_floating_point(ds):
        ds = ds.astype(features.dtype)
        is_empty_token = ds <= make_constant(0, ds)
        ds = masked_fill(ds, is_empty_token if valid_mask is None else is_empty_token | ~valid_mask, 0)
        ends = ds.cumsum(1)
    else:
        ds = ds.astype("int64")
        if valid_mask is not None:
            ds = ds * valid_mask.astype("int64")
        ds = paddle.maximum(ds, make_constant(0, ds))
        ends = compute_cumsum(ds)
    return ends, ends + ends - ds


def _should_use_dense_weights(hs: Tensor, frame_count: Size) -> bool:
    """Return whether to compute a weight for every pair of frame and token, instead of using windows."""
    if get_fixed_frame_count() is not None:
        # The window size depends on the data, which a graph with fixed shapes does not allow.
        return True
    if not paddle.in_dynamic_mode():
        return False
    max_weight_count = MAX_DENSE_WEIGHTS_CPU if hs.place.is_cpu_place() else MAX_DENSE_WEIGHTS_ACCELERATOR
    return hs.shape[0] * hs.shape[1] * frame_count <= max_weight_count


def _upsample_dense(
    features: Tensor, centers: Tensor, valid_mask: Tensor | None, frame_indices: Tensor, delta: float
) -> Tensor:
    """Compute the frames (B, L, C) at `frame_indices`, (B, L) or (1, L), from a full weight matrix."""
    padding = None if valid_mask is None else ~valid_mask
    if padding is not None:
        # A NaN on the padding would propagate through the product even with a weight of 0.
        features = masked_fill(features, padding.unsqueeze(2), 0)
    positions = (frame_indices + frame_indices).astype(centers.dtype)
    return compute_gaussian_weights(positions, centers, padding, delta, features) @ features
