"""The penalties and bounds that a user asks for, and what they mean for a design's columns."""

import dataclasses
import functools
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from linreg_jax.core.arguments import checked_number, refuse_pairs
from linreg_jax.core.arrays import is_zero
from linreg_jax.core.penalty import Penalty, by_feature, snapped
from linreg_jax.data.messages import counted, listed, quoted
from linreg_jax.fitting.design import Design

_UNBOUNDED = -np.inf, np.inf


@dataclasses.dataclass(frozen=True)
class Penalties:
    """As `fit` was given them, checked as far as they can be before the data is read."""

    l1: Any = 0.0
    l2: Any = 0.0
    standardize: bool = True
    unpenalized: tuple[str | int, ...] = ()
    bounds: Any = None
    """A pair for all slopes, or a pair for each name."""

    @classmethod
    def checked(
        cls, l1: Any, l2: Any, standardize: Any = True, unpenalized: Any = None, bounds: Any = None
    ) -> "Penalties":
        if is_zero(l1) and is_zero(l2) and standardize is True and unpenalized is bounds is None:
            return _NONE
        names = [unpenalized] if isinstance(unpenalized, str | numbers.Integral) else unpenalized
        names = () if names is None else tuple(names)
        return cls(
            _strength("l1", l1), _strength("l2", l2), bool(standardize), names, _bounds(bounds)
        )

    @functools.cached_property
    def is_smooth(self) -> bool:
        return self.bounds is None and not np.any(self.l1)

    @functools.cached_property
    def is_none(self) -> bool:
        return self.is_smooth and not np.any(self.l2)

    def on(self, design: Design) -> "ColumnPenalties":
        n, k = design.basis.terms.count, len(design.targets)
        if self is _NONE:
            return ColumnPenalties(Penalty(), (n, k))
        strengths = [_shaped("l1", self.l1, n, k), _shaped("l2", self.l2, n, k)]
        if self.unpenalized:
            penalised = np.ones((n, 1))
            for name in self.unpenalized:
                penalised[design.columns_named(name, "unpenalized")] = 0
            strengths = [penalised * strength for strength in strengths]
        l1, l2 = strengths
        penalty = Penalty(l2, l1 if np.any(l1) else None, self._bounds(design))
        units: Any = 1.0
        if design.basis.terms.degree > 1 and not self.is_none:
            units = design.basis.to_plain(np.ones((n + 1, 1)))[1:]
        return ColumnPenalties(penalty, (n, k), self.standardize, units)

    def _bounds(self, design: Design) -> tuple[np.ndarray, np.ndarray] | None:
        if self.bounds is None:
            return None
        n, k = design.basis.terms.count, len(design.targets)
        if not isinstance(self.bounds, dict):
            lower, upper = (
                _shaped("bounds", side, n, k) + np.zeros((n, 1)) for side in self.bounds
            )
            return lower, upper
        lower, upper = np.full((n, 1), -np.inf), np.full((n, 1), np.inf)
        for name, (low, high) in self.bounds.items():
            places = design.columns_named(name, "bounds")
            lower[places] = np.maximum(lower[places], low)
            upper[places] = np.minimum(upper[places], high)
        for j in np.flatnonzero(lower > upper)[:1]:
            raise ValueError(
                f"The bounds of {quoted(design.names[1 + j])} contradict each other: it must be at "
                f"least {lower[j, 0]:g} and at most {upper[j, 0]:g}."
            )
        return lower, upper

    def notes(self) -> list[str]:
        notes = ["The penalties act on the raw coefficients."] * (not self.standardize)
        notes += [f"Not penalised: {listed([*map(str, self.unpenalized)])}."] * bool(
            self.unpenalized
        )
        return notes if notes and (np.any(self.l1) or np.any(self.l2)) else []


_NONE = Penalties()


