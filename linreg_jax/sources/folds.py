"""Split rows into folds, and reduce every fold in one pass."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from linreg_jax.core import passes
from linreg_jax.core.arrays import Rows
from linreg_jax.core.moments import Moments
from linreg_jax.sources import checks, devices, hosts
from linreg_jax.sources.source import Source, reduce_chunk


@dataclasses.dataclass(frozen=True)
class Folds:
    """Gives a row its fold from its position alone, so that the size of chunks does not matter."""

    count: int
    seed: int
    ends: np.ndarray | None = None
    """For ordered folds, the position at which each ends."""

    @classmethod
    def ordered(cls, count: int, source: Source) -> "Folds":
        def rows_of_each_host() -> list[int]:
            counts = source.on_each_host(lambda chunks: sum(len(chunk.x) for chunk in chunks))
            return [count or 0 for count in counts]

        counts = rows_of_each_host()
        while not source.confirm_schema():
            counts = rows_of_each_host()
        source.require_passes("Ordered folds count the rows first, so they need")
        counts = counts[:1] if source.is_global else counts
        size, extra = divmod(sum(counts), count)
        before = sum(counts[: hosts.index()]) if len(counts) > 1 else 0
        return cls(count, 0, np.cumsum(size + (np.arange(count) < extra)) - before)

    def of(self, start: int, rows: int) -> np.ndarray:
        positions = np.arange(start, start + rows, dtype=np.uint64)
        if self.ends is not None:
            return np.searchsorted(self.ends, positions.astype(np.int64), side="right")
        # Each run of `count` rows is dealt round the folds from a random one, so they stay even.
        turns = self._turns(positions // np.uint64(self.count))
        return ((positions + turns) % np.uint64(self.count)).astype(np.intp)

    def members(self, fold: int, rows: int) -> np.ndarray:
        """List one random fold's positions among so many rows, at the cost of those alone."""
        runs = np.arange(-(-rows // self.count))
        turns = self._turns(runs.astype(np.uint64)).astype(np.intp)
        positions = runs * self.count + (fold - turns) % self.count
        return positions[positions < rows]

    def _turns(self, runs: np.ndarray) -> np.ndarray:
        noise = runs + np.uint64(int(self.seed) * 0x9E3779B97F4A7C15 % 2**64)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            noise = (noise ^ (noise >> np.uint64(30))) * np.uint64(multiplier)
        return noise >> np.uint64(32)

    def split(self, start: int, chunk: Rows) -> Iterator[tuple[int, Rows]]:
        """Give each fold's rows of a chunk. On a device they stay put, and the others weigh 0."""
        labels = self.of(start, len(chunk.x)).astype(np.uint16)
        order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
        for fold, chosen in enumerate(np.split(order, np.cumsum(counts[:-1]))):
            if not len(chosen):
                continue
            if not isinstance(chunk.x, np.ndarray):
                yield fold, devices.masked(chunk, labels == fold)
            else:
                in_a_run = chosen[-1] - chosen[0] == len(chosen) - 1  # which needs no copy
                yield fold, chunk.take(slice(chosen[0], chosen[-1] + 1) if in_a_run else chosen)


def fold_moments(
    source: Source, folds: Folds, jobs: Sequence[passes.Pass]
) -> list[list[Moments | None]]:
    """Give the moments of each fold under each job."""

    def reduce(start: int, chunk: Rows) -> dict[str, Moments]:
        try:
            return {
                f"{number} {fold}": reduce_chunk(job, 0, rows)
                for fold, rows in folds.split(start, chunk)
                for number, job in enumerate(jobs)
            }
        except ValueError:
            checks.check_finite(chunk, start)  # says it with the row's true number
            raise

    # Each fold gets about a block from each cut.
    block = passes.block_rows(len(source.schema.names) + len(source.schema.targets))
    found = source.fold_chunks(reduce, size=min(folds.count, 16) * (block - 1)) or {}
    return [[found.get(f"{j} {fold}") for fold in range(folds.count)] for j in range(len(jobs))]
