"""Start-up code for the processes under `paddle-predictor run`, which adds this directory to PYTHONPATH."""
