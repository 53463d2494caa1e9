"""What a column holds. Profiles merge, across batches, files and processes."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from linreg_jax.data.cells import dates
from linreg_jax.data.cells.column import Cells
from linreg_jax.data.cells.numbers import SIGNS
from linreg_jax.data.cells.texts import HEAD, as_list, as_mask, matching, starting_with
from linreg_jax.data.fragment import Batch
from linreg_jax.data.planning.totals import first_sum, labelled_totals
from linreg_jax.data.schema import USUAL_FIRST_YEAR

MAX_SPELLINGS = 1000
"""A profile keeps this many, which is enough to tell that there are too many levels."""

Sighting = tuple[str, int, str]
"""A cell that a message may point to: its fragment's label, its record and its text."""

_CODE = re.compile(r"-?9{2,}(\.9+)?|-[1-9]00+")


@dataclasses.dataclass
class Profile:
    """One column."""

    numbers: int = 0
    words: int = 0
    dates: int = 0
    """How many of the words are dates."""
    compact_dates: int = 0
    """How many of the numbers may be dates, as 20241231 may."""
    totals: int = 0
    """How many of the words are labels such as "Total"."""
    sum: float = 0.0
    """Of the numbers, where their mean is needed."""
    declared: str | None = None
    unit: str | None = None
    """A word that follows its numbers, such as "kg"."""
    whole: bool = True
    consecutive: bool = True
    """Whether each number is one more than the last, within each batch."""
    longest_run: int = 0
    spellings: dict[str, int] = dataclasses.field(default_factory=dict)
    sightings: dict[str, Sighting] = dataclasses.field(default_factory=dict)
    """The first "word", the first date that is "not dmy", the first number in each "unit %", …."""
    codes: dict[str, int] = dataclasses.field(default_factory=dict)
    """How often each extreme that may be a missing-value code occurs."""
    days: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    """The range of a named column's written dates, for each order and year of two digits.

    The keys are such as "dmy 50", and "dmy -1" for years in full. Short years are read as usual.
    """
    low: float = math.inf
    high: float = -math.inf
    """The range of the values other than such codes."""

    @property
    def bounds(self) -> tuple[float, float]:
        codes = list(map(float, self.codes))
        return min([self.low, *codes]), max([self.high, *codes])

    @property
    def units(self) -> dict[str, Sighting]:
        return {key[5:]: at for key, at in self.sightings.items() if key.startswith("unit ")}

    def add(self, other: "Profile") -> None:
        self.numbers += other.numbers
        self.words += other.words
        self.dates += other.dates
        self.compact_dates += other.compact_dates
        self.totals += other.totals
        self.sum += other.sum
        self.declared = self.declared or other.declared
        self.unit = self.unit or other.unit
        self.whole &= other.whole
        self.consecutive &= other.consecutive
        self.longest_run = max(self.longest_run, other.longest_run)
        if other.spellings and len(self.spellings) < MAX_SPELLINGS:
            self.spellings = summed(self.spellings, other.spellings)
        self.sightings = other.sightings | self.sightings
        self.codes = summed(self.codes, other.codes)
        for key, (low, high) in other.days.items():
            before = self.days.get(key, (low, high))
            self.days[key] = min(low, before[0]), max(high, before[1])
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)


def presence(cells: Cells) -> Profile:
    """Profile a column that is a category whatever it holds."""
    return Profile(words=len(cells.missing) - int(cells.missing.sum()), declared=cells.declared)


