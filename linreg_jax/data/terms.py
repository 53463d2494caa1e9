"""The columns of x for which a feature stands, when it is a category or a product with some.

A product has a column for each combination of its categories' levels, but for those that simpler
features give already. So beside `age`, the product `age*town` has no column for the baseline, and
without it one for every town. Either way each town has a slope of its own.
"""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from linreg_jax.data.expressions import Expression

if TYPE_CHECKING:
    from linreg_jax.data.schema import Column


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    feature: Expression
    categories: tuple["Column", ...]
    given: frozenset[tuple[bool, ...]] = frozenset()
    """The combinations with no column, by which of their categories are not at the baseline."""

    @property
    def has_numbers(self) -> bool:
        """Whether it is anything but indicators."""
        return len(self.feature.factors) > len(self.categories)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(category.levels) for category in self.categories)

    @functools.cached_property
    def width(self) -> int:
        others = [max(levels - 1, 0) for levels in self.shape]
        without = sum(math.prod(itertools.compress(others, varied)) for varied in self.given)
        return max(math.prod(self.shape) - without, 0)

    @functools.cached_property
    def kept(self) -> np.ndarray:
        """Marks the combinations that have a column, the last category changing fastest."""
        kept = np.ones(self.shape, bool)
        for varied in self.given:
            kept[tuple(slice(1, None) if is_varied else slice(1) for is_varied in varied)] = False
        return kept.ravel()

    @property
    def at_baseline(self) -> np.ndarray:
        """Mark its columns in which some category is at its first level."""
        marks = np.ones(self.shape, bool)
        marks[(slice(1, None),) * len(self.shape)] = False
        return marks.ravel()[self.kept]

    @functools.cached_property
    def _columns(self) -> np.ndarray:
        return np.where(self.kept, np.cumsum(self.kept, dtype=np.int32) - 1, np.int32(-1))

    def columns(self, levels: Mapping[str, np.ndarray]) -> np.ndarray:
        """Give the one column of each row that is not 0, or -1, from the numbers of its levels."""
        first, *others = self.categories
        combination = levels[first.name]
        for category in others:
            combination = combination * len(category.levels) + levels[category.name]
        return self._columns[combination]

    def numbers(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Give what multiplies the indicators."""
        ones = dict.fromkeys((category.name for category in self.categories), np.float64(1))
        return self.feature.evaluate(collections.ChainMap(ones, values))  # type: ignore[arg-type]

    def names(self) -> list[str]:
        if self.feature.is_column and self.categories:
            (category,) = self.categories
            return list(map(f"{self.feature.name}=".__add__, category.labels[len(self.given) :]))
        if not self.categories:
            return [self.feature.name]
        template = self.feature.template([category.name for category in self.categories])
        levels = ([f"({c.name}={label})" for label in c.labels] for c in self.categories)
        combinations = itertools.compress(itertools.product(*levels), self.kept)
        return list(itertools.starmap(template.format, combinations))


def terms_of(
    features: Sequence[Expression], columns: Mapping[str, "Column"], absorbed: Sequence[str]
) -> list[Term]:
    def categories(feature: Expression) -> tuple["Column", ...]:
        found = (columns[name] for name in feature.columns)
        return tuple(c for c in found if c.kind == "category" and feature.has_factor(c.name))

    terms = [Term(feature, categories(feature)) for feature in features]
    if not any(term.categories for term in terms):
        return terms
    # What is fitted so far: the factors that are numbers, and the categories by which they vary.
    fitted: set[tuple[tuple[str, ...], frozenset[str]]] = {((), frozenset([n])) for n in absorbed}
    if absorbed or all(column.has_baseline for column in columns.values()):
        fitted.add(((), frozenset()))
    for j, term in sorted(enumerate(terms), key=lambda item: len(item[1].categories)):
        names = [category.name for category in term.categories]
        numbers = term.feature.other_factors(names)
        effects = {
            varied: (numbers, frozenset(itertools.compress(names, varied)))
            for varied in itertools.product((False, True), repeat=len(names))
        }
        given = {varied for varied, effect in effects.items() if effect in fitted}
        if term.feature.is_column and names:
            given = {(False,)} if term.categories[0].has_baseline else set()
        terms[j] = dataclasses.replace(term, given=frozenset(given))
        fitted.update(effects.values())
    return terms
