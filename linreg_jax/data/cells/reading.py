"""One batch of one column, as numbers and as text."""

import dataclasses
import datetime
import functools
import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg_jax.data.cells import dates, numbers
from linreg_jax.data.fragment import Batch
from linreg_jax.data.keys import Labels
from linreg_jax.data.messages import quoted
from linreg_jax.data.options import Reading
from linreg_jax.data.schema import Schema

_PADDING = " \0\t\r\n\u00a0\u200b\ufeff"
_MARK_SAMPLE_ROWS = 500
_MARK_SAMPLE_CELLS = 50_000


@dataclasses.dataclass
class Cells:
    raw: pa.Array
    numbers: np.ndarray
    """NaN where a cell is missing or is a word."""
    missing: np.ndarray
    words: np.ndarray | None = None
    """Marks the cells that are neither numbers nor missing, if there are any."""
    units: dict[str, int] = dataclasses.field(default_factory=dict)
    """The first cell with each unit, such as "%". Bare numbers have the unit ""."""
    declared: str | None = None
    """The kind that the column's type declares: "date", "category" or "nested"."""
    bounds: tuple[float, float] | None = None
    """The least and the greatest, if every cell is a finite number, which spares other checks."""
    distinct: tuple[pa.Array, np.ndarray] | None = None

    @property
    def spellings(self) -> tuple[pa.Array, np.ndarray]:
        """The distinct texts, and each cell's place among them."""
        self.distinct = self.distinct or _distinct(self.raw, pa.array([], pa.string()))
        return self.distinct

    def text(self, index: int) -> str:
        return str(self.raw[int(index)].as_py()).strip()

    def count_spellings(self, rows: np.ndarray, limit: int | None = None) -> dict[str, int]:
        spellings, codes = self.spellings
        counts = np.bincount(codes if rows.all() else codes[rows], minlength=len(spellings))
        seen = np.flatnonzero(counts)[:limit]
        return dict(zip(spellings.take(seen).to_pylist(), counts[seen].tolist(), strict=True))

    def labels(self, rows: np.ndarray, keep_spellings: bool) -> Labels:
        """Read the cells as a key's labels. Those of a typed column keep their type."""
        if self.is_text or self.distinct is not None:
            distinct, places = self.spellings
        else:
            encoded = self.raw.dictionary_encode()
            distinct, places = encoded.dictionary, encoded.indices.fill_null(0).to_numpy()
        exact = keep_spellings or self.declared == "category"
        labels = Labels(distinct.to_numpy(zero_copy_only=False), places, exact)
        return labels if rows.all() else labels.take(rows)

    @property
    def is_text(self) -> bool:
        return _is_text(self.raw.type)

    def days(self, order: str | None, first_year: int) -> np.ndarray:
        """Count days since 1970. It is NaN where a cell is missing or is not a date."""
        if self.declared == "date":
            return self.numbers
        spellings, codes = self.spellings
        present = np.unique(codes[~self.missing])
        days = np.full(len(spellings), np.nan)
        days[present] = dates.written_days(spellings.take(present), order, first_year)
        return days[codes]


