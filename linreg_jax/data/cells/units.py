"""Numbers with a word for their unit: 60 bhp, 1.5kg, 20 °C and 90 km/h."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from linreg_jax.data.cells.numbers import MISSING, looks_numeric

_SPACES = " \u00a0\u202f\u2009"
_WORD = r"(?:[^\W\d_]|[°‰′″])+"
_QUANTITY = re.compile(
    rf"(?P<number>[^a-zA-Z]*\d)(?P<space>[{_SPACES}]*)"
    rf"(?P<unit>/?{_WORD}(?:(?:\. ?|[ ·]|/(?:100 ?)?){_WORD}){{0,2}}(?:\^?-?[23])?\.?|[\"'])"
)
_SYMBOLS = ("V", "W", "K", "L", "N", "KB", "MB", "GB", "TB", "CC", "HP", "KG", "KM", "KW")
_MAX_LENGTH = 48
_NOT_UNITS = "st", "nd", "rd", "th", "am", "pm"


def unit_of(cell: str) -> str | None:
    """Give the unit of a number that has one. Ordinals have none, nor do codes such as 4G or 2WD.

    >>> list(map(unit_of, ["60 bhp", "1,5kg", "5 l/100 km", "12V", "2nd", "4G", "10+ days"]))
    ['bhp', 'kg', 'l/100 km', 'V', None, None, None]
    """
    if len(cell := cell.strip()) > _MAX_LENGTH or looks_numeric(cell):  # as 1e-3 does
        return None
    match = _QUANTITY.fullmatch(cell)
    if not match or not looks_numeric(match["number"]) or match["unit"].lower() in _NOT_UNITS:
        return None
    unit = match["unit"]
    is_code = not match["space"] and unit.isalpha() and unit.isupper() and unit not in _SYMBOLS
    return None if is_code else unit


def usual_unit(cells: Sequence[str]) -> str | None:
    """Find a unit that most of the cells have."""
    filled = (cell for cell in cells if cell not in MISSING)
    if not any(map(unit_of, present := list(itertools.islice(filled, 4)))):
        return None
    present += filled
    unit, count = Counter(map(unit_of, present)).most_common(1)[0]
    return unit if 2 * count > len(present) else None


def without(cells: pa.Array, unit: str) -> pa.Array:
    escaped = "".join(f"\\x{{{ord(character):x}}}" for character in unit)
    return pc.replace_substring_regex(cells, f"[{_SPACES}]*{escaped}$", "")
