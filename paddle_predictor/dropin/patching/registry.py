"""The controllers that are active in this process."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol
from weakref import WeakSet

from paddle_predictor.synthesis.models import get_acoustic_model

if TYPE_CHECKING:
    from paddle_predictor.synthesis.metadata import ModelMetadata
    from paddle.nn import Layer

# The attribute that refers from a controlled object, or from a wrapped method, to its controller.
CONTROLLER_ATTRIBUTE = "paddle_predictor_controller"


class Controller(Protocol):
    """The part of `BaseController` that the patches outside `controllers/` use."""

    def get_metadata(self, layer: Layer) -> ModelMetadata:
        """Return the metadata of a model, after checking that it supports the controls."""

    def log_saved_graph(self, path: str) -> None:
        """Log which controls the static graph at `path` contains, and which it lacks."""


@dataclass
class _Registry:
    # Every controller that has not been undone. Without any, the frontend hooks do nothing.
    active_controllers: WeakSet[Controller] = field(default_factory=WeakSet)
    # The controller of `paddle-predictor run`, which applies to every model.
    global_controller: Controller | None = None


state = _Registry()


def find_attached_controller(target: object) -> Controller | None:
    """Return the active controller that `control` attached to `target`, or to the object it is a copy of."""
    controller = vars(target).get(CONTROLLER_ATTRIBUTE)
    return controller if controller in state.active_controllers else None


def find_controller(layer: Layer) -> Controller | None:
    """Return the controller that applies to a model or an `am_inference` wrapper, or None."""
    return (
        find_attached_controller(layer)
        or find_attached_controller(get_acoustic_model(layer))
        or state.global_controller
    )
