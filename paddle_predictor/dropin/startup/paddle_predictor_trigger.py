"""An import hook that patches PaddleSpeech when a process first imports it, and costs nothing until then.

`sitecustomize` imports this module in any interpreter. `paddle_predictor.pth` imports it in the interpreter
that the package is installed in, even if a script replaces PYTHONPATH or has its own `sitecustomize`.
"""

import os
import sys


class ImportHook:
    """A meta path finder that finds nothing, and installs the patches when `paddlespeech` is looked up."""

    has_run = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name != "paddlespeech" or self.has_run:
            return
        self.has_run = True
        try:
            _import_package()
            from paddle_predictor.dropin.patching import import_hooks, layer_replacement, patches
            from paddle_predictor.synthesis.paddlespeech_api import T2S_PACKAGE
        except Exception as error:
            raise _make_load_error(error) from error
        _configure_logging()
        patches.state.exits_if_incompatible = True
        # The user's own call of `patch_paddlespeech` takes precedence, with its `isolate_padding`.
        if not layer_replacement.state.is_installed:
            isolate_padding = os.environ.get("PADDLE_PREDICTOR_SWAP") != "no-isolate"
            layer_replacement.patch_paddlespeech(isolate_padding=isolate_padding)
        if "PADDLE_PREDICTOR_CONTROLS" in os.environ:
            patches.watch_all_modules()
            import_hooks.call_after_import(T2S_PACKAGE, _install_controls)


def _install_controls(module: object) -> None:
    try:
        from paddle_predictor.dropin.run.global_controller import install_global_controller
        from paddle_predictor.dropin.run.launch import RunOptions
    except ImportError as error:
        raise _make_load_error(error) from error
    install_global_controller(RunOptions.from_environment())


def _make_load_error(cause: Exception) -> SystemExit:
    return SystemExit(f"paddle_predictor cannot be loaded by {sys.executable}: {cause}")


def _configure_logging() -> None:
    """Write the package's messages to stderr once, whatever handlers the recipe adds to the root logger."""
    import logging

    logger = logging.getLogger("paddle_predictor")
    if not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("paddle_predictor: %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False


def _import_package() -> None:
    """Import `paddle_predictor` by its path, because the command may run another interpreter."""
    from importlib.util import module_from_spec, spec_from_file_location
    from pathlib import Path

    if sys.version_info < (3, 11):  # noqa: UP036
        raise RuntimeError("it needs Python 3.11 or later")
    if "paddle_predictor" not in sys.modules:
        spec = spec_from_file_location("paddle_predictor", Path(__file__).parents[2] / "__init__.py")
        if spec and spec.loader:
            sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[spec.name])


sys.meta_path.insert(0, ImportHook())
