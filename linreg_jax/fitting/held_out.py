"""Fit each candidate to all folds but one, and score it on that one, from the folds' moments."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.moments import Moments, merge
from linreg_jax.core.penalty import Penalty
from linreg_jax.fitting import reduction
from linreg_jax.fitting.design import pass_for, terms_for
from linreg_jax.fitting.first_pass import Condensed
from linreg_jax.fitting.scores import Scores, ridge_scores
from linreg_jax.solvers.exact import optimal_slopes
from linreg_jax.solvers.factor import Factor
from linreg_jax.solvers.redundancy import without_redundant
from linreg_jax.sources.folds import Folds, fold_moments
from linreg_jax.sources.source import Source, joined

_MAX_ERROR = 1e-8
"""What moments may cost the coefficients or a score, before the folds are read again."""
_MAX_SLOPES = 1 << 24


class Candidate(NamedTuple):
    degree: int
    l2: float
    l1: float

    @classmethod
    def of(cls, keywords: dict[str, Any]) -> "Candidate":
        return cls(keywords.get("degree", 1), keywords.get("l2", 0), keywords.get("l1", 0))

    @property
    def penalised(self) -> bool:
        return self.l1 > 0 or self.l2 > 0


class _Whitened(NamedTuple):
    """The moments of each fold's rows as a factor of all rows whitens them."""

    factor: Factor
    folds: list[Any]


def score(
    source: Source, split: Folds, folds: list[Condensed], grid: Sequence[Candidate], intercept: bool
) -> Iterator[Scores]:
    """Score the candidates on one held-out fold after another."""
    design, pieces, eps = folds[0].design, [fold.data for fold in folds], source.working_eps
    white, least_error = _whiten_if_needed(source, split, folds, min(c.l2 for c in grid), intercept)
    pairs = _forward_splits if split.forward else _splits
    white_splits: Iterator[Any] = pairs(white.folds) if white else itertools.repeat((None, None))
    totals = []
    for plain, whitened in zip(pairs(pieces), white_splits, strict=False):
        training, scores = Condensed(design, plain[0]), Scores.empty(len(grid), design)
        sharp = white and white.factor.sharpened(whitened[0], intercept)[0]
        for (degree, penalised), places in _groups(grid).items():
            count = terms_for(design.schema, degree).count
            factor, rounding = reduction.first_factor(training, intercept, penalised, eps, count)
            places = _score_ridges(factor, plain[1], grid, places, scores)
            if sharp and not factor.is_wide:
                factor = sharp.keeping(np.isin(sharp.columns, factor.columns))
            if not penalised and not factor.is_wide:
                # A column may be redundant in the training rows alone.
                rounding = rounding.as_moments_resolve(white.factor if white else None)
                dof = training.size - len(factor.columns) - intercept
                factor = without_redundant(factor, rounding, dof).factor
            for some in _in_batches(places, factor.target.size):
                path = _path(factor, [grid[place] for place in some])
                scores.held_out[some] = _errors(whitened[1] or plain[1], factor, path, white)
                scores.training[some] = [factor.mean_square(slopes) for slopes in path]
                scores.keep(some, factor.columns, np.array(path) * factor.sd[:, None])
        for errors in scores.held_out, scores.training:
            errors[errors <= least_error] = 0
        totals.append(scores.held_out.sum(axis=1))
        yield scores
    if not source.rereadable and np.mean(totals, axis=0).min() < 1e4 * least_error.sum():
        source.require_passes("A fit so nearly exact can be scored only by")


def _in_batches(places: list[int], values_each: int) -> list[list[int]]:
    """Bound the memory that the candidates' slopes take."""
    size = _MAX_SLOPES // max(values_each, 1) + 1
    return [places[start : start + size] for start in range(0, len(places), size)]


def _score_ridges(
    factor: Factor, fold: Moments | Rows, grid: Sequence[Candidate], places: list[int], out: Scores
) -> list[int]:
    """Score the plain ridges from one decomposition, if that pays. Give the places still to do."""
    ridges = np.array([place for place in places if grid[place].l2 and not grid[place].l1], int)
    if len(ridges) < 3 or isinstance(fold, Rows) or factor.is_wide or not len(factor.columns):
        return places
    found, is_precise = ridge_scores(factor, fold, np.array([grid[place].l2 for place in ridges]))
    out.held_out[ridges], out.training[ridges] = found.held_out, found.training
    out.keep(ridges, factor.columns, found.slopes)
    return [place for place in places if place not in ridges[is_precise]]


