"""Runs the examples of each page of the manual, in a directory with the files that the page assumes."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, run_python

import paddle_predictor as pp

README, CHINESE_README = ROOT / "README.md", ROOT / "README_cn.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
# `TTSExecutor()` downloads a released model by default. In the examples it loads the small one instead.
OFFLINE_EXECUTOR = """
from paddlespeech.cli.tts import TTSExecutor
load_model = TTSExecutor._init_from_path
TTSExecutor._init_from_path = lambda self, **_: load_model(self, **{model_arguments!r})
"""


def list_code_blocks(page, language):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def list_markers(page):
    """Return the pytest markers in the page's comment `<!-- needs: ... -->`."""
    return " ".join(re.findall(r"<!-- needs: (.+) -->", page.read_text("utf-8"))).replace(",", "").split()


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def check_recipe_outputs(directory, stderr):
    """Check the audio of the recipe's three texts. The last has a break of 0.8 s and 1.5 s of speech."""
    import soundfile

    lines = (directory / "times.jsonl").read_text("utf-8").splitlines()
    timestamps = [pp.Times.from_json(line) for line in lines]
    assert len(timestamps) == len(list((directory / "subtitles").iterdir())) == 3
    for times in timestamps:
        audio = soundfile.info(directory / f"exp/default/test_e2e/{times.utt_id}.wav")
        assert times.phones[-1].end == pytest.approx(audio.duration)
    _, before, *after = timestamps[2].written
    assert [after[0].start - before.end, after[-1].end - after[0].start] == pytest.approx([0.8, 1.5])
    assert stderr.count("saved the graph exp/default/inference/fastspeech2_csmsc.*") == 1
    assert "edit" not in stderr


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[getattr(pytest.mark, name) for name in list_markers(page)])
        for page in PAGES
        if list_code_blocks(page, "python") or list_code_blocks(page, "sh")
    ],
)
def test_examples_run(page, tmp_path, request):
    shell_code, python_code = ("".join(list_code_blocks(page, language)) for language in ("sh", "python"))
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
    }
    directory = tmp_path
    if "paddlespeech" in list_markers(page):
        import recipe

        data_directory = request.getfixturevalue("data_directory")
        directory, recipe_environment = recipe.create_checkout(tmp_path / "checkout", data_directory)
        environment.update(recipe_environment)
        if "TTSExecutor()" in python_code:
            python_code = OFFLINE_EXECUTOR.format(model_arguments=recipe.get_model_arguments()) + python_code
    elif "data" in list_markers(page):
        (directory / "corpus").symlink_to(request.getfixturevalue("data_directory") / "ljspeech/clips")
    shutil.copytree(ROOT / "configs", directory / "configs")

    options = {"cwd": directory, "env": environment}
    shell_result = subprocess.run(["bash", "-ec", shell_code], capture_output=True, text=True, **options)
    assert shell_result.returncode == 0, shell_result.stderr
    # `paddle.jit.save` reads the source file of what it saves, and Paddle 2.6.2 needs zlib imported first.
    (directory / "example.py").write_text(f"import zlib\n{python_code}", "utf-8")
    run_python("example.py", **options)
    if "times.jsonl" in shell_code:
        check_recipe_outputs(directory, shell_result.stderr)
    if page.name == "fit.md":
        run_python(ROOT / "docs/plot_controls.py", "model", "controls.png", **options)


def test_both_readmes_have_the_same_code_blocks():
    english_blocks = list_code_blocks(README, r"\w+")
    assert english_blocks and list_code_blocks(CHINESE_README, r"\w+") == english_blocks


@pytest.mark.parametrize("page", [*PAGES, CHINESE_README, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_link_targets_exist(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in list_anchors(target), f"{name}#{anchor}"
