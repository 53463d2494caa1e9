"""Fit under squared error: reach the optimum, refine it, and say how sure it is."""

import dataclasses

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import EPS, AnyArray, namespace
from linreg_jax.fitting import cautions, dependence, inference
from linreg_jax.fitting.design import Design
from linreg_jax.fitting.inference import ROBUST, Uncertainty
from linreg_jax.fitting.job import Job, Outcome, Settings
from linreg_jax.solvers import exact, refinement, strategy
from linreg_jax.solvers.options import Exact
from linreg_jax.solvers.problem import LeastSquares
from linreg_jax.solvers.refinement import Coefficients
from linreg_jax.solvers.sandwich import Fitted, Products
from linreg_jax.solvers.solution import History
from linreg_jax.sources.source import Source


def may_refine(settings: Settings, source: Source) -> bool:
    """Two-float arithmetic runs in NumPy, and would undo the point of a manual descent."""
    is_left_alone = isinstance(settings.solver, Exact) or not settings.solver.is_manual
    return is_left_alone and not settings.penalised and source.is_local and source.rereadable


def is_small(design: Design, rows: int) -> bool:
    return rows * (design.basis.terms.count + len(design.targets)) <= refinement.SMALL_CELLS


def fit(job: Job) -> Outcome:
    factor, rows, dof = job.factored.factor, job.condensed.size, job.dof
    (in_basis, plain, mean_square), history = _coefficients(job)
    residual_sd = np.sqrt(mean_square * (rows / dof if dof > 0 else np.nan))
    r2 = 1 - mean_square / np.where(factor.y_sd > EPS * abs(factor.y_mean), factor.y_sd**2, np.nan)
    job.notes.cautions += cautions.about_leaks(job, in_basis, mean_square)
    uncertainty = cautions.why_no_uncertainty(job, history) or _uncertainty(
        job, in_basis, residual_sd
    )
    return job.outcome(in_basis, plain, history, r2, residual_sd, uncertainty)


def _coefficients(job: Job) -> tuple[Coefficients, History | None]:
    settings, factor, basis, history = job.settings, job.factored.factor, job.design.basis, None
    if isinstance(settings.solver, Exact):
        bias, slopes = 0 * factor.y_mean, exact.optimal_slopes(factor, job.penalty)
    else:
        problem = LeastSquares(factor, job.penalty, settings.intercept, EPS)
        solution = strategy.least_squares(problem, settings.solver, job.data)
        bias, slopes, history = (
            solution.theta[0],
            solution.theta[1:] / factor.sd[:, None],
            solution.history,
        )
        job.notes.cautions += cautions.about_descent(solution, settings.solver)

    is_worth = (
        is_small(job.design, job.condensed.size) or factor.inflation > refinement.ILL_CONDITIONED
    )
    has_arrived = history is None or history.converged
    if may_refine(settings, job.source) and is_worth and has_arrived and not factor.is_wide:
        found = refinement.refined(bias, slopes, factor, settings.intercept, basis, job.source)
        method = history and f"{history.method}, then iterative refinement"
        return found, history and dataclasses.replace(history, method=str(method))
    theta = factor.theta(factor.y_mean + bias, slopes, basis.terms.count)
    return Coefficients(theta, basis.to_plain(theta), factor.mean_square(slopes) + bias**2), history


def _uncertainty(job: Job, theta: np.ndarray, residual_sd: np.ndarray) -> Uncertainty:
    factor, source, kind = job.factored.factor, job.source, job.settings.robust
    errors = residual_sd / job.condensed.size**0.5
    sizes = np.hypot(factor.x_mean, factor.sd)
    sizes = job.factored.rounding.size[factor.columns] if source.taken_out else sizes
    terms = sizes[:, None] * theta[1 + factor.columns]
    size = np.hypot.reduce([factor.y_mean, factor.y_sd, np.linalg.norm(terms, axis=0)])
    as_saved = np.minimum(job.design.input_eps.max(initial=0) * size, cautions.EXACT * factor.y_sd)
    is_exact = (
        residual_sd <= np.maximum(4 * source.working_eps * size, as_saved) + source.y_rounding
    )
    job.notes.decisions += cautions.about_exact_fits(is_exact, job.design)
    white = inference.WhitenedFit(factor, job.design.basis, job.settings.intercept, factor.target)
    if job.settings.rows_are_dependent:
        fit, k = factor.whitener(), len(errors)
        own = (
            dataclasses.replace(fit, y_mean=fit.y_mean[[t]], target=fit.target[:, [t]])
            for t in range(k)
        )
        scores = [dependence.scores(job, one, t, _residuals) for t, one in enumerate(own)]
        return dependence.errors(job, white, [{}] * k, scores, is_exact)
    if kind is None:
        return white.classical(errors, is_exact)

    source.require_passes("Robust errors need")
    source = source if source.level_shares is None else source.with_keys()
    each = (robust_products(job, target, error**2) for target, error in enumerate(errors))
    sums = [source.fold(job.data.design.into(products)) for products in each]
    job.notes.cautions += cautions.about_leverage(sums)
    return white.sandwich(kind, sums, is_exact)


def _residuals(rows: Fitted) -> np.ndarray:
    return rows.y - rows.prediction


def robust_products(job: Job, target: int, pooled: float) -> Products:
    """Give the sums for one target's robust errors. `pooled` is the variance of its mean."""
    kind, shares = job.settings.robust or "HC0", job.source.level_shares
    correction = job.condensed.size / job.dof if kind == "HC1" else 1.0
    least_freedom = job.source.working_eps**0.5 if kind == "HC3" else 1e-3
    weigh = Partial(_squared_scores, ROBUST[kind], correction, least_freedom, pooled)
    means = job.settings.intercept if shares is None else 1 / shares
    return Products(job.factored.factor.whitener(), target, means, job.condensed.weight, weigh)


def _squared_scores(
    power: int, correction: float, least_freedom: float, pooled: float, rows: Fitted
) -> dict[str, AnyArray]:
    xp, freedom = namespace(rows.y), 1 - rows.leverage
    own = correction * (rows.share * (rows.y - rows.prediction)) ** 2
    own /= xp.maximum(freedom, least_freedom) ** power
    # The residual of a row that fits itself says nothing of its variance.
    return {"meat": xp.where(freedom > least_freedom, own, rows.share * pooled)}
