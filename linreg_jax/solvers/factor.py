"""The least-squares problem in its smallest form: a triangular root of the covariance."""

import dataclasses
import functools

import jax
import numpy as np
from scipy.linalg import blas, lapack

from linreg_jax.core.arrays import EPS, AnyArray, Rows, product
from linreg_jax.core.compress import rows_with_moments
from linreg_jax.core.moments import Moments

MAX_ERROR = 2e-11
"""What squaring the condition number may cost the coefficients, before a slower way is taken."""


@dataclasses.dataclass(frozen=True)
class Factor:
    """For slopes β and the best intercept, the mean squared error is ‖root·β − target‖² + rest.

    Without an intercept nothing is centred, and the means are 0. The root is upper triangular,
    except for wide data, where it is the centred rows themselves.
    """

    columns: np.ndarray
    """Which of the design's columns are in play."""
    x_mean: np.ndarray
    y_mean: np.ndarray
    root: np.ndarray
    target: np.ndarray
    rest: np.ndarray

    @classmethod
    def from_moments(cls, moments: Moments, intercept: bool, columns: np.ndarray) -> "Factor":
        n, mean = moments.features, moments.mean
        covariance, y_variance = moments.covariance, moments.y_variance
        if not intercept:
            covariance, y_variance = (
                covariance + np.outer(mean[:n], mean),
                y_variance + mean[n:] ** 2,
            )
            mean = np.zeros_like(mean)
        xx, xy = covariance[:, :n], covariance[:, n:]
        if len(columns) < n:
            xx, xy = xx[np.ix_(columns, columns)], xy[columns]
        root = _root(xx)
        target = solve_triangle(root, xy, transposed=True)
        rest = np.maximum(y_variance - (target**2).sum(axis=0), 0)
        return cls(columns, mean[columns], mean[n:], root, target, rest)

    @classmethod
    def from_rows(cls, rows: Rows, intercept: bool) -> "Factor":
        weights = np.ones(len(rows.x)) if rows.weights is None else rows.weights
        shares = weights / weights.sum()

        def centred(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if not intercept:
                return np.zeros(values.shape[1]), np.sqrt(shares)[:, None] * values
            deviations = values - values[0]
            offset = shares @ deviations
            deviations -= offset
            deviations *= np.sqrt(shares)[:, None]
            return values[0] + offset, deviations

        (x_mean, root), (y_mean, target) = centred(rows.x), centred(rows.y)
        return cls(np.arange(len(x_mean)), x_mean, y_mean, root, target, np.zeros_like(y_mean))

    @functools.cached_property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.einsum("ij,ij->j", self.root, self.root))

    @functools.cached_property
    def y_sd(self) -> np.ndarray:
        return np.sqrt(self.rest + (self.target**2).sum(axis=0))

    @functools.cached_property
    def inverse(self) -> np.ndarray:
        return lapack.dtrtri(self.root)[0] if self.root.size else self.root

    @functools.cached_property
    def inflation(self) -> float:
        """The sum of the variance inflation factors. Moments lose this factor of precision."""
        if not self.root.diagonal().all():
            return np.inf
        with np.errstate(over="ignore", invalid="ignore"):
            total = float(np.square(self.sd[:, None] * self.inverse).sum())
        return total if total < np.inf else np.inf

    @functools.cached_property
    def standardised(self) -> np.ndarray:
        return self.root / self.sd

    @functools.cached_property
    def _axes_by_products(self) -> tuple[np.ndarray, np.ndarray]:
        variances, u = np.linalg.eigh(self.standardised @ self.standardised.T)
        return u[:, ::-1], np.sqrt(np.maximum(variances[::-1], 0))

    @functools.cached_property
    def _axes_by_qr(self) -> tuple[np.ndarray, np.ndarray]:
        u, singular, _ = np.linalg.svd(np.linalg.qr(self.standardised.T, mode="r").T)  # type: ignore[attr-defined]
        return u, singular

    def principal_axes(self, l2: float) -> tuple[np.ndarray, np.ndarray]:
        """Give U and s of the standardised root U·s·Vᵀ, less the s that are only rounding.

        The quick way squares the condition number, which does no harm under enough of a ridge.
        """
        u, singular = self._axes_by_products
        floor = EPS**0.5 * singular[0]
        if floor**2 > MAX_ERROR * l2:
            (u, singular), floor = self._axes_by_qr, EPS * singular[0]
        real = singular > 4 * floor
        return u[:, real], singular[real]

    def mean_square(self, slopes: np.ndarray) -> np.ndarray:
        return self.rest + ((self.root @ slopes - self.target) ** 2).sum(axis=0)

    def rows(self) -> Rows:
        return rows_with_moments(self.x_mean, self.y_mean, self.root, self.target, self.rest)

    def select(self, places: np.ndarray) -> "Factor":
        """Keep some columns. The root is then no longer a triangle."""
        return dataclasses.replace(
            self,
            columns=self.columns[places],
            x_mean=self.x_mean[places],
            root=self.root[:, places],
        )

    def triangular(self) -> "Factor":
        n = len(self.columns)
        empty = dataclasses.replace(
            self, root=np.zeros((n, n)), target=np.zeros((n, len(self.rest)))
        )
        return empty.absorb(self.root, self.target)

    def without(self, place: int) -> "Factor":
        others = np.delete(np.arange(len(self.columns)), place)
        fewer = self.select(others)
        triangle = dataclasses.replace(fewer, root=fewer.root[others], target=self.target[others])
        return triangle.absorb(fewer.root[[place]], self.target[[place]])

    def ridge(self, l2: float) -> "Factor":
        """Fold in l2/2 · Σ(sdⱼ·βⱼ)², which is the error of n more rows."""
        if l2 == 0:
            return self
        return self.absorb(np.diag(l2**0.5 * self.sd), np.zeros_like(self.target), is_triangle=True)

    def absorb(self, x: np.ndarray, y: np.ndarray, is_triangle: bool = False) -> "Factor":
        """Add the squared error of more rows, and keep the root triangular."""
        root, target, n = self.root, self.target, len(self.columns)
        if n:
            zeros = n if is_triangle else 0
            root, reflectors, blocks, _ = lapack.dtpqrt(zeros, min(n, len(x), 32), root, x)
            target, y, _ = lapack.dtpmqrt(zeros, reflectors, blocks, target, y, trans="T")
        return dataclasses.replace(
            self, root=root, target=target, rest=self.rest + (y**2).sum(axis=0)
        )

    def whitener(self) -> "Whitener":
        # A product is quicker than a triangular solve, and as accurate unless its terms cancel.
        with np.errstate(all="ignore"):
            growth = (self.sd @ abs(self.inverse) @ abs(self.root) / self.sd).max(initial=0)
        inverse = self.inverse if growth < 10 * len(self.columns) else None
        return Whitener(self.columns, self.x_mean, self.y_mean, self.root, inverse, self.target)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Whitener:
    """Maps rows to uncorrelated features of variance 1, and to the residuals of their fit."""

    columns: AnyArray
    x_mean: AnyArray
    y_mean: AnyArray
    root: AnyArray
    inverse: AnyArray | None
    target: AnyArray

    def __call__(self, rows: Rows) -> Rows:
        x = rows.x if len(self.columns) == rows.x.shape[1] else rows.x[:, self.columns]
        x = x - self.x_mean[None]
        if self.inverse is not None:
            white = product(x, self.inverse)
        elif isinstance(x, np.ndarray):
            white = blas.dtrsm(1.0, self.root, x, side=1, overwrite_b=True) if x.size else x
        else:
            white = jax.lax.linalg.triangular_solve(self.root, x, left_side=False, lower=False)
        return Rows(white, rows.y - self.y_mean[None] - product(white, self.target), rows.weights)


def solve_triangle(root: np.ndarray, b: np.ndarray, transposed: bool = False) -> np.ndarray:
    return blas.dtrsm(1.0, root, b, trans_a=transposed) if b.size else b


def _root(covariance: np.ndarray) -> np.ndarray:
    """Take the Cholesky factor, with the least jitter that collinear columns allow."""
    if not covariance.size:
        return covariance
    sd = np.sqrt(np.maximum(covariance.diagonal(), 0))
    sd = np.where(sd > 0, sd, EPS**2)
    correlation, jitter = covariance / sd[:, None] / sd, 0.0
    while True:
        np.fill_diagonal(correlation, 1 + jitter)
        root, failed = lapack.dpotrf(correlation.T)
        if not failed and root.diagonal().min() ** 2 >= EPS:
            return root * sd
        jitter = max(4 * jitter, 4 * EPS)
