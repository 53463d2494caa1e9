"""J under any loss, by passes over the rows. No row is kept, copied or centred for it."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from linreg_jax.core import passes, status
from linreg_jax.core.arrays import EPS, AnyArray, Rows, namespace, product
from linreg_jax.core.losses import MEDIAN_OF_NORMAL_SIZE, Huber, Loss, weighted_quantile
from linreg_jax.core.passes import Pass, Sums
from linreg_jax.solvers.derivatives import Terms, compile_for_all_rows, terms
from linreg_jax.solvers.factor import Whitener, cholesky
from linreg_jax.solvers.problem import Hessian, Point, Problem
from linreg_jax.solvers.sandwich import Fitted, Products

_VALUES_IN_A_CALL = 1 << 21
_MAX_OFFSET = 1000
"""Columns whose mean is over so many deviations are centred a block at a time, to keep digits."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Plane:
    """θ for the design's own columns, with the targets that it predicts."""

    theta: AnyArray
    shift: AnyArray | None
    targets: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def __call__(self, block: Rows) -> tuple[AnyArray, list[tuple[AnyArray, AnyArray]]]:
        """Give the block's x less the shift, and for each target its predictions and values."""
        x = block.x if self.shift is None else block.x - self.shift[None]
        pairs = enumerate(self.targets)
        return x, [
            (self.theta[0, i] + product(x, self.theta[1:, i]), block.y[:, t]) for i, t in pairs
        ]