def _whiten_if_needed(
    source: Source, split: Folds, folds: list[Condensed], l2: float, intercept: bool
) -> tuple[_Whitened | None, np.ndarray]:
    """Read the folds again if moments lose too many digits. Also give the least true errors."""
    design, eps = folds[0].design, source.working_eps
    total = whole(folds)
    factor, rounding = reduction.first_factor(total, intercept, True, eps)
    least_error = (64 * eps) ** 2 * (factor.y_mean**2 + factor.y_sd**2)
    if total.moments is None or factor.is_wide:
        return None, least_error
    error, residual_error = reduction.moment_errors(factor, l2, eps)
    if not source.rereadable:
        reduction.require_one_pass_enough(factor, error / 1000, eps, design)
        return None, eps * factor.y_sd**2
    if max(error, residual_error) <= _MAX_ERROR:
        return None, least_error
    factor = Factor.from_moments(total.moments, intercept, rounding.varying(with_multiples=False))
    [moments] = fold_moments(source, split, [pass_for(design.basis).then(factor.whitener())])
    return _Whitened(factor, moments), least_error


def whole(folds: list[Condensed]) -> Condensed:
    return Condensed(folds[0].design, _join([fold.data for fold in folds]))


def _join(pieces: list[Any]) -> Any:
    return merge(pieces) if isinstance(pieces[0], Moments) else joined(pieces)


def _splits(pieces: list[Any], outside: Sequence[Any] = ()) -> Iterator[tuple[Any, Any]]:
    """Pair each piece with all the others. Halving shares the work of merging among them."""
    if len(pieces) == 1:
        yield outside[0], pieces[0]
        return
    first, second = pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]
    for inside, others in (first, second), (second, first):
        yield from _splits(inside, [_join([*outside, *others])])


def _forward_splits(pieces: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Pair each piece but the first with those before it."""
    earlier = itertools.accumulate(pieces[:-1], lambda before, piece: _join([before, piece]))
    return zip(earlier, pieces[1:], strict=True)


def _groups(grid: Sequence[Candidate]) -> dict[tuple[int, bool], list[int]]:
    """Group the candidates that share a factor, each from its largest l1, which is the easiest."""
    groups: dict[tuple[int, bool], list[int]] = {}
    for place in sorted(range(len(grid)), key=lambda i: (grid[i].l2, -grid[i].l1)):
        groups.setdefault((grid[place].degree, grid[place].penalised), []).append(place)
    return groups


def _path(factor: Factor, grid: list[Candidate]) -> list[np.ndarray]:
    path: list[np.ndarray] = []
    for i, (_, l2, l1) in enumerate(grid):
        start = path[-1] if i > 0 and grid[i - 1].l2 == l2 else None
        path.append(optimal_slopes(factor, Penalty(l2, l1 or None), start))
    return path


def _errors(
    fold: Moments | Rows, factor: Factor, path: list[np.ndarray], white: _Whitened | None
) -> np.ndarray:
    columns, slopes = factor.columns, np.array(path)  # shape (candidates, columns, targets)
    if isinstance(fold, Rows):
        errors = (fold.x[:, columns] - factor.x_mean) @ slopes - (fold.y - factor.y_mean)
        return np.average(errors**2, axis=1, weights=fold.weights)
    n, mean = fold.features, fold.mean
    if white is None:
        bias = (mean[columns] - factor.x_mean) @ slopes - (mean[n:] - factor.y_mean)
    else:
        total = white.factor
        order = np.argsort(total.columns)
        places = order[np.searchsorted(total.columns, columns, sorter=order)]
        bias = (total.x_mean[places] - factor.x_mean) @ slopes - (total.y_mean - factor.y_mean)
        columns, slopes = np.arange(n), total.root[:, places] @ slopes - total.target
        bias += mean[:n] @ slopes - mean[n:]
    covariance = fold.covariance[columns]
    explained = slopes * (2 * covariance[:, n:] - covariance[:, columns] @ slopes)
    return np.maximum(fold.y_variance - explained.sum(axis=1), 0) + bias**2
