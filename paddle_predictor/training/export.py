"""Export of a trained `ProsodyModel` as a static graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from paddle_predictor.config import PathLike
from paddle_predictor.export.controlled_graph import build_controlled_graph
from paddle_predictor.export.exporter import ExportReport, export_graphs
from paddle_predictor.training.model import ProsodyModel
from paddle_predictor.training.storage import resolve_model
from paddle.static import InputSpec


def export_model(
    model: ProsodyModel | PathLike,
    folder: PathLike,
    *,
    onnx: bool = False,
    name: str = "model",
    controls: Sequence[str] = (),
    constants: Mapping[str, float] | None = None,
    fixed_tokens: int | None = None,
    fixed_frames: int | None = None,
) -> ExportReport:
    """Export `ProsodyModel.inference` as a static graph, and verify it against the dynamic model.

    The inputs of the exported model are `phones` (int64 ids of shape (B, T)), `x_masks` (B, T), `speaker`
    (B,) if the model has several speakers, `alpha`, and the `controls`. Its outputs are the fields of
    `PhoneProsody` that are not None.

    Args:
        model: A model, or a directory that `fit` wrote.
        folder: The output directory.
        onnx: Whether to also write an ONNX file.
        name: The stem of the output file names.
        controls: The names of the controls to expose as additional inputs, such as `["pitch_shift"]`.
        constants: Controls to fix at export time, such as `{"alpha": 0.9}`.
        fixed_tokens: If set, the model has static shapes for one utterance padded to this many phones.
        fixed_frames: The number of frames that frame-level tensors are padded to, with `fixed_tokens`.

    Returns:
        The report of the export, with the result of the verification.

    Raises:
        ValueError: If `controls`, `constants` or a fixed size is invalid for this model.
        FileExistsError: If the export would replace a file that this package did not write.
    """
    model = resolve_model(model)
    inventory = model.inventory
    input_specs = [InputSpec([-1, -1], "int64", "phones"), InputSpec([-1, -1], "bool", "x_masks")]
    id_counts = {"phones": len(inventory.phones)}
    if len(inventory.speakers) > 1:
        input_specs.append(InputSpec([-1], "int64", "speaker"))
        id_counts["speaker"] = len(inventory.speakers)
    export_spec = build_controlled_graph(
        model,
        model.adaptor.config,
        model.inference,
        input_specs,
        id_counts=id_counts,
        name=name,
        controls=controls,
        constants=constants,
        fixed_tokens=fixed_tokens,
        fixed_frames=fixed_frames,
    )
    (report,) = export_graphs(
        folder,
        [export_spec],
        onnx=onnx,
        model_metadata={
            "sample_rate": inventory.sample_rate,
            "hop_length": inventory.hop_length,
            "phone_ids": inventory.phone_to_id,
            "speaker_ids": {speaker: index for index, speaker in enumerate(inventory.speakers)},
        },
    )
    return report
