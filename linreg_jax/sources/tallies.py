"""Sums by the levels of categories, which cost the rows and the levels but never their product."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.passes import block_rows, merged
from linreg_jax.core.sparse import Part, values_in_a_row
from linreg_jax.data.messages import NO_ROWS
from linreg_jax.data.pipeline import overlapped
from linreg_jax.sources import devices
from linreg_jax.sources.source import Source

_MAX_DENSE_LEVELS = 32
"""Pairs with a category of no more levels are counted in a dense table."""
_MAX_DENSE_PAIRS = 1 << 24
_MIN_WAITING_ROWS = 1 << 22


class Keyed(NamedTuple):
    """What a block adds."""

    codes: Sequence[np.ndarray]
    """Each row's level in each category."""
    values: np.ndarray
    """A row for each quantity, and a column for each of the block's rows."""
    totals: Any = None
    """Sums that belong to no level."""


class Tally(NamedTuple):
    levels: list[np.ndarray]
    """For each category, a row for each quantity and a column for each level."""
    pairs: dict[tuple[int, int], Part]
    """The first quantity by each pair of levels of two categories, if that was asked for."""
    totals: Any


def tally(
    source: Source, of: Callable[[Rows], Keyed], sizes: Sequence[int], with_pairs: bool = False
) -> Tally:
    """Sum what each block gives by its levels, of which the categories have these numbers."""
    combinations = list(itertools.combinations(range(len(sizes)), 2)) if with_pairs else []

    def local(chunks: Iterator[Rows]) -> dict[str, Any]:
        sums: dict[str, Any] = {}
        pairs = {(i, j): _Pairs(sizes[i], sizes[j]) for i, j in combinations}
        for codes, values, totals in overlapped(of, cache_sized_blocks(chunks), workers=2):
            sums["totals"] = merged([sums.get("totals"), totals])
            for i, own in enumerate(codes := [c.astype(np.intp) for c in codes]):
                if str(i) not in sums:
                    sums[str(i)] = np.zeros((len(values), sizes[i]))
                for total, quantity in zip(sums[str(i)], values, strict=True):
                    np.add.at(total, own, quantity)
            for (i, j), table in pairs.items():
                table.add(codes[i], codes[j], values[0])
        return sums | {f"{i} {j}": table.total() for (i, j), table in pairs.items()}

    found = merged(source.on_each_host(local))
    if "totals" not in found:
        raise ValueError(NO_ROWS)
    levels = [found[str(i)] for i in range(len(sizes))]
    return Tally(levels, {(i, j): found[f"{i} {j}"] for i, j in combinations}, found["totals"])


def cache_sized_blocks(chunks: Iterator[Rows]) -> Iterator[Rows]:
    """Give the rows that have weight, in order and in NumPy, in blocks that stay in cache."""
    for rows in devices.present_blocks(chunks):
        yield from rows.blocks(block_rows(values_in_a_row(rows.x) + rows.y.shape[1]))


class _Pairs:
    """A table of sums by two codes, which is sparse unless the second has few levels."""

    def __init__(self, first: int, second: int) -> None:
        import scipy.sparse

        self._shape, self._sparse = (first, second), scipy.sparse.csr_array
        self._is_dense = second <= _MAX_DENSE_LEVELS and first * second <= _MAX_DENSE_PAIRS
        self._table = np.zeros(self._shape) if self._is_dense else self._sparse(self._shape)
        self._waiting: list[tuple[np.ndarray, ...]] = []
        self._rows = 0

    def add(self, first: np.ndarray, second: np.ndarray, values: np.ndarray) -> None:
        if self._is_dense:
            np.add.at(self._table.ravel(), first * self._shape[1] + second, values)
            return
        self._waiting.append((first.astype(np.int32), second.astype(np.int32), values.copy()))
        self._rows += len(values)
        if self._rows > max(_MIN_WAITING_ROWS, self._table.size):
            self.total()

    def total(self) -> Part:
        if self._waiting:
            first, second, values = map(np.concatenate, zip(*self._waiting, strict=True))
            self._waiting, self._rows = [], 0
            self._table = self._table + self._sparse((values, (first, second)), self._shape)
        return self._table
