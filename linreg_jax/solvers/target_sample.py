"""A few rows in memory, from which a loss takes its start and its scale."""

import dataclasses
import functools
from typing import Any

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.losses import MEDIAN_OF_NORMAL_SIZE, weighted_quantile


@dataclasses.dataclass(frozen=True)
class TargetSample:
    """Rows of the design, with one target, drawn at random or all of them if they are few."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    """None if all of the data's rows weigh the same."""

    @property
    def rows(self) -> Rows:
        return Rows(self.x, self.y[:, None], self.weights)

    @functools.cached_property
    def median(self) -> float:
        return self.quantile(self.y, 0.5)

    @functools.cached_property
    def spread(self) -> float:
        """A deviation of y that outliers do not widen, and that ties do not make 0."""
        return self.typical(abs(self.y - self.median)) / MEDIAN_OF_NORMAL_SIZE

    def quantile(self, values: np.ndarray, share: float, among: Any = slice(None)) -> float:
        """Give a quantile of values, one for each row."""
        if self.weights is None:
            return float(np.quantile(values[among], share, method="averaged_inverted_cdf"))
        return float(weighted_quantile(values[among], self.weights[among], share))

    def typical(self, sizes: np.ndarray, floor: float = 0.0, share: float = 0.5) -> float:
        """Give a quantile of those sizes that are above a floor, or else the floor."""
        return self.quantile(sizes, share, above) if (above := sizes > floor).any() else floor
