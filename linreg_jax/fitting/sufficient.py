"""Stand-ins for the data, from any source: its moments, and rows that are equivalent to it."""

import dataclasses
from typing import Any, Unpack

import numpy as np

from linreg_jax.core.moments import Moments
from linreg_jax.core.scaling import Scaling, check_scaling
from linreg_jax.fitting.design import Design, pass_for
from linreg_jax.fitting.first_pass import Summary, checked, summarise
from linreg_jax.fitting.model import Model
from linreg_jax.fitting.notes import warn
from linreg_jax.fitting.opening import Data, DataOptions, open_source
from linreg_jax.fitting.problem import Problem
from linreg_jax.fitting.reduction import first_factor, reduce
from linreg_jax.fitting.source import EPS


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

    >>> (moments([0.0, 1.0], [1.0, 3.0]) + moments([2.0, 3.0], [5.0, 7.0])).mean.tolist()
    [1.5, 4.0]
    """
    if like is None:
        source = open_source(x, y, options)
        result = summarise(source, degree, centred=True, wide=False).moments
        assert result is not None
    else:
        design: Design = like.design
        source = open_source(x, y, options, design.schema)
        shapes = [(len(s.names), len(s.targets)) for s in (source.schema, design.schema)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"(features, targets) is {shapes[0]} here, but {shapes[1]} in like.")
        result = source.reduce(pass_for(design.basis))
        source.settle()
        result = dataclasses.replace(checked(result, design, source.working_eps), design=design)
    warn(source.notes().cautions)
    return result


def summary_of(data: Moments, penalised: bool) -> Summary:
    if penalised and data.design.basis.centre.any():
        raise ValueError("A penalty acts on plain powers, and these moments are of centred ones.")
    return Summary(data.design, data)


def equivalent_rows(
    x: Data,
    y: Any = None,
    *,
    scaling: Scaling = "standard",
    degree: int = 1,
    **options: Unpack[DataOptions],
) -> tuple[np.ndarray, np.ndarray]:
    """Give at most n + 2 rows on which `cost`, `descend` and `sweep` act as on the scaled data.

    >>> x_few, y_few = equivalent_rows(np.arange(100.0), 1 + 2 * np.arange(100.0))
    >>> x_few.shape, round(float(x_few.std()), 12), round(float(y_few.mean()), 12)
    ((3, 1), 1.0, 100.0)
    """
    check_scaling(scaling)
    by_range = scaling in ("range", "mean")
    if isinstance(x, Moments):
        source, summary = None, summary_of(x, penalised=False)
    else:
        source = open_source(x, y, options)
        summary = summarise(source, degree, None if scaling == "none" else True, by_range)
        warn(source.notes().cautions)
    if scaling == "whiten":
        factor = reduce(summary, source, True, 0, 0, refined=True).factor
    else:
        factor, _ = first_factor(summary, intercept=True, penalised=True, working_eps=EPS)
    spans = summary.spans(factor.columns, needed=by_range)
    few = Problem(factor, spans=spans).coordinates(scaling, centre_y=False).factor.rows()

    full = np.zeros((len(few.x), summary.design.basis.terms.count))
    if scaling in ("none", "range"):  # these shift nothing, so a constant column keeps its value
        full += summary.x_mean
    full[:, factor.columns] = few.x
    return full, few.y[:, 0] if summary.design.one_target else few.y
