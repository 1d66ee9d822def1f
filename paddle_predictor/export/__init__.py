"""Checkpoint loading, export to static and ONNX graphs, and inference with the exported graphs."""
