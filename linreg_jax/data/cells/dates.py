"""Dates as days since 1970-01-01."""

import datetime
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ORDERS = ("dmy", "mdy")

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_WEEKDAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
# With no day beside it, a month must be spelled rightly, or Mark-12 would be a date.
_LONE_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t|(?:t?em|o)ber)?\.?"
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
        r"(?:0?[1-9]|1[0-2])/\d{4}",
        rf"{_LONE_MONTH}(?:(?:[-/]| ?')?{_YEAR}|,? \d{{4}})",
        rf"\d{{4}}[- /]{_LONE_MONTH}(?:[- /]{_DAY})?",
        rf"{_DAY}{_LONE_MONTH}{_YEAR}",
        r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d",
    ]
)
_TIME = r"(\d\d?):?(\d\d)(?::?(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|([-+])(\d\d):?(\d\d)?)?"
_WEEKDAY = rf"(?:(?:{'|'.join(_WEEKDAYS)})[a-z]*,? )?"
PATTERN = rf"(?i)^{_WEEKDAY}({_DATE})(?:,?[t _]{_TIME})?$"
_BEFORE_YEAR = rf"\d\d?[-/. ]\d\d?[-/. ]|(?:\d\d?[-/. ]?)?{_MONTH}(?:[-/]| ?'?)"
_SHORT_YEAR = rf"(?i)^{_WEEKDAY}(?:{_BEFORE_YEAR})(?P<year>\d\d)(?:$|,?[t _]\d\d?:)"

_WRITTEN = re.compile(PATTERN, re.ASCII)
_EPOCH = datetime.date(1970, 1, 1)
_DURATION = re.compile(r"(?:(-?\d+) days?, )?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_PERIOD_UNITS = {"min": "m", "T": "m", "H": "h", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def typed_days(array: pa.Array) -> np.ndarray:
    """Count the days of Arrow's dates, timestamps and durations."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    ticks = array.cast(pa.int64()).cast(pa.float64(), safe=False)
    return ticks.to_numpy(zero_copy_only=False) / _PER_DAY[array.type.unit]


def part_of(days: np.ndarray, part: str) -> np.ndarray:
    """Give the "year", the "month" from 1, the "weekday" from 0 for Monday, or the "hour"."""
    hours = np.round(np.nan_to_num(days) * 86_400e3).astype(np.int64) // 3_600_000
    if part in ("hour", "weekday"):
        values = hours % 24 if part == "hour" else (hours // 24 + _EPOCH.weekday()) % 7
    else:
        months = hours.astype("datetime64[h]").astype("datetime64[M]").astype(np.int64)
        values = months % 12 + 1 if part == "month" else months // 12 + _EPOCH.year
    return np.where(np.isnan(days), np.nan, values)


def without_zones(text: pa.Array) -> pa.Array:
    zoned = r"(?i)((?::|\dt\d+)\d\d(?:\.\d+)?(?: ?[ap]m)?) ?(?:z|utc|[-+]\d\d:?(?:\d\d)?)$"
    return pc.replace_substring_regex(text, zoned, r"\1")


def duration_days(cell: str) -> float:
    """Read a duration as Python writes it, or give NaN.

    >>> duration_days("1 day, 6:00:00")
    1.25
    """
    if not (match := _DURATION.fullmatch(cell)):
        return np.nan
    days, hours, minutes, seconds = map(float, match.groups("0"))
    return days + ((hours * 60 + minutes) * 60 + seconds) / 86_400


def period_starts(ordinals: pa.Array, frequency: str) -> pa.Array:
    """Give the start of each of pandas's periods, which it stores by their number since 1970."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    if unit in ("Y", "A", "Q"):
        unit, step, shift = "M", 3 if unit == "Q" else 12, _MONTHS.index(end.lower()) - 11
    elif unit == "W":
        unit, step, shift = "D", 7, _WEEKDAYS.index(end.lower()) - 10
    else:
        unit, step, shift = _PERIOD_UNITS.get(unit, unit), 1, 0
    ticks = ordinals.fill_null(0).to_numpy() * step + shift
    if unit == "B":
        unit, ticks = "D", np.busday_offset(_EPOCH, ticks)
    starts = ticks.astype(f"datetime64[{unit}]").astype("datetime64[us]")
    return pa.array(starts, mask=ordinals.is_null().to_numpy(zero_copy_only=False))


def short_years(text: pa.Array) -> np.ndarray:
    """Give each date's year if that has two digits, and else -1."""
    years = pc.struct_field(pc.extract_regex(text, _SHORT_YEAR), "year")
    return years.cast(pa.int8()).fill_null(-1).to_numpy()


def full_year(short: int, first_year: int) -> int:
    return first_year + (short - first_year) % 100


def written_days(text: pa.Array, order: str | None, first_year: int) -> np.ndarray:
    """Count the days of each cell. It is NaN where that is no date, or depends on an open order."""
    try:
        return typed_days(text.cast(pa.timestamp("us")))
    except pa.ArrowInvalid:
        cells = text.to_pylist()
    if order is not None:
        return np.array([_days(cell, order, first_year) for cell in cells])
    day_first, month_first = (
        np.array([_days(cell, o, first_year) for cell in cells]) for o in ORDERS
    )
    return np.where(abs(day_first - month_first) > 0, np.nan, np.fmax(day_first, month_first))


def _days(cell: str, order: str, first_year: int) -> float:
    if not (match := _WRITTEN.match(cell)):
        return np.nan
    date, hour, minute, second, half, zone, zone_hours, zone_minutes = match.groups()
    year, month, day = _fields(date, order)
    year_number = int(year) if len(year) == 4 else full_year(int(year), first_year)
    month_number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
    try:
        days = (datetime.date(year_number, month_number, int(day)) - _EPOCH).days
    except ValueError:
        return np.nan
    hours = int(hour or 0) if half is None else int(hour) % 12 + 12 * (half.lower() == "pm")
    offset = (int(zone_hours or 0) * 60 + int(zone_minutes or 0)) * (-1 if zone == "-" else 1)
    return days + ((hours * 60 + int(minute or 0) - offset) * 60 + float(second or 0)) / 86_400


def _fields(date: str, order: str) -> tuple[str, str, str]:
    """Give the year, the month and the day, which is the first if none is written."""
    if date.isdigit():
        return date[:4], date[4:6], date[6:]
    first, middle, *last = re.findall(r"\d+|[a-z]+", date.lower())
    if first.isdigit() and len(first) == 4:
        return first, middle, last[0] if last else "1"
    if not last:
        return middle, first, "1"
    if first.isalpha() or (order == "mdy" and middle.isdigit() and "." not in date):
        return last[0], first, middle
    return last[0], middle, first
