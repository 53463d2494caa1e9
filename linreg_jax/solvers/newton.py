"""Descent with P the inverse of a model of the Hessian, where α = 1 is the natural step.

Under squared error the model is exact, and one step is Newton's. Under another loss L-BFGS learns
what the model lacks. Under l1 or bounds an active set minimises the model and the penalty together.
"""

import collections
import logging
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from linreg_jax.core.status import Status
from linreg_jax.solvers import active_set
from linreg_jax.solvers.problem import Curved, Hessian, Measure, Point
from linreg_jax.solvers.solution import History, Solution

MAX_STEPS = 1000

_MEMORY = 20
_MAX_TRIALS = 40
_log = logging.getLogger("linreg_jax")


class Path(NamedTuple):
    """Where descent ended, and J before each of its steps."""

    point: Point
    hessian: Hessian
    costs: list[float]


def descend(
    problem: Curved,
    point: Point,
    limit: int = MAX_STEPS,
    epsilon: float | None = None,
    near_enough: float = 0.0,
) -> Path:
    """Take steps until the gradient says that nothing is left to gain, or that θ is near enough."""
    hessian, damping, costs = problem.hessian(point), 1.0, list[float]()
    pairs: collections.deque[tuple[np.ndarray, np.ndarray]] = collections.deque(maxlen=_MEMORY)
    distances: list[float] = []  # in tolerances, since this Hessian was made
    patience, failures = 3 + len(point.theta) // 16, 0
    while len(costs) < limit and failures < 3:
        measure = problem.measure(point, hessian)
        distances.append(measure.worst)
        stalled = measure.converged and (
            failures or (len(distances) > 1 and distances[-1] > distances[-2] / 2)
        )
        if measure.arrived or stalled or measure.distance.max() < near_enough:
            break
        if failures or (
            len(distances) > patience and not distances[-1] < distances[-1 - patience] / 30
        ):
            # The rows bend J unevenly, so it is worth a dearer pass to learn how.
            hessian, damping = problem.hessian(point, damping), max(damping / 10, 1e-8)
            distances, pairs = (
                [problem.measure(point, hessian).worst],
                collections.deque(maxlen=_MEMORY),
            )
        # If this step is likely to be the last, the pass that tries it can give the verdict too.
        is_last = (
            len(distances) > 1
            and (measure.distance * distances[-1] / distances[-2] < measure.aim).all()
        )
        direction = _direction(problem, point, hessian, pairs)
        after, alpha = _line_search(
            problem, point, direction, problem.checked_at if is_last else problem.at
        )
        damping = min(100 * damping, 1.0) if alpha < 0.1 and not pairs else damping
        step, change = after.theta - point.theta, after.gradient - point.gradient
        # At a corner of the loss, steps shrink to nothing while the gradient stays.
        is_stuck = alpha < 1e-3 and abs(step).max() < measure.tolerance.min()
        failures = failures + 1 if after is point or is_stuck else 0
        if after is point:
            continue
        if np.vdot(step, change) > 0:
            pairs.append((step, change))
        costs.append(point.cost)
        point = after
        _log.debug("Descending: step %s", f"{len(costs):,}")
        if epsilon is not None and 0 < costs[-1] - point.cost < epsilon:
            break
    return Path(point, hessian, costs)


def verdict(problem: Curved, path: Path, method: str) -> tuple[Solution, Point, Measure]:
    """Test where a path ended, by a gradient that its steps did not use if there is one."""
    point = path.point if path.point.is_checked else problem.checked_at(path.point.theta)
    measure = problem.measure(point, path.hessian)
    history = History(
        costs=np.append(path.costs, point.cost),
        alpha=1.0,
        status=Status.CONVERGED if measure.converged else Status.UNFINISHED,
        distance=problem.relative(measure),
        method=method,
        whitened_at=0 if problem.penalty.is_smooth else None,
    )
    return Solution(point.theta, history), point, measure


def _direction(
    problem: Curved, point: Point, hessian: Hessian, pairs: Sequence[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    if not problem.penalty.is_smooth:
        return _proximal_direction(problem, point, hessian)
    direction, shares = -point.gradient, []
    for step, change in reversed(pairs):
        shares.append(np.vdot(step, direction) / np.vdot(step, change))
        direction = direction - shares[-1] * change
    direction = hessian.solve(direction)
    if pairs:
        step, change = pairs[-1]
        direction *= np.vdot(step, change) / (hessian.whitening.gradient(change) ** 2).sum()
        direction *= hessian.curvature
    for (step, change), share in zip(pairs, reversed(shares), strict=True):
        direction += (share - np.vdot(change, direction) / np.vdot(step, change)) * step
    return direction


def _proximal_direction(problem: Curved, point: Point, hessian: Hessian) -> np.ndarray:
    root, offset, curvature = hessian.factor.root, hessian.factor.x_mean, hessian.curvature
    penalty, gradient = problem.penalty.scaled(1.0, 1 / curvature), point.gradient / curvature
    slopes = point.theta[1:]
    tilts = gradient[1:] - offset[:, None] * gradient[:1] - penalty.l2 * slopes
    goals = [
        active_set.minimum(root, root @ start, penalty, start, tilt)
        for start, tilt in zip(slopes.T, tilts.T, strict=True)
    ]
    change = np.array(goals).T - slopes
    return np.concatenate([-gradient[:1] - offset @ change, change])


def _line_search(
    problem: Curved, start: Point, direction: np.ndarray, at: Callable[[np.ndarray], Point]
) -> tuple[Point, float]:
    """Find an α at which J's slope along the direction has flattened, or else stay at the start.

    The slope leads, because J itself is blind to small gains: a fill value makes it 1e35.
    """

    def slope(point: Point, side: int) -> float:
        tilt = problem.penalty.face(point.theta[1:], side * direction[1:])[2]
        return float(np.vdot(point.gradient, direction) + np.vdot(tilt, direction[1:]))

    first = slope(start, 1)
    rounding = abs(start.cost) + start.slope_size * problem.rounding(start.theta).sum()
    blur = max(1e-12, 16 * problem.eps) * rounding
    best, low, high, alpha = start, (0.0, first), (math.inf, math.nan), 1.0
    for _ in range(_MAX_TRIALS if first < 0 else 0):
        point = at(problem.feasible(start.theta + alpha * direction))
        now, rose = slope(point, -1), not point.cost <= start.cost + blur
        if not rose and (abs(now) <= -0.9 * first or (now < 0 and not problem.penalty.is_smooth)):
            return point, alpha
        if rose or now > 0:
            high = alpha, now
        else:
            best, low = point, (alpha, now)
        if high[0] == math.inf:
            alpha *= 10
        else:
            share = low[1] / (low[1] - high[1]) if 0 < high[1] < math.inf else 0
            alpha = low[0] + min(max(share, 0.1), 0.9) * (high[0] - low[0])
    return best, low[0]
