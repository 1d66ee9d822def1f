"""A copy of a FastSpeech2 that exports on every Paddle, with or without `patch_paddlespeech`."""

from __future__ import annotations

from collections.abc import Callable

from paddle_predictor._utils.tracing import convert_with_dy2static, disable_dy2static
from paddle_predictor.synthesis.copies import clone_for_inference
from paddle_predictor.synthesis.models import find_model_type
from paddle_predictor.synthesis.paddlespeech_api import check_attributes
import paddle
from paddle import Tensor
from paddle.nn import Layer


def make_exportable_model(model: Layer) -> Layer:
    """Return a weight-sharing clone of a FastSpeech2 for inference on one utterance.

    The clone keeps the model's own predictors, including any edit to them.

    Raises:
        TypeError: If `model` is not a FastSpeech2.
        ValueError: If its `reduction_factor` is not 1.
    """
    if find_model_type(model) != "FastSpeech2":
        raise TypeError(f"model must be a PaddleSpeech FastSpeech2, got {type(model).__name__}")
    check_attributes(model)
    if model.reduction_factor != 1:
        raise ValueError(f"the model's reduction_factor must be 1, got {model.reduction_factor}")
    clone = clone_for_inference(model)
    # One utterance has no padding, and paddle2onnx can reject PaddleSpeech's masks.
    clone._source_mask = disable_dy2static(lambda lengths: None)
    for predictor, method_name in (
        (clone.duration_predictor, "inference"),
        (clone.pitch_predictor, "forward"),
        (clone.energy_predictor, "forward"),
    ):
        vars(predictor)[method_name] = _drop_mask_in_static_graph(getattr(predictor, method_name))
    return clone


def _drop_mask_in_static_graph(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @disable_dy2static
    def call_predictor(xs: Tensor, x_masks: Tensor | None = None) -> Tensor:
        return convert_with_dy2static(method)(xs, x_masks if paddle.in_dynamic_mode() else None)

    return call_predictor
