"""Tracing of a layer, and saving of the result as a static graph."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from paddle_predictor._utils import paddle_compat
from paddle_predictor._utils.tracing import convert_with_dy2static, disable_dy2static
from paddle_predictor.export.manifest import NamedArrays
import paddle
from paddle.static import InputSpec

# A function of tensors by keyword that returns a tensor, or a tuple, list, named tuple or dict of tensors.
GraphFunction = Callable[..., Any]


class TraceableLayer(paddle.nn.Layer):
    """Adapts a layer to `paddle.jit.save`, as a function from a list of tensors to a list of tensors.

    Args:
        layer: The layer that owns the weights.
        input_specs: The named inputs, in order.
        function: The function to trace. The default is `layer` itself.
    """

    def __init__(
        self, layer: paddle.nn.Layer, input_specs: Sequence[InputSpec], function: GraphFunction | None
    ) -> None:
        super().__init__()
        self.layer = layer
        self.function = function
        self.input_specs = list(input_specs)
        self.input_names = [spec.name for spec in input_specs]
        if not layer.parameters():
            # `paddle.inference` 3.0 cannot load a graph that has no weights.
            self.unused = self.create_parameter([1], default_initializer=paddle.nn.initializer.Constant())

    def forward(self, inputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        """Return the outputs in order, for `inputs` in the order of `input_specs`."""
        return list(self._compute_named_outputs(inputs).values())

    def run_dygraph(self, sample: NamedArrays) -> NamedArrays:
        """Run the function in dygraph on one sample, and return its outputs by name."""
        with paddle.no_grad():
            inputs = [paddle.to_tensor(sample[name]) for name in self.input_names]
            outputs = self._compute_named_outputs(inputs)
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def save_static_graph(self, directory: Path, name: str) -> None:
        """Trace the function, and write the program and the weights to `directory` with the stem `name`."""
        with detect_full_disk(directory):
            # The specs are nested, because `forward` has one argument, which is a list.
            paddle.jit.save(self, str(directory / name), input_spec=[self.input_specs])
        # Paddle 2 stores a call stack with each operator, which would disclose the user's paths and source.
        paddle_2_program = directory / f"{name}.pdmodel"
        if paddle_2_program.exists():
            paddle_2_program.write_bytes(paddle_compat.strip_call_stacks(paddle_2_program.read_bytes()))

    @disable_dy2static
    def _compute_named_outputs(self, inputs: list[paddle.Tensor]) -> dict[str, paddle.Tensor]:
        """Return the outputs that are not None. Unnamed ones are called `output_0`, `output_1` and so on."""
        function = convert_with_dy2static(self.function or self.layer)
        result = function(**dict(zip(self.input_names, inputs)))
        if hasattr(result, "_asdict"):
            result = result._asdict()
        elif not isinstance(result, dict):
            tensors = result if isinstance(result, (tuple, list)) else [result]
            result = {f"output_{index}": tensor for index, tensor in enumerate(tensors)}
        outputs = {}
        for name, tensor in result.items():
            if tensor is not None:
                # ONNX does not allow an input and an output to have the same name.
                outputs[f"{name}_out" if name in self.input_names else name] = tensor
        return outputs


def get_dtype_name(spec: InputSpec) -> str:
    """Return the NumPy name of the data type of `spec`, such as `float32`."""
    return paddle.zeros([1], spec.dtype).numpy().dtype.name


@contextmanager
def detect_full_disk(directory: Path) -> Iterator[None]:
    """Raise an `OSError` after the block if the file system of `directory` is full.

    Paddle and onnxruntime silently truncate their files on a full disk, so a test write reveals the cause.
    """
    try:
        yield
    finally:
        probe_path = directory / ".probe"
        probe_path.write_bytes(os.urandom(2**16))  # Random data, because a file system may compress it.
        probe_path.unlink()
