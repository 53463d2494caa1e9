"""Encoded rows as the x, y and weights that are fitted."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.sparse import Part, Split, indicators
from linreg_jax.data.keys import Labels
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
    unseen: dict[str, np.ndarray]
    """Marks, for each category, the rows that were left out for a level that the schema lacks."""
    values: dict[str, np.ndarray]
    features: dict[int, np.ndarray]
    """By their place in the schema. All the others are in `sparse`."""
    sparse: Part | None
    targets: list[np.ndarray]
    weights: np.ndarray | None
    keys: list[Labels]

    def chunks(self) -> Iterator[Chunk]:
        """Spread the categories into indicators. Dense ones come a few rows at a time."""
        count, is_sparse = int(np.count_nonzero(self.complete)), self.schema.is_sparse
        size = max(1024, count if is_sparse else _CHUNK_VALUES // max(self.schema.width, 1))
        for start in range(0, count, size):
            rows = slice(start, min(start + size, count))
            x = self._split(count) if is_sparse else self._dense(rows)
            y = side_by_side([target[rows] for target in self.targets], len(x))
            yield Chunk(x, y, None if self.weights is None else self.weights[rows])

    def _dense(self, rows: slice) -> np.ndarray:
        schema = self.schema
        x = np.empty((schema.width, rows.stop - rows.start))
        for feature, values, j in zip(
            schema.features, self.features.values(), schema.starts, strict=False
        ):
            if category := schema.category(feature):
                levels = np.arange(category.has_baseline, len(category.levels))[:, None]
                np.equal(values[rows], levels, out=x[j : j + len(levels)])
            else:
                x[j] = values[rows]
        return x.T

    def _split(self, count: int) -> Split:
        """Give the numbers, any sparse columns, and a part for each category, the absorbed last."""
        schema, starts = self.schema, np.array(self.schema.starts[:-1])
        categories = {j: schema.category(schema.features[j]) for j in self.features}
        numeric = [j for j, category in categories.items() if not category]
        parts = [side_by_side([self.features[j] for j in numeric], count)]
        places = [starts[numeric]]
        if self.sparse is not None:
            parts.append(self.sparse)
            places.append(np.delete(starts, list(self.features)))
        absorbed = [schema.by_name[name] for name in schema.absorbed]
        for category in (*filter(None, categories.values()), *absorbed):
            parts.append(_indicators(self.values[category.name], category))
        ends = itertools.accumulate((c.width for c in absorbed), initial=schema.width)
        spans = (slice(*span) for span in (*schema.categories, *itertools.pairwise(ends)))
        return Split(tuple(parts), (*places, *spans))


def side_by_side(columns: list[np.ndarray], count: int) -> np.ndarray:
    return np.array(columns, np.float64).reshape(len(columns), count).T


def _indicators(codes: np.ndarray, category: Column) -> Part:
    if category.width == 0:  # there is no column in which to store the baseline's 0
        return Split.of(np.empty((len(codes), 0))).parts[0]
    return indicators(codes, len(category.levels), category.has_baseline)
