"""Find the table among a file's first rows: its header, and where its data starts."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from linreg_jax.data.formats.asides import Asides
from linreg_jax.data.formats.shape import Row, Shape, bare, typical, usual_width
from linreg_jax.data.fragment import check_width
from linreg_jax.data.messages import counted, option, quoted
from linreg_jax.data.options import Reading

_MAX_HEADER_ROWS = 4
_MAX_DOUBTFUL_ROWS = 30


class Line(NamedTuple):
    """A row of cells, and the lines of the file on which it starts and ends."""

    first: int
    last: int
    cells: list[str]


class Layout(NamedTuple):
    header: list[str]
    """Each column's name, or "" where it has none."""
    header_line: int | None
    skip: int
    """How many lines come before the data."""
    skipped: list[Row]
    """The rows among them, but for the header."""
    asides: Asides


def find_layout(
    label: str, lines: Sequence[Line], reading: Reading, wanted: Collection[str]
) -> Layout:
    """Lay out the table. A row that holds a `wanted` name is a header, whatever its look."""
    lines = [line for line in lines if "".join(line.cells).strip()]
    if not lines:
        raise ValueError(f"{label} is empty.")
    sample = typical([line.cells for line in lines])
    check_width(label, usual_width(sample))
    shape = Shape(sample, reading)
    top = _top(lines, shape)
    found = None if reading.header is False else _header_row(top, shape, reading, wanted)

    if found is None:
        start = sum(
            1 for _ in itertools.takewhile(lambda t: shape.is_note(t.cells, True), top[:-1])
        )
        if reading.header is None and _counts_columns(top[start].cells, shape):
            raise ValueError(
                f"{label}, row {top[start].first}: 0, 1, 2, … may be the columns' names, or data. "
                f"Pass {option('header', True)} or {option('header', False)}."
            )
        above: list[Row] = [line.cells for line in top[:start]]
        return Layout([""] * shape.width, None, top[start].first - 1, above, Asides(shape, above))

    header = _fitted(_uncommented(top[found].cells, shape), shape)
    if len(header) != shape.width:
        line = next(line for line in lines[found:] if len(line.cells) == shape.width)
        raise ValueError(ragged(label, line, len(header)))
    below = (bare(line.cells) for line in lines[found + 1 : found + _MAX_HEADER_ROWS])
    units = list(itertools.takewhile(shape.has_units, below))
    above = [*(line.cells for line in top[:found]), *units]
    asides = Asides(shape, [top[found].cells, *above], header)
    return Layout(header, top[found].last, lines[found + len(units)].last, above, asides)


def _top(lines: Sequence[Line], shape: Shape) -> list[Line]:
    """Give the rows down to the first that is plainly data. "Year, 2024" may still be a title."""
    top, doubtful = [], 0
    for line in lines:
        top.append(line := line._replace(cells=bare(line.cells)))
        doubtful += shape.is_data(line.cells)
        is_plain = shape.is_full(line.cells) and not line.cells[0][:1].isalpha()
        if shape.is_data(line.cells) and (is_plain or doubtful > _MAX_DOUBTFUL_ROWS):
            break
    return top


def _header_row(
    top: Sequence[Line], shape: Shape, reading: Reading, wanted: Collection[str]
) -> int | None:
    pieces = (piece.strip() for text in wanted for piece in re.split(r"[-+*/^(),<>=`]", text))
    keys = {name.casefold() for name in (*wanted, *filter(shape.is_word, pieces)) if name}
    numbered = any(re.fullmatch(r"x\d+", key) for key in keys)
    first_data = next((i for i, line in enumerate(top) if shape.is_data(line.cells)), len(top))

    def merits(i: int) -> tuple[bool, ...] | None:
        cells = _uncommented(top[i].cells, shape)
        fits, has_names = len(_fitted(cells, shape)) == shape.width, shape.has_names(cells)
        is_named = fits and any(cell.casefold() in keys for cell in cells)
        is_comment = top[i].cells[0].startswith(("#", "%"))
        is_full = shape.is_full(cells) or (fits and not _fitted(cells, shape)[shape.used[0]])
        if i > first_data:
            may_be = is_named and has_names
        elif is_comment and (numbered or not fits):
            may_be = is_named
        else:
            may_be = is_named or (is_full and (has_names or bool(reading.header)))
        is_close = i + 1 == len(top) or top[i + 1].first == top[i].last + 1
        return (is_named, fits, is_full, not is_comment, is_close) if may_be else None

    candidates = {i: found for i in range(len(top)) if (found := merits(i))}
    return max(candidates, key=candidates.__getitem__, default=None)


def _uncommented(cells: list[str], shape: Shape) -> list[str]:
    """Take off the "# " that `numpy.savetxt` puts before a header."""
    if cells[0] == "#" and len(cells) == shape.width + 1:
        return cells[1:]
    if cells[0].startswith("# ") and not cells[0].startswith("# of "):
        return [cells[0][2:], *cells[1:]]
    return cells


def _counts_columns(cells: Row, shape: Shape) -> bool:
    """Spot the names that pandas gives by default, above data that is not whole numbers."""
    counting = len(cells) > 2 and list(cells) == [str(j) for j in range(len(cells))]
    return counting and not all(cell.isdigit() for column in shape.columns for cell in column)


def _fitted(header: list[str], shape: Shape) -> list[str]:
    """Allow for separators at the ends of rows, and for R's unheaded row names."""
    if not any(header[shape.width :]) and len(header) > shape.used[-1]:
        return [*header, *[""] * shape.width][: shape.width]
    first = shape.columns[0]
    is_enough = len(first) > 1 or first == ("2",)  # the later half of two rows
    counting = is_enough and all(cell.isdigit() for cell in first)
    counting = counting and all(int(b) > int(a) for a, b in itertools.pairwise(first))
    labels = len(set(first)) == len(first) and (0 not in shape.numeric or counting)
    return ["", *header] if len(header) == shape.width - 1 and labels else header


def ragged(label: str, line: Line, width: int) -> str:
    return (
        f"{label}, row {line.first}: this row has {counted(len(line.cells), 'cell')} where the "
        f"table has {width}: {quoted(' | '.join(line.cells))}. It may be cut short, hold a "
        "separator outside quotes, or be a note. Correct it, or start a note with #."
    )
