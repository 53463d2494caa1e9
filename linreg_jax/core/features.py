"""Powers and interactions of features, for NumPy and JAX alike. It loads no JAX."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from linreg_jax.core.arrays import AnyArray, Rows

MAX_COLUMNS = 20_000
MAX_DEGREE = 100


@dataclasses.dataclass(frozen=True)
class Terms:
    """The products of up to `degree` features, lower degrees first."""

    features: int
    degree: int = 1
    categories: tuple[tuple[int, int], ...] = ()
    """The (start, stop) of each category's indicators. No term has two factors from one."""

    def __post_init__(self) -> None:
        if not isinstance(self.degree, numbers.Integral) or not 1 <= self.degree <= MAX_DEGREE:
            raise ValueError(
                f"degree is {self.degree!r}. It must be a whole number from 1 to {MAX_DEGREE}."
            )
        if self.degree > 1:
            self.check_size()

    def check_size(self) -> None:
        """Refuse more columns than a dense design may have."""
        if self.count > MAX_COLUMNS:
            raise ValueError(
                f"The design would have {self.count:,} columns ({self.features:,} features at "
                f"degree {self.degree}), and the limit is {MAX_COLUMNS:,}. "
                "Use fewer features or a lower degree."
            )

    def _partners(self) -> list[int]:
        """Give, for each feature, the first feature that it may be multiplied by."""
        first = list(range(self.features))
        for start, stop in self.categories:
            first[start:stop] = [stop] * (stop - start)
        return first

    def _levels(self) -> Iterator[tuple[list[int], int]]:
        """Yield for each degree above 1 how it is built from the degree below, and its size.

        Feature j multiplies the terms of the degree below from the j-th start onwards.
        """
        partners, offsets = self._partners(), list(range(self.features + 1))
        for _ in range(1, self.degree):
            starts = [offsets[partner] for partner in partners]
            offsets = [0, *itertools.accumulate(offsets[-1] - start for start in starts)]
            yield starts, offsets[-1]

    @functools.cached_property
    def count(self) -> int:
        return self.features + (sum(size for _, size in self._levels()) if self.degree > 1 else 0)

    def expand(self, features: Any, concatenate: Callable[[Sequence[Any]], Any]) -> Any:
        """Turn an array with a row for each feature into one with a row for each term."""
        levels = [features]
        for starts, size in self._levels():
            if size:
                parts = [features[j : j + 1] * levels[-1][i:] for j, i in enumerate(starts)]
                levels.append(concatenate(parts))
        return concatenate(levels)

    @functools.cached_property
    def factors(self) -> list[tuple[int, ...]]:
        """List the features that each term multiplies: (0, 0, 1) is x₀²·x₁."""
        levels: list[list[tuple[int, ...]]] = [[(j,) for j in range(self.features)]]
        for starts, _ in self._levels():
            levels.append([(j, *term) for j, i in enumerate(starts) for term in levels[-1][i:]])
        return [term for level in levels for term in level]

    def multiples(self, term: int) -> list[int]:
        """List the terms that have this term as a factor, itself included."""
        if len(self.factors[term]) == self.degree:
            return [term]
        divisor = Counter(self.factors[term])
        return [i for i in range(term, self.count) if divisor <= Counter(self.factors[i])]

    def names(self, features: Sequence[str]) -> list[str]:
        """Name each term, as in "size^2*age"."""
        if self.degree == 1:
            return list(features)
        atoms = [f"({name})" if set(name) & set("+-*/^= ") else name for name in features]
        products = [
            "*".join(atoms[j] + (f"^{p}" if p > 1 else "") for j, p in Counter(term).items())
            for term in self.factors[self.features :]
        ]
        return [*features, *products]


@dataclasses.dataclass(frozen=True)
class Basis:
    """The terms of (x − centre) / scale, which are far less collinear than plain powers."""

    centre: AnyArray
    scale: AnyArray
    """Powers of two, so that dividing by them is exact."""
    terms: Terms = dataclasses.field(metadata={"static": True})

    @classmethod
    def plain(cls, terms: Terms) -> Basis:
        return cls(np.zeros(terms.features), np.ones(terms.features), terms)

    def astype(self, dtype: Any) -> Basis:
        return Basis(self.centre.astype(dtype), self.scale.astype(dtype), self.terms)

    def expand(self, x: AnyArray) -> AnyArray:
        """Give the design's columns. At degree 1 these are x's own."""
        if self.terms.degree == 1:
            return x
        scaled = ((x - self.centre[None]) / self.scale[None]).T
        if isinstance(scaled, np.ndarray):
            scaled = np.ascontiguousarray(scaled)
        return self.terms.expand(scaled, scaled.__array_namespace__().concatenate).T

    def __call__(self, rows: Rows) -> Rows:
        return rows._replace(x=self.expand(rows.x))

    def to_plain(self, theta: np.ndarray, number: Callable[[float], Any] = float) -> np.ndarray:
        """Turn coefficients in this basis, the intercept first, into those of the plain powers.

        With `number=Fraction` and an array of fractions the change is exact.
        """
        if self.terms.degree == 1:
            return theta
        terms = [(), *self.terms.factors]
        position = {term: i for i, term in enumerate(terms)}
        for j in range(self.terms.features):
            centre, scale = number(self.centre[j]), number(self.scale[j])
            before, theta = theta, theta.copy()
            for i, term in enumerate(terms):
                if power := term.count(j):
                    # ((x − c) / s)ᵖ = Σ C(p, q) · xᵠ · (−c)ᵖ⁻ᵠ / sᵖ. Lower terms come first.
                    theta[i], at = before[i] / scale**power, term.index(j)
                    for lost in range(1, power + 1):
                        lower = position[term[:at] + term[at + lost :]]
                        theta[lower] += theta[i] * math.comb(power, lost) * (-centre) ** lost
        return theta
