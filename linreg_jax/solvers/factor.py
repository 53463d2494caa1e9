"""The least-squares problem in its smallest form: a root of the covariance."""

import dataclasses
import functools

import jax
import numpy as np
from scipy.linalg import blas, lapack

from linreg_jax.core.arrays import EPS, AnyArray, Rows, product
from linreg_jax.core.moments import Moments

MAX_ERROR = 2e-11
"""What squaring the condition number may cost the coefficients, before a slower way is taken."""


@dataclasses.dataclass(frozen=True)
class Factor:
    """For slopes β and the best intercept, the mean squared error is ‖root·β − target‖² + floor.

    Without an intercept nothing is centred, and the means are 0.
    """

    columns: np.ndarray
    """Which of the design's columns are in play, and in what order."""
    x_mean: np.ndarray
    y_mean: np.ndarray
    root: np.ndarray
    target: np.ndarray
    residual_variance: np.ndarray
    """The floor: what no β explains."""
    is_wide: bool = False
    """Whether there are no more rows than columns. Otherwise the root is upper triangular."""

    @classmethod
    def from_moments(
        cls, moments: Moments, intercept: bool, columns: np.ndarray, is_wide: bool = False
    ) -> "Factor":
        n, mean = moments.features, moments.mean
        covariance, y_variance = moments.covariance, moments.y_variance
        if not intercept:
            covariance = covariance + np.outer(mean[:n], mean)
            y_variance, mean = y_variance + mean[n:] ** 2, np.zeros_like(mean)
        xx, xy = covariance[:, :n], covariance[:, n:]
        if not is_all(columns, n):
            xx, xy = xx[np.ix_(columns, columns)], xy[columns]
        if is_wide := is_wide and len(columns) > 0:
            root, target = _low_rank_root(xx, xy)
        else:
            target = solve_triangle(root := cholesky(xx), xy, transposed=True)
        floor = np.maximum(y_variance - (target**2).sum(axis=0), 0)
        return cls(columns, mean[columns], mean[n:], root, target, floor, is_wide)

    @classmethod
    def from_rows(cls, rows: Rows, intercept: bool) -> "Factor":
        """Take the centred rows themselves as the root."""
        weights = rows.weights_or_ones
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
        return cls(np.arange(len(x_mean)), x_mean, y_mean, root, target, 0 * y_mean, is_wide=True)

    @functools.cached_property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.einsum("ij,ij->j", self.root, self.root))

    @functools.cached_property
    def y_sd(self) -> np.ndarray:
        return np.sqrt(self.residual_variance + (self.target**2).sum(axis=0))

    @functools.cached_property
    def inverse(self) -> np.ndarray:
        return lapack.dtrtri(self.root)[0] if self.root.size else self.root

    @functools.cached_property
    def inflation(self) -> float:
        """The sum of the variance inflation factors. Moments lose this factor of precision."""
        if self.is_wide or not self.root.diagonal().all():
            return np.inf
        with np.errstate(over="ignore", invalid="ignore"):
            total = float(np.square(self.sd[:, None] * self.inverse).sum())
        return total if total < np.inf else np.inf

    @functools.cached_property
    def standardised(self) -> "Factor":
        """The factor of the centred columns of deviation 1, on whose slopes the penalties act."""
        return dataclasses.replace(self, x_mean=0 * self.x_mean, root=self.root / self.sd)

    @functools.cached_property
    def _axes_by_products(self) -> tuple[np.ndarray, np.ndarray]:
        variances, u = np.linalg.eigh(self.root @ self.root.T)
        return u[:, ::-1], np.sqrt(np.maximum(variances[::-1], 0))

    @functools.cached_property
    def _axes_by_qr(self) -> tuple[np.ndarray, np.ndarray]:
        triangle = np.asarray(np.linalg.qr(self.root.T, mode="r"))
        axes, deviations, _ = np.linalg.svd(triangle.T, full_matrices=False)
        return axes, deviations

    def principal_axes(self, l2: float) -> tuple[np.ndarray, np.ndarray]:
        """Give U and s of the root U·s·Vᵀ, less the s that are only rounding.

        The quick way squares the condition number, which does no harm under enough of a ridge.
        """
        u, singular = self._axes_by_products
        floor = 4 * EPS**0.5 * singular[0]
        if EPS * singular[0] ** 2 > MAX_ERROR * l2:
            (u, singular), floor = self._axes_by_qr, EPS * singular[0] * max(4, *self.root.shape)
        return u[:, singular > floor], singular[singular > floor]

    def theta(self, bias: np.ndarray, slopes: np.ndarray, columns: int) -> np.ndarray:
        """Give θ for all the design's columns. `bias` is the prediction at the means of x."""
        return self.in_design_order(
            np.concatenate([[bias - self.x_mean @ slopes], slopes]), columns
        )

    def in_design_order(self, theta: np.ndarray, columns: int) -> np.ndarray:
        """Put θ in the design's order, with 0 for the columns that were left out."""
        full = np.zeros((columns + 1, theta.shape[1]))
        full[0], full[1 + self.columns] = theta[0], theta[1:]
        return full

    def mean_square(self, slopes: np.ndarray) -> np.ndarray:
        return self.residual_variance + ((self.root @ slopes - self.target) ** 2).sum(axis=0)

    def keeping(self, kept: np.ndarray) -> "Factor":
        """Keep the columns that a mask marks."""
        if kept.all():
            return self
        if self.is_wide:
            return self._selected(kept) if kept.any() else self.triangular(np.arange(0))
        fewer = self._selected(kept)
        triangle = dataclasses.replace(fewer, root=fewer.root[kept], target=self.target[kept])
        return triangle.with_rows(fewer.root[~kept], self.target[~kept])

    def triangular(self, places: np.ndarray) -> "Factor":
        """Factor some of the columns anew, in the given order."""
        chosen, n = self._selected(places), len(places)
        zeros = np.zeros((n, n)), np.zeros((n, len(self.y_mean)))
        empty = dataclasses.replace(chosen, root=zeros[0], target=zeros[1], is_wide=False)
        return empty.with_rows(chosen.root, self.target)

    def _selected(self, places: np.ndarray) -> "Factor":
        columns, x_mean = self.columns[places], self.x_mean[places]
        return dataclasses.replace(self, columns=columns, x_mean=x_mean, root=self.root[:, places])

    def ridge(self, l2: AnyArray) -> "Factor":
        """Fold in Σ l2ⱼ/2 · βⱼ², which is the error of n more rows."""
        if not np.any(l2):
            return self
        return self.with_rows(l2**0.5 * np.eye(len(self.root)), 0 * self.target, is_triangle=True)

    def with_rows(self, x: np.ndarray, y: np.ndarray, is_triangle: bool = False) -> "Factor":
        """Add the squared error of more rows, and keep the root triangular."""
        root, target, left = add_rows(self.root, self.target, x, y, is_triangle)
        floor = self.residual_variance + (left**2).sum(axis=0)
        return dataclasses.replace(self, root=root, target=target, residual_variance=floor)

    def reorthogonalised(self, moments: Moments, intercept: bool) -> tuple["Factor", float]:
        """Factor rows from their moments under `whitener`, which is as accurate as their QR.

        Also give the inflation of those moments, which is small if whitening worked.
        """
        white = Factor.from_moments(moments, intercept, np.arange(len(self.columns)))
        return Factor(
            self.columns,
            self.x_mean + white.x_mean @ self.root,
            self.y_mean + white.y_mean + white.x_mean @ self.target,
            white.root @ self.root,
            white.target + white.root @ self.target,
            white.residual_variance,
        ), white.inflation

    def whitener(self) -> "Whitener":
        if self.is_wide:
            u, singular = self.standardised.principal_axes(0)
            root = u.T @ self.root
            inverse = (root / self.sd**2 / singular[:, None] ** 2).T
            return Whitener(
                self.columns, self.x_mean, self.y_mean, root, inverse, u.T @ self.target
            )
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
        white = self.features(rows.x)
        return Rows(white, rows.y - self.y_mean[None] - product(white, self.target), rows.weights)

    def features(self, x: AnyArray) -> AnyArray:
        in_numpy = isinstance(x, np.ndarray)
        x = x if in_numpy and is_all(self.columns, x.shape[1]) else x[:, self.columns]
        x = x - self.x_mean[None]
        if self.inverse is not None:
            return product(x, self.inverse)
        if in_numpy:
            return blas.dtrsm(1.0, self.root, x, side=1, overwrite_b=True) if x.size else x
        return jax.lax.linalg.triangular_solve(self.root, x, left_side=False, lower=False)


