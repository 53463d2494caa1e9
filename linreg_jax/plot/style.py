"""What all the pictures share: colours, axes and points."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from linreg_jax.data.notes import printable

INK, ACCENT, MUTED = "#1f5f8b", "#c8472b", "#8a939b"
MAX_POINTS = 500


def literal(text: str, limit: int = 60) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    text = printable(text)
    return (text if len(text) <= limit else text[: limit - 1] + "…").replace("$", r"\$")


def styled(ax: Axes | None, x_label: str, y_label: str) -> Axes:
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


def scatter(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    opacity = min(0.75, 12 / math.sqrt(max(len(x), 1)))
    ax.scatter(x, y, s=14, color=INK, alpha=opacity, linewidths=0, rasterized=len(x) > MAX_POINTS)
