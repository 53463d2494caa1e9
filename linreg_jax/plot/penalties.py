"""The path of a cross-validation: errors and coefficients against the penalty."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from linreg_jax.fitting.design import Design
from linreg_jax.fitting.validation.choice import CrossValidation, named, standard_error
from linreg_jax.plot.style import ACCENT, INK, MUTED, literal, styled

_NAMED_TERMS = 8
_MAX_TERMS = 200
_BESIDE: dict[str, Any] = {
    "frameon": False,
    "loc": "center left",
    "bbox_to_anchor": (1, 0.5),
    "fontsize": 9,
}


def path(
    result: CrossValidation,
    axes: Sequence[Axes] | None = None,
    *,
    penalty: str | None = None,
    target: int = 0,
) -> Sequence[Axes]:
    """Draw the errors on one Axes and the coefficients on another, against "l1" or "l2".

    The degree and the other penalty are held at their best. The default is the penalty of which
    more values were tried.
    """
    if result.slopes is None or result.design is None or not 0 <= target < result.slopes.shape[2]:
        raise ValueError(
            f"Target {target} has no path. A result keeps up to ten, of 33 million slopes in all."
        )
    best = result.chosen[min(target, len(result.chosen) - 1)]
    lines = {
        key: [i for i in result.line(best, key) if result.candidates[i][key] > 0]
        for key in ("l1", "l2")
        if key in result.candidates[best]
    }
    penalty = penalty or max(lines, key=lambda key: len(lines[key]), default="l2")
    if len(line := lines.get(penalty, [])) < 2:
        raise ValueError(f"A path needs two or more values of {penalty} above 0, or auto.")
    if axes is None:
        from matplotlib import pyplot

        axes = list(pyplot.figure(figsize=(7.5, 6), layout="constrained").subplots(2, sharex=True))
    values = np.array([result.candidates[i][penalty] for i in line])
    _errors(styled(axes[0], "", "mean squared error"), values, result, line, target)
    coefficient = "standardised coefficient"
    slopes = result.slopes[line, :, target]
    _slopes(styled(axes[1], penalty, coefficient), values, slopes, result.design)
    for ax in axes:
        ax.set_xscale("log")
        if chosen := result.candidates[best][penalty]:
            label = "best" if ax is axes[0] else None
            ax.axvline(chosen, color=ACCENT, linewidth=1.2, linestyle=":", label=label)
    axes[0].set_title(f"Best: {named(result.candidates[best])}", loc="left", fontsize=10)
    axes[0].legend(**_BESIDE)
    return axes


def _errors(
    ax: Axes, values: np.ndarray, result: CrossValidation, line: list[int], target: int
) -> None:
    is_own = len(result.chosen) > 1
    errors = result.compared[line, :, target * is_own]
    mean, error = errors.mean(axis=1), standard_error(errors)
    ax.plot(values, mean, color=INK, linewidth=2, label="held out")
    band = mean - error, mean + error
    ax.fill_between(values, *band, color=INK, alpha=0.15, linewidth=0, label="± standard error")
    if mean.max() > 30 * mean.min() > 0:
        ax.set_yscale("log")
    if not is_own:  # the training errors are only kept as a sum
        low = ax.get_ylim()[0]
        training = result.training_errors[line].mean(axis=1)
        ax.plot(values, training, "--", color=MUTED, label="training")
        ax.set_ylim(bottom=max(ax.get_ylim()[0], low / 10))


def _slopes(ax: Axes, values: np.ndarray, slopes: np.ndarray, design: Design) -> None:
    """Name the terms that matter most along the whole path, and draw some others in grey."""
    order = np.argsort(-abs(slopes).sum(axis=0), kind="stable")[:_MAX_TERMS]
    colours = np.delete(matplotlib.colormaps["tab10"](np.arange(10)), 7, axis=0)  # which is grey
    lines = [
        ax.plot(values, slopes[:, term], color=colour, linewidth=1.8, zorder=3)[0]
        for term, colour in zip(order[:_NAMED_TERMS], colours, strict=False)
    ]
    if len(others := order[_NAMED_TERMS:]):
        ax.plot(values, slopes[:, others], color=MUTED, linewidth=0.6, alpha=0.5)
    ax.legend(
        lines, [literal(name, 24) for name in design.names_of(order[:_NAMED_TERMS])], **_BESIDE
    )
