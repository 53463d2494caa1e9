"""How a table's columns become numbers. It is fixed by `fit`, and saved with the model."""

import dataclasses
import functools
import unicodedata
from collections.abc import Sequence
from typing import Literal

from linreg_jax.data.expressions import Expression, clean_name

MAX_TABLE_COLUMNS = 50_000
MAX_LEVELS = 10_000


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "date", "category"] = "number"
    levels: tuple[str, ...] = ()
    """A category's levels, as `level_key` gives them. The first is the baseline."""
    date_order: str | None = None
    labels: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    """Each level in its commonest spelling."""
    bounds: tuple[float, float] | None = dataclasses.field(default=None, compare=False)
    """The least and greatest value that was fitted."""


@dataclasses.dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    features: tuple[Expression, ...]
    """A category stands for an indicator of each level but the first."""
    targets: tuple[Expression, ...]
    weights: Expression | None = None
    na: tuple[str, ...] = ()

    @classmethod
    @functools.lru_cache(maxsize=8)
    def for_arrays(cls, features: int, targets: tuple[int, ...]) -> "Schema":
        """Name the columns x1, x2, …, and the targets y or y1, y2, …."""
        xs = [f"x{j + 1}" for j in range(features)]
        ys = [f"y{j + 1}" for j in range(targets[0])] if targets else ["y"]
        x_terms, y_terms = (tuple(map(Expression.of_column, names)) for names in (xs, ys))
        return cls(tuple(map(Column, xs + ys)), x_terms, y_terms)

    @functools.cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    def category(self, feature: Expression) -> Column | None:
        column = self.by_name[feature.columns[0]]
        return column if column.kind == "category" else None

    @functools.cached_property
    def _layout(self) -> tuple[list[str], tuple[tuple[int, int], ...]]:
        names: list[str] = []
        categories = []
        for feature in self.features:
            if category := self.category(feature):
                start = len(names)
                names += [f"{feature.name}={label}" for label in category.labels[1:]]
                categories.append((start, len(names)))
            else:
                names.append(feature.name)
        return names, tuple(categories)

    @property
    def names(self) -> list[str]:
        """The name of each numeric feature."""
        return self._layout[0]

    @property
    def categories(self) -> tuple[tuple[int, int], ...]:
        """The (start, stop) of each category's indicators among the numeric features."""
        return self._layout[1]

    def for_prediction(self) -> "Schema":
        """Keep only what the features need."""
        needed = set(columns_of(self.features))
        columns = tuple(column for column in self.columns if column.name in needed)
        return Schema(columns, self.features, (), None, self.na)


def columns_of(expressions: Sequence[Expression | None]) -> list[str]:
    return list(dict.fromkeys(name for e in expressions if e is not None for name in e.columns))


def level_key(spelling: str) -> str:
    """Give one key to spellings that differ only in case or spaces, and to "2" and "2.0"."""
    key = unicodedata.normalize("NFKC", clean_name(spelling)).casefold()
    for mark in ".,":
        whole, _, fraction = key.partition(mark)
        if whole.lstrip("-").isdigit() and fraction in ("0", "00"):
            return whole
    return key
