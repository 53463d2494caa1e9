"""The work of `predict`. Only intervals need the whole model, and with it JAX."""

import contextlib
import sys
from typing import Any

import linreg_jax as lj
from linreg_jax.cli import console, tables
from linreg_jax.data.notes import printable
from linreg_jax.data.output import replacing
from linreg_jax.data.pipeline import overlapped
from linreg_jax.fitting.models import model_file
from linreg_jax.fitting.models.table_prediction import TablePredictor


def predict(
    saved: str,
    files: list[str],
    reading: lj.Reading,
    interval: Any,
    level: float,
    keep: list[str],
    output: str | None,
) -> None:
    if interval:
        predictor: TablePredictor = lj.load(saved).predictor(interval, level)
    else:
        predictor = TablePredictor(*model_file.read(saved, model_file.formula))
    targets = predictor.design.targets
    kinds = ["prediction", "lower", "upper"] if interval else ["prediction"]
    suffixes = [""] if len(targets) == 1 else [f" {printable(t)}" for t in targets]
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
