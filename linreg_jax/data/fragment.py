"""What every kind of file or frame gives the rest of the package."""

import abc
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from linreg_jax.data.expressions import clean_name
from linreg_jax.data.messages import quoted
from linreg_jax.data.schema import MAX_TABLE_COLUMNS


def batch_rows(columns: int, values: int = 1 << 20, most: int = 1 << 17) -> int:
    return min(max(2048, values // max(columns, 1)), most)


def workers() -> int:
    return min(pa.cpu_count(), 8)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def check_width(label: str, width: int) -> None:
    if width > MAX_TABLE_COLUMNS:
        raise ValueError(f"{label} has {width:,} columns, and the limit is {MAX_TABLE_COLUMNS:,}.")


class Fragment(abc.ABC):
    """One file or frame of a table. It can be read any number of times."""

    written = False
    """Whether people may have edited it, so that it can hold empty rows and totals."""
    natural_mark: str | None = "."
    """The decimal mark to assume where no cell shows it."""
    pandas_index: Collection[str] = ()
    """The columns in which pandas stored its index."""
    partition: Mapping[str, str | None] = {}
    """More columns, which the file's path gives, each with its one value."""
    categories: Collection[str] = ()
    """The columns that the writer declared as categories, where their type does not say so."""
    durations: Collection[str] = ()
    """The columns of text that stands for stored durations."""
    doubt: str = ""
    """A sentence on why its names may not be those that the user knows."""
    sparse: Mapping[str, bool] = {}
    """The columns that `sparse_matrix` can give, and whether each has gaps."""
    unfilled: Collection[str] = ()
    """The sparse columns that are mostly missing, because they are filled with NaN."""

    def __init__(self, label: str, header: Sequence[str], has_header: bool = True) -> None:
        check_width(label, len(header))
        self.label, self.has_header = label, has_header
        header = [re.sub(r"^Unnamed: \d+$", "", clean_name(name)) for name in header]
        taken: dict[str, int] = {}
        for j, name in enumerate(header):
            if name and taken.setdefault(name, j) != j:
                raise ValueError(
                    f"{self.header_place}: the name {quoted(name)} is used twice, for columns "
                    f"{taken[name] + 1} and {j + 1}. Rename one of them."
                )
        spare = [f"x{j + 1}" for j in range(len(header))]
        spare = [name + "_" * (name in taken) for name in spare]
        self.names = [name or other for name, other in zip(header, spare, strict=True)]
        self.unnamed = [name for name in self.names if has_header and name not in taken]

    @property
    def header_place(self) -> str:
        return self.label

    @property
    def notes(self) -> list[str]:
        """How it was read."""
        return []

    def with_partition(self, wanted: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
        """Yield batches, with the wanted columns of the path too."""
        stored = [name for name in wanted if name not in self.partition]
        for columns in self.batches(stored or self.names[:1]):
            size = len(next(iter(columns.values())))
            for name in self.partition.keys() & wanted:
                column = pa.repeat(pa.scalar(self.partition[name], pa.string()), size)
                columns[name] = column.dictionary_encode() if name in self.categories else column
            yield columns

    @abc.abstractmethod
    def batches(self, wanted: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
        """Yield at least the wanted columns, a batch of rows at a time."""

    def sparse_matrix(self, wanted: Sequence[str]) -> Any:
        """Give all rows of some sparse columns, as a SciPy array in CSR form."""
        raise NotImplementedError

    def place(self, record: int) -> str:
        """Say where the user finds a record, counting records from 0."""
        return f"{self.label}, row {record + 1}"


class Header(NamedTuple):
    """What is known of a table's columns before its rows are read."""

    columns: list[str]
    unnamed: list[str]
    has_header: bool
    pandas_index: list[str]
    partition: list[str]
    """The columns that are only in the files' paths."""
    constant: list[str]
    """Those of them that are the same for all the files."""
    sparse: dict[str, bool]
    unfilled: list[str]
    doubt: str


class Batch(NamedTuple):
    fragment: Fragment
    start: int
    """The number of its first record within the fragment."""
    columns: dict[str, pa.Array]
    sparse: Any = None
    """The sparse columns that were asked for, as one CSR array, if the fragment holds them so."""

    @property
    def size(self) -> int:
        return len(next(iter(self.columns.values())))

    def place(self, index: int | np.integer) -> str:
        return self.fragment.place(self.start + int(index))

    def blank(self) -> np.ndarray:
        """Mark the rows in which every cell is empty."""
        columns = [
            array for name, array in self.columns.items() if name not in self.fragment.partition
        ]
        if not self.fragment.written or not all(column.null_count for column in columns):
            return np.zeros(self.size, bool)
        empty = (column.is_null().to_numpy(zero_copy_only=False) for column in columns)
        return functools.reduce(np.logical_and, empty)
