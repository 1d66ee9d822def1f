"""Tests of `read_checkpoint` and `load_checkpoint`."""

import pickle

import numpy as np
import pytest
from helpers import assert_allclose, make_small_adaptor

import paddle_predictor as pp
import paddle

STYLE_CONFIG = {"style_dim": 8, "style_reference_dim": 5, "style_conv_layers": 1}


def save_checkpoint(directory, contents, **options):
    path = directory / "checkpoint.pdparams"
    paddle.save(contents, str(path), **options)
    return path


def add_prefix(prefix, weights):
    return {prefix + name: value for name, value in weights.items()}


@pytest.mark.parametrize("prefix", ["", "generator.", "fs2."])
@pytest.mark.parametrize("is_snapshot", [False, True])
@pytest.mark.parametrize("protocol", [2, 4])
def test_weights_load_from_each_checkpoint_layout(tmp_path, prefix, is_snapshot, protocol):
    source, target = make_small_adaptor(), make_small_adaptor()
    weights = {**add_prefix(prefix, source.state_dict()), "encoder.weight": paddle.ones([2], "int64")}
    snapshot = {"epoch": 3, "main_params": weights, "main_optimizer": {"lr": np.float64(1)}}
    path = save_checkpoint(tmp_path, snapshot if is_snapshot else weights, protocol=protocol)
    pp.load_checkpoint(target, path)
    for name, value in target.state_dict().items():
        np.testing.assert_array_equal(value, weights[prefix + name])


def test_ambiguous_prefix_raises_unless_it_is_specified(tmp_path):
    teacher, student, target = (make_small_adaptor() for _ in range(3))
    weights = add_prefix("teacher.", teacher.state_dict()) | add_prefix("student.", student.state_dict())
    path = save_checkpoint(tmp_path, weights)
    with pytest.raises(ValueError, match=r"several prefixes \(teacher., student.\)"):
        pp.load_checkpoint(target, path)
    pp.load_checkpoint(target, path, "student.")
    np.testing.assert_array_equal(target.parameters()[0], student.parameters()[0])


@pytest.mark.parametrize(
    "config, message",
    [
        ({"pitch_predictor_layers": 1}, "is missing 4 of the model's weights"),
        ({"pitch_predictor_layers": 3}, "unexpected weight pitch_predictor.conv.2.0.weight"),
        ({"energy_embed_kernel_size": 1}, r"energy_embed.0.weight in .* has shape \(8, 1, 1\)"),
    ],
)
def test_mismatching_checkpoint_raises_and_leaves_the_layer_unchanged(tmp_path, config, message):
    path = save_checkpoint(tmp_path, make_small_adaptor(**config).state_dict())
    adaptor = make_small_adaptor()
    original_weight = adaptor.parameters()[0].numpy()
    with pytest.raises(ValueError, match=message):
        pp.load_checkpoint(adaptor, path)
    np.testing.assert_array_equal(adaptor.parameters()[0], original_weight)


def test_invalid_checkpoint_raises_without_executing_code(tmp_path):
    marker_path, checkpoint_path = tmp_path / "marker", tmp_path / "checkpoint.pdz"

    class FileCreator:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    pickles = [pickle.dumps(value) for value in ({"w": FileCreator()}, {"w": np.array([None])}, [1])]
    for contents in [*pickles, b"", b"text"]:
        checkpoint_path.write_bytes(contents)
        with pytest.raises(ValueError, match="not a checkpoint that can be read safely"):
            pp.read_checkpoint(checkpoint_path)
    assert not marker_path.exists()


@pytest.mark.parametrize(
    "enabled_config, disabled_config, field",
    [
        ({"pitch_unvoiced": "head"}, {}, "pitch_unvoiced"),
        ({"condition_dim": 3}, {}, "condition_dim"),
        ({"style": "tokens", **STYLE_CONFIG}, {}, "style"),
        ({}, {"use_pitch_pred": False}, "use_pitch_pred"),
        ({}, {"use_energy_pred": False}, "use_energy_pred"),
    ],
)
def test_optional_sublayer_mismatch_names_the_config_field(tmp_path, enabled_config, disabled_config, field):
    for saved_config, loaded_config in ((enabled_config, disabled_config), (disabled_config, enabled_config)):
        path = save_checkpoint(tmp_path, make_small_adaptor(**saved_config).state_dict())
        with pytest.raises(ValueError, match=f"set {field} to the value used in training"):
            pp.load_checkpoint(make_small_adaptor(**loaded_config), path)


def test_unused_diffsinger_energy_predictor_is_ignored(tmp_path):
    weights = {**make_small_adaptor().state_dict(), "note_embedding_table.weight": paddle.ones([2, 8])}
    adaptor = make_small_adaptor(use_energy_pred=False)
    pp.load_checkpoint(adaptor, save_checkpoint(tmp_path, add_prefix("fs2.", weights)))
    np.testing.assert_array_equal(
        adaptor.pitch_predictor.linear.weight, weights["pitch_predictor.linear.weight"]
    )


def test_unexpected_sublayer_of_a_predictor_raises(tmp_path):
    conditioned_predictor = pp.StochasticDurationPredictor(8, flows=2, global_channels=3)
    path = save_checkpoint(tmp_path, conditioned_predictor.state_dict())
    with pytest.raises(ValueError, match="unexpected weight global_conv"):
        pp.load_checkpoint(pp.StochasticDurationPredictor(8, flows=2), path)


@pytest.mark.parametrize("dtype, tolerance", [("bfloat16", 2**-7), ("float16", 2**-10), ("float64", 0)])
def test_weights_are_cast_to_the_dtype_of_the_layer(tmp_path, dtype, tolerance):
    source, target = make_small_adaptor(), make_small_adaptor()
    target.to(dtype=dtype)
    pp.load_checkpoint(target, save_checkpoint(tmp_path, source.state_dict()))
    for actual, expected in zip(target.parameters(), source.parameters()):
        assert actual.dtype == getattr(paddle, dtype)
        assert_allclose(actual.astype("float32"), expected, tolerance)


def test_weight_that_overflows_the_dtype_of_the_layer_raises(tmp_path):
    layer = pp.LayerNorm(2)
    layer.to(dtype="float16")
    path = save_checkpoint(tmp_path, {"weight": paddle.full([2], 1e6), "bias": paddle.zeros([2])})
    with pytest.raises(ValueError, match="weight in .* is not finite as .*16"):
        pp.load_checkpoint(layer, path)


@pytest.mark.parametrize("saved_shape, parameter_shape", [([], [1]), ([1], [])])
def test_scalar_weight_loads_with_or_without_an_axis(tmp_path, saved_shape, parameter_shape):
    layer = paddle.nn.Layer()
    layer.alpha = layer.create_parameter(parameter_shape)
    pp.load_checkpoint(layer, save_checkpoint(tmp_path, {"alpha": paddle.full(saved_shape, 2.5)}))
    assert layer.alpha.shape == parameter_shape
    assert layer.alpha.item() == 2.5
