"""Validation of integer arguments that may be lists, arrays or tensors."""

import numpy as np
import pytest

from paddle_predictor._utils import validation
import paddle

parametrize_containers = pytest.mark.parametrize("convert", [list, np.array, paddle.to_tensor])


@parametrize_containers
def test_validate_ids_returns_int64_tensor(convert):
    ids = validation.validate_ids("ids", convert([0.0, 4.0]), 5, "T")
    assert ids.dtype == paddle.int64 and ids.tolist() == [0, 4]


@parametrize_containers
@pytest.mark.parametrize("invalid_id", [-1, 5, 0.5])
def test_validate_ids_rejects_invalid_id(convert, invalid_id):
    with pytest.raises(ValueError, match=rf"ids must be an integer id in \[0, 5\), got {invalid_id}"):
        validation.validate_ids("ids", convert([0, invalid_id]), 5, "T")


@parametrize_containers
def test_validate_integers_enforces_minimum(backend, convert):
    assert validation.validate_integers("groups", convert([[-1.0, 2.0]]), -1, 1, "T").tolist() == [[-1, 2]]
    with pytest.raises(ValueError, match="groups must be an integer from 0 .* got -1"):
        validation.validate_integers("groups", convert([[-1, 2]]), 0, 1, "T")
