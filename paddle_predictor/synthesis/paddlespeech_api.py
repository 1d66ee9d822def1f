"""The table of every PaddleSpeech name that this package patches or reads, and its checks.

Names are grouped by the feature that needs them, so a missing name disables only that feature. This module
does not import Paddle.
"""

from __future__ import annotations

import importlib.util
import inspect
from collections.abc import Collection
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple


class IncompatiblePaddleSpeechError(RuntimeError):
    """The installed PaddleSpeech lacks a name or a signature that this package needs."""


class QualifiedName(NamedTuple):
    """A module name, and the dotted path of a function, class or method inside that module."""

    module: str
    path: str


class NameGroup:
    """The PaddleSpeech names that one feature needs.

    Args:
        purpose: The feature, as a phrase that follows "needed for" in an error message.
        *names: Each as `module:function` or `module:Class.method`.
    """

    def __init__(self, purpose: str, *names: str) -> None:
        self.purpose = purpose
        self.names = [QualifiedName(*name.split(":")) for name in names]

    def load(self) -> Any:
        """Import the first name's module and return the object that the name refers to."""
        module_name, path = self.names[0]
        if importlib.util.find_spec("paddlespeech") is None:
            raise ModuleNotFoundError(
                f"PaddleSpeech is needed for {self.purpose}: install paddle-predictor into its environment",
                name="paddlespeech",
            )
        return self.get_from_module(importlib.import_module(module_name), path)

    def get_from_module(self, module: ModuleType, path: str) -> Any:
        """Return the attribute `path` of `module`.

        Raises:
            IncompatiblePaddleSpeechError: If the attribute does not exist.
        """
        try:
            return attrgetter(path)(module)
        except AttributeError:
            raise IncompatiblePaddleSpeechError(
                f"{module.__name__} has no {path}, which is needed for {self.purpose}"
            ) from None

    def has_instance(self, instance: object) -> bool:
        """Return whether `instance` belongs to one of the classes whose methods the group names."""
        classes = {(name.module, name.path.partition(".")[0]) for name in self.names}
        return any((base.__module__, base.__name__) in classes for base in type(instance).__mro__)


def check_attributes(instance: object) -> None:
    """Check that a PaddleSpeech object has the `REQUIRED_ATTRIBUTES` of its class and its bases.

    Raises:
        TypeError: If an attribute is missing.
    """
    for base in type(instance).__mro__:
        for path in REQUIRED_ATTRIBUTES.get(base.__name__, ()):
            try:
                attrgetter(path)(instance)
            except AttributeError:
                raise TypeError(
                    f"this {base.__name__} has no attribute {path}, which controls and timestamps need"
                ) from None


def find_class_name(instance: object, class_names: Collection[str]) -> str | None:
    """Return the name of the nearest base class of `instance` that is in `class_names`, or None.

    Classes are matched by name so that PaddleSpeech need not be imported.
    """
    return next((base.__name__ for base in type(instance).__mro__ if base.__name__ in class_names), None)


T2S_PACKAGE = "paddlespeech.t2s"
MODULES_PACKAGE = f"{T2S_PACKAGE}.modules"
_MODELS = f"{T2S_PACKAGE}.models"
_FRONTEND = f"{T2S_PACKAGE}.frontend"
_SYN_UTILS = f"{T2S_PACKAGE}.exps.syn_utils"
_ENGINES = "paddlespeech.server.engine.tts"

# Read without patching.
FASTSPEECH2_CLASS = NameGroup("building the model", f"{_MODELS}.fastspeech2:FastSpeech2")
ENGLISH_NORMALIZER = NameGroup("aligning English words", f"{_FRONTEND}.normalizer.normalizer:normalize")
CHINESE_NUMBER_READER = NameGroup("<say-as interpret-as>", f"{_FRONTEND}.zh_normalization.num:num2str")
PINYIN_LEXICON = NameGroup("<say-as pinyin>", f"{_FRONTEND}.generate_lexicon:generate_lexicon")

