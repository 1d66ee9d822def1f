"""A minimal graph that multiplies its input by a constant, for tests of the export directory."""

import numpy as np

import paddle_predictor as pp
from paddle_predictor.export.exporter import ExportSpec
from paddle.static import InputSpec


def make_scaling_spec(name, factor):
    return ExportSpec(
        pp.LayerNorm(8), [InputSpec([-1], name="x")], [{"x": np.ones(2)}], lambda x: x * factor, name
    )


def measure_factor(model):
    """Return the constant of an `ExportedModel` that was exported from `make_scaling_spec`."""
    return model(x=[1])["output_0"].item()


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}
