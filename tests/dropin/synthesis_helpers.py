"""PaddleSpeech's frontends and small acoustic models for tests of text synthesis, at 80 frames a second.

PaddleSpeech is imported on first use, so test modules can import this one where it is not installed.
"""

import itertools
from functools import cache, partialmethod

import numpy as np
import pytest
from offline_frontends import list_english_phones, patch_english_g2p

import paddle_predictor as pp
import paddle

FRAMES_PER_SECOND = 80
MODEL_NAMES = ["fastspeech2", "speedyspeech", "jets", "vits"]


class Frontends:
    """The Chinese (`zh`), English (`en`) and mixed (`mix`) frontends, which share one phone map."""

    def __init__(self, directory):
        import recipe

        from paddlespeech.t2s.frontend.generate_lexicon import generate_lexicon
        from paddlespeech.t2s.frontend.mix_frontend import MixFrontend
        from paddlespeech.t2s.frontend.zh_frontend import Frontend

        patch_english_g2p()
        english_phones = list_english_phones()
        self.phones = list(dict.fromkeys([*recipe.PHONES, *recipe.TONELESS, *english_phones, *"，。？！"]))
        self.phones += ["sp1", "sp2", "sp3", "sp4"]
        self.phones_dict, self.tones_dict = directory / "phones.txt", directory / "tones.txt"
        recipe.write_id_map(self.phones_dict, self.phones)
        recipe.write_id_map(self.tones_dict, "012345")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Frontend, "__init__", partialmethod(Frontend.__init__, g2p_model="pypinyin"))
            patch.setattr(Frontend, "_init_pypinyin", lambda frontend: None)
            self.mix = MixFrontend(phone_vocab_path=self.phones_dict, tone_vocab_path=self.tones_dict)
        self.zh, self.en = self.mix.zh_frontend, self.mix.en_frontend
        # <say-as pinyin> needs this table, which the frontend builds only for its other G2P models.
        self.zh.pinyin2phone = generate_lexicon(with_tone=True, with_erhua=False)
        self.model_files = {
            "config": {"fs": 160, "n_shift": 2},
            "phones_dict": self.phones_dict,
            "pitch_stats": (5.3, 0.2),
        }

    def make_am_inference(self, model_name="fastspeech2"):
        """Return a new `am_inference` wrapper around the cached model of this name."""
        import models

        return models.make_am_inference(model_name, get_model(model_name, len(self.phones)))

    def make_synthesizer(self, language="zh", model_name="fastspeech2", **options):
        return pp.Synthesizer(
            getattr(self, language), self.make_am_inference(model_name), **{**self.model_files, **options}
        )

    def make_controlled_model(self, language="zh", model_name="fastspeech2", **controls):
        return ControlledModel(self, language, model_name, controls)


@cache
def get_model(model_name, phone_count):
    import models

    paddle.seed(0)
    if model_name == "speedyspeech":
        return models.make_speedyspeech(phone_count, tones=6)
    return getattr(models, f"make_{model_name}")(phone_count)


class ControlledModel:
    """An `am_inference` wrapper under `control`, called as the model's recipe script calls it."""

    def __init__(self, frontends, language, model_name, controls):
        self.frontend, self.language, self.model_name = getattr(frontends, language), language, model_name
        self.am = frontends.make_am_inference(model_name)
        self.voice = pp.control(self.am, **frontends.model_files, **controls)

    def tokenize(self, text, **options):
        """Return the model's positional arguments for each call."""
        if self.model_name == "vits" and self.language == "zh":
            options["add_blank"] = True
        if self.model_name == "speedyspeech":
            options["get_tone_ids"] = True
        result = self.frontend.get_input_ids(text, **{"merge_sentences": False, **options})
        return list(zip(*(result[key] for key in ("phone_ids", "tone_ids") if key in result)))

    def synthesize(self, text, **options):
        """Return the timestamps of `text`, after checking that they end where `self.output` does."""
        paddle.seed(0)
        with paddle.no_grad():
            outputs = [self.am(*inputs).numpy() for inputs in self.tokenize(text, **options)]
        self.output = np.concatenate(outputs)
        times = self.voice.times
        assert len(self.output) == count_frames(times.phones).sum() * (2 if self.output.ndim == 1 else 1)
        return times


def count_frames(spans):
    return np.array([round((span.end - span.start) * FRAMES_PER_SECOND) for span in spans])


def count_gap_frames(times):
    """Return the number of frames between each `written` span and the next one, or the end."""
    bounds = [(span.start, span.end) for span in times.written] + [(times.phones[-1].end, None)]
    return [round((start - end) * FRAMES_PER_SECOND) for (_, end), (start, _) in itertools.pairwise(bounds)]


def get_labels(spans):
    return [span.label for span in spans]
