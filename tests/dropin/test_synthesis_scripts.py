"""PaddleSpeech's unmodified scripts synthesize Chinese text, with and without `paddle-predictor run`.

Each fixture is one process that runs many scripts as the jobs of `jobs.py`.
"""

import numpy as np
import pytest
import yaml
from helpers import assert_allclose, to_tensor

import paddle_predictor as pp
import paddle

pytestmark = [pytest.mark.paddlespeech, pytest.mark.xdist_group("scripts")]
SCRIPT_NAMES = ["fastspeech2", "speedyspeech", "jets", "vits", "streaming", "executor"]
EXPORTING_SCRIPT_NAMES = ["fastspeech2", "speedyspeech", "jets", "streaming"]
FRAME_SECONDS = 1 / 80
ALPHA, PAUSE_SECONDS = 1.27, 0.3
SURROGATE_TEXT = "你好\ud83d，再见。"
EXIT_MESSAGES = {
    "tacotron2": "support FastSpeech2, SpeedySpeech, JETS, VITS; got Tacotron2",
    "control": "applies controls of its own",
    "synthesizer": "applies controls of its own",
    "no model files": "pass the recipe's YAML as config",
    "graph runner": "a graph that is already exported",
    "foreign graph": "a graph that is already exported",
    "speedyspeech pitch": "pitch_shift is not supported for SpeedySpeech",
}


def make_script_job(script_name, output_directory, *extra_flags):
    """Return the job in which a script synthesizes `sentences.txt` into `output_directory`."""
    import recipe

    flags = ["--ngpu=0", "--text=sentences.txt", f"--output_dir={output_directory}", *extra_flags]
    if script_name == "executor":
        return ["call_executor", f"{output_directory}/001.wav"]
    if script_name in ("jets", "vits"):
        return [f"{script_name}.synthesize_e2e", *format_gan_flags(script_name), *flags]
    if script_name == "streaming":
        return [
            "synthesize_streaming",
            *recipe.format_flags(recipe.get_model_arguments("cnndecoder")),
            *flags,
        ]
    return ["synthesize_e2e", *recipe.format_flags(recipe.get_model_arguments(script_name)), *flags]


def format_gan_flags(name):
    return [f"--config=conf/{name}.yaml", f"--ckpt=exp/{name}.pdz", "--phones_dict=dump/phone_id_map.txt"]


class JobProcess:
    """The results of one process. Job J writes into the directory `name/J`, which this creates."""

    def __init__(self, recipe_directory, name, jobs, run_flags=None):
        import recipe

        self.directory = recipe_directory / name
        for job_name in jobs:
            (self.directory / job_name).mkdir(parents=True)
        launcher = ["-m", "paddle_predictor", "run", *run_flags, "--"] if run_flags else []
        self.results, self.stderr = recipe.run_jobs(recipe_directory, jobs, *launcher)

    def get_output_path(self, job_name, filename):
        assert self.results[job_name].error is None, self.results[job_name].error
        return self.directory / job_name / filename

    def read_wav(self, job_name, stem="001"):
        """Return the samples and the sample rate."""
        import soundfile

        return soundfile.read(self.get_output_path(job_name, f"{stem}.wav"))

    def get_wav_seconds(self, job_name, stem="001"):
        samples, sample_rate = self.read_wav(job_name, stem)
        return len(samples) / sample_rate

    def get_timestamps(self, job_name, text_index=0):
        assert self.results[job_name].error is None, self.results[job_name].error
        return self.results[job_name].timestamps[text_index]

    def list_utt_ids(self, job_name):
        return [times["utt_id"] for times in self.results[job_name].timestamps]


@pytest.fixture(scope="module")
def unpatched(recipe_directory):
    jobs = {name: make_script_job(name, f"unpatched/{name}") for name in SCRIPT_NAMES}
    return JobProcess(recipe_directory, "unpatched", jobs)


