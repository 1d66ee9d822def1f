"""`paddle-predictor run`: starting a command, and controlling every model in its Python processes."""
