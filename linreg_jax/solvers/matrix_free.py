"""Newton steps that are themselves found by conjugate gradients, for any loss and penalty.

Slopes that rest at 0 or at a bound stay out of a step, and one that meets such a corner stops.
"""

import dataclasses
import logging
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.arrays import EPS
from linreg_jax.core.losses import Huber, Quantile, delta_for
from linreg_jax.core.status import Status
from linreg_jax.data.messages import counted
from linreg_jax.solvers import conjugate, primal_dual
from linreg_jax.solvers.any_loss import as_pinball
from linreg_jax.solvers.huber import greatest_delta, needs_delta
from linreg_jax.solvers.problem import Point
from linreg_jax.solvers.solution import History, Solution
from linreg_jax.solvers.sparse_problem import Evaluation, SparseProblem, Standardised

MAX_STEPS = 1000
MAX_PRODUCTS = 20_000
TOLERANCE = 1e-8
"""For √(∇Jᵀ·P·∇J) with P the scaling, as a share of the loss's slope."""

_AIM = TOLERANCE / 100
_MAX_TURNS = 200
_FEW_ROWS = 1 << 15
_log = logging.getLogger("linreg_jax")


class Path(NamedTuple):
    theta: np.ndarray
    costs: list[float]
    """J before each step."""
    limit: int
    epsilon: float | None
    products: int = 0
    cost: float = np.nan
    distance: float = np.inf

    @property
    def is_spent(self) -> bool:
        return len(self.costs) >= self.limit or self.products >= MAX_PRODUCTS


def minimise(
    problem: SparseProblem,
    start: np.ndarray | None = None,
    limit: int | None = None,
    epsilon: float | None = None,
) -> tuple[Solution, Any]:
    """Give the solution, and the loss with the δ that was found."""
    if start is None:
        start = np.append(_height(problem), problem.penalty.clipped(0 * problem.x.sd))
    if (loss := problem.loss) and (solution := _as_quantile(problem, start, limit)):
        return solution, loss
    path = Path(start, [], MAX_STEPS if limit is None else limit, epsilon)
    if needs_delta(loss):
        path, loss = _find_delta(problem, path)
    path = _descend(dataclasses.replace(problem, loss=loss) if loss else problem, path, _AIM)
    status = Status.CONVERGED if path.distance <= TOLERANCE else Status.UNFINISHED
    method = f"Newton steps, by {counted(path.products, 'step')} of scaled conjugate gradients"
    history = History(np.append(path.costs, path.cost), 1.0, status, path.distance, method)
    return Solution(path.theta[:, None], history), loss


def _as_quantile(problem: SparseProblem, start: np.ndarray, limit: int | None) -> Solution | None:
    """Solve the problem if its loss is a multiple of a quantile's."""
    if not (pinball := as_pinball(problem.loss, problem.sample())):
        return None
    tau, scale = pinball
    penalty = problem.penalty.scaled(1.0, 1 / scale)
    scaled = dataclasses.replace(problem, penalty=penalty, loss=Quantile(tau))
    limit = primal_dual.MAX_STEPS if limit is None else limit
    theta, history, _ = primal_dual.minimise(scaled, start, limit)
    history = dataclasses.replace(history, costs=scale * history.costs)
    # The loss was tried on a few rows, and may treat the others differently.
    is_same = isinstance(problem.loss, Quantile) or np.isclose(
        problem.at(theta[:, 0]).point.cost, history.costs[-1], rtol=1e-9, atol=0
    )
    return Solution(theta, history) if is_same else None


def _height(problem: SparseProblem) -> float:
    """Start flat at the middle of y, or at 0 if that is better, as where y is exp(prediction)."""
    if problem.loss is None or not problem.x.intercept:
        return problem.y_mean
    median, zeros = problem.sample().median, 0 * problem.x.sd
    if isinstance(problem.loss, Huber | Quantile):
        return median
    costs = [problem.at(np.append(height, zeros)).point.cost for height in (0, median)]
    return median if costs[1] <= costs[0] else 0.0


def _descend(problem: SparseProblem, path: Path, aim: float) -> Path:
    """Go on until the optimality conditions hold to this share of the loss's slope."""
    here, columns = problem.at(path.theta), _Columns(problem.x)
    is_quadratic = problem.loss is None and problem.penalty.is_smooth
    damping, failures, before = 0.0 if is_quadratic else 1.0, 0, np.inf
    while True:
        point, gradient = here.point, here.point.gradient.copy()
        gradient[1:] = problem.penalty.least_subgradient(point.theta[1:], gradient[1:])
        distance = _distance(problem, point, gradient)
        path = path._replace(theta=point.theta, cost=point.cost, distance=distance)
        has_stalled = is_quadratic and before / 2 < distance <= TOLERANCE
        if not distance > aim or has_stalled or failures > 3 or path.is_spent:
            return path

        # Far from the optimum the model of J is poor, and is not worth solving well.
        forcing = max(0 if is_quadratic else min(0.1, distance**0.5), aim / 2 / distance)
        model = _Model(here, gradient, damping * min(distance, 1), forcing)
        step, count = _newton_step(problem, model, columns, MAX_PRODUCTS - path.products)
        here, alpha = _projected_search(problem, here, step, -gradient)
        failures, before = failures + 1 if alpha == 0 else 0, distance
        damping = damping / 3 if alpha == 1 else max(damping, 1e-3) * 4 / max(alpha, 0.1)
        path = path._replace(costs=[*path.costs, point.cost], products=path.products + count)
        _log.debug("Descending: step %s", f"{path.products:,}")
        if path.epsilon is not None and 0 < point.cost - here.point.cost < path.epsilon:
            path = path._replace(limit=0)


