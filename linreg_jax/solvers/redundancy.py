"""Find the columns that carry nothing of their own, and take them out of a factor.

The rule is that of `core.redundancy`. Here it meets the design's terms and categories.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import EPS
from linreg_jax.core.features import Basis, Terms
from linreg_jax.core.redundancy import (
    DOUBTFUL,
    doubt,
    effect_error,
    explains,
    is_redundant,
    rounding_noise,
    share_after,
)
from linreg_jax.solvers.factor import Factor, add_rows, solve_triangle
from linreg_jax.solvers.relations import Relations

type Recipes = dict[int, tuple[np.ndarray, float]]
"""For each column that went, the sum of columns that cancels it, and what that sum leaves."""


@dataclasses.dataclass(frozen=True)
class Rounding:
    """How far rounding has moved each of the design's columns."""

    terms: Terms
    mean: np.ndarray
    sd: np.ndarray
    size: np.ndarray
    """The root mean square before centring, which is what the input was rounded to a share of."""
    input_eps: np.ndarray
    working_eps: float
    resolution: Callable[[np.ndarray], float] = lambda recipe: 0.0
    """How much of a sum of columns the factor itself cannot tell from nothing."""

    @classmethod
    def of(
        cls, basis: Basis, mean: np.ndarray, sd: np.ndarray, input_eps: np.ndarray, eps: float
    ) -> "Rounding":
        powers = np.zeros(len(mean) - basis.terms.features)
        size = np.hypot(mean + np.append(basis.centre / basis.scale, powers), sd)
        return cls(basis.terms, mean, sd, size, np.append(input_eps, powers + EPS), eps)

    @property
    def barely_varies(self) -> np.ndarray:
        return self.sd <= self.input_eps * self.size

    @property
    def noise(self) -> np.ndarray:
        return rounding_noise(self.size, self.sd, EPS, self.working_eps)

    def as_moments_resolve(self, whitened_by: Factor | None = None) -> "Rounding":
        """Also count as nothing what moments square away: √eps of the terms that were summed."""

        def resolution(recipe: np.ndarray) -> float:
            terms = recipe * self.sd
            if whitened_by is not None:
                within = whitened_by.columns < len(recipe)
                terms = whitened_by.root[:, within] @ recipe[whitened_by.columns[within]]
            return 8 * self.working_eps**0.5 * float(np.linalg.norm(terms))

        return dataclasses.replace(self, resolution=resolution)

    def doubt(self, column: int, share: float) -> np.ndarray:
        """Give how far each column may be off, when the question is whether they explain this one.

        It is at least a `share` of its deviation. Numbers that were saved together were rounded
        alike, and a column that was computed from rounded ones is not their copy. So beyond that
        it is this column's own rounding that decides.
        """
        if column < self.terms.features:
            return doubt(self.size, self.sd, self.input_eps[column], share)
        is_feature = np.arange(len(self.sd)) < self.terms.features
        return is_feature * doubt(self.size, self.sd, self.input_eps, share)

    def varying(self, with_multiples: bool, ranks: np.ndarray) -> np.ndarray:
        """List the columns that are not constant nor, if asked, a multiple of a constant.

        Indicators come first, those of the largest category foremost. So where a category explains
        a column, it is that column that goes, and not some level. Otherwise the features
        go by their `ranks`.
        """
        out = self.sd <= EPS * self.size
        out[self.multiples(np.flatnonzero(out) if with_multiples else [])] = True
        precedence = np.zeros(len(out))
        for start, stop in self.terms.categories:
            precedence[start:stop] = start - stop
        ranks = np.append(ranks, np.full(len(out), np.inf))[: len(out)]
        order = np.lexsort((ranks, precedence))
        return order[~out[order]]

    def multiples(self, columns: np.ndarray | list[int]) -> list[int]:
        if self.terms.degree == 1:
            return list(columns)
        return [i for c in columns for i in self.terms.multiples(int(c)) if i < len(self.sd)]


def relations(rounding: Rounding, found: Recipes) -> Relations:
    """Gather the recipe and the residual of each column that was left out."""
    columns = list(found)
    recipes = np.reshape([recipe for recipe, _ in found.values()], (-1, len(rounding.sd))).T
    residuals = np.array([residual for _, residual in found.values()])
    tolerance = 10 * residuals + 1e-4 * rounding.sd[columns]
    tolerance += 2e-7 * rounding.size @ abs(recipes)  # for new rows in float32
    return Relations(np.vstack([-rounding.mean @ recipes, recipes]), tolerance)


