"""Weight-sharing copies of a layer, which let inference be changed without modifying the caller's model."""

from __future__ import annotations

import copy
from types import MethodType

import numpy as np

from paddle_predictor._utils.paddle_compat import get_buffers
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.length_regulator import LengthRegulator
from paddle_predictor.synthesis.models import get_acoustic_model
from paddle_predictor.synthesis.paddlespeech_api import check_attributes, find_class_name
from paddle_predictor.synthesis.release_fingerprints import is_unmodified
import paddle
from paddle.nn import Layer

# The buffers in which PaddleSpeech's attention and positional encodings, and Paddle's weight norm, cache a
# result of the last call.
_CACHE_BUFFERS = ("attn", "pe", "weight")


def copy_with_overrides(layer: Layer, **overrides: object) -> Layer:
    """Return a shallow copy of `layer` in which `overrides` shadow the attributes of the same names."""
    layer_copy = copy.copy(layer)
    for name, value in vars(layer).items():
        # A method that is set on the instance would otherwise run on the original.
        if isinstance(value, MethodType) and value.__self__ is layer:
            vars(layer_copy)[name] = MethodType(value.__func__, layer_copy)
    vars(layer_copy).update(overrides)
    return layer_copy


def clone_layer(layer: Layer) -> Layer:
    """Return a recursive copy of `layer` that shares its weights and has its own modes, hooks and caches.

    The caches start empty, which makes the clone safe to export. In a static graph, cached attention weights
    and positional encodings would fix the sequence length at that of the last dygraph call, and on Paddle 3
    the weight cached by weight norm would replace the one that the graph computes.
    """
    clone = copy_with_overrides(layer)
    for name, value in vars(layer).items():
        if isinstance(value, (dict, set)):
            vars(clone)[name] = copy.copy(value)
    for name, child in layer.named_children():
        clone.add_sublayer(name, clone_layer(child))
    for name in _CACHE_BUFFERS:
        if name in get_buffers(clone):
            delattr(clone, name)
            vars(clone)[name] = None
    if find_class_name(clone, ["PositionalEncoding", "RelPositionalEncoding"]):
        check_attributes(clone)
    if hasattr(clone, "extend_pe"):
        vars(clone)["extend_pe"] = MethodType(_compute_positional_encoding, clone)
    if type(clone).__name__ == "VITSGenerator":
        vars(clone)["pad1d"] = _prepend_zero_row
    return clone


def clone_for_inference(layer: Layer) -> Layer:
    """Return a `clone_layer` of a model or its wrapper in eval mode, with this package's length regulator.

    PaddleSpeech's regulator returns the same frames, but has a loop that is slow and does not convert to
    ONNX. One that a checkout has edited is kept.
    """
    clone = clone_layer(layer)
    model = get_acoustic_model(clone)
    if hasattr(model, "length_regulator") and is_unmodified(type(model.length_regulator)):
        model.length_regulator = LengthRegulator()
    # `Layer.eval` would also switch Paddle's global tracer to eval mode.
    for sublayer in clone.sublayers(include_self=True):
        sublayer.training = False
    return clone


@disable_dy2static
def _prepend_zero_row(path: paddle.Tensor) -> paddle.Tensor:
    """Pad VITS's alignment path from (B, T, L) to (B, T + 1, L).

    This replaces VITS's own padding layer, after which oneDNN slices the wrong axis.
    """
    return paddle.concat([paddle.zeros_like(path[:, :1]), path], 1)


@disable_dy2static
def _compute_positional_encoding(layer: Layer, x: paddle.Tensor) -> None:
    """Set `layer.pe` to the sinusoids for the length of `x` (B, T, C).

    This replaces `extend_pe`, whose graph paddle.inference 3.3 computes wrongly: given the sine and the
    cosine of one tensor, it overwrites that tensor with the sine.
    """
    if paddle.in_dynamic_mode():
        type(layer).extend_pe(layer, x)
        return
    length = paddle.shape(x)[1:2].astype("int64")
    is_relative = type(layer).__name__ == "RelPositionalEncoding"
    positions = paddle.arange(length + length - 1 if is_relative else length, dtype="int64")
    if is_relative or layer.reverse:
        positions = length - 1 - positions
    positions = positions.astype("float32").unsqueeze(1)
    exponents = -np.arange(0, layer.d_model, 2) / layer.d_model
    frequencies = paddle.to_tensor((10000**exponents).astype("float32"))
    sinusoids = paddle.stack([(positions * frequencies).sin(), (-positions * frequencies).cos()], 2)
    vars(layer)["pe"] = sinusoids.reshape([1, -1, layer.d_model])
