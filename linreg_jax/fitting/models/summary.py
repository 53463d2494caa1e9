"""A model as a table, for a terminal and for a page. Its own words all fit Windows-1252."""

import html
import math
import sys
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.losses import Huber, Quantile
from linreg_jax.data.messages import counted
from linreg_jax.data.notes import printable
from linreg_jax.fitting.models.estimates import Estimates

MAX_TARGETS = 10
MAX_TERMS = 300
"""A model with more shows only the first few of each category's levels, or of its columns."""
_FIRST_FEW = 10

_SPELT_OUT = str.maketrans({"α": "alpha", "θ": "theta", "²": "^2", "–": "-", "∞": "inf"})


class Section(NamedTuple):
    title: str
    rows: list[list[str]]
    """The headings, and then the body. The first column is text and the others are numbers."""
    footer: list[str]


class TextTable(str):
    """Text that prints as aligned columns, and that a notebook shows as HTML."""

    sections: Sequence[Section] = ()

    @classmethod
    def of(cls, sections: Sequence[Section]) -> "TextTable":
        table = cls(_as_text(sections, "utf-8"))
        table.sections = sections
        return table

    def __str__(self) -> str:
        """Give text that standard output can encode, as a file on Windows may not."""
        return _as_text(self.sections, getattr(sys.stdout, "encoding", None) or "utf-8")

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return "".join(map(as_html, self.sections))


def _as_text(sections: Sequence[Section], encoding: str) -> str:
    def written(text: str) -> str:
        text = printable(text)
        if text.encode(encoding, "ignore").decode(encoding) != text:
            text = text.translate(_SPELT_OUT)
        return text.encode(encoding, "backslashreplace").decode(encoding)

    return "\n\n".join(_aligned(section, written) for section in sections)


