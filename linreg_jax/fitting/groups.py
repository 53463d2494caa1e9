"""`fit_groups`: a fit for each group of rows, from one reading of the data."""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from linreg_jax.core import threads
from linreg_jax.core.arrays import Rows
from linreg_jax.core.features import Basis
from linreg_jax.core.moments import Moments, merge_stacked
from linreg_jax.core.passes import Pass
from linreg_jax.data.given import Data, table_parts
from linreg_jax.data.messages import NO_ROWS, counted, listed
from linreg_jax.data.notes import FitWarning, warn
from linreg_jax.fitting.bases import powers_for
from linreg_jax.fitting.design import Design, terms_for
from linreg_jax.fitting.first_pass import first_pass
from linreg_jax.fitting.fit import fit
from linreg_jax.fitting.models.group_models import Fits, GroupModels
from linreg_jax.fitting.models.model import Model
from linreg_jax.solvers.options import Descent, Exact
from linreg_jax.solvers.stacked import solve_stack
from linreg_jax.sources import devices
from linreg_jax.sources.arrays import Subset
from linreg_jax.sources.dispatch import open_source
from linreg_jax.sources.group_sums import GroupSums, group_sums
from linreg_jax.sources.keys import as_keys, split_codes
from linreg_jax.sources.source import Source, joined, on_final_schema


def fit_groups(
    x: Data, y: Any = None, *, by: Any, degree: int = 1, intercept: bool = True, **keywords: Any
) -> GroupModels:
    """Fit a model to each group of rows. The data and the other keywords are as for `fit`.

    `by` is a column's name, or an array with a label for each row. Plain least squares solves all
    groups together. With a penalty, robust errors or another loss, they are fitted in turn.

    >>> models = fit_groups([1, 2, 3, 1, 2, 3], [3, 5, 7, 0, -1, -2], by=list("aaabbb"))
    >>> models["a"].theta.tolist(), models["b"].theta.tolist()
    ([1.0, 2.0], [1.0, -1.0])
    """
    if len(keys := as_keys(by, table_parts(x) is not None)) != 1:
        raise ValueError(
            "A fit for each group takes one key, such as a column. Join several first."
        )
    if keywords.get("absorb"):
        raise ValueError("A fit for each group absorbs no effects. Make that column a feature.")
    clusters = as_keys(keywords.pop("cluster", None), table_parts(x) is not None)
    parameters = inspect.signature(fit).parameters
    options: Any = {key: value for key, value in keywords.items() if key not in parameters}
    settings = {
        key: value
        for key, value in keywords.items()
        if key in parameters and not _changes_nothing(value, parameters[key].default)
    }
    source = open_source(x, y, options, intercept, keys=(*clusters, *keys))
    name = keys[0] if isinstance(keys[0], str) else str(getattr(keys[0], "name", None) or "group")
    with threads.blas_for(terms_for(source.schema, degree).count):
        if settings or clusters or source.is_sparse:
            fits = _in_turn(source, degree, intercept, settings)
        else:
            fits = _together(source, degree, intercept)
    models, notes = GroupModels(name, source.key_labels[-1], fits), source.notes()
    if marked := list(map(str, models.marked)):
        notes.cautions.append(
            f"Marked {len(marked):,} of {counted(len(models), 'group')} as too small, "
            f"degenerate or otherwise in doubt: {listed(marked, 5)}. The table has a note on each."
        )
    warn(notes.cautions)
    return dataclasses.replace(models, notes=(*notes.decisions, *notes.cautions))


def _changes_nothing(value: Any, default: Any) -> bool:
    if isinstance(value, Descent | Exact):
        return value in (Descent(), Exact())
    return value is None or (np.isscalar(value) and value == default)


