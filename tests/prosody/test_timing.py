"""Tests for the timing functions and the duration controls, against exact rational arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
import reference
from helpers import assert_allclose, pad_rows, read_ljspeech_durations, to_tensor
from hypothesis import given
from hypothesis import strategies as st

import paddle_predictor as pp
from paddle_predictor.config.frame_totals import check_total_frames
from paddle_predictor.config.units import frames_to_seconds
from paddle_predictor.prosody.timing.durations import apply_duration_controls
from paddle_predictor.prosody.timing.rounding import RoundingResidual
import paddle

UNSET = -1  # The value of `exact_frames` for a token without a fixed duration.
DURATION_ROWS = st.lists(st.integers(0, 12), min_size=1, max_size=20)
ALPHAS = st.integers(5, 300).map(lambda percent: Fraction(percent, 100)) | st.just(Fraction(1))
# The duration, `exact_frames` and `min_frames` of one token.
CONTROLLED_TOKENS = st.tuples(
    st.integers(0, 30), st.sampled_from([UNSET, UNSET, UNSET, 0, 6]), st.sampled_from([0, 0, 2, 25])
)


@st.composite
def generate_grouped_batch(draw):
    """Generate two rows of durations and group indices, with empty groups and ungrouped tokens."""
    shape = (2, draw(st.integers(1, 10)))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    groups = rng.choice([0, 0, 1, 2], shape).cumsum(1)
    return rng.choice([0, 1, 4, 30], shape), np.where(rng.random(shape) < 0.3, -1, groups)


def run_on_both_backends(function, *args, **kwargs):
    """Assert that NumPy and native Paddle ops compute the same result, and return it as an array."""
    result = function(*args, **kwargs).numpy()
    with pp.plain_ops():
        assert function(*args, **kwargs).tolist() == result.tolist()
    return result


def run_duration_controls(ds, padding=None, **controls):
    padding = None if padding is None else to_tensor(padding)
    return run_on_both_backends(apply_duration_controls, to_tensor(ds), padding, controls)


# Scaling and fitting


@pytest.mark.parametrize(
    "ds, alpha, expected",
    [
        ([[5, 10, 5]], [[1, 3, 1]], [[5, 30, 5]]),
        ([[1, 1, 8]], 0.4, [[1, 1, 2]]),
        ([[1, 1, 1]], 0.1, [[1, 1, 1]]),
        ([[1, 9]], [[0.1, 1]], [[1, 9]]),
        ([[10]], 1.05, [[11]]),
        ([[2, 0, 2], [2, 0, 2]], [2, 0.5], [[4, 0, 4], [1, 0, 1]]),
    ],
)
def test_scale_durations_returns_expected_frames(ds, alpha, expected):
    assert run_on_both_backends(pp.scale_durations, to_tensor(ds), alpha).tolist() == expected


def test_scaling_one_frame_tokens_changes_total():
    assert int(pp.scale_durations(paddle.ones([1, 100], "int64"), to_tensor(1.4)).sum()) == 140


@given(st.lists(st.tuples(st.integers(0, 12), ALPHAS), min_size=1, max_size=20))
def test_scale_durations_rounds_cumulative_sums_and_keeps_tokens_nonempty(tokens):
    ds, alpha = map(np.array, zip(*tokens))
    actual = run_on_both_backends(pp.scale_durations, to_tensor(ds[None]), alpha.astype(float)[None])[0]
    rounded = reference.round_cumulative_sums(ds * alpha)
    is_unscaled = alpha == 1
    assert ((actual > 0) == (ds > 0)).all()
    assert (actual == ds)[is_unscaled].all()
    assert actual.sum() == max(rounded.sum(), ds[is_unscaled].sum() + (ds[~is_unscaled] > 0).sum())
    if ((rounded > 0) == (ds > 0)).all():
        assert (actual == rounded).all()


@given(DURATION_ROWS.filter(any), st.integers(0, 300))
def test_fit_durations_reaches_total_and_keeps_tokens_nonempty(row, extra_frames):
    ds = np.array(row)
    total = (ds > 0).sum() + extra_frames
    actual = run_on_both_backends(pp.fit_durations, to_tensor([row, row]), [total, total + 1])
    assert actual.sum(1).tolist() == [total, total + 1]
    assert ((actual > 0) == (ds > 0)).all()
    rounded = reference.round_cumulative_sums([Fraction(int(duration * total), sum(row)) for duration in row])
    if ((rounded > 0) == (ds > 0)).all():
        assert (actual[0] == rounded).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fractional_durations_preserve_their_sum(dtype):
    ds = np.full((1, 100), 1.4, dtype)
    expected = [reference.round_cumulative_sums([Fraction(14, 10)] * 100).tolist()]
    assert sum(expected[0]) == 140
    assert run_duration_controls(ds).tolist() == expected
    assert run_on_both_backends(pp.scale_durations, to_tensor(ds), 1).tolist() == expected
    assert run_on_both_backends(pp.fit_durations, to_tensor(ds), 140).tolist() == expected


@given(st.lists(st.integers(1, 10**7), min_size=1, max_size=9), st.floats(1, 20, width=32))
def test_large_durations_are_scaled_and_fitted_exactly(row, alpha):
    # The effective factor is `alpha` in 30-bit fixed point, plus the maximum rounding error of float32.
    fixed_point_alpha = int(alpha * 2**30)
    factor = 1 if alpha == 1 else Fraction(fixed_point_alpha + fixed_point_alpha // 2**24 + 1, 2**30)
    expected = reference.round_cumulative_sums([duration * factor for duration in row])
    assert run_on_both_backends(pp.scale_durations, to_tensor([row]), alpha).tolist() == [expected.tolist()]

    total = 2**31 - 1
    expected = reference.round_cumulative_sums([Fraction(duration * total, sum(row)) for duration in row])
    assert run_on_both_backends(pp.fit_durations, to_tensor([row]), total).tolist() == [expected.tolist()]


@pytest.mark.data
@pytest.mark.parametrize("alpha", [0.8, 1.05])
def test_scaled_ljspeech_lengths_are_within_half_a_frame(data_directory, alpha):
    ds = pad_rows(read_ljspeech_durations(data_directory, "dev.txt"))
    lengths = pp.scale_durations(to_tensor(ds), alpha).numpy().sum(1)
    assert np.abs(lengths - alpha * ds.sum(1)).max() <= 0.5 + 1e-9


# Duration controls


@pytest.mark.parametrize(
    "ds, controls, expected",
    [
        ([7, 9, 5], {"exact_frames": [[UNSET, 2, UNSET]]}, [7, 2, 5]),
        ([7, 0, 5], {"exact_frames": [[0, 3, UNSET]], "alpha": 2, "min_frames": 4}, [0, 3, 10]),
        ([7, 9, 5], {"exact_frames": [[UNSET, 2, UNSET]], "total_frames": 26}, [14, 2, 10]),
        ([7, 9, 5], {"exact_frames": 4, "total_frames": 12}, [4, 4, 4]),
        ([30, 5, 30], {"min_frames": [[0, 40, 0]], "total_frames": 60}, [10, 40, 10]),
        ([30, 5, 30], {"min_frames": [[0, 40, 0]], "total_frames": 200}, [60, 80, 60]),
        ([3, 0, 3], {"alpha": None, "pitch_shift": 2, "total_frames": [0]}, [3, 0, 3]),
    ],
)
def test_duration_controls_return_expected_frames(ds, controls, expected):
    assert run_duration_controls([ds], **controls).tolist() == [expected]


def test_duration_controls_ignore_values_on_padding():
    controls = {"min_frames": 3, "exact_frames": [[1, UNSET, 9]], "alpha": [[1, 1, math.nan]]}
    assert run_duration_controls([[4, 2, 0]], [[False, False, True]], **controls).tolist() == [[1, 3, 0]]


@given(
    st.lists(CONTROLLED_TOKENS, min_size=1, max_size=12), st.sampled_from([0.3, 1, 1.7]), st.integers(1, 250)
)
def test_duration_controls_are_all_satisfied_or_raise(tokens, alpha, total):
    ds, exact_frames, min_frames = np.array(tokens).T[:, None]
    is_adjustable = exact_frames == UNSET
    lower_bounds = np.where(is_adjustable, np.maximum(min_frames, ds > 0), exact_frames)
    min_total = lower_bounds.sum()
    controls = {"alpha": alpha, "exact_frames": exact_frames, "min_frames": min_frames, "total_frames": total}
    if total < min_total:
        with pytest.raises(ValueError, match=f"at least {min_total} here, got {total}"):
            run_duration_controls(ds, **controls)
    elif total > min_total and not lower_bounds[is_adjustable].any():
        with pytest.raises(ValueError, match=f"must be {min_total} here, got {total}"):
            run_duration_controls(ds, **controls)
    else:
        actual = run_duration_controls(ds, **controls)
        assert actual.sum() == total
        assert (actual >= lower_bounds).all()
        assert (actual == exact_frames)[~is_adjustable].all()
        assert not actual[lower_bounds == 0].any()


def test_check_total_frames_skips_rows_with_total_of_zero():
    ds = np.array([[2, 3], [9, 9]])
    check_total_frames([5, 0], ds)
    with pytest.raises(ValueError, match="at least 18 here, got 5"):
        check_total_frames(5, ds)


def test_rounding_residual_prevents_drift_across_sentences(backend):
    # Each sentence scales to 12.3 frames, so independent rounding would produce 48 frames instead of 49.
    residual = RoundingResidual()
    lengths = [
        int(apply_duration_controls(to_tensor([[4, 6]]), None, {"alpha": 1.23}, residual).sum())
        for _ in range(4)
    ]
    assert lengths == reference.round_cumulative_sums([Fraction(123, 10)] * 4).tolist()


# Timestamps and alignment


def test_timestamps_returns_token_bounds_in_seconds():
    actual = run_on_both_backends(pp.timestamps, to_tensor([[10, 8, 0]]), 300, 24000)
    assert_allclose(actual, [[(0, 0.125), (0.125, 0.225), (0.225, 0.225)]], 1e-7)


def test_frames_to_seconds_is_exact_for_large_frame_counts():
    seconds = frames_to_seconds(np.array([2**31 - 1]), hop_length=256, sample_rate=22050)
    assert seconds.tolist() == [float(Fraction((2**31 - 1) * 256, 22050))]


def test_frame_to_token_and_timestamps_truncate_fractional_durations():
    ds = to_tensor([[1.9, 1.9]])
    assert run_on_both_backends(pp.frame_to_token, ds).tolist() == [[0, 1]]
    assert run_on_both_backends(pp.timestamps, ds, 1, 1).tolist() == [[[0, 1], [1, 2]]]


@given(st.lists(DURATION_ROWS, min_size=1, max_size=3))
def test_frame_to_token_and_average_by_token_match_reference(rows):
    ds = pad_rows([np.array(row) for row in rows])
    frame_tokens = run_on_both_backends(pp.frame_to_token, to_tensor(ds))
    token_indices = np.broadcast_to(np.arange(ds.shape[1])[:, None], (*ds.shape, 1))
    np.testing.assert_array_equal(frame_tokens, reference.expand(token_indices, ds, -1)[:, :, 0])

    values = np.where(frame_tokens < 0, np.nan, np.random.default_rng(0).random(frame_tokens.shape))
    expected = np.zeros(ds.shape)
    for row, token_index in zip(*np.nonzero(ds)):
        expected[row, token_index] = values[row, frame_tokens[row] == token_index].mean()
    actual = run_on_both_backends(pp.average_by_token, to_tensor(values), to_tensor(ds))
    assert_allclose(actual, expected, 1e-12)


# Groups


def test_fit_durations_fits_each_group_to_its_total():
    actual = run_on_both_backends(pp.fit_durations, [[3, 7, 2, 8]], [[20, 30]], groups=[[0, 0, 1, 1]])
    assert actual.tolist() == [[6, 14, 6, 24]]


def test_cumulative_rounding_restarts_in_each_group():
    actual = run_on_both_backends(pp.fit_durations, [[2, 3, 3, 3]], [[2, 10]], groups=[[0, 1, 1, 1]])
    assert actual.tolist() == [[2, 3, 4, 3]]


@given(generate_grouped_batch(), st.integers(0, 40))
def test_grouped_fit_matches_fitting_each_group_separately(batch, extra_frames):
    ds, groups = batch
    expected = ds.copy()
    totals = np.zeros((2, max(groups.max(), 0) + 1), "int64")
    for row, group in np.ndindex(totals.shape):
        is_member = groups[row] == group
        group_ds = ds[row, is_member]
        if group_ds.any():
            totals[row, group] = np.count_nonzero(group_ds) + extra_frames
            expected[row, is_member] = pp.fit_durations(group_ds[None], totals[row, group]).numpy()[0]
    assert run_on_both_backends(pp.fit_durations, ds, totals, groups=groups).tolist() == expected.tolist()


@given(generate_grouped_batch())
def test_group_timestamps_span_first_to_last_token(batch):
    ds, groups = batch
    expected = [[], []]
    for row_bounds, row_ds, row_groups in zip(expected, ds, groups):
        end = 0
        for group in range(groups.max() + 1):
            start = end
            token_indices = np.flatnonzero(row_groups == group)
            if token_indices.size:
                start = row_ds[: token_indices[0]].sum()
                end = row_ds[: token_indices[-1] + 1].sum()
            row_bounds.append([start / 8, end / 8])
    actual = run_on_both_backends(pp.timestamps, ds, hop_length=2, sample_rate=16, groups=groups)
    assert actual.tolist() == expected


# Invalid and empty input


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda ds: pp.fit_durations(ds, 2), "total_frames must be at least 3"),
        (lambda ds: pp.fit_durations(ds, 0), "total_frames"),
        (lambda ds: pp.fit_durations(ds, 10.5), "total_frames must be an integer"),
        (lambda ds: pp.fit_durations(ds * 0, 5), "total_frames must be 0 here"),
        (lambda ds: pp.fit_durations(ds, ds), r"total_frames must .*\(1,\), got \(1, 3\)"),
        (lambda ds: pp.scale_durations(ds, [[1, 0, 1]]), "alpha must be finite and above 0"),
        (lambda ds: pp.scale_durations(ds, 1e30), "times alpha must be below"),
        (lambda ds: pp.scale_durations(-ds, 1), "not negative"),
        (lambda ds: pp.timestamps(ds, 0, 100), "hop_length"),
        (lambda ds: pp.average_by_token(paddle.ones([1, 8]), ds), "sum of ds must be at most 8"),
    ],
)
def test_invalid_argument_raises(backend, call, message):
    with pytest.raises(ValueError, match=message):
        call(to_tensor([[3, 3, 3]]))


@pytest.mark.parametrize(
    "totals, groups, message",
    [
        ([[9, 9]], [[1, 0, 1]], "groups must be non-decreasing"),
        ([[9, 9]], [[0, 1, 2]], "groups must be below 2"),
        ([[9, 9]], [[0, -2, 1]], "groups must be an integer from -1"),
        ([[9, 9]], [[0, 0.5, 1]], "groups must be an integer"),
        ([[9, 9]], [[0, 1]], r"groups must have shape \(1, 3\)"),
        ([9, 9], [[0, 0, 1]], r"total_frames must have shape \(1, G\)"),
        ([[1, 9]], [[0, 0, 1]], "at least 2 here, got 1"),
        ([[9, 9]], [[0, 0, 0]], "total_frames must be 0 here"),
    ],
)
def test_invalid_groups_or_group_totals_raise(backend, totals, groups, message):
    with pytest.raises(ValueError, match=message):
        pp.fit_durations([[3, 3, 3]], totals, groups=groups)


def test_batch_without_tokens_returns_empty_results(backend):
    ds = np.zeros((2, 0), "int64")
    assert list(apply_duration_controls(to_tensor(ds), None, {"alpha": 2, "min_frames": 1}).shape) == [2, 0]
    assert list(pp.timestamps(ds, 1, 1, groups=ds).shape) == [2, 0, 2]


def test_total_frames_without_tokens_raises(backend):
    with pytest.raises(ValueError, match="total_frames must be 0 here"):
        apply_duration_controls(to_tensor(np.zeros((2, 0), "int64")), None, {"total_frames": 5})
