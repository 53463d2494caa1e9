"""Find the table among a file's first rows: its titles, its header and its width."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from linreg_jax.data.cells.numbers import MISSING, looks_numeric, mostly_numeric
from linreg_jax.data.expressions import clean_name
from linreg_jax.data.fragment import check_width
from linreg_jax.data.messages import counted, option, quoted
from linreg_jax.data.options import Reading

_SAMPLE_CELLS = 20_000


class Line(NamedTuple):
    """A row of cells, and the lines of the file on which it starts and ends."""

    first: int
    last: int
    cells: list[str]


class Layout(NamedTuple):
    header: list[str]
    """Each column's name, or "" where it has none."""
    has_header: bool
    skip: int
    """How many lines come before the data."""
    notes: list[str]


def usual_width(lines: Sequence[Line]) -> int:
    widths = Counter(len(line.cells) for line in lines)
    return max(widths, key=lambda width: (widths[width], width))


def find_layout(
    label: str, lines: Sequence[Line], reading: Reading, wanted: Collection[str]
) -> Layout:
    """Lay out the table. A first row that holds a `wanted` name is a header, whatever its look."""
    lines = [line for line in lines if "".join(line.cells).strip()]
    if not lines:
        raise ValueError(f"{label} is empty.")
    width = usual_width(lines[len(lines) // 2 :])
    check_width(label, width)
    lines = lines[: max(30, _SAMPLE_CELLS // width)]
    lines = [line._replace(cells=[_bare(cell) for cell in line.cells]) for line in lines]
    shape = _Shape(lines, width, reading)

    start = 0
    while start + 1 < len(lines) and shape.is_title(lines[start], lines[start + 1]):
        start += 1
    start = _named_header(lines, start, shape, wanted)
    notes = []
    if start:
        title = quoted(" ".join(filter(None, lines[0].cells)))
        notes.append(f"{label}: skipped {counted(start, 'row')} above the table: {title}.")

    first = lines[start]
    cells = shape.uncommented(first.cells)
    has_header = reading.header
    if has_header is None:
        has_header = shape.is_header(cells) or any(cell in wanted for cell in cells if cell)
        if not has_header and shape.counts_columns(cells):
            raise ValueError(
                f"{label}, row {first.first}: 0, 1, 2, … may be the columns' names, or data. "
                f"Pass {option('header', True)} or {option('header', False)}."
            )
    if not has_header:
        notes.append(f"{label} has no header, so its columns are x1 to x{width}.")
        return Layout([""] * width, False, first.first - 1, notes)
    header = shape.fitted(cells)
    if len(header) != width:
        line = next(line for line in lines[start:] if len(line.cells) == width)
        raise ValueError(ragged(label, line, len(header)))
    return Layout(header, True, first.last, notes)


def _named_header(
    lines: Sequence[Line], guess: int, shape: "_Shape", wanted: Collection[str]
) -> int:
    """Pass over titles as wide as the table, to the row above the data that has a wanted name."""
    keys = {name.casefold() for name in wanted}
    for i in range(guess, len(lines)):
        cells = lines[i].cells
        if shape.is_data(cells) and not any(map(str.isalpha, cells[0][:1])):
            break
        if shape.is_header(cells) and any(cell.casefold() in keys for cell in cells):
            return i
    return guess


def ragged(label: str, line: Line, width: int) -> str:
    return (
        f"{label}, row {line.first}: this row has {counted(len(line.cells), 'cell')} where the "
        f"table has {width}: {quoted(' | '.join(line.cells))}. It may be cut short, hold a "
        "separator outside quotes, or be a note. Correct it or remove it."
    )


def _bare(cell: str) -> str:
    cell = clean_name(cell.replace("\ufeff", ""))
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


class _Shape:
    """Which columns hold anything and which hold numbers, judged by the later rows."""

    def __init__(self, lines: Sequence[Line], width: int, reading: Reading) -> None:
        self.width, self.missing = width, {*MISSING, *reading.na}
        full = [line.cells for line in lines if len(line.cells) == width]
        self.columns = list(zip(*full[len(full) // 2 :], strict=True))
        self.used = [j for j, column in enumerate(self.columns) if any(column)]
        self.numeric = [j for j, column in enumerate(self.columns) if self._is_numeric(column)]

    def _is_numeric(self, column: Sequence[str]) -> bool:
        return mostly_numeric([cell for cell in column if cell not in self.missing])

    def _is_word(self, cell: str) -> bool:
        return cell not in self.missing and not looks_numeric(cell) and cell.lower() != "inf"

    def is_header(self, cells: Sequence[str]) -> bool:
        if not self.numeric or len(cells) != self.width:
            return any(map(self._is_word, cells)) and not any(map(looks_numeric, cells))
        return any(self._is_word(cells[j]) for j in self.numeric)

    def is_title(self, line: Line, below: Line) -> bool:
        cells, filled = line.cells, [j for j, cell in enumerate(line.cells) if cell]
        if not any(map(self._is_word, cells)):
            return False
        comment = cells[0].startswith("#") and cells[0] != "#"
        if comment and (below.cells[0].startswith("#") or self.is_header(below.cells)):
            return True
        if len(self.uncommented(cells)) != len(cells) or not filled or not self.used:
            return False
        if len(filled) == 1 and filled[0] <= self.used[0] and len(self.used) > 1:
            return len(cells) != self.width - 1 or self.is_header(below.cells) or comment
        apart = len(cells) != self.width or below.first > line.last + 1
        sparse = 2 * len(filled) <= len(self.used)
        numbers = any(j < len(cells) and looks_numeric(cells[j]) for j in self.numeric)
        names_below = not any(map(looks_numeric, below.cells)) and bool(self.numeric)
        return names_below and (apart or sparse) and (not numbers or not self.is_data(cells))

    def is_data(self, cells: Sequence[str]) -> bool:
        return len(cells) == self.width and not self.is_header(cells)

    def uncommented(self, cells: list[str]) -> list[str]:
        """Take off the "# " that `numpy.savetxt` puts before a header."""
        if cells[0] == "#" and len(cells) == self.width + 1:
            return cells[1:]
        if cells[0].startswith("# ") and not cells[0].startswith("# of "):
            return [cells[0][2:], *cells[1:]]
        return cells

    def counts_columns(self, cells: Sequence[str]) -> bool:
        """Spot the names that pandas gives by default, above data that is not whole numbers."""
        counting = len(cells) > 2 and list(cells) == [str(j) for j in range(len(cells))]
        return counting and not all(cell.isdigit() for column in self.columns for cell in column)

    def fitted(self, header: list[str]) -> list[str]:
        """Allow for separators at the ends of rows, and for R's unheaded row names."""
        if not any(header[self.width :]) and len(header) > self.used[-1]:
            return [*header, *[""] * self.width][: self.width]
        first = self.columns[0]
        counting = all(cell.isdigit() for cell in first) and len(first) > 1
        counting = counting and all(int(b) > int(a) for a, b in itertools.pairwise(first))
        labels = len(set(first)) == len(first) and (0 not in self.numeric or counting)
        return ["", *header] if len(header) == self.width - 1 and labels else header
