"""Turn a batch of cells into rows of numbers, as a schema says."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.sparse import Part, Split, indicators
from linreg_jax.data.cells.reading import Cells
from linreg_jax.data.expressions import Expression
from linreg_jax.data.fragment import Batch
from linreg_jax.data.keys import Labels
from linreg_jax.data.messages import listed, quoted
from linreg_jax.data.schema import Column, Schema

_CHUNK_VALUES = 1 << 22


class Chunk(NamedTuple):
    x: Any
    """An array, or a `Split` if the table has large categories or sparse columns."""
    y: np.ndarray
    weights: np.ndarray | None


class Encoded(NamedTuple):
    """A batch's complete rows. A category is still one column, of its levels' numbers."""

    schema: Schema
    complete: np.ndarray
    """Marks those rows among all of the batch's."""
    values: dict[str, np.ndarray]
    features: list[np.ndarray]
    targets: list[np.ndarray]
    weights: np.ndarray | None
    keys: Sequence[Labels] = ()

    def chunks(self) -> Iterator[Chunk]:
        """Spread the categories into indicators. Dense ones come a few rows at a time."""
        count, is_sparse = len(self.features[0]), self.schema.is_sparse
        size = max(1024, count if is_sparse else _CHUNK_VALUES // max(self.schema.width, 1))
        for start in range(0, count, size):
            rows = slice(start, min(start + size, count))
            x = self._split() if is_sparse else self._dense(rows)
            y = _side_by_side([target[rows] for target in self.targets], len(x))
            yield Chunk(x, y, None if self.weights is None else self.weights[rows])

    def _dense(self, rows: slice) -> np.ndarray:
        schema = self.schema
        x = np.empty((schema.width, rows.stop - rows.start))
        for feature, values, j in zip(schema.features, self.features, schema.starts, strict=False):
            if category := schema.category(feature):
                levels = np.arange(category.has_baseline, len(category.levels))[:, None]
                np.equal(values[rows], levels, out=x[j : j + len(levels)])
            else:
                x[j] = values[rows]
        return x.T

    def _split(self) -> Split:
        """Give the numbers as one part, and then a part for each category, the absorbed last."""
        schema, count = self.schema, len(self.features[0])
        numeric = [j for j, feature in enumerate(schema.features) if not schema.category(feature)]
        parts = [_side_by_side([self.features[j] for j in numeric], count)]
        absorbed = [schema.by_name[name] for name in schema.absorbed]
        for category in (*filter(None, map(schema.category, schema.features)), *absorbed):
            parts.append(_indicators(self.values[category.name], category))
        ends = itertools.accumulate((c.width for c in absorbed), initial=schema.width)
        spans = (slice(*span) for span in (*schema.categories, *itertools.pairwise(ends)))
        return Split(tuple(parts), (np.take(schema.starts, numeric), *spans))


def _side_by_side(columns: list[np.ndarray], count: int) -> np.ndarray:
    return np.array(columns, np.float64).reshape(len(columns), count).T


def _indicators(codes: np.ndarray, category: Column) -> Part:
    if category.width == 0:  # there is no column in which to store the baseline's 0
        return Split.of(np.empty((len(codes), 0))).parts[0]
    return indicators(codes, len(category.levels), category.has_baseline)


def lacking(
    batch: Batch, cells: Mapping[str, Cells], schema: Schema, keys: Sequence[str] = ()
) -> np.ndarray:
    """Mark the rows that lack a value which the schema uses, or a key."""
    masks = (cells[name].missing for name in (*schema.by_name, *keys) if not cells[name].bounds)
    return functools.reduce(np.logical_or, masks, np.zeros(batch.size, bool))


def encode(
    batch: Batch,
    cells: Mapping[str, Cells],
    schema: Schema,
    settled: bool,
    keys: Sequence[str] = (),
) -> Encoded:
    """Encode the rows that lack no value.

    Until the schema is `settled`, a word or a new level may only mean that it needs revising.
    """
    complete = ~lacking(batch, cells, schema, keys)
    weights = None
    if schema.weights is not None:
        own = [schema.by_name[name] for name in schema.weights.columns]
        values = {c.name: _values(batch, cells[c.name], c, complete, settled) for c in own}
        weights = _evaluate(batch, schema.weights, values, complete)
        if (weights < 0).any():
            place = batch.place(np.flatnonzero(complete)[(weights < 0).argmax()])
            raise ValueError(f"{place}: the weight {quoted(schema.weights.name)} is negative.")
        complete[complete] = weights != 0
        weights = weights[weights != 0]
    values = {c.name: _values(batch, cells[c.name], c, complete, settled) for c in schema.columns}
    features, targets = (
        [_evaluate(batch, expression, values, complete) for expression in expressions]
        for expressions in (schema.features, schema.targets)
    )
    return Encoded(schema, complete, values, features, targets, weights)


def _values(
    batch: Batch, cells: Cells, column: Column, rows: np.ndarray, settled: bool
) -> np.ndarray:
    if column.kind == "category":
        spellings, codes = cells.spellings
        numbers = column.level_numbers(spellings.to_pylist(), cells.declared == "category")
        values = np.array(numbers, np.float64)[codes]
        problem = f"is not a level that was fitted. Those are {listed(column.labels)}"
    elif column.kind == "date":
        values = cells.days(column.date_order, column.first_year)
        problem = "is not a date, or its order is unclear. Write it as 2024-12-31, or see --dates"
    else:
        values, problem = cells.numbers, "is not a finite number. Correct it, or pass it to --na"
    values = values if rows.all() else values[rows]
    if (cells.bounds and column.kind == "number") or (finite := np.isfinite(values)).all():
        return values
    wrong = ~finite if settled or column.kind == "date" else np.isinf(values)
    if not wrong.any():
        return np.where(finite, values, 1.0 if column.kind == "number" else 0.0)
    index = np.flatnonzero(rows)[wrong.argmax()]
    raise ValueError(
        f"{batch.place(index)}: {quoted(cells.text(index))} in column {quoted(column.name)} "
        f"{problem}."
    )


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