@pytest.fixture(scope="module")
def timestamped(recipe_directory):
    """A process with `--timestamps` and no control."""
    import recipe

    for filename, contents in {
        "batch.txt": f"\ufeffa {recipe.SSML}\r\nb 再见。\r\n",
        "invalid_batch.txt": "first 你好。\nbad <speak>\nlast 再见。\n",
        "repeated.txt": "a 你好。\nb 好。\na 再见。\n",
        "blank_line.txt": "a 你好。\n\nb 再见。\n",
        "short.txt": "short 好。\nlonger 你好欢迎使用语音合成\n",
    }.items():
        (recipe_directory / filename).write_text(contents, "utf-8")

    jobs = {name: make_script_job(name, f"timestamped/{name}") for name in SCRIPT_NAMES}
    model_flags = recipe.format_flags(recipe.get_model_arguments())
    for name, command in {
        "table": ["synthesize", *model_flags],
        "jets table": ["jets.synthesize", *format_gan_flags("jets")],
    }.items():
        jobs[name] = [
            *command,
            "--ngpu=0",
            "--test_metadata=metadata.jsonl",
            f"--output_dir=timestamped/{name}",
        ]
    for name in ("batch", "invalid_batch", "repeated"):
        jobs[name] = ["run_tts_command", "", f"--input={name}.txt", f"--output=timestamped/{name}/out.wav"]
    jobs["stdin"] = ["run_tts_command", f"{recipe.SSML}\nb 再见。\n", "--output=timestamped/stdin/out.wav"]
    for name in ("invalid_batch", "repeated", "blank_line"):
        job_name = f"{name} sentences"
        jobs[job_name] = make_script_job("fastspeech2", f"timestamped/{job_name}", f"--text={name}.txt")
    jobs["short"] = make_script_job(
        "streaming", "timestamped/short", "--text=short.txt", "--am_streaming=true"
    )
    jobs["surrogate"] = ["call_executor", "timestamped/surrogate/001.wav", SURROGATE_TEXT]
    jobs["training"] = ["save_training_step", "timestamped/training/values.npy"]
    return JobProcess(recipe_directory, "timestamped", jobs, ["--timestamps=timestamped/times.jsonl"])


@pytest.fixture(scope="module")
def slowed(recipe_directory):
    """A process with `--alpha`, `--pause` and `--timestamps`, in which the scripts also save their graphs."""
    import recipe

    jobs = {}
    for name in SCRIPT_NAMES:
        export_flags = [f"--inference_dir=slowed/{name}"] if name in EXPORTING_SCRIPT_NAMES else []
        jobs[name] = make_script_job(name, f"slowed/{name}", *export_flags)

    recipe.add_parallel_wavegan(recipe_directory)
    # This script removes the spaces from a text, so its SSML can have no attributes.
    (recipe_directory / "reloading.txt").write_text("001 <speak>你好；今天<break/>再见</speak>\n", "utf-8")
    files = recipe.get_model_arguments("speedyspeech")
    reloading_arguments = {
        "speedyspeech-config": files["am_config"],
        "speedyspeech-checkpoint": files["am_ckpt"],
        "speedyspeech-stat": files["am_stat"],
        "phones-dict": files["phones_dict"],
        "tones-dict": files["tones_dict"],
        "pwg-config": "pwg_baker_ckpt_0.4/pwg_default.yaml",
        "pwg-checkpoint": "pwg_baker_ckpt_0.4/pwg_snapshot_iter_400000.pdz",
        "pwg-stat": files["am_stat"],
        "text": "reloading.txt",
        "output-dir": "slowed/reloading",
        "inference-dir": "slowed/reloading",
        "ngpu": 0,
    }
    runner_flags = ["--device=cpu", "--inference_dir=slowed", "--test_metadata=metadata.jsonl"]
    jobs |= {
        "reloading": ["speedyspeech.synthesize_e2e", *recipe.format_flags(reloading_arguments)],
        "tacotron2": ["infer_tacotron2"],
        "control": ["infer_with_control"],
        "no model files": ["infer_without_model_files"],
        "training": ["save_training_step", "slowed/training/values.npy"],
        "graph runner": ["ort_predict", *runner_flags, "--output_dir=unused"],
    }
    flags = [f"--alpha={ALPHA}", f"--pause=sp={PAUSE_SECONDS}", "--pause=；=1"]
    return JobProcess(recipe_directory, "slowed", jobs, [*flags, "--timestamps=slowed/times.jsonl"])


