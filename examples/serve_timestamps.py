"""Serve an exported FastSpeech2 over HTTP, with the start and end time of each word.

Requires PaddleSpeech, for the frontend and the vocoder. Export the model, start the server and POST plain
text or SSML to it as the request body, in UTF-8:

    paddle-predictor export-fastspeech2 exported --controls exact_frames,pitch_shift,energy_scale \\
        --config conf/default.yaml --checkpoint snapshot.pdz --phones-dict dump/phone_id_map.txt \\
        --speech-stats dump/train/speech_stats.npy
    python examples/serve_timestamps.py exported --lang zh --phones_dict dump/phone_id_map.txt \\
        --voc hifigan_csmsc --voc_config hifigan/default.yaml --voc_ckpt hifigan/snapshot.pdz \\
        --voc_stat hifigan/feats_stats.npy
    curl --data-binary '你好世界' http://127.0.0.1:8000

The response is a JSON object. `audio` is a wav file in Base64. Each item of `words` has a `label`, its
`start` and `end` in seconds, and its `offset` in the text. `marks` has the time of each SSML `<mark>`. An
invalid request gets status 400 and the key `error`. The server accepts local connections only, and handles
one request at a time.
"""

import argparse
import base64
import io
import json
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import soundfile
import yaml
from yacs.config import CfgNode

import paddle_predictor as pp
from paddlespeech.t2s.exps.syn_utils import get_frontend, get_voc_inference

MAX_BODY_BYTES = 10_000


class SynthesisHandler(BaseHTTPRequestHandler):
    """Responds to a POST request with the audio and the word timestamps of its UTF-8 body."""

    timeout = 10  # seconds; an idle connection would otherwise block the server

    def __init__(self, *arguments: Any, synthesizer: pp.Synthesizer, spk_id: int | None) -> None:
        self.synthesizer, self.spk_id = synthesizer, spk_id
        super().__init__(*arguments)

    def do_POST(self) -> None:
        try:
            result = self.synthesizer.synthesize(self.read_text(), spk_id=self.spk_id)
        except ValueError as error:
            self.send_json(HTTPStatus.BAD_REQUEST, {"error": str(error)})
            return
        wav_file = io.BytesIO()
        soundfile.write(wav_file, result.waveform, self.synthesizer.sample_rate, format="WAV")
        audio = base64.b64encode(wav_file.getvalue()).decode()
        words = [span._asdict() for span in result.times.written]
        marks = [mark._asdict() for mark in result.times.marks]
        self.send_json(HTTPStatus.OK, {"words": words, "marks": marks, "audio": audio})

    def read_text(self) -> str:
        byte_count = int(self.headers.get("Content-Length", 0))
        if not 0 < byte_count <= MAX_BODY_BYTES:
            raise ValueError(f"Content-Length must be from 1 to {MAX_BODY_BYTES}, got {byte_count}")
        return self.rfile.read(byte_count).decode("utf-8")

    def send_json(self, status: HTTPStatus, content: dict[str, Any]) -> None:
        body = json.dumps(content, ensure_ascii=False).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def create_server(argv: list[str] | None = None) -> HTTPServer:
    """Load the models that the command-line arguments `argv` name, and bind a server to 127.0.0.1."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("export_directory", type=Path, help="the output of export-fastspeech2")
    parser.add_argument("--lang", choices=["zh", "en", "mix", "canton"], required=True)
    for name in ("phones_dict", "voc", "voc_config", "voc_ckpt", "voc_stat"):
        parser.add_argument(f"--{name}", required=True, help="as in PaddleSpeech's synthesize_e2e.py")
    parser.add_argument("--spk_id", type=int, help="the speaker of a multi-speaker model")
    parser.add_argument("--onnx", action="store_true", help="run the ONNX file, from an export with --onnx")
    parser.add_argument("--port", type=int, default=8000, help="0 selects a free port")
    arguments = parser.parse_args(argv)

    vocoder_config = CfgNode(yaml.safe_load(Path(arguments.voc_config).read_text("utf-8")))
    synthesizer = pp.Synthesizer(
        get_frontend(arguments.lang, arguments.phones_dict),
        pp.ExportedModel(arguments.export_directory, onnx=arguments.onnx),
        vocoder=get_voc_inference(arguments.voc, vocoder_config, arguments.voc_ckpt, arguments.voc_stat),
    )
    handler = partial(SynthesisHandler, synthesizer=synthesizer, spk_id=arguments.spk_id)
    return HTTPServer(("127.0.0.1", arguments.port), handler)


if __name__ == "__main__":
    with create_server() as server:
        print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
