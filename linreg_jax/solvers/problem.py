"""J as the host's solvers see it: its value, its gradient, and one test of how far θ is from done.

θ is that of the standardised columns, on whose slopes the penalty acts. θ₀ is the prediction at the
means of x, less `y_centre`.
"""

import abc
import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core import status
from linreg_jax.core.arrays import EPS, AnyArray, Rows
from linreg_jax.core.compress import rows_with_moments
from linreg_jax.core.losses import squared_error
from linreg_jax.core.penalty import Penalty, snapped
from linreg_jax.solvers.derivatives import derivatives
from linreg_jax.solvers.factor import Factor
from linreg_jax.solvers.preconditioner import Preconditioner, whitening


class Point(NamedTuple):
    """A θ, with what one pass tells of J there."""

    theta: np.ndarray
    cost: float
    gradient: np.ndarray
    """That of J without its l1 term."""
    curvature: float = 1.0
    """The loss's mean second derivative."""
    secant: float = 1.0
    slope_size: float = 0.0
    """The root mean square of the loss's slope."""
    is_checked: bool = False


@dataclasses.dataclass(frozen=True)
class Hessian:
    """A model of J's second derivative: `curvature` times a factor's covariance, plus l2."""

    factor: Factor
    curvature: float
    l2: AnyArray

    @functools.cached_property
    def whitening(self) -> Preconditioner:
        return whitening(self.factor, self.l2 / self.curvature)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return self.whitening.theta(self.whitening.gradient(gradient)) / self.curvature


class Measure(NamedTuple):
    """In the target's units, for each target."""

    distance: np.ndarray
    """√(∇Jᵀ·P·∇J): how far the predictions are from the optimum's, as the gradient tells."""
    tolerance: np.ndarray
    aim: np.ndarray
    """The distance at which nothing is left to gain."""

    @property
    def converged(self) -> bool:
        return bool((self.distance <= self.tolerance).all())

    @property
    def arrived(self) -> bool:
        return bool((self.distance <= self.aim).all())

    @property
    def worst(self) -> float:
        return float((self.distance / self.tolerance).max())


@dataclasses.dataclass(frozen=True)
class Problem(abc.ABC):
    """What any descent needs."""

    factor: Factor
    penalty: Penalty
    """The same for all targets."""
    intercept: bool
    eps: float
    """How coarsely J and its gradient are rounded."""

    @abc.abstractmethod
    def at(self, theta: np.ndarray) -> Point:
        """Give J and its gradient by `jax.grad`, on which steps are taken."""

    @abc.abstractmethod
    def judge(self, theta: np.ndarray) -> tuple[float, Measure]:
        """Give J, and how far θ is from the optimum."""

    @property
    @abc.abstractmethod
    def y_centre(self) -> np.ndarray: ...

    @property
    @abc.abstractmethod
    def y_spread(self) -> np.ndarray: ...

    def feasible(self, theta: np.ndarray) -> np.ndarray:
        bounds = self.penalty.bounds
        return theta if bounds is None else np.vstack([theta[0], snapped(theta[1:], bounds)])

    def relative(self, measure: Measure) -> float:
        """Give the worst target's distance in its own deviations."""
        return float((measure.distance / np.where(self.y_spread > 0, self.y_spread, 1)).max())


@dataclasses.dataclass(frozen=True)
class Curved(Problem):
    """A problem with a model of its Hessian, which gives the distance and Newton's step."""

    @abc.abstractmethod
    def checked_at(self, theta: np.ndarray) -> Point:
        """Do as `at` in closed form where there is one, so that the verdict is independent."""

    @abc.abstractmethod
    def tolerances(self, point: Point, hessian: Hessian) -> tuple[np.ndarray, np.ndarray]:
        """Give the distance that counts as converged, and that to aim for."""

    @abc.abstractmethod
    def hessian(self, point: Point, damping: float | None = None) -> Hessian:
        """Model the Hessian by the covariance or, given a damping, by each row's own curvature."""

    def judge(self, theta: np.ndarray) -> tuple[float, Measure]:
        point = self.checked_at(theta)
        return point.cost, self.measure(point, self.hessian(point))

    def measure(self, point: Point, hessian: Hessian) -> Measure:
        if self.penalty.is_smooth:
            squares = hessian.whitening.squared_length(point.gradient)
        else:  # the optimality conditions, since the covariance may have no inverse
            slopes = self.penalty.least_subgradient(point.theta[1:], point.gradient[1:])
            squares = point.gradient[0] ** 2 + (slopes**2).sum(axis=0)
        return Measure(np.sqrt(squares) / hessian.curvature, *self.tolerances(point, hessian))

    def rounding(self, theta: np.ndarray) -> np.ndarray:
        """Give the size of the terms in a prediction, which its rounding is a share of."""
        return abs(theta).sum(axis=0)

    def penalised(self, theta: np.ndarray, cost: float, gradient: np.ndarray) -> Point:
        """Add the penalties to the mean loss and its gradient."""
        gradient[0] *= self.intercept
        gradient[1:] += self.penalty.l2 * theta[1:]
        return Point(theta, float(cost + self.penalty.value(theta[1:])), gradient)


@dataclasses.dataclass(frozen=True)
class LeastSquares(Curved):
    """Squared error, which needs only the factor."""

    @property
    def y_centre(self) -> np.ndarray:
        return self.factor.y_mean

    @property
    def y_spread(self) -> np.ndarray:
        return self.factor.y_sd

    def at(self, theta: np.ndarray) -> Point:
        standard = self.factor.standardised
        predictions = np.concatenate([theta[:1], standard.root @ theta[1:]])
        targets = np.concatenate([0 * theta[:1], standard.target])
        found = derivatives(Partial(squared_error), predictions.ravel(), targets.ravel())
        return self._point(theta, found.loss.sum(), found.slope.reshape(targets.shape))

    def checked_at(self, theta: np.ndarray) -> Point:
        standard = self.factor.standardised
        errors = np.concatenate([theta[:1], standard.root @ theta[1:] - standard.target])
        return self._point(theta, (errors**2).sum() / 2, errors)._replace(is_checked=True)

    def _point(self, theta: np.ndarray, cost: float, slopes: np.ndarray) -> Point:
        gradient = np.concatenate([slopes[:1], self.factor.standardised.root.T @ slopes[1:]])
        cost += self.factor.residual_variance.sum() / 2
        return self.penalised(theta, cost, gradient)._replace(slope_size=(2 * cost) ** 0.5)

    def tolerances(self, point: Point, hessian: Hessian) -> tuple[np.ndarray, np.ndarray]:
        tolerance = status.tolerance(abs(self.y_centre) + self.rounding(point.theta), self.y_spread)
        explained = np.minimum(abs(point.theta[1:]).max(axis=0, initial=0), self.y_spread)
        return tolerance, 1e-12 * explained + EPS * self.y_spread

    def hessian(self, point: Point, damping: float | None = None) -> Hessian:
        return self._hessian

    @functools.cached_property
    def _hessian(self) -> Hessian:
        return Hessian(self.factor.standardised, 1.0, self.penalty.l2)

    def equivalent_rows(self, least: int = 0) -> Rows:
        """Give at least so many rows on which J is that of the standardised, centred data."""
        standard = self.factor.standardised
        root, target = standard.root, standard.target
        if (more := least - len(root)) > 0:
            root, target = (
                np.concatenate([a, np.zeros((more, a.shape[1]))]) for a in (root, target)
            )
        floor = standard.residual_variance
        return rows_with_moments(standard.x_mean, 0 * floor, root, target, floor)
