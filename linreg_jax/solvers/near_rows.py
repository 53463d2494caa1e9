"""A quantile's linear programme on the rows near a plane, with the others summed in bins.

Summing rows can only lower the loss. So the small programme's optimum is a bound below the true J,
and where a pass finds J no higher than that, it is the true optimum.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from linreg_jax.core.arrays import EPS, Rows
from linreg_jax.solvers import interior_point
from linreg_jax.solvers.interior_point import Programme
from linreg_jax.solvers.preconditioner import whitening
from linreg_jax.solvers.row_problem import Plane, RowProblem

_BINS_IN_BAND = 16
_FAR = 1e4
"""Residuals are clipped at so many typical ones. On its own side, how far a row lies is moot."""


class Neighbourhood(NamedTuple):
    band: float
    """That of the smoothed loss, within which a residual tells a row's dual and so its bin."""
    window: float
    """The size of residual up to which a row of ordinary leverage is near."""
    rows: float
    """About how many rows may be kept."""
    ties_of: np.ndarray
    """An earlier optimum. Any number of rows may lie on its plane, and a random part will do."""


class Vertex(NamedTuple):
    theta: np.ndarray
    cost_before: float
    cost: float
    gap: float
    """J less the bound below it."""
    is_optimal: bool


def tie_size(problem: RowProblem, theta: np.ndarray) -> float:
    """Give the size of residual up to which a row counts as lying on the plane."""
    return 1e-11 * problem.sample.spread + 64 * problem.eps * problem.rounding(theta).item()


def typical_residual(problem: RowProblem, theta: np.ndarray, share: float = 0.5) -> float:
    return (
        problem.sample.typical(abs(problem.residuals(theta)), tie_size(problem, theta), share)
        or 1.0
    )


def vertex_near(
    problem: RowProblem,
    theta: np.ndarray,
    around: Neighbourhood | None = None,
    is_start: bool = False,
) -> Vertex:
    """Solve the programme of the rows around θ's plane, or of all rows, and test it on all."""
    scale, matrix = typical_residual(problem, theta), _whitening_matrix(problem)
    frame = _Frame(problem, problem.plane(theta), problem.plane(matrix), _FAR * scale)
    around = around or Neighbourhood(math.inf, math.inf, math.inf, theta)
    while True:
        table = _table(frame, around)
        programme = _programme(problem, theta, matrix, table, pull=1e-8 / scale * is_start)
        phi, duals, on_plane = interior_point.minimise(programme, 1e-9 if is_start else 1e-14)
        after = theta + matrix @ phi[:, None]
        if problem.l1:
            after[1:][on_plane[len(table) :]] = 0
        job = functools.partial(_pinball_sums, frame, problem.plane(after - theta))
        before, cost, clipped, crossed = problem.sum(job, blocks=2)
        if not crossed or (is_start and frame.far > _FAR**2 * scale):
            break
        frame = dataclasses.replace(frame, far=frame.far * _FAR)

    bound = duals @ (programme.y - programme.x @ phi)
    gap = clipped + problem.l1 * abs(after[1:]).sum() - bound
    rounding = 1e-11 * min(clipped, _FAR * scale) + 1e-13 * scale
    rounding += 16 * EPS * problem.rounding(after).item()
    is_optimal = gap <= rounding and abs(programme.imbalance(phi, duals)).max(initial=0) <= 1e-8
    before, cost = (
        problem.penalised(t, j, 0 * t).cost for t, j in ((theta, before), (after, cost))
    )
    return Vertex(after, before, cost, gap, is_optimal)


def _whitening_matrix(problem: RowProblem) -> np.ndarray:
    """Give the map from the programme's φ to a change of θ. A row's length is then its leverage."""
    factor = problem.factor.standardised
    if factor.is_wide and problem.l1:  # whose optimum lies outside the span of the rows
        matrix = np.eye(len(factor.columns) + 1)
    else:
        preconditioner = whitening(factor, 1e-6 if problem.l1 or problem.l2 else 0)
        matrix = preconditioner.theta(np.eye(preconditioner.size + 1))
    return matrix[:, 1 - problem.intercept :]


