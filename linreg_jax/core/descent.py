"""Gradient descent as the textbook has it, for one learning rate or for many at once."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from linreg_jax.core.arguments import Bounds, Given, as_penalty, check_count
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
from linreg_jax.core.compiling import as_pytree, comparable
from linreg_jax.core.compress import compress_rows
from linreg_jax.core.convergence import varying_columns
from linreg_jax.core.cost import theta_columns
from linreg_jax.core.entries import Entries
from linreg_jax.core.loop import Method, Objective
from linreg_jax.core.losses import Loss
from linreg_jax.core.moments import Moments
from linreg_jax.core.optimizers import Optimizer
from linreg_jax.core.pure import pure
from linreg_jax.core.rates import LADDER
from linreg_jax.core.runs import Run, Sweep, Task, as_run, as_sweep, take_steps


@pure
def descend(
    x: ArrayLike | Moments,
    y: ArrayLike | None = None,
    alpha: ArrayLike | None = None,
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
    By default α is that run's, or else 0.01.
    With `epsilon` the run stops once J falls by less than that in one step, converged or not.
    `bounds` is (lower, upper) for the slopes, and `intercept=False` holds θ₀ at 0.
    Moments may stand for x and y.

    >>> from linreg_jax import Status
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
    alpha = getattr(resume, "alpha", 0.01) if alpha is None else alpha
    method = _method(optimizer, batch_size, key, epsilon)
    task, shape = _task(x, y, weights, theta, (l2, l1, bounds), loss, intercept, method, steps)
    alpha = as_array(alpha, "alpha")
    require_shape(alpha, (), "descend takes one alpha. For several, use sweep.")
    task, state = task._replace(method=method.for_alphas(alpha)), getattr(resume, "state", None)
    return as_run(*take_steps(task, alpha.astype(task.theta.dtype), state, steps, path), shape)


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

    >>> from linreg_jax import Status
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
    return as_sweep(*take_steps(task, alphas, None, steps, path), shape)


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
) -> tuple[Task, tuple[int, ...]]:
    """Check the arguments. Also give the shape of θ."""
    check_count("steps", steps, least=0)
    x = as_features(x, in_batches=method.batch_size is not None)
    given = Given.of(x, y, weights, theta)
    penalty = as_penalty(given.slopes, *penalties)
    method.check(penalty.is_smooth)
    theta = as_array(np.zeros(given.shape) if theta is None else theta, "theta").astype(given.dtype)
    columns = theta_columns(theta, given.shape)
    rows, equivalent, varying = _rows(given, loss is not None or method.batch_size is not None)
    targets = rows.y.shape[1:] if rows.y.shape[1] > 1 else ()
    loss = as_pytree(loss, (method.batch_size or rows.y.shape[0], *targets))
    objective = Objective(rows, penalty, loss=loss, intercept=bool(intercept))
    return Task(objective, method, columns, equivalent, varying), given.shape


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
