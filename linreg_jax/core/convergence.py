"""The shape of J under squared error, by which a run's distance from the optimum is measured."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_jax.core import krylov, status
from linreg_jax.core.arrays import (
    EPS,
    AnyArray,
    Rows,
    centre,
    float_dtype,
    in_numpy,
    mean,
    product,
    varies,
    with_ones,
)
from linreg_jax.core.cost import predict
from linreg_jax.core.entries import Entries
from linreg_jax.core.loop import Objective
from linreg_jax.core.losses import MEDIAN_OF_NORMAL_SIZE
from linreg_jax.core.wide import beyond_span, damped_span

_DAMPING = 256
"""Curvature below this many eps cannot be told from collinearity."""


class Hessian(NamedTuple):
    """H = Xᵀ·W·X + D for each target, where X is [1, x − shift] and W holds the rows' shares."""

    x: AnyArray
    shares: Array
    shift: Array
    ones: Array
    """1, or 0 if there is no intercept."""
    damping: Array
    """D, with a column for each target, or one for all."""
    squares: Array
    """The diagonal of Xᵀ·W·X, as a column."""

    @property
    def diagonal(self) -> Array:
        return self.squares + self.damping

    def times(self, theta: Array) -> Array:
        level = self.ones * theta[:1] - product(self.shift, theta[1:])[None]
        fitted = self.shares[:, None] * (level + product(self.x, theta[1:]))
        total = jnp.sum(fitted, axis=0, keepdims=True)
        slopes = product(self.x.T, fitted) - self.shift[:, None] * total
        return jnp.concatenate([self.ones * total, slopes]) + self.damping * theta

    @property
    def root(self) -> Array:
        """√W·X, for dense rows."""
        return jnp.sqrt(self.shares)[:, None] * with_ones(self.x - self.shift[None], self.ones)

    def largest_eigenvalue(self, is_even: bool) -> Array:
        """Find it exactly if that is cheap. `is_even` says that all slopes have the same D."""
        m, n = self.x.shape
        if isinstance(self.x, Entries) or (n > m and not is_even):
            return krylov.largest_eigenvalue(self.times, self.diagonal)
        root, damping = self.root, self.damping
        if n > m:  # rotating n features into m changes no curvature
            root = jnp.concatenate([root[:, :1], jnp.linalg.qr(root[:, 1:].T, mode="r").T], axis=1)
            damping = damping[: m + 1]
        return jnp.linalg.eigvalsh(
            product(root.T, root)[None] + jax.vmap(jnp.diag)(damping.T)
        ).max()


class Bowl(NamedTuple):
    """J's Hessian, and what counts as near to its lowest point."""

    hessian: Hessian
    """x is centred here, because an offset would hide a column's variation. D is l2, and a floor
    for rounding."""
    span: Array | None
    """For dense rows, `damped_span` for each column of D. Sparse ones have only products."""
    curvature: Array
    """The largest eigenvalue before centring. Plain descent is stable while α times this is ≤ 2."""
    tolerance: Array
    blur: Array
    """The distance, in tolerances, that the rounding of x's offsets can hide from ∇J."""

    @property
    def is_sparse(self) -> bool:
        return self.span is None

    def gradient(self, objective: Objective, theta: Array, gradient: Array) -> Array:
        """Give the gradient that is 0 at the optimum, for centred x and in tolerances."""
        objective, theta, gradient = jax.lax.stop_gradient((objective, theta, gradient))
        slopes = objective.penalty.least_subgradient(theta[1:], gradient[1:])
        centred = slopes - self.hessian.shift[:, None] * gradient[:1]
        return jnp.concatenate([gradient[:1], centred]) / self.tolerance[None]

    def estimate(self, gradient: Array) -> Array:
        """Give `distance` at no more than the cost of a step. For sparse rows it is only rough."""
        if self.is_sparse:
            scaled = gradient / jnp.sqrt(self.hessian.diagonal)
            return jnp.max(jnp.linalg.norm(scaled, axis=0))
        return self.distance(gradient)

    def distance(self, gradient: Array, limit: AnyArray = 1.0) -> Array:
        """Give the largest √(gᵀH⁻¹g): how far a target's predictions are from the optimum's.

        Unlike the fall of J in one step, this does not depend on α or on the units of x. For sparse
        rows it is only as exact as it must be, to lie on the right side of `limit`.
        """
        hessian = self.hessian
        if self.span is None:
            seen = krylov.inverse_norm(
                hessian.times, gradient, hessian.diagonal, hessian.damping, limit
            )
        else:
            scaled = gradient / jnp.sqrt(hessian.damping)
            if len(self.span) == 1:
                left = beyond_span(self.span[0], scaled)
            else:
                left = jax.vmap(beyond_span, (0, 1), 1)(self.span, scaled)
            seen = jnp.linalg.norm(left, axis=0)
        return jnp.max(jnp.maximum(seen, self.blur))


