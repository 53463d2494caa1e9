"""Tell what kind of data the user passed, and open it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from linreg_jax.data.options import Reading, Request, as_names
from linreg_jax.data.schema import Schema
from linreg_jax.fitting import cluster
from linreg_jax.fitting.arrays import Arrays, Stream
from linreg_jax.fitting.source import Source

Data: TypeAlias = Any
"""An array, a frame, a path, a list of paths or frames, or a stream of (x, y) batches."""


class DataOptions(TypedDict, total=False):
    """The keywords that say how data becomes rows. All but `weights` need a table."""

    weights: Any
    features: Sequence[str] | None
    categorical: Sequence[str] | None
    drop: Sequence[str] | None
    reading: Reading | None


def table_parts(data: Data) -> list[Any] | None:
    """Give the files or frames that make up a table, or None if this is not one."""

    def is_part(item: Any) -> bool:
        is_frame = hasattr(item, "columns") or hasattr(item, "read_next_batch")
        return is_frame or isinstance(item, str | os.PathLike | Mapping)

    if is_part(data):
        return [data]
    several = isinstance(data, list | tuple) and len(data) > 0 and all(map(is_part, data))
    return list(data) if several else None


def open_source(x: Data, y: Any, options: DataOptions, schema: Schema | None = None) -> Source:
    """Open the data. A table is read by `schema`, if there is one."""
    if unknown := options.keys() - DataOptions.__annotations__.keys():
        hint = " α and steps go in solver=Descent(...)." if unknown & {"alpha", "steps"} else ""
        raise TypeError(f"Unexpected keyword: {', '.join(sorted(unknown))}.{hint}")
    weights, parts = options.get("weights"), table_parts(x)
    names = (as_names(options.get(key)) for key in ("features", "categorical", "drop"))
    request = Request((), next(names), None, *names)
    if parts is None and isinstance(y, str) and isinstance(x, list) and not x:
        if not cluster.is_distributed():
            raise ValueError("The list of files is empty.")
        parts = []
    if parts is not None:
        from linreg_jax.fitting.tables import Tables  # pyarrow loads only for tables

        if schema is not None:
            request = Request((), tuple(feature.formula for feature in schema.features))
            y = (
                [target.formula for target in schema.targets]
                if y is None or isinstance(y, str)
                else y
            )
            weights = schema.weights.formula if schema.weights and weights is None else weights
        if y is None:
            raise ValueError('Name the target\'s column, as in fit(table, "price").')
        return Tables(parts, y, weights, request, options.get("reading") or Reading(), schema)
    if request != Request(()) or isinstance(y, str) or isinstance(weights, str):
        raise ValueError("Columns have names only in a table, such as a DataFrame or a file.")
    if y is not None:
        return Arrays(x, y, weights)
    if hasattr(x, "shape") or not (isinstance(x, Iterable) or callable(x)):
        raise ValueError("y is missing.")
    if weights is not None:
        raise ValueError("A stream carries its own weights, in batches of (x, y, weights).")
    return Stream(x)
