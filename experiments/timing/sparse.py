"""The jobs on word counts and on panels, beside scikit-learn, skglm, pyfixest and fixest."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import linreg_jax as lj
from experiments.timing import r
from experiments.timing.harness import Contest, Job
from experiments.timing.inputs import scaled_rows
from experiments.timing.peers import theta_of

_TOPICS = 50
_FEATURES = [f"x{j}" for j in range(10)]
_FORMULA = f"y ~ {' + '.join(_FEATURES)} | worker + firm + year"


def jobs(folder: Path, size: float) -> list[Job]:
    text, rows = (
        (scaled_rows(300_000, size), scaled_rows(200_000, size)),
        scaled_rows(2 * 10**6, size),
    )
    job = functools.partial
    return [
        Job("sparse ridge, raw, 300k × 200k", 5, job(ridge, *text, standardize=False)),
        Job("sparse ridge, standardised, 300k × 200k", 2, job(ridge, *text, standardize=True)),
        Job("sparse lasso, raw, 300k × 200k", 2, job(lasso, *text, standardize=False)),
        Job("sparse lasso, standardised, 300k × 200k", 2, job(lasso, *text, standardize=True)),
        Job("absorb, 2M × 10, many moves", 4, job(absorb, folder, rows, moves=0.3, reach=None)),
        Job("absorb, 2M × 10, few near moves", 4, job(absorb, folder, rows, moves=0.02, reach=10)),
    ]


def word_counts(rows: int, words: int, seed: int = 0) -> tuple[Any, np.ndarray]:
    """Draw texts of about 50 words by Zipf's law. Half of a text's words are its topic's own."""
    random = np.random.default_rng(seed)
    texts = np.repeat(np.arange(rows), random.poisson(50, rows))
    ranks = (words ** random.random(len(texts))).astype(np.int64) - 1
    topics = random.integers(1, _TOPICS + 1, rows)[texts] * (random.random(len(texts)) < 0.5)
    places = texts.astype(np.int32), ((ranks + 997 * topics) % words).astype(np.int32)
    x = scipy.sparse.csr_array((np.ones(len(texts)), places), (rows, words))
    x = x[:, np.flatnonzero(x.sum(axis=0))]
    slopes = random.standard_normal(x.shape[1]) * (random.random(x.shape[1]) < 0.05)
    return x, 3 + x @ slopes + random.standard_normal(rows)


def _for_peers(x: Any, standardize: bool) -> tuple[Any, np.ndarray]:
    """Give x with the scaling done already, which the peer's time then leaves out."""
    sd = (
        np.sqrt(x.power(2).mean(axis=0) - x.mean(axis=0) ** 2)
        if standardize
        else np.ones(x.shape[1])
    )
    return x @ scipy.sparse.diags_array(1 / sd), np.append(1, sd)


def ridge(m: int, n: int, standardize: bool) -> Contest:
    from sklearn.linear_model import Ridge

    (x, y), l2 = word_counts(m, n), 0.1 if standardize else 10 / m
    scaled, sd = _for_peers(x, standardize)

    def peer(solver: str, tolerance: float) -> np.ndarray:
        return theta_of(Ridge(l2 * m, solver=solver, tol=tolerance).fit(scaled, y)) / sd

    peers: Any = {
        f"Ridge {solver}, tol {tolerance:g}": functools.partial(peer, solver, tolerance)
        for solver in ("sparse_cg", "lsqr")
        for tolerance in (1e-6, 1e-7, 1e-8, 1e-9)
    }
    return Contest(lambda: lj.fit(x, y, l2=l2, standardize=standardize).theta, peers)


def lasso(m: int, n: int, standardize: bool) -> Contest:
    from skglm import Lasso

    (x, y), l1 = word_counts(m, n), 0.005 if standardize else 1e-4
    scaled, sd = _for_peers(x, standardize)
    scaled = scipy.sparse.csc_matrix(scaled)
    Lasso(l1).fit(scaled[:100], y[:100])  # which compiles it
    peers: Any = {
        f"skglm, tol {tol:g}": lambda tol=tol: theta_of(Lasso(l1, tol=tol).fit(scaled, y)) / sd
        for tol in (1e-5, 1e-6, 1e-7, 1e-8)
    }
    return Contest(
        lambda: lj.fit(x, y, l1=l1, standardize=standardize).theta,
        peers,
        judged_by=lambda theta: theta[0] + x @ theta[1:],
    )


def panel(rows: int, moves: float, reach: int | None, seed: int = 0) -> dict[str, np.ndarray]:
    """Follow workers for 10 years. Each year a share of them move, to a firm within reach."""
    random, workers = np.random.default_rng(seed), rows // 10
    firms, shape = workers // 20 + 2, (workers, 10)
    jumps = random.integers(-(reach or firms), (reach or firms) + 1, shape)
    start = random.integers(0, firms, (workers, 1))
    firm = (start + np.cumsum(jumps * (random.random(shape) < moves), axis=1)).ravel() % firms
    worker, year = np.indices(shape).reshape(2, -1)
    effects = random.standard_normal(workers)[worker] + np.sin(firm / 50) + year / 10
    x = random.standard_normal((len(_FEATURES), len(firm))) + effects / 2
    y = np.linspace(-1, 1, len(x)) @ x + effects + random.standard_normal(len(firm))
    return {
        "worker": worker,
        "firm": firm,
        "year": year,
        **dict(zip(_FEATURES, x, strict=True)),
        "y": y,
    }


def absorb(folder: Path, rows: int, moves: float, reach: int | None) -> Contest:
    import pandas as pd
    import pyfixest

    table = pd.DataFrame(panel(rows, moves, reach))

    def by_pyfixest(demeaner: Any) -> np.ndarray:
        try:
            return (
                pyfixest.feols(_FORMULA, table, "iid", lean=True, demeaner=demeaner).coef().values
            )
        except ValueError:  # it did not converge
            return np.zeros(0)

    peers: Any = {
        # If it needs more steps than these it is far behind, and would run for many minutes.
        "pyfixest, alternating": lambda: by_pyfixest(pyfixest.MapDemeaner(fixef_maxiter=200)),
        "pyfixest, LSMR": lambda: by_pyfixest(pyfixest.LsmrDemeaner()),
    }
    if r.has("fixest"):
        names = ", ".join(f'"{name}"' for name in table)
        setup = f"table <- setNames(as.data.frame(table), c({names}))"
        call = f'coef(fixest::feols({_FORMULA}, table, "iid", lean = TRUE, nthreads = 0))'
        peers["fixest"] = r.peer(folder, table.to_numpy().T, setup, call)
    return Contest(lambda: lj.fit(table, "y", absorb=["worker", "firm", "year"]).theta[1:], peers)
