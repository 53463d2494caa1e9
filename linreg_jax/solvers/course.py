"""Lay out a directed descent: its coordinates, its units, its start, and how to measure it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from linreg_jax.core import status
from linreg_jax.core.arrays import Rows
from linreg_jax.core.loop import Method, Objective, comparable
from linreg_jax.solvers.options import Descent
from linreg_jax.solvers.problem import Coordinates, Point, Problem


class Measure(NamedTuple):
    """J and the distance from the optimum's predictions, in the data's units."""

    cost: float
    distance: np.ndarray


@dataclasses.dataclass(frozen=True)
class Course:
    problem: Problem
    coordinates: Coordinates
    objective: Objective
    method: Method
    start: np.ndarray
    unit: float
    """The loop's θ counts in this unit of y, and its J in the square of that."""
    curvature: float | None
    """The greatest of squared error, where descent is plain."""
    y_spread: np.ndarray
    bowl: status.Bowl | None
    """For another loss, whose optimum the factor does not know."""

    @property
    def tolerance(self) -> np.ndarray:
        if self.bowl is not None:
            return np.asarray(self.bowl.tolerance)
        return status.tolerance(self.problem.factor.y_mean, self.problem.factor.y_sd)

    def point(self, theta: np.ndarray) -> Point:
        return self.coordinates.point(theta * self.unit)

    def measure(self, theta: np.ndarray) -> Measure:
        if self.bowl is not None:
            cost, distance = _measure(self.objective, self.bowl, theta)
            return Measure(float(cost) * self.unit**2, np.asarray(distance) * self.unit)
        with np.errstate(all="ignore"):
            point = self.point(theta)
            return Measure(self.problem.cost(point), self.problem.distance(point))


def unit_of_steps(plain: bool, y_sd: np.ndarray) -> float:
    """Adam's steps have the size α, so θ must count in deviations of y. Plain steps need none."""
    return 1.0 if plain or not y_sd.any() else float(y_sd.max())


def lay_out(problem: Problem, solver: Descent, real_rows: Callable[[], Rows]) -> Course:
    method, only_loss = solver.method(problem.l1), solver.only_loss(problem.l1)
    # Centring y would change the textbook's numbers, and another loss may care where y is.
    textbook = method.plain and solver.alpha is not None
    centre_y = not textbook and solver.loss is None
    at = problem.coordinates("whiten" if only_loss else solver.scaling, centre_y, solver.needs_rows)

    rows = few = at.factor.rows()
    if solver.needs_rows:
        x, y, weights = real_rows()
        y = y - (problem.factor.y_mean - at.factor.y_mean)[None]
        weights = None if weights is None else weights / weights.mean()
        rows = Rows(at.transform(x - at.shift[None]), y, weights)

    objective = jax.device_put(
        Objective(rows, at.l2, None, None, comparable(solver.loss), problem.intercept)
    )
    bowl = None if solver.loss is None else _measure_bowl(few, objective)
    y_spread = problem.factor.y_sd if bowl is None else np.asarray(bowl.y_spread)
    unit = unit_of_steps(method.plain, y_spread)
    l1 = None if at.l1 is None else at.l1 / unit
    epsilon = None if method.epsilon is None else method.epsilon / unit**2

    start = np.zeros((rows.x.shape[1] + 1, rows.y.shape[1]))
    if only_loss:
        start = at.theta(problem.optimum)
    elif bowl is not None and not textbook:
        start[0] = np.asarray(bowl.y_centre) * problem.intercept
    return Course(
        problem=problem,
        coordinates=at,
        objective=dataclasses.replace(objective, l1=l1, unit=np.float64(unit)),
        method=dataclasses.replace(method, epsilon=epsilon),
        start=start / unit,
        unit=unit,
        curvature=at.curvatures(problem.intercept)[1] if method.plain else None,
        y_spread=y_spread,
        bowl=bowl,
    )


_measure_bowl = jax.jit(status.measure_bowl)


@jax.jit
def _measure(objective: Objective, bowl: status.Bowl, theta: Any) -> tuple[jax.Array, jax.Array]:
    smooth, gradient = jax.value_and_grad(objective.smooth)(theta)
    distance = bowl.distance(objective, theta, gradient)
    scaled = jnp.where(distance == 0, 0, distance / status.stiffness(objective, theta))
    return smooth + objective.rough(theta), scaled
