"""Weighted sums of z·zᵀ for z = [1, whitened x]: a loss's curvature, and a sandwich's parts."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax

from linreg_jax.core.arrays import AnyArray, Rows, namespace, product
from linreg_jax.solvers.factor import Whitener


class Fitted(NamedTuple):
    """A block's rows under one target's fit. Each entry is a vector."""

    prediction: AnyArray
    y: AnyArray
    share: AnyArray
    """Each row's part of the total weight."""
    leverage: AnyArray


def leverages(white: Rows, intercept: AnyArray, weight: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Give each row's share of the total `weight`, and its leverage."""
    xp = namespace(white.x)
    shares = (
        xp.ones(len(white.x), white.x.dtype) if white.weights is None else white.weights
    ) / weight
    return shares, shares * (intercept + xp.einsum("ij,ij->i", white.x, white.x))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Products:
    """Reduces a block to Σ c·z·zᵀ for each named c that `weigh` gives. A mask is counted."""

    whitener: Whitener
    """Its means and its target hold the fit."""
    target: AnyArray
    intercept: AnyArray
    weight: AnyArray
    weigh: Callable[[Fitted], dict[str, AnyArray]]

    def __call__(self, block: Rows) -> dict[str, AnyArray]:
        xp, fit, t = namespace(block.x), self.whitener, self.target
        white = block._replace(x=fit.features(block.x))
        prediction = fit.y_mean[t] + product(white.x, fit.target[:, t])
        rows = Fitted(prediction, block.y[:, t], *leverages(white, self.intercept, self.weight))
        z = xp.concatenate([xp.ones_like(white.y[:, :1]), white.x], axis=1)
        weighings = {"high leverage": rows.leverage > 0.499, **self.weigh(rows)}

        def summed(weights: AnyArray) -> AnyArray:
            if weights.dtype == bool:
                return weights.sum(dtype=z.dtype)
            scaled = xp.sqrt(weights)[:, None] * z
            return product(scaled.T, scaled)

        return {name: summed(weights) for name, weights in weighings.items()}