def measure_bowl(rows: Rows, objective: Objective, varying: AnyArray) -> Bowl:
    """Measure J's bowl on rows that are sparse or few: equivalent ones, or those of wide data.

    `varying` tells which columns of [x, y] varied before they were rounded to these rows.
    """
    n, dtype, eps = rows.x.shape[1], rows.x.dtype, jnp.finfo(rows.x.dtype).eps
    shares = rows.weights_or_ones / jnp.sum(rows.weights_or_ones)
    x_mean, variance = (column[:, None] for column in _column_moments(rows.x, shares))
    l2, x_varies = objective.penalty.l2 + 0 * variance, varying[:n, None]
    ones = jnp.asarray(objective.intercept, dtype)

    def below(first: AnyArray, rest: Array) -> Array:
        return jnp.concatenate([jnp.full((1, rest.shape[1]), first, dtype), rest])

    squares = variance + x_mean**2
    raw = Hessian(rows.x, shares, 0 * x_mean[:, 0], ones, below(0, l2), below(ones, squares))
    spread = variance if objective.intercept else squares
    floor = _DAMPING * spread + jnp.where(x_varies, 1, _DAMPING).astype(dtype) * x_mean**2
    damping = below(eps * _DAMPING, l2 + eps * floor)
    hessian = raw._replace(
        shift=ones * x_mean[:, 0],
        damping=jnp.where(damping > 0, damping, 1),
        squares=below(ones, spread),
    )
    span = None
    if not isinstance(rows.x, Entries):
        span = jax.vmap(damped_span, (None, 1))(hessian.root, hessian.damping)

    y_centre, y_spread = _typical_target(rows, objective)
    if not objective.intercept:  # then even a constant is for the slopes to fit
        y_spread = jnp.where(varying[n:], y_spread, abs(y_centre))
    # The allowance for y's rounding must not swallow its variation.
    most = jnp.where(varying[n:] & (y_spread > 0), y_spread / 100, jnp.inf)
    tolerance = jnp.minimum(status.tolerance(y_centre, y_spread), most)
    hidden = jnp.fmin(eps * jnp.abs(x_mean) / jnp.sqrt(variance + l2), 1)
    blur = jnp.max(jnp.where(x_varies, hidden, 0), axis=0, initial=0) * y_spread / tolerance
    blur = jnp.where(varying[n:] & (y_spread == 0), jnp.inf, blur)
    curvature = raw.largest_eigenvalue(is_even=len(objective.penalty.l2) == 1)
    return Bowl(hessian, span, curvature, tolerance, blur)


def _column_moments(x: AnyArray, shares: Array) -> tuple[Array, Array]:
    """Give each column's mean and variance."""
    if not isinstance(x, Entries):
        deviations, x_mean = centre(x, shares)
        return x_mean, product(shares, deviations**2)

    def over_entries(values: Array) -> Array:
        return product(x.with_values(values).T, shares)

    stored = jnp.ones_like(x.values)
    is_full = product(x.with_values(stored).T, jnp.sign(shares)) == jnp.sign(shares).sum()
    unstored = jnp.where(is_full, 0, jnp.maximum(1 - over_entries(stored), 0))
    x_mean = over_entries(x.values)
    x_mean += over_entries(x.values - x.T.of_rows(x_mean)) - unstored * x_mean  # its rounding
    return x_mean, over_entries((x.values - x.T.of_rows(x_mean)) ** 2) + unstored * x_mean**2


