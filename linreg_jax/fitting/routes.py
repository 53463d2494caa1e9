"""Choose how to fit, by the kind and the width of the data."""

from typing import Literal, NamedTuple

from linreg_jax.core.features import MAX_COLUMNS
from linreg_jax.data.schema import MAX_DENSE_LEVELS
from linreg_jax.fitting.job import Settings
from linreg_jax.fitting.sparse_fit import design_of
from linreg_jax.fitting.within import Category, categories_of
from linreg_jax.solvers.options import Exact
from linreg_jax.sources.source import GivenMoments, Source

MAX_FACTORED = 2048
"""Sparse data of up to so many columns gets a dense factor, and with it standard errors."""
MAX_FACTORED_UNDER_PENALTY = 512
"""A penalty leaves no errors to be had, so a factor must pay for itself sooner."""


class Route(NamedTuple):
    by: Literal["factor", "levels", "products"]
    categories: list[Category] = []  # noqa: RUF012
    """Those whose effects are taken out of the other columns first."""


def route(settings: Settings, source: Source, degree: int) -> Route:
    """Take the first that applies:

    1. The factor, for a narrow design in which no one category is most of the columns.
    2. Levels, under squared error, if taking categories out leaves a narrow design.
    3. The factor, if the design is narrow after all or nothing else does what was asked.
    4. Products.
    """
    schema, solver = source.schema, settings.solver
    features, absorbed = categories_of(schema)
    is_manual = not isinstance(solver, Exact) and solver.is_manual
    must_be_dense = degree > 1 or is_manual or isinstance(source, GivenMoments)
    needs_factor = must_be_dense or isinstance(solver, Exact)
    narrow = MAX_COLUMNS if needs_factor else MAX_FACTORED
    if settings.penalised and not needs_factor:
        narrow = MAX_FACTORED_UNDER_PENALTY

    large = [] if must_be_dense else _large_and_free(features, settings, source)
    is_narrow = not absorbed and schema.width <= narrow
    others = schema.width - (large[0].column.width if large else 0)
    if is_narrow and (not large or others > MAX_DENSE_LEVELS or settings.rows_are_dependent):
        return Route("factor")
    taken_out = _to_take_out(absorbed, large, schema.width - narrow, settings.intercept)
    if taken_out and solver.loss is None:
        return Route("levels", taken_out)
    if is_narrow:
        return Route("factor")
    if not needs_factor:
        return Route("products", taken_out)
    if absorbed:
        raise ValueError(
            "Absorbed effects beside another loss, or beside so many columns, need the default "
            "descent and degree 1. Leave out the solver's options, and write powers as features."
        )
    raise ValueError(
        f"x has {schema.width:,} columns. Exact(), powers and a descent with your own α, steps, "
        f"optimiser or batches need a dense design, whose limit is {MAX_COLUMNS:,}. Leave those "
        "out, or use descend on a BCOO array."
    )


def _large_and_free(features: list[Category], settings: Settings, source: Source) -> list[Category]:
    """List the large categories that no penalty acts on, the largest first."""
    large = [category for category in features if len(category.column.levels) > MAX_DENSE_LEVELS]
    if large and settings.penalised:
        is_free = settings.penalties.on(design_of(source)).is_free
        large = [category for category in large if is_free[category.span].all()]
    return sorted(large, key=lambda category: -category.column.width)


def _to_take_out(
    absorbed: list[Category], large: list[Category], excess: int, intercept: bool
) -> list[Category]:
    """Add large categories to the absorbed, until the `excess` of columns is gone if it can be."""
    out = list(absorbed)
    for category in large:
        if excess > 0 or not out:
            out, excess = [*out, category], excess - category.column.width
    # Taking out all levels takes out a constant, so the model must have one.
    has_constant = intercept or not all(category.column.has_baseline for category in out)
    return out if has_constant and excess <= 0 else []
