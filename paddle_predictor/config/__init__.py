"""Typed configuration, the registry of prosody controls, and their constraints. Imports no Paddle."""

import os

PathLike = str | os.PathLike[str]