@dataclasses.dataclass(frozen=True)
class RowProblem(Problem):
    fold: Callable[[Pass], Sums]
    design: Pass
    """Turns a block's features into the design's columns."""
    rows: int
    weight: float
    sample: Rows
    """Rows drawn at random, or all of them if they are few."""
    losses: tuple[Loss, ...]
    targets: tuple[int, ...]
    """The columns of y that θ is for, each with its own loss."""

    @property
    def is_small(self) -> bool:
        return len(self.sample.x) == self.rows

    def with_losses(self, *losses: Loss) -> "RowProblem":
        other = dataclasses.replace(self, losses=losses)
        vars(other).update(vars(self), losses=losses)  # with all that is known of the sample
        return other

    def of_target(self, place: int) -> "RowProblem":
        return dataclasses.replace(
            self, losses=(self.losses[place],), targets=(self.targets[place],)
        )

    def on_rows(self, rows: Rows) -> "RowProblem":
        """Give the same problem on rows in memory, in the coordinates of all the data."""
        fold, weight = functools.partial(passes.host_sums, rows), rows.weights.sum()  # type: ignore[union-attr]
        return dataclasses.replace(
            self, fold=fold, rows=len(rows.x), weight=weight, eps=EPS, sample=rows
        )

    @property
    def y_centre(self) -> np.ndarray:
        return np.zeros(len(self.targets))  # a loss may care where y is

    @functools.cached_property
    def y_median(self) -> np.ndarray:
        return np.array([self.quantile(self.sample.y[:, t], 0.5) for t in self.targets])

    @functools.cached_property
    def y_spread(self) -> np.ndarray:
        """A deviation that outliers do not widen, and that ties at the median do not make 0."""
        sizes = abs(self.sample.y[:, self.targets] - self.y_median).T
        return np.array([self.typical(size) for size in sizes]) / MEDIAN_OF_NORMAL_SIZE

    @functools.cached_property
    def is_weighted(self) -> bool:
        weights: Any = self.sample.weights
        return bool(np.ptp(weights)) or not math.isclose(
            self.weight, self.rows * weights[0], rel_tol=1e-12
        )

    def quantile(self, values: np.ndarray, share: float, among: Any = slice(None)) -> float:
        """Give a quantile of values, one for each row of the sample."""
        if self.is_weighted:
            return float(weighted_quantile(values[among], self.sample.weights[among], share))  # type: ignore[index]
        return float(np.quantile(values[among], share, method="averaged_inverted_cdf"))

    def typical(self, sizes: np.ndarray, floor: float = 0.0, share: float = 0.5) -> float:
        """Give a quantile of those sizes that are above a floor, or else the floor."""
        return self.quantile(sizes, share, above) if (above := sizes > floor).any() else floor

    def plane(self, theta: np.ndarray) -> Plane:
        factor = self.factor
        full = factor.theta(theta[0], theta[1:] / factor.sd[:, None], self.design.columns)
        if (abs(factor.x_mean) <= _MAX_OFFSET * factor.sd).all():
            return Plane(full, None, self.targets)
        full[0], shift = theta[0], np.zeros(self.design.columns)
        shift[factor.columns] = factor.x_mean
        return Plane(full, shift, self.targets)

    def residuals(self, theta: np.ndarray) -> np.ndarray:
        """Give the sample's targets less their predictions, for a problem of one target."""
        _, [(predictions, y)] = self.design.into(self.plane(theta))(self.sample)
        return y - predictions

    def rounding(self, theta: np.ndarray) -> np.ndarray:
        offsets = np.minimum(abs(self.factor.x_mean) / self.factor.sd, _MAX_OFFSET)
        return abs(theta[0]) + (1 + offsets) @ abs(theta[1:])

    def at(self, theta: np.ndarray) -> Point:
        for loss in self.losses:
            compile_for_all_rows(loss)
        return self._at(theta, Partial(terms))

    def checked_at(self, theta: np.ndarray) -> Point:
        if not isinstance(self.losses[0], Huber):
            return self.at(theta)._replace(is_checked=True)
        return self._at(theta, Partial(_huber_terms))._replace(is_checked=True)

    def _at(self, theta: np.ndarray, differentiate: Partial) -> Point:
        factor, plane = self.factor, self.plane(theta)
        blocks = max(
            1,
            _VALUES_IN_A_CALL
            // (self.design.columns + 1)
            // passes.block_rows(self.design.columns + 1),
        )
        job = self.design.into(Partial(_loss_sums, differentiate, self.losses, plane), blocks)
        with np.errstate(all="ignore"):
            means = self.fold(job) / self.weight
            found, products = Terms(*means[:4]), means[5:][factor.columns]
            slope = found.slope
            if plane.shift is None:
                products = products - factor.x_mean[:, None] * slope
            gradient = np.vstack([slope, products / factor.sd[:, None]])
            return self.penalised(theta, found.loss.sum(), gradient)._replace(
                curvature=found.curvature.min(),
                secant=found.secant.min(),
                slope_size=means[4].min() ** 0.5,
            )

    def tolerances(self, point: Point, hessian: Hessian) -> tuple[np.ndarray, np.ndarray]:
        """The noise that the loss sees sets the scale. Under squared error it is the residuals'."""
        noise = np.array(
            point.slope_size / hessian.curvature, np.float64 if self.eps == EPS else np.float32
        )
        tolerance = status.tolerance(self.rounding(point.theta), noise)
        if not point.secant and point.cost:  # a plateau, as far from the data under a bounded loss
            tolerance = np.full_like(tolerance, np.nan)
        return tolerance, tolerance * (1e-4 if self.is_small else 0.5)

    def hessian(self, point: Point, damping: float | None = None) -> Hessian:
        standard = self.factor.standardised
        if damping is not None:
            whitener = self.whitener(point.theta)
            weigh = Partial(_curvatures, self.losses[0], damping)
            sums = self.products(whitener, weigh)["curvature"]
            if 0 < (curvature := sums[0, 0]) < np.inf:
                mean, root = (
                    sums[0, 1:] / curvature * self.intercept,
                    whitener.root / self.factor.sd,
                )
                covariance = (
                    sums[1:, 1:] / curvature - np.outer(mean, mean) + 1e-12 * np.eye(len(mean))
                )
                bent = dataclasses.replace(
                    standard, x_mean=mean @ root, root=cholesky(covariance) @ root
                )
                return Hessian(bent, curvature, self.l2)
        # Far from the optimum nearly every row is an outlier, with no curvature of its own.
        curvature = point.curvature if point.curvature > point.secant / 20 else point.secant
        return Hessian(standard, curvature if 0 < curvature < np.inf else 1.0, self.l2)

    def whitener(self, theta: np.ndarray) -> Whitener:
        """Give the map to whitened features, with θ as its fit of every target."""
        whitener, columns = self.factor.whitener(), np.ones(self.sample.y.shape[1])
        target = whitener.root @ (theta[1:] / self.factor.sd[:, None])
        return dataclasses.replace(whitener, y_mean=theta[0] * columns, target=target * columns)

    def products(self, whitener: Whitener, weigh: Partial) -> dict[str, Any]:
        job = Products(whitener, self.targets[0], self.intercept, self.weight, weigh)
        return self.fold(self.design.into(job))


def _loss_sums(
    differentiate: Callable[..., Terms], losses: tuple[Loss, ...], plane: Plane, block: Rows
) -> AnyArray:
    """Sum the four terms, the squared slope and slope × x, in a column for each target."""
    xp, (x, pairs), columns = namespace(block.x), plane(block), []
    for loss, (predictions, y) in zip(losses, pairs, strict=True):
        found = differentiate(loss, predictions, y)
        weights = xp.ones_like(y) if block.weights is None else block.weights
        slopes = found.slope if block.weights is None else weights * found.slope
        sums = [*(product(weights, term) for term in found), product(slopes, found.slope)]
        columns.append(xp.concatenate([xp.array(sums), product(slopes, x)]))
    return xp.stack(columns, axis=1)


def _huber_terms(loss: Huber, predictions: AnyArray, y: AnyArray) -> Terms:
    slope = loss.slope(residuals := predictions - y)
    inside = (slope == residuals).astype(slope.dtype)
    return Terms(slope * (residuals - slope / 2), slope, inside, inside)


def _curvatures(loss: Loss, damping: float, rows: Fitted) -> dict[str, AnyArray]:
    _, _, curvature, secant = terms(loss, rows.prediction, rows.y)
    return {"curvature": rows.share * (curvature + damping * (secant - curvature))}
