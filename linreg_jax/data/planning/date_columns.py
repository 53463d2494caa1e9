"""How a column's written dates are to be read: their order, and their century."""

import datetime
from collections.abc import Callable, Collection

import numpy as np

from linreg_jax.data.cells.dates import full_year
from linreg_jax.data.messages import option, quoted
from linreg_jax.data.notes import Notes
from linreg_jax.data.planning.profiles import Profile, Sighting
from linreg_jax.data.schema import USUAL_FIRST_YEAR, Column

_NEAR_FUTURE = 5
"""Dates that start within so many years are taken for plans, and later ones for last century's."""


def date_column(
    name: str, profile: Profile, order: str | None, place: Callable[[Sighting], str], notes: Notes
) -> tuple[Column, list[int]]:
    """Give the column, and the years for which its years of two digits stand."""
    seen = profile.sightings
    order = order or ("dmy" if "not mdy" in seen else "mdy" if "not dmy" in seen else None)
    if order is None and "either" in seen:
        raise ValueError(
            f"{place(seen['either'])}: the date {quoted(seen['either'][2])} in column "
            f"{quoted(name)} may have its day or its month first. "
            f"Pass {option('dates', 'dmy')} or {option('dates', 'mdy')}."
        )
    ranges = {int(k[4:]): days for k, days in profile.days.items() if k[:3] == (order or "dmy")}
    ends = list(ranges.pop(-1, ()))
    if (years := _full_years(ranges.keys())) is None:
        raise ValueError(
            f"{place(seen['word'])}: the dates in column {quoted(name)} have years of two digits, "
            "whose century is ambiguous. Write the years with four digits."
        )
    for short, year in years.items():
        ends += [_in_year(days, year) for days in ranges[short]]
    low, high = (min(ends), max(ends)) if ends else profile.bounds
    if low > high:  # none is a date in this order, and encoding will name the first
        return Column(name, "date", date_order=order), []

    notes.decisions.append(
        f"{quoted(name)}: dates from {_date(low)} to {_date(high)}, in days since 1970-01-01."
    )
    span = sorted(years.values()) or [_year(low), _year(high)]
    if any(full_year(short, USUAL_FIRST_YEAR) > _this_year() for short in years):
        notes.cautions.append(
            f"{quoted(name)}: read its years of two digits as {span[0]} to {span[-1]}. "
            "If that is wrong, write them with four."
        )
    # New dates will be read as near to these as they can be.
    first_year = (span[0] + span[-1]) // 2 - 49 if span[-1] - span[0] < 100 else USUAL_FIRST_YEAR
    column = Column(name, "date", date_order=order, bounds=(low, high), first_year=first_year)
    return column, list(years.values())


def _full_years(shorts: Collection[int]) -> dict[int, int] | None:
    """Give each year of two digits its century, unless that is in doubt.

    The usual reading stands if it is all in the past. Otherwise the years start after their widest
    gap, which has to be twice any other, and their middle is in the past.
    """
    usual = {short: full_year(short, USUAL_FIRST_YEAR) for short in shorts}
    years = sorted(usual.values())
    if not years or years[-1] <= _this_year():
        return usual
    gaps = np.diff(years, prepend=years[-1] - 100).tolist()
    if sum(2 * gap > max(gaps) for gap in gaps) > 1:
        return None
    first, half = years[gaps.index(max(gaps))], (100 - max(gaps)) // 2
    if first != years[0] or first > _this_year() + _NEAR_FUTURE:
        first = full_year(first + half, _this_year() - 99) - half
    return {short: full_year(short, first) for short in shorts}


def _this_year() -> int:
    return datetime.date.today().year


def _date(days: float, unit: str = "D") -> np.ndarray:
    return np.array(int(days // 1), "datetime64[D]").astype(f"datetime64[{unit}]")


def _year(days: float) -> int:
    return 1970 + int(_date(days, "Y").astype(int))


def _in_year(days: float, year: int) -> float:
    """Move a date to the same day of another year."""
    month = _date(days, "M")
    moved = month + np.timedelta64(year - _year(days), "Y")
    return days + int((moved.astype("datetime64[D]") - month).astype(int))
