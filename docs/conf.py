"""Sphinx configuration of the API reference. The other pages in this directory are read as Markdown."""

import sys
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.util import logging

# Document this checkout, even if another copy of the package is installed.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import paddle_predictor

project = "paddle_predictor"
release = paddle_predictor.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
root_doc = "reference"
include_patterns = ["reference.md"]

# Docstrings mark code with single backticks.
default_role = "code"
autodoc_default_options = {
    "members": True,
    "special-members": "__call__",
    # The members of these base classes are excluded.
    "inherited-members": "Layer,dict,list,str,tuple",
}
autodoc_member_order = "bysource"
autodoc_typehints = "signature"
# Otherwise every `forward` without a docstring would show that of `paddle.nn.Layer`.
autodoc_inherit_docstrings = False
napoleon_numpy_docstring = False
napoleon_use_ivar = True
maximum_signature_line_length = 100
python_use_unqualified_type_names = True
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False

# The section of each subpackage's public names. The top-level modules come first, under the key "".
SECTION_TITLES = {
    "": "Layers",
    "prosody": "Variance adaptor and timing",
    "config": "Configuration and types",
    "export": "Checkpoints and export",
    "synthesis": "Synthesis",
    "text": "Timestamps and subtitles",
    "dropin": "PaddleSpeech integration",
    "corpus": "Corpora",
    "training": "Training",
    "_utils": "Utilities",
}
# A type alias cannot have a docstring, so reference.md describes these.
TYPE_ALIASES = {"ControlValue", "PathLike"}


def append_public_names(app: Sphinx, document_name: str, source: list[str]) -> None:
    """Append a section for each subpackage to the page, with an autodoc directive for each public name."""
    directives_by_subpackage: dict[str, list[str]] = {subpackage: [] for subpackage in SECTION_TITLES}
    for name in paddle_predictor.__all__:
        if name in TYPE_ALIASES:
            continue
        value = getattr(paddle_predictor, name)
        if not value.__doc__:
            logging.getLogger(__name__).warning("the public name %s has no docstring", name)
        _, *subpackages, _ = value.__module__.split(".")
        kind = "autoclass" if isinstance(value, type) else "autofunction"
        directives = directives_by_subpackage[subpackages[0] if subpackages else ""]
        directives.append(f".. {kind}:: paddle_predictor.{name}\n")
    for subpackage, directives in directives_by_subpackage.items():
        source[0] += f"\n## {SECTION_TITLES[subpackage]}\n\n```{{eval-rst}}\n{''.join(directives)}```\n"


def skip_tuple_field(app: Sphinx, kind: str, name: str, member: object, *_: object) -> bool | None:
    """Skip the fields of named tuples, which the `Attributes` section of their class describes."""
    return True if str(member.__doc__).startswith("Alias for field number") else None


def setup(app: Sphinx) -> None:
    """Register the event handlers with Sphinx."""
    app.connect("source-read", append_public_names)
    app.connect("autodoc-skip-member", skip_tuple_field)
