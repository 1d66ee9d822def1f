"""PaddleSpeech's models at their recipes' sizes, with and without `patch_paddlespeech`."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from adaptor import RECIPE_SETTINGS
from harness import create_sessions, format_speedup, print_row, time_candidates
from models import FastSpeech2, SpeedySpeech, ZScore, make_phone_ids, perturb_duration_predictor

import paddle_predictor as pp
import paddle
from paddlespeech.t2s.models.fastspeech2 import FastSpeech2Inference, StyleFastSpeech2Inference
from paddlespeech.t2s.models.speedyspeech import SpeedySpeechInference

FASTSPEECH2_SIZES = {
    "aheads": 2,
    "elayers": 4,
    "dlayers": 4,
    "positionwise_conv_kernel_size": 3,
    "postnet_chans": 256,
}
PHONE_IDS = make_phone_ids(100)


def build_model(name, phone_count=20):
    paddle.seed(0)
    model = perturb_duration_predictor(
        FastSpeech2(phone_count, 80, **FASTSPEECH2_SIZES, **RECIPE_SETTINGS)
        if name == "FastSpeech2"
        else SpeedySpeech(phone_count, tone_size=5)
    )
    duration_bias = model.duration_predictor.parameters()[-1]
    duration_bias.set_value(np.log([8]).astype("float32"))
    wrapper = FastSpeech2Inference if name == "FastSpeech2" else SpeedySpeechInference
    return wrapper(ZScore(paddle.zeros([80]), paddle.ones([80])), model)


def generate_calls():
    for name, feed in (
        ("FastSpeech2", {"text": PHONE_IDS}),
        ("SpeedySpeech", {"phones": PHONE_IDS, "tones": PHONE_IDS % 5}),
    ):
        (session,) = create_sessions(build_model(name), [([-1], "int64", key) for key in feed], onnx=False)
        arrays = {key: value.numpy() for key, value in feed.items()}
        yield f"{name}, exported", lambda session=session, arrays=arrays: session(arrays)[0]
        yield f"{name}, dygraph", paddle.no_grad()(partial(build_model(name), *feed.values()))


def benchmark_models():
    wrapped = build_model("FastSpeech2")
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, np.array([[5.3], [0.2]], "float32"))
        original = StyleFastSpeech2Inference(wrapped.normalizer, wrapped.acoustic_model, file.name, file.name)
        controllable = pp.ControllableFastSpeech2(wrapped.acoustic_model, 300, 24000, pitch_stats=file.name)
    run_original = paddle.no_grad()(lambda: original(PHONE_IDS, pitch_scale=2.0))
    compare_calls(
        "controllable FastSpeech2, against the style wrapper",
        lambda: controllable(PHONE_IDS, pitch_shift=12).mel,
        run_original,
    )
    benchmark_controls()
    # Models that were built before the patch keep their layers, although they use the patched masked_fill.
    unpatched_calls = dict(generate_calls())
    pp.patch_paddlespeech()
    for name, call in generate_calls():
        compare_calls(name, call, unpatched_calls[name])


def benchmark_controls():
    """Time all controls of `run` with timestamps. `total_frames` makes both models decode equal lengths."""
    uncontrolled, controlled = build_model("FastSpeech2"), build_model("FastSpeech2")
    run_uncontrolled = paddle.no_grad()(partial(uncontrolled, PHONE_IDS))
    with tempfile.TemporaryDirectory() as directory:
        phones_path = Path(directory, "phone_id_map.txt")
        phones_path.write_text("".join(f"p{index} {index}\n" for index in range(20)))
        model_files = {"config": {"fs": 24000, "n_shift": 300}, "phones_dict": phones_path}
        voice = pp.control(controlled, pitch_stats=(5.3, 0.2), energy_stats=(30, 10), **model_files)
        voice.set(
            alpha=1.2,
            pause={"p1": 0.3},
            pitch_shift=2,
            energy_scale=1.1,
            total_frames=len(run_uncontrolled()),
        )

    @paddle.no_grad()
    def run_controlled():
        mel = controlled(PHONE_IDS)
        assert round(voice.times.phones[-1].end * 80) == len(mel)
        return mel

    assert run_controlled().shape == run_uncontrolled().shape
    compare_calls(
        "FastSpeech2 with controls and timestamps, against none",
        run_controlled,
        run_uncontrolled,
        check=False,
    )


def compare_calls(name, current_call, original_call, check=True):
    milliseconds = time_candidates({"current": current_call, "PaddleSpeech": original_call}, check)
    print_row(
        **{"model, 100 phones": name}, **milliseconds, speedup=format_speedup(milliseconds, "PaddleSpeech")
    )
