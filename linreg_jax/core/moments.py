"""All that squared error sees of the data: means and covariances, in a form that merges."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from linreg_jax.core.arrays import AnyArray, Rows, as_array, in_numpy, namespace, product, rounded
from linreg_jax.core.twofloat import two_sum

_ORIGIN_SAMPLE = 32
_TOTALS = "rows", "weight", "sums", "products", "y_squares"
_LEAVES = "rows", "weight", "origin", "sums", "products", "y_squares", "x_low", "x_high"


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True)
class Moments:
    """Weighted sums of the deviations d = [x, y] − origin, and of their products.

    The origin lies near the mean, so that an offset, such as a timestamp's, costs no digits.
    Products of two different targets are never formed. `a + b` merges, and `0.99 * a` makes every
    row count for less.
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
    design: Any = dataclasses.field(default=None, repr=False)
    """What the columns stand for. Moments of different designs do not merge."""
    remainders: tuple[AnyArray, ...] | None = dataclasses.field(default=None, repr=False)
    """What JAX's rounding has left out of `totals`, and will put into the next sum."""

    __array_ufunc__ = None  # so that NumPy leaves `factor * moments` to this class

    @property
    def totals(self) -> tuple[AnyArray, ...]:
        """The fields that grow with the rows."""
        return tuple(getattr(self, name) for name in _TOTALS)

    def with_totals(self, totals: Sequence[AnyArray], **others: Any) -> "Moments":
        return dataclasses.replace(self, **dict(zip(_TOTALS, totals, strict=True)), **others)

    @property
    def features(self) -> int:
        return self.products.shape[-2]

    @property
    def mean(self) -> AnyArray:
        """The mean of [x, y]."""
        return self.origin + self._per_weight(self.sums)

    @property
    def covariance(self) -> AnyArray:
        """The population covariance of x with [x, y]."""
        offset = self._per_weight(self.sums)
        outer = offset[..., : self.features, None] * offset[..., None, :]
        return self._per_weight(self.products) - outer

    @property
    def y_variance(self) -> AnyArray:
        offset = self._per_weight(self.sums[..., self.features :])
        return self._per_weight(self.y_squares) - offset**2

    def _per_weight(self, total: AnyArray) -> AnyArray:
        if not (shape := getattr(self.weight, "shape", ())):
            return total / self.weight
        return total / self.weight.reshape(shape + (1,) * (total.ndim - len(shape)))

    @property
    def is_numpy(self) -> bool:
        return in_numpy(self.products)

    def to_numpy(self) -> "Moments":
        """Give these moments on the host, in float64."""
        fields = ((name, getattr(self, name)) for name in _LEAVES)
        arrays: Any = {name: np.asarray(a, np.float64)[()] for name, a in fields if a is not None}
        return Moments(**arrays, design=self.design)

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        if self.is_numpy and other.is_numpy:
            return merge([self, other])
        _check_alike([self, other])
        return _added(self, other)

    def __radd__(self, zero: int) -> "Moments":
        return self if zero == 0 else NotImplemented  # so that sum() works

    def __mul__(self, factor: Any) -> "Moments":
        factor = as_array(factor, "The factor")
        if factor.ndim or (in_numpy(factor) and not 0 <= factor < np.inf):
            raise ValueError(f"Moments are scaled by one finite number of 0 or more, not {factor}.")
        if self.is_numpy and in_numpy(factor):
            return self.with_totals([factor * total for total in self.totals], remainders=None)
        return _scaled(self, factor)

    __rmul__ = __mul__

    def sum(self) -> "Moments":
        """Merge along the leading axis, which `vmap` or `scan` gave."""
        if self.products.ndim != 3:
            raise ValueError("sum merges moments along one leading axis. Use + for single ones.")
        return merge_stacked(self)

    def psum(self, axis_name: Any) -> "Moments":
        """Merge across a named axis of `shard_map` or `vmap`. JAX's `psum` would add origins."""
        stack = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], self._without_ranges())
        total = functools.partial(jax.lax.psum, axis_name=axis_name)
        return _about_the_mean(stack, total)

    def _without_ranges(self) -> "Moments":
        return dataclasses.replace(self, x_low=None, x_high=None)

    def tree_flatten_with_keys(self) -> tuple[list[Any], Any]:
        """A user's moments always have remainders here, so that any can start a scan's carry."""
        remainders = self.remainders
        if remainders is None and self.design is not None:
            remainders = jax.tree.map(_zeros_like, self.totals)
        fields = {name: getattr(self, name) for name in _LEAVES} | {"remainders": remainders}
        children = [(jax.tree_util.GetAttrKey(name), value) for name, value in fields.items()]
        # Designs are equal if they merge, but `jit` must also tell a 1-D y from one column.
        return children, (self.design, getattr(self.design, "one_target", None))

    @classmethod
    def tree_unflatten(cls, static: Any, children: Any) -> "Moments":
        *leaves, remainders = children
        fields = dict(zip(_LEAVES, leaves, strict=True))
        return cls(**fields, design=static[0], remainders=remainders)


