"""How each column of a fragment writes its numbers: the decimal mark, and any unit."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg_jax.data.cells import dates, numbers, texts, units
from linreg_jax.data.fragment import Batch
from linreg_jax.data.messages import option, quoted
from linreg_jax.data.options import Reading
from linreg_jax.data.schema import Schema

_SAMPLE_ROWS = 500
_SAMPLE_CELLS = 50_000


class Notation(NamedTuple):
    mark: str = "."
    unit: str | None = None
    """A word that follows the numbers, such as "kg"."""
    has_durations: bool = False

    def bare(self, spellings: pa.Array) -> pa.Array:
        return spellings if self.unit is None else units.without(spellings, self.unit)

    def numbers(self, spellings: pa.Array) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Give the values, NaN for what is no number, and mark those in each unit."""
        values, in_units = numbers.written_numbers(bare := self.bare(spellings), self.mark)
        if self.unit and "" in in_units:
            in_units[self.unit] = in_units[""] & texts.as_mask(pc.not_equal(bare, spellings))
            in_units[""] &= ~in_units[self.unit]
        if self.has_durations:
            days = np.array(list(map(dates.duration_days, texts.as_list(spellings))))
            values, in_units[numbers.DURATION] = np.fmax(values, days), ~np.isnan(days)
        return values, in_units


class Notations:
    def __init__(self, first: Batch, reading: Reading, fitted: Schema | None) -> None:
        """Judge by the first rows. A `fitted` schema's columns have the units that they had."""
        fragment, rows = first.fragment, max(10, _SAMPLE_CELLS // len(first.columns))
        samples = {
            name: texts.as_list(column[: min(rows, _SAMPLE_ROWS)].drop_null())
            for name, column in first.columns.items()
            if texts.is_text(column.type) and name not in fragment.partition
        }
        if fitted is None:
            self._units = {name: units.usual_unit(cells) for name, cells in samples.items()}
        else:
            self._units = {column.name: column.unit for column in fitted.columns}
        for name in samples:
            samples[name] = self._bare(samples[name], name)
        self._label, self._decimal = fragment.label, reading.decimal
        self._assumed: list[str] = []
        self._marks: dict[str, str | None] = dict.fromkeys(fragment.partition, ".")
        if not reading.decimal:
            natural = None if fitted and fitted.decimal_commas else fragment.natural_mark
            self._find_marks(samples, natural)
        self.decimal_commas = "," in (self._decimal, *self._marks.values())

    @property
    def notes(self) -> list[str]:
        commas = self.decimal_commas and not self._decimal
        return ([f"{self._label}: read with decimal commas."] if commas else []) + self._assumed

    def of(self, text: pa.Array, batch: Batch, name: str) -> Notation:
        mark = self._decimal or self._marks.get(name) or self._late_mark(text, batch, name)
        return Notation(mark, self._units.get(name), name in batch.fragment.durations)

    def _bare(self, cells: list[str], name: str) -> list[str]:
        unit = self._units.get(name)
        return [cell.strip().removesuffix(unit) for cell in cells] if unit else cells

    def _find_marks(self, samples: Mapping[str, list[str]], natural: str | None) -> None:
        own = {name: numbers.evident_mark(cells) for name, cells in samples.items()}
        shown = {own[n] for n in samples if own[n] and numbers.mostly_numeric(samples[n][:20])}
        usual = shown.pop() if len(shown) == 1 else None if shown else natural
        for name, cells in samples.items():
            doubtful = not own[name] and usual != "," and numbers.looks_grouped(cells)
            self._marks[name] = own[name] or (None if doubtful else usual)
            borrowed = self._marks[name] and not own[name] and not natural
            if borrowed and (index := numbers.first_ambiguous(cells)) is not None:
                self._assumed.append(
                    f"{self._label}: {quoted(cells[index])} in column {quoted(name)} was read with "
                    f'the other columns\' decimal mark, "{usual}". If that is wrong, pass '
                    f"{option('decimal', '.' if usual == ',' else ',')}."
                )

    def _late_mark(self, text: pa.Array, batch: Batch, name: str) -> str:
        """Find the mark of a column in which the first rows did not show it."""
        marked = np.flatnonzero(texts.matching(text, r"\d[.,]\d"))[:_SAMPLE_CELLS]
        cells = self._bare(texts.as_list(text.take(marked)), name)
        if mark := numbers.evident_mark(cells):
            self.decimal_commas |= mark == ","
            return mark
        if (index := numbers.first_ambiguous(cells)) is None:
            return "."
        raise ValueError(
            f"{batch.place(marked[index])}: {quoted(cells[index].strip())} in column "
            f"{quoted(name)} is ambiguous: its separator may mark decimals or thousands. "
            f"Name the decimal mark with {option('decimal', '.')} or {option('decimal', ',')}."
        )
