"""Choose l2, l1 and the degree by cross-validation."""

import dataclasses
import itertools
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from linreg_jax.core import threads
from linreg_jax.core.loop import check_count
from linreg_jax.data.notes import warn
from linreg_jax.fitting.design import Powers, pass_for, terms_for
from linreg_jax.fitting.first_pass import Condensed, first_pass
from linreg_jax.fitting.held_out import Candidate, score
from linreg_jax.fitting.summary import Section, TextTable, number
from linreg_jax.solvers.options import checked_number
from linreg_jax.sources.folds import Folds, fold_moments
from linreg_jax.sources.opening import Data, DataOptions, open_source
from linreg_jax.sources.source import Source

MAX_FOLDS = 1000


@dataclasses.dataclass(frozen=True)
class CrossValidation:
    """Mean squared errors, summed over the targets, of shape (candidates, folds)."""

    candidates: list[dict[str, Any]]
    errors: np.ndarray
    """On each held-out fold."""
    training_errors: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.errors.mean(axis=1)

    @property
    def stderr(self) -> np.ndarray:
        return self.errors.std(axis=1, ddof=1) / self.errors.shape[1] ** 0.5

    @property
    def best(self) -> dict[str, Any]:
        """Keywords for `fit`: the lowest degree within one standard error of the least error."""
        mean, least = self.mean, self.mean.argmin()
        degrees = np.array([candidate.get("degree", 1) for candidate in self.candidates])
        degree = degrees[mean <= mean[least] + self.stderr[least]].min()
        return dict(self.candidates[np.where(degrees == degree, mean, np.inf).argmin()])

    @property
    def cautions(self) -> list[str]:
        """Say where the error is still falling at the end of the grid."""
        best, cautions = self.best, []
        for key, value in best.items():
            line = sorted(
                (candidate[key], error)
                for candidate, error in zip(self.candidates, self.mean, strict=True)
                if candidate | {key: value} == best
            )
            if len(line) > 1 and line[-1][0] == value and line[-1][1] < (1 - 1e-9) * line[-2][1]:
                cautions.append(
                    f"The grid ends too soon: the error is still falling at its largest {key}, "
                    f"{value:g}. Try larger values too."
                )
        return cautions

    def summary(self) -> TextTable:
        rows = [["candidate", "held-out error", "std. error", "training error"]]
        figures = zip(self.mean, self.stderr, self.training_errors.mean(axis=1), strict=True)
        for candidate, errors in zip(self.candidates, figures, strict=True):
            rows.append([_named(candidate), *(number(error, 6) for error in errors)])
        title = f"Mean squared error over {self.errors.shape[1]} folds"
        verdict = f"Best{' so far' if self.cautions else ''}: {_named(self.best)}."
        return TextTable.of([Section(title, rows, [verdict, *self.cautions])])


def _named(candidate: dict[str, Any]) -> str:
    return ", ".join(f"{key} = {value:g}" for key, value in candidate.items()) or "least squares"


def cross_validate(
    x: Data,
    y: Any = None,
    *,
    l2: ArrayLike | None = None,
    l1: ArrayLike | None = None,
    degree: ArrayLike | None = None,
    folds: int = 5,
    shuffle: bool = True,
    seed: int = 0,
    intercept: bool = True,
    **options: Unpack[DataOptions],
) -> CrossValidation:
    """Score every combination of `l2`, `l1` and `degree` on held-out folds.

    The data is as for `fit`. Each fold's scaling is learned from the other folds alone. With
    `shuffle=False` the folds are runs of consecutive rows.

    >>> x = np.linspace(-3, 3, 50)
    >>> cross_validate(x, x**2 + np.resize([1, -1], 50), degree=[1, 2, 3, 4]).best
    {'degree': 2}
    """
    check_count("folds", folds, least=2)
    if folds > MAX_FOLDS:
        raise ValueError(f"folds is {folds:,}, and the limit is {MAX_FOLDS:,}.")
    candidates = _candidates(degree=degree, l2=l2, l1=l1)
    source = open_source(x, y, options, intercept)
    grid = [Candidate(c.get("degree", 1), c.get("l2", 0), c.get("l1", 0)) for c in candidates]
    highest = max(candidate.degree for candidate in grid)
    powers = np.array([_powers(candidate, intercept, highest) for candidate in grid])
    errors = np.empty((2, len(grid), folds))
    with threads.blas_for(terms_for(source.schema, highest).count):
        split = Folds(folds, int(seed)) if shuffle else Folds.ordered(folds, source)
        for kind, condensed in _read(source, split, highest, sorted(set(powers))).items():
            chosen = list(itertools.compress(grid, powers == kind))
            errors[:, powers == kind] = score(source, split, condensed, chosen, intercept)
    result = CrossValidation(candidates, *errors)
    warn([*source.notes().cautions, *result.cautions])
    return result


def _candidates(**grids: Any) -> list[dict[str, Any]]:
    lists = {key: np.ravel(grid).tolist() for key, grid in grids.items() if grid is not None}
    for key, values in lists.items():
        if not values:
            raise ValueError(f"{key} has no values to try.")
        if key != "degree":
            lists[key] = [checked_number(key, value, may_be_zero=True) for value in values]
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]


def _powers(candidate: Candidate, intercept: bool, highest: int) -> Powers:
    if highest == 1:
        return "raw"
    return "centred" if intercept and not candidate.penalised else "scaled"


def _read(
    source: Source, folds: Folds, degree: int, kinds: list[Powers]
) -> dict[Powers, list[Condensed]]:
    """Condense each fold at the highest degree, in centred or plain powers or both."""
    found = first_pass(
        source,
        degree,
        kinds,
        lambda bases: fold_moments(source, folds, list(map(pass_for, bases))),
        lambda rows: [rows.take(folds.of(0, len(rows.x)) == fold) for fold in range(folds.count)],
    )
    if len(found[0]) < folds.count:
        raise ValueError(f"There are too few rows for {folds.count} folds.")
    return dict(zip(kinds, found, strict=True))
