"""`fit`: reduce the data, reach the optimum, refine it, and say how sure it is."""

import dataclasses
from typing import Any, Unpack

import numpy as np

from linreg_jax.core import threads
from linreg_jax.core.arrays import Rows, blank_absent
from linreg_jax.core.moments import Moments
from linreg_jax.fitting import cluster, findings, inference, refinement
from linreg_jax.fitting.automatic import descend_fully, descend_whitened
from linreg_jax.fitting.design import terms_for
from linreg_jax.fitting.directed import DirectedDescent, method_for
from linreg_jax.fitting.first_pass import Summary, summarise
from linreg_jax.fitting.model import Model
from linreg_jax.fitting.notes import Notes, warn
from linreg_jax.fitting.opening import Data, DataOptions, open_source
from linreg_jax.fitting.problem import Point, Problem
from linreg_jax.fitting.reduction import Reduced, reduce
from linreg_jax.fitting.solvers import Descent, Exact, History, checked_number
from linreg_jax.fitting.source import EPS, Source, joined
from linreg_jax.fitting.stepping import host_precision
from linreg_jax.fitting.sufficient import summary_of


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
    job = _Job(bool(intercept), l1, l2, Descent() if solver is None else solver, robust)
    if isinstance(x, Moments):
        if y is not None or degree != 1 or any(value is not None for value in options.values()):
            raise ValueError("Moments have their columns already. Pass those options to moments().")
        source, summary = None, summary_of(x, job.penalised)
    else:
        source = open_source(x, y, options)
    width = x.features if source is None else terms_for(source.schema, degree).count
    with threads.blas_for(width):
        if source is not None:
            summary = job.summarise(source, degree)
        model, notes = job.fit(summary, source)
    warn(notes.cautions)
    return model


