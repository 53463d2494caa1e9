"""Gradient descent as the textbook has it, for one learning rate or for many at once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.lax import stop_gradient

from linreg_jax.core import loop
from linreg_jax.core.arguments import Bounds, Given, as_penalty
from linreg_jax.core.arrays import (
    AnyArray,
    ArrayLike,
    Rows,
    as_array,
    as_features,
    as_float,
    float_rows,
    require_shape,
)
from linreg_jax.core.bowl import Bowl, measure_bowl, stiffness, varying_columns
from linreg_jax.core.compiling import as_pytree, comparable, quick_jit
from linreg_jax.core.compress import compress_rows
from linreg_jax.core.cost import theta_columns
from linreg_jax.core.entries import Entries
from linreg_jax.core.entry import pure
from linreg_jax.core.loop import Method, Objective, State
from linreg_jax.core.losses import Loss
from linreg_jax.core.moments import Moments
from linreg_jax.core.optimizers import Optimizer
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


@pure
def descend(
    x: ArrayLike | Moments,
    y: ArrayLike | None = None,
    alpha: ArrayLike = 0.01,
    steps: int = 1000,
    *,
    theta: ArrayLike | None = None,
    resume: Run | None = None,
    path: bool = False,
    epsilon: ArrayLike | None = None,
    optimizer: Optimizer | None = optax.sgd,
    batch_size: int | None = None,
    key: ArrayLike = 0,
    weights: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    loss: Loss | None = None,
    bounds: Bounds | None = None,
    intercept: bool = True,
) -> Run:
    """Repeat θ := θ − α·∇J(θ), from `theta` or from 0. Nothing is scaled.

    `resume` goes on from an earlier run, with its optimiser's state and its place in the batches.
    With `epsilon` the run stops once J falls by less than that in one step, converged or not.
    `bounds` is (lower, upper) for the slopes, and `intercept=False` holds θ₀ at 0.
    Moments may stand for x and y.

    >>> run = descend([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0], alpha=0.3, steps=200)
    >>> run.theta.round(3).tolist(), Status(int(run.status)).name
    ([1.0, 2.0], 'CONVERGED')
    """
    if resume is not None and (theta is not None or not isinstance(resume, Run)):
        raise ValueError("resume takes a Run from descend, in place of theta.")
    if callable(alpha):
        raise ValueError(
            "A schedule goes in the optimiser: optimizer=lambda α: optax.sgd(schedule)."
        )
    theta = theta if resume is None else resume.theta
    method = _method(optimizer, batch_size, key, epsilon)
    task, shape = _task(x, y, weights, theta, (l2, l1, bounds), loss, intercept, method, steps)
    alpha = as_array(alpha, "alpha")
    require_shape(alpha, (), "descend takes one alpha. For several, use sweep.")
    task, state = task._replace(method=method.for_alphas(alpha)), getattr(resume, "state", None)
    return _run(*_runs(task, alpha.astype(task.theta.dtype), state, steps, path), shape)


@pure
def sweep(
    x: ArrayLike | Moments,
    y: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    steps: int = 1000,
    *,
    theta: ArrayLike | None = None,
    path: bool = False,
    epsilon: ArrayLike | None = None,
    optimizer: Optimizer | None = optax.sgd,
    batch_size: int | None = None,
    key: ArrayLike = 0,
    weights: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    loss: Loss | None = None,
    bounds: Bounds | None = None,
    intercept: bool = True,
) -> Sweep:
    """Run `descend` for many α under one `vmap`.

    The default is the ladder 0.0001, 0.0003, …, 1. Where plain descent would diverge on all of it,
    or stay stable beyond 10, it is moved by powers of ten.

    >>> result = sweep([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0])
    >>> round(float(result.best_alpha), 4), Status(int(result.status[-1])).name
    (0.3, 'DIVERGED')
    """
    method = _method(optimizer, batch_size, key, epsilon)
    task, shape = _task(x, y, weights, theta, (l2, l1, bounds), loss, intercept, method, steps)
    if alphas is not None:
        alphas = as_array(alphas, "alphas")
        if alphas.ndim != 1 or alphas.size == 0:
            raise ValueError("alphas must be a list of one or more learning rates.")
    task = task._replace(method=method.for_alphas(LADDER if alphas is None else alphas))
    alphas = None if alphas is None else alphas.astype(task.theta.dtype)
    return _sweep(*_runs(task, alphas, None, steps, path), shape)


class _Task(NamedTuple):
    objective: Objective
    method: Method
    theta: Array
    equivalent: Rows
    """Rows with the data's moments, on which the bowl is measured."""
    varying: AnyArray
    """Which columns of [x, y] varied before they were rounded to the dtype."""


