"""Descent that needs no tuning: scale, sweep, descend, and whiten if the bowl is too stretched."""

import math

import numpy as np

from linreg_jax.core.loop import Objective
from linreg_jax.core.scaling import Scaling
from linreg_jax.core.status import Status, tolerance
from linreg_jax.solvers.options import History, relative
from linreg_jax.solvers.problem import Coordinates, Point, Problem
from linreg_jax.solvers.stepping import MAX_BLOCK, plain_steps, stable_alphas

ARRIVED = 1e-12
"""The error, relative to the largest standardised coefficient, at which descent may stop."""

_SHARES_OF_LIMIT = np.array([0.3, 0.5, 0.7, 0.9])
_SWEEP_STEPS = 24
_DEAR_STEP = 5000
"""With more multiplications than this in a step, the sweep would cost more than whitening."""


def descend_fully(problem: Problem, scaling: Scaling) -> tuple[Point, History]:
    n, k = len(problem.factor.columns), len(problem.factor.residual_variance)
    point, costs = Point(np.zeros((n, k)), np.zeros(k)), []
    alpha, swept, whitened_at = 1.0, np.ones(0), None

    if problem.l1 or (scaling != "whiten" and _is_cheap(problem)):
        scaled = problem.coordinates(scaling, centre_y=True)
        objective, (least, greatest) = (
            _objective(problem, scaled),
            scaled.curvatures(problem.intercept),
        )
        swept = stable_alphas(greatest, _SHARES_OF_LIMIT)
        thetas, trials = plain_steps(objective, swept, np.zeros((n + 1, k)), _SWEEP_STEPS)
        best = _best(problem, scaled, thetas, trials)
        alpha, point, costs = swept[best], scaled.point(thetas[best]), [trials[best]]
        rate = max(abs(1 - alpha * least), abs(1 - alpha * greatest))
        steps = 0 if problem.l1 else _steps_needed(_error(problem, point), rate)
        if 0 < steps <= MAX_BLOCK:
            thetas, more = plain_steps(objective, np.full_like(swept, alpha), thetas[best], steps)
            point, costs = scaled.point(thetas[0]), [*costs, more[0]]

    if problem.l1:  # whitening would break the proximal step
        point = problem.lasso_from(point.slopes)
    elif not costs or _error(problem, point) > ARRIVED:
        whitened_at = sum(map(len, costs))
        point, more = descend_whitened(problem, point)
        costs.append(more)

    factor = problem.factor
    distance = np.zeros(k) if problem.l1 else problem.distance(point)
    converged = (distance <= tolerance(factor.y_mean, factor.y_sd)).all()
    return point, History(
        costs=np.concatenate([*costs, [problem.cost(point)]]),
        alpha=float(alpha),
        status=Status.CONVERGED if converged else Status.UNFINISHED,
        distance=relative(distance, factor.y_sd),
        swept=tuple(swept.tolist()),
        whitened_at=whitened_at,
    )


def descend_whitened(problem: Problem, point: Point) -> tuple[Point, np.ndarray]:
    """Descend where every curvature is 1. A step of α = 1 arrives, and a second mends rounding."""
    white = problem.coordinates("whiten", centre_y=True)
    alphas = np.ones(len(_SHARES_OF_LIMIT) if _is_cheap(problem) else 1)  # the sweep's compilation
    thetas, costs = plain_steps(_objective(problem, white), alphas, white.theta(point), 2)
    return white.point(thetas[0]), costs[0]


def _is_cheap(problem: Problem) -> bool:
    return (
        not problem.is_wide
        and problem.factor.root.size * len(problem.factor.residual_variance) <= _DEAR_STEP
    )


def _objective(problem: Problem, at: Coordinates) -> Objective:
    return Objective(at.factor.rows(), at.l2, at.l1, intercept=problem.intercept)


def _best(problem: Problem, scaled: Coordinates, thetas: np.ndarray, costs: np.ndarray) -> int:
    """Choose by the distance that is left, since near the optimum rounding decides J."""
    if problem.l1:
        return int(costs[:, -1].argmin())
    return int(abs(thetas - scaled.theta(problem.optimum)).max(axis=(1, 2)).argmin())


def _error(problem: Problem, point: Point) -> float:
    sd, optimum = problem.factor.sd[:, None], problem.optimum.slopes
    gap = np.maximum(abs(sd * (point.slopes - optimum)).max(axis=0, initial=0), abs(point.bias))
    return float((gap / np.maximum(abs(sd * optimum).max(axis=0, initial=0), 1e-150)).max())


def _steps_needed(error: float, rate: float) -> int:
    if error <= ARRIVED:
        return 0
    return math.ceil(math.log(ARRIVED / 10 / error) / math.log(min(max(rate, 0.01), 0.999)))
