"""All that squared error sees of the data: means and covariances, in a form that merges."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from linreg_jax.core.arrays import AnyArray, Rows, namespace, product

_ORIGIN_SAMPLE = 32


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Moments:
    """Weighted sums of the deviations d = [x, y] − origin, and of their products.

    The origin lies near the mean, so that an offset, such as a timestamp's, costs no digits.
    Products of two different targets are never formed. `a + b` merges.
    """

    rows: AnyArray
    """How many rows have a weight other than 0."""
    weight: AnyArray
    origin: AnyArray
    """Shape (n + k,)."""
    sums: AnyArray
    """Σ w·d, of shape (n + k,)."""
    products: AnyArray
    """Σ w·dₓ·dᵀ, of shape (n, n + k)."""
    y_squares: AnyArray
    """Σ w·d_y², of shape (k,)."""
    x_low: AnyArray | None = None
    x_high: AnyArray | None = None
    design: Any = dataclasses.field(default=None, metadata={"static": True}, repr=False)
    """What the columns stand for. Moments of different designs do not merge."""

    @property
    def features(self) -> int:
        return self.products.shape[-2]

    @property
    def mean(self) -> AnyArray:
        """The mean of [x, y]."""
        return self.origin + self.sums / self.weight

    @property
    def covariance(self) -> AnyArray:
        """The population covariance of x with [x, y]."""
        offset = self.sums / self.weight
        return self.products / self.weight - offset[: self.features, None] * offset[None]

    @property
    def y_variance(self) -> AnyArray:
        return self.y_squares / self.weight - (self.sums[self.features :] / self.weight) ** 2

    def __add__(self, other: "Moments") -> "Moments":
        return merge([self, other])

    def __radd__(self, zero: int) -> "Moments":
        return self if zero == 0 else NotImplemented  # so that sum() works


def block_moments(block: Rows, extremes: bool = False) -> Moments:
    """Compute the moments of one block of rows, in NumPy or in JAX."""
    x, y, weights = block
    xp = namespace(x)
    w = xp.ones(len(x), x.dtype) if weights is None else weights
    weight = w.sum()
    x_origin, y_origin = _near_mean(x, weights), _near_mean(y, weights)
    dx, dy = x - x_origin[None], y - y_origin[None]
    wdx, wdy = (dx, dy) if weights is None else (w[:, None] * dx, w[:, None] * dy)
    present: Any = True if weights is None else (w != 0)[:, None]
    return Moments(
        rows=weight if weights is None else present.sum().astype(x.dtype),
        weight=weight,
        origin=xp.concatenate([x_origin, y_origin]),
        sums=xp.concatenate([product(w, dx), product(w, dy)]),
        products=xp.concatenate([product(wdx.T, dx), product(wdx.T, dy)], axis=1),
        y_squares=product(w, dy * dy) if weights is None else (wdy * dy).sum(axis=0),
        x_low=x.min(axis=0, where=present, initial=np.inf) if extremes else None,
        x_high=x.max(axis=0, where=present, initial=-np.inf) if extremes else None,
    )


def _near_mean(values: AnyArray, weights: AnyArray | None) -> AnyArray:
    if weights is None:
        sample = values[:: max(1, len(values) // _ORIGIN_SAMPLE)]
        return sample.sum(axis=0) / len(sample)
    weight = weights.sum()
    return product(weights, values) / namespace(values).where(weight > 0, weight, 1)


def merge(parts: Sequence[Moments]) -> Moments:
    """Give the moments of all the parts' rows together."""
    if len(parts) == 1:
        return parts[0]
    if any(p.design != parts[0].design or p.sums.shape != parts[0].sums.shape for p in parts):
        raise ValueError(
            "These moments have different columns, levels or centres, and cannot merge. "
            "Compute each with moments(data, like=first)."
        )
    parts = [dataclasses.replace(part, design=parts[0].design) for part in parts]
    return merge_stacked(jax.tree.map(lambda *leaves: namespace(leaves[0]).array(leaves), *parts))


def merge_stacked(parts: Moments) -> Moments:
    """Merge along the leading axis, by moving each part's sums to one shared origin."""
    n = parts.features
    origin = _near_mean(parts.origin, parts.weight)
    shifts = parts.origin - origin[None]
    sums = parts.sums + parts.weight[:, None] * shifts
    # Σ w·(d + s)(d + s)ᵀ = Σ w·d·dᵀ + (Σ w·d)·sᵀ + s·(Σ w·(d + s))ᵀ
    moved = product(parts.sums[:, :n].T, shifts) + product(shifts[:, :n].T, sums)
    return Moments(
        rows=parts.rows.sum(),
        weight=parts.weight.sum(),
        origin=origin,
        sums=sums.sum(axis=0),
        products=parts.products.sum(axis=0) + moved,
        y_squares=(parts.y_squares + (shifts * (parts.sums + sums))[:, n:]).sum(axis=0),
        x_low=None if parts.x_low is None else parts.x_low.min(axis=0, initial=np.inf),
        x_high=None if parts.x_high is None else parts.x_high.max(axis=0, initial=-np.inf),
        design=parts.design,
    )
