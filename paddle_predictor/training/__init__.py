"""Training, inference and evaluation of `ProsodyModel`, which predicts prosody from phones."""
