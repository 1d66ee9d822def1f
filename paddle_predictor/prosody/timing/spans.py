"""Spans of tokens that share a target duration: entire utterances, or groups such as words and notes."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import Array
from paddle_predictor._utils.expansion import (
    compute_cumsum,
    gather_per_row,
    get_fixed_frame_count,
    sum_segments,
)
from paddle_predictor._utils.tensors import Size, add_to_size, get_max_size, make_constant
from paddle_predictor.config.constraints import MAX_FRAMES
from paddle_predictor.prosody.timing.rounding import diff_cumsum, divide_and_round
import paddle


class Spans(Protocol):
    """A partition of the tokens of a batch (B, T) into spans. All values are int64 arrays or tensors."""

    def compute_span_totals(self, values: Array) -> Array:
        """Return the sum of `values` (B, T) over each token's span, in a shape that broadcasts to (B, T)."""

    def distribute_totals(self, totals: Array, weights: Array) -> Array:
        """Divide each span's total among its tokens in proportion to `weights` (B, T).

        `totals` has the shape that `compute_span_totals` returns. The result is (B, T), and its cumulative
        sums within each span are rounded half up.
        """


class UtteranceSpans:
    """The `Spans` in which each utterance is one span."""

    def compute_span_totals(self, values: Array) -> Array:
        """Return the sum of each row of `values` (B, T), as (B, 1)."""
        if isinstance(values, np.ndarray):
            return values.sum(1, keepdims=True)
        return values.sum(1, keepdim=True)

    def distribute_totals(self, totals: Array, weights: Array) -> Array:
        """Divide `totals` (B, 1) among the tokens of each row in proportion to `weights` (B, T)."""
        cumulative_weights = compute_cumsum(weights)
        return diff_cumsum(divide_and_round(totals, cumulative_weights, cumulative_weights[:, -1:]))


class GroupSpans:
    """The `Spans` in which each group of tokens is one span.

    Args:
        groups: The group index of each token (B, T), as returned by `validate_groups`.
        group_count: The number of groups G in each row, including empty ones.

    Attributes:
        is_grouped: An int64 mask (B, T) that is 1 on tokens that belong to a group.
    """

    def __init__(self, groups: Array, group_count: Size) -> None:
        self.is_grouped = (groups >= 0).astype("int64")
        self._group_count = group_count
        # An ungrouped token gets index 0, and every method multiplies its value by 0.
        self._group_indices = groups * self.is_grouped

    def sum_by_group(self, values: Array) -> Array:
        """Sum per-token `values` (B, T) to per-group values (B, G)."""
        return sum_segments(values * self.is_grouped, self._group_indices, self._group_count)

    def expand_to_tokens(self, values: Array) -> Array:
        """Copy per-group `values` (B, G) to the tokens (B, T) of each group. Ungrouped tokens get 0."""
        return gather_per_row(values, self._group_indices) * self.is_grouped

    def compute_span_totals(self, values: Array) -> Array:
        """Return the sum of `values` (B, T) over each token's group, as (B, T). Ungrouped tokens get 0."""
        return self.expand_to_tokens(self.sum_by_group(values))

    def distribute_totals(self, totals: Array, weights: Array) -> Array:
        """Divide `totals` (B, T) within each group in proportion to `weights`. Ungrouped tokens get 0."""
        weights = weights * self.is_grouped
        group_weights = self.sum_by_group(weights)
        earlier_group_weights = self.expand_to_tokens(compute_cumsum(group_weights) - group_weights)
        cumulative_weights = compute_cumsum(weights) * self.is_grouped - earlier_group_weights
        total_weights = self.expand_to_tokens(group_weights)
        ends = divide_and_round(totals, cumulative_weights, total_weights)
        starts = divide_and_round(totals, cumulative_weights - weights, total_weights)
        return ends - starts

    def compute_bounds(self, token_starts: Array, token_ends: Array) -> tuple[Array, Array]:
        """Return the start and the end frame of each group (B, G) from those of the tokens (B, T).

        An empty group starts and ends where the previous group ends.
        """
        token_counts = self.sum_by_group(self.is_grouped)
        cumulative_counts = compute_cumsum(token_counts)
        # The position of each token among the grouped tokens of its row, starting from 1.
        token_ranks = compute_cumsum(self.is_grouped)
        one = make_constant(1, token_counts)
        first_ranks = self.expand_to_tokens(cumulative_counts - token_counts) + one
        is_first = (token_ranks == first_ranks).astype("int64")
        is_last = (token_ranks == self.expand_to_tokens(cumulative_counts)).astype("int64")
        starts = self.sum_by_group(token_starts * is_first)
        ends = self.sum_by_group(token_ends * is_last)

        # Forward-fill the ends: compact those of the nonempty groups after a leading 0, and then look up
        # the latest one for each group.
        is_nonempty = (token_counts > 0).astype("int64")
        compact_indices = compute_cumsum(is_nonempty)
        compact_ends = sum_segments(ends, compact_indices, add_to_size(self._group_count, 1))
        filled_ends = gather_per_row(compact_ends, compact_indices)
        return starts + filled_ends * (one - is_nonempty), filled_ends


def validate_groups(groups: paddle.Tensor, frames: Array) -> Array:
    """Validate the group index of each token.

    Args:
        groups: Indices (B, T) that are non-decreasing along each row, with -1 for an ungrouped token.
        frames: The durations (B, T), which determine the expected shape.

    Returns:
        The indices as int64, on the host in dygraph.

    Raises:
        ValueError: If the shape is wrong, or an index is fractional, below -1 or out of order.
    """
    indices = validation.validate_integers("groups", groups, -1, *frames.shape)
    if paddle.in_dynamic_mode():
        cumulative_max = np.maximum.accumulate(np.asarray(indices), 1)
        validation.check_values(
            "groups",
            indices,
            "non-decreasing along each row, or -1",
            lambda values: (values == cumulative_max) | (values == -1),
        )
    return indices


def count_groups(groups: Array) -> Size:
    """Return the number of groups G for validated `groups` (B, T), which is their largest index plus 1.

    In a graph with fixed shapes, G is T, because no shape may depend on the data.
    """
    if get_fixed_frame_count() is not None:
        token_count = groups.shape[1]
        check_group_indices(groups, token_count, "the token count")
        return token_count
    check_group_indices(groups, MAX_FRAMES, "the maximum group count")
    return 0 if validation.is_empty(groups) else add_to_size(get_max_size(groups), 1)


def check_group_indices(groups: Array, limit: Size, limit_description: str) -> None:
    """Raise `ValueError` in dygraph if an index in `groups` is not below `limit`."""
    validation.check_values(
        "groups", groups, f"below {limit}, {limit_description}", lambda indices: indices < limit
    )
