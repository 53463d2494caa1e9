"""How a table's columns become numbers. It is fixed by `fit`, and saved with the model."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

from linreg_jax.data.expressions import Expression, clean_name

MAX_TABLE_COLUMNS = 50_000
MAX_LEVELS = 10_000

USUAL_FIRST_YEAR = 1969
"""Where POSIX starts the years of two digits."""

GIVEN_WEIGHTS = "(weights)"
"""The column that stands for weights which came as an array beside the table."""


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "date", "category"] = "number"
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

    def level_numbers(self, spellings: Sequence[str], declared: bool) -> list[int | None]:
        """Find each spelling's level. Another spelling of it will do where there is no doubt."""
        by_key = {level: number for number, level in enumerate(self.levels)}
        if not self.exact:
            return [by_key.get(level_key(spelling)) for spelling in spellings]
        by_label = {label: number for number, label in enumerate(self.labels)}
        if len(set(map(level_key, self.labels))) < len(self.labels):
            by_key = {}
        elif declared:  # a new level "ab" is not "AB", but 2.0 is still 2
            by_key = {k: n for k, n in by_key.items() if re.fullmatch(r"-?\d+|true|false", k)}
        return [by_label[s] if s in by_label else by_key.get(level_key(s)) for s in spellings]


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
                labels = category.labels[category.has_baseline :]
                names += [f"{feature.name}={label}" for label in labels]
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

    def with_roles(self, targets: tuple[Expression, ...], weights: Expression | None) -> "Schema":
        """Keep the features, and the columns that they and the new targets and weights need."""
        names = columns_of([*self.features, *targets, weights])
        columns = tuple(self.by_name.get(name, Column(name)) for name in names)
        return Schema(columns, self.features, targets, weights, self.na, self.decimal_commas)


def columns_of(expressions: Sequence[Expression | None]) -> list[str]:
    return list(dict.fromkeys(name for e in expressions if e is not None for name in e.columns))


def level_key(spelling: str) -> str:
    """Give one key to spellings that differ only in case or spaces, and to 2, 02 and 2.0."""
    key = unicodedata.normalize("NFKC", clean_name(spelling)).casefold()
    code = re.fullmatch(r"(-?)0*(\d+)([.,]00?)?", key)
    return code[1] + code[2] if code else key
