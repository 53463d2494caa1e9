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
from linreg_jax.data.messages import counted
from linreg_jax.data.output import replacing
from linreg_jax.fitting.models.model import Model
from linreg_jax.fitting.models.sample import Sample
from linreg_jax.plot.curves import deviations, has_other_columns, users_of_columns
from linreg_jax.plot.descent import path_on_contours, rates
from linreg_jax.report.checks import is_exact
from linreg_jax.report.replay import Replay


class Picture(NamedTuple):
    title: str
    caption: str
    svg: bytes


def rendered(
    draw: Callable[[Any], object],
    kind: str = "svg",
    size: tuple[float, float] = (4.0, 3.2),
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


def of_residuals(model: Model, sample: Sample) -> Iterator[Picture]:
    if not len(sample.y):
        return
    yield Picture(
        "Residuals",
        "A level band is what you hope for. A bend suggests a missing term, and a funnel calls for "
        "robust errors." + _drawn(sample),
        rendered(lambda ax: plot.residuals(model, sample, ax=ax)),
    )
    if model.loss is not None or is_exact(model, sample):
        return
    yield Picture(
        "Q–Q plot",
        "Normal noise follows the line. Ends that leave it mean more large residuals than "
        "prediction intervals allow for, or fewer.",
        rendered(lambda ax: plot.quantiles(model, sample, ax=ax)),
    )
    if len(sample.all_rows.influential.y):
        yield Picture(
            "Leverage",
            "A row on the right has unusual features. If its residual is large too, it pulls the "
            "fit. The most influential of all rows are always drawn.",
            rendered(lambda ax: plot.leverage(model, sample, ax=ax)),
        )


def _drawn(sample: Sample) -> str:
    count = len(sample.y)
    return f" {count:,} rows are drawn at random." if count < sample.all_rows.rows else ""


def of_fit(model: Model, sample: Sample) -> Iterator[Picture]:
    terms = model.design.basis.terms
    if not len(sample.y) or not terms.count:
        return
    held = "The other columns are held at their means, and the points are adjusted to match."
    yield Picture(
        "The fit",
        (held if has_other_columns(model) else "The fitted curve over the data.") + _drawn(sample),
        rendered(lambda ax: plot.curve(model, sample, ax=ax), size=(5.6, 3.7)),
    )
    height = max(3.7, 0.9 + 0.19 * min(terms.count, 30))
    intervals = ", with 95% confidence intervals" if model.uncertainty else ""
    shared = terms.degree > 1 or any(len(users) > 1 for users in users_of_columns(model).values())
    together = " Terms that share a column change together, so none is an effect by itself."
    largest = f" These are the largest 30 of {terms.count:,}."
    yield Picture(
        "Coefficients",
        f"Each is multiplied by its term's standard deviation, so that they compare{intervals}."
        + largest * (terms.count > 30)
        + together * shared,
        rendered(
            lambda ax: plot.coefficients(model, ax, per=deviations(model, sample)),
            size=(5.6, height),
        ),
    )


def of_descent(model: Model) -> Iterator[Picture]:
    """Show what this fit did, and nothing that it did not."""
    if (history := model.history) is None or not history.steps:
        return
    yield Picture(
        "The cost", "J at each step of this fit.", rendered(lambda ax: plot.costs(model, ax))
    )
    if (replay := Replay.of(model)) is None:
        return
    steps, whitened = counted(replay.steps, "step"), history.whitened_at is not None
    if history.swept:
        alphas = np.array(history.swept)
        is_chosen, unstable = alphas == history.alpha, alphas > replay.largest_stable_alpha
        words = np.select([is_chosen, unstable], ["chosen", "too large"], "").tolist()
        costs = [replay.costs(alpha) for alpha in alphas]
        yield Picture(
            "Choosing α",
            f"The fit tried each α for {steps} on the standardised features, and kept the best."
            + " It then whitened the features, which finished the descent."
            * (whitened and history.converged),
            rendered(lambda ax: rates(alphas, costs, unstable, is_chosen, words, ax)),
        )
    path = replay.path(history.alpha)
    path = np.vstack([path, replay.optimum]) if whitened and history.converged else path
    largest = 1 + np.argsort(-abs(replay.optimum[1:]))
    plane, label = (0, 1) if len(largest) == 1 else (largest[0], largest[1]), "this fit"
    yield Picture(
        "The path",
        f"Contours of J over two standardised coefficients, and {steps} at α = {history.alpha:g}."
        + " The last stretch is on whitened features." * (len(path) > replay.steps + 1),
        rendered(
            lambda ax: path_on_contours(
                replay.x, replay.y, path, label, ax, plane, model.names, model.l2
            )
        ),
    )
