"""A pure function's penalties and bounds, checked and shaped against the slopes."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from linreg_jax.core.arrays import ArrayLike, as_array, as_float, is_zero
from linreg_jax.core.penalty import Penalty, by_feature

Bounds: TypeAlias = tuple[ArrayLike | None, ArrayLike | None]
"""The least and the greatest value of the slopes. None leaves that side open."""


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
        return as_float(by_feature(value), slopes.dtype)

    limits = None
    if bounds is not None:
        lower, upper = _sides(bounds)
        low, high = shaped(lower, "The lower bound"), shaped(upper, "The upper bound")
        _check_order(by_feature(lower), by_feature(upper))
        limits = jnp.where(low <= high, low, jnp.nan), high  # traced ones cannot be refused
    return Penalty(shaped(l2, "l2"), None if is_zero(l1) else shaped(l1, "l1"), limits)


def _sides(bounds: Any) -> tuple[Any, Any]:
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError("bounds is a pair (lower, upper), each None, a number or an array.")

    def filled(side: Any, end: float) -> Any:
        if isinstance(side, list | tuple):
            side = [end if value is None else value for value in side]
        return as_array(end if side is None else side, "A bound")

    return filled(bounds[0], -np.inf), filled(bounds[1], np.inf)


def _check_order(lower: Any, upper: Any) -> None:
    if isinstance(lower, jax.core.Tracer) or isinstance(upper, jax.core.Tracer):
        return
    lower, upper = np.broadcast_arrays(lower, upper)
    for place in np.argwhere(~(lower <= upper) | (lower == np.inf) | (upper == -np.inf))[:1]:
        raise ValueError(
            f"The bounds of slope {place[0]} (counting from 0) leave it no value: they are "
            f"{lower[*place]:g} and {upper[*place]:g}. Give them as (lower, upper)."
        )
