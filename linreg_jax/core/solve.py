"""The optimal θ directly, by QR of the centred rows or, for wide data, of their transpose."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from linreg_jax.core.arguments import as_penalty
from linreg_jax.core.arrays import (
    AnyArray,
    ArrayLike,
    Rows,
    as_float,
    as_rows,
    blank_absent,
    centre,
    float_dtype,
    is_zero,
    mean,
    namespace,
    product,
)
from linreg_jax.core.entry import pure
from linreg_jax.core.redundancy import evident_rounding
from linreg_jax.core.tall import Centred, tall_slopes
from linreg_jax.core.wide import any_in_batch, wide_slopes


class _Parts(NamedTuple):
    """Rows whose x and y are each the sum of one or two arrays."""

    x: list[Array]
    y: list[Array]
    weights: Array | None

    def centred(self) -> Centred:
        (x, x_mean), (y, y_mean) = _centre(self.x, self.weights), _centre(self.y, self.weights)
        shares = jnp.full(len(x), 1 / len(x), x.dtype) if self.weights is None else self.weights
        return Centred(x, y, (shares / jnp.sum(shares))[:, None], x_mean, y_mean)


@pure
def solve(
    x: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None, l2: ArrayLike = 0.0
) -> Array:
    """Find the θ that minimises J.

    Where several do, a column that earlier ones explain, but for rounding, gets the coefficient 0.
    But with no more rows than columns, the slopes are the shortest that fit.

    >>> solve([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0]).round(4).tolist()
    [1.0, 2.0]
    """
    (rows, targets), dtype = as_rows(x, y, weights), float_dtype(x, y)
    slopes = jax.ShapeDtypeStruct((rows.x.shape[1], rows.y.shape[1]), dtype)
    penalty = None if is_zero(l2) else as_penalty(slopes, l2).l2
    weights = None if rows.weights is None else as_float(rows.weights, dtype, "weights")
    parts = _Parts(_cast(rows.x, rows.weights, dtype), _cast(rows.y, rows.weights, dtype), weights)
    if not (wide := _is_wide(rows)):
        # The rest is slow to compile, so outside `jit` it waits for data that needs it.
        theta, is_ordinary = _solve_ordinary(parts, penalty)
        if not isinstance(is_ordinary, jax.core.Tracer) and is_ordinary:
            return theta.reshape(-1, *targets)
    input_eps = None
    if isinstance(rows.x, np.ndarray):  # whose digits the cast may have lost
        input_eps = evident_rounding(_sample(rows.x, rows.weights)).astype(dtype)
    return _solve(parts, penalty, input_eps, wide).reshape(-1, *targets)


def _sample(values: AnyArray, weights: AnyArray | None = None) -> AnyArray:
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
        sample = _sample(high, weights)
        has_offset = (abs(sample - sample[:1]) < abs(sample[:1]) / 16).all(axis=0).any()
        if not has_offset and not isinstance(weights, jax.Array):
            return [jnp.asarray(high)]
        return [jnp.asarray(high), jnp.asarray(np.subtract(values, high, np.empty_like(high)))]


def _is_wide(rows: Rows) -> bool | None:
    """Tell whether no more rows count than there are columns, or None if traced weights decide."""
    m, n = rows.x.shape
    if rows.weights is None or m <= n or n == 0:
        return m <= n
    present = rows.weights if isinstance(rows.weights, np.ndarray) else rows.weights != 0
    if isinstance(present, jax.core.Tracer):
        return None
    return bool(namespace(present).count_nonzero(present) <= n)


@jax.jit
def _solve_ordinary(parts: _Parts, l2: Array | None) -> tuple[Array, Array]:
    """Give θ for tall data with no column near to redundant, and tell whether the data is such."""
    slopes, suspect = _by_penalty(
        functools.partial(tall_slopes, input_eps=None), rows := parts.centred(), l2
    )
    if parts.weights is not None:
        suspect |= any_in_batch(_has_few_rows(rows))
    return _theta(rows, slopes), ~suspect


@functools.partial(jax.jit, static_argnames="wide")
def _solve(parts: _Parts, l2: Array | None, input_eps: Array | None, wide: bool | None) -> Array:
    rows, eps = parts.centred(), jnp.finfo(parts.x[0].dtype).eps

    def rounding() -> Array:
        if input_eps is not None:
            return input_eps
        return evident_rounding(_sample(stop_gradient(parts.x[0]))).astype(rows.x.dtype)

    def shortest(rows: Centred, l2: Array | None) -> Array:
        # An offset blurs a column only as far as the input was rounded.
        blur = 1 if input_eps is None else jnp.clip(input_eps / eps, eps**0.5, 1)
        return wide_slopes(rows.x, rows.y, rows.shares, l2, blur * rows.x_mean)

    def slopes_of(rows: Centred, l2: Array | None) -> tuple[Array, Array]:
        slopes = shortest(rows, l2) if wide else tall_slopes(rows, l2, rounding)[0]
        if wide is None:
            few_rows = _has_few_rows(rows)
            slopes = jax.lax.cond(
                any_in_batch(few_rows),
                lambda tall: jnp.where(few_rows, shortest(rows, l2), tall),
                lambda tall: tall,
                slopes,
            )
        return slopes, jnp.array(False)

    return _theta(rows, _by_penalty(slopes_of, rows, l2)[0])


def _by_penalty(
    slopes_of: Callable[[Centred, Array | None], tuple[Array, Array]],
    rows: Centred,
    l2: Array | None,
) -> tuple[Array, Array]:
    """Solve once if the targets share a penalty, and else for each in turn."""
    if l2 is None or l2.shape[1] == 1:
        return slopes_of(rows, None if l2 is None else l2[:, 0])

    def one(target: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        y, y_mean, l2 = target
        return slopes_of(rows._replace(y=y[:, None], y_mean=y_mean[None]), l2)

    slopes, flags = jax.lax.map(one, (rows.y.T, rows.y_mean, l2.T))
    return slopes[:, :, 0].T, flags.any()


def _has_few_rows(rows: Centred) -> Array:
    return jnp.count_nonzero(rows.shares) <= rows.x.shape[1]


def _theta(rows: Centred, slopes: Array) -> Array:
    return jnp.concatenate([(rows.y_mean - product(rows.x_mean, slopes))[None], slopes])


def _centre(parts: list[Array], weights: Array | None) -> tuple[Array, Array]:
    high, *lows = (blank_absent(Rows(part, part, weights)).x for part in parts)
    deviations, offset = centre(high, weights)
    for low in lows:
        rest = mean(low, weights)
        deviations, offset = deviations + (low - rest[None]), offset + rest
    return deviations, offset
