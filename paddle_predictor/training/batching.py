"""Grouping of utterances by length, and padding of each group into a batch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import paddle

# The keyword arguments of `ProsodyModel` for one utterance, without the batch axis.
Sample = dict[str, np.ndarray]
# The same arguments for several utterances, padded and stacked, plus `x_masks`.
Batch = dict[str, paddle.Tensor]

INFERENCE_BATCH_TOKENS = 4000


def count_phones(samples: Sequence[Sample]) -> int:
    """Return the total number of phones in `samples`."""
    return sum(len(sample["phones"]) for sample in samples)


def group_by_length(
    samples: Sequence[Sample],
    max_tokens: int = INFERENCE_BATCH_TOKENS,
    rng: np.random.Generator | None = None,
) -> list[list[int]]:
    """Partition `samples` into batches of similar length, to minimize padding.

    Args:
        samples: The utterances to partition.
        max_tokens: The maximum number of phones in a batch, including padding. An utterance that is longer
            than this forms a batch of its own.
        rng: If provided, each length is jittered by up to 10% before sorting, so that the batches differ
            between calls.

    Returns:
        For each batch, the indices of its samples.
    """
    lengths = [len(sample["phones"]) for sample in samples]
    sort_keys = lengths if rng is None else rng.uniform(0.9, 1.1, len(lengths)) * lengths
    index_batches: list[list[int]] = []
    padded_length = 0
    for index in np.argsort(sort_keys, kind="stable").tolist():
        padded_length = max(padded_length, lengths[index])
        if index_batches and (len(index_batches[-1]) + 1) * padded_length <= max_tokens:
            index_batches[-1].append(index)
        else:
            index_batches.append([index])
            padded_length = lengths[index]
    return index_batches


def collate_samples(samples: Sequence[Sample]) -> Batch:
    """Zero-pad each array of `samples` along its first axis and stack the results.

    Args:
        samples: B utterances with the same keys.

    Returns:
        One tensor per key, plus `x_masks` of shape (B, T), which is true on padded phones.
    """
    lengths = np.array([len(sample["phones"]) for sample in samples])
    arrays = {"x_masks": np.arange(lengths.max()) >= lengths[:, None]}
    for name in samples[0]:
        arrays[name] = _pad_and_stack([sample[name] for sample in samples])
    return {name: paddle.to_tensor(array) for name, array in arrays.items()}


def _pad_and_stack(rows: list[np.ndarray]) -> np.ndarray:
    """Stack scalars unchanged, and sequences zero-padded as float32 or int64."""
    if rows[0].ndim == 0:
        return np.stack(rows)
    shape = len(rows), max(map(len, rows)), *rows[0].shape[1:]
    padded = np.zeros(shape, "float32" if rows[0].dtype.kind == "f" else "int64")
    for padded_row, row in zip(padded, rows):
        padded_row[: len(row)] = row
    return padded
