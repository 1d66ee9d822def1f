"""Controllers, which route PaddleSpeech's own frontend and model calls through the synthesis pipeline."""
