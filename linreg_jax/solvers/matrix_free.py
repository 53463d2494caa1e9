"""Newton steps that are themselves found by conjugate gradients, for any loss and penalty.

Slopes that rest at 0 or at a bound stay out of a step, and one that meets such a corner stops.
"""

import dataclasses
import logging
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import EPS, AnyArray, namespace
from linreg_jax.core.losses import DEVIATIONS_IN_DELTA, MEDIAN_OF_NORMAL_SIZE, Huber, Quantile
from linreg_jax.core.status import Status
from linreg_jax.data.messages import counted
from linreg_jax.solvers import conjugate
from linreg_jax.solvers.huber import needs_delta
from linreg_jax.solvers.solution import History, Solution
from linreg_jax.solvers.sparse_problem import Evaluation, SparseProblem, Standardised

MAX_STEPS = 1000
MAX_PRODUCTS = 20_000
TOLERANCE = 1e-8
"""For √(∇Jᵀ·P·∇J) with P the scaling, as a share of the loss's slope."""

_AIM = TOLERANCE / 100
_MAX_TURNS = 200
_log = logging.getLogger("linreg_jax")


class Path(NamedTuple):
    theta: np.ndarray
    costs: list[float]
    """J before each step."""
    products: int = 0
    cost: float = np.nan
    distance: float = np.inf


def minimise(
    problem: SparseProblem,
    start: np.ndarray | None = None,
    limit: int = MAX_STEPS,
    epsilon: float | None = None,
) -> tuple[Solution, Any]:
    """Give the solution, and the loss with the δ that was found."""
    if start is None:
        start = np.append(_height(problem), problem.penalty.clipped(0 * problem.x.sd))
    descent, loss = _Descent(limit, epsilon), problem.loss
    if isinstance(loss, Quantile):
        path = _by_multipliers(descent, problem, Path(start, []))
    elif needs_delta(loss):
        path, loss = _with_delta(descent, problem, Path(start, []))
    else:
        path = descent.run(problem, Path(start, []), _AIM)
    status = Status.CONVERGED if path.distance <= TOLERANCE else Status.UNFINISHED
    method = f"Newton steps, by {counted(path.products, 'step')} of scaled conjugate gradients"
    history = History(np.append(path.costs, path.cost), 1.0, status, path.distance, method)
    return Solution(path.theta[:, None], history), loss


def _height(problem: SparseProblem) -> float:
    """Start flat at the middle of y, or at 0 if that is better, as where y is exp(prediction)."""
    if problem.loss is None or not problem.x.intercept:
        return problem.x.intercept * problem.x.rows.sum(lambda s, y: s.weights @ y, problem.y)
    median, zeros = problem.sample().median, 0 * problem.x.sd
    if isinstance(problem.loss, Huber | Quantile):
        return median
    costs = [problem.at(np.append(height, zeros)).point.cost for height in (0, median)]
    return median if costs[1] <= costs[0] else 0.0


@dataclasses.dataclass(frozen=True)
class _Descent:
    limit: int
    epsilon: float | None

    def is_spent(self, path: Path) -> bool:
        return len(path.costs) >= self.limit or path.products >= MAX_PRODUCTS

    def run(self, problem: SparseProblem, path: Path, aim: float) -> Path:
        """Go on until the optimality conditions hold to this share of the loss's slope."""
        penalty, here = problem.penalty, problem.at(path.theta)
        is_quadratic = problem.loss is None and penalty.is_smooth
        damping, failures, columns = 0.0 if is_quadratic else 1.0, 0, _Columns(problem.x)
        y_spread = _spread(problem) if problem.loss is None else None
        while True:
            point = here.point
            gradient = point.gradient.copy()
            gradient[1:] = penalty.least_subgradient(point.theta[1:], point.gradient[1:])
            scale = (y_spread or point.slope_size) + 16 * EPS / _AIM * _rounding(point) + 1e-300
            size = np.sqrt(
                gradient[0] ** 2 + (gradient[1:] ** 2 / (1 + _ridge(problem, point))).sum()
            )
            on_a_plateau = point.cost and not (point.secant or point.slope_size)
            before, distance = path.distance, np.inf if on_a_plateau else float(size / scale)
            path = path._replace(theta=point.theta, cost=point.cost, distance=distance)
            has_stalled = is_quadratic and before / 2 < distance <= TOLERANCE
            if not distance > aim or has_stalled or failures > 3 or self.is_spent(path):
                return path

            forcing = (
                aim / 2 / distance
                if is_quadratic
                else max(min(0.1, distance**0.5), aim / 2 / distance)
            )
            moving = _moving(problem, point.theta, gradient)
            step, count = _newton_step(
                problem,
                here,
                gradient,
                columns,
                moving,
                damping * min(distance, 1),
                forcing,
                MAX_PRODUCTS - path.products,
            )
            here, alpha = _projected_search(problem, here, step, -gradient)
            failures = failures + 1 if here.point is point else 0
            damping = damping / 3 if alpha == 1 else max(damping, 1e-3) * 4 / max(alpha, 0.1)
            _log.debug("Descending: step %s", f"{path.products + count:,}")
            path = path._replace(costs=[*path.costs, point.cost], products=path.products + count)
            if self.epsilon is not None and 0 < point.cost - here.point.cost < self.epsilon:
                return _Descent(0, None).run(problem, path._replace(theta=here.point.theta), aim)


