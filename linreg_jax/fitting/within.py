"""Take categories out of a fit: what they leave of x and y has the same slopes and residuals."""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import EPS, Rows
from linreg_jax.core.features import Basis, Terms
from linreg_jax.core.passes import Pass
from linreg_jax.core.redundancy import evident_rounding
from linreg_jax.core.sparse import Split, is_sparse, level_codes
from linreg_jax.data.expressions import Expression
from linreg_jax.data.messages import NO_ROWS
from linreg_jax.data.schema import Column, Schema
from linreg_jax.fitting.design import Design
from linreg_jax.fitting.first_pass import Condensed, checked
from linreg_jax.solvers import effects
from linreg_jax.solvers.effects import Counts, Effects
from linreg_jax.sources import hosts
from linreg_jax.sources.source import Source
from linreg_jax.sources.tallies import Keyed, tally
from linreg_jax.sources.views import View

_KEPT_BYTES = 1 << 29


class Category(NamedTuple):
    column: Column
    start: int
    """Where its indicators start in x."""

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.column.width)


def categories_of(schema: Schema) -> tuple[list[Category], list[Category]]:
    """List the categories that are features, and those that are absorbed."""
    features = zip(map(schema.category, schema.features), schema.starts, strict=False)
    absorbed = [schema.by_name[name] for name in schema.absorbed]
    starts = itertools.accumulate((column.width for column in absorbed), initial=schema.width)
    return [Category(*pair) for pair in features if pair[0]], list(map(Category, absorbed, starts))  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class Layout:
    """Parts a block into the codes of the categories that are taken out, and the other columns."""

    schema: Schema
    categories: list[Category]
    """In order of falling size."""
    basis: Basis | None = None
    """For powers, which go only with absorbed categories."""

    @functools.cached_property
    def kept(self) -> np.ndarray:
        """The design's columns that stay."""
        stays = np.ones(self.basis.terms.count if self.basis else self.schema.width, bool)
        for category in self.categories:
            stays[category.span] &= category.start >= self.schema.width
        return np.flatnonzero(stays)

    @property
    def sizes(self) -> list[int]:
        return [len(category.column.levels) for category in self.categories]

    def codes(self, x: Split) -> list[np.ndarray]:
        def of(category: Category) -> np.ndarray:
            [part] = (part for part, places in x.items() if _is(places, category.span))
            return level_codes(part, category.column.has_baseline)

        return list(map(of, self.categories))

    def features(self, x: Split) -> np.ndarray:
        pieces = [
            (part, np.searchsorted(self.kept, np.r_[places]))
            for part, places in x.items()
            if not any(_is(places, category.span) for category in self.categories)
        ]
        if len(pieces) == 1 and not is_sparse(pieces[0][0]):
            return pieces[0][0]
        return Split(*zip(*pieces, strict=True)).toarray()

    def columns(self, x: Split) -> np.ndarray:
        return self.basis.expand(self.features(x)) if self.basis else self.features(x)


def _is(places: np.ndarray | slice, span: slice) -> bool:
    return isinstance(places, slice) and places == span


class Within(View):
    """The rows less the categories' effects on each of their columns."""

    def __init__(
        self, source: Source, layout: Layout, found: Effects, shares: np.ndarray, names: list[str]
    ) -> None:
        schema = source.schema
        features = tuple(Expression.of_column(f"{j}") for j in range(len(names)))
        features = tuple(
            dataclasses.replace(f, name=n) for f, n in zip(features, names, strict=True)
        )
        inner = Schema(tuple(Column(f"{j}") for j in range(len(names))), features, schema.targets)
        super().__init__(source, self._less_effects, inner)
        self.layout, self.effects, self.shares = layout, found, shares
        self.absorbed_dof, self.taken_out = found.rank - 1, [c.column for c in layout.categories]
        self.level_shares = shares if len(layout.categories) == 1 else None

    @property
    def is_sparse(self) -> bool:
        return False

    def _less_effects(self, block: Rows, with_codes: bool = False) -> Rows:
        codes, x = self.layout.codes(block.x), self.layout.columns(block.x)
        n, k = x.shape[1], len(self.schema.targets)
        left = np.empty((len(x), n + k))
        left[:, :n], left[:, n:] = x, block.y[:, :k]
        for values, own in zip(self.effects.values, codes, strict=True):
            left -= values.take(own, axis=0)
        y = np.column_stack([left[:, n:], block.y[:, k:], *codes]) if with_codes else left[:, n:]
        return Rows(left[:, :n], y, block.weights)

    def with_keys(self) -> Source:
        """After any keys, y also holds the codes of each category that was taken out."""
        with_codes = functools.partial(self._less_effects, with_codes=True)
        return View(self._source.with_keys(), with_codes, self.schema)


