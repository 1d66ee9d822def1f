"""A FastSpeech2 whose controls are arguments, and its static graphs."""
