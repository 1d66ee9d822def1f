"""Tests that random weights replace an export of trained weights only with `overwrite`."""

import json
import shutil
from unittest import mock

import pytest
from export.scaling_graphs import make_scaling_spec, read_files
from helpers import ROOT

import paddle_predictor as pp
from paddle_predictor.cli import main
from paddle_predictor.export import export_adaptor as export_adaptor_module
from paddle_predictor.export.exporter import export_graphs
import paddle

# A duration predictor alone, which is fast to export.
CONFIG = {
    "adim": 4,
    "duration_predictor_chans": 4,
    "duration_predictor_layers": 1,
    "use_pitch_pred": False,
    "use_energy_pred": False,
}


@pytest.fixture
def config_path(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(json.dumps(CONFIG))
    return path


@pytest.fixture
def adaptor(config_path):
    adaptor = pp.VarianceAdaptor.from_config(config_path)
    adaptor.duration_predictor.linear.bias.set_value(paddle.full([1], 2.0))
    return adaptor


def has_random_weights(directory, name="model"):
    return pp.ExportedModel(directory, name=name).metadata.get("random_weights", False)


def test_command_replaces_trained_weights_only_with_overwrite(tmp_path, config_path, adaptor, capsys):
    output_directory, checkpoint_path = tmp_path / "out", tmp_path / "weights.pdparams"
    paddle.save(adaptor.state_dict(), str(checkpoint_path))
    command = ["export", str(output_directory), f"--config={config_path}"]
    assert main([*command, f"--checkpoint={checkpoint_path}"]) == 0
    trained_files = read_files(output_directory)

    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert read_files(output_directory) == trained_files

    assert main([*command, "--overwrite"]) == 0
    assert read_files(output_directory)["model.pdiparams"] != trained_files["model.pdiparams"]


def test_random_weights_are_replaceable_until_trained_weights_replace_them(tmp_path, config_path, adaptor):
    output_directory = tmp_path / "out"
    pp.export_adaptor(output_directory, config_path)
    # This moves the entry of `model` to `other_graphs`, which must preserve the origin of its weights.
    export_graphs(output_directory, [make_scaling_spec("vocoder", 2)])
    pp.export_adaptor(output_directory, config_path)
    assert has_random_weights(output_directory)

    pp.export_adaptor(output_directory, adaptor)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        pp.export_adaptor(output_directory, config_path)


def test_random_weights_can_be_exported_beside_trained_weights(tmp_path, config_path):
    output_directory = tmp_path / "out"
    export_graphs(output_directory, [make_scaling_spec("model", 2)])
    pp.export_adaptor(output_directory, config_path, name="random")
    assert has_random_weights(output_directory, "random")
    assert not has_random_weights(output_directory, "model")


@pytest.mark.parametrize(
    "fixture_name, graph_name", [("export_v1", "model"), ("export_v2", "model"), ("export_v2", "fitted")]
)
def test_export_of_an_earlier_release_is_protected_before_the_model_is_built(
    tmp_path, fixture_name, graph_name
):
    output_directory = shutil.copytree(ROOT / "tests/fixtures" / fixture_name, tmp_path / "out")
    with (
        mock.patch.object(pp.VarianceAdaptor, "from_config", side_effect=AssertionError("model was built")),
        pytest.raises(FileExistsError, match=f"export named '{graph_name}'"),
    ):
        pp.export_adaptor(output_directory, name=graph_name)


def test_trained_export_that_appears_after_the_first_check_is_protected(tmp_path, config_path, monkeypatch):
    output_directory, trained_directory = tmp_path / "out", ROOT / "tests/fixtures/export_v1"
    build_controlled_graph = export_adaptor_module.build_controlled_graph

    def build_during_another_export(*arguments, **options):
        shutil.copytree(trained_directory, output_directory)
        return build_controlled_graph(*arguments, **options)

    monkeypatch.setattr(export_adaptor_module, "build_controlled_graph", build_during_another_export)
    with pytest.raises(FileExistsError, match="trained weights"):
        pp.export_adaptor(output_directory, config_path)
    assert read_files(output_directory) == read_files(trained_directory)


@pytest.mark.parametrize("overwrite", [False, True])
def test_user_file_is_not_replaced_even_with_overwrite(tmp_path, config_path, overwrite):
    (tmp_path / "export.json").write_text("user data")
    with pytest.raises(FileExistsError, match="export.json, which this command did not write"):
        pp.export_adaptor(tmp_path, config_path, overwrite=overwrite)
    assert (tmp_path / "export.json").read_text() == "user data"
