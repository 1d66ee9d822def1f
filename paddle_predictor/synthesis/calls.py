"""A call of an inference method of a PaddleSpeech model, with access to its arguments by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from paddle_predictor._utils.arrays import to_tensor
from paddle_predictor._utils.tracing import convert_with_dy2static
from paddle_predictor.synthesis.models import find_model_type
from paddle import Tensor
from paddle.nn import Layer

_TONE_PARAMETERS = ("tones", "tone_id")
_SPEAKER_PARAMETERS = ("spk_id", "sids")


@dataclass(frozen=True)
class InferenceCall:
    """The call `method(layer, *args, **kwargs)`, whose first argument is the phone ids (T,).

    Attributes:
        method: An unbound inference method, such as `FastSpeech2.inference`.
        layer: The model or `am_inference` wrapper that the method is called on.
        args: The positional arguments after `layer`.
        kwargs: The keyword arguments.
    """

    method: Callable[..., Any]
    layer: Layer
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def get_argument(self, *names: str) -> Any:
        """Return the first argument of one of these `names` that is specified and not None, or None."""
        arguments = {**dict(zip(list_positional_parameters(self.method), self.args)), **self.kwargs}
        return next((arguments[name] for name in names if arguments.get(name) is not None), None)

    @property
    def phone_ids(self) -> Tensor:
        """The first argument, of shape (T,)."""
        phone_ids = self.args[0] if self.args else self.kwargs.get(self._phone_parameter)
        if phone_ids is None:
            raise TypeError(f"{self.qualified_name} needs phone ids as its first argument")
        return phone_ids

    @property
    def tone_ids(self) -> Tensor | None:
        """The tone ids (T,), if the call has any."""
        return self.get_argument(*_TONE_PARAMETERS)

    @property
    def speaker_id(self) -> Tensor | None:
        """The speaker id (1,), if the call has one."""
        return self.get_argument(*_SPEAKER_PARAMETERS)

    @property
    def qualified_name(self) -> str:
        """The name for error messages, such as `FastSpeech2.inference`."""
        return f"{type(self.layer).__name__}.{self.method.__name__}"

    @property
    def is_teacher_forced(self) -> bool:
        """Whether the caller provides the durations, or a recording to align them to."""
        has_durations = self.get_argument("durations") is not None
        uses_teacher_forcing = bool(self.get_argument("use_teacher_forcing"))
        if find_model_type(self.layer) == "FastSpeech2":
            return uses_teacher_forcing and has_durations
        return uses_teacher_forcing or has_durations or bool(self.get_argument("use_alignment_module"))

    @property
    def _phone_parameter(self) -> str:
        return next(iter(list_positional_parameters(self.method)), "text")

    def with_tokens(self, phone_ids: np.ndarray, tone_ids: np.ndarray | None) -> InferenceCall:
        """Return the same call with other `phone_ids` (T,) and, if it has tones, other `tone_ids` (T,).

        Raises:
            ValueError: If the call has tones and `tone_ids` is None.
        """
        tokens = {self._phone_parameter: phone_ids}
        for name in _TONE_PARAMETERS:
            if self.get_argument(name) is not None:
                if tone_ids is None:
                    raise ValueError(
                        f"{self.qualified_name} takes {name}, so pauses and totals need the frontend's "
                        "tone ids: tokenize the text with get_tone_ids=True"
                    )
                tokens[name] = tone_ids
        return self._with_arguments(
            {name: to_tensor(ids.copy(), self.phone_ids) for name, ids in tokens.items()}
        )

    def with_phone_ids(self, phone_ids: Tensor) -> InferenceCall:
        """Return the same call with another tensor as its first argument."""
        return self._with_arguments({self._phone_parameter: phone_ids})

    def _with_arguments(self, arguments: Mapping[str, Any]) -> InferenceCall:
        args, kwargs = list(self.args), dict(self.kwargs)
        positional_names = (list_positional_parameters(self.method) or [self._phone_parameter])[: len(args)]
        for name, value in arguments.items():
            if name in positional_names:
                args[positional_names.index(name)] = value
            else:
                kwargs[name] = value
        return replace(self, args=args, kwargs=kwargs)

    def invoke(self, layer: Layer) -> Any:
        """Make the call on `layer`, which is `self.layer` or a copy of it, and return the result."""
        return convert_with_dy2static(self.method)(layer, *self.args, **self.kwargs)


@cache
def list_positional_parameters(method: Callable[..., Any]) -> list[str]:
    """Return the names of the positional parameters of an unbound `method`, without `self`."""
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
