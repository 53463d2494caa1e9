"""The optimal θ directly, by QR of the centred rows or, for wide data, of their transpose."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from linreg_jax.core.arrays import (
    AnyArray,
    ArrayLike,
    Rows,
    as_float,
    as_rows,
    centre,
    float_dtype,
    float_rows,
    is_zero,
    namespace,
    product,
)
from linreg_jax.core.entry import pure
from linreg_jax.core.wide import wide_slopes


@pure
def solve(
    x: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None, l2: ArrayLike = 0.0
) -> Array:
    """Find the θ that minimises J.

    Where several do, a column that earlier ones explain gets the coefficient 0. But with no more
    rows than columns, the slopes are the shortest that fit.

    >>> solve([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0]).round(4).tolist()
    [1.0, 2.0]
    """
    (rows, targets), dtype = as_rows(x, y, weights), float_dtype(x, y)
    penalty = None if is_zero(l2) else as_float(l2, dtype, "l2")
    return _solve(float_rows(rows, dtype), penalty, _is_wide(rows)).reshape(-1, *targets)


def _is_wide(rows: Rows) -> bool | None:
    """Tell whether no more rows count than there are columns, or None if traced weights decide."""
    m, n = rows.x.shape
    if rows.weights is None or m <= n or n == 0:
        return m <= n
    present = rows.weights if isinstance(rows.weights, np.ndarray) else rows.weights != 0
    if isinstance(present, jax.core.Tracer):
        return None
    return bool(namespace(present).count_nonzero(present) <= n)


@functools.partial(jax.jit, static_argnames="wide")
def _solve(rows: Rows, l2: Array | None, wide: bool | None) -> Array:
    m, n = rows.x.shape
    (x, x_mean), (y, y_mean) = centre(rows.x, rows.weights), centre(rows.y, rows.weights)
    shares = jnp.full(m, 1 / m, x.dtype) if rows.weights is None else rows.weights
    problem = x, y, (shares / jnp.sum(shares))[:, None], l2, x_mean
    slopes = wide_slopes(*problem) if wide else _tall_slopes(*problem)
    if wide is None:
        few_rows = jnp.count_nonzero(shares) <= n
        slopes = jax.lax.cond(
            _any_in_batch(few_rows),
            lambda tall: jnp.where(few_rows, wide_slopes(*problem), tall),
            lambda tall: tall,
            slopes,
        )
    return jnp.concatenate([(y_mean - product(x_mean, slopes))[None], slopes])


@jax.custom_batching.custom_vmap
def _any_in_batch(flag: Array) -> Array:
    """Give one flag for a whole `vmap`, under which `cond` would else run both its branches."""
    return flag


_any_in_batch.def_vmap(lambda _size, _batched, flags: (_any_in_batch(flags.any()), False))


def _tall_slopes(x: Array, y: Array, shares: Array, l2: Array | None, x_mean: Array) -> Array:
    n, k = x.shape[1], y.shape[1]
    penalty = jnp.broadcast_to(jnp.zeros((), x.dtype) if l2 is None else l2, (n,))
    a, b = jnp.sqrt(shares) * x, jnp.sqrt(shares) * y
    if l2 is not None:
        a = jnp.concatenate([a, jnp.diag(jnp.sqrt(penalty))])
        b = jnp.concatenate([b, jnp.zeros((n, k), b.dtype)])
    inverse, target = triangularise(*stop_gradient((a, b, x_mean)))
    kept = (jnp.diagonal(inverse) != 0)[:, None]

    def gradient(slopes: Array) -> Array:
        errors = shares * (product(x, slopes) - y)
        return jnp.where(kept, product(x.T, errors) + penalty[:, None] * slopes, slopes)

    def inverse_hessian(_: object, vector: Array) -> Array:
        return jnp.where(kept, product(inverse, product(inverse.T, vector)), vector)

    # The factorisation is never differentiated: derivatives follow from ∇J(θ) = 0.
    return jax.lax.custom_root(
        gradient,
        product(inverse, target),
        lambda _, slopes: slopes,
        lambda hessian, v: jax.lax.custom_linear_solve(hessian, v, inverse_hessian, symmetric=True),
    )


class Triangle(NamedTuple):
    inverse: Array
    """R⁻¹ of a = Q·R, with zeros in the row and column of each redundant column."""
    target: Array
    """Qᵀ·b."""


def triangularise(a: Array, b: Array, a_mean: Array) -> Triangle:
    """Factor centred rows whose squares sum to variances, passing over redundant columns."""
    n, k = a.shape[1], b.shape[1]
    largest = jnp.max(jnp.abs(a), axis=0, initial=0)
    scale = jnp.where(largest > 0, largest, 1)
    a, a_mean = a / scale[None], a_mean / scale
    if k <= n:
        both = jnp.linalg.qr(jnp.concatenate([a, b], axis=1), mode="r")
        root, b = both[:n, :n], both[:n, n:]
    else:
        q, root = jnp.linalg.qr(a)
        b = product(q.T, b)
    eps = float(jnp.finfo(a.dtype).eps)
    noise = rounding_noise(a_mean, jnp.linalg.norm(root, axis=0), eps, eps)
    inverse, target = _orthogonalise(root, b, noise)
    return Triangle(inverse / scale[:, None], target)


def _orthogonalise(root: Array, b: Array, noise: Array) -> Triangle:
    """Run Gram-Schmidt, which unlike LAPACK's QR can pass over a column."""
    n = root.shape[1]

    def take_column(done: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], None]:
        basis, inverse = done  # one row for each column taken so far
        residual, recipe = root[:, j], (jnp.arange(n) == j).astype(root.dtype)
        for _ in range(2):  # the second round removes what rounding left of the first
            overlap = product(basis, residual)
            residual, recipe = (
                residual - product(overlap, basis),
                recipe - product(overlap, inverse),
            )
        length = jnp.linalg.norm(residual)
        unit = jnp.where(is_redundant(length, recipe, noise), 0, 1 / length)
        return (basis.at[j].set(unit * residual), inverse.at[j].set(unit * recipe)), None

    done = jnp.zeros_like(root.T), jnp.zeros((n, n), root.dtype)
    if n:
        done, _ = jax.lax.scan(take_column, done, jnp.arange(n))
    return Triangle(done[1].T, product(done[0], b))


def rounding_noise(
    mean: AnyArray, sd: AnyArray, input_eps: AnyArray, working_eps: float
) -> AnyArray:
    """Estimate how far rounding moves each column: that of the input, and that of our own QR."""
    own = min(16 * working_eps, 2 * working_eps + 1e-14)
    return input_eps * namespace(sd).hypot(mean, sd) + own * sd


def is_redundant(residual: AnyArray, recipe: AnyArray, noise: AnyArray) -> AnyArray:
    """Tell whether a residual, Σ recipeⱼ·xⱼ, is no more than the rounding of those columns.

    No fixed threshold on the residual tells a tenth power from a true copy. This rule does.
    """
    return residual <= namespace(recipe).linalg.norm(recipe * noise)
