"""Encoded rows as the x, y and weights that are fitted."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.sparse import Part, Places, Split, indicators, with_values
from linreg_jax.data.keys import Labels
from linreg_jax.data.schema import Schema

_CHUNK_VALUES = 1 << 22


class Chunk(NamedTuple):
    x: Any
    """An array, or a `Split` if the table has large categories or sparse columns."""
    y: np.ndarray
    weights: np.ndarray | None


class Unseen(NamedTuple):
    """The rows that are left out because the schema lacks their level of one category."""

    rows: np.ndarray
    first: int
    text: str


class Encoded(NamedTuple):
    """A batch's complete rows. A category is still one column, of its levels' numbers."""

    schema: Schema
    complete: np.ndarray
    """Marks those rows among all of the batch's."""
    unseen: dict[str, Unseen]
    filled: dict[str, int]
    """How many gaps were filled in each column."""
    values: dict[str, np.ndarray]
    features: dict[int, np.ndarray]
    """The numbers of each term that has any, by its place. Those of the others are in `sparse`."""
    sparse: Part | None
    targets: list[np.ndarray]
    weights: np.ndarray | None
    keys: list[Labels]

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.complete))

    def chunks(self) -> Iterator[Chunk]:
        """Spread the categories into indicators. Dense ones come a few rows at a time."""
        count, is_sparse = self.size, self.schema.is_sparse
        size = max(1024, count if is_sparse else _CHUNK_VALUES // max(self.schema.width, 1))
        return (
            self.chunk(slice(start, min(start + size, count))) for start in range(0, count, size)
        )

    def chunk(self, rows: slice) -> Chunk:
        """Give some of the rows or, if they are sparse, all."""
        x = self._split(rows.stop) if self.schema.is_sparse else self._dense(rows)
        y = side_by_side([target[rows] for target in self.targets], len(x))
        return Chunk(x, y, None if self.weights is None else self.weights[rows])

    def _dense(self, rows: slice) -> np.ndarray:
        schema = self.schema
        x = np.empty((schema.width, rows.stop - rows.start))
        for j, (term, start) in enumerate(zip(schema.terms, schema.starts, strict=False)):
            if not term.categories:
                x[start] = self.features[j][rows]
                continue
            own = x[start : start + term.width]
            columns = term.columns({c.name: self.values[c.name][rows] for c in term.categories})
            np.equal(columns, np.arange(term.width)[:, None], out=own)
            if term.has_numbers:
                own *= self.features[j][rows]
        return x.T

    def _split(self, count: int) -> Split:
        """Give the numbers, any sparse columns, and a part for each term with categories.

        The parts that are only indicators come last, and the absorbed last of all.
        """
        schema, terms, starts = self.schema, self.schema.terms, self.schema.starts
        numeric = [j for j in self.features if not terms[j].categories]
        parts = [side_by_side([self.features[j] for j in numeric], count)]
        places: list[Places] = [np.take(starts, numeric)]
        with_levels = [j for j, term in enumerate(terms) if term.categories]
        if self.sparse is not None:
            parts.append(self.sparse)
            places.append(np.delete(starts[:-1], numeric + with_levels))
        for j in sorted(with_levels, key=lambda j: not terms[j].has_numbers):
            part = _indicators(terms[j].columns(self.values), terms[j].width)
            if terms[j].has_numbers and part.nnz:
                part = with_values(part, part.data * self.features[j])
            parts.append(part)
            places.append(slice(starts[j], starts[j + 1]))
        start = schema.width
        for name in schema.absorbed:
            parts.append(indicators(self.values[name], width := schema.by_name[name].width))
            places.append(slice(start, start := start + width))
        return Split(tuple(parts), tuple(places))


def side_by_side(columns: list[np.ndarray], count: int) -> np.ndarray:
    return np.array(columns, np.float64).reshape(len(columns), count).T


def _indicators(columns: np.ndarray, width: int) -> Part:
    if width == 0:  # there is no column in which to store the baseline's 0
        return Split.of(np.empty((len(columns), 0))).parts[0]
    return indicators(columns + 1, width + 1, has_baseline=True)
