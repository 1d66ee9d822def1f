"""Validation of shapes and NumPy arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paddle_predictor.config.constraints import is_broadcastable, validate_array

shapes = st.lists(st.integers(0, 3), max_size=3).map(tuple)


@given(shapes, shapes)
def test_is_broadcastable_matches_numpy_on_reversed_shapes(shape, target_shape):
    try:
        np.broadcast_to(np.zeros(shape[::-1]), target_shape[::-1])
        expected = True
    except ValueError:
        expected = False
    assert is_broadcastable(shape, target_shape) == expected


def test_validate_array_casts_and_adds_trailing_axes():
    array = validate_array("ids", [[1.0, 1e30]], "int64", ["B", -1, 1])
    assert array.dtype == np.int64 and array.tolist() == [[[1], [2**62]]]


@pytest.mark.parametrize(
    "value, error_type, message",
    [
        ("text", TypeError, "ids must be a number or an array of numbers, got 'text'"),
        ([1, 2.5], ValueError, "ids must be an integer, got 2.5"),
        ([1, np.inf], ValueError, "ids must be an integer, got inf"),
        ([1, 2, 3], ValueError, "ids must have shape (2,), got (3,)"),
        ([[1], [2]], ValueError, "ids must have shape (2,), got (2, 1)"),
    ],
)
def test_validate_array_rejects_invalid_value(value, error_type, message):
    with pytest.raises(error_type) as raised:
        validate_array("ids", value, "int64", [2])
    assert str(raised.value) == message
