"""Read the parts of a table in order, as batches of cells."""

import logging
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

from linreg_jax.data.cells import CellReader, Cells
from linreg_jax.data.expressions import find_column
from linreg_jax.data.files import open_file, rereadable
from linreg_jax.data.folders import with_folders_listed
from linreg_jax.data.messages import listed, no_such_column
from linreg_jax.data.options import Reading
from linreg_jax.data.part import Batch, Header, Part, workers
from linreg_jax.data.pipeline import overlapped
from linreg_jax.data.schema import Schema
from linreg_jax.data.typed import Frame

Result = TypeVar("Result")

_log = logging.getLogger("linreg_jax")


class Reader:
    """Reads paths and frames, as often as needed. Files are opened when their turn comes."""

    def __init__(
        self,
        sources: Sequence[Any],
        reading: Reading,
        wanted: Collection[str],
        fitted: Schema | None = None,
    ) -> None:
        self.sources = [
            rereadable(source) if isinstance(source, str | os.PathLike) else source
            for source in with_folders_listed(sources)
        ]
        self._reading, self._wanted, self._fitted = reading, wanted, fitted
        self._parts: dict[int, Part] = {}
        self._cell_readers: dict[int, CellReader] = {}

    def part(self, number: int) -> Part:
        if number not in self._parts:
            source = self.sources[number]
            if isinstance(source, str | os.PathLike):
                source = open_file(source, self._reading, self._wanted)
            self._parts[number] = source if isinstance(source, Part) else Frame(source)
        return self._parts[number]

    def header(self) -> Header:
        part = self.part(0)
        columns, index = [*part.names, *part.partition], list(part.pandas_index)
        return Header(columns, part.unnamed, part.has_header, index, list(part.partition))

    @property
    def decimal_commas(self) -> bool:
        return any(reader.decimal_commas for reader in self._cell_readers.values())

    def notes(self) -> list[str]:
        readers: list[Part | CellReader] = [*self._parts.values(), *self._cell_readers.values()]
        return [note for reader in readers for note in reader.notes]

    def place(self, label: str, record: int) -> str:
        part = next((part for part in self._parts.values() if part.label == label), None)
        return f"{label}, data row {record + 1}" if part is None else part.place(record)

    def read(
        self,
        names: Sequence[str],
        then: Callable[[Batch, dict[str, Cells]], Result],
        allowed: Collection[str] | None = None,
    ) -> Iterator[Result]:
        """Parse the named columns and pass each batch to `then`, on several threads, in order.

        A part with a column that is not `allowed` is refused as one that does not belong.
        """

        def parse(item: tuple[Batch, CellReader]) -> Result:
            batch, reader = item
            return then(batch, {name: reader.read(batch, name) for name in names})

        return overlapped(parse, self._batches(names, allowed), workers())

    def _batches(
        self, names: Sequence[str], allowed: Collection[str] | None
    ) -> Iterator[tuple[Batch, CellReader]]:
        for number in range(len(self.sources)):
            part, start = self.part(number), 0
            own = _match_columns(part, names, allowed)
            ours = {theirs: name for name, theirs in own.items()}
            for columns in part.with_partition(list(ours)):
                batch = Batch(part, start, {ours.get(k, k): array for k, array in columns.items()})
                if batch.size == 0:
                    continue
                if number not in self._cell_readers:
                    self._cell_readers[number] = CellReader(batch, self._reading, self._fitted)
                start += batch.size
                _log.debug("Reading %s: %s rows", part.label, f"{start:,}")
                yield batch, self._cell_readers[number]


def _match_columns(
    part: Part, names: Sequence[str], allowed: Collection[str] | None
) -> dict[str, str]:
    """Give the part's own spelling of each name."""
    present, wanted = dict.fromkeys([*part.names, *part.partition]), set(names)
    unclaimed = [name for name in present if name not in wanted]
    own = {}
    for name in names:
        if (found := name if name in present else find_column(name, unclaimed)) is None:
            raise ValueError(f"{part.label}: {no_such_column(name, list(present))}")
        own[name] = found
    if allowed is not None:
        known = {name.casefold() for name in (*allowed, *part.unnamed, *part.pandas_index)}
        if extra := [name for name in part.names if name.casefold() not in known]:
            raise ValueError(
                f"{part.label} has columns that the first file lacks: {listed(extra)}. "
                "Name the features with --feature, or leave this file out."
            )
    return own
