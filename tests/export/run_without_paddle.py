"""A script that runs the ONNX file in an export directory while importing Paddle is blocked."""

import sys

import numpy as np

sys.modules["paddle"] = None
from paddle_predictor import ExportedModel  # noqa: E402

model = ExportedModel(sys.argv[1], onnx=True)
print(model(xs=np.ones((1, 3, 4)))["durations"].shape)
try:
    model(xs=np.ones((1, 3, 4)), alpha=0)
except ValueError as error:
    print(error)
