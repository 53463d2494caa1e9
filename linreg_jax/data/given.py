"""Tell a table from the other kinds of data that a user may give."""

import os
from collections.abc import Mapping
from typing import Any

from linreg_jax.core.sparse import is_sparse

type Data = Any
"""An array, a frame, a file or folder, a list of those, or a stream of (x, y) batches."""


def table_parts(data: Data) -> list[Any] | None:
    """Give the files or frames that make up a table, or None if this is not one."""

    def is_part(item: Any) -> bool:
        # A Polars LazyFrame warns if it is asked for its columns.
        is_frame = any(hasattr(item, a) for a in ("collect_schema", "columns", "read_next_batch"))
        return (is_frame or isinstance(item, str | os.PathLike | Mapping)) and not is_sparse(item)

    if is_part(data):
        return [data]
    several = isinstance(data, list | tuple) and len(data) > 0 and all(map(is_part, data))
    return list(data) if several else None
