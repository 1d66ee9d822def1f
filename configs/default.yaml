# Every setting of the variance adaptor, with its default value. Omitted settings keep their defaults.
# A setting that PaddleSpeech also has keeps PaddleSpeech's key.

adim: 384                                 # hidden size
condition_dim: 0                          # size of a conditioning vector (speaker or style); 0 disables it
length_regulator: repeat                  # repeat or gaussian
max_frames: 2000000                       # maximum number of frames in a padded batch

duration_predictor_type: conv             # conv, or stochastic (VITS's flow, with adim channels)
duration_predictor_flows: 4               # coupling layers; only for stochastic
duration_predictor_layers: 2
duration_predictor_chans: 384             # only for conv
duration_predictor_kernel_size: 3
duration_predictor_dropout_rate: 0.1

use_pitch_pred: true
pitch_level: token                        # token or frame
pitch_unvoiced: interpolate               # interpolate, zero, or head (a voicing classifier)
pitch_predictor_layers: 2
pitch_predictor_chans: 384
pitch_predictor_kernel_size: 3
pitch_predictor_dropout: 0.5
pitch_embed_type: conv                    # conv, linear (bins) or log (bins)
pitch_embed_kernel_size: 9                # only for conv
pitch_embed_dropout: 0.5                  # only for conv
pitch_embed_bins: 256                     # only for bins
pitch_embed_min: -4.0                     # lower bound of the bins: a z-score, or Hz for log
pitch_embed_max: 4.0                      # upper bound of the bins
stop_gradient_from_pitch_predictor: false

use_energy_pred: true
energy_level: token                       # token or frame
energy_predictor_layers: 2
energy_predictor_chans: 384
energy_predictor_kernel_size: 3
energy_predictor_dropout: 0.5
energy_embed_type: conv                   # conv, linear (bins) or log (bins)
energy_embed_kernel_size: 9               # only for conv
energy_embed_dropout: 0.5                 # only for conv
energy_embed_bins: 256                    # only for bins
energy_embed_min: -4.0                    # lower bound of the bins: a z-score, or raw energy for log
energy_embed_max: 4.0                     # upper bound of the bins
stop_gradient_from_energy_predictor: false

style: none                               # none, tokens (global style tokens) or vae
style_reference_dim: 80                   # feature size of a reference utterance
style_dim: 256                            # size of the style embedding or of the VAE's latent vector
style_conv_layers: 6                      # stride-2 convolution layers in the reference encoder
style_tokens: 10                          # only for tokens
style_heads: 4                            # attention heads; only for tokens
vae_beta: 0.001                           # weight of the KL divergence, which is in nats per utterance
vae_warmup_steps: 1000                    # training steps over which the KL weight rises to vae_beta
