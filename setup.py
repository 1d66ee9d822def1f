import re
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py


class BuildWithStartupHook(build_py):
    """Also install the `.pth` file of `paddle-predictor run`, which has no effect outside that command."""

    def run(self) -> None:
        super().run()
        target = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.copy_file("paddle_predictor/dropin/startup/paddle_predictor.pth", target)


def read_project_file(relative_path: str) -> str:
    return (Path(__file__).parent / relative_path).read_text(encoding="utf-8")


setup(
    name="paddle-predictor",
    version=re.findall(r'__version__ = "(.+)"', read_project_file("paddle_predictor/__init__.py"))[0],
    description="FastSpeech 2's duration, length and variance modules for PaddlePaddle",
    long_description=read_project_file("README.md"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    keywords=["text-to-speech", "FastSpeech2", "PaddlePaddle", "PaddleSpeech", "prosody", "SSML"],
    classifiers=[
        "Development Status :: 4 - Beta",
        "Intended Audience :: Developers",
        "Intended Audience :: Science/Research",
        "Operating System :: POSIX :: Linux",
        "Programming Language :: Python :: 3 :: Only",
        "Programming Language :: Python :: 3.11",
        "Programming Language :: Python :: 3.12",
        "Programming Language :: Python :: 3.13",
        "Topic :: Multimedia :: Sound/Audio :: Speech",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
        "Typing :: Typed",
    ],
    # Paddle has no build after Python 3.13, and the NumPy that PaddleSpeech 1.4 pins has none after 3.11.
    python_requires=">=3.11",
    packages=[*find_packages(include=["paddle_predictor*"]), "paddle_predictor.configs"],
    package_dir={"paddle_predictor.configs": "configs"},
    package_data={
        "paddle_predictor": ["py.typed", "**/*.pyi", "**/*.pth"],
        "paddle_predictor.configs": ["*.yaml"],
    },
    # The lower bounds include the versions that PaddleSpeech 1.4 pins. Its scripts fail on newer ones.
    install_requires=[
        "numpy>=1.23.5",
        "typeguard>=2.13.3",
        "PyYAML>=5.1",
        "filelock>=3.30",
        "numba>=0.57",
        "sentencex>=1.0.20",
        "threadpoolctl>=3.5",  # Earlier ones do not see the OpenBLAS of NumPy 2.
    ],
    extras_require={
        # An extra, because installing paddlepaddle overwrites paddlepaddle-gpu.
        # Paddle imports setuptools without declaring it.
        "cpu": ["paddlepaddle>=2.6.2,<4", "setuptools"],
        # paddle2onnx has no build for Python 3.13, which can still run ONNX files.
        "onnx": ["paddle2onnx>=1.3.1; python_version < '3.13'", "onnx", "onnxruntime", "packaging"],
        "corpus": ["praat-parselmouth", "soundfile>=0.12", "soxr", "matplotlib>=3.6", "tabulate", "tqdm"],
        "subtitles": ["pysubs2>=1.6"],
        "test": ["pytest", "pytest-xdist", "hypothesis", "import-linter", "ml_dtypes"],
        "docs": ["sphinx>=9", "myst-parser", "furo"],
        "dev": [
            "paddle-predictor[onnx,corpus,subtitles,test,docs]",
            "mypy",
            "pre-commit",
            "pytest-cov",
            "ruff",
            "types-PyYAML",
            "types-tabulate",
        ],
    },
    cmdclass={"build_py": BuildWithStartupHook},
    entry_points={"console_scripts": ["paddle-predictor = paddle_predictor.cli:main"]},
)
