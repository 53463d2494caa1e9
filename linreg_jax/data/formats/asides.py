"""Find the rows within and below a table that are not data: notes, and its heading again."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg_jax.data.cells import texts
from linreg_jax.data.cells.numbers import looks_numeric
from linreg_jax.data.formats.shape import NOTE_LABEL, NOTE_START, Row, Shape, bare

_MAX_WITNESSES = 8


class Asides:
    def __init__(self, shape: Shape, heading: Sequence[Row], header: Row = ()) -> None:
        """Take the rows above the data, which may be repeated on each page."""
        self._shape = shape
        self._heading = {_filled(row) for row in heading if not shape.is_data(row)}
        self._heading.add(_filled(header))
        self._name = next(((j, name) for j, name in enumerate(header) if name), None)
        self._first_number = min(shape.numeric, default=0)
        self._is_named_by_numbers = any(map(looks_numeric, header))

    def is_data(self, cells: Row) -> bool:
        return self._shape.is_data(bare(cells))

    def holds(self, cells: Row, is_set_apart: bool = False) -> bool:
        """Judge one row, which may be set apart below the table by an empty line."""
        if len(cells) == self._shape.width and self._is_plainly_data(cells):
            return False
        row = bare(cells)
        return any(row) and (
            _filled(row) in self._heading or self._shape.is_note(row, is_set_apart)
        )

    def _is_plainly_data(self, cells: Row) -> bool:
        is_named = self._name is not None and cells[self._name[0]] == self._name[1]
        return not is_named and looks_numeric(cells[self._first_number]) and cells[0][:1] != "#"

    def among(self, columns: Sequence[pa.Array]) -> dict[int, Row]:
        """Find them in columns of text. Most rows are cleared by two bytes of one number."""
        is_suspect = np.zeros(len(columns[0]), bool)
        is_suspect[self._without_numbers(columns)] = True
        if not self._shape.has_hashes:
            is_suspect |= texts.starting_with(columns[0], b"#")
        if self._name is not None and (not self._shape.numeric or self._is_named_by_numbers):
            is_suspect |= texts.as_mask(pc.equal(columns[self._name[0]], self._name[1]))
        suspects = np.flatnonzero(is_suspect)
        if not len(suspects):
            return {}
        cells = (texts.as_list(column.take(suspects).fill_null("")) for column in columns)
        rows = zip(suspects.tolist(), zip(*cells, strict=True), strict=True)
        return {index: row for index, row in rows if self.holds(row)}

    def _without_numbers(self, columns: Sequence[pa.Array]) -> np.ndarray:
        shape, rows = self._shape, np.arange(len(columns[0]))
        witnesses, labelled = shape.numeric[:_MAX_WITNESSES], rows[:0]
        for j in witnesses:
            column = columns[j] if len(rows) == len(columns[j]) else columns[j].take(rows)
            doubtful = np.flatnonzero(~texts.framed_as_numbers(column))
            rows, column = rows[doubtful], column.take(doubtful)
            if j == witnesses[0]:  # as in "Source: a survey, 2024"
                labelled = rows[texts.matching(column, NOTE_LABEL)]
            number = r"^\W*\d" if j in shape.with_units else r"^[^a-zA-Z]*\d[^a-zA-Z]*$"
            if not len(rows := rows[~texts.matching(column, number)]):
                return labelled
        is_worded = texts.matching(columns[shape.used[0]].take(rows), rf"{NOTE_START}|\S \S+ \S")
        for j in witnesses:
            cells = columns[j].take(rows).fill_null("")
            is_worded |= ~texts.among(cells, pa.array(shape.missing))
        return np.r_[rows[is_worded], labelled]


def _filled(row: Row) -> tuple[str, ...]:
    return tuple(cell.casefold() for cell in row if cell)
