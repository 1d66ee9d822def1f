"""A fixture that builds small corpora on disk and reads them through the API or the CLI."""

from typing import NamedTuple

import pytest
import soundfile
from helpers import format_textgrid, make_waveform

import paddle_predictor as pp
from paddle_predictor.cli import main

SAMPLE_RATE = 16000
HOP_LENGTH = 160  # 10 ms, so an interval of 0.1 s has 10 frames.
FRAME_RATE_FLAGS = (f"--sample-rate={SAMPLE_RATE}", f"--hop-length={HOP_LENGTH}")
DEFAULT_SECONDS = 0.4
DEFAULT_TEXTGRID = format_textgrid(
    [(0, 0.1, ""), (0.1, 0.2, "m"), (0.2, 0.3, "a"), (0.3, DEFAULT_SECONDS, "")]
)


class CommandResult(NamedTuple):
    exit_status: int
    stderr_lines: list[str]


class CorpusBuilder:
    """Writes files under the corpus directory `root`. All `relative_path` arguments are relative to it."""

    def __init__(self, root, capsys):
        self.root = root
        self.output_path = root.parent / "durations.txt"
        self._capsys = capsys

    def write_file(self, relative_path, content=DEFAULT_TEXTGRID):
        """Write bytes, or text as UTF-8, and return the path."""
        path = self.root / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def write_audio(self, relative_path, samples):
        soundfile.write(self.write_file(relative_path, b""), samples, SAMPLE_RATE)

    def write_tone(self, relative_path, pitch_hz):
        """Write a sine wave as long as the default TextGrid, or noise if `pitch_hz` is 0."""
        self.write_audio(relative_path, make_waveform([(DEFAULT_SECONDS, pitch_hz)], SAMPLE_RATE))

    def read_corpus(self, relative_path="", **options):
        return pp.read_corpus(self.root / relative_path, SAMPLE_RATE, HOP_LENGTH, **options)

    def read_durations(self, relative_path="", **options):
        """Read a corpus of one utterance, and return it as `phone frames phone frames ...`."""
        (utterance,) = self.read_corpus(relative_path, **options)
        return " ".join(f"{phone} {frames}" for phone, frames in zip(utterance.phones, utterance.frames))

    def run_durations(self, *flags, relative_path="", frame_rate_flags=FRAME_RATE_FLAGS):
        """Run the `durations` command. Paths in the returned stderr lines are relative to `root`."""
        arguments = [str(self.root / relative_path), f"--output={self.output_path}"]
        exit_status = main(["durations", *arguments, *frame_rate_flags, *flags])
        stderr = self._capsys.readouterr().err
        return CommandResult(exit_status, stderr.replace(f"{self.root}/", "").splitlines())


@pytest.fixture
def corpus(tmp_path, capsys):
    return CorpusBuilder(tmp_path / "corpus", capsys)
