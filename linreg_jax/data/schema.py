"""How a table's columns become numbers. It is fixed by `fit`, and saved with the model."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from linreg_jax.data.expressions import Expression
from linreg_jax.data.terms import Term, terms_of

MAX_TABLE_COLUMNS = 50_000
MAX_LEVELS = 20_000_000
MAX_DENSE_LEVELS = 256
"""A category or a product of some with more makes the rows sparse."""

_MAX_LISTED_FEATURES = 2048
"""An array with more is described as one matrix."""

USUAL_FIRST_YEAR = 1969
"""Where POSIX starts the years of two digits."""

MISSING = "missing"
"""The function that marks a column's gaps."""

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
    """The least and greatest value that was fitted, or date of which this is a part."""
    exact: bool = dataclasses.field(default=False, compare=False)
    """Whether the levels were declared, so that each label stands as it is, even "NA"."""
    first_year: int = dataclasses.field(default=USUAL_FIRST_YEAR, compare=False)
    """A year of two digits is one of the hundred that start here."""
    size: int = 1
    """How many columns a matrix stands for."""
    sparse: bool = dataclasses.field(default=False, compare=False)
    """Whether it is mostly zeros, which x does not store."""
    derived: tuple[str, str] | None = None
    """A function such as "month", and the table's column from which it makes this one."""
    unit: str | None = dataclasses.field(default=None, compare=False)
    """A word that may follow its numbers, such as "kg"."""
    fill: float | None = None
    """What stands for a missing value, if such rows are kept: a number, or a level's or -1."""

    @property
    def source(self) -> str:
        """The table's column from which it is read."""
        return self.derived[1] if self.derived else self.name

    @property
    def width(self) -> int:
        """How many columns of x it fills by itself."""
        return (
            max(len(self.levels) - self.has_baseline, 0) if self.kind == "category" else self.size
        )


@dataclasses.dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    features: tuple[Expression, ...]
    """One that holds categories stands for several columns of x, as its `Term` says."""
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

    def __getstate__(self) -> dict[str, Any]:
        """Pickle nothing that is only cached."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def terms(self) -> list[Term]:
        return terms_of(self.features, self.by_name, self.absorbed)

    def category(self, feature: Expression) -> Column | None:
        """Give the category that a feature is, if it is no more than one."""
        column = self.by_name[feature.columns[0]]
        return column if column.kind == "category" and feature.is_column else None

    @functools.cached_property
    def starts(self) -> list[int]:
        """Where each feature starts in x, and where the last one stops."""
        widths = (t.width * self.by_name[t.feature.columns[0]].size for t in self.terms)
        return [0, *itertools.accumulate(widths)]

    @property
    def width(self) -> int:
        """How many numeric features there are."""
        return self.starts[-1]

    @functools.cached_property
    def names(self) -> list[str]:
        """The name of each numeric feature."""
        names: list[str] = []
        for term in self.terms:
            column = self.by_name[term.feature.columns[0]]
            names += _numbered("x", column.size) if column.kind == "matrix" else term.names()
        return names

    @functools.cached_property
    def categories(self) -> tuple[tuple[int, int], ...]:
        """The (start, stop) of the indicators of each category, or product of only categories."""
        spans = zip(self.terms, itertools.pairwise(self.starts), strict=True)
        return tuple(span for term, span in spans if not term.has_numbers)

    @functools.cached_property
    def ranks(self) -> np.ndarray:
        """Of columns that explain one another, the highest in rank is left out.

        That is the last or, within a product, its baseline. So in an event study whose absorbed
        effects span the sum of treated*year, the years are measured against the baseline.
        """
        ranks = np.arange(self.width, dtype=float)
        for term, (start, stop) in zip(self.terms, itertools.pairwise(self.starts), strict=True):
            if term.categories and not term.feature.is_column:
                ranks[start:stop][term.at_baseline] = stop - 0.5
        return ranks

    @functools.cached_property
    def sparse_columns(self) -> list[str]:
        """The features that are read together, as a sparse matrix."""
        in_other_roles = set(columns_of([*self.targets, self.weights]))
        return [c.name for c in self.columns if c.sparse and c.name not in in_other_roles]

    @functools.cached_property
    def is_sparse(self) -> bool:
        """Whether x is a `Split`."""
        has_many = any(math.prod(term.shape) > MAX_DENSE_LEVELS for term in self.terms)
        return has_many or bool(self.absorbed) or any(column.sparse for column in self.columns)

    def with_roles(self, targets: tuple[Expression, ...], weights: Expression | None) -> "Schema":
        """Keep the features, and list a table's columns for them and these targets and weights."""
        is_matrix = any(column.kind == "matrix" for column in self.columns)
        features = tuple(map(Expression.of_column, self.names)) if is_matrix else self.features
        names = dict.fromkeys([*columns_of([*features, *targets, weights]), *self.absorbed])
        columns = tuple(self.by_name.get(name) or Column(name) for name in names)
        return dataclasses.replace(
            self, columns=columns, features=features, targets=targets, weights=weights
        )


def gap_indicator(source: str) -> Column:
    return Column(f"{MISSING}({source})", derived=(MISSING, source))


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{j + 1}" for j in range(count)]


def _plain(columns: Sequence[Column]) -> tuple[Expression, ...]:
    return tuple(Expression.of_column(column.name) for column in columns)


def columns_of(expressions: Sequence[Expression | None]) -> list[str]:
    return list(dict.fromkeys(name for e in expressions if e is not None for name in e.columns))
