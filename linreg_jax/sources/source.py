"""Data in any form, as something to fold a sum over, across threads, devices and hosts."""

import abc
import contextlib
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from linreg_jax.core import passes
from linreg_jax.core.arrays import EPS, Rows, in_numpy, is_traced, namespace
from linreg_jax.core.moments import Moments
from linreg_jax.core.passes import Pass, Sums
from linreg_jax.core.redundancy import evident_rounding
from linreg_jax.core.sparse import Split, is_sparse
from linreg_jax.data.notes import Notes
from linreg_jax.data.pipeline import overlapped
from linreg_jax.data.schema import Column, Schema
from linreg_jax.sources import checks, devices, hosts
from linreg_jax.sources.fingerprints import Digest, checksum


class _SchemaRevisedError(Exception):
    """A table's later rows have changed its schema, so the work on the old one is void."""


def on_final_schema[Result](attempt: Callable[[], Result]) -> Result:
    """Start the work again each time that `require_same_schema` stops it."""
    while True:
        with contextlib.suppress(_SchemaRevisedError):
            return attempt()


class Source(abc.ABC):
    schema: Schema
    one_target: bool
    """Whether results have no axis for the targets."""
    working_eps = EPS
    """How coarsely a pass rounds."""
    device: Any = None
    """Where the rows are, unless NumPy can read them."""
    chooses_features = False
    """Whether the features are simply all the other columns of a table."""
    is_global = False
    """Whether the rows are one array that spans the processes."""
    may_change = False
    """Whether two passes could give different rows, as files and generators can."""
    may_be_copy = True
    """Whether another process may hold the very same rows."""
    absorbed_dof = 0
    """How many effects, besides the mean, have been taken out of the rows."""
    taken_out: Sequence[Column] = ()
    """The categories that they belong to."""
    y_rounding: np.ndarray | float = 0.0
    """How far taking them out may have moved each target."""
    level_shares: np.ndarray | None = None
    """If those are the means of one category's levels, each level's share of the weight."""
    _bytes_to_keep = 0.0
    _first_pass: tuple[int, int] | None = None
    """The count and the checksum of the rows that the first pass gave."""
    _copies: Collection[int] = ()
    _log_weight = 0.0
    _held: list[Rows] | None = None

    @abc.abstractmethod
    def chunks(self) -> Iterator[Rows]:
        """Read this process's rows."""

    @property
    def rereadable(self) -> bool:
        return True

    @property
    def is_sparse(self) -> bool:
        """Whether x comes as a `Split`."""
        return self.schema.is_sparse

    @property
    def device_name(self) -> str:
        return "cpu" if self.device is None else self.device.device_kind

    @property
    def is_local(self) -> bool:
        """Whether all rows are in NumPy, in this process."""
        return self.device is None and not hosts.is_distributed()

    def confirm_schema(self) -> bool:
        """Tell whether the schema stood the last full pass. If not, that pass must be repeated."""
        return True

    def require_same_schema(self) -> None:
        if not self.confirm_schema():
            raise _SchemaRevisedError

    def notes(self) -> Notes:
        return Notes()

    @property
    def key_labels(self) -> list[np.ndarray]:
        """For each key, the label of each code, once the schema is confirmed.

        Codes go by first appearance among the rows that count, so every code has such a row.
        """
        return []

    def with_keys(self) -> "Source":
        """Give the same rows, with a float64 column after the targets for each key's codes."""
        return self

    def read_with_keys(self, read: Callable[[Iterator[Rows]], Any]) -> list[Any]:
        """Make a pass over the rows and their keys on each host, again if the schema changed."""

        def attempt() -> list[Any]:
            results = self.with_keys().on_each_host(read)
            self.require_same_schema()
            return results

        return on_final_schema(attempt)

    def log_weight(self) -> float:
        """Sum the logarithms of the weights that the first pass saw, which a likelihood needs."""
        return passes.merged(self.on_each_host(lambda _: self._log_weight))

    def keep(self, size: float) -> None:
        """Keep the rows of the first pass in memory, if they take no more bytes than this."""
        self._bytes_to_keep = size

    def require_passes(self, purpose: str) -> None:
        if not self.rereadable:
            raise ValueError(
                f"{purpose} a second pass, and this data can be read only once. "
                "Pass a function that returns the batches afresh."
            )

    def fold(self, job: Pass) -> Sums:
        """Make one pass, over all blocks, threads, devices and hosts. No rows give None."""
        return self.fold_chunks(lambda start, chunk: reduce_chunk(job, start, chunk))

    def fold_chunks(self, reduce: Callable[[int, Rows], Sums], size: int | None = None) -> Sums:
        """Fold a function of a chunk's position and rows, with host chunks cut to `size` rows."""

        def local(chunks: Iterator[Rows]) -> Sums:
            numbered = _numbered(chunks, size)
            return passes.accumulate(overlapped(lambda item: reduce(*item), numbered, workers=2))

        return passes.merged(self.on_each_host(local))

    def on_each_host(self, read: Callable[[Iterator[Rows]], Any]) -> list[Any]:
        """Give what each process makes of its chunks, or None if they copy an earlier one's."""
        if not hosts.is_distributed():
            return [read(self.checked_chunks())]
        is_first = self._first_pass is None
        digest = Digest() if is_first and self.may_be_copy and not self.is_global else None
        results, digests = zip(
            *hosts.gather(lambda: [read(self.checked_chunks(digest)), digest and digest.value]),
            strict=True,
        )
        if is_first:
            self._copies = {i for i, d in enumerate(digests) if d and d in digests[:i]}
        return [None if i in self._copies else result for i, result in enumerate(results)]

    def checked_chunks(self, digest: Digest | None = None) -> Iterator[Rows]:
        """Read this process's rows, and refuse them at the end if an earlier pass saw others."""
        if self._first_pass is not None and self._held is not None:
            yield from self._held
            return
        rows = total = size = logs = 0
        held = []
        for chunk in self.chunks():
            if self._first_pass is None or self.may_change:
                checks.check_weights(chunk, rows)
            if self._first_pass is None and chunk.weights is not None:
                logs += _log_sum(chunk.weights)
            if self.may_change:
                total = (total + checksum(chunk)) % 2**64
            if digest is not None:
                digest.add(chunk)
            rows, size = rows + len(chunk.x), size + chunk.x.nbytes + chunk.y.nbytes
            held.append(chunk) if size <= self._bytes_to_keep else held.clear()
            yield chunk
        self._held = held or None
        self._log_weight = self._log_weight if self._first_pass else float(logs)
        before = self._first_pass = self._first_pass or (rows, total)
        if before != (rows, total):
            now = "other values" if rows == before[0] else f"{rows:,} rows after {before[0]:,}"
            raise ValueError(
                f"This fit reads the data more than once, and the passes disagree: it gave {now}. "
                "Fit a copy of a file that is being written, and have a stream give the same "
                "rows each time."
            )

    def head(self, rows: float) -> "Head":
        """Read the first chunks of each process, until they hold over so many rows."""
        chunks, is_whole = hosts.together(lambda: self._first_chunks(rows))
        return Head(chunks, is_whole and bool(chunks) and not hosts.is_distributed())

    def _first_chunks(self, rows: float) -> tuple[list[Rows], bool]:
        return take_rows(self.chunks(), rows)


