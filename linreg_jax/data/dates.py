"""Dates as days since 1970-01-01."""

import datetime
import re

import numpy as np
import pyarrow as pa

ORDERS = ("dmy", "mdy")

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_YEAR = r"(?:\d{4}|\d\d)"
_DATE = "|".join(
    [
        rf"\d{{4}}[-/.]{_DAY}[-/.]{_DAY}",
        rf"{_DAY}[-/]{_DAY}[-/]{_YEAR}",
        rf"{_DAY}\. ?{_DAY}\. ?\d{{4}}",
        r"[0-3]\d\.(?:0[1-9]|1[0-2])\.\d\d",
        rf"{_DAY}[- /]{_MONTH}[- /]{_YEAR}",
        rf"{_MONTH} {_DAY},? \d{{4}}",
        r"\d{4}-(?:0[1-9]|1[0-2])",
    ]
)
_TIME = r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|([-+])(\d\d):?(\d\d)?)?"
PATTERN = rf"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({_DATE})(?:,?[t ]{_TIME})?$"

_WRITTEN = re.compile(PATTERN, re.ASCII)
_EPOCH = datetime.date(1970, 1, 1)
_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def typed_days(array: pa.Array) -> np.ndarray:
    """Count the days of Arrow's dates, timestamps and durations."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    ticks = array.cast(pa.int64()).cast(pa.float64(), safe=False)
    return ticks.to_numpy(zero_copy_only=False) / _PER_DAY[array.type.unit]


def written_days(text: pa.Array, order: str | None) -> np.ndarray:
    """Count the days of each cell. It is NaN where that is no date, or depends on an open order."""
    try:
        return typed_days(text.cast(pa.timestamp("us")))
    except pa.ArrowInvalid:
        cells = text.to_pylist()
    if order is not None:
        return np.array([_days(cell, order) for cell in cells])
    day_first, month_first = (np.array([_days(cell, o) for cell in cells]) for o in ORDERS)
    return np.where(abs(day_first - month_first) > 0, np.nan, np.fmax(day_first, month_first))


def _days(cell: str, order: str) -> float:
    if not (match := _WRITTEN.match(cell)):
        return np.nan
    date, hour, minute, second, half, zone, zone_hours, zone_minutes = match.groups()
    first, middle, last = [*re.findall(r"\d+|[a-z]+", date.lower()), "1"][:3]
    if first.isdigit() and len(first) == 4:
        year, month, day = first, middle, last
    elif first.isalpha() or (order == "mdy" and middle.isdigit() and "." not in date):
        month, day, year = first, middle, last
    else:
        day, month, year = first, middle, last
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    month_number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
    try:
        days = (datetime.date(century + int(year), month_number, int(day)) - _EPOCH).days
    except ValueError:
        return np.nan
    hours = int(hour or 0) if half is None else int(hour) % 12 + 12 * (half.lower() == "pm")
    offset = (int(zone_hours or 0) * 60 + int(zone_minutes or 0)) * (-1 if zone == "-" else 1)
    return days + ((hours * 60 + int(minute or 0) - offset) * 60 + float(second or 0)) / 86_400
