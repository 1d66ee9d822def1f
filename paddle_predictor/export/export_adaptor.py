"""Export of a standalone variance adaptor."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from paddle_predictor.config import PathLike
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.config.controls import CONTROLS
from paddle_predictor.export.checkpoint import load_checkpoint
from paddle_predictor.export.controlled_graph import build_controlled_graph
from paddle_predictor.export.exporter import ExportReport, check_no_trained_export, export_graphs
from paddle_predictor.prosody.adaptor import VarianceAdaptor
from paddle_predictor.prosody.variances.statistics import Statistics
from paddle.static import InputSpec

logger = logging.getLogger(__name__)

# The typical duration that an adaptor with random weights predicts.
_RANDOM_WEIGHTS_FRAMES_PER_TOKEN = 8


def export_adaptor(
    folder: PathLike,
    config: PathLike | AdaptorConfig | VarianceAdaptor | None = None,
    checkpoint: PathLike | None = None,
    *,
    onnx: bool = False,
    name: str = "model",
    controls: Sequence[str] = (),
    constants: Mapping[str, float] | None = None,
    fixed_tokens: int | None = None,
    fixed_frames: int | None = None,
    pitch_stats: Statistics | PathLike | ArrayLike | None = None,
    energy_stats: Statistics | PathLike | ArrayLike | None = None,
    overwrite: bool = False,
) -> ExportReport:
    """Export `VarianceAdaptor.inference` as a graph with the inputs `xs`, `x_masks`, `alpha` and `controls`.

    The files are kept only if they match dygraph on seeded samples.

    Args:
        folder: The output directory. An earlier export with the same `name` is replaced, subject to
            `overwrite`.
        config: An adaptor, which is exported with its current weights and statistics; or the configuration
            from which to build one, as an `AdaptorConfig`, a YAML file or the name of a shipped config. The
            default is `AdaptorConfig()`.
        checkpoint: The `.pdz` or `.pdparams` file with the weights for an adaptor that is built from a
            configuration. Without it, the weights are seeded random numbers.
        onnx: Whether to write an ONNX file too.
        name: The stem of the file names. The files are `folder/name.*`.
        controls: The names of the controls that become inputs, such as `["total_frames"]`.
        constants: The values of the controls that become constants, such as `{"alpha": 0.9}`.
        fixed_tokens: With `fixed_frames`, makes all shapes static: the graph takes one utterance, padded to
            this many tokens.
        fixed_frames: The number of frames to which that utterance is padded.
        pitch_stats: The mean and standard deviation of log pitch, in any form that `Statistics` accepts.
        energy_stats: The mean and standard deviation of energy, in the same forms.
        overwrite: Whether random weights may replace an export of trained weights. It has no effect if
            `checkpoint` or an adaptor is passed.

    Returns:
        The graph's inputs and outputs, and its difference from dygraph under each runtime.

    Raises:
        ValueError: If an argument is invalid, or the checkpoint does not match the configuration.
        FileExistsError: If random weights would replace trained weights without `overwrite`, a file that no
            export wrote would be replaced, or another process is writing `folder`.
        RuntimeError: If the graph differs from dygraph, or cannot be converted to ONNX.
        ImportError: If `onnx` is true and the extra `[onnx]` is not installed.
    """
    has_random_weights = checkpoint is None and not isinstance(config, VarianceAdaptor)
    if has_random_weights and not overwrite:
        # Fail before the slow steps. `export_graphs` repeats this check while it holds the directory lock.
        check_no_trained_export(Path(folder), name)

    if isinstance(config, VarianceAdaptor):
        if any(argument is not None for argument in (checkpoint, pitch_stats, energy_stats)):
            raise ValueError(
                "checkpoint, pitch_stats and energy_stats must be None when config is a VarianceAdaptor; "
                "call load_checkpoint and set_statistics on the adaptor instead"
            )
        adaptor = config
    else:
        adaptor = VarianceAdaptor.from_config(AdaptorConfig() if config is None else config)
        adaptor.set_statistics(pitch_stats, energy_stats)
        if checkpoint is None:
            _initialize_seeded_weights(adaptor)
        else:
            load_checkpoint(adaptor, checkpoint)

    speaker_count = _count_speakers(adaptor, [*controls, *(constants or {})])
    spec = build_controlled_graph(
        adaptor,
        adaptor.config,
        adaptor.inference,
        _create_input_specs(adaptor.config, speaker_count),
        id_counts={"speaker": speaker_count} if speaker_count > 1 else {},
        name=name,
        controls=controls,
        constants=constants,
        fixed_tokens=fixed_tokens,
        fixed_frames=fixed_frames,
    )
    spec.has_random_weights = has_random_weights
    (report,) = export_graphs(folder, [spec], onnx=onnx, overwrite=overwrite)
    if has_random_weights:
        logger.warning("No checkpoint was specified, so the exported weights are seeded random numbers.")
    return report


def _create_input_specs(config: AdaptorConfig, speaker_count: int) -> list[InputSpec]:
    """Return the adaptor's inputs other than controls."""
    specs = [InputSpec([-1, -1, config.adim], "float32", "xs"), InputSpec([-1, -1], "bool", "x_masks")]
    if config.condition_dim:
        specs.append(InputSpec([-1, config.condition_dim], "float32", "condition"))
    if speaker_count > 1:
        specs.append(InputSpec([-1], "int64", "speaker"))
    return specs


def _count_speakers(adaptor: VarianceAdaptor, control_names: Collection[str]) -> int:
    """Return the number of speakers in the statistics that the controls use, or 1 if they use none."""
    controls = [control for name, control in CONTROLS.items() if name in control_names]
    features = {control.feature for control in controls if control.needs_statistics}
    speaker_counts = [
        statistics.table.shape[1]
        for feature, statistics in adaptor.statistics.items()
        if feature in features and not adaptor.config.has_physical_units(feature)
    ]
    return max(speaker_counts, default=1)


def _initialize_seeded_weights(adaptor: VarianceAdaptor) -> None:
    """Set reproducible weights that predict plausible durations, without changing Paddle's global seed."""
    rng = np.random.default_rng(0)
    for name, parameter in adaptor.named_parameters():
        if parameter.ndim > 1:
            # A linear weight is (in, out), and a convolution weight is (out, in, kernel...).
            fan_in = parameter.shape[0] if parameter.ndim == 2 else np.prod(parameter.shape[1:])
            parameter.set_value((rng.standard_normal(parameter.shape) * 0.5 / fan_in**0.5).astype("float32"))
        elif name == "duration_predictor.linear.bias":
            parameter.set_value(np.log(np.full(1, _RANDOM_WEIGHTS_FRAMES_PER_TOKEN, "float32")))
