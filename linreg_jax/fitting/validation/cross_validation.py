"""Choose l2, l1 and the degree by cross-validation."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from linreg_jax.core import threads
from linreg_jax.core.arguments import check_count, checked_number
from linreg_jax.data.given import Data, table_parts
from linreg_jax.data.notes import Notes, warn
from linreg_jax.fitting.design import Design, terms_for
from linreg_jax.fitting.penalties import Penalties
from linreg_jax.fitting.validation.choice import CrossValidation
from linreg_jax.fitting.validation.held_out import FoldMoments
from linreg_jax.fitting.validation.scores import Candidate, Scores
from linreg_jax.sources.dispatch import DataOptions, open_source
from linreg_jax.sources.folds import Folds
from linreg_jax.sources.keys import as_keys
from linreg_jax.sources.source import Source, on_final_schema

if TYPE_CHECKING:
    from linreg_jax.fitting.validation.sparse_held_out import FoldRows

MAX_FOLDS = 1000

type Grid = ArrayLike | Literal["auto"] | None


def cross_validate(
    x: Data,
    y: Any = None,
    *,
    l2: Grid = None,
    l1: Grid = None,
    degree: ArrayLike | None = None,
    folds: int = 5,
    shuffle: bool = True,
    seed: int = 0,
    groups: Any = None,
    forward: bool = False,
    per_target: bool = False,
    intercept: bool = True,
    standardize: bool = True,
    unpenalized: Sequence[str | int] | None = None,
    bounds: Any = None,
    **options: Unpack[DataOptions],
) -> CrossValidation:
    """Score every combination of `l2`, `l1` and `degree` on held-out folds.

    The data and the other keywords are as for `fit`, which needs them again beside `best`.
    Each fold's scaling is learned from its training rows alone.

    Args:
        l2: Values to try, or "auto" for a range that is found from the data.
        l1: The same, for the lasso.
        shuffle: If false, the folds are runs of consecutive rows.
        groups: A column's name, or an array of labels. Each group stays in one fold.
        forward: Score each run of rows by a fit to the earlier rows only.
        per_target: Choose the penalties for each target on its own.

    >>> x = np.linspace(-3, 3, 50)
    >>> cross_validate(x, x**2 + np.resize([1, -1], 50), degree=[1, 2, 3, 4]).best
    {'degree': 2}
    """
    check_count("folds", folds, least=2)
    if folds > MAX_FOLDS:
        raise ValueError(f"folds is {folds:,}, and the limit is {MAX_FOLDS:,}.")
    shared = Penalties.checked(0.0, 0.0, standardize, unpenalized, bounds)
    given = {"degree": degree, "l2": l2, "l1": l1}
    automatic = tuple(key for key in ("l2", "l1") if _is_auto(given[key]))
    # Until its range is known, any value above 0 says how to read the data for a penalty.
    grids = _checked(given | dict.fromkeys(automatic, 1.0))
    if len(keys := as_keys(groups, table_parts(x) is not None)) > 1:
        raise ValueError("The folds take one key as their groups. Join several into one column.")
    source = open_source(x, y, options, intercept, keys=keys)
    notes = Notes()

    def grid() -> list[Candidate]:
        return [_candidate(keywords, shared) for keywords in _combinations(grids)]

    with threads.blas_for(_factored_columns(source, grid()) + len(source.schema.targets)):
        split = Folds(folds, int(seed), by_group=bool(keys))
        if forward or not shuffle:
            split = Folds.ordered(folds + bool(forward), source, bool(keys), bool(forward))
        data = on_final_schema(lambda: _read(source, split, grid(), intercept))
        if len(list(shared.on(data.design).by_targets())) > 1:
            raise ValueError("These bounds differ between targets. Cross-validate each on its own.")
        if automatic:
            unit = dataclasses.replace(shared, l1=1.0, l2=1.0, bounds=None)
            grids |= data.penalty_scale(unit).ranges(automatic)
        figures = _gathered(data.scores(grid(), notes), len(grid()), folds, data.design, per_target)
    result = CrossValidation(_combinations(grids), *figures, data.design, automatic, data.moments)
    warn([*source.notes().cautions, *notes.cautions, *result.cautions])
    return result


def _candidate(keywords: dict[str, Any], shared: Penalties) -> Candidate:
    strengths = {key: keywords[key] for key in keywords.keys() - {"degree"}}
    return Candidate(keywords.get("degree", 1), dataclasses.replace(shared, **strengths))


def _factored_columns(source: Source, grid: list[Candidate]) -> int:
    """Count the columns of the folds' moments, or give 0 where products are to be used instead."""
    schema, degree = source.schema, max(candidate.degree for candidate in grid)
    if not source.is_sparse:
        return terms_for(schema, degree).count
    from linreg_jax.fitting import routes  # which loads SciPy's sparse

    if schema.absorbed and degree > 1:
        raise ValueError(
            "Absorbed effects are cross-validated at degree 1. Write powers as features."
        )
    is_penalised = not any(candidate.penalties.is_none for candidate in grid)
    most = routes.MAX_FACTORED_UNDER_PENALTY if is_penalised else routes.MAX_FACTORED
    is_narrow = not schema.absorbed and (degree > 1 or schema.width <= most)
    return terms_for(schema, degree).count if is_narrow else 0


def _read(
    source: Source, split: Folds, grid: list[Candidate], intercept: bool
) -> "FoldMoments | FoldRows":
    if not source.is_sparse or _factored_columns(source, grid) > 0:
        return FoldMoments.read(source, split, grid, intercept)
    from linreg_jax.fitting.validation.sparse_held_out import FoldRows

    return FoldRows.read(source, split, intercept)


def _gathered(
    parts: Iterable[tuple[list[int], int, Scores]],
    count: int,
    folds: int,
    design: Design,
    per_target: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]:
    """Give the held-out and training errors, each target's own if wanted, and the mean slopes."""
    errors, slopes = np.empty((2, count, folds)), Scores.empty(count, design).slopes
    by_target = np.empty((count, folds, len(design.targets))) if per_target else None
    for places, fold, scores in parts:
        errors[:, places, fold] = scores.held_out.sum(axis=1), scores.training.sum(axis=1)
        slopes[places] += scores.slopes[..., : slopes.shape[2]] / folds
        if by_target is not None:
            by_target[places, fold] = scores.held_out
    return errors[0], errors[1], by_target, slopes


def _is_auto(grid: Any) -> bool:
    return isinstance(grid, str) and grid == "auto"


def _checked(grids: dict[str, Any]) -> dict[str, list[Any]]:
    lists = {key: np.ravel(grid).tolist() for key, grid in grids.items() if grid is not None}
    for key, values in lists.items():
        if not values:
            raise ValueError(f"{key} has no values to try.")
        if key != "degree" and isinstance(grids[key], str):
            raise ValueError(f'{key} is {grids[key]!r}. Give numbers to try, or "auto".')
        if key != "degree":
            lists[key] = [checked_number(key, value, may_be_zero=True) for value in values]
    return lists


def _combinations(grids: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grids, values, strict=True)) for values in itertools.product(*grids.values())]
