"""The ways from a source or its factor to the optimal θ."""
