"""Fit from a dense factor of the columns' covariance, which also gives standard errors."""

import dataclasses

import numpy as np

from linreg_jax.core.losses import Loss, for_targets
from linreg_jax.fitting import cautions, least_squares, other_losses, target_losses
from linreg_jax.fitting.factoring import trusted_factor
from linreg_jax.fitting.first_pass import Condensed
from linreg_jax.fitting.job import Job, Outcome, Settings
from linreg_jax.fitting.penalties import ColumnPenalties
from linreg_jax.solvers.options import Descent
from linreg_jax.solvers.solution import joined_history
from linreg_jax.sources.source import Source
from linreg_jax.sources.views import View


def fit(
    settings: Settings, source: Source, condensed: Condensed, penalties: ColumnPenalties
) -> Outcome:
    """Fit together the targets that have the same penalties."""
    groups = list(penalties.by_targets())
    if len(groups) == 1:
        return solved(job_for(settings, source, condensed, groups[0][1]))
    outcomes = [
        solved(job_for(*_of_targets(targets, settings, source, condensed), own))
        for targets, own in groups
    ]
    order = np.argsort(np.concatenate([targets for targets, _ in groups]))
    whole = {"design": condensed.design, "moments": condensed.moments}
    return _side_by_side(outcomes, order, settings.solver.loss)._replace(**whole)  # type: ignore[arg-type]


def job_for(
    settings: Settings, source: Source, condensed: Condensed, penalties: ColumnPenalties
) -> Job:
    is_refined = least_squares.may_refine(settings, source)  # which finds the residual itself
    is_refined &= least_squares.is_small(condensed.design, condensed.size)
    residual = not (is_refined or settings.penalised or settings.solver.loss)
    factored = trusted_factor(condensed, source, settings.intercept, penalties, residual)
    job = Job(settings, source, condensed, factored, penalties)
    job.notes.cautions += cautions.about_columns(job)
    return job


def solved(job: Job) -> Outcome:
    solver = job.settings.solver
    if isinstance(solver, Descent) and solver.loss is not None:
        return other_losses.fit(job, solver, solver.loss)
    return least_squares.fit(job)


def _of_targets(
    targets: np.ndarray, settings: Settings, source: Source, condensed: Condensed
) -> tuple[Settings, Source, Condensed]:
    if isinstance(solver := settings.solver, Descent) and solver.loss is not None:
        loss = for_targets(solver.loss, targets, len(condensed.design.targets))
        settings = dataclasses.replace(settings, solver=dataclasses.replace(solver, loss=loss))
    condensed = condensed.of_targets(targets)
    view = View(source, lambda rows: rows._replace(y=rows.y[:, targets]), condensed.design.schema)
    return settings, view, condensed


def _side_by_side(outcomes: list[Outcome], order: np.ndarray, loss: Loss | None) -> Outcome:
    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(one, name) for one in outcomes], axis=-1)[..., order]

    first = max(outcomes, key=lambda one: one.dof)  # which leaves out the most columns
    first.notes.cautions = [*dict.fromkeys(c for one in outcomes for c in one.notes.cautions)]
    losses = [for_targets(o.loss, [t], len(o.r2)) for o in outcomes for t in range(len(o.r2))]
    histories = [one.history for one in outcomes if one.history]
    return first._replace(
        **{name: joined(name) for name in ("basis_theta", "theta", "r2", "residual_sd")},  # type: ignore[arg-type]
        history=joined_history(histories) if histories else None,
        loss=target_losses.joined(loss, [losses[t] for t in order]),
    )
