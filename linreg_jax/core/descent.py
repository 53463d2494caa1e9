"""Gradient descent as the textbook has it, for one learning rate or for many at once."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.lax import stop_gradient

from linreg_jax.core import loop
from linreg_jax.core.arrays import (
    AnyArray,
    ArrayLike,
    Rows,
    as_array,
    as_float,
    as_rows,
    float_dtype,
    float_rows,
    is_zero,
    require_shape,
    varies,
)
from linreg_jax.core.compiling import as_pytree, comparable
from linreg_jax.core.compress import compress_rows
from linreg_jax.core.cost import theta_columns
from linreg_jax.core.entry import pure
from linreg_jax.core.loop import Method, Objective, State
from linreg_jax.core.losses import Loss
from linreg_jax.core.optimizers import Optimizer
from linreg_jax.core.penalty import Penalty, by_feature
from linreg_jax.core.rates import LADDER, best_run, ladder
from linreg_jax.core.status import Bowl, Status, measure_bowl, status_of, stiffness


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


@pure
def descend(
    x: ArrayLike,
    y: ArrayLike,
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
) -> Run:
    """Repeat θ := θ − α·∇J(θ), from `theta` or from 0. Nothing is scaled.

    `resume` goes on from an earlier run, with its optimiser's state and its place in the batches.
    With `epsilon` the run stops once J falls by less than that in one step, converged or not.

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
    task, shape = _task(x, y, theta, weights, l2, l1, loss, method, steps)
    alpha = as_array(alpha, "alpha")
    require_shape(alpha, (), "descend takes one alpha. For several, use sweep.")
    task, state = task._replace(method=method.for_alphas(alpha)), getattr(resume, "state", None)
    run = _descend(task, as_float(alpha, task.theta.dtype), state, steps, path)
    trail = None if run.path is None else run.path.reshape(-1, *shape)
    return run._replace(theta=run.theta.reshape(shape), path=trail)


@pure
def sweep(
    x: ArrayLike,
    y: ArrayLike,
    alphas: ArrayLike | None = None,
    steps: int = 1000,
    *,
    theta: ArrayLike | None = None,
    epsilon: ArrayLike | None = None,
    optimizer: Optimizer | None = optax.sgd,
    batch_size: int | None = None,
    key: ArrayLike = 0,
    weights: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    loss: Loss | None = None,
) -> Sweep:
    """Run `descend` for many α under one `vmap`.

    The default is the ladder 0.0001, 0.0003, …, 1. Where plain descent would diverge on all of it,
    or stay stable beyond 10, it is moved by powers of ten.

    >>> result = sweep([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0])
    >>> round(float(result.best_alpha), 4), Status(int(result.status[-1])).name
    (0.3, 'DIVERGED')
    """
    method = _method(optimizer, batch_size, key, epsilon)
    task, shape = _task(x, y, theta, weights, l2, l1, loss, method, steps)
    if alphas is not None:
        alphas = as_array(alphas, "alphas")
        if alphas.ndim != 1 or alphas.size == 0:
            raise ValueError("alphas must be a list of one or more learning rates.")
    task = task._replace(method=method.for_alphas(LADDER if alphas is None else alphas))
    result = _sweep(task, None if alphas is None else as_float(alphas, task.theta.dtype), steps)
    return result._replace(thetas=result.thetas.reshape(-1, *shape))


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
    x: ArrayLike,
    y: ArrayLike,
    theta: ArrayLike | None,
    weights: ArrayLike | None,
    l2: ArrayLike,
    l1: ArrayLike,
    loss: Loss | None,
    method: Method,
    steps: int,
) -> tuple[_Task, tuple[int, ...]]:
    """Check the arguments, and use equivalent rows where that is exact and cheaper."""
    loop.check_count("steps", steps, least=0)
    method.check(is_smooth=is_zero(l1))
    (data, targets), dtype = as_rows(x, y, weights), float_dtype(theta, x, y)
    m, n = data.x.shape
    tall = m > 2 * (n + 2)
    equivalent, varying = (
        compress_rows(data, dtype) if tall else (float_rows(data, dtype), _varying(data))
    )
    needs_rows = loss is not None or method.batch_size is not None
    rows = float_rows(data, dtype) if tall and needs_rows else equivalent
    if rows.weights is not None:
        rows = rows._replace(weights=rows.weights / jnp.mean(rows.weights))
    l1_or_none = None if is_zero(l1) else by_feature(as_float(l1, dtype, "l1"))
    penalty = Penalty(by_feature(as_float(l2, dtype, "l2")), l1_or_none)
    objective = Objective(rows, penalty, loss=as_pytree(loss))
    theta = (
        jnp.zeros((n + 1, *targets), dtype) if theta is None else as_float(theta, dtype, "theta")
    )
    return _Task(
        objective, method, theta_columns(theta, rows, targets), equivalent, varying
    ), theta.shape


