"""Choose the way to the optimum from what the user asked for."""

import numpy as np

from linreg_jax.core.optimizers import evaluates_cost
from linreg_jax.solvers import any_loss, directed, newton
from linreg_jax.solvers.any_loss import Minimum
from linreg_jax.solvers.directed import Data
from linreg_jax.solvers.options import Descent
from linreg_jax.solvers.problem import LeastSquares
from linreg_jax.solvers.row_problem import RowProblem
from linreg_jax.solvers.solution import Solution, side_by_side
from linreg_jax.sources.devices import host_precision

_SWEEP_STEPS = 32
_DEAR_STEP = 5000
"""With more multiplications than this in a step, a sweep would cost more than whitening."""
_MAX_NEWTON_STEPS = 20


def least_squares(problem: LeastSquares, solver: Descent, data: Data) -> Solution:
    """Left alone, sweep α on scaled features, and whiten them if that has not arrived."""
    if solver.is_directed:
        with host_precision():
            return directed.descend(problem, solver, data)
    factor, k = problem.factor, len(problem.y_centre)
    theta, swept = np.zeros((len(factor.columns) + 1, k)), None
    if solver.scaling != "whiten" and not factor.is_wide and factor.root.size * k <= _DEAR_STEP:
        descender = directed.descender_for(problem, solver, data)
        alphas = descender.ladder()
        with host_precision():
            run = descender.best(descender.sweep(alphas, _SWEEP_STEPS))
        swept = descender.solution(run, alphas, directed.method_name(solver, problem.l1))
        theta = swept.theta

    path = newton.descend(problem, problem.at(theta), _MAX_NEWTON_STEPS)
    if swept is not None and not path.costs:
        return swept
    steps = "a Newton step" if len(path.costs) == 1 else "Newton steps"
    method = "an active set" if problem.l1 else f"{steps} on whitened features"
    solution, _ = newton.verdict(problem, path, method)
    return solution._replace(history=swept.history.then(solution.history)) if swept else solution


def other_loss(problem: RowProblem, solver: Descent, data: Data) -> tuple[Solution, list[Minimum]]:
    """Left alone, minimise each target by passes. Also give each target's own result."""
    problems = list(map(problem.of_target, range(len(problem.targets))))
    # A line search needs passes within a step, which only our own L-BFGS can make.
    searches = not solver.batch_size and solver.optimizer and evaluates_cost(solver.optimizer)
    if searches or not solver.is_directed:
        limit = newton.MAX_STEPS if solver.steps is None else solver.steps
        minima = [any_loss.minimise(one, limit, solver.epsilon) for one in problems]
        return side_by_side([minimum.solution for minimum in minima]), minima

    if any_loss.needs_delta(problem):
        losses = [any_loss.on_sample(one, precision=1e-6)[1].losses[0] for one in problems]
        problem = problem.with_losses(*losses)
    with host_precision():
        solution = directed.descend(problem, solver, data)
    minima = []
    for place in range(len(problems)):
        one, own = problem.of_target(place), solution._replace(theta=solution.theta[:, [place]])
        minima.append(Minimum(own, one, one.at(own.theta)))
    return solution, minima
