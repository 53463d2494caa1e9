"""Tables in memory, whose columns come with types: pandas, Polars and Arrow frames, and dicts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from linreg_jax.data.cells.numbers import cell_text
from linreg_jax.data.formats.sparse_columns import SparseColumn, sparse_matrix
from linreg_jax.data.formats.stored_types import StoredTypes
from linreg_jax.data.fragment import Fragment, batch_rows, whole


class Frame(Fragment):
    def __init__(self, frame: Any) -> None:
        if isinstance(frame, Mapping) and not any(map(_is_column, frame.values())):
            frame = {name: [value] for name, value in frame.items()}  # one row
        try:
            if hasattr(frame, "iloc") or isinstance(frame, Mapping):
                names = list(map(str, frame))
                columns = [SparseColumn.of(v) or _arrow_column(v) for _, v in frame.items()]
            else:
                table = pa.table(frame.collect() if hasattr(frame, "collect") else frame)
                types, names = StoredTypes(table.schema), table.column_names
                columns = list(map(types.restored, names, table.columns))
                self.pandas_index = types.index
        except (pa.ArrowException, TypeError) as error:
            raise ValueError(f"The table cannot be read: {error}") from None
        super().__init__("the table", names)
        self._columns = dict(zip(self.names, columns, strict=True))
        self._rows = len(columns[0]) if columns else 0
        for name, column in self._columns.items():
            self._check_length(name, column)
        held = {k: column for k, column in self._columns.items() if type(column) is SparseColumn}
        self.sparse = {k: bool(np.isnan(c.values).any()) for k, c in held.items() if c.fill == 0}
        self.unfilled = [name for name, column in held.items() if column.is_mostly_missing]
        self._matrix: tuple[Sequence[str], Any] = (), None

    def append(self, name: str, values: Any) -> str:
        """Add a column, and give the name that it got."""
        self._check_length(name, values)
        while name in self.names:
            name += "_"
        values = np.asarray(values) if isinstance(values, Sequence) else values
        self._columns[name] = _arrow_column(values)
        self.names.append(name)
        return name

    def _check_length(self, name: str, values: Any) -> None:
        if len(values) != self._rows:
            raise ValueError(f"The table has {self._rows} rows, but {name} has {len(values)}.")

    def column(self, name: str) -> pa.Array | pa.ChunkedArray:
        return self._columns[name].slice(0, self._rows)

    def batches(self, wanted: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
        # These batches are only views, and larger ones spend less time in Python.
        size = batch_rows(len(wanted), values=1 << 24, most=1 << 19)
        for start in range(0, self._rows, size):
            yield {name: whole(self._columns[name].slice(start, size)) for name in wanted}

    def sparse_matrix(self, wanted: Sequence[str]) -> Any:
        if self._matrix[0] != wanted:
            self._matrix = wanted, sparse_matrix([self._columns[name] for name in wanted])
        return self._matrix[1]


def _is_column(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str)


def _arrow_column(values: Any) -> pa.Array | pa.ChunkedArray:
    """Convert a column of any library, and keep its type and what it marks as missing."""
    if hasattr(values, "iloc"):
        return _from_pandas(values)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values)
    if hasattr(values, "categories"):
        return _from_categorical(values)
    if hasattr(values, "__array__") and not hasattr(values, "__arrow_array__"):
        values = _native(np.asanyarray(values))
    return pa.array(values)


def _native(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_pandas(column: Any) -> pa.Array:
    if str(column.dtype).startswith("Sparse"):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufmM":
        return pa.array(_native(column.to_numpy()))  # NaN is missing, with no mask to build
    if str(column.dtype).startswith("period"):
        column = column.dt.to_timestamp()
    if column.dtype.name == "category":
        return _from_categorical(column.array)
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers and words in one column
        return pa.array(column.map(cell_text, na_action="ignore"), from_pandas=True)


def _from_categorical(column: Any) -> pa.Array:
    """Write its levels as text, unless they are integers: they may be of any type, as cut's are."""
    levels = column.categories
    if levels.inferred_type in ("integer", "string"):
        levels = whole(_arrow_column(levels.to_series()))
    else:
        levels = pa.array(list(map(str, levels)), pa.string())
    return pa.DictionaryArray.from_arrays(column.codes, levels, mask=column.codes < 0)
