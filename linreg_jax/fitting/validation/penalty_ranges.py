"""The penalties that "auto" tries: from one that leaves no slope, to one that changes little."""

from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import EPS, AnyArray
from linreg_jax.core.penalty import Penalty
from linreg_jax.solvers.factor import Factor

_MAX_VALUES = 100


class PenaltyScale(NamedTuple):
    """What all rows say of the penalties that are worth trying."""

    gradient: np.ndarray
    """By each standardised slope and for each target, where the penalised slopes are all 0."""
    unit: Penalty
    """What l1 = l2 = 1 means for those slopes."""
    rows: int
    y_mean: np.ndarray
    y_sd: np.ndarray
    residual_sd: np.ndarray | None = None
    """That of least squares, unless the data is too wide to tell."""
    inflation: float = np.inf
    is_dear: bool = False
    """Whether each candidate costs passes over the rows."""

    @classmethod
    def of_factor(cls, factor: Factor, unit: Penalty, rows: int) -> "PenaltyScale":
        root, left = factor.standardised.root, factor.target
        if (free := root[:, _weights(unit.l2, len(factor.columns)) == 0]).size:
            left = left - free @ np.linalg.lstsq(free, left)[0]
        residual_sd = None if factor.is_wide else np.sqrt(factor.residual_variance)
        known = rows, factor.y_mean, factor.y_sd, residual_sd, factor.inflation
        return cls(root.T @ left, unit, *known)

    def ranges(self, keys: tuple[str, ...]) -> dict[str, list[float]]:
        """Two ranges are each coarser, since every pair is tried."""
        if not np.any(self.unit.l2) or not len(self.gradient):
            return {key: [1.0] for key in keys}  # there is nothing to penalise
        l2, l1 = (1, 5) if len(keys) > 1 else (2, 6) if self.is_dear else (3, 12)
        return {key: self._l1s(l1) if key == "l1" else self._l2s(l2) for key in keys}

    def _l1s(self, per_decade: int) -> list[float]:
        """End well below the noise in a slope's gradient."""
        weights = _weights(self.unit.l1, len(self.gradient))
        sizes = abs(self.gradient[weights > 0])
        if not (varies := sizes.max(axis=0) > EPS * abs(self.y_mean)).any():
            return [1.0]  # nothing explains anything, so all are alike
        largest = (sizes / weights[weights > 0, None]).max(axis=0)
        least = largest / 1000
        if self.residual_sd is not None:
            noise = self.residual_sd / self.rows**0.5 / weights.max()
            least = np.clip(noise / 30, largest / 1e6, largest / 100)
        elif self.is_dear:  # below the noise most columns enter, which is slow and seldom good
            noise = self.y_sd / self.rows**0.5 / np.median(weights[weights > 0])
            least = np.clip(noise / 3, least, largest / 30)
        # The first is for the folds, whose own gradients can be larger than that of all rows.
        top = 1.001 * largest.max()
        return [_rounded(2 * top), *_falling(top, least[varies].min(), per_decade)]

    def _l2s(self, per_decade: int) -> list[float]:
        """Start at a hundred times the total variance, which bounds that along any direction.

        The best ridge is about n·σ²/(m·‖β‖²), and ‖β‖² is rarely above var(y) times the mean
        variance inflation. The floor is the least ridge that moments always resolve.
        """
        weights = _weights(self.unit.l2, len(self.gradient))
        n, total, varies = (
            np.count_nonzero(weights),
            np.sum(1 / weights[weights > 0]),
            self.y_sd > 0,
        )
        if self.residual_sd is None:
            return _falling(100 * total, (1e-3 if self.is_dear else 1e-4) * total / n, per_decade)
        unexplained = np.min(self.residual_sd[varies] / self.y_sd[varies], initial=1) ** 2
        least = max(0.1 * unexplained * n / (self.rows * self.inflation), 5e8 * EPS * n)
        return _falling(100 * total, least / weights.max(), per_decade)


def _weights(strength: AnyArray, count: int) -> np.ndarray:
    return np.broadcast_to(np.ravel(strength), count)


def _falling(largest: float, least: float, per_decade: int) -> list[float]:
    count = min(1 + int(np.ceil(per_decade * np.log10(largest / least))), _MAX_VALUES)
    return list(map(_rounded, np.geomspace(largest, least, count)))


def _rounded(value: float) -> float:
    """Keep few enough digits to be typed again."""
    return float(f"{value:.4g}")
