"""Train a small duration and pitch model on the three layers, and export it as a static graph.

The corpus is a directory with a wav file and a TextGrid for each utterance. Requires the extra `corpus`.

    python examples/train_and_export.py corpus exported --sample-rate 22050 --hop-length 256

The export takes `phone_ids` (B, T) with 0 on padding, and returns `durations` (B, T) in frames and `pitch_hz`
(B, L). `phones.json` in the output directory has the id of each phone. To run it, pass the input by keyword:

    paddle_predictor.ExportedModel("exported")(phone_ids=[[28, 6, 37, 42]])
"""

import argparse
import json
from pathlib import Path

import numpy as np

import paddle_predictor as pp
import paddle
from paddle.static import InputSpec

PADDING_ID = 0
HIDDEN_SIZE = 64
BATCH_SIZE = 8
# Pitch is predicted in octaves above this frequency, so that the targets are near 0.
REFERENCE_HZ = 200.0


class PhoneModel(paddle.nn.Layer):
    """Predicts the duration and pitch of each phone, and expands the pitch to frames."""

    def __init__(self, id_count: int, mean_log_duration: float) -> None:
        super().__init__()
        self.embedding = paddle.nn.Embedding(id_count, HIDDEN_SIZE)
        self.duration_predictor = pp.DurationPredictor(HIDDEN_SIZE, n_chans=HIDDEN_SIZE)
        self.pitch_predictor = pp.VariancePredictor(HIDDEN_SIZE, n_chans=HIDDEN_SIZE, dropout_rate=0.1)
        self.length_regulator = pp.LengthRegulator()
        self.duration_loss = pp.DurationPredictorLoss(reduction="none")
        # Training converges faster if both predictors start from a constant near the mean target.
        for predictor, mean in [(self.duration_predictor, mean_log_duration), (self.pitch_predictor, 0.0)]:
            predictor.linear.weight.set_value(paddle.zeros_like(predictor.linear.weight))
            predictor.linear.bias.set_value(paddle.full([1], mean))

    def compute_loss(
        self, phone_ids: paddle.Tensor, durations: paddle.Tensor, pitch_hz: paddle.Tensor
    ) -> paddle.Tensor:
        """Return the loss for targets of shape (B, T). `pitch_hz` is 0 on unvoiced phones and on padding."""
        hidden, padding = self.embedding(phone_ids), phone_ids == PADDING_ID
        duration_errors = self.duration_loss(self.duration_predictor(hidden, padding), durations)
        target_octaves = paddle.log2(pitch_hz.clip(min=1.0) / REFERENCE_HZ)
        pitch_errors = (self.pitch_predictor(hidden, padding).squeeze(-1) - target_octaves) ** 2
        is_voiced = (pitch_hz > 0).astype("float32")
        return (duration_errors + pitch_errors * is_voiced).sum() / (~padding).astype("float32").sum()

    def forward(self, phone_ids: paddle.Tensor) -> dict[str, paddle.Tensor]:
        """Return the duration of each phone (B, T) and the pitch of each frame (B, L)."""
        hidden, padding = self.embedding(phone_ids), phone_ids == PADDING_ID
        durations = self.duration_predictor.inference(hidden, padding)
        pitch_hz = REFERENCE_HZ * paddle.exp(self.pitch_predictor(hidden, padding) * float(np.log(2)))
        return {"durations": durations, "pitch_hz": self.length_regulator(pitch_hz, durations).squeeze(-1)}


def compute_phone_pitch(utterance: pp.Utterance) -> np.ndarray:
    """Return the mean pitch of each phone's voiced frames in Hz, or 0 if it has none."""
    segments = np.split(utterance.pitch_hz, utterance.frames.cumsum()[:-1])
    return np.float32([segment.sum() / max(np.count_nonzero(segment), 1) for segment in segments])


def pad_batch(rows: list[np.ndarray]) -> np.ndarray:
    """Stack one-dimensional arrays of different lengths, padded with zeros."""
    max_length = max(map(len, rows))
    return np.stack([np.pad(row, (0, max_length - len(row))) for row in rows])


def train_model(model: PhoneModel, samples: list[tuple[np.ndarray, ...]], step_count: int) -> None:
    """Train on random batches of `samples`, each of which has the arguments of `compute_loss`."""
    rng = np.random.default_rng(0)
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(5e-3, step_count)
    optimizer = paddle.optimizer.Adam(schedule, parameters=model.parameters())
    for step in range(1, step_count + 1):
        batch = [samples[index] for index in rng.integers(len(samples), size=BATCH_SIZE)]
        loss = model.compute_loss(*(paddle.to_tensor(pad_batch(list(rows))) for rows in zip(*batch)))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        if step == 1 or step % 100 == 0:
            print(f"step {step}: loss {float(loss):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="the directory of wav files and TextGrids")
    parser.add_argument("output_directory", type=Path, help="the directory of the exported model")
    parser.add_argument("--sample-rate", type=int, required=True, help="in Hz")
    parser.add_argument("--hop-length", type=int, required=True, help="the samples per frame")
    parser.add_argument("--steps", type=int, default=500, help="the number of training steps")
    parser.add_argument("--onnx", action="store_true", help="also write an ONNX file (extra `onnx`)")
    arguments = parser.parse_args()

    # (None, None) estimates the pitch range of each speaker.
    corpus = pp.read_corpus(
        arguments.corpus, arguments.sample_rate, arguments.hop_length, pitch_range_hz=(None, None)
    )
    if any(utterance.pitch_hz is None for utterance in corpus):
        parser.error(f"corpus must have audio to extract pitch from, but {arguments.corpus} has none")
    phones = sorted({phone for utterance in corpus for phone in utterance.phones})
    id_by_phone = {phone: phone_id for phone_id, phone in enumerate(phones, start=PADDING_ID + 1)}
    id_rows = [np.int64([id_by_phone[phone] for phone in utterance.phones]) for utterance in corpus]
    samples = [
        (ids, utterance.frames, compute_phone_pitch(utterance)) for ids, utterance in zip(id_rows, corpus)
    ]

    paddle.seed(0)
    log_durations = np.log1p(np.concatenate([utterance.frames for utterance in corpus]))
    model = PhoneModel(id_count=len(phones) + 1, mean_log_duration=float(log_durations.mean()))
    train_model(model, samples, arguments.steps)

    # The files are kept only if the graph matches the model on the sample inputs.
    pp.export_layer(
        model,
        arguments.output_directory,
        specs=[InputSpec([None, None], "int64", name="phone_ids")],
        samples=[{"phone_ids": pad_batch(id_rows[:batch_size])} for batch_size in (1, 3)],
        onnx=arguments.onnx,
    )
    (arguments.output_directory / "phones.json").write_text(json.dumps(id_by_phone), "utf-8")

    outputs = pp.ExportedModel(arguments.output_directory)(phone_ids=id_rows[0][None])
    print(f"{corpus[0].name}: predicted {outputs['durations'].sum()} frames, actual {corpus[0].frames.sum()}")


if __name__ == "__main__":
    main()
