"""Verification that an exported graph computes the same outputs as dygraph.

A value that is close to a rounding boundary, such as a duration of 2.5 frames or a pitch at the edge of a
bin, can be rounded differently by two correct runtimes. Such a mismatch is a rounding tie. It is accepted if
dygraph also produces the graph's result when noise of the size of float32 rounding errors is injected.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paddle_predictor._utils.extras import import_optional
from paddle_predictor.export.manifest import NamedArrays
from paddle_predictor.export.sessions import InferenceSession

if TYPE_CHECKING:
    import paddle
else:
    paddle = import_optional("paddle", "cpu")

# The tolerance for floats, relative to an output's largest magnitude. An incorrect graph exceeds it by far.
RELATIVE_TOLERANCE = 1e-3
# The relative noise in each attempt to reproduce a mismatch, similar to float32 errors after a few layers.
NOISE_SCALES = (3e-7, 1e-6, 3e-6, 1e-5) * 8


class ParityResult(NamedTuple):
    """The result of comparing one runtime with dygraph.

    Attributes:
        max_error: The largest absolute error over all samples and outputs.
        tie_indices: The indices of the samples that have a rounding tie.
    """

    max_error: float
    tie_indices: list[int]


class ParityChecker:
    """Computes reference outputs in dygraph, and compares inference sessions with them.

    Args:
        layer: The exported layer, into whose sublayers noise is injected to detect rounding ties.
        run_dygraph: A function that runs `layer` in dygraph on one sample.
        samples: One or more sets of inputs.

    Attributes:
        output_names: The names of the outputs, in order.
    """

    def __init__(
        self,
        layer: paddle.nn.Layer,
        run_dygraph: Callable[[NamedArrays], NamedArrays],
        samples: Sequence[NamedArrays],
    ) -> None:
        self._layer = layer
        self._run_dygraph = run_dygraph
        self._samples = samples
        self._expected_outputs = [run_dygraph(sample) for sample in samples]
        self.output_names = list(self._expected_outputs[0])
        self._max_magnitudes = {
            name: max(_compute_max_magnitude(outputs[name]) for outputs in self._expected_outputs)
            for name in self.output_names
        }

    def check_session(self, runtime_name: str, session: InferenceSession) -> ParityResult:
        """Run `session` on every sample, and compare its outputs with those of dygraph.

        Args:
            runtime_name: The name of the runtime, for the error message.
            session: The exported graph under that runtime.

        Raises:
            RuntimeError: If an output differs from dygraph, and the cause is not a rounding tie.
        """
        max_error, tie_indices = 0.0, []
        for index, (sample, expected) in enumerate(zip(self._samples, self._expected_outputs)):
            actual = dict(zip(self.output_names, session(sample)))
            errors = _compute_output_errors(actual, expected)
            if self._find_mismatch(errors, expected) is not None:
                errors = self._minimize_errors_under_noise(sample, actual, expected)
                mismatch = self._find_mismatch(errors, expected)
                if mismatch is not None:
                    raise RuntimeError(
                        f"the exported graph differs from dygraph under {runtime_name}: {mismatch} of sample "
                        f"{index} {self._describe_mismatch(mismatch, actual, expected)}; nothing was saved"
                    )
                tie_indices.append(index)
            max_error = max(max_error, *(float(error.max(initial=0)) for error in errors.values()))
        return ParityResult(max_error, tie_indices)

    def _minimize_errors_under_noise(
        self, sample: NamedArrays, actual: NamedArrays, expected: NamedArrays
    ) -> NamedArrays:
        """Return each value's smallest error against `expected` and the outputs of noisy dygraph runs."""
        errors = _compute_output_errors(actual, expected)
        for perturbed_outputs in self._generate_perturbed_outputs(sample):
            new_errors = _compute_output_errors(actual, perturbed_outputs)
            errors = {name: np.minimum(errors[name], new_errors[name]) for name in errors}
            if self._find_mismatch(errors, expected) is None:
                break
        return errors

    def _generate_perturbed_outputs(self, sample: NamedArrays) -> Iterator[NamedArrays]:
        """Yield dygraph outputs with noise injected into `sample` and around every sublayer."""
        rng = np.random.default_rng(0)
        for noise_scale in NOISE_SCALES:
            perturbation = _Perturbation(rng, noise_scale)
            with ExitStack() as hooks:
                for sublayer in self._layer.sublayers():
                    hooks.callback(sublayer.register_forward_pre_hook(perturbation.perturb_inputs).remove)
                    hooks.callback(sublayer.register_forward_post_hook(perturbation.perturb_output).remove)
                perturbed_sample = {name: perturbation.perturb_array(sample[name]) for name in sample}
                try:
                    outputs = self._run_dygraph(perturbed_sample)
                except ValueError:  # The noise moved an input out of its valid range.
                    continue
            yield outputs

    def _find_mismatch(self, errors: NamedArrays, expected: NamedArrays) -> str | None:
        """Return the name of the first output whose error exceeds its tolerance, or None."""
        for name, error in errors.items():
            if not (error <= self._compute_tolerance(name, expected[name])).all():
                return name
        return None

    def _compute_tolerance(self, name: str, expected: np.ndarray) -> float:
        """Return the absolute tolerance for one sample of the output `name`. Integers must match exactly."""
        if expected.dtype.kind != "f":
            return 0
        # If all values of this sample are close to 0, the other samples determine the scale.
        min_scale = RELATIVE_TOLERANCE * self._max_magnitudes[name]
        return RELATIVE_TOLERANCE * max(_compute_max_magnitude(expected), min_scale)

    def _describe_mismatch(self, name: str, actual: NamedArrays, expected: NamedArrays) -> str:
        if not _have_same_shape(actual[name], expected[name]):
            return f"has shape {actual[name].shape}, expected {expected[name].shape}"
        max_error = _compute_absolute_error(actual[name], expected[name]).max()
        tolerance = self._compute_tolerance(name, expected[name])
        return f"has an absolute error of {max_error:.3g}, expected at most {tolerance:.3g}"


