"""Write columns as CSV, in which a spreadsheet takes no text for a formula."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from linreg_jax.data.output import replacing

_FORMULA = r"^\s*[-+=@]"
_NUMBER = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?\s*$"
_NEEDS_QUOTES = r'[",;\t\r\n]'  # some spreadsheets split at ; or a tab


def heading(names: Sequence[str]) -> bytes:
    return lines([[name] for name in names])


def lines(columns: Sequence[Any]) -> bytes:
    """NaN and null give an empty cell."""
    cells = list(map(_cells, columns))
    texts = (column for column in cells if pa.types.is_string(column.type))
    has_marks = any(pc.any(pc.match_substring_regex(t, _NEEDS_QUOTES)).as_py() for t in texts)
    options = pyarrow.csv.WriteOptions(
        include_header=False, quoting_style="needed" if has_marks else "none"
    )
    sink = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(cells, list(map(str, range(len(cells))))), sink, options)
    if len(cells) == 1 and cells[0].null_count:  # readers skip a line with nothing on it
        return b"".join((line or b'""') + b"\n" for line in sink.getvalue().splitlines())
    return sink.getvalue()


def write(table: dict[str, Any], path: str) -> None:
    with replacing(path) as file:
        file.write(heading(list(table)) + lines(list(table.values())))


def _cells(column: Any) -> pa.Array:
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return pa.array(column, mask=np.isnan(column))
    text = (column if isinstance(column, pa.Array) else pa.array(column)).cast(pa.string())
    is_formula = pc.and_not(*(pc.match_substring_regex(text, p) for p in (_FORMULA, _NUMBER)))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
