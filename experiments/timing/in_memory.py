"""The jobs on data that is in memory."""

import functools
import importlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import threadpoolctl

import linreg_jax as lj
from experiments.timing import peers
from experiments.timing.harness import Contest, Job
from experiments.timing.inputs import problem, scaled_rows, shape_name
from experiments.timing.peers import theta_of

MILLION = 1_000_000
_PEER_STEPS = 20


def jobs(size: float) -> list[Job]:
    def job(
        name: str, aim: float | None, m: int, n: int, contest: Callable[..., Contest], **more: Any
    ) -> Job:
        def prepare() -> Contest:
            return contest(*problem(scaled_rows(m, size), n, more.pop("targets", None)), **more)

        return Job(f"{name}, {shape_name(m, n)}", aim, prepare)

    return [
        job("sweep from NumPy", 500, MILLION, 32, sweep),
        job("sweep from JAX arrays", 500, MILLION, 32, sweep, place=jnp.asarray),
        job("sweep under jit", 500, MILLION, 32, sweep, place=jnp.asarray, wrap=jax.jit),
        job("fit", 3, 4 * MILLION, 8, tall),
        job("fit", 3, MILLION, 32, tall),
        job("fit", 3, 500_000, 128, tall),
        job("fit", 1.2, 65_536, 1024, tall),
        job("fit, one column redundant", 2, MILLION, 32, redundant),
        *(job("fit, small", 1, m, n, small) for m, n in [(47, 2), (1000, 10), (20_000, 20)]),
        job("fit, degree 3", 3, 500_000, 8, cubic),
        job("cross_validate, 20 l2", 15, MILLION, 32, ridge_path),
        job("cross_validate, 100 l1", 15, MILLION, 32, lasso_path),
        job("vmap(solve) of 10,000", 2, 200, 5, many_problems, count=scaled_rows(10_000, size)),
        job("fit, 1,000 targets, l2", 1, 50_000, 512, ridge, targets=1000),
        job("fit, optax.huber_loss", 3, 200_000, 32, huber),
        job("descend, batches of 256", 1, MILLION, 32, real_rows, steps=20_000, batch_size=256),
        job("descend, Huber loss", 1, MILLION, 32, real_rows, steps=100, loss=optax.huber_loss),
        job("predict one row", 1, 1000, 32, predict, rows=1),
        job("predict", 1, MILLION, 32, predict, rows=None),
        # The code was not tuned to the jobs below.
        job("fit", None, 150_000, 57, tall),
        job("fit", None, 10 * MILLION, 1, tall),
        job("fit", None, 3000, 300, tall),
        job("fit, correlated and badly scaled", None, MILLION, 32, awkward),
        job("fit, float32", None, MILLION, 32, converted, convert=np.float32, tolerance=1e-3),
        job("fit, Fortran order", None, MILLION, 32, converted, convert=np.asfortranarray),
        job("fit, weights", None, MILLION, 32, weighted),
        job("fit", 3, 300_000, 150, tall),
        job("fit, DataFrame", 3, MILLION, 32, frame),
        job("fit, Polars DataFrame", 3, MILLION, 32, frame, library="polars"),
        *(job("fit, DataFrame, small", 1, m, n, frame) for m, n in [(47, 2), (1000, 10)]),
        job("fit, DataFrame with 3 categories", 3, MILLION, 8, categories),
        job("fit, wide, l2", None, 500, 10_000, ridge),
        job("fit, l1", None, 200_000, 100, lasso),
        job("Regressor.fit", None, MILLION, 32, regressor),
    ]


def sweep(
    x: Any, y: Any, place: Any = np.asarray, wrap: Any = lambda f: f, dtype: Any = np.float32
) -> Contest:
    x, y = place(x, dtype), place(y, dtype)
    alphas, on_device = np.geomspace(1e-4, 1, 10, dtype=x.dtype), (jnp.asarray(x), jnp.asarray(y))
    ours = wrap(lambda x, y: lj.sweep(x, y, alphas, 1000).costs[:, :_PEER_STEPS])
    peer = {"optax loop": lambda: peers.optax_sweep(*on_device, alphas, _PEER_STEPS)}
    return Contest(lambda: ours(x, y), peer, tolerance=1e-3, peer_factor=1000 / _PEER_STEPS)


def tall(x: Any, y: Any) -> Contest:
    def products() -> None:
        """Read x once and form its symmetric product, on every core, with no centring or checks."""
        cores = os.cpu_count() or 1
        with threadpoolctl.threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
            list(pool.map(lambda part: part.T @ part, np.array_split(x, cores)))

    return Contest(lambda: lj.fit(x, y).theta, peers.least_squares(x, y), floor=products)


def converted(x: Any, y: Any, convert: Any, tolerance: float = 1e-6) -> Contest:
    x, y = convert(x), convert(y)
    return Contest(lambda: lj.fit(x, y).theta, peers.least_squares(x, y), tolerance)


def awkward(x: Any, y: Any) -> Contest:
    units = np.geomspace(1e-2, 1e3, x.shape[1])
    return converted((np.cumsum(x, axis=1) + 50) * units, y, np.asarray, tolerance=1e-5)


def weighted(x: Any, y: Any) -> Contest:
    weights = np.random.default_rng(1).uniform(0.5, 2, len(x))
    return Contest(lambda: lj.fit(x, y, weights=weights).theta, peers.least_squares(x, y, weights))


def redundant(x: Any, y: Any) -> Contest:
    x[:, -1] = x[:, 0] + x[:, 1]

    def predicting(fit: Callable[[], Any]) -> Callable[[], Any]:  # θ itself is not unique
        return lambda: np.insert(x[:100], 0, 1, axis=1) @ fit()

    others = {name: predicting(fit) for name, fit in peers.least_squares(x, y).items()}
    return Contest(predicting(lambda: lj.fit(x, y).theta), others)


