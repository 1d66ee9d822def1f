"""The two predictors with the defaults and the output type that PaddleSpeech's models expect."""

from __future__ import annotations

from functools import wraps
from typing import Any

from paddle_predictor import duration_predictor, variance_predictor
from paddle_predictor._utils.tracing import disable_dy2static
from paddle_predictor.dropin.patching.layer_replacement import state
import paddle


class DurationPredictor(duration_predictor.DurationPredictor):
    """A `DurationPredictor` whose `inference` returns float32, as PaddleSpeech's does.

    PaddleSpeech's models multiply durations by NumPy floats, which silently leave an int64 tensor unchanged.
    The default of `isolate_padding` is the one passed to `patch_paddlespeech`.
    """

    @wraps(duration_predictor.DurationPredictor.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"isolate_padding": state.isolate_padding, **kwargs})

    @disable_dy2static
    def inference(self, xs: paddle.Tensor, x_masks: paddle.Tensor | None = None) -> paddle.Tensor:
        """Predict durations.

        Args:
            xs: Hidden states, (B, T, idim).
            x_masks: (B, T), true on padding.

        Returns:
            Integer frame counts as float32, (B, T), with 0 on padding.
        """
        return super().inference(xs, x_masks).astype("float32")


class VariancePredictor(variance_predictor.VariancePredictor):
    """A `VariancePredictor` whose default `isolate_padding` is the one passed to `patch_paddlespeech`."""

    @wraps(variance_predictor.VariancePredictor.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"isolate_padding": state.isolate_padding, **kwargs})
