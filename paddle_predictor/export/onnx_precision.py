"""ONNX graph rewrites that keep frame counts exact when the rest of a model runs in reduced precision."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from paddle_predictor._utils.extras import import_optional

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

# paddle2onnx converts `a // b` to `Cast(Floor(Div(Cast(a), Cast(b))))`. The operators, from output to inputs:
_FLOOR_DIVISION_PATTERN = ("Cast", "Floor", "Div", "Cast")


def rewrite_integer_divisions(graph: GraphProto, allow_negative_operands: bool) -> None:
    """Replace each floor division of integers, which paddle2onnx computes in floats, with an integer `Div`.

    Args:
        graph: The graph to modify in place, after shape inference. The replaced nodes remain in it, unused.
        allow_negative_operands: Whether an operand can be negative. `Div` rounds towards zero, so the
            remainder is then subtracted from the dividend first, at the cost of two more nodes.
    """
    onnx = import_optional("onnx", "onnx")
    make_node = onnx.helper.make_node
    integer_values = _find_values_by_type(graph, onnx.TensorProto.INT32, onnx.TensorProto.INT64)
    producers = {node.output[0]: node for node in graph.node}

    nodes = []
    for node in graph.node:
        result = node.output[0]
        operands = _match_floor_division(result, producers) if result in integer_values else []
        if len(operands) == 2 and integer_values.issuperset(operands):
            dividend, divisor = operands
            if allow_negative_operands:
                remainder, multiple = f"{result}_remainder", f"{result}_multiple"
                nodes.append(make_node("Mod", [dividend, divisor], [remainder]))
                nodes.append(make_node("Sub", [dividend, remainder], [multiple]))
                dividend = multiple
            quotient = f"{result}_quotient"
            nodes.append(make_node("Div", [dividend, divisor], [quotient]))
            node.input[0] = quotient
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def isolate_float32_nodes(path: Path, duration_controls: Iterable[str]) -> list[str]:
    """Find the nodes that must stay in float32, and duplicate the constants that they share.

    A converter to float16 rounds every constant that a converted node reads, even if a float32 node reads it
    too. The copies prevent that.

    Args:
        path: The ONNX file, which is rewritten in place.
        duration_controls: The names of the inputs that control durations.

    Returns:
        The names of the nodes that a conversion to float16 must skip.
    """
    onnx = import_optional("onnx", "onnx")
    model = onnx.load(path)
    graph = model.graph
    constants = {
        tensor.name: tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT
    }
    float32_nodes = _find_float32_nodes(graph, set(constants), set(duration_controls))
    float32_node_names = [node.name for node in float32_nodes]
    other_inputs = {name for node in graph.node if node.name not in float32_node_names for name in node.input}
    shared_constants = constants.keys() & other_inputs
    copy_names = {}
    for node in float32_nodes:
        for index, name in enumerate(node.input):
            if name in shared_constants:
                copy_names[name] = node.input[index] = f"{name}_float32"
    for name, copy_name in copy_names.items():
        graph.initializer.append(constants[name])
        graph.initializer[-1].name = copy_name
    onnx.save(model, path)
    return float32_node_names


def _match_floor_division(result: str, producers: Mapping[str, NodeProto]) -> list[str]:
    """Trace `result` back through `_FLOOR_DIVISION_PATTERN`. A full match returns two operand names."""
    values = [result]
    for op_type in _FLOOR_DIVISION_PATTERN:
        nodes = [producers[value] for value in values if value in producers]
        values = [name for node in nodes if node.op_type == op_type for name in node.input]
    return values


def _find_float32_nodes(
    graph: GraphProto, constants: set[str], duration_controls: set[str]
) -> list[NodeProto]:
    """Return the nodes whose float inputs derive only from integers, constants and `duration_controls`."""
    float_values = _find_values_by_type(graph, import_optional("onnx", "onnx").TensorProto.FLOAT)
    exact_values = duration_controls & float_values
    float32_nodes = []
    for node in graph.node:
        variable_inputs = float_values.intersection(node.input) - constants
        casts_to_float = node.op_type == "Cast" and node.output[0] in float_values
        if (variable_inputs or casts_to_float) and variable_inputs <= exact_values:
            float32_nodes.append(node)
            exact_values.update(float_values.intersection(node.output))
        elif variable_inputs and node.op_type == "ScatterND":
            float32_nodes.append(node)  # onnxruntime has no scatter-add in float16.
    return float32_nodes


def _find_values_by_type(graph: GraphProto, *element_types: int) -> set[str]:
    """Return the names of the inputs, intermediate values and outputs that have one of `element_types`."""
    values = [*graph.input, *graph.value_info, *graph.output]
    return {value.name for value in values if value.type.tensor_type.elem_type in element_types}
