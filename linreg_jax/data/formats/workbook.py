"""One sheet of a workbook, as the text that its cells hold."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import python_calamine

from linreg_jax.data.cells.numbers import cell_text
from linreg_jax.data.formats.layout import Line, find_layout
from linreg_jax.data.formats.written import WrittenTable
from linreg_jax.data.fragment import batch_rows
from linreg_jax.data.messages import listed, option, quoted
from linreg_jax.data.options import Reading

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 50_000_000

_SAMPLE_ROWS = 200


class Workbook(WrittenTable):
    def __init__(self, label: str, path: Path, reading: Reading, wanted: Collection[str]) -> None:
        try:
            with path.open("rb") as file:
                if file.read(2) == b"PK":  # an xls sheet is small by its format
                    _check_size(label, path)
                file.seek(0)
                book = python_calamine.load_workbook(file)
                rows, remarks = _read_sheet(label, book, reading.sheet, wanted)
        except (python_calamine.CalamineError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(
                f"{label} is damaged, or is not an xlsx or xls workbook, or has a password: {error}"
            ) from None
        lines = [Line(i + 1, i + 1, _texts(row)) for i, row in enumerate(rows[:_SAMPLE_ROWS])]
        super().__init__(label, layout := find_layout(label, lines, reading, wanted), remarks)
        self._places = []
        for place, row in enumerate(rows[layout.skip :], layout.skip):
            may_be_aside = float not in map(type, row) or row == rows[(layout.header_line or 1) - 1]
            if may_be_aside and layout.asides.holds(_texts(row)):
                self._skip([_texts(row)])
            else:
                self._places.append(place)
        self._rows = [rows[place] for place in self._places]
        columns = zip(self.names, zip(*self._rows, strict=True), strict=False)
        self.durations = {name for name, cells in columns if datetime.timedelta in map(type, cells)}

    def place(self, record: int) -> str:
        return super().place(self._places[record])

    def batches(self, wanted: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
        size = batch_rows(len(self.names))
        for start in range(0, len(self._rows), size):
            columns = zip(*self._rows[start : start + size], strict=True)
            yield {name: _array(cells) for name, cells in zip(self.names, columns, strict=True)}


def _array(cells: Sequence[Any]) -> pa.Array:
    if all(type(cell) in (int, float) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array([cell_text(cell) or None for cell in cells], pa.string())


def _texts(row: Sequence[Any]) -> list[str]:
    return [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]


def _read_sheet(
    label: str, book: python_calamine.CalamineWorkbook, name: str | None, wanted: Collection[str]
) -> tuple[list[list[Any]], list[str]]:
    """Read the named sheet, or else the first that has a wanted name, or else the longest."""
    names = book.sheet_names
    if name is not None and name not in names:
        raise ValueError(f"{label} has no sheet {quoted(name)}. Its sheets are {listed(names)}.")
    visible = [
        s.name
        for s in book.sheets_metadata
        if s.visible == python_calamine.SheetVisibleEnum.Visible
    ]
    best: list[list[Any]] = []
    chosen, keys = "", {key.casefold() for key in wanted}
    for sheet in [name] if name else visible:
        rows = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(
            skip_empty_area=False
        )
        found = any(
            str(cell).strip().casefold() in keys for row in rows[:_SAMPLE_ROWS] for cell in row
        )
        if found or len(rows) > len(best):
            chosen, best = sheet, rows
        if found:
            break
    note = f"{label}: read the sheet {quoted(chosen)} of {listed(names)}."
    note += f" For another, pass {option('sheet')}."
    return best, [note] if name is None and len(names) > 1 else []


def _check_size(label: str, path: Path) -> None:
    """Refuse before unpacking. A sheet is held as a rectangle that reaches its farthest cell."""
    with zipfile.ZipFile(path) as archive:
        if not any(name.endswith(".xml") for name in archive.namelist()):
            raise ValueError(f"{label} is a zip archive. Unpack it first.")
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
            raise ValueError(
                f"{label} unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}. "
                "Save it as CSV."
            )
        for member in archive.namelist():
            if "worksheets/" not in member:
                continue
            rows = columns = 0
            with archive.open(member) as sheet:
                while text := sheet.read(1 << 24):
                    letters = set(re.findall(rb'c r="([A-Z]{1,3})', text))
                    columns = max([columns, *map(_column_number, letters)])
                    rows = max([rows, *map(int, re.findall(rb'row r="(\d{1,9})', text))])
            if rows * columns > MAX_CELLS:
                raise ValueError(
                    f"{label} has a sheet that reaches row {rows:,} and column {columns:,}, and "
                    f"the limit is {MAX_CELLS:,} cells. Clear stray cells, or save it as CSV."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
