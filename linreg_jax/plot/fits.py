"""Pictures of a fitted model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator
from scipy import special

from linreg_jax.fitting.models.model import Model
from linreg_jax.fitting.models.residuals import MAX_COOKS, Residuals
from linreg_jax.fitting.models.sample import Sample
from linreg_jax.plot.curves import Curves, has_other_columns
from linreg_jax.plot.style import ACCENT, INK, MUTED, literal, scatter, shortened, styled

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
    """Draw a partial residual plot along one column, by default the one with the most effect.

    Every term that is computed from the column changes with it, and the other columns are held at
    their means. `feature` names a column, or a term such as log(x).
    """
    sample = _sample(model, x, y)
    curves = Curves(model, sample)
    axis = curves.strongest(target) if feature is None else curves.axis(feature)

    drawn = _of_commonest_levels(axis.values) if axis.levels else slice(None)
    values = axis.values[drawn]
    adjusted = ((sample.y - sample.predicted)[drawn] + curves.predict(axis, values)[0])[:, target]
    label = model.targets[target]
    ax = styled(
        ax, axis.name, f"{shortened(label, 22)}, adjusted" if has_other_columns(model) else label
    )
    if axis.levels:
        grid, places = _draw_levels(ax, axis.levels, values, adjusted)
    else:
        scatter(ax, axis.position(values), adjusted)
        grid = np.linspace(axis.values.min(), axis.values.max(), 200)
        grid = np.union1d(grid, np.quantile(axis.values, np.linspace(0, 1, 50)))
        places = axis.position(grid)

    interval: Any = "confidence" if model.uncertainty and not model.design.schema.absorbed else None
    mean, *bounds = curves.predict(axis, grid, interval)[..., target]
    style = "o" if axis.levels else "-"
    ax.plot(places, mean, style, color=ACCENT, linewidth=2, label="fit")
    if bounds and np.isfinite(bounds).any():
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


def quantiles(
    model: Model, x: Any, y: Any = None, ax: Axes | None = None, *, target: int = 0
) -> Axes:
    """Draw a normal Q–Q plot of the standardised residuals."""
    sample = _sample(model, x, y)
    values = _standardised(sample.residuals, sample)[:, target]
    values = np.sort(values[np.isfinite(values)])
    normal = special.ndtri((np.arange(len(values)) + 0.5) / len(values))
    ax = styled(ax, "normal quantile", "standardised residual")
    scatter(ax, normal, values, opacity=0.6)
    ax.axline((0, 0), slope=1, color=ACCENT, linewidth=1.5)
    return ax


def leverage(
    model: Model, x: Any, y: Any = None, ax: Axes | None = None, *, target: int = 0
) -> Axes:
    """Draw the standardised residuals against leverage, including the most influential rows."""
    sample = _sample(model, x, y)
    if not len(sample.all_rows.influential.y):
        raise ValueError(
            "Leverage needs least squares with standard errors, and no absorbed effects. If the "
            "weights were an array, pass model.sample(x, y, weights=…) as the data."
        )
    ax = styled(ax, "leverage", "standardised residual")
    drawn, largest = sample.residuals, sample.all_rows.influential
    scatter(ax, drawn.leverage[:, 0], _standardised(drawn, sample)[:, target])
    cooks, values = sample.all_rows.cooks[:, target], _standardised(largest, sample)[:, target]
    colours = np.where(cooks > MAX_COOKS, ACCENT, INK)
    ax.scatter(largest.leverage[:, 0], values, s=18, c=colours, linewidths=0)
    ax.axhline(0, color=MUTED, linewidth=1)
    if ax.dataLim.x1 > 30 * ax.dataLim.x0 > 0:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
    low, high = ax.get_xlim()
    ax.set(xlim=(low, high), ylim=ax.get_ylim())
    grid = np.geomspace(max(low, 1e-12), min(high, 1), 100)
    edge = np.sqrt(MAX_COOKS * sample.all_rows.coefficients * (1 - grid) / grid)
    if edge.min() < max(map(abs, ax.get_ylim())):
        lines = ax.plot(grid, np.c_[edge, -edge], "--", color=ACCENT, linewidth=1)
        ax.legend(lines[:1], [f"Cook's distance {MAX_COOKS}"], framealpha=0.9, edgecolor="none")
    return ax


def _standardised(rows: Residuals, sample: Sample) -> np.ndarray:
    return rows.adjusted / np.where(sample.all_rows.sd > 0, sample.all_rows.sd, np.inf)[None]


def coefficients(
    model: Model, ax: Axes | None = None, *, per: np.ndarray | None = None, target: int = 0
) -> Axes:
    """Draw the 30 largest slopes with their 95% confidence intervals.

    `per` multiplies the slopes. Pass the features' standard deviations to make them comparable.
    """
    size = len(model._theta)
    scale = np.ones(size - 1) if per is None else per
    values = model.theta.reshape(size, -1)[1:, target] * scale
    order = np.argsort(-abs(values), kind="stable")[:_MAX_TERMS]
    label = "coefficient" + " × deviation" * (per is not None)
    ax, places = styled(ax, label, ""), -np.arange(len(order))
    if (bounds := model.confidence_intervals()) is not None:
        ends = bounds.reshape(size, -1, 2)[1:, target].T * scale
        ax.hlines(places, *ends[:, order], color=INK, linewidth=2, alpha=0.6)
    ax.plot(values[order], places, "o", color=INK, markersize=5)
    ax.axvline(0, color=MUTED, linewidth=1)
    ax.set_yticks(places, [literal(name, 28) for name in model.design.names_of(order)])
    ax.xaxis.set_major_locator(MaxNLocator(nbins=4, steps=[1, 2, 5, 10]))  # names take room
    ax.set_ylim(-len(order) + 0.4, 0.6)
    ax.tick_params(axis="y", length=0)
    return ax


def _sample(model: Model, x: Any, y: Any) -> Sample:
    if not isinstance(model, Model):
        raise ValueError("This plot needs a Model from fit. Descent(alpha, steps) directs one.")
    return x if isinstance(x, Sample) else model.sample(x, y)


def _of_commonest_levels(levels: np.ndarray) -> np.ndarray:
    present, counts = np.unique(levels, return_counts=True)
    return np.isin(levels, present[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]])


def _draw_levels(
    ax: Axes, labels: Sequence[str], levels: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the rows of some levels of a category. Give those levels, and their places."""
    shown, own = np.unique(levels, return_inverse=True)
    places = np.arange(len(shown))
    scatter(ax, own + np.random.default_rng(0).uniform(-0.25, 0.25, len(own)), y)
    names = [literal(labels[int(level)], 16) for level in shown]
    ax.set_xticks(places, names, rotation=90 if sum(map(len, names)) > 40 else 0)
    return shown, places
