"""Plots of one prediction, and of predicted against true values over a corpus."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from paddle_predictor._utils.extras import import_optional
from paddle_predictor._utils.files import check_safe_to_overwrite, write_file_atomically
from paddle_predictor.config import PathLike
from paddle_predictor.config.units import Span
from paddle_predictor.training.prediction import FILE_SIGNATURE, Prediction, make_spans

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axes._secondary_axes import SecondaryAxis
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

Y_AXIS_LABELS = {"frames": "frames", "pitch_hz": "pitch (Hz)", "energy": "energy"}


class ComparisonPanel(NamedTuple):
    """The data of one panel of `write_comparison_plot`.

    Attributes:
        title: The name of the feature, with its unit.
        expected: The true values, shape (N,).
        predicted: The predicted values, shape (N,).
    """

    title: str
    expected: np.ndarray
    predicted: np.ndarray


def check_plot_path(path: PathLike) -> None:
    """Raise if `path` has an unsupported extension, or is a file that this package did not write."""
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"the plot path must end in .png, .svg or .pdf, got {path}")
    check_safe_to_overwrite(path, FILE_SIGNATURE.encode())


def write_plot(prediction: Prediction, path: PathLike) -> None:
    """Plot the duration, pitch and energy of each phone against time.

    Phones and words with 0 frames are omitted.

    Args:
        prediction: One result of `predict`.
        path: The file to write. Its extension, `.png`, `.svg` or `.pdf`, selects the format.

    Raises:
        ValueError: If the extension is unsupported, the model has no frame rate, or the utterance has 0
            frames.
        FileExistsError: If `path` is an existing file that this package did not write.
    """
    check_plot_path(path)
    total_seconds = prediction.get_total_seconds()
    phones: list[Mapping[str, Any]] = [phone for phone in prediction.phones if phone["frames"]]
    features = [feature for feature in Y_AXIS_LABELS if feature in phones[0]]
    boundaries = np.array([0] + [phone["end"] for phone in phones])

    figure = _create_figure(
        width_inches=min(max(8, 0.25 * len(phones)), 100), height_inches=0.9 + 1.6 * len(features)
    )
    all_axes = figure.subplots(len(features), 1, sharex=True, squeeze=False)[:, 0]
    for index, (axes, feature) in enumerate(zip(all_axes, features)):
        values = np.array([phone[feature] for phone in phones], float)
        color = f"C{index}"
        if feature == "pitch_hz":
            voiced_values = np.where(values > 0, values, np.nan)
            axes.hlines(voiced_values, boundaries[:-1], boundaries[1:], colors=color, linewidth=3)
        else:
            axes.stairs(values, boundaries, fill=True, color=color, alpha=0.6)
        axes.vlines(boundaries, 0, 1, colors="0.8", linewidth=0.5, transform=axes.get_xaxis_transform())
        axes.set(ylabel=Y_AXIS_LABELS[feature], xlim=(0, total_seconds))

    phone_spans, word_spans = make_spans(phones, "{phone}"), make_spans(prediction.words, "{word}")
    font_families = _select_font_families(span.label for span in phone_spans + word_spans)
    _add_label_axis(all_axes[0], 1.0, phone_spans, rotation=90, fontsize=8, fontfamily=font_families)
    if word_spans:
        word_axis = _add_label_axis(all_axes[0], 1.3, word_spans, fontfamily=font_families)
        word_axis.spines["top"].set_visible(False)
    all_axes[-1].set_xlabel("seconds")
    _save_figure(figure, path)


def write_comparison_plot(panels: Sequence[ComparisonPanel], path: PathLike) -> None:
    """Write one two-dimensional histogram of predicted against true values per panel to `path`."""
    figure = _create_figure(width_inches=4 * len(panels), height_inches=4.4)
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels):
        all_values = np.concatenate([panel.expected, panel.predicted])
        limits = 0.95 * all_values.min(), 1.05 * all_values.max() + 1e-3
        axes.hexbin(
            panel.expected, panel.predicted, gridsize=50, bins="log", mincnt=1, extent=(*limits, *limits)
        )
        axes.plot(limits, limits, color="C3", linewidth=1)
        axes.set(title=panel.title, xlabel="true", ylabel="predicted", aspect="equal")
    _save_figure(figure, path)


def _create_figure(width_inches: float, height_inches: float) -> Figure:
    figure_module = import_optional("matplotlib.figure", "corpus")
    return figure_module.Figure((width_inches, height_inches), layout="constrained")


def _add_label_axis(axes: Axes, y_position: float, spans: list[Span], **text_style: Any) -> SecondaryAxis:
    """Add an x axis at `y_position`, in axes coordinates, with each label at the center of its span."""
    axis = axes.secondary_xaxis(y_position)
    centers = [(span.start + span.end) / 2 for span in spans]
    axis.set_xticks(centers, [span.label for span in spans], parse_math=False, **text_style)
    axis.tick_params(length=0)
    return axis


def _save_figure(figure: Figure, path: PathLike) -> None:
    file_format = Path(path).suffix.lower().removeprefix(".")
    with write_file_atomically(path) as temporary_path, warnings.catch_warnings():
        # Matplotlib warns for every missing glyph, and `_select_font_families` has already warned once.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(temporary_path, format=file_format, dpi=110, metadata={"Title": FILE_SIGNATURE})


def _select_font_families(labels: Iterable[str]) -> list[str]:
    """Return the default font family, followed by installed fallbacks for the glyphs that it lacks."""
    font_manager = import_optional("matplotlib.font_manager", "corpus")
    default_font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    missing_characters = {char for char in "".join(labels) if not default_font.get_char_index(ord(char))}
    fallback_families = [_find_font_family(char) for char in sorted(missing_characters)]
    if None in fallback_families:
        _warn_missing_font()
    return [default_font.family_name, *dict.fromkeys(filter(None, fallback_families))]


@cache
def _find_font_family(character: str) -> str | None:
    """Register an installed font that has a glyph for `character` and return its family, or return None."""
    # Matplotlib caches its font list on first use, so the list lacks fonts that were installed later.
    font_manager = import_optional("matplotlib.font_manager", "corpus")
    for font_path in sorted(font_manager.findSystemFonts()):
        with suppress(OSError, RuntimeError):  # Raised for corrupt and bitmap-only fonts.
            font = font_manager.get_font(font_path)
            if font.get_char_index(ord(character)):
                font_manager.fontManager.addfont(font_path)
                return str(font.family_name)
    return None


@cache
def _warn_missing_font() -> None:
    """Log the warning once per process, however many plots are written."""
    logger.warning(
        "no installed font has glyphs for all label characters, so some are rendered as boxes; "
        "for Chinese or Japanese, install a font such as fonts-wqy-microhei or fonts-noto-cjk"
    )
