"""The optimum of squared error, directly. It is descent's peer, and descent never calls it."""

import numpy as np

from linreg_jax.solvers.active_set import lasso
from linreg_jax.solvers.factor import Factor, solve_triangle


def optimal_slopes(
    factor: Factor, l1: float, l2: float, start: np.ndarray | None = None
) -> np.ndarray:
    """Give the slopes in the design's units. Under l1, a `start` near them saves time."""
    standard, sd = factor.standardised, factor.sd[:, None]
    if l1:
        start = np.zeros((len(sd), len(factor.y_mean))) if start is None else start * sd
        pairs = zip(standard.target.T, start.T, strict=True)
        slopes = np.array([lasso(standard.root, y, l1, l2, beta) for y, beta in pairs]).T
    elif factor.is_wide:
        u, singular = standard.principal_axes(l2)
        slopes = standard.root.T @ (u / (singular**2 + l2) @ (u.T @ standard.target))
    else:
        ridge = standard.ridge(l2)
        slopes = solve_triangle(ridge.root, ridge.target)
    return slopes / sd
