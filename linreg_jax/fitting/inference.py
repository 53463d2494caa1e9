"""The covariance of the coefficients, classical or from a sandwich."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.arrays import EPS
from linreg_jax.core.features import Basis
from linreg_jax.core.sparse import is_sparse
from linreg_jax.fitting.covariance import Covariance
from linreg_jax.solvers.factor import Factor

ROBUST = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
"""The power of 1 − leverage by which each kind divides a squared residual."""


@dataclasses.dataclass(frozen=True)
class Uncertainty:
    """For target t the covariance of θ, in the design's basis, is scale[t]² · root · rootᵀ.

    A large category adds a diagonal, so that its covariance takes no more room than its levels.
    """

    kind: str
    roots: np.ndarray
    """Shape (1, n + 1, r), shared by all targets, or (k, n + 1, r) for robust errors."""
    scale: np.ndarray
    f: np.ndarray
    """The statistic for the test that all slopes are 0."""
    exact: np.ndarray
    """Marks the targets whose residuals are only rounding, by which nothing can be tested."""
    own: np.ndarray | None = None
    """The diagonal for each root. NaN marks a variance that is not known."""
    subtracted: int = 0
    """So many of a root's last columns count negatively."""
    dof: int | None = None
    """The degrees of freedom of its tests, where they are not those of the residuals."""
    remark: str = ""
    lags: int | None = None
    """Those of Newey and West's errors. Only the report needs them, so a file holds none."""
    classical: "Uncertainty | None" = None
    """Beside other errors, those for one variance, from which come leverage and inflation."""

    def of(self, target: int, basis: Basis) -> Covariance:
        """Give one target's covariance of the plain coefficients, before its scale."""
        root = basis.to_plain(self.roots[shared := target % len(self.roots)])
        return Covariance(
            root, self._signs, np.zeros(len(root)) if self.own is None else self.own[shared]
        )

    @property
    def _signs(self) -> np.ndarray:
        return np.where(np.arange(self.roots.shape[2])[::-1] < self.subtracted, -1.0, 1.0)

    def stderr(self, basis: Basis) -> np.ndarray:
        sizes = np.array([self.of(t, basis).deviations for t in range(len(self.roots))]).T
        return np.where(sizes > 0, sizes * self.scale, np.nan)

    def of_mean(self, x: Any) -> np.ndarray:
        """Give the standard error of the predicted mean, for rows of the design."""
        return np.sqrt(self.variances_of_mean(x)) * self.scale

    def variances_of_mean(self, x: Any) -> np.ndarray:
        variances = np.array([(root[0] + x @ root[1:]) ** 2 @ self._signs for root in self.roots]).T
        if self.own is not None:
            variances += (
                self.own[:, 0] + (x.squared() if is_sparse(x) else x**2) @ self.own[:, 1:].T
            )
        return np.maximum(variances, 0)

    def f_of(self, theta: np.ndarray, places: np.ndarray, basis: Basis) -> tuple[np.ndarray, int]:
        """Give each target's F for the test that these entries of θ are 0, and how many count."""
        statistics = []
        for target, scale in enumerate(self.scale):
            covariance = self.of(target, basis)
            estimated = places[covariance.deviations[places] != 0]
            with np.errstate(all="ignore"):
                wald = covariance.among(estimated).wald(theta[estimated, target] / scale)
            statistics.append(wald / len(estimated) if len(estimated) else np.nan)
        return np.array(statistics), len(estimated)


class WhitenedFit(NamedTuple):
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
        self,
        kind: str,
        sums: list[dict[str, np.ndarray]],
        exact: np.ndarray | bool = False,
        **details: Any,
    ) -> Uncertainty:
        """Give bread⁻¹ · meat · bread⁻¹ for each target. Squared error's bread is the identity."""
        roots, f, used = [], [], slice(1 - self.intercept, None)
        for parts, slopes in zip(sums, self.slopes.T, strict=True):
            values, vectors = np.linalg.eigh(parts["meat"][used, used])
            root = vectors * np.sqrt(np.where(values > 16 * EPS * values[-1:], values, 0))
            if "bread" in parts:
                root = np.linalg.solve(parts["bread"][used, used], root)
            roots.append(self._to_theta()[:, used] @ root)
            of_slopes = Covariance(root[int(self.intercept) :], np.ones(len(root)), 0 * slopes)
            f.append(of_slopes.wald(slopes) / len(slopes) if len(slopes) else np.nan)
        ones = np.ones(len(f))
        details["classical"] = self.classical(ones)
        return Uncertainty(
            kind, np.array(roots), ones, np.array(f), np.full(len(f), exact), **details
        )

    def _to_theta(self) -> np.ndarray:
        """Give the matrix that turns coefficients of [1, whitened x] into θ."""
        n = len(self.slopes)
        slopes = np.column_stack([np.zeros(n), self.factor.inverse])
        return self.factor.theta(
            np.eye(1, n + 1)[0] * self.intercept, slopes, self.basis.terms.count
        )