@dataclasses.dataclass(frozen=True)
class ColumnPenalties:
    """The same, spelt out for each of a design's columns and targets."""

    given: Penalty
    shape: tuple[int, int]
    standardize: bool = True
    units: Any = 1.0
    """The coefficient in the data's units that a coefficient of 1 in the design's basis is."""
    sd: np.ndarray | None = None
    """The deviations by which to standardise, if they are not those of the columns as fitted."""

    @property
    def is_free(self) -> np.ndarray:
        """Mark the columns that nothing acts on, for any target."""
        (l2, l1, bounds), held = self.given, np.zeros((self.shape[0], 1), bool)
        for acts in l2 > 0, l1 is not None and l1 > 0, *map(np.isfinite, bounds or ()):
            held = held | acts
        return held.sum(axis=1) == 0

    def by_targets(self) -> Iterator[tuple[np.ndarray, "ColumnPenalties"]]:
        """Group the targets that have the same penalties."""
        n, k = self.shape
        varying = [
            values for values in self.given.leaves() if getattr(values, "shape", ())[1:] > (1,)
        ]
        if not varying:
            yield np.arange(k), self
            return
        groups = np.unique(np.vstack(varying), axis=1, return_inverse=True)[1]
        for group in range(groups.max() + 1):
            targets = np.flatnonzero(groups == group)
            given = self.given.take(targets[:1], axis=1)
            given = given if np.any(given.l1) else given._replace(l1=None)
            yield targets, dataclasses.replace(self, given=given, shape=(n, len(targets)))

    def take(self, columns: np.ndarray, sd: np.ndarray) -> "ColumnPenalties":
        """Give those of a fit to some of the basis's columns, which had these deviations."""
        units = self.units[columns] if np.ndim(self.units) else self.units
        given = self.given.take(columns)
        in_basis = given.scaled(units)
        given = given._replace(bounds=in_basis.bounds) if self.standardize else in_basis
        return ColumnPenalties(given, (len(columns), self.shape[1]), self.standardize, sd=sd)

    def standardised(self, columns: np.ndarray, sd: np.ndarray) -> Penalty:
        """Give the penalty on the slopes of these columns, each divided by its deviation."""
        units = (self.units[columns] if np.ndim(self.units) else self.units) / sd[:, None]
        given = self.given.take(columns)
        in_units = given.scaled(units)
        if not self.standardize:
            return in_units
        given = given if self.sd is None else given.scaled((self.sd[columns] / sd)[:, None])
        return given._replace(bounds=in_units.bounds)

    def within_bounds(self, theta: np.ndarray, x_mean: np.ndarray | None) -> np.ndarray:
        """Undo rounding at the bounds, and move a constant column's 0 inside them.

        The intercept makes up for that, by the `x_mean` if there is one.
        """
        if self.given.bounds is None:
            return theta
        slopes = snapped(theta[1:], self.given.bounds)
        moved = 0 if x_mean is None else x_mean @ ((slopes - theta[1:]) / self.units)
        return np.vstack([theta[0] - moved, slopes])

    def at_a_bound(self, slopes: np.ndarray) -> np.ndarray:
        lower, upper = self.given.bounds or _UNBOUNDED
        return np.flatnonzero(((slopes == lower) | (slopes == upper)).any(axis=1))


def _strength(name: str, value: Any) -> Any:
    if isinstance(value, str) and value == "auto":
        raise ValueError(f'cross_validate takes {name}="auto". Pass its result.best to fit.')
    if np.ndim(value) == 0:
        return checked_number(name, value, may_be_zero=True)
    if any(isinstance(label, str) for label in getattr(value, "keys", tuple)()):
        raise ValueError(f"{name} goes by position, not by name. Give an array in the order of θ.")
    values = np.array(value)
    if values.dtype.kind not in "fiub" or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"{name} must hold finite numbers, 0 or more.")
    return values.astype(np.float64)


def _bounds(bounds: Any) -> Any:
    """Check them. Bounds that leave every value are none."""
    if isinstance(bounds, Mapping):
        pairs = {name: _pair(pair, f" of {name!r}") for name, pair in bounds.items()}
        sides = [side for pair in pairs.values() for side in pair]
        if any(map(np.ndim, sides)):
            raise ValueError("The bounds of one feature must be two numbers, or None.")
        return pairs if any(np.isfinite(side) for side in sides) else None
    refuse_pairs(bounds)
    pair = _pair(_UNBOUNDED if bounds is None else bounds, "")
    return pair if any(np.isfinite(side).any() for side in pair) else None


def _pair(pair: Any, whose: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        lower, upper = (
            np.array(np.where(np.array(side) == np.array(None), end, side), np.float64)
            for side, end in zip(pair, _UNBOUNDED, strict=True)
        )
        is_possible = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    except (TypeError, ValueError):
        raise ValueError(
            f"The bounds{whose} must be a pair (lower, upper), with None for no bound."
        ) from None
    if not is_possible.all():
        low, high = (np.broadcast_to(s, is_possible.shape)[~is_possible][0] for s in (lower, upper))
        raise ValueError(
            f"The bounds{whose} contradict each other: no number is at least {low:g} and at most "
            f"{high:g}."
        )
    return lower, upper


def _shaped(name: str, values: Any, n: int, k: int) -> Any:
    if np.ndim(values) == 0:
        return values
    if values.ndim > 2 or not all(map(_broadcasts, by_feature(values).shape, (n, k))):
        raise ValueError(
            f"{name} has the shape {values.shape}, but there are {counted(n, 'slope')} and "
            f"{counted(k, 'target')}. Give the shape ({n},) for each slope, or (1, {k}) for each "
            "target."
        )
    return by_feature(values)


def _broadcasts(size: int, full: int) -> bool:
    return size in (1, full)
