"""What every equation needs of its arrays: one dtype, known shapes and a precise product."""

from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np

EPS = float(np.finfo(np.float64).eps)
SINGLE_EPS = float(np.finfo(np.float32).eps)

ArrayLike: TypeAlias = jax.typing.ArrayLike | Sequence[Any]
AnyArray: TypeAlias = Any
"""A NumPy or a JAX array, in code that is written once for both."""


class Rows(NamedTuple):
    """m rows of n features and k targets: shapes (m, n), (m, k) and (m,)."""

    x: AnyArray
    y: AnyArray
    weights: AnyArray | None = None

    def apply(self, function: Callable[[AnyArray], AnyArray]) -> "Rows":
        weights = None if self.weights is None else function(self.weights)
        return Rows(function(self.x), function(self.y), weights)

    def take(self, index: Any) -> "Rows":
        return self.apply(lambda array: array[index])

    def blocks(self, size: int) -> Iterator["Rows"]:
        return (self.take(slice(start, start + size)) for start in range(0, len(self.x), size))

    def present(self) -> "Rows":
        """Give the rows whose weight is not 0, in NumPy and in float64."""
        rows = self.apply(np.asarray)
        if rows.weights is not None and not rows.weights.all():
            rows = rows.take(rows.weights != 0)
        return rows.astype(np.float64)

    def astype(self, dtype: Any) -> "Rows":
        return self.apply(lambda array: array.astype(dtype, copy=False))


def namespace(array: AnyArray) -> ModuleType:
    return np if isinstance(array, np.ndarray | np.generic) else jnp


def product(a: AnyArray, b: AnyArray) -> AnyArray:
    """Multiply matrices at full precision. JAX's default is TF32 on GPUs and bfloat16 on TPUs."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a @ b
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def float_dtype(*values: Any) -> np.dtype:
    """Choose the widest float among the arrays, at least float32, or else JAX's default."""
    dtypes = [value.dtype for value in values if hasattr(value, "dtype")]
    sizes = [dtype.itemsize for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
    return jax.dtypes.canonicalize_dtype(np.float64 if max(sizes, default=8) >= 8 else np.float32)


def as_array(value: ArrayLike) -> AnyArray:
    """Make an array where the value lives, because a copy into JAX can cost more than the fit."""
    if isinstance(value, np.ndarray | jax.Array):
        return value if isinstance(value, jax.Array) else np.asarray(value)
    on_device = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))
    return jnp.asarray(value) if on_device else np.asarray(value)


def as_float(value: ArrayLike, dtype: np.dtype) -> jax.Array:
    # Casting before JAX sees the value keeps int64 from wrapping to int32.
    return jnp.asarray(as_array(value).astype(dtype, copy=False))


def as_columns(array: AnyArray) -> AnyArray:
    """Read a 1-D array as one column."""
    if array.ndim == 2:
        return array
    chex.assert_rank(array, 1, custom_message="Arrays have 1 or 2 axes.", exception_type=ValueError)
    return array[:, None]


def as_rows(x: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> Rows:
    """Check that the shapes match, and leave the arrays where they are."""
    weights = None if weights is None else as_array(weights)
    rows = Rows(as_columns(as_array(x)), as_columns(as_array(y)), weights)
    m = len(rows.x)
    if m == 0:
        raise ValueError("x has no rows.")
    require_shape(rows.y, (m, None), "y needs one row for each row of x.")
    if rows.weights is not None:
        require_shape(rows.weights, (m,), "weights need one entry for each row of x.")
    return rows


def float_rows(rows: Rows, dtype: np.dtype) -> Rows:
    """Move rows into JAX, and blank what would turn a weight of 0 into NaN."""
    return blank_absent(rows.apply(lambda array: as_float(array, dtype)))


def blank_absent(rows: Rows) -> Rows:
    """Zero the NaN and huge values of rows that weigh nothing.

    Their ordinary values stay, because the derivative by that weight depends on them.
    """
    if rows.weights is None:
        return rows
    present = (rows.weights != 0)[:, None]
    huge = float(jnp.finfo(rows.x.dtype).max) ** 0.25
    x, y = (jnp.where(present | (jnp.abs(a) < huge), a, 0) for a in (rows.x, rows.y))
    return Rows(x, y, rows.weights)


def require_shape(array: AnyArray, shape: tuple[int | None, ...], rule: str) -> None:
    chex.assert_shape(array, shape, custom_message=rule, exception_type=ValueError)


def mean(values: jax.Array, weights: jax.Array | None) -> jax.Array:
    """Take the weighted mean over rows."""
    if weights is None:
        return jnp.mean(values, axis=0)
    return product(weights, values) / jnp.sum(weights)


def is_zero(value: Any) -> bool:
    """Tell whether an option is off in a way that is known before tracing."""
    return isinstance(value, int | float | np.generic) and value == 0
