"""Take a fixed count of steps, for one α or for several, and judge where they end."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from linreg_jax.core import loop
from linreg_jax.core.arrays import (
    AnyArray,
    Rows,
)
from linreg_jax.core.compiling import quick_jit
from linreg_jax.core.convergence import Bowl, measure_bowl, stiffness
from linreg_jax.core.loop import Method, Objective, State
from linreg_jax.core.rates import LADDER, best_run, ladder
from linreg_jax.core.status import Status, status_of


class Run(NamedTuple):
    """One run of descent."""

    theta: Array
    costs: Array
    """J before the first step and after each. Between the ends, mini-batches give their own J."""
    status: Array
    steps_to_converge: Array
    """The step from which the run stays converged, or −1."""
    alpha: Array
    largest_stable_alpha: Array
    """2 / λ for the greatest curvature λ: the limit of plain descent on squared error."""
    state: State
    """What `resume=` goes on from."""
    path: Array | None
    """θ before the first step and after each, if it was asked for."""


class Sweep(NamedTuple):
    """One run for each α, along the first axis."""

    alphas: Array
    thetas: Array
    costs: Array
    status: Array
    steps_to_converge: Array
    best_alpha: Array
    """The α that converged soonest, or else reached the lowest J. NaN if all diverged."""
    largest_stable_alpha: Array
    paths: Array | None = None
    """Each run's θ before the first step and after each, if they were asked for."""


class Task(NamedTuple):
    objective: Objective
    method: Method
    theta: Array
    equivalent: Rows
    """Rows with the data's moments, on which the bowl is measured."""
    varying: AnyArray
    """Which columns of [x, y] varied before they were rounded to the dtype."""


class _Record(NamedTuple):
    """What the steps of a run leave behind. In a sweep each field has an axis for α."""

    alpha: Array
    first: Array
    """θ at the start."""
    last: State
    last_far: Array
    """The last gradient by whose estimate the run had not converged."""
    costs: Array
    distances: Array
    thetas: Array | None


def take_steps(
    task: Task, alphas: AnyArray | None, state: State | None, steps: int, path: bool
) -> tuple[Task, Bowl, _Record]:
    """Take the steps, for one α or for several. Only they are worth the compiler's effort."""
    bowl, alphas, first = _start(task, alphas, state)
    return task, bowl, _steps(task, bowl, alphas, first, steps, path)


