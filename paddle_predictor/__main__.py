"""Entry point of `python -m paddle_predictor`."""

import sys

from paddle_predictor.cli import main

sys.exit(main())
