"""Read the fragments of a table in order, as batches of cells."""

import logging
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

from linreg_jax.data.cells.reading import CellReader, Cells
from linreg_jax.data.expressions import find_column
from linreg_jax.data.formats.files import open_file, rereadable
from linreg_jax.data.formats.folders import with_folders_listed
from linreg_jax.data.formats.frames import Frame
from linreg_jax.data.fragment import Batch, Fragment, Header, workers
from linreg_jax.data.messages import listed, no_such_column
from linreg_jax.data.options import Reading
from linreg_jax.data.pipeline import overlapped
from linreg_jax.data.schema import Schema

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
        self._fragments: dict[int, Fragment] = {}
        self._cell_readers: dict[int, CellReader] = {}

    def fragment(self, number: int) -> Fragment:
        if number not in self._fragments:
            source = self.sources[number]
            if isinstance(source, str | os.PathLike):
                source = open_file(source, self._reading, self._wanted)
            self._fragments[number] = source if isinstance(source, Fragment) else Frame(source)
        return self._fragments[number]

    def header(self) -> Header:
        fragment = self.fragment(0)
        columns, index = [*fragment.names, *fragment.partition], list(fragment.pandas_index)
        return Header(
            columns, fragment.unnamed, fragment.has_header, index, list(fragment.partition)
        )

    @property
    def decimal_commas(self) -> bool:
        return any(reader.decimal_commas for reader in self._cell_readers.values())

    def notes(self) -> list[str]:
        readers: list[Fragment | CellReader] = [
            *self._fragments.values(),
            *self._cell_readers.values(),
        ]
        return [note for reader in readers for note in reader.notes]

    def place(self, label: str, record: int) -> str:
        fragment = next(
            (fragment for fragment in self._fragments.values() if fragment.label == label), None
        )
        return f"{label}, data row {record + 1}" if fragment is None else fragment.place(record)

    def read(
        self,
        names: Sequence[str],
        then: Callable[[Batch, dict[str, Cells]], Result],
        allowed: Collection[str] | None = None,
    ) -> Iterator[Result]:
        """Parse the named columns and pass each batch to `then`, on several threads, in order.

        A fragment with a column that is not `allowed` is refused as one that does not belong.
        """

        def parse(item: tuple[Batch, CellReader]) -> Result:
            batch, reader = item
            return then(batch, {name: reader.read(batch, name) for name in names})

        return overlapped(parse, self._batches(names, allowed), workers())

    def _batches(
        self, names: Sequence[str], allowed: Collection[str] | None
    ) -> Iterator[tuple[Batch, CellReader]]:
        for number in range(len(self.sources)):
            fragment, start = self.fragment(number), 0
            own = _match_columns(fragment, names, allowed)
            ours = {theirs: name for name, theirs in own.items()}
            for columns in fragment.with_partition(list(ours)):
                batch = Batch(
                    fragment, start, {ours.get(k, k): array for k, array in columns.items()}
                )
                if batch.size == 0:
                    continue
                if number not in self._cell_readers:
                    self._cell_readers[number] = CellReader(batch, self._reading, self._fitted)
                start += batch.size
                _log.debug("Reading %s: %s rows", fragment.label, f"{start:,}")
                yield batch, self._cell_readers[number]


def _match_columns(
    fragment: Fragment, names: Sequence[str], allowed: Collection[str] | None
) -> dict[str, str]:
    """Give the fragment's own spelling of each name."""
    present, wanted = dict.fromkeys([*fragment.names, *fragment.partition]), set(names)
    unclaimed = [name for name in present if name not in wanted]
    own = {}
    for name in names:
        if (found := name if name in present else find_column(name, unclaimed)) is None:
            raise ValueError(f"{fragment.label}: {no_such_column(name, list(present))}")
        own[name] = found
    if allowed is not None:
        known = {name.casefold() for name in (*allowed, *fragment.unnamed, *fragment.pandas_index)}
        if extra := [name for name in fragment.names if name.casefold() not in known]:
            raise ValueError(
                f"{fragment.label} has columns that the first file lacks: {listed(extra)}. "
                "Name the features with --feature, or leave this file out."
            )
    return own
