"""Audio loading, and pitch and energy extraction on the frames of PaddleSpeech's centred STFT.

A signal of N samples has `N // hop_length + 1` frames, and frame `i` is centred on sample `i * hop_length`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paddle_predictor._utils.extras import import_optional
from paddle_predictor.corpus.validation import InvalidFileError

if TYPE_CHECKING:
    from soundfile import SoundFile

SILENCE_PEAK_TO_PEAK = 1e-4  # This is -80 dB relative to full scale.
# The maximum difference between the durations of a recording and its alignment.
DURATION_TOLERANCE_SECONDS = 0.1
READ_BLOCK_SAMPLES = 2**20
# Features are computed in blocks to limit memory use. Each block is extended by context on both sides.
BLOCK_FRAMES = 4000
CONTEXT_FRAMES = 100
# Praat's default: a frame whose amplitude is below this fraction of the signal's peak is unvoiced.
PRAAT_SILENCE_THRESHOLD = 0.03
MIN_ENERGY = 1e-5


class AudioSegment(NamedTuple):
    """The part of an audio file that corresponds to an alignment.

    Attributes:
        path: The audio file.
        sample_rate: The file's sample rate, in Hz.
        offset: The index in the file of the segment's first sample.
        sample_count: The number of samples per channel, at the file's sample rate.
        alignment_start: The time of the first sample on the alignment's time axis, in seconds.
    """

    path: Path
    sample_rate: int
    offset: int
    sample_count: int
    alignment_start: float

    def get_resampled_length(self, sample_rate: int) -> int:
        """Return the number of samples after resampling to `sample_rate`, rounded up."""
        return (self.sample_count * sample_rate + self.sample_rate - 1) // self.sample_rate


def locate_segment(path: Path, start: float, end: float) -> AudioSegment:
    """Find the samples of an audio file that correspond to an alignment.

    Args:
        path: The audio file. Only its header is read.
        start: The alignment's start time, in seconds.
        end: The alignment's end time, in seconds.

    Returns:
        The entire file if its duration matches the alignment, or else the part from `start` to `end`.

    Raises:
        InvalidFileError: If the file is unreadable, or its duration is inconsistent with the alignment.
    """
    with _open_audio(path) as file:
        sample_rate = file.samplerate
        sample_count = file.frames
    audio_seconds = sample_count / sample_rate
    entire_file = AudioSegment(path, sample_rate, offset=0, sample_count=sample_count, alignment_start=0.0)
    end_error = abs(audio_seconds - end)
    duration_error = abs(audio_seconds - (end - start))
    # The alignment starts at or near 0 and ends with the audio, so both have the same time axis.
    if abs(start) <= DURATION_TOLERANCE_SECONDS and end_error <= min(
        duration_error, DURATION_TOLERANCE_SECONDS
    ):
        return entire_file
    # Praat preserves the times of a part that it extracts from a longer recording. The audio file is then
    # either that part or the original recording.
    if duration_error <= DURATION_TOLERANCE_SECONDS:
        return entire_file._replace(alignment_start=start)
    if 0 < start < audio_seconds and end <= audio_seconds + DURATION_TOLERANCE_SECONDS:
        offset = round(start * sample_rate)
        stop = min(round(end * sample_rate), sample_count)
        return AudioSegment(path, sample_rate, offset, sample_count=stop - offset, alignment_start=start)
    raise InvalidFileError(
        f"alignment and audio durations differ by more than {DURATION_TOLERANCE_SECONDS} s",
        f"alignment {end - start:.2f} s, {path.name} {audio_seconds:.2f} s",
    )


def read_audio(segment: AudioSegment, sample_rate: int) -> np.ndarray:
    """Decode a segment, average its channels and resample it.

    The file is processed in blocks, so peak memory use is close to the size of the result.

    Args:
        segment: The segment to read.
        sample_rate: The output sample rate, in Hz.

    Returns:
        Mono float32 samples of shape (N,).

    Raises:
        InvalidFileError: If the file is unreadable or truncated, or contains NaN or infinite samples.
    """
    samples = np.zeros(segment.get_resampled_length(sample_rate), "float32")
    resampler = import_optional("soxr", "corpus").ResampleStream(segment.sample_rate, sample_rate, 1)
    remaining_count = segment.sample_count
    write_index = 0
    with _open_audio(segment.path) as file:
        if segment.offset:
            file.seek(segment.offset)
        while remaining_count:
            block = file.read(min(remaining_count, READ_BLOCK_SAMPLES), dtype="float32", always_2d=True)
            block = block.mean(axis=1)
            if not np.isfinite(block).all():
                raise InvalidFileError("audio contains NaN or infinite samples", segment.path.name)
            if len(block):
                remaining_count -= len(block)
            elif remaining_count <= DURATION_TOLERANCE_SECONDS * segment.sample_rate:
                remaining_count = 0  # The header slightly overstates the length. The rest stays zero.
            else:
                missing_seconds = remaining_count / segment.sample_rate
                raise InvalidFileError(
                    "audio is truncated", f"{segment.path.name} is missing {missing_seconds:.2f} s"
                )
            if segment.sample_rate != sample_rate:
                block = resampler.resample_chunk(block, last=not remaining_count)
                block = block[: len(samples) - write_index]
            samples[write_index : write_index + len(block)] = block
            write_index += len(block)
    return samples


@contextmanager
def _open_audio(path: Path) -> Iterator[SoundFile]:
    """Open `path` for reading, and convert libsndfile's errors in the block to `InvalidFileError`."""
    soundfile = import_optional("soundfile", "corpus")
    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise InvalidFileError("cannot decode audio", f"{path.name}: {error.error_string}") from None


