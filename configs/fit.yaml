# The defaults of `paddle-predictor fit`. Any key of default.yaml may be added at the top level.
# These defaults apply to every file that has a `training:` section, also in `from_config`.
#
# A null setting depends on the size of the corpus. Its comment shows the value for at most 50,000 phones,
# then the value for at least 800,000. Unless they are set, four sizes also range from 64 to 128: adim (also
# the encoder's hidden size), duration_predictor_chans, pitch_predictor_chans and energy_predictor_chans.

duration_predictor_layers: 1
duration_predictor_dropout_rate: 0.0
pitch_unvoiced: head
pitch_predictor_layers: 1
pitch_predictor_dropout: 0.0
energy_predictor_layers: 1
energy_predictor_dropout: 0.0

training:
  encoder_blocks: null             # 4 to 6
  encoder_kernel_size: 3
  encoder_dropout: null            # 0.2 to 0.1
  phone_dropout: null              # 0.05 to 0.02: fraction of phone embeddings zeroed during training
  epochs: null                     # 36 to 12
  batch_tokens: null               # 1200 to 2400: phones per batch, including padding
  learning_rate: null              # 0.005 to 0.003: peak learning rate of AdamW
  weight_decay: null               # 1.2 to 0.3
  pitch_weight: 0.075              # loss weights are relative to the duration loss
  pitch_step_weight: 0.225         # for pitch differences between consecutive voiced phones
  voicing_weight: 0.125
  energy_weight: 0.125
  seed: 0
  f0min: null                      # range of pitch extraction in Hz; null estimates it per speaker
  f0max: null
