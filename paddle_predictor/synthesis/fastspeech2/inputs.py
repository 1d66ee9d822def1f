"""The inputs of a FastSpeech2: phone ids and, depending on its configuration, a speaker and tone ids."""

from __future__ import annotations

from numpy.typing import ArrayLike

from paddle_predictor._utils import validation
from paddle_predictor.synthesis.models import count_phones, count_speakers, has_tone_embedding
from paddle import Tensor
from paddle.nn import Layer
from paddle.static import InputSpec


def count_input_ids(model: Layer) -> dict[str, int]:
    """Return the size of the embedding table for each id input that the model takes."""
    id_counts = {"text": count_phones(model)}
    if speaker_count := count_speakers(model):
        id_counts["spk_id"] = speaker_count
    if has_tone_embedding(model):
        id_counts["tone_id"] = model.tone_embedding_table.weight.shape[0]
    return id_counts


def make_input_specs(model: Layer) -> list[InputSpec]:
    """Return the model's inputs as those of a static graph, in the order of PaddleSpeech's runners."""
    id_counts = count_input_ids(model)
    specs = [InputSpec([1 if name == "spk_id" else -1], "int64", name) for name in id_counts]
    if model.spk_embed_dim and "spk_id" not in id_counts:
        specs.append(InputSpec([model.spk_embed_dim], "float32", "spk_emb"))
    return specs


def validate_inputs(
    model: Layer,
    text: Tensor | ArrayLike,
    spk_id: Tensor | ArrayLike | None,
    spk_emb: Tensor | ArrayLike | None,
    tone_id: Tensor | ArrayLike | None,
) -> dict[str, Tensor]:
    """Return the specified inputs as tensors on the model's device, by name.

    PaddleSpeech would ignore an input that the model cannot use, and run without a missing speaker.

    Raises:
        ValueError: If an input is missing, unexpected, of the wrong shape, or an id is out of range.
    """
    id_counts, weight = count_input_ids(model), model.pitch_embed[0].weight
    has_speaker = spk_id is not None or spk_emb is not None
    if model.spk_embed_dim and not has_speaker:
        raise ValueError("this model has several speakers: pass spk_id or spk_emb")
    if has_speaker and not model.spk_embed_dim:
        raise ValueError("this model has one speaker, so it takes no spk_id or spk_emb")

    def validate_ids(name: str, ids: Tensor | ArrayLike, length: int | str) -> Tensor:
        if name not in id_counts:
            raise ValueError(f"this model takes no {name}")
        return validation.validate_ids(name, ids, id_counts[name], length, like=weight)

    inputs = {"text": validate_ids("text", text, "T")}
    if tone_id is not None:
        inputs["tone_id"] = validate_ids("tone_id", tone_id, inputs["text"].shape[0])
    if spk_id is not None:
        inputs["spk_id"] = validate_ids(
            "spk_id", validation.as_tensor("spk_id", spk_id, weight).reshape([-1]), 1
        )
    if spk_emb is not None:
        embedding = validation.validate_tensor("spk_emb", spk_emb, model.spk_embed_dim, like=weight)
        inputs["spk_emb"] = embedding.astype("float32")
    return inputs
