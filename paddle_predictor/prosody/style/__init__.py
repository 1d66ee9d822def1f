"""Encoders that compute a style vector from a reference utterance."""
