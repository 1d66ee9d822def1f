"""Loading and validation of YAML configurations."""

import inspect

import pytest
from helpers import ROOT

import paddle_predictor as pp
from paddle_predictor.cli import main
from paddle_predictor.config.loading import load_config, read_yaml


@pytest.fixture
def load_yaml_text(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "config.yaml")

    return write_and_load


def test_default_yaml_matches_constructor_defaults():
    yaml_values = read_yaml(ROOT / "configs/default.yaml")
    assert yaml_values == vars(pp.AdaptorConfig()) == vars(pp.VarianceAdaptor().config)
    for feature, layer_class in (
        ("duration", pp.DurationPredictor),
        ("pitch", pp.VariancePredictor),
        ("energy", pp.VariancePredictor),
    ):
        parameters = inspect.signature(layer_class).parameters
        dropout_key = "dropout_rate" if feature == "duration" else "dropout"
        parameter_names = {
            "layers": "n_layers",
            "chans": "n_chans",
            "kernel_size": "kernel_size",
            dropout_key: "dropout_rate",
        }
        for key, parameter_name in parameter_names.items():
            assert yaml_values[f"{feature}_predictor_{key}"] == parameters[parameter_name].default


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_config_builds_adaptor_with_its_settings(path):
    config = vars(pp.VarianceAdaptor.from_config(path).config)
    assert all(config[key] == value for key, value in read_yaml(path).items() if key != "training")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_config_accepts_bom_utf16_and_crlf(load_yaml_text, encoding):
    config = load_yaml_text(
        "# 注释\r\n\r\nadim: 64\r\npitch_level: Frame\r\npitch_embed_dropout: 1e-1\r\n", encoding
    )
    assert config == pp.AdaptorConfig(adim=64, pitch_level="frame", pitch_embed_dropout=0.1)


@pytest.mark.parametrize(
    "text, expected_settings",
    [
        (
            "fs: 1\nmodel: {adim: 64, aheads: 2, odim: 3, pitch_predictor_layers: 5}",
            {"pitch_predictor_layers": 5},
        ),
        ("model: {generator_params: {adim: 64, generator_kernel_size: 7}}", {"length_regulator": "gaussian"}),
        (
            "model: {fastspeech2_params: {adim: 64}}",
            {"pitch_level": "frame", "energy_level": "frame", "use_energy_pred": False},
        ),
    ],
)
def test_load_config_extracts_settings_from_recipe(load_yaml_text, text, expected_settings):
    assert load_yaml_text(text) == pp.AdaptorConfig(adim=64, **expected_settings)


@pytest.mark.parametrize(
    "text, message",
    [
        ("duration_predictor_layer: 3", "nearest is 'duration_predictor_layers'"),
        ("model: {adim: 8, pich_predictor_chans: 3}", "nearest is 'pitch_predictor_chans'"),
        ("model: {adin: 8, pitch_predictor_chans: 3}", "nearest is 'adim'"),
        ("model: {adim: 8, duration_predictor_dropout: 0.3}", "nearest is 'duration_predictor_dropout_rate'"),
        ("model: {duration_predictor_hidden_size: 128}", "got one for SpeedySpeech"),
        ("model: {generator_type: vits_generator, generator_params: {}}", "got one for VITS"),
        ("model: {adim: 512, atype: location}", "got one for Tacotron2"),
        ("generator_params: {channels: 512}", "not a FastSpeech2, JETS or DiffSinger recipe"),
        ("adim: 8\nadim: 9", "adim is set twice"),
        ("adim: [", "not valid YAML"),
        ("", "got an empty document"),
        ("adim=8", "key: value"),
        ("adim: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("adim: 8.5", "adim must be an integer"),
        ("pitch_embed_kernel_size: 4", "odd"),
        ("pitch_predictor_dropout: 1", r"in \[0, 1\)"),
        ("vae_beta: .nan", "vae_beta must be 0 or more"),
        ("adim: true", "adim must be an integer"),
        ("use_pitch_pred: 1", "true or false"),
        ("pitch_level: word", "one of token, frame"),
    ],
)
def test_invalid_config_raises_with_cause(load_yaml_text, text, message):
    with pytest.raises(ValueError, match=message):
        load_yaml_text(text)


def test_shipped_config_is_found_by_name_unless_file_exists(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert pp.VarianceAdaptor.from_config("paper").config == load_config(ROOT / "configs/paper.yaml")
    assert main(["config"]) == 0
    assert capsys.readouterr().out == (ROOT / "configs/default.yaml").read_text("utf-8")
    (tmp_path / "paper").write_text("adim: 7")
    assert load_config("paper").adim == 7
