"""The covariance of the coefficients, classical or robust to heteroskedasticity."""

import dataclasses
from typing import NamedTuple

import numpy as np

from linreg_jax.core.features import Basis
from linreg_jax.solvers.factor import Factor

ROBUST = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
"""The power of 1 − leverage by which each kind divides a squared residual."""


@dataclasses.dataclass(frozen=True)
class Uncertainty:
    """For target t the covariance of θ, in the design's basis, is scale[t]² · root · rootᵀ."""

    kind: str
    roots: np.ndarray
    """Shape (1, n + 1, r), shared by all targets, or (k, n + 1, r) for robust errors."""
    scale: np.ndarray
    f: np.ndarray
    """The statistic for the test that all slopes are 0."""
    exact: np.ndarray
    """Marks the targets whose residuals are only rounding, by which nothing can be tested."""

    def stderr(self, basis: Basis) -> np.ndarray:
        roots = [basis.to_plain(root) for root in self.roots]
        sizes = np.array([np.hypot.reduce(root, axis=1, initial=0) for root in roots]).T
        return np.where(sizes > 0, sizes * self.scale, np.nan)

    def of_mean(self, x: np.ndarray) -> np.ndarray:
        """Give the standard error of the predicted mean, for rows of the design."""
        sizes = [np.linalg.norm(root[0] + x @ root[1:], axis=1) for root in self.roots]
        return np.array(sizes).T * self.scale


class White(NamedTuple):
    """A fit in whitened coordinates, where its covariance is simplest."""

    factor: Factor
    basis: Basis
    intercept: bool
    slopes: np.ndarray

    def classical(self, scale: np.ndarray, exact: np.ndarray | bool = False) -> Uncertainty:
        """Give errors for one variance in all rows. `scale` is the standard error of their mean."""
        with np.errstate(all="ignore"):
            f = ((self.slopes / scale) ** 2).sum(axis=0) / np.float64(len(self.slopes))
        return Uncertainty("classical", self._to_theta()[None], scale, f, np.full(len(f), exact))

    def sandwich(
        self, kind: str, sums: list[dict[str, np.ndarray]], exact: np.ndarray | bool = False
    ) -> Uncertainty:
        """Give bread⁻¹ · meat · bread⁻¹ for each target. Squared error's bread is the identity."""
        roots, f, used = [], [], slice(1 - self.intercept, None)
        for parts, slopes in zip(sums, self.slopes.T, strict=True):
            values, vectors = np.linalg.eigh(parts["meat"][used, used])
            root = vectors * np.sqrt(np.maximum(values, 0))
            if "bread" in parts:
                root = np.linalg.solve(parts["bread"][used, used], root)
            roots.append(self._to_theta()[:, used] @ root)
            of_slopes = root[int(self.intercept) :]
            wald = slopes @ np.linalg.pinv(of_slopes @ of_slopes.T, hermitian=True) @ slopes
            f.append(wald / len(slopes) if len(slopes) else np.nan)
        return Uncertainty(
            kind, np.array(roots), np.ones(len(f)), np.array(f), np.full(len(f), exact)
        )

    def _to_theta(self) -> np.ndarray:
        """Give the matrix that turns coefficients of [1, whitened x] into θ."""
        n = len(self.slopes)
        slopes = np.column_stack([np.zeros(n), self.factor.inverse])
        return self.factor.theta(
            np.eye(1, n + 1)[0] * self.intercept, slopes, self.basis.terms.count
        )
