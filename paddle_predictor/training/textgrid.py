"""Output of a prediction as a Praat TextGrid."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from paddle_predictor._utils.extras import import_optional
from paddle_predictor._utils.files import check_safe_to_overwrite, read_text, write_file_atomically
from paddle_predictor.config import PathLike
from paddle_predictor.config.units import Span
from paddle_predictor.training.prediction import FILE_SIGNATURE, Prediction, make_spans

if TYPE_CHECKING:
    from parselmouth import TextGrid

FEATURE_LABEL_FORMATS = {"pitch_hz": "{pitch_hz:.1f}", "energy": "{energy:.2f}"}


def write_textgrid(prediction: Prediction, path: PathLike) -> None:
    """Write a prediction as a TextGrid in Praat's long text format, encoded as UTF-8.

    The file has the tier `phones`, the tiers `words`, `pitch_hz` and `energy` if the prediction contains
    them, and a last tier that identifies this package as the writer. Phones and words with 0 frames are
    omitted, because a TextGrid cannot contain a zero-length interval.

    Args:
        prediction: One result of `predict`.
        path: The file to write.

    Raises:
        ValueError: If the model has no frame rate, or the utterance has 0 frames.
        FileExistsError: If `path` is an existing file that this package did not write.
    """
    total_seconds = prediction.get_total_seconds()
    check_safe_to_overwrite(path, FILE_SIGNATURE.encode())
    tiers = {"words": make_spans(prediction.words, "{word}")} if prediction.words else {}
    tiers["phones"] = make_spans(prediction.phones, "{phone}")
    for feature, label_format in FEATURE_LABEL_FORMATS.items():
        if feature in prediction.phones[0]:
            tiers[feature] = make_spans(prediction.phones, label_format)
    tiers[FILE_SIGNATURE] = [Span(prediction.name, 0, total_seconds)]

    # The constructor splits tier names at spaces, so the real names are set afterwards.
    parselmouth = import_optional("parselmouth", "corpus")
    textgrid = parselmouth.TextGrid(0, total_seconds, ["tier"] * len(tiers))
    for tier_number, (tier_name, spans) in enumerate(tiers.items(), 1):
        _populate_tier(textgrid, tier_number, tier_name, spans)
    text = _serialize_textgrid(textgrid)
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode())


def _populate_tier(textgrid: TextGrid, tier_number: int, tier_name: str, spans: list[Span]) -> None:
    """Name the one-based tier `tier_number` and add `spans`, with blank intervals in the gaps."""
    call_praat = import_optional("parselmouth", "corpus").praat.call
    call_praat(textgrid, "Set tier name", tier_number, tier_name)
    labels_by_start = {span.start: span.label for span in spans}
    boundaries = sorted({0, textgrid.xmax, *labels_by_start, *(span.end for span in spans)})
    for boundary in boundaries[1:-1]:
        call_praat(textgrid, "Insert boundary", tier_number, boundary)
    for interval_number, start in enumerate(boundaries[:-1], 1):
        label = labels_by_start.get(start, "")
        call_praat(textgrid, "Set interval text", tier_number, interval_number, label)


def _serialize_textgrid(textgrid: TextGrid) -> str:
    """Return `textgrid` in the long text format.

    Praat does not write the output file itself: it encodes non-ASCII text as UTF-16, which fewer tools
    read, and its error for a full disk does not state the cause.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        temporary_path = Path(temporary_directory, "prediction.TextGrid")
        textgrid.save_as_text_file(str(temporary_path))
        return read_text(temporary_path)
