"""Parquet files, with the types that their writer's frame had."""

import base64
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from linreg_jax.data.formats.stored_types import StoredTypes
from linreg_jax.data.fragment import Fragment, batch_rows


class ParquetFile(Fragment):
    def __init__(self, label: str, path: Path) -> None:
        self.label, self._path = label, path
        with self._open() as file:
            stored, written = file.schema_arrow, _written_schema(file)
        super().__init__(label, stored.names)
        self._types = StoredTypes(stored, written)
        self._stored = dict(zip(self.names, stored.names, strict=True))
        self.pandas_index, self.categories = self._types.index, self._types.categories

    @contextlib.contextmanager
    def _open(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            with pyarrow.parquet.ParquetFile(
                self._path,
                buffer_size=1 << 16,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # nanoseconds overflow after the year 2262
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.label} is damaged or cut short: {error}") from None

    def batches(self, wanted: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
        stored = {name: self._stored[name] for name in wanted}
        with self._open() as file:
            for batch in file.iter_batches(batch_rows(len(wanted)), columns=list(stored.values())):
                yield {name: self._types.restored(own, batch[own]) for name, own in stored.items()}


def _written_schema(file: pyarrow.parquet.ParquetFile) -> pa.Schema:
    encoded = (file.metadata.metadata or {}).get(b"ARROW:schema")
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded))) if encoded else pa.schema([])
