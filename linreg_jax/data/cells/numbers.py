"""Numbers as people write them: 1234.5, 1.234,5, $1,234.50, (12) and 7%."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg_jax.data.cells.texts import as_mask, matching

MISSING = (
    *("", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "?"),
    *("NaN", "nan", "NAN", "null", "NULL", "Null"),
)
TRUTH = "true/false"
DURATION = "duration"

_SPACES = " \u00a0\u202f\u2009'’"
_CURRENCY = "[$€£¥₹]"
SIGNS = ("", TRUTH, DURATION, "%", *_CURRENCY[1:-1])
"""The units that are no word after the number."""
_WRITTEN = (
    (
        rf"^(?P<open>\(?)(?P<sign>[-+−–]?) ?(?P<before>{_CURRENCY}?)[ \u00a0]*(?P<late_sign>[-−]?)"
        rf"(?P<digits>[.,]?\d(?:[\d.,{_SPACES}]*\d)?[.,]?)(?P<exponent>(?:[eE][-+]?\d+)?)"
        rf"[ \u00a0\u202f]?(?P<after>(?:%|{_CURRENCY})?)(?P<close>\)?)$"
    )
    .replace(r"\u00a0", "\u00a0")
    .replace(r"\u202f", "\u202f")
)
_LIKELY = r"(?i)^(true|false|-?inf(inity)?|[^a-z]+(e[^a-z]+)?)$"
"""A quick test, which spares words the slow one."""
_LOOKS_NUMERIC = re.compile(_WRITTEN, re.MULTILINE | re.ASCII)
_PLAIN = re.compile(r"-?\d+(?:\.\d+)?", re.ASCII)
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def _grammar(mark: str) -> str:
    """Match the digits of a number with this decimal mark, in groups of three or as in India."""
    other = "," if mark == "." else "."
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    grouped = grouped if mark == "." else grouped.partition("|")[0]
    return rf"^(?:\d*|{grouped})(?:[{mark}]\d*)?$"


_GRAMMARS = {mark: re.compile(_grammar(mark)) for mark in ".,"}


def looks_numeric(cell: str) -> bool:
    """Tell whether a cell is a number under either decimal mark."""
    if _PLAIN.fullmatch(cell):
        return True
    match = _LOOKS_NUMERIC.fullmatch(cell)
    return match is not None and any(g.match(match["digits"]) for g in _GRAMMARS.values())


def mostly_numeric(cells: Sequence[str]) -> bool:
    return 2 * sum(looks_numeric(cell.strip()) for cell in cells) > len(cells)


def _digits(cells: Iterable[str]) -> list[str]:
    return [match["digits"] for match in _LOOKS_NUMERIC.finditer("\n".join(map(str.strip, cells)))]


def evident_mark(cells: Sequence[str]) -> str | None:
    """Find the decimal mark from the cells that can be read in only one way."""
    digits = _digits(cells)
    point, comma = (sum(1 for d in digits if _GRAMMARS[mark].match(d)) for mark in ".,")
    return None if point == comma else "." if point > comma else ","


def first_ambiguous(cells: Sequence[str]) -> int | None:
    """Find a cell such as 221.900, which is a thousand times larger under the other mark."""
    found = (i for i, cell in enumerate(cells) if any(map(_AMBIGUOUS.fullmatch, _digits([cell]))))
    return next(found, None)


def looks_grouped(cells: Sequence[str]) -> bool:
    """Spot 950 beside 221.900: no format for decimals pads the one and not the other."""
    digits = _digits(cells)
    padded = any(_AMBIGUOUS.fullmatch(d) and d[-4] == "." and d[-1] == "0" for d in digits)
    whole = [d for d in digits if d.isdigit() and int(d[:4]) > 0]
    return padded and bool(whole) and all(len(d) <= 3 for d in whole)


def cell_text(value: object) -> str:
    """Write a stored value among text, a fraction so that it reads the same under either mark.

    >>> cell_text(1.125), cell_text(2.0), cell_text("NA")
    ('1125e-3', '2', 'NA')
    """
    text = str(value)
    if not isinstance(value, float | np.floating | Decimal) or "." not in text:
        return text
    sign, digits, exponent = Decimal(text.removesuffix(".0")).as_tuple()
    return "-" * sign + "".join(map(str, digits)) + (f"e{exponent}" if exponent else "")


def plain_numbers(text: pa.Array, mark: str) -> pa.Array | None:
    """Cast text in which every cell is a bare number, which is the common and quick case."""
    if mark == ",":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def written_numbers(text: pa.Array, mark: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Read each cell that is a number. Give the values, NaN elsewhere, and who has each unit."""
    values, units = np.full(len(text), np.nan), np.full(len(text), "", object)
    if not len(likely := np.flatnonzero(matching(text, _LIKELY))):
        return values, {}
    values[likely], units[likely] = _values_and_units(text.take(likely), mark)
    read = ~np.isnan(values)
    return values, {unit: read & (units == unit) for unit in set(units[read])}


def _values_and_units(text: pa.Array, mark: str) -> tuple[np.ndarray, np.ndarray]:
    values, units = np.full(len(text), np.nan), np.full(len(text), "", object)
    for word, value in (("true", 1), ("false", 0), ("inf", np.inf), ("-inf", -np.inf)):
        found = matching(text, f"(?i)^{word}(inity)?$")
        values[found], units[found] = value, TRUTH if np.isfinite(value) else ""

    # Accountants write $(2.00) for −2, and $- for 0.
    text = pc.replace_substring_regex(text, rf"^({_CURRENCY}) *\(", r"(\1")
    text = pc.replace_substring_regex(text, rf"^({_CURRENCY}) *-$|^- *({_CURRENCY})$", r"\1\2 0")
    parts = pc.extract_regex(text, _WRITTEN)
    places, parts = np.flatnonzero(as_mask(parts.is_valid())), parts.drop_null()
    if len(places) == 0:
        return values, units
    bracketed, closed = (matching(parts.field(end), ".") for end in ("open", "close"))
    valid = matching(parts.field("digits"), _grammar(mark))
    valid &= bracketed == closed
    places, parts, bracketed = places[valid], parts.filter(valid), bracketed[valid]

    def joined(*fields: pa.Array) -> pa.Array:
        return pc.binary_join_element_wise(*fields, pa.scalar("", fields[0].type))

    digits = pc.replace_substring_regex(parts.field("digits"), rf"[^\d{mark}]", "")
    digits = joined(pc.replace_substring(digits, ",", "."), parts.field("exponent"))
    signs = joined(parts.field("sign"), parts.field("late_sign"))
    negative = bracketed | matching(signs, "[-−–]")
    units[places] = joined(parts.field("before"), parts.field("after")).to_pylist()
    values[places] = digits.cast(pa.float64()).to_numpy() * np.where(negative, -1, 1)
    values[units == "%"] /= 100
    return values, units
