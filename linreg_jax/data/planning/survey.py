"""What a table's columns hold. Surveys merge, across batches, files and processes."""

import dataclasses
import math
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow.compute as pc

from linreg_jax.data.cells import dates
from linreg_jax.data.cells.reading import Cells
from linreg_jax.data.fragment import Batch
from linreg_jax.data.planning.totals import TOTAL_LABEL
from linreg_jax.data.schema import USUAL_FIRST_YEAR

MAX_SPELLINGS = 1000
"""A profile keeps this many, which is enough to tell that there are too many levels."""

Sighting = tuple[str, int, str]
"""A cell that a message may point to: its fragment's label, its record and its text."""

_HEAD = 16
"""So many cells of a batch are tried before a costlier test of all."""
_CODE = re.compile(r"-?9{2,}(\.9+)?|-[1-9]00+")


@dataclasses.dataclass
class Profile:
    """One column."""

    numbers: int = 0
    words: int = 0
    dates: int = 0
    declared: str | None = None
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

    def add(self, other: "Profile") -> None:
        self.numbers += other.numbers
        self.words += other.words
        self.dates += other.dates
        self.declared = self.declared or other.declared
        self.whole &= other.whole
        self.consecutive &= other.consecutive
        self.longest_run = max(self.longest_run, other.longest_run)
        if other.spellings and len(self.spellings) < MAX_SPELLINGS:
            self.spellings = _summed(self.spellings, other.spellings)
        self.sightings = other.sightings | self.sightings
        self.codes = _summed(self.codes, other.codes)
        for key, (low, high) in other.days.items():
            before = self.days.get(key, (low, high))
            self.days[key] = min(low, before[0]), max(high, before[1])
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)


def profile(cells: Cells, batch: Batch, is_named: bool, may_be_index: bool) -> Profile:
    def sighting(index: Any) -> Sighting:
        return batch.fragment.label, batch.start + int(index), cells.text(index)

    result = Profile(declared=cells.declared)
    result.sightings = {f"unit {unit}": sighting(index) for unit, index in cells.units.items()}
    values = cells.numbers if cells.bounds else cells.numbers[~np.isnan(cells.numbers)]
    result.numbers = len(values)
    if len(values):
        padded = _first_padded(cells) if _are_whole(values[:_HEAD]) else None
        result.whole = _are_whole(values if may_be_index or padded is not None else values[:_HEAD])
        result.consecutive = all((v[1:] == v[:-1] + 1).all() for v in (values[:_HEAD], values))
        result.longest_run = len(values) if result.consecutive else 0
        if padded is not None:
            result.sightings["padded"] = sighting(padded)
            result.spellings = cells.count_spellings(~cells.missing, MAX_SPELLINGS)
        if cells.is_text and not batch.fragment.written:
            result.sightings["text"] = sighting(cells.missing.argmin())
        result.low, result.high, result.codes = _range_and_codes(values, cells.bounds)
    if cells.words is None:
        return result

    spellings, codes = cells.spellings
    is_date = pc.match_substring_regex(spellings, dates.PATTERN).to_numpy(zero_copy_only=False)
    is_date = is_date[codes] & cells.words
    result.words, result.dates = int(cells.words.sum()), int(is_date.sum())
    result.sightings["word"] = sighting(cells.words.argmax())
    result.spellings = cells.count_spellings(~cells.missing, MAX_SPELLINGS)
    totals = pc.match_substring_regex(spellings, f"^(?:{TOTAL_LABEL})$", ignore_case=True)
    if batch.fragment.written and pc.any(totals).as_py():
        result.sightings["total"] = sighting(totals.to_numpy(zero_copy_only=False)[codes].argmax())
    if is_named and result.dates:
        day_first, month_first = (cells.days(order, USUAL_FIRST_YEAR) for order in dates.ORDERS)
        years = dates.short_years(spellings)[codes]
        for order, days in zip(dates.ORDERS, (day_first, month_first), strict=True):
            for year in np.unique(years[~np.isnan(days)]):
                own = days[years == year]
                result.days[f"{order} {year}"] = float(np.nanmin(own)), float(np.nanmax(own))
        found = {
            "not dmy": np.isnan(day_first) & ~np.isnan(month_first),
            "not mdy": np.isnan(month_first) & ~np.isnan(day_first),
            "either": abs(day_first - month_first) > 0,
        }
        result.sightings |= {key: sighting(at.argmax()) for key, at in found.items() if at.any()}
    return result


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all())


def _first_padded(cells: Cells) -> int | None:
    """Find a whole number that is written with a leading zero."""
    if not cells.is_text:
        return None
    text = cells.raw if cells.distinct is None else cells.spellings[0]
    # Arrow's starts_with would take as long as parsing the numbers did.
    _, offsets, characters = text.buffers()
    starts = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    firsts = np.frombuffer(characters, np.uint8).take(starts[:-1], mode="clip")
    if not (found := (firsts == ord("0")) & (np.diff(starts) > 1)).any():
        return None
    found &= pc.ascii_is_decimal(text).fill_null(False).to_numpy(zero_copy_only=False)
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


def _summed(a: dict[str, int], b: dict[str, int]) -> dict[str, int]:
    return dict(Counter(a) + Counter(b)) if b else a


@dataclasses.dataclass
class Survey:
    """All columns, and what became of the rows under the schema with which they were read."""

    profiles: dict[str, Profile] = dataclasses.field(default_factory=dict)
    rows: int = 0
    blank: int = 0
    dropped: int = 0
    missing: dict[str, int] = dataclasses.field(default_factory=dict)
    levels: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    """Each category's spellings, among the rows that are kept."""
    decimal_commas: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)

    def add(self, other: "Survey") -> None:
        for name, theirs in other.profiles.items():
            self.profiles.setdefault(name, Profile()).add(theirs)
        self.rows += other.rows
        self.blank += other.blank
        self.dropped += other.dropped
        self.missing = _summed(self.missing, other.missing)
        for name, spellings in other.levels.items():
            self.levels[name] = _summed(self.levels.get(name, {}), spellings)
        self.decimal_commas |= other.decimal_commas
        self.notes += other.notes

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"profiles": {name: vars(p) for name, p in self.profiles.items()}}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Survey":
        profiles = {name: Profile(**p) for name, p in fields["profiles"].items()}
        return dataclasses.replace(cls(**fields), profiles=profiles)