def _distance(problem: SparseProblem, point: Point, gradient: np.ndarray) -> float:
    if point.cost and not (point.secant or point.slope_size):
        return np.inf  # a plateau, as far from the data under a bounded loss
    scaled = gradient[1:] ** 2 / (1 + problem.penalty.l2 / (point.secant or 1))
    rounding = 16 * EPS * point.curvature * (abs(point.theta[0]) + np.linalg.norm(point.theta[1:]))
    slope = problem.y_sd if problem.loss is None else point.slope_size
    return float(max(np.sqrt(gradient[0] ** 2 + scaled.sum()) - rounding, 0) / (slope + 1e-300))


class _Model(NamedTuple):
    """J near θ as a quadratic, and how well to minimise it."""

    here: Evaluation
    gradient: np.ndarray
    """The least subgradient."""
    damping: float
    forcing: float
    """The share of the gradient that may be left."""


def _moving(problem: SparseProblem, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Mark the free slopes, and as many again of those that most want to leave their corner."""
    free = problem.penalty.is_free(theta[1:])
    excess = np.where(free, 0, abs(gradient[1:]))
    if excess @ excess < 0.1 * gradient @ gradient:
        return free
    room = min(max(int(free.sum()), 256), len(excess))
    return free | ((excess > 0) & (excess >= np.partition(excess, -room)[-room]))


class _Columns:
    """The columns that steps are taken in. They are copied out while they are a small part."""

    def __init__(self, x: Standardised) -> None:
        self._all, self._some, self._held = x, x, np.ones(len(x.sd), bool)

    def with_these(self, wanted: np.ndarray) -> tuple[Standardised, np.ndarray]:
        if wanted.sum() > len(wanted) / 4:
            return self._all, np.ones(len(wanted), bool)
        if self._some is self._all or (wanted & ~self._held).any():
            self._held = wanted if self._some is self._all else wanted | self._held
            self._some = self._all.keeping(self._held)
        return self._some, self._held


def _newton_step(
    problem: SparseProblem, model: _Model, columns: _Columns, limit: int
) -> tuple[np.ndarray, int]:
    """Give the step, and how many products it took."""
    (point, derivatives), gradient, damping, forcing = model
    x, held = columns.with_these(moving := _moving(problem, point.theta, gradient))
    held, moving = np.append(True, held), np.append(x.intercept, moving)
    ridge = np.append(0, problem.penalty.l2 + 0 * problem.x.sd)[held] + damping * (
        point.secant or 1
    )
    weights, share = None, min(damping, 1)
    if problem.loss is not None:
        weights = x.rows.each(
            lambda slab, t: slab.weights * (t.curvature + share * (t.secant - t.curvature)),
            derivatives,
        )
    scaling = moving[held] / np.maximum(ridge + (x.squares(weights) if weights else 1), 1e-300)
    found = conjugate.descend(
        lambda direction: x.covariance_times(direction, weights) + ridge * direction,
        scaling.__mul__,
        gradient[held],
        forcing * np.sqrt(gradient[held] ** 2 @ scaling),
        limit,
    )
    step = np.zeros(len(gradient))
    step[held] = found.change
    return step, found.taken


def _projected_search(
    problem: SparseProblem, here: Evaluation, step: np.ndarray, heading: np.ndarray
) -> tuple[Evaluation, float]:
    """Halve the step until J falls. Its slope decides where J is too large to show the gain."""
    start, alpha = here.point, 1.0
    low, high, tilt = problem.penalty.face(start.theta[1:], heading[1:])
    blur = 1e-13 * (abs(start.cost) + start.slope_size * abs(start.theta).sum())
    for _ in range(30):
        theta = start.theta + alpha * step
        theta[1:] = np.clip(theta[1:], low, high)
        there, change = problem.at(theta), theta - start.theta
        first, last = (
            p.gradient @ change + (tilt * change[1:]).sum() for p in (start, there.point)
        )
        gain = start.cost - there.point.cost
        if first < 0 and (gain > blur or (gain > -blur and last <= -0.9 * first)):
            return there, alpha
        alpha /= 2 if np.isfinite(gain) else 16
    return here, 0.0


def _find_delta(problem: SparseProblem, path: Path) -> tuple[Path, Huber]:
    """Take turns at fitting θ for a δ, and at taking δ from θ's residuals, until δ stays.

    On large data it is enough that δ is well within its own sampling error.
    """
    sample, start = problem.sample(), path.theta
    floor = 1e-10 * sample.spread or 1.0
    precision = TOLERANCE if problem.x.count <= _FEW_ROWS else 1e-3

    def delta_of(theta: np.ndarray) -> float:
        residuals = problem.sample(theta)
        median = residuals.quantile(abs(residuals.y), 0.5)
        return max(delta_for(median), floor)

    delta, change = delta_of(start), 1.0
    ceiling = greatest_delta(delta, sample)
    for _ in range(_MAX_TURNS):
        path = _descend(dataclasses.replace(problem, loss=Huber(delta)), path, change / 100)
        before, delta = delta, delta_of(path.theta)
        if (change := min(abs(np.log(delta / before)), 1)) <= precision or path.is_spent:
            return path, Huber(delta)
        if delta > ceiling:
            break
    median = dataclasses.replace(problem, loss=Quantile(0.5))
    theta = primal_dual.minimise(median, start, primal_dual.MAX_STEPS).theta[:, 0]
    return path._replace(theta=theta), Huber(delta_of(theta))
