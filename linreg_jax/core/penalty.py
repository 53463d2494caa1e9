"""The penalty on the slopes: its value, its proximal step and its test of optimality."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.arrays import EPS, AnyArray, namespace


class Penalty(NamedTuple):
    """l2/2 · Σθⱼ² + l1 · Σ|θⱼ| within bounds, for NumPy and JAX alike.

    Each field broadcasts against the slopes θ[1:], of shape (n, k).
    """

    l2: AnyArray = 0.0
    l1: AnyArray | None = None
    bounds: tuple[AnyArray, AnyArray] | None = None

    @property
    def is_smooth(self) -> bool:
        return self.l1 is None and self.bounds is None

    def leaves(self) -> list[AnyArray]:
        return [a for a in (self.l2, self.l1, *(self.bounds or ())) if a is not None]

    def map(self, function: Callable[[AnyArray], AnyArray]) -> "Penalty":
        bounds = self.bounds and (function(self.bounds[0]), function(self.bounds[1]))
        return Penalty(function(self.l2), None if self.l1 is None else function(self.l1), bounds)

    def take(self, index: np.ndarray, axis: int = 0) -> "Penalty":
        """Keep some of the slopes or, along axis 1, of the targets."""
        return self.map(lambda a: a.take(index, axis) if np.ndim(a) and a.shape[axis] != 1 else a)

    def scaled(self, stretch: AnyArray, weight: AnyArray = 1.0) -> "Penalty":
        """Give `weight` times this penalty, as one on φ for θ = stretch · φ."""
        l1 = None if self.l1 is None else self.l1 * weight * stretch
        bounds = self.bounds and (self.bounds[0] / stretch, self.bounds[1] / stretch)
        return Penalty(self.l2 * weight * stretch**2, l1, bounds)

    def value(self, slopes: AnyArray) -> Any:
        return self.l2_term(slopes) + self.l1_term(slopes)

    def l2_term(self, slopes: AnyArray) -> Any:
        return (self.l2 * slopes**2).sum() / 2

    def l1_term(self, slopes: AnyArray) -> Any:
        # Unlike abs, this has the derivative 0 at 0, which is where descent starts.
        return 0 if self.l1 is None else (self.l1 * namespace(slopes).sign(slopes) * slopes).sum()

    def clipped(self, slopes: AnyArray) -> AnyArray:
        return slopes if self.bounds is None else namespace(slopes).clip(slopes, *self.bounds)

    def proximal(self, slopes: AnyArray, alpha: AnyArray) -> AnyArray:
        """Follow a step of size α on the smooth part: move towards 0, and then into the bounds."""
        if self.l1 is not None:
            slopes = slopes - namespace(slopes).clip(slopes, -alpha * self.l1, alpha * self.l1)
        return self.clipped(slopes)

    def least_subgradient(self, slopes: AnyArray, gradient: AnyArray) -> AnyArray:
        """Complete the smooth part's gradient. The result is 0 just where slopes are optimal."""
        xp = namespace(gradient)
        if self.l1 is not None:
            at_zero = gradient - xp.clip(gradient, -self.l1, self.l1)
            gradient = xp.where(slopes == 0, at_zero, gradient + self.l1 * xp.sign(slopes))
        if self.bounds is not None:
            lower, upper = self.bounds
            is_held = xp.where(gradient > 0, slopes <= lower, slopes >= upper)
            gradient = xp.where(is_held, 0, gradient)
        return gradient

    def is_free(self, slopes: AnyArray) -> AnyArray:
        """Mark the slopes that rest neither at a bound nor, under l1, at 0."""
        lower, upper = self.bounds or (-np.inf, np.inf)
        inside = (lower < slopes) & (slopes < upper)
        return inside if self.l1 is None else inside & ((slopes != 0) | (self.l1 == 0))

    def face(self, slopes: AnyArray, heading: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Give the range in which each slope meets no corner, and the l1 term's derivative there.

        A slope of 0 takes the side that it is `heading` for.
        """
        xp = namespace(slopes)
        lower, upper = self.bounds or (-xp.inf, xp.inf)
        tilt = (0 if self.l1 is None else self.l1) * xp.sign(xp.where(slopes == 0, heading, slopes))
        low = xp.maximum(lower, xp.where(tilt > 0, 0, -xp.inf))
        return low, xp.minimum(upper, xp.where(tilt < 0, 0, xp.inf)), tilt


def snapped(slopes: np.ndarray, bounds: tuple[AnyArray, AnyArray] | None) -> np.ndarray:
    """Put the slopes within the bounds, and on one where only rounding parts them from it."""
    for bound in bounds or ():
        slopes = np.where(abs(slopes - bound) <= 8 * EPS * abs(slopes), bound, slopes)
    return slopes if bounds is None else np.clip(slopes, *bounds)


def by_feature(values: AnyArray) -> AnyArray:
    """Shape a penalty or a bound against θ[1:]: a vector has an entry for each feature."""
    return values if values.ndim == 2 else values.reshape(-1, 1)
