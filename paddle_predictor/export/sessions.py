"""CPU inference sessions for exported graphs. They do not validate their inputs; `ExportedModel` does."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np

from paddle_predictor._utils.extras import import_optional
from paddle_predictor.export.manifest import NamedArrays, find_static_graph_files

# A thread-safe function from the inputs by name to the outputs in the graph's order.
InferenceSession = Callable[[NamedArrays], list[np.ndarray]]

# onnxruntime raises its errors as exceptions, so it need not log them too.
ONNXRUNTIME_LOG_LEVEL_FATAL = 4


def create_paddle_session(directory: Path, name: str = "model", threads: int = 1) -> InferenceSession:
    """Load a static graph into `paddle.inference`, with oneDNN enabled.

    Args:
        directory: The directory that contains the graph's files.
        name: The stem of the file names.
        threads: The number of threads that one call may use.

    Raises:
        FileNotFoundError: If the program file does not exist.
    """
    inference = import_optional("paddle", "cpu").inference
    files = find_static_graph_files(directory, name)
    config = inference.Config()
    config.set_prog_file(str(files.program))
    if files.weights is not None:
        config.set_params_file(str(files.weights))
    config.disable_glog_info()
    config.enable_mkldnn()
    config.set_cpu_math_library_num_threads(threads)
    predictor = inference.create_predictor(config)
    input_names, output_names = predictor.get_input_names(), predictor.get_output_names()
    # A predictor has a single set of input and output buffers, so calls must be serialized.
    lock = threading.Lock()

    def run_session(inputs: NamedArrays) -> list[np.ndarray]:
        with lock:
            for input_name in input_names:
                predictor.get_input_handle(input_name).copy_from_cpu(inputs[input_name])
            predictor.run()
            return [predictor.get_output_handle(output_name).copy_to_cpu() for output_name in output_names]

    return run_session


def create_onnx_session(directory: Path, name: str = "model", threads: int = 1) -> InferenceSession:
    """Load an ONNX file into onnxruntime.

    Args:
        directory: The directory that contains the ONNX file.
        name: The stem of the file name.
        threads: The number of threads that one call may use.

    Raises:
        FileNotFoundError: If the ONNX file does not exist.
    """
    onnxruntime = import_optional("onnxruntime", "onnx")
    path = directory / f"{name}.onnx"
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist; export the model with --onnx (onnx=True)")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = ONNXRUNTIME_LOG_LEVEL_FATAL
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    input_names = [graph_input.name for graph_input in session.get_inputs()]

    def run_session(inputs: NamedArrays) -> list[np.ndarray]:
        return session.run(None, {input_name: inputs[input_name] for input_name in input_names})

    return run_session