def is_silent(samples: np.ndarray) -> bool:
    """Return whether `samples` is empty or has a peak-to-peak amplitude below `SILENCE_PEAK_TO_PEAK`."""
    return not len(samples) or bool(np.ptp(samples) < SILENCE_PEAK_TO_PEAK)


def extract_pitch(
    samples: np.ndarray, sample_rate: int, hop_length: int, f0min: float, f0max: float
) -> np.ndarray:
    """Estimate the pitch of each frame with Praat's autocorrelation method.

    Args:
        samples: Mono samples of shape (N,).
        sample_rate: The sample rate of `samples`, in Hz.
        hop_length: The frame shift, in samples.
        f0min: The lower bound of the search range, in Hz.
        f0max: The upper bound of the search range, in Hz.

    Returns:
        The pitch in Hz, as float32 of shape (N // hop_length + 1,), with 0 for unvoiced frames.
    """
    parselmouth = import_optional("parselmouth", "corpus")
    hop_seconds = hop_length / sample_rate
    # Praat's window is three periods of `f0min` long, and Praat omits half a window at each end.
    padding = int(2 * sample_rate / f0min)
    peak_to_peak = np.ptp(samples) if len(samples) else 0

    def extract_block_pitch(block: np.ndarray) -> np.ndarray:
        frame_count = len(block) // hop_length + 1
        if is_silent(block):
            return np.zeros(frame_count, "float32")
        sound = parselmouth.Sound(np.pad(block, padding), sample_rate, start_time=-padding / sample_rate)
        # Praat's threshold is relative to the block. Rescale it to be relative to the entire signal.
        threshold = PRAAT_SILENCE_THRESHOLD * float(peak_to_peak / np.ptp(block))
        pitch = sound.to_pitch_ac(
            time_step=hop_seconds, pitch_floor=f0min, silence_threshold=threshold, pitch_ceiling=f0max
        )
        # `x1` is the time of Praat's first frame. Select the Praat frame nearest to each STFT frame.
        indices = np.arange(frame_count) - round(pitch.x1 / hop_seconds)
        return pitch.selected_array["frequency"].take(indices, mode="clip").astype("float32")

    return _extract_in_blocks(extract_block_pitch, samples, hop_length)


def extract_energy(samples: np.ndarray, hop_length: int) -> np.ndarray:
    """Compute the L2 norm of each STFT frame, with a Hann window of four hops as in PaddleSpeech's recipes.

    Args:
        samples: Mono samples of shape (N,).
        hop_length: The frame shift, in samples.

    Returns:
        The energy, as float32 of shape (N // hop_length + 1,).
    """
    window_length = 4 * hop_length
    n_fft = 1 << (window_length - 1).bit_length()  # The smallest power of two that contains the window.
    window = np.hanning(window_length + 1)[:-1]  # The periodic form of the window.

    def extract_block_energy(block: np.ndarray) -> np.ndarray:
        padded = np.pad(block, window_length // 2, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, window_length)[::hop_length]
        spectrum = np.fft.rfft(frames * window, n_fft)
        return np.maximum(np.linalg.norm(spectrum, axis=1), MIN_ENERGY).astype("float32")

    return _extract_in_blocks(extract_block_energy, samples, hop_length)


def _extract_in_blocks(
    extract: Callable[[np.ndarray], np.ndarray], samples: np.ndarray, hop_length: int
) -> np.ndarray:
    """Apply `extract`, which returns one value per frame, to overlapping blocks and join the results."""
    block_values = []
    for start_frame in range(0, len(samples) // hop_length + 1, BLOCK_FRAMES):
        left_context = min(start_frame, CONTEXT_FRAMES)
        start = (start_frame - left_context) * hop_length
        stop = (start_frame + BLOCK_FRAMES + CONTEXT_FRAMES) * hop_length
        block_values.append(extract(samples[start:stop])[left_context : left_context + BLOCK_FRAMES])
    return np.concatenate(block_values)


def interpolate_log_pitch(pitch_hz: np.ndarray) -> np.ndarray:
    """Interpolate pitch linearly in Hz over unvoiced frames, then take the natural logarithm.

    Args:
        pitch_hz: The pitch of shape (L,), with 0 for unvoiced frames. At least one frame must be voiced.

    Returns:
        The continuous log pitch, as float32 of shape (L,).
    """
    voiced_indices = np.flatnonzero(pitch_hz)
    interpolated_hz = np.interp(np.arange(len(pitch_hz)), voiced_indices, pitch_hz[voiced_indices])
    return np.log(interpolated_hz).astype("float32")
