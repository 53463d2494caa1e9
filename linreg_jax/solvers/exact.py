"""The optimum of squared error, directly. It is descent's peer, and descent never calls it."""

import numpy as np

from linreg_jax.core.penalty import Penalty
from linreg_jax.solvers import active_set
from linreg_jax.solvers.factor import Factor, solve_triangle
from linreg_jax.solvers.preconditioner import whitening


def optimal_slopes(factor: Factor, penalty: Penalty, start: np.ndarray | None = None) -> np.ndarray:
    """Give the slopes in the design's units, under a penalty on the standardised ones.

    Under l1 or bounds, a `start` near them saves time.
    """
    standard, sd = factor.standardised, factor.sd[:, None]
    if not penalty.is_smooth:
        slopes = np.zeros((len(sd), len(factor.y_mean))) if start is None else start * sd
        for _ in range(1 if penalty.l1 is not None and np.all(penalty.l1) else 2):
            pairs = zip(standard.target.T, slopes.T, strict=True)
            slopes = np.array(
                [active_set.minimum(standard.root, y, penalty, b) for y, b in pairs]
            ).T
    elif not factor.is_wide:
        ridge = standard.ridge(penalty.l2)
        slopes = solve_triangle(ridge.root, ridge.target)
    elif np.ptp(penalty.l2):
        white = whitening(standard, penalty.l2)
        slopes = white.times(white.transposed_times(standard.root.T).dot(standard.target))
    else:
        u, singular = standard.principal_axes(l2 := float(np.max(penalty.l2)))
        slopes = standard.root.T @ (u / (singular**2 + l2) @ (u.T @ standard.target))
    return slopes / sd
