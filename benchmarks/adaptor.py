"""The variance adaptor, its controls, and the style layers."""

import tempfile
from functools import partial

import numpy as np
from harness import (
    PACKAGES,
    THREAD_COUNT,
    create_sessions,
    format_speedup,
    make_durations,
    make_features,
    print_row,
    time_candidates,
)
from helpers import perturb_parameters, to_tensor

import paddle_predictor as pp
import paddle
from paddlespeech.t2s.models.fastspeech2 import FastSpeech2
from paddlespeech.t2s.models.vits.duration_predictor import StochasticDurationPredictor
from paddlespeech.t2s.modules.style_encoder import StyleEncoder

# The sizes in PaddleSpeech's FastSpeech2 recipes.
RECIPE_SETTINGS = {
    "duration_predictor_chans": 256,
    "pitch_predictor_chans": 256,
    "pitch_predictor_layers": 5,
    "pitch_predictor_kernel_size": 5,
    "pitch_embed_kernel_size": 1,
    "energy_predictor_chans": 256,
    "energy_embed_kernel_size": 1,
}
CASES = ("20 tokens", "100 tokens", "800 tokens")


class IdentityEncoder(paddle.nn.Layer):
    def forward(self, xs, masks):
        return xs, masks


class PaddleSpeechAdaptor(paddle.nn.Layer):
    """The part of PaddleSpeech's FastSpeech2 between its encoder and its decoder."""

    def __init__(self, settings):
        super().__init__()
        self.model = FastSpeech2(5, 5, elayers=1, dlayers=1, **settings)
        self.model.encoder = IdentityEncoder()

    def forward(self, xs):
        return self.model._forward(xs, paddle.shape(xs)[1:2], is_inference=True, return_after_enc=True)[0]


def build_adaptor(settings, package=pp):
    """Return an adaptor that predicts about seven frames per token."""
    paddle.seed(0)
    adaptor = perturb_parameters(package.VarianceAdaptor(**settings))
    adaptor.duration_predictor.linear.bias.set_value(np.log([8]).astype("float32"))
    adaptor.set_statistics((5.3, 0.2), (30, 10))
    return adaptor


def export_and_load(settings, package):
    """Return the exported adaptor for each runtime."""
    with tempfile.TemporaryDirectory() as directory:
        package.export_adaptor(directory, build_adaptor(settings, package), onnx=True)
        return {
            runtime: package.ExportedModel(directory, onnx=runtime == "onnxruntime", threads=THREAD_COUNT)
            for runtime in ("paddle.inference", "onnxruntime")
        }


def make_feed(case):
    xs = make_features(make_durations(case), 384)
    return {"xs": xs, "x_masks": np.zeros(xs.shape[:2], bool), "alpha": np.ones((1, 1), "float32")}


def run_exported(model, feed):
    return model(**feed)["frames"]


def run_dygraph(adaptor, xs):
    return adaptor.inference(xs).frames


def run_session(session, feed):
    return session(feed)[0]


def benchmark_dygraph_against_export():
    """Print milliseconds of the default adaptor in dygraph mode, and of its export in onnxruntime."""
    adaptors = {name: build_adaptor({}, package) for name, package in PACKAGES.items()}
    exported = export_and_load({}, pp)["onnxruntime"]
    for case in CASES:
        feed = make_feed(case)
        calls = {name: partial(run_dygraph, layer, to_tensor(feed["xs"])) for name, layer in adaptors.items()}
        milliseconds = time_candidates({**calls, "ONNX export": partial(run_exported, exported, feed)})
        print_row(input=case, **milliseconds, vs_export=format_speedup(milliseconds, "ONNX export"))


def benchmark_export():
    for adaptor_name, settings in (("default", {}), ("recipe", RECIPE_SETTINGS)):
        original = PaddleSpeechAdaptor(settings)
        original.model.set_state_dict(build_adaptor(settings).state_dict())
        sessions = create_sessions(original, [([1, -1, 384], "float32", "xs")])
        models = {name: export_and_load(settings, package) for name, package in PACKAGES.items()}
        for runtime, session in zip(("paddle.inference", "onnxruntime"), sessions):
            for case in CASES:
                feed = make_feed(case)
                calls = {name: partial(run_exported, models[name][runtime], feed) for name in PACKAGES}
                milliseconds = time_candidates({**calls, "PaddleSpeech": partial(run_session, session, feed)})
                speedup = format_speedup(milliseconds, "PaddleSpeech")
                print_row(adaptor=adaptor_name, runtime=runtime, input=case, **milliseconds, speedup=speedup)


def benchmark_controls():
    for case in ("100 tokens", "1000 tokens", "10000 tokens"):
        xs, calls = to_tensor(make_features(make_durations(case), 384)), {}
        controls = {"alpha": 1.01, "min_frames": 2, "pitch_shift": 2, "pitch_range": 1.2, "energy_scale": 1.1}
        controls["total_frames"] = int(build_adaptor({}).inference(xs).frame_lengths.item())
        for name, package in PACKAGES.items():
            calls[name] = partial(build_adaptor({}, package).inference, xs)
            calls[f"{name}, six controls"] = partial(calls[name], **controls)
        milliseconds = time_candidates(calls, check=False)
        overhead = milliseconds["current, six controls"] / milliseconds["current"] - 1
        print_row(input=case, **milliseconds, overhead=f"{overhead:.0%}")


@paddle.no_grad()
def run_with_seed(call, layer):
    paddle.seed(0)
    return call(layer)


def benchmark_style_layers():
    ds = make_durations("100 tokens")
    hs = to_tensor(make_features(ds, 192)).transpose([0, 2, 1])
    valid_mask, durations = paddle.ones([1, 1, 100]), to_tensor(ds[None].astype("float32"))
    mel = to_tensor(make_features(np.ones((1, 800)), 80))
    cases = [
        (
            "stochastic durations, sampling 100 tokens",
            StochasticDurationPredictor,
            lambda layer: layer(hs, valid_mask, inverse=True),
        ),
        (
            "stochastic durations, likelihood",
            StochasticDurationPredictor,
            lambda layer: layer(hs, valid_mask, durations),
        ),
        ("style tokens, 800 frames", StyleEncoder, lambda layer: layer(mel)),
    ]
    for case, original_class, call in cases:
        layers = {name: getattr(package, original_class.__name__)() for name, package in PACKAGES.items()}
        layers["PaddleSpeech"] = original_class()
        state = perturb_parameters(layers["current"], noise_std=0.02).state_dict()
        for layer in layers.values():
            layer.set_state_dict(state)
            layer.eval()
        milliseconds = time_candidates(
            {name: partial(run_with_seed, call, layer) for name, layer in layers.items()}
        )
        print_row(layer=case, **milliseconds, speedup=format_speedup(milliseconds, "PaddleSpeech"))
    vae = perturb_parameters(pp.ProsodyVAE())
    milliseconds = time_candidates({"current": partial(run_with_seed, lambda layer: layer(mel).mean, vae)})
    print_row(layer="VAE, 800 frames", **milliseconds)
