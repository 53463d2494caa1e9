"""Pictures of descent and of a fit. Each draws on an Axes, or a new one, and returns it."""

from linreg_jax.plot.descent import contours, costs, sweep
from linreg_jax.plot.fits import coefficients, curve, leverage, quantiles, residuals
from linreg_jax.plot.penalties import path

__all__ = [
    "coefficients",
    "contours",
    "costs",
    "curve",
    "leverage",
    "path",
    "quantiles",
    "residuals",
    "sweep",
]
