"""Catch a row of totals, which would otherwise be fitted as data."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from linreg_jax.data.cells.column import Cells
from linreg_jax.data.cells.texts import matching
from linreg_jax.data.fragment import Batch
from linreg_jax.data.messages import quoted

_TOTAL_LABEL = r"((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|totaal|totale)[ :.]*"
_AVERAGE_LABEL = r"(average|mean|avg)[ :.]*"
_ROUNDING = 5e-3
_LAST_ROWS = 5
_MIN_ROWS = 5
"""Above fewer rows, such as 1 and 2, a row is too often their sum by chance."""


def labelled_totals(cells: Cells) -> np.ndarray:
    """List the rows with a label such as "Total"."""
    spellings, places = cells.spellings
    is_label = matching(spellings, f"(?i)^(?:{_TOTAL_LABEL})$")
    return np.flatnonzero(is_label[places] & ~cells.missing) if is_label.any() else places[:0]


def first_sum(rows: np.ndarray, labels: Cells, columns: Mapping[str, Cells]) -> int | None:
    """Tell such rows from a level named total: they add up the rows between them."""
    if labels.text(rows[0]).lower().startswith(("sub", "grand")):
        return int(rows[0])
    ends, numeric = np.r_[-1, rows, len(labels.missing)], [c for c in columns.values() if c.units]
    found = []
    for column in numeric:
        running, own = np.r_[0, np.nancumsum(column.numbers)], column.numbers[rows]
        between = np.where(np.diff(ends) > 2, running[ends[1:]] - running[ends[:-1] + 1], np.nan)
        for sums in between[:-1], between[1:]:  # a total may be below its rows, or above them
            adds_up = np.isclose(own, sums, rtol=_ROUNDING, atol=0) & (own != 0)
            if 2 * adds_up.sum() > len(rows):
                found.append(int(rows[adds_up.argmax()]))
    # One or two rows may add up in some column by chance.
    return found[0] if found and (len(rows) > 2 or 2 * len(found) > len(numeric)) else None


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
            sums = sum(math.isclose(row[name], above[name], rel_tol=_ROUNDING) for name in row)
            means = sum(
                math.isclose(row[name] * rows, above[name], rel_tol=_ROUNDING) for name in row
            )
            adds_up = rows >= _MIN_ROWS and sums >= 2 and 2 * sums > len(row)
            # In a column that is used, the planner tells such a label from a level.
            suspects = [raw for name, raw in batch.columns.items() if adds_up or name not in cells]
            label = _label(suspects, index, _TOTAL_LABEL)
            if 2 * means > len(row):
                label = label or _label(batch.columns.values(), index, _AVERAGE_LABEL)
            if label:
                cause = f"it is labelled {quoted(label)}"
            elif adds_up:
                cause = "its numbers are the sums of the rows above"
            else:
                continue
            raise ValueError(
                f"{batch.place(index)}: this looks like a row of totals, because {cause}. "
                "Remove it or, if it is data, move it up."
            )


def _label(columns: Iterable[pa.Array], index: int, pattern: str) -> str | None:
    """Find a cell of the row that matches, and that is not also a level of other rows."""
    for column in columns:
        text = column[index].as_py()
        matches = isinstance(text, str) and re.fullmatch(pattern, text.strip(), re.IGNORECASE)
        if matches and column.to_pylist().count(text) == 1 and len(column.unique()) != 2:
            return text.strip()
    return None
