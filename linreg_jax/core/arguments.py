"""The arguments that many functions share, checked and brought into shape."""

import math
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from linreg_jax.core.arrays import (
    ArrayLike,
    Rows,
    as_array,
    as_rows,
    float_dtype,
    is_traced,
    is_zero,
)
from linreg_jax.core.moments import Moments
from linreg_jax.core.penalty import Penalty, by_feature

type Bounds = tuple[ArrayLike | None, ArrayLike | None]
"""The least and the greatest value of the slopes. None leaves that side open."""


class Given(NamedTuple):
    """Rows or moments, with the shape of the θ that fits them, and the dtype to work in."""

    data: Rows | Moments
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, x: Any, y: Any, weights: Any, theta: Any = None) -> "Given":
        if not isinstance(x, Moments):
            if y is None:
                raise ValueError("y is missing. Only moments stand for both x and y.")
            rows, targets = as_rows(x, y, weights)
            return cls(rows, (rows.x.shape[1] + 1, *targets), float_dtype(theta, x, y))
        if y is not None or weights is not None:
            raise ValueError(
                "Moments have their y and weights already. Give the other arguments by name, as in "
                "descend(moments, alpha=0.1)."
            )
        if x.products.ndim != 2:
            raise ValueError("These moments have a leading axis. Use vmap, or merge it by .sum().")
        if x.design is not None and x.design.basis.terms.degree > 1:
            raise ValueError(
                "These moments are of centred powers, which only fit undoes. Take the moments of "
                "polynomial(x) instead."
            )
        targets = () if x.design is not None and x.design.one_target else x.y_squares.shape
        return cls(x, (x.features + 1, *targets), float_dtype(theta, x.products))

    @property
    def slopes(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.shape[0] - 1, math.prod(self.shape[1:])), self.dtype)


def check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} is {value!r}. It must be a whole number of at least {least}.")


def checked_number(name: str, value: Any, may_be_zero: bool) -> float:
    is_number = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
    if not (is_number and math.isfinite(value) and (value > 0 or (may_be_zero and value == 0))):
        least = "0 or more" if may_be_zero else "above 0"
        raise ValueError(f"{name} is {value!r}. It must be one finite number, {least}.")
    return float(value)


def as_penalty(
    slopes: Any, l2: ArrayLike, l1: ArrayLike = 0.0, bounds: Bounds | None = None
) -> Penalty:
    """Give the penalty on slopes of this dtype and this shape, (n, k)."""
    n, k = slopes.shape

    def shaped(value: Any, name: str) -> Any:
        value = as_array(value, name)
        if value.shape not in {(), (1,), (n,), (1, 1), (n, 1), (1, k), (n, k)}:
            raise ValueError(
                f"{name} has the shape {value.shape}. Give a number, one for each feature in the "
                f"shape {(n,)}, one for each target in {(1, k)}, or both in {(n, k)}."
            )
        return by_feature(value).astype(slopes.dtype)

    def strength(value: Any, name: str) -> Any:
        if not is_traced(found := shaped(value, name)) and not (np.asarray(found) >= 0).all():
            raise ValueError(f"{name} is {value}. It must be 0 or more.")
        return found

    limits = None
    if bounds is not None:
        lower, upper = _sides(bounds)
        low, high = shaped(lower, "The lower bound"), shaped(upper, "The upper bound")
        _check_order(by_feature(lower), by_feature(upper))
        # Traced bounds cannot be refused.
        limits = jnp.where(low <= high, low, jnp.nan) if is_traced(low, high) else low, high
    return Penalty(strength(l2, "l2"), None if is_zero(l1) else strength(l1, "l1"), limits)


def refuse_pairs(bounds: Any) -> None:
    """SciPy takes a pair for each slope. With two slopes, that would pass for (lower, upper)."""
    sides = bounds if isinstance(bounds, list | tuple) else ()
    if sides and all(isinstance(side, list | tuple) and len(side) == 2 for side in sides):
        raise ValueError(
            "bounds is (lower, upper), and this looks like a pair for each slope. Give lower and "
            "upper as NumPy arrays, with np.inf for no bound."
        )


def _sides(bounds: Any) -> tuple[Any, Any]:
    refuse_pairs(bounds)
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError("bounds is a pair (lower, upper), each None, a number or an array.")

    def filled(side: Any, end: float) -> Any:
        if isinstance(side, list | tuple):
            side = [end if value is None else value for value in side]
        return as_array(end if side is None else side, "A bound")

    return filled(bounds[0], -np.inf), filled(bounds[1], np.inf)


def _check_order(lower: Any, upper: Any) -> None:
    if is_traced(lower, upper):
        return
    lower, upper = np.broadcast_arrays(lower, upper)
    for place in np.argwhere(~(lower <= upper) | (lower == np.inf) | (upper == -np.inf))[:1]:
        raise ValueError(
            f"The bounds of slope {place[0]} (counting from 0) leave it no value: they are "
            f"{lower[*place]:g} and {upper[*place]:g}. Give them as (lower, upper)."
        )
