"""What one fold says of the candidates, and all its ridges' scores from one decomposition."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.arrays import EPS
from linreg_jax.core.moments import Moments
from linreg_jax.fitting.design import Design
from linreg_jax.fitting.models.summary import MAX_TARGETS
from linreg_jax.fitting.penalties import Penalties
from linreg_jax.solvers.factor import Factor

_NEAR = 1e-5
"""The relative gap at which two eigenvalues count as one. It is about the cube root of eps."""
_MAX_ERROR = 1e-8
_MAX_KEPT_SLOPES = 1 << 25
_LEAST_UNEXPLAINED = 1e-4
"""A smaller share of a target's variance is lost in a difference of sums this precise."""


class Candidate(NamedTuple):
    degree: int
    penalties: Penalties


def easiest_first(grid: Sequence[Candidate]) -> list[int]:
    """Order the candidates from the largest penalties, so that each can start from the last."""
    return sorted(range(len(grid)), key=lambda i: (-grid[i].penalties.l2, -grid[i].penalties.l1))


class Scores(NamedTuple):
    held_out: np.ndarray
    """Mean squared errors, of shape (candidates, targets)."""
    training: np.ndarray
    slopes: np.ndarray
    """Of the standardised terms, for the first few targets: (candidates, terms, targets)."""

    @classmethod
    def empty(cls, candidates: int, design: Design) -> "Scores":
        n, k = design.basis.terms.count, len(design.targets)
        held_out, training = np.zeros((2, candidates, k))
        kept = min(k, MAX_TARGETS, _MAX_KEPT_SLOPES // (candidates * n + 1))
        return cls(held_out, training, np.zeros((candidates, n, kept)))

    def keep(self, candidates: Any, columns: np.ndarray, slopes: np.ndarray) -> None:
        self.slopes[np.ix_(candidates, columns)] = slopes[..., : self.slopes.shape[2]]


def ridge_scores(
    factor: Factor, fold: Moments, l2s: np.ndarray, weights: np.ndarray
) -> tuple[Scores, np.ndarray]:
    """Score every ridge on the held-out fold. Also mark those for which this is precise enough.

    The penalty on each standardised slope is its one of the `weights` times l2.
    Along the principal axes, with variances e, the slopes are c / (e + l2). So each score is a
    product of the table of 1 / (e + l2) with something that is computed once.
    """
    scale, n = factor.sd * np.sqrt(weights), fold.features
    root = factor.root / scale
    variances, axes = np.linalg.eigh(root.T @ root)
    variances, to_slopes = np.maximum(variances, 0), axes / scale[:, None]
    c, shrunk = (root @ axes).T @ factor.target, 1 / (variances + l2s[:, None])

    moved = to_slopes.T @ fold.covariance[factor.columns]
    shift, y_shift = (fold.mean[factor.columns] - factor.x_mean) @ to_slopes, fold.mean[n:]
    bias = (shrunk * shift) @ c - (y_shift - factor.y_mean)
    spread = _quadratic_forms(moved[:, factor.columns] @ to_slopes, c, variances, l2s)
    held_out = fold.y_variance - 2 * shrunk @ (c * moved[:, n:]) + spread + bias**2
    training = factor.y_sd**2 - (shrunk**2 * (variances + 2 * l2s[:, None])) @ c**2

    is_precise = EPS * variances[-1] * shrunk[:, 0] <= _MAX_ERROR
    is_precise &= (np.minimum(held_out, training) >= _LEAST_UNEXPLAINED * factor.y_sd**2).all(
        axis=1
    )
    slopes = factor.sd[:, None] * to_slopes @ (shrunk[..., None] * c[:, :MAX_TARGETS])
    return Scores(held_out, training, slopes), is_precise


def _quadratic_forms(
    matrix: np.ndarray, c: np.ndarray, e: np.ndarray, l2s: np.ndarray
) -> np.ndarray:
    """Give βᵀ·matrix·β with β = c / (e + l2), for each l2, at the cost of one.

    By partial fractions, 1 / ((eᵢ + l2)(eⱼ + l2)) = (1/(eᵢ + l2) − 1/(eⱼ + l2)) / (eⱼ − eᵢ).
    Where eᵢ and eⱼ are near, it is the mean of the two squares instead.
    """
    gaps, shrunk = e - e[:, None], 1 / (e + l2s[:, None])
    is_near = abs(gaps) <= _NEAR * (np.maximum(e, e[:, None]) + l2s.min())
    far = matrix / np.where(is_near, np.inf, gaps) @ c
    near, crowded = matrix.diagonal()[:, None] * c, is_near.sum(axis=1) > 1
    near[crowded] = (matrix * is_near)[crowded] @ c
    return 2 * shrunk @ (c * far) + shrunk**2 @ (c * near)