def _typical_target(rows: Rows, objective: Objective) -> tuple[Array, Array]:
    """Give y's centre and spread. The outliers that another loss ignores must not widen that."""
    deviations, y_mean = centre(rows.y, rows.weights)
    y_sd = jnp.sqrt(mean(deviations**2, rows.weights))
    if objective.loss is None:
        return y_mean, y_sd
    _, y, weights = objective.rows
    sample = slice(None, None, len(y) // 1024 + 1)
    y = y[sample] if weights is None else jnp.where(weights[sample, None] != 0, y[sample], jnp.nan)
    median = jnp.nanmedian(y, axis=0)
    spread = jnp.nanmedian(jnp.abs(y - median[None]), axis=0) / MEDIAN_OF_NORMAL_SIZE
    usable = (spread > 0) & (spread < y_sd)
    return jnp.where(usable, median, y_mean), jnp.where(usable, spread, y_sd)


def varying_columns(given: Rows, rounded: Rows) -> AnyArray:
    """Tell which columns of [x, y] vary among the rows that count, before they were rounded."""
    weights = given.weights
    if not isinstance(given.x, Entries):
        flags = _varying(given.x, weights), _varying(given.y, weights)
        return (np if all(map(in_numpy, flags)) else jnp).concatenate(flags)
    high, spread = _sparse_spreads(rounded.x, rounded.weights)
    x_varies, values = varies(high, spread), given.x.values
    if in_numpy(values) and (lost := values - values.astype(spread.dtype)).any():
        lost = given.x.with_values(lost.astype(spread.dtype)).canonical()
        x_varies |= _sparse_spreads(lost, rounded.weights)[1] > 4 * EPS * abs(high)
    return jnp.append(x_varies, _varying(given.y, weights))


def _varying(values: AnyArray, weights: AnyArray | None) -> AnyArray:
    xp = np if in_numpy(values) and (weights is None or in_numpy(weights)) else jnp
    values = xp.asarray(values, np.float64 if xp is np else float_dtype(values))
    present = True if weights is None else (weights != 0)[:, None]
    high = xp.max(values, axis=0, where=present, initial=-np.inf)
    with np.errstate(all="ignore"):
        return varies(high, high - xp.min(values, axis=0, where=present, initial=np.inf))


@jax.jit
def _sparse_spreads(x: Entries, weights: Array | None) -> tuple[Array, Array]:
    """Give each column's greatest value, and how far that is from its least."""
    present = jnp.ones(len(x), bool) if weights is None else weights != 0
    n, columns = x.shape[1], jnp.where(x.of_rows(present), x.columns, x.shape[1])
    is_full = jnp.bincount(columns, length=n + 1)[:n] == jnp.sum(present)
    values = jax.lax.stop_gradient(x.values)
    unstored = jnp.where(is_full, jnp.inf, 0).astype(x.dtype)
    high = (-unstored).at[columns].max(values)
    return high, high - unstored.at[columns].min(values)


def stiffness(objective: Objective, theta: Array) -> Array:
    """Give the loss's mean second derivative, by which its bowl is flatter than squared error's."""
    loss, rows = objective.loss, objective.rows
    if loss is None:
        return jnp.ones((), theta.dtype)
    predictions = predict(theta, rows.x)
    slopes = jax.grad(lambda predictions: jnp.sum(loss(predictions, rows.y)))
    _, second = jax.jvp(slopes, (predictions,), (jnp.ones_like(predictions),))
    return jnp.maximum(jnp.min(mean(second, rows.weights)), 0)
