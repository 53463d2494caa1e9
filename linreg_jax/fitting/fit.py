"""`fit`: reduce the data, reach the optimum, refine it, and say how sure it is."""

import functools
from collections.abc import Callable
from typing import Any, Unpack

import jax
import numpy as np

from linreg_jax.core import threads
from linreg_jax.core.arrays import EPS, Rows, blank_absent
from linreg_jax.core.scaling import needs_ranges
from linreg_jax.data.notes import Notes, warn
from linreg_jax.fitting import findings, inference
from linreg_jax.fitting.design import Design, terms_for
from linreg_jax.fitting.first_pass import Condensed, condense
from linreg_jax.fitting.model import Model
from linreg_jax.fitting.reduction import trusted_factor
from linreg_jax.fitting.settings import Settings
from linreg_jax.solvers import refinement
from linreg_jax.solvers.automatic import descend_fully, descend_whitened
from linreg_jax.solvers.course import lay_out
from linreg_jax.solvers.directed import descend_as_told
from linreg_jax.solvers.factor import Factor
from linreg_jax.solvers.options import Descent, Exact, History
from linreg_jax.solvers.problem import Point, Problem
from linreg_jax.solvers.stepping import host_precision
from linreg_jax.sources import hosts
from linreg_jax.sources.opening import Data, DataOptions, open_source
from linreg_jax.sources.source import Source, joined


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
        solver: `Descent(...)` or `Exact()`.
        robust: True, or "HC0" to "HC3", for standard errors that allow unequal variances.
        **options: `weights`, and for a table `features`, `categorical`, `drop` and `reading`.

    >>> model = fit([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0])
    >>> model.theta.tolist(), model.predict([10.0]).tolist()
    ([1.0, 2.0], [21.0])
    """
    settings = Settings.checked(intercept, l1, l2, solver, robust)
    source = open_source(x, y, options, settings.intercept)
    if settings.solver.needs_rows:
        if hosts.is_distributed():
            raise ValueError("Mini-batches and other losses need all the rows in one process.")
        source.head(np.inf)  # a stream keeps what it has shown
    with threads.blas_for(terms_for(source.schema, degree).count):
        by_range = needs_ranges(settings.solver.scaling)
        condensed = condense(source, degree, settings.powers, extremes=by_range)
        notes = source.notes()
        model = _model(settings, source, condensed, notes)
    warn(notes.cautions)
    return model


def _model(settings: Settings, source: Source, condensed: Condensed, notes: Notes) -> Model:
    intercept, l1, l2, solver = settings.intercept, settings.l1, settings.l2, settings.solver
    design, rows = condensed.design, condensed.size
    may_refine = solver.automatic and not settings.penalised and refinement.can_read(source)
    cells = rows * (design.basis.terms.count + len(design.targets))
    is_small = may_refine and cells <= refinement.SMALL_CELLS

    reduced = trusted_factor(
        condensed, source, intercept, l1, l2, residual=not (is_small or settings.penalised)
    )
    factor = reduced.factor
    if factor.is_wide:
        is_small = may_refine = False
    spans = condensed.spans(factor.columns, needed=needs_ranges(solver.scaling))
    problem = Problem(factor, l1, l2, intercept, spans)
    notes.cautions += findings.about_columns(reduced, design, rows, intercept, settings.penalised)

    with host_precision():
        point, history = _solve(solver, problem, lambda: _real_rows(source, design, factor), notes)
        if is_small or (may_refine and factor.inflation > refinement.ILL_CONDITIONED):
            correct = functools.partial(_correct, solver)
            found = refinement.refined(point, problem, design.basis, source, correct)
        else:
            found = refinement.as_they_are(point, problem, design.basis)

    dof = rows - len(factor.columns) - intercept
    residual_sd = np.sqrt(found.mean_square * (rows / dof if dof > 0 else np.nan))
    varies = factor.y_sd > EPS * abs(factor.y_mean)
    r2 = 1 - found.mean_square / np.where(varies, factor.y_sd**2, np.nan)
    if source.chooses_features and design.basis.terms.degree == 1 and dof > 0:
        notes.cautions += findings.about_leaks(found.in_basis, r2, factor, design)

    uncertainty = None
    reason = findings.why_no_uncertainty(settings.penalised, solver, history, dof, reduced)
    if reason is None:
        scale = residual_sd / rows**0.5
        exact = inference.is_exact(factor, found.in_basis, residual_sd, 4 * source.working_eps)
        notes.decisions += findings.about_exact_fits(exact, design)
        uncertainty = inference.classical(factor, design.basis, intercept, scale, exact)
        if settings.robust:
            uncertainty, cautions = inference.robust(
                settings.robust, factor, intercept, condensed, source, scale, exact
            )
            notes.cautions += cautions
    return Model(
        design=design,
        _basis_theta=found.in_basis,
        _theta=found.plain,
        _relations=reduced.relations,
        has_intercept=intercept,
        l1=l1,
        l2=l2,
        rows=rows,
        dof=dof,
        r2_by_target=r2,
        residual_sd_by_target=residual_sd,
        uncertainty=uncertainty,
        why_no_uncertainty=reason,
        history=history,
        notes=(*notes.decisions, *notes.cautions),
        device=source.device_name,
        moments=condensed.moments,
    )


def _solve(
    solver: Descent | Exact, problem: Problem, real_rows: Callable[[], Rows], notes: Notes
) -> tuple[Point, History | None]:
    if isinstance(solver, Exact):
        return problem.optimum, None
    if solver.automatic:
        return descend_fully(problem, solver.scaling)
    course = lay_out(problem, solver, real_rows)
    point, history = descend_as_told(course, solver)
    notes.cautions += findings.about_descent(history, solver, course.curvature)
    return point, history


def _correct(solver: Descent | Exact, leftover: Problem) -> Point:
    if isinstance(solver, Exact):
        return leftover.optimum
    factor = leftover.factor
    return descend_whitened(
        leftover, Point(np.zeros_like(factor.target), np.zeros_like(factor.residual_variance))
    )[0]


def _real_rows(source: Source, design: Design, factor: Factor) -> Rows:
    """Gather all rows as the factor's columns in float64, on their device if it has that."""
    rows = joined(list(source.chunks()))
    if source.device is not None and source.working_eps == EPS:
        # Arrays that are not committed to their device would follow the default one to the host.
        rows = rows._replace(x=jax.device_put(rows.x, rows.x.sharding))
        rows = blank_absent(rows.astype(np.float64))
    else:
        rows = rows.present()
    x = design.basis.expand(rows.x)
    return rows._replace(x=x if len(factor.columns) == x.shape[1] else x[:, factor.columns])
