"""The moments of each of a key's groups, from one pass that has no Python loop over them."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.moments import Moments
from linreg_jax.core.passes import Transform
from linreg_jax.data.pipeline import overlapped
from linreg_jax.sources import devices
from linreg_jax.sources.keys import split_codes
from linreg_jax.sources.source import Source, joined

_TILE_VALUES = 1 << 17
"""So many values are gathered and multiplied at a time, which keeps them in cache."""
_MAX_PIECE_ROWS = 1024
_ROWS_PER_GROUP = 32
_MAX_WAITING_BYTES = 1 << 26


@dataclasses.dataclass
class GroupSums:
    """For each group, Σ w·d·dᵀ with d = [1, x − origin, y − origin]."""

    rows: np.ndarray
    origin: np.ndarray
    """One of the group's own rows. So an offset costs no digits, and a constant is exactly 0."""
    products: np.ndarray
    log_weight: np.ndarray
    """Σ log w, which a likelihood needs."""

    def take(self, groups: np.ndarray | slice) -> "GroupSums":
        return GroupSums(*(array[groups] for array in vars(self).values()))

    def add(self, groups: np.ndarray, other: "GroupSums") -> None:
        """Merge in the sums of these groups, and make room for them if they are new."""
        if (lacking := groups.max(initial=-1) + 1 - len(self.rows)) > 0:
            for name, array in vars(self).items():
                room = np.zeros((max(lacking, len(array)), *array.shape[1:]))
                setattr(self, name, np.concatenate([array, room]))
        is_new = self.rows[groups] == 0
        self.origin[groups[is_new]] = other.origin[is_new]
        if len(old := np.flatnonzero(~is_new)):
            move = np.tile(np.eye(self.products.shape[1]), (len(old), 1, 1))
            move[:, 1:, 0] = other.origin[old] - self.origin[groups[old]]
            other.products[old] = self.products[groups[old]] + move @ other.products[old] @ move.mT
        self.products[groups] = other.products
        self.rows[groups] += other.rows
        self.log_weight[groups] += other.log_weight

    def moments(self, features: int) -> Moments:
        """Give them as a stack of moments."""
        squares = self.products.diagonal(axis1=1, axis2=2)
        return Moments(
            rows=self.rows,
            weight=self.products[:, 0, 0],
            origin=self.origin,
            sums=self.products[:, 0, 1:],
            products=self.products[:, 1 : 1 + features, 1:],
            y_squares=squares[:, 1 + features :],
        )


def group_sums(keyed: Source, expand: Transform, columns: int) -> GroupSums:
    """Sum by the last column of y. `expand` turns x and y into so many `columns` in all."""

    def total(parts: Iterable[tuple[np.ndarray, GroupSums]]) -> GroupSums:
        shapes = (0,), (0, columns), (0, columns + 1, columns + 1), (0,)
        sums = GroupSums(*map(np.zeros, shapes))
        with np.errstate(all="ignore"):
            for part in parts:
                sums.add(*part)
        return sums.take(slice(np.flatnonzero(sums.rows).max(initial=-1) + 1))

    def local(chunks: Iterator[Rows]) -> dict[str, np.ndarray]:
        reduce = functools.partial(_sums_by_group, expand, columns)
        return vars(total(overlapped(reduce, _batches(chunks), workers=2)))

    shares = [GroupSums(**share) for share in keyed.on_each_host(local) if share]
    if len(shares) == 1:
        return shares[0]
    return total((groups := np.flatnonzero(s.rows), s.take(groups)) for s in shares)


def _batches(chunks: Iterator[Rows]) -> Iterator[list[Rows]]:
    """Hold blocks back until their groups have enough rows each to be worth a product."""
    waiting: list[Rows] = []
    for block in devices.present_blocks(chunks):
        waiting.append(block)
        groups, rows = np.ptp(block.y[:, -1]) + 1, sum(len(held.x) for held in waiting)
        size = 8 * rows * (block.x.shape[1] + block.y.shape[1])
        if rows >= _ROWS_PER_GROUP * groups or size > _MAX_WAITING_BYTES:
            yield waiting
            waiting = []
    if waiting:
        yield waiting


@np.errstate(all="ignore")
def _sums_by_group(
    expand: Transform, columns: int, blocks: list[Rows]
) -> tuple[np.ndarray, GroupSums]:
    """Cut the groups into pieces, pad those of like size to one length, and multiply each stack."""
    rows, [codes] = split_codes(joined(blocks))
    codes -= (lowest := codes.min())
    counts = np.bincount(codes)
    sizes = counts[groups := np.flatnonzero(counts)]
    if (codes[1:] < codes[:-1]).any():  # NumPy sorts small integers by their digits
        order = np.argsort(codes.astype(np.min_scalar_type(len(counts))), kind="stable")
        rows = rows.apply(lambda array: _taken(array, order))
    rows = rows.apply(lambda a: a if a.flags.f_contiguous else np.ascontiguousarray(a))

    def gathered(places: np.ndarray) -> Rows:
        return expand(rows.apply(lambda array: _taken(array, places.ravel())))

    firsts, pieces = np.cumsum(sizes) - sizes, -(-sizes // _MAX_PIECE_ROWS)
    origin = np.hstack(gathered(firsts)[:2])
    owners, first_pieces = np.repeat(np.arange(len(sizes)), pieces), np.cumsum(pieces) - pieces
    skipped = (np.arange(len(owners)) - first_pieces[owners]) * _MAX_PIECE_ROWS
    starts, lengths = firsts[owners] + skipped, np.minimum(sizes[owners] - skipped, _MAX_PIECE_ROWS)

    products = np.empty((len(owners), columns + 1, columns + 1))
    waiting = np.argsort(-lengths, kind="stable")
    while len(waiting):
        steps = np.arange(lengths[waiting[0]])[None]
        tile, waiting = np.split(waiting, [_TILE_VALUES // (steps.size * columns) + 1])
        is_real = steps < lengths[tile, None]
        padded = gathered(np.where(is_real, starts[tile, None] + steps, firsts[owners[tile], None]))
        products[tile] = _products(padded, is_real, origin[owners[tile]])
    if len(owners) > len(sizes):
        products = np.add.reduceat(products, first_pieces)
    logs = 0 * sizes if rows.weights is None else np.add.reduceat(np.log(rows.weights), firsts)
    return groups + lowest, GroupSums(sizes, origin, products, logs)


def _taken(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Take rows, along the axis on which `take` need not first copy the array."""
    return array.T.take(index, axis=-1).T if array.flags.f_contiguous else array.take(index, axis=0)


def _products(rows: Rows, is_real: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Multiply a stack of pieces. Their padding is the origin itself, so it adds nothing."""
    n, shape = rows.x.shape[1], is_real.shape
    d = np.empty((1 + origin.shape[1], *shape))
    d[0] = is_real
    np.subtract(rows.x.T.reshape(n, *shape), origin.T[:n, :, None], out=d[1 : 1 + n])
    np.subtract(rows.y.T.reshape(-1, *shape), origin.T[n:, :, None], out=d[1 + n :])
    weighted = d if rows.weights is None else d * rows.weights.reshape(shape)
    return weighted.transpose(1, 0, 2) @ d.transpose(1, 2, 0)
