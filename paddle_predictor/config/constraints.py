"""Value constraints, and validation of scalars, shapes and NumPy arrays. This module does not import Paddle.

A `check_*` function only raises. A `validate_*` function also returns the value in its canonical type. Both
take the name of the argument first, for the error message. `_utils/validation.py` extends them to tensors.
"""

from __future__ import annotations

import difflib
import math
import reprlib
from collections.abc import Callable, Collection, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

MAX_FRAMES = 2_000_000  # The default limit per padded batch: six hours of speech at 86 frames per second.
FLOAT32_MAX = float(np.finfo(np.float32).max)

# The expected size of one axis. A string, such as "B", or a negative number matches any size.
Dimension = int | str
Number = TypeVar("Number", int, float)


class Constraint(NamedTuple):
    """An elementwise condition on numbers.

    Attributes:
        description: The condition as a phrase that completes "<name> must be".
        predicate: Maps a number or a NumPy array to booleans that are true where the condition is met.
    """

    description: str
    predicate: Callable[[Any], Any]

    def check(self, name: str, values: ArrayLike) -> None:
        """Raise a `ValueError` that shows the first element of `values` that violates the constraint."""
        is_valid = np.asarray(self.predicate(values))
        if not is_valid.all():
            first_invalid = np.broadcast_to(values, is_valid.shape)[~is_valid][0]
            raise ValueError(f"{name} must be {self.description}, got {first_invalid}")


def _is_finite_in_float32(values: ArrayLike) -> np.ndarray:
    return np.abs(np.asarray(values, np.float64)) <= FLOAT32_MAX


def make_min_integer_constraint(minimum: int) -> Constraint:
    """Return a constraint that accepts integer values from `minimum` to the largest int32."""
    return Constraint(
        f"an integer from {minimum} to 2**31 - 1",
        lambda values: (values >= minimum) & (values < 2**31) & (values == np.round(values)),
    )


def make_id_constraint(id_count: int) -> Constraint:
    """Return a constraint that accepts the row indices of a table with `id_count` rows."""
    return Constraint(
        f"an integer id in [0, {id_count})",
        lambda ids: (ids >= 0) & (ids < id_count) & (ids == np.round(ids)),
    )


FINITE = Constraint("finite", _is_finite_in_float32)
POSITIVE = Constraint("finite and above 0", lambda values: (values > 0) & _is_finite_in_float32(values))
NON_NEGATIVE = Constraint(
    "0 or more, and finite", lambda values: (values >= 0) & _is_finite_in_float32(values)
)
INTEGER = Constraint("an integer", lambda values: np.isfinite(values) & (values == np.round(values)))
DROPOUT_RATE = Constraint("in [0, 1)", lambda values: (values >= 0) & (values < 1))
POSITIVE_COUNT = Constraint("positive", lambda count: count >= 1)
NON_NEGATIVE_COUNT = Constraint("0 or more", lambda count: count >= 0)
ODD_COUNT = Constraint("positive and odd", lambda count: (count >= 1) & (count % 2 == 1))
# As in PaddleSpeech, a value in (-1, 0) is accepted: it is an unrounded prediction of zero frames.
DURATION = Constraint("finite and not negative", lambda frames: (frames > -1) & (frames < np.inf))
TRAILING_PADDING = Constraint(
    "true only at the end of each row", lambda mask: np.maximum.accumulate(mask, axis=1) == mask
)


def validate_scalar(
    name: str, value: object, number_type: type[Number], constraint: Constraint | None = None
) -> Number:
    """Return a Python or NumPy scalar as `number_type`.

    Args:
        name: Name of the argument.
        value: The value to validate.
        number_type: `int`, which accepts only integer types, or `float`, which accepts any real number.
        constraint: An additional condition on the value.

    Raises:
        TypeError: If `value` has another type. `bool` is not accepted as a number.
        ValueError: If `value` violates `constraint`.
    """
    accepted_type, description = (Integral, "an integer") if number_type is int else (Real, "a number")
    if isinstance(value, bool) or not isinstance(value, accepted_type):
        raise TypeError(f"{name} must be {description}, got {value!r}")
    number: Any = value  # Type checkers do not model the abstract types of `numbers`.
    if constraint is not None:
        constraint.check(name, number)
    return number_type(number)


