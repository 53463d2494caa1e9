"""The data as the direct solvers see it: centred rows, from real ones or from moments."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jax.scipy.linalg import solve_triangular

from linreg_jax.core.arrays import AnyArray, Rows, as_float, blank_absent, centre, mean, product
from linreg_jax.core.compress import Summary
from linreg_jax.core.implicit import any_in_batch

_COVARIANCE_NOISE = 16
"""How many eps of a variance are the rounding of its sums."""


class Centred(NamedTuple):
    """Rows on which J, less a constant, is ½·Σ share·(x·slopes − y)²."""

    x: Array
    y: Array
    shares: Array
    """Each row's share of the weight, as a column."""
    x_mean: Array
    y_mean: Array
    """The means that were taken off, which are 0 if there is no intercept."""
    sum_to_zero: Array
    """Whether centring has taken one direction out of these rows."""
    observations: Array
    """How many of the real rows count."""
    remainder: tuple[Array, Array] | None = None
    """The covariances of x with x and with y that the rows lack: zeros, but with derivatives."""

    def of_target(self, target: AnyArray) -> "Centred":
        remainder = self.remainder and (self.remainder[0], self.remainder[1][:, target, None])
        y, y_mean = self.y[:, target, None], self.y_mean[target, None]
        return self._replace(y=y, y_mean=y_mean, remainder=remainder)

    def gradient(self, slopes: Array, one: AnyArray) -> Array:
        """Give ∇J without the penalty, for y times `one`."""
        gradient = product(self.x.T, self.shares * (product(self.x, slopes) - one * self.y))
        if self.remainder is None:
            return gradient
        return gradient + product(self.remainder[0], slopes) - one * self.remainder[1]

    def theta(self, slopes: Array) -> Array:
        return jnp.concatenate([(self.y_mean - product(self.x_mean, slopes))[None], slopes])


class Parts(NamedTuple):
    """Rows whose x and y are each the sum of one or two arrays."""

    x: list[Array]
    y: list[Array]
    weights: Array | None

    @classmethod
    def of(cls, rows: Rows, dtype: np.dtype) -> "Parts":
        weights = None if rows.weights is None else as_float(rows.weights, dtype, "weights")
        return cls(_cast(rows.x, rows.weights, dtype), _cast(rows.y, rows.weights, dtype), weights)

    def centred(self, intercept: bool) -> Centred:
        x, x_mean = _centre(self.x, self.weights, intercept)
        y, y_mean = _centre(self.y, self.weights, intercept)
        weights = jnp.ones(len(x), x.dtype) if self.weights is None else self.weights
        shares = (_not_all_zero(weights) / jnp.sum(_not_all_zero(weights)))[:, None]
        count = jnp.count_nonzero(weights)
        return Centred(x, y, shares, x_mean, y_mean, jnp.array(intercept), count)


def _not_all_zero(weights: Array) -> Array:
    """Where no row counts, one row of zeros does, so that θ is 0 and has finite derivatives."""
    return jnp.where(weights.any() | (jnp.arange(len(weights)) > 0), weights, 1)


def _centre(parts: list[Array], weights: Array | None, intercept: bool) -> tuple[Array, Array]:
    if weights is not None:
        parts = [jnp.where(weights.any(), part, 0) for part in parts]
    high, *lows = (blank_absent(Rows(part, part, weights)).x for part in parts)
    if not intercept:
        return high, jnp.zeros(high.shape[1], high.dtype)
    weights = None if weights is None else _not_all_zero(weights)
    deviations, offset = centre(high, weights)
    for low in lows:
        rest = mean(low, weights)
        deviations, offset = deviations + (low - rest[None]), offset + rest
    return deviations, offset


