"""Fit sparse rows that are too wide for a dense factor, by products with them alone."""

from typing import Any

import numpy as np

from linreg_jax.core.arrays import EPS
from linreg_jax.core.features import Basis
from linreg_jax.core.penalty import Penalty
from linreg_jax.data.messages import counted
from linreg_jax.data.notes import Notes
from linreg_jax.fitting import cautions, level_fit, target_losses
from linreg_jax.fitting.design import Design, terms_for
from linreg_jax.fitting.factoring import trusted_factor
from linreg_jax.fitting.first_pass import check_sizes
from linreg_jax.fitting.job import Outcome, Settings
from linreg_jax.fitting.penalties import ColumnPenalties
from linreg_jax.fitting.within import Category, Demeaned
from linreg_jax.solvers import matrix_free
from linreg_jax.solvers.options import Descent
from linreg_jax.solvers.solution import side_by_side
from linreg_jax.solvers.sparse_problem import SparseProblem, Standardised
from linreg_jax.sources.slabs import Slabs
from linreg_jax.sources.source import Source

MAX_COLUMNS = 100_000_000


def fit(settings: Settings, source: Source, categories: list[Category]) -> Outcome:
    """What the `categories` explain is left out first."""
    solver, notes = settings.solver, Notes()
    assert isinstance(solver, Descent)
    taken = level_fit.take_out(settings, source, 1, categories) if categories else None
    design = design_of(source)
    held = Slabs.of(source)
    source.require_same_schema()
    penalties = settings.penalties.on(design)
    left_out, relations = _explained(taken, penalties, notes) if taken else (None, None)
    x = standardised(held, design, settings.intercept, left_out)
    k = len(design.targets)
    each: list[Any] = [None] * k
    if solver.loss is not None:
        each = target_losses.split(solver.loss, np.vstack(held.sum(lambda slab: [slab.y[:100]])))
    problems = [problem(x, penalties, target, loss) for target, loss in enumerate(each)]
    solutions, losses = zip(
        *(matrix_free.minimise(one, None, solver.steps, solver.epsilon) for one in problems),
        strict=True,
    )
    solution = side_by_side(list(solutions))
    notes.cautions += _about_columns(x, design, penalties, left_out)
    notes.cautions += cautions.about_descent(solution, solver)

    theta, n = x.theta(solution.theta), design.schema.width
    theta[: n + 1] = penalties.within_bounds(theta[: n + 1], x.mean[:n])
    loss, dof = target_losses.joined(solver.loss, losses), x.count - _estimated(x, design, taken)
    r2, residual_sd = np.full(k, np.nan), target_losses.residual_sd(solver.loss, loss, k)
    if solver.loss is None:
        mean_square = np.array(list(map(SparseProblem.mean_square, problems, solution.theta.T)))
        variance = np.square(
            [one.y_sd * (one.y_sd > 64 * EPS * abs(one.y_mean)) for one in problems]
        )
        r2 = 1 - mean_square / np.where(variance > 0, variance, np.nan)
        residual_sd = np.sqrt(mean_square * (x.count / dof if dof > 0 else np.nan))
    why = cautions.why_biased(settings) if settings.penalised else _why_no_errors(design, solver)
    outcome = Outcome(
        design,
        theta,
        theta,
        solution.history,
        r2,
        residual_sd,
        why,
        x.count,
        dof,
        notes,
        relations,
        loss,
    )
    return level_fit.with_effects(outcome, theta, len(theta) - 1 - n, np.full(k, np.nan))


def _estimated(x: Standardised, design: Design, taken: Demeaned | None) -> int:
    """Count the coefficients. An absorbed category's levels add up to the constant."""
    if taken is not None:
        return int(np.isin(x.columns, taken.source.layout.kept).sum()) + taken.source.effects.rank
    repeats = sum(design.schema.by_name[name].width > 1 for name in design.schema.absorbed)
    return len(x.columns) + x.intercept - repeats


def design_of(source: Source) -> Design:
    if (n := source.schema.width) > MAX_COLUMNS:
        raise ValueError(f"x has {n:,} columns, and the limit is {MAX_COLUMNS:,}.")
    basis = Basis.plain(terms_for(source.schema, 1))
    return Design(source.schema, basis, source.one_target, np.full(n, EPS))


def standardised(
    held: Slabs, design: Design, intercept: bool, left_out: np.ndarray | None = None
) -> Standardised:
    x = Standardised.of(held, intercept or bool(design.schema.absorbed), left_out)
    sizes = abs(x.mean)
    sizes[x.columns] = np.maximum(sizes[x.columns], x.sd)
    y_sizes = x.rows.sum(lambda slab: slab.weights @ abs(slab.y))
    check_sizes(np.append(sizes[: design.schema.width], y_sizes), design, EPS)
    return x


def problem(
    x: Standardised, penalties: ColumnPenalties, target: int, loss: Any = None
) -> SparseProblem:
    """Pose one target's problem. Absorbed effects follow the features, and nothing acts on them."""
    own = int(np.searchsorted(x.columns, penalties.shape[0]))
    found = penalties.standardised(x.columns[:own], x.sd[:own]).take(np.array([target]), axis=1)

    def padded(values: Any, fill: float) -> np.ndarray:
        return np.append(np.broadcast_to(np.ravel(values), own), np.full(len(x.sd) - own, fill))

    bounds = found.bounds and (padded(found.bounds[0], -np.inf), padded(found.bounds[1], np.inf))
    penalty = Penalty(
        padded(found.l2, 0), padded(found.l1, 0) if np.any(found.l1) else None, bounds
    )
    y = x.rows.each(lambda slab: np.ascontiguousarray(slab.y[:, target]))
    return SparseProblem(x, y, penalty, loss)


def _explained(taken: Demeaned, penalties: ColumnPenalties, notes: Notes) -> tuple[np.ndarray, Any]:
    kept = taken.source.layout.kept
    factored = trusted_factor(
        taken.condensed, taken.source, True, penalties.take(kept, taken.sd), False
    )
    if len(left_out := kept[factored.left_out]):
        notes.cautions.append(cautions.explained(taken.design.names_of(left_out)))
    return left_out, level_fit.relations(taken, factored.relations)


def _about_columns(
    x: Standardised, design: Design, penalties: ColumnPenalties, left_out: np.ndarray | None
) -> list[str]:
    found, n = [], design.schema.width
    is_constant = np.ones(len(x.mean), bool)
    is_constant[x.columns] = is_constant[[] if left_out is None else left_out] = False
    if len(constant := np.flatnonzero(is_constant[:n])):
        found.append(f"Constant or empty, so given the coefficient 0: {design.listed(constant)}.")
    if left_out is None and (free := int(penalties.is_free.sum())) > 1 and free > n / 2:
        found.append(
            f"{counted(free, 'column')} without a penalty are too many to check for redundancy. If "
            "several fits are equally good, this is the shortest. Set l2 to make the choice yours."
        )
    return found


def _why_no_errors(design: Design, solver: Descent) -> str:
    if design.schema.absorbed and solver.loss is not None:
        return "under another loss they need the categories as features, and at most 2,048 columns"
    return "they need a dense factor, and there are too many columns for one"
