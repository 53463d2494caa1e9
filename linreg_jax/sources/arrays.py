"""Arrays and streams of arrays as sources."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from linreg_jax.core import passes
from linreg_jax.core.arrays import EPS, SINGLE_EPS, Rows, in_numpy
from linreg_jax.core.sparse import is_sparse, values_in_a_row
from linreg_jax.data.keys import Codebook
from linreg_jax.data.messages import NO_ROWS
from linreg_jax.data.schema import Schema
from linreg_jax.sources import devices, hosts
from linreg_jax.sources.checks import eager_rows
from linreg_jax.sources.keys import Key, agreed, labels_of, with_codes
from linreg_jax.sources.source import Source, joined, take_rows

KEPT_BYTES = 1 << 26
"""A stream of up to this size is kept, so that it can be read again whatever it is."""


class _Numeric(Source):
    @property
    def is_sparse(self) -> bool:
        return self._is_sparse

    def _describe(self, first: tuple[Rows, bool] | None) -> None:
        """Learn the columns from the first rows of each process."""
        form = None
        if first is not None:
            (x, y, _), one_target = first
            if not in_numpy(x):
                self.device = next(iter(x.sharding.device_set))
                self.is_global = not x.is_fully_addressable
            is_single = self.device is not None and passes.block_dtype(self.device) == np.float32
            form = [x.shape[1], [] if one_target else [y.shape[1]], is_sparse(x)], is_single

        forms = [theirs for theirs in hosts.gather(lambda: form) if theirs]
        if not forms:
            raise ValueError(NO_ROWS)
        shapes, singles = zip(*forms, strict=True)
        if any(shape != shapes[0] for shape in shapes):
            raise ValueError("The processes have different numbers or kinds of columns.")
        features, targets, self._is_sparse = shapes[0]
        self.schema = Schema.for_arrays(features, tuple(targets))
        self.one_target = not targets
        self.working_eps = SINGLE_EPS if any(singles) else EPS


class Arrays(_Numeric):
    """An array is a stream of one chunk."""

    def __init__(self, x: Any, y: Any, weights: Any, keys: Sequence[Key] = ()) -> None:
        rows, one_target = hosts.together(lambda: eager_rows(x, y, weights))
        self._describe((rows, one_target) if len(rows.x) else None)
        self._chunks = [rows] if len(rows.x) else []
        self._keys = [self._coded(key, rows) for key in keys]

    def chunks(self) -> Iterator[Rows]:
        return iter(self._chunks)

    @property
    def key_labels(self) -> list[np.ndarray]:
        return [labels for labels, _ in self._keys]

    def with_keys(self) -> Source:
        if not self._keys:
            return self
        keyed, codes = copy.copy(self), [codes for _, codes in self._keys]
        keyed._chunks = [with_codes(chunk, codes) for chunk in self._chunks]
        return keyed

    @staticmethod
    def _coded(key: Key, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        labels = hosts.together(lambda: labels_of(key, len(rows.x)))
        counts: Any = slice(None)
        if rows.weights is not None:
            counts = np.zeros(len(rows.x), bool)
            for start, weights in devices.host_shards(rows.weights):
                counts[start : start + len(weights)] = weights != 0
        own, codes = Codebook(), np.zeros(len(rows.x))
        codes[counts] = own.codes(labels.take(counts))
        if (shared := agreed(own)) is not own:
            codes[counts] = shared.codes(labels.take(counts))
        return shared.labels, codes


class Subset(Arrays):
    """Some rows of another source, in memory and with its columns."""

    def __init__(self, like: Source, rows: Rows, keys: Sequence[Key] = ()) -> None:
        super().__init__(*rows, keys)
        self.schema, self.one_target = like.schema, like.one_target


class Stream(_Numeric):
    """Batches of (x, y) or (x, y, weights), or a function that gives them afresh."""

    may_change = True

    def __init__(self, batches: Iterable[Any] | Callable[[], Iterable[Any]]) -> None:
        self._batches = batches
        self._kept: list[Rows] | None = []
        self._first: tuple[Rows, bool] | None = None
        self._unread = self._read()
        self.head(0)
        self._describe(self._first)

    @property
    def rereadable(self) -> bool:
        again = self._kept is not None or not isinstance(self._batches, Iterator)
        return all(hosts.gather(lambda: again))

    def require_passes(self, purpose: str) -> None:
        def read_while_kept() -> None:
            if self._kept is not None and isinstance(self._batches, Iterator):
                any(self._kept is None for _ in self.chunks())

        hosts.together(read_while_kept)
        super().require_passes(purpose)

    def _first_chunks(self, rows: float) -> tuple[list[Rows], bool]:
        if self._kept is None:
            return super()._first_chunks(rows)
        taken, whole = take_rows(itertools.chain(self._kept, self._unread), rows)
        self._kept = max(self._kept, taken, key=len)
        return taken, whole

    def chunks(self) -> Iterator[Rows]:
        if self._kept is None:
            yield from self._read()
            return
        yield from self._kept
        size = sum(chunk.x.nbytes + chunk.y.nbytes for chunk in self._kept)
        for chunk in self._unread:
            size += chunk.x.nbytes + chunk.y.nbytes
            self._kept = None if self._kept is None or size > KEPT_BYTES else [*self._kept, chunk]
            yield chunk

    def _read(self) -> Iterator[Rows]:
        """Join small batches into blocks."""
        waiting: list[Rows] = []
        held = 0
        for rows in self._checked():
            waiting.append(rows)
            held += len(rows.x)
            is_full = held >= passes.block_rows(values_in_a_row(rows.x) + rows.y.shape[1])
            if is_full or not in_numpy(rows.x):
                yield joined(waiting)
                waiting, held = [], 0
        if waiting:
            yield joined(waiting)

    def _checked(self) -> Iterator[Rows]:
        batches = self._batches if isinstance(self._batches, Iterable) else self._batches()
        for number, batch in enumerate(batches):
            where = f"Batch {number}: "
            if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
                raise ValueError(f"{where}with no y, the data must be batches of (x, y).")
            rows, one_target = eager_rows(*batch, where=where)
            if not len(rows.x):
                continue
            if self._first is None:
                self._first, self._header = (rows, one_target), getattr(batch[0], "columns", ())
            if _form(rows) != _form(self._first[0]):
                raise ValueError(
                    f"{where}it has {_form(rows)}, but the first had {_form(self._first[0])}."
                )
            if list(getattr(batch[0], "columns", ())) != list(self._header):
                raise ValueError(f"{where}its columns differ in name or order from the first's.")
            # The stream may refill its buffers while we still compute on them.
            yield rows.apply(lambda a: a.copy() if in_numpy(a) else a)


def _form(rows: Rows) -> str:
    weights = "no weights" if rows.weights is None else "weights"
    sparse = "sparse " * is_sparse(rows.x)
    return f"{rows.x.shape[1]} {sparse}features, {rows.y.shape[1]} targets and {weights}"
