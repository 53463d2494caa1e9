"""Descent as the user directs it: their α, steps, optimiser, batches or loss."""

import logging
import math
from typing import NamedTuple

import jax
import numpy as np

from linreg_jax.core.descent import LADDER
from linreg_jax.core.loop import State
from linreg_jax.core.status import Status, classify
from linreg_jax.solvers import stepping
from linreg_jax.solvers.course import Course, Measure
from linreg_jax.solvers.options import Descent, History, relative
from linreg_jax.solvers.problem import Point

_SHARES_OF_LIMIT = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9])
_SWEEP_STEPS = 100
_BLOCK_WORK = 3e7
_TOTAL_WORK = 1e10
_ARRIVED = 1e-4
"""The share of the tolerance of convergence at which nothing is left to gain."""
_log = logging.getLogger("linreg_jax")


class _Progress(NamedTuple):
    """Runs side by side, one for each α."""

    alphas: np.ndarray
    states: State
    costs: np.ndarray

    @property
    def steps(self) -> int:
        return self.costs.shape[1]

    @property
    def thetas(self) -> np.ndarray:
        return np.asarray(self.states.theta)


def descend_as_told(course: Course, solver: Descent) -> tuple[Point, History]:
    alphas, limit = _alphas(course, solver), _step_limit(course, solver)
    curvature = None if solver.needs_rows else course.curvature  # which then decides stability
    if curvature is not None and alphas.max() * curvature > 2:
        raise _divergence(course, alphas.max())

    states = stepping.start(course.method, alphas, course.start)
    run = _Progress(alphas, states, np.zeros((len(alphas), 0)))
    if len(alphas) > 1:
        # Noise from batches shows only late, so their sweep goes the whole way.
        steps = limit if solver.batch_size else min(limit, _SWEEP_STEPS)
        run = _best(course, _until(course, run, steps), by_distance=curvature is not None)
    if solver.steps is None and solver.batch_size is None and solver.epsilon is None:
        run, (cost, distance) = _until_arrival(course, run, limit)
    else:
        run = _until(course, run, limit)
        cost, distance = course.measure(run.thetas[0])

    before = run.costs[0, : int(np.asarray(run.states.steps)[0])] * course.unit**2
    if solver.batch_size and len(before):
        before[0] = course.measure(course.start).cost
    converged = np.all(distance <= course.tolerance)
    rose = curvature is None and not converged and (cost > before[:1]).any()
    ending = classify(
        rose or not math.isfinite(cost), converged, np.asarray(run.states.reversing)[0]
    )
    if ending == Status.DIVERGED:
        raise _divergence(course, run.alphas[0])
    return course.point(run.thetas[0]), History(
        costs=np.append(before, cost),
        alpha=float(run.alphas[0]),
        status=Status(int(ending)),
        distance=relative(distance, course.y_spread),
        swept=tuple(alphas.tolist()) if len(alphas) > 1 else (),
        whitened_at=0
        if solver.only_loss(course.problem.l1) or solver.scaling == "whiten"
        else None,
    )


def _alphas(course: Course, solver: Descent) -> np.ndarray:
    if solver.alpha is not None or solver.only_loss(course.problem.l1):
        return np.array([solver.alpha or 1.0])
    if course.curvature is None:
        return np.array(LADDER)
    return stepping.stable_alphas(course.curvature, _SHARES_OF_LIMIT)


def _work(course: Course) -> int:
    """Count the multiplications in a step."""
    (m, n), k = course.objective.rows.x.shape, course.objective.rows.y.shape[1]
    return (course.method.batch_size or m) * (n + 1) * k


def _step_limit(course: Course, solver: Descent) -> int:
    if solver.steps is not None:
        return solver.steps
    if solver.batch_size is not None:
        return max(2000, 3 * math.ceil(len(course.objective.rows.x) / solver.batch_size))
    return int(np.clip(_TOTAL_WORK / _work(course), 1000, 5000 if solver.loss else 100_000))


def _best(course: Course, runs: _Progress, by_distance: bool) -> _Progress:
    measures = map(course.measure, runs.thetas)
    ranks = [found.distance.max() if by_distance else found.cost for found in measures]
    best = [np.argmin(np.nan_to_num(ranks, nan=np.inf))]
    return jax.tree.map(lambda leaf: np.asarray(leaf)[best], runs)


def _until(course: Course, runs: _Progress, last: int) -> _Progress:
    """Go on to the last step, in blocks short enough for progress and Ctrl-C."""
    alphas, states, costs, done = runs.alphas, runs.states, [runs.costs], runs.steps
    while done < last:
        size = min(_block_size(course), last - done)
        states, block = stepping.advance(course.objective, course.method, alphas, states, size)
        costs.append(np.asarray(block)[:, :size])
        done += size
        _log.debug("Descending: step %s", f"{done:,}")
        if np.asarray(states.stopped).all() or not np.isfinite(costs[-1][:, -1]).any():
            break
    return _Progress(alphas, states, np.concatenate(costs, axis=1))


def _block_size(course: Course) -> int:
    return int(np.clip(_BLOCK_WORK / _work(course), 2, stepping.MAX_BLOCK))


def _until_arrival(course: Course, run: _Progress, limit: int) -> tuple[_Progress, Measure]:
    """Go on until there is no more to gain."""
    measure, left = None, np.inf
    while run.steps < limit:
        stride = min(_block_size(course), max(8, run.steps // 4))
        after = _until(course, run, min(limit, run.steps + stride))
        found = course.measure(after.thetas[0])
        now = np.max(found.distance / course.tolerance)
        if left <= 1 and not now < left:
            break
        stuck = run.steps > 0 and np.array_equal(after.thetas, run.thetas)
        run, measure, left = after, found, now
        if now <= _ARRIVED or stuck or not math.isfinite(found.cost):
            break
    return run, measure or course.measure(run.thetas[0])


def _divergence(course: Course, alpha: float) -> ValueError:
    way_out = "Try a smaller one"
    if course.curvature is not None and alpha * course.curvature > 2:
        way_out = (
            f"The largest stable α here is {stepping.stable_limit(course.curvature)}. Use less"
        )
    if course.curvature is not None and course.curvature > 1e3:
        way_out += ", scale the features"
    return ValueError(f"Descent diverges at α = {alpha:g}. {way_out}, or leave α to the sweep.")