class Pruned(NamedTuple):
    factor: Factor
    recipes: Recipes
    doubtful: list[int]
    """The columns that stayed only because they explain a target."""


def _effect_error(factor: Factor, variance: np.ndarray, dof: int, eps: float) -> np.ndarray:
    return effect_error(variance, dof, np.hypot(factor.y_mean, factor.y_sd), eps)


def without_jitter(factor: Factor, rounding: Rounding, rows: int) -> Factor:
    """Drop the columns that only rounding moves, and no others: a penalty shares out the rest."""
    kept = ~rounding.barely_varies[factor.columns]
    for place in np.flatnonzero(~kept):
        effect = factor.root[:, place] @ factor.target / factor.sd[place]
        variance = np.maximum(factor.y_sd**2 - effect**2, 0)
        error = _effect_error(factor, variance, rows - 2, rounding.working_eps)
        kept[place] = explains(effect, error, rows - 2)
    return factor.keeping(kept)


def without_redundant(
    factor: Factor, rounding: Rounding, dof: int, refuted: frozenset[int] = frozenset()
) -> Pruned:
    """Drop each column that the others explain, and the higher terms that contain it.

    `dof` counts the rows less all columns. Doubtful columns that are `refuted` go in any case.
    """
    columns = factor.columns
    coarsest = doubt(rounding.size, rounding.sd, rounding.input_eps.max(initial=0), DOUBTFUL)
    coarsest = (coarsest + rounding.noise)[columns]
    if not len(columns) or factor.inflation * (coarsest / factor.sd).max() ** 2 < 1:
        return Pruned(factor, {}, [])
    suspects = abs(factor.root.diagonal()) <= 0.01 * factor.sd + 1e3 * coarsest
    recipes, doubtful = _orthogonalise(factor, suspects, rounding, dof, refuted)
    multiples = np.isin(columns, list(set(rounding.multiples(list(recipes))) - set(recipes)))
    if multiples.any():  # which may have helped to explain others
        return without_redundant(factor.keeping(~multiples), rounding, dof, refuted)
    return Pruned(factor.keeping(~np.isin(columns, list(recipes))), recipes, doubtful)


def _orthogonalise(
    factor: Factor, suspects: np.ndarray, rounding: Rounding, dof: int, refuted: frozenset[int]
) -> tuple[Recipes, list[int]]:
    """Run Gram-Schmidt on what the other columns leave of the suspects, the doubtful ones last."""
    columns, count = factor.columns[suspects].tolist(), int(suspects.sum())
    firm, carried = factor.root[:, ~suspects], np.hstack([factor.root[:, suspects], factor.target])
    root, explained, left = add_rows(
        firm[~suspects], carried[~suspects], firm[suspects], carried[suspects]
    )
    # A row for each suspect: what is left of it, and then the sum of columns that gives that.
    vectors = np.zeros((count, count + len(rounding.sd)))
    vectors[:, :count] = left[:, :count].T
    vectors[:, count + factor.columns[~suspects]] = -solve_triangle(root, explained[:, :count]).T
    vectors[np.arange(count), count + factor.columns[suspects]] = 1

    error = _effect_error(factor, factor.residual_variance, dof, rounding.working_eps)
    basis, size, noise, share = np.empty_like(vectors), 0, rounding.noise, DOUBTFUL
    recipes: Recipes = {}
    doubtful: list[int] = []
    queue = list(zip(columns, vectors, strict=True))
    for turn, (column, vector) in enumerate(queue):
        for _ in range(2):  # the second round removes what rounding left of the first
            vector = vector - (basis[:size, :count] @ vector[:count]) @ basis[:size]
        length, recipe = float(np.linalg.norm(vector[:count])), vector[count:]
        stays = not is_redundant(length - rounding.resolution(recipe), recipe, noise)
        if stays and turn < count and is_redundant(length, recipe, rounding.doubt(column, share)):
            queue.append((column, vector))
            continue
        if stays and turn >= count:
            effect = vector[:count] @ left[:, count:] / length
            stays = column not in refuted and bool(explains(effect, error, dof))
            doubtful += [column] * stays
        if stays:
            basis[size], size = vector / length, size + 1
            share = share_after(share, length, recipe, rounding.sd)
        else:
            recipes[column] = recipe, length
    return recipes, doubtful
