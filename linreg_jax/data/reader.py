"""Read the fragments of a table in order, as batches of cells."""

import logging
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.data.cells.column import Cells
from linreg_jax.data.cells.notation import Notations
from linreg_jax.data.cells.reading import CellReader, missing_codes
from linreg_jax.data.expressions import find_column
from linreg_jax.data.formats.files import open_file, rereadable
from linreg_jax.data.formats.folders import partition_values, with_folders_listed
from linreg_jax.data.formats.frames import Frame
from linreg_jax.data.fragment import Batch, Fragment, Header, workers
from linreg_jax.data.messages import listed, no_such_column, option
from linreg_jax.data.options import Reading
from linreg_jax.data.pipeline import overlapped
from linreg_jax.data.schema import Schema

type Gather = Callable[[Callable[[], Any]], list[Any]]
"""Runs a function in every process, and gives each all the results: JSON and NumPy arrays."""

_log = logging.getLogger("linreg_jax")


class Selection(NamedTuple):
    """Which columns to read, and how."""

    names: Sequence[str]
    categories: Collection[str] = ()
    """Those that are wanted only as levels."""
    sparse: Sequence[str] = ()
    """Those that are wanted as one sparse matrix, from a fragment that holds them so."""
    allowed: Collection[str] | None = None
    """A fragment with any other column is refused as one that does not belong."""
    verbatim: Sequence[str] = ()
    """More columns, which the batch is to hold but which are not read as cells."""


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

    def header(self, gather: Gather) -> Header:
        """Describe the first fragment that any process has."""
        found = gather(lambda: (self._first_header(), partition_values(self.sources)))
        header = Header(*next(header for header, _ in found if header))
        values: dict[str, set[str | None]] = {}
        for _, partitions in found:
            for key, theirs in partitions.items():
                values.setdefault(key, set()).update(theirs)
        varying = {key for key in values if len(values[key]) > 1}
        # If the first file lacks one of these, it will be named when it is read.
        header.columns.extend(sorted(k for k in varying if not find_column(k, header.columns)))
        return header._replace(constant=[key for key in header.partition if key not in varying])

    def _first_header(self) -> Header | None:
        if not self.sources:
            return None
        first = self.fragment(0)
        return Header(
            columns=[*first.names, *first.partition],
            unnamed=first.unnamed,
            has_header=first.has_header,
            pandas_index=list(first.pandas_index),
            partition=list(first.partition),
            constant=[],
            sparse=dict(first.sparse),
            unfilled=list(first.unfilled),
            doubt=first.doubt,
        )

    @property
    def decimal_commas(self) -> bool:
        return any(reader.notations.decimal_commas for reader in self._cell_readers.values())

    def notes(self) -> list[str]:
        notations = (reader.notations for reader in self._cell_readers.values())
        found: list[Fragment | Notations] = [*self._fragments.values(), *notations]
        return [note for item in found for note in item.notes]

    def place(self, label: str, record: int) -> str:
        fragment = next(
            (fragment for fragment in self._fragments.values() if fragment.label == label), None
        )
        return f"{label}, data row {record + 1}" if fragment is None else fragment.place(record)

    def read[Result](
        self, selection: Selection, then: Callable[[Batch, dict[str, Cells]], Result]
    ) -> Iterator[Result]:
        """Parse the columns and pass each batch to `then`, on several threads, in order."""

        def parse(item: tuple[Batch, CellReader, list[str]]) -> Result:
            batch, reader, names = item
            cells = {name: reader.read(batch, name, name in selection.categories) for name in names}
            return then(batch, cells)

        return overlapped(parse, self._batches(selection), workers())

    def _batches(self, selection: Selection) -> Iterator[tuple[Batch, CellReader, list[str]]]:
        for number in range(len(self.sources)):
            fragment, start = self.fragment(number), 0
            own = _match_columns(
                fragment, [*selection.names, *selection.verbatim], selection.allowed
            )
            matrix = self._sparse_matrix(fragment, [own[name] for name in selection.sparse])
            for name in () if matrix is None else selection.sparse:
                del own[name]
            ours = {theirs: name for name, theirs in own.items()}
            for columns in fragment.with_partition(list(ours)):
                batch = Batch(fragment, start, {ours.get(k, k): v for k, v in columns.items()})
                if batch.size == 0:
                    continue
                if matrix is not None:
                    batch = batch._replace(sparse=matrix[start : start + batch.size])
                if number not in self._cell_readers:
                    self._cell_readers[number] = CellReader(batch, self._reading, self._fitted)
                start += batch.size
                _log.debug("Reading %s: %s rows", fragment.label, f"{start:,}")
                yield batch, self._cell_readers[number], list(own)

    def _sparse_matrix(self, fragment: Fragment, names: list[str]) -> Any:
        codes = missing_codes(self._reading)
        if not names or not set(names) <= set(fragment.sparse) or 0 in codes:
            return None
        matrix = fragment.sparse_matrix(names)
        if len(codes):
            matrix = matrix.copy()
            matrix.data[np.isin(matrix.data, np.r_[codes, codes.astype(np.float32)])] = np.nan
        return matrix


def _match_columns(
    fragment: Fragment, names: Sequence[str], allowed: Collection[str] | None
) -> dict[str, str]:
    """Give the fragment's own spelling of each name."""
    present, wanted = dict.fromkeys([*fragment.names, *fragment.partition]), set(names)
    unclaimed = [name for name in present if name not in wanted]
    own = {}
    for name in names:
        if (found := name if name in present else find_column(name, unclaimed)) is None:
            raise ValueError(
                f"{fragment.label}: {no_such_column(name, list(present))}{fragment.doubt}"
            )
        own[name] = found
    if allowed is not None:
        known = {name.casefold() for name in (*allowed, *fragment.unnamed, *fragment.pandas_index)}
        if extra := [name for name in fragment.names if name.casefold() not in known]:
            raise ValueError(
                f"{fragment.label} has columns that the first file lacks: {listed(extra)}. "
                f"Name the features with {option('features')}, or leave this file out."
            )
    return own
