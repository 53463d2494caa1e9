"""Find the δ of Huber's loss together with θ: 1.345 robust deviations of θ's own residuals."""

import math

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import AnyArray, Rows, namespace
from linreg_jax.core.losses import Huber, Quantile, delta_for
from linreg_jax.core.twofloat import power_of_two
from linreg_jax.solvers import newton
from linreg_jax.solvers.near_rows import vertex_near
from linreg_jax.solvers.row_problem import Plane, RowProblem
from linreg_jax.solvers.target_sample import TargetSample

_MAX_TURNS = 100
_BIN_BITS = 14
_BINS = np.arange(*np.array([2**-8, 2**8], np.float32).view(np.int32) >> _BIN_BITS)
"""The leading bits of a float32, which cut each octave into 512 bins with no logarithm."""


def needs_delta(loss: object) -> bool:
    return isinstance(loss, Huber) and loss.delta is None


def find_delta(
    problem: RowProblem, theta: np.ndarray, limit: int, precision: float = 1e-8
) -> tuple[np.ndarray, Huber, list[float]]:
    """Take turns at fitting θ for a δ, and at taking δ from θ's residuals, until δ stays.

    A turn leaves about a twentieth of δ's error. On large data each turn costs passes, and it is
    enough that what is left lies within δ's own sampling error. Also give J before each step.
    """
    delta, costs = problem.loss.delta or _delta(problem, theta), list[float]()
    ceiling = greatest_delta(delta, problem.sample)
    change, precision = (1.0, precision) if problem.is_small else (0.0, 0.02)
    for _ in range(_MAX_TURNS):
        # A looser reach lets a turn pass with no step, and the next one then solves in full.
        turn, reach = problem.with_loss(Huber(delta)), max(precision / 10, change / 100)
        path = newton.descend(turn, turn.at(theta), limit - len(costs), near_enough=reach * delta)
        theta, costs = path.point.theta, costs + path.costs
        before, delta = delta, _delta(problem, theta)
        change = min(abs(math.log(delta / before)), 1)
        if max(change, reach) <= precision or len(costs) >= limit:
            return theta, Huber(delta), costs
        if delta > ceiling:
            break
    median = problem.on_sample().with_loss(Quantile(0.5))
    theta = vertex_near(median, problem.flat(problem.sample.median)).theta
    return theta, Huber(_delta(problem, theta)), costs


def greatest_delta(first: float, sample: TargetSample) -> float:
    """With about a third of the rows far out on one side, δ and θ push each other ever outwards.

    If δ passes this, it is taken from the residuals of the median's fit instead.
    """
    return 10 * max(first, sample.spread)


def least_delta(problem: RowProblem, theta: np.ndarray) -> float:
    """Where most rows fit exactly, δ = 0 would leave no slope by which to fit the others."""
    return 1e-10 * problem.sample.spread + 1e3 * problem.eps * problem.rounding(theta).item() or 1.0


def _delta(problem: RowProblem, theta: np.ndarray) -> float:
    """Take δ from the median size of the residuals. The sample tells where to look for it."""
    median = problem.sample.quantile(abs(problem.residuals(theta)), 0.5)
    if not problem.is_small and median > 0:
        unit = power_of_two(np.array(median))
        counts = problem.sum(Partial(_histogram, problem.plane(theta), unit), blocks=4)
        ends = ((_BINS + 1) << _BIN_BITS).astype(np.int32).view(np.float32)
        median = float(unit * np.interp(problem.weight / 2, np.cumsum(counts), ends))
    return max(delta_for(median), least_delta(problem, theta))


def _histogram(plane: Plane, unit: AnyArray, block: Rows) -> AnyArray:
    """Weigh the residuals by their size. The first and last bins take those beyond them too."""
    xp, sizes = namespace(block.x), abs(block.y[:, 0] - plane.at(block.x)) / unit
    bits = sizes.astype(np.float32).view(np.int32)
    bins = xp.clip(bits >> _BIN_BITS, int(_BINS[0]), int(_BINS[-1])) - int(_BINS[0])
    size = {"minlength" if xp is np else "length": len(_BINS)}
    return xp.bincount(bins, block.weights, **size).astype(sizes.dtype)
