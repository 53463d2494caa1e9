"""Pictures of a fitted model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from linreg_jax.fitting.curves import Curves
from linreg_jax.fitting.model import Model
from linreg_jax.fitting.sample import Sample
from linreg_jax.plot.style import ACCENT, INK, MUTED, literal, scatter, styled

_MAX_TERMS = 30
_MAX_LEVELS = 20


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
    ax = styled(ax, axis.name, model.targets[target] + ", adjusted" * (len(curves.axes) > 1))
    if axis.levels:
        grid, places = _draw_levels(ax, axis.levels, axis.values, adjusted)
    else:
        scatter(ax, axis.position(axis.values), adjusted)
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
    ax = styled(ax, f"predicted {model.targets[target]}", "residual")
    scatter(ax, sample.predicted[:, target], (sample.y - sample.predicted)[:, target])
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
    ax, places = styled(ax, label, ""), -np.arange(len(order))
    if (bounds := model.confidence_intervals()) is not None:
        lower, upper = bounds.reshape(size, -1, 2)[1:, target].T * scale
        ax.hlines(places, lower[order], upper[order], color=INK, linewidth=2, alpha=0.6)
    ax.plot(values[order], places, "o", color=INK, markersize=5)
    ax.axvline(0, color=MUTED, linewidth=1)
    ax.set_yticks(places, [literal(model.names[1 + j], 32) for j in order])
    ax.set_ylim(-len(order) + 0.4, 0.6)
    ax.tick_params(axis="y", length=0)
    return ax


def _sample(model: Model, x: Any, y: Any) -> Sample:
    if not isinstance(model, Model):
        raise ValueError("This plot needs a Model from fit. Descent(alpha, steps) directs one.")
    return x if isinstance(x, Sample) else model.sample(x, y)


def _draw_levels(
    ax: Axes, labels: Sequence[str], levels: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the rows of a category's commonest levels. Give those levels, and their places."""
    present, counts = np.unique(levels, return_counts=True)
    shown = np.sort(present[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]])
    drawn, places = np.isin(levels, shown), np.arange(len(shown))
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, drawn.sum())
    scatter(ax, np.searchsorted(shown, levels[drawn]) + jitter, y[drawn])
    names = [literal(labels[int(level)], 16) for level in shown]
    ax.set_xticks(places, names, rotation=90 if sum(map(len, names)) > 40 else 0)
    return shown, places
