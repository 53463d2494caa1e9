"""A quantile on sparse rows, whose loss has no curvature for Newton's method to use.

θ descends on the slopes that the rows are given, and each row's slope climbs by its residual
within the range that the loss allows. This is Chambolle and Pock's step, with Halpern's averaging
and restarts.
"""

import itertools
from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.status import Status
from linreg_jax.data.messages import counted
from linreg_jax.solvers.solution import History, Solution
from linreg_jax.solvers.sparse_problem import SparseProblem

MAX_STEPS = 50_000
TOLERANCE = 1e-6
"""On the optimality conditions. A linear programme gives its last digits only slowly."""

_AIM = 1e-10
_FEW_STEPS = 5000


class _State(NamedTuple):
    theta: np.ndarray
    slopes: list[np.ndarray]
    """The loss's slope in each row, which at its corner is anything from −τ to 1 − τ."""


def minimise(problem: SparseProblem, start: np.ndarray, limit: int) -> Solution:
    spread, size = problem.sample().spread or 1.0, 0.95 / _largest_singular_value(problem)
    state, balance = _State(start, [0 * y for y in problem.y]), spread
    costs, steps, distance = [_cost(problem, start)], 0, np.inf
    while steps < limit and distance > _AIM:
        anchor, lengths = state, []
        for taken in itertools.count(1):
            after = _step(problem, state, size * balance, size / balance)
            primal, dual = _distances(problem, after, state)
            lengths.append(np.hypot(primal / balance, dual))
            has_turned = taken > 1 and lengths[-2] < lengths[-1] < 0.8 * lengths[0]
            is_long = taken > steps / 2 + 10 or steps + taken >= limit
            if lengths[-1] <= 0.2 * lengths[0] or has_turned or is_long:
                break
            state = _reflected(anchor, state, after, 1 / (taken + 1))
        state, steps = after, steps + taken
        distance = max(primal / balance, dual * balance / spread) / size
        costs.append(_cost(problem, state.theta))
        if distance <= TOLERANCE:
            limit = min(limit, max(_FEW_STEPS, steps))
        if all(moved := _distances(problem, state, anchor)):
            balance = float(
                np.clip((balance * moved[0] / moved[1]) ** 0.5, spread / 1e4, spread * 1e4)
            )
    status = Status.CONVERGED if distance <= TOLERANCE else Status.UNFINISHED
    method = f"restarts of primal-dual descent, with {counted(steps, 'step')} in all"
    return Solution(state.theta[:, None], History(np.array(costs), 1.0, status, distance, method))


def _step(problem: SparseProblem, state: _State, alpha: float, dual_alpha: float) -> _State:
    x, penalty, tau = problem.x, problem.penalty, problem.loss.tau
    theta = state.theta - alpha * x.correlations(lambda slab, u: slab.weights * u, state.slopes)
    shrink = 1 / (1 + alpha * penalty.l2)
    theta[1:] = penalty.proximal(shrink * theta[1:], shrink * alpha)
    ahead = x.plane(2 * theta - state.theta)

    def climbed(slab: Rows, y: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        return np.clip(slopes + dual_alpha * (ahead(slab.x) - y), -tau, 1 - tau)

    return _State(theta, x.rows.each(climbed, problem.y, state.slopes))


def _reflected(anchor: _State, before: _State, after: _State, share: float) -> _State:
    def mixed(first: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return share * first + (1 - share) * (2 * new - old)

    slopes = list(map(mixed, anchor.slopes, before.slopes, after.slopes))
    return _State(mixed(anchor.theta, before.theta, after.theta), slopes)


def _distances(problem: SparseProblem, a: _State, b: _State) -> tuple[float, float]:
    rows = problem.x.rows
    squares = [
        s.weights @ (u - v) ** 2 for s, u, v in zip(rows.slabs, a.slopes, b.slopes, strict=True)
    ]
    return float(np.linalg.norm(a.theta - b.theta)), rows.total(squares) ** 0.5


def _cost(problem: SparseProblem, theta: np.ndarray) -> float:
    plane = problem.x.plane(theta)
    loss = problem.x.rows.sum(lambda s, y: s.weights @ problem.loss(plane(s.x), y), problem.y)
    return loss + problem.penalty.value(theta[1:])


def _largest_singular_value(problem: SparseProblem) -> float:
    vector, length = np.random.default_rng(0).normal(size=len(problem.x.sd) + 1), 1.0
    for _ in range(50):
        vector = problem.x.covariance_times(vector / length)
        length = float(np.linalg.norm(vector)) or 1.0
    return length**0.5