@pytest.fixture(scope="module")
def pitch_shifted(recipe_directory, slowed):
    """A process with `--pitch-shift` and `--min-frames`."""
    import recipe

    (recipe_directory / "corpus/Wave").mkdir(parents=True)
    (recipe_directory / "corpus/Wave/u.wav").touch()
    (recipe_directory / "durations.txt").write_text("u|baker|n 10 i3 15 sp 5 h 8 ao3 12\n")
    files = recipe.get_model_arguments()
    gta_arguments = {
        "fastspeech2-config": files["am_config"],
        "fastspeech2-checkpoint": files["am_ckpt"],
        "fastspeech2-stat": files["am_stat"],
        "phones-dict": files["phones_dict"],
        "rootdir": "corpus",
        "dur-file": "durations.txt",
        "output-dir": "pitch_shifted/gta",
        "ngpu": 0,
    }
    jobs = {
        "fastspeech2": make_script_job("fastspeech2", "pitch_shifted/fastspeech2"),
        "jets": make_script_job("jets", "pitch_shifted/jets"),
        "speedyspeech pitch": make_script_job("speedyspeech", "unused"),
        "subclass": ["infer_with_subclass", "pitch_shifted/subclass/mel.npy"],
        "gta": ["fastspeech2.gen_gta_mel", *recipe.format_flags(gta_arguments)],
        "foreign graph": ["infer_with_loaded_graph", "slowed/fastspeech2/fastspeech2_csmsc"],
        "synthesizer": ["create_synthesizer"],
    }
    return JobProcess(recipe_directory, "pitch_shifted", jobs, ["--pitch-shift=2", "--min-frames=9"])


def count_phone_frames(times):
    frames = np.array([(phone["end"] - phone["start"]) / FRAME_SECONDS for phone in times["phones"]])
    assert_allclose(frames, frames.round(), 1e-3)
    return frames.round()


def make_pause_mask(times):
    return np.array([phone["label"] == "sp" for phone in times["phones"]])


def list_gap_seconds(times):
    return [after["start"] - before["end"] for before, after in zip(times["written"], times["written"][1:])]


def make_ids(phones):
    import recipe

    return to_tensor([recipe.PHONES.index(phone) for phone in phones.split()])


@pytest.mark.parametrize("script_name", SCRIPT_NAMES)
def test_waveform_without_controls_equals_paddlespeechs(unpatched, timestamped, script_name):
    (actual, _), (expected, _) = timestamped.read_wav(script_name), unpatched.read_wav(script_name)
    assert expected.std() > 0.003
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2**-15)


@pytest.mark.parametrize("script_name", [name for name in SCRIPT_NAMES if name != "vits"])
def test_alpha_scales_the_total_duration_of_all_sentences(timestamped, slowed, script_name):
    unscaled_times = timestamped.get_timestamps(script_name)
    is_pause = make_pause_mask(unscaled_times)
    speech_seconds = slowed.get_wav_seconds(script_name) - PAUSE_SECONDS * is_pause.sum()
    expected_frames = ALPHA * count_phone_frames(unscaled_times)[~is_pause].sum()
    assert abs(speech_seconds / FRAME_SECONDS - expected_frames) <= 0.501


def test_alpha_scales_the_first_word_of_vits(timestamped, slowed):
    """Later sentences get different noise, because the first one samples noise for more frames."""
    unscaled, scaled = (
        count_phone_frames(process.get_timestamps("vits"))[:6].sum() for process in (timestamped, slowed)
    )
    assert abs(scaled - ALPHA * unscaled) <= 0.501


@pytest.mark.parametrize("script_name", SCRIPT_NAMES)
def test_pauses_have_the_requested_duration(slowed, script_name):
    times = slowed.get_timestamps(script_name)
    pause_frames = count_phone_frames(times)[make_pause_mask(times)]
    assert len(pause_frames) >= 7 and (pause_frames == round(PAUSE_SECONDS / FRAME_SECONDS)).all()


@pytest.mark.parametrize("script_name", SCRIPT_NAMES)
def test_timestamps_are_contiguous_and_end_with_the_waveform(slowed, script_name):
    times = slowed.get_timestamps(script_name)
    for tier in ("sentences", "phones"):
        assert times[tier][-1]["end"] == pytest.approx(slowed.get_wav_seconds(script_name), abs=1e-5)
        assert [span["start"] for span in times[tier]] == [0, *(span["end"] for span in times[tier][:-1])]


