"""The jobs that fit many models at once: one for each group, and a penalty for each target."""

import functools

import numpy as np

import linreg_jax as lj
from experiments.timing.harness import Contest, Job
from experiments.timing.inputs import problem, scaled_rows
from experiments.timing.peers import theta_of


def jobs(size: float) -> list[Job]:
    name, count = "fit_groups, 20,000 of 100 × 5", scaled_rows(20_000, size)
    return [
        Job(name, 2, functools.partial(groups, count, shuffled=False)),
        Job(f"{name}, shuffled", 2, functools.partial(groups, count, shuffled=True)),
        Job(
            "cross_validate, 20 l2 for each of 2,000 targets, 20k × 768",
            10,
            functools.partial(ridge_for_each_target, scaled_rows(20_000, size)),
        ),
    ]


def ridge_for_each_target(rows: int, features: int = 768, targets: int = 2000) -> Contest:
    """Choose each target's penalty and refit. Both are judged by their R² on new rows."""
    from sklearn.linear_model import RidgeCV

    random = np.random.default_rng(0)
    mixing = (
        random.standard_normal((features, features)) / np.arange(1, features + 1)[:, None] ** 0.5
    )
    x = random.standard_normal((rows + 2000, features), np.float32) @ np.float32(mixing)
    x /= x[:rows].std(axis=0)  # so that the same penalties mean the same to both
    y = x @ random.standard_normal((features, targets), np.float32) / np.float32(features**0.5)
    y += np.geomspace(0.1, 10, targets, dtype=np.float32) * random.standard_normal(
        y.shape, np.float32
    )
    (x, new_x), (y, new_y) = np.split(x, [rows]), np.split(y, [rows])
    grid = np.geomspace(1e-4, 100, 20)

    def ours() -> np.ndarray:
        result = lj.cross_validate(x, y, l2=grid, per_target=True)
        return lj.fit(result.moments, **result.best).theta

    def r2(theta: np.ndarray) -> float:
        errors = ((theta[0] + new_x @ theta[1:] - new_y) ** 2).mean(axis=0)
        return np.mean(1 - errors / new_y.var(axis=0))

    peer = RidgeCV(grid * rows, alpha_per_target=True)
    return Contest(ours, {"RidgeCV": lambda: theta_of(peer.fit(x, y))}, 1e-3, judged_by=r2)


def groups(count: int, shuffled: bool) -> Contest:
    """Ours gives the whole table, with errors, tests and bounds. The peer gives coefficients."""
    import polars as pl
    import polars_ds

    x, y = problem(100 * count, 5)
    labels, features = np.arange(len(y)) // 100, [f"x{j}" for j in range(5)]
    labels = np.random.default_rng(0).permutation(labels) if shuffled else labels
    frame = pl.DataFrame({"g": labels, **dict(zip(features, x.T.copy(), strict=True)), "y": y})

    def peer() -> np.ndarray:
        theta = polars_ds.lin_reg(*features, target="y", add_bias=True).alias("theta")
        found = frame.group_by("g").agg(theta).sort("g")["theta"].list.to_array(6).to_numpy()
        return np.roll(found, 1, axis=1).ravel()  # its intercept comes last

    return Contest(
        lambda: lj.fit_groups(frame, "y", by="g").table()["coefficient"], {"polars-ds": peer}
    )
