"""Choose l2, l1 and the degree by cross-validation, from one reading of the data."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from linreg_jax.core import threads
from linreg_jax.core.arrays import Rows
from linreg_jax.core.loop import check_count
from linreg_jax.core.moments import Moments, merge
from linreg_jax.data.notes import warn
from linreg_jax.fitting import reduction
from linreg_jax.fitting.design import Powers, pass_for, terms_for
from linreg_jax.fitting.first_pass import Condensed, first_pass
from linreg_jax.fitting.summary import Section, TextTable, number
from linreg_jax.solvers.factor import Factor
from linreg_jax.solvers.options import checked_number
from linreg_jax.solvers.problem import Problem
from linreg_jax.solvers.redundancy import without_redundant
from linreg_jax.sources.folds import Folds, fold_moments
from linreg_jax.sources.opening import Data, DataOptions, open_source
from linreg_jax.sources.source import Source, joined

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
        rounding = 1e-12 * self.training_errors.max()
        degree = degrees[mean <= mean[least] + self.stderr[least] + rounding].min()
        return dict(self.candidates[np.where(degrees == degree, mean, np.inf).argmin()])

    def summary(self) -> TextTable:
        rows = [["candidate", "held-out error", "std. error", "training error"]]
        figures = zip(self.mean, self.stderr, self.training_errors.mean(axis=1), strict=True)
        for candidate, errors in zip(self.candidates, figures, strict=True):
            rows.append([_named(candidate), *(number(error, 6) for error in errors)])
        title = f"Mean squared error over {self.errors.shape[1]} folds"
        return TextTable.of([Section(title, rows, [f"Best: {_named(self.best)}."])])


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
    settings = [_Setting(c.get("degree", 1), c.get("l2", 0), c.get("l1", 0)) for c in candidates]
    width = max(terms_for(source.schema, setting.degree).count for setting in settings)
    errors = np.empty((2, len(settings), folds))
    with threads.blas_for(width):
        split = Folds(folds, int(seed)) if shuffle else Folds.ordered(folds, source)
        parts = _read(source, split, settings, intercept)
        for (degree, penalised), places in _groups(settings).items():
            condensed = parts[_powers(penalised, intercept, settings)]
            design, pieces = condensed[0].design, [piece.data for piece in condensed]
            count = terms_for(design.schema, degree).count
            for fold, (training, held_out) in enumerate(_splits(pieces)):
                factor = _factor(Condensed(design, training), intercept, penalised, count, source)
                path = _path(factor, [settings[place] for place in places])
                errors[0, places, fold] = _held_out_errors(held_out, factor, path)
                errors[1, places, fold] = [factor.mean_square(slopes).sum() for slopes in path]
    warn(source.notes().cautions)
    return CrossValidation(candidates, *errors)


class _Setting(NamedTuple):
    degree: int
    l2: float
    l1: float


def _candidates(**grids: Any) -> list[dict[str, Any]]:
    lists = {key: np.ravel(grid).tolist() for key, grid in grids.items() if grid is not None}
    for key, values in lists.items():
        if not values:
            raise ValueError(f"{key} has no values to try.")
        if key != "degree":
            lists[key] = [checked_number(key, value, may_be_zero=True) for value in values]
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]


def _groups(settings: list[_Setting]) -> dict[tuple[int, bool], list[int]]:
    """Group the settings that share a factor, each from its largest l1, where the lasso is easy."""
    groups: dict[tuple[int, bool], list[int]] = {}
    for place in sorted(range(len(settings)), key=lambda i: (settings[i].l2, -settings[i].l1)):
        degree, l2, l1 = settings[place]
        groups.setdefault((degree, l1 > 0 or l2 > 0), []).append(place)
    return groups


def _powers(penalised: bool, intercept: bool, settings: list[_Setting]) -> Powers:
    if all(setting.degree == 1 for setting in settings):
        return "raw"
    return "centred" if intercept and not penalised else "scaled"


def _read(
    source: Source, folds: Folds, settings: list[_Setting], intercept: bool
) -> dict[Powers, list[Condensed]]:
    """Condense each fold at the highest degree, in centred or plain powers or both."""
    kinds = sorted({_powers(penalised, intercept, settings) for _, penalised in _groups(settings)})
    found = first_pass(
        source,
        max(setting.degree for setting in settings),
        kinds,
        lambda bases: fold_moments(source, folds, list(map(pass_for, bases))),
        lambda rows: [rows.take(folds.of(0, len(rows.x)) == fold) for fold in range(folds.count)],
    )
    if len(found[0]) < folds.count:
        raise ValueError(f"There are too few rows for {folds.count} folds.")
    return dict(zip(kinds, found, strict=True))


def _splits(pieces: list[Any]) -> Iterator[tuple[Any, Any]]:
    join = merge if isinstance(pieces[0], Moments) else joined
    return ((join(pieces[:i] + pieces[i + 1 :]), piece) for i, piece in enumerate(pieces))


def _factor(
    training: Condensed, intercept: bool, penalised: bool, count: int, source: Source
) -> Factor:
    factor, rounding = reduction.first_factor(
        training, intercept, penalised, source.working_eps, count
    )
    if penalised or training.moments is None:
        return factor
    # With no second pass, what moments cannot tell from a copy counts as one.
    noise = rounding.noise.copy()
    noise[factor.columns] += 8 * source.working_eps**0.5 * factor.sd
    return without_redundant(factor, dataclasses.replace(rounding, noise=noise))


def _path(factor: Factor, settings: list[_Setting]) -> list[np.ndarray]:
    path: list[np.ndarray] = []
    for i, setting in enumerate(settings):
        problem = Problem(factor, setting.l1, setting.l2)
        warm = i > 0 and setting.l1 > 0 and settings[i - 1].l2 == setting.l2
        path.append((problem.lasso_from(path[-1]) if warm else problem.optimum).slopes)
    return path


def _held_out_errors(fold: Moments | Rows, factor: Factor, path: list[np.ndarray]) -> np.ndarray:
    columns, slopes = factor.columns, np.array(path)  # shape (settings, columns, targets)
    if isinstance(fold, Rows):
        errors = (fold.x[:, columns] - factor.x_mean) @ slopes - (fold.y - factor.y_mean)
        return np.average(errors**2, axis=1, weights=fold.weights).sum(axis=1)
    n, mean, covariance = fold.features, fold.mean, fold.covariance[columns]
    explained = slopes * (2 * covariance[:, n:] - covariance[:, columns] @ slopes)
    variance = np.maximum(fold.y_variance - explained.sum(axis=1), 0)
    bias = (mean[columns] - factor.x_mean) @ slopes - (mean[n:] - factor.y_mean)
    return (variance + bias**2).sum(axis=1)