def _for_each(alphas: Array, function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.vmap(function) if alphas.ndim else function


@quick_jit()
def _start(task: Task, alphas: Array | None, state: State | None) -> tuple[Bowl, Array, State]:
    objective, method = task.objective, task.method
    bowl = measure_bowl(*stop_gradient((task.equivalent, objective)), task.varying)
    if alphas is None:
        limit = 2 / bowl.curvature
        alphas = ladder(limit) if method.plain else jnp.asarray(LADDER, limit.dtype)

    def start(alpha: Array) -> State:
        if state is None:
            return loop.start(method, alpha, objective.feasible(task.theta))
        feasible = state._replace(theta=objective.feasible(state.theta))
        return loop.resume(objective, method, alpha, feasible)

    return bowl, alphas, _for_each(alphas, start)(alphas)


@quick_jit("steps", "path", loops=True)
def _steps(task: Task, bowl: Bowl, alphas: Array, first: State, steps: int, path: bool) -> _Record:
    objective, method = task.objective, task.method

    def step(alpha: Array, carry: tuple[State, Array], _: None) -> tuple[Any, Any]:
        state, last_far = carry
        halted = _is_about_to_overflow(method, bowl, alpha, state)
        after, cost, gradient = loop.step(objective, method, jnp.where(halted, 0, alpha), state)
        cost, gradient = (
            jnp.where(halted, jnp.inf, cost),
            bowl.gradient(objective, state.theta, gradient),
        )
        distance = jnp.full_like(cost, jnp.inf) if method.batch_size else bowl.estimate(gradient)
        if bowl.is_sparse:
            last_far = jnp.where(distance > 1, gradient, last_far)
        return (after, last_far), (cost, distance, state.theta if path else None)

    def run(alpha: Array, first: State) -> _Record:
        carry = first, jnp.zeros_like(first.theta)
        (last, far), trail = jax.lax.scan(functools.partial(step, alpha), carry, length=steps)
        return _Record(alpha, first.theta, last, far, *trail)

    return _for_each(alphas, run)(alphas, first)


def _is_about_to_overflow(method: Method, bowl: Bowl, alpha: Array, state: State) -> Array:
    """Stop short of ∞, because 0 · ∞ in one run would spoil the gradients of all the others."""
    growth = stop_gradient(alpha * bowl.curvature)
    near_limit = state.cost * growth**4 > jnp.finfo(alpha.dtype).max ** 0.9
    return method.plain & (growth > 2) & (state.steps > 0) & near_limit


@quick_jit("shape")
def as_sweep(task: Task, bowl: Bowl, records: _Record, shape: tuple[int, ...]) -> Sweep:
    runs = jax.vmap(lambda record: as_run(task, bowl, record, shape))(records)
    diverged = runs.status == int(Status.DIVERGED)
    best = runs.alpha[best_run(diverged, runs.steps_to_converge, runs.costs[:, -1])]
    return Sweep(
        alphas=runs.alpha,
        thetas=runs.theta,
        costs=runs.costs,
        status=runs.status,
        steps_to_converge=runs.steps_to_converge,
        best_alpha=jnp.where(diverged.all(), jnp.nan, best),
        largest_stable_alpha=2 / bowl.curvature,
        paths=runs.path,
    )


@quick_jit("shape")
def as_run(task: Task, bowl: Bowl, record: _Record, shape: tuple[int, ...]) -> Run:
    """Complete a run's record with its end, and judge it."""
    (objective, method), (alpha, first, last, last_far, costs, distances, thetas) = task[:2], record
    smooth, gradient = jax.value_and_grad(objective.smooth)(last.theta)
    cost = smooth + objective.penalty.l1_term(last.theta[1:])
    halted = _is_about_to_overflow(method, bowl, alpha, last)
    costs = jnp.append(costs, jnp.where(halted, jnp.inf, cost))
    if method.batch_size:
        costs = costs.at[0].set(objective(first))

    allowed = stiffness(*stop_gradient((objective, last.theta)))
    gradient = bowl.gradient(objective, last.theta, gradient)
    of_average = bowl.gradient(objective, last.average, jax.grad(objective.smooth)(last.average))
    distance, average_distance = bowl.distance(gradient, allowed), bowl.estimate(of_average)
    if bowl.is_sparse:  # estimates are corrected by a gradient that is measured both ways
        distances *= jnp.where(last_far.any(), bowl.distance(last_far) / bowl.estimate(last_far), 1)
        average_distance *= distance / bowl.estimate(gradient)
    has_limit = method.plain and objective.loss is None and not method.batch_size
    status = status_of(
        last,
        cost=costs[-1],
        # Noise lifts J a little above a start that was near the optimum. That is not divergence.
        ceiling=jnp.maximum(costs[0], objective(objective.feasible(0 * task.theta))),
        distance=distance,
        average_distance=average_distance,
        tolerance=allowed,
        unstable=(alpha * bowl.curvature > 2) | (alpha < 0) if has_limit else None,
    )
    near = jnp.append(distances, distance) <= allowed
    arrival = jnp.max(jnp.where(near, 0, jnp.arange(1, len(near) + 1, dtype=jnp.int32)))
    if thetas is not None:
        thetas = jnp.concatenate([thetas, last.theta[None]]).reshape(-1, *shape)
    return Run(
        theta=last.theta.reshape(shape),
        costs=costs,
        status=status,
        steps_to_converge=jnp.where(status == int(Status.CONVERGED), arrival, -1),
        alpha=alpha,
        largest_stable_alpha=2 / bowl.curvature,
        state=last,
        path=thetas,
    )
