"""Choose l2, l1 and the degree by cross-validation."""

import itertools
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike

from linreg_jax.core import threads
from linreg_jax.core.loop import check_count
from linreg_jax.data.messages import counted
from linreg_jax.data.notes import warn
from linreg_jax.fitting.choice import CrossValidation
from linreg_jax.fitting.design import Powers, pass_for, powers_for, terms_for
from linreg_jax.fitting.first_pass import Condensed, first_pass
from linreg_jax.fitting.held_out import Candidate, score, whole
from linreg_jax.fitting.penalty_ranges import l1_range, l2_range
from linreg_jax.fitting.reduction import first_factor
from linreg_jax.fitting.scores import Scores
from linreg_jax.solvers.options import checked_number
from linreg_jax.sources.folds import Folds, fold_moments
from linreg_jax.sources.keys import as_keys
from linreg_jax.sources.opening import Data, DataOptions, open_source, table_parts
from linreg_jax.sources.source import Source

MAX_FOLDS = 1000

Grid: TypeAlias = ArrayLike | Literal["auto"] | None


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
    **options: Unpack[DataOptions],
) -> CrossValidation:
    """Score every combination of `l2`, `l1` and `degree` on held-out folds.

    The data is as for `fit`. Each fold's scaling is learned from its training rows alone.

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
    given = {"degree": degree, "l2": l2, "l1": l1}
    automatic = tuple(key for key in ("l2", "l1") if _is_auto(given[key]))
    # Until its range is known, any value above 0 says how to read the data for a penalty.
    grids = _checked(given | dict.fromkeys(automatic, 1.0))
    if len(keys := as_keys(groups, table_parts(x) is not None)) > 1:
        raise ValueError("The folds take one key as their groups. Join several into one column.")
    source = open_source(x, y, options, intercept, keys=keys)
    highest = max(grids.get("degree", [1]))

    def powers(candidate: Candidate) -> Powers:
        return "raw" if highest == 1 else powers_for(intercept, candidate.penalised)

    with threads.blas_for(terms_for(source.schema, highest).count + len(source.schema.targets)):
        split = Folds(folds, int(seed), by_group=bool(keys))
        if forward or not shuffle:
            split = Folds.ordered(folds + bool(forward), source, bool(keys), bool(forward))
        kinds = sorted({powers(Candidate.of(c)) for c in _combinations(grids)})
        condensed = _read(source, split, highest, kinds)
        total = whole(condensed[kinds[0]])
        if automatic:
            grids |= _ranges(automatic, total, source, intercept)
        candidates = _combinations(grids)
        grid, design = list(map(Candidate.of, candidates)), total.design
        tally = _Tally(Scores.empty(len(grid), design), folds, per_target)
        for kind, pieces in condensed.items():
            places = [place for place, candidate in enumerate(grid) if powers(candidate) == kind]
            tally.add(places, score(source, split, pieces, [grid[i] for i in places], intercept))
    result = CrossValidation(
        candidates, *tally.figures(), design, automatic, total.moments if highest == 1 else None
    )
    warn([*source.notes().cautions, *result.cautions])
    return result


class _Tally:
    """Gathers the folds' scores, and keeps each target's own only if they are wanted."""

    def __init__(self, empty: Scores, folds: int, per_target: bool) -> None:
        candidates, targets = empty.held_out.shape
        self._errors, self._slopes = np.empty((2, candidates, folds)), empty.slopes
        self._by_target = np.empty((candidates, folds, targets)) if per_target else None

    def add(self, places: list[int], folds: Iterable[Scores]) -> None:
        for fold, scores in enumerate(folds):
            self._errors[:, places, fold] = scores.held_out.sum(axis=1), scores.training.sum(axis=1)
            self._slopes[places] += scores.slopes / self._errors.shape[2]
            if self._by_target is not None:
                self._by_target[places, fold] = scores.held_out

    def figures(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]:
        return self._errors[0], self._errors[1], self._by_target, self._slopes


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


def _ranges(
    keys: tuple[str, ...], total: Condensed, source: Source, intercept: bool
) -> dict[str, list[float]]:
    """Find the ranges from all rows. Two are each coarser, since every pair is tried."""
    factor, _ = first_factor(total, intercept, True, source.working_eps)
    l2, l1 = (1, 5) if len(keys) > 1 else (3, 12)
    ranges = {"l2": (l2_range, l2), "l1": (l1_range, l1)}
    return {key: ranges[key][0](factor, total.size, ranges[key][1]) for key in keys}


def _read(
    source: Source, folds: Folds, degree: int, kinds: list[Powers]
) -> dict[Powers, list[Condensed]]:
    """Condense each fold at the highest degree, in centred or plain powers or both."""

    def rows_of_folds(rows: Any) -> list[Any]:
        labels = folds.of_all(source)
        return [rows.take(labels == fold) for fold in range(folds.count)]

    found = first_pass(
        source,
        degree,
        kinds,
        lambda bases: fold_moments(source, folds, list(map(pass_for, bases))),
        rows_of_folds,
    )
    if len(found[0]) < folds.count:
        what = "rows"
        if folds.by_group:
            what = f"groups ({len(source.key_labels[0]):,})"
        raise ValueError(
            f"There are too few {what} for {counted(folds.count - folds.forward, 'fold')}."
        )
    return dict(zip(kinds, found, strict=True))