class _Perturbation:
    """Multiplies floats by `1 + noise`, where the noise is Gaussian with standard deviation `scale`."""

    def __init__(self, rng: np.random.Generator, scale: float) -> None:
        self._rng = rng
        self._scale = scale

    def perturb_array(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind != "f":
            return values
        noise = self._scale * self._rng.standard_normal(values.shape)
        return np.asarray(values * (1 + noise), values.dtype)

    def perturb_inputs(self, layer: paddle.nn.Layer, inputs: tuple[object, ...]) -> tuple[object, ...]:
        """Perturb the inputs of a layer, as a forward pre-hook."""
        return tuple(self._perturb_tensor(value) for value in inputs)

    def perturb_output(self, layer: paddle.nn.Layer, inputs: tuple[object, ...], output: object) -> object:
        """Perturb the output of a layer, as a forward post-hook."""
        return self._perturb_tensor(output)

    def _perturb_tensor(self, value: object) -> object:
        if isinstance(value, paddle.Tensor) and value.dtype == paddle.float32:
            return paddle.to_tensor(self.perturb_array(value.numpy()))
        return value


def _compute_output_errors(actual: NamedArrays, expected: NamedArrays) -> NamedArrays:
    return {name: _compute_absolute_error(actual[name], expected[name]) for name in expected}


def _compute_absolute_error(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the elementwise error. It is infinite if the shapes differ, or where only one side is NaN."""
    if not _have_same_shape(actual, expected):
        return np.array(np.inf)
    if expected.dtype != np.float32:
        actual, expected = actual.astype(float), expected.astype(float)
    is_equal = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        return np.where(is_equal, 0, np.nan_to_num(np.abs(actual - expected), nan=np.inf))


def _have_same_shape(actual: np.ndarray, expected: np.ndarray) -> bool:
    # `paddle.inference` 2.6 returns a scalar with shape (1,).
    return (actual.shape or (1,)) == (expected.shape or (1,))


def _compute_max_magnitude(values: np.ndarray) -> float:
    """Return the largest finite absolute value, or 0 if there is none."""
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))
