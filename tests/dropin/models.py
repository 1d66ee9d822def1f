"""Small versions of PaddleSpeech's acoustic models, and inputs for them.

A function that has a model's name builds that model, in eval mode.
"""

import copy
import inspect
import zlib  # noqa: F401  Paddle 2.6.2 can crash unless zlib is imported first.

import numpy as np

import paddle
from paddlespeech.t2s.models.diffsinger import DiffSinger
from paddlespeech.t2s.models.fastspeech2 import FastSpeech2, FastSpeech2Inference
from paddlespeech.t2s.models.jets import JETS, JETSInference
from paddlespeech.t2s.models.speedyspeech import SpeedySpeech, SpeedySpeechInference
from paddlespeech.t2s.models.vits import VITS, VITSInference
from paddlespeech.t2s.modules.normalizer import ZScore

PHONE_COUNT, MEL_COUNT = 20, 8
TRANSFORMER_SIZES = {
    **{"adim": 16, "aheads": 2, "elayers": 1, "eunits": 16, "dlayers": 1, "dunits": 16},
    **{f"{name}_predictor_chans": 16 for name in ("duration", "pitch", "energy")},
}
FASTSPEECH2 = {**TRANSFORMER_SIZES, "postnet_layers": 2, "postnet_chans": 8, "pitch_predictor_kernel_size": 5}
CNN_DECODER = {"decoder_type": "cnndecoder", "cnn_postnet_resblock_kernel_sizes": [8, 8]}
# A HiFi-GAN generator with a hop length of 2 samples.
HIFIGAN_SIZES = {
    "channels": 16,
    "upsample_scales": [2],
    "upsample_kernel_sizes": [4],
    "resblock_kernel_sizes": [3],
    "resblock_dilations": [[1]],
}


def get_default_argument(model_class, parameter_name):
    return inspect.signature(model_class.__init__).parameters[parameter_name].default


def perturb_duration_predictor(model):
    """Return `model` in eval mode, predicting a few frames per phone, with no flow left as the identity."""
    rng = np.random.default_rng(0)
    for name, weight in model.named_parameters():
        if name.endswith(("duration_predictor.linear.bias", "duration_predictor.layers.3.bias")):
            weight.set_value(np.array([1.4], "float32"))
        elif name.endswith(("duration_predictor.linear.weight", "duration_predictor.layers.3.weight")):
            weight.set_value(weight.numpy() * 0.2)
        elif "duration_predictor" in name and not weight.numpy().any():
            weight.set_value(0.1 * rng.standard_normal(weight.shape).astype("float32"))
    model.eval()
    return model


def make_fastspeech2(phone_count=PHONE_COUNT, mel_count=MEL_COUNT, **config):
    config = copy.deepcopy({**FASTSPEECH2, **config})
    return perturb_duration_predictor(FastSpeech2(phone_count, mel_count, **config))


def make_speedyspeech_config(mel_count=MEL_COUNT):
    sizes = {f"{name}_hidden_size": 16 for name in ("encoder", "duration_predictor", "decoder")}
    dilations = {"encoder_dilations": [1, 3], "decoder_dilations": [1, 3]}
    return {"decoder_output_size": mel_count, **dilations, **sizes}


def make_speedyspeech(phone_count=PHONE_COUNT, mel_count=MEL_COUNT, tones=5, **config):
    config = {**make_speedyspeech_config(mel_count), **config}
    return perturb_duration_predictor(SpeedySpeech(phone_count, tone_size=tones, **config))


def make_gan_config(model_class, generator_overrides):
    generator = get_default_argument(model_class, "generator_params")
    discriminator = get_default_argument(model_class, "discriminator_params")
    scale = {**discriminator["scale_discriminator_params"], "channels": 16, "max_downsample_channels": 16}
    period = {**discriminator["period_discriminator_params"], "channels": 4, "max_downsample_channels": 4}
    return {
        "generator_params": {**generator, "segment_size": 4, **generator_overrides},
        "discriminator_params": {
            **discriminator,
            "periods": [2],
            "scale_discriminator_params": scale,
            "period_discriminator_params": period,
        },
    }


def make_jets_config():
    vocoder = {**HIFIGAN_SIZES, "nonlinear_activation": "leakyrelu"}
    vocoder = {f"generator_{key}": value for key, value in vocoder.items()}
    return make_gan_config(JETS, {**TRANSFORMER_SIZES, **vocoder})


def make_vits_config():
    sizes = {"hidden_channels": 16, "text_encoder_blocks": 1, "posterior_encoder_layers": 2, "flow_flows": 1}
    vocoder = {f"decoder_{key}": value for key, value in HIFIGAN_SIZES.items()}
    return make_gan_config(VITS, {**sizes, **vocoder})


def make_jets(phone_count=PHONE_COUNT):
    return perturb_duration_predictor(JETS(phone_count, MEL_COUNT, **make_jets_config()))


def make_vits(phone_count=PHONE_COUNT):
    return perturb_duration_predictor(VITS(phone_count, MEL_COUNT, **make_vits_config()))


def make_diffsinger():
    denoiser = {
        **get_default_argument(DiffSinger, "denoiser_params"),
        **{"in_channels": MEL_COUNT, "out_channels": MEL_COUNT, "layers": 2, "stacks": 1},
        **{"residual_channels": 8, "gate_channels": 16, "skip_channels": 8, "aux_channels": 16},
    }
    diffusion = {
        **get_default_argument(DiffSinger, "diffusion_params"),
        "num_train_timesteps": 60,
        "num_max_timesteps": 60,
    }
    config = {"fastspeech2_params": FASTSPEECH2, "denoiser_params": denoiser, "diffusion_params": diffusion}
    mel_limit = paddle.ones([MEL_COUNT])
    return perturb_duration_predictor(DiffSinger(-mel_limit, mel_limit, PHONE_COUNT, MEL_COUNT, **config))


def make_normalizer():
    return ZScore(paddle.linspace(-1, 1, MEL_COUNT), paddle.linspace(1, 2, MEL_COUNT))


def make_am_inference(model_name, model=None):
    """Return the wrapper that a recipe calls, around `model` or else a new model of this name."""
    model = model or globals()[f"make_{model_name}"]()
    if model_name in ("jets", "vits"):
        return (JETSInference if model_name == "jets" else VITSInference)(model)
    wrapper_class = FastSpeech2Inference if model_name == "fastspeech2" else SpeedySpeechInference
    return wrapper_class(make_normalizer(), model)


def make_phone_ids(length, high=PHONE_COUNT):
    return paddle.to_tensor(np.random.default_rng(length).integers(1, high, length))


def make_training_batch(lengths):
    """Return a padded training batch, by the names of FastSpeech2's parameters."""
    rng = np.random.default_rng(0)
    is_valid = np.arange(max(lengths)) < np.array(lengths)[:, None]
    durations = rng.integers(1, 5, is_valid.shape) * is_valid
    shapes = {
        "speech": (len(lengths), durations.sum(1).max(), MEL_COUNT),
        "pitch": (*is_valid.shape, 1),
        "energy": (*is_valid.shape, 1),
    }
    batch = {name: rng.standard_normal(shape, "float32") for name, shape in shapes.items()}
    batch.update(text=rng.integers(1, PHONE_COUNT, is_valid.shape) * is_valid, text_lengths=np.array(lengths))
    batch.update(durations=durations, speech_lengths=durations.sum(1))
    return {name: paddle.to_tensor(value) for name, value in batch.items()}
