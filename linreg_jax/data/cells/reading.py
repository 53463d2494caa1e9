"""Read the columns of a file or frame into cells."""

import dataclasses
import datetime
import functools
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg_jax.data.cells import dates, numbers, texts
from linreg_jax.data.cells.column import (
    PADDING,
    Cells,
    distinct_spellings,
    places_of_cells,
    trimmed,
)
from linreg_jax.data.cells.notation import Notation, Notations
from linreg_jax.data.cells.texts import among, as_type, is_text
from linreg_jax.data.fragment import Batch
from linreg_jax.data.options import Reading
from linreg_jax.data.schema import Schema


class _Vocabulary(NamedTuple):
    """What a column's distinct values say, so that each is read only once."""

    spellings: pa.Array
    places: np.ndarray
    """Of each value among the spellings."""
    numbers: np.ndarray
    missing: np.ndarray
    units: dict[str, np.ndarray]
    """Marks the spellings in each unit."""

    def cells(self, raw: pa.Array, encoded: pa.DictionaryArray) -> Cells:
        places = places_of_cells(encoded, self.places)
        values, missing = self.numbers[places], self.missing[places]
        if encoded.null_count:  # a null is spelled as a level "" is
            missing |= texts.as_mask(encoded.is_null())
        words = np.isnan(values) & ~missing
        in_units = {unit: marks[places] for unit, marks in self.units.items()}
        firsts = {unit: int(marks.argmax()) for unit, marks in in_units.items() if marks.any()}
        found = words if words.any() else None
        return Cells(raw, values, missing, found, firsts, distinct=(self.spellings, places))


