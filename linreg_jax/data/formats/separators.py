"""Where the cells and the rows of a text file end."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from linreg_jax.data.cells.numbers import looks_numeric
from linreg_jax.data.formats.layout import Line
from linreg_jax.data.formats.shape import has_number, typical, usual_width

BLANK = " \t\r\n\x1a"

_SEPARATORS = "\t;|, "
_QUOTED = rb'"(?>(?:[^"]+|"")*)"'
_TAIL_BYTES = 1 << 14


def find_separator(sample: Sequence[str], wanted: Collection[str]) -> str:
    """Choose the separator that gives rows of one width, with the most numbers in them."""
    if len(wanted) == 1 and sample:
        naming = [line.strip(BLANK + '"') for line in sample if next(iter(wanted)) in line]
        if naming == list(wanted) == [sample[0].strip(BLANK + '"')]:
            return "\t"  # under a lone name, a comma can only be part of a value
    scores = {separator: _score(sample, separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > 0 else ","


def _score(sample: Sequence[str], separator: str) -> float:
    try:
        rows = [line.cells for line in split(sample, separator) if "".join(line.cells).strip()]
    except csv.Error:
        return 0
    if not rows or (width := usual_width(later := typical(rows))) == 1:
        return 0
    even = [row for row in later if len(row) == width]
    cells = [cell.strip() for row in even[:20] for cell in row[:100] if cell.strip()]
    numeric = sum(has_number(c) and c[-1] != "," for c in cells) / max(len(cells), 1)
    # Cut at its decimal commas, a row of mostly text can seem to hold more numbers than it does.
    keeps_decimals = separator in "\t;|" and any("," in c and has_number(c) for c in cells)
    score = len(even) / len(later) * (0.5 + numeric + keeps_decimals)
    if separator == " ":  # spaces are in most text, so they must do clearly better
        return score - 0.1 if numeric else 0
    return score


def end_of_rows(block: bytearray, separator: str) -> int:
    """Find the last line's end that is not within a cell's quotes, in bytes that start a row.

    Only a quote at the start of a cell opens it, so that the one in `5" pipe` does not.
    """
    last_quote, last_line = block.rfind(b'"'), block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
    if last_quote < 0:
        return last_line
    mark = re.escape(separator.encode())
    cell = rb'(?>(?: *%s|(?! *"))[^%s\r\n]*)' % (_QUOTED, mark)
    rows = re.compile(rb"(?>(?:%s%s)*%s[\r\n])*" % (cell, mark, cell))
    # A lone quote within a cell or at its end leaves none open, whatever came before.
    closing = re.compile(rb'[^%s\r\n "]"[^%s\r\n"]*[%s\r\n]' % (mark, mark, mark))
    closed = closing.search(block, max(min(last_quote, last_line) - _TAIL_BYTES, 0))
    stop = block.find(b"\n", last_quote) + 1 or len(block)
    for start in closed.end() if closed else 0, 0:
        if (found := rows.match(block, start, stop)) and found.end() > start:
            return last_line if found.end() > last_quote else found.end()
    return 0


def without_spaces_at_quotes(block: bytearray, separator: str) -> bytearray:
    """Arrow takes the quote in `1, "a, b"` as it stands, and would cut that cell at its comma."""
    padded = rb"(?<![^%s\r\n]) *(%s) *" % (re.escape(separator.encode()), _QUOTED)
    return bytearray(re.sub(padded, rb"\1", block))


def split(text: Iterable[str], separator: str) -> Iterator[Line]:
    if separator == " ":
        text = (line.replace("\t", " ").strip(BLANK) for line in text)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    first = 1
    for cells in reader:
        yield Line(first, reader.line_num, cells)
        first = reader.line_num + 1


def holds_rows(cell: str, separator: str, width: int) -> bool:
    """Tell a cell that has swallowed rows of the table from one with a few lines of its own."""
    lines = [line.split(separator) for line in cell.splitlines()]
    # The cell may end in the column where it began, or run on to the end of the file.
    completed = (len(lines[0]) + len(lines[-1]) - 1 == width) or len(lines[1]) == width
    return completed and any(looks_numeric(value) for line in lines[:3] for value in line)
