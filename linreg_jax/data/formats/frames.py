"""Tables in memory, whose columns come with types: pandas, Polars and Arrow frames, and dicts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from linreg_jax.data.cells import dates
from linreg_jax.data.cells.numbers import cell_text
from linreg_jax.data.expressions import clean_name
from linreg_jax.data.fragment import Fragment, batch_rows, whole


class Frame(Fragment):
    def __init__(self, frame: Any) -> None:
        try:
            table = _arrow_table(frame)
        except (pa.ArrowException, TypeError) as error:
            raise ValueError(f"The table cannot be read: {error}") from None
        super().__init__("the table", table.column_names)
        pandas = PandasLayout(table.schema)
        self.pandas_index = pandas.index
        columns = list(map(pandas.restored, table.column_names, table.columns))
        for j, name in enumerate(table.column_names):
            if name in pandas.categories and pa.types.is_integer(columns[j].type):
                columns[j] = columns[j].dictionary_encode()  # as it was before it went to Parquet
        self._table = pa.table(columns, names=self.names)

    def append(self, name: str, values: Any) -> str:
        """Add a column, and give the name that it got."""
        if len(values) != len(self._table):
            raise ValueError(
                f"The table has {len(self._table)} rows, but {name} has {len(values)}."
            )
        while name in self.names:
            name += "_"
        column = _arrow_column(np.asarray(values) if isinstance(values, Sequence) else values)
        self._table = self._table.append_column(name, column)
        self.names.append(name)
        return name

    def column(self, name: str) -> pa.ChunkedArray:
        return self._table.column(name)

    def batches(self, wanted: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
        # These batches are only views, and larger ones spend less time in Python.
        table, size = self._table.select(wanted), batch_rows(len(wanted), values=1 << 22)
        for start in range(0, len(table), size):
            columns = table.slice(start, size).columns
            yield dict(zip(wanted, map(whole, columns), strict=True))


class PandasLayout:
    """What pandas records of its frame in an Arrow table or a Parquet file."""

    def __init__(self, schema: pa.Schema) -> None:
        record = schema.pandas_metadata or {}
        self.index = [
            clean_name(name)
            for name in schema.names
            if name in record.get("index_columns", ()) or re.fullmatch(r"__index_level_\d+__", name)
        ]
        columns = {c.get("field_name", c["name"]): c for c in record.get("columns", ())}
        self.categories = {k for k, c in columns.items() if c["pandas_type"] == "categorical"}
        self._frequencies = {
            name: period[1]
            for name, column in columns.items()
            if (period := re.fullmatch(r"period\[(.+)]", str(column["numpy_type"])))
        }

    def restored(self, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        """Turn periods, which are stored as whole numbers, into dates."""
        stored = getattr(column.type, "storage_type", column.type)
        if name not in self._frequencies or stored != pa.int64():
            return column
        return dates.period_starts(column.cast(stored), self._frequencies[name])


def _arrow_table(frame: Any) -> pa.Table:
    if hasattr(frame, "iloc") or isinstance(frame, Mapping):
        columns = [_arrow_column(column) for _, column in frame.items()]
        return pa.table(columns, names=[str(name) for name in frame])
    return pa.table(frame.collect() if hasattr(frame, "collect") else frame)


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
    """Write its levels as text, since they may be of any type, such as the intervals of cut."""
    levels = pa.array([str(level) for level in column.categories], pa.string())
    return pa.DictionaryArray.from_arrays(column.codes, levels, mask=column.codes < 0)
