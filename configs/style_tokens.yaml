# For `fit`: global style tokens, computed from the duration features of a reference utterance.
style: tokens
style_dim: 64
style_conv_layers: 2
training: {}
