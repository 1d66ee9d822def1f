"""Runs the timing functions on a mock device and prints a JSON report for `test_timing_device.py`."""

import itertools
import json
import zlib  # noqa: F401  Paddle 2.6.2 requires zlib to be imported first.
from functools import partial

import numpy as np
from device_counts import count
from helpers import make_batch

import paddle_predictor as pp
from paddle_predictor.prosody.gaussian import upsampling
from paddle_predictor.prosody.timing.durations import apply_duration_controls
import paddle

MOCK_DEVICE = "stand_in"  # The name under which the device plugin registers itself.
XS, PADDING = make_batch([100, 40, 70, 100, 9, 55, 81, 100], 4, fill=0)
DS = np.random.default_rng(0).integers(0, 14, PADDING.shape) * ~PADDING
VALID_FRAMES = np.arange(DS.sum(1).max()) < DS.sum(1, keepdims=True)
GROUPS = np.where(PADDING, -1, np.arange(100) // 50)
CONTROLS = {"alpha": 1.2, "min_frames": 1, "total_frames": 900}


def make_tensor(array, device, **options):
    place = paddle.CPUPlace() if device == "cpu" else paddle.CustomPlace(device, 0)
    return paddle.to_tensor(array, place=place, **options)


def count_device_operations():
    """Return the number of launched ops and of device-to-host copies for each call."""
    paddle.set_device(MOCK_DEVICE)
    xs, ds, padding, valid_frames = (paddle.to_tensor(array) for array in (XS, DS, PADDING, VALID_FRAMES))
    upsample = pp.GaussianUpsampling()
    calls = {
        "gaussian_unmasked": partial(upsample, xs, ds),
        "gaussian_jets": partial(upsample, xs, ds.astype("float32"), valid_frames, ~padding),
        "gaussian_adaptor": partial(upsample, xs, ds, None, ~padding),
        "controls_unmasked": partial(apply_duration_controls, ds, None, CONTROLS),
        "controls_masked": partial(apply_duration_controls, ds, padding, CONTROLS),
    }
    return {name: dict(zip(("ops", "host_copies"), count(call))) for name, call in calls.items()}


def compute_outputs(first_device, other_device):
    """Call each function with its first argument on `first_device` and the others on `other_device`."""
    to_first_device = partial(make_tensor, device=first_device)
    to_other_device = partial(make_tensor, device=other_device)
    ds = to_first_device(DS)
    groups = to_other_device(GROUPS)
    controls = {**CONTROLS, "exact_frames": to_other_device(DS % 3 - 1)}
    group_totals = to_other_device(np.where(PADDING[:, ::50], 0, 400))
    frame_values = to_first_device(VALID_FRAMES.cumsum(1) * 0.5)
    outputs = {
        "apply_duration_controls": apply_duration_controls(ds, to_other_device(PADDING), controls),
        "scale_durations": pp.scale_durations(ds, to_other_device(DS * 0.1 + 0.5)),
        "fit_durations": pp.fit_durations(ds, group_totals, groups=groups),
        "timestamps": pp.timestamps(ds, 256, 22050, groups=groups),
        "frame_to_token": pp.frame_to_token(ds),
        "average_by_token": pp.average_by_token(frame_values, to_other_device(DS)),
    }
    upsample = pp.GaussianUpsampling()
    for algorithm, max_dense_weights in (("dense", 2**25), ("windowed", 0)):
        upsampling.MAX_DENSE_WEIGHTS_CPU = upsampling.MAX_DENSE_WEIGHTS_ACCELERATOR = max_dense_weights
        xs = to_first_device(XS, stop_gradient=False)
        h_masks = to_other_device(VALID_FRAMES)
        d_masks = to_other_device(~PADDING)
        outputs[algorithm] = upsample(xs, to_other_device(DS), h_masks, d_masks)
        outputs[f"{algorithm}_fractional"] = upsample(xs, to_other_device(DS * 0.75), None, d_masks)
        outputs[algorithm].square().sum().backward()
        outputs[f"{algorithm}_gradient"] = xs.grad
    return outputs


def find_mismatches():
    """Describe each output that differs from the CPU's, or is not on the device of the first argument."""
    paddle.set_device("cpu")
    expected_outputs = compute_outputs("cpu", "cpu")
    mismatches = []
    for default_device, first_device, other_device in itertools.product(("cpu", MOCK_DEVICE), repeat=3):
        paddle.set_device(default_device)
        for name, actual in compute_outputs(first_device, other_device).items():
            expected = expected_outputs[name].numpy()
            is_close = np.abs(actual.numpy() - expected).max() <= 1e-5 * np.abs(expected).max()
            # Paddle chooses the device of a gradient.
            has_expected_device = "gradient" in name or actual.place.is_cpu_place() == (first_device == "cpu")
            if not (is_close and has_expected_device):
                mismatches.append(
                    f"{name} on {actual.place} with {default_device=}, {first_device=}, {other_device=}"
                )
    return mismatches


def get_cross_device_gradient_error():
    """Return the error message for a `ds` that requires a gradient and is on another device than `hs`."""
    hs = make_tensor(XS, MOCK_DEVICE)
    ds = make_tensor(DS * 1.0, "cpu", stop_gradient=False)
    try:
        pp.GaussianUpsampling()(hs, ds)
    except ValueError as error:
        return str(error)
    return ""


if __name__ == "__main__":
    report = {
        "operation_counts": count_device_operations(),
        "mismatches": find_mismatches(),
        "cross_device_gradient_error": get_cross_device_gradient_error(),
    }
    print(json.dumps(report))
