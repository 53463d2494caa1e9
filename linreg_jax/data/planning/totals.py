"""Catch a row of totals at the foot of a file, which would otherwise be fitted as data."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from linreg_jax.data.cells.column import Cells
from linreg_jax.data.fragment import Batch
from linreg_jax.data.messages import quoted

TOTAL_LABEL = r"((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|totaal|totale)[ :.]*"

_AVERAGE_LABEL = r"(average|mean|avg)[ :.]*"
_LAST_ROWS = 5
_MIN_ROWS = 5
"""Above fewer rows, such as 1 and 2, a row is too often their sum by chance."""


class Totals:
    """Follows one file's batches, and then checks its last rows."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._rows = 0
        self._last: list[tuple[Batch, int, Mapping[str, Cells]]] = []

    def add(self, batch: Batch, cells: Mapping[str, Cells]) -> None:
        if not batch.fragment.written:
            return
        filled = np.flatnonzero(~batch.blank())
        self._rows += len(filled)
        self._last += [(batch, index, cells) for index in filled[-_LAST_ROWS:].tolist()]
        del self._last[:-_LAST_ROWS]
        with np.errstate(all="ignore"):
            for name, column in cells.items():
                self._sums[name] += (
                    column.numbers.sum() if column.bounds else np.nansum(column.numbers)
                )

    def check(self) -> None:
        above, rows = dict(self._sums), self._rows
        for batch, index, cells in reversed(self._last):
            row = {name: float(column.numbers[index]) for name, column in cells.items()}
            row = {name: value for name, value in row.items() if math.isfinite(value) and value}
            above |= {name: above[name] - value for name, value in row.items()}
            rows -= 1
            sums = sum(math.isclose(row[name], above[name], rel_tol=5e-3) for name in row)
            means = sum(math.isclose(row[name] * rows, above[name], rel_tol=5e-3) for name in row)
            labels = TOTAL_LABEL + (f"|{_AVERAGE_LABEL}" if 2 * means > len(row) else "")
            if label := _label(batch, index, labels):
                cause = f"it is labelled {quoted(label)}"
            elif rows >= _MIN_ROWS and sums >= 2 and 2 * sums > len(row):
                cause = "its numbers are the sums of the rows above"
            else:
                continue
            raise ValueError(
                f"{batch.place(index)}: this looks like a row of totals, because {cause}. "
                "Remove it or, if it is data, move it up."
            )


def _label(batch: Batch, index: int, pattern: str) -> str | None:
    """Find a cell of the row that matches, and that is not also a level of other rows."""
    for column in batch.columns.values():
        text = column[index].as_py()
        matches = isinstance(text, str) and re.fullmatch(pattern, text.strip(), re.IGNORECASE)
        if matches and column.to_pylist().count(text) == 1:
            return text.strip()
    return None
