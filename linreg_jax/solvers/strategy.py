"""Choose the way to the optimum from what the user asked for."""

import dataclasses

import numpy as np

from linreg_jax.core.optimizers import evaluates_cost
from linreg_jax.core.rates import ladder
from linreg_jax.solvers import any_loss, huber, manual, newton
from linreg_jax.solvers.any_loss import Minimum
from linreg_jax.solvers.coordinates import Coordinates
from linreg_jax.solvers.first_order import best_by_cost
from linreg_jax.solvers.manual import FullData
from linreg_jax.solvers.options import Descent
from linreg_jax.solvers.preconditioner import preconditioner
from linreg_jax.solvers.problem import LeastSquares, Measure
from linreg_jax.solvers.row_problem import RowProblem, Targets
from linreg_jax.solvers.solution import Solution, side_by_side
from linreg_jax.solvers.stepping import short_sweep
from linreg_jax.sources.devices import host_precision

_DEAR_STEP = 5000
"""With more multiplications than this in a step, a sweep would cost more than whitening."""
_MAX_NEWTON_STEPS = 20


def least_squares(problem: LeastSquares, solver: Descent, data: FullData) -> Solution:
    """Left alone, sweep α on scaled features, and whiten them if that has not arrived."""
    if solver.is_manual:
        with host_precision():
            return manual.descend(problem, solver, data)
    factor, k = problem.factor, len(problem.y_centre)
    theta, swept = problem.feasible(np.zeros((len(factor.columns) + 1, k))), None
    is_cheap = not factor.is_wide and factor.root.size * k <= _DEAR_STEP
    if solver.scaling != "whiten" and is_cheap and problem.penalty.bounds is None:
        swept, measure = _swept(problem, solver, data)
        if measure.arrived:
            return swept
        theta = swept.theta

    path = newton.descend(problem, problem.at(theta), _MAX_NEWTON_STEPS)
    steps = "a Newton step" if len(path.costs) == 1 else "Newton steps"
    method = f"{steps} on whitened features" if problem.penalty.is_smooth else "an active set"
    solution, _, _ = newton.verdict(problem, path, method)
    return solution._replace(history=swept.history.then(solution.history)) if swept else solution


def _swept(problem: LeastSquares, solver: Descent, data: FullData) -> tuple[Solution, Measure]:
    coordinates = Coordinates(
        problem, preconditioner(solver.scaling, problem.factor, problem.penalty.l2, data.spans)
    )
    alphas = ladder(np.float64(limit := coordinates.largest_stable_alpha()))
    with host_precision():
        phis, costs = map(np.asarray, short_sweep(coordinates.equivalent_objective(), alphas))
    best = best_by_cost(costs, unstable=alphas > limit)
    point = problem.checked_at(coordinates.theta(phis[best]))
    path = newton.Path(point, problem.hessian(point), costs[best].tolist())
    (theta, history, _), _, measure = newton.verdict(
        problem, path, manual.method_name(solver, problem.penalty)
    )
    swept = tuple(alphas.tolist())
    history = dataclasses.replace(history, alpha=swept[best], swept=swept, whitened_at=None)
    return Solution(theta, history), measure


def other_loss(
    each: list[RowProblem], solver: Descent, data: FullData
) -> tuple[Solution, list[Minimum]]:
    """Left alone, minimise each target's problem by passes. Also give each one's own result."""
    # A line search needs passes within a step, which only our own L-BFGS can make.
    searches = not solver.batch_size and solver.optimizer and evaluates_cost(solver.optimizer)
    if searches or not solver.is_manual:
        limit = newton.MAX_STEPS if solver.steps is None else solver.steps
        minima = [any_loss.minimise(one, limit, solver.epsilon) for one in each]
        return side_by_side([minimum.solution for minimum in minima]), minima

    if huber.needs_delta(solver.loss):
        each = [one.with_loss(any_loss.fit_sample(one, precision=1e-8)[1]) for one in each]
    with host_precision():
        solution = manual.descend(Targets.of(each), solver, data)
    own = [solution._replace(theta=theta[:, None]) for theta in solution.theta.T]
    return solution, [Minimum(s, one, one.at(s.theta)) for s, one in zip(own, each, strict=True)]
