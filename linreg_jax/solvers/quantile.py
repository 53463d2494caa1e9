"""A quantile, exactly, in bounded memory.

Descent on a smoothed loss comes close. Only the rows near its plane can still change sides, so a
small linear programme on those finishes. If its answer fails the test on all rows, the two go on
with more.
"""

import math

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import AnyArray
from linreg_jax.core.losses import Huber
from linreg_jax.core.status import Status
from linreg_jax.solvers import newton
from linreg_jax.solvers.near_rows import Neighbourhood, Vertex, typical_residual, vertex_near
from linreg_jax.solvers.row_problem import RowProblem
from linreg_jax.solvers.solution import History, Solution

NEAR_ROWS = 4096

_MAX_NEAR_VALUES = 1 << 21
_MAX_ROUNDS = 10
_STEPS_IN_A_ROUND = 24


def fit(problem: RowProblem, limit: int, epsilon: float | None) -> Solution:
    tau, n, sample = problem.loss.tau, len(problem.factor.columns), problem.sample
    theta = problem.flat(sample.quantile(sample.y, tau))
    if problem.is_small:
        costs = [(found := vertex_near(problem.on_sample(), theta)).cost_before]
        if not found.is_optimal:  # a long way loses digits, which a short one wins back
            costs += [(found := vertex_near(problem.on_sample(), found.theta)).cost_before]
        return _solution(problem, found, costs, "an interior-point method")

    found = vertex_near(problem.on_sample(), theta, is_start=True)
    theta, near, costs = found.theta, max(NEAR_ROWS, 16 * n), []
    for attempt in range(_MAX_ROUNDS):
        share = min(near / problem.rows, 1) / 3
        # The sample is too small to show a narrower band, and its plane was drawn through n rows.
        seen = min(max(share, 0.02) + 2 * n / len(sample.x), 0.5)
        band = typical_residual(problem, theta, seen) * share / seen
        smooth = problem.with_loss(Partial(_smoothed, tau, band))
        point, steps = smooth.at(theta), min(_STEPS_IN_A_ROUND, limit - len(costs))
        reach = min(band / 3, share / 6 / (point.curvature or 1e-300)) / 10**attempt
        path = newton.descend(smooth, point, steps, epsilon, near_enough=reach)
        window = 3 * band if near < problem.rows else math.inf
        around = Neighbourhood(band, window, near, ties_of=found.theta)
        found = vertex_near(problem, path.point.theta, around)
        costs += [*path.costs, found.cost_before]
        if found.is_optimal or len(costs) >= limit:
            break
        theta = found.theta if found.cost <= found.cost_before else path.point.theta
        near = min(3 * near, max(_MAX_NEAR_VALUES // (n + 2), 48 * n))
    if not found.is_optimal and found.cost > found.cost_before:
        found = found._replace(theta=path.point.theta, cost=found.cost_before)
    method = "L-BFGS on a smoothed loss, then an interior-point method on the nearest rows"
    return _solution(problem, found, costs, method)


def _smoothed(tau: float, band: float, predictions: AnyArray, y: AnyArray) -> AnyArray:
    """The pinball loss with its corner rounded off by a parabola, within the band on each side."""
    return Huber(band)(predictions, y) / (2 * band) + (tau - 0.5) * (y - predictions)


def _solution(problem: RowProblem, found: Vertex, costs: list[float], method: str) -> Solution:
    status = Status.CONVERGED if found.is_optimal else Status.UNFINISHED
    distance = max(found.gap, 0) / (problem.sample.spread or 1)
    history = History(np.append(costs, found.cost), 1.0, status, distance, method, whitened_at=0)
    return Solution(found.theta, history)
