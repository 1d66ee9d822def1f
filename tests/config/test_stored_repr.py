"""The `repr` of each configuration is hashed into `resume.npz`, so it must never change."""

from paddle_predictor.config.loading import load_fit_config


def test_adaptor_config_repr_is_stable():
    adaptor_config, _ = load_fit_config()
    assert repr(adaptor_config) == (
        "AdaptorConfig(adim=128, duration_predictor_type='conv', duration_predictor_flows=4, "
        "duration_predictor_layers=1, duration_predictor_chans=128, duration_predictor_kernel_size=3, "
        "duration_predictor_dropout_rate=0.0, length_regulator='repeat', max_frames=2000000, "
        "condition_dim=0, use_pitch_pred=True, pitch_level='token', pitch_unvoiced='head', "
        "pitch_predictor_layers=1, pitch_predictor_chans=128, pitch_predictor_kernel_size=3, "
        "pitch_predictor_dropout=0.0, pitch_embed_type='conv', pitch_embed_kernel_size=9, "
        "pitch_embed_dropout=0.5, pitch_embed_bins=256, pitch_embed_min=-4.0, pitch_embed_max=4.0, "
        "stop_gradient_from_pitch_predictor=False, use_energy_pred=True, energy_level='token', "
        "energy_predictor_layers=1, energy_predictor_chans=128, energy_predictor_kernel_size=3, "
        "energy_predictor_dropout=0.0, energy_embed_type='conv', energy_embed_kernel_size=9, "
        "energy_embed_dropout=0.5, energy_embed_bins=256, energy_embed_min=-4.0, energy_embed_max=4.0, "
        "stop_gradient_from_energy_predictor=False, style='none', style_reference_dim=80, style_dim=256, "
        "style_conv_layers=6, style_tokens=10, style_heads=4, vae_beta=0.001, vae_warmup_steps=1000)"
    )


def test_training_config_repr_is_stable():
    _, training_config = load_fit_config()
    assert repr(training_config.with_corpus_defaults(100_000)) == (
        "TrainingConfig(encoder_blocks=4, encoder_kernel_size=3, encoder_dropout=0.175, "
        "phone_dropout=0.0425, epochs=30, batch_tokens=1500, learning_rate=0.0045, weight_decay=0.975, "
        "pitch_weight=0.075, pitch_step_weight=0.225, voicing_weight=0.125, energy_weight=0.125, seed=0, "
        "f0min=None, f0max=None)"
    )
