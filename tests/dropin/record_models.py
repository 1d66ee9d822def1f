"""Run every PaddleSpeech model from fixed seeds, and pickle the results to the path in the first argument.

`test_model_parity.py` runs this with and without the replaced layers.
"""

import pickle
import random
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import models
import numpy as np
from models import MEL_COUNT, PHONE_COUNT, make_phone_ids, make_training_batch

import paddle
from paddlespeech.t2s.models.ernie_sat.ernie_sat import ErnieSAT
from paddlespeech.t2s.models.fastspeech2 import StyleFastSpeech2Inference
from paddlespeech.t2s.models.tacotron2 import Tacotron2
from paddlespeech.t2s.models.transformer_tts import TransformerTTS

OUTPUT_PATH = Path(sys.argv[1])


class ModelCase(NamedTuple):
    build: Callable
    infer: Callable  # takes the model and phone ids
    forward: Callable  # takes the model and a training batch


def forward_jets(model, batch):
    names = ("text", "text_lengths", "speech", "speech_lengths", "durations", "text_lengths")
    return model.generator(*(batch[name] for name in names), batch["pitch"], batch["energy"])


def forward_vits(model, batch):
    features = batch["speech"].transpose([0, 2, 1])
    return model.generator(batch["text"], batch["text_lengths"], features, batch["speech_lengths"])[:2]


def make_musical_score(ids):
    return {"note": ids, "note_dur": ids.astype("float32") / 20, "is_slur": ids % 2}


def forward_diffsinger(model, batch):
    contour = batch["speech"][:, :, :1]
    return model(**{**batch, "pitch": contour, "energy": contour}, **make_musical_score(batch["text"]))[:4]


CASES = {
    "fastspeech2": ModelCase(
        models.make_fastspeech2,
        lambda model, ids: model.inference(ids, alpha=1.27),
        lambda model, batch: model(**batch)[:5],
    ),
    "multi-speaker fastspeech2": ModelCase(
        lambda: models.make_fastspeech2(spk_num=3, spk_embed_dim=4, spk_embed_integration_type="concat"),
        lambda model, ids: model.inference(ids, spk_id=paddle.to_tensor([2])),
        lambda model, batch: model(**batch, spk_id=batch["text_lengths"] % 2 + 1)[:5],
    ),
    "speedyspeech": ModelCase(
        models.make_speedyspeech,
        lambda model, ids: model.inference(ids, ids % 5),
        lambda model, batch: model(batch["text"], batch["text"] % 5, batch["durations"]),
    ),
    "jets": ModelCase(models.make_jets, lambda model, ids: model.inference(ids), forward_jets),
    "vits": ModelCase(models.make_vits, lambda model, ids: model.inference(ids), forward_vits),
    "diffsinger": ModelCase(
        models.make_diffsinger,
        lambda model, ids: model.inference(ids, **make_musical_score(ids)),
        forward_diffsinger,
    ),
}


def list_tensors(result):
    if isinstance(result, dict):
        result = list(result.values())
    values = result if isinstance(result, (tuple, list)) else [result]
    return [value for value in values if value is not None]


def compute_loss(result):
    return sum(value.square().mean() for value in list_tensors(result) if not value.stop_gradient)


def compute_outputs_and_gradients(model, forward, lengths):
    result = forward(model, make_training_batch(lengths))
    model.clear_gradients()
    compute_loss(result).backward()
    gradients = [
        parameter.grad.flatten()
        for name, parameter in model.named_parameters()
        if parameter.grad is not None and "predictor" in name
    ]
    return [*list_tensors(result), paddle.concat(gradients)]


def measure_optimizer_step(model, forward):
    """Return the largest change that one Adam step makes to a parameter of the duration predictor."""
    model.train()
    parameters = [
        parameter
        for name, parameter in model.named_parameters()
        if "duration_predictor" in name and parameter.trainable
    ]
    before = paddle.concat([parameter.flatten() for parameter in parameters])
    compute_loss(forward(model, make_training_batch([40, 9]))).backward()
    paddle.optimizer.Adam(parameters=model.parameters()).step()
    return (paddle.concat([parameter.flatten() for parameter in parameters]) - before).abs().max()


def infer_with_style_wrapper(**scales):
    stats_path = str(OUTPUT_PATH.with_suffix(".npy"))
    np.save(stats_path, np.array([[5.0], [0.3]], "float32"))
    wrapper = StyleFastSpeech2Inference(
        models.make_normalizer(), models.make_fastspeech2(), stats_path, stats_path
    )
    return wrapper(make_phone_ids(12), **scales)


def forward_autoregressive(model_class, **config):
    sizes = {"embed_dim": 8, "eunits": 8, "dunits": 8, "adim": 8, "postnet_chans": 8}
    model = model_class(PHONE_COUNT, MEL_COUNT, elayers=1, dlayers=1, **sizes, **config)
    model.eval()
    batch = make_training_batch([9, 5])
    return model(batch["text"], batch["text_lengths"], batch["speech"], batch["speech_lengths"])[:3]


def forward_ernie_sat():
    sizes = {"attention_dim": 16, "linear_units": 16, "num_blocks": 1}
    sizes = {f"{prefix}_{key}": value for prefix in ("enc", "dec") for key, value in sizes.items()}
    model = ErnieSAT(PHONE_COUNT, MEL_COUNT, postnet_layers=2, postnet_chans=8, **sizes)
    model.eval()
    batch = make_training_batch([9, 5])
    frames, ids = batch["speech"][:, :, 0], batch["text"]
    masks = (frames > -2).unsqueeze(1), (ids > 0).unsqueeze(1)
    return model(batch["speech"], ids, frames > 0, *masks, (frames > 1).astype("int64"), ids % 3)[:2]


results = {}


def record_result(key, function, *args, **kwargs):
    """Store the arrays that `function` returns, or its traceback."""
    paddle.seed(7)
    np.random.seed(7)
    try:
        results[key] = [value.numpy() for value in list_tensors(function(*args, **kwargs))]
    except Exception:
        results[key] = traceback.format_exc()


for name, case in CASES.items():
    paddle.seed(3)
    np.random.seed(3)
    random.seed(3)
    model = case.build()
    results[name, "parameter names"] = [
        (key, parameter.name) for key, parameter in model.named_parameters() if "." in parameter.name
    ]
    record_result((name, "weights"), model.state_dict)
    for length in (7, 80):
        record_result((name, f"inference {length}"), case.infer, model, make_phone_ids(length))
    for batch_name, lengths in (("unpadded", [80]), ("padded", [60, 11, 30])):
        record_result((name, batch_name), compute_outputs_and_gradients, model, case.forward, lengths)
    record_result((name, "step"), measure_optimizer_step, model, case.forward)
    results[name, "packages"] = {type(layer).__module__.split(".")[0] for layer in model.sublayers()}

for scale_name, scales in {
    "numpy scale": {"durations_scale": np.float32(1.5), "pitch_scale": 1.2},
    "tensor scale": {"durations_scale": paddle.to_tensor(1.5), "energy_scale": 0.8},
    "no scale": {},
}.items():
    record_result(("style", scale_name), infer_with_style_wrapper, **scales)
record_result(("tacotron2", "forward"), forward_autoregressive, Tacotron2, econv_chans=8, prenet_units=8)
record_result(("transformer_tts", "forward"), forward_autoregressive, TransformerTTS, eprenet_conv_chans=8)
record_result(("ernie_sat", "forward"), forward_ernie_sat)
OUTPUT_PATH.write_bytes(pickle.dumps(results))
