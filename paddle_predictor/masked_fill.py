"""Replacement of the masked elements of a tensor."""

from __future__ import annotations

from paddle_predictor._utils import validation
from paddle_predictor._utils.arrays import HALF_DTYPES
from paddle_predictor._utils.tracing import disable_dy2static
import paddle


@disable_dy2static
def masked_fill(xs: paddle.Tensor, mask: paddle.Tensor, value: float | int) -> paddle.Tensor:
    """Return `xs` with `value` wherever `mask` is true. `xs` is not modified.

    Args:
        xs: A tensor of any shape.
        mask: A tensor that broadcasts to the shape of `xs`. A nonzero element counts as true.
        value: The fill value.

    Returns:
        A tensor with the shape and dtype of `xs`.

    Raises:
        TypeError: If `xs` or `mask` is not a tensor.
        ValueError: If `mask` does not broadcast to the shape of `xs`.
    """
    validation.check_broadcastable(mask, xs)
    if validation.is_empty(xs):
        return xs
    if xs.dtype in HALF_DTYPES:
        # Paddle has no half-precision `where` kernel for the CPU.
        return masked_fill(xs.astype("float32"), mask, value).astype(xs.dtype)
    mask = mask.astype("bool")
    if tuple(mask.shape) != tuple(xs.shape) or -1 in tuple(xs.shape):
        # Implicit broadcasting in `where` adds five full-size tensors, and `expand_as` fails in ONNX.
        shape = [size if size >= 0 else paddle.shape(xs)[axis] for axis, size in enumerate(xs.shape)]
        mask = mask.detach().expand(shape)
    return paddle.where(mask, paddle.full_like(xs, value), xs)
