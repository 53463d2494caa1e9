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
    return shortened(printable(text), limit).replace("$", r"\$")


def shortened(text: str, limit: int) -> str:
    """Cut out the middle, since names that are alike differ at their ends."""
    end = limit // 3
    return text if len(text) <= limit else f"{text[: limit - end - 1]}…{text[-end:]}"


def styled(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(7, 4.2), layout="constrained").add_subplot()
    ax.set(xlabel=literal(x_label, 36), ylabel=literal(y_label, 32), axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6e9ec", linewidth=0.8)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(nbins=5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(formatter := ScalarFormatter())
        formatter.set_powerlimits((-4, 7))
    return ax


def scatter(ax: Axes, x: np.ndarray, y: np.ndarray, opacity: float | None = None) -> None:
    opacity = opacity or min(0.75, 12 / math.sqrt(max(len(x), 1)))
    ax.scatter(x, y, s=14, color=INK, alpha=opacity, linewidths=0, rasterized=len(x) > MAX_POINTS)
