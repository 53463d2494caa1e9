"""A weighted sum of pinball losses on a few rows, minimised exactly by an interior-point method."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from linreg_jax.core.arrays import EPS
from linreg_jax.solvers.factor import cholesky, solve_triangle

_MAX_STEPS = 1000
_TO_BOUNDARY = 0.9995


class Programme(NamedTuple):
    """Minimise Σ max(lowᵢ·rᵢ, highᵢ·rᵢ) + ½·φᵀ·ridge·φ + tilt·φ for r = y − x·φ."""

    x: np.ndarray
    y: np.ndarray
    low: np.ndarray
    high: np.ndarray
    ridge: np.ndarray
    tilt: np.ndarray

    def cost(self, phi: np.ndarray) -> float:
        residuals = self.y - self.x @ phi
        losses = np.maximum(self.low * residuals, self.high * residuals)
        return float(losses.sum() + phi @ (self.ridge @ phi / 2 + self.tilt))

    def imbalance(self, phi: np.ndarray, duals: np.ndarray) -> np.ndarray:
        """Give the subgradient that these duals, each between its low and high, stand for."""
        return self.ridge @ phi + self.tilt - duals @ self.x


class Optimum(NamedTuple):
    phi: np.ndarray
    duals: np.ndarray
    on_plane: np.ndarray
    """Marks the rows whose residual is 0."""


def minimise(programme: Programme, precision: float = 1e-14) -> Optimum:
    """Follow the central path by Mehrotra's predictor and corrector, and land on the optimum."""
    x, y, low, high, *_ = programme
    weights = high - low
    scale = float(weights @ abs(y) / weights.sum()) or 1.0
    phi = np.zeros(x.shape[1])
    # The residual is parts[0] − parts[1]. Each part vanishes where its dual's slack does not.
    duals = np.where(low * high < 0, 0, (low + high) / 2)
    parts, slacks = np.maximum([y, -y], 0) + scale, np.array([high - duals, duals - low])
    for _ in range(_MAX_STEPS):
        gap = np.vdot(parts, slacks)
        if gap <= precision * scale * weights.sum():
            break
        newton = _Newton(programme, phi, parts, slacks)
        _, d_parts, d_slacks = newton.step(-parts * slacks)
        primal, dual = _reach(parts, d_parts), _reach(slacks, d_slacks)
        share = np.vdot(parts + primal * d_parts, slacks + dual * d_slacks) / gap
        centre = share**3 * gap / 2 * weights / weights.sum()
        d_phi, d_parts, d_slacks = newton.step(centre - parts * slacks - d_parts * d_slacks)
        # Steps of two lengths lose the path at a quantile far in the tail.
        step = min(_reach(parts, d_parts), _reach(slacks, d_slacks))
        phi, parts, slacks = phi + step * d_phi, parts + step * d_parts, slacks + step * d_slacks

    on_plane = parts.sum(axis=0) / scale < slacks.min(axis=0) / weights
    if on_plane.any():
        misses = y[on_plane] - x[on_plane] @ phi
        landed = phi + linalg.lstsq(x[on_plane], misses, 1e-10, lapack_driver="gelsy")[0]
        if programme.cost(landed) <= programme.cost(phi) + 16 * EPS * scale * weights.sum():
            phi = landed
    return Optimum(phi, np.clip(high - slacks[0], low, high), on_plane)


class _Newton:
    """The linearised conditions of optimality, factored once for both of Mehrotra's steps."""

    def __init__(
        self, programme: Programme, phi: np.ndarray, parts: np.ndarray, slacks: np.ndarray
    ) -> None:
        self._x, self._parts, self._slacks = programme.x, parts, slacks
        self._stiffness = 1 / (parts / slacks).sum(axis=0)
        scaled = np.sqrt(self._stiffness)[:, None] * programme.x
        self._root = cholesky(scaled.T @ scaled + programme.ridge)
        self._misfit = programme.y - programme.x @ phi - parts[0] + parts[1]
        self._imbalance = programme.imbalance(phi, programme.high - slacks[0])

    def step(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the changes that move each product of a part and its slack by what is wanted."""
        alone = wanted / self._slacks
        misfit = self._misfit - alone[0] + alone[1]
        side = (self._stiffness * misfit) @ self._x - self._imbalance
        half = solve_triangle(self._root, side[:, None], transposed=True)
        d_phi = solve_triangle(self._root, half)[:, 0]
        d_duals = self._stiffness * (misfit - self._x @ d_phi)
        d_slacks = np.array([-d_duals, d_duals])
        return d_phi, alone - self._parts / self._slacks * d_slacks, d_slacks


def _reach(values: np.ndarray, changes: np.ndarray) -> float:
    """Give the longest share of the changes, up to all, that keeps the values above 0."""
    return _TO_BOUNDARY / max(_TO_BOUNDARY, -(changes / values).min())
