"""The first pass over a source, which settles its design and condenses its rows."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import EPS, Rows
from linreg_jax.core.features import Basis, Terms
from linreg_jax.core.moments import Moments, merge
from linreg_jax.core.passes import Pass
from linreg_jax.data.messages import NO_ROWS, quoted
from linreg_jax.fitting.bases import Powers, basis_for, is_close, pass_for
from linreg_jax.fitting.design import Design, terms_for
from linreg_jax.sources import checks
from linreg_jax.sources.source import GivenMoments, Source, joined


class Condensed(NamedTuple):
    """What the first pass leaves: moments or, where those would be larger, the design's rows."""

    design: Design
    data: Moments | Rows

    @property
    def moments(self) -> Moments | None:
        return self.data if isinstance(self.data, Moments) else None

    @property
    def size(self) -> int:
        return math.ceil(self.data.rows) if isinstance(self.data, Moments) else len(self.data.x)

    @property
    def weight(self) -> float:
        if isinstance(self.data, Moments):
            return self.data.weight
        return self.size if self.data.weights is None else self.data.weights.sum()

    @property
    def x_mean(self) -> np.ndarray:
        if isinstance(self.data, Moments):
            return self.data.mean[: self.data.features]
        return np.average(self.data.x, axis=0, weights=self.data.weights)

    def of_targets(self, targets: np.ndarray) -> "Condensed":
        design, data = self
        chosen = tuple(design.schema.targets[target] for target in targets)
        design = dataclasses.replace(
            design, schema=dataclasses.replace(design.schema, targets=chosen)
        )
        if isinstance(data, Rows):
            return Condensed(design, data._replace(y=data.y[:, targets]))
        kept = np.append(np.arange(data.features), data.features + targets)
        parts = {name: getattr(data, name)[..., kept] for name in ("origin", "sums", "products")}
        return Condensed(
            design, dataclasses.replace(data, y_squares=data.y_squares[targets], **parts)
        )

    def spans(self, columns: np.ndarray) -> np.ndarray:
        if isinstance(self.data, Rows):
            return np.ptp(self.data.x, axis=0)[columns]
        if self.data.x_low is None:
            raise ValueError("Moments do not hold the columns' ranges. Use another scaling.")
        return (self.data.x_high - self.data.x_low)[columns]


def condense(
    source: Source, degree: int, powers: Powers, extremes: bool = False, wide: bool = True
) -> Condensed:
    """Condense all rows as one piece. Only if it may be `wide` can the result hold rows."""
    if isinstance(source, GivenMoments):
        return _as_given(source.given, degree, powers)

    def whole(bases: list[Basis]) -> list[list[Moments | None]]:
        return [[source.fold(pass_for(bases[0], extremes))]]

    as_rows = (lambda rows: [rows]) if wide else None
    [[condensed]] = first_pass(source, degree, [powers], whole, as_rows)
    return condensed


def _as_given(moments: Moments, degree: int, powers: Powers) -> Condensed:
    basis = moments.design.basis
    if degree not in (1, basis.terms.degree):
        raise ValueError("Moments have their degree already. Pass it to moments().")
    if powers != "centred" and (
        basis.centre.any() or (powers == "raw" and (basis.scale != 1).any())
    ):
        raise ValueError(
            "These moments are of centred powers, so they allow no penalty, and need an intercept "
            "and a scaling. Take the moments of polynomial(x) instead."
        )
    return Condensed(moments.design, moments)


def first_pass(
    source: Source,
    degree: int,
    kinds: Sequence[Powers],
    moments_of_pieces: Callable[[list[Basis]], list[list[Moments | None]]],
    rows_of_pieces: Callable[[Rows], list[Rows]] | None,
) -> list[list[Condensed]]:
    """Condense each piece of the data, such as a fold, for each kind of powers.

    The bases are guessed from the first rows, and the pass is repeated only if the later ones prove
    the guess bad. A table's schema is a guess too, so call this within `on_final_schema`.
    """
    terms = terms_for(source.schema, degree)
    terms.check_size()
    head = source.head(terms.count)
    bases = [_guess_basis(terms, head, powers) for powers in kinds]
    rounding = head.rounding(terms.features)

    def design_for(basis: Basis) -> Design:
        return Design(source.schema, basis, source.one_target, rounding)

    def by_moments(basis: Basis, pieces: list[Moments | None]) -> tuple[list[Condensed], Moments]:
        design = design_for(basis)
        parts = [dataclasses.replace(p, design=design) for p in pieces if p and p.weight != 0]
        total = checked(merge(parts) if parts else None, design, source.working_eps)
        return [Condensed(design, part) for part in parts], total

    if rows_of_pieces is not None and head.is_whole:
        source.require_same_schema()
        all_rows = _checked_rows(joined(list(head.chunks())))
        pieces = list(filter(_has_weight, rows_of_pieces(all_rows)))
        return [[_of_rows(design_for(basis), rows) for rows in pieces] for basis in bases]

    found = moments_of_pieces(bases)
    source.require_same_schema()
    condensed, totals = zip(*map(by_moments, bases, found), strict=True)
    ideals = [
        basis if degree == 1 or powers == "raw" else basis_for(terms, total, basis, powers)
        for basis, powers, total in zip(bases, kinds, totals, strict=True)
    ]
    if all(map(is_close, bases, ideals)) or not source.rereadable:
        return list(condensed)
    return [pieces for pieces, _ in map(by_moments, ideals, moments_of_pieces(ideals))]


def _guess_basis(terms: Terms, head: Source, powers: Powers) -> Basis:
    plain = Basis.plain(terms)
    moments = None if terms.degree == 1 or powers == "raw" else head.fold(Pass())
    if moments is None or moments.weight == 0 or not np.isfinite(moments.products).all():
        return plain
    return basis_for(terms, moments, plain, powers)


def checked(moments: Moments | None, design: Design, working_eps: float) -> Moments:
    if moments is None or moments.weight == 0:
        raise ValueError(NO_ROWS)
    with np.errstate(all="ignore"):
        squares = np.concatenate([moments.products.diagonal(), moments.y_squares]) / moments.weight
        check_sizes(np.maximum(abs(moments.origin), np.sqrt(abs(squares))), design, working_eps)
    return moments


def _has_weight(rows: Rows) -> bool:
    return len(rows.x) > 0 and (rows.weights is None or bool(rows.weights.any()))


def _checked_rows(rows: Rows) -> Rows:
    checks.check_weights(rows, 0)
    checks.check_finite(rows, 0)
    if not _has_weight(rows):
        raise ValueError(NO_ROWS)
    return rows.dense().apply(np.asarray)


def _of_rows(design: Design, rows: Rows) -> Condensed:
    with np.errstate(all="ignore"):
        rows = design.basis(rows.present())
    sizes = [np.maximum(a.max(axis=0), -a.min(axis=0)) for a in (rows.x, rows.y)]
    check_sizes(np.concatenate(sizes), design, EPS)
    return Condensed(design, rows)


def check_sizes(sizes: np.ndarray, design: Design, working_eps: float) -> None:
    """Refuse columns whose squares overflow or vanish."""
    limit = 1e120 if working_eps == EPS else 1e15
    fine = (sizes == 0) | ((sizes > 1 / limit) & (sizes < limit))
    if not fine.all():
        name = [*design.names[1:], *design.targets][fine.argmin()]
        raise ValueError(
            f"The values of {quoted(name)} lie beyond the limits of {1 / limit:g} and {limit:g} "
            "in size. Give that column in other units."
        )