def _varying(rows: Rows) -> AnyArray:
    """Tell which columns vary among the rows that count, in the precision in which they came."""
    xp = np if all(isinstance(array, np.ndarray | None) for array in rows) else jnp
    dtype = np.float64 if xp is np else float_dtype(rows.x, rows.y)
    values = xp.concatenate([rows.x, rows.y], axis=1, dtype=dtype)
    present = True if rows.weights is None else (rows.weights != 0)[:, None]
    high = xp.max(values, axis=0, where=present, initial=-np.inf)
    with np.errstate(all="ignore"):
        return varies(high, high - xp.min(values, axis=0, where=present, initial=np.inf))


@functools.partial(jax.jit, static_argnames=["steps", "path"])
def _descend(task: _Task, alpha: Array, state: State | None, steps: int, path: bool) -> Run:
    return _run(task, _bowl(task), alpha, state, steps, path)


@functools.partial(jax.jit, static_argnames="steps")
def _sweep(task: _Task, alphas: Array | None, steps: int) -> Sweep:
    bowl = _bowl(task)
    limit = 2 / bowl.curvature
    if alphas is None:
        alphas = ladder(limit) if task.method.plain else jnp.asarray(LADDER, limit.dtype)
    runs = jax.vmap(lambda alpha: _run(task, bowl, alpha, None, steps, path=False))(alphas)
    diverged = runs.status == int(Status.DIVERGED)
    best = alphas[best_run(diverged, runs.steps_to_converge, runs.costs[:, -1])]
    best = jnp.where(diverged.all(), jnp.nan, best)
    return Sweep(alphas, runs.theta, runs.costs, runs.status, runs.steps_to_converge, best, limit)


def _bowl(task: _Task) -> Bowl:
    return measure_bowl(*stop_gradient((task.equivalent, task.objective)), task.varying)


def _run(task: _Task, bowl: Bowl, alpha: Array, state: State | None, steps: int, path: bool) -> Run:
    objective, method = task.objective, task.method
    batched = method.batch_size is not None

    def remaining(theta: Array, gradient: Array) -> Array:
        distance = bowl.distance(*stop_gradient((objective, theta, gradient)))
        return jnp.max(distance / bowl.tolerance)

    def about_to_overflow(state: State) -> Array:
        """Stop short of ∞, because 0 · ∞ in one run would spoil the gradients of all the others."""
        growth = stop_gradient(alpha * bowl.curvature)
        near_limit = state.cost * growth**4 > jnp.finfo(alpha.dtype).max ** 0.9
        return method.plain & (growth > 2) & (state.steps > 0) & near_limit

    def recorded_step(state: State, _: None) -> tuple[State, tuple[Array, Array, Array | None]]:
        halted = about_to_overflow(state)
        after, cost, gradient = loop.step(objective, method, jnp.where(halted, 0, alpha), state)
        cost = jnp.where(halted, jnp.inf, cost)
        far = jnp.full_like(cost, jnp.inf) if batched else remaining(state.theta, gradient)
        return after, (cost, far, state.theta if path else None)

    if state is None:
        first = loop.start(method, alpha, task.theta)
    else:
        first = loop.resume(objective, method, alpha, state)
    last, (costs, distances, thetas) = jax.lax.scan(recorded_step, first, length=steps)
    smooth, gradient = jax.value_and_grad(objective.smooth)(last.theta)
    costs = jnp.append(
        costs,
        jnp.where(
            about_to_overflow(last), jnp.inf, smooth + objective.penalty.l1_term(last.theta[1:])
        ),
    )
    if batched:
        costs = costs.at[0].set(objective(first.theta))
    distances = jnp.append(distances, remaining(last.theta, gradient))

    allowed = stiffness(*stop_gradient((objective, last.theta)))
    has_limit = method.plain and objective.loss is None and not batched
    status = status_of(
        last,
        cost=costs[-1],
        # Noise lifts J a little above a start that was near the optimum. That is not divergence.
        ceiling=jnp.maximum(costs[0], objective(0 * task.theta)),
        distance=distances[-1],
        average_distance=remaining(last.average, jax.grad(objective.smooth)(last.average)),
        tolerance=allowed,
        unstable=(alpha * bowl.curvature > 2) | (alpha < 0) if has_limit else None,
    )
    near = distances <= allowed
    arrival = jnp.max(jnp.where(near, 0, jnp.arange(1, steps + 2, dtype=jnp.int32)))
    return Run(
        theta=last.theta,
        costs=costs,
        status=status,
        steps_to_converge=jnp.where(status == int(Status.CONVERGED), arrival, -1),
        alpha=alpha,
        largest_stable_alpha=2 / bowl.curvature,
        state=last,
        path=None if thetas is None else jnp.concatenate([thetas, last.theta[None]]),
    )
