"""Data in any form, as chunks of rows that reduce to moments."""

import abc
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from linreg_jax.core import passes
from linreg_jax.core.arrays import EPS, Rows, namespace
from linreg_jax.core.moments import Moments
from linreg_jax.data.notes import Notes
from linreg_jax.data.pipeline import overlapped
from linreg_jax.data.schema import Schema
from linreg_jax.sources import checks, hosts


class Source(abc.ABC):
    schema: Schema
    one_target: bool
    """Whether results have no axis for the targets."""
    input_eps: np.ndarray
    """How coarsely each feature was rounded before we saw it."""
    working_eps = EPS
    """How coarsely a pass rounds."""
    device: Any = None
    """Where the rows are, unless NumPy can read them."""
    chooses_features = False
    """Whether the features are simply all the other columns of a table."""
    is_global = False
    """Whether the rows are one array that spans the processes."""

    @abc.abstractmethod
    def chunks(self) -> Iterator[Rows]:
        """Make one pass over this process's rows."""

    @property
    def rereadable(self) -> bool:
        return True

    def settle(self) -> bool:
        """Tell whether the schema stood the last full pass. If not, that pass must be repeated."""
        return True

    def notes(self) -> Notes:
        return Notes()

    def head(self, rows: float) -> tuple[list[Rows], bool]:
        """Look at the first chunks until they hold over so many rows. Tell if they never do."""
        return take_rows(self.chunks(), rows)

    def moments(self, job: passes.Pass, chunks: Iterable[Rows] | None = None) -> Moments | None:
        """Make one pass, or reduce the given chunks, over all processes."""

        def one(numbered: tuple[int, Rows]) -> Moments:
            return checked_moments(*numbered, job)

        def local() -> list[Moments | None]:
            numbered = with_starts(self.chunks() if chunks is None else chunks)
            return [passes.accumulate(overlapped(one, numbered, workers=2))]

        return hosts.merged(local)[0]

    def reread(self, job: passes.Pass) -> Moments:
        moments = self.moments(job)
        assert moments is not None, "a source must give the same rows on each pass"
        return moments


class GivenMoments(Source):
    """Moments in place of the rows, which are then as good as read once and gone."""

    def __init__(self, moments: Moments) -> None:
        self.given, self.schema = moments, moments.design.schema

    @property
    def rereadable(self) -> bool:
        return False

    def chunks(self) -> Iterator[Rows]:
        raise ValueError("This needs the rows themselves, which moments do not hold.")


def checked_moments(start: int, rows: Rows, job: passes.Pass) -> Moments:
    checks.check_weights(rows, start)
    reduce = passes.host_moments if isinstance(rows.x, np.ndarray) else passes.device_moments
    moments = reduce(rows, job)
    if not np.isfinite(moments.sums).all():
        checks.check_finite(rows, start)
    return moments


def with_starts(chunks: Iterable[Rows]) -> Iterator[tuple[int, Rows]]:
    start = 0
    for chunk in chunks:
        yield start, chunk
        start += len(chunk.x)


def take_rows(chunks: Iterator[Rows], rows: float) -> tuple[list[Rows], bool]:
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
    return Rows(join(x), join(y), None if weights[0] is None else join(weights))
