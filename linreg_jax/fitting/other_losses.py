"""Fit under a loss other than squared error."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import AnyArray, Rows
from linreg_jax.core.compiling import as_pytree, pinned
from linreg_jax.core.losses import DEVIATIONS_IN_DELTA, Huber, Loss, Quantile, for_targets
from linreg_jax.data.messages import counted, quoted
from linreg_jax.fitting import findings, inference, loss_errors
from linreg_jax.fitting.job import Job, Outcome
from linreg_jax.solvers import any_loss, strategy
from linreg_jax.solvers.huber import needs_delta
from linreg_jax.solvers.options import Descent
from linreg_jax.solvers.row_problem import RowProblem, Sample
from linreg_jax.sources.sampling import sample

_MAX_SWING = 1e10
"""In robust deviations of the target. Predictions that vary more keep under five digits of it."""


def fit(job: Job, solver: Descent, loss: Loss) -> Outcome:
    factor, basis, k = job.reduced.factor, job.design.basis, len(job.design.targets)
    solution, minima = strategy.other_loss(problems := _problems(job, loss), solver, job.data)
    job.notes.cautions += findings.about_descent(solution, solver)
    slopes = solution.theta[1:] / factor.sd[:, None]
    theta = factor.theta(solution.theta[0], slopes, basis.terms.count)
    if not solver.is_directed:
        _refuse_swamping(job, slopes, np.array([one.sample.spread for one in problems]))
    job.notes.cautions += findings.about_leaks(job, theta, factor.mean_square(slopes))

    uncertainty = findings.why_no_uncertainty(job, solution.history)
    if not (is_known := isinstance(loss, Huber | Quantile)):
        uncertainty = (
            "the formulas hold for squared error, Huber and Quantile, not for another loss"
        )
    white = inference.White(factor, basis, job.settings.intercept, factor.root @ slopes)
    errors = loss_errors.huber if isinstance(loss, Huber) else loss_errors.quantile
    used = recorded([minimum.problem.loss for minimum in minima]) if is_known else name_of(loss)
    figures = (
        np.full(k, np.nan),
        residual_sd(loss, used, k),
        uncertainty or errors(job, minima, white),
    )
    return job.outcome(theta, basis.to_plain(theta), solution.history, *figures)._replace(loss=used)


def residual_sd(given: Any, used: Any, targets: int) -> np.ndarray:
    """Give the robust deviation from which δ was found, if it was."""
    return np.full(targets, used.delta if needs_delta(given) else np.nan) / DEVIATIONS_IN_DELTA


def _refuse_swamping(job: Job, slopes: np.ndarray, spreads: np.ndarray) -> None:
    """A level whose rows are mostly fill values is fitted to them, at the cost of all digits."""
    factor = job.reduced.factor
    swing = np.minimum(np.linalg.norm(factor.root @ slopes, axis=0), factor.y_sd)
    for target in np.flatnonzero((swing > _MAX_SWING * spreads) & (spreads > 0)):
        column = factor.columns[np.argmax(abs(slopes[:, target]) * factor.sd)]
        raise ValueError(
            f"{quoted(job.design.names[1 + column])} singles out rows in which "
            f"{quoted(job.design.targets[target])} is so far out that fitting them leaves no "
            "digits for the others. If it holds a fill value there, mark that as missing."
        )


def _problems(job: Job, loss: Loss) -> list[RowProblem]:
    """Pose each target's problem, on one sample."""
    settings, design, rows, weight = (
        job.settings,
        job.data.design,
        job.condensed.size,
        job.condensed.weight,
    )
    drawn = sample(job.source, any_loss.sample_size(loss, rows, design.columns))
    x, y, weights = design.into(lambda block: block)(drawn)
    check_for_targets(loss, y[:100])
    if jax.tree_util.all_leaves([loss]):  # a plain function, whose parameters JAX cannot see
        loss = pinned(loss, *np.ones((2, 2, y.shape[1])))
    is_even = not np.ptp(weights) and math.isclose(weight, rows * weights[0], rel_tol=1e-12)
    return [
        RowProblem(
            job.reduced.factor,
            job.penalty,
            settings.intercept,
            job.source.working_eps,
            job.source.fold,
            design.then(Partial(_with_target, target)) if y.shape[1] > 1 else design,
            rows,
            weight,
            Sample(x, y[:, target], None if is_even else weights),
            for_target(as_pytree(loss), target, y.shape[1]),
        )
        for target in range(y.shape[1])
    ]


def check_for_targets(loss: Loss, y: Any) -> None:
    """Targets are fitted one by one, which must not change what the loss means."""
    if isinstance(loss, Huber | Quantile):
        if (count := np.size(*vars(loss).values())) not in (1, y.shape[1]):
            raise ValueError(f"{loss} has {count} values for {counted(y.shape[1], 'target')}.")
    elif y.shape[1] > 1:
        guess, y = jnp.asarray(np.tanh(y[::-1]) + np.arange(y.shape[1])[None]), jnp.asarray(y)
        apart = sum(_column(loss, t, guess[:, t], y[:, t]) for t in range(y.shape[1]))
        together = loss(guess, y).reshape(len(y), -1).sum(axis=1)
        if not np.allclose(apart, together, rtol=1e-3, equal_nan=True):
            raise ValueError("The loss mixes the targets. It must work entry by entry.")


def _with_target(target: int, block: Rows) -> Rows:
    return block._replace(y=block.y[:, target, None])


def for_target(loss: Loss, target: int, targets: int) -> Loss:
    """Give one target's part of a loss, which may have a parameter for each."""
    if isinstance(loss, Huber | Quantile):
        return for_targets(loss, [target], targets)
    return loss if targets == 1 else Partial(_column, loss, target)


def _column(loss: Loss, target: int, predictions: AnyArray, y: AnyArray) -> AnyArray:
    losses = loss(predictions[:, None], y[:, None])
    return losses[:, target % losses.shape[1]] if losses.ndim == 2 else losses


def recorded(losses: list[Any]) -> Any:
    """Join the losses of single targets into one, with a parameter for each."""
    if not isinstance(losses[0], Huber | Quantile):
        return losses[0]
    values = [float(value) for loss in losses for value in vars(loss).values()]
    return for_targets(type(losses[0])(values), slice(None), len(values))


def name_of(loss: Any) -> str:
    function = getattr(loss, "func", loss)
    return getattr(function, "__name__", type(function).__name__)
