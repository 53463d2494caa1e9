"""The minimum of a quadratic under an l1 penalty or bounds, by the active-set method."""

import numpy as np
from scipy.linalg import lapack

from linreg_jax.core.arrays import EPS
from linreg_jax.core.penalty import Penalty
from linreg_jax.solvers.factor import solve_triangle


def minimum(
    root: np.ndarray,
    target: np.ndarray,
    penalty: Penalty,
    start: np.ndarray,
    tilt: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Minimise ½‖root·β − target‖² + tilt·β + the penalty, for columns of about length 1.

    Once it is known which coefficients rest at 0 or at a bound, and the signs of the others, this
    is least squares. So solve for the others, and then release those that rest where the gradient
    does not hold them, until there are none.
    """
    penalty = penalty.map(lambda values: np.broadcast_to(np.ravel(values), len(start)))
    is_dense = np.count_nonzero(penalty.is_free(start)) > len(root) and penalty.l1 is not None
    beta = penalty.clipped(0 * start if is_dense else start)
    heading, lowest = np.zeros_like(beta), np.inf
    while True:
        beta = _best_on_face(root, target, tilt, penalty, beta, heading)
        residual, free = root @ beta - target, penalty.is_free(beta)
        cost = residual @ residual / 2 + (tilt * beta).sum() + penalty.value(beta)
        gradient = penalty.least_subgradient(beta, residual @ root + tilt + penalty.l2 * beta)
        rounding = 16 * EPS * (np.linalg.norm(target) + np.linalg.norm(beta))
        excess = np.where(free, 0, abs(gradient) - rounding)
        if not (excess > 0).any() or not cost < lowest:
            return beta
        active = np.count_nonzero(free)
        room = max(active, 8)
        room = room if penalty.l2.all() else max(1, min(room, (len(root) - active) // 2))
        entering = np.argsort(-excess, kind="stable")[: min(room, np.count_nonzero(excess > 0))]
        heading, lowest = np.zeros_like(beta), cost
        heading[entering] = -gradient[entering]


def _best_on_face(
    root: np.ndarray,
    target: np.ndarray,
    tilt: np.ndarray | float,
    penalty: Penalty,
    beta: np.ndarray,
    heading: np.ndarray,
) -> np.ndarray:
    """Head for the minimum over the free coefficients, and stop each one that meets a corner."""
    low, high, slope = penalty.face(beta, heading)
    moves = penalty.is_free(beta) | (heading != 0)
    active, beta, resting = np.flatnonzero(moves), beta.copy(), np.flatnonzero(~moves & (beta != 0))
    # The least of ridges keeps dependent columns apart. Without l1 to choose among them it must
    # outweigh rounding, and it is centred on β so as to leave no bias.
    anchor = np.where((slope == 0) & (penalty.l2 == 0), 16 * EPS, 0)
    ridge, tilt = np.maximum(penalty.l2 + anchor, EPS**1.5), tilt + slope - anchor * beta
    if len(active):
        left = target - root[:, resting] @ beta[resting]
        triangle = np.diag(np.append(np.sqrt(ridge[active]), 0))
        triangle = _with_rows(triangle, np.column_stack([root[:, active], left]))
    while len(active):
        square, fitted = triangle[:-1, :-1], triangle[:-1, -1:]
        fitted = fitted - solve_triangle(square, tilt[active, None], transposed=True)
        now, goal = beta[active], solve_triangle(square, fitted)[:, 0]
        corners = np.clip(goal, low[active], high[active])
        if not len(crossing := np.flatnonzero(corners != goal)):
            beta[active] = goal
            break
        shares = abs(now - corners)[crossing] / np.maximum(abs(now - goal)[crossing], 1e-300)
        first = crossing[shares.argmin()]
        beta[active] = np.clip(now + shares.min() * (goal - now), low[active], high[active])
        beta[active[first]], active = corners[first], np.delete(active, first)
        triangle[:, -1] -= corners[first] * triangle[:, first]
        fewer = np.delete(triangle, first, axis=1)
        triangle = _with_rows(np.delete(fewer, first, axis=0), fewer[[first]])
    return beta


def _with_rows(triangle: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return lapack.dtpqrt(0, min(len(triangle), len(rows), 32), triangle, rows)[0]
