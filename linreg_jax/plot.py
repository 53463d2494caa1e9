"""Pictures of descent and of a fit. Each draws on an Axes, or a new one, and returns it."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from linreg_jax.core.descent import Run, Sweep
from linreg_jax.core.status import Status
from linreg_jax.data.notes import printable
from linreg_jax.fitting.curves import Curves
from linreg_jax.fitting.model import Model
from linreg_jax.fitting.sample import Sample

__all__ = ["coefficients", "contours", "costs", "curve", "residuals", "sweep"]

INK, ACCENT, MUTED = "#1f5f8b", "#c8472b", "#8a939b"
_MAX_POINTS = 500
_MAX_TERMS = 30
_MAX_LEVELS = 20


def costs(run: Run | Model, ax: Axes | None = None) -> Axes:
    """Draw J against the step."""
    history = run.history if isinstance(run, Model) else run
    if history is None:
        raise ValueError("This model was solved exactly, so it has no descent to draw.")
    ax, values = _axes(ax, "step", "J(θ)"), np.asarray(history.costs, np.float64)
    steps = _thinned(len(values))
    ax.plot(steps, values[steps], color=INK, linewidth=2, label=f"α = {float(history.alpha):g}")
    if whitened_at := getattr(history, "whitened_at", None):
        ax.axvline(whitened_at, color=MUTED, linestyle=":", label="whitened from here")
    _frame_costs(ax, values[None])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
    ax.legend(frameon=False)
    return ax


def sweep(result: Sweep, ax: Axes | None = None) -> Axes:
    """Draw J against the step for each α. Those that diverge are dashed, and leave the frame."""
    ax, values = _axes(ax, "step", "J(θ)"), np.asarray(result.costs, np.float64)
    steps, alphas = _thinned(values.shape[1]), np.asarray(result.alphas)
    diverged = np.asarray(result.status) == Status.DIVERGED
    calm = iter(matplotlib.colormaps["viridis"](np.linspace(0.88, 0, (~diverged).sum())))
    wild = iter(matplotlib.colormaps["Reds"](np.linspace(0.55, 0.95, diverged.sum())))
    top = _frame_costs(
        ax, values[~diverged] if not diverged.all() else values[:, :1], diverged.any()
    )
    for alpha, line, status in zip(alphas, values, np.asarray(result.status), strict=True):
        is_best, failed = alpha == float(result.best_alpha), status == Status.DIVERGED
        ax.plot(
            steps,
            np.fmin(line[steps], 1e6 * top),
            color=next(wild if failed else calm),
            linestyle="--" if failed else "-",
            linewidth=2.8 if is_best else 1.5,
            label=f"{alpha:.3g}  {Status(status).name.lower()}" + ", best" * int(is_best),
        )
    ax.set_xscale("symlog", linthresh=1, linscale=0.4)
    ax.set_xlim(0, max(steps[-1], 1))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.legend(title="α", frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=9)
    return ax


def contours(
    x: Any,
    y: Any,
    run: Run,
    ax: Axes | None = None,
    *,
    plane: tuple[int, int] | None = None,
    names: Sequence[str] | None = None,
    l2: float = 0.0,
) -> Axes:
    """Draw the contours of J over two entries of θ, the others at their best, and descent's path.

    The run comes from `descend(x, y, ..., path=True)`. `names` has one name for each entry of θ.
    """
    if getattr(run, "path", None) is None or np.ndim(run.theta) != 1:
        raise ValueError("Contours need a run on one target, from descend(..., path=True).")
    design = np.column_stack([np.ones(len(x)), np.asarray(x, np.float64)])
    pair = list(plane or ((0, 1) if design.shape[1] == 2 else (1, 2)))
    ridge = (l2 * len(x)) ** 0.5 * np.eye(design.shape[1])[1:]
    design, y = np.concatenate([design, ridge]), np.append(y, np.zeros(len(ridge)))
    sizes = np.linalg.norm(design, axis=0) + 1e-300
    optimum = (np.linalg.lstsq(design / sizes, y)[0] / sizes)[pair]
    others = np.delete(design / sizes, pair, axis=1)
    free = design[:, pair] - others @ np.linalg.lstsq(others, design[:, pair])[0]

    path = np.asarray(run.path, np.float64)[:, pair]
    diverged = run.status == Status.DIVERGED
    reach = np.abs(path[: 6 if diverged else None] - optimum).max(axis=0)
    reach = 1.25 * np.maximum(reach, 0.5 * reach.max() or 1)
    offsets = np.stack(np.meshgrid(*(np.linspace(-r, r, 201) for r in reach)), axis=-1)
    heights = np.linalg.norm(offsets @ np.linalg.qr(free).R.T, axis=-1)

    labels = [f"θ{j}" if names is None else f"θ for {names[j]}" for j in pair]
    ax = _axes(ax, *labels)
    ax.grid(False)
    grid = np.moveaxis(offsets + optimum, -1, 0)
    ax.contour(*grid, heights, levels=14, colors=INK, linewidths=0.7, alpha=0.55)
    inside = (abs(path - optimum) <= reach).all(axis=1)
    shown = path[: inside.argmin() + 1] if not inside.all() else path[_thinned(len(path))]
    label = f"α = {float(run.alpha):.3g}" + (", diverged" if diverged else "")
    ax.plot(*shown.T, color=ACCENT, marker="o", markersize=3, linewidth=1, label=label)
    ax.plot(*optimum, "*", color="black", markersize=11, label="optimum")
    ax.set(
        xlim=optimum[0] + reach[0] * np.array([-1, 1]),
        ylim=optimum[1] + reach[1] * np.array([-1, 1]),
    )
    ax.legend(framealpha=0.9, edgecolor="none")
    return ax


def curve(
    model: Model,
    x: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    feature: str | None = None,
    target: int = 0,
) -> Axes:
    """Draw the fit along one column, by default the one that moves it most, over the data.

    Every term that is made from the column moves with it. Other columns are held at their means,
    and the points are adjusted to those means. `feature` names a column, or a term such as log(x).
    """
    sample = _sample(model, x, y)
    curves = Curves(model, sample)
    axis = curves.strongest(target) if feature is None else curves.axis(feature)

    adjusted = (sample.y - sample.predicted + curves.predict(axis, axis.values)[0])[:, target]
    ax = _axes(ax, axis.name, model.targets[target] + ", adjusted" * (len(curves.axes) > 1))
    if axis.levels:
        grid, places = _draw_levels(ax, axis.levels, axis.values, adjusted)
    else:
        _scatter(ax, axis.position(axis.values), adjusted)
        grid = np.linspace(axis.values.min(), axis.values.max(), 200)
        grid = np.union1d(grid, np.quantile(axis.values, np.linspace(0, 1, 50)))
        places = axis.position(grid)

    interval: Any = "confidence" if model.uncertainty else None
    mean, *bounds = curves.predict(axis, grid, interval)[..., target]
    style = "o" if axis.levels else "-"
    ax.plot(places, mean, style, color=ACCENT, linewidth=2, label="fit")
    if bounds:
        band, width = (ax.vlines, 12) if axis.levels else (ax.fill_between, 0)
        band(places, *bounds, color=ACCENT, alpha=0.2, linewidth=width, label="95% confidence")
    if axis.is_date:
        ax.margins(x=0)  # 9999-12-31 is the last date that can be drawn
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    ax.legend(frameon=False)
    return ax


def residuals(
    model: Model, x: Any, y: Any = None, ax: Axes | None = None, *, target: int = 0
) -> Axes:
    """Draw the residuals against the predictions."""
    sample = _sample(model, x, y)
    ax = _axes(ax, f"predicted {model.targets[target]}", "residual")
    _scatter(ax, sample.predicted[:, target], (sample.y - sample.predicted)[:, target])
    ax.axhline(0, color=ACCENT, linewidth=1.5)
    return ax


def coefficients(
    model: Model, ax: Axes | None = None, *, per: np.ndarray | None = None, target: int = 0
) -> Axes:
    """Draw the largest coefficients with their 95% intervals.

    `per` multiplies each slope, by its feature's deviation for one, to make them comparable.
    """
    size = len(model.names)
    scale = np.ones(size - 1) if per is None else per
    values = model.theta.reshape(size, -1)[1:, target] * scale
    order = np.argsort(-abs(values), kind="stable")[:_MAX_TERMS]
    label = "coefficient" + " × its term's standard deviation" * (per is not None)
    ax, places = _axes(ax, label, ""), -np.arange(len(order))
    if (bounds := model.confidence_intervals()) is not None:
        lower, upper = bounds.reshape(size, -1, 2)[1:, target].T * scale
        ax.hlines(places, lower[order], upper[order], color=INK, linewidth=2, alpha=0.6)
    ax.plot(values[order], places, "o", color=INK, markersize=5)
    ax.axvline(0, color=MUTED, linewidth=1)
    ax.set_yticks(places, [literal(model.names[1 + j], 32) for j in order])
    ax.set_ylim(-len(order) + 0.4, 0.6)
    ax.tick_params(axis="y", length=0)
    return ax


def literal(text: str, limit: int = 60) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    text = printable(text)
    return (text if len(text) <= limit else text[: limit - 1] + "…").replace("$", r"\$")


def _axes(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(7, 4.2), layout="constrained").add_subplot()
    ax.set(xlabel=literal(x_label), ylabel=literal(y_label), axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6e9ec", linewidth=0.8)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(nbins=6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(formatter := ScalarFormatter(useMathText=True))
        formatter.set_powerlimits((-4, 7))
    return ax


def _frame_costs(ax: Axes, values: np.ndarray, headroom: bool = False) -> float:
    """Fit the frame to J, on a log scale where it spans decades. Give the frame's top."""
    shown = values[np.isfinite(values) & (values > 0)]
    if not shown.size:
        return 1.0
    high = min(shown.max(), 1e12 * shown[0]) * (2.5 if headroom else 1)
    low = max(shown.min(), 1e-16 * high)
    if high > 30 * low:
        ax.set_yscale("log")
        margin = (high / low) ** 0.05
        ax.set_ylim(low / margin, high * margin)
    elif headroom:
        ax.set_ylim(0, high)
    return high


