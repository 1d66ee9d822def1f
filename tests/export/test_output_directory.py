"""Tests of the files in an export directory, and of what an export may replace."""

import errno
import os
from pathlib import Path
from unittest import mock

import pytest
from export.runtimes import with_and_without_onnx
from export.scaling_graphs import make_scaling_spec, measure_factor, read_files
from helpers import make_small_adaptor

import paddle_predictor as pp
from paddle_predictor._utils.files import lock_directory
from paddle_predictor.export import runtime
from paddle_predictor.export.exporter import export_graphs
import paddle


def test_files_contain_no_source_paths(tmp_path, monkeypatch):
    monkeypatch.delattr("sys.tracebacklimit")
    pp.export_adaptor(tmp_path, make_small_adaptor())
    source_name = Path(__file__).name.encode()
    assert not [name for name, contents in read_files(tmp_path).items() if source_name in contents]


def test_export_replaces_only_the_graph_with_the_same_name(tmp_path):
    (tmp_path / "vocoder.onnx").write_text("user data")
    export_graphs(tmp_path, [make_scaling_spec("a", 2), make_scaling_spec("b", 3)])
    assert measure_factor(pp.ExportedModel(tmp_path)) == 2
    export_graphs(tmp_path, [make_scaling_spec("c", 4)])
    export_graphs(tmp_path, [make_scaling_spec("b", 5)])
    factors = [measure_factor(pp.ExportedModel(tmp_path, name=name)) for name in (None, "a", "b", "c")]
    assert factors == [5, 2, 5, 4]
    assert (tmp_path / "vocoder.onnx").read_text() == "user data"
    with pytest.raises(ValueError, match=r"name must be one of .* \(b, c, a\), got 'd'"):
        pp.ExportedModel(tmp_path, name="d")


def test_model_metadata_is_stored_with_each_new_graph_except_none_values(tmp_path):
    export_graphs(tmp_path, [make_scaling_spec("earlier", 4)])
    model_metadata = {"pitch_stats": [[5.3], [0.25]], "pause": {"sp": 0.2}, "sample_rate": None}
    specs = [make_scaling_spec("a", 2), make_scaling_spec("b", 3)]
    export_graphs(tmp_path, specs, model_metadata=model_metadata)
    for name in ("a", "b"):
        metadata = pp.ExportedModel(tmp_path, name=name).metadata
        assert (metadata["pitch_stats"], metadata["pause"]) == ([[5.3], [0.25]], {"sp": 0.2})
        assert "sample_rate" not in metadata
    assert "pause" not in pp.ExportedModel(tmp_path, name="earlier").metadata


@with_and_without_onnx
def test_open_graph_uses_the_same_directory_runtime_and_thread_count(tmp_path, monkeypatch, onnx):
    export_graphs(tmp_path / "out", [make_scaling_spec("a", 2), make_scaling_spec("b", 3)], onnx=onnx)
    monkeypatch.chdir(tmp_path)
    model = pp.ExportedModel("out", onnx=onnx, threads=2)
    monkeypatch.chdir(tmp_path / "out")
    factory_name = "create_onnx_session" if onnx else "create_paddle_session"
    with mock.patch.object(runtime, factory_name, wraps=getattr(runtime, factory_name)) as create_session:
        assert measure_factor(model.open_graph("b")) == 3
    create_session.assert_called_once_with(tmp_path / "out", "b", 2)


def test_failure_of_one_graph_writes_none_of_them(tmp_path):
    mismatching_spec = make_scaling_spec("b", 1)
    mismatching_spec.call = lambda x: x * (2 if paddle.in_dynamic_mode() else 3)
    with pytest.raises(RuntimeError, match="differs"):
        export_graphs(tmp_path / "out", [make_scaling_spec("a", 2), mismatching_spec])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("filename", ["a.onnx", "a.pdmodel", "export.json"])
def test_user_file_with_a_conflicting_name_is_not_replaced(tmp_path, filename):
    (tmp_path / filename).write_text("user data")
    with pytest.raises(FileExistsError, match=filename):
        export_graphs(tmp_path, [make_scaling_spec("a", 2)])
    assert read_files(tmp_path) == {filename: b"user data"}


def test_full_disk_raises_and_keeps_the_previous_export(tmp_path, monkeypatch):
    export_graphs(tmp_path, [make_scaling_spec("a", 2)])
    original_files, original_save = read_files(tmp_path), paddle.jit.save

    def save_on_full_disk(layer, path, input_spec):
        """Imitate a full disk, on which Paddle silently truncates its files and the next write fails."""
        original_save(layer, path, input_spec)
        for saved_path in Path(path).parent.iterdir():
            os.truncate(saved_path, 9)
        error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        monkeypatch.setattr(Path, "write_bytes", mock.Mock(side_effect=error))

    monkeypatch.setattr(paddle.jit, "save", save_on_full_disk)
    with pytest.raises(OSError, match="No space"):
        export_graphs(tmp_path, [make_scaling_spec("a", 3)])
    assert read_files(tmp_path) == original_files


@pytest.mark.onnx
@pytest.mark.parametrize(
    "paddle_version, converter_version, requirement",
    [("2.6.2", "2.1.0", "paddle2onnx==1.3.1"), ("3.3.1", "1.3.1", "paddle2onnx>=2")],
)
def test_incompatible_paddle2onnx_error_names_the_required_version(
    tmp_path, monkeypatch, paddle_version, converter_version, requirement
):
    monkeypatch.setattr(paddle, "__version__", paddle_version)
    monkeypatch.setattr("importlib.metadata.version", lambda _: converter_version)
    with pytest.raises(ImportError, match=requirement):
        export_graphs(tmp_path, [make_scaling_spec("a", 2)], onnx=True)


def test_export_to_a_locked_directory_raises(tmp_path):
    with lock_directory(tmp_path / "out"), pytest.raises(FileExistsError, match="another run"):
        export_graphs(tmp_path / "out", [make_scaling_spec("a", 2)])


@pytest.mark.parametrize("contents", ["", "[]", "{}", '{"paddle_predictor_files": [], "name": "model"}'])
def test_invalid_manifest_raises(tmp_path, contents):
    (tmp_path / "export.json").write_text(contents)
    with pytest.raises(ValueError, match="export.json is not a valid export manifest"):
        pp.ExportedModel(tmp_path)
