"""Drive the core's step from the host, for several α side by side, a block of steps at a time.

So no count of steps compiles again, and there is room for progress and for Ctrl-C.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from linreg_jax.core import loop
from linreg_jax.core.arrays import AnyArray, Rows
from linreg_jax.core.compiling import bounded_jit, padded_size
from linreg_jax.core.cost import l1_penalty
from linreg_jax.core.loop import Method, Objective, State
from linreg_jax.core.losses import Loss
from linreg_jax.solvers.preconditioner import Preconditioner
from linreg_jax.solvers.problem import LeastSquares, Problem

MAX_BLOCK = 256
_BLOCK_WORK = 3e7

Advance: TypeAlias = Callable[[Method, np.ndarray, Any, int], tuple[State, np.ndarray]]
"""Takes up to so many steps for each α. Gives the new states, and J before each step."""


@dataclasses.dataclass(frozen=True)
class Coordinates:
    """The loop's φ: preconditioned, in a unit of y, and padded so that shapes share a program."""

    problem: Problem
    preconditioner: Preconditioner
    unit: float
    shape: tuple[int, int]

    def theta(self, phi: AnyArray) -> np.ndarray:
        used = np.asarray(phi)[: self.preconditioner.size + 1, : len(self.problem.y_centre)]
        return self.preconditioner.theta(self.unit * used)

    def padded(self, phi: np.ndarray) -> np.ndarray:
        full = np.zeros(self.shape)
        full[: len(phi), : phi.shape[1]] = phi
        return full

    def _for_slopes(self, values: np.ndarray) -> np.ndarray:
        return np.append(values, np.zeros(self.shape[0] - 1 - len(values)))

    @property
    def l1(self) -> np.ndarray | None:
        l1, stretch = self.problem.l1, self.preconditioner.stretch
        return self._for_slopes(l1 * stretch / self.unit) if l1 and stretch is not None else None

    @functools.cached_property
    def _mixing(self) -> np.ndarray:
        mixing = self.preconditioner.mixing()
        n, size = mixing.shape
        return np.pad(mixing, [(0, padded_size(n) - n), (0, self.shape[0] - 1 - size)])

    def objective(self, rows: Rows, loss: Loss | None = None) -> Objective:
        """Give J of φ, on rows whose x is the standardised columns."""
        problem, stretch = self.problem, self.preconditioner.stretch
        n, unit = len(problem.factor.columns), np.float64(self.unit)
        x = np.zeros((*rows.x.shape[:-1], padded_size(n)))
        y = np.zeros((*rows.y.shape[:-1], self.shape[1]))
        x[..., :n], y[..., : rows.y.shape[-1]] = rows.x - self.preconditioner.offset, rows.y
        if stretch is None:
            l2, mixing = np.array(problem.l2), self._mixing
        else:
            x[..., :n] *= stretch
            l2, mixing = self._for_slopes(problem.l2 * stretch**2), None
        return Objective(
            Rows(x, y, rows.weights), l2, self.l1, unit, loss, mixing, problem.intercept
        )


def on_equivalent_rows(problem: LeastSquares, coordinates: Coordinates) -> Advance:
    objective = coordinates.objective(
        problem.equivalent_rows(padded_size(len(problem.factor.root)))
    )
    size = int(
        np.clip(_BLOCK_WORK / len(objective.rows.x) / np.prod(coordinates.shape), 2, MAX_BLOCK)
    )
    return lambda method, alphas, states, most: _block(
        objective, method, alphas, states, min(most, size)
    )


def on_batches(
    coordinates: Coordinates, batches: Iterator[Rows], most: int, loss: Loss | None
) -> Advance:
    """Step on stacks of up to `most` batches of standardised rows."""

    def advance(
        method: Method, alphas: np.ndarray, states: Any, steps: int
    ) -> tuple[State, np.ndarray]:
        stack = next(batches)
        whole = stack.take(np.arange(most) % len(stack.x)) if len(stack.x) < most else stack
        objective = coordinates.objective(whole, loss)
        return _block(objective, method, alphas, states, min(steps, len(stack.x)))

    return advance


def by_passes(problem: Problem, coordinates: Coordinates) -> Advance:
    def advance(
        method: Method, alphas: np.ndarray, states: Any, _: int
    ) -> tuple[State, np.ndarray]:
        points = [problem.at(coordinates.theta(phi)) for phi in np.asarray(states.theta)]
        gradients = [coordinates.preconditioner.gradient(point.gradient) for point in points]
        costs = np.array([point.cost for point in points]) / coordinates.unit**2
        gradient = np.array(list(map(coordinates.padded, gradients))) / coordinates.unit
        return _step_along(costs, gradient, coordinates.l1, method, alphas, states), costs[:, None]

    return advance


def _block(
    objective: Objective, method: Method, alphas: np.ndarray, states: Any, steps: int
) -> tuple[State, np.ndarray]:
    states, costs = _advance(objective, method, alphas, states, steps)
    return states, np.asarray(costs)[:, :steps]


def _started(method: Method, alphas: Any, phi: Any) -> State:
    return jax.vmap(lambda alpha: loop.start(method, alpha, phi))(alphas)


start = bounded_jit(_started)


@bounded_jit
def _advance(
    objective: Objective, method: Method, alphas: Any, states: Any, steps: Any
) -> tuple[State, jax.Array]:
    def step(index: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        here = (
            objective
            if objective.rows.x.ndim == 2
            else objective.on_batch(objective.rows.take(index))
        )
        states, cost, _ = jax.vmap(functools.partial(loop.step, here, method))(alphas, carry[0])
        return states, carry[1].at[:, index].set(cost)

    # Given a φ it starts too, which spares a fit of one block a second program.
    states = states if isinstance(states, State) else _started(method, alphas, states)
    return jax.lax.fori_loop(0, steps, step, (states, jnp.zeros((len(alphas), MAX_BLOCK))))


class _Tangent(NamedTuple):
    """J near θ, as one pass knows it, in the form that the core's step takes."""

    theta: jax.Array
    cost: jax.Array
    gradient: jax.Array
    l1: jax.Array | None
    share: None = None

    def smooth(self, theta: jax.Array) -> jax.Array:
        return self.cost - self.l1_term(self.theta) + jnp.vdot(self.gradient, theta - self.theta)

    def l1_term(self, theta: jax.Array) -> Any:
        return 0 if self.l1 is None else l1_penalty(theta, self.l1)


@bounded_jit
def _step_along(
    costs: Any, gradients: Any, l1: Any, method: Method, alphas: Any, states: State
) -> State:
    def step(cost: jax.Array, gradient: jax.Array, alpha: jax.Array, state: State) -> State:
        tangent: Any = _Tangent(state.theta, cost, gradient, l1)
        return loop.step(tangent, method, alpha, state)[0]

    return jax.vmap(step)(costs, gradients, alphas, states)
