"""Split model calls that are longer than the utterances that acoustic models are trained on."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace
from itertools import pairwise

import numpy as np

from paddle_predictor.text.segmentation import BoundaryLevel, Segmentation
from paddle_predictor.text.tokenized_text import TokenizedText

# 99% of LJSpeech's utterances are at most this long. A longer call is split at its sentence ends.
MAX_TRAINED_PHONES = 117
# A split inside a sentence is audible, so it is made only in a call that is longer than this. A FastSpeech 2
# trained on LJSpeech's texts was intact at 150 phones, and began to lose words at 175.
MAX_CALL_PHONES = 150

# The rank of a split between two `written` spans is its `BoundaryLevel`. These ranks are lower.
_BETWEEN_WORDS, _INSIDE_WORD = -1, -2


def split_long_calls(
    tokenized: TokenizedText, segmentation: Segmentation, blank_id: int | None = None
) -> TokenizedText:
    """Split every overlong model call, without changing its phones.

    Args:
        tokenized: A text that has a document.
        segmentation: The segmentation of that document.
        blank_id: The id of the blank that starts each call, if the frontend adds blanks. Blanks do not count
            toward the limits, and each new call starts with one.

    Returns:
        A text in which no call has more than `MAX_CALL_PHONES` phones.
    """
    if max(np.diff(tokenized.call_bounds), default=0) <= MAX_TRAINED_PHONES:
        return tokenized
    ranks = _rank_split_positions(tokenized, segmentation)
    splits: list[int] = []
    for start, stop in pairwise(tokenized.call_bounds):
        if stop - start > MAX_TRAINED_PHONES:
            phone_indices = start + np.flatnonzero(tokenized.phone_ids[start:stop] != blank_id)
            splits += phone_indices[_choose_splits(ranks[phone_indices])].tolist()
    call_bounds = sorted([*tokenized.call_bounds, *splits])
    if blank_id is None or tokenized.char_spans is None:
        return replace(tokenized, call_bounds=call_bounds)
    return replace(
        tokenized,
        phone_ids=np.insert(tokenized.phone_ids, splits, blank_id),
        call_bounds=[bound + bisect_left(splits, bound) for bound in call_bounds],
        word_indices=np.insert(tokenized.word_indices, splits, -1),
        written_indices=np.insert(tokenized.written_indices, splits, -1),
        char_spans=np.insert(tokenized.char_spans, splits, 0, axis=0),
    )


def _rank_split_positions(tokenized: TokenizedText, segmentation: Segmentation) -> np.ndarray:
    """Return how suitable each token is as the first of a call, shape (N,). Higher is better."""
    ranks = np.full(len(tokenized.phone_ids), _INSIDE_WORD)
    speech_indices = np.flatnonzero(tokenized.word_indices >= 0)
    ranks[speech_indices[1:][np.diff(tokenized.word_indices[speech_indices]) > 0]] = _BETWEEN_WORDS
    source_starts = tokenized.document.source_starts if tokenized.document else []
    ranks[speech_indices[1:][np.diff(tokenized.written_indices[speech_indices]) > 0]] = [
        segmentation.get_boundary_level(bisect_left(source_starts, end), bisect_left(source_starts, start))
        for (_, end), (start, _) in pairwise(tokenized.written_spans)
    ]
    return ranks


def _choose_splits(ranks: np.ndarray) -> list[int]:
    """Return the indices in `ranks`, which has one item for each phone of a call, at which to split."""
    if len(ranks) <= MAX_TRAINED_PHONES:
        return []
    # Index 0 is excluded because a call already starts there.
    sentence_starts = (np.flatnonzero(ranks[1:] >= BoundaryLevel.SENTENCE) + 1).tolist()
    splits = []
    for start, stop in pairwise([0, *sentence_starts, len(ranks)]):
        splits.append(start)
        while stop - start > MAX_CALL_PHONES:
            # Take the best rank that leaves no short fragment; among equals, aim at parts of equal length.
            min_length = MAX_TRAINED_PHONES // 6
            candidates = np.arange(start + min_length, min(start + MAX_TRAINED_PHONES, stop - min_length) + 1)
            candidates = candidates[ranks[candidates] == ranks[candidates].max()]
            part_count = -((start - stop) // MAX_TRAINED_PHONES)
            start = int(candidates[np.abs(candidates - start - (stop - start) / part_count).argmin()])
            splits.append(start)
    return splits[1:]