def _spread(problem: SparseProblem) -> float:
    mean = problem.x.intercept * problem.x.rows.sum(lambda s, y: s.weights @ y, problem.y)
    return problem.x.rows.sum(lambda s, y: s.weights @ (y - mean) ** 2, problem.y) ** 0.5


def _rounding(point: Any) -> float:
    return point.curvature * (abs(point.theta[0]) + np.linalg.norm(point.theta[1:]))


def _ridge(problem: SparseProblem, point: Any) -> AnyArray:
    return problem.penalty.l2 / (point.secant or 1)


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
    problem: SparseProblem,
    here: Evaluation,
    gradient: np.ndarray,
    columns: _Columns,
    moving: np.ndarray,
    damping: float,
    forcing: float,
    limit: int,
) -> tuple[np.ndarray, int]:
    """Find a step that leaves a `forcing` share of the gradient, and count its products."""
    x, held = columns.with_these(moving)
    held, moving = np.append(True, held), np.append(x.intercept, moving)
    weights = x.rows.each(
        lambda slab, t: slab.weights * (t.curvature + min(damping, 1) * (t.secant - t.curvature)),
        here.terms,
    )
    ridge = np.append(0, problem.penalty.l2 + 0 * problem.x.sd)[held]
    ridge += damping * (here.point.secant or 1)
    diagonal = 1 + ridge if problem.loss is None else x.squares(weights) + ridge
    scaling = moving[held] / np.maximum(diagonal, 1e-300)

    def hessian(direction: np.ndarray) -> np.ndarray:
        plane = x.plane(direction)
        return x.correlations(lambda slab, w: w * plane(slab.x), weights) + ridge * direction

    aim = forcing * np.sqrt(gradient[held] ** 2 @ scaling)
    found = conjugate.descend(hessian, scaling.__mul__, gradient[held], aim, limit)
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


def _with_delta(descent: _Descent, problem: SparseProblem, path: Path) -> tuple[Path, Huber]:
    """Take turns at fitting θ for a δ, and at taking δ from θ's residuals, until δ stays."""
    floor = 1e-10 * problem.sample().spread or 1.0

    def delta_of(theta: np.ndarray) -> float:
        residuals = problem.sample(theta)
        median = residuals.quantile(abs(residuals.y), 0.5)
        return max(median * DEVIATIONS_IN_DELTA / MEDIAN_OF_NORMAL_SIZE, floor)

    delta, change = delta_of(path.theta), 1.0
    for _ in range(_MAX_TURNS):
        turn = dataclasses.replace(problem, loss=Huber(delta))
        path = descent.run(turn, path, max(change / 100, _AIM))
        change = min(abs(np.log((after := delta_of(path.theta)) / delta)), 1)
        if (change <= TOLERANCE and path.distance <= TOLERANCE) or descent.is_spent(path):
            break
        delta = after
    return path._replace(distance=max(path.distance, change)), turn.loss


def _by_multipliers(descent: _Descent, problem: SparseProblem, path: Path) -> Path:
    """Minimise a quantile's loss by the augmented Lagrangian.

    Each turn minimises a smoothed loss, and moves each target by its row's slope. That takes the
    smoothing's bias away, so that the band need not shrink to nothing.
    """
    tau, rows = problem.loss.tau, problem.x.rows
    band = spread = problem.sample().spread or 1.0
    slopes, change = [0 * y for y in problem.y], 1.0
    for _ in range(_MAX_TURNS):
        moved = [y - band * slope for y, slope in zip(problem.y, slopes, strict=True)]
        turn = dataclasses.replace(problem, y=moved, loss=Partial(_envelope, tau, band))
        before, path = path.products, descent.run(turn, path, max(change / 10, _AIM))
        earlier, slopes = slopes, [found.slope for found in turn.at(path.theta).terms]
        change = rows.sum(lambda s, a, b: s.weights @ (a - b) ** 2, slopes, earlier) ** 0.5
        distance = max(path.distance, change * band / spread)
        if distance <= TOLERANCE / 10 or descent.is_spent(path):
            break
        band *= 0.3 if path.products - before < 500 and band > 1e-6 * spread else 1
        change = min(change, distance * 10)
    return path._replace(cost=problem.at(path.theta).point.cost, distance=distance)


def _envelope(tau: float, band: float, predictions: AnyArray, y: AnyArray) -> AnyArray:
    """The pinball loss, with its corner cut by a parabola."""
    inside = namespace(y).clip(y - predictions, (tau - 1) * band, tau * band)
    return inside * (y - predictions - inside / 2) / band
