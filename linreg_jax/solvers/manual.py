"""Descent as the user directs it: their α, steps, optimiser or batches."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.compiling import as_pytree, padded_size
from linreg_jax.core.losses import Huber, Quantile
from linreg_jax.core.passes import Pass
from linreg_jax.core.penalty import Penalty
from linreg_jax.core.rates import LADDER, ladder
from linreg_jax.core.status import Status
from linreg_jax.solvers import stepping
from linreg_jax.solvers.coordinates import Coordinates
from linreg_jax.solvers.first_order import Descender
from linreg_jax.solvers.options import Descent
from linreg_jax.solvers.preconditioner import preconditioner
from linreg_jax.solvers.problem import LeastSquares, Problem
from linreg_jax.solvers.row_problem import Targets
from linreg_jax.solvers.solution import Solution
from linreg_jax.sources import shuffling
from linreg_jax.sources.source import Source

_SWEEP_STEPS = 100
_TOTAL_WORK = 1e10
_VALUES_IN_A_STACK = 1 << 19


@dataclasses.dataclass(frozen=True)
class FullData:
    """What descent may need of the data beyond its factor."""

    source: Source
    design: Pass
    rows: int
    spans: np.ndarray | None
    """max − min of the factor's columns, if a scaling needs it."""


def descend(problem: Problem, solver: Descent, data: FullData) -> Solution:
    descender, limit = _descender(problem, solver, data), _step_limit(problem, solver, data.rows)
    alphas = np.array(LADDER if solver.alpha is None else [solver.alpha])
    if solver.alpha is None and descender.limit is not None:
        alphas = ladder(np.float64(descender.limit))
    descender = dataclasses.replace(descender, method=descender.method.for_alphas(alphas))
    if descender.is_unstable(alphas).all():
        raise _divergence(descender.limit, alphas[0])

    run = descender.begin(alphas)
    if len(alphas) > 1 and solver.batch_size:  # whose noise shows only late
        run = descender.best(descender.until(run, limit), by_all_rows=True)
    elif len(alphas) > 1 and isinstance(problem, Targets) and not problem.each[0].is_small:
        trial = _descender(Targets.of([one.on_sample() for one in problem.each]), solver, data)
        trial = dataclasses.replace(trial, method=descender.method)
        run = descender.begin(trial.best(trial.until(run, min(limit, _SWEEP_STEPS))).alphas)
    elif len(alphas) > 1:
        run = descender.best(descender.until(run, min(limit, _SWEEP_STEPS)))
    is_open = solver.steps is None and solver.batch_size is None and solver.epsilon is None
    run = descender.until_arrival(run, limit) if is_open else descender.until(run, limit)
    solution = descender.solution(run, alphas, method_name(solver, problem.penalty))
    if solution.history.status == Status.DIVERGED:
        raise _divergence(descender.limit, run.alphas[0], was_swept=len(alphas) > 1)
    return solution


def method_name(solver: Descent, penalty: Penalty) -> str:
    name = "plain descent" if penalty.is_smooth else "proximal descent"
    if not solver.method.plain:
        function = getattr(solver.optimizer, "func", solver.optimizer)
        known = getattr(function, "__module__", "").startswith("optax")
        name = f"descent by optax.{function.__name__}" if known else "descent by your optimiser"  # type: ignore[union-attr]
    return name + (f" on batches of {solver.batch_size:,}" if solver.batch_size else "")


def unit_of_steps(plain: bool, y_spread: np.ndarray) -> float:
    """Adam's steps have the size α, so θ must count in deviations of y. Plain steps need none."""
    return 1.0 if plain or not y_spread.any() else float(y_spread.max())


def _descender(problem: Problem, solver: Descent, data: FullData) -> Descender:
    method, k = solver.method, len(problem.y_centre)
    scaling = preconditioner(solver.scaling, problem.factor, problem.penalty.l2, data.spans)
    unit = unit_of_steps(method.plain, problem.y_spread)
    coordinates, start = Coordinates(problem, scaling, unit), np.zeros((1, k))
    if method.plain and solver.alpha is not None:  # the textbook starts by predicting 0
        start -= problem.y_centre
    elif isinstance(problem, Targets) and problem.intercept:
        start += [one.sample.median for one in problem.each]

    if solver.batch_size is not None:
        advance = _on_batches(coordinates, solver, data)
    elif isinstance(problem, LeastSquares):
        advance = stepping.on_equivalent_rows(coordinates)
    else:
        advance = stepping.by_passes(coordinates)
    return Descender(
        coordinates,
        dataclasses.replace(method, epsilon=solver.epsilon and solver.epsilon / unit**2),
        advance,
        coordinates.flat(start / unit),
        limit=coordinates.largest_stable_alpha() if method.plain else None,
        is_limit_exact=method.plain and solver.loss is None and solver.batch_size is None,
    )


def _on_batches(coordinates: Coordinates, solver: Descent, data: FullData) -> stepping.Advance:
    problem, factor = coordinates.problem, coordinates.problem.factor
    size = min(solver.batch_size or 1, padded_size(data.rows))
    most = int(
        np.clip(_VALUES_IN_A_STACK / size / (data.design.columns + 1), 1, stepping.MAX_BLOCK)
    )

    def standardised() -> Iterator[Rows]:
        for stack in shuffling.batches(data.source, data.rows, size, most, solver.seed):
            flat = stack._replace(x=stack.x.reshape(-1, stack.x.shape[-1]))
            x = data.design.into(lambda rows: rows.x)(flat)[:, factor.columns]
            x = ((x - factor.x_mean) / factor.sd).reshape(*stack.x.shape[:2], x.shape[1])
            yield Rows(x, stack.y - problem.y_centre, stack.weights)

    loss: Any = as_pytree(solver.loss, (2, len(problem.y_centre)))
    if isinstance(loss, Huber | Quantile) and isinstance(problem, Targets):
        each = np.array([jax.tree.leaves(one.loss) for one in problem.each]).T
        loss = type(loss)(each if each.size > 1 else each.item())
    return stepping.on_batches(coordinates, standardised(), most, loss)


def _step_limit(problem: Problem, solver: Descent, rows: int) -> int:
    if solver.steps is not None:
        return solver.steps
    if solver.batch_size is not None:
        return max(2000, 3 * math.ceil(rows / solver.batch_size))
    (r, n), k = problem.factor.root.shape, len(problem.y_centre)
    work = (rows if solver.loss else r + 2) * (n + 1) * k
    return int(np.clip(_TOTAL_WORK / work, 1000, 5000 if solver.loss else 100_000))


def rounded_down(alpha: float) -> str:
    """Write the largest stable α in three digits, so that it is itself stable."""
    step = 10.0 ** (math.floor(math.log10(alpha)) - 2)
    return f"{math.floor(alpha / step) * step:.3g}"


def _divergence(limit: float | None, alpha: float, was_swept: bool = False) -> ValueError:
    if was_swept:
        return ValueError(
            f"Descent diverges even at α = {alpha:g}, the best of the sweep. Give a smaller α, or "
            "leave out the optimiser and the batches."
        )
    way_out = "Try a smaller one"
    if limit is not None and alpha > limit:
        way_out = f"The largest stable α here is {rounded_down(limit)}. Use less"
    if limit is not None and limit < 2e-3:
        way_out += ", scale the features"
    return ValueError(f"Descent diverges at α = {alpha:g}. {way_out}, or leave α to the sweep.")
