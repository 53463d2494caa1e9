"""Studies of how descent behaves on a table."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import linreg_jax as lj
from experiments.results import Data, Result, new_figure
from linreg_jax import plot

_SCALING_STEPS = 10_000
_MAX_DEGREE = 8
_SEEDS = np.arange(9)
_NOISY_STEPS = 300
_OPTIMIZERS = {
    "plain descent": optax.sgd,
    "momentum": functools.partial(optax.sgd, momentum=0.9),
    "Adam": optax.adam,
}
_TRAINING_ROWS = 40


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


def _standard_sample(data: Data) -> tuple[np.ndarray, np.ndarray]:
    x, y, _ = data.fit().sample(data.file)
    return np.asarray(lj.fit_scaler(x).transform(x)), y[:, 0]


def gradient_check(data: Data) -> Result:
    """Compare `jax.grad` with the closed form along descent's path, down to the optimum."""
    x, y = _standard_sample(data)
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


def optimizers(data: Data) -> Result:
    """Train on mini-batches for every α, batch size and seed, under one vmap."""
    x, y = map(jnp.asarray, _standard_sample(data))
    y = (y - y.mean()) / y.std()
    alphas, sizes = np.geomspace(1e-4, 3, 19), np.array([1, 4, 16, 64])

    def final_cost(optimizer: Any, size: Any, seed: Any) -> Any:
        """Shapes cannot vary under vmap, so a small batch is a large one with weights of 0."""

        def step(state: Any, rows: Any) -> Any:
            theta, memory = state
            weights = jnp.arange(len(rows)) < size
            gradient = jax.grad(lj.cost)(theta, x[rows], y[rows], weights=weights)
            update, memory = optimizer.update(gradient, memory)
            return (optax.apply_updates(theta, update), memory), None

        start = jnp.zeros(x.shape[1] + 1)
        batches = jax.random.randint(
            jax.random.key(seed), (_NOISY_STEPS, int(sizes.max())), 0, len(x)
        )
        return lj.cost(jax.lax.scan(step, (start, optimizer.init(start)), batches)[0][0], x, y)

    def final_costs(size: Any, alpha: Any, seed: Any) -> Any:
        return jnp.array([final_cost(make(alpha), size, seed) for make in _OPTIMIZERS.values()])

    costs = _over_grid(final_costs, sizes, alphas, _SEEDS)
    excess = np.fmin(costs - float(lj.cost(lj.solve(x, y), x, y)), 1e9) / 0.5  # J starts at ½

    rows, figure = list[dict[str, Any]](), new_figure(12)
    axes = figure.subplots(1, len(_OPTIMIZERS), sharey=True)
    for i, (name, ax) in enumerate(zip(_OPTIMIZERS, axes, strict=True)):
        for size, by_alpha in zip(sizes.tolist(), excess[..., i], strict=True):
            median = _draw_seeds(ax, alphas, by_alpha, f"batches of {size}")
            best = {"best α": float(alphas[median.argmin()]), "excess J": float(median.min())}
            rows.append({"optimiser": name, "batch size": size, **best})
        ax.set(title=name, xlabel="α")
    least = min(row["excess J"] for row in rows)
    axes[0].set(ylabel=f"(J − least J) ÷ first J, after {_NOISY_STEPS} steps", ylim=(least / 4, 3))
    axes[0].legend(frameon=False, loc="lower left")
    return Result(rows, figure)


def double_descent(data: Data) -> Result:
    """Fit few rows on ever more random features, for every width and seed under one vmap."""
    x, y = map(jnp.asarray, _standard_sample(data))
    m, l2s = min(_TRAINING_ROWS, len(x) // 2), [0, 1e-3, 1e-1]
    widths = np.geomspace(1, 10 * m, 17).round().astype(int)
    widths = np.union1d(widths, np.clip(m - 1 + np.array([-8, -3, 0, 3, 8]), 1, None))

    def errors(width: Any, seed: Any) -> Any:
        """Shapes cannot vary under vmap, so the features that are left out are zeros."""
        order_key, mixing_key = jax.random.split(jax.random.key(seed))
        chosen = jax.random.permutation(order_key, len(x))[: 5 * m]
        mixing = jax.random.normal(mixing_key, (x.shape[1] + 1, widths[-1])) / x.shape[1] ** 0.5
        used = (jnp.arange(widths[-1]) < width) / width**0.5
        features = jax.nn.relu(lj.hypothesis(mixing, x[chosen])) * used[None]
        thetas = lj.ridge_path(features[:m], y[chosen[:m]], l2s).thetas
        squares = (lj.hypothesis(thetas.T, features) - y[chosen, None]) ** 2 / y.var()
        return jnp.append(squares[m:].mean(axis=0), squares[:m, 0].mean())

    found, figure = _over_grid(errors, widths, _SEEDS), new_figure(8, 4.8)
    ax = figure.add_subplot(xlabel="random features", ylabel="mean squared error ÷ variance of y")
    labels = [*(f"held out, l2 = {l2:g}" for l2 in l2s), "training, l2 = 0"]
    medians = {name: _draw_seeds(ax, widths, found[..., i], name) for i, name in enumerate(labels)}
    ax.axvline(m - 1, color="grey", linestyle=":", label=f"as many coefficients as rows, {m}")
    ax.set_ylim(bottom=medians[labels[0]].min() / 30)
    ax.legend(frameon=False, loc="upper left")
    columns = {"features": widths} | medians
    rows = [
        {name: column[i].item() for name, column in columns.items()} for i in range(len(widths))
    ]
    return Result(rows, figure)


def _over_grid(function: Callable[..., Any], *axes: np.ndarray) -> np.ndarray:
    """Call a function on every combination of values, in one vmap."""
    grid = np.meshgrid(*axes, indexing="ij")
    results = jax.jit(jax.vmap(function))(*(values.ravel() for values in grid))
    return np.asarray(results).reshape(*grid[0].shape, -1)


def _draw_seeds(ax: Any, places: np.ndarray, values: np.ndarray, label: str) -> np.ndarray:
    """Draw and give the median over the seeds, with a band between their quartiles."""
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75], axis=1)
    ax.loglog(places, median, label=label)
    ax.fill_between(places, low, high, alpha=0.2, linewidth=0)
    ax.spines[["top", "right"]].set_visible(False)
    return median


STUDIES: dict[str, Callable[[Data], Result]] = {
    "learning-rate": learning_rate,
    "scaling": scaling,
    "gradient-check": gradient_check,
    "polynomial": polynomial,
    "optimizers": optimizers,
    "double-descent": double_descent,
}
