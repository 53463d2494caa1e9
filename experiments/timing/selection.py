"""The jobs that fit many models at once: one for each group, and a penalty for each target."""

import functools

import numpy as np

import linreg_jax as lj
from experiments.timing.harness import Contest, Job
from experiments.timing.inputs import problem, scaled_rows


def jobs(size: float) -> list[Job]:
    name, count = "fit_groups, 20,000 of 100 × 5", scaled_rows(20_000, size)
    return [
        Job(name, 2, functools.partial(groups, count, shuffled=False)),
        Job(f"{name}, shuffled", 2, functools.partial(groups, count, shuffled=True)),
    ]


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
