"""The warning filters in pyproject.toml turn a deprecated call in the package or its tests into an error."""

import warnings

import pytest

import paddle

OWN_MODULES = ["paddle_predictor", "paddle_predictor.prosody.adaptor", __name__, "helpers", "conftest"]
THIRD_PARTY_MODULES = ["paddle.nn.layer", "paddlespeech.t2s", "paddle_predictor_plugin"]


def make_deprecated_function(category):
    return lambda: warnings.warn("use another function", category, stacklevel=2)


DEPRECATED_FUNCTIONS = {
    category.__name__: make_deprecated_function(category)
    for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning)
}
# The decorator's warning is a subclass of UserWarning. In Paddle 2.6, the decorator has no effect.
if not paddle.__version__.startswith("2."):
    DEPRECATED_FUNCTIONS["paddle"] = paddle.utils.deprecated(since="2.0.0", level=1)(lambda: None)

parametrize_deprecated_functions = pytest.mark.parametrize(
    "function", list(DEPRECATED_FUNCTIONS.values()), ids=list(DEPRECATED_FUNCTIONS)
)


def call_from_module(module_name, function):
    """Call `function` from a stack frame that the `warnings` module attributes to `module_name`."""
    exec("function()", {"__name__": module_name, "function": function})


@parametrize_deprecated_functions
@pytest.mark.parametrize("module_name", OWN_MODULES)
def test_deprecated_call_from_own_code_raises(module_name, function):
    with pytest.raises(Warning, match="use another function|is deprecated since 2.0.0"):
        call_from_module(module_name, function)


@parametrize_deprecated_functions
@pytest.mark.parametrize("module_name", THIRD_PARTY_MODULES)
def test_deprecated_call_from_third_party_code_is_ignored(module_name, function):
    with warnings.catch_warnings(record=True) as recorded:
        call_from_module(module_name, function)
    assert not recorded