@dataclasses.dataclass(frozen=True)
class _Frame:
    """Rows as the programme has them: whitened, with their clipped residuals as targets."""

    problem: RowProblem
    plane: Plane
    whitening: Plane
    far: float

    def __call__(self, block: Rows) -> tuple[np.ndarray, np.ndarray]:
        white = self.whitening.at(block.x).reshape(len(block.x), -1)
        return white, np.clip(block.y[:, 0] - self.plane.at(block.x), -self.far, self.far)

    def shares(self, block: Rows) -> np.ndarray:
        return block.weights_or_ones / self.problem.weight


def _table(frame: _Frame, around: Neighbourhood) -> np.ndarray:
    """Give [x, residual, share of the weight] for each near row that is kept, and for each bin."""
    problem, sample = frame.problem, frame.problem.sample.rows
    earlier, ties = problem.plane(around.ties_of), tie_size(problem, around.ties_of)
    usual = problem.sample.typical(_lengths(frame(sample)[0])) or 1.0

    def near(block: Rows, white: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, ...]:
        """List the near rows, which of them are ties, and how much farther they may move."""
        reach = np.maximum(_lengths(white) / usual, 1)
        places = np.flatnonzero(abs(residuals) <= around.window * reach)
        misses = block.y[places, 0] - earlier.at(block.x[places])
        return places, (abs(misses) <= ties).astype(int), reach[places]

    is_tie = near(sample, *frame(sample))[1]
    expected = np.bincount(is_tie, minlength=2) * problem.rows / len(problem.sample.x)
    chances = around.rows * np.array([8, 1]) / (expected + 1)

    def reduce(block: Rows) -> dict[str, Any]:
        (white, residuals), shares = frame(block), frame.shares(block)
        places, is_tie, reach = near(block, white, residuals)
        kept = places[np.random.default_rng(0).random(len(places)) < chances[is_tie] * reach**2]
        table = np.column_stack([white[kept], residuals[kept], shares[kept]])
        shares[kept], edge = 0, _BINS_IN_BAND + 1
        labels = np.clip(np.floor(residuals / around.band * _BINS_IN_BAND), -edge, edge - 1) + edge
        columns = np.arange(len(shares) + 1, dtype=np.int32)
        bins = scipy.sparse.csc_array(
            (shares, labels.astype(np.int32), columns), (2 * edge, len(shares))
        )
        sums = np.column_stack([bins @ white, bins @ np.array([residuals, np.ones_like(shares)]).T])
        return {"kept": [table], "bins": sums}

    found = problem.sum(reduce)
    bins = found["bins"][found["bins"][:, -1] > 0]
    table = np.vstack([*found["kept"], np.column_stack([bins[:, :-1] / bins[:, -1:], bins[:, -1]])])
    return table[table[:, -1] > 0]


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _programme(
    problem: RowProblem, theta: np.ndarray, matrix: np.ndarray, table: np.ndarray, pull: float
) -> Programme:
    """Pose it for a table. A slight `pull` towards θ holds what a sample leaves free."""
    tau = problem.loss.tau
    x, y, shares = table[:, :-2], table[:, -2], table[:, -1]
    low, high, mixing, slopes = (tau - 1) * shares, tau * shares, matrix[1:], theta[1:, 0]
    if problem.l1:  # l1·|θⱼ| is the loss of one more row
        bound = np.full(len(slopes), min(problem.l1, 2))  # from 1 on, every slope is 0
        x, y = np.vstack([x, mixing]), np.append(y, -slopes)
        low, high = np.append(low, -bound), np.append(high, bound)
    ridge = problem.l2 * mixing.T @ mixing + pull * np.eye(x.shape[1])
    return Programme(np.ascontiguousarray(x), y, low, high, ridge, problem.l2 * slopes @ mixing)


def _pinball_sums(frame: _Frame, change: Plane, block: Rows) -> np.ndarray:
    """Sum the loss before and after a change, that on clipped residuals, and those that crossed."""
    residuals, moves = block.y[:, 0] - frame.plane.at(block.x), change.at(block.x)
    clipped, loss = np.clip(residuals, -frame.far, frame.far), frame.problem.loss
    crossed = (clipped != residuals) & (moves * np.sign(residuals) > frame.far / 2)
    losses = loss(0, residuals), loss(moves, residuals), loss(moves, clipped), crossed
    return np.array(losses) @ frame.shares(block)
