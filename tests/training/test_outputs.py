"""Tests of writing predictions as tables, TextGrids and plots."""

import os

import matplotlib
import parselmouth
import pytest
from helpers import assert_allclose
from parselmouth.praat import call
from training.training_helpers import get_cli_error, get_column, run_cli

import paddle_predictor as pp
from paddle_predictor.training import plots

pytestmark = pytest.mark.xdist_group("training")


def read_tier(path, tier_name):
    """Read a tier with Praat and return `(start, end, label)` for each interval."""
    textgrid = parselmouth.read(str(path))
    tier_count = call(textgrid, "Get number of tiers")
    tier_names = [call(textgrid, "Get tier name", index + 1) for index in range(tier_count)]
    tier_number = tier_names.index(tier_name) + 1
    queries = ("Get start time of interval", "Get end time of interval", "Get label of interval")
    return [
        tuple(call(textgrid, query, tier_number, index + 1) for query in queries)
        for index in range(call(textgrid, "Get number of intervals", tier_number))
    ]


def read_labels(path, tier_name):
    return [label for _, _, label in read_tier(path, tier_name)]


def test_table_does_not_reformat_numeric_labels(mandarin_model_directory, capsys):
    output = run_cli(capsys, "predict", mandarin_model_directory, "007[1e3] 1.50[1e3]", "--durations=5,7")
    assert [line.split() for line in output.out.splitlines()] == [
        ["phone", "frames", "start", "end", "word", "word_index"],
        ["1e3", "5", "0.000", "0.050", "007", "0"],
        ["1e3", "7", "0.050", "0.120", "1.50", "1"],
    ]


def test_input_file_writes_and_overwrites_files_named_after_utterances(model_directory, tmp_path, capsys):
    input_path = tmp_path / "input.txt"
    input_path.write_text('say "hi"|high|$n a1 $n')
    flags = ["--input", input_path, "--textgrid", tmp_path, "--plot", tmp_path]
    for _ in range(2):
        run_cli(capsys, "predict", model_directory, *flags)
    (expected,) = pp.predict(model_directory, "u|high|$n a1 $n")
    textgrid_path = tmp_path / 'say "hi".TextGrid'
    assert read_tier(textgrid_path, "phones") == [
        (phone["start"], phone["end"], phone["phone"]) for phone in expected.phones
    ]
    pitch_hz = [float(label) for label in read_labels(textgrid_path, "pitch_hz")]
    assert_allclose(pitch_hz, get_column(expected.phones, "pitch_hz"), 1e-3)
    assert (tmp_path / 'say "hi".png').read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "lines, message, expected_files",
    [("../u|n", "must not contain /", []), ("u|n\nU|h", "must be unique", ["u.TextGrid"])],
)
def test_unsafe_or_duplicate_utterance_name_is_rejected(
    mandarin_model_directory, tmp_path, capsys, lines, message, expected_files
):
    (tmp_path / "input.txt").write_text(lines)
    flags = ["--input", tmp_path / "input.txt", "--textgrid", tmp_path / "output"]
    assert message in get_cli_error(capsys, "predict", mandarin_model_directory, *flags)
    assert [path.name for path in tmp_path.rglob("*.TextGrid")] == expected_files


def test_textgrid_contains_words_and_omits_boundary_labels(mandarin_model_directory, tmp_path):
    spelling = '"你"\'$x\'\\a"!{0}'
    line = f"#1 sil {spelling}[n #1 你] [#2] sp [h] #2"
    (prediction,) = pp.predict(mandarin_model_directory, line, durations=[0, 10, 5, 0, 5, 0, 10, 20, 0])
    path = tmp_path / "语.TextGrid"
    for _ in range(2):  # The second call overwrites the first file.
        pp.write_textgrid(prediction, path)
    assert read_tier(path, "words") == [(0, 0.1, ""), (0.1, 0.2, spelling), (0.2, 0.3, ""), (0.3, 0.5, "h")]
    assert read_labels(path, "phones") == ["sil", "n", "你", "sp", "h"]
    assert "你" in path.read_text("utf-8")
    assert pp.read_corpus(path, 8000, 80)[0].frames[:4].tolist() == [10, 5, 5, 10]


@pytest.mark.parametrize("extension", ["svg", "pdf"])
def test_plot_renders_labels_literally_and_omits_boundary_labels(
    mandarin_model_directory, tmp_path, extension
):
    (prediction,) = pp.predict(mandarin_model_directory, "#1 $\\bad$[n #2 h]")
    path = tmp_path / f"plot.{extension}"
    for _ in range(2):  # The second call overwrites the first file.
        pp.write_plot(prediction, path)
    if extension == "svg":
        svg_text = path.read_text("utf-8")
        assert "<!-- $\\bad$ -->" in svg_text and "<!-- #2 -->" not in svg_text
    else:
        assert path.read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("write_file", [pp.write_textgrid, pp.write_plot])
def test_existing_user_file_and_zero_length_utterance_raise(mandarin_model_directory, tmp_path, write_file):
    prediction, zero_length_prediction = pp.predict(mandarin_model_directory, ["n", "#1"])
    (tmp_path / "user_file.svg").write_text("<svg/>")
    with pytest.raises(FileExistsError):
        write_file(prediction, tmp_path / "user_file.svg")
    with pytest.raises(ValueError, match="has 0 frames"):
        write_file(zero_length_prediction, tmp_path / "new.svg")


@pytest.fixture
def set_system_fonts(monkeypatch):
    """A function that replaces the list of system fonts with the named fonts that Matplotlib bundles."""

    def set_fonts(*filenames):
        paths = [os.path.join(matplotlib.get_data_path(), "fonts/ttf", filename) for filename in filenames]
        monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: paths)

    plots._find_font_family.cache_clear()
    plots._warn_missing_font.cache_clear()
    yield set_fonts
    plots._find_font_family.cache_clear()


@pytest.mark.filterwarnings("error:Glyph")
def test_plot_uses_fallback_font_for_missing_glyph(
    mandarin_model_directory, tmp_path, capsys, set_system_fonts
):
    # STIX includes this one hiragana character as a mathematical symbol.
    set_system_fonts("missing.ttf", "DejaVuSerif.ttf", "STIXGeneral.ttf")
    plot_path = tmp_path / "plot.svg"
    assert not run_cli(capsys, "predict", mandarin_model_directory, "の[n]", "--plot", plot_path).err
    assert "STIXGeneral" in plot_path.read_text("utf-8")


@pytest.mark.filterwarnings("error:Glyph")
def test_missing_font_warning_is_logged_once(mandarin_model_directory, tmp_path, capsys, set_system_fonts):
    set_system_fonts()
    input_path = tmp_path / "input.txt"
    input_path.write_text("你\n好[n]", "utf-8")
    output = run_cli(capsys, "predict", mandarin_model_directory, "--input", input_path, "--plot", tmp_path)
    (warning,) = output.err.splitlines()
    assert "no installed font" in warning
    assert (tmp_path / "2.png").exists()
