"""The time that `Synthesizer` takes from text to mel, and its share beyond the frontend and the model."""

import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import TEMP_DIRECTORY, THREAD_COUNT, print_row
from synthesis_helpers import Frontends

import paddle_predictor as pp
import paddle

DIRECTORY = Path(TEMP_DIRECTORY.name)
TEXT = "门票25元，今天的天气很好，我们一起出去走走吧。"
ROUND_COUNT = 21


def time_once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_first_chunk(synthesizer):
    start = time.perf_counter()
    chunks = synthesizer.stream(TEXT)
    next(chunks)
    seconds = time.perf_counter() - start
    # paddle.inference is faster if a call has the shape of the previous one, so finish the text.
    list(chunks)
    return seconds


def benchmark_text_to_mel():
    """Compare `Synthesizer` with a plain loop over the frontend and a FastSpeech2 of the recipe's size."""
    # Both sides use this package's layers, so that their speed does not offset the overhead.
    pp.patch_paddlespeech()
    from whole_models import build_model

    frontends = Frontends(DIRECTORY)
    am_inference = build_model("FastSpeech2", len(frontends.phones))
    files = {"phones_dict": frontends.phones_dict, "pitch_stats": (5.3, 0.2)}
    controllable = pp.ControllableFastSpeech2(am_inference, 300, 24000, **files)
    controllable.export(DIRECTORY / "export", onnx=True, controls=["exact_frames", "pitch_shift"])

    dygraph = pp.Synthesizer(frontends.zh, am_inference, config={"fs": 24000, "n_shift": 300}, **files)
    run_dygraph = paddle.no_grad()(lambda phone_ids: am_inference(paddle.to_tensor(phone_ids)).numpy())
    print_runtime_row("dygraph", dygraph, frontends.zh, run_dygraph)
    for runtime in ("paddle.inference", "onnxruntime"):
        model = pp.ExportedModel(DIRECTORY / "export", onnx=runtime == "onnxruntime", threads=THREAD_COUNT)
        synthesizer = pp.Synthesizer(frontends.zh, model)
        print_runtime_row(runtime, synthesizer, frontends.zh, lambda ids, model=model: model(text=ids)["mel"])


def print_runtime_row(runtime, synthesizer, frontend, run_model):
    def run_plain_loop():
        calls = frontend.get_input_ids(TEXT, merge_sentences=False, to_tensor=False)["phone_ids"]
        return np.concatenate([run_model(phone_ids) for phone_ids in calls])

    frame_count = len(run_plain_loop())
    ssml = f'<speak><prosody pitch="+2st">{TEXT}</prosody></speak>'
    # Every request has the same number of frames, so that the decoder has the same work.
    requests = {
        "no control": partial(synthesizer.synthesize, TEXT),
        "SSML and pauses": partial(synthesizer.synthesize, ssml, pause={"；": 0.3}),
        "alpha": partial(synthesizer.synthesize, TEXT, alpha=1 + 1e-6),
        "total": partial(synthesizer.synthesize, TEXT, total_frames=frame_count),
    }
    assert all(len(request().mel) == frame_count for request in requests.values())
    calls = {"plain": run_plain_loop, **requests}
    rounds = [{name: time_once(call) for name, call in calls.items()} for _ in range(ROUND_COUNT)]
    milliseconds = {name: 1e3 * np.median([seconds[name] for seconds in rounds]) for name in calls}
    print_row(
        runtime=runtime,
        plain_loop=milliseconds["plain"],
        Synthesizer=milliseconds["no control"],
        first_chunk=1e3 * np.median([time_first_chunk(synthesizer) for _ in range(ROUND_COUNT)]),
        **{
            name: f"{np.median([seconds[name] / seconds['plain'] - 1 for seconds in rounds]):+.1%}"
            for name in requests
        },
    )


def benchmark_long_texts():
    """Print milliseconds per 1,000 characters, on a tiny model so that the pipeline's share is visible."""
    frontends = Frontends(DIRECTORY)
    sentences = {"zh": "门票25元，今天的天气很好。", "en": "Well, if you must go, take the 5th train! "}
    for language, sentence in sentences.items():
        synthesizer = frontends.make_synthesizer(language)
        element = f'<prosody pitch="high">{sentence}</prosody><break time="50ms"/>'
        synthesize = partial(synthesizer.synthesize, pause={"sp": 0.1}, alpha=1.1)
        pp.write_subtitles(synthesize(element).times, DIRECTORY / "warm_up.srt", overwrite=True)
        for character_count in (500, 5_000, 50_000):
            text = f"<speak>{element * (character_count // len(sentence))}</speak>"
            start = time.perf_counter()
            times = synthesize(text).times
            seconds = {
                "synthesize": time.perf_counter() - start,
                "stream until it returns": time_once(partial(synthesizer.stream, text, pause={"sp": 0.1})),
                "subtitles": time_once(
                    partial(pp.write_subtitles, times, DIRECTORY / "a.srt", overwrite=True)
                ),
            }
            cells = {name: 1e6 * value / character_count for name, value in seconds.items()}
            print_row(language=language, characters=f"{character_count:,}", **cells)
