"""Fixtures shared with the export tests."""

from export.conftest import in_process_onnx_conversion, short_call_stacks  # noqa: F401
