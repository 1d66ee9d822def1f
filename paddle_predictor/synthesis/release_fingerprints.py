"""Detect whether a PaddleSpeech checkout has edited one of the layers that this package replaces."""

from __future__ import annotations

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Callable

# `compute_fingerprint` of each definition in `paddlespeech_api.REPLACED_LAYERS`, in PaddleSpeech 1.4.0 to
# 1.5.0. Add the values of each new release.
RELEASED_FINGERPRINTS = frozenset({
    "0826c90e", "2d43c8dd", "37f124c6", "45b0039a", "6ad8560c",
    "b726b6ed", "b849e1b3", "cdd58294", "d574999f", "f3d72c52",
})  # fmt: skip


def compute_fingerprint(definition: Callable[..., object]) -> str:
    """Return a hash of a class's or function's code that ignores formatting, comments and docstrings.

    `ast.dump` is not used, because its output differs between Python versions.
    """
    tree = ast.parse(textwrap.dedent(inspect.getsource(definition)))
    for node in ast.walk(tree):
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)) and ast.get_docstring(node) is not None:
            del node.body[0]
    node_summaries = []
    for node in ast.walk(tree):
        fields = list(ast.iter_fields(node))
        literals = [value for _, value in fields if isinstance(value, (str, int, float))]
        # The lengths tell which block each statement of the breadth-first order belongs to.
        list_lengths = [(name, len(value)) for name, value in fields if isinstance(value, list) and value]
        node_summaries.append(f"{type(node).__name__}{literals}{list_lengths}")
    return hashlib.sha256(" ".join(node_summaries).encode()).hexdigest()[:8]


def is_unmodified(definition: Callable[..., object]) -> bool:
    """Return whether `definition` has a PaddleSpeech release's code, or False if it has no source file."""
    try:
        return compute_fingerprint(definition) in RELEASED_FINGERPRINTS
    except (OSError, SyntaxError, TypeError):
        return False
