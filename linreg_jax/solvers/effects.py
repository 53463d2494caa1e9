"""Regress columns on the indicators of some categories, from sums and counts alone.

The largest category is eliminated, since its effects are means once the others' are known. Descent
then solves for the others, scaled or, where that is slow, with a sparse factor.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph, linalg

from linreg_jax.core.sparse import Part, Split, is_sparse
from linreg_jax.solvers import conjugate

TOLERANCE = 1e-10
"""In deviations of a column. What is left of the column is then right to the square of this."""
MAX_STEPS = 20_000

_AIM = TOLERANCE / 100
_SCALED_STEPS = 30
_MAX_FACTOR_WORK = 1e10
_MAX_PROBES = 256


class Counts(NamedTuple):
    """Shares of the total weight, for categories in order of falling size."""

    levels: list[np.ndarray]
    pairs: dict[tuple[int, int], Part]
    """For each pair of levels of two categories."""


class Effects(NamedTuple):
    values: list[np.ndarray]
    """For each category, a row for each level and a column for each regressed column."""
    distance: float
    steps: int
    rank: int
    """How many of the indicators are independent."""
    free: list[np.ndarray] | None
    """Effects that cancel in every fitted row, if any do but by being constant."""


def effects(counts: Counts, sums: list[np.ndarray], sd: np.ndarray) -> Effects:
    """Solve for the columns whose deviations are `sd`, and whose shares sum to `sums` by level."""
    means = sums[0]
    means *= _inverse(counts.levels[0])[:, None]
    if len(sums) == 1:
        return Effects([means], 0.0, 0, int((counts.levels[0] > 0).sum()), None)

    system, sd = _System(counts), np.where(sd > 0, sd, 1)
    steps = system.solve((system.cross_sums(means) - np.vstack(sums[1:])) / sd)
    values = system.completed(steps.change * sd)
    values[0] += means
    nullity, free = system.null_space()
    rank = sum(map(len, counts.levels)) - nullity
    return Effects(system.pinned(values), float(steps.distance.max()), steps.taken, rank, free)


def _inverse(values: np.ndarray, floor: Any = 0.0) -> np.ndarray:
    return 1 / np.where(values > floor, values, np.inf)


class _System:
    """The Hessian of the other categories' effects, with the first one's eliminated."""

    def __init__(self, counts: Counts) -> None:
        others = range(1, len(counts.levels))
        ends = itertools.accumulate(map(len, counts.levels[1:]), initial=0)
        self._spans = [slice(*span) for span in itertools.pairwise(ends)]
        self._cross = Split(tuple(counts.pairs[0, j] for j in others), tuple(self._spans))
        self._inverse, self._shares = _inverse(counts.levels[0]), np.hstack(counts.levels[1:])

        def block(i: int, j: int) -> Any:
            if i == j:
                return scipy.sparse.diags_array(counts.levels[i])
            return scipy.sparse.csr_array(counts.pairs[i, j] if i < j else counts.pairs[j, i].T)

        self._among = scipy.sparse.block_array([[block(i, j) for j in others] for i in others])
        self._matrix = self._formed()
        self._groups = [_connected_groups(part) for part in self._cross.parts]

    def _formed(self) -> Any:
        """Form the matrix, unless that costs more than a few steps without it."""
        parts = self._cross.parts
        partners = sum((np.diff(part.indptr) for part in parts if is_sparse(part)), np.zeros(1))
        if partners @ partners > 8 * partners.sum() + 2**20:
            return None
        scaled = self._cross.weighted(self._inverse).parts
        blocks = [[scipy.sparse.csr_array(a.T @ b) for b in parts] for a in scaled]
        return (self._among - scipy.sparse.block_array(blocks)).tocsr()

    def cross_sums(self, values: np.ndarray) -> np.ndarray:
        return (values.T @ self._cross).T

    def completed(self, others: np.ndarray) -> list[np.ndarray]:
        """Add the first category's effects, which cancel the mean of the others' in each level."""
        first = self._cross @ others
        first *= -self._inverse[:, None]
        return [first, *(others[span] for span in self._spans)]

    def _times(self, others: np.ndarray) -> np.ndarray:
        if self._matrix is not None:
            return self._matrix @ others
        return self._among @ others + self.cross_sums(self.completed(others)[0])

    def solve(self, gradient: np.ndarray) -> conjugate.Steps:
        first = conjugate.descend(self._times, self._scaling, gradient, _AIM, _SCALED_STEPS)
        if first.taken < _SCALED_STEPS:
            return first
        left = gradient + self._times(first.change)
        more = conjugate.descend(self._times, self._factor or self._scaling, left, _AIM, MAX_STEPS)
        left = gradient + self._times(change := first.change + more.change)
        distance = np.sqrt((left * self._scaling(left)).sum(axis=0))
        return conjugate.Steps(change, distance, first.taken + more.taken)

    @functools.cached_property
    def _scaling(self) -> conjugate.Operator:
        # A level that no other is connected to has no curvature but for rounding.
        diagonal = self._shares - self._inverse @ self._cross.squared()
        return _inverse(diagonal, 1e-13 * self._shares)[:, None].__mul__

    @functools.cached_property
    def _factor(self) -> conjugate.Operator | None:
        """Factor the matrix in an order that keeps it near the diagonal, if there is one."""
        if self._matrix is None:
            return None
        matrix = (self._matrix + scipy.sparse.diags_array(1e-9 * self._shares + 1e-300)).tocsr()
        is_full = np.diff(matrix.indptr) > 10 * len(self._shares) ** 0.5
        order = np.flatnonzero(~is_full)
        if len(order):
            order = order[csgraph.reverse_cuthill_mckee(matrix[order][:, order], True)]
        order = np.append(order, np.flatnonzero(is_full))
        matrix = matrix[order][:, order]
        reach = np.minimum.reduceat(matrix.indices, matrix.indptr[:-1])
        heights = np.cumsum(np.bincount(reach, minlength=len(order)) - 1.0)
        if heights @ heights > _MAX_FACTOR_WORK:
            return None
        factor, back = linalg.splu(matrix.tocsc(), "NATURAL", 0.0), np.argsort(order)
        return lambda gradient: factor.solve(gradient[order])[back]

    def pinned(self, values: list[np.ndarray]) -> list[np.ndarray]:
        """In each connected group, move the effect of the first level to the largest category."""
        for own, (of_first, of_own) in zip(values[1:], self._groups, strict=True):
            shifts = own[np.unique(of_own, return_index=True)[1]]
            own -= shifts[of_own]
            values[0] += shifts[of_first]
        return values

    def null_space(self) -> tuple[int, list[np.ndarray] | None]:
        """Count the ways in which effects can cancel, and give a random one of them.

        Each connected group has one. Three categories may have more, as age, year and cohort do.
        Those show as what descent fails to recover of random effects.
        """
        random = np.random.default_rng(0)
        sizes = [of_own.max() + 1 for _, of_own in self._groups]
        others = [
            random.normal(size=(n, 1))[own] for n, (_, own) in zip(sizes, self._groups, strict=True)
        ]
        free, more, probes = np.vstack(others), 0, 0
        while len(sizes) > 1 and more == probes < _MAX_PROBES:
            guesses = random.normal(size=(len(free), probes := max(4 * probes, 1)))
            guesses += self.solve(self._times(guesses)).change
            unrecovered = np.vstack(self.pinned(self.completed(guesses))[1:])
            more = int(np.linalg.matrix_rank(unrecovered, tol=1e-4))
            free += unrecovered[:, :1] * (more > 0)
        nullity = int(sum(sizes)) + more
        return nullity, [v[:, 0] for v in self.completed(free)] if nullity > len(sizes) else None


def _connected_groups(pairs: Part) -> tuple[np.ndarray, np.ndarray]:
    """Number the groups that rows connect, for the levels of the one category and of the other."""
    if is_sparse(pairs):
        partner = pairs.indices[np.minimum(pairs.indptr[:-1], pairs.nnz - 1)]
        links = np.repeat(partner, np.diff(pairs.indptr)), pairs.indices
        graph = scipy.sparse.coo_array((pairs.data, links), (pairs.shape[1],) * 2)
    else:
        partner, graph = pairs.argmax(axis=1), pairs.T @ pairs > 0
    groups = csgraph.connected_components(graph, directed=False)[1]
    return groups[partner], groups
