"""Descent at a fixed α or under an optimiser: sweep α, go on with the best, and judge it."""

import dataclasses
import logging
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from linreg_jax.core.loop import Method, State
from linreg_jax.core.rates import best_run
from linreg_jax.core.status import Status, status_of
from linreg_jax.solvers import stepping
from linreg_jax.solvers.coordinates import Coordinates
from linreg_jax.solvers.problem import Measure
from linreg_jax.solvers.solution import History, Solution
from linreg_jax.solvers.stepping import Advance

_log = logging.getLogger("linreg_jax")


class Runs(NamedTuple):
    """Runs side by side, one for each α."""

    alphas: np.ndarray
    states: State
    costs: np.ndarray

    @property
    def steps(self) -> int:
        return self.costs.shape[1]

    def only(self, run: int) -> "Runs":
        return jax.tree.map(lambda leaf: _kept(leaf)[run : run + 1], self)


def best_by_cost(costs: np.ndarray, unstable: np.ndarray) -> int:
    """Choose among runs. One has arrived once no other does better but for rounding."""
    diverged = ~np.isfinite(costs[:, -1]) | unstable
    lowest = costs[~diverged, -1].min(initial=np.inf)
    there = costs <= lowest + 1e-15 * abs(lowest)
    return int(best_run(diverged, np.where(there[:, -1], there.argmax(axis=1), -1), costs[:, -1]))


def _kept(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf.dtype, np.dtype) else leaf  # not a random key


@dataclasses.dataclass(frozen=True)
class Descender:
    coordinates: Coordinates
    method: Method
    advance: Advance
    start: np.ndarray
    limit: float | None
    """The largest stable α of plain descent on squared error."""
    is_limit_exact: bool
    """Whether that is what the steps are, so that the limit decides stability."""

    def begin(self, alphas: np.ndarray) -> Runs:
        states = stepping.start(self.method, alphas, self.start)
        return Runs(alphas, states, np.zeros((len(alphas), 0)))

    def until(self, runs: Runs, last: int) -> Runs:
        alphas, states, costs, done = runs.alphas, runs.states, [runs.costs], runs.steps
        while done < last:
            states, block = self.advance(self.method, alphas, states, last - done)
            costs.append(block)
            done += block.shape[1]
            _log.debug("Descending: step %s", f"{done:,}")
            has_stopped = self.method.epsilon is not None and np.asarray(states.stopped).all()
            if has_stopped or not np.isfinite(block[:, -1:]).any():
                break
        return Runs(alphas, states, np.concatenate(costs, axis=1))

    def best(self, runs: Runs, by_all_rows: bool = False) -> Runs:
        costs = runs.costs
        if by_all_rows or not runs.steps:  # a batch's own J is noisy
            costs = np.array([[self.judge(phi)[0]] for phi in np.asarray(runs.states.theta)])
        return runs.only(best_by_cost(costs, self.is_unstable(runs.alphas)))

    def is_unstable(self, alphas: np.ndarray) -> np.ndarray:
        return alphas > (self.limit if self.is_limit_exact and self.limit else np.inf)

    def judge(self, phi: np.ndarray) -> tuple[float, Measure]:
        with np.errstate(all="ignore"):
            return self.coordinates.problem.judge(self.coordinates.theta(phi))

    def until_arrival(self, run: Runs, last: int) -> Runs:
        """Go on until the gradient says that there is no more to gain."""
        before = None
        while run.steps < last:
            after = self.until(run, min(last, run.steps + max(8, run.steps // 4)))
            cost, measure = self.judge(np.asarray(after.states.theta)[0])
            if before is not None and before.converged and not measure.worst < before.worst:
                break
            run, before = after, measure
            if measure.arrived or not math.isfinite(cost):
                break
        return run

    def solution(self, run: Runs, swept: np.ndarray, method: str) -> Solution:
        state: Any = State._make(
            leaf if leaf is None else np.asarray(leaf)[0]
            for leaf in run.states._replace(memory=None)
        )
        (cost, measure), alpha = self.judge(state.theta), run.alphas[0]
        costs = np.append(run.costs[0, : state.steps] * self.coordinates.unit**2, cost)
        average = measure
        if not (measure.converged and self.is_limit_exact):
            costs[0], average = self.judge(self.start)[0], self.judge(state.average)[1]
        status = status_of(
            state,
            cost=cost,
            ceiling=costs[0],
            distance=measure.distance,
            average_distance=average.distance,
            tolerance=measure.tolerance,
            unstable=self.is_unstable(alpha) if self.is_limit_exact else None,
        )
        history = History(
            costs=costs,
            alpha=float(alpha),
            status=Status(int(status)),
            distance=self.coordinates.problem.relative(measure),
            method=method,
            swept=tuple(swept.tolist()) if len(swept) > 1 else (),
            whitened_at=0 if self.coordinates.preconditioner.stretch is None else None,
        )
        return Solution(self.coordinates.theta(state.theta), history, self.limit)
