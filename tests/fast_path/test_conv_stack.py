"""The fused predictor: fallbacks, the cache of packed weights, dropout and non-finite values."""

import copy
import gc
import weakref

import numpy as np
import pytest
import reference
from helpers import assert_allclose, make_batch, perturb_parameters, to_tensor

from paddle_predictor import DurationPredictor, plain_ops
from paddle_predictor.fast_path.compiled import weights
import paddle
from paddle import nn
from paddle.quantization import QAT, QuantConfig
from paddle.quantization.quanters import FakeQuanterWithAbsMaxObserver

XS, MASK = make_batch([100, 60], 16, fill=0)


@pytest.fixture
def layer():
    return perturb_parameters(DurationPredictor(16, 2, 128, dropout_rate=0.0))


def run_layer(layer):
    return layer(to_tensor(XS), to_tensor(MASK))


def compute_reference(layer, xs=XS[0]):
    return reference.run_predictor(reference.get_weights(layer), xs)


def compute_gradients(layer):
    (run_layer(layer) ** 2).sum().backward()
    grads = {name: p.grad.numpy() for name, p in layer.named_parameters() if p.grad is not None}
    for parameter in layer.parameters():
        parameter.clear_gradient(False)
    return grads


@pytest.mark.parametrize("token_count", [1, 10, 100])
def test_kernels_run_with_and_without_no_grad(layer, monkeypatch, token_count):
    monkeypatch.setattr(nn.Conv1D, "forward", None)
    xs, expected = to_tensor(XS[:1, :token_count]), compute_reference(layer, XS[0, :token_count])
    assert_allclose(layer(xs)[0], expected)
    with paddle.no_grad():
        assert_allclose(layer(xs)[0], expected)


@pytest.mark.parametrize("channels", [165, 131, 502])
def test_uneven_channel_counts_match_native_ops(channels):
    layer = perturb_parameters(DurationPredictor(16, 2, channels, dropout_rate=0.0))
    assert_allclose(run_layer(layer)[0], compute_reference(layer))
    actual = compute_gradients(layer)
    with plain_ops():
        expected = compute_gradients(layer)
    for name in expected:
        assert_allclose(actual[name], expected[name])


def apply_adam_step(layer):
    run_layer(layer).sum().backward()
    paddle.optimizer.Adam(0.05, parameters=layer.parameters()).step()


@paddle.no_grad()
def edit_one_weight(layer):
    layer.conv[1][0].weight[-1, -1, -1] = 9.0


@paddle.no_grad()
def negate_in_place(layer):
    layer.conv[0][0].weight.scale_(-1.0)


def reverse_filters(layer):
    weight = layer.conv[0][0].weight
    weight.set_value(weight.numpy()[::-1].copy())


def cast_to_float64_and_back(layer):
    layer.to(dtype="float64")
    negate_in_place(layer)
    assert_allclose(layer(to_tensor(XS[:1].astype("float64")))[0], compute_reference(layer), 1e-9)
    layer.to(dtype="float32")


@pytest.mark.parametrize("is_copy", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        apply_adam_step,
        edit_one_weight,
        negate_in_place,
        reverse_filters,
        cast_to_float64_and_back,
        lambda layer: layer.set_state_dict(DurationPredictor(16, 2, 128).state_dict()),
        lambda layer: layer.conv[0][0].weight.set_value(paddle.randn([128, 16, 3])),
    ],
)
def test_changed_weights_are_packed_again(layer, change, is_copy):
    before, original = run_layer(layer).numpy(), layer
    layer = copy.deepcopy(layer) if is_copy else layer
    change(layer)
    after = run_layer(layer).numpy()
    assert np.abs(after - before).max() > 0.01
    assert_allclose(after[0], compute_reference(layer))
    if is_copy:
        np.testing.assert_array_equal(run_layer(original), before)


def test_checksum_covers_every_element_of_an_odd_sized_weight():
    layer, xs = perturb_parameters(DurationPredictor(3, 1, 5)), make_batch([100], 3)[0]
    weight = layer.conv[0][0].weight
    for index in np.ndindex(*weight.shape):
        values = weight.numpy()
        values[index] += 0.5
        weight.set_value(values)
        assert_allclose(layer(to_tensor(xs))[0], compute_reference(layer, xs[0]))