class CellReader:
    """Reads the columns of one fragment, in the notation that its first rows show."""

    def __init__(self, first: Batch, reading: Reading, fitted: Schema | None) -> None:
        """Prepare to read. The columns of a `fitted` schema are read as they were then."""
        tokens = [str(token).strip() for token in reading.na]
        self._tokens = pa.array(tokens, pa.string())
        self._missing = pa.array([*numbers.MISSING, *tokens], pa.string())
        self._codes = missing_codes(reading)
        self._fitted = {} if fitted is None else fitted.by_name
        self._odd_levels = {
            name: self._odd(column.labels) for name, column in self._fitted.items() if column.exact
        }
        self._declared: dict[tuple[str, bool], tuple[pa.Array, _Vocabulary]] = {}
        self.notations = Notations(first, reading, fitted)

    def _odd(self, labels: Collection[str]) -> list[str]:
        """Find the declared levels that would otherwise be trimmed, or taken as missing."""
        levels = pa.array(labels, pa.string())
        is_odd = pc.or_(pc.not_equal(trimmed(levels), levels), pc.is_in(levels, self._missing))
        return texts.as_list(levels.filter(is_odd))

    def read(self, batch: Batch, name: str, as_levels: bool) -> Cells:
        """Read a column. Words that are wanted only `as_levels` are not searched for numbers."""
        raw = batch.columns[name]
        raw = raw.storage if isinstance(raw.type, pa.BaseExtensionType) else raw
        kind, fitted = raw.type, self._fitted.get(name)
        notation = None if as_levels else Notation()
        if pa.types.is_dictionary(kind):
            if not fitted or fitted.exact:
                return dataclasses.replace(
                    self._of_levels(raw, name, notation), declared="category"
                )
            return self._of_words(_spelled(raw), notation)
        if fitted and fitted.exact and not (pa.types.is_nested(kind) or pa.types.is_integer(kind)):
            return self._of_words(_spelled(raw), notation, self._odd_levels[name])
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
            days, declared = dates.typed_days(raw), None if pa.types.is_duration(kind) else "date"
            return Cells(raw, days, np.isnan(days), declared=declared)
        if is_text(kind) or pa.types.is_time(kind):
            return self._of_text(as_type(raw, pa.string()), batch, name, as_levels)
        try:
            return self._of_numbers(raw, as_type(raw, pa.float64()))
        except pa.ArrowException:
            nothing = np.full(len(raw), np.nan)
            return Cells(raw, nothing, np.zeros(len(raw), bool), declared="nested")

    def _of_levels(self, raw: pa.DictionaryArray, name: str, notation: Notation | None) -> Cells:
        """Take a declared category as it stands. Only the user can call a level missing."""
        if pa.types.is_integer(raw.type.value_type):
            codes = raw.dictionary_decode()
            return self._of_numbers(codes, as_type(codes, pa.float64()))
        # Each batch of a frame carries all the levels, which may be far more than its rows.
        if (key := (name, notation is None)) not in self._declared:
            levels = _spelled(raw).dictionary
            self._declared[key] = raw.dictionary, self._vocabulary(levels, notation, keep=None)
        levels, vocabulary = self._declared[key]
        if levels.equals(raw.dictionary):
            return vocabulary.cells(raw, raw)
        in_use = as_type(_spelled(raw), pa.string()) if len(raw.dictionary) > len(raw) else raw
        return self._of_words(_spelled(in_use), notation, keep=None)

    def _of_numbers(self, raw: pa.Array, parsed: pa.Array) -> Cells:
        values = parsed.to_numpy(zero_copy_only=False)
        if len(self._codes):
            codes = np.float32(self._codes) if raw.type == pa.float32() else self._codes
            values = np.where(np.isin(values, codes), np.nan, values)
        low, high = float(values.min()), float(values.max())
        if math.isfinite(low) and math.isfinite(high):
            return Cells(raw, values, _none_of(len(values)), units={"": 0}, bounds=(low, high))
        missing = np.isnan(values)
        first = int(missing.argmin())
        return Cells(raw, values, missing, units={} if missing[first] else {"": first})

    def _of_text(self, text: pa.Array, batch: Batch, name: str, as_levels: bool) -> Cells:
        """Try the quick readings first."""
        notation = None if as_levels else self.notations.of(text, batch, name)
        mark = notation.mark if notation else "."
        for prepare in (lambda cells: cells, self._tidied):
            if numbers.plain_numbers(prepare(text[: texts.HEAD]), mark) is None:
                continue
            if (parsed := numbers.plain_numbers(prepared := prepare(text), mark)) is not None:
                return self._of_numbers(prepared, parsed)
        return self._of_words(text, notation)

    def _tidied(self, text: pa.Array) -> pa.Array:
        text = pc.utf8_trim(text, PADDING)
        return pc.if_else(pc.is_in(text, self._missing), pa.scalar(None, text.type), text)

    def _of_words(
        self, raw: pa.Array, notation: Notation | None, keep: Collection[str] | None = ()
    ) -> Cells:
        encoded = raw.dictionary_encode()
        return self._vocabulary(encoded.dictionary, notation, keep).cells(raw, encoded)

    def _vocabulary(
        self, values: pa.Array, notation: Notation | None, keep: Collection[str] | None
    ) -> _Vocabulary:
        """Read distinct values. Those to `keep`, or all if that is None, stand as they are."""
        spellings, places = distinct_spellings(values, keep)
        found, units = np.full(len(spellings), np.nan), dict[str, np.ndarray]()
        if notation or len(self._codes):
            found, units = (notation or Notation()).numbers(spellings)
        missing = np.isin(found, self._codes)
        if keep is not None:
            usual = pa.array([token for token in numbers.MISSING if token not in keep], pa.string())
            missing |= among(notation.bare(spellings) if notation else spellings, usual)
        if len(self._tokens):
            missing |= among(spellings, self._tokens)
        found[missing] = np.nan
        units = {unit: marks & ~missing for unit, marks in units.items()}
        return _Vocabulary(spellings, places, found, missing, units)


@functools.lru_cache(maxsize=4)
def _none_of(size: int) -> np.ndarray:
    mask = np.zeros(size, bool)
    mask.flags.writeable = False
    return mask


def _spelled(raw: pa.Array) -> pa.DictionaryArray:
    """Write levels of any type as pandas does, so that every kind of frame gives the same."""
    encoded = raw.dictionary_encode()
    levels = encoded.dictionary
    if not is_text(levels.type):
        levels = pa.array(list(map(_level_text, levels.to_pylist())))
    return pa.DictionaryArray.from_arrays(encoded.indices, as_type(levels, pa.string()))


def _level_text(level: object) -> str | None:
    if type(level) is datetime.timedelta:
        return f"{level.days} days {(datetime.datetime.min + level % datetime.timedelta(1)).time()}"
    return None if level is None or level != level else str(level)


def missing_codes(reading: Reading) -> np.ndarray:
    """Give the numbers that the user calls missing, however they are written."""
    return np.array([value for token in reading.na for value in _as_number(str(token))])


def _as_number(token: str) -> list[float]:
    try:
        return [float(token.replace(",", "."))]
    except ValueError:
        return []
