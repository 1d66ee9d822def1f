"""The installed PaddleSpeech has every entry of `paddlespeech_api.py`, and a missing one is reported."""

import importlib
import inspect
import sys
from operator import attrgetter
from unittest.mock import Mock, patch

import pytest

import paddle_predictor as pp
from paddle_predictor.dropin.patching import patches
from paddle_predictor.synthesis import paddlespeech_api, phonemization
from paddle_predictor.synthesis.copies import clone_layer
from paddle_predictor.synthesis.paddlespeech_api import (
    OPTIONAL_ATTRIBUTES,
    REQUIRED_ATTRIBUTES,
    REQUIRED_PARAMETERS,
    NameGroup,
)
from paddle_predictor.synthesis.release_fingerprints import is_unmodified

pytestmark = [pytest.mark.paddlespeech, pytest.mark.xdist_group("texts")]
NAME_GROUPS = [value for value in vars(paddlespeech_api).values() if isinstance(value, NameGroup)]
FRONTEND_LANGUAGES = {"Frontend": "zh", "English": "en", "MixFrontend": "mix"}


def remove_attribute(monkeypatch, root, path):
    """Remove a dotted attribute from its owner's instance attributes, sublayers, buffers and classes."""
    owner_path, _, name = path.rpartition(".")
    owner = attrgetter(owner_path)(root) if owner_path else root
    for container_name in ("_sub_layers", "_buffers"):
        if name in vars(owner).get(container_name, {}):
            monkeypatch.delitem(vars(owner)[container_name], name)
    for holder in owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__):
        if name in vars(holder):
            monkeypatch.delattr(holder, name)


def make_instance(class_name, frontends):
    """Return an instance of the PaddleSpeech class of this name."""
    import models

    if class_name in FRONTEND_LANGUAGES:
        return getattr(frontends, FRONTEND_LANGUAGES[class_name])
    if class_name == "CantonFrontend":
        from paddlespeech.t2s.frontend.canton_frontend import CantonFrontend

        return CantonFrontend(frontends.phones_dict)
    if class_name.endswith("PositionalEncoding"):
        from paddlespeech.t2s.modules.transformer import embedding

        return getattr(embedding, class_name)(8, 0.1)
    if class_name == "TTSExecutor":
        from paddlespeech.cli.tts import TTSExecutor

        return TTSExecutor()
    if class_name == "PaddleTTSConnectionHandler":
        from paddlespeech.server.engine.tts.python import tts_engine

        executor = tts_engine.TTSServerExecutor()
        executor.frontend, executor.voc_inference = frontends.zh, None
        executor.am_inference = frontends.make_am_inference()
        return tts_engine.PaddleTTSConnectionHandler(Mock(executor=executor))
    model_name = class_name.removesuffix("Inference").lower()
    am_inference = models.make_am_inference(model_name)
    return am_inference if class_name.endswith("Inference") else am_inference.acoustic_model


def use_instance(class_name, instance):
    """Call the entry point that checks an instance of this class."""
    if class_name in (*FRONTEND_LANGUAGES, "CantonFrontend"):
        phonemization.phonemize(instance, "好")
    elif class_name.endswith("PositionalEncoding"):
        clone_layer(instance)
    else:
        pp.control(instance)


@pytest.mark.parametrize(
    "purpose, module_name, path", [(group.purpose, *name) for group in NAME_GROUPS for name in group.names]
)
def test_name_exists_and_is_reported_if_missing(in_recipe, monkeypatch, purpose, module_name, path):
    if module_name.endswith("lite_syn_utils"):
        monkeypatch.setitem(sys.modules, "paddlelite.lite", Mock())
    module = importlib.import_module(module_name)
    assert callable(attrgetter(path)(module))
    remove_attribute(monkeypatch, module, path)
    group = NameGroup(purpose, f"{module_name}:{path}")
    for use_group in (group.load, lambda: patches.patch(group, lambda original: original)):
        with pytest.raises(RuntimeError, match=f"has no {path}, which is needed for {purpose}"):
            use_group()


@pytest.mark.parametrize("class_name", REQUIRED_ATTRIBUTES)
def test_required_attributes_exist_and_are_reported_if_missing(frontends, in_recipe, class_name):
    instance = make_instance(class_name, frontends)
    assert type(instance).__name__ == class_name
    for path in REQUIRED_ATTRIBUTES[class_name]:
        attrgetter(path)(instance)
        with pytest.MonkeyPatch.context() as monkeypatch:
            remove_attribute(monkeypatch, instance, path)
            with pytest.raises(TypeError, match=f"this {class_name} has no attribute {path}"):
                use_instance(class_name, instance)


@pytest.mark.parametrize("class_name", OPTIONAL_ATTRIBUTES)
def test_optional_attributes_exist_in_the_configuration_that_has_them(in_recipe, tmp_path, class_name):
    import models
    import recipe

    from paddlespeech.cli.tts import TTSExecutor
    from paddlespeech.t2s.frontend import zh_frontend

    def load_executor():
        executor = TTSExecutor()
        executor(text="好", output=tmp_path / "output.wav", **recipe.get_model_arguments())
        return executor

    def make_g2pw_frontend():
        # Both G2P models are mocked, because g2pW needs a download.
        with patch.multiple(zh_frontend, G2pM=Mock(), G2PWOnnxConverter=Mock()):
            return zh_frontend.Frontend(g2p_model="g2pW")

    instance = {
        "Frontend": make_g2pw_frontend,
        "FastSpeech2": lambda: models.make_fastspeech2(
            spk_num=2, spk_embed_dim=4, tone_num=5, tone_embed_dim=3
        ),
        "SpeedySpeech": lambda: models.make_speedyspeech(spk_num=2),
        "TTSExecutor": load_executor,
    }[class_name]()
    for path in OPTIONAL_ATTRIBUTES[class_name]:
        assert attrgetter(path)(instance) is not None, path


@pytest.mark.parametrize("qualified_name", REQUIRED_PARAMETERS)
def test_required_parameters_exist_and_are_reported_if_missing(frontends, monkeypatch, qualified_name):
    class_name, method_name = qualified_name.split(".")
    model = make_instance(class_name, frontends)
    method = getattr(type(model), method_name)
    parameters = inspect.signature(method).parameters
    for name in REQUIRED_PARAMETERS[qualified_name]:
        assert name in parameters
        signature = inspect.Signature([value for key, value in parameters.items() if key != name])
        monkeypatch.setattr(method, "__signature__", signature, raising=False)
        with pytest.raises(TypeError, match=f"this {qualified_name} has no parameter {name}"):
            pp.control(model)


def test_attribute_missing_from_the_chinese_frontend_does_not_affect_english(frontends, monkeypatch):
    monkeypatch.delattr(type(frontends.zh), "_merge_erhua")
    assert frontends.make_controlled_model("en").synthesize("Go").words[0].label == "go"
    with pytest.raises(TypeError, match="has no attribute _merge_erhua"):
        frontends.make_controlled_model("zh").synthesize("好")


@pytest.mark.parametrize("module_name, name", paddlespeech_api.REPLACED_LAYERS.names)
def test_installed_layer_has_the_fingerprint_of_a_release(module_name, name):
    assert is_unmodified(getattr(importlib.import_module(module_name), name))
