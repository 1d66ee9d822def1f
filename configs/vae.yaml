# For `fit`: a prosody VAE over the duration features of a reference utterance.
style: vae
style_dim: 4
style_conv_layers: 2
vae_beta: 0.002
vae_warmup_steps: 1000
training: {}