class Head(Source):
    """The first rows of another source."""

    may_be_copy = False

    def __init__(self, chunks: list[Rows], is_whole: bool) -> None:
        self._chunks, self.is_whole = chunks, is_whole
        self.schema = Schema((), (), ())

    def chunks(self) -> Iterator[Rows]:
        return iter(self._chunks)

    def rounding(self, features: int) -> np.ndarray:
        """Estimate how coarsely each feature was rounded before we saw it."""

        def local() -> np.ndarray:
            if not self._chunks:
                return np.full(features, EPS)
            return evident_rounding(
                devices.local_rows(self._chunks[0].x, 16 if features < 256 else 6)
            )

        return np.max(hosts.gather(local), axis=0)


class GivenMoments(Source):
    """Moments in place of the rows, which are then as good as read once and gone."""

    def __init__(self, moments: Moments) -> None:
        if is_traced(moments.products):
            raise ValueError("fit runs on the host. Under jit, vmap or grad use solve or descend.")
        self.given, self.schema = moments.to_numpy(), moments.design.schema
        self.working_eps = float(np.finfo(moments.products.dtype).eps)
        if self.given.products.ndim != 2:
            raise ValueError("These moments have a leading axis. Merge it by .sum(), or pick one.")
        if self.given.weight == 0 or not all(np.isfinite(t).all() for t in self.given.totals):
            raise ValueError("These moments are of no rows, or of rows with NaN or an infinity.")
        self.one_target = moments.design.one_target

    @property
    def rereadable(self) -> bool:
        return False

    def log_weight(self) -> float:
        return 0.0 if self.given.weight == self.given.rows else math.nan

    def require_passes(self, purpose: str) -> None:
        raise ValueError(f"{purpose} the rows themselves, which moments do not hold.")

    def chunks(self) -> Iterator[Rows]:
        raise ValueError("This needs the rows themselves, which moments do not hold.")


def reduce_chunk(job: Pass, start: int, chunk: Rows) -> Sums:
    if in_numpy(chunk.x):
        sums = passes.host_sums(chunk, job)
    elif job.is_traceable:
        sums = passes.device_sums(chunk, job)
    else:
        blocks = devices.host_blocks(chunk)
        sums = passes.accumulate(passes.host_sums(block, job) for _, block in blocks)
    if isinstance(sums, Moments) and not np.isfinite(sums.sums).all():
        checks.check_finite(chunk, start)
    return sums


def _log_sum(weights: Any) -> Any:
    shards = (own for _, own in devices.host_shards(weights))
    return sum(np.log(own if own.all() else own[own > 0], dtype=float).sum() for own in shards)


def _numbered(chunks: Iterable[Rows], size: int | None) -> Iterator[tuple[int, Rows]]:
    start = 0
    for chunk in chunks:
        for piece in chunk.blocks(size) if size and in_numpy(chunk.x) else [chunk]:
            yield start, piece
            start += len(piece.x)


def take_rows(chunks: Iterator[Rows], rows: float) -> tuple[list[Rows], bool]:
    """Take chunks until they hold over so many rows. Also tell whether they ran out first."""
    taken = []
    for chunk in chunks:
        taken.append(chunk)
        if (rows := rows - len(chunk.x)) < 0:
            return taken, False
    return taken, True


def joined(chunks: list[Rows]) -> Rows:
    if len(chunks) == 1:
        return chunks[0]
    join = namespace(chunks[0].x).concatenate
    x, y, weights = zip(*chunks, strict=True)
    all_x = Split.joined(x) if is_sparse(x[0]) else join(x)
    return Rows(all_x, join(y), None if weights[0] is None else join(weights))
