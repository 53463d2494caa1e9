"""Score candidates on rows that are too wide for moments, or that have absorbed effects."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.penalty import Penalty
from linreg_jax.data.messages import counted, listed
from linreg_jax.data.notes import Notes
from linreg_jax.fitting import sparse_fit
from linreg_jax.fitting.design import Design
from linreg_jax.fitting.penalties import Penalties
from linreg_jax.fitting.validation.penalty_ranges import PenaltyScale
from linreg_jax.fitting.validation.scores import Candidate, Scores, easiest_first
from linreg_jax.solvers import matrix_free
from linreg_jax.solvers.sparse_problem import Standardised
from linreg_jax.sources.folds import Folds
from linreg_jax.sources.slabs import Slabs
from linreg_jax.sources.source import Source


@dataclasses.dataclass(frozen=True)
class FoldRows:
    rows: Slabs
    """The last column of y is the fold."""
    split: Folds
    intercept: bool
    design: Design
    moments = None

    @classmethod
    def read(cls, source: Source, split: Folds, intercept: bool) -> "FoldRows":
        rows = Slabs.of(split.attached(source))
        source.require_same_schema()
        counts = rows.sum(
            lambda slab: np.bincount(slab.y[:, -1].astype(int), minlength=split.count)
        )
        split.check_filled(0 if counts is None else int(np.count_nonzero(counts)), source)
        return cls(rows, split, intercept, sparse_fit.design_of(source))

    def _of_folds(self, folds: Sequence[int]) -> Slabs:
        def chosen(slab: Rows) -> Rows:
            return slab._replace(y=slab.y[:, :-1]).take(np.isin(slab.y[:, -1], folds))

        return self.rows.map(chosen)

    def _standardised(self, folds: Sequence[int]) -> Standardised:
        return sparse_fit.standardised(self._of_folds(folds), self.design, self.intercept)

    def penalty_scale(self, unit: Penalties) -> PenaltyScale:
        x, penalties = self._standardised(range(self.split.count)), unit.on(self.design)
        gradients, means, spreads = [], [], []
        for target in range(len(self.design.targets)):
            problem = sparse_fit.problem(x, penalties, target)
            # Bounds hold the penalised slopes at 0, while the others are fitted.
            reach = np.where((found := problem.penalty).l2 > 0, 0.0, np.inf)
            problem = dataclasses.replace(
                problem, penalty=Penalty(0 * found.l2, None, (-reach, reach))
            )
            theta = matrix_free.minimise(problem)[0].theta[:, 0]
            point = problem.at(theta).point
            gradients.append(point.gradient[1:])
            means.append(theta[0])
            spreads.append(np.sqrt(2 * point.cost))
        known = x.count, np.array(means), np.array(spreads)
        return PenaltyScale(np.transpose(gradients), found, *known, is_dear=True)

    def scores(
        self, grid: Sequence[Candidate], notes: Notes
    ) -> Iterator[tuple[list[int], int, Scores]]:
        """Give the places of the candidates, a fold, and their scores on it."""
        count, forward, n = self.split.count, self.split.forward, self.design.schema.width
        unfinished, unseen = 0, np.zeros(2)
        for fold in range(forward, count):
            others = [other for other in range(fold if forward else count) if other != fold]
            x, held_out = self._standardised(others), self._of_folds([fold])
            scores, own = Scores.empty(len(grid), self.design), np.searchsorted(x.columns, n)
            for target in range(len(self.design.targets)):
                start = None
                for place in easiest_first(grid):
                    problem = sparse_fit.problem(x, grid[place].penalties.on(self.design), target)
                    solution, _ = matrix_free.minimise(problem, start)
                    start, theta = solution.theta[:, 0], x.theta(solution.theta)[:, 0]
                    unfinished += not solution.history.converged
                    scores.held_out[place, target] = _mean_square(held_out, theta, target)
                    scores.training[place, target] = problem.mean_square(start)
                    kept = slice(target, target + 1)  # which is empty beyond those that are kept
                    scores.slopes[place, x.columns[:own], kept] = start[1 : 1 + own, None]
            unseen += self._rows_of_unseen_levels(x, held_out)
            yield list(range(len(grid))), fold - forward, scores
        if unfinished:
            notes.cautions.append(
                f"Descent stopped short in {counted(unfinished, 'fit')}, whose errors are "
                "approximate. Try larger penalties."
            )
        if unseen[0] > unseen[1] / 20:
            notes.cautions.append(
                f"{unseen[0] / unseen[1]:.0%} of the held-out rows have a level of "
                f"{listed(self.design.schema.absorbed)} that no training row has. They are "
                "predicted with the mean effect, which adds to every candidate's error."
            )

    def _rows_of_unseen_levels(self, x: Standardised, held_out: Slabs) -> np.ndarray:
        """Count them, and all held-out rows."""
        is_unseen = (x.mean == 0) & (np.arange(len(x.mean)) >= self.design.schema.width)
        return held_out.sum(
            lambda s: np.array([np.count_nonzero(s.x @ (1.0 * is_unseen)), len(s.x)])
        )


def _mean_square(rows: Slabs, theta: np.ndarray, target: int) -> float:
    def sums(slab: Rows) -> np.ndarray:
        weights, errors = slab.weights_or_ones, theta[0] + slab.x @ theta[1:] - slab.y[:, target]
        return np.array([weights @ errors**2, weights.sum()])

    total, weight = rows.sum(sums)
    return total / weight
