"""Export models with PaddleSpeech's `am_to_static` after `patch_paddlespeech`, and compare with dygraph.

The arguments are an output directory and the cases as JSON. It prints None or a traceback for each case.
"""

import importlib
import json
import sys
import traceback
from pathlib import Path

import numpy as np

import paddle_predictor
from paddle_predictor.export.sessions import create_onnx_session, create_paddle_session
from paddle_predictor.export.to_onnx import convert_to_onnx
import paddle

paddle_predictor.patch_paddlespeech()
models, syn_utils = map(importlib.import_module, ("models", "paddlespeech.t2s.exps.syn_utils"))
# VITS is deterministic only without its noise.
paddle.randn = paddle.zeros


def make_inputs(model_name, length):
    ids = models.make_phone_ids(length)
    return {"phones": ids, "tones": ids % 5} if model_name == "speedyspeech" else {"text": ids}


def export_model(model_name, directory, controls):
    """Export a model that has cached tensors from an earlier call with other weights."""
    am_inference = models.make_am_inference(model_name)
    am_inference(*make_inputs(model_name, 5).values())
    am_inference.set_state_dict(models.make_am_inference(model_name).state_dict())
    if controls:
        paddle_predictor.control(am_inference, **controls)
    syn_utils.am_to_static(am_inference, f"{model_name}_csmsc", str(directory))
    return am_inference


def assert_session_matches(model_name, am_inference, session):
    for length in (3, 17, 90):
        inputs = make_inputs(model_name, length)
        expected = am_inference(*inputs.values()).numpy()
        (actual,) = session({name: value.numpy() for name, value in inputs.items()})
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def check_export(directory, model_name, onnx=False, controls=None):
    am_inference, graph_name = export_model(model_name, directory, controls), f"{model_name}_csmsc"
    assert_session_matches(model_name, am_inference, create_paddle_session(directory, graph_name))
    if onnx:
        convert_to_onnx(directory, ["out"], graph_name)
        assert_session_matches(model_name, am_inference, create_onnx_session(directory, graph_name))


errors = {}
for case, arguments in json.loads(sys.argv[2]).items():
    paddle.seed(1)
    try:
        check_export(Path(sys.argv[1], case), **arguments)
        errors[case] = None
    except Exception:
        errors[case] = traceback.format_exc()
print(f"\n{json.dumps(errors)}")
