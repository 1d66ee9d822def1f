"""Simplification of the ONNX models that paddle2onnx produces."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from paddle_predictor._utils.extras import import_optional
from paddle_predictor.export.sessions import ONNXRUNTIME_LOG_LEVEL_FATAL

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto

OPSET_VERSION = 17


def simplify_model(model: ModelProto, temporary_path: Path) -> ModelProto:
    """Fold constants, remove unused nodes and duplicate weights, name the nodes, and infer the shapes.

    paddle2onnx stores weights as `Constant` nodes, which quantizers skip. Folding makes them initializers.

    Args:
        model: The model to simplify. It may be modified.
        temporary_path: A file that may be overwritten, because onnxruntime can only return a model as a file.

    Returns:
        The simplified model.
    """
    onnx = import_optional("onnx", "onnx")
    _remove_unused_nodes(model.graph)
    model = _fold_constants(model, temporary_path)
    if _has_static_input_shapes(model.graph):
        model = _fold_shape_nodes(model, temporary_path)
    _deduplicate_initializers(model.graph)
    del model.opset_import[:]
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET_VERSION))
    # A converter to float16 would round every weight in `value_info`, even one that only float32 nodes read.
    del model.graph.value_info[:]
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    return onnx.shape_inference.infer_shapes(model)


def _fold_constants(model: ModelProto, temporary_path: Path) -> ModelProto:
    """Precompute, with onnxruntime, every value that does not depend on the inputs."""
    onnxruntime = import_optional("onnxruntime", "onnx")
    options = onnxruntime.SessionOptions()
    # Higher levels would emit non-standard and processor-specific operators.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(temporary_path)
    options.log_severity_level = ONNXRUNTIME_LOG_LEVEL_FATAL
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return import_optional("onnx", "onnx").load(temporary_path)


def _fold_shape_nodes(model: ModelProto, temporary_path: Path) -> ModelProto:
    """Alternate shape inference and constant folding until no further `Shape` node is removed.

    Older releases of onnxruntime do not propagate the shapes that their own folding makes static.
    """
    onnx = import_optional("onnx", "onnx")
    previous_count = None
    while (shape_node_count := _count_shape_nodes(model.graph)) not in (0, previous_count):
        previous_count = shape_node_count
        model = _fold_constants(onnx.shape_inference.infer_shapes(model), temporary_path)
    return model


def _remove_unused_nodes(graph: GraphProto) -> None:
    """Remove the nodes on which no output depends."""
    if _has_subgraphs(graph):
        return
    required_values = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if required_values.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            required_values.update(filter(None, graph.node[index].input))


def _deduplicate_initializers(graph: GraphProto) -> None:
    """Merge equal initializers. With static shapes, each cumulative sum has a copy of one large matrix."""
    if _has_subgraphs(graph):
        return
    names_by_content: dict[tuple[int, tuple[int, ...], bytes], str] = {}
    output_names = {output.name for output in graph.output}
    replacements = {}
    for tensor in list(graph.initializer):
        content = (tensor.data_type, tuple(tensor.dims), tensor.raw_data)
        first_name = names_by_content.setdefault(content, tensor.name)
        if tensor.raw_data and first_name != tensor.name and tensor.name not in output_names:
            replacements[tensor.name] = first_name
            graph.initializer.remove(tensor)
    for node in graph.node:
        node.input[:] = [replacements.get(name, name) for name in node.input]


def _has_static_input_shapes(graph: GraphProto) -> bool:
    shapes = [graph_input.type.tensor_type.shape for graph_input in graph.input]
    return all(dimension.dim_value > 0 for shape in shapes for dimension in shape.dim)


def _count_shape_nodes(graph: GraphProto) -> int:
    return sum(node.op_type == "Shape" for node in graph.node)


def _has_subgraphs(graph: GraphProto) -> bool:
    """Return whether `graph` has control flow, whose subgraphs can read values implicitly."""
    return any(node.op_type in ("If", "Loop", "Scan") for node in graph.node)
