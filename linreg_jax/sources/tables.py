"""Files and frames as a source."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.passes import Pass, Sums, accumulate, block_rows, block_sums
from linreg_jax.data.chunks import Encoded
from linreg_jax.data.formats.folders import with_folders_listed
from linreg_jax.data.formats.frames import Frame
from linreg_jax.data.guessing import GuessedTable
from linreg_jax.data.keys import Codebook, Labels
from linreg_jax.data.notes import Notes
from linreg_jax.data.options import Reading, Request, as_names
from linreg_jax.data.schema import GIVEN_WEIGHTS, Schema
from linreg_jax.data.table import Table, table_like
from linreg_jax.sources import hosts
from linreg_jax.sources.keys import Key, agreed, labels_of, with_codes
from linreg_jax.sources.source import Source


class Tables(Source):
    def __init__(
        self,
        sources: Sequence[Any],
        y: Any,
        weights: Any,
        request: Request,
        reading: Reading,
        schema: Schema | None = None,
        keys: Sequence[Key] = (),
    ) -> None:
        """Open a table. The codes of its `keys` follow the targets in y."""
        self._codebooks = [Codebook() for _ in keys]
        self._codes_are_final = self._read_all = not keys
        self.one_target = np.ndim(y) == 0 or (np.ndim(y) == 1 and not _are_names(y))
        self.chooses_features = request.features is None
        self.may_change = any(isinstance(source, str | os.PathLike) for source in sources)
        given = sources
        sources, y, weights = hosts.together(lambda: _with_named_columns(given, y, weights))
        self._keys = hosts.together(lambda: [_name_or_labels(key, given, sources) for key in keys])
        self.may_be_copy = any(hosts.gather(lambda: any(isinstance(p, Frame) for p in sources)))
        sources = sources if self.may_be_copy else hosts.share_of(sources)
        names = tuple(key for key in self._keys if isinstance(key, str))
        request = dataclasses.replace(request, targets=as_names(y), weights=weights, keys=names)
        self._table: Table = (
            GuessedTable(sources, request, reading, hosts.gather)
            if schema is None
            else table_like(schema, sources, request, reading, hosts.gather)
        )
        self.schema = self._table.schema

    def chunks(self) -> Iterator[Rows]:
        return self._keyed_chunks() if self._keys else (Rows(*c) for c in self._table.chunks())

    def fold(self, job: Pass) -> Sums:
        """A frame's columns are put side by side one block at a time, which stays in cache."""
        schema, batches = self.schema, self._table.kept
        is_plain = not (self._keys or schema.is_sparse or schema.weights or hosts.is_distributed())
        if batches is None or not is_plain:
            return super().fold(job)
        width = max(job.columns, schema.width) + len(schema.targets)

        def sums(batch: Encoded) -> Sums:
            return block_sums(
                lambda rows: Rows(*batch.chunk(rows)), batch.size, width, block_rows(width), job
            )

        return accumulate(sums(batch) for batch in batches if batch.size)

    def _keyed_chunks(self) -> Iterator[Rows]:
        start = 0
        for batch in self._table.batches():
            rows, named = start + np.flatnonzero(batch.complete), iter(batch.keys)
            labels = [next(named) if isinstance(key, str) else key.take(rows) for key in self._keys]
            codes = list(map(Codebook.codes, self._codebooks, labels))
            for chunk in batch.chunks():
                yield with_codes(Rows(*chunk), [column[: len(chunk.y)] for column in codes])
                codes = [column[len(chunk.y) :] for column in codes]
            start += len(batch.complete)
        self._read_all = True

    @property
    def key_labels(self) -> list[np.ndarray]:
        return [codebook.labels for codebook in self._codebooks]

    def confirm_schema(self) -> bool:
        if not self._read_all:  # a small table's schema needs no pass, but its labels do
            self.on_each_host(lambda chunks: sum(1 for _ in chunks))
        stood = self._table.confirm_schema()
        if not stood:  # other columns may drop other rows, and with them labels
            self._codebooks = [Codebook() for _ in self._keys]
        elif not self._codes_are_final:
            self._codebooks, self._codes_are_final = list(map(agreed, self._codebooks)), True
            stood = not hosts.is_distributed()
        self.schema = self._table.schema
        self._first_pass = self._first_pass if stood else None
        return stood

    def notes(self) -> Notes:
        notes = Notes(list(self._table.notes.decisions), list(self._table.notes.cautions))
        for key, codebook in zip(self._keys, self._codebooks, strict=True):
            if isinstance(key, str) and key not in self.schema.by_name:
                codebook.name_merged(key, notes)
        return notes


def _name_or_labels(key: Key, given: Sequence[Any], sources: Sequence[Any]) -> str | Labels:
    if isinstance(key, str):
        return key
    if len(sources) != 1 or not isinstance(frame := sources[0], Frame):
        raise ValueError("With files, give the groups by their column's name, not as an array.")
    _check_alignment(given[0], key)
    return labels_of(key, len(frame.column(frame.names[0])))


def _are_names(y: Any) -> bool:
    several = isinstance(y, list | tuple) and len(y) > 0 and all(isinstance(n, str) for n in y)
    return several or isinstance(y, str | int)


def _with_named_columns(sources: Sequence[Any], y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """Open frames and folders. Add a target and weights that come apart, as in fit(x, series)."""
    sources = with_folders_listed(sources)
    opened = [
        source if isinstance(source, str | os.PathLike) else Frame(source) for source in sources
    ]
    if _are_names(y) and (weights is None or isinstance(weights, str)):
        return opened, y, weights
    if len(opened) != 1 or not isinstance(frame := opened[0], Frame):
        raise ValueError("With files, give the target and the weights by their columns' names.")
    for other in y, weights:
        _check_alignment(sources[0], other)
    if hasattr(y, "columns"):
        targets = Frame(y)
        y = [frame.append(name, targets.column(name)) for name in targets.names]
    elif not _are_names(y) and np.ndim(y) == 2:
        y = [frame.append(f"y{j + 1}", column) for j, column in enumerate(np.asanyarray(y).T)]
    elif not _are_names(y):
        name = str(getattr(y, "name", None) or "y")
        if getattr(y, "name", "") != "" and name in frame.names:
            raise ValueError(
                f'The table holds the target too. Pass its name, "{name}", as y, or an expression '
                f'such as "log({name})".'
            )
        y = frame.append(name, y)
    if weights is not None and not isinstance(weights, str):
        weights = frame.append(GIVEN_WEIGHTS, weights)
    return [frame], y, weights


def _check_alignment(frame: Any, other: Any) -> None:
    """Refuse the same pandas labels in another order, where position and label disagree."""
    if not (hasattr(frame, "iloc") and hasattr(other, "iloc")) or frame.index.equals(other.index):
        return
    if len(frame) == len(other) and other.index.isin(frame.index).all():
        raise ValueError(
            "The table and a Series beside it have their index in different orders. "
            "Use series.loc[table.index]."
        )
