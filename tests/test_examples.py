"""The scripts in `examples/`, run in this process on generated inputs."""

import base64
import http.client
import io
import json
import runpy
import shlex
import sys
import threading

import numpy as np
import pytest
from helpers import ROOT, format_textgrid, make_waveform

import paddle_predictor as pp
from paddle_predictor.cli import main

SAMPLE_RATE, HOP_LENGTH = 16000, 160
# The frames and the pitch in Hz that each phone has in every utterance of the generated corpus.
TARGETS_BY_PHONE = {"a": (8, 150), "i": (14, 200), "u": (22, 250)}

# The files of the fixture `in_recipe`.
AM_FLAGS = shlex.split(
    "--am fastspeech2_csmsc --am_config conf/default.yaml --am_stat dump/train/speech_stats.npy "
    "--am_ckpt exp/default/checkpoints/snapshot_iter_153.pdz"
)
FRONTEND_AND_VOCODER_FLAGS = shlex.split(
    "--lang zh --phones_dict dump/phone_id_map.txt --voc hifigan_csmsc --voc_config conf/hifigan.yaml "
    "--voc_ckpt exp/hifigan.pdz --voc_stat dump/train/speech_stats.npy"
)
EXPORT_FLAGS = shlex.split(
    "--controls exact_frames,pitch_shift --config conf/default.yaml "
    "--checkpoint exp/default/checkpoints/snapshot_iter_153.pdz --phones-dict dump/phone_id_map.txt "
    "--speech-stats dump/train/speech_stats.npy"
)


@pytest.fixture
def run_example(monkeypatch):
    """Return a function that runs an example as `__main__` with command-line arguments."""

    def run(file_name, *arguments):
        monkeypatch.setattr(sys, "argv", [file_name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / file_name), run_name="__main__")

    return run


def write_corpus(directory):
    """Write 16 utterances, each a random sequence of the phones in `TARGETS_BY_PHONE`."""
    import soundfile

    directory.mkdir()
    rng = np.random.default_rng(0)
    for index in range(16):
        phones = rng.choice(list(TARGETS_BY_PHONE), size=10 + index)
        frames, pitch_hz = np.array([TARGETS_BY_PHONE[phone] for phone in phones]).T
        seconds = frames * HOP_LENGTH / SAMPLE_RATE
        boundaries = np.r_[0, seconds.cumsum()].round(3)
        intervals = list(zip(boundaries, boundaries[1:], phones))
        (directory / f"{index}.TextGrid").write_text(format_textgrid(intervals))
        waveform = make_waveform(list(zip(seconds, pitch_hz)), SAMPLE_RATE)
        soundfile.write(directory / f"{index}.wav", waveform, SAMPLE_RATE)


def post_text(port, body, headers=None):
    """Return the status and the JSON content of the response to a POST request."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("POST", "/", body, headers or {})
        response = connection.getresponse()
        return response.status, json.load(response)
    finally:
        connection.close()


def test_trained_export_predicts_the_durations_and_pitch_of_the_corpus(run_example, tmp_path):
    corpus_directory, export_directory = tmp_path / "corpus", tmp_path / "exported"
    write_corpus(corpus_directory)
    flags = [f"--sample-rate={SAMPLE_RATE}", f"--hop-length={HOP_LENGTH}", "--steps=200"]
    run_example("train_and_export.py", corpus_directory, export_directory, *flags)

    phones = "uiaauiuia"
    id_by_phone = json.loads((export_directory / "phones.json").read_text())
    outputs = pp.ExportedModel(export_directory)(phone_ids=[[id_by_phone[phone] for phone in phones]])
    with pytest.raises(ValueError, match=r"phone_ids must have shape .* got \(2,\)"):
        pp.ExportedModel(export_directory)(phone_ids=[1, 2])
    (durations,), (pitch_hz,) = outputs["durations"], outputs["pitch_hz"]
    expected_frames, expected_hz = np.array([TARGETS_BY_PHONE[phone] for phone in phones]).T
    np.testing.assert_allclose(durations, expected_frames, atol=1)
    np.testing.assert_allclose(pitch_hz, expected_hz.repeat(durations), atol=10)


@pytest.mark.paddlespeech
def test_chapter_subtitles_have_every_paragraph_and_end_with_the_audio(run_example, in_recipe, tmp_path):
    import pysubs2
    import soundfile

    # Final punctuation would add a pause after the last cue.
    paragraphs = ["今天天气很好，我们一起出去走走吧。", "欢迎使用语音合成，我们明天再见"]
    text_file, audio_file, subtitle_file = (
        tmp_path / f"chapter.{suffix}" for suffix in ("txt", "wav", "srt")
    )
    text_file.write_text("\n\n".join(paragraphs) + "\n", "utf-8")
    flags = ["--alpha=2", "--paragraph_pause=1.5", *AM_FLAGS, *FRONTEND_AND_VOCODER_FLAGS]
    run_example("synthesize_chapter.py", text_file, audio_file, subtitle_file, *flags)

    first_cue, second_cue = pysubs2.load(str(subtitle_file))
    assert [first_cue.text, second_cue.text] == paragraphs
    assert second_cue.start - first_cue.end == pytest.approx(1500, abs=1)
    assert second_cue.end == pytest.approx(1000 * soundfile.info(audio_file).duration, abs=1)


@pytest.mark.paddlespeech
def test_chapter_example_rejects_incomplete_model_files(run_example, in_recipe, capsys):
    flags = [*AM_FLAGS[:-2], *FRONTEND_AND_VOCODER_FLAGS]
    with pytest.raises(SystemExit):
        run_example("synthesize_chapter.py", "absent.txt", "chapter.wav", "chapter.srt", *flags)
    assert "specify all or none of --am_config, --am_ckpt" in capsys.readouterr().err


@pytest.mark.paddlespeech
def test_server_returns_word_timestamps_and_rejects_invalid_requests(in_recipe, tmp_path):
    import soundfile

    assert main(["export-fastspeech2", str(tmp_path), *EXPORT_FLAGS]) == 0
    create_server = runpy.run_path(str(ROOT / "examples/serve_timestamps.py"))["create_server"]
    text = '<speak>你好<break time="500ms"/><prosody rate="80%" pitch="+2st">世界</prosody></speak>'
    with create_server([str(tmp_path), "--port=0", *FRONTEND_AND_VOCODER_FLAGS]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            invalid_responses = [
                post_text(server.server_port, b"<speak><unknown/></speak>"),
                post_text(server.server_port, b"\xff"),
                post_text(server.server_port, b"", {"Content-Length": "10001"}),
            ]
            status, content = post_text(server.server_port, text.encode())
        finally:
            server.shutdown()

    assert status == 200
    first_word, second_word = content["words"]
    for word, label in zip(content["words"], ["你好", "世界"]):
        assert (word["label"], word["offset"]) == (label, text.index(label))
    assert second_word["start"] - first_word["end"] == pytest.approx(0.5)
    audio = soundfile.info(io.BytesIO(base64.b64decode(content["audio"])))
    assert second_word["end"] == pytest.approx(audio.duration)
    for (status, content), cause in zip(invalid_responses, ["unknown", "utf-8", "Content-Length"]):
        assert status == 400 and cause in content["error"]
