"""Monkey-patching of PaddleSpeech, and the replacement of its predictor layers."""
