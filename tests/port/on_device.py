"""Runs the layers on a mock device and prints a JSON report, which test_device.py checks."""

import copy
import json
import traceback
import zlib  # noqa: F401
from functools import partial

import numpy as np
from device_counts import count
from helpers import ADAPTOR_VARIANTS, make_batch, make_small_adaptor

import paddle_predictor as pp
from paddle_predictor.fast_path import convolution
from paddle_predictor.fast_path.tensors import view_as_array
import paddle

XS, MASK = make_batch([90, 40], 8, fill=0)
DS = np.random.default_rng(0).integers(0, 5, MASK.shape) * ~MASK
CONTROLS = {"alpha": 1.2, "min_frames": 1, "pitch_shift": 2, "pitch_range": 0.8, "energy_scale": 1.1}
# The default device, and the devices of the model, of the features, and of the masks and targets.
PLACEMENTS = {
    "all on the device": ("stand_in", "stand_in", "stand_in", "stand_in"),
    "all but the default on the CPU": ("stand_in", "cpu", "cpu", "cpu"),
    "masks on the CPU": ("stand_in", "stand_in", "stand_in", "cpu"),
    "masks on the device": ("cpu", "cpu", "cpu", "stand_in"),
    "the model on the CPU": ("stand_in", "cpu", "stand_in", "stand_in"),
    "the default on the CPU": ("cpu", "stand_in", "stand_in", "stand_in"),
}


def to_device(array, device, **options):
    place = paddle.CPUPlace() if device == "cpu" else paddle.CustomPlace(device, 0)
    return paddle.to_tensor(array, place=place, **options)


def train_and_infer(adaptor, default_device, model_device, feature_device, mask_device):
    """Return the loss and gradients of a training step, and the outputs of inference with controls."""
    paddle.set_device(default_device)
    adaptor = copy.deepcopy(adaptor)
    adaptor.to(model_device)
    xs, mask = to_device(XS, feature_device, stop_gradient=False), to_device(MASK, mask_device)
    extra = {"condition": to_device(XS[:, 0, :3], mask_device)} if adaptor.config.condition_dim else {}
    targets = [to_device(DS, mask_device)]
    for name in ("pitch", "energy"):
        length = DS.sum(1).max() if adaptor.config.is_frame_level(name) else DS.shape[1]
        targets.append(to_device(np.cos(np.arange(2 * length, dtype="float32")).reshape(2, -1), mask_device))
    out = adaptor(xs, *targets, mask, **extra)
    loss = adaptor.loss(out, *targets, mask).total + out.frames.square().mean()
    loss.backward()
    gradients = paddle.concat([p.grad.flatten() for p in adaptor.parameters()])
    controls = {
        **CONTROLS,
        "pitch_shift": to_device(XS[:, :, 0], mask_device),
        "speaker": to_device([1, 0], mask_device),
    }
    return [
        value.numpy()
        for value in (loss, xs.grad, gradients, *adaptor.inference(xs, mask, **controls, **extra))
    ]


def measure_relative_errors():
    """Return, for each placement, the error against the CPU (or a traceback) of each adaptor variant."""
    errors = {}
    for variant in ("default", "voicing head", "gaussian, conditioned"):
        paddle.set_device("cpu")
        adaptor = make_small_adaptor(**ADAPTOR_VARIANTS[variant])
        adaptor.set_statistics(pitch=[[5.0, 5.4], [0.2, 0.3]])
        cpu_results = train_and_infer(adaptor, *["cpu"] * 4)
        for name, devices in PLACEMENTS.items():
            try:
                pairs = zip(train_and_infer(adaptor, *devices), cpu_results)
                error = max(
                    float(np.abs(actual - expected).max() / np.abs(expected).max())
                    for actual, expected in pairs
                )
            except Exception:
                error = traceback.format_exc()
            errors.setdefault(name, []).append(error)
    return errors


def count_ops_and_host_reads():
    paddle.set_device("stand_in")
    xs, mask, ds = (paddle.to_tensor(value) for value in (XS, MASK, DS))
    calls = {
        "regulator, training": partial(pp.LengthRegulator(), xs, ds),
        "regulator, inference": partial(pp.LengthRegulator(), xs, ds, is_inference=True),
        "duration loss": partial(pp.DurationPredictorLoss(), xs[:, :, 0], ds),
        "predictor": partial(pp.VariancePredictor(8, 2, 8), xs, mask),
        "adaptor inference": partial(make_small_adaptor().inference, xs, mask, total_frames=500, **CONTROLS),
    }
    return {name: count(call) for name, call in calls.items()}


def is_device_memory_viewed():
    """The mock device uses host memory, so a direct read succeeds here but would crash on a GPU."""
    xs = to_device(XS, "stand_in")
    return view_as_array(xs).ctypes.data == xs.data_ptr()


paddle.seed(0)
convolution.MIN_WEIGHT_COUNT = 0  # These small layers must use the kernels whenever they are on the CPU.
report = {
    "errors": measure_relative_errors(),
    "counts": count_ops_and_host_reads(),
    "is_device_memory_viewed": is_device_memory_viewed(),
}
print(json.dumps(report))
