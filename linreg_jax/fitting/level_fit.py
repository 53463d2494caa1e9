"""Least squares with categories that are absorbed, or too large for a dense factor."""

import dataclasses

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.status import Status
from linreg_jax.data.messages import counted, listed
from linreg_jax.fitting import dense_fit, least_squares
from linreg_jax.fitting.first_pass import condense
from linreg_jax.fitting.inference import Uncertainty
from linreg_jax.fitting.job import Job, Outcome, Settings
from linreg_jax.fitting.models.estimates import AbsorbedEffects
from linreg_jax.fitting.within import Category, Demeaned, Layout, categories_of, demean
from linreg_jax.solvers import effects
from linreg_jax.solvers.relations import Relations
from linreg_jax.solvers.sandwich import Products
from linreg_jax.solvers.solution import History
from linreg_jax.sources.source import Source
from linreg_jax.sources.tallies import Keyed, tally
from linreg_jax.sources.views import View


def fit(settings: Settings, source: Source, degree: int, categories: list[Category]) -> Outcome:
    """Fit what the categories leave, and put their effects back."""
    taken = take_out(settings, source, degree, categories)
    kept, within = taken.source.layout.kept, taken.source
    penalties = settings.penalties.on(taken.design).take(kept, taken.sd)
    robust = None if settings.rows_are_dependent else settings.robust
    robust = "HC1" if robust in ("HC2", "HC3") and len(categories) > 1 else robust
    inner_settings = dataclasses.replace(settings, intercept=True, robust=robust)
    if settings.penalised:
        inner = dense_fit.fit(inner_settings, within, taken.condensed, penalties)
    else:
        job = dense_fit.job_for(inner_settings, within, taken.condensed, penalties)
        inner = dense_fit.solved(job)

    history, uncertainty = _history(inner, within.effects), inner.uncertainty
    theta = whole_theta(taken, inner.basis_theta, _of_targets(taken))
    y_variance, n = taken.sd[len(kept) :] ** 2, taken.design.basis.terms.count
    if not (settings.intercept or source.schema.absorbed):
        y_variance = y_variance + taken.mean[len(kept) :] ** 2
    mean_square = np.nan_to_num(1 - inner.r2) * taken.condensed.data.y_variance  # type: ignore[union-attr]
    r2 = 1 - mean_square / np.where(y_variance > 0, y_variance, np.nan)
    if within.effects.distance > effects.TOLERANCE:
        uncertainty = "descent stopped short of the optimum"
    elif isinstance(uncertainty, Uncertainty):
        uncertainty = _uncertainty(taken, job, inner, theta[: n + 1], r2)
    inner.notes.cautions += _about_effects(taken)
    if robust and robust != settings.robust:
        inner.notes.decisions.append(
            "The robust errors are HC1, as a row's leverage under several large or absorbed "
            "categories is not known."
        )
    return with_effects(
        inner._replace(
            design=taken.design,
            r2=r2,
            history=history,
            uncertainty=uncertainty,
            relations=relations(taken, inner.relations),
            moments=None,
        ),
        theta,
        _absorbed_rank(taken),
        inner.r2,
    )


def take_out(
    settings: Settings, source: Source, degree: int, categories: list[Category]
) -> Demeaned:
    layout = Layout(source.schema, sorted(categories, key=lambda c: -len(c.column.levels)))
    if degree == 1:
        return demean(source, layout)
    view = View(source, lambda rows: rows._replace(x=layout.features(rows.x)))
    basis = condense(view, degree, settings.powers).design.basis
    return demean(source, dataclasses.replace(layout, basis=basis))


