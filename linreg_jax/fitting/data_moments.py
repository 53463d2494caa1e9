"""Stand-ins for the data, from any source: its moments, and rows that are equivalent to it."""

import dataclasses
from typing import Any, Unpack

import jax
import numpy as np

from linreg_jax.core.arguments import check_count
from linreg_jax.core.arrays import EPS, as_float, as_rows, float_dtype, is_traced
from linreg_jax.core.compiling import is_transformed
from linreg_jax.core.compress import traced_moments
from linreg_jax.core.features import Basis, Terms
from linreg_jax.core.moments import Moments
from linreg_jax.core.penalty import Penalty
from linreg_jax.core.pure import pure
from linreg_jax.core.scaling import Scaling, check_scaling, needs_ranges
from linreg_jax.data.given import Data
from linreg_jax.data.messages import listed, option, quoted
from linreg_jax.data.notes import warn
from linreg_jax.data.schema import Schema
from linreg_jax.fitting.bases import Powers, pass_for
from linreg_jax.fitting.design import Design
from linreg_jax.fitting.factoring import first_factor, trusted_factor
from linreg_jax.fitting.first_pass import checked, condense
from linreg_jax.fitting.models.model import Model
from linreg_jax.solvers.preconditioner import preconditioner
from linreg_jax.solvers.problem import LeastSquares
from linreg_jax.sources.dispatch import DataOptions, open_like, open_source
from linreg_jax.sources.source import Source, on_final_schema


def moments(
    x: Data,
    y: Any = None,
    *,
    degree: int = 1,
    like: Model | Moments | None = None,
    **options: Unpack[DataOptions],
) -> Moments:
    """Reduce data to moments, which add with `+` and which `fit` takes in place of the data.

    `like` reads the data with the columns, levels and powers of a model or of other moments.
    Traced arrays give traced moments, in their own dtype and with no check of their values.

    >>> (moments([0.0, 1.0], [1.0, 3.0]) + moments([2.0, 3.0], [5.0, 7.0])).mean.tolist()
    [1.5, 4.0]
    """
    if is_traced(x, y, options.get("weights")) or (isinstance(x, jax.Array) and is_transformed()):
        return _of_tracers(x, y, degree, like, **options)
    if like is None:
        source = _without_effects(open_source(x, y, options))
        result = on_final_schema(lambda: condense(source, degree, "centred", wide=False)).moments
        assert result is not None
    else:
        design: Design = like.design
        source = _without_effects(open_like(design.schema, x, y, options))
        if isinstance(y, str) and source.schema.targets != design.schema.targets:
            raise ValueError(f"like has the target {listed(design.targets)}, not {quoted(y)}.")
        result = source.fold(pass_for(design.basis))
        source.confirm_schema()
        result = dataclasses.replace(checked(result, design, source.working_eps), design=design)
    warn(source.notes().cautions)
    return result


def _without_effects(source: Source) -> Source:
    if source.schema.absorbed:
        raise ValueError(
            f"Absorbed effects need the rows, so only a fit or a cross-validation takes "
            f"{option('absorb')}. Pass the column to {option('categorical')} instead."
        )
    return source


@pure
def _of_tracers(
    x: Any, y: Any, degree: int, like: Model | Moments | None, weights: Any = None, **others: Any
) -> Moments:
    if y is None or degree != 1 or any(value is not None for value in others.values()):
        raise ValueError(
            "Under jit, vmap or grad, moments takes only the arrays x, y and weights, and like. "
            "For powers, pass polynomial(x)."
        )
    (rows, targets), dtype = as_rows(x, y, weights), float_dtype(x, y)
    rows = rows.apply(lambda array: as_float(array, dtype))
    design = _design_of_arrays(rows.x.shape[1], targets) if like is None else like.design
    shape, before = (
        (rows.x.shape[1], rows.y.shape[1]),
        (design.basis.terms.features, len(design.targets)),
    )
    if shape != before:
        raise ValueError(f"(features, targets) is {shape} here, but was {before} before.")
    return dataclasses.replace(traced_moments(design.basis.astype(dtype)(rows)), design=design)


def empty_moments(features: int, targets: int | None = None) -> Moments:
    """Give the moments of no rows, to start a sum or a scan's carry. `targets` is for a 2-D y.

    >>> (empty_moments(1) + moments([0.0, 1.0], [1.0, 3.0])).mean.tolist()
    [0.5, 2.0]
    """
    check_count("features", features, least=1)
    check_count("targets", k := 1 if targets is None else targets, least=1)
    design = _design_of_arrays(features, () if targets is None else (k,))
    shapes: Any = (), (), features + k, features + k, (features, features + k), k
    rows, weight, origin, sums, products, y_squares = map(np.zeros, shapes)
    return Moments(rows, weight, origin, sums, products, y_squares, design=design)


def _design_of_arrays(features: int, targets: tuple[int, ...]) -> Design:
    schema, basis = Schema.for_arrays(features, targets), Basis.plain(Terms(features))
    return Design(schema, basis, not targets, np.full(features, EPS))


def equivalent_rows(
    x: Data,
    y: Any = None,
    *,
    scaling: Scaling = "standard",
    degree: int = 1,
    **options: Unpack[DataOptions],
) -> tuple[np.ndarray, np.ndarray]:
    """Give at most n + 2 rows on which `cost`, `descend` and `sweep` act as on the scaled data.

    They share the data's J, not its count of rows, so they are not for `fit`: its standard errors
    would be those of n + 2 rows. Give `fit` the data, or its `moments`.

    >>> x_few, y_few = equivalent_rows(np.arange(100.0), 1 + 2 * np.arange(100.0))
    >>> x_few.shape, round(float(x_few.std()), 12), round(float(y_few.mean()), 12)
    ((3, 1), 1.0, 100.0)
    """
    check_scaling(scaling)
    source, by_range = _without_effects(open_source(x, y, options)), needs_ranges(scaling)
    powers: Powers = "raw" if scaling == "none" else "centred"
    condensed = on_final_schema(lambda: condense(source, degree, powers, by_range))
    warn(source.notes().cautions)
    if scaling == "whiten":
        factor = trusted_factor(
            condensed, source, intercept=True, penalties=None, residual=False
        ).factor
    else:
        factor, _ = first_factor(condensed, intercept=True, penalised=True, eps=EPS)
    spans = condensed.spans(factor.columns) if by_range else None
    x, y, _ = LeastSquares(factor, Penalty(), True, EPS).equivalent_rows()
    scaled = preconditioner(scaling, factor, 0, spans).features(x)

    full = np.zeros((len(x), condensed.design.basis.terms.count))
    if scaling in ("none", "range"):  # these shift nothing, so a constant column keeps its value
        full += condensed.x_mean
    full[:, factor.columns[: scaled.shape[1]]] = scaled
    return full, (y + factor.y_mean)[:, 0] if condensed.design.one_target else y + factor.y_mean
