"""Lay out the report: whether the model can be trusted, what it says, and how it was reached."""

import base64
import html
import re
from collections.abc import Iterable
from importlib import resources

from linreg_jax.data.messages import counted, quoted
from linreg_jax.data.notes import printable
from linreg_jax.fitting.models.model import Model
from linreg_jax.fitting.models.sample import Sample
from linreg_jax.fitting.models.summary import Section, as_html, escaped, loss_name, number, verdict
from linreg_jax.report import figures
from linreg_jax.report.checks import checks

_MAX_TABLE_ROWS = 200
_MAX_NOTES = 100
_MAX_TEXT = 600
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(model: Model, sample: Sample) -> str:
    """Write the page. Its size is bounded, however many rows or terms the model has.

    `sample` comes from `model.sample(data)`. Only the first target is checked and drawn.
    """
    title = f"A linear model of {model.targets[0][:80]}"
    title += f" and {len(model.targets) - 1:,} more" if len(model.targets) > 1 else ""
    tables = (_shortened(section, verdict(model)) for section in model.summary().sections)
    style = resources.files(__package__).joinpath("style.css").read_text()
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{html.escape(printable(title))}</title>
<style>{style}</style>
<main>
<h1>{escaped(title)}</h1>
{_headline(model)}
<h2>Can it be trusted?</h2>
{_checks(model, sample)}
{_gallery(figures.of_residuals(model, sample))}
<h2>Coefficients</h2>
<div class="table">{"".join(map(as_html, tables))}</div>
{_gallery(figures.of_fit(model, sample), "gallery wide")}
{_notes(model)}
<h2>How it was fitted</h2>
<p class="verdict">{escaped(verdict(model))}</p>
{_gallery(figures.of_descent(model))}
</main>
</html>
"""


def _headline(model: Model) -> str:
    facts = {
        "R²": number(model.r2_by_target[0], 4),
        "residual deviation": number(model.residual_sd_by_target[0], 4),
        "rows": f"{model.rows:,}",
        "terms": f"{len(model._theta) - (not model.has_intercept):,}",
    }
    if model.loss is not None:
        del facts["R²"], facts["residual deviation"]
        facts = {"fitted by": escaped(loss_name(model)[:_MAX_TEXT]), **facts}
    return f"<dl>{''.join(f'<div><dt>{k}</dt><dd>{v}</dd></div>' for k, v in facts.items())}</dl>"


def _checks(model: Model, sample: Sample) -> str:
    found = checks(model, sample)
    doubts = sum(check.is_doubt for check in found)
    lead = "No check found a reason for doubt."
    if doubts:
        lead = f"Take care: {counted(doubts, 'check')} found a reason for doubt."
    if len(model.targets) > 1:
        lead += f" The checks and the figures are of {quoted(model.targets[0])} alone."
    items = "".join(
        f'<li class="{"doubt" if is_doubt else "fine"}"><b>{escaped(finding)}</b> '
        f"{_with_options(detail)}</li>"
        for finding, detail, is_doubt in found
    )
    return f'<p class="lead">{escaped(lead)}</p><ul class="checks">{items}</ul>'


def _with_options(text: str) -> str:
    return re.sub(r"--[a-z]+( \d+| auto)?", r"<code>\g<0></code>", escaped(text))


def _shortened(section: Section, said: str) -> Section:
    rows = [[row[0][:120], *row[1:]] for row in section.rows[: _MAX_TABLE_ROWS + 1]]
    footer = [line for line in section.footer if line != said]
    if more := len(section.rows) - len(rows):
        footer.insert(0, f"{more:,} more terms are not shown. --json and --save give them all.")
    return Section(section.title[:_MAX_TEXT], rows, footer)


def _notes(model: Model) -> str:
    notes = [note[:_MAX_TEXT] for note in model.notes[-_MAX_NOTES:]]
    if more := len(model.notes) - len(notes):
        notes.append(f"{more:,} more notes are not shown.")
    items = "".join(f"<li>{escaped(note)}</li>" for note in notes)
    return f"<h2>Notes</h2><ul>{items}</ul>" if notes else ""


def _gallery(pictures: Iterable[figures.Picture], style: str = "gallery") -> str:
    shown = "".join(
        f'<figure><h3>{title}</h3><img alt="{title}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">'
        f"<figcaption>{escaped(caption)}</figcaption></figure>"
        for title, caption, svg in pictures
    )
    return f'<div class="{style}">{shown}</div>' if shown else ""
