"""Keys, which give each row a code beside x and y: its group, its cluster or its fold."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from linreg_jax.core.arrays import Rows, namespace
from linreg_jax.core.passes import Sums
from linreg_jax.data.keys import Codebook, Labels
from linreg_jax.sources import hosts
from linreg_jax.sources.source import Source
from linreg_jax.sources.views import View

type Key = Any
"""A column's name, or an array with a label for each row."""

_MAX_LISTED_KEYS = 4
"""A longer list holds the labels of one key."""


def as_keys(value: Any, has_names: bool) -> tuple[Key, ...]:
    """Read an argument that is one key or a list of them. Only a table `has_names`."""
    if value is None:
        return ()
    value = value.to_frame() if getattr(value, "nlevels", 1) > 1 else value  # a MultiIndex
    if isinstance(value, list | tuple) and 0 < len(value) <= _MAX_LISTED_KEYS:
        if all(np.ndim(item) == 1 or (has_names and isinstance(item, str)) for item in value):
            return tuple(value)
    elif hasattr(value, "columns"):
        return tuple(value[name] for name in value.columns)
    elif getattr(value, "ndim", 1) == 2:
        return tuple(np.asarray(value).T)
    return (value,)


def labels_of(key: Key, rows: int) -> Labels:
    """Check an array of labels."""
    values = np.asarray(key, object if isinstance(key, list | tuple) else None)
    if values.shape != (rows,):
        raise ValueError(
            f"The labels have the shape {values.shape}, but there are {rows:,} rows. "
            "Give one label for each row."
        )
    if (missing := _missing(key, values)).any():
        raise ValueError(
            f"The label of row {missing.argmax()} (counting from 0) is missing. "
            "Give that row a label, or remove it."
        )
    if values.dtype == object:
        values = np.array(values.tolist())
        is_plain = values.dtype != object and values.ndim == 1
        values = values if is_plain else np.array([str(label) for label in values.tolist()])
    if values.dtype.kind == "i" and rows:
        low, high = int(values.min()), int(values.max())
        if high - low < 4 * rows:  # which spares the sort
            return Labels(np.arange(low, high + 1), values.astype(np.int64, copy=False) - low)
    return Labels(*np.unique(values, return_inverse=True))


def _missing(key: Key, values: np.ndarray) -> np.ndarray:
    if hasattr(key, "isna"):
        return np.asarray(key.isna())
    if values.dtype == object:
        return np.array([v is None or str(v != v) != "False" for v in values.tolist()], bool)
    return (values != values) | np.ma.getmask(key)


def agreed(codebook: Codebook) -> Codebook:
    """Give every process one codebook, with the labels of all."""
    if not hosts.is_distributed():
        return codebook
    shared = hosts.gather(lambda: [codebook.labels, codebook.exact])
    merged = Codebook()
    for labels, exact in shared:
        if len(labels):
            merged.codes(Labels(labels, np.arange(len(labels)), exact))
    return merged


def with_codes(rows: Rows, codes: Sequence[np.ndarray]) -> Rows:
    """Put the codes after the targets."""
    with jax.enable_x64(True):
        columns = [rows.y, *(column[:, None] for column in codes)]
        return rows._replace(y=namespace(rows.y).concatenate(columns, axis=1))


def split_codes(rows: Rows, count: int = 1) -> tuple[Rows, np.ndarray]:
    """Undo `with_codes`, and give the codes in NumPy, with the shape (count, m)."""
    if not getattr(rows.y, "is_fully_addressable", True):
        raise ValueError("One array across processes cannot be grouped. Pass each one's own rows.")
    with jax.enable_x64(True):
        codes = np.asarray(rows.y[:, (k := rows.y.shape[1] - count) :]).T.astype(np.intp)
        return rows._replace(y=rows.y[:, :k]), codes


class WithoutKeys(View):
    """The plain rows of a source that gives its keys too."""

    def __init__(self, keyed: Source, count: int) -> None:
        super().__init__(keyed, lambda rows: rows._replace(y=rows.y[:, :-count]))

    def with_keys(self) -> Source:
        return self._source

    def fold_chunks(self, reduce: Callable[[int, Rows], Sums], size: int | None = None) -> Sums:
        return Source.fold_chunks(self, reduce, size)

    def _seen(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        return map(self._function, chunks)  # a slice copies nothing, so a chunk need not be cut
