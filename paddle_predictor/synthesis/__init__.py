"""The synthesis pipeline: text to phones, per-phone controls, mel frames and timestamps."""
