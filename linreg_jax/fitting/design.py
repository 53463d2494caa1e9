"""The columns that are fitted: a schema's features, and the powers taken of them."""

import dataclasses
import functools
import numbers
from collections import Counter
from typing import Any

import numpy as np

from linreg_jax.core.features import Basis, Terms
from linreg_jax.core.sparse import Split, dense
from linreg_jax.data.expressions import find_column
from linreg_jax.data.messages import listed, quoted
from linreg_jax.data.schema import Schema
from linreg_jax.data.terms import Term


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    schema: Schema
    basis: Basis
    one_target: bool
    input_eps: np.ndarray
    """How coarsely each feature was rounded before we saw it."""
    ranks: np.ndarray | None = None
    """The schema's, for columns that were taken from another schema's."""

    def _key(self) -> tuple[object, ...]:
        return (
            self.schema,
            self.basis.terms,
            self.basis.centre.tobytes(),
            self.basis.scale.tobytes(),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Design) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    @functools.cached_property
    def names(self) -> list[str]:
        """The name of each entry of θ, no two alike."""
        names = ["intercept", *self.basis.terms.names(self.schema.names)]
        seen: Counter[str] = Counter()
        for j, name in enumerate(names if len(set(names)) < len(names) else []):
            seen[name] += 1
            names[j] = name if seen[name] == 1 else f"{name} ({seen[name]})"
        return names

    def names_of(self, columns: np.ndarray) -> list[str]:
        """Name a few of the design's columns, without naming the millions that there may be."""
        schema = self.schema
        if self.basis.terms.degree > 1 or not schema.is_sparse:
            return [self.names[1 + column] for column in columns]
        names, of_term = [], functools.cache(Term.names)
        places = np.searchsorted(schema.starts, columns, "right") - 1
        for column, place in zip(columns, places, strict=True):
            term, within = schema.terms[place], column - schema.starts[place]
            if category := schema.category(term.feature):
                names.append(
                    f"{term.feature.name}={category.labels[within + category.has_baseline]}"
                )
            else:
                names.append(of_term(term)[within])
        return names

    def listed(self, columns: np.ndarray, limit: int = 12) -> str:
        return listed(self.names_of(columns[:limit]), limit, total=len(columns))

    def columns_named(self, name: str | int, user: str) -> slice:
        """Find a term, all the columns of a feature, or the column with this number."""
        count, features = self.basis.terms.count, [feature.name for feature in self.schema.features]
        if not isinstance(name, str):
            if type(name) is bool or not (isinstance(name, numbers.Integral) and 0 <= name < count):
                raise ValueError(
                    f"{user} has {name!r}. It takes names, or numbers from 0 to {count - 1}."
                )
            return slice(name, name + 1)
        if feature := find_column(name, features):
            return slice(*self.schema.starts[features.index(feature) :][:2])
        if name not in self.names[1:]:
            choices = features if len(features) > 1 else self.names[1:]
            raise ValueError(
                f"{user} names {quoted(name)}, which is not a feature. "
                f"Choose from {listed(choices)}."
            )
        return slice(place := self.names.index(name, 1) - 1, place + 1)

    def expand(self, x: Any) -> Any:
        """Give the design's columns, and after them any absorbed indicators."""
        if self.basis.terms.degree == 1:
            return x
        if not self.schema.absorbed:
            return self.basis.expand(dense(x))
        is_feature = np.arange(x.shape[1]) < self.schema.width
        powers, levels = self.basis.expand(dense(x.columns(is_feature))), x.columns(~is_feature)
        places = (np.r_[own] + powers.shape[1] for own in levels.places)
        return Split((powers, *levels.parts), (slice(0, powers.shape[1]), *places))

    @property
    def targets(self) -> list[str]:
        return [target.name for target in self.schema.targets]


def terms_for(schema: Schema, degree: int) -> Terms:
    return Terms(schema.width, degree, schema.categories)
