"""Synthesize a text file with a PaddleSpeech model, and write the audio and its subtitles.

The file is SSML, or plain text with one line for each paragraph and blank lines between them. docs/text.md
lists what the frontends misread. Requires PaddleSpeech and the extra `subtitles`. The model flags are those
of PaddleSpeech's `synthesize_e2e.py`:

    python examples/synthesize_chapter.py chapter.txt chapter.wav chapter.srt --lang zh \\
        --am fastspeech2_csmsc --am_config conf/default.yaml --am_ckpt snapshot.pdz \\
        --am_stat dump/train/speech_stats.npy --phones_dict dump/phone_id_map.txt \\
        --voc hifigan_csmsc --voc_config hifigan/default.yaml --voc_ckpt hifigan/snapshot.pdz \\
        --voc_stat hifigan/feats_stats.npy

--am and --voc have the form MODEL_DATASET, also for your own checkpoint. For an English model, pass
--lang en --am fastspeech2_ljspeech --voc hifigan_ljspeech.
Without the file flags, PaddleSpeech downloads the released models that --am and --voc name.
"""

import argparse
import re
from pathlib import Path

import soundfile

import paddle_predictor as pp
from paddlespeech.cli.tts import TTSExecutor

AM_FILE_FLAGS = ["am_config", "am_ckpt", "am_stat", "phones_dict"]
VOCODER_FILE_FLAGS = ["voc_config", "voc_ckpt", "voc_stat"]
MODEL_FLAGS = ["lang", "am", "voc", *AM_FILE_FLAGS, "tones_dict", "speaker_dict", *VOCODER_FILE_FLAGS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text_file", type=Path, help="the chapter, in UTF-8")
    parser.add_argument("audio_file", type=Path, help="the output audio (.wav or .flac)")
    parser.add_argument("subtitle_file", type=Path, help="the output subtitles (.srt or .vtt)")
    parser.add_argument("--alpha", type=float, default=1.0, help="multiplies durations; above 1 is slower")
    parser.add_argument("--clause_pause", type=float, default=0.2, help="the seconds after a clause")
    parser.add_argument("--sentence_pause", type=float, default=0.5, help="the seconds after a sentence")
    parser.add_argument("--paragraph_pause", type=float, default=0.8, help="the seconds between paragraphs")
    parser.add_argument("--spk_id", type=int, help="the speaker of a multi-speaker model")
    for name in MODEL_FLAGS:
        parser.add_argument(
            f"--{name}", required=name in ("lang", "am", "voc"), help="as in synthesize_e2e.py"
        )
    arguments = parser.parse_args()

    model_arguments = {name: getattr(arguments, name) for name in MODEL_FLAGS}
    # If one file of a model is missing, TTSExecutor ignores the others and downloads a released model.
    for names in (AM_FILE_FLAGS, VOCODER_FILE_FLAGS):
        if 0 < sum(model_arguments[name] is not None for name in names) < len(names):
            parser.error(f"specify all or none of --{', --'.join(names)}")

    text = arguments.text_file.read_text("utf-8-sig")
    # The English frontend deletes a typographic apostrophe, which turns "we'll" into "well".
    text = re.sub("(?<=[A-Za-z])’(?=[A-Za-z])", "'", text)
    pause = {"sp": arguments.clause_pause, "paragraph": arguments.paragraph_pause}
    pause.update(dict.fromkeys(".?!。？！", arguments.sentence_pause))
    synthesizer = pp.Synthesizer.from_executor(TTSExecutor(), **model_arguments)
    result = synthesizer.synthesize(
        text,
        alpha=arguments.alpha,
        pause=pause,
        spk_id=arguments.spk_id,
        progress=True,
    )
    soundfile.write(arguments.audio_file, result.waveform, synthesizer.sample_rate)
    pp.write_subtitles(result.times, arguments.subtitle_file, overwrite=True)


if __name__ == "__main__":
    main()
