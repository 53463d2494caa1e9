"""J under any loss, by passes over the rows. No row is kept, copied or centred for it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core import passes, status
from linreg_jax.core.arrays import EPS, AnyArray, Rows, namespace, product
from linreg_jax.core.losses import Huber
from linreg_jax.core.passes import Pass, Sums
from linreg_jax.solvers.derivatives import (
    Derivatives,
    compile_for_all_rows,
    derivatives,
    huber_derivatives,
)
from linreg_jax.solvers.factor import Whitener, cholesky
from linreg_jax.solvers.problem import Curved, Hessian, Measure, Point, Problem
from linreg_jax.solvers.sandwich import Fitted, Products
from linreg_jax.solvers.target_sample import TargetSample

_VALUES_IN_A_CALL = 1 << 21
_MAX_OFFSET = 1000
"""Columns whose mean is over so many deviations are centred a block at a time, to keep digits."""


class Plane(NamedTuple):
    """θ for the design's own columns, less a shift if they need one."""

    theta: AnyArray
    shift: AnyArray | None

    def shifted(self, x: AnyArray) -> AnyArray:
        return x if self.shift is None else x - self.shift[None]

    def at(self, x: AnyArray) -> AnyArray:
        predictions = product(self.shifted(x), self.theta[1:])
        predictions += self.theta[0]
        return predictions


@dataclasses.dataclass(frozen=True)
class RowProblem(Curved):
    """The problem of one target."""

    fold: Callable[[Pass], Sums]
    design: Pass
    """Turns a block into the design's columns and this target."""
    rows: int
    weight: float
    sample: TargetSample
    loss: Any

    @property
    def is_small(self) -> bool:
        return len(self.sample.x) == self.rows

    def with_loss(self, loss: Any) -> "RowProblem":
        return dataclasses.replace(self, loss=loss)

    def on_sample(self, sample: TargetSample | None = None) -> "RowProblem":
        """Give the problem of the sample alone, in the coordinates of all the data."""
        sample = sample or self.sample
        return dataclasses.replace(
            self,
            eps=EPS,
            fold=functools.partial(passes.host_sums, sample.rows),
            design=Pass(columns=self.design.columns),
            rows=len(sample.x),
            weight=len(sample.x) if sample.weights is None else sample.weights.sum(),
            sample=sample,
        )

    def sum(self, reduce: Callable[[Rows], Sums], blocks: int = 1, sparse: bool = False) -> Sums:
        return self.fold(self.design.into(reduce, blocks, sparse))

    @property
    def y_centre(self) -> np.ndarray:
        return np.zeros(1)  # a loss may care where y is

    @property
    def y_spread(self) -> np.ndarray:
        return np.array([self.sample.spread])

    def flat(self, prediction: float) -> np.ndarray:
        """Give the θ with the least slopes that predicts this, if it has an intercept."""
        return self.feasible(np.eye(len(self.factor.columns) + 1, 1) * prediction * self.intercept)

    def plane(self, theta: np.ndarray) -> Plane:
        factor = self.factor
        full = factor.theta(theta[0], theta[1:] / factor.sd[:, None], self.design.columns)
        shift = None
        if (abs(factor.x_mean) > _MAX_OFFSET * factor.sd).any():
            full[0], shift = theta[0], np.zeros(self.design.columns)
            shift[factor.columns] = factor.x_mean
        return Plane(full[:, 0] if full.shape[1] == 1 else full, shift)

    def residuals(self, theta: np.ndarray) -> np.ndarray:
        """Give the sample's targets less their predictions."""
        return self.sample.y - self.plane(theta).at(self.sample.x)

    def rounding(self, theta: np.ndarray) -> np.ndarray:
        offsets = np.minimum(abs(self.factor.x_mean) / self.factor.sd, _MAX_OFFSET)
        return abs(theta[0]) + (1 + offsets) @ abs(theta[1:])

    def at(self, theta: np.ndarray) -> Point:
        compile_for_all_rows(self.loss)
        return self._at(theta, Partial(derivatives, self.loss))

    def checked_at(self, theta: np.ndarray) -> Point:
        is_known = isinstance(self.loss, Huber)
        point = (
            self._at(theta, Partial(huber_derivatives, self.loss)) if is_known else self.at(theta)
        )
        return point._replace(is_checked=True)

    def _at(self, theta: np.ndarray, differentiate: Partial) -> Point:
        factor, plane, width = self.factor, self.plane(theta), self.design.columns + 1
        blocks = _VALUES_IN_A_CALL // (width * passes.block_rows(width)) or 1
        with np.errstate(all="ignore"):
            sums = self.sum(Partial(_loss_sums, differentiate, plane), blocks, sparse=True)
            means = sums / self.weight
            cost, slope, curvature, secant, squared_slope = means[:5]
            centred = means[5:][factor.columns] - (plane.shift is None) * factor.x_mean * slope
            point = self.penalised(theta, cost, np.append(slope, centred / factor.sd)[:, None])
        return point._replace(curvature=curvature, secant=secant, slope_size=squared_slope**0.5)

    def tolerances(self, point: Point, hessian: Hessian) -> tuple[np.ndarray, np.ndarray]:
        """The noise that the loss sees sets the scale. Under squared error it is the residuals'."""
        dtype = np.float64 if self.eps == EPS else np.float32
        noise = np.array(point.slope_size / hessian.curvature, dtype)
        tolerance = status.tolerance(self.rounding(point.theta), noise)
        if point.cost and not (point.secant or point.slope_size):
            tolerance *= np.nan  # a plateau, as far from the data under a bounded loss
        return tolerance, tolerance * (1e-4 if self.is_small else 0.5)

    def hessian(self, point: Point, damping: float | None = None) -> Hessian:
        if damping is not None:
            whitener = self.whitener(point.theta)
            sums = self.products(whitener, Partial(_curvatures, self.loss, damping))["curvature"]
            if 0 < sums[0, 0] < np.inf:
                return self._hessian_from(sums, whitener.root / self.factor.sd)
        # Far from the optimum nearly every row is an outlier, with no curvature of its own.
        curvature = point.curvature if point.curvature > point.secant / 20 else point.secant
        return Hessian(
            self.factor.standardised, curvature if 0 < curvature < np.inf else 1, self.penalty.l2
        )

    def _hessian_from(self, sums: np.ndarray, root: np.ndarray) -> Hessian:
        """Factor the rows as weighted by their curvature, from such sums of whitened ones."""
        curvature, means = sums[0, 0], sums[1:] / sums[0, 0]
        mean = means[:, 0] * self.intercept
        bend = cholesky(means[:, 1:] - np.outer(mean, mean) + 1e-12 * np.eye(len(mean)))
        factor = dataclasses.replace(self.factor.standardised, x_mean=mean @ root, root=bend @ root)
        return Hessian(factor, curvature, self.penalty.l2)

    def whitener(self, theta: np.ndarray) -> Whitener:
        """Give the map to whitened features, with θ as its fit."""
        whitener = self.factor.whitener()
        target = whitener.root @ (theta[1:] / self.factor.sd[:, None])
        return dataclasses.replace(whitener, y_mean=theta[0], target=target)

    def products(self, whitener: Whitener, weigh: Partial) -> dict[str, Any]:
        return self.sum(Products(whitener, 0, self.intercept, self.weight, weigh))