# Patched by `patch_paddlespeech` and by every `paddle-predictor run`.
REPLACED_LAYERS = NameGroup(
    "replacing the layers",
    f"{MODULES_PACKAGE}.masked_fill:masked_fill",
    f"{MODULES_PACKAGE}.predictor.duration_predictor:DurationPredictor",
    f"{MODULES_PACKAGE}.predictor.duration_predictor:DurationPredictorLoss",
    f"{MODULES_PACKAGE}.predictor.length_regulator:LengthRegulator",
    f"{MODULES_PACKAGE}.predictor.variance_predictor:VariancePredictor",
    f"{_MODELS}.jets.length_regulator:GaussianUpsampling",
    f"{_MODELS}.vits.duration_predictor:StochasticDurationPredictor",
)
GET_AM_INFERENCE = NameGroup("finding the model's files", f"{_SYN_UTILS}:get_am_inference")
AM_TO_STATIC = NameGroup("exporting a model", f"{_SYN_UTILS}:am_to_static")

# Patched by `control`, and by `run` with controls.
GET_INPUT_IDS = NameGroup(
    "associating phone ids with their text",
    f"{_FRONTEND}.zh_frontend:Frontend.get_input_ids",
    f"{_FRONTEND}.zh_frontend:Frontend.get_input_ids_ssml",
    f"{_FRONTEND}.phonectic:English.get_input_ids",
    f"{_FRONTEND}.mix_frontend:MixFrontend.get_input_ids",
    f"{_FRONTEND}.canton_frontend:CantonFrontend.get_input_ids",
)
RUN_FRONTEND = NameGroup("keeping VITS's blanks in SSML", f"{_SYN_UTILS}:run_frontend")
GET_SENTENCES = NameGroup("each text's utt_id", f"{_SYN_UTILS}:get_sentences")
DATA_TABLE_ROW = NameGroup("each text's utt_id", f"{T2S_PACKAGE}.datasets.data_table:DataTable.__getitem__")
SERVER_REQUEST = NameGroup(
    "the timestamps of a request", f"{_ENGINES}.python.tts_engine:PaddleTTSConnectionHandler.run"
)

# Patched by `run` with controls.
ACOUSTIC_MODELS = NameGroup(
    "applying the controls",
    f"{_MODELS}.fastspeech2.fastspeech2:FastSpeech2",
    f"{_MODELS}.fastspeech2.fastspeech2:StyleFastSpeech2Inference",
    f"{_MODELS}.speedyspeech.speedyspeech:SpeedySpeech",
    f"{_MODELS}.jets.jets:JETS",
    f"{_MODELS}.vits.vits:VITS",
    f"{_MODELS}.tacotron2.tacotron2:Tacotron2",
    f"{_MODELS}.transformer_tts.transformer_tts:TransformerTTS",
    f"{_MODELS}.diffsinger.diffsinger:DiffSinger",
    f"{_MODELS}.ernie_sat.ernie_sat:ErnieSAT",
)
GRAPH_RUNNERS = NameGroup(
    "rejecting exported models",
    f"{_SYN_UTILS}:get_predictor",
    f"{_SYN_UTILS}:get_sess",
    f"{T2S_PACKAGE}.exps.lite_syn_utils:get_lite_predictor",
)
GRAPH_ENGINES = NameGroup(
    "rejecting exported models",
    f"{_ENGINES}.online.onnx.tts_engine:TTSServerExecutor._init_from_path",
    f"{_ENGINES}.paddleinference.tts_engine:TTSServerExecutor._init_from_path",
)
GET_CHUNKS = NameGroup("the timestamps of a streamed text", f"{_SYN_UTILS}:get_chunks")
ONLINE_ENGINE = NameGroup(
    "finding the model's files", f"{_ENGINES}.online.python.tts_engine:TTSServerExecutor._init_from_path"
)
BATCH_INPUT = NameGroup("SSML in batch input", "paddlespeech.cli.tts.infer:TTSExecutor.get_input_source")

