"""The optimal θ directly: in the space of the columns or of the rows, or by an active set."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from linreg_jax.core.active_set import constrained_slopes
from linreg_jax.core.arguments import Bounds, Given, as_penalty
from linreg_jax.core.arrays import EPS, ArrayLike, Rows, is_traced, is_zero, namespace
from linreg_jax.core.centred import Centred, Covariances, Parts, sample
from linreg_jax.core.compress import Summary
from linreg_jax.core.implicit import any_in_batch
from linreg_jax.core.moments import Moments
from linreg_jax.core.penalty import Penalty
from linreg_jax.core.pure import pure
from linreg_jax.core.redundancy import evident_rounding
from linreg_jax.core.tall import tall_rank, tall_slopes
from linreg_jax.core.wide import gram_slopes, suits_gram, wide_rank, wide_slopes


class Optimum(NamedTuple):
    """What `solve` gives with `full=True`."""

    theta: Array
    rank: Array
    """That of x with the intercept's column, whatever the penalty. It is n + 1 if none is spare."""
    converged: Array
    """Whether θ is finite, and under l1 or bounds meets the optimality conditions."""


class _Plan(NamedTuple):
    """What is known of a problem before it is traced."""

    shape: tuple[int, ...]
    intercept: bool
    wide: bool | None
    """Whether no more rows count than there are columns, or None if traced values decide."""
    full: bool


@pure
def solve(
    x: ArrayLike | Moments,
    y: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    bounds: Bounds | None = None,
    intercept: bool = True,
    full: bool = False,
) -> Any:
    """Find the θ that minimises J, from rows or from their moments.

    Where several do, a column that earlier ones explain, but for rounding, gets the coefficient 0.
    But with no more rows than columns, the slopes are the shortest that fit. `bounds` is (lower,
    upper) for the slopes, and `intercept=False` holds θ₀ at 0. With `full=True` the result is an
    `Optimum`. Without it, a θ that has not converged is NaN.

    >>> solve([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0]).round(4).tolist()
    [1.0, 2.0]
    >>> solve([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0], bounds=(0, 1)).round(4).tolist()
    [2.5, 1.0]
    """
    rows, shape, dtype = given = Given.of(x, y, weights)
    penalty = as_penalty(given.slopes, l2, l1, bounds)
    if shape[0] == 1:  # there is no slope to constrain
        penalty = Penalty(penalty.l2)
    if is_zero(l2) and penalty.is_smooth:
        penalty = penalty._replace(l2=None)
    data: Parts | Covariances
    if isinstance(rows, Moments):
        data, wide = Covariances(Summary.of(rows, dtype), rows.rows), None if is_zero(l2) else False
    else:
        data, wide = Parts.of(rows, dtype), _is_wide(rows)
    plan = _Plan(shape, bool(intercept), wide, bool(full))
    may_be_ordinary = not wide or (isinstance(rows, Rows) and suits_gram(rows.x.shape, penalty.l2))
    if penalty.is_smooth and may_be_ordinary and not full:
        # The rest is slow to compile, so outside `jit` it waits for data that needs it.
        theta, is_ordinary = _solve_ordinary(data, penalty.l2, plan)
        if not is_traced(is_ordinary) and is_ordinary:
            return theta
    input_eps = None
    if isinstance(rows, Moments):
        input_eps = np.full(rows.features, EPS, dtype)
    elif isinstance(rows.x, np.ndarray):  # whose digits the cast may have lost
        input_eps = evident_rounding(sample(rows.x, rows.weights)).astype(dtype)
    return _solve(data, penalty, input_eps, plan)


def _is_wide(rows: Rows) -> bool | None:
    m, n = rows.x.shape
    if rows.weights is None or m <= n or n == 0:
        return m <= n
    present = rows.weights if isinstance(rows.weights, np.ndarray) else rows.weights != 0
    return None if is_traced(present) else bool(namespace(present).count_nonzero(present) <= n)


@functools.partial(jax.jit, static_argnames="plan")
def _solve_ordinary(
    data: Parts | Covariances, l2: Array | None, plan: _Plan
) -> tuple[Array, Array]:
    """Give θ for data with no column or row near to redundant, and tell whether it is such."""
    rows = data.centred(plan.intercept)
    slopes_of = gram_slopes if plan.wide else functools.partial(tall_slopes, input_eps=None)
    slopes, suspect = _by_penalty(slopes_of, rows, l2)
    if plan.wide is None:
        suspect |= any_in_batch(_has_few_rows(rows))
    return rows.theta(slopes).reshape(plan.shape), ~suspect


@functools.partial(jax.jit, static_argnames="plan")
def _solve(
    data: Parts | Covariances, penalty: Penalty, input_eps: Array | None, plan: _Plan
) -> Array | Optimum:
    rows = data.centred(plan.intercept)
    eps = jnp.finfo(rows.x.dtype).eps

    def rounding() -> Array:
        if input_eps is None and isinstance(data, Parts):
            return evident_rounding(sample(stop_gradient(data.x[0]))).astype(rows.x.dtype)
        return jnp.asarray(input_eps)

    def blurred(rows: Centred) -> Centred:
        """An offset blurs a column only as far as the input was rounded."""
        blur = 1 if input_eps is None else jnp.clip(input_eps / eps, eps**0.5, 1)
        return rows._replace(x_mean=blur * rows.x_mean)

    def smooth_slopes(rows: Centred, l2: Array | None) -> tuple[Array, Array]:
        if plan.wide:
            return wide_slopes(blurred(rows), l2), jnp.array(False)
        slopes, suspect = tall_slopes(rows, l2, rounding)
        if plan.wide is None:
            few_rows = _has_few_rows(rows)
            slopes = jax.lax.cond(
                any_in_batch(few_rows),
                lambda tall: jnp.where(few_rows, wide_slopes(blurred(rows), l2), tall),
                lambda tall: tall,
                slopes,
            )
        return slopes, suspect

    if penalty.is_smooth:
        slopes, converged = _by_penalty(smooth_slopes, rows, penalty.l2)[0], jnp.array(True)
    else:
        slopes, converged = constrained_slopes(rows, penalty)
    theta = rows.theta(slopes).reshape(plan.shape)
    if not plan.full:
        return theta if penalty.is_smooth else jnp.where(converged, theta, jnp.nan)
    rows = stop_gradient(rows)
    rank = wide_rank(blurred(rows)) if plan.wide else tall_rank(rows, rounding)
    rank += jnp.where(rows.observations > 0, int(plan.intercept), 0)
    return Optimum(theta, rank, converged & jnp.isfinite(theta).all())


def _by_penalty(
    slopes_of: Callable[[Centred, Array | None], tuple[Array, Array]],
    rows: Centred,
    l2: Array | None,
) -> tuple[Array, Array]:
    """Solve once if the targets share a penalty, and else for each in turn."""
    if l2 is None or l2.shape[1] == 1:
        return slopes_of(rows, None if l2 is None else l2[:, 0])

    def of_target(target: Array) -> tuple[Array, Array]:
        return slopes_of(rows.of_target(target), l2[:, target])

    slopes, suspects = jax.lax.map(of_target, jnp.arange(l2.shape[1]))
    return slopes[:, :, 0].T, suspects.any()


def _has_few_rows(rows: Centred) -> Array:
    return rows.observations <= rows.x.shape[1]