def test_packed_weights_are_reused_and_freed_with_their_layer(monkeypatch):
    packed_arrays, add_packing = [], weights.add_packing

    def record_packing(program, weight, algorithm, packed):
        packed_arrays.append(weakref.ref(packed.base))
        return add_packing(program, weight, algorithm, packed)

    monkeypatch.setattr(weights, "add_packing", record_packing)
    layer = perturb_parameters(DurationPredictor(16, 2, 64))
    run_layer(layer)
    layer(to_tensor(XS[:1, :90]))
    assert [array() is None for array in packed_arrays] == [False, False]
    del layer
    gc.collect()
    assert [array() is None for array in packed_arrays] == [True, True]


def test_cached_plan_follows_replaced_vectors_and_settings(layer):
    run_layer(layer)
    layer.conv[0][2].bias = paddle.create_parameter([128], "float32")
    assert_allclose(run_layer(layer)[0], compute_reference(layer))
    before, dropout = run_layer(layer).numpy(), layer.conv[1][3]
    dropout.p, dropout.training = 0.5, True
    assert np.abs(run_layer(layer).numpy() - before).max() > 0.01


def replace_sublayer(index, make_sublayer):
    return lambda layer: layer.conv[1].add_sublayer(str(index), make_sublayer())


def apply_weight_norm(layer):
    conv = nn.utils.weight_norm(layer.conv[0][0])
    conv.weight_g.set_value(-conv.weight_g)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.conv[0][0].register_forward_post_hook(lambda _, x, y: y + 1),
        lambda layer: layer.conv[1].register_forward_pre_hook(lambda _, x: x[0] + 1),
        lambda layer: layer.linear.register_forward_post_hook(lambda _, x, y: -y),
        lambda layer: setattr(layer.conv[0][1], "forward", paddle.tanh),
        lambda layer: layer.conv[0].add_sublayer("4", nn.Tanh()),
        lambda layer: setattr(layer, "linear", nn.Linear(128, 1, bias_attr=False)),
        apply_weight_norm,
        replace_sublayer(1, nn.GELU),
        replace_sublayer(0, lambda: nn.Conv1D(128, 128, 3, padding=2, dilation=2)),
        replace_sublayer(0, lambda: nn.Conv1D(128, 128, 3, padding=1, groups=2)),
        replace_sublayer(0, lambda: nn.Conv1D(128, 128, 3, padding=1, padding_mode="reflect")),
        replace_sublayer(0, lambda: nn.Conv1D(128, 128, 5, padding=2)),
        replace_sublayer(3, lambda: nn.Dropout(1.0)),
    ],
)
def test_modified_sublayers_take_effect(layer, change):
    before = run_layer(layer).numpy()
    change(layer)
    after = run_layer(layer).numpy()
    assert np.abs(after - before).max() > 0.01
    with plain_ops():
        assert_allclose(after, run_layer(layer))


@pytest.mark.parametrize("name", ["weight", "bias"])
def test_parameter_of_wrong_size_is_not_read_by_kernels(layer, name):
    setattr(layer.conv[1][2], name, paddle.create_parameter([7], "float32"))
    with pytest.raises(ValueError):
        run_layer(layer)


def test_quantization_takes_effect(layer):
    quantizer = FakeQuanterWithAbsMaxObserver(bit_length=3)
    layer.train()
    quantized = QAT(QuantConfig(activation=quantizer, weight=quantizer)).quantize(layer)
    run_layer(quantized)
    quantized.eval()
    assert np.abs(run_layer(quantized).numpy() - run_layer(layer).numpy()).max() > 0.01
    actual = run_layer(quantized)
    with plain_ops():
        assert_allclose(actual, run_layer(quantized))


def test_frozen_parameters_get_no_gradient(layer):
    layer.conv[0][0].weight.stop_gradient = layer.conv[1][2].weight.stop_gradient = True
    actual = compute_gradients(layer)
    with plain_ops():
        expected = compute_gradients(layer)
    assert actual.keys() == expected.keys() and len(actual) == 8
    for name in expected:
        assert_allclose(actual[name], expected[name])


