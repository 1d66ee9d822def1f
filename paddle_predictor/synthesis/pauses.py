"""Converts pauses (by phone, by punctuation, by paragraph or from `<break>`) to tokens of fixed duration."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paddle_predictor._utils.arrays import Array, get_namespace, to_tensor
from paddle_predictor._utils.expansion import gather_per_row
from paddle_predictor.config.pauses import convert_pauses_to_frames
from paddle_predictor.text.pause_sites import PauseSite, find_pause_sites, find_token_internal_pauses
from paddle_predictor.text.tokenized_text import (
    BLANK_PHONE,
    PAUSE_PHONE_PATTERN,
    TokenizedText,
    is_punctuation,
)
import paddle

if TYPE_CHECKING:
    from paddle_predictor.synthesis.metadata import ModelMetadata

PARAGRAPH = "paragraph"  # the key of `pause` for the pause between paragraphs
LEFT_CONTEXT_PHONES = 12

# The values of `source_indices` for tokens that are not in the `TokenizedText`.
INSERTED_PAUSE = -1
CONTEXT_TOKEN = -2


class TokenSequence(NamedTuple):
    """The M tokens of a text, including the inserted ones.

    Attributes:
        phone_ids: The phone id of each token, (M,).
        tone_ids: The tone id of each token, or 0 if the frontend returns no tones, (M,).
        fixed_frames: The duration of each token that a pause determines, and -1 for the others, (M,).
        source_indices: The index in the `TokenizedText`, or `INSERTED_PAUSE` or `CONTEXT_TOKEN`, (M,).
        char_spans: The range of the source that an SSML element must contain to apply to the token, (M, 2).
        call_indices: The index of each token's model call, (M,).
    """

    phone_ids: np.ndarray
    tone_ids: np.ndarray
    fixed_frames: np.ndarray
    source_indices: np.ndarray
    char_spans: np.ndarray
    call_indices: np.ndarray

    def insert(self, indices: Sequence[int], tokens: TokenSequence) -> TokenSequence:
        """Return a copy with each of `tokens` inserted before the token at the same position of `indices`."""
        return TokenSequence(*(np.insert(old, indices, new, axis=0) for old, new in zip(self, tokens)))

    def compute_call_bounds(self, call_count: int) -> np.ndarray:
        """Return the index of the first token of each model call, followed by M."""
        return np.searchsorted(self.call_indices, np.arange(call_count + 1))


class _Pause(NamedTuple):
    """A pause of `frames` that is requested at `offset` in the source."""

    offset: int
    frames: int


def resolve_pause_frames(pause: Mapping[str, float] | None, metadata: ModelMetadata) -> dict[str, int]:
    """Validate the `pause` argument and convert its values from seconds to frames.

    Args:
        pause: The seconds for each phone, each punctuation character or "paragraph"; or None.
        metadata: The model's phones and frame rate. It is not read if there are no pauses.

    Returns:
        The frames for each key of `pause`.

    Raises:
        TypeError: If `pause` is not a mapping to numbers.
        ValueError: If a key is unknown or a value is out of range.
    """
    if pause is None or pause == {}:
        return {}
    pause_frames = convert_pauses_to_frames(pause, metadata.sample_rate, metadata.hop_length)
    for key in pause_frames:
        if key != PARAGRAPH and key not in metadata.phones and not is_punctuation(key):
            (nearest,) = difflib.get_close_matches(str(key).lower(), [*metadata.phones, PARAGRAPH], 1, 0)
            raise ValueError(
                f"pause key {key!r} is not a punctuation character, a phone in phones_dict or "
                f"{PARAGRAPH!r}; the nearest is {nearest!r}, and typical keys are 'sp' and ','"
            )
    return pause_frames


def compute_phone_pause_frames(
    phone_ids: Array, pause_frames: Mapping[str, int], metadata: ModelMetadata
) -> Array:
    """Look up the fixed duration of each token by its phone. This also works in a static graph.

    Args:
        phone_ids: An int64 array or tensor, (T,).
        pause_frames: The result of `resolve_pause_frames`. Keys that are not phones are ignored.
        metadata: The model's type and phones.

    Returns:
        The value of `exact_frames`, (T,), which is -1 for a token without a pause.
    """
    xp = get_namespace(phone_ids)

    def gather_by_phone(values: Sequence[int]) -> Array:
        table = np.array([values], "int64")
        return gather_per_row(table if xp is np else to_tensor(table, phone_ids), phone_ids[None])[0]

    fixed_frames = gather_by_phone([pause_frames.get(phone, -1) for phone in metadata.phones])
    if metadata.model_type != "VITS":
        return fixed_frames
    # The blanks next to a pause are silent too, and would lengthen it.
    is_pause = gather_by_phone(
        [phone in pause_frames and bool(PAUSE_PHONE_PATTERN.fullmatch(phone)) for phone in metadata.phones]
    )
    concatenate = np.concatenate if xp is np else paddle.concat
    zero = xp.zeros_like(is_pause[:1])
    adjacent_pause_count = concatenate([zero, is_pause])[:-1] + concatenate([is_pause, zero])[1:]
    is_blank = gather_by_phone([phone == BLANK_PHONE for phone in metadata.phones])
    return xp.where(adjacent_pause_count * is_blank > 0, xp.zeros_like(fixed_frames), fixed_frames)


def check_punctuation_is_phone(
    pause_frames: Mapping[str, int], phone_ids: Iterable[int], metadata: ModelMetadata
) -> None:
    """Check that the pauses can be applied to `phone_ids` that are not aligned to a text.

    Raises:
        ValueError: If there is a paragraph pause, or a punctuation pause while no phone is punctuation.
    """
    keys = [key for key in pause_frames if is_punctuation(key)]
    if keys and any(is_punctuation(metadata.phones[phone_id]) for phone_id in phone_ids):
        keys = []
    if PARAGRAPH in pause_frames:
        keys.append(PARAGRAPH)
    if keys:
        raise ValueError(
            f"pause key {keys[0]!r} needs a text from the Chinese, English or mixed frontend, "
            "because phone ids alone contain no punctuation or paragraphs"
        )


def insert_pauses(
    tokenized: TokenizedText,
    pause_frames: Mapping[str, int],
    break_frames: Mapping[int, int],
    metadata: ModelMetadata,
) -> TokenSequence:
    """Fix the duration of each requested pause, and insert a pause token where the frontend has none.

    Args:
        tokenized: The text.
        pause_frames: The result of `resolve_pause_frames`.
        break_frames: The frames of each `<break>`, by its offset in the source.
        metadata: The model's type and phones.

    Returns:
        The tokens to synthesize.

    Raises:
        ValueError: If a pause or a break cannot be applied to this text.
    """
    token_count = len(tokenized.phone_ids)
    tokens = TokenSequence(
        phone_ids=tokenized.phone_ids,
        tone_ids=np.zeros(token_count, "int64") if tokenized.tone_ids is None else tokenized.tone_ids,
        fixed_frames=np.full(token_count, -1, "int64"),
        source_indices=np.arange(token_count),
        char_spans=np.zeros((token_count, 2), "int64"),
        call_indices=np.repeat(np.arange(tokenized.call_count), np.diff(tokenized.call_bounds)),
    )
    if not pause_frames and not tokenized.has_ssml_controls:
        return tokens
    _check_pause_phones(tokenized, pause_frames)
    if tokenized.char_spans is None:
        check_punctuation_is_phone(pause_frames, tokenized.phone_ids, metadata)
        if not pause_frames:
            return tokens
        return tokens._replace(
            fixed_frames=compute_phone_pause_frames(tokenized.phone_ids, pause_frames, metadata)
        )

    sites, char_spans = find_pause_sites(tokenized, [key for key in pause_frames if is_punctuation(key)])
    _check_breaks_have_sites(tokenized, sites, break_frames)
    tokens = tokens._replace(char_spans=char_spans)
    # In a text, "sp" means the pause at punctuation, and not every `sp` token.
    if phone_frames := {key: frames for key, frames in pause_frames.items() if key != "sp"}:
        tokens.fixed_frames[:] = compute_phone_pause_frames(tokenized.phone_ids, phone_frames, metadata)
    if pause_frames.keys() & {"sp", "."}:
        # The frontend also pauses at the periods of `Mrs.` and `U.K.`, which are not boundaries.
        tokens.fixed_frames[find_token_internal_pauses(tokenized, metadata.phones)] = 0
    insertion_indices: list[int] = []
    new_pauses: list[_Pause] = []
    for site in sites:
        if pauses := _select_pauses(site, pause_frames, break_frames, tokens.fixed_frames):
            remaining_pauses = _assign_to_existing_tokens(site, pauses, tokens, metadata)
            insertion_indices += [site.stop] * len(remaining_pauses)
            new_pauses += remaining_pauses
    if new_pauses:
        offsets, frames = np.array(new_pauses, "int64").T
        pause_tokens = TokenSequence(
            phone_ids=np.full_like(frames, metadata.get_pause_phone_id(tokenized.pause_phones[0])),
            tone_ids=np.full_like(frames, tokenized.pause_tone_id),
            fixed_frames=frames,
            source_indices=np.full_like(frames, INSERTED_PAUSE),
            char_spans=np.stack([offsets, offsets + 1], axis=1),
            # A pause between two model calls ends the first one, as the frontend's own pauses do.
            call_indices=tokens.call_indices[np.maximum(np.array(insertion_indices) - 1, 0)],
        )
        tokens = tokens.insert(insertion_indices, pause_tokens)
    return _insert_left_context(tokens, tokenized)


def _check_pause_phones(tokenized: TokenizedText, pause_frames: Mapping[str, int]) -> None:
    if tokenized.document is None:
        return
    for key in pause_frames:
        if PAUSE_PHONE_PATTERN.fullmatch(key) and key not in ("sp", *tokenized.pause_phones):
            raise ValueError(
                f"pause key {key!r} has no effect, because the frontend never emits it; use 'sp'"
            )


def _check_breaks_have_sites(
    tokenized: TokenizedText, sites: Sequence[PauseSite], break_frames: Mapping[int, int]
) -> None:
    missing_offsets = break_frames.keys() - {element.offset for site in sites for element in site.breaks}
    if missing_offsets:
        raise ValueError(
            f"cannot apply the <break> at offset {min(missing_offsets)}: it is inside text that the frontend "
            "reads as one unit"
        )


def _select_pauses(
    site: PauseSite,
    pause_frames: Mapping[str, int],
    break_frames: Mapping[int, int],
    fixed_frames: np.ndarray,
) -> list[_Pause]:
    """Return the pauses at `site`. The precedence is breaks, "paragraph", punctuation, a phone, then "sp"."""
    if site.breaks:
        return [_Pause(element.offset, break_frames[element.offset]) for element in site.breaks]
    if site.is_paragraph_boundary and PARAGRAPH in pause_frames:
        return [_Pause(site.offset, pause_frames[PARAGRAPH])]
    if punctuation_frames := [pause_frames[char] for char in site.punctuation if char in pause_frames]:
        return [_Pause(site.offset, max(punctuation_frames))]
    if "sp" in pause_frames and site.is_pause and (fixed_frames[site.start : site.stop] < 0).all():
        return [_Pause(site.offset, pause_frames["sp"])]
    return []


def _assign_to_existing_tokens(
    site: PauseSite, pauses: list[_Pause], tokens: TokenSequence, metadata: ModelMetadata
) -> list[_Pause]:
    """Divide the first of `pauses` among the silent tokens at `site`, in place.

    Returns:
        The pauses that need a new token.
    """
    offset, frames = pauses[0]
    tokens.fixed_frames[site.start : site.stop] = 0
    tokens.char_spans[site.start : site.stop] = offset, offset + 1
    indices = [
        index
        for index in range(site.start, site.stop)
        if metadata.phones[tokens.phone_ids[index]] != BLANK_PHONE
    ]
    if indices:
        tokens.fixed_frames[indices] = np.diff(np.arange(len(indices) + 1) * frames // len(indices))
        pauses = pauses[1:]
    return [pause for pause in pauses if pause.frames]


def _insert_left_context(tokens: TokenSequence, tokenized: TokenizedText) -> TokenSequence:
    """Prepend phones of the text, with 0 frames each, to every model call that starts with a fixed pause.

    Models are trained only on pauses that follow speech, and produce a hum for one at the start of the input.
    """
    is_speech = (tokens.source_indices >= 0) & (tokenized.word_indices[tokens.source_indices.clip(0)] >= 0)
    speech_indices = np.flatnonzero(is_speech)
    insertion_indices: list[int] = []
    context_indices: list[int] = []
    for start, stop in itertools.pairwise(tokens.compute_call_bounds(tokenized.call_count).tolist()):
        if not tokens.fixed_frames[start:stop].any():
            # A decoder fails on a call of 0 frames, such as the second character of "?!" with a pause of 0.
            tokens.fixed_frames[start] = 1
        preceding_count = int(np.searchsorted(speech_indices, start))
        silence_stop = stop
        if preceding_count < len(speech_indices):
            silence_stop = min(speech_indices[preceding_count], stop)
        if not (tokens.fixed_frames[start:silence_stop] > 0).any():
            continue
        # No speech precedes the first call, so its own last phones are the context.
        context_stop = preceding_count or max(int(np.searchsorted(speech_indices, stop)), 1)
        context = speech_indices[max(context_stop - LEFT_CONTEXT_PHONES, 0) : context_stop].tolist()
        insertion_indices += [start] * len(context)
        context_indices += context
    if not context_indices:
        return tokens
    context_tokens = TokenSequence(
        phone_ids=tokens.phone_ids[context_indices],
        tone_ids=tokens.tone_ids[context_indices],
        fixed_frames=np.zeros(len(context_indices), "int64"),
        source_indices=np.full(len(context_indices), CONTEXT_TOKEN),
        char_spans=tokens.char_spans[insertion_indices],
        call_indices=tokens.call_indices[insertion_indices],
    )
    return tokens.insert(insertion_indices, context_tokens)
