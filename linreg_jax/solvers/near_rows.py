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
from linreg_jax.core.penalty import Penalty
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
    bounds = np.array(problem.penalty.bounds or (-np.inf, np.inf)).reshape(2, -1)
    bounds = np.broadcast_to(bounds, (2, len(theta) - 1))
    binding, table = bounds == theta[1:, 0], _table(frame, around)
    while True:
        corners = _corners(problem.penalty, np.where(binding, bounds, np.nan))
        programme = _programme(problem, theta, matrix, table, corners, 1e-8 / scale * is_start)
        phi, duals, on_plane = interior_point.minimise(programme, 1e-9 if is_start else 1e-14)
        after, resting = theta + matrix @ phi[:, None], on_plane[len(table) :]
        after[1 + corners.slopes[resting], 0] = corners.at[resting]
        # A distant bound would cost the programme its digits, so each joins only once it is broken.
        if (broken := [after[1:, 0] < bounds[0], after[1:, 0] > bounds[1]] & ~binding).any():
            binding |= broken
            continue
        after = problem.feasible(after)
        job = functools.partial(_pinball_sums, frame, problem.plane(after - theta))
        before, cost, clipped, crossed = problem.sum(job, blocks=2)
        if not crossed or (is_start and frame.far > _FAR**2 * scale):
            break
        table = _table(frame := dataclasses.replace(frame, far=frame.far * _FAR), around)

    bound = duals @ (programme.y - programme.x @ phi)
    gap = clipped + corners.cost(after[1:, 0]) - bound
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
    is_even = problem.penalty.is_smooth and not np.ptp(problem.penalty.l2)
    if factor.is_wide and not is_even:  # whose optimum lies outside the span of the rows
        matrix = np.eye(len(factor.columns) + 1)
    else:
        preconditioner = whitening(
            factor, 0 if is_even and not np.any(problem.penalty.l2) else 1e-6
        )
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


class _Corners(NamedTuple):
    """l1 and bounds as more rows, each with the loss max(low·r, high·r) for r = at − a slope."""

    slopes: np.ndarray
    at: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def cost(self, slopes: np.ndarray) -> float:
        misses = self.at - slopes[self.slopes]
        return float(np.maximum(self.low * misses, self.high * misses).sum())


def _corners(penalty: Penalty, bounds: np.ndarray) -> _Corners:
    """The loss's slope is at most 1, so a steeper corner is a wall. NaN stands for no bound."""
    zeros = np.zeros(bounds.shape[1])
    l1 = np.minimum(zeros if penalty.l1 is None else np.ravel(penalty.l1) + zeros, 2)
    walls = 2 + l1 + np.ravel(penalty.l2) * abs(bounds)
    at = np.vstack([np.where(l1 > 0, 0, np.nan), bounds])
    low, high = np.array([-l1, zeros, -walls[1]]), np.array([l1, walls[0], zeros])
    used = ~np.isnan(at)
    return _Corners(np.nonzero(used)[1], at[used], low[used], high[used])


def _programme(
    problem: RowProblem,
    theta: np.ndarray,
    matrix: np.ndarray,
    table: np.ndarray,
    corners: _Corners,
    anchor: float,
) -> Programme:
    """Pose it for a table. A slight ridge, the `anchor`, holds what a sample leaves free."""
    tau, shares, mixing, slopes = problem.loss.tau, table[:, -1], matrix[1:], theta[1:, 0]
    x = np.vstack([table[:, :-2], mixing[corners.slopes]])
    y = np.append(table[:, -2], corners.at - slopes[corners.slopes])
    low, high = np.append((tau - 1) * shares, corners.low), np.append(tau * shares, corners.high)
    weighted = problem.penalty.l2 * mixing
    ridge = weighted.T @ mixing + anchor * np.eye(x.shape[1])
    return Programme(x, y, low, high, ridge, slopes @ weighted)


def _pinball_sums(frame: _Frame, change: Plane, block: Rows) -> np.ndarray:
    """Sum the loss before and after a change, that on clipped residuals, and those that crossed."""
    residuals, moves = block.y[:, 0] - frame.plane.at(block.x), change.at(block.x)
    clipped, loss = np.clip(residuals, -frame.far, frame.far), frame.problem.loss
    crossed = (clipped != residuals) & (moves * np.sign(residuals) > frame.far / 2)
    losses = loss(0, residuals), loss(moves, residuals), loss(moves, clipped), crossed
    return np.array(losses) @ frame.shares(block)
