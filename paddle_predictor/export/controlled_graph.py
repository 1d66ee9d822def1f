"""Construction of the export specification of a model whose prosody controls become inputs or constants."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from paddle_predictor._utils.expansion import use_fixed_frame_count
from paddle_predictor._utils.tracing import convert_with_dy2static, disable_dy2static
from paddle_predictor.config.adaptor_config import AdaptorConfig
from paddle_predictor.config.constraints import validate_positive_int
from paddle_predictor.config.controls import CONTROLS
from paddle_predictor.config.units import MAX_GRAPH_FRAMES
from paddle_predictor.export.devices import use_cpu_eval_mode
from paddle_predictor.export.exporter import ExportSpec
from paddle_predictor.export.manifest import (
    ControlMetadata,
    FixedShapes,
    PaddedAxis,
    ValueRange,
    list_frame_level_controls,
)
from paddle_predictor.export.samples import generate_samples
from paddle_predictor.export.static_graph import GraphFunction
import paddle
from paddle.static import InputSpec

# Inputs of a model with a style encoder that are requested like controls, but are not in `CONTROLS`.
STYLE_INPUTS = ("style", "reference")
# A graph with static shapes contains matrices of tokens by tokens and of tokens by frames.
MAX_FIXED_TOKENS = 2048


def build_controlled_graph(
    layer: paddle.nn.Layer,
    config: AdaptorConfig,
    call: GraphFunction,
    specs: Sequence[InputSpec],
    *,
    id_counts: Mapping[str, int] | None = None,
    batched: bool = True,
    name: str = "model",
    controls: Sequence[str] = (),
    constants: Mapping[str, float] | None = None,
    fixed_tokens: int | None = None,
    fixed_frames: int | None = None,
) -> ExportSpec:
    """Build the specification of a graph whose inputs are `specs`, followed by `alpha` and `controls`.

    Args:
        layer: The layer that owns the weights.
        config: The configuration of the model's variance adaptor.
        call: The function to trace. It receives every input and constant by keyword, and returns a named
            tuple or dict that contains `durations`.
        specs: The model's own inputs. Their dynamic dimensions are the batch size and then the token count.
        id_counts: The vocabulary size of each input in `specs` that contains ids.
        batched: Whether the inputs and outputs have a batch axis. If false, the graph takes one utterance.
        name: The stem of the file names.
        controls: The names of the controls that become inputs.
        constants: The values of the controls that become constants.
        fixed_tokens: With `fixed_frames`, makes all shapes static: the graph takes one utterance, padded to
            this many tokens. `specs` must then have a batch axis and include `x_masks`.
        fixed_frames: The number of frames to which that utterance is padded.

    Returns:
        The specification for `export_graphs`, including seeded samples.

    Raises:
        TypeError: If `controls` is a string, or a constant or fixed size has the wrong type.
        ValueError: If the model does not support a control, or a constant or fixed size is invalid.
    """
    constant_values = _validate_constants(constants or {}, controls)
    added_input_names = _list_added_input_names(config, controls, constant_values)
    input_specs = [*specs, *_create_added_input_specs(config, added_input_names, batched)]
    control_names = [input_name for input_name in added_input_names if input_name in CONTROLS]
    frame_level_features = [feature for feature in config.variance_features if config.is_frame_level(feature)]
    metadata = ControlMetadata(
        batched=batched,
        controls={
            control: _get_default_value(config, control, added_input_names) for control in control_names
        },
        constants=constant_values,
        id_counts=dict(id_counts or {}),
        per_frame=frame_level_features,
        # A graph without a batch axis is a complete acoustic model, whose decoder operates on frames.
        needs_frames=bool(frame_level_features) or config.length_regulator == "gaussian" or not batched,
        ranges=_get_value_ranges(config, control_names),
        max_frames=config.max_frames,
        max_utterance_frames=MAX_GRAPH_FRAMES,
    )
    if fixed_tokens is not None or fixed_frames is not None:
        padded_axes = _find_padded_axes(input_specs, list_frame_level_controls(metadata))
        metadata["fixed"] = _validate_fixed_shapes(fixed_tokens, fixed_frames, padded_axes)

    function = _bind_constants(call, constant_values)
    with use_cpu_eval_mode(layer):
        samples = generate_samples(function, config, input_specs, metadata)
    if "fixed" in metadata:
        function = _bind_frame_count(function, metadata["fixed"]["frames"])
        input_specs = [_create_static_spec(spec, metadata["fixed"]) for spec in input_specs]
    return ExportSpec(layer, input_specs, samples, call=function, name=name, control_metadata=metadata)


def _bind_constants(function: GraphFunction, constants: Mapping[str, float]) -> GraphFunction:
    @disable_dy2static
    def call_with_constants(**inputs: paddle.Tensor) -> object:
        return convert_with_dy2static(function)(**inputs, **constants)

    return call_with_constants


def _bind_frame_count(function: GraphFunction, frame_count: int) -> GraphFunction:
    @disable_dy2static
    def call_with_frame_count(**inputs: paddle.Tensor) -> object:
        with use_fixed_frame_count(frame_count):
            return function(**inputs)

    return call_with_frame_count


def _validate_constants(constants: Mapping[str, float], controls: Sequence[str]) -> dict[str, float]:
    """Return `constants` as Python numbers, which `export.json` can store."""
    supported_names = [name for name, control in CONTROLS.items() if control.identity is not None]
    validated_constants: dict[str, float] = {}
    for name, value in constants.items():
        if name not in supported_names:
            raise ValueError(
                f"{name!r} is not a control that can be a constant; "
                f"expected one of {', '.join(supported_names)}"
            )
        if name in controls:
            raise ValueError(f"{name} is in both controls and constants; it can be only one of the two")
        control = CONTROLS[name]
        converted_value = control.validate(value, 1, 1)[0, 0]
        if control.feature == "randomness" and converted_value != 0:
            raise ValueError(
                f"the constant {name} must be 0, got {value}: a graph that always samples cannot be compared "
                f"with dygraph, so make {name} an input instead"
            )
        # A float keeps the caller's value, because the float32 of 0.9 would be stored as 0.89999998.
        validated_constants[name] = int(converted_value) if control.dtype == "int64" else float(value)
    return validated_constants


def _list_added_input_names(
    config: AdaptorConfig, controls: Sequence[str], constant_names: Collection[str]
) -> list[str]:
    """Return the inputs that follow the model's own: style inputs, `alpha`, `temperature`, other controls."""
    if isinstance(controls, str):
        raise TypeError(f"controls must be a list of names, got the string {controls!r}")
    style_inputs = STYLE_INPUTS if config.style != "none" else ()
    supported_names = [*CONTROLS, *style_inputs]
    for name in controls:
        if name not in supported_names:
            raise ValueError(
                f"{name!r} is not a control of this model; expected one of {', '.join(supported_names)}"
            )
    names = [name for name in style_inputs if name in controls]
    names.append("alpha")
    if _is_duration_sampled(config, controls):
        names.append("temperature")
    elif "temperature" in controls and not _is_style_sampled(config, controls):
        raise ValueError(
            "controls contains 'temperature', but the exported model samples neither durations nor a style "
            f"(duration_predictor_type={config.duration_predictor_type!r}, style={config.style!r}, "
            f"controls={list(controls)})"
        )
    return [name for name in dict.fromkeys([*names, *controls]) if name not in constant_names]


