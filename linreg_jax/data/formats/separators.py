"""Where the cells and the rows of a text file end."""

import csv
from collections.abc import Collection, Iterable, Iterator, Sequence

from linreg_jax.data.cells.numbers import looks_numeric
from linreg_jax.data.formats.layout import Line, usual_width

BLANK = " \t\r\n\x1a"

_SEPARATORS = "\t;|, "
_MAX_CELL_LINES = 1000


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
        lines = [line for line in split(sample, separator) if "".join(line.cells).strip()]
    except csv.Error:
        return 0
    lines = lines[len(lines) // 2 :]
    if not lines or (width := usual_width(lines)) == 1:
        return 0
    even = [line.cells for line in lines if len(line.cells) == width]
    cells = [cell.strip() for row in even[:20] for cell in row[:100] if cell.strip()]
    numeric = sum(looks_numeric(c) and c[-1] != "," for c in cells) / max(len(cells), 1)
    # Cut at its decimal commas, a row of mostly text can seem to hold more numbers than it does.
    keeps_decimals = separator in "\t;|" and any("," in c and looks_numeric(c) for c in cells)
    score = len(even) / len(lines) * (0.5 + numeric + keeps_decimals)
    if separator == " ":  # spaces are in most text, so they must do clearly better
        return score - 0.1 if numeric else 0
    return score


def end_of_rows(block: bytes, open_quote: bool) -> int:
    """Find the last line's end that is not within quotes, or failing that the last of all."""
    newline = b"\n" if b"\n" in block else b"\r"
    end = last = block.rfind(newline) + 1
    quotes = open_quote + (block.count(b'"', 0, end) if b'"' in block else 0)
    for _ in range(_MAX_CELL_LINES):
        if quotes % 2 == 0 or end == 0:
            return end or last
        before = block.rfind(newline, 0, end - 1) + 1
        quotes, end = quotes - block.count(b'"', before, end), before
    return last


def split(text: Iterable[str], separator: str) -> Iterator[Line]:
    spaced = separator == " "
    if spaced:
        text = (line.replace("\t", " ").strip(BLANK) for line in text)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=spaced)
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