def is_all(columns: np.ndarray, count: int) -> bool:
    return len(columns) == count and bool((columns[1:] > columns[:-1]).all())


def solve_triangle(root: np.ndarray, b: np.ndarray, transposed: bool = False) -> np.ndarray:
    return blas.dtrsm(1.0, root, b, trans_a=transposed) if b.size else b


def add_rows(
    root: np.ndarray, target: np.ndarray, x: np.ndarray, y: np.ndarray, is_triangle: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Update a QR factorisation by more rows. Give the root, the target, and what is left of y."""
    if not x.size:
        return root, target, y
    zeros = len(x) if is_triangle else 0
    root, reflectors, blocks, _ = lapack.dtpqrt(zeros, min(*x.shape, 32), root, x)
    target, left, _ = lapack.dtpmqrt(zeros, reflectors, blocks, target, y, trans="T")
    return root, target, left


def _correlation(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sd = np.sqrt(np.maximum(covariance.diagonal(), 0))
    sd = np.where(sd > 0, sd, EPS**2)
    return covariance / sd[:, None] / sd, sd


def cholesky(covariance: np.ndarray) -> np.ndarray:
    """Take the upper Cholesky factor, with the least jitter that collinear columns allow."""
    if not covariance.size:
        return covariance
    (correlation, sd), jitter = _correlation(covariance), 0.0
    while jitter < 1:
        np.fill_diagonal(correlation, 1 + jitter)
        root, failed = lapack.dpotrf(correlation.T)
        if not failed and root.diagonal().min() ** 2 >= EPS:
            return root * sd
        jitter = max(4 * jitter, 4 * EPS)
    return np.diag(sd)


def _low_rank_root(xx: np.ndarray, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    correlation, sd = _correlation(xx)
    variances, axes = np.linalg.eigh(correlation)
    real = variances > 16 * EPS * len(xx) ** 0.5 * variances[-1]
    lengths, axes = np.sqrt(variances[real])[:, None], axes[:, real].T
    return lengths * axes * sd, axes @ (xy / sd[:, None]) / lengths
