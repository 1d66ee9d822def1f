"""Statistics, controls and embeddings for pitch and energy."""
