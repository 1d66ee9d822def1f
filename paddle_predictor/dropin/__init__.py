"""Adapters for unmodified PaddleSpeech. Every monkey-patch and all global state of the package are here.

The names in `__init__.pyi` are drop-in replacements for PaddleSpeech's classes and functions of those names.
"""

from paddle_predictor._utils import lazy

lazy.attach(__name__)
