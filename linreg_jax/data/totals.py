"""Catch a row of totals at the foot of a file, which would otherwise be fitted as data."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from linreg_jax.data.cells import Cells
from linreg_jax.data.messages import quoted
from linreg_jax.data.part import Batch

_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|summe|gesamt|totaal|totale)\W*", re.IGNORECASE)
_AVERAGE = re.compile(r"(average|mean|avg)\W*", re.IGNORECASE)
_MIN_ROWS = 6
"""In fewer rows, such as 1, 2, 3, the last is too often the sum by chance."""


class Totals:
    """Follows one file's batches, and then checks its last row."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._rows = 0
        self._last: tuple[Batch, int, Mapping[str, Cells]] | None = None

    def add(self, batch: Batch, cells: Mapping[str, Cells]) -> None:
        if batch.part.written and len(filled := np.flatnonzero(~batch.blank())):
            self._rows += len(filled)
            self._last = batch, int(filled[-1]), cells
            for name, column in cells.items():
                with np.errstate(all="ignore"):
                    total = column.numbers.sum() if column.bounds else np.nansum(column.numbers)
                    self._sums[name] += total

    def check(self) -> None:
        if self._last is None:
            return
        batch, index, cells = self._last
        last = {name: float(column.numbers[index]) for name, column in cells.items()}
        pairs = [
            (value, self._sums[name] - value)
            for name, value in last.items()
            if np.isfinite(value) and value
        ]
        sums = sum(abs(value - rest) <= 1e-4 * abs(value) for value, rest in pairs)
        means = sum(abs(v * (self._rows - 1) - rest) <= 5e-3 * abs(rest) for v, rest in pairs)
        cause = None
        if self._rows >= _MIN_ROWS and sums >= 2 and 2 * sums > len(pairs):
            cause = "its numbers are the sums of the rows above"
        for column in batch.columns.values():
            label = str(column[index].as_py()).strip() if pa.types.is_string(column.type) else ""
            says_so = _TOTAL.fullmatch(label) or (
                _AVERAGE.fullmatch(label) and 2 * means > len(pairs)
            )
            if says_so and column.to_pylist().count(column[index].as_py()) == 1:
                cause = f"it is labelled {quoted(label)}"
        if cause:
            raise ValueError(
                f"{batch.place(index)}: this looks like a row of totals, because {cause}. "
                "Remove it or, if it is data, move it up."
            )
