# For `fit`: samples durations from VITS's flow-based predictor, which preserves the variance of real speech.
adim: 64
duration_predictor_type: stochastic
duration_predictor_flows: 3
training:
  epochs: 4
