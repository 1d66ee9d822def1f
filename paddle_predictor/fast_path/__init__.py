"""Fused CPU implementations of the layers. Each function returns its result, or None to fall back.

They fall back in static graphs, on other devices than the CPU, for other dtypes than float32, for modified
sublayers, and under `plain_ops`. The caller then runs native Paddle ops. The predictors also fall back for
small layers, for which loading the kernels would cost more than it saves.

The package `compiled` contains the Numba kernels and explains their algorithm. It is imported on first use.
"""

from paddle_predictor.fast_path.convolution import run_conv_stack, run_pointwise_conv
from paddle_predictor.fast_path.expansion import repeat_tokens
from paddle_predictor.fast_path.recurrence import run_bilstm

__all__ = ["repeat_tokens", "run_bilstm", "run_conv_stack", "run_pointwise_conv"]
