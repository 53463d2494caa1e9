"""The sparse columns of pandas."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa


@dataclasses.dataclass(frozen=True)
class SparseColumn:
    size: int
    rows: np.ndarray
    values: np.ndarray
    fill: Any
    """The value of all other rows."""

    @classmethod
    def of(cls, column: Any) -> "SparseColumn | None":
        """Take a pandas column, if it holds sparse numbers."""
        kind = getattr(column, "dtype", None)
        if not hasattr(kind, "fill_value") or column.dtype.subtype.kind not in "biuf":
            return None
        array = getattr(column, "array", column)
        fill = (
            array.fill_value if isinstance(array.fill_value, int | float | np.generic) else np.nan
        )
        return cls(len(array), array.sp_index.to_int_index().indices, array.sp_values, fill)

    def __len__(self) -> int:
        return self.size

    @property
    def is_mostly_missing(self) -> bool:
        return self.fill != self.fill and 2 * len(self.rows) < self.size

    def slice(self, start: int, size: int) -> pa.Array:
        """Give some rows in full."""
        kind = np.result_type(self.values, self.fill)
        dense = np.full(min(size, self.size - start), self.fill, kind)
        stored = slice(*np.searchsorted(self.rows, [start, start + size]))
        dense[self.rows[stored] - start] = self.values[stored]
        return pa.array(dense)


def sparse_matrix(columns: Sequence[SparseColumn]) -> Any:
    """Join columns that are filled with zeros."""
    import scipy.sparse  # which dense data need not wait for

    values = np.concatenate([column.values for column in columns], dtype=np.float64)
    rows = np.concatenate([column.rows for column in columns])
    starts = np.cumsum([0, *(len(column.rows) for column in columns)])
    shape = columns[0].size, len(columns)
    return scipy.sparse.csc_array((values, rows, starts), shape).tocsr()