@pytest.mark.parametrize("script_name", SCRIPT_NAMES)
def test_timestamps_contain_the_utt_id_text_and_words(slowed, script_name):
    import recipe

    times = slowed.get_timestamps(script_name)
    assert slowed.list_utt_ids(script_name) == ([None] if script_name == "executor" else ["001", "002"])
    assert times["text"] == recipe.TEXTS["001"]
    assert "".join(word["label"] for word in times["words"]) == "你好欢迎使用语音合成今天天气很好我们出去走走"


@pytest.mark.parametrize("job_name", ["jets table", "table"])
def test_phone_ids_from_a_data_table_keep_their_utt_id(timestamped, job_name):
    times = timestamped.get_timestamps(job_name)
    assert (times["utt_id"], times["words"], times["phones"][2]["label"]) == ("ids", [], "sp")
    assert times["phones"][-1]["end"] == pytest.approx(timestamped.get_wav_seconds(job_name, "ids"), abs=1e-5)


@pytest.mark.parametrize("job_name, utt_ids", [("batch", ["a", "b"]), ("stdin", ["1", "b"])])
def test_batch_input_supports_ssml_and_keeps_utt_ids(timestamped, job_name, utt_ids):
    assert list_gap_seconds(timestamped.get_timestamps(job_name))[1] == pytest.approx(0.8)
    assert timestamped.list_utt_ids(job_name) == utt_ids
    for index, utt_id in enumerate(utt_ids):
        end = timestamped.get_timestamps(job_name, index)["phones"][-1]["end"]
        assert end == pytest.approx(timestamped.get_wav_seconds(job_name, f"out_{utt_id}"), abs=1e-5)


def test_invalid_batch_line_fails_alone_and_is_named(timestamped):
    result = timestamped.results["invalid_batch"]
    assert result.error == "exit: 1" and "ValueError: utt_id 'bad': " in result.stdout
    assert timestamped.list_utt_ids("invalid_batch") == ["first", "last"]


def test_invalid_line_of_a_sentences_file_is_named(timestamped):
    assert "ValueError: utt_id 'bad': " in timestamped.results["invalid_batch sentences"].error


@pytest.mark.parametrize("job_name", ["repeated", "repeated sentences"])
def test_repeated_utt_id_raises_before_any_synthesis(timestamped, job_name):
    assert "utt_id 'a' is repeated" in timestamped.results[job_name].error
    assert not list((timestamped.directory / job_name).iterdir())


def test_blank_line_of_a_sentences_file_repeats_no_timestamps(timestamped):
    assert timestamped.list_utt_ids("blank_line sentences") == ["a", "b"]


def test_text_with_a_lone_surrogate_gets_timestamps(timestamped):
    times = timestamped.get_timestamps("surrogate")
    assert times["text"] == SURROGATE_TEXT
    assert times["phones"][-1]["end"] == pytest.approx(timestamped.get_wav_seconds("surrogate"), abs=1e-5)


def test_short_streamed_texts_are_not_truncated(timestamped):
    assert timestamped.list_utt_ids("short") == ["short", "longer"]
    for index, utt_id in enumerate(["short", "longer"]):
        end = timestamped.get_timestamps("short", index)["phones"][-1]["end"]
        assert end == pytest.approx(timestamped.get_wav_seconds("short", utt_id), abs=1e-5)
    # The second text ends inside the padding of the first chunk.
    assert 42 < timestamped.get_wav_seconds("short", "longer") / FRAME_SECONDS < 54


def test_script_that_reloads_its_own_graph_gets_pauses_ssml_and_timestamps(slowed):
    times = slowed.get_timestamps("reloading")
    assert list_gap_seconds(times) == pytest.approx([1, 0.4])
    assert times["phones"][-1]["end"] == pytest.approx(slowed.get_wav_seconds("reloading"), abs=1e-5)


def test_subclass_that_overrides_inference_is_controlled(pitch_shifted):
    assert len(np.load(pitch_shifted.get_output_path("subclass", "mel.npy"))) == 2 * 9


@pytest.mark.parametrize(
    "graph_path",
    [
        "fastspeech2/fastspeech2_csmsc",
        "streaming/fastspeech2_csmsc_am_encoder_infer",
        "reloading/speedyspeech",
    ],
)
def test_export_logs_the_included_and_the_missing_controls(slowed, graph_path):
    (line,) = [line for line in slowed.stderr.splitlines() if f"graph slowed/{graph_path}.*" in line]
    included, missing = line.split("lacks")
    assert f"alpha={ALPHA}, pause sp={PAUSE_SECONDS}" in included and "pause ；=1" in missing


