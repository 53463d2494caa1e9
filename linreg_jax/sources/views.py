"""A source seen through a function of its rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from linreg_jax.core.arrays import Rows, in_numpy
from linreg_jax.core.passes import Sums, Transform, block_rows
from linreg_jax.data.notes import Notes
from linreg_jax.data.schema import Schema
from linreg_jax.sources.fingerprints import Digest
from linreg_jax.sources.source import Source


class View(Source):
    """The function keeps the count and the order of the rows. It sees one block at a time."""

    def __init__(self, source: Source, function: Transform, schema: Schema | None = None) -> None:
        self._source, self._function, self._schema = source, function, schema
        self.schema, self.one_target = schema or source.schema, source.one_target
        self.working_eps, self.device = source.working_eps, source.device
        self.chooses_features, self.is_global = source.chooses_features, source.is_global
        self.absorbed_dof = source.absorbed_dof

    @property
    def rereadable(self) -> bool:
        return self._source.rereadable

    @property
    def is_sparse(self) -> bool:
        return self._source.is_sparse

    def require_passes(self, purpose: str) -> None:
        self._source.require_passes(purpose)

    def confirm_schema(self) -> bool:
        stood = self._source.confirm_schema()
        self.schema = self._schema or self._source.schema
        return stood

    def log_weight(self) -> float:
        return self._source.log_weight()

    def keep(self, size: float) -> None:
        self._source.keep(size)

    @property
    def key_labels(self) -> list[np.ndarray]:
        return self._source.key_labels

    def notes(self) -> Notes:
        return self._source.notes()

    def chunks(self) -> Iterator[Rows]:
        return self._seen(self._source.chunks())

    def checked_chunks(self, digest: Digest | None = None) -> Iterator[Rows]:
        return self._seen(self._source.checked_chunks(digest))

    def on_each_host(self, read: Callable[[Iterator[Rows]], Any]) -> list[Any]:
        return self._source.on_each_host(lambda chunks: read(self._seen(chunks)))

    def fold_chunks(self, reduce: Callable[[int, Rows], Sums], size: int | None = None) -> Sums:
        return self._source.fold_chunks(
            lambda start, block: reduce(start, self._function(block)), size or self._block_rows
        )

    @property
    def _block_rows(self) -> int:
        return block_rows(self.schema.width + len(self.schema.targets))

    def _seen(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        for chunk in chunks:
            blocks = chunk.blocks(self._block_rows) if in_numpy(chunk.x) else [chunk]
            yield from map(self._function, blocks)