def with_effects(outcome: Outcome, theta: np.ndarray, rank: int, within_r2: np.ndarray) -> Outcome:
    """Part a θ over all of x's columns into the model's own and the absorbed effects."""
    design = outcome.design
    basis_theta, values = np.split(theta, [design.basis.terms.count + 1])
    plain = design.basis.to_plain(basis_theta.copy())
    if not design.schema.absorbed:
        return outcome._replace(basis_theta=basis_theta, theta=plain)
    values[: design.schema.by_name[design.schema.absorbed[0]].width] += plain[0]
    basis_theta[0], plain[0] = basis_theta[0] - plain[0], 0
    found = AbsorbedEffects(values, rank, within_r2)
    return outcome._replace(basis_theta=basis_theta, theta=plain, effects=found)


def whole_theta(
    taken: Demeaned, inner: np.ndarray, own: list[np.ndarray] | None = None
) -> np.ndarray:
    """Turn coefficients of what the categories left into those of [1, all of x's columns].

    `own` are the effects that the levels have besides, as those on the target.
    """
    layout, design, n = taken.source.layout, taken.design, len(inner) - 1
    shift = design.basis.terms.count - design.schema.width
    width = sum(category.column.width for category in categories_of(design.schema)[1])
    theta = np.zeros((1 + design.basis.terms.count + width, inner.shape[1]))
    theta[1 + layout.kept], constant = inner[1:], inner[0].copy()
    without_baseline = []
    for i, (category, values) in enumerate(
        zip(layout.categories, taken.source.effects.values, strict=True)
    ):
        values = (0 if own is None else own[i]) - values[:, :n] @ inner[1:]
        levels = theta[1 + shift :][category.span]
        if category.column.has_baseline:
            constant += values[0]
            levels[:] = values[1:] - values[0]
        else:
            levels[:] = values
            without_baseline.append(levels)
    (without_baseline[0] if without_baseline else theta[:1])[:] += constant
    return theta


def _of_targets(taken: Demeaned) -> list[np.ndarray]:
    return [values[:, len(taken.source.layout.kept) :] for values in taken.source.effects.values]


def _absorbed_rank(taken: Demeaned) -> int:
    """Count the absorbed effects, which leaves out the levels that are features."""
    layout = taken.source.layout
    own = (c.column.width for c in layout.categories if c.column.name not in layout.schema.absorbed)
    return taken.source.effects.rank - sum(own) if layout.schema.absorbed else 0


def relations(taken: Demeaned, inner: Relations | None) -> Relations | None:
    """Give what held in all fitted rows: the features that levels explain, and which levels met."""
    found = [] if inner is None else [(whole_theta(taken, inner.matrix), inner.tolerance)]
    if (free := taken.source.effects.free) is not None:
        nothing = np.zeros((1 + len(taken.source.layout.kept), 1))
        found.append((whole_theta(taken, nothing, [f[:, None] for f in free]), np.array([1e-6])))
    return Relations(*map(np.hstack, zip(*found, strict=True))) if found else None


def _history(inner: Outcome, found: effects.Effects) -> History | None:
    if (history := inner.history) is None:
        return None
    first = "the levels' means"
    if found.steps:
        first = f"{counted(found.steps, 'step')} of conjugate gradients on the effects"
    stopped_short = found.distance > effects.TOLERANCE
    return dataclasses.replace(
        history,
        method=f"{first}, then {history.method}",
        status=Status.UNFINISHED if stopped_short else history.status,
        distance=max(history.distance, found.distance),
    )


def _about_effects(taken: Demeaned) -> list[str]:
    found, cautions = taken.source.effects, []
    names = listed([category.column.name for category in taken.source.layout.categories])
    if found.distance > effects.TOLERANCE:
        cautions.append(
            f"Descent on the effects of {names} stopped unfinished after "
            f"{counted(found.steps, 'step')}. Treat the model as approximate."
        )
    if found.free is not None:
        cautions.append(
            f"The levels of {names} are nested, or fall into groups that no row connects. The "
            "other coefficients are not affected, but effects can be compared only within a group."
        )
    return cautions


