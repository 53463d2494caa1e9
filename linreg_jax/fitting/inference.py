"""The covariance of the coefficients, classical or robust to heteroskedasticity."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.features import Basis
from linreg_jax.core.sparse import is_sparse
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

    @property
    def _signs(self) -> np.ndarray:
        return np.where(np.arange(self.roots.shape[2])[::-1] < self.subtracted, -1.0, 1.0)

    def stderr(self, basis: Basis) -> np.ndarray:
        if self.own is None:
            roots = [basis.to_plain(root) for root in self.roots]
            sizes = np.array([np.hypot.reduce(root, axis=1, initial=0) for root in roots]).T
        else:
            sizes = np.sqrt(np.maximum(self.roots**2 @ self._signs + self.own, 0)).T
        return np.where(sizes > 0, sizes * self.scale, np.nan)

    def of_mean(self, x: Any) -> np.ndarray:
        """Give the standard error of the predicted mean, for rows of the design."""
        variances = np.array([(root[0] + x @ root[1:]) ** 2 @ self._signs for root in self.roots]).T
        if self.own is not None:
            variances += (
                self.own[:, 0] + (x.squared() if is_sparse(x) else x**2) @ self.own[:, 1:].T
            )
        return np.sqrt(np.maximum(variances, 0)) * self.scale

    def f_of(self, theta: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, int]:
        """Give each target's F for the test that these entries of θ are 0, and how many count."""
        statistics = []
        for target, values in enumerate(theta[places].T / self.scale[:, None]):
            root = self.roots[target % len(self.roots)][places]
            own = 0 * values if self.own is None else self.own[target % len(self.own)][places]
            estimated = root.any(axis=1) | (own != 0)
            wald = _wald(values[estimated], root[estimated], self._signs, own[estimated])
            statistics.append(wald / count if (count := int(estimated.sum())) else np.nan)
        return np.array(statistics), count


def _wald(values: np.ndarray, root: np.ndarray, signs: np.ndarray, own: np.ndarray) -> float:
    """Give vᵀ·C⁻¹·v for C = diag(own) + root·diag(signs)·rootᵀ, or NaN if C has no inverse.

    By Woodbury's identity, only the entries with no diagonal need a dense solve.
    """
    if not (np.isfinite(own).all() and np.isfinite(values).all()):
        return np.nan
    sizes = np.sqrt((root**2).sum(axis=1) + own)
    values, root, own = values / sizes, root / sizes[:, None], own / sizes**2
    alone = own > 1e-12
    if not alone.any() and (signs > 0).all():
        solution, _, rank, _ = np.linalg.lstsq(root, values)
        return float(solution @ solution) if rank == len(values) else np.nan
    scaled, others = root[alone] / own[alone, None], root[~alone]
    system = np.block(
        [
            [np.zeros((len(others),) * 2), others],
            [others.T, -np.diag(signs) - root[alone].T @ scaled],
        ]
    )
    side = np.append(values[~alone], -values[alone] @ scaled)
    return float(values[alone] ** 2 @ (1 / own[alone]) + side @ np.linalg.lstsq(system, side)[0])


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