class Demeaned(NamedTuple):
    source: Within
    condensed: Condensed
    design: Design
    """That of the whole model."""
    mean: np.ndarray
    sd: np.ndarray
    """Both of the columns that stay and of the targets, before the effects were taken from them."""


def demean(source: Source, layout: Layout) -> Demeaned:
    """Find the effects in one pass, and condense what they leave in a second."""
    source.keep(_KEPT_BYTES)
    schema, (origin, rounding) = source.schema, _first_look(source, layout)

    def deviations(block: Rows) -> Keyed:
        values = np.empty((1 + len(origin), len(block.x)))
        values[0], n = block.weights_or_ones, len(layout.kept)
        np.subtract(layout.columns(block.x).T, origin[:n, None], out=values[1 : 1 + n])
        np.subtract(block.y.T, origin[n:, None], out=values[1 + n :])
        weighted = (
            values if block.weights is None else np.vstack([values[0], values[0] * values[1:]])
        )
        return Keyed(layout.codes(block.x), weighted, np.einsum("ij,ij->i", weighted, values)[1:])

    sums, pairs, squares = tally(source, deviations, layout.sizes, with_pairs=True)
    source.require_same_schema()
    weight = sums[0][0].sum()
    offset = sums[0][1:].sum(axis=1) / weight
    sd = np.sqrt(np.maximum(squares / weight - offset**2, 0))
    counts = Counts([s[0] / weight for s in sums], {key: t / weight for key, t in pairs.items()})
    sums = [np.divide(s[1:].T, weight, order="C") for s in sums]
    found = effects.effects(counts, sums, sd)
    found.values[0] += origin

    basis = layout.basis or Basis.plain(Terms(schema.width, 1, schema.categories))
    input_eps = np.full(basis.terms.features, rounding.min(initial=1e-14))
    input_eps[layout.kept[: len(rounding)]] = rounding
    design, n = Design(source.schema, basis, source.one_target, input_eps), len(layout.kept)
    within = Within(source, layout, found, counts.levels[0], design.names_of(layout.kept))

    # A column is rounded to a share of its size before the effects went, which the centre tells.
    size = np.hypot(origin + offset, sd)[:n] + 1e-300
    coarsest = np.append(rounding, np.full(n - len(rounding), 1e-14))
    unsolved = (found.steps > 0) * 10 * effects.TOLERANCE * sd
    coarsest = np.maximum(coarsest, unsolved[:n] / size)
    centres, ranks = Basis(size, np.ones(n), Terms(n)), schema.ranks[layout.kept[: len(rounding)]]
    inner = Design(within.schema, centres, source.one_target, coarsest, ranks)
    within.y_rounding = 8 * EPS * np.hypot(origin + offset, sd)[n:] + 10 * found.distance * sd[n:]
    moments = checked(within.fold(Pass()), inner, source.working_eps)
    return Demeaned(within, Condensed(inner, moments), design, origin + offset, sd)


def _first_look(source: Source, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Give a point among the rows, about which sums keep their digits, and x's rounding."""
    head = source.head(0)

    def local() -> list[np.ndarray] | None:
        for chunk in head.chunks():
            x, y, _ = chunk.take(slice(None, None, len(chunk.x) // 16 + 1))
            middle = np.median(np.hstack([layout.columns(x), y]), axis=0)
            return [middle, evident_rounding(layout.features(x))]
        return None

    if not (looks := [look for look in hosts.gather(local) if look]):
        raise ValueError(NO_ROWS)
    return looks[0][0], np.max([rounding for _, rounding in looks], axis=0)
