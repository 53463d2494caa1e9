"""`fit`: reduce the data, reach the optimum, refine it, and say how sure it is."""

from collections.abc import Sequence
from typing import Any, Unpack

from numpy.typing import ArrayLike

from linreg_jax.core import threads
from linreg_jax.core.scaling import needs_ranges
from linreg_jax.data.given import Data, table_parts
from linreg_jax.data.notes import warn
from linreg_jax.fitting import dense_fit
from linreg_jax.fitting.design import terms_for
from linreg_jax.fitting.first_pass import condense
from linreg_jax.fitting.job import Outcome, Settings
from linreg_jax.fitting.models.model import Model
from linreg_jax.fitting.penalties import Penalties
from linreg_jax.solvers.options import Descent, Exact
from linreg_jax.sources import shuffling
from linreg_jax.sources.dispatch import DataOptions, open_source
from linreg_jax.sources.keys import as_keys
from linreg_jax.sources.source import Source, on_final_schema


def fit(
    x: Data,
    y: Any = None,
    *,
    degree: int = 1,
    intercept: bool = True,
    l1: ArrayLike = 0.0,
    l2: ArrayLike = 0.0,
    standardize: bool = True,
    unpenalized: Sequence[str | int] | None = None,
    bounds: Any = None,
    solver: Descent | Exact | None = None,
    robust: bool | str = False,
    cluster: Any = None,
    lags: int | None = None,
    **options: Unpack[DataOptions],
) -> Model:
    """Fit a linear model, by default by gradient descent that needs no tuning.

    Args:
        x: An array, dense or sparse; a table, which is a frame, a path or a list of them; a stream
            of (x, y) batches; or `Moments`.
        y: An array, or for a table the target's name or expression, or a list of those.
        degree: Fit all products of up to so many features.
        intercept: If false, θ₀ is 0.
        l1: The lasso penalty: one number, one for each slope, or a row of one for each target.
        l2: The ridge penalty, likewise.
        standardize: Whether the penalties act on the coefficients of the standardised columns.
        unpenalized: The features that they leave alone, by name or by number from 0.
        bounds: (lower, upper) for all slopes, or such a pair for each of some features, in the
            data's units. None is no bound.
        solver: `Descent(...)`, which also takes another loss, or `Exact()`.
        robust: True, or "HC0" to "HC3", for standard errors that allow unequal variances.
        cluster: One or two columns, or arrays of labels, within which the noise may be correlated.
        lags: For Newey and West's errors, over how many rows in their order it may be.
        **options: `weights`, and for a table `features`, `categorical`, `baseline`, `absorb`,
            `drop` and `reading`.

    >>> model = fit([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0])
    >>> model.theta.tolist(), model.predict([10.0]).tolist()
    ([1.0, 2.0], [21.0])
    """
    penalties = Penalties.checked(l1, l2, standardize, unpenalized, bounds)
    keys = as_keys(cluster, table_parts(x) is not None)
    settings = Settings.checked(intercept, penalties, solver, robust, len(keys), lags)
    source = open_source(x, y, options, settings.intercept, keys=keys)
    if lags is not None:
        source.require_passes("Errors that allow for lags need")
    if isinstance(settings.solver, Descent) and settings.solver.batch_size is not None:
        shuffling.check_can_shuffle(source)
    outcome = on_final_schema(lambda: _by_route(settings, source, degree))
    notes = source.notes()
    notes.decisions += [*outcome.notes.decisions, *penalties.notes()]
    notes.decisions += _about_bounds(penalties, outcome)
    notes.cautions += outcome.notes.cautions
    warn(notes.cautions)
    return _model(settings, outcome._replace(notes=notes), source)


def _by_route(settings: Settings, source: Source, degree: int) -> Outcome:
    if source.is_sparse:
        from linreg_jax.fitting import level_fit, routes, sparse_fit  # these load SciPy's sparse

        route = routes.route(settings, source, degree)
        with threads.blas_for(0 if route.by != "factor" else source.schema.width):
            if route.by == "levels":
                return level_fit.fit(settings, source, degree, route.categories)
            if route.by == "products":
                return sparse_fit.fit(settings, source, route.categories)

    if settings.solver.loss is not None:
        source.require_passes("Another loss needs")
    with threads.blas_for(terms_for(source.schema, degree).count):
        condensed = condense(source, degree, settings.powers, needs_ranges(settings.solver.scaling))
        return dense_fit.fit(settings, source, condensed, settings.penalties.on(condensed.design))


def _about_bounds(penalties: Penalties, outcome: Outcome) -> list[str]:
    if penalties.bounds is None:
        return []
    held = penalties.on(outcome.design).at_a_bound(outcome.theta[1:])
    names = outcome.design.listed(held)
    return [f"At a bound: {names}." if len(held) else "No coefficient is at a bound."]


def _model(settings: Settings, outcome: Outcome, source: Source) -> Model:
    uncertainty = outcome.uncertainty
    return Model(
        design=outcome.design,
        _theta=outcome.theta,
        _basis_theta=outcome.basis_theta,
        _relations=outcome.relations,
        _effects=outcome.effects,
        has_intercept=settings.intercept and outcome.effects is None,
        loss=outcome.loss,
        l1=settings.penalties.l1,
        l2=settings.penalties.l2,
        rows=outcome.rows,
        dof=outcome.dof,
        r2_by_target=outcome.r2,
        residual_sd_by_target=outcome.residual_sd,
        uncertainty=None if isinstance(uncertainty, str) else uncertainty,
        why_no_uncertainty=uncertainty if isinstance(uncertainty, str) else None,
        history=outcome.history,
        notes=(*outcome.notes.decisions, *outcome.notes.cautions),
        device=source.device_name,
        _weight=outcome.weight,
        _log_weight=source.log_weight(),
        moments=outcome.moments,
    )
