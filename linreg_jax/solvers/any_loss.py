"""Minimise one target's loss with no tuning: start from a sample, and finish by passes."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.losses import Huber, Loss, Quantile
from linreg_jax.solvers import huber, newton, quantile
from linreg_jax.solvers.derivatives import derivatives
from linreg_jax.solvers.problem import Point
from linreg_jax.solvers.row_problem import RowProblem
from linreg_jax.solvers.solution import Solution
from linreg_jax.solvers.target_sample import TargetSample

_SAMPLE_VALUES = 1 << 20
_MAX_SAMPLE_ROWS = 1 << 15


class Minimum(NamedTuple):
    solution: Solution
    problem: RowProblem
    """With the δ that was found."""
    point: Point | None
    """None for a quantile, which has no derivatives."""


def sample_size(loss: Loss, rows: int, columns: int) -> int:
    """Take all rows if they are few, and otherwise enough for a good start."""
    most = min(_SAMPLE_VALUES // (columns + 1), _MAX_SAMPLE_ROWS)
    most = 2 * quantile.NEAR_ROWS if isinstance(loss, Quantile) else most
    return max(rows if rows <= most else min(rows // 4, most // 2), 8 * columns)


def minimise(problem: RowProblem, limit: int, epsilon: float | None) -> Minimum:
    if pinball := as_pinball(problem.loss, problem.sample):
        tau, scale = pinball
        penalty = problem.penalty.scaled(1.0, 1 / scale)
        scaled = dataclasses.replace(problem, penalty=penalty, loss=Quantile(tau))
        theta, history, _ = quantile.fit(scaled, limit, epsilon)
        history = dataclasses.replace(history, costs=scale * history.costs)
        if isinstance(problem.loss, Quantile) or _has_cost(problem, theta, history.costs[-1]):
            return Minimum(Solution(theta, history), problem, None)

    method = "L-BFGS" if problem.penalty.is_smooth else "steps by an active set"
    costs: list[float] = []
    theta, loss = (_start(problem), problem.loss) if problem.is_small else fit_sample(problem, 0.01)
    method += ", from a fit to a sample" * (not problem.is_small)
    if huber.needs_delta(problem.loss):
        theta, loss, costs = huber.find_delta(problem.with_loss(loss), theta, limit)
    problem = problem.with_loss(loss)
    path = newton.descend(problem, problem.at(theta), limit - len(costs), epsilon)
    solution, point, _ = newton.verdict(problem, path._replace(costs=costs + path.costs), method)
    return Minimum(solution, problem, point)


def fit_sample(problem: RowProblem, precision: float) -> tuple[np.ndarray, Any]:
    """Fit the sample to about this share of the noise. Give θ, and the loss with its δ."""
    sample = problem.sample
    if not problem.is_small:  # a rare level's only row here must not drag it off to a fill value
        reach = 1e3 * sample.spread
        y = np.clip(sample.y, sample.median - reach, sample.median + reach)
        problem = problem.on_sample(dataclasses.replace(sample, y=y))
    if huber.needs_delta(problem.loss):
        return huber.find_delta(problem, _start(problem), newton.MAX_STEPS, precision)[:2]
    point = problem.at(_start(problem))
    for _ in range(3):  # the noise shows only as the fit improves
        noise = point.slope_size / problem.hessian(point).curvature
        point = newton.descend(problem, point, 30, near_enough=precision * noise / 10).point
    return point.theta, problem.loss


def _start(problem: RowProblem) -> np.ndarray:
    """Start flat at the median of y, or at 0 if that is better, as where y is exp(prediction)."""
    sample, is_better = problem.sample, True
    if not isinstance(problem.loss, Huber):
        flats = (np.full_like(sample.y, height) for height in (0, sample.median))
        at_zero, at_median = (derivatives(problem.loss, flat, sample.y).loss for flat in flats)
        with np.errstate(all="ignore"):
            is_better = bool(np.average(at_zero - at_median, weights=sample.weights) >= 0)
    return problem.flat(sample.median * is_better)


def _has_cost(problem: RowProblem, theta: np.ndarray, cost: float) -> bool:
    """Test a guess at the loss on all rows, since it may treat some targets unlike the others."""
    point, slack = problem.at(theta), 1e4 * problem.eps
    blur = slack * point.slope_size * problem.rounding(theta).item()
    return math.isclose(point.cost, cost, rel_tol=slack, abs_tol=blur)


def as_pinball(loss: Loss, sample: TargetSample) -> tuple[float, float] | None:
    """Give τ and a factor, if the loss is a multiple of a quantile's, however it was written."""
    if isinstance(loss, Huber | Quantile):
        return (loss.tau, 1.0) if isinstance(loss, Quantile) else None
    sizes = np.geomspace(1e-12, 1e12, 12) * (sample.spread or 1)
    y = np.repeat(np.append(sample.y[:20], 0), 2 * len(sizes))
    excess = y - (predictions := y - np.resize([sizes, -sizes], len(y)))
    with np.errstate(all="ignore"):
        slopes = derivatives(loss, predictions, y).loss / abs(excess)
    above, below = sides = slopes[excess > 0], slopes[excess < 0]
    if all(0 < side[0] < math.inf and np.allclose(side, side[0], 1e-9, 0) for side in sides):
        return above[0] / (above[0] + below[0]), above[0] + below[0]
    return None