def sample(values: AnyArray, weights: AnyArray | None = None) -> AnyArray:
    """Take a few rows from all over, and only rows that count if NumPy's weights say which."""
    rows = np.flatnonzero(weights) if isinstance(weights, np.ndarray) else range(len(values))
    return values[np.array(rows[:: max(len(rows) // 16, 1)], int)]


def _cast(values: AnyArray, weights: AnyArray | None, dtype: np.dtype) -> list[Array]:
    """Give parts that add up to the values: their cast, and if it matters what that rounds off.

    Unix times within a minute differ only in the second part.
    """
    high = values.astype(dtype, copy=False)
    if np.can_cast(values.dtype, dtype):
        return [jnp.asarray(high)]
    if isinstance(values, jax.Array):  # integers, which JAX would round before it subtracted
        return [high, (values.astype(int) - high.astype(values.dtype).astype(int)).astype(dtype)]
    with np.errstate(invalid="ignore"):
        few = sample(high, weights)
        has_offset = (abs(few - few[:1]) < abs(few[:1]) / 16).all(axis=0).any()
        if not has_offset and not isinstance(weights, jax.Array):
            return [jnp.asarray(high)]
        return [jnp.asarray(high), jnp.asarray(np.subtract(values, high, np.empty_like(high)))]


class Covariances(NamedTuple):
    """Moments, whose n rows are a root of the covariance."""

    summary: Summary
    observations: AnyArray

    def centred(self, intercept: bool) -> Centred:
        (means, covariance, _, varying), n = self.summary, len(self.summary.covariance)
        variances = stop_gradient(jnp.diagonal(covariance))
        varying = varying[:n] & (variances > 0)
        sd = jnp.sqrt(jnp.where(varying, variances, 1))
        scaled = covariance / sd[:, None]
        correlation = jnp.where(jnp.outer(varying, varying), scaled[:, :n] / sd[None], 0)
        kept = _independent(stop_gradient(correlation), varying)
        lower = jnp.linalg.cholesky(_among(kept, correlation))
        root = solve_triangular(lower, kept[:, None].astype(sd.dtype) * scaled, lower=True)
        # Only rounding lies below the diagonal, or in a constant's column, but derivatives do too.
        is_noise = jnp.tri(n, root.shape[1], -1, bool).at[:, :n].max(~varying[None])
        root -= stop_gradient(jnp.where(is_noise, root, 0))
        # A redundant or constant column has no row, yet under a ridge a change to it counts.
        left = covariance - product(root[:, :n].T, root)
        left = jnp.where(kept[:, None], 0, left - stop_gradient(left))
        if not intercept:
            root, means = jnp.concatenate([root, means[None]]), 0 * means
        x, y, shares = root[:, :n], root[:, n:], jnp.ones_like(root[:, :1])
        remainder, count = (jnp.where(kept[None], 0, left[:, :n]), left[:, n:]), self.observations
        return Centred(x, y, shares, means[:n], means[n:], jnp.array(False), count, remainder)


def _among(kept: Array, correlation: Array) -> Array:
    return jnp.where(
        jnp.outer(kept, kept), correlation, jnp.eye(len(kept), dtype=correlation.dtype)
    )


def _independent(correlation: Array, varying: Array) -> Array:
    """Tell which columns the earlier ones leave more of than the rounding of the sums."""
    identity = jnp.eye(len(correlation), dtype=correlation.dtype)
    noise = _COVARIANCE_NOISE * jnp.finfo(correlation.dtype).eps

    def take_column(j: Array, recipes: Array) -> Array:
        recipe = identity[j]
        for _ in range(2):  # the second round removes what rounding left of the first
            recipe -= product(product(recipes, product(correlation, recipe)), recipes)
        square = product(recipe, product(correlation, recipe))
        stays = square > noise * jnp.sum(recipe**2)
        return recipes.at[j].set(jnp.where(stays, recipe / jnp.sqrt(square), 0))

    def one_by_one() -> Array:
        return jnp.diagonal(jax.lax.fori_loop(0, len(identity), take_column, 0 * correlation)) != 0

    lower = jnp.linalg.cholesky(_among(varying, correlation) - noise * identity)
    return jax.lax.cond(any_in_batch(jnp.isnan(lower).any()), one_by_one, lambda: varying)