def test_gradients_accumulate(layer):
    once = compute_gradients(layer)
    layer.train()
    for _ in range(2):
        (run_layer(layer) ** 2).sum().backward()
    for name, accumulated in compute_gradients(layer).items():
        assert_allclose(accumulated, 3 * once[name])


@pytest.mark.parametrize("training", [True, False])
def test_input_changed_in_place_returns_correct_gradient_or_raises(layer, training):
    expected = compute_gradients(layer)["conv.0.0.weight"]
    layer.linear.training = training
    xs = to_tensor(XS)
    loss = layer(xs, to_tensor(MASK)).square().sum()
    xs.scale_(2.0)
    if training:
        loss.backward()
        assert_allclose(layer.conv[0][0].weight.grad, expected)
    else:
        with pytest.raises((RuntimeError, OSError), match="changed in place"):
            loss.backward()


def test_casting_the_layer_before_backward_raises(layer):
    loss = run_layer(layer).sum()
    layer.to(dtype="float16")
    with pytest.raises((RuntimeError, OSError), match="cast, moved or reshaped"):
        loss.backward()


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_statistics_seed_and_gradient(backend, rate):
    layer = DurationPredictor(16, 1, 64, dropout_rate=rate)
    norm = layer.conv[0][2]
    norm.weight.set_value(paddle.zeros([64]))
    norm.bias.set_value(paddle.ones([64]))
    layer.linear.weight.set_value(paddle.ones([64, 1]))
    xs = paddle.randn([8, 500, 16])
    paddle.seed(5)
    output = layer(xs)
    assert float(output.mean()) == pytest.approx(64, rel=0.01)
    assert float(output.var()) == pytest.approx(64 * rate / (1 - rate), rel=0.1)
    output.sum().backward()
    assert_allclose(norm.bias.grad.sum(), output.sum())
    assert (layer(xs) != output).any()
    paddle.seed(5)
    np.testing.assert_array_equal(layer(xs), output)


def test_dropout_mask_does_not_repeat_along_a_long_input():
    layer = DurationPredictor(16, 1, 64, kernel_size=1, dropout_rate=0.5)
    predictions = layer(paddle.ones([1, 3000, 16])).numpy()
    assert len(np.unique(predictions)) > 2900


def test_gradient_through_dropout_matches_finite_differences():
    layer = DurationPredictor(16, 2, 64, dropout_rate=0.3)

    def compute_loss(xs):
        paddle.seed(1)
        return layer(xs).sum()

    xs = to_tensor(XS[:1], stop_gradient=False)
    compute_loss(xs).backward()
    step = xs.grad * 1e-4
    difference = float(compute_loss(xs + step) - compute_loss(xs - step))
    assert difference == pytest.approx(2 * float((step * xs.grad).sum()), rel=0.01)


def test_strided_input_matches_contiguous_input(layer):
    transposed = to_tensor(XS.transpose(0, 2, 1).copy()).transpose([0, 2, 1])
    assert_allclose(layer(transposed), layer(to_tensor(XS)), 0)
    sliced = layer(to_tensor(XS)[1:], to_tensor(MASK)[1:])
    assert_allclose(sliced, layer(to_tensor(XS[1:]), to_tensor(MASK[1:])), 0)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("token_count", [7, 100])
def test_non_finite_token_reaches_exactly_its_receptive_field(layer, value, token_count):
    xs = XS[:, :token_count].copy()
    xs[1], xs[0, 3, 5] = xs[0], value
    is_nan = np.isnan(layer(to_tensor(xs)).numpy())
    assert np.argwhere(is_nan).tolist() == [[0, token] for token in range(1, 6)]


@pytest.mark.parametrize("index", range(10))
def test_nan_parameter_makes_all_outputs_nan(layer, index):
    run_layer(layer)
    parameter = layer.parameters()[index]
    values = parameter.numpy()
    values.flat[0] = np.nan
    parameter.set_value(values)
    assert np.isnan(run_layer(layer).numpy()[~MASK]).all()
