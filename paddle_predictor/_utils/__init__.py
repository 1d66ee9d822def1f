"""Internal utilities: validation, tensor helpers, atomic writes, optional imports, Paddle compatibility."""
