"""A bidirectional pair of LSTMs on the kernels."""

from __future__ import annotations

import numpy as np

from paddle_predictor.fast_path import compiled
from paddle_predictor.fast_path.autograd import attach_backward
from paddle_predictor.fast_path.convolution import run_pointwise_conv
from paddle_predictor.fast_path.tensors import is_supported, view_as_array
import paddle
from paddle import Tensor, nn


def run_bilstm(
    forward_lstm: nn.LSTM, backward_lstm: nn.LSTM, xs: Tensor, reverse_indices: Tensor
) -> Tensor | None:
    """Run two single-layer LSTMs over `xs` in opposite directions, and concatenate their outputs.

    Args:
        forward_lstm: The LSTM that reads each utterance from its start.
        backward_lstm: The LSTM that reads each utterance in the order of `reverse_indices`.
        xs: The input (B, T, I).
        reverse_indices: (B, T). Each row is a permutation that reverses an utterance within its length.

    Returns:
        The hidden states (B, T, H_forward + H_backward), or None to fall back to Paddle's ops.
    """
    if not is_supported(xs):
        return None
    backward_indices = reverse_indices.numpy()
    forward_indices = np.broadcast_to(np.arange(backward_indices.shape[1]), backward_indices.shape)
    outputs = []
    for lstm, time_indices in ((forward_lstm, forward_indices), (backward_lstm, backward_indices)):
        output = _run_lstm(lstm, xs, time_indices)
        if output is None:
            return None
        outputs.append(output)
    return paddle.concat(outputs, 2)


def _run_lstm(lstm: nn.LSTM, xs: Tensor, time_indices: np.ndarray) -> Tensor | None:
    weight_hh = lstm.weight_hh_l0
    projections = run_pointwise_conv(xs, lstm.weight_ih_l0.unsqueeze(2), lstm.bias_ih_l0 + lstm.bias_hh_l0)
    if projections is None or not is_supported(weight_hh):
        return None
    lstm_pass = compiled.LstmPass(view_as_array(projections), view_as_array(weight_hh), time_indices)
    return attach_backward(lstm_pass.forward(), [projections, weight_hh], lstm_pass.backward)