# The attributes that are read or overridden on a copy, by the name of the object's class.
# fmt: off
REQUIRED_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    "FastSpeech2": (
        "inference", "encoder_infer", "encoder", "length_regulator", "pitch_embed", "energy_embed",
        "duration_predictor", "pitch_predictor", "energy_predictor", "_source_mask", "reduction_factor",
        "odim", "spk_embed_dim", "decoder_type", "decoder", "postnet",
    ),
    "SpeedySpeech": ("inference", "encoder", "length_regulator"),
    "JETS": (
        "inference", "fs", "generator.upsample_factor", "generator.encoder", "generator.length_regulator",
        "generator.pitch_embed", "generator.energy_embed", "generator.spks",
    ),
    "VITS": (
        "inference", "fs", "generator.upsample_factor", "generator.inference", "generator.text_encoder",
        "generator.duration_predictor", "generator.pad1d", "generator.spks",
    ),
    "FastSpeech2Inference": ("acoustic_model", "normalizer.mu", "normalizer.sigma"),
    "SpeedySpeechInference": ("acoustic_model",),
    "JETSInference": ("acoustic_model",),
    "VITSInference": ("acoustic_model",),
    "PositionalEncoding": ("extend_pe", "d_model", "reverse"),
    "RelPositionalEncoding": ("extend_pe", "d_model"),
    "TTSExecutor": ("infer", "infer_onnx", "_init_from_path", "_is_job_input"),
    "PaddleTTSConnectionHandler": ("executor.am_inference",),
    # With g2pW, this frontend also needs `corrector.correct_pronunciation`.
    "Frontend": (
        "get_input_ids", "vocab_phones", "vocab_tones", "punc", "rhy_phns", "use_rhy", "g2p_model",
        "add_sp_if_no", "text_normalizer.normalize", "_g2p", "_g2p_assign", "_merge_erhua", "_get_phone_tone",
        "_p2id",
    ),
    "English": ("get_input_ids", "vocab_phones", "vocab.stoi", "backend.homograph2features"),
    "MixFrontend": ("zh_frontend", "en_frontend", "split_by_lang", "sp_id"),
    "CantonFrontend": ("get_input_ids", "vocab_phones", "text_normalizer.normalize"),
}
# fmt: on

# The attributes that only some configurations have, and those that an executor sets when it loads its model.
OPTIONAL_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    "FastSpeech2": ("spk_embedding_table", "tone_embedding_table"),
    "SpeedySpeech": ("encoder.spk_emb", "encoder.embedding.tone_embedding"),
    "Frontend": ("corrector.correct_pronunciation", "pinyin2phone"),
    "TTSExecutor": ("frontend", "am_inference", "voc_inference", "am_config", "phones_dict", "am_stat"),
}

# The parameters that are passed or read by name, by the name of the class and its method.
REQUIRED_PARAMETERS: dict[str, tuple[str, ...]] = {
    "FastSpeech2.inference": ("durations", "use_teacher_forcing", "spk_id", "spk_emb", "tone_id"),
    "FastSpeech2.encoder_infer": ("spk_id", "spk_emb", "tone_id"),
    "SpeedySpeech.inference": ("tones", "durations", "spk_id"),
    "JETS.inference": ("use_alignment_module",),
    "VITS.inference": ("sids", "durations", "use_teacher_forcing", "alpha"),
}


def check_parameters(instance: object) -> None:
    """Check that PaddleSpeech's own methods of a model have their `REQUIRED_PARAMETERS`.

    Raises:
        TypeError: If a parameter is missing.
    """
    for base in type(instance).__mro__:
        for qualified_name, expected in REQUIRED_PARAMETERS.items():
            class_name, method_name = qualified_name.split(".")
            if base.__name__ == class_name and base.__module__.startswith(T2S_PACKAGE):
                actual = inspect.signature(getattr(base, method_name)).parameters
                if missing := [name for name in expected if name not in actual]:
                    raise TypeError(
                        f"this {qualified_name} has no parameter {missing[0]}, "
                        "which controls and timestamps need"
                    )