class CellReader:
    """Reads the columns of one fragment, with the decimal marks that its first rows show."""

    def __init__(self, first: Batch, reading: Reading, fitted: Schema | None) -> None:
        """Prepare to read. The columns of a `fitted` schema are read as they were then."""
        tokens = [str(token).strip() for token in reading.na]
        self._tokens = pa.array(tokens, pa.string())
        self._missing = pa.array([*numbers.MISSING, *tokens], pa.string())
        self._codes = np.array([value for token in tokens for value in _as_number(token)])
        self._label, self._decimal = first.fragment.label, reading.decimal
        self._fitted = {} if fitted is None else fitted.by_name
        self._natural = None if fitted and fitted.decimal_commas else first.fragment.natural_mark
        self._assumed: list[str] = []
        self._marks = {} if reading.decimal else self._find_marks(first)
        self.decimal_commas = "," in (self._decimal, *self._marks.values())

    @property
    def notes(self) -> list[str]:
        commas = self.decimal_commas and not self._decimal
        return ([f"{self._label}: read with decimal commas."] if commas else []) + self._assumed

    def _find_marks(self, first: Batch) -> dict[str, str | None]:
        rows = min(_MARK_SAMPLE_ROWS, max(10, _MARK_SAMPLE_CELLS // len(first.columns)))
        samples = {
            name: [cell for cell in column[:rows].to_pylist() if cell]
            for name, column in first.columns.items()
            if _is_text(column.type) and name not in first.fragment.partition
        }
        own = {name: numbers.evident_mark(cells) for name, cells in samples.items()}
        shown = {own[name] for name in samples if numbers.mostly_numeric(samples[name][:20])} - {
            None
        }
        usual = shown.pop() if len(shown) == 1 else None if shown else self._natural
        marks: dict[str, str | None] = dict.fromkeys(first.fragment.partition, ".")
        for name, cells in samples.items():
            doubtful = not own[name] and usual != "," and numbers.looks_grouped(cells)
            marks[name] = own[name] or (None if doubtful else usual)
            borrowed = marks[name] and not own[name] and not self._natural
            if borrowed and (index := numbers.first_ambiguous(cells)) is not None:
                self._assumed.append(
                    f"{self._label}: {quoted(cells[index])} in column {quoted(name)} was read with "
                    f'the other columns\' decimal mark, "{usual}". If that is wrong, see --decimal.'
                )
        return marks

    def read(self, batch: Batch, name: str) -> Cells:
        raw = batch.columns[name]
        raw = raw.storage if isinstance(raw.type, pa.BaseExtensionType) else raw
        kind, fitted = raw.type, self._fitted.get(name)
        if pa.types.is_dictionary(kind):
            return self._of_levels(raw) if not fitted or fitted.exact else self._of_words(raw, ".")
        if fitted and fitted.exact and not pa.types.is_nested(kind):
            return self._of_words(_spelled(raw), ".", fitted.labels)
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
            days, declared = dates.typed_days(raw), None if pa.types.is_duration(kind) else "date"
            return Cells(raw, days, np.isnan(days), declared=declared)
        if _is_text(kind) or pa.types.is_time(kind):
            return self._of_text(_as(raw, pa.string()), batch, name)
        try:
            return self._of_numbers(raw, _as(raw, pa.float64()))
        except pa.ArrowException:
            nothing = np.full(len(raw), np.nan)
            return Cells(raw, nothing, np.zeros(len(raw), bool), declared="nested")

    def _of_levels(self, raw: pa.Array) -> Cells:
        """Take a declared category as it stands. Only the user can call a level missing."""
        levels = _spelled(raw)
        cells = self._of_words(levels, ".", keep=levels.dictionary.drop_null())
        return dataclasses.replace(cells, declared="category")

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

    def _of_text(self, text: pa.Array, batch: Batch, name: str) -> Cells:
        """Try the quick readings first, each on a few cells, since a cast that fails is slow."""
        mark = self._decimal or self._marks.get(name) or self._late_mark(text, batch, name)
        for prepare in (lambda cells: cells, self._tidied):
            if numbers.plain_numbers(prepare(text[:16]), mark) is None:
                continue
            if (parsed := numbers.plain_numbers(prepared := prepare(text), mark)) is not None:
                return self._of_numbers(prepared, parsed)
        return self._of_words(text, mark, durations=name in batch.fragment.durations)

    def _tidied(self, text: pa.Array) -> pa.Array:
        text = pc.utf8_trim(text, _PADDING)
        return pc.if_else(pc.is_in(text, self._missing), pa.scalar(None, text.type), text)

    def _of_words(
        self, raw: pa.Array, mark: str, keep: Sequence[str] = (), durations: bool = False
    ) -> Cells:
        """Read each distinct spelling once. Those to `keep` are not trimmed or taken as missing."""
        kept = pa.array(keep, pa.string())
        spellings, codes = _distinct(raw, kept)
        values, units = numbers.written_numbers(spellings, mark)
        if durations:
            days = np.array(list(map(dates.duration_days, spellings.to_pylist())))
            values, units[~np.isnan(days)] = np.fmax(values, days), numbers.DURATION
        missing = _among(spellings, self._missing) & ~_among(spellings, kept)
        missing |= _among(spellings, self._tokens) | np.isin(values, self._codes)
        values[missing] = np.nan
        absent = missing[codes]
        if pc.any(pc.equal(kept, "")).as_py():  # a null is spelled the same
            absent |= raw.is_null().to_numpy(zero_copy_only=False)
        words = np.isnan(values)[codes] & ~absent
        firsts = {
            unit: int(((units == unit) & ~np.isnan(values))[codes].argmax())
            for unit in set(units[~np.isnan(values)])
        }
        found = words if words.any() else None
        return Cells(raw, values[codes], absent, found, firsts, distinct=(spellings, codes))

    def _late_mark(self, text: pa.Array, batch: Batch, name: str) -> str:
        """Settle the mark of a column in which the first rows did not show it."""
        marked = pc.indices_nonzero(pc.match_substring_regex(text, r"\d[.,]\d"))[
            :_MARK_SAMPLE_CELLS
        ]
        cells = text.take(marked).to_pylist()
        if mark := numbers.evident_mark(cells):
            self.decimal_commas |= mark == ","
            return mark
        if (index := numbers.first_ambiguous(cells)) is None:
            return "."
        cell = cells[index].strip()
        raise ValueError(
            f"{batch.place(marked[index].as_py())}: {quoted(cell)} in column {quoted(name)} is "
            "ambiguous: its separator may mark decimals or thousands. "
            'Name the decimal mark with --decimal "." or --decimal ",".'
        )


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _as(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return array if array.type == kind else array.cast(kind, safe=False)


@functools.lru_cache(maxsize=4)
def _none_of(size: int) -> np.ndarray:
    mask = np.zeros(size, bool)
    mask.flags.writeable = False
    return mask


def _among(texts: pa.Array, others: pa.Array) -> np.ndarray:
    return pc.is_in(texts, others).to_numpy(zero_copy_only=False)


def _spelled(raw: pa.Array) -> pa.DictionaryArray:
    """Write levels of any type as pandas does, so that every kind of frame gives the same."""
    encoded = raw if pa.types.is_dictionary(raw.type) else raw.dictionary_encode()
    levels = encoded.dictionary
    if not _is_text(levels.type):
        levels = pa.array(list(map(_level_text, levels.to_pylist())))
    return pa.DictionaryArray.from_arrays(encoded.indices, _as(levels, pa.string()))


def _level_text(level: object) -> str | None:
    if type(level) is datetime.timedelta:
        return f"{level.days} days {(datetime.datetime.min + level % datetime.timedelta(1)).time()}"
    return None if level is None or level != level else str(level)


def _distinct(raw: pa.Array, keep: pa.Array) -> tuple[pa.Array, np.ndarray]:
    encoded = raw if pa.types.is_dictionary(raw.type) else raw.dictionary_encode()
    texts = pa.concat_arrays([_as(encoded.dictionary, pa.string()).fill_null(""), pa.array([""])])
    # A quote after a space, as in `1, "yes"`, is left on the cell by the parser.
    bare = pc.replace_substring_regex(pc.utf8_trim(texts, _PADDING), r'^"\s*(.*?)\s*"$', r"\1")
    merged = pc.if_else(pc.is_in(texts, keep), texts, bare).dictionary_encode()
    places = _as(encoded.indices, pa.int64()).fill_null(len(texts) - 1).to_numpy()
    return merged.dictionary, merged.indices.to_numpy().astype(np.intp)[places]


def _as_number(token: str) -> list[float]:
    try:
        return [float(token.replace(",", "."))]
    except ValueError:
        return []
