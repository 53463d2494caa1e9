"""Minimise a loss with no tuning: start from a sample, find Huber's δ, and finish by passes."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import AnyArray, Rows, namespace
from linreg_jax.core.compiling import as_pytree
from linreg_jax.core.losses import DEVIATIONS_IN_DELTA, MEDIAN_OF_NORMAL_SIZE, Huber, Loss, Quantile
from linreg_jax.core.twofloat import power_of_two
from linreg_jax.solvers import newton, quantile
from linreg_jax.solvers.derivatives import terms
from linreg_jax.solvers.problem import Point
from linreg_jax.solvers.row_problem import Plane, RowProblem
from linreg_jax.solvers.solution import Solution

_SAMPLE_VALUES = 1 << 20
_MAX_SAMPLE_ROWS = 1 << 15
_BIN_BITS = 14
_BINS = np.arange(*np.array([2**-8, 2**8], np.float32).view(np.int32) >> _BIN_BITS)
"""The leading bits of a float32, which cut each octave into 512 bins with no logarithm."""


class Minimum(NamedTuple):
    """One target's result."""

    solution: Solution
    problem: RowProblem
    """With the δ that was found."""
    point: Point | None
    """None for a quantile, which has no derivatives."""


def sample_size(loss: Loss, rows: int, columns: int) -> int:
    if isinstance(loss, Quantile):
        return quantile.sample_size(rows, columns)
    most = min(_SAMPLE_VALUES // (columns + 1), _MAX_SAMPLE_ROWS)
    return max(rows if rows <= most else min(rows // 8, most // 2), 8 * columns)


def for_each_target(loss: Loss, targets: int) -> tuple[Loss, ...]:
    loss = as_pytree(loss)
    if isinstance(loss, Huber | Quantile):
        [parameter] = vars(loss).values()
        values = np.broadcast_to(np.ravel(parameter), targets).tolist()
        return tuple(map(type(loss), values))
    return (loss,) if targets == 1 else tuple(Partial(_column, loss, t) for t in range(targets))


def _column(loss: Loss, target: int, predictions: AnyArray, y: AnyArray) -> AnyArray:
    """Give one target's part of a loss that may have a parameter for each."""
    losses = loss(predictions[:, None], y[:, None])
    return losses[:, target % losses.shape[1]] if losses.ndim == 2 else losses


def minimise(problem: RowProblem, limit: int, epsilon: float | None) -> Minimum:
    """Minimise a problem of one target."""
    if pinball := _as_pinball(problem):
        tau, scale = pinball
        scaled = dataclasses.replace(problem, l1=problem.l1 / scale, l2=problem.l2 / scale)
        theta, history, _ = quantile.fit(scaled, tau, limit, epsilon)
        history = dataclasses.replace(history, costs=scale * history.costs)
        return Minimum(Solution(theta, history), problem, None)

    theta, method = _start(problem), "steps by an active set" if problem.l1 else "L-BFGS"
    finds_delta = needs_delta(problem)
    if not problem.is_small:
        theta, loss = on_sample(problem, precision=0.01)
        problem = problem.with_losses(loss)
        method += ", from a fit to a sample"
    costs = list[float]()
    if finds_delta:
        theta, problem, costs = _with_delta(problem, theta, limit)
    path = newton.descend(problem, problem.at(theta), limit - len(costs), epsilon)
    solution, point, _ = newton.verdict(problem, path._replace(costs=costs + path.costs), method)
    return Minimum(solution, problem, point)


def needs_delta(problem: RowProblem) -> bool:
    return isinstance(problem.losses[0], Huber) and problem.losses[0].delta is None


def on_sample(problem: RowProblem, precision: float) -> tuple[np.ndarray, Loss]:
    """Fit the sample to about this share of the noise. Give θ, and the loss with its δ."""
    sample = problem
    if not problem.is_small:  # a rare level's only row here must not drag it off to a fill value
        reach = 1e3 * problem.y_spread
        y = np.clip(problem.sample.y, problem.y_median - reach, problem.y_median + reach)
        sample = problem.on_rows(problem.sample._replace(y=y))
    if needs_delta(sample):
        theta, sample, _ = _with_delta(sample, _start(sample), newton.MAX_STEPS, precision)
        return theta, sample.losses[0]
    point = sample.at(_start(sample))
    for _ in range(3):  # the noise shows only as the fit improves
        noise = point.slope_size / sample.hessian(point).curvature
        point = newton.descend(sample, point, 30, near_enough=precision * noise / 10).point
    return point.theta, sample.losses[0]


def _start(problem: RowProblem) -> np.ndarray:
    """Start flat at the median of y, or at 0 if that is better, as where y is exp(prediction)."""
    theta = np.zeros((len(problem.factor.columns) + 1, 1))
    theta[0] = problem.y_median * problem.intercept
    if not isinstance(problem.losses[0], Huber):
        y = problem.sample.y[:, problem.targets[0]]
        at_zero, at_median = (terms(problem.losses[0], 0 * y + p, y).loss for p in (0, theta[0, 0]))
        theta *= bool((at_zero - at_median) @ problem.sample.weights >= 0)
    return theta


def _as_pinball(problem: RowProblem) -> tuple[float, float] | None:
    """Give τ and a factor, if the loss is a multiple of a quantile's, however it was written."""
    loss, y = problem.losses[0], problem.sample.y[:20, problem.targets[0]]
    if isinstance(loss, Huber | Quantile):
        return (loss.tau, 1.0) if isinstance(loss, Quantile) else None
    sizes = np.geomspace(1e-12, 1e12, 12) * (problem.y_spread or 1)
    y = np.repeat(np.append(y, 0), 2 * len(sizes))
    excess = y - (predictions := y - np.resize([sizes, -sizes], len(y)))
    with np.errstate(all="ignore"):
        slopes = terms(loss, predictions, y).loss / abs(excess)
    above, below = slopes[excess > 0], slopes[excess < 0]
    if all(
        0 < side[0] < math.inf and np.allclose(side, side[0], 1e-9, 0) for side in (above, below)
    ):
        return above[0] / (above[0] + below[0]), above[0] + below[0]
    return None


def _with_delta(
    problem: RowProblem, theta: np.ndarray, limit: int, precision: float = 1e-8
) -> tuple[np.ndarray, RowProblem, list[float]]:
    """Take turns at fitting θ for a δ, and at taking δ from θ's residuals, until δ stays.

    A turn leaves about a twentieth of δ's error. On large data, each turn costs passes, and it is
    enough that what is left lies well within δ's own sampling error.
    """
    loss: Any = problem.losses[0]
    delta, costs = loss.delta or _delta(problem, theta), list[float]()
    change, precision = (1.0, precision) if problem.is_small else (0.0, 0.02)
    for _ in range(200):
        turn, reach = problem.with_losses(Huber(delta)), max(precision, change) / 10
        path = newton.descend(turn, turn.at(theta), limit - len(costs), near_enough=reach * delta)
        theta, costs = path.point.theta, costs + path.costs
        before, delta = delta, _delta(problem, theta)
        change = min(abs(math.log(delta / before)), 1)
        if max(change, reach) <= precision or len(costs) >= limit:
            break
    return theta, problem.with_losses(Huber(delta)), costs


def least_delta(problem: RowProblem, theta: np.ndarray) -> float:
    """Where most rows fit exactly, δ = 0 would leave no slope by which to fit the others."""
    rounding = 1e3 * problem.eps * problem.rounding(theta)
    return float((1e-10 * problem.y_spread + rounding)[0]) or 1.0


def _delta(problem: RowProblem, theta: np.ndarray) -> float:
    """Take δ from the median size of the residuals. The sample tells where to look for it."""
    median = problem.quantile(abs(problem.residuals(theta)), 0.5)
    if not problem.is_small and median > 0:
        unit = power_of_two(np.array(median))
        counts = problem.fold(
            problem.design.into(Partial(_histogram, problem.plane(theta), unit), blocks=4)
        )
        ends = ((_BINS + 1) << _BIN_BITS).astype(np.int32).view(np.float32)
        median = float(unit * np.interp(problem.weight / 2, np.cumsum(counts), ends))
    return max(median * DEVIATIONS_IN_DELTA / MEDIAN_OF_NORMAL_SIZE, least_delta(problem, theta))


def _histogram(plane: Plane, unit: AnyArray, block: Rows) -> AnyArray:
    """Weigh the residuals by their size. The first and last bins take those beyond them too."""
    xp, (_, [(predictions, y)]) = namespace(block.x), plane(block)
    bits = (abs(y - predictions) / unit).astype(np.float32).view(np.int32)
    bins = xp.clip(bits >> _BIN_BITS, int(_BINS[0]), int(_BINS[-1])) - int(_BINS[0])
    size = {"minlength" if xp is np else "length": len(_BINS)}
    return xp.bincount(bins, block.weights, **size).astype(y.dtype)
