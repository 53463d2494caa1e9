"""Fit under a loss other than squared error."""

import math

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import Rows
from linreg_jax.core.losses import Huber, Loss, Quantile
from linreg_jax.data.messages import quoted
from linreg_jax.fitting import cautions, inference, loss_errors, target_losses
from linreg_jax.fitting.job import Job, Outcome
from linreg_jax.solvers import any_loss, strategy
from linreg_jax.solvers.options import Descent
from linreg_jax.solvers.row_problem import RowProblem
from linreg_jax.solvers.target_sample import TargetSample
from linreg_jax.sources.sampling import sample

_MAX_SWING = 1e10
"""In robust deviations of the target. Predictions that vary more keep under five digits of it."""


def fit(job: Job, solver: Descent, loss: Loss) -> Outcome:
    factor, basis, k = job.factored.factor, job.design.basis, len(job.design.targets)
    solution, minima = strategy.other_loss(problems := _problems(job, loss), solver, job.data)
    job.notes.cautions += cautions.about_descent(solution, solver)
    slopes = solution.theta[1:] / factor.sd[:, None]
    theta = factor.theta(solution.theta[0], slopes, basis.terms.count)
    if not solver.is_manual:
        _refuse_swamping(job, slopes, np.array([one.sample.spread for one in problems]))
    job.notes.cautions += cautions.about_leaks(job, theta, factor.mean_square(slopes))

    uncertainty = cautions.why_no_uncertainty(job, solution.history)
    if not isinstance(loss, Huber | Quantile):
        uncertainty = (
            "the formulas hold for squared error, Huber and Quantile, not for another loss"
        )
    white = inference.WhitenedFit(factor, basis, job.settings.intercept, factor.root @ slopes)
    errors = loss_errors.huber if isinstance(loss, Huber) else loss_errors.quantile
    used = target_losses.joined(loss, [minimum.problem.loss for minimum in minima])
    figures = (
        np.full(k, np.nan),
        target_losses.residual_sd(loss, used, k),
        uncertainty or errors(job, minima, white),
    )
    return job.outcome(theta, basis.to_plain(theta), solution.history, *figures)._replace(loss=used)


def _refuse_swamping(job: Job, slopes: np.ndarray, spreads: np.ndarray) -> None:
    """A level whose rows are mostly fill values is fitted to them, at the cost of all digits."""
    factor = job.factored.factor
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
    is_even = not np.ptp(weights) and math.isclose(weight, rows * weights[0], rel_tol=1e-12)
    return [
        RowProblem(
            job.factored.factor,
            job.penalty,
            settings.intercept,
            job.source.working_eps,
            job.source.fold,
            design.then(Partial(_with_target, target)) if y.shape[1] > 1 else design,
            rows,
            weight,
            TargetSample(x, y[:, target], None if is_even else weights),
            own,
        )
        for target, own in enumerate(target_losses.split(loss, y[:100]))
    ]


def _with_target(target: int, block: Rows) -> Rows:
    return block._replace(y=block.y[:, target, None])
