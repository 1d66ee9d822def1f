"""PaddleSpeech's unmodified servers, on 127.0.0.1."""

import base64
import io
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, IncompleteRead
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import run_python

import paddle_predictor as pp

pytestmark = [pytest.mark.paddlespeech, pytest.mark.xdist_group("servers")]
RUN = ["-m", "paddle_predictor", "run"]
INVALID_SSML = '<speak><prosody duration="10ms">你好，再见</prosody></speak>'
WARM_UP_TEXTS = ["您好，欢迎使用语音合成服务。"] * 3


def make_ssml(seconds):
    words = '你好，<break time="0.5s"/>我们明天见，再见。'
    return f'<speak><prosody duration="{seconds}s">{words}</prosody></speak>'


def make_engine_config(engine_type):
    import recipe

    config = recipe.get_model_arguments("cnndecoder" if engine_type == "online" else "fastspeech2")
    if engine_type == "online":
        config.update(am="fastspeech2_cnndecoder_csmsc", am_block=72, am_pad=12, voc_block=36, voc_pad=14)
    return {**config, "tones_dict": None, "speaker_dict": None, "lang": "zh", "device": "cpu"}


@contextmanager
def start_server(directory, engine_type, timestamps_path):
    """Run an HTTP server under `run --timestamps`, and yield its port once it has warmed up."""
    import recipe

    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        port = unused_socket.getsockname()[1]
    engine_name = f"tts_{engine_type}"
    config = {"host": "127.0.0.1", "port": port, "protocol": "http", "engine_list": [engine_name]}
    config_path, log_path = directory / f"{port}.yaml", directory / f"{port}.log"
    config_path.write_text(yaml.safe_dump({**config, engine_name: make_engine_config(engine_type)}))
    command = [
        *(sys.executable, *RUN, f"--timestamps={timestamps_path}", "--"),
        *(Path(sys.executable).with_name("paddlespeech_server"), "start", "--config_file", config_path),
    ]
    environment = {**os.environ, **recipe.get_offline_environment(directory)}
    with (
        open(log_path, "w") as log,
        subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            while "Uvicorn running" not in log_path.read_text():
                assert process.poll() is None, log_path.read_text()[-3000:]
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def post_json(port, path, **body):
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    headers = {"Content-Type": "application/json"}
    connection.request("POST", f"/paddlespeech/{path}", json.dumps(body), headers)
    return connection.getresponse().read()


def compute_stream_seconds(chunks):
    """Return the duration of concatenated base64 chunks of 16-bit samples. Whole frames need no padding."""
    return len(base64.b64decode(chunks)) / 2 / 24000


def read_timestamps(path):
    return [pp.Times.from_json(line) for line in path.read_text("utf-8").splitlines()]


def assert_timestamps_match(path, seconds_by_text):
    """Assert one line for each warm-up text and each of these texts, and no other."""
    lines = read_timestamps(path)
    assert sorted(times.text for times in lines) == sorted([*WARM_UP_TEXTS, *seconds_by_text])
    for times in lines[len(WARM_UP_TEXTS) :]:
        assert "".join(word.label for word in times.written) == "你好我们明天见再见"
        assert times.phones[-1].end == pytest.approx(seconds_by_text[times.text], abs=1e-4)


def test_concurrent_streams_get_their_own_ssml_and_timestamps(recipe_directory, tmp_path):
    path = tmp_path / "times"
    with start_server(recipe_directory, "online", path) as port, ThreadPoolExecutor(3) as pool:
        # The warm-up abandons each text after its first chunk.
        assert [times.text for times in read_timestamps(path)] == WARM_UP_TEXTS
        second_run = run_python(*RUN, f"--timestamps={path}", "--", "true", check=False)
        assert second_run.returncode == 1 and "another run is writing" in second_run.stderr
        with suppress(IncompleteRead):
            assert not post_json(port, "tts/streaming", text=INVALID_SSML)
        streams = pool.map(
            lambda seconds: post_json(port, "tts/streaming", text=make_ssml(seconds)), [2, 3, 4]
        )
        assert list(map(compute_stream_seconds, streams)) == [2, 3, 4]
    assert_timestamps_match(path, {make_ssml(seconds): seconds for seconds in (2, 3, 4)})


def test_concurrent_requests_get_their_own_timestamps_scaled_by_their_speed(recipe_directory, tmp_path):
    import soundfile

    def request_seconds(ssml_seconds, speed):
        response = json.loads(post_json(port, "tts", text=make_ssml(ssml_seconds), speed=speed))
        return soundfile.info(io.BytesIO(base64.b64decode(response["result"]["audio"]))).duration

    with start_server(recipe_directory, "python", tmp_path / "times") as port, ThreadPoolExecutor(3) as pool:
        assert not json.loads(post_json(port, "tts", text=INVALID_SSML))["success"]
        durations = list(pool.map(request_seconds, [2, 3, 4], [1, 2, 0.8]))
    assert durations == pytest.approx([2, 1.5, 5], abs=1e-4)
    assert_timestamps_match(tmp_path / "times", dict(zip(map(make_ssml, [2, 3, 4]), durations)))


@pytest.mark.parametrize("engine_type", ["python", "online"])
def test_each_connection_handler_can_have_its_own_controller(in_recipe, engine_type):
    from yacs.config import CfgNode

    from paddlespeech.server.engine.engine_factory import EngineFactory

    engine = EngineFactory.get_engine("tts", engine_type)
    assert engine.init(CfgNode(make_engine_config(engine_type)))
    handler_class = sys.modules[type(engine).__module__].PaddleTTSConnectionHandler

    def handle_request(total_frames):
        handler = handler_class(engine)
        voice = pp.control(handler, total_frames=total_frames)
        result = handler.run("你好，再见。")
        seconds = result[2] if engine_type == "python" else compute_stream_seconds("".join(result))
        return seconds, voice.times.phones[-1].end

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_allclose(list(pool.map(handle_request, [80, 160] * 3)), [[1, 1], [2, 2]] * 3)
    with pp.control(engine, alpha=2), pytest.raises(ValueError, match="already active on this handler"):
        pp.control(handler_class(engine))


@pytest.mark.parametrize("engine_type", ["inference", "online-onnx"])
def test_control_on_an_engine_of_exported_graphs_raises(in_recipe, engine_type):
    from paddlespeech.server.engine.engine_factory import EngineFactory

    executor = sys.modules[type(EngineFactory.get_engine("tts", engine_type)).__module__].TTSServerExecutor()
    with pytest.raises(ValueError, match="already exported"):
        pp.control(executor, alpha=2)
