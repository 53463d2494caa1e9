"""Read new rows for a model that is already fitted."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from linreg_jax.data.cells.column import Cells
from linreg_jax.data.chunks import Encoded
from linreg_jax.data.encoder import Encoder, any_of
from linreg_jax.data.expressions import clean_name
from linreg_jax.data.fragment import Batch
from linreg_jax.data.messages import counted, quoted, tallied
from linreg_jax.data.options import Reading
from linreg_jax.data.reader import Reader
from linreg_jax.data.schema import Schema, gap_indicator


class Inputs:
    """Finds a schema's columns by name, and keeps notes on rows that the model cannot vouch for."""

    def __init__(
        self, sources: Sequence[Any], schema: Schema, reading: Reading, keep: Sequence[str] = ()
    ) -> None:
        if reading.dates:
            columns = (dataclasses.replace(c, date_order=reading.dates) for c in schema.columns)
            schema = dataclasses.replace(schema, columns=tuple(columns))
        self._schema, self._encoder = schema, Encoder(schema)
        reading = reading.also_missing(schema.na)
        self._keep, selection = list(map(clean_name, keep)), self._encoder.selection
        self._selection = selection._replace(verbatim=self._keep)
        self._reader = Reader(sources, reading, [*selection.names, *self._keep], fitted=schema)
        self._incomplete = 0
        self._far: Counter[str] = Counter()
        self._first_far: dict[str, tuple[Batch, int, float]] = {}
        self._filled: Counter[str] = Counter()
        self._unseen: Counter[str] = Counter()
        self._first_unseen: dict[str, tuple[Batch, int, str]] = {}

    def __iter__(self) -> Iterator[tuple[Encoded, list[Any]]]:
        """Give each batch, and the cells of the columns to keep."""

        def encoded(batch: Batch, cells: dict[str, Cells]) -> tuple[Batch, Encoded]:
            return batch, self._encoder.encode(batch, cells)

        for batch, rows in self._reader.read(self._selection, encoded):
            has_new_level = any_of((unseen.rows for unseen in rows.unseen.values()), batch.size)
            self._incomplete += int((~rows.complete & ~has_new_level).sum())
            for name, unseen in rows.unseen.items():
                self._unseen[name] += int(unseen.rows.sum())
                self._first_unseen.setdefault(name, (batch, unseen.first, unseen.text))
            self._filled.update(rows.filled)
            self._find_far(batch, rows)
            yield rows, [batch.columns[name] for name in self._keep]

    def _find_far(self, batch: Batch, rows: Encoded) -> None:
        """Count values that lie beyond the fitted range by more than half its width."""
        for column in self._schema.columns:
            if column.bounds is not None and not column.derived:
                (low, high), values = column.bounds, rows.values[column.name]
                far = np.flatnonzero(abs(values - (low + high) / 2) > high - low)
                if len(far):
                    self._far[column.name] += len(far)
                    index = int(np.flatnonzero(rows.complete)[far[0]])
                    self._first_far.setdefault(column.name, (batch, index, values[far[0]]))

    def decisions(self) -> list[str]:
        return self._reader.notes()

    def cautions(self) -> list[str]:
        notes = []
        if self._incomplete:
            notes.append(
                f"No prediction for {counted(self._incomplete, 'row')} with a missing value"
                + (" or the weight 0." if self._schema.weights else ".")
            )
        columns = self._schema.by_name
        without_term = {
            name: count
            for name, count in self._filled.items()
            if gap_indicator(name).name not in columns
            and not (name in columns and columns[name].levels)
        }
        if without_term:
            notes.append(
                "Took the fitted mean for gaps in columns that had none in the fit: "
                f"{tallied(without_term)}."
            )
        for name, count in self._unseen.most_common(10):
            batch, index, text = self._first_unseen[name]
            notes.append(
                f"No prediction for {counted(count, 'row')} in which {quoted(name)} has a level "
                f"that was not fitted. The first is {quoted(text)} at {batch.place(index)}."
            )
        for name, count in self._far.most_common(10):
            batch, index, value = self._first_far[name]
            low, high = self._schema.by_name[name].bounds or (0, 0)
            notes.append(
                f"{quoted(name)} is far outside the fitted range, {low:g} to {high:g}, in "
                f"{counted(count, 'row')}. The first is {value:g} at {batch.place(index)}."
            )
        return notes
