"""Equivalent rows: n + 2 rows on which J and its gradient are the same as on the m real ones."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from linreg_jax.core import passes
from linreg_jax.core.arrays import (
    AnyArray,
    ArrayLike,
    Rows,
    as_float,
    as_rows,
    blank_absent,
    float_dtype,
    is_traced,
    namespace,
    varies,
)
from linreg_jax.core.compiling import quick_jit
from linreg_jax.core.moments import Moments, block_moments, merge_stacked
from linreg_jax.core.pure import pure


@pure
def compress(
    x: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None
) -> tuple[Array, Array]:
    """Build n + 2 unweighted rows with the same means and covariances as the data.

    >>> x_equivalent, y_equivalent = compress(np.arange(1000.0), 1 + 2 * np.arange(1000.0))
    >>> x_equivalent.shape, y_equivalent.shape
    ((3, 1), (3,))
    """
    rows, targets = as_rows(x, y, weights)
    equivalent, _ = compress_rows(rows, float_dtype(x, y))
    return equivalent.x, equivalent.y.reshape(-1, *targets)


class Summary(NamedTuple):
    """The mean of [x, y], x's covariance with it, y's variance, and which of the columns vary."""

    mean: Array
    covariance: Array
    y_variance: Array
    varying: Array

    @classmethod
    def of(cls, moments: Moments, dtype: np.dtype) -> "Summary":
        """Moments of no rows have zeros here, whose derivatives are finite."""
        xp = namespace(moments.products)
        weight = xp.where(moments.weight == 0, 1, moments.weight)
        origin = xp.where(moments.weight == 0, 0, moments.origin)
        moments = dataclasses.replace(moments, weight=weight, origin=origin)
        with np.errstate(all="ignore"):
            mean, covariance, y_variance = moments.mean, moments.covariance, moments.y_variance
            varying = varies(mean, abs(xp.append(covariance.diagonal(), y_variance)) ** 0.5)
            return cls(
                mean.astype(dtype), covariance.astype(dtype), y_variance.astype(dtype), varying
            )


def compress_rows(data: Rows | Moments, dtype: np.dtype) -> tuple[Rows, AnyArray]:
    """Give the equivalent rows, and which columns of [x, y] vary, which rounding may hide."""
    summary = Summary.of(data if isinstance(data, Moments) else _moments(data, dtype), dtype)
    return _rows_from(summary), summary.varying


def _moments(rows: Rows, dtype: np.dtype) -> Moments:
    if is_traced(*rows):
        return traced_moments(rows.apply(lambda array: as_float(array, dtype)))
    if passes.on_host(rows.x):
        return passes.host_sums(rows.apply(np.asarray), passes.Pass())
    return passes.device_sums(rows, passes.Pass())


@jax.jit
def traced_moments(rows: Rows) -> Moments:
    if len(rows.x) <= passes.block_rows(passes.Pass().width(rows)):
        return block_moments(blank_absent(rows))
    return merge_stacked(passes.stacked_sums(rows, passes.Pass(), rows.x.dtype))


@quick_jit()
def _rows_from(summary: Summary) -> Rows:
    mean, covariance, y_variance, varying = summary
    n = len(covariance)
    # A root of the correlation, because that of unscaled columns loses the small ones.
    scale = _scale(jnp.diagonal(covariance), varying[:n], mean[:n])
    lower = _cholesky(covariance[:, :n] / scale[:, None] / scale[None])
    target = solve_triangular(lower, covariance[:, n:] / scale[:, None], lower=True)
    floor = y_variance - jnp.sum(target**2, axis=0)
    # An exact fit leaves 0, whose root has no derivative, so its value is held above that.
    eps = jnp.finfo(mean.dtype).eps
    least = eps * _scale(y_variance, varying[n:], eps * mean[n:], 1e-15) ** 2
    floor += jax.lax.stop_gradient(jnp.maximum(least - floor, 0))
    floor += jax.lax.stop_gradient(jnp.maximum(least - floor, 0))  # again, for the rounding of that
    return rows_with_moments(mean[:n], mean[n:], lower.T * scale[None], target, floor)


def _scale(variance: Array, varying: Array, size: Array, least: float = 1.0) -> Array:
    """Give the deviation, or for a constant column a stand-in other than 0."""
    stand_in = jnp.where(size == 0, least, jnp.abs(size))
    return jax.lax.stop_gradient(jnp.where(varying & (variance > 0), jnp.sqrt(variance), stand_in))


def _cholesky(correlation: Array) -> Array:
    """Factor with the least jitter on the diagonal that collinear columns allow."""
    identity = jnp.eye(len(correlation), dtype=correlation.dtype)
    fixed = jax.lax.stop_gradient(correlation)

    def too_small(jitter: Array) -> Array:
        pivots = jnp.diagonal(jnp.linalg.cholesky(fixed + jitter * identity))
        return ~jnp.all(pivots**2 >= jitter / 2) & (jitter < 1e-2)

    least = jnp.asarray(2 * jnp.finfo(correlation.dtype).eps, correlation.dtype)
    jitter = jax.lax.while_loop(too_small, lambda jitter: 2 * jitter, least)
    return jnp.linalg.cholesky(correlation + jitter * identity)


def rows_with_moments(
    x_mean: AnyArray, y_mean: AnyArray, root: AnyArray, target: AnyArray, floor: AnyArray
) -> Rows:
    """Build rows with cov(x) = rootᵀ·root, cov(x, y) = rootᵀ·target, var(y) = Σ target² + floor."""
    xp = namespace(root)
    x = xp.concatenate([root, xp.zeros_like(x_mean)[None]])
    y = xp.concatenate([target, xp.sqrt(floor)[None]])
    return Rows(x_mean[None] + _deviations(x), y_mean[None] + _deviations(y))


def _deviations(root: AnyArray) -> AnyArray:
    """Reflect r rows into r + 1 rows whose mean is 0 and whose covariance is rootᵀ·root."""
    size = math.sqrt(len(root) + 1)
    total = root.sum(axis=0, keepdims=True)
    return namespace(root).concatenate([-total, size * root - total / (size + 1)])
