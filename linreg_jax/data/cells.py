"""One batch of one column, as numbers and as text."""

import dataclasses
import functools
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg_jax.data import dates, numbers
from linreg_jax.data.messages import quoted
from linreg_jax.data.options import Reading
from linreg_jax.data.part import Batch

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

    @functools.cached_property
    def spellings(self) -> tuple[pa.Array, np.ndarray]:
        """The distinct texts, and each cell's place among them."""
        return _distinct(self.raw)

    def text(self, index: int) -> str:
        return str(self.raw[int(index)].as_py()).strip()

    def count_spellings(self, rows: np.ndarray) -> Counter[str]:
        spellings, codes = self.spellings
        counts = np.bincount(codes[rows], minlength=len(spellings))
        seen = np.flatnonzero(counts)
        return Counter(
            dict(zip(spellings.take(seen).to_pylist(), counts[seen].tolist(), strict=True))
        )

    def days(self, order: str | None) -> np.ndarray:
        """Count days since 1970. It is NaN where a cell is missing or is not a date."""
        if self.declared == "date":
            return self.numbers
        spellings, codes = self.spellings
        present = np.unique(codes[~self.missing])
        days = np.full(len(spellings), np.nan)
        days[present] = dates.written_days(spellings.take(present), order)
        return days[codes]


class CellReader:
    """Reads the columns of one part, with the decimal marks that its first rows show."""

    def __init__(self, first: Batch, reading: Reading) -> None:
        tokens = [str(token).strip() for token in reading.na]
        self._missing = pa.array([*numbers.MISSING, *tokens], pa.string())
        self._codes = np.array([value for token in tokens for value in _as_number(token)])
        self._decimal, self._natural = reading.decimal, first.part.natural_mark
        self._marks = {} if reading.decimal else self._find_marks(first)
        commas = "," in self._marks.values()
        self.notes = [f"{first.part.label}: read with decimal commas."] if commas else []

    def _find_marks(self, first: Batch) -> dict[str, str | None]:
        rows = min(_MARK_SAMPLE_ROWS, max(10, _MARK_SAMPLE_CELLS // len(first.columns)))
        samples = {
            name: [cell for cell in column[:rows].to_pylist() if cell]
            for name, column in first.columns.items()
            if _is_text(column.type)
        }
        own = {name: numbers.evident_mark(cells) for name, cells in samples.items()}
        shown = {
            mark
            for name, mark in own.items()
            if mark
            and 2 * sum(map(numbers.looks_numeric, map(str.strip, samples[name][:20])))
            > len(samples[name][:20])
        }
        usual = shown.pop() if len(shown) == 1 else None if shown else self._natural
        doubtful = {
            n for n, cells in samples.items() if not own[n] and numbers.looks_grouped(cells)
        }
        return {
            name: own[name] or (None if name in doubtful and usual != "," else usual)
            for name in samples
        }

    def read(self, batch: Batch, name: str) -> Cells:
        raw, declared = batch.columns[name], None
        if pa.types.is_dictionary(raw.type):
            raw, declared = raw.dictionary_decode(), "category"
        if isinstance(raw.type, pa.BaseExtensionType):
            raw = raw.storage
        kind = raw.type
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
            days = dates.typed_days(raw)
            return Cells(
                raw, days, np.isnan(days), declared=None if pa.types.is_duration(kind) else "date"
            )
        if _is_text(kind) or pa.types.is_time(kind):
            cells = self._read_text(raw.cast(pa.string()), batch, name)
        else:
            try:
                cells = self._of_numbers(raw, raw.cast(pa.float64(), safe=False))
            except pa.ArrowException:
                nothing = np.full(len(raw), np.nan)
                return Cells(raw, nothing, np.zeros(len(raw), bool), declared="nested")
        cells.declared = declared
        return cells

    def _of_numbers(self, raw: pa.Array, parsed: pa.Array) -> Cells:
        values = parsed.to_numpy(zero_copy_only=False)
        if len(self._codes):
            values = np.where(np.isin(values, self._codes), np.nan, values)
        missing = np.isnan(values)
        first = int(missing.argmin())
        return Cells(raw, values, missing, units={} if missing[first] else {"": first})

    def _read_text(self, text: pa.Array, batch: Batch, name: str) -> Cells:
        mark = self._decimal or self._marks.get(name) or self._late_mark(text, batch, name)
        parsed = numbers.plain_numbers(text, mark)
        if parsed is None:
            text = pc.utf8_trim(text, " \t\r\n\u00a0\u200b\ufeff")
            text = pc.if_else(pc.is_in(text, self._missing), pa.scalar(None, text.type), text)
            parsed = numbers.plain_numbers(text, mark)
        if parsed is not None:
            return self._of_numbers(text, parsed)

        spellings, codes = _distinct(text)
        values, units = numbers.written_numbers(spellings, mark)
        missing = pc.is_in(spellings, self._missing).to_numpy(zero_copy_only=False)
        missing |= np.isin(values, self._codes)
        values[missing] = np.nan
        words = (np.isnan(values) & ~missing)[codes]
        firsts = {
            unit: int(((units == unit) & ~np.isnan(values))[codes].argmax())
            for unit in set(units[~np.isnan(values)])
        }
        cells = Cells(text, values[codes], missing[codes], words if words.any() else None, firsts)
        cells.spellings = spellings, codes
        return cells

    def _late_mark(self, text: pa.Array, batch: Batch, name: str) -> str:
        """Settle the mark of a column in which the first rows did not show it."""
        marked = pc.indices_nonzero(pc.match_substring_regex(text, r"\d[.,]\d"))[
            :_MARK_SAMPLE_CELLS
        ]
        cells = text.take(marked).to_pylist()
        if mark := numbers.evident_mark(cells):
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


def _distinct(raw: pa.Array) -> tuple[pa.Array, np.ndarray]:
    encoded = raw.cast(pa.string()).fill_null("").dictionary_encode()
    # A quote after a space, as in `1, "yes"`, is left on the cell by the parser.
    bare = pc.replace_substring_regex(encoded.dictionary, r'^"\s*(.*?)\s*"$', r"\1")
    merged = bare.dictionary_encode()
    return merged.dictionary, merged.indices.to_numpy()[encoded.indices.to_numpy()]


def _as_number(token: str) -> list[float]:
    try:
        return [float(token.replace(",", "."))]
    except ValueError:
        return []
