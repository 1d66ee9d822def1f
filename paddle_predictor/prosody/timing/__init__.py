"""Integer arithmetic on durations: scaling, fitting to a total, and timestamps."""