def _zeros_like(total: AnyArray) -> AnyArray:
    return np.broadcast_to(np.zeros((), getattr(total, "dtype", float)), np.shape(total))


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
        return rounded(sample.sum(axis=0) / len(sample))
    weight = weights.sum()
    return rounded(product(weights, values) / namespace(values).where(weight > 0, weight, 1))


def merge(parts: Sequence[Moments]) -> Moments:
    """Give the moments of all the parts' rows together."""
    if len(parts) == 1:
        return parts[0]
    _check_alike(parts)
    bare = [dataclasses.replace(part, design=None, remainders=None) for part in parts]
    stack = jax.tree.map(lambda *leaves: namespace(leaves[0]).array(leaves), *bare)
    return dataclasses.replace(merge_stacked(stack), design=parts[0].design)


def _check_alike(parts: Sequence[Moments]) -> None:
    if len(counts := sorted({part.y_squares.shape[-1] for part in parts})) > 1:
        raise ValueError(
            f"Moments of {counts[0]} and of {counts[-1]} targets cannot merge. For several "
            "targets, start a sum from empty_moments(features, targets)."
        )
    if any(p.design != parts[0].design or p.sums.shape != parts[0].sums.shape for p in parts):
        raise ValueError(
            "These moments have different columns, levels or centres, and cannot merge. "
            "Compute each with moments(data, like=first)."
        )


def merge_stacked(parts: Moments) -> Moments:
    """Merge along the leading axis, by moving each part's sums to one shared origin."""
    merged = _about_the_mean(parts, lambda value: value)
    if parts.x_low is None or parts.x_high is None:
        return merged
    low, high = parts.x_low.min(axis=0, initial=np.inf), parts.x_high.max(axis=0, initial=-np.inf)
    return dataclasses.replace(merged, x_low=low, x_high=high)


def _about_the_mean(parts: Moments, across: Callable[[Any], Any]) -> Moments:
    """Merge a stack. `across` adds up what several devices have made of their own stacks."""
    weight, weighted = across((parts.weight.sum(), product(parts.weight, parts.origin)))
    origin = rounded(weighted / namespace(weighted).where(weight > 0, weight, 1))
    changes = zip(parts.totals, _changes(parts, origin), strict=True)
    rows, _, sums, products, squares = across(
        [total.sum(axis=0) + change for total, change in changes]
    )
    return Moments(rows, weight, origin, sums, products, squares, design=parts.design)


def _changes(parts: Moments, origin: AnyArray) -> tuple[AnyArray, ...]:
    """Give what moving a stack to this origin adds to the sums of its totals."""
    n, shifts = parts.features, parts.origin - origin[None]
    sums = parts.sums + parts.weight[:, None] * shifts
    # Σ w·(d + s)(d + s)ᵀ = Σ w·d·dᵀ + (Σ w·d)·sᵀ + s·(Σ w·(d + s))ᵀ
    products = product(parts.sums[:, :n].T, shifts) + product(shifts[:, :n].T, sums)
    y_squares = (shifts * (parts.sums + sums))[:, n:].sum(axis=0)
    return 0, 0, product(parts.weight, shifts), products, y_squares


@jax.jit
def _added(a: Moments, b: Moments) -> Moments:
    """Merge two so that no rounding builds up, though one be a millionth of the other."""
    b = dataclasses.replace(b, design=a.design)
    both = jax.tree.map(lambda *leaves: jnp.stack(leaves), a._without_ranges(), b._without_ranges())
    # The new origin is the mean, found by a small step from the heavier one's, so it cannot stray.
    base, weight = jnp.where(a.weight >= b.weight, a.origin, b.origin), a.weight + b.weight
    sums = a.sums + b.sums + product(both.weight, both.origin - base[None])
    origin = jax.lax.stop_gradient(base + sums / jnp.where(weight > 0, weight, 1))
    kept = both.remainders or jax.tree.map(jnp.zeros_like, both.totals)
    small = [c + r.sum(axis=0) for c, r in zip(_changes(both, origin), kept, strict=True)]
    return _compensated(dataclasses.replace(a._without_ranges(), origin=origin), b.totals, small)


@jax.jit
def _scaled(moments: Moments, factor: AnyArray) -> Moments:
    factor = factor.astype(moments.products.dtype)
    most = jnp.where(abs(factor - 1) < 0.5, 1, factor)  # near 1, only the small change is rounded
    kept = moments.remainders or jax.tree.map(jnp.zeros_like, moments.totals)
    return _compensated(
        moments.with_totals([most * total for total in moments.totals]),
        [(factor - most) * total for total in moments.totals],
        [factor * remainder for remainder in kept],
    )


def _compensated(moments: Moments, terms: Sequence[AnyArray], small: Sequence[AnyArray]) -> Moments:
    """Add both to the totals, and keep what that rounds off."""

    def add(total: AnyArray, term: AnyArray, small: AnyArray) -> tuple[AnyArray, AnyArray]:
        rough, error = two_sum(total, term)
        return two_sum(rough, error + small)

    totals, remainders = zip(*map(add, moments.totals, terms, small), strict=True)
    return moments.with_totals(totals, remainders=remainders)
