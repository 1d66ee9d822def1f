"""The fused pair of LSTMs against Paddle's bidirectional LSTM."""

import numpy as np
import pytest
from helpers import assert_allclose, make_batch, to_tensor

from paddle_predictor import fast_path, plain_ops
import paddle


@pytest.mark.parametrize("scale", [1, 100], ids=["typical", "saturated"])
@pytest.mark.parametrize("lengths, hidden_size", [([1], 4), ([7, 3, 1, 5], 4), (list(range(20, 33)), 37)])
def test_outputs_and_gradients_match_paddle(lengths, hidden_size, scale):
    values, padding = make_batch(lengths, 6, fill=0)
    steps = np.arange(max(lengths))
    reverse_indices = to_tensor(np.where(padding, steps, np.array(lengths)[:, None] - 1 - steps))
    bidirectional = paddle.nn.LSTM(6, hidden_size, direction="bidirectional")
    pair = paddle.nn.LSTM(6, hidden_size), paddle.nn.LSTM(6, hidden_size)
    parameters = [*pair[0].parameters(), *pair[1].parameters()]
    for parameter, source in zip(parameters, bidirectional.parameters()):
        parameter.set_value(source)
    if scale > 1:
        values[:, 1::2] *= scale
    xs = to_tensor(values, stop_gradient=False)
    direction = to_tensor(make_batch(lengths, 2 * hidden_size, fill=0, seed=1)[0])

    actual = fast_path.run_bilstm(*pair, xs, reverse_indices)
    expected, _ = bidirectional(xs, sequence_length=to_tensor(lengths))
    assert_allclose(actual.numpy()[~padding], expected.numpy()[~padding])
    actual_grads = paddle.grad((actual * direction).sum(), [xs, *parameters], retain_graph=True)
    repeated_grad = paddle.grad((actual * direction).sum(), xs)[0]
    np.testing.assert_array_equal(repeated_grad, actual_grads[0])
    expected_grads = paddle.grad((expected * direction).sum(), [xs, *bidirectional.parameters()])
    for actual_grad, expected_grad in zip(actual_grads, expected_grads):
        assert_allclose(actual_grad, expected_grad)
    with plain_ops():
        assert fast_path.run_bilstm(*pair, xs, reverse_indices) is None


def test_indices_outside_the_utterance_raise():
    pair = paddle.nn.LSTM(6, 4), paddle.nn.LSTM(6, 4)
    with pytest.raises(ValueError, match="permutation"):
        fast_path.run_bilstm(*pair, paddle.ones([1, 3, 6]), to_tensor([[3, 1, 0]]))
