"""Drive the core's step from the host, for several α side by side, a block of steps at a time.

So no count of steps compiles again, and there is room for progress and for Ctrl-C.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from linreg_jax.core import loop
from linreg_jax.core.arrays import Rows
from linreg_jax.core.compiling import bounded_jit
from linreg_jax.core.loop import Method, Objective, State
from linreg_jax.core.losses import Loss
from linreg_jax.core.penalty import Penalty
from linreg_jax.solvers.coordinates import Coordinates

MAX_BLOCK = 256
SWEEP_STEPS = 28
_BLOCK_WORK = 30_000_000

type Advance = Callable[[Method, np.ndarray, State, int], tuple[State, np.ndarray]]
"""Takes up to so many steps for each α. Gives the new states, and J before each step."""


def on_equivalent_rows(coordinates: Coordinates) -> Advance:
    objective = coordinates.equivalent_objective()
    size = min(2 + _BLOCK_WORK // len(objective.rows.x) // math.prod(coordinates.shape), MAX_BLOCK)

    def advance(method: Method, alphas: np.ndarray, states: State, steps: int) -> Any:
        return _block(objective, method, alphas, states, min(steps, size))

    return advance


def on_batches(
    coordinates: Coordinates, batches: Iterator[Rows], most: int, loss: Loss | None
) -> Advance:
    """Step on stacks of up to `most` batches of standardised rows."""

    def advance(method: Method, alphas: np.ndarray, states: State, steps: int) -> Any:
        stack = next(batches)
        whole = stack.take(np.arange(most) % len(stack.x)) if len(stack.x) < most else stack
        objective = coordinates.objective(whole, loss)
        return _block(objective, method, alphas, states, min(steps, len(stack.x)))

    return advance


def by_passes(coordinates: Coordinates) -> Advance:
    def advance(method: Method, alphas: np.ndarray, states: State, _: int) -> Any:
        points = [
            coordinates.problem.at(coordinates.theta(phi)) for phi in np.asarray(states.theta)
        ]
        gradients = [coordinates.preconditioner.gradient(point.gradient) for point in points]
        costs = np.array([point.cost for point in points]) / coordinates.unit**2
        gradient = np.array(list(map(coordinates.padded, gradients))) / coordinates.unit
        states = _step_along(costs, gradient, coordinates.penalty, method, alphas, states)
        return states, costs[:, None]

    return advance


def _block(
    objective: Objective, method: Method, alphas: np.ndarray, states: State, steps: int
) -> tuple[State, np.ndarray]:
    states, costs = _advance(objective, method, alphas, states, steps)
    return states, np.asarray(costs)[:, :steps]


@bounded_jit
def start(method: Method, alphas: Any, phi: Any) -> State:
    return jax.vmap(lambda alpha: loop.start(method, alpha, phi))(alphas)


@bounded_jit
def short_sweep(objective: Objective, alphas: Any) -> tuple[jax.Array, jax.Array]:
    """Take plain steps from 0 for each α. Give each one's φ, and J before each step."""
    phi = jnp.zeros((objective.rows.x.shape[1] + 1, objective.rows.y.shape[1]))

    def run(alpha: jax.Array) -> tuple[jax.Array, jax.Array]:
        def step(state: State, _: None) -> tuple[State, jax.Array]:
            return loop.step(objective, Method(), alpha, state)[:2]

        last, costs = jax.lax.scan(step, loop.start(Method(), alpha, phi), length=SWEEP_STEPS)
        return last.theta, costs

    return jax.vmap(run)(alphas)


@bounded_jit
def _advance(
    objective: Objective, method: Method, alphas: Any, states: State, steps: Any
) -> tuple[State, jax.Array]:
    def step(index: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        here = (
            objective
            if objective.rows.x.ndim == 2
            else objective.on_batch(objective.rows.take(index))
        )
        states, cost, _ = jax.vmap(functools.partial(loop.step, here, method))(alphas, carry[0])
        return states, carry[1].at[:, index].set(cost)

    return jax.lax.fori_loop(0, steps, step, (states, jnp.zeros((len(alphas), MAX_BLOCK))))


class _Tangent(NamedTuple):
    """J near θ, as one pass knows it, in the form that the core's step takes."""

    theta: jax.Array
    cost: jax.Array
    gradient: jax.Array
    penalty: Penalty
    share: None = None

    def smooth(self, theta: jax.Array) -> jax.Array:
        return (
            self.cost
            - self.penalty.l1_term(self.theta[1:])
            + jnp.vdot(self.gradient, theta - self.theta)
        )


@bounded_jit
def _step_along(
    costs: Any, gradients: Any, penalty: Penalty, method: Method, alphas: Any, states: State
) -> State:
    def step(cost: jax.Array, gradient: jax.Array, alpha: jax.Array, state: State) -> State:
        tangent: Any = _Tangent(state.theta, cost, gradient, penalty)
        return loop.step(tangent, method, alpha, state)[0]

    return jax.vmap(step)(costs, gradients, alphas, states)
