"""Run several unmodified PaddleSpeech scripts in one process, because its import takes longer than they do.

The argument is JSON that maps each job's name to a list: a module under `t2s.exps` or a function of this
file, followed by its arguments. The last line of stdout has the fields of `recipe.JobResult` for each job.
"""

import importlib
import io
import json
import os
import runpy
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np

import paddle_predictor
from paddle_predictor.dropin.run.launch import OPTIONS_VARIABLE, RunOptions
import paddle

# Imported first, as by the command `paddlespeech tts`, so that `run` starts patching during this import.
from paddlespeech.cli.tts import TTSExecutor

models, recipe = map(importlib.import_module, ("models", "recipe"))


def call_executor(output_path, text=recipe.TEXTS["001"]):
    TTSExecutor()(text=text, output=output_path, **recipe.get_model_arguments())


def run_tts_command(stdin, *arguments):
    """Run `paddlespeech tts`, and exit with 1 if it reports a failure."""
    with mock.patch("sys.stdin", io.StringIO(stdin)):
        is_success = TTSExecutor().execute([*recipe.format_flags(recipe.get_model_arguments()), *arguments])
    if not is_success:
        sys.exit(1)


def save_training_step(output_path):
    """Save the outputs of a validation step, and the outputs and gradients of a training step."""
    model = models.make_fastspeech2()
    batch = models.make_training_batch([9])
    values = list(model(**batch)[:5])
    model.train()
    outputs = model(**batch)[:5]
    sum(value.square().mean() for value in outputs).backward()
    values += [*outputs, *(weight.grad for weight in model.parameters() if weight.grad is not None)]
    np.save(output_path, np.concatenate([value.numpy().ravel() for value in values]))


def infer_tacotron2():
    from paddlespeech.t2s.models.tacotron2 import Tacotron2

    sizes = dict.fromkeys(("embed_dim", "eunits", "dunits", "adim", "postnet_chans", "econv_chans"), 8)
    Tacotron2(models.PHONE_COUNT, models.MEL_COUNT, **sizes).inference(models.make_phone_ids(3))


def infer_without_model_files():
    models.make_fastspeech2().inference(models.make_phone_ids(3))


def infer_with_subclass(output_path):
    class CustomModel(models.FastSpeech2):
        def inference(self, phones, *other_arguments):
            return self._forward(phones[None], paddle.shape(phones), is_inference=True)[1][0]

    sys.argv[1:] = ["--am_stat=dump/train/speech_stats.npy"]
    model = CustomModel(len(recipe.PHONES), models.MEL_COUNT, **models.FASTSPEECH2)
    models.perturb_duration_predictor(model)
    np.save(output_path, model.inference(paddle.to_tensor([3, 3])).numpy())


def infer_with_control():
    model = models.make_fastspeech2()
    paddle_predictor.control(model, alpha=2)
    model.inference(models.make_phone_ids(3))


def make_frontend():
    from paddlespeech.t2s.frontend.zh_frontend import Frontend

    return Frontend(phone_vocab_path="dump/phone_id_map.txt")


def create_synthesizer():
    model = models.make_fastspeech2(len(recipe.PHONES))
    paddle_predictor.Synthesizer(make_frontend(), model, config="conf/default.yaml")


def infer_with_loaded_graph(graph_path):
    graph = paddle.jit.load(graph_path)
    graph.eval()
    graph(make_frontend().get_input_ids("你好")["phone_ids"][0])


def run_job(target, *arguments):
    """Return None, or the description of the error that ended the job."""
    paddle.seed(0)
    sys.argv[1:] = arguments
    try:
        if target in globals():
            globals()[target](*arguments)
        else:
            runpy.run_module(f"paddlespeech.t2s.exps.{target}", run_name="__main__")
    except SystemExit as error:
        return f"exit: {error}"
    except Exception:
        return traceback.format_exc()
    return None


def read_timestamps():
    path = OPTIONS_VARIABLE in os.environ and RunOptions.from_environment().timestamps
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()] if path else []


def main():
    results = {}
    for name, job in json.loads(sys.argv[1]).items():
        line_count = len(read_timestamps())
        with redirect_stdout(io.StringIO()) as stdout:
            error = run_job(*job)
        timestamps = read_timestamps()[line_count:]
        results[name] = {"error": error, "stdout": stdout.getvalue(), "timestamps": timestamps}
    print(f"\n{json.dumps(results)}")


main()
