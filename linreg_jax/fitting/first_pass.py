"""The first pass over a source, which settles its design and leaves a summary of its rows."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.features import Basis, Terms
from linreg_jax.core.moments import Moments, merge
from linreg_jax.core.passes import Pass
from linreg_jax.data.messages import quoted
from linreg_jax.fitting import checks, cluster
from linreg_jax.fitting.design import Design, basis_for, is_close, pass_for, terms_for
from linreg_jax.fitting.source import EPS, Source, joined


class Summary(NamedTuple):
    """What the first pass leaves: moments or, where those would be larger, the design's rows."""

    design: Design
    data: Moments | Rows

    @property
    def moments(self) -> Moments | None:
        return self.data if isinstance(self.data, Moments) else None

    @property
    def size(self) -> int:
        return int(self.data.rows) if isinstance(self.data, Moments) else len(self.data.x)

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

    def spans(self, columns: np.ndarray, needed: bool) -> np.ndarray | None:
        if not needed:
            return None
        if isinstance(self.data, Rows):
            return np.ptp(self.data.x, axis=0)[columns]
        if self.data.x_low is None:
            raise ValueError("Moments do not hold the columns' ranges. Use another scaling.")
        return (self.data.x_high - self.data.x_low)[columns]


def summarise(
    source: Source, degree: int, centred: bool | None, extremes: bool = False, wide: bool = True
) -> Summary:
    """Summarise all rows. `centred` says how to take powers, and None leaves x just as it is."""

    def reduce(bases: list[Basis]) -> list[list[Moments | None]]:
        return [[source.reduce(pass_for(bases[0], extremes))]]

    [design], found = first_pass(source, degree, [centred], reduce, wide)
    if isinstance(found, Rows):
        return Summary(design, design_rows(found, design))
    return Summary(design, dataclasses.replace(found[0][0], design=design))


def first_pass(
    source: Source,
    degree: int,
    centrings: Sequence[bool | None],
    reduce: Callable[[list[Basis]], list[list[Moments | None]]],
    wide: bool = True,
) -> tuple[list[Design], list[list[Moments]] | Rows]:
    """Give a design for each centring, and the moments that `reduce` finds in it, in any pieces.

    Wide data gives its rows instead. The schema and the bases are guessed from the first rows, and
    the pass is repeated only if the later ones prove the guess bad.
    """
    bases: list[Basis] = []
    while True:
        terms, guessing = terms_for(source.schema, degree), not bases
        head, is_wide = source.head(terms.count)
        is_wide &= wide and bool(head) and not cluster.is_distributed()
        bases = bases or [_guess_basis(source, terms, head, centred) for centred in centrings]
        found = [] if is_wide else reduce(bases)
        if not source.settle():
            bases = []
            continue
        designs = [Design(source.schema, b, source.one_target, source.input_eps) for b in bases]
        if is_wide:
            return designs, joined(head)
        pieces = [[piece for piece in row if piece and piece.weight != 0] for row in found]
        ideals = []
        for design, parts, centred in zip(designs, pieces, centrings, strict=True):
            total = checked(merge(parts) if parts else None, design, source.working_eps)
            fixed = degree == 1 or centred is None or not guessing
            ideals.append(
                design.basis if fixed else basis_for(terms, total, design.basis, bool(centred))
            )
        if all(map(is_close, bases, ideals)) or not source.rereadable:
            return designs, pieces
        bases = ideals


def _guess_basis(source: Source, terms: Terms, head: list[Rows], centred: bool | None) -> Basis:
    plain = Basis.plain(terms)
    moments = None if terms.degree == 1 or centred is None else source.reduce(Pass(), head)
    if moments is None or moments.weight == 0 or not np.isfinite(moments.products).all():
        return plain
    return basis_for(terms, moments, plain, bool(centred))


def checked(moments: Moments | None, design: Design, working_eps: float) -> Moments:
    if moments is None or moments.weight == 0:
        raise ValueError("There are no rows to fit, or all of their weights are zero.")
    with np.errstate(all="ignore"):
        squares = np.concatenate([moments.products.diagonal(), moments.y_squares]) / moments.weight
        _check_sizes(np.maximum(abs(moments.origin), np.sqrt(abs(squares))), design, working_eps)
    return moments


def design_rows(rows: Rows, design: Design) -> Rows:
    checks.check_weights(rows, 0)
    checks.check_finite(rows, 0)
    rows = rows.apply(np.asarray).astype(np.float64)
    if rows.weights is not None and not len((rows := rows.take(rows.weights != 0)).x):
        raise ValueError("There are no rows to fit: all of their weights are zero.")
    with np.errstate(all="ignore"):
        rows = design.basis(rows)
    _check_sizes(
        np.concatenate([np.maximum(a.max(axis=0), -a.min(axis=0)) for a in (rows.x, rows.y)]),
        design,
        EPS,
    )
    return rows


def _check_sizes(sizes: np.ndarray, design: Design, working_eps: float) -> None:
    """Refuse columns whose squares overflow or vanish."""
    limit = 1e120 if working_eps == EPS else 1e15
    fine = (sizes == 0) | ((sizes > 1 / limit) & (sizes < limit))
    if not fine.all():
        name = [*design.names[1:], *design.targets][fine.argmin()]
        raise ValueError(
            f"The values of {quoted(name)} lie beyond the limits of {1 / limit:g} and {limit:g} "
            "in size. Give that column in other units."
        )
