"""Turn a batch of cells into rows of numbers, as a schema says."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from linreg_jax.core.sparse import Part, Split
from linreg_jax.data.cells.column import Cells
from linreg_jax.data.cells.levels import LevelIndex
from linreg_jax.data.chunks import Encoded, side_by_side
from linreg_jax.data.expressions import Expression
from linreg_jax.data.fragment import Batch
from linreg_jax.data.messages import listed, quoted
from linreg_jax.data.reader import Selection
from linreg_jax.data.schema import Column, Schema

_NOT_FINITE = "is not a finite number. Correct it, or pass it to --na"


class Keys(NamedTuple):
    """The columns that label the rows."""

    names: Sequence[str] = ()
    keep_spellings: bool = False


class Encoder:
    def __init__(self, schema: Schema, keys: Keys = Keys(), is_final: bool = True) -> None:  # noqa: B008
        """Until the schema `is_final`, a word may only mean that it needs revising."""
        self.schema, self.keys, self._is_final = schema, keys, is_final
        self._used = dict.fromkeys([*schema.by_name, *keys.names])
        self._indexes = {c.name: LevelIndex(c) for c in schema.columns if c.kind == "category"}
        sparse = set(schema.sparse_columns)
        self._columns = [column for column in schema.columns if column.name not in sparse]
        self._features = {j: f for j, f in enumerate(schema.features) if f.columns[0] not in sparse}

    @property
    def selection(self) -> Selection:
        as_levels = {*self._indexes, *self._used.keys() - self.schema.by_name.keys()}
        return Selection(list(self._used), as_levels, self.schema.sparse_columns)

    def gaps(self, batch: Batch, cells: Mapping[str, Cells]) -> dict[str, np.ndarray]:
        """Mark the rows that lack a value, for each used column in which any does."""
        used = ((name, column) for name, column in cells.items() if name in self._used)
        gaps = {name: c.missing for name, c in used if not c.bounds and c.missing.any()}
        if (
            self.schema.sparse_columns
            and batch.sparse is not None
            and np.isnan(batch.sparse.data).any()
        ):
            stored = batch.sparse.tocoo()
            rows, columns = (places[np.isnan(stored.data)] for places in stored.coords)
            for j in np.unique(columns):
                gaps[self.schema.sparse_columns[j]] = mask = np.zeros(batch.size, bool)
                mask[rows[columns == j]] = True
        return gaps

    def usable(
        self, batch: Batch, cells: Mapping[str, Cells]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Mark the rows that lack no value and have some weight. Give also their weights."""
        rows, expression = ~any_of(self.gaps(batch, cells), batch.size), self.schema.weights
        if expression is None:
            return rows, None
        own = (self.schema.by_name[name] for name in expression.columns)
        values = {c.name: self._numbers(batch, cells[c.name], c, rows) for c in own}
        weights = _evaluate(batch, expression, values, rows)
        if (weights < 0).any():
            place = batch.place(np.flatnonzero(rows)[(weights < 0).argmax()])
            raise ValueError(f"{place}: the weight {quoted(expression.name)} is negative.")
        rows[rows] = weights != 0
        return rows, weights[weights != 0]

    def encode(self, batch: Batch, cells: Mapping[str, Cells]) -> Encoded:
        """Encode the usable rows, but for those with a level that the schema lacks."""
        usable, weights = self.usable(batch, cells)
        levels = {name: index.find(cells[name]) for name, index in self._indexes.items()}
        marks = ((name, (numbers < 0) & usable) for name, numbers in levels.items())
        unseen = {name: mask for name, mask in marks if mask.any()}
        rows = usable & ~any_of(unseen, batch.size)
        if unseen and weights is not None:
            weights = weights[rows[usable]]

        values = {name: _chosen(numbers, rows) for name, numbers in levels.items()}
        for column in self._columns:
            if column.kind != "category":
                values[column.name] = self._numbers(batch, cells[column.name], column, rows)
        features = {j: _evaluate(batch, f, values, rows) for j, f in self._features.items()}
        targets = [_evaluate(batch, target, values, rows) for target in self.schema.targets]
        sparse = self._sparse(batch, cells, rows) if self.schema.sparse_columns else None
        if nested := [name for name in self.keys.names if cells[name].declared == "nested"]:
            raise ValueError(f"{quoted(nested[0])} holds neither numbers nor text to group by.")
        keys = [cells[name].labels(rows, self.keys.keep_spellings) for name in self.keys.names]
        return Encoded(self.schema, rows, unseen, values, features, sparse, targets, weights, keys)

    def encode_known(self, batch: Batch, cells: Mapping[str, Cells]) -> Encoded:
        """Encode, and refuse a level that the schema lacks."""
        encoded = self.encode(batch, cells)
        for name, rows in encoded.unseen.items():
            labels = listed(self.schema.by_name[name].labels)
            problem = f"is not a level that was fitted. Those are {labels}"
            raise _refusal(
                batch, index := int(rows.argmax()), cells[name].text(index), name, problem
            )
        return encoded

    def _numbers(self, batch: Batch, cells: Cells, column: Column, rows: np.ndarray) -> np.ndarray:
        if column.kind == "date":
            values = cells.days(column.date_order, column.first_year)
            problem = (
                "is not a date, or its order is unclear. Write it as 2024-12-31, or see --dates"
            )
        else:
            values, problem = cells.numbers, _NOT_FINITE
        values = _chosen(values, rows)
        if (cells.bounds and column.kind == "number") or (finite := np.isfinite(values)).all():
            return values
        wrong = ~finite if self._is_final or column.kind == "date" else np.isinf(values)
        if not wrong.any():
            return np.where(finite, values, 1.0)
        index = np.flatnonzero(rows)[wrong.argmax()]
        raise _refusal(batch, index, cells.text(index), column.name, problem)

    def _sparse(self, batch: Batch, cells: Mapping[str, Cells], rows: np.ndarray) -> Part:
        names = self.schema.sparse_columns
        if batch.sparse is None:
            columns = [self._numbers(batch, cells[n], self.schema.by_name[n], rows) for n in names]
            return Split.of(side_by_side(columns, int(rows.sum()))).parts[0]
        matrix = _chosen(batch.sparse, rows)
        if (infinite := np.isinf(matrix.data)).any():
            row, j = (places[infinite.argmax()] for places in matrix.tocoo().coords)
            text = str(matrix.data[infinite.argmax()])
            raise _refusal(batch, np.flatnonzero(rows)[row], text, names[j], _NOT_FINITE)
        return matrix


def any_of(masks: Mapping[str, np.ndarray], size: int) -> np.ndarray:
    return functools.reduce(np.logical_or, masks.values(), np.zeros(size, bool))


def _chosen(values: Part, rows: np.ndarray) -> Part:
    return values if rows.all() else values[rows]


def _refusal(batch: Batch, index: int, text: str, name: str, problem: str) -> ValueError:
    return ValueError(f"{batch.place(index)}: {quoted(text)} in column {quoted(name)} {problem}.")


def _evaluate(
    batch: Batch, expression: Expression, values: Mapping[str, np.ndarray], rows: np.ndarray
) -> np.ndarray:
    if expression.is_column:
        return values[expression.columns[0]]
    with np.errstate(all="ignore"):
        result = expression.evaluate(values)
    if not (finite := np.isfinite(result)).all():
        index = finite.argmin()
        inputs = ", ".join(f"{name} is {values[name][index]:g}" for name in expression.columns)
        raise ValueError(
            f"{batch.place(np.flatnonzero(rows)[index])}: {quoted(expression.name)} is "
            f"{result[index]} where {inputs}. Change the expression, or pass that value to --na."
        )
    return result
