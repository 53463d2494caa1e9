"""The optimum of squared error, directly."""

import numpy as np

from linreg_jax.solvers.factor import Factor
from linreg_jax.solvers.problem import Problem


def optimal_slopes(factor: Factor, l1: float, l2: float, start: np.ndarray | None) -> np.ndarray:
    problem = Problem(factor, l1, l2)
    return (problem.lasso_from(start) if l1 and start is not None else problem.optimum).slopes