def _aligned(section: Section, written: Callable[[str], str]) -> str:
    rows = [list(map(written, row)) for row in section.rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *others in rows:
        numbers = (
            " " * (w - _width(cell)) + cell for cell, w in zip(others, widths[1:], strict=True)
        )
        lines.append("  ".join([first + " " * (widths[0] - _width(first)), *numbers]).rstrip())
    footer = "\n".join(map(written, section.footer))
    return "\n\n".join(filter(None, [written(section.title), "\n".join(lines), footer]))


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def as_html(section: Section) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        first, *others = map(escaped, cells)
        numbers = "".join(f'<{tag} style="text-align:right">{cell}</{tag}>' for cell in others)
        return f'<tr><{tag} style="text-align:left">{first}</{tag}>{numbers}</tr>'

    body = "".join(row(cells, "td") for cells in section.rows[1:])
    footer = "".join(f"<p>{escaped(line)}</p>" for line in section.footer)
    return (
        f"<table><caption>{escaped(section.title)}</caption>"
        f"<thead>{row(section.rows[0], 'th')}</thead><tbody>{body}</tbody></table>{footer}"
    )


def escaped(text: str) -> str:
    # A notebook would typeset what stands between two dollar signs in one element.
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def summary_table(model: Estimates, level: float) -> TextTable:
    shown = range(min(len(model.targets), MAX_TARGETS))
    sections = [_section(model, target, level) for target in shown]
    footer = sections[-1].footer
    if len(model.targets) > MAX_TARGETS:
        footer.append(f"These are the first {MAX_TARGETS} of {len(model.targets):,} targets.")
    if model.why_no_uncertainty:
        footer.append(f"No standard errors: {model.why_no_uncertainty}.")
    footer.append(verdict(model))
    return TextTable.of(sections)


def _section(model: Estimates, target: int, level: float) -> Section:
    def mine(values: Any) -> Any:
        values = values if model.design.one_target else np.asarray(values)[..., target]
        return values[shown] if np.ndim(values) else values

    shown = _shown_terms(model)

    def rounded(values: Any) -> list[str]:
        return list(map(to_its_error, mine(values), errors))

    errors = np.full(len(shown), np.nan)
    if model.uncertainty is not None and not model.uncertainty.exact[target]:
        errors = mine(model.stderr)
    columns = {"coefficient": rounded(model.theta)}
    measures = [
        f"R² {number(mine(model.r2), 4)}" if model.loss is None else loss_name(model, target)
    ]
    footer = []
    if model.uncertainty is not None and (bounds := model.confidence_intervals(level)) is not None:
        kind = model.uncertainty.kind
        heading = "std. error" if kind == "classical" else f"{kind} error"
        columns[heading] = [to_its_error(value, value) for value in mine(model.stderr)]
        columns["t"] = [number(value, 3) for value in mine(model.t)]
        columns["p"] = [_p_value(value) for value in mine(model.p)]
        for side, share in enumerate([(1 - level) / 2, (1 + level) / 2]):
            columns[f"{100 * share:g}%"] = rounded(bounds[..., side])
        if model.loss is None:
            measures.append(f"adjusted R² {number(mine(model.adjusted_r2), 4)}")
        if slopes := model.estimated_slopes:
            footer.append(
                f"F {number(mine(model.f), 4)} on {slopes:,} and {model.test_dof:,} degrees of "
                f"freedom, p {_p_value(mine(model.f_p))}"
            )
    if model._effects and math.isfinite(mine(model.within_r2)):
        measures.append(f"within R² {number(mine(model.within_r2), 4)}")
    if absorbed := [model.design.schema.by_name[name] for name in model.design.schema.absorbed]:
        sizes = (f"{column.name} ({counted(column.width, 'level')})" for column in absorbed)
        footer.append(f"Absorbed: {', '.join(sizes)}.")
    if hidden := len(model._theta) - len(shown):
        footer.append(
            f"{counted(hidden, 'more term')} can be listed by table(), or by --table FILE."
        )
    if model.uncertainty is not None and model.uncertainty.remark:
        footer.append(model.uncertainty.remark)
    if math.isfinite(mine(model.residual_sd)):
        robust = "robust " * isinstance(model.loss, Huber)
        measures.append(f"{robust}residual deviation {number(mine(model.residual_sd), 5)}")
    names = ["intercept", *model.design.names_of(shown[1:] - 1)]
    body = [list(row) for row in zip(names, *columns.values(), strict=True)]
    penalties = "".join(
        f", {name} = {np.min(v):g}" + f" to {np.max(v):g}" * bool(np.ptp(v))
        for name, v in (("l1", model.l1), ("l2", model.l2))
        if np.any(v)
    )
    title = f"{model.targets[target]}, fitted to {counted(model.rows, 'row')}{penalties}"
    rows = [["term", *columns], *body[0 if model.has_intercept else 1 :]]
    return Section(title, rows, [", ".join(measures), *footer])


def _shown_terms(model: Estimates) -> np.ndarray:
    shown = np.ones(len(model._theta), bool)
    for start, stop in model.design.schema.categories if len(shown) > MAX_TERMS else ():
        shown[1 + start + _FIRST_FEW : 1 + stop] = False
    places = np.flatnonzero(shown)
    return places if len(places) <= MAX_TERMS else places[: 5 * _FIRST_FEW + 1]


def loss_name(model: Estimates, target: int = 0) -> str:
    def mine(values: Any) -> str:
        return f"{np.broadcast_to(values, len(model.targets))[target]:.6g}"

    match model.loss:
        case Huber(delta):
            return f"Huber loss with delta = {mine(delta)}"
        case Quantile(tau):
            return f"Quantile {mine(tau)}"
    return f"Loss: {model.loss or 'squared error'}"


def verdict(model: Estimates) -> str:
    """Say in a sentence how the coefficients were reached."""
    history, where = model.history, f"Device: {model.device}."
    if history is None:
        return f"Solved exactly. {where}"
    ending = "converged in" if history.converged else f"is {history.status.name.lower()} after"
    rate = f", with alpha = {history.alpha:g}" if history.swept or history.alpha != 1 else ""
    rate += " chosen by a sweep" if history.swept else ""
    steps = counted(history.steps, "step")
    return f"Descent {ending} {steps}{rate}. Method: {history.method}. {where}"


def number(value: float, digits: int) -> str:
    """Write so many significant digits, with no exponent for numbers of everyday size."""
    if math.isnan(value):
        return "–"
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e10 else f"{value + 0.0:.{digits}g}"


def to_its_error(value: float, error: float) -> str:
    """Write a value to the place of its standard error's third digit, or in 9 if it has none.

    >>> to_its_error(1234.56789, 0.25), to_its_error(1234.56789, 2500.0)
    ('1234.568', '1235')
    """
    if not (0 < error < math.inf and math.isfinite(value)):
        return number(value, 9)
    decimals = 2 - math.floor(math.log10(float(f"{error:.2e}")))
    if -8 < decimals <= 8 and abs(value) < 1e10:
        return f"{value:z.{max(decimals, 0)}f}"
    digits = decimals + math.floor(math.log10(abs(value) or error))
    return f"{value:.{min(max(digits, 0), 14)}e}"


def _p_value(value: float) -> str:
    return "< 1e-300" if value < 1e-300 else number(value, 3 if value >= 1e-4 else 2)