def _method(
    optimizer: Optimizer | None, batch_size: int | None, key: AnyArray, epsilon: ArrayLike | None
) -> Method:
    seed = None
    if batch_size is not None:
        is_seed = np.ndim(key) == 0 and jnp.issubdtype(jnp.result_type(key), jnp.integer)
        seed = jax.random.bits(jax.random.key(key) if is_seed else key, (), "uint32")
    epsilon = epsilon if isinstance(epsilon, float | None) else as_array(epsilon, "epsilon")
    return Method(epsilon, seed, comparable(optimizer or optax.sgd), batch_size)


def _task(
    x: ArrayLike | Moments,
    y: ArrayLike | None,
    weights: ArrayLike | None,
    theta: ArrayLike | None,
    penalties: tuple[ArrayLike, ArrayLike, Bounds | None],
    loss: Loss | None,
    intercept: bool,
    method: Method,
    steps: int,
) -> tuple[_Task, tuple[int, ...]]:
    """Check the arguments. Also give the shape of θ."""
    loop.check_count("steps", steps, least=0)
    x = as_features(x, in_batches=method.batch_size is not None)
    given = Given.of(x, y, weights, theta)
    penalty = as_penalty(given.slopes, *penalties)
    method.check(penalty.is_smooth)
    theta = as_array(np.zeros(given.shape) if theta is None else theta, "theta").astype(given.dtype)
    columns = theta_columns(theta, given.shape)
    rows, equivalent, varying = _rows(given, loss is not None or method.batch_size is not None)
    objective = Objective(rows, penalty, loss=as_pytree(loss), intercept=bool(intercept))
    return _Task(objective, method, columns, equivalent, varying), given.shape


def _rows(given: Given, needs_rows: bool) -> tuple[Rows, Rows, AnyArray]:
    """Give the rows to step on, those to measure on, and which columns vary.

    Equivalent rows are used where that is exact and cheaper.
    """
    data, shape, dtype = given
    if isinstance(data, Moments):
        if needs_rows:
            raise ValueError("loss and batch_size need the rows, which moments do not hold.")
        equivalent, varying = compress_rows(data, dtype)
        return equivalent, equivalent, varying
    if isinstance(data.x, Entries):
        rows = _even(float_rows(data._replace(x=as_float(data.x, dtype).canonical()), dtype))
    elif len(data.x) <= 2 * (shape[0] + 1):
        rows = _even(float_rows(data, dtype))
    else:
        equivalent, varying = compress_rows(data, dtype)
        return _even(float_rows(data, dtype)) if needs_rows else equivalent, equivalent, varying
    return rows, rows, varying_columns(data, rows)


def _even(rows: Rows) -> Rows:
    """Give the weights the mean 1, as mini-batches need."""
    return (
        rows if rows.weights is None else rows._replace(weights=rows.weights / rows.weights.mean())
    )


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


def _runs(
    task: _Task, alphas: AnyArray | None, state: State | None, steps: int, path: bool
) -> tuple[_Task, Bowl, _Record]:
    """Take the steps, for one α or for several. Only they are worth the compiler's effort."""
    bowl, alphas, first = _start(task, alphas, state)
    return task, bowl, _steps(task, bowl, alphas, first, steps, path)


def _for_each(alphas: Array, function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.vmap(function) if alphas.ndim else function


@quick_jit()
def _start(task: _Task, alphas: Array | None, state: State | None) -> tuple[Bowl, Array, State]:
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
def _steps(task: _Task, bowl: Bowl, alphas: Array, first: State, steps: int, path: bool) -> _Record:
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
def _sweep(task: _Task, bowl: Bowl, records: _Record, shape: tuple[int, ...]) -> Sweep:
    runs = jax.vmap(lambda record: _run(task, bowl, record, shape))(records)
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
def _run(task: _Task, bowl: Bowl, record: _Record, shape: tuple[int, ...]) -> Run:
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
