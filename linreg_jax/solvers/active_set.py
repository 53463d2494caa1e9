"""The exact minimum under an l1 penalty, by the active-set method."""

import numpy as np
from scipy.linalg import lapack

from linreg_jax.core.arrays import EPS
from linreg_jax.solvers.factor import solve_triangle


def lasso(
    root: np.ndarray, target: np.ndarray, l1: float, l2: float, start: np.ndarray
) -> np.ndarray:
    """Minimise ½‖root·β − target‖² + l2/2·‖β‖² + l1·‖β‖₁ for columns of length 1.

    Once the signs of β are known this is least squares. So solve for the present signs, and then
    let in the columns whose gradient exceeds l1, until there are none.
    """
    beta = start.copy() if np.count_nonzero(start) <= len(root) else np.zeros_like(start)
    signs, lowest = np.sign(beta), np.inf
    while True:
        beta = _best_with_signs(root, target, l1, l2, beta, signs)
        residual = target - root @ beta
        cost = (residual @ residual + l2 * beta @ beta) / 2 + l1 * abs(beta).sum()
        pull = residual @ root
        rounding = 16 * EPS * (np.linalg.norm(target) + np.linalg.norm(beta))
        excess = np.where(beta == 0, abs(pull) - l1 - rounding, 0)
        if not (excess > 0).any() or cost >= lowest:
            return beta
        active = np.count_nonzero(beta)
        room = max(active, 8) if l2 else max(1, min(max(active, 8), (len(root) - active) // 2))
        entering = np.argsort(-excess, kind="stable")[: min(room, np.count_nonzero(excess > 0))]
        signs, lowest = np.sign(beta), cost
        signs[entering] = np.sign(pull[entering])


def _best_with_signs(
    root: np.ndarray, target: np.ndarray, l1: float, l2: float, beta: np.ndarray, signs: np.ndarray
) -> np.ndarray:
    """Head for the minimum with these signs, dropping coefficients that reach 0 on the way."""
    active = np.flatnonzero(signs)
    now, signs, result = beta[active], signs[active], np.zeros_like(beta)
    if len(active):
        # The least of ridges keeps dependent columns apart. It is far below rounding otherwise.
        triangle = np.diag(np.append(np.full(len(active), max(l2, EPS**1.5) ** 0.5), 0))
        triangle = _absorbed(triangle, np.column_stack([root[:, active], target]))
    while len(active):
        square, fitted = triangle[:-1, :-1], triangle[:-1, -1:]
        pull = fitted - l1 * solve_triangle(square, signs[:, None], transposed=True)
        goal = solve_triangle(square, pull)[:, 0]
        crossing = np.flatnonzero(goal * signs <= 0)
        if not len(crossing):
            result[active] = goal
            break
        shares = abs(now[crossing]) / np.maximum(abs(now - goal)[crossing], 1e-300)
        first = crossing[shares.argmin()]
        now = np.delete(now + shares.min() * (goal - now), first)
        active, signs = np.delete(active, first), np.delete(signs, first)
        fewer = np.delete(triangle, first, axis=1)
        triangle = _absorbed(np.delete(fewer, first, axis=0), fewer[[first]])
    return result


def _absorbed(triangle: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return lapack.dtpqrt(0, min(len(triangle), len(rows), 32), triangle, rows)[0]
