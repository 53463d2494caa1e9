"""One self-contained HTML page about a model."""

from linreg_jax.report.page import page

__all__ = ["page"]
