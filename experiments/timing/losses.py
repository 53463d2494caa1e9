"""The jobs under Huber's loss and a quantile's, beside scikit-learn and R's quantreg."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

import linreg_jax as lj
from experiments.timing import r
from experiments.timing.harness import Contest, Job
from experiments.timing.inputs import problem, scaled_rows, shape_name
from experiments.timing.peers import theta_of

_SHAPES = [(1_000_000, 32), (100_000, 10), (5000, 10), (200_000, 200)]
_TAU = 0.9


def jobs(folder: Path, size: float) -> list[Job]:
    contests: list[tuple[str, float, Any]] = [("Huber", 10, huber)]
    if r.has("quantreg"):
        contests.append((f"quantile {_TAU}", 5, functools.partial(quantile, folder)))
    return [
        Job(
            f"fit, {name}, {shape_name(m, n)}",
            aim,
            functools.partial(contest, scaled_rows(m, size), n),
        )
        for name, aim, contest in contests
        for m, n in _SHAPES
    ]


def huber(m: int, n: int) -> Contest:
    from sklearn.linear_model import HuberRegressor

    x, y = problem(m, n)
    y[::50] += 30
    # Its own estimate of the scale gives a slightly different δ.
    peer = {"HuberRegressor": lambda: theta_of(HuberRegressor(alpha=0).fit(x, y))}
    return Contest(lambda: lj.fit(x, y, solver=lj.Descent(loss=lj.Huber())).theta, peer, 2e-2)


def quantile(folder: Path, m: int, n: int) -> Contest:
    x, y = problem(m, n)
    setup = "x <- cbind(1, table[, -1]); y <- table[, 1]"
    peer = r.peer(folder, [y, *x.T], setup, f"quantreg::rq.fit.pfn(x, y, {_TAU})$coefficients")

    def cost(theta: np.ndarray) -> float:
        excess = y - theta[0] - x @ theta[1:]
        return np.maximum(_TAU * excess, (_TAU - 1) * excess).mean()

    solver = lj.Descent(loss=lj.Quantile(_TAU))
    return Contest(
        lambda: lj.fit(x, y, solver=solver).theta, {"rq.fit.pfn": peer}, 1e-10, judged_by=cost
    )
