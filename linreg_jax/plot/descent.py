"""Pictures of descent."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from linreg_jax.core.runs import Run, Sweep
from linreg_jax.core.status import Status
from linreg_jax.fitting.models.model import Model
from linreg_jax.plot.style import ACCENT, INK, MAX_POINTS, MUTED, styled


def costs(run: Run | Model, ax: Axes | None = None) -> Axes:
    """Draw J against the step."""
    history = run.history if isinstance(run, Model) else run
    if history is None:
        raise ValueError("This model was solved exactly, so it has no descent to draw.")
    ax, values = styled(ax, "step", "J(θ)"), np.asarray(history.costs, np.float64)
    steps = _thinned(len(values))
    ax.plot(steps, values[steps], color=INK, linewidth=2, label=f"α = {float(history.alpha):g}")
    if whitened_at := getattr(history, "whitened_at", None):
        ax.axvline(whitened_at, color=MUTED, linestyle=":", label="whitened from here")
    _frame_costs(ax, values[None])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
    ax.legend(frameon=False)
    return ax


def sweep(result: Sweep, ax: Axes | None = None) -> Axes:
    """Draw J against the step for each learning rate. Runs that diverge are dashed."""
    status, alphas = np.asarray(result.status), np.asarray(result.alphas)
    is_best = alphas == float(result.best_alpha)
    words = [
        Status(s).name.lower() + ", best" * int(b) for s, b in zip(status, is_best, strict=True)
    ]
    return rates(alphas, result.costs, status == Status.DIVERGED, is_best, words, ax)


def rates(
    alphas: np.ndarray,
    costs: Any,
    diverged: np.ndarray,
    is_best: np.ndarray,
    words: Sequence[str],
    ax: Axes | None,
) -> Axes:
    """Draw a row of costs for each α, with a few words for each in the legend."""
    ax, values = styled(ax, "step", "J(θ)"), np.asarray(costs, np.float64)
    steps = _thinned(values.shape[1])
    calm = iter(matplotlib.colormaps["viridis"](np.linspace(0.88, 0, (~diverged).sum())))
    wild = iter(matplotlib.colormaps["Reds"](np.linspace(0.55, 0.95, diverged.sum())))
    top = _frame_costs(
        ax, values[~diverged] if not diverged.all() else values[:, :1], bool(diverged.any())
    )
    for alpha, line, failed, is_bold, word in zip(
        alphas, values, diverged, is_best, words, strict=True
    ):
        ax.plot(
            steps,
            np.fmin(line[steps], 1e6 * top),
            color=next(wild if failed else calm),
            linestyle="--" if failed else "-",
            linewidth=2.8 if is_bold else 1.5,
            label=f"{alpha:.3g}  {word}",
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
    """Draw the path of a run over the contours of J, for two entries of θ.

    The run comes from `descend(x, y, ..., path=True)`. `plane` holds the indices of the two
    entries, by default the first two slopes, and the others are held at their best values. `names`
    has one name for each entry of θ, and `l2` is the run's penalty.
    """
    if getattr(run, "path", None) is None or np.ndim(run.theta) != 1:
        raise ValueError("Contours need a run on one target, from descend(..., path=True).")
    diverged = bool(run.status == Status.DIVERGED)
    label = f"α = {float(run.alpha):.3g}" + (", diverged" if diverged else "")
    return path_on_contours(x, y, run.path, label, ax, plane, names, l2, diverged)


def path_on_contours(
    x: Any,
    y: Any,
    thetas: Any,
    label: str,
    ax: Axes | None,
    plane: tuple[int, int] | None,
    names: Sequence[str] | None,
    l2: float,
    diverged: bool = False,
) -> Axes:
    design = np.column_stack([np.ones(len(x)), np.asarray(x, np.float64)])
    pair = list(plane or ((0, 1) if design.shape[1] == 2 else (1, 2)))
    ridge = (l2 * len(x)) ** 0.5 * np.eye(design.shape[1])[1:]
    design, y = np.concatenate([design, ridge]), np.append(y, np.zeros(len(ridge)))
    sizes = np.linalg.norm(design, axis=0) + 1e-300
    optimum = (np.linalg.lstsq(design / sizes, y)[0] / sizes)[pair]
    others = np.delete(design / sizes, pair, axis=1)
    free = design[:, pair] - others @ np.linalg.lstsq(others, design[:, pair])[0]

    path = np.asarray(thetas, np.float64)[:, pair]
    reach = np.abs(path[: 6 if diverged else None] - optimum).max(axis=0)
    reach = 1.25 * np.maximum(reach, 0.5 * reach.max() or 1)
    offsets = np.stack(np.meshgrid(*(np.linspace(-r, r, 101) for r in reach)), axis=-1)
    heights = np.linalg.norm(offsets @ np.linalg.qr(free).R.T, axis=-1)

    labels = [f"θ{j}" if names is None else f"θ for {names[j]}" for j in pair]
    ax = styled(ax, *labels)
    ax.grid(False)
    grid = np.moveaxis(offsets + optimum, -1, 0)
    ax.contour(*grid, heights, levels=14, colors=INK, linewidths=0.7, alpha=0.55)
    inside = (abs(path - optimum) <= reach).all(axis=1)
    shown = path[: inside.argmin() + 1] if not inside.all() else path[_thinned(len(path))]
    ax.plot(*shown.T, color=ACCENT, marker="o", markersize=3, linewidth=1, label=label)
    ax.plot(*optimum, "*", color="black", markersize=11, label="optimum")
    ax.set(
        xlim=optimum[0] + reach[0] * np.array([-1, 1]),
        ylim=optimum[1] + reach[1] * np.array([-1, 1]),
    )
    ax.legend(framealpha=0.9, edgecolor="none")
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
    if count <= MAX_POINTS:
        return np.arange(count)
    return np.unique(np.geomspace(1, count, MAX_POINTS).round().astype(int) - 1)
