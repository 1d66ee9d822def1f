# The variance adaptor of "FastSpeech 2" (Ren et al., 2021), predicting pitch directly instead of by wavelets.
adim: 256
duration_predictor_chans: 256
duration_predictor_dropout_rate: 0.5

pitch_level: frame
pitch_predictor_layers: 2
pitch_predictor_chans: 256
pitch_predictor_dropout: 0.5
pitch_embed_type: linear  # pitch is a z-score of log Hz, so these bins are logarithmic in Hz

energy_level: frame
energy_predictor_layers: 2
energy_predictor_chans: 256
energy_predictor_dropout: 0.5
energy_embed_type: linear
