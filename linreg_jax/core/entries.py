"""A sparse x on a JAX device: a list of its entries, which is known by its products."""

import dataclasses
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_jax.core.compiling import padded_size

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Entries:
    """Values with their rows and columns, in any order. Those in the same place add up.

    Padding has the value 0, and lies just outside the shape.
    """

    values: Array
    rows: Array
    columns: Array
    shape: tuple[int, int] = dataclasses.field(metadata=_STATIC)
    longest_row: int = dataclasses.field(metadata=_STATIC)
    """No row has entries in more columns than this, which bounds the size of a mini-batch."""

    ndim = 2

    @classmethod
    def of(cls, x: Any, in_batches: bool = False) -> "Entries":
        """Take a matrix of JAX's or of SciPy's, in any format. A 1-D x is one column."""
        if x.ndim not in (1, 2):
            raise ValueError(f"x has the shape {x.shape}. Use vmap for a batch of sparse matrices.")
        shape = x.shape[0], x.shape[1] if x.ndim == 2 else 1
        if hasattr(x, "tocsr"):
            x = x.reshape(shape).tocoo() if hasattr(x, "tocoo") else x.tocsr().tocoo()
            values, places = x.data, (x.row.astype(np.int32), x.col.astype(np.int32))
        elif hasattr(x, "n_batch"):
            values, places = _listed(x)
        else:
            raise ValueError(f"x is a {type(x).__name__}. JAX's sparse x must be a BCOO or a BCSR.")
        longest = min(_longest_row(x), shape[1]) if in_batches else shape[1]
        # Given constant places, XLA would spend minutes on sorting and summing them as it compiles.
        rows, columns = jax.lax.optimization_barrier(places)
        return cls(values, rows, columns, shape, longest)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def with_values(self, values: Array) -> "Entries":
        return dataclasses.replace(self, values=values)

    def astype(self, dtype: Any, copy: bool = False) -> "Entries":
        return self.with_values(self.values.astype(dtype, copy=copy))

    def __abs__(self) -> "Entries":
        return self.with_values(jnp.abs(self.values))

    @property
    def T(self) -> "Entries":
        return Entries(self.values, self.columns, self.rows, self.shape[::-1], len(self))

    def __matmul__(self, other: Array) -> Array:
        if 0 in self.shape:
            return jnp.zeros((len(self), *other.shape[1:]), other.dtype)
        values = self.values if other.ndim == 1 else self.values[:, None]
        terms = values * other.at[self.columns].get(mode="clip", wrap_negative_indices=False)
        return jax.ops.segment_sum(terms, self.rows, len(self))

    def of_rows(self, values: Array) -> Array:
        """Give each entry the value that belongs to its row."""
        return values.at[self.rows].get(mode="fill", fill_value=0)

    def with_ones(self) -> "Entries":
        """Put a column of ones first."""
        (m, n), every_row = self.shape, jnp.arange(len(self), dtype=jnp.int32)
        return Entries(
            jnp.append(self.values, jnp.ones(m, self.dtype)),
            jnp.append(self.rows, every_row),
            jnp.append(self.columns + 1, jnp.zeros_like(every_row)),
            (m, n + 1),
            self.longest_row + 1,
        )

    @jax.jit
    def canonical(self) -> "Entries":
        """Sort by row and then by column, and add up the entries in each place."""
        if not (size := len(self.values)):
            return self
        rows, columns, order = jax.lax.cond(
            jnp.all(_steps(self.rows, self.columns) >= 0),
            lambda *arrays: arrays,
            lambda *arrays: jax.lax.sort(arrays, num_keys=2),
            self.rows,
            self.columns,
            jnp.arange(size, dtype=jnp.int32),
        )
        slots = jnp.pad(jnp.cumsum(_steps(rows, columns) != 0), (1, 0))
        return dataclasses.replace(
            self,
            values=jax.ops.segment_sum(self.values[order], slots, size),
            rows=jnp.full_like(rows, self.shape[0]).at[slots].set(rows),
            columns=jnp.full_like(columns, self.shape[1]).at[slots].set(columns),
        )

    def __getitem__(self, chosen: Array) -> "Entries":
        """Take rows of a canonical matrix. Only a row that is taken twice may be cut short."""
        size = min(len(self.values), len(chosen) * self.longest_row)
        chosen = chosen.astype(jnp.int32)
        starts, stops = jnp.searchsorted(self.rows, jnp.stack([chosen, chosen + 1]))
        ends, slots = jnp.cumsum(stops - starts), jnp.arange(size)
        rows = jnp.searchsorted(ends, slots, side="right")
        places = jnp.where(slots < ends[-1], slots + (stops - ends)[rows], len(self.values))
        return Entries(
            self.values.at[places].get(mode="fill", fill_value=0),
            rows,
            self.columns.at[places].get(mode="fill", fill_value=self.shape[1]),
            (len(chosen), self.shape[1]),
            self.longest_row,
        )


def is_sparse_matrix(x: Any) -> bool:
    """Tell a matrix of SciPy's or of JAX's, without importing either."""
    jax_sparse = sys.modules.get("jax.experimental.sparse")
    return hasattr(x, "tocsr") or (jax_sparse is not None and isinstance(x, jax_sparse.JAXSparse))


@jax.jit
def _listed(x: Any) -> tuple[Array, tuple[Array, Array]]:
    """Give the values and places of a BCOO or a BCSR, whose padding may hold anything."""
    x = jax.lax.optimization_barrier(x)
    x = (x.to_bcoo() if hasattr(x, "to_bcoo") else x).update_layout(n_batch=0, n_dense=0)
    m, n = x.shape if x.ndim == 2 else (len(x), 1)
    rows = x.indices[:, 0].astype(jnp.int32)
    columns = x.indices[:, 1].astype(jnp.int32) if x.ndim == 2 else 0 * rows
    rows, columns = (
        jnp.where(rows < 0, rows + m, rows),
        jnp.where(columns < 0, columns + n, columns),
    )
    inside = (rows >= 0) & (rows < m) & (columns >= 0) & (columns < n)
    places = jnp.where(inside, rows, m), jnp.where(inside, columns, n)
    return jnp.where(inside, x.data, jnp.zeros_like(x.data)), places


def _longest_row(x: Any) -> int:
    """Bound the entries in a row. Traced places allow no bound but that of the layout."""
    if hasattr(x, "row"):
        counts = np.bincount(x.row)
    elif x.n_batch or x.n_dense or isinstance(x.indices, jax.core.Tracer):
        return x.shape[-1] if x.n_dense or x.n_batch == 2 else x.nse
    elif hasattr(x, "indptr"):
        counts = np.diff(np.asarray(x.indptr))
    else:
        rows = np.asarray(x.indices)[:, 0].astype(int)
        counts = np.bincount(rows[rows < len(x)] % len(x))
    return padded_size(int(counts.max(initial=1)))


def _steps(rows: Array, columns: Array) -> Array:
    """Compare each place with the one before. The result is above 0 where it comes later."""
    return jnp.where(jnp.diff(rows) == 0, jnp.diff(columns), jnp.diff(rows))
