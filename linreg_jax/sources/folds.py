"""Split rows into folds, and reduce every fold in one pass."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from linreg_jax.core import passes
from linreg_jax.core.arrays import Rows, in_numpy
from linreg_jax.core.moments import Moments
from linreg_jax.sources import checks, devices, hosts
from linreg_jax.sources.keys import split_codes, with_codes
from linreg_jax.sources.source import Source, reduce_chunk
from linreg_jax.sources.views import View


@dataclasses.dataclass(frozen=True)
class Folds:
    """Gives a row its fold from its position alone, so that the size of chunks does not matter."""

    count: int
    seed: int
    ends: np.ndarray | None = None
    """For ordered folds, the position at which each ends."""

    by_group: bool = False
    """Whether a row's position is the code of its group, which is the source's one key."""
    forward: bool = False
    """Whether each fold is scored by a fit to the earlier ones, so that the first only trains."""

    @classmethod
    def ordered(cls, count: int, source: Source, by_group: bool, forward: bool) -> "Folds":
        """Cut the rows into runs, as scikit-learn's `KFold` and `TimeSeriesSplit` do."""
        total, before = _count_groups(source, forward) if by_group else _count_rows(source)
        source.require_passes("Ordered folds count the rows first, so they need")
        size, extra = divmod(total, count)
        extras = extra * (np.arange(count) == 0) if forward else np.arange(count) < extra
        return cls(count, 0, np.cumsum(size + extras) - before, by_group, forward)

    def of(self, start: int, rows: int) -> np.ndarray:
        return self._at(np.arange(start, start + rows))

    def _at(self, positions: np.ndarray) -> np.ndarray:
        if self.ends is not None:
            return np.searchsorted(self.ends, positions, side="right")
        # Each run of `count` rows is dealt round the folds from a random one, so they stay even.
        positions = positions.astype(np.uint64)
        turns = self._turns(positions // np.uint64(self.count))
        return ((positions + turns) % np.uint64(self.count)).astype(np.intp)

    def labelled(self, start: int, chunk: Rows) -> tuple[Rows, np.ndarray]:
        """Give a chunk of `source.with_keys()` without its key, and the fold of each row."""
        if not self.by_group:
            return chunk, self.of(start, len(chunk.x))
        chunk, [codes] = split_codes(chunk)
        return chunk, self._at(codes)

    def attached(self, source: Source) -> Source:
        """Give the source with each row's fold as one more column of y."""
        return _WithFolds(source.with_keys(), self)

    def check_filled(self, filled: int, source: Source) -> None:
        if filled < self.count:
            what = f"groups ({len(source.key_labels[0]):,})" if self.by_group else "rows"
            raise ValueError(f"There are too few {what} for {self.count - self.forward} folds.")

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
        chunk, labels = self.labelled(start, chunk)
        order, counts = np.argsort(labels.astype(np.uint16), kind="stable"), np.bincount(labels)
        for fold, chosen in enumerate(np.split(order, np.cumsum(counts[:-1]))):
            if not len(chosen):
                continue
            if not in_numpy(chunk.x):
                yield fold, devices.masked(chunk, labels == fold)
            else:
                in_a_run = chosen[-1] - chosen[0] == len(chosen) - 1  # which needs no copy
                yield fold, chunk.take(slice(chosen[0], chosen[-1] + 1) if in_a_run else chosen)


class _WithFolds(View):
    def __init__(self, keyed: Source, folds: Folds) -> None:
        super().__init__(keyed, lambda rows: rows)
        self._folds = folds

    def _seen(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        start = 0
        for chunk in chunks:
            rows, labels = self._folds.labelled(start, chunk)
            yield with_codes(rows, [labels.astype(np.float64)])
            start += len(labels)


def _count_rows(source: Source) -> tuple[int, int]:
    """Count all rows, and those of the processes before this one."""
    counts = [c or 0 for c in source.read_with_keys(lambda chunks: sum(len(c.x) for c in chunks))]
    counts = counts[:1] if source.is_global else counts
    return sum(counts), sum(counts[: hosts.index()]) if len(counts) > 1 else 0


def _count_groups(source: Source, in_runs: bool) -> tuple[int, int]:
    """Count the groups. Their codes go by first appearance, so in runs they never fall."""

    def ends_of_chunks(chunks: Iterator[Rows]) -> list[int]:
        ends = []
        for chunk, [codes] in map(split_codes, chunks):
            codes = codes if chunk.weights is None else codes[np.asarray(chunk.weights) != 0]
            ends += (
                codes[:1].tolist() + [-1] * bool((np.diff(codes) < 0).any()) + codes[-1:].tolist()
            )
        return ends

    ends = [end for theirs in source.read_with_keys(ends_of_chunks) for end in theirs or ()]
    if in_runs and ends != sorted(ends):
        raise ValueError(
            "Forward folds train only on earlier rows, so each group's rows must follow one "
            "another. Sort the rows by time, and group them by a period such as the day."
        )
    return len(source.key_labels[0]), 0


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
    block = passes.block_rows(source.schema.width + len(source.schema.targets))
    found = source.with_keys().fold_chunks(reduce, size=min(folds.count, 16) * (block - 1)) or {}
    return [[found.get(f"{j} {fold}") for fold in range(folds.count)] for j in range(len(jobs))]
