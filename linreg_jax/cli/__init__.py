"""The command line. Nothing here loads JAX before a command runs."""

from linreg_jax.cli.app import main

__all__ = ["main"]