def _thinned(count: int) -> np.ndarray:
    """Choose steps to draw: all of the early ones, and ever fewer of the late."""
    if count <= _MAX_POINTS:
        return np.arange(count)
    return np.unique(np.geomspace(1, count, _MAX_POINTS).round().astype(int) - 1)


def _sample(model: Model, x: Any, y: Any) -> Sample:
    if not isinstance(model, Model):
        raise ValueError("This plot needs a Model from fit. Descent(alpha, steps) directs one.")
    return x if isinstance(x, Sample) else model.sample(x, y)


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    opacity = min(0.75, 12 / math.sqrt(max(len(x), 1)))
    ax.scatter(x, y, s=14, color=INK, alpha=opacity, linewidths=0, rasterized=len(x) > _MAX_POINTS)


def _draw_levels(
    ax: Axes, labels: Sequence[str], levels: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the rows of a category's commonest levels. Give those levels, and their places."""
    present, counts = np.unique(levels, return_counts=True)
    shown = np.sort(present[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]])
    drawn, places = np.isin(levels, shown), np.arange(len(shown))
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, drawn.sum())
    _scatter(ax, np.searchsorted(shown, levels[drawn]) + jitter, y[drawn])
    names = [literal(labels[int(level)], 16) for level in shown]
    ax.set_xticks(places, names, rotation=90 if sum(map(len, names)) > 40 else 0)
    return shown, places