def _is_duration_sampled(config: AdaptorConfig, input_names: Collection[str]) -> bool:
    return config.duration_predictor_type == "stochastic" and "durations" not in input_names


def _is_style_sampled(config: AdaptorConfig, input_names: Collection[str]) -> bool:
    return config.style == "vae" and set(STYLE_INPUTS).isdisjoint(input_names)


def _create_added_input_specs(config: AdaptorConfig, names: Sequence[str], batched: bool) -> list[InputSpec]:
    specs = []
    for name in names:
        if name == "style":
            specs.append(InputSpec([-1, config.style_dim], "float32", name))
        elif name == "reference":
            specs.append(InputSpec([-1, -1, config.style_reference_dim], "float32", name))
            specs.append(InputSpec([-1, -1], "bool", "reference_masks"))
        else:
            control = CONTROLS[name]
            shape = [-1, -1] if batched and control.granularity != "utterance" else [-1]
            specs.append(InputSpec(shape, control.dtype, name))
    return specs


def _get_default_value(config: AdaptorConfig, name: str, input_names: Collection[str]) -> float | None:
    """Return the value that is equivalent to omitting the control `name` in dygraph, or None if none is."""
    if name == "temperature" and _is_style_sampled(config, input_names):
        # The default is 0 for the VAE and 1 for stochastic durations, and one input cannot have both values.
        return None if _is_duration_sampled(config, input_names) else 0
    return CONTROLS[name].identity


def _get_value_ranges(config: AdaptorConfig, control_names: Sequence[str]) -> dict[str, ValueRange]:
    """Return the valid range of each pitch or energy input whose logarithm the model takes."""
    ranges: dict[str, ValueRange] = {}
    for name in control_names:
        control = CONTROLS[name]
        if control.granularity == "prediction" and (
            control.unit == "Hz" or config.has_physical_units(control.feature)
        ):
            ranges[name] = "not negative" if config.has_unvoiced_zeros(control.feature) else "positive"
    return ranges


def _find_padded_axes(
    specs: Sequence[InputSpec], frame_level_controls: Sequence[str]
) -> dict[str, PaddedAxis]:
    """Return, for each input whose axis 1 is dynamic, whether that axis counts tokens or frames."""
    padded_axes: dict[str, PaddedAxis] = {}
    for spec in specs:
        if len(spec.shape) > 1 and spec.shape[1] < 0:
            is_frame_level = spec.name in frame_level_controls or spec.name.startswith("reference")
            padded_axes[spec.name] = "frames" if is_frame_level else "tokens"
    return padded_axes


def _validate_fixed_shapes(
    fixed_tokens: int | None, fixed_frames: int | None, padded_axes: dict[str, PaddedAxis]
) -> FixedShapes:
    if fixed_tokens is None or fixed_frames is None:
        raise ValueError(
            "fixed_tokens and fixed_frames must be specified together, "
            f"got fixed_tokens={fixed_tokens} and fixed_frames={fixed_frames}"
        )
    token_count = validate_positive_int("fixed_tokens", fixed_tokens)
    frame_count = validate_positive_int("fixed_frames", fixed_frames)
    if token_count > MAX_FIXED_TOKENS:
        raise ValueError(f"fixed_tokens must be at most {MAX_FIXED_TOKENS}, got {token_count}")
    if frame_count > MAX_GRAPH_FRAMES:
        raise ValueError(f"fixed_frames must be at most {MAX_GRAPH_FRAMES}, got {frame_count}")
    return FixedShapes(tokens=token_count, frames=frame_count, inputs=padded_axes)


def _create_static_spec(spec: InputSpec, fixed_shapes: FixedShapes) -> InputSpec:
    """Return `spec` with batch size 1, and with its token or frame axis at the fixed length."""
    shape = [1, *spec.shape[1:]]
    padded_axis = fixed_shapes["inputs"].get(spec.name)
    if padded_axis is not None:
        shape[1] = fixed_shapes[padded_axis]
    return InputSpec(shape, spec.dtype, spec.name)