@dataclasses.dataclass
class _Job:
    intercept: bool
    l1: float
    l2: float
    solver: Descent | Exact
    robust: bool | str

    def __post_init__(self) -> None:
        self.l1 = checked_number("l1", self.l1, may_be_zero=True)
        self.l2 = checked_number("l2", self.l2, may_be_zero=True)
        self.penalised = self.l1 > 0 or self.l2 > 0
        self.robust = "HC3" if self.robust is True else self.robust
        if self.robust and self.robust not in inference.ROBUST:
            raise ValueError(
                f"robust is {self.robust!r}. Choose from {', '.join(inference.ROBUST)}."
            )
        if not isinstance(self.solver, Descent | Exact):
            raise ValueError(f"solver is {self.solver!r}. Pass Descent() or Exact().")
        self.descent = self.solver if isinstance(self.solver, Descent) else Descent()
        self.by_range = self.descent.scaling in ("range", "mean")
        method_for(self.descent, self.l1)

    def summarise(self, source: Source, degree: int) -> Summary:
        if self.descent.needs_rows:
            if cluster.is_distributed():
                raise ValueError("Mini-batches and other losses need all the rows in one process.")
            source.head(np.inf)  # a stream keeps what it has shown
        # A penalty is defined on the plain powers, and keeps them well conditioned itself.
        centred = None if self.descent.scaling == "none" else self.intercept and not self.penalised
        return summarise(source, degree, centred, extremes=self.by_range)

    def fit(self, summary: Summary, source: Source | None) -> tuple[Model, Notes]:
        design, rows = summary.design, summary.size
        cells = rows * (design.basis.terms.count + len(design.targets))
        may_refine = self._may_refine(source)
        is_small = may_refine and cells <= refinement.SMALL_CELLS
        reduced = reduce(summary, source, self.intercept, self.l1, self.l2, refined=is_small)
        factor = reduced.factor
        spans = summary.spans(factor.columns, needed=self.by_range)
        problem = Problem(factor, self.l1, self.l2, self.intercept, spans)

        notes = Notes() if source is None else source.notes()
        notes.cautions += findings.about_columns(
            reduced, design, rows, self.intercept, self.penalised
        )
        with host_precision():
            point, history = self._solve(problem, summary, source, notes)
            if (
                source
                and may_refine
                and (is_small or factor.inflation > refinement.ILL_CONDITIONED)
            ):
                found = refinement.refined(point, problem, design.basis, source, self._correct)
            else:
                found = refinement.as_they_are(point, problem, design.basis)

        dof = rows - len(factor.columns) - self.intercept
        residual_sd = np.sqrt(found.mean_square * (rows / dof if dof > 0 else np.nan))
        varies = factor.y_sd > EPS * abs(factor.y_mean)
        r2 = 1 - found.mean_square / np.where(varies, factor.y_sd**2, np.nan)
        if source and source.chooses_features and design.basis.terms.degree == 1 and dof > 0:
            notes.cautions += findings.about_leaks(found.in_basis, r2, factor, design)
        reason = findings.why_no_uncertainty(self.penalised, self.descent, history, dof, reduced)
        model = Model(
            design=design,
            coefficients=found.in_basis,
            plain_coefficients=found.plain,
            intercept=self.intercept,
            l1=self.l1,
            l2=self.l2,
            rows=rows,
            dof=dof,
            r2_by_target=r2,
            residual_sd_by_target=residual_sd,
            uncertainty=None
            if reason
            else self._uncertainty(reduced, summary, source, residual_sd),
            why_no_uncertainty=reason,
            history=history,
            notes=(*notes.decisions, *notes.cautions),
            device="cpu" if source is None or source.device is None else source.device.device_kind,
            moments=summary.moments,
        )
        return model, notes

    def _may_refine(self, source: Source | None) -> bool:
        if source is None or source.device is not None or cluster.is_distributed():
            return False
        return self.descent.automatic and not self.penalised and source.rereadable

    def _solve(
        self, problem: Problem, summary: Summary, source: Source | None, notes: Notes
    ) -> tuple[Point, History | None]:
        if isinstance(self.solver, Exact):
            return problem.optimum, None
        if self.solver.automatic:
            return descend_fully(problem, self.solver.scaling)
        descent = DirectedDescent(
            problem, self.solver, lambda: _real_rows(source, summary, problem)
        )
        point, history = descent.run()
        notes.cautions += findings.about_descent(history, self.solver, descent.curvature)
        return point, history

    def _correct(self, leftover: Problem) -> Point:
        if isinstance(self.solver, Exact):
            return leftover.optimum
        factor = leftover.factor
        return descend_whitened(leftover, Point(np.zeros_like(factor.target), factor.rest))[0]

    def _uncertainty(
        self, reduced: Reduced, summary: Summary, source: Source | None, residual_sd: np.ndarray
    ) -> inference.Uncertainty:
        factor, basis, rows = reduced.factor, summary.design.basis, summary.size
        if not self.robust:
            return inference.classical(factor, basis, self.intercept, rows, residual_sd)
        if source is None or not source.rereadable:
            raise ValueError(
                "Robust errors need a second pass, and this data can be read only once. "
                "Pass a function that returns the batches afresh."
            )
        kind = str(self.robust)
        return inference.robust(kind, factor, basis, self.intercept, source, summary.weight, rows)


def _real_rows(source: Source | None, summary: Summary, problem: Problem) -> Rows:
    """Bring all rows into memory, as the factor's columns in float64."""
    if source is None:
        raise ValueError("Mini-batches and other losses need the rows, which moments do not hold.")
    rows = joined(list(source.chunks()))
    if source.device is not None and source.working_eps == EPS:
        rows = blank_absent(rows.astype(np.float64))
    else:
        rows = rows.apply(np.asarray).astype(np.float64)
        rows = rows if rows.weights is None else rows.take(rows.weights != 0)
    x, columns = summary.design.basis.expand(rows.x), problem.factor.columns
    return rows._replace(x=x if len(columns) == x.shape[1] else x[:, columns])
