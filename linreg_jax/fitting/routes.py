"""Choose how to fit, by the kind and the width of the data."""

from typing import Literal, NamedTuple

from linreg_jax.core.features import MAX_COLUMNS
from linreg_jax.data.schema import MAX_DENSE_LEVELS
from linreg_jax.fitting.job import Settings
from linreg_jax.fitting.sparse_fit import design_of
from linreg_jax.fitting.within import Category, categories_of
from linreg_jax.solvers.options import Exact
from linreg_jax.sources.source import Source

MAX_FACTORED = 2048
"""Sparse data of up to so many columns gets a dense factor, and with it standard errors."""
MAX_FACTORED_UNDER_PENALTY = 512
"""A penalty leaves no errors to be had, so a factor must pay for itself sooner."""


class Route(NamedTuple):
    by: Literal["factor", "levels", "products"]
    categories: list[Category] = []  # noqa: RUF012
    """Those whose effects are taken out of the other columns first."""


def route(settings: Settings, source: Source, degree: int) -> Route:
    schema, solver = source.schema, settings.solver
    features, absorbed = categories_of(schema)
    is_directed = not isinstance(solver, Exact) and solver.is_directed
    if not source.is_sparse or (not absorbed and (degree > 1 or is_directed)):
        return _by_factor(source, degree)

    most = MAX_FACTORED_UNDER_PENALTY if settings.penalised else MAX_FACTORED
    most = MAX_COLUMNS if isinstance(solver, Exact) or is_directed or degree > 1 else most
    large = [category for category in features if len(category.column.levels) > MAX_DENSE_LEVELS]
    if large and settings.penalised:
        is_free = settings.penalties.on(design_of(source)).is_free
        large = [category for category in large if is_free[category.span].all()]
    others = schema.width - max((category.column.width for category in large), default=0)
    if (
        not absorbed
        and schema.width <= most
        and (others > MAX_DENSE_LEVELS or not large or settings.rows_are_dependent)
    ):
        return Route("factor")

    out, width = list(absorbed), schema.width
    for category in sorted(large if degree == 1 else [], key=lambda c: -c.column.width):
        if width > most or not out:
            out, width = [*out, category], width - category.column.width
    has_constant = settings.intercept or not all(c.column.has_baseline for c in out)
    out = out if has_constant and width <= most else []
    if out and solver.loss is None:
        return Route("levels", out)
    if not absorbed and (schema.width <= most or isinstance(solver, Exact)):
        return _by_factor(source, degree)
    if isinstance(solver, Exact) or is_directed or degree > 1:
        raise ValueError(
            "Absorbed effects beside another loss, or beside so many columns, need the default "
            "descent and degree 1. Leave out the solver's options, and write powers as features."
        )
    return Route("products", out)


def _by_factor(source: Source, degree: int) -> Route:
    if source.is_sparse and (n := source.schema.width) > MAX_COLUMNS:
        raise ValueError(
            f"x has {n:,} columns. Exact(), powers and a descent with your own α, steps, optimiser "
            f"or batches need a dense design, whose limit is {MAX_COLUMNS:,}. Leave those out, or "
            "use descend on a BCOO array."
        )
    return Route("factor")
