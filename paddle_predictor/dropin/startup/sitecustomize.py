"""Install the import hook, then import the `sitecustomize` that this one shadows, if there is one."""

import os
import sys

__import__("paddle_predictor_trigger")

_directory = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _directory]
_this_module = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    sys.modules["sitecustomize"] = _this_module
    if _error.name != "sitecustomize":
        raise
