"""Turn a batch of cells into rows of numbers, as a schema says."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from linreg_jax.core.sparse import Part, Split
from linreg_jax.data.cells import dates
from linreg_jax.data.cells.column import Cells
from linreg_jax.data.cells.levels import LevelIndex
from linreg_jax.data.chunks import Encoded, Unseen, side_by_side
from linreg_jax.data.fragment import Batch
from linreg_jax.data.messages import listed, option, quoted
from linreg_jax.data.reader import Selection
from linreg_jax.data.schema import MISSING, Column, Schema, columns_of
from linreg_jax.data.terms import Term


class Keys(NamedTuple):
    """The columns that label the rows."""

    names: Sequence[str] = ()
    keep_spellings: bool = False


class Encoder:
    def __init__(self, schema: Schema, keys: Keys = Keys(), is_final: bool = True) -> None:  # noqa: B008
        """Until the schema `is_final`, a word may only mean that it needs revising."""
        self.schema, self.keys, self._is_final = schema, keys, is_final
        self._used = dict.fromkeys([*(c.source for c in schema.columns), *keys.names])
        self._indexes = {c.name: LevelIndex(c) for c in schema.columns if c.kind == "category"}
        outcomes = columns_of([*schema.targets, schema.weights])
        self._required = {*keys.names, *(schema.by_name[name].source for name in outcomes)}
        self._required |= {
            c.source for c in schema.columns if c.fill is None and not _marks_gaps(c)
        }
        sparse = set(schema.sparse_columns)
        self._columns = [column for column in schema.columns if column.name not in sparse]
        self._terms = {
            j: term
            for j, term in enumerate(schema.terms)
            if term.has_numbers and term.feature.columns[0] not in sparse
        }

    @property
    def selection(self) -> Selection:
        as_numbers = {c.source for c in self.schema.columns if c.kind != "category"}
        return Selection(
            list(self._used), self._used.keys() - as_numbers, self.schema.sparse_columns
        )

    def with_derived(self, batch: Batch, cells: Mapping[str, Cells]) -> Mapping[str, Cells]:
        """Add the columns that are made from others, such as month(sold)."""
        derived = {}
        for column in self._columns:
            if _marks_gaps(column):
                derived[column.name] = Cells.of_numbers(cells[column.source].missing * 1.0)
            elif column.derived:
                function, source = column.derived
                days = cells[source].days(column.date_order, column.first_year, local=True)
                if (wrong := np.isnan(days) & ~cells[source].missing).any():
                    index = int(wrong.argmax())
                    raise _not_a_date(batch, index, cells[source].text(index), source)
                derived[column.name] = Cells.of_numbers(dates.part_of(days, function))
        return {**cells, **derived} if derived else cells

    def gaps(self, batch: Batch, cells: Mapping[str, Cells]) -> dict[str, np.ndarray]:
        """Mark the rows that lack a value, for each column that has gaps and no fill."""
        used = ((name, column) for name, column in cells.items() if name in self._required)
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

    def filled(self, cells: Mapping[str, Cells], rows: np.ndarray) -> dict[str, int]:
        """Count the gaps that are filled in these rows."""
        sources = dict.fromkeys(c.source for c in self._columns if c.fill is not None)
        counts = {name: int(np.count_nonzero(cells[name].missing & rows)) for name in sources}
        return {name: count for name, count in counts.items() if count}

    def usable(
        self, batch: Batch, cells: Mapping[str, Cells]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Mark the rows that lack no value and have some weight. Give also their weights.

        The cells must include the derived ones.
        """
        rows = ~any_of([batch.blank(), *self.gaps(batch, cells).values()], batch.size)
        expression = self.schema.weights
        if expression is None:
            return rows, None
        own = (self.schema.by_name[name] for name in expression.columns)
        values = {c.name: self._numbers(batch, cells[c.name], c, rows) for c in own}
        weights = _evaluate(batch, Term(expression, ()), values, rows)
        if (weights < 0).any():
            place = batch.place(np.flatnonzero(rows)[(weights < 0).argmax()])
            raise ValueError(f"{place}: the weight {quoted(expression.name)} is negative.")
        rows[rows] = weights != 0
        return rows, weights[weights != 0]

    def encode(self, batch: Batch, cells: Mapping[str, Cells]) -> Encoded:
        """Encode the usable rows, but for those with a level that the schema lacks."""
        cells = self.with_derived(batch, cells)
        usable, weights = self.usable(batch, cells)
        levels = {
            name: _filled(index.find(cells[name]), cells[name], self.schema.by_name[name])
            for name, index in self._indexes.items()
        }
        rows, unseen = usable, {}
        for name, numbers in levels.items():
            if (new := (numbers < 0) & usable).any():
                unseen[name] = Unseen(new, index := int(new.argmax()), cells[name].text(index))
                rows = rows & ~new
        if unseen and weights is not None:
            weights = weights[rows[usable]]

        values = {name: _chosen(numbers, rows) for name, numbers in levels.items()}
        for column in self._columns:
            if column.kind != "category":
                values[column.name] = self._numbers(batch, cells[column.name], column, rows)
        features = {j: _evaluate(batch, term, values, rows) for j, term in self._terms.items()}
        targets = [
            _evaluate(batch, Term(target, ()), values, rows) for target in self.schema.targets
        ]
        sparse = self._sparse(batch, cells, rows) if self.schema.sparse_columns else None
        if nested := [name for name in self.keys.names if cells[name].declared == "nested"]:
            raise ValueError(f"{quoted(nested[0])} holds neither numbers nor text to group by.")
        keys = [cells[name].labels(rows, self.keys.keep_spellings) for name in self.keys.names]
        filled = self.filled(cells, rows)
        return Encoded(
            self.schema, rows, unseen, filled, values, features, sparse, targets, weights, keys
        )

    def encode_known(self, batch: Batch, cells: Mapping[str, Cells]) -> Encoded:
        """Encode, and refuse a level that the schema lacks."""
        encoded = self.encode(batch, cells)
        for name, (_, index, text) in encoded.unseen.items():
            labels = listed(self.schema.by_name[name].labels)
            problem = f"is not a level that was fitted. Those are {labels}"
            raise _refusal(batch, index, text, name, problem)
        return encoded

    def _numbers(self, batch: Batch, cells: Cells, column: Column, rows: np.ndarray) -> np.ndarray:
        is_date = column.kind == "date"
        values = cells.days(column.date_order, column.first_year) if is_date else cells.numbers
        values = _chosen(_filled(values, cells, column), rows)
        if (cells.bounds and not is_date) or (finite := np.isfinite(values)).all():
            return values
        wrong = ~finite if self._is_final or is_date else np.isinf(values)
        if not wrong.any():
            return np.where(finite, values, 1.0)
        index = np.flatnonzero(rows)[wrong.argmax()]
        raise (_not_a_date if is_date else _not_finite)(
            batch, index, cells.text(index), column.name
        )

    def _sparse(self, batch: Batch, cells: Mapping[str, Cells], rows: np.ndarray) -> Part:
        names = self.schema.sparse_columns
        if batch.sparse is None:
            columns = [self._numbers(batch, cells[n], self.schema.by_name[n], rows) for n in names]
            return Split.of(side_by_side(columns, int(rows.sum()))).parts[0]
        matrix = _chosen(batch.sparse, rows)
        if (infinite := np.isinf(matrix.data)).any():
            row, j = (places[infinite.argmax()] for places in matrix.tocoo().coords)
            text = str(matrix.data[infinite.argmax()])
            raise _not_finite(batch, np.flatnonzero(rows)[row], text, names[j])
        return matrix


