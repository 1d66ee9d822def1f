"""The stochastic duration predictor of VITS."""
