"""Studies of how descent behaves on a table."""

from collections.abc import Callable
from typing import Any

import numpy as np

import linreg_jax as lj
from experiments.results import Data, Result, new_figure
from linreg_jax import plot

_SCALING_STEPS = 10_000
_MAX_DEGREE = 8


def learning_rate(data: Data) -> Result:
    """Sweep the ladder of α under one vmap."""
    result = lj.sweep(*data.rows("standard"))
    rows = [
        {"α": float(alpha), "final J": float(result.costs[i, -1]), **_ending(result, i)}
        for i, alpha in enumerate(result.alphas)
    ]
    figure = new_figure(8)
    plot.sweep(result, figure.add_subplot())
    return Result(rows, figure)


def _ending(result: lj.Sweep, i: int) -> dict[str, Any]:
    steps, status = int(result.steps_to_converge[i]), lj.Status(int(result.status[i]))
    return {"steps to converge": steps if steps >= 0 else None, "status": status.name.lower()}


def scaling(data: Data) -> Result:
    """Count the steps under each scaling, and draw descent's path before and after."""
    rows, figure, names = [], new_figure(11), data.fit().names
    titles = {"none": "Unscaled", "standard": "Standardised"}
    axes = dict(zip(titles, figure.subplots(1, 2), strict=True))
    for name in ("none", "range", "mean", "standard", "whiten"):
        x, y = data.rows(name)
        result = lj.sweep(x, y, steps=_SCALING_STEPS)
        best = int(np.argmax(result.alphas == result.best_alpha))
        rows.append({"scaling": name, "best α": float(result.best_alpha), **_ending(result, best)})
        if name in axes:
            run = lj.descend(x, y, result.best_alpha, _SCALING_STEPS, path=True)
            plot.contours(x, y, run, axes[name], names=names)
            steps = rows[-1]["steps to converge"]
            ending = f"{steps:,} steps" if steps else f"unfinished after {_SCALING_STEPS:,} steps"
            axes[name].set_title(f"{titles[name]}: {ending}")
    return Result(rows, figure)


def gradient_check(data: Data) -> Result:
    """Compare `jax.grad` with the closed form along descent's path, down to the optimum."""
    x, y, _ = data.fit().sample(data.file)
    x, y = np.asarray(lj.fit_scaler(x).transform(x)), y[:, 0]
    run = lj.descend(x, y, lj.sweep(x, y).best_alpha, 1000, path=True)
    steps, thetas = [0, 1, 3, 10, 30, 100, 300, 1000], np.asarray(run.path)

    def planted(*arguments: Any, **keywords: Any) -> Any:
        return lj.analytic_gradient(*arguments, **keywords | {"l2": 0.01})

    def gap(step: int, dtype: Any, gradient: Any = lj.analytic_gradient) -> float:
        arrays = (array.astype(dtype) for array in (thetas[step], x, y))
        return float(lj.check_gradient(*arrays, gradient=gradient))

    gaps = {
        "float64": [gap(step, np.float64) for step in steps],
        "float32": [gap(step, np.float32) for step in steps],
        "a planted error": [gap(step, np.float64, planted) for step in steps],
    }
    figure = new_figure(7)
    ax = figure.add_subplot(xlabel="step of descent", ylabel="relative gap", yscale="log")
    for label, values in gaps.items():
        ax.plot(list(map(str, steps)), np.where(values, values, np.nan), "o-", label=label)
    ax.legend(frameon=False, loc="center right", bbox_to_anchor=(1, 0.3))
    ax.spines[["top", "right"]].set_visible(False)
    rows = [{"step": s} | {label: gaps[label][i] for label in gaps} for i, s in enumerate(steps)]
    return Result(rows, figure)


def polynomial(data: Data) -> Result:
    """Show training and validation error by degree, and the curves, for the first feature."""
    first = data.fit().design.schema.features[0].name
    data = data._replace(features=data.features or [first])
    degrees = range(1, _MAX_DEGREE + 1)
    result = lj.cross_validate(data.file, data.target, features=data.features, degree=degrees)
    training, best = result.training_errors.mean(axis=1), result.best["degree"]

    figure = new_figure(12, 7.5)
    layout = [["errors"] * 3, ["low", "best", "high"]]
    axes = figure.subplot_mosaic(layout)  # type: ignore[arg-type]
    ax = axes["errors"]
    ax.plot(degrees, training, "o-", label="training")
    ax.errorbar(degrees, result.mean, result.stderr, fmt="o-", capsize=3, label="validation")
    ax.axvline(best, color="grey", linestyle=":", label="chosen")
    ax.set(xlabel="degree", ylabel="mean squared error")
    ax.set_ylim(top=min(ax.get_ylim()[1], 2 * result.mean[0]), bottom=0.8 * training.min())
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    for place, degree in zip(layout[1], (1, max(best, 2), _MAX_DEGREE), strict=True):
        plot.curve(data.fit(degree=degree), data.file, ax=axes[place]).set_title(f"degree {degree}")

    columns = zip(degrees, training, result.mean, result.stderr, strict=True)
    headings = "degree", "training error", "validation error", "standard error"
    return Result([dict(zip(headings, row, strict=True)) for row in columns], figure)


STUDIES: dict[str, Callable[[Data], Result]] = {
    "learning-rate": learning_rate,
    "scaling": scaling,
    "gradient-check": gradient_check,
    "polynomial": polynomial,
}
