"""Tables whose columns come with types: Parquet files, and pandas, Polars and Arrow frames."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from linreg_jax.data.numbers import cell_text
from linreg_jax.data.part import Part, batch_rows, whole


class Frame(Part):
    def __init__(self, frame: Any) -> None:
        if hasattr(frame, "iloc"):
            header = [str(name) for name in frame.columns]
            columns = [_from_pandas(column) for _, column in frame.items()]
        else:
            try:
                table = pa.table(frame)
            except (pa.ArrowException, TypeError) as error:
                raise ValueError(f"The table cannot be read: {error}") from None
            header, columns = table.column_names, table.columns
        super().__init__("the table", header)
        self._table = pa.table(columns, names=self.names)

    def glimpse(self) -> str:
        """Give enough of the table to tell it from another."""
        ends = self._table.slice(0, 100), self._table.slice(max(len(self._table) - 100, 0))
        return str([len(self._table), *(end.to_pydict() for end in ends)])

    def append(self, name: str, values: Any) -> str:
        """Add a column, and give the name that it got."""
        if len(values) != len(self._table):
            raise ValueError(
                f"The table has {len(self._table)} rows, but {name} has {len(values)}."
            )
        while name in self.names:
            name += "_"
        column = _from_pandas(values) if hasattr(values, "iloc") else pa.array(np.asarray(values))
        self._table = self._table.append_column(name, column)
        self.names.append(name)
        return name

    def batches(self, wanted: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
        # These batches are only views, and larger ones spend less time in Python.
        table, size = self._table.select(wanted), batch_rows(len(wanted), values=1 << 22)
        for start in range(0, len(table), size):
            columns = table.slice(start, size).columns
            yield dict(zip(wanted, map(whole, columns), strict=True))


def _from_pandas(column: Any) -> pa.Array:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "f":
        return pa.array(column.to_numpy())  # NaN is missing as it is, with no mask to build
    if str(column.dtype).startswith("period"):
        column = column.dt.to_timestamp()
    if hasattr(column, "cat"):  # its levels may be of any type, such as the intervals of cut
        levels = pa.array([str(level) for level in column.cat.categories], pa.string())
        codes = column.cat.codes.to_numpy()
        return pa.DictionaryArray.from_arrays(codes, levels, mask=codes < 0)
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers and words in one column
        return pa.array(column.map(cell_text, na_action="ignore"), from_pandas=True)


class ParquetFile(Part):
    def __init__(self, label: str, path: Path) -> None:
        self.label, self._path = label, path
        with self._open() as file:
            names = file.schema_arrow.names
        self._header = [name for name in names if not re.fullmatch(r"__index_level_\d+__", name)]
        notes = (
            [f"{label}: left out the index that pandas stored."] if self._header != names else []
        )
        super().__init__(label, self._header, notes)

    def _open(self) -> Any:
        import pyarrow.parquet

        try:
            return pyarrow.parquet.ParquetFile(self._path, buffer_size=1 << 16, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.label} is damaged or cut short: {error}") from None

    def batches(self, wanted: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
        stored = dict(zip(self.names, self._header, strict=True))
        columns = [stored[name] for name in wanted]
        with self._open() as file:
            try:
                for batch in file.iter_batches(batch_rows(len(wanted)), columns=columns):
                    yield {name: batch.column(stored[name]) for name in wanted}
            except (pa.ArrowException, OSError) as error:
                raise ValueError(f"{self.label} is damaged or cut short: {error}") from None
