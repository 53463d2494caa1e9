"""Split rows into folds, and reduce every fold in one pass."""

import dataclasses
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from linreg_jax.core import passes, threads
from linreg_jax.core.arrays import Rows
from linreg_jax.core.moments import Moments, merge
from linreg_jax.data.pipeline import overlapped
from linreg_jax.sources import checks, hosts
from linreg_jax.sources.source import Source, checked_moments, with_starts


@dataclasses.dataclass(frozen=True)
class Folds:
    """Gives a row its fold from its position alone, so that the size of chunks does not matter."""

    count: int
    seed: int
    ends: np.ndarray | None = None
    """For ordered folds, the position at which each ends."""

    @classmethod
    def ordered(cls, count: int, source: Source) -> "Folds":
        def rows() -> int:
            return sum(len(chunk.x) for chunk in source.chunks())

        counts = hosts.gather(rows)
        while not source.settle():
            counts = hosts.gather(rows)
        if not source.rereadable:
            raise ValueError(
                "Ordered folds need the number of rows first, and this data can be read only once. "
                "Use shuffled folds, or pass a function that returns the batches afresh."
            )
        counts = counts[:1] if source.is_global else counts
        size, extra = divmod(sum(counts), count)
        before = sum(counts[: jax.process_index()]) if len(counts) > 1 else 0
        return cls(count, 0, np.cumsum(size + (np.arange(count) < extra)) - before)

    def of(self, start: int, rows: int) -> np.ndarray:
        positions = np.arange(start, start + rows, dtype=np.uint64)
        if self.ends is not None:
            return np.searchsorted(self.ends, positions.astype(np.int64), side="right")
        # Each run of `count` rows is dealt round the folds from a random one, so they stay even.
        noise = positions // np.uint64(self.count) + np.uint64(
            self.seed * 0x9E3779B97F4A7C15 % 2**64
        )
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            noise = (noise ^ (noise >> np.uint64(30))) * np.uint64(multiplier)
        return ((positions + (noise >> np.uint64(32))) % np.uint64(self.count)).astype(np.intp)


def fold_moments(
    source: Source, folds: Folds, jobs: Sequence[passes.Pass]
) -> list[list[Moments | None]]:
    """Give the moments of each fold under each job."""

    def reduce(numbered: tuple[int, Rows]) -> list[Moments | None]:
        start, rows = numbered
        checks.check_weights(rows, start)
        labels = folds.of(start, len(rows.x))
        parts = [_fold(rows, labels == fold) for fold in range(folds.count)]
        try:
            return [
                checked_moments(0, part, job) if len(part.x) else None
                for job in jobs
                for part in parts
            ]
        except ValueError:
            checks.check_finite(rows, start)  # says it with the row's true number
            raise

    def local() -> list[Moments | None]:
        totals: list[Moments | None] = [None] * (len(jobs) * folds.count)
        for found in overlapped(reduce, _slabs(source, folds.count), min(threads.cores(), 8)):
            totals = [
                merge([a, b]) if a and b else a or b for a, b in zip(totals, found, strict=True)
            ]
        return totals

    flat = hosts.merged(local)
    return [flat[i : i + folds.count] for i in range(0, len(flat), folds.count)]


def _slabs(source: Source, folds: int) -> Iterator[tuple[int, Rows]]:
    """Cut host chunks so that each fold gets about a block from each cut."""
    for start, chunk in with_starts(source.chunks()):
        if not isinstance(chunk.x, np.ndarray):
            yield start, chunk
            continue
        size = min(folds, 16) * (passes.block_rows(chunk.x.shape[1] + chunk.y.shape[1]) - 1)
        yield from ((start + first, slab) for first, slab in with_starts(chunk.blocks(size)))


def _fold(rows: Rows, members: np.ndarray) -> Rows:
    if isinstance(rows.x, np.ndarray):
        chosen = np.flatnonzero(members)
        in_a_run = len(chosen) and chosen[-1] - chosen[0] == len(chosen) - 1  # which needs no copy
        return rows.take(slice(chosen[0], chosen[-1] + 1) if in_a_run else chosen)
    return rows._replace(weights=members if rows.weights is None else rows.weights * members)