def small(x: Any, y: Any) -> Contest:
    peer = {"LinearRegression": peers.least_squares(x, y)["LinearRegression"]}
    return Contest(lambda: lj.fit(x, y).theta, peer)


def cubic(x: Any, y: Any) -> Contest:
    from sklearn.preprocessing import PolynomialFeatures

    def expanded(name: str) -> Any:
        powers = PolynomialFeatures(3, include_bias=False).fit_transform(x)
        return peers.least_squares(powers, y)[name]()

    others: Any = {name: functools.partial(expanded, name) for name in ("Ridge", "glum")}
    return Contest(lambda: lj.fit(x, y, degree=3).theta, others)


def ridge(x: Any, y: Any) -> Contest:
    from sklearn.linear_model import Ridge

    x = (x - x.mean(axis=0)) / x.std(axis=0)  # so that both penalise the same coefficients
    peer = {"Ridge": lambda: theta_of(Ridge(alpha=0.1 * len(x)).fit(x, y))}
    return Contest(lambda: lj.fit(x, y, l2=0.1).theta, peer)


def lasso(x: Any, y: Any) -> Contest:
    from sklearn.linear_model import Lasso

    x = (x - x.mean(axis=0)) / x.std(axis=0)
    peer = {"Lasso": lambda: theta_of(Lasso(alpha=0.1, precompute=True).fit(x, y))}
    return Contest(lambda: lj.fit(x, y, l1=0.1).theta, peer, tolerance=1e-4)


def ridge_path(x: Any, y: Any) -> Contest:
    from sklearn.linear_model import RidgeCV

    grid = np.geomspace(1e-6, 10, 20)
    # Leave-one-out is RidgeCV's default and its fastest. On this many rows the least errors agree.
    peer = {"RidgeCV": lambda: -RidgeCV(alphas=grid * len(x)).fit(x, y).best_score_}
    return Contest(lambda: lj.cross_validate(x, y, l2=grid).mean.min(), peer, tolerance=1e-2)


def lasso_path(x: Any, y: Any) -> Contest:
    from sklearn.linear_model import LassoCV

    grid = np.geomspace(2, 2e-3, 100)
    peer = {"LassoCV": lambda: LassoCV(alphas=grid, cv=5).fit(x, y).mse_path_}
    return Contest(lambda: lj.cross_validate(x, y, l1=grid, shuffle=False).errors, peer, 1e-2)


def many_problems(x: Any, y: Any, count: int) -> Contest:
    xs, ys = problem(count * len(x), x.shape[1])
    both = jnp.asarray(xs.reshape(count, *x.shape)), jnp.asarray(ys.reshape(count, -1))
    ours = jax.jit(jax.vmap(lj.solve))
    peer = jax.jit(jax.vmap(lambda x, y: jnp.linalg.lstsq(jnp.insert(x, 0, 1, axis=1), y)[0]))
    return Contest(lambda: ours(*both), {"vmap(lstsq)": lambda: peer(*both)}, tolerance=1e-4)


def huber(x: Any, y: Any) -> Contest:
    from sklearn.linear_model import HuberRegressor

    y[::50] += 30
    estimator = HuberRegressor(alpha=0).fit(x, y)
    # It also estimates a scale. Given the threshold that follows from it, the optimum is the same.
    loss = functools.partial(optax.huber_loss, delta=float(estimator.epsilon * estimator.scale_))
    peer = {"HuberRegressor": lambda: theta_of(estimator.fit(x, y))}
    return Contest(lambda: lj.fit(x, y, solver=lj.Descent(loss=loss)).theta, peer, 1e-3)


def real_rows(x: Any, y: Any, steps: int, **how: Any) -> Contest:
    x, y = jnp.asarray(x), jnp.asarray(y)
    peer = {"optax loop": lambda: peers.optax_loop(x, y, 0.01, steps, **how)[0]}
    tolerance = 0.05 if "batch_size" in how else 1e-3  # the two draw different batches
    return Contest(lambda: lj.descend(x, y, 0.01, steps, **how).theta, peer, tolerance)


def predict(x: Any, y: Any, rows: int | None) -> Contest:
    from sklearn.linear_model import LinearRegression

    model, estimator, new = lj.fit(x, y), LinearRegression().fit(x, y), x[:rows]
    return Contest(lambda: model.predict(new), {"LinearRegression": lambda: estimator.predict(new)})


def _as_frame(x: Any) -> Any:
    import pandas as pd

    return pd.DataFrame(x, columns=[f"x{j}" for j in range(x.shape[1])])


def frame(x: Any, y: Any, library: str = "pandas") -> Contest:
    make = importlib.import_module(library).DataFrame
    features, table = make(_as_frame(x)), make(_as_frame(x).assign(y=y))
    return Contest(lambda: lj.fit(table, "y").theta, peers.least_squares(features, y))


def categories(x: Any, y: Any) -> Contest:
    import pandas as pd

    levels = np.random.default_rng(2).choice(list("abcdefgh"), (3, len(x)))
    features = _as_frame(x).assign(**{f"c{j}": pd.Categorical(c) for j, c in enumerate(levels)})
    table = features.assign(y=y)

    def encoded(name: str) -> Any:
        return peers.least_squares(pd.get_dummies(features, drop_first=True, dtype=float), y)[
            name
        ]()

    others: Any = {name: functools.partial(encoded, name) for name in ("Ridge", "glum")}
    return Contest(lambda: lj.fit(table, "y").theta, others)


def regressor(x: Any, y: Any) -> Contest:
    from linreg_jax.sklearn import Regressor

    return Contest(lambda: theta_of(Regressor().fit(x, y)), peers.least_squares(x, y))
