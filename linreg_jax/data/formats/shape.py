"""What a written table's rows look like, and so which rows are not data.

Data has numbers where the table has them. Titles, comments, units, headers and notes have none.
"""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from linreg_jax.data.cells.numbers import MISSING, looks_numeric, mostly_numeric
from linreg_jax.data.cells.units import unit_of, usual_unit
from linreg_jax.data.expressions import clean_name
from linreg_jax.data.options import Reading

NOTE_LABEL = r"(?i)^\s*([a-z][\w .()]*:(\s|$)|(notes?|sources?|copyright)\b)"
NOTE_START = rf"{NOTE_LABEL}|^\s*([#%*†‡©(\[]|//|[-=_]{{3}})"

_SAMPLE_CELLS = 10_000
_MAX_NUMBER = 64
_SHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_LETTERS = re.compile(r"[^\W\d_]{3}")

Row = Sequence[str]


def bare(cells: Row) -> list[str]:
    tidy = (clean_name(cell.replace("\ufeff", "")) for cell in cells)
    return [c[1:-1].strip() if len(c) > 1 and c[0] == c[-1] == '"' else c for c in tidy]


def has_number(cell: str) -> bool:
    return len(cell) < _MAX_NUMBER and (looks_numeric(cell) or unit_of(cell) is not None)


def typical(rows: Sequence[Row]) -> Sequence[Row]:
    """Give the rows that are most likely data: the later half of those with a number."""
    after_comments = list(itertools.dropwhile(lambda row: row[0].startswith("#"), rows))
    rows = after_comments if len(after_comments) > 1 else rows
    numbered = [row for row in rows if any(has_number(cell.strip()) for cell in row[:100])]
    rows = numbered if len(numbered) >= min(max(2, len(rows) / 3), 5) else rows
    return rows[len(rows) // 2 :]


def usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width))


class Shape:
    """Which columns hold anything, and which hold numbers. It judges rows that are `bare`."""

    def __init__(self, rows: Sequence[Row], reading: Reading) -> None:
        self.width, self.missing = usual_width(rows), {*MISSING, *map(str, reading.na)}
        full = [row for row in rows if len(row) == self.width][
            : max(15, _SAMPLE_CELLS // self.width)
        ]
        self.columns = list(zip(*map(bare, full), strict=True))
        self.used = [j for j, column in enumerate(self.columns) if any(column)]
        present = [[cell for cell in column if cell not in self.missing] for column in self.columns]
        plain = {j for j in self.used if mostly_numeric(present[j])}
        self.with_units = {j for j in self.used if j not in plain and usual_unit(present[j])}
        self.numeric = sorted(plain | self.with_units)
        self.has_hashes = 0 not in plain and any(cell.startswith("#") for cell in self.columns[0])
        """Whether rows of data may start with #."""

    def is_word(self, cell: str) -> bool:
        return cell not in self.missing and not looks_numeric(cell) and cell.lower() != "inf"

    def _count(self, row: Row) -> tuple[int, int]:
        """Count the numbers and the words, where the table has numbers."""
        cells = [(j, row[j]) for j in self.numeric if j < len(row) and row[j] not in self.missing]
        words = sum(self.is_word(c) and not (j in self.with_units and unit_of(c)) for j, c in cells)
        return len(cells) - words, words

    def is_full(self, row: Row) -> bool:
        return 2 * sum(map(bool, row)) > len(self.used)

    def is_data(self, row: Row) -> bool:
        numbers, words = self._count(row)
        has_values = numbers >= max(words, 1) if self.numeric else self.is_full(row)
        return len(row) == self.width and has_values

    def has_names(self, row: Row) -> bool:
        if not self.numeric or len(row) != self.width:
            return any(map(self.is_word, row)) and not any(map(looks_numeric, row))
        return self._count(row)[1] > 0

    def has_units(self, row: Row) -> bool:
        """Spot a second row of the header: words for numbers, and nothing that the data holds."""
        numbers, words = self._count(row)
        values = (cell in column for cell, column in zip(row, self.columns, strict=False) if cell)
        is_lone_word = len(self.used) == 1 and not re.match(NOTE_START, "".join(row))
        return words > 0 and not (numbers or any(values) or is_lone_word)

    def is_note(self, row: Row, is_set_apart: bool = False) -> bool:
        """Spot a row that cannot be data, nor the start of a row that was cut short."""
        j, text = next(((j, cell) for j, cell in enumerate(row) if cell), (0, ""))
        if not self.is_word(text) or _SHEET_ERROR.fullmatch(text):
            return False
        if row[0].startswith("#") and not self.has_hashes:
            return 0 in self.numeric or not self.is_data(row)
        column = self.columns[min(j, self.width - 1)]
        if len(row) == self.width and j in self.numeric:
            return self._is_note_for_a_number(text, row)
        # With all its cells, it may be a row to predict that has only a name.
        is_alone = sum(map(bool, row)) == 1 and (len(self.used) > 2 or is_set_apart)
        if text in column or (len(row) == self.width and not is_alone):
            return False
        if re.match(NOTE_START, text) and not any(re.match(NOTE_START, cell) for cell in column):
            return True
        if _LETTERS.search(text) and not any(map(_LETTERS.search, column)):
            numbers, words = self._count(row)
            return numbers <= max(words, 1)
        longer = len(text.split()) - max(len(cell.split()) for cell in column)
        is_prose = longer > 1 or (longer > 0 and text.endswith("."))
        return (is_prose or is_set_apart) and not any(map(looks_numeric, row))

    def _is_note_for_a_number(self, text: str, row: Row) -> bool:
        """Tell a note from a slip, in a row with all its cells."""
        numbers, _ = self._count(row)
        if re.match(NOTE_LABEL, text):
            return numbers <= 1
        is_marked = re.match(NOTE_START, text) or len(text.split()) > 2
        return not numbers and bool(is_marked or (_LETTERS.search(text) and not self.is_full(row)))
