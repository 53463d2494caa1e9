"""The minimum of a quadratic under an l1 penalty, by the active-set method."""

import numpy as np
from scipy.linalg import lapack

from linreg_jax.core.arrays import EPS
from linreg_jax.solvers.factor import solve_triangle


def lasso(
    root: np.ndarray,
    target: np.ndarray,
    l1: float,
    l2: float,
    start: np.ndarray,
    tilt: np.ndarray | None = None,
) -> np.ndarray:
    """Minimise ½‖root·β − target‖² + tilt·β + l2/2·‖β‖² + l1·‖β‖₁ for columns of about length 1.

    Once the signs of β are known this is least squares. So solve for the present signs, and then
    let in the columns whose gradient exceeds l1, until there are none.
    """
    beta = start.copy() if np.count_nonzero(start) <= len(root) else np.zeros_like(start)
    signs, lowest, tilt = np.sign(beta), np.inf, 0 * beta if tilt is None else tilt
    while True:
        beta = _best_with_signs(root, target, tilt + l1 * signs, l2, beta, signs)
        residual = root @ beta - target
        cost = (residual @ residual + l2 * beta @ beta) / 2 + tilt @ beta + l1 * abs(beta).sum()
        gradient = residual @ root + tilt
        rounding = 16 * EPS * (np.linalg.norm(target) + np.linalg.norm(beta))
        excess = np.where(beta == 0, abs(gradient) - l1 - rounding, 0)
        if not (excess > 0).any() or not cost < lowest:
            return beta
        active = np.count_nonzero(beta)
        room = max(active, 8) if l2 else max(1, min(max(active, 8), (len(root) - active) // 2))
        entering = np.argsort(-excess, kind="stable")[: min(room, np.count_nonzero(excess > 0))]
        signs, lowest = np.sign(beta), cost
        signs[entering] = -np.sign(gradient[entering])


def _best_with_signs(
    root: np.ndarray,
    target: np.ndarray,
    tilt: np.ndarray,
    l2: float,
    beta: np.ndarray,
    signs: np.ndarray,
) -> np.ndarray:
    """Head for the minimum with these signs, dropping coefficients that reach 0 on the way."""
    active = np.flatnonzero(signs)
    now, result = beta[active], np.zeros_like(beta)
    if len(active):
        # The least of ridges keeps dependent columns apart. It is far below rounding otherwise.
        triangle = np.diag(np.append(np.full(len(active), max(l2, EPS**1.5) ** 0.5), 0))
        triangle = _with_rows(triangle, np.column_stack([root[:, active], target]))
    while len(active):
        square, fitted = triangle[:-1, :-1], triangle[:-1, -1:]
        fitted = fitted - solve_triangle(square, tilt[active, None], transposed=True)
        goal = solve_triangle(square, fitted)[:, 0]
        crossing = np.flatnonzero(goal * signs[active] <= 0)
        if not len(crossing):
            result[active] = goal
            break
        shares = abs(now[crossing]) / np.maximum(abs(now - goal)[crossing], 1e-300)
        first = crossing[shares.argmin()]
        now, active = np.delete(now + shares.min() * (goal - now), first), np.delete(active, first)
        fewer = np.delete(triangle, first, axis=1)
        triangle = _with_rows(np.delete(fewer, first, axis=0), fewer[[first]])
    return result


def _with_rows(triangle: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return lapack.dtpqrt(0, min(len(triangle), len(rows), 32), triangle, rows)[0]
