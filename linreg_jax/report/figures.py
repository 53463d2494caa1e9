"""The report's figures, each with a caption that says how to read it."""

import io
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from linreg_jax import plot
from linreg_jax.core.descent import descend, sweep
from linreg_jax.data.output import replacing
from linreg_jax.fitting.curves import Curves, users_of_columns
from linreg_jax.fitting.model import Model
from linreg_jax.fitting.sample import Sample
from linreg_jax.fitting.sufficient import equivalent_rows
from linreg_jax.sources.devices import host_precision

_MAX_SWEPT_TERMS = 200
_SWEEP_STEPS = 1000


class Picture(NamedTuple):
    title: str
    caption: str
    svg: bytes


def rendered(
    draw: Callable[[Any], object],
    kind: str = "svg",
    size: tuple[float, float] = (5.6, 3.7),
    panels: int = 1,
) -> bytes:
    """Draw one Axes, or several above one another, and give them as the bytes of a file."""
    figure, file = Figure(figsize=size, dpi=160, layout="constrained"), io.BytesIO()
    draw(figure.subplots(panels, sharex=True))
    # An SVG's text is set by the viewer, which has glyphs that matplotlib's font lacks.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format=kind)
    return file.getvalue()


def save(
    draw: Callable[[Any], object], path: str, size: tuple[float, float], panels: int = 1
) -> None:
    """Write a picture in the format that its name ends in."""
    picture = rendered(draw, Path(path).suffix[1:] or "png", size, panels)
    with replacing(path) as file:
        file.write(picture)


def of_fit(model: Model, sample: Sample) -> Iterator[Picture]:
    if not sample.x.size:
        return
    drawn = "" if len(sample.x) == model.rows else f" {len(sample.x):,} rows are drawn at random."
    held = "The other columns are held at their means, and the points are adjusted to match."
    yield Picture(
        "The fit",
        (held if len(Curves(model, sample).axes) > 1 else "The fitted curve over the data.")
        + drawn,
        rendered(lambda ax: plot.curve(model, sample, ax=ax)),
    )
    yield Picture(
        "Residuals",
        "A bend suggests a missing term. A funnel suggests robust errors, or a log of the target.",
        rendered(lambda ax: plot.residuals(model, sample, ax=ax)),
    )
    terms = model.design.basis.terms
    deviations = terms.expand(sample.x.T, np.concatenate).std(axis=1)
    height = max(3.7, 0.9 + 0.19 * min(terms.count, 30))
    intervals = ", with 95% confidence intervals" if model.uncertainty else ""
    shared = terms.degree > 1 or any(len(users) > 1 for users in users_of_columns(model).values())
    together = " Terms that share a column change together, so none is an effect by itself."
    yield Picture(
        "Coefficients",
        f"Each is multiplied by its term's deviation, so that they compare{intervals}."
        + together * shared,
        rendered(lambda ax: plot.coefficients(model, ax, per=deviations), size=(5.6, height)),
    )


def of_descent(model: Model) -> Iterator[Picture]:
    if model.history is None:
        return
    yield Picture(
        "Descent",
        f"The cost at each step of this fit. Method: {model.history.method}.",
        rendered(lambda ax: plot.costs(model, ax)),
    )
    simple = model.loss is None and model.has_intercept and not model.l1 and len(model.targets) == 1
    if not simple or model.moments is None or not 2 <= len(model.names) <= _MAX_SWEPT_TERMS:
        return
    x, y = equivalent_rows(model.moments)
    y = y.ravel()
    with host_precision():
        result = sweep(x, y, steps=_SWEEP_STEPS, l2=model.l2)
        run = descend(x, y, result.best_alpha, _SWEEP_STEPS, l2=model.l2, path=True)
        largest = 1 + np.argsort(-abs(np.asarray(run.theta)[1:]))
        plane = (0, 1) if len(largest) == 1 else (largest[0], largest[1])
        ladder = rendered(lambda ax: plot.sweep(result, ax))
        path = rendered(
            lambda ax: plot.contours(x, y, run, ax, plane=plane, names=model.names, l2=model.l2)
        )
    yield Picture(
        "Learning rates",
        "Plain descent from θ = 0 on the standardised features, for each α of the ladder.",
        ladder,
    )
    yield Picture(
        "The path",
        "Contours of the cost over two standardised coefficients, and the path of the best α.",
        path,
    )
