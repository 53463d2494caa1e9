"""Parse a block of whole rows into columns of text, and set aside the rows that are not data."""

import contextlib
import csv
import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from linreg_jax.data.cells.texts import as_list
from linreg_jax.data.formats.asides import Asides
from linreg_jax.data.formats.separators import BLANK, split, without_spaces_at_quotes
from linreg_jax.data.formats.shape import Row
from linreg_jax.data.fragment import whole

_FOOT_BYTES = 1 << 14
_PIECE_BYTES = 1 << 19
"""Arrow parses so much at a time, which is still in cache when it is split into columns."""
_PIECE_BYTES_PER_COLUMN = 1 << 12


class Block(NamedTuple):
    columns: list[pa.Array]
    asides: list[Row]
    multiline: bool = False
    """Whether a cell may run over several lines."""


class BlockParser:
    def __init__(self, names: list[str], separator: str, asides: Asides) -> None:
        self._names, self._separator, self._asides = names, separator, asides
        self._piece = max(_PIECE_BYTES, _PIECE_BYTES_PER_COLUMN * len(names))

    def parse(self, block: bytearray) -> Block:
        if self._separator == " ":
            parsed = self._spaced(block)
        else:
            try:
                parsed = self._separated(block, self._piece)
            except pa.ArrowInvalid:  # a row may also be longer than a piece
                mended = without_spaces_at_quotes(block, self._separator)
                parsed = self._separated(mended, len(mended) + 1)
        if not (asides := self._asides.among(parsed.columns)):
            return parsed
        others = np.delete(np.arange(len(parsed.columns[0])), list(asides))
        columns = [column.take(others) for column in parsed.columns]
        return Block(columns, [*parsed.asides, *asides.values()], parsed.multiline)

    def _separated(self, block: bytearray, piece: int) -> Block:
        has_quotes, asides = b'"' in block, list[Row]()

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(BLANK):
                asides.append(cells := self._cells(row.text))
                if not self.is_aside(cells, block):
                    return "error"
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=piece, column_names=self._names),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                quote_char='"' if has_quotes else False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=len(self._names) > 1,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=not block.isascii(),
                column_types=dict.fromkeys(self._names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        multiline = has_quotes and block.count(b"\n", 0, -1) + 1 != len(table)
        return Block(list(map(whole, table.columns)), asides, multiline)

    def _spaced(self, block: bytearray) -> Block:
        lines = pc.utf8_trim(pa.array(bytes(block).splitlines(), pa.string()), BLANK)
        lines, width = lines.filter(pc.not_equal(lines, "")), len(self._names)
        if b'"' in block:
            rows = pa.array(list(map(self._cells, as_list(lines))))
        else:
            rows = pc.ascii_split_whitespace(lines)
        is_ragged = pc.not_equal(pc.list_value_length(rows), width)
        if asides := rows.filter(is_ragged).to_pylist():
            if not all(self.is_aside(cells, block) for cells in asides):
                raise pa.ArrowInvalid("a row is ragged")
            rows = rows.filter(pc.invert(is_ragged))
        cells = rows.flatten()
        return Block([cells.take(np.arange(j, len(cells), width)) for j in range(width)], asides)

    def _cells(self, text: str) -> list[str]:
        with contextlib.suppress(csv.Error):
            return next(split(text.splitlines(keepends=True) or [""], self._separator)).cells
        return []

    def is_aside(self, cells: list[str], block: bytearray | None = None) -> bool:
        """Judge a row of another width. One whose quote has swallowed data is no note."""
        asides = self._asides
        if any(asides.is_data(self._cells(line)) for line in "".join(cells).splitlines()[1:]):
            return False
        if asides.holds(cells):
            return True
        return block is not None and cells in self._foot(block) and asides.holds(cells, True)

    def _foot(self, block: bytearray) -> list[list[str]]:
        """Give the rows that an empty line sets apart from the last row of data."""
        lines = block[-_FOOT_BYTES:].decode(errors="replace").splitlines()
        rows = map(self._cells, reversed(lines))
        below = list(itertools.takewhile(lambda row: not self._asides.is_data(row), rows))
        return list(itertools.dropwhile(any, reversed(below)))