def _together(source: Source, degree: int, intercept: bool) -> Fits:
    """Solve from each group's moments. Only the groups for which they fail are read again."""
    design, sums = _summed(source, degree, intercept)
    stack = sums.moments(design.basis.terms.count)
    solved = solve_stack(stack, design.basis, intercept, design.input_eps.max())
    make = functools.partial(_from_moments, sums, design, intercept)
    fits = Fits(len(stack.rows), design, intercept, make)
    fits.theta, fits.stderr, fits.dof = solved.theta, solved.stderr, solved.dof
    fits.is_exact = stack.y_squares == 0  # any other exact fit is read again
    constant = np.flatnonzero(solved.is_constant.any(axis=1))
    patterns, which = np.unique(solved.is_constant[constant], axis=0, return_inverse=True)
    names = (listed(np.compress(pattern, design.names[1:]).tolist()) for pattern in patterns)
    notes = [f"Constant, so given the coefficient 0: {listing}." for listing in names]
    fits.notes[constant] = np.array(notes, object)[which]
    if (again := ~solved.is_precise & (stack.rows >= len(design.names))).any():
        for group, rows, _ in _rows_by_group(source, again):
            fits.record(
                group,
                *_attempt(Subset(source, rows), degree=degree, intercept=intercept, solver=Exact()),
            )
    fits.mark_too_small(stack.rows)
    return fits


def _from_moments(sums: GroupSums, design: Design, intercept: bool, group: int) -> Model:
    stack = sums.take(slice(group, group + 1)).moments(design.basis.terms.count)
    moments = dataclasses.replace(jax.tree.map(lambda leaf: leaf[0], stack), design=design)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        model = fit(moments, intercept=intercept, solver=Exact())
    return dataclasses.replace(model, _log_weight=float(sums.log_weight[group]))


def _summed(source: Source, degree: int, intercept: bool) -> tuple[Design, GroupSums]:
    latest: list[GroupSums] = []

    def total(bases: list[Basis]) -> list[list[Moments | None]]:
        [basis] = bases
        n, k = basis.terms.count, len(source.schema.targets)
        latest[:] = [group_sums(source.with_keys(), basis, n + k)]
        if not np.isfinite((stack := latest[0].moments(n)).sums).all():
            source.fold(Pass())  # which names the row
        with np.errstate(all="ignore"):
            return [[merge_stacked(stack) if len(stack.rows) else None]]

    kinds = [powers_for(intercept, False)]
    [[condensed]] = on_final_schema(lambda: first_pass(source, degree, kinds, total, None))
    return condensed.design, latest[0]


def _in_turn(source: Source, degree: int, intercept: bool, settings: dict[str, Any]) -> Fits:
    attempts = [
        _attempt(
            Subset(source, rows, clusters),
            degree=degree,
            intercept=intercept,
            cluster=clusters or None,
            **settings,
        )
        for _, rows, clusters in _rows_by_group(source)
    ]
    if not (models := [model for model, _ in attempts if model is not None]):
        raise ValueError(attempts[0][1] if attempts else NO_ROWS)
    fits = Fits(len(attempts), models[0].design, intercept, make=None)
    for group, attempt in enumerate(attempts):
        fits.record(group, *attempt)
    if not {"l1", "l2", "bounds"} & settings.keys():
        fits.mark_too_small(np.array([model.rows if model else np.inf for model, _ in attempts]))
    return fits


def _attempt(rows: Source, **settings: Any) -> tuple[Model | None, str]:
    """Fit one group. Give its warnings, or its error, as a note."""
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
        try:
            model = fit(rows, **settings)
        except ValueError as error:
            return None, str(error)
    return model, " ".join(str(w.message) for w in caught or () if w.category is FitWarning)


def _rows_by_group(
    source: Source, wanted: np.ndarray | None = None
) -> Iterator[tuple[int, Rows, list[np.ndarray]]]:
    """Gather the rows of the `wanted` groups, or of all, with the codes of their clusters."""

    def local(chunks: Iterator[Rows]) -> list[Rows]:
        blocks = devices.present_blocks(chunks)
        if wanted is None:
            return list(blocks)
        return [block.take(wanted[split_codes(block)[1][0]]) for block in blocks]

    shares = source.read_with_keys(local)
    if blocks := [Rows(*block) for share in shares for block in share or ()]:
        rows, [codes] = split_codes(joined(blocks))
        order, counts = np.argsort(codes, kind="stable"), np.bincount(codes)
        for group, members in enumerate(np.split(order, np.cumsum(counts[:-1]))):
            if len(members):
                own, clusters = split_codes(rows.take(members), len(source.key_labels) - 1)
                yield group, own, list(clusters)
