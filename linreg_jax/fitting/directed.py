"""Descent as the user directs it: their α, steps, optimiser, batches or loss."""

import logging
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from linreg_jax.core import status
from linreg_jax.core.arrays import Rows
from linreg_jax.core.descent import LADDER
from linreg_jax.core.loop import Method, Objective, State, comparable
from linreg_jax.core.status import Status
from linreg_jax.fitting import stepping
from linreg_jax.fitting.automatic import relative, stable_alphas
from linreg_jax.fitting.problem import Point, Problem
from linreg_jax.fitting.solvers import Descent, History

_SHARES_OF_LIMIT = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9])
_SWEEP_STEPS = 100
_BLOCK_WORK = 3e7
_TOTAL_WORK = 1e10
_log = logging.getLogger("linreg_jax")


def method_for(solver: Descent, l1: float) -> Method:
    """Choose the method, and refuse one that would be wrong."""
    optimizer = solver.optimizer or (optax.lbfgs if _only_loss(solver, l1) else optax.sgd)
    seed = None if solver.batch_size is None else np.uint32(solver.seed % 2**32)
    method = Method(solver.epsilon, seed, comparable(optimizer), solver.batch_size)
    method.check(has_l1=l1 > 0)
    if l1 and solver.scaling == "whiten":
        raise ValueError("l1 cannot go with whitening, which mixes the coefficients it acts on.")
    return method


def _only_loss(solver: Descent, l1: float) -> bool:
    """Tell whether all is left to us but the loss. L-BFGS on whitened rows then needs no tuning."""
    told = solver.alpha, solver.optimizer, solver.batch_size
    return solver.loss is not None and not l1 and all(option is None for option in told)