def validate_positive_int(name: str, value: object, *, odd: bool = False) -> int:
    """Return `value` as an `int` of at least 1, which must also be odd if `odd` is true."""
    return validate_scalar(name, value, int, ODD_COUNT if odd else POSITIVE_COUNT)


def validate_number(
    name: str, value: object, low: float = 0, high: float = math.inf, *, exclude_low: bool = False
) -> float:
    """Return `value` as a `float` in [`low`, `high`), or in (`low`, `high`) if `exclude_low` is true."""
    number = validate_scalar(name, value, float)
    if not low <= number < high or (exclude_low and number == low):
        raise ValueError(f"{name} must be in {'(' if exclude_low else '['}{low}, {high}), got {value}")
    return number


def validate_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` in lower case, or raise a `ValueError` if that is not one of `choices`."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    return value.lower()


def find_nearest_name(name: str, known_names: Collection[str]) -> str:
    """Return the element of `known_names` that is most similar to `name`, to suggest in an error message."""
    return difflib.get_close_matches(name, known_names, n=1, cutoff=0)[0]


def is_matching_shape(shape: Sequence[int], expected_shape: Sequence[Dimension]) -> bool:
    """Return whether `shape` has the rank and the sizes of `expected_shape`.

    A negative size on either side is a dynamic dimension and matches any size, as does a string in
    `expected_shape`.
    """
    if len(shape) != len(expected_shape):
        return False
    # Every call of a layer runs this loop, which is faster than `all` over a generator.
    for size, expected in zip(shape, expected_shape):
        if not (size == expected or isinstance(expected, str) or size < 0 or expected < 0):
            return False
    return True


def is_broadcastable(shape: Sequence[int], target_shape: Sequence[int]) -> bool:
    """Return whether `shape` broadcasts to `target_shape` with their leading axes aligned.

    Leading axes are aligned, unlike in NumPy, so that (B,) broadcasts to (B, T). A negative size on either
    side is a dynamic dimension and matches any size.
    """
    return len(shape) <= len(target_shape) and all(
        size in (1, target) or size < 0 or target < 0 for size, target in zip(shape, target_shape)
    )


def make_shape_error(name: str, shape: Sequence[int], expected_shape: Sequence[Dimension]) -> ValueError:
    """Return the error for an argument that has `shape` instead of `expected_shape`."""
    expected = ", ".join(map(str, expected_shape)) + ("," if len(expected_shape) == 1 else "")
    return ValueError(f"{name} must have shape ({expected}), got {tuple(shape)}")


def to_numeric_array(name: str, value: object, *, allow_bool: bool = False) -> np.ndarray:
    """Return a number, a nested list or an array as a NumPy array, without a copy or a cast.

    Raises:
        TypeError: If the elements are not integers or floats, or booleans if `allow_bool` is true.
    """
    array = np.asarray(value)
    if array.dtype.kind not in ("biuf" if allow_bool else "iuf"):
        raise TypeError(f"{name} must be a number or an array of numbers, got {reprlib.repr(value)}")
    return array


def validate_array(name: str, value: object, dtype: str, expected_shape: Sequence[Dimension]) -> np.ndarray:
    """Return `value` as a C-contiguous NumPy array of type `dtype`.

    Args:
        name: Name of the argument.
        value: A number, a nested list or an array. Missing trailing axes are added with size 1.
        dtype: Name of the result's NumPy type. For an integer type, floats must have integer values.
        expected_shape: The result's shape, as `is_matching_shape` interprets it.

    Raises:
        TypeError: If the elements are not numbers or booleans.
        ValueError: If the shape does not match, or a cast to integers would drop a fraction.
    """
    array = to_numeric_array(name, value, allow_bool=True)
    if array.dtype.kind == "f" and dtype.startswith("int"):
        INTEGER.check(name, array)
        array = array.clip(-(2**62), 2**62)  # Larger values would overflow in the cast.
    padded_shape = array.shape + (1,) * (len(expected_shape) - array.ndim)
    if not is_matching_shape(padded_shape, expected_shape):
        raise make_shape_error(name, array.shape, expected_shape)
    return np.asarray(array.reshape(padded_shape), dtype, "C")
