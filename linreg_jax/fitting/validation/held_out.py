"""Fit each candidate to all folds but one, and score it on that one, from the folds' moments."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.features import Basis
from linreg_jax.core.moments import Moments, merge
from linreg_jax.data.notes import Notes
from linreg_jax.fitting import factoring
from linreg_jax.fitting.bases import Powers, pass_for, powers_for
from linreg_jax.fitting.design import Design, terms_for
from linreg_jax.fitting.first_pass import Condensed, first_pass
from linreg_jax.fitting.penalties import ColumnPenalties, Penalties
from linreg_jax.fitting.validation.penalty_ranges import PenaltyScale
from linreg_jax.fitting.validation.scores import Candidate, Scores, easiest_first, ridge_scores
from linreg_jax.solvers.exact import optimal_slopes
from linreg_jax.solvers.factor import Factor
from linreg_jax.solvers.redundancy import Rounding, without_redundant
from linreg_jax.sources.folds import Folds, fold_moments
from linreg_jax.sources.source import Source, joined

_MAX_ERROR = 1e-8
"""What moments may cost the coefficients or a score, before the folds are read again."""
_MAX_SLOPES = 1 << 24


class _Whitened(NamedTuple):
    """The moments of each fold's rows as a factor of all rows whitens them."""

    factor: Factor
    folds: list[Any]


@dataclasses.dataclass(frozen=True)
class FoldMoments:
    """Each fold, condensed at the highest degree, in centred or plain powers or both."""

    source: Source
    split: Folds
    intercept: bool
    degree: int
    by_powers: dict[Powers, list[Condensed]]

    @classmethod
    def read(
        cls, source: Source, split: Folds, grid: Sequence[Candidate], intercept: bool
    ) -> "FoldMoments":
        def moments_of_folds(bases: list[Basis]) -> list[list[Moments | None]]:
            return fold_moments(source, split, list(map(pass_for, bases)))

        def rows_of_folds(rows: Rows) -> list[Rows]:
            labels = joined(list(split.attached(source).chunks())).y[:, -1]
            return [rows.take(labels == fold) for fold in range(split.count)]

        degree = max(candidate.degree for candidate in grid)
        kinds = sorted({_powers(candidate, intercept, degree) for candidate in grid})
        found = first_pass(source, degree, kinds, moments_of_folds, rows_of_folds)
        split.check_filled(len(found[0]), source)
        return cls(source, split, intercept, degree, dict(zip(kinds, found, strict=True)))

    @functools.cached_property
    def _total(self) -> Condensed:
        """All rows, in the plain powers if any candidate has those."""
        return _whole(self.by_powers[max(self.by_powers)])

    @property
    def design(self) -> Design:
        return self._total.design

    @property
    def moments(self) -> Moments | None:
        return self._total.moments if self.degree == 1 else None

    def penalty_scale(self, unit: Penalties) -> PenaltyScale:
        factor, _ = factoring.first_factor(
            self._total, self.intercept, True, self.source.working_eps
        )
        penalty = unit.on(self.design).standardised(factor.columns, factor.sd)
        return PenaltyScale.of_factor(factor, penalty, self._total.size)

    def scores(
        self, grid: Sequence[Candidate], _: Notes
    ) -> Iterator[tuple[list[int], int, Scores]]:
        """Give, piece by piece, the places of some candidates, a fold, and their scores on it."""
        for kind, folds in self.by_powers.items():
            places = [
                i for i, c in enumerate(grid) if _powers(c, self.intercept, self.degree) == kind
            ]
            found = _scores(
                self.source, self.split, folds, [grid[i] for i in places], self.intercept
            )
            yield from ((places, fold, scores) for fold, scores in enumerate(found))


def _powers(candidate: Candidate, intercept: bool, highest: int) -> Powers:
    return "raw" if highest == 1 else powers_for(intercept, not candidate.penalties.is_none)


