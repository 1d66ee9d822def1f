"""FastSpeech 2's duration, length and variance modules for PaddlePaddle.

The public names are listed in `__init__.pyi`, and each is imported on first access.
"""

from paddle_predictor._utils import lazy

__version__ = "0.4.0"

lazy.attach(__name__)
