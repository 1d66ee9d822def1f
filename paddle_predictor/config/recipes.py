"""Extraction of the variance adaptor's settings from the YAML file of a PaddleSpeech recipe."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection
from typing import Any

# Keys that identify each PaddleSpeech model whose architecture the variance adaptor does not implement.
_UNSUPPORTED_MODEL_KEYS = {
    "SpeedySpeech": r"(encoder|duration_predictor)_hidden_size",
    "VITS": r"stochastic_duration_predictor_.*|hidden_channels|text_encoder_.*",
    "Tacotron2": r"atype|econv_layers",
    "TransformerTTS": r"[de]prenet_.*",
    "ERNIE-SAT": r"enc_attention_dim|enc_input_layer",
}


def extract_adaptor_settings(model_section: object, setting_names: Collection[str]) -> dict[str, Any]:
    """Return the adaptor's settings from the `model` section of a FastSpeech2, JETS or DiffSinger recipe.

    Args:
        model_section: The parsed value of the recipe's `model` key.
        setting_names: The field names of `AdaptorConfig`.

    Returns:
        The default settings of the detected architecture, overridden by the recipe's values. Keys that look
        like misspelled settings are included, so that `AdaptorConfig` reports them. The model's other keys
        are ignored.

    Raises:
        ValueError: If the recipe is for another model.
    """
    implied_settings: dict[str, Any] = {}
    model = model_section if isinstance(model_section, dict) else {}
    if "fastspeech2_params" in model:  # DiffSinger
        use_energy_pred = model.get("use_energy_pred", False)
        implied_settings = {
            "pitch_level": "frame",
            "energy_level": "frame",
            "use_energy_pred": use_energy_pred,
        }
        model = model["fastspeech2_params"]
    elif "generator_params" in model:  # JETS or VITS
        if model.get("generator_type") == "vits_generator":
            raise _make_unsupported_model_error("VITS")
        implied_settings = {"adim": 256, "length_regulator": "gaussian"}
        model = model["generator_params"]
    keys = [str(key) for key in model] if isinstance(model, dict) else []
    for model_name, pattern in _UNSUPPORTED_MODEL_KEYS.items():
        if any(re.fullmatch(pattern, key) for key in keys):
            raise _make_unsupported_model_error(model_name)
    adaptor_keys = [key for key in keys if _is_similar_to_setting(key.lower(), setting_names)]
    if not adaptor_keys:
        raise ValueError(
            "this is not a FastSpeech2, JETS or DiffSinger recipe: `model` has no variance adaptor settings"
        )
    return {**implied_settings, **{key: model[key] for key in adaptor_keys}}


def _is_similar_to_setting(key: str, setting_names: Collection[str]) -> bool:
    if key.startswith(("duration_", "pitch_", "energy_", "stop_gradient_")):
        return True
    # A typo of one character in "adim" has a similarity of 0.75, so short keys with "a" use that cutoff.
    # "idim" and "odim" are valid keys of the model and must not match.
    min_similarity = 0.75 if len(key) <= 5 and key.startswith("a") else 0.85
    return bool(difflib.get_close_matches(key, setting_names, n=1, cutoff=min_similarity))


def _make_unsupported_model_error(model_name: str) -> ValueError:
    return ValueError(f"expected a recipe for FastSpeech2, JETS or DiffSinger, got one for {model_name}")
