"""Feature scaling, and the way back to the data's units."""

from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_jax.core.arrays import (
    AnyArray,
    ArrayLike,
    as_array,
    as_columns,
    as_float,
    as_rows,
    centre,
    float_dtype,
    float_rows,
    mean,
    namespace,
    product,
    require_shape,
)
from linreg_jax.core.pure import pure, pure_by_row
from linreg_jax.core.tall import inverse_root

type Scaling = Literal["standard", "range", "mean", "whiten", "none"]


class Scaler(NamedTuple):
    """The map x ↦ (x − shift) / scale, and for whitening a product with `mixing` after that."""

    shift: Array
    scale: Array
    mixing: Array | None = None

    @pure_by_row
    def transform(self, x: ArrayLike) -> Array:
        """Scale the rows of x."""
        x = as_float(x, self.shift.dtype, "x")
        require_shape(as_columns(x), (None, len(self.shift)), "x needs the scaler's columns.")
        # NaN is put back last, or a row of weight 0 would spoil the scaler's derivatives.
        is_finite = jnp.isfinite(columns := as_columns(x))
        scaled = (jnp.where(is_finite, columns, 0) - self.shift[None]) / self.scale[None]
        if self.mixing is None:
            return jnp.where(is_finite, scaled, columns).reshape(x.shape)
        is_finite = is_finite.all(axis=1, keepdims=True)
        return jnp.where(is_finite, product(scaled, self.mixing), jnp.nan).reshape(x.shape)

    @pure
    def unscale(self, theta: ArrayLike) -> Array:
        """Turn a θ for the scaled features into the θ that predicts the same from raw ones."""
        theta = as_float(theta, self.shift.dtype, "theta")
        columns = as_columns(theta)
        require_shape(columns, (len(self.shift) + 1, None), "theta needs n + 1 entries.")
        slopes = columns[1:] if self.mixing is None else product(self.mixing, columns[1:])
        slopes = slopes / self.scale[:, None]
        intercept = columns[0] - product(self.shift, slopes)
        return jnp.concatenate([intercept[None], slopes]).reshape(theta.shape)


@pure
def fit_scaler(
    x: ArrayLike, scaling: Scaling = "standard", *, ddof: int = 0, weights: ArrayLike | None = None
) -> Scaler:
    """Learn a scaling from x. Constant columns keep the scale 1.

    "range" is x / (max − min), "mean" is (x − μ) / (max − min), "standard" is (x − μ) / σ, and
    "whiten" also makes the columns uncorrelated, turning redundant ones into zeros.

    >>> fit_scaler([1.0, 2.0, 5.0], "range").transform([2.0]).tolist()
    [0.5]
    """
    check_scaling(scaling)
    x = x if isinstance(x, np.ma.MaskedArray) else as_array(x, "x")
    rows, _ = as_rows(x, np.empty((*x.shape[:1], 0)), weights)
    x, _, weights = float_rows(rows, float_dtype(x))
    return _fit_scaler(x, weights, ddof, scaling)


def _scaler(x: Array, weights: Array | None, ddof: int, scaling: Scaling) -> Scaler:
    present = jnp.ones(len(x), bool) if weights is None else weights != 0
    high = jnp.max(x, axis=0, where=present[:, None], initial=-jnp.inf)
    span = high - jnp.min(x, axis=0, where=present[:, None], initial=jnp.inf)
    deviations, x_mean = centre(x, weights)
    varies = span > jnp.finfo(x.dtype).eps * jnp.abs(x_mean)
    span = jnp.where(varies, span, 1)
    count = jnp.sum(present).astype(x.dtype)
    # Dividing by the span first keeps the squares from overflowing.
    variance = mean((deviations / span[None]) ** 2, weights) * count / (count - ddof)
    sd = span * jnp.sqrt(jnp.where(varies, variance, 1))
    shift, scale = shift_and_scale(scaling, x_mean, sd, span)
    if scaling != "whiten":
        return Scaler(shift, scale)
    shares = present.astype(x.dtype) if weights is None else weights
    shares = (shares / jnp.sum(shares) * count / (count - ddof))[:, None]
    standard = jnp.where(varies[None], deviations / sd[None], 0)
    return Scaler(shift, scale, _whitening(standard, shares, x_mean / sd))


_fit_scaler = jax.jit(_scaler, static_argnames="scaling")


def _whitening(standard: Array, shares: Array, offset: Array) -> Array:
    rough = inverse_root(*jax.lax.stop_gradient((jnp.sqrt(shares) * standard, offset)))
    # A second round, on columns that are nearly white already, carries the derivative.
    white = product(standard, rough)
    redundant = jnp.diag((jnp.diagonal(rough) == 0).astype(rough.dtype))
    lower = jnp.linalg.cholesky(product(white.T, shares * white) + redundant)
    return jax.scipy.linalg.solve_triangular(lower, rough.T, lower=True).T


def shift_and_scale(
    scaling: Scaling, mean: AnyArray, sd: AnyArray, span: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """Give each column's shift and scale. Whitening begins by standardising."""
    xp = namespace(mean)
    match scaling:
        case "none":
            return xp.zeros_like(mean), xp.ones_like(mean)
        case "range":
            return xp.zeros_like(mean), span
        case "mean":
            return mean, span
        case _:
            return mean, sd


def needs_ranges(scaling: Scaling) -> bool:
    return scaling in ("range", "mean")


def check_scaling(scaling: Any) -> None:
    if scaling not in (known := get_args(Scaling.__value__)):
        raise ValueError(f"scaling is {scaling!r}. Choose from {', '.join(known)}.")
