"""`fit`: reduce the data, reach the optimum, refine it, and say how sure it is."""

from typing import Any, Unpack

from linreg_jax.core import threads
from linreg_jax.core.scaling import needs_ranges
from linreg_jax.data.notes import warn
from linreg_jax.fitting import findings, least_squares, other_losses
from linreg_jax.fitting.design import terms_for
from linreg_jax.fitting.first_pass import condense
from linreg_jax.fitting.job import Job, Outcome, Settings
from linreg_jax.fitting.model import Model
from linreg_jax.fitting.reduction import trusted_factor
from linreg_jax.solvers.options import Descent, Exact
from linreg_jax.sources import shuffling
from linreg_jax.sources.opening import Data, DataOptions, open_source
from linreg_jax.sources.source import Source


def fit(
    x: Data,
    y: Any = None,
    *,
    degree: int = 1,
    intercept: bool = True,
    l1: float = 0.0,
    l2: float = 0.0,
    solver: Descent | Exact | None = None,
    robust: bool | str = False,
    **options: Unpack[DataOptions],
) -> Model:
    """Fit a linear model, by default by gradient descent that needs no tuning.

    Args:
        x: An array; a table, which is a frame, a path or a list of them; a stream of (x, y)
            batches; or `Moments`.
        y: An array, or for a table the target's name or expression, or a list of those.
        degree: Fit all products of up to so many features.
        intercept: If false, θ₀ is 0.
        l1: The lasso penalty on the coefficients of the standardised columns.
        l2: The ridge penalty on them.
        solver: `Descent(...)`, which also takes another loss, or `Exact()`.
        robust: True, or "HC0" to "HC3", for standard errors that allow unequal variances.
        **options: `weights`, and for a table `features`, `categorical`, `baseline`, `drop` and
            `reading`.

    >>> model = fit([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0])
    >>> model.theta.tolist(), model.predict([10.0]).tolist()
    ([1.0, 2.0], [21.0])
    """
    settings = Settings.checked(intercept, l1, l2, solver, robust)
    source = open_source(x, y, options, settings.intercept)
    solver = settings.solver
    if isinstance(solver, Descent) and solver.batch_size is not None:
        shuffling.check_can_shuffle(source)
    if solver.loss is not None:
        source.require_passes("Another loss needs")
    with threads.blas_for(terms_for(source.schema, degree).count):
        job = _reduced(settings, source, degree)
        job.notes.cautions += findings.about_columns(job)
        if isinstance(solver, Descent) and solver.loss is not None:
            outcome = other_losses.fit(job, solver, solver.loss)
        else:
            outcome = least_squares.fit(job)
    warn(job.notes.cautions)
    return _model(job, outcome)


def _reduced(settings: Settings, source: Source, degree: int) -> Job:
    condensed = condense(source, degree, settings.powers, needs_ranges(settings.solver.scaling))
    is_refined = least_squares.may_refine(settings, source)  # which finds the residual itself
    is_refined &= least_squares.is_small(condensed.design, condensed.size)
    residual = not (is_refined or settings.penalised or settings.solver.loss)
    reduced = trusted_factor(
        condensed, source, settings.intercept, settings.l1, settings.l2, residual
    )
    return Job(settings, source, condensed, reduced, source.notes())


def _model(job: Job, outcome: Outcome) -> Model:
    uncertainty = outcome.uncertainty
    return Model(
        design=job.design,
        _theta=outcome.theta,
        _basis_theta=outcome.basis_theta,
        _relations=job.reduced.relations,
        has_intercept=job.settings.intercept,
        loss=outcome.loss,
        l1=job.settings.l1,
        l2=job.settings.l2,
        rows=job.condensed.size,
        dof=job.dof,
        r2_by_target=outcome.r2,
        residual_sd_by_target=outcome.residual_sd,
        uncertainty=None if isinstance(uncertainty, str) else uncertainty,
        why_no_uncertainty=uncertainty if isinstance(uncertainty, str) else None,
        history=outcome.history,
        notes=(*job.notes.decisions, *job.notes.cautions),
        device=job.source.device_name,
        moments=job.condensed.moments,
    )