def _uncertainty(
    taken: Demeaned, job: Job, inner: Outcome, theta: np.ndarray, r2: np.ndarray
) -> Uncertainty:
    """Spread the slopes' covariance over the model's terms, and add that of a category's levels."""
    errors, layout = inner.uncertainty, taken.source.layout
    assert isinstance(errors, Uncertainty)
    is_absorbed = [c.column.name in layout.schema.absorbed for c in layout.categories]
    has_level_errors = is_absorbed == [False] and not job.settings.rows_are_dependent

    def spread(errors: Uncertainty) -> Uncertainty:
        errors = dataclasses.replace(
            errors, classical=errors.classical and spread(errors.classical)
        )
        if has_level_errors:
            return _with_levels(taken, job, errors, inner.residual_sd**2 / inner.rows)
        roots = np.zeros((len(errors.roots), len(theta), errors.roots.shape[2]))
        roots[:, 1 + layout.kept] = errors.roots[:, 1:]
        unknown = np.full((len(roots), len(theta)), np.nan)
        unknown[:, 1 + layout.kept] = 0
        return dataclasses.replace(errors, roots=roots, own=None if all(is_absorbed) else unknown)

    errors = spread(errors)
    if all(is_absorbed):
        return errors
    if not has_level_errors:
        job.notes.decisions.append(
            f"The levels of {listed([c.column.name for c in layout.categories])} have no standard "
            "errors here, as there are too many of them for a dense covariance."
        )
    has_mean = any(category.column.has_baseline for category in layout.categories)
    slopes = inner.rows - inner.dof - has_mean
    if errors.kind == "classical" and not any(is_absorbed):
        with np.errstate(all="ignore"):
            return dataclasses.replace(errors, f=r2 / (1 - r2) * inner.dof / slopes)
    places = np.arange(1, len(theta))
    return dataclasses.replace(errors, f=errors.f_of(theta, places, taken.design.basis)[0])


def _with_levels(taken: Demeaned, job: Job, errors: Uncertainty, pooled: np.ndarray) -> Uncertainty:
    """A level's effect is the mean of its own noise, less what its rows' x makes of the slopes.

    Those means are independent of each other, and under one variance also of the slopes.
    """
    [category], factor = taken.source.layout.categories, job.factored.factor
    roots, variances = [], []
    for target, root in enumerate(errors.roots):
        root = np.vstack([0 * root[0], root[1:]])
        variance, loadings = 1 / taken.source.shares, np.zeros((len(taken.source.shares), 0))
        if errors.kind != "classical":
            variance, covariance = _robust_level_moments(
                taken, least_squares.robust_products(job, target, pooled[target])
            )
            loadings = covariance @ np.linalg.pinv(factor.root @ root[1 + factor.columns], 1e-8).T
        baseline = np.eye(len(variance), int(category.column.has_baseline)) * variance[0] ** 0.5
        added = [whole_theta(taken, root, [loadings] if loadings.size else None)]
        for own in baseline, loadings:
            added.append(whole_theta(taken, np.zeros((len(root), own.shape[1])), [own]))
        roots.append(np.hstack(added))
        variances.append(np.zeros(len(roots[0])))
        variances[-1][1:][category.span] = variance[category.column.has_baseline :]
    return dataclasses.replace(
        errors, roots=np.array(roots), own=np.array(variances), subtracted=loadings.shape[1]
    )


def _robust_level_moments(taken: Demeaned, products: Products) -> tuple[np.ndarray, np.ndarray]:
    """Give the variance of each level's mean, and its covariance with the whitened slopes."""

    def squared_scores(block: Rows) -> Keyed:
        white, rows = products.fitted(block)
        squares = products.weigh(rows)["meat"]
        return Keyed([block.y[:, -1]], np.vstack([squares, squares * white.T]))

    [sums] = tally(taken.source.with_keys(), squared_scores, taken.source.layout.sizes).levels
    return sums[0] / taken.source.shares**2, (sums[1:] / taken.source.shares).T
