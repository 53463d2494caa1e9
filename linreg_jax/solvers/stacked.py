"""Least squares for a stack of small problems at once, from their moments."""

from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import EPS
from linreg_jax.core.features import Basis
from linreg_jax.core.moments import Moments
from linreg_jax.core.redundancy import DOUBTFUL, doubt
from linreg_jax.solvers.factor import MAX_ERROR

_MAX_RESIDUAL_ERROR = 1e-9


class Solutions(NamedTuple):
    theta: np.ndarray
    """Shape (problems, targets, 1 + terms), for the plain powers."""
    stderr: np.ndarray
    dof: np.ndarray
    is_constant: np.ndarray
    """Marks each problem's constant columns, which have the coefficient 0."""
    is_precise: np.ndarray
    """Marks the problems for which moments suffice, and in which no other column is redundant."""


@np.errstate(all="ignore")
def solve_stack(stack: Moments, basis: Basis, intercept: bool, input_eps: float) -> Solutions:
    """Solve each problem, with the problems along the last axis of every step.

    LAPACK would be called once for each, and would stop at the first that is singular.
    """
    n, weight = stack.features, stack.weight
    offset, origin = stack.sums.T / weight, stack.origin.T
    second = np.ascontiguousarray(stack.products.transpose(1, 2, 0)) / weight
    # Rounding is a share of these squares about the origin, not of the variances.
    squares = np.vstack([second.diagonal().T, stack.y_squares.T / weight])
    mean, variances = origin + offset, squares - offset**2
    covariance = second - offset[:n, None] * offset
    if not intercept:
        covariance += mean[:n, None] * mean
        squares, variances, mean = squares + mean**2, variances + mean**2, 0 * mean

    is_constant = squares[:n] == 0
    solved, is_definite = _gauss_jordan(covariance.copy(), is_constant)
    inverse, slopes = solved[:, :n], solved[:, n:]
    mean_square = variances[n:] - (slopes * covariance[:, n:]).sum(axis=0)
    dof = stack.rows - n - intercept + is_constant.sum(axis=0)

    inflation = (inverse.diagonal().T * squares[:n]).sum(axis=0)
    sd, shifts = np.sqrt(variances[:n]), np.zeros((n, 1))
    shifts[: basis.terms.features, 0] = basis.centre / basis.scale
    rounded = doubt(np.hypot(mean[:n] + shifts, sd), sd, input_eps, DOUBTFUL) / sd
    is_precise = is_definite & (EPS * inflation <= MAX_ERROR)
    is_precise &= 4 * inflation * np.where(is_constant, 0, rounded).max(axis=0, initial=0) ** 2 < 1
    residual_error = EPS * np.maximum(inflation / 100, 1) * squares[n:]
    is_precise &= (residual_error <= _MAX_RESIDUAL_ERROR * mean_square).all(axis=0) | (dof == 0)
    if basis.terms.degree > 1:  # a constant takes its multiples with it
        is_precise &= ~is_constant.any(axis=0)

    bias = mean[n:] - (mean[:n, None] * slopes).sum(axis=0)
    theta = basis.to_plain(np.concatenate([bias[None], slopes]))
    # A plain coefficient is a sum of the prediction at the mean and the slopes.
    spreads = np.vstack([np.zeros(len(dof)), inverse.diagonal().T])
    for j, row in enumerate(basis.to_plain(np.eye(n + 1))):
        if j == 0 or basis.terms.degree > 1:
            at_mean, shares = row[0] * intercept, row[1:, None] - row[0] * mean[:n]
            spreads[j] = at_mean**2 + np.einsum("ig,ijg,jg->g", shares, inverse, shares)
    variance = mean_square / np.where(dof > 0, dof, np.nan)
    stderr = np.sqrt(np.where(spreads > 0, spreads, np.nan)[:, None] * variance)
    return Solutions(theta.T, stderr.T, dof, is_constant.T, is_precise)


def _gauss_jordan(matrix: np.ndarray, left_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn [A, B] into [A⁻¹, A⁻¹·B] in place. Also tell where A is positive definite."""
    is_definite = np.ones(matrix.shape[-1], bool)
    for j, is_out in enumerate(left_out):
        pivot = np.where(is_out, np.inf, matrix[j, j])
        is_definite &= pivot > 0
        column = matrix[:, j].copy()
        matrix[:, j], matrix[j, j] = 0, 1
        row = matrix[j] / pivot
        matrix -= column[:, None] * row
        matrix[j] = row
    return matrix, is_definite
