"""The types that pandas and Arrow record, and that Parquet has no form for."""

import re

import pyarrow as pa

from linreg_jax.data.cells import dates
from linreg_jax.data.expressions import clean_name


class StoredTypes:
    """What an Arrow table or a Parquet file records of the frame that it was made from."""

    def __init__(self, schema: pa.Schema, written: pa.Schema | None = None) -> None:
        """Take a file's `schema`, and that of the Arrow table that was `written` to it."""
        record = schema.pandas_metadata or {}
        self.index = [
            clean_name(name)
            for name in schema.names
            if name in record.get("index_columns", ()) or re.fullmatch(r"__index_level_\d+__", name)
        ]
        columns = {c.get("field_name", c["name"]): c for c in record.get("columns", ())}
        self._written = {field.name: field.type for field in written or ()}
        self.categories = {k for k, c in columns.items() if c["pandas_type"] == "categorical"}
        self.categories -= self._written.keys()
        self.categories |= {k for k, kind in self._written.items() if pa.types.is_dictionary(kind)}
        self._frequencies = {
            name: period[1]
            for name, column in columns.items()
            if (period := re.fullmatch(r"period\[(.+)]", str(column["numpy_type"])))
        }

    def restored(self, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        """Give back periods as dates, and categories, of which pyarrow restores only text."""
        if name in self.categories and not pa.types.is_dictionary(column.type):
            kind = self._written[name].value_type if name in self._written else column.type
            return (column.cast(kind) if pa.types.is_duration(kind) else column).dictionary_encode()
        stored = getattr(column.type, "storage_type", column.type)
        if name not in self._frequencies or stored != pa.int64():
            return column
        return dates.period_starts(column.cast(stored), self._frequencies[name])
