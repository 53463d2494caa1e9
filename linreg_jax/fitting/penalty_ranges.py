"""The penalties that "auto" tries: from one that leaves no slope, to one that changes little."""

import numpy as np

from linreg_jax.core.arrays import EPS
from linreg_jax.solvers.factor import Factor

_MAX_VALUES = 100


def l1_range(factor: Factor, rows: int, per_decade: int) -> list[float]:
    """End well below the noise in a slope's gradient, or at a thousandth if that is unknown."""
    largest = abs(factor.standardised.root.T @ factor.target).max(axis=0, initial=0)
    noise = np.sqrt(factor.residual_variance / rows)
    least = largest / 1000 if factor.is_wide else np.clip(noise / 30, largest / 1e6, largest / 100)
    if not (varies := largest > EPS * abs(factor.y_mean)).any():
        return [1.0]  # nothing explains anything, so all are alike
    # The first is for the folds, whose own gradients can be larger than that of all rows.
    top = 1.001 * largest.max()
    return [_rounded(2 * top), *_falling(top, least[varies].min(), per_decade)]


def l2_range(factor: Factor, rows: int, per_decade: int) -> list[float]:
    """Start at a hundred times n, which bounds the variance along any direction.

    The best ridge is about n·σ²/(m·‖β‖²), and ‖β‖² is rarely above var(y) times the mean variance
    inflation. The floor is the least ridge that moments resolve, however collinear the columns.
    """
    n, varies = max(len(factor.columns), 1), factor.y_sd > 0
    unexplained = np.min(factor.residual_variance[varies] / factor.y_sd[varies] ** 2, initial=1)
    least = 1e-4 if factor.is_wide else 0.1 * unexplained * n / (rows * max(factor.inflation, 1))
    return _falling(100 * n, max(least, 5e8 * EPS * n), per_decade)


def _falling(largest: float, least: float, per_decade: int) -> list[float]:
    count = min(1 + int(np.ceil(per_decade * np.log10(largest / least))), _MAX_VALUES)
    return list(map(_rounded, np.geomspace(largest, least, count)))


def _rounded(value: float) -> float:
    """Keep few enough digits to be typed again."""
    return float(f"{value:.4g}")
