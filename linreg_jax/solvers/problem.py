"""A reduced problem, its exact optimum, and the coordinates in which descent can run on it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import AnyArray, product
from linreg_jax.core.scaling import Scaling, shift_and_scale
from linreg_jax.solvers.active_set import lasso
from linreg_jax.solvers.factor import Factor, solve_triangle


class Point(NamedTuple):
    """A θ in the design's units."""

    slopes: np.ndarray
    bias: np.ndarray
    """The mean prediction less the mean of y, which says what the intercept is."""


@dataclasses.dataclass(frozen=True)
class Coordinates:
    """Features x′ = transform(x − shift), with the factor and the penalties that go with them."""

    factor: Factor
    l2: np.ndarray
    l1: np.ndarray | None
    shift: np.ndarray
    transform: Callable[[AnyArray], AnyArray]
    to_slopes: Callable[[np.ndarray], np.ndarray]
    from_slopes: Callable[[np.ndarray], np.ndarray]

    def point(self, theta: np.ndarray) -> Point:
        bias = theta[0] + self.factor.x_mean @ theta[1:] - self.factor.y_mean
        return Point(self.to_slopes(theta[1:]), bias)

    def theta(self, point: Point) -> np.ndarray:
        slopes = self.from_slopes(point.slopes)
        intercept = point.bias + self.factor.y_mean - self.factor.x_mean @ slopes
        return np.concatenate([intercept[None], slopes])

    def curvatures(self, intercept: bool) -> tuple[float, float]:
        """Give the least and greatest eigenvalue of the Hessian of J."""
        design, penalty = self.factor.root, self.l2
        if intercept or not design.size:
            design = np.zeros(np.add(design.shape, 1))
            design[0, 0], design[0, 1:], design[1:, 1:] = 1, self.factor.x_mean, self.factor.root
            penalty = np.append(0, penalty)
        if len(design) < design.shape[1]:
            return self.l2.min(), np.linalg.eigvalsh(design @ design.T)[-1] + self.l2.max()
        eigenvalues = np.linalg.eigvalsh(design.T @ design + np.diag(penalty))
        return eigenvalues[0], eigenvalues[-1]


@dataclasses.dataclass(frozen=True)
class Problem:
    """J, with its penalties on the coefficients of the standardised columns."""

    factor: Factor
    l1: float = 0.0
    l2: float = 0.0
    intercept: bool = True
    spans: np.ndarray | None = None
    """max − min of the factor's columns, if a scaling needs it."""

    @property
    def is_wide(self) -> bool:
        return self.factor.is_wide

    def cost(self, point: Point) -> float:
        standard = self.factor.sd[:, None] * point.slopes
        squares = self.factor.mean_square(point.slopes).sum() + point.bias @ point.bias
        return (squares + self.l2 * (standard**2).sum()) / 2 + self.l1 * abs(standard).sum()

    @functools.cached_property
    def optimum(self) -> Point:
        if self.l1:
            return self.lasso_from(
                np.zeros((len(self.factor.columns), len(self.factor.residual_variance)))
            )
        if self.is_wide:
            rotated = self._rotated()
            slopes = rotated.to_slopes(rotated.factor.root @ rotated.factor.target)
        else:
            slopes = solve_triangle(self._ridge.root, self._ridge.target)
        return Point(slopes, np.zeros_like(self.factor.residual_variance))

    def lasso_from(self, slopes: np.ndarray) -> Point:
        factor, sd = self.factor, self.factor.sd[:, None]
        root, pairs = factor.standardised, zip(factor.target.T, (sd * slopes).T, strict=True)
        found = [lasso(root, target, self.l1, self.l2, start) for target, start in pairs]
        return Point(np.array(found).T / sd, np.zeros_like(factor.residual_variance))

    def distance(self, point: Point) -> np.ndarray:
        """Give the root mean square gap to the optimum's predictions, the ridge's rows included."""
        gap = point.slopes - self.optimum.slopes
        ridge = self.l2 * ((self.factor.sd[:, None] * gap) ** 2).sum(axis=0)
        return np.sqrt(((self.factor.root @ gap) ** 2).sum(axis=0) + ridge + point.bias**2)

    @functools.cached_property
    def _ridge(self) -> Factor:
        return self.factor.ridge(self.l2)

    def coordinates(self, scaling: Scaling, centre_y: bool, real_rows: bool = False) -> Coordinates:
        """Scale the features. On `real_rows` the ridge cannot be folded into the factor."""
        if scaling != "whiten":
            found = self._scaled(scaling)
        elif self.is_wide or (real_rows and self.l2 and len(self.factor.columns)):
            found = self._rotated()
        else:
            found = self._whitened()
        if not centre_y:
            return found
        centred = dataclasses.replace(found.factor, y_mean=np.zeros_like(self.factor.y_mean))
        return dataclasses.replace(found, factor=centred)

    def _scaled(self, scaling: Scaling) -> Coordinates:
        factor, sd = self.factor, self.factor.sd
        spans = sd if self.spans is None else np.where(self.spans > 0, self.spans, sd)
        shift, scale = shift_and_scale(scaling, factor.x_mean, sd, spans)
        return Coordinates(
            dataclasses.replace(
                factor, x_mean=(factor.x_mean - shift) / scale, root=factor.root / scale
            ),
            self.l2 * (sd / scale) ** 2,
            self.l1 * sd / scale if self.l1 else None,
            shift,
            transform=lambda x: x / scale[None],
            to_slopes=lambda theta: theta / scale[:, None],
            from_slopes=lambda slopes: slopes * scale[:, None],
        )

    def _whitened(self) -> Coordinates:
        ridge, n = self._ridge, len(self.factor.columns)
        return Coordinates(
            dataclasses.replace(ridge, x_mean=np.zeros(n), root=np.eye(n)),
            np.zeros(n),
            None,
            ridge.x_mean,
            transform=lambda x: product(x, ridge.inverse),
            to_slopes=lambda theta: solve_triangle(ridge.root, theta),
            from_slopes=lambda slopes: ridge.root @ slopes,
        )

    def _rotated(self) -> Coordinates:
        """Whiten along the principal axes, which keeps the ridge diagonal and costs only m²·n."""
        factor, sd = self.factor, self.factor.sd[:, None]
        u, singular = factor.principal_axes(self.l2)
        scale, standardised = np.sqrt(singular**2 + self.l2), factor.standardised
        target = u.T @ factor.target
        rest = factor.residual_variance + ((factor.target - u @ target) ** 2).sum(axis=0)

        def to_slopes(theta: np.ndarray) -> np.ndarray:  # V is Sᵀ·U / s, and is never formed
            return standardised.T @ (u @ (theta / (singular * scale)[:, None])) / sd

        return Coordinates(
            dataclasses.replace(
                factor,
                x_mean=0 * scale,
                root=np.diag(singular / scale),
                target=target,
                residual_variance=rest,
            ),
            self.l2 / scale**2,
            None,
            factor.x_mean,
            transform=lambda x: product(x, to_slopes(np.eye(len(scale)))),
            to_slopes=to_slopes,
            from_slopes=lambda slopes: (scale / singular)[:, None] * (u.T @ (factor.root @ slopes)),
        )