class DirectedDescent:
    def __init__(self, problem: Problem, solver: Descent, real_rows: Callable[[], Rows]) -> None:
        self._problem, self._solver = problem, solver
        self._method = method_for(solver, problem.l1)
        self._tuned = _only_loss(solver, problem.l1)
        # Centring y would change the textbook's numbers, and another loss may care where y is.
        textbook = self._method.plain and solver.alpha is not None
        centre_y = not textbook and solver.loss is None
        scaling = "whiten" if self._tuned else solver.scaling
        self._at = at = problem.coordinates(scaling, centre_y, solver.needs_rows)
        self._few = at.factor.rows()
        # Adam's steps have the size α, so θ counts in deviations of y. Plain steps are unchanged.
        self._unit = 1.0 if self._method.plain else float(problem.factor.y_sd.max()) or 1.0

        rows = self._few
        if solver.needs_rows:
            x, y, weights = real_rows()
            y = y - (problem.factor.y_mean - at.factor.y_mean)[None]
            weights = None if weights is None else weights / weights.mean()
            rows = Rows(at.transform(x - at.shift[None]), y, weights)
        l1 = None if at.l1 is None else at.l1 / self._unit
        loss, unit = comparable(solver.loss), np.float64(self._unit)
        self._objective = jax.device_put(Objective(rows, at.l2, l1, unit, loss, problem.intercept))
        self._bowl = None if loss is None else _measure_bowl(self._few, at.l2)
        self._measured: tuple[Any, ...] | None = None
        self._work = (solver.batch_size or len(rows.x)) * (rows.x.shape[1] + 1) * rows.y.shape[1]
        self._tolerance = status.tolerance(problem.factor.y_mean, problem.factor.y_sd)

        self._start = np.zeros((rows.x.shape[1] + 1, rows.y.shape[1]))
        if self._tuned:
            self._start = at.theta(problem.optimum) / self._unit
        elif not textbook:
            self._start[0] = at.factor.y_mean / self._unit
        self.curvature = at.curvatures()[1] if self._method.plain else None

    def run(self) -> tuple[Point, History]:
        solver, limit = self._solver, self._limit()
        alphas = self._alphas()
        exact_test = self.curvature is not None and not solver.needs_rows
        if exact_test and alphas.max() * self.curvature > 2:
            raise self._divergence(alphas[0])
        state = stepping.start(self._method, alphas, self._start)
        costs, swept = np.zeros((1, 0)), ()
        if len(alphas) > 1:
            # Noise from batches shows only late, so their sweep goes the whole way.
            steps = limit if solver.batch_size else min(limit, _SWEEP_STEPS)
            state, costs = self._advance(alphas, state, steps, watch=False)
            finals = [self._measure(theta) for theta in np.asarray(state.theta)]
            ranks = [d.max() if exact_test else cost for cost, d in finals]
            best, swept = [np.argmin(np.nan_to_num(ranks, nan=np.inf))], tuple(alphas.tolist())
            alphas, state, costs = jax.tree.map(
                lambda a: np.asarray(a)[best], (alphas, state, costs)
            )
        watch = solver.steps is None and solver.batch_size is None and solver.epsilon is None
        state, more = self._advance(alphas, state, limit - costs.shape[1], watch)

        theta = np.asarray(state.theta)[0]
        cost, distance = self._measure(theta)
        converged = np.all(distance <= self._tolerance)
        before = np.append(costs[0], more[0])[: int(np.asarray(state.steps)[0])] * self._unit**2
        if solver.batch_size and len(before):
            before[0] = self._measure(self._start)[0]
        rose = (cost > before[:1]).any() and not converged and not exact_test
        ending = status.classify(
            rose or not math.isfinite(cost), converged, np.asarray(state.reversing)[0]
        )
        if ending == Status.DIVERGED:
            raise self._divergence(alphas[0])
        return self._at.point(theta * self._unit), History(
            costs=np.append(before, cost),
            alpha=float(alphas[0]),
            status=Status(int(ending)),
            distance=relative(distance, self._problem),
            swept=swept,
            whitened_at=0 if self._tuned or solver.scaling == "whiten" else None,
        )

    def _alphas(self) -> np.ndarray:
        if self._solver.alpha is not None or self._tuned:
            return np.array([self._solver.alpha or 1.0])
        return (
            np.array(LADDER)
            if self.curvature is None
            else stable_alphas(self.curvature, _SHARES_OF_LIMIT)
        )

    def _limit(self) -> int:
        solver = self._solver
        if solver.steps is not None:
            return solver.steps
        if solver.batch_size is not None:
            return max(2000, 3 * math.ceil(len(self._objective.rows.x) / solver.batch_size))
        return int(np.clip(_TOTAL_WORK / self._work, 1000, 5000 if solver.loss else 100_000))

    def _advance(
        self, alphas: np.ndarray, state: State, steps: int, watch: bool
    ) -> tuple[State, np.ndarray]:
        """Take the steps in blocks. If told to `watch`, stop once there is no more to gain."""
        most = int(np.clip(_BLOCK_WORK / self._work, 2, stepping.MAX_BLOCK))
        costs, done, previous = [np.zeros((len(alphas), 0))], 0, np.inf
        while done < steps:
            size = min(most, steps - done, max(8, done // 4) if watch else most)
            after, block = stepping.advance(self._objective, self._method, alphas, state, size)
            block = np.asarray(block)[:, :size]
            if watch:
                left = np.max(self._measure(np.asarray(after.theta)[0])[1] / self._tolerance)
                if previous <= 1 and not left < previous:
                    break
                unmoved = np.array_equal(after.theta, state.theta) and done > 0
                steps, previous = (0 if left <= 1e-4 or unmoved else steps), left
            state, done = after, done + size
            costs.append(block)
            _log.debug("Descending: step %s", f"{done:,}")
            if np.asarray(state.stopped).all() or not np.isfinite(block[:, -1]).any():
                break
        return state, np.concatenate(costs, axis=1)

    def _measure(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """Give J and the distance from the optimum's predictions, in the data's units."""
        if self._bowl is not None:
            if self._measured is None or not np.array_equal(theta, self._measured[0]):
                self._measured = theta, *_measure(self._objective, self._bowl, theta)
            _, cost, distance = self._measured
            return float(cost) * self._unit**2, np.asarray(distance) * self._unit
        with np.errstate(all="ignore"):
            point = self._at.point(theta * self._unit)
            return self._problem.cost(point), self._problem.distance(point)

    def _divergence(self, alpha: float) -> ValueError:
        way_out = "Try a smaller one"
        if self.curvature is not None and alpha * self.curvature > 2:
            way_out = f"The largest stable α here is {stable_limit(self.curvature)}. Use less"
        return ValueError(f"Descent diverges at α = {alpha:g}. {way_out}, or leave α to the sweep.")


def stable_limit(curvature: float) -> str:
    """Write 2 / curvature in three digits, rounded down so that it is itself stable."""
    step = 10.0 ** (math.floor(math.log10(2 / curvature)) - 2)
    return f"{math.floor(2 / curvature / step) * step:.3g}"


_measure_bowl = jax.jit(status.measure_bowl)


@jax.jit
def _measure(objective: Objective, bowl: status.Bowl, theta: Any) -> tuple[jax.Array, jax.Array]:
    smooth, gradient = jax.value_and_grad(objective.smooth)(theta)
    distance = bowl.distance(objective, theta, gradient)
    scaled = jax.numpy.where(distance == 0, 0, distance / status.stiffness(objective, theta))
    return smooth + objective.rough(theta), scaled
