"""Inference with an exported graph."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from paddle_predictor.config import PathLike
from paddle_predictor.config.frame_totals import check_frame_limit, check_total_frames
from paddle_predictor.export.fixed_shapes import pad_inputs, trim_outputs
from paddle_predictor.export.input_preparation import ControlledInputPreparer, prepare_layer_inputs
from paddle_predictor.export.manifest import GraphMetadata, InputMetadata, NamedArrays, read_manifest
from paddle_predictor.export.sessions import create_onnx_session, create_paddle_session


class ExportedModel:
    """An exported graph that runs on the CPU, under `paddle.inference` or onnxruntime.

    Call it with the inputs by keyword. Threads can share one instance.

    Args:
        folder: The directory that an export wrote.
        onnx: Whether to run the ONNX file under onnxruntime, which does not require Paddle.
        threads: The number of threads that one call may use.
        name: The graph to load, if the directory contains several. The default is the first graph of the
            latest export.

    Attributes:
        metadata: The graph's entry in `export.json`.
        inputs: The `shape` and `dtype` of each input by name, in the graph's order.
        outputs: The output names, in the graph's order.
        sample_rate: The model's sample rate in Hz, or None if it is unknown.
        hop_length: The number of audio samples per frame, or None if it is unknown.
        phone_ids: The id of each phone, or None if the model has no phone vocabulary.
        speaker_ids: The id of each speaker, or None if the model has no speaker vocabulary.

    Raises:
        FileNotFoundError: If `export.json` or the graph's file does not exist.
        ValueError: If `export.json` is invalid, or does not list `name`.
    """

    def __init__(
        self, folder: PathLike, *, onnx: bool = False, threads: int = 1, name: str | None = None
    ) -> None:
        graphs = read_manifest(Path(folder))
        if name is None:
            name = next(iter(graphs))
        elif name not in graphs:
            raise ValueError(
                f"name must be one of the graphs in {folder} ({', '.join(graphs)}), got {name!r}"
            )
        self.metadata: GraphMetadata = graphs[name]
        self.inputs: dict[str, InputMetadata] = self.metadata["inputs"]
        self.outputs: list[str] = self.metadata["outputs"]
        self.sample_rate: int | None = self.metadata.get("sample_rate")
        self.hop_length: int | None = self.metadata.get("hop_length")
        self.phone_ids: dict[str, int] | None = self.metadata.get("phone_ids")
        self.speaker_ids: dict[str, int] | None = self.metadata.get("speaker_ids")

        # The path is absolute, so that `open_graph` still works after a change of the working directory.
        self._directory = Path(folder).absolute()
        self._uses_onnx = onnx
        self._thread_count = threads
        self._preparer = ControlledInputPreparer(self.metadata) if "controls" in self.metadata else None
        create_session = create_onnx_session if onnx else create_paddle_session
        self._session = create_session(Path(folder), name, threads)

    def open_graph(self, name: str) -> ExportedModel:
        """Load another graph from the same directory, with the same runtime and thread count.

        Args:
            name: The name of the graph.

        Returns:
            A new model, which is independent of this one.

        Raises:
            ValueError: If the directory contains no graph `name`.
        """
        return ExportedModel(self._directory, onnx=self._uses_onnx, threads=self._thread_count, name=name)

    def __call__(self, **inputs: ArrayLike | None) -> NamedArrays:
        """Validate the inputs, and run the graph.

        Args:
            **inputs: The inputs as arrays, lists or numbers. None counts as omitted. An omitted control has
                no effect, and an omitted mask means that there is no padding.

        Returns:
            The outputs by name, in the graph's order.

        Raises:
            TypeError: If an input is missing, unknown, not numeric or a constant of the graph.
            ValueError: If an input has an invalid shape or value, the durations exceed a frame limit, or
                `total_frames` is unreachable.
        """
        arguments = {name: value for name, value in inputs.items() if value is not None}
        if self._preparer is None:
            return self._run_session(prepare_layer_inputs(self.metadata, arguments))

        prepared = self._preparer.prepare_inputs(arguments)
        if "fixed" in self.metadata:
            padded_arrays = pad_inputs(prepared.arrays, self.metadata["fixed"], prepared.token_count)
            outputs = self._run_session(padded_arrays)
        else:
            outputs = self._run_dynamic_graph(prepared.arrays, self._preparer.frame_level_controls)

        durations = np.atleast_2d(outputs["durations_out" if "durations" in self.inputs else "durations"])
        frame_counts = durations.sum(axis=1)
        self._check_frame_limits(frame_counts)
        if "fixed" in self.metadata:
            outputs = trim_outputs(outputs, self.metadata, prepared.token_count, frame_counts[0])
        total_frames = prepared.arrays.get("total_frames", self.metadata["constants"].get("total_frames"))
        if total_frames is not None:
            check_total_frames(total_frames, durations)
        self._preparer.check_frame_level_controls(prepared.arrays, frame_counts)
        return outputs

    def _run_session(self, arrays: NamedArrays) -> NamedArrays:
        return dict(zip(self.outputs, self._session(arrays)))

    def _run_dynamic_graph(self, arrays: NamedArrays, frame_level_controls: list[str]) -> NamedArrays:
        """Run a graph with dynamic shapes, and explain a failure that valid-looking inputs can cause."""
        try:
            return self._run_session(arrays)
        except Exception as error:  # Each runtime has its own exception types.
            if not self.metadata["needs_frames"]:
                raise
            causes = [
                self._describe_frame_limits(),
                "the durations sum to 0 frames, but this model requires at least 1",
                *(f"{name} does not have exactly one value per frame" for name in frame_level_controls),
            ]
            raise ValueError(f"inference failed, most likely because {'; or '.join(causes)}") from error

    def _check_frame_limits(self, frame_counts: np.ndarray) -> None:
        # A graph signals an exceeded limit by returning -1 for every duration.
        if not 0 <= frame_counts.max() <= self.metadata["max_utterance_frames"]:
            raise ValueError(self._describe_frame_limits())
        check_frame_limit(frame_counts, self.metadata["max_frames"])

    def _describe_frame_limits(self) -> str:
        utterance_limit, batch_limit = self.metadata["max_utterance_frames"], self.metadata["max_frames"]
        return (
            f"the durations sum to more than {utterance_limit:,} frames in an utterance, before or after a "
            f"control is applied, or to more than max_frames={batch_limit:,} in the padded batch"
        )