def any_of(masks: Iterable[np.ndarray], size: int) -> np.ndarray:
    return functools.reduce(np.logical_or, masks, np.zeros(size, bool))


def _marks_gaps(column: Column) -> bool:
    return column.derived == (MISSING, column.source)


def _filled(values: np.ndarray, cells: Cells, column: Column) -> np.ndarray:
    if column.fill is None or cells.bounds:
        return values
    return np.where(cells.missing, values.dtype.type(column.fill), values)


def _chosen(values: Part, rows: np.ndarray) -> Part:
    return values if rows.all() else values[rows]


def _refusal(batch: Batch, index: int, text: str, name: str, problem: str) -> ValueError:
    return ValueError(f"{batch.place(index)}: {quoted(text)} in column {quoted(name)} {problem}.")


def _not_finite(batch: Batch, index: int, text: str, name: str) -> ValueError:
    problem = f"is not a finite number. Correct it, or pass {option('na', text)}"
    return _refusal(batch, index, text, name, problem)


def _not_a_date(batch: Batch, index: int, text: str, name: str) -> ValueError:
    problem = "is not a date, or its order is unclear. Write it as 2024-12-31, or pass "
    return _refusal(batch, index, text, name, problem + option("dates"))


def _evaluate(
    batch: Batch, term: Term, values: Mapping[str, np.ndarray], rows: np.ndarray
) -> np.ndarray:
    expression = term.feature
    if expression.is_column:
        return values[expression.columns[0]]
    with np.errstate(all="ignore"):
        result = np.broadcast_to(term.numbers(values), int(np.count_nonzero(rows)))
    if not (finite := np.isfinite(result)).all():
        index, levels = finite.argmin(), {category.name for category in term.categories}
        inputs = (f"{n} is {values[n][index]:g}" for n in expression.columns if n not in levels)
        raise ValueError(
            f"{batch.place(np.flatnonzero(rows)[index])}: {quoted(expression.name)} is "
            f"{result[index]} where {', '.join(inputs)}. Change the expression, or remove such "
            f"rows. If that value means missing in every column, pass it to {option('na')}."
        )
    return result