def _scores(
    source: Source, split: Folds, folds: list[Condensed], grid: Sequence[Candidate], intercept: bool
) -> Iterator[Scores]:
    design, pieces, eps = folds[0].design, [fold.data for fold in folds], source.working_eps
    penalties = [candidate.penalties.on(design) for candidate in grid]
    weakest = penalties[np.argmin([candidate.penalties.l2 for candidate in grid])]
    white, least_error = _whiten_if_needed(source, split, folds, weakest, intercept)
    pairs = _forward_splits if split.forward else _splits
    white_splits: Iterator[Any] = pairs(white.folds) if white else itertools.repeat((None, None))
    totals = []
    for plain, whitened in zip(pairs(pieces), white_splits, strict=False):
        training, scores = Condensed(design, plain[0]), Scores.empty(len(grid), design)
        sharp = white and white.factor.reorthogonalised(whitened[0], intercept)[0]
        for (degree, _), places in _groups(grid).items():
            count = terms_for(design.schema, degree).count
            is_free = penalties[places[0]].is_free[:count]
            factor, rounding = factoring.first_factor(
                training, intercept, not is_free.all(), eps, count
            )
            if not is_free.any():
                places = _score_ridges(
                    factor, plain[1], {i: grid[i] for i in places}, design, scores
                )
            if sharp and not factor.is_wide:
                factor = sharp.keeping(np.isin(sharp.columns, factor.columns))
            if is_free.any() and not factor.is_wide:
                # A column may be redundant in the training rows alone.
                rounding = rounding.as_moments_resolve(white.factor if white else None)
                dof = training.size - len(factor.columns) - intercept
                factor = _without_redundant(factor, is_free[factor.columns], rounding, dof)
            for some in _in_batches(places, factor.target.size):
                path = _path(factor, [penalties[place] for place in some])
                scores.held_out[some] = _errors(whitened[1] or plain[1], factor, path, white)
                scores.training[some] = [factor.mean_square(slopes) for slopes in path]
                scores.keep(some, factor.columns, np.array(path) * factor.sd[:, None])
        for errors in scores.held_out, scores.training:
            errors[errors <= least_error] = 0
        totals.append(scores.held_out.sum(axis=1))
        yield scores
    if not source.rereadable and np.mean(totals, axis=0).min() < 1e4 * least_error.sum():
        source.require_passes("A fit so nearly exact can be scored only by")


def _without_redundant(factor: Factor, is_free: np.ndarray, rounding: Rounding, dof: int) -> Factor:
    """Look only among the free columns, since a penalty shares out the others."""
    pruned = without_redundant(factor.keeping(is_free), rounding, dof).factor
    return (
        pruned
        if is_free.all()
        else factor.keeping(~is_free | np.isin(factor.columns, pruned.columns))
    )


def _in_batches(places: list[int], values_each: int) -> list[list[int]]:
    """Bound the memory that the candidates' slopes take."""
    size = _MAX_SLOPES // max(values_each, 1) + 1
    return [places[start : start + size] for start in range(0, len(places), size)]


def _score_ridges(
    factor: Factor, fold: Moments | Rows, grid: dict[int, Candidate], design: Design, out: Scores
) -> list[int]:
    """Score the plain ridges from one decomposition, if that pays. Give the places still to do."""
    ridges = [place for place, candidate in grid.items() if candidate.penalties.is_smooth]
    if len(ridges) < 3 or isinstance(fold, Rows) or factor.is_wide or not len(factor.columns):
        return list(grid)
    l2s = np.array([grid[place].penalties.l2 for place in ridges])
    first = grid[ridges[0]].penalties.on(design).standardised(factor.columns, factor.sd)
    found, is_precise = ridge_scores(factor, fold, l2s, np.ravel(first.l2) / l2s[0])
    out.held_out[ridges], out.training[ridges] = found.held_out, found.training
    out.keep(ridges, factor.columns, found.slopes)
    done = set(itertools.compress(ridges, is_precise))
    return [place for place in grid if place not in done]


def _whiten_if_needed(
    source: Source, split: Folds, folds: list[Condensed], weakest: ColumnPenalties, intercept: bool
) -> tuple[_Whitened | None, np.ndarray]:
    """Read the folds again if moments lose too many digits. Also give the least true errors."""
    design, eps = folds[0].design, source.working_eps
    total = _whole(folds)
    factor, rounding = factoring.first_factor(total, intercept, True, eps)
    least_error = (64 * eps) ** 2 * (factor.y_mean**2 + factor.y_sd**2)
    if total.moments is None or factor.is_wide:
        return None, least_error
    l2 = float(np.min(weakest.standardised(factor.columns, factor.sd).l2, initial=np.inf))
    error, residual_error = factoring.moment_errors(factor, l2, eps)
    if not source.rereadable:
        factoring.require_one_pass_enough(factor, error / 1000, source, design)
        return None, eps * factor.y_sd**2
    if max(error, residual_error) <= _MAX_ERROR:
        return None, least_error
    columns = rounding.varying(with_multiples=False, ranks=total.design.schema.ranks)
    factor = Factor.from_moments(total.moments, intercept, columns)
    [moments] = fold_moments(source, split, [pass_for(design.basis).then(factor.whitener())])
    return _Whitened(factor, moments), least_error


def _whole(folds: list[Condensed]) -> Condensed:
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
    """Group the candidates that share a factor."""
    groups: dict[tuple[int, bool], list[int]] = {}
    for place in easiest_first(grid):
        degree, penalties = grid[place]
        groups.setdefault((degree, bool(penalties.l1 or penalties.l2)), []).append(place)
    return groups


def _path(factor: Factor, penalties: list[ColumnPenalties]) -> list[np.ndarray]:
    """Start each from the one before, unless l1 has gone back up."""
    path: list[np.ndarray] = []
    for i, own in enumerate(penalties):
        goes_on = i > 0 and np.array_equal(penalties[i - 1].given.l2, own.given.l2)
        penalty = own.standardised(factor.columns, factor.sd)
        path.append(optimal_slopes(factor, penalty, path[-1] if goes_on else None))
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
