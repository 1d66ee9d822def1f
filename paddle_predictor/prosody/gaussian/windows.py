"""Windowed Gaussian upsampling, whose time and memory are O(frames) instead of O(frames * tokens).

The frames are divided into blocks. Each block is computed from a window that contains only the tokens with
a non-negligible weight. Token centers are in units of half a frame, which makes them integers if the
durations are.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from paddle_predictor._utils.expansion import compute_cumsum, count_at_most, gather_per_row, sum_segments
from paddle_predictor._utils.tensors import (
    Size,
    add_to_size,
    get_max_size,
    get_size,
    is_floating_point,
    make_constant,
    make_full_like,
    make_range,
    to_shape_dimension,
    truncate_to_int64,
)
import paddle
from paddle import Tensor

FRAMES_PER_BLOCK = 32
# A window may omit a token whose weight is below exp(-30) times the weight of the nearest token.
LOG_WEIGHT_CUTOFF = 30


def compute_gaussian_weights(
    positions: Tensor, centers: Tensor, ignore_mask: Tensor | None, delta: float, like: Tensor
) -> Tensor:
    """Compute the normalized weight of each of W centers for each of F frames.

    Args:
        positions: The frame positions in half frames, (N, F) or (1, F).
        centers: The token centers in half frames, (N, W).
        ignore_mask: A mask (N, W) that is true on centers that get a weight of 0, or None.
        delta: The rate at which the weight decays with the squared distance in frames.
        like: A tensor with the dtype of the result.

    Returns:
        The weights (N, F, W), which sum to 1 over the last axis.
    """
    centers = centers.unsqueeze(1)
    if is_floating_point(centers) and not paddle.in_dynamic_mode():
        # A oneDNN result has the memory layout of its larger operand. If that operand is also broadcast, the
        # layout may not be row-major, but the matmul in paddle.inference reads it as row-major.
        centers = centers.expand(
            [get_size(centers, 0, "int32"), positions.shape[1], get_size(centers, 2, "int32")]
        )
    distances = (centers - positions.unsqueeze(2)).astype(like.dtype)
    # Dividing by 4 converts squared half frames to squared frames.
    logits = distances * distances * (-delta / 4)
    if ignore_mask is not None:
        logits = logits + ignore_mask.astype(like.dtype).unsqueeze(1) * -1e30
    return paddle.nn.functional.softmax(logits)


class TokenClusters(NamedTuple):
    """Tokens merged by equal center, so that consecutive zero durations cannot enlarge the windows.

    Each row has a capacity of T + 1 clusters. They are in time order, followed by the unused entries.

    Attributes:
        features: The sum of the features of each cluster's tokens, (B, T + 1, C).
        token_counts: The number of tokens in each cluster as a float of at least 1, (B, T + 1, 1).
        centers: The center of each cluster in half frames, (B, T + 1).
        cluster_counts: The number of clusters in each row, (B, 1).
    """

    features: Tensor
    token_counts: Tensor
    centers: Tensor
    cluster_counts: Tensor


def upsample_windowed(
    features: Tensor, centers: Tensor, valid_mask: Tensor | None, frame_count: Size, delta: float
) -> Tensor:
    """Upsample token features to frames, with one window of tokens per block of frames.

    Args:
        features: The token features, (B, T, C).
        centers: The token centers in half frames, (B, T).
        valid_mask: A mask (B, T) that is true on valid tokens, or None.
        frame_count: The minimum number of frames to compute.
        delta: The rate at which the weight decays with the squared distance in frames.

    Returns:
        The frames (B, L, C), where L is the smallest multiple of `FRAMES_PER_BLOCK` above `frame_count`.
    """
    clusters = _cluster_tokens(features, centers, valid_mask)
    # There is always at least one block. In OpenVINO the maximum of an empty tensor is undefined, so with
    # no block the window size could be large enough to allocate gigabytes.
    block_count = add_to_size(frame_count // make_constant(FRAMES_PER_BLOCK, frame_count), 1)
    block_indices = make_range(block_count, features).unsqueeze(0)
    block_starts = block_indices * make_constant(FRAMES_PER_BLOCK, block_indices)
    first_index, last_index = _find_window_bounds(clusters, block_starts, delta)

    # Pad every window to the largest size by repeating its last cluster, with a weight of 0.
    window_size = add_to_size(get_max_size(last_index - first_index), 1)
    window_indices = first_index.unsqueeze(2) + make_range(window_size, features)
    offsets_from_last_index = (window_indices - last_index.unsqueeze(2)).flatten(0, 1)
    window_padding = offsets_from_last_index > make_constant(0, window_indices)
    window_indices = paddle.minimum(window_indices, last_index.unsqueeze(2))
    batch_size = get_size(features, 0, "int32")
    window_size = to_shape_dimension(window_size)

    def gather_windows(values: Tensor) -> Tensor:
        """Gather per-cluster `values` (B, T + 1, ...) into (B * block_count, window_size, ...)."""
        return gather_per_row(values, window_indices.flatten(1)).reshape([-1, window_size, *values.shape[2:]])

    # Relative to the start of a block, positions and centers are small enough for any floating-point type.
    # The sum converts frames to half frames.
    block_origins = (block_starts + block_starts).astype(centers.dtype).unsqueeze(2)
    relative_centers = gather_windows(clusters.centers).reshape([batch_size, -1, window_size]) - block_origins
    relative_centers = relative_centers.flatten(0, 1).astype(features.dtype)
    positions = make_range(FRAMES_PER_BLOCK, features).astype(features.dtype).unsqueeze(0) * 2
    weights = compute_gaussian_weights(positions, relative_centers, window_padding, delta, features)
    # Renormalize so that a cluster has the combined weight of its tokens.
    weights = weights / (weights @ gather_windows(clusters.token_counts))
    frames = weights @ gather_windows(clusters.features)
    return frames.reshape([batch_size, -1, features.shape[2]])


def _cluster_tokens(features: Tensor, centers: Tensor, valid_mask: Tensor | None) -> TokenClusters:
    """Merge consecutive valid tokens that have the same center."""
    token_count = get_size(centers, 1)
    capacity = add_to_size(token_count, 1)
    previous_centers = paddle.concat([centers[:, :1], centers], 1)[:, :-1]
    # A run is a sequence of consecutive tokens, valid or not, with the same center.
    run_ids = compute_cumsum((centers != previous_centers).astype("int64"))
    one = make_constant(1, run_ids)
    cluster_ids = run_ids
    cumulative_cluster_counts = run_ids + one
    if valid_mask is not None:
        # A run that contains only padding is not a cluster. All padding goes to the unused last entry.
        is_valid = valid_mask.astype("int64")
        run_has_valid_token = paddle.minimum(sum_segments(is_valid, run_ids, capacity), one)
        cumulative_cluster_counts = gather_per_row(compute_cumsum(run_has_valid_token), run_ids)
        valid_ids = (cumulative_cluster_counts - one) * is_valid
        cluster_ids = valid_ids + (one - is_valid) * make_constant(token_count, run_ids)

    token_counts = sum_segments(make_full_like(cluster_ids, 1), cluster_ids, capacity)
    token_counts = paddle.maximum(token_counts, one).astype(features.dtype)
    feature_sums = sum_segments(features, cluster_ids, capacity)
    first_token_indices = paddle.minimum(
        count_at_most(cumulative_cluster_counts, capacity), make_constant(token_count, run_ids) - one
    )
    return TokenClusters(
        features=feature_sums,
        token_counts=token_counts.unsqueeze(2),
        centers=gather_per_row(centers, first_token_indices),
        cluster_counts=cumulative_cluster_counts[:, -1:],
    )


def _find_window_bounds(clusters: TokenClusters, block_starts: Tensor, delta: float) -> tuple[Tensor, Tensor]:
    """Find the range of clusters that contribute to each block.

    A window contains the nearest cluster on each side of the block, at any distance, and every cluster
    within the cutoff radius beyond those two.

    Args:
        clusters: The clustered tokens.
        block_starts: The index of the first frame of each block, (1, block_count).
        delta: The rate at which the weight decays with the squared distance in frames.

    Returns:
        The indices of the first and the last cluster of each window, inclusive, both (B, block_count).
    """
    zero = make_constant(0, block_starts)
    one = make_constant(1, block_starts)
    two = make_constant(2, block_starts)
    block_size = make_constant(FRAMES_PER_BLOCK, block_starts)
    cutoff_radius = make_constant(math.ceil(math.sqrt(LOG_WEIGHT_CUTOFF / delta)) + 1, block_starts)
    center_frames = truncate_to_int64(clusters.centers) // two
    is_used = (make_range(get_size(center_frames, 1), block_starts) < clusters.cluster_counts).astype("int64")
    frame_limit = add_to_size(get_max_size(center_frames), 1)
    # Element [b, f] is the number of clusters in row b whose center is before frame f.
    cumulative_counts = compute_cumsum(
        sum_segments(is_used, center_frames + one, add_to_size(frame_limit, 1))
    )

    def count_clusters_before(frame_indices: Tensor) -> Tensor:
        clipped = paddle.minimum(
            paddle.maximum(frame_indices, zero), make_constant(frame_limit, block_starts)
        )
        return gather_per_row(cumulative_counts, clipped)

    def clip_index(cluster_indices: Tensor) -> Tensor:
        return paddle.maximum(paddle.minimum(cluster_indices, clusters.cluster_counts - one), zero)

    left_center = gather_per_row(center_frames, clip_index(count_clusters_before(block_starts) - one))
    right_center = gather_per_row(center_frames, clip_index(count_clusters_before(block_starts + block_size)))
    first_index = clip_index(count_clusters_before(left_center - cutoff_radius))
    last_index = clip_index(count_clusters_before(right_center + cutoff_radius) - one)
    return first_index, last_index
