"""A script that exports while the default device is less precise than the CPU, like a GPU with TF32."""

import sys

import numpy as np
from helpers import assert_allclose, make_batch, make_small_adaptor

import paddle_predictor as pp
import paddle

MOCK_DEVICE = "stand_in"


def add_error_on_device(layer, inputs, output):
    if paddle.in_dynamic_mode() and not output.place.is_cpu_place():
        return output * 1.01
    return output


output_directory = sys.argv[1]
paddle.set_device(MOCK_DEVICE)
paddle.seed(0)
adaptor = make_small_adaptor()
adaptor.energy_predictor.to("cpu")
adaptor.pitch_predictor.register_forward_post_hook(add_error_on_device)
original_state = [(parameter, str(parameter.place), parameter.numpy()) for parameter in adaptor.parameters()]
assert len({device for _, device, _ in original_state}) == 2

pp.export_adaptor(output_directory, adaptor, controls=["pitch_shift"])

assert paddle.get_device().startswith(MOCK_DEVICE)
for parameter, (original_parameter, device, values) in zip(adaptor.parameters(), original_state):
    assert parameter is original_parameter
    assert str(parameter.place) == device
    assert not parameter.stop_gradient
    np.testing.assert_array_equal(parameter.numpy(), values)
xs, _ = make_batch([9], 8)
actual = pp.ExportedModel(output_directory)(xs=xs)["frames"]
paddle.set_device("cpu")
adaptor.to("cpu")
assert_allclose(actual, adaptor.inference(paddle.to_tensor(xs)).frames)
print("exported")
