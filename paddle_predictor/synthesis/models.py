"""Which PaddleSpeech acoustic models support controls, and where their submodules are."""

from __future__ import annotations

from typing import TYPE_CHECKING

from paddle_predictor.synthesis.paddlespeech_api import find_class_name

if TYPE_CHECKING:
    from paddle.nn import Layer

# The features that each model type predicts. A control can change only those.
PREDICTED_FEATURES = {
    "FastSpeech2": ("time", "pitch", "energy"),
    "SpeedySpeech": ("time",),
    "JETS": ("time", "pitch", "energy"),
    "VITS": ("time",),
}
WAVEFORM_MODEL_TYPES = ("JETS", "VITS")

# DiffSinger's subclass of FastSpeech2, which takes its durations from a musical score.
_SINGING_MODEL = "FastSpeech2MIDI"


def get_acoustic_model(layer: Layer) -> Layer:
    """Return the model inside an `am_inference` wrapper, or `layer` itself if it is not a wrapper."""
    return getattr(layer, "acoustic_model", layer)


def get_generator(model: Layer) -> Layer:
    """Return the layer that owns the submodules: the generator of JETS and VITS, otherwise `model`."""
    return getattr(model, "generator", model)


def list_inference_methods(layer_class: type) -> list[str]:
    """Return the names of the inference methods of a model class, or `forward` for a wrapper class."""
    return [name for name in ("inference", "encoder_infer") if hasattr(layer_class, name)] or ["forward"]


def find_model_type(model: object) -> str | None:
    """Return the key of `PREDICTED_FEATURES` that names the model's class or a base class, or None."""
    model_type = find_class_name(model, [*PREDICTED_FEATURES, _SINGING_MODEL])
    return None if model_type == _SINGING_MODEL else model_type


def get_model_type(model: object) -> str:
    """Return the key of `PREDICTED_FEATURES` that names the model's class or a base class.

    Raises:
        TypeError: If the model does not support controls.
    """
    model_type = find_model_type(model)
    if model_type is None:
        raise TypeError(
            f"controls and timestamps support {', '.join(PREDICTED_FEATURES)}; got {type(model).__name__}"
        )
    return model_type


def count_phones(model: Layer) -> int:
    """Return the number of rows in the model's phone embedding table."""
    generator = get_generator(model)
    encoder = generator.text_encoder if get_model_type(model) == "VITS" else generator.encoder
    table = next(layer for layer in encoder.sublayers() if type(layer).__name__ == "Embedding")
    return table.weight.shape[0]


def count_speakers(model: Layer) -> int:
    """Return the number of rows in the model's speaker embedding table, or 0 if it has none."""
    model_type = get_model_type(model)
    if model_type in WAVEFORM_MODEL_TYPES:
        return model.generator.spks or 0
    if model_type == "SpeedySpeech":
        table = getattr(model.encoder, "spk_emb", None)
    else:
        table = getattr(model, "spk_embedding_table", None)
    return 0 if table is None else table.weight.shape[0]


def has_tone_embedding(model: Layer) -> bool:
    """Return whether the model takes tone ids beside its phone ids."""
    if get_model_type(model) == "SpeedySpeech":
        return hasattr(model.encoder.embedding, "tone_embedding")
    return hasattr(model, "tone_embedding_table")
