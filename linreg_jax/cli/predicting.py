"""The work of `predict`."""

import contextlib
import csv
import io
import sys
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

import linreg_jax as lj
from linreg_jax.cli import console
from linreg_jax.data.notes import printable
from linreg_jax.data.output import replacing
from linreg_jax.data.pipeline import overlapped


def predict(
    saved: str,
    files: list[str],
    reading: lj.Reading,
    interval: Any,
    level: float,
    output: str | None,
) -> None:
    model = lj.load(saved)
    predictor = model.predictor(interval, level)
    kinds = ["prediction", "lower", "upper"] if interval else ["prediction"]
    # A name that starts with our own word cannot be taken for a formula by a spreadsheet.
    suffixes = [""] if len(model.targets) == 1 else [f" {printable(t)}" for t in model.targets]
    heading = io.StringIO()
    writer = csv.writer(
        heading, lineterminator="\n", quoting=csv.QUOTE_ALL if suffixes[0] else csv.QUOTE_MINIMAL
    )
    writer.writerow(kind + suffix for kind in kinds for suffix in suffixes)

    destination = replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer)
    with console.working() if output else contextlib.nullcontext(), destination as file:
        blocks = overlapped(_as_csv, predictor.batches(files, reading), workers=1)
        file.write(heading.getvalue().encode() + next(blocks, b""))
        file.writelines(blocks)
        file.flush()
    console.note([*predictor.notes.decisions, *predictor.notes.cautions])


def _as_csv(results: np.ndarray) -> bytes:
    columns = [pa.array(column, mask=np.isnan(column)) for kind in results for column in kind.T]
    sink = io.BytesIO()
    table = pa.table(columns, names=list(map(str, range(len(columns)))))
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
    if len(columns) == 1 and columns[0].null_count:  # readers skip a line with nothing on it
        return b"".join((line or b'""') + b"\n" for line in sink.getvalue().splitlines())
    return sink.getvalue()
