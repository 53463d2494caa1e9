"""The work of `predict` and `evaluate`, which use a saved model."""

import contextlib
import sys
from typing import Any

import linreg_jax as lj
from linreg_jax.cli import console, tables
from linreg_jax.data.messages import counted
from linreg_jax.data.notes import printable
from linreg_jax.data.output import replacing
from linreg_jax.data.pipeline import overlapped
from linreg_jax.fitting.summary import Section, TextTable, number


def predict(
    saved: str,
    files: list[str],
    reading: lj.Reading,
    interval: Any,
    level: float,
    keep: list[str],
    output: str | None,
) -> None:
    model = lj.load(saved)
    predictor = model.predictor(interval, level)
    kinds = ["prediction", "lower", "upper"] if interval else ["prediction"]
    suffixes = [""] if len(model.targets) == 1 else [f" {printable(t)}" for t in model.targets]
    heading = tables.heading([*keep, *(kind + suffix for kind in kinds for suffix in suffixes)])

    def as_csv(batch: tuple[Any, list[Any]]) -> bytes:
        results, kept = batch
        return tables.lines([*kept, *(column for kind in results for column in kind.T)])

    destination = replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer)
    with console.working() if output else contextlib.nullcontext(), destination as file:
        blocks = overlapped(as_csv, predictor.batches_beside(files, reading, keep), workers=1)
        file.write(heading + next(blocks, b""))
        file.writelines(blocks)
        file.flush()
    console.note(
        [*predictor.notes.decisions, *predictor.notes.cautions, *predictor.about_targets()]
    )


def evaluate(saved: str, files: list[str], reading: lj.Reading, as_json: bool) -> None:
    model = lj.load(saved)
    with console.working() as cautions:
        scores = model.evaluate(files, reading=reading)
    console.note(cautions)
    if as_json:
        return console.show_json({"targets": model.targets, **scores})
    figures = zip(*(scores[name].reshape(-1) for name in ("rmse", "mae", "r2")), strict=True)
    rows = [
        [t, *(number(v, 6) for v in own)] for t, own in zip(model.targets, figures, strict=True)
    ]
    title = f"Scored on {counted(scores['rows'], 'row')}"
    console.show(TextTable.of([Section(title, [["target", "RMSE", "MAE", "R²"], *rows], [])]))