def profile(
    name: str, columns: Mapping[str, Cells], batch: Batch, is_named: bool, may_be_index: bool
) -> Profile:
    cells = columns[name]

    def sighting(index: Any) -> Sighting:
        return batch.fragment.label, batch.start + int(index), cells.text(index)

    result = Profile(declared=cells.declared)
    result.unit = next((unit for unit in cells.units if unit not in SIGNS), None)
    result.sightings = {f"unit {unit}": sighting(index) for unit, index in cells.units.items()}
    values = cells.numbers if cells.bounds else cells.numbers[~np.isnan(cells.numbers)]
    result.numbers = len(values)
    if len(values):
        padded = _first_padded(cells) if _are_whole(values[:HEAD]) else None
        result.whole = _are_whole(values if may_be_index or padded is not None else values[:HEAD])
        result.consecutive = all((v[1:] == v[:-1] + 1).all() for v in (values[:HEAD], values))
        result.longest_run = len(values) if result.consecutive else 0
        if padded is not None:
            result.sightings["padded"] = sighting(padded)
        if padded is not None or result.unit:
            result.spellings = _first_spellings(cells)
        if name in batch.fragment.partition:
            result.sightings["folder"] = sighting(0)
        elif cells.is_text and not batch.fragment.written and not result.unit:
            result.sightings["text"] = sighting(cells.missing.argmin())
        result.low, result.high, result.codes = _range_and_codes(values, cells.bounds)
        if 19000101 <= result.low <= result.high <= 21001231 and _are_compact_dates(values):
            result.compact_dates = len(values)
    if cells.words is not None:
        spellings, places = cells.spellings
        is_date = matching(spellings, dates.PATTERN)[places] & cells.words
        result.words, result.dates = int(cells.words.sum()), int(is_date.sum())
        result.sightings["word"] = sighting(cells.words.argmax())
        result.spellings = _first_spellings(cells)
        if batch.fragment.written and len(rows := labelled_totals(cells)):
            result.totals, result.sightings["total"] = len(rows), sighting(rows[0])
            if (row := first_sum(rows, cells, columns)) is not None:
                result.sightings["sum"] = sighting(row)
    if is_named and (result.dates or result.compact_dates):
        result.days, doubts = _written_dates(cells)
        result.sightings |= {key: sighting(at.argmax()) for key, at in doubts.items() if at.any()}
    return result


def _are_compact_dates(values: np.ndarray) -> bool:
    months, days = values // 100 % 100, values % 100
    return _are_whole(values) and bool(((abs(months - 6.5) < 6) & (abs(days - 16) < 16)).all())


def _written_dates(cells: Cells) -> tuple[dict[str, tuple[float, float]], dict[str, np.ndarray]]:
    """Give the ranges for `Profile.days`, and mark the cells that tell of the order."""
    day_first, month_first = (cells.days(order, USUAL_FIRST_YEAR) for order in dates.ORDERS)
    spellings, places = cells.spellings
    years, ranges = dates.short_years(spellings)[places], {}
    for order, days in zip(dates.ORDERS, (day_first, month_first), strict=True):
        for year in np.unique(years[~np.isnan(days)]):
            own = days[years == year]
            ranges[f"{order} {year}"] = float(np.nanmin(own)), float(np.nanmax(own))
    return ranges, {
        "not dmy": np.isnan(day_first) & ~np.isnan(month_first),
        "not mdy": np.isnan(month_first) & ~np.isnan(day_first),
        "either": abs(day_first - month_first) > 0,
    }


def _first_spellings(cells: Cells) -> dict[str, int]:
    spellings, places = cells.spellings
    counts = np.bincount(places[~cells.missing], minlength=len(spellings))
    seen = np.flatnonzero(counts)[:MAX_SPELLINGS]
    return dict(zip(as_list(spellings.take(seen)), counts[seen].tolist(), strict=True))


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all())


def _first_padded(cells: Cells) -> int | None:
    """Find a whole number that is written with a leading zero."""
    if not cells.is_text:
        return None
    text = cells.raw if cells.distinct is None else cells.spellings[0]
    if not (found := starting_with(text, b"0")).any():
        return None
    if not (found := found & as_mask(pc.greater(pc.binary_length(text), 1))).any():
        return None
    found &= as_mask(pc.ascii_is_decimal(text))
    found = (found if cells.distinct is None else found[cells.spellings[1]]) & ~cells.missing
    return int(found.argmax()) if found.any() else None


def _range_and_codes(
    values: np.ndarray, bounds: tuple[float, float] | None
) -> tuple[float, float, dict[str, int]]:
    low, high = bounds or (float(values.min()), float(values.max()))
    codes = {}
    for extreme in {low, high}:
        if _CODE.fullmatch(text := repr(extreme).removesuffix(".0")):
            others = values[values != extreme]
            codes[text], values = len(values) - len(others), others
    if codes:
        low, high = float(values.min(initial=math.inf)), float(values.max(initial=-math.inf))
    return low, high, codes


def summed(a: dict[str, int], b: dict[str, int]) -> dict[str, int]:
    return dict(Counter(a) + Counter(b)) if b else a
