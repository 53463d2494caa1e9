"""How a table's columns become numbers. It is fixed by `fit`, and saved with the model."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Literal

from linreg_jax.data.expressions import Expression

MAX_TABLE_COLUMNS = 50_000
MAX_LEVELS = 20_000_000
MAX_DENSE_LEVELS = 256
"""A category with more makes the rows sparse."""

_MAX_LISTED_FEATURES = 2048
"""An array with more is described as one matrix."""

USUAL_FIRST_YEAR = 1969
"""Where POSIX starts the years of two digits."""

GIVEN_WEIGHTS = "(weights)"
"""The column that stands for weights which came as an array beside the table."""


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "date", "category", "matrix"] = "number"
    levels: tuple[str, ...] = ()
    """A category's levels, as `level_key` gives them or, if that would merge some, as spelled."""
    has_baseline: bool = True
    """Whether the first level goes without an indicator."""
    date_order: str | None = None
    labels: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    """Each level in its commonest spelling."""
    bounds: tuple[float, float] | None = dataclasses.field(default=None, compare=False)
    """The least and greatest value that was fitted."""
    exact: bool = dataclasses.field(default=False, compare=False)
    """Whether the levels were declared, so that each label stands as it is, even "NA"."""
    first_year: int = dataclasses.field(default=USUAL_FIRST_YEAR, compare=False)
    """A year of two digits is one of the hundred that start here."""
    size: int = 1
    """How many columns a matrix stands for."""
    sparse: bool = dataclasses.field(default=False, compare=False)
    """Whether it is mostly zeros, which x does not store."""

    @property
    def width(self) -> int:
        """How many columns of x it fills."""
        return (
            max(len(self.levels) - self.has_baseline, 0) if self.kind == "category" else self.size
        )


@dataclasses.dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    features: tuple[Expression, ...]
    """A category stands for an indicator of each level but the first."""
    targets: tuple[Expression, ...]
    weights: Expression | None = None
    na: tuple[str, ...] = ()
    decimal_commas: bool = dataclasses.field(default=False, compare=False)
    """Whether the fitted files had them. If so, 1.250 in a new file is not taken for a fraction."""
    absorbed: tuple[str, ...] = ()
    """Categories that are not features. Their indicators follow the features in x."""

    @classmethod
    @functools.lru_cache(maxsize=8)
    def for_arrays(cls, features: int, targets: tuple[int, ...]) -> "Schema":
        """Name the columns x1, x2, …, and the targets y or y1, y2, …."""
        listed = features <= _MAX_LISTED_FEATURES
        matrix = Column("x", "matrix", size=features)
        xs = list(map(Column, _numbered("x", features))) if listed else [matrix]
        ys = list(map(Column, _numbered("y", targets[0]) if targets else ["y"]))
        return cls((*xs, *ys), _plain(xs), _plain(ys))

    @functools.cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    def category(self, feature: Expression) -> Column | None:
        column = self.by_name[feature.columns[0]]
        return column if column.kind == "category" else None

    @functools.cached_property
    def starts(self) -> list[int]:
        """Where each feature starts in x, and where the last one stops."""
        return [0, *itertools.accumulate(self.by_name[f.columns[0]].width for f in self.features)]

    @property
    def width(self) -> int:
        """How many numeric features there are."""
        return self.starts[-1]

    @functools.cached_property
    def names(self) -> list[str]:
        """The name of each numeric feature."""
        names: list[str] = []
        for feature in self.features:
            column = self.by_name[feature.columns[0]]
            if column.kind == "category":
                names += map(f"{feature.name}=".__add__, column.labels[column.has_baseline :])
            else:
                names += _numbered("x", column.size) if column.kind == "matrix" else [feature.name]
        return names

    @functools.cached_property
    def categories(self) -> tuple[tuple[int, int], ...]:
        """The (start, stop) of each category's indicators among the numeric features."""
        spans = zip(self.features, itertools.pairwise(self.starts), strict=True)
        return tuple(span for feature, span in spans if self.category(feature))

    @functools.cached_property
    def sparse_columns(self) -> list[str]:
        """The features that are read together, as a sparse matrix."""
        in_other_roles = set(columns_of([*self.targets, self.weights]))
        return [c.name for c in self.columns if c.sparse and c.name not in in_other_roles]

    @functools.cached_property
    def is_sparse(self) -> bool:
        """Whether x is a `Split`."""
        are_sparse = (c.sparse or len(c.levels) > MAX_DENSE_LEVELS for c in self.columns)
        return bool(self.absorbed) or any(are_sparse)

    def with_roles(self, targets: tuple[Expression, ...], weights: Expression | None) -> "Schema":
        """Keep the features, and list a table's columns for them and these targets and weights."""
        is_matrix = any(column.kind == "matrix" for column in self.columns)
        features = tuple(map(Expression.of_column, self.names)) if is_matrix else self.features
        names = dict.fromkeys([*columns_of([*features, *targets, weights]), *self.absorbed])
        columns = tuple(self.by_name.get(name) or Column(name) for name in names)
        return dataclasses.replace(
            self, columns=columns, features=features, targets=targets, weights=weights
        )


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{j + 1}" for j in range(count)]


def _plain(columns: Sequence[Column]) -> tuple[Expression, ...]:
    return tuple(Expression.of_column(column.name) for column in columns)


def columns_of(expressions: Sequence[Expression | None]) -> list[str]:
    return list(dict.fromkeys(name for e in expressions if e is not None for name in e.columns))