@dataclasses.dataclass(frozen=True)
class Targets(Problem):
    """The problems of several targets as one, for a descent that steps on all of them at once."""

    each: list[RowProblem]

    @classmethod
    def of(cls, each: list[RowProblem]) -> "Targets":
        return cls(each[0].factor, each[0].penalty, each[0].intercept, each[0].eps, each)

    @property
    def y_centre(self) -> np.ndarray:
        return np.zeros(len(self.each))

    @property
    def y_spread(self) -> np.ndarray:
        return np.array([one.sample.spread for one in self.each])

    def at(self, theta: np.ndarray) -> Point:
        points = [one.at(theta[:, [t]]) for t, one in enumerate(self.each)]
        return Point(theta, sum(p.cost for p in points), np.hstack([p.gradient for p in points]))

    def judge(self, theta: np.ndarray) -> tuple[float, Measure]:
        costs, measures = zip(
            *(one.judge(theta[:, [t]]) for t, one in enumerate(self.each)), strict=True
        )
        return sum(costs), Measure(*np.hstack(measures))


def _loss_sums(differentiate: Callable[..., Derivatives], plane: Plane, block: Rows) -> AnyArray:
    """Sum the four `Derivatives`, the squared slope, and slope × x."""
    xp, x, y = namespace(block.x), plane.shifted(block.x), block.y[:, 0]
    found = differentiate(plane.theta[0] + product(x, plane.theta[1:]), y)
    weights = block.weights_or_ones
    slopes = found.slope if block.weights is None else weights * found.slope
    sums = [*(product(weights, term) for term in found), product(slopes, found.slope)]
    return xp.concatenate([xp.array(sums), product(slopes, x)])


def _curvatures(loss: Any, damping: float, rows: Fitted) -> dict[str, AnyArray]:
    _, _, curvature, secant = derivatives(loss, rows.prediction, rows.y)
    return {"curvature": rows.share * (curvature + damping * (secant - curvature))}
