"""J on sparse rows, known only by products with them. No n × n matrix is ever formed."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import EPS, Rows
from linreg_jax.core.losses import squared_error
from linreg_jax.core.penalty import Penalty
from linreg_jax.core.sparse import origin_for
from linreg_jax.data.messages import NO_ROWS
from linreg_jax.solvers.derivatives import Derivatives, derivatives
from linreg_jax.solvers.problem import Point
from linreg_jax.solvers.target_sample import TargetSample
from linreg_jax.sources.slabs import Slabs

_SAMPLE_ROWS = 1 << 18


@dataclasses.dataclass(frozen=True)
class Standardised:
    """The columns that vary, centred and scaled within each product. The weights sum to 1."""

    rows: Slabs
    """Columns with a large mean are centred already, so predict them by `plane`."""
    count: int
    columns: np.ndarray
    mean: np.ndarray
    """Of every column, or 0 without an intercept."""
    offset: np.ndarray
    """The means that the held columns still have."""
    sd: np.ndarray
    intercept: bool

    @classmethod
    def of(cls, held: Slabs, intercept: bool, left_out: np.ndarray | None = None) -> "Standardised":
        sizes = held.sum(lambda s: np.array([len(s.x), s.weights_or_ones.sum()]))
        if sizes is None or not sizes[1]:
            raise ValueError(NO_ROWS)
        held = held.map(lambda slab: slab._replace(weights=slab.weights_or_ones / sizes[1]))

        def moments(slab: Rows) -> np.ndarray:
            return np.array([slab.weights @ slab.x, slab.weights @ slab.x.squared()])

        offset, squares = held.sum(moments)
        if (origin := intercept * origin_for(offset, squares)).any():
            held = held.map(lambda slab: slab._replace(x=slab.x - origin))
            offset, squares = held.sum(moments)
        offset *= intercept
        with np.errstate(invalid="ignore"):
            sd = np.sqrt(np.maximum(squares - offset**2, 0))
        varies = ~(sd <= 4 * EPS * abs(origin))
        varies[[] if left_out is None else left_out] = False
        columns = np.flatnonzero(varies)
        return cls(held, int(sizes[0]), columns, origin + offset, offset, sd[columns], intercept)

    def plane(self, theta: np.ndarray) -> Callable[[Any], np.ndarray]:
        """Give the function from a slab's x to its predictions."""
        slopes = np.zeros(len(self.offset))
        slopes[self.columns] = theta[1:] / self.sd
        height = theta[0] - self.offset @ slopes
        return lambda x: x @ slopes + height

    def correlations(self, of: Callable[..., np.ndarray], *more: list[Any]) -> np.ndarray:
        """Give Σ r·[1, x] in the standardised columns, for the r that a function gives each row."""

        def sums(slab: Rows, *others: Any) -> np.ndarray:
            return np.append((r := of(slab, *others)).sum(), r @ slab.x)

        found = self.rows.sum(sums, *more)
        centred = (found[1:] - found[0] * self.offset)[self.columns]
        return np.append(found[0] * self.intercept, centred / self.sd)

    def covariance_times(self, theta: np.ndarray, weights: list[Any] | None = None) -> np.ndarray:
        """Multiply θ by Σ w·[1, x]·[1, x]ᵀ, with the rows' own weights unless others are given."""
        plane, weights = self.plane(theta), weights or [slab.weights for slab in self.rows.slabs]
        return self.correlations(lambda slab, w: w * plane(slab.x), weights)

    def squares(self, weights: list[np.ndarray]) -> np.ndarray:
        """Give Σ w·[1, x]² in the standardised columns."""
        first = self.correlations(lambda _, w: w, weights)
        raw = self.rows.sum(lambda s, w: np.append(w.sum(), w @ s.x.squared()), weights)
        offset = self.offset[self.columns] / self.sd
        centred = raw[1:][self.columns] / self.sd**2 - offset * (2 * first[1:] + offset * raw[0])
        return np.append(raw[0], np.maximum(centred, 0))

    def keeping(self, kept: np.ndarray) -> "Standardised":
        """Copy out those of `columns` that a mask marks, to make products with them cheap."""
        chosen = np.zeros(len(self.offset), bool)
        chosen[self.columns[kept]] = True
        rows = self.rows.map(lambda slab: slab._replace(x=slab.x.columns(chosen)))
        mean, offset, sd = self.mean[chosen], self.offset[chosen], self.sd[kept]
        return Standardised(rows, self.count, np.arange(len(sd)), mean, offset, sd, self.intercept)

    def theta(self, standard: np.ndarray) -> np.ndarray:
        """Give θ in the data's units, for every column."""
        slopes = np.zeros((len(self.mean), standard.shape[1]))
        slopes[self.columns] = standard[1:] / self.sd[:, None]
        return np.vstack([standard[0] - self.mean @ slopes, slopes])


class Evaluation(NamedTuple):
    point: Point
    derivatives: list[Derivatives]


@dataclasses.dataclass(frozen=True)
class SparseProblem:
    """The problem of one target. θ is a vector, for the standardised columns."""

    x: Standardised
    y: list[np.ndarray]
    penalty: Penalty
    loss: Any = None
    """None is squared error."""

    def at(self, theta: np.ndarray) -> Evaluation:
        """Give J and its gradient, with the loss's derivatives from `jax.grad`."""
        rows, plane, loss = self.x.rows, self.x.plane(theta), self.loss or Partial(squared_error)
        found = rows.each(lambda slab, y: derivatives(loss, plane(slab.x), y), self.y)
        cost, _, curvature, secant, squared_slope = rows.sum(
            lambda slab, t: np.array([slab.weights @ term for term in (*t, t.slope**2)]), found
        )
        gradient = self.x.correlations(lambda slab, t: slab.weights * t.slope, found)
        gradient[1:] += self.penalty.l2 * theta[1:]
        cost += self.penalty.value(theta[1:])
        return Evaluation(
            Point(theta, cost, gradient, curvature, secant, squared_slope**0.5), found
        )

    @functools.cached_property
    def y_mean(self) -> float:
        """It is 0 without an intercept."""
        return self.x.intercept * self.x.rows.sum(lambda slab, y: slab.weights @ y, self.y)

    @functools.cached_property
    def y_sd(self) -> float:
        return self.mean_square(np.append(self.y_mean, 0 * self.x.sd)) ** 0.5

    def mean_square(self, theta: np.ndarray) -> float:
        plane = self.x.plane(theta)
        return self.x.rows.sum(lambda slab, y: slab.weights @ (y - plane(slab.x)) ** 2, self.y)

    def sample(self, theta: np.ndarray | None = None) -> TargetSample:
        """Give y, or its residuals under θ, in all rows or in enough of them for a quantile."""
        every = slice(None, None, self.x.count // _SAMPLE_ROWS + 1)
        plane = self.x.plane(np.zeros(len(self.x.sd) + 1) if theta is None else theta)

        def drawn(slab: Rows, y: np.ndarray) -> list[np.ndarray]:
            return [np.array([y - plane(slab.x), slab.weights])[:, every]]

        values, weights = np.hstack(self.x.rows.sum(drawn, self.y))
        return TargetSample(values[:, None][:, :0], values, weights if np.ptp(weights) else None)
