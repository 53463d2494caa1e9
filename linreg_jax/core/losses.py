"""The losses. Each is a function of predictions and targets."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_jax.core.arrays import AnyArray, namespace

type Loss = Callable[[Array, Array], Array]
"""loss(predictions, targets), entry by entry, as in `optax.losses`."""

DEVIATIONS_IN_DELTA = 1.345
"""With this δ, Huber's fit is 95% as efficient as least squares under normal noise."""
MEDIAN_OF_NORMAL_SIZE = 0.6744897501960817


def delta_for(median_size: Any) -> Any:
    """Give Huber's δ for residuals whose sizes have this median."""
    return median_size * DEVIATIONS_IN_DELTA / MEDIAN_OF_NORMAL_SIZE


def squared_error(predictions: AnyArray, targets: AnyArray) -> AnyArray:
    return (predictions - targets) ** 2 / 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Huber:
    """r²/2 for a residual r of up to δ in size, and δ·(|r| − δ/2) beyond, so outliers count less.

    δ is in the target's units. By default it is 1.345 robust deviations of the residuals.

    >>> Huber(delta=1.0)(jnp.array([0.5, 3.0]), 0.0).tolist()
    [0.125, 2.5]
    """

    delta: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.delta, numbers.Real | str) and not _is_between(self.delta, 0, jnp.inf):
            raise ValueError(f"delta is {self.delta!r}. It must be a finite number above 0.")

    def __call__(self, predictions: AnyArray, targets: AnyArray) -> AnyArray:
        residuals = predictions - targets
        clipped = self.fitted_to(residuals).slope(residuals)
        return clipped * (residuals - clipped / 2)

    def slope(self, residuals: AnyArray) -> AnyArray:
        """Give the derivative by the prediction, in closed form."""
        delta = _like(residuals, self.delta)
        return namespace(residuals).clip(residuals, -delta, delta)

    def fitted_to(self, residuals: AnyArray, weights: AnyArray | None = None) -> "Huber":
        """Choose δ for each column of residuals, unless it is given. It has no derivative."""
        if self.delta is not None:
            return self
        sizes = jax.lax.stop_gradient(jnp.abs(residuals))
        median = jnp.apply_along_axis(weighted_quantile, 0, sizes, weights, 0.5)
        # Where most rows fit exactly, δ = 0 would leave no slope by which to fit the others.
        median = jnp.where(median > 0, median, jnp.min(sizes, 0, where=sizes > 0, initial=1))
        delta = delta_for(jax.lax.stop_gradient(median))
        return Huber(delta[None] if delta.ndim else delta)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Quantile:
    """τ·r for a target that lies r above its prediction, and (1 − τ)·r for one that lies r below.

    At the optimum a share τ of the targets lie below their predictions.

    >>> Quantile(0.75)(0.0, jnp.array([4.0, -4.0])).tolist()
    [3.0, 1.0]
    """

    tau: Any = 0.5

    def __post_init__(self) -> None:
        if isinstance(self.tau, numbers.Real | str) and not _is_between(self.tau, 0, 1):
            raise ValueError(f"The quantile is {self.tau!r}. It must lie between 0 and 1, as 0.9.")

    def __call__(self, predictions: AnyArray, targets: AnyArray) -> AnyArray:
        tau = _like(excess := targets - predictions, self.tau)
        return namespace(excess).maximum(tau * excess, (tau - 1) * excess)


def for_targets(loss: Any, targets: Any, count: int) -> Any:
    """Keep, of a parameter for each of so many targets, those of some."""
    if not isinstance(loss, Huber | Quantile) or getattr(loss, "delta", 0) is None:
        return loss
    values = np.broadcast_to(np.ravel(*vars(loss).values()), count)[targets].tolist()
    return type(loss)(values[0] if len(set(values)) == 1 else tuple(values))


def _like(residuals: AnyArray, parameter: Any) -> Any:
    """Spread a list of parameters, one for each target, over the rows."""
    xp, is_list = namespace(residuals), isinstance(parameter, list | tuple)
    return xp.broadcast_to(xp.asarray(parameter), residuals.shape) if is_list else parameter


def _is_between(value: Any, low: float, high: float) -> bool:
    return not isinstance(value, str) and low < value < high


def weighted_quantile(values: AnyArray, weights: AnyArray | None, share: float) -> AnyArray:
    """Find the value below which lies this share of the weight, midway if that is a gap.

    >>> float(weighted_quantile(jnp.array([9.0, 1.0, 2.0, 4.0]), None, 0.5))
    3.0
    """
    xp = namespace(values)
    order = xp.argsort(values)
    below = xp.cumsum(xp.ones_like(values) if weights is None else weights[order])
    slack = 4 * xp.finfo(below.dtype).eps
    ends = xp.searchsorted(below, below[-1] * share * xp.array([1 - slack, 1 + slack]))
    return values[order[xp.minimum(ends, len(values) - 1)]].mean()
