"""Every private name of Paddle that this package uses.

If an upgrade removes one, the package may get slower but must keep working. Each name is therefore looked up
when it is used, and its function either has a public alternative or returns None so that the caller falls
back to native Paddle ops.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from paddle_predictor._utils.extras import import_optional

# The annotations below use `Any` for Paddle's types, because Paddle is imported at run time only.
paddle = import_optional("paddle", "cpu")

_CPU_PLACE = paddle.CPUPlace()
_COPIED_DTYPES = {np.dtype(np.float32): paddle.float32, np.dtype(np.int64): paddle.int64}
_MAX_COPY_BYTES = 2**13


def set_bytecode_translator(translator: Callable[..., Any] | None) -> Callable[..., Any] | None:
    """Set the frame evaluator of `to_static`'s default mode and return the previous one. None disables it."""
    try:
        return paddle.base.core.set_eval_frame(translator)
    except AttributeError:
        return None


def translate_source(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` as `paddle.jit.save` converts the functions that it encounters."""
    try:
        return paddle.jit.dy2static.Call(function)
    except AttributeError:
        return function


def get_c_ops() -> Any:
    """Return a module with `reshape`, `concat`, `sin` and `gather`, if possible without Python wrappers."""
    return getattr(paddle, "_C_ops", paddle)


def wrap_array(array: np.ndarray) -> Any:
    """Return a CPU tensor that shares the memory of a C-contiguous array, or else a copy."""
    if 0 < array.nbytes <= _MAX_COPY_BYTES and array.dtype in _COPIED_DTYPES and hasattr(paddle, "_C_ops"):
        # For a small array, this is faster than the constructor below.
        tensor = paddle._C_ops.empty(array.shape, _COPIED_DTYPES[array.dtype], _CPU_PLACE)
        ctypes.memmove(tensor.data_ptr(), array.tobytes(), array.nbytes)
        return tensor
    try:
        return paddle.Tensor(array, _CPU_PLACE, False, True)  # Not persistable, zero-copy.
    except (TypeError, ValueError):
        return paddle.to_tensor(array, place=_CPU_PLACE)


def can_replace_data() -> bool:
    """Return whether this version of Paddle supports `replace_data`."""
    try:
        tensor_type = getattr(paddle.base.core, "DenseTensor", None) or paddle.base.core.LoDTensor
    except AttributeError:
        return False
    return hasattr(tensor_type, "_share_data_with")


def replace_data(tensor: Any, source: Any) -> None:
    """Replace the shape and memory of `tensor` by those of `source`, keeping its autograd node."""
    tensor.get_tensor()._share_data_with(source.get_tensor())


def get_unmodified_state(layer: Any, layer_type: type) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Return the sublayers and parameters by name, or None if `layer` is subclassed, hooked or wrapped."""
    attributes = vars(layer)
    if type(layer) is not layer_type or "forward" in attributes:
        return None
    try:
        if attributes["_forward_pre_hooks"] or attributes["_forward_post_hooks"]:
            return None
        return attributes["_sub_layers"], attributes["_parameters"]
    except KeyError:
        return None


def get_same_padding_dilation(conv: Any, kernel_size: int) -> int | None:
    """Return the dilation of a Conv1D, or None unless it pads with zeros and keeps its input's length."""
    try:
        (dilation,) = conv._dilation
        geometry = conv._stride, conv._padding, conv._padding_mode, conv._data_format
    except AttributeError:
        return None
    keeps_length = kernel_size % 2 == 1 and geometry == ([1], dilation * (kernel_size // 2), "zeros", "NCL")
    return dilation if keeps_length else None


def get_norm_epsilon(norm: Any) -> float | None:
    """Return the constant that a LayerNorm adds to the variance."""
    return vars(norm).get("_epsilon")


def get_buffers(layer: Any) -> dict[str, Any]:
    """Return the layer's buffers by name. In a static graph, attribute access returns variables instead."""
    return vars(layer).get("_buffers", {})


def strip_call_stacks(program: bytes) -> bytes:
    """Return the contents of a `.pdmodel` file without the call stack that each operator stores."""
    try:
        parsed = paddle.base.proto.framework_pb2.ProgramDesc.FromString(program)
    except AttributeError:
        return program
    for block in parsed.blocks:
        for operator in block.ops:
            for attribute in operator.attrs:
                if attribute.name == "op_callstack":
                    del attribute.strings[:]
    return parsed.SerializeToString()