def test_controls_do_not_affect_training_or_validation(timestamped, slowed):
    actual, expected = (
        np.load(process.get_output_path("training", "values.npy")) for process in (slowed, timestamped)
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("script_name", EXPORTING_SCRIPT_NAMES)
def test_exported_graph_contains_the_controls(slowed, script_name):
    import recipe

    from paddle_predictor.export.sessions import create_paddle_session

    times = slowed.get_timestamps(script_name, 1)
    phones = recipe.TONELESS if script_name == "speedyspeech" else recipe.PHONES
    ids = np.array([phones.index(phone["label"]) for phone in times["phones"]])
    tones = np.array([0, 4, 0, 4, 0])[: len(ids)]
    graph_name = (
        "fastspeech2_csmsc_am_encoder_infer" if script_name == "streaming" else f"{script_name}_csmsc"
    )
    session = create_paddle_session(slowed.directory / script_name, graph_name)
    output = session({"text": ids, "phones": ids, "tones": tones})[0]
    frame_counts = {"jets": len(output) / recipe.GAN_HOP_LENGTH, "streaming": output.size / 384}
    assert frame_counts.get(script_name, len(output)) == count_phone_frames(times).sum()


def test_pitch_shift_applies_to_synthesis_but_not_to_ground_truth_aligned_mels(in_recipe, pitch_shifted):
    import recipe
    from yacs.config import CfgNode

    from paddlespeech.t2s.exps.syn_utils import get_am_inference, get_voc_inference
    from paddlespeech.t2s.models.fastspeech2 import StyleFastSpeech2Inference

    files = recipe.get_model_arguments()
    am_config, vocoder_config = (
        CfgNode(yaml.safe_load((in_recipe / files[name]).read_text())) for name in ("am_config", "voc_config")
    )
    am = get_am_inference(files["am"], am_config, files["am_ckpt"], files["am_stat"], files["phones_dict"])
    vocoder = get_voc_inference(files["voc"], vocoder_config, files["voc_ckpt"], files["voc_stat"])
    reference = StyleFastSpeech2Inference(am.normalizer, am.acoustic_model, "dump/train/pitch_stats.npy")
    ids = make_ids("z ai4 j ian4 sp")
    durations = am.acoustic_model.inference(ids)[1].clip(9)
    expected = vocoder(reference(ids, durations, pitch_scale=2 ** (2 / 12))).numpy()[:, 0]
    np.testing.assert_allclose(pitch_shifted.read_wav("fastspeech2", "002")[0], expected, rtol=0, atol=2**-14)
    assert np.abs(vocoder(reference(ids, durations)).numpy()[:, 0] - expected).max() > 2**-10

    mel = np.load(pitch_shifted.get_output_path("gta", "train/raw/u_feats.npy"))
    assert_allclose(mel, reference(make_ids("n i3 sp h ao3"), to_tensor([10, 15, 5, 8, 12])))


def test_pitch_shift_finds_the_statistics_of_the_jets_recipe(recipe_directory, pitch_shifted):
    """That script names only `dump/phone_id_map.txt`, and the statistics are in `dump/train/`."""
    import models
    import recipe

    model = models.make_jets(len(recipe.PHONES))
    model.set_state_dict(paddle.load(str(recipe_directory / "exp/jets.pdz"))["main_params"])
    waveforms = []
    for pitch_shift in (2, 0):
        with pp.control(model, pitch_shift=pitch_shift, min_frames=9, pitch_stats=(5.3, 0.2)):
            waveforms.append(model.inference(make_ids("z ai4 j ian4 sp"))["wav"].numpy())
    expected, unshifted = waveforms
    np.testing.assert_allclose(pitch_shifted.read_wav("jets", "002")[0], expected, rtol=0, atol=2**-14)
    assert np.abs(unshifted - expected).max() > 2**-10


@pytest.mark.parametrize("job_name", EXIT_MESSAGES)
def test_control_that_cannot_apply_exits_with_one_line(slowed, pitch_shifted, job_name):
    error = {**slowed.results, **pitch_shifted.results}[job_name].error
    assert error.startswith("exit: paddle_predictor: "), error
    assert EXIT_MESSAGES[job_name] in error and "\n" not in error
