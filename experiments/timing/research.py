"""The jobs of research code, beside what one would write by hand or take from scikit-learn."""

import functools
import json
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import linreg_jax as lj
from experiments.timing import peers
from experiments.timing.harness import Answer, Contest, Job
from experiments.timing.inputs import problem, scaled_rows
from experiments.timing.processes import run_python

_TASKS, _WAYS, _SHOTS, _QUERIES = 16, 5, 5, 15
_HEAD_L2 = 0.1
_PEER_STEPS = 25


def jobs(size: float) -> list[Job]:
    rows = scaled_rows(1_000_000, size)
    return [
        *(
            Job(f"gradient of {_TASKS} heads, 25 × {n}", 1, functools.partial(head, n))
            for n in (256, 512)
        ),
        Job("ridge_path, 13 l2, 40 targets, 1,000 × 256", 2, ridge_path),
        Job("first sweep in a process, 1M × 32", 1, functools.partial(first_sweep, rows)),
    ]


def head(n: int) -> Contest:
    """Fit a ridge head to each task's examples, and differentiate the error on its queries."""
    random = np.random.default_rng(0)
    labels = [np.eye(_WAYS, dtype=np.float32).repeat(count, axis=0) for count in (_SHOTS, _QUERIES)]
    centres = random.standard_normal((_TASKS, _WAYS, n))
    features = [
        jnp.asarray(np.maximum(y @ centres + random.standard_normal((_TASKS, len(y), n)), 0))
        for y in labels
    ]

    def ours(x: Any, y: Any, queries: Any) -> Any:
        return lj.hypothesis(lj.solve(x, y, l2=_HEAD_L2), queries)

    def by_hand(x: Any, y: Any, queries: Any) -> Any:
        a, b = x - x.mean(axis=0)[None], y - y.mean(axis=0)[None]
        slopes = a.T @ jnp.linalg.solve(a @ a.T + len(x) * _HEAD_L2 * jnp.eye(len(x)), b)
        return (y.mean(axis=0) - x.mean(axis=0) @ slopes)[None] + queries @ slopes

    def gradient(predict: Any) -> Any:
        def error(x: Any, queries: Any) -> Any:
            predictions = jax.vmap(predict, (0, None, 0))(x, labels[0], queries)
            return jnp.mean((predictions - labels[1][None]) ** 2)

        return functools.partial(jax.jit(jax.grad(error)), *features)

    return Contest(gradient(ours), {"three lines by hand": gradient(by_hand)}, tolerance=1e-4)


def ridge_path() -> Contest:
    from sklearn.linear_model import RidgeCV

    x, y = (array.astype(np.float32) for array in problem(1000, 256, 40))
    l2s = np.geomspace(1e-4, 100, 13)
    estimator = RidgeCV(alphas=len(x) * l2s, alpha_per_target=True)

    def ours() -> Any:
        return np.min(lj.ridge_path(x, y, l2s).errors, axis=0)

    return Contest(ours, {"RidgeCV": lambda: -estimator.fit(x, y).best_score_}, tolerance=1e-3)


def first_sweep(rows: int) -> Contest:
    """Time each side's first call, with its compilation, in a process of its own."""

    def fresh(who: str) -> Answer:
        script = f"from {__name__} import print_first_call as call; call({who!r}, {rows})"
        output, peak = run_python("-c", script)
        seconds, costs = json.loads(output)
        return Answer(costs, peak, seconds)

    peer = {f"{_PEER_STEPS} steps of the optax loop": lambda: fresh("peer")}
    return Contest(lambda: fresh("ours"), peer, tolerance=1e-3)


def print_first_call(who: str, rows: int) -> None:
    x, y = (array.astype(np.float32) for array in problem(rows, 32))
    alphas = np.geomspace(1e-4, 1, 10, dtype=np.float32)
    jax.devices()
    start = time.perf_counter()
    if who == "ours":
        costs = np.asarray(lj.sweep(x, y, alphas, 1000).costs)
    else:
        costs = np.asarray(peers.optax_sweep(x, y, alphas, _PEER_STEPS))
    print(json.dumps([time.perf_counter() - start, costs[:, :_PEER_STEPS].tolist()]))
