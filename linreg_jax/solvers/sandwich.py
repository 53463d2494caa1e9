"""Weighted sums of z·zᵀ for z = [1, whitened x]: a loss's curvature, and a sandwich's parts."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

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
    xp, shares = namespace(white.x), white.weights_or_ones / weight
    return shares, shares * (intercept + xp.einsum("ij,ij->i", white.x, white.x))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Products:
    """Reduces a block to Σ c·z·zᵀ for each named c that `weigh` gives. A mask is counted."""

    whitener: Whitener
    """Its means and its target hold the fit."""
    target: AnyArray
    intercept: AnyArray
    """Or 1 / each level's share, where a level's mean stands for it and y ends in the codes."""
    weight: AnyArray
    weigh: Callable[[Fitted], dict[str, AnyArray]]

    def __call__(self, block: Rows) -> dict[str, AnyArray]:
        white, rows = self.fitted(block)
        weighings = {"high leverage": rows.leverage > 0.499, **self.weigh(rows)}
        return {name: _products(white, weights) for name, weights in weighings.items()}

    def fitted(self, block: Rows) -> tuple[AnyArray, Fitted]:
        """Give the whitened x too."""
        fit, t, means = self.whitener, self.target, self.intercept
        white = block._replace(x=fit.features(block.x))
        prediction = fit.y_mean[t] + product(white.x, fit.target[:, t])
        means = means[block.y[:, -1].astype(int)] if np.ndim(means) else means
        return white.x, Fitted(prediction, block.y[:, t], *leverages(white, means, self.weight))


def _products(x: AnyArray, weights: AnyArray) -> AnyArray:
    xp = namespace(x)
    if weights.dtype == bool:
        return weights.sum(dtype=x.dtype)
    if xp is np and np.count_nonzero(weights) < len(x) / 2:  # as under a kernel
        x, weights = x[weights != 0], weights[weights != 0]
    scaled, first = xp.sqrt(weights)[:, None] * x, xp.append(weights.sum(), product(weights, x))
    return xp.vstack([first, xp.column_stack([first[1:], product(scaled.T, scaled)])])
