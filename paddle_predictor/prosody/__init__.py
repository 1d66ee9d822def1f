"""The variance adaptor and the controls for duration, pitch and energy."""
