"""What every equation needs of its arrays: one dtype, known shapes and a precise product."""

from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from linreg_jax.core.entries import Entries, is_sparse_matrix
from linreg_jax.core.sparse import Split, dense

EPS = float(np.finfo(np.float64).eps)
SINGLE_EPS = float(np.finfo(np.float32).eps)

type ArrayLike = jax.typing.ArrayLike | Sequence[Any]
type AnyArray = Any
"""A NumPy or a JAX array, in code that is written once for both."""


class Rows(NamedTuple):
    """m rows of n features and k targets: shapes (m, n), (m, k) and (m,)."""

    x: AnyArray
    y: AnyArray
    weights: AnyArray | None = None

    def apply(self, function: Callable[[AnyArray], AnyArray]) -> "Rows":
        weights = None if self.weights is None else function(self.weights)
        return Rows(function(self.x), function(self.y), weights)

    @property
    def weights_or_ones(self) -> AnyArray:
        """Ones have x's type on a device, and are float64 in NumPy, as all sums there are."""
        if self.weights is not None:
            return self.weights
        xp = namespace(self.x)
        return xp.ones(len(self.x), np.float64 if xp is np else self.x.dtype)

    def take(self, index: Any) -> "Rows":
        return self.apply(lambda array: array[index])

    def blocks(self, size: int) -> Iterator["Rows"]:
        return (self.take(slice(start, start + size)) for start in range(0, len(self.x), size))

    def present(self) -> "Rows":
        """Give the rows whose weight is not 0, in NumPy and in float64."""
        rows = self.apply(lambda array: array if in_numpy(array) else np.asarray(array))
        if rows.weights is not None and not rows.weights.all():
            rows = rows.take(rows.weights != 0)
        return rows.astype(np.float64)

    def dense(self) -> "Rows":
        return self._replace(x=dense(self.x))

    def astype(self, dtype: Any) -> "Rows":
        return self.apply(lambda array: array.astype(dtype, copy=False))


def in_numpy(array: AnyArray) -> bool:
    return isinstance(array, np.ndarray | np.generic | Split)


def is_traced(*values: Any) -> bool:
    arrays = (jax.tree.leaves(value)[0] if is_sparse_matrix(value) else value for value in values)
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def namespace(array: AnyArray) -> ModuleType:
    return np if in_numpy(array) else jnp


def product(a: AnyArray, b: AnyArray) -> AnyArray:
    """Multiply matrices at full precision. JAX's default is TF32 on GPUs and bfloat16 on TPUs."""
    if (in_numpy(a) and in_numpy(b)) or isinstance(a, Entries):
        return a @ b
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def float_dtype(*values: Any) -> np.dtype:
    """Choose the widest float among the arrays, at least float32, or else JAX's default."""
    typed = [value for value in values if hasattr(value, "dtype")]
    dtypes = [v.dtype if isinstance(v.dtype, np.dtype) else as_array(v).dtype for v in typed]
    sizes = [dtype.itemsize for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
    return jax.dtypes.canonicalize_dtype(np.float64 if max(sizes, default=8) >= 8 else np.float32)


def as_array(value: Any, name: str = "An argument") -> AnyArray:
    """Give a user's value as a NumPy or JAX array of real numbers, with NaN for what is missing.

    It stays where it lives and keeps its dtype, because a copy can cost more than the fit.
    """
    if isinstance(value, Split | Entries):
        return value
    if hasattr(value, "tocsr") or hasattr(value, "todense"):
        dense = "toarray" if hasattr(value, "toarray") else "todense"
        raise ValueError(f"{name} is a sparse matrix. Make it dense with .{dense}().")
    if hasattr(type(value), "collect"):
        raise ValueError(f"{name} is a lazy table. Load it with .collect().")
    try:
        array = value if isinstance(value, jax.Array) else _converted(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}. Text needs a table.")
    return array


def _converted(value: Any) -> AnyArray:
    if isinstance(value, list | tuple):
        kinds = set(map(type, jax.tree.leaves(value)))
        if any(issubclass(kind, jax.core.Tracer) for kind in kinds):
            return jnp.asarray(value)
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            value = [_converted(part) for part in value]
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        return np.where(value.mask, np.nan, value.data)
    if hasattr(type(value), "detach"):  # a PyTorch tensor, whose bfloat16 NumPy cannot read
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    array = np.asarray(value)
    if array.dtype == object and hasattr(value, "isna"):  # pandas.NA is no float
        array = np.where(value.isna(), np.nan, array)
    return array.astype(np.float64) if array.dtype == object else array


def as_float(value: Any, dtype: np.dtype, name: str = "An argument") -> AnyArray:
    # Casting before JAX sees the value keeps int64 from wrapping to int32.
    return jax.tree.map(jnp.asarray, as_array(value, name).astype(dtype, copy=False))


def as_features(x: Any, in_batches: bool = False) -> AnyArray:
    """Give the x of a pure function that needs only its products, and so may be sparse."""
    if not is_sparse_matrix(x):
        return x
    entries = Entries.of(x, in_batches)
    return entries.with_values(as_array(entries.values, "x"))


def with_ones(x: AnyArray, value: AnyArray = 1) -> AnyArray:
    if isinstance(x, Entries):
        return x.with_ones()
    return jnp.pad(x, ((0, 0), (1, 0)), constant_values=value)


def as_columns(array: AnyArray) -> AnyArray:
    """Read a 1-D array as one column."""
    if array.ndim == 2:
        return array
    if array.ndim != 1:
        raise ValueError(f"Arrays have 1 or 2 axes, and this has the shape {array.shape}.")
    return array[:, None]


def checked_rows(
    x: Any, y: Any, weights: Any = None, *, where: str = "", min_columns: int = 1
) -> tuple[Rows, bool]:
    """Convert the arrays and check their shapes. Also tell whether y is 1-D."""
    x, y = as_array(x, f"{where}x"), as_array(y, f"{where}y")
    for name, array in ("x", x), ("y", y):
        if array.ndim not in (1, 2) or (array.ndim == 2 and array.shape[1] < min_columns):
            raise ValueError(
                f"{where}{name} has the shape {array.shape}. It needs a row for each observation, "
                "and one or more columns."
            )
    if len(x) != len(y):
        raise ValueError(f"{where}x has {len(x):,} rows, but y has {len(y):,}.")
    if weights is not None and (weights := as_array(weights, f"{where}weights")).shape != (len(x),):
        raise ValueError(
            f"{where}weights has the shape {weights.shape}, but x has {len(x):,} rows."
        )
    return Rows(as_columns(x), as_columns(y), weights), y.ndim == 1


def as_rows(x: Any, y: Any, weights: Any) -> tuple[Rows, tuple[int, ...]]:
    """Give a pure function's rows, and the shape of a row of y. A masked row gets the weight 0."""
    if is_sparse_matrix(x):
        raise ValueError(
            "x is a sparse matrix, and this would make it dense. Use descend or sweep, or give fit "
            "a SciPy matrix. If it is small, make it dense with .toarray() or .todense()."
        )
    rows, one_target = checked_rows(x, y, weights, min_columns=0)
    if len(rows.x) == 0:
        raise ValueError("x has no rows.")
    for value in x, y, weights:
        if isinstance(value, np.ma.MaskedArray) and value.mask.any():
            kept = ~as_columns(value.mask).any(axis=1)
            given = kept if rows.weights is None else rows.weights
            rows = rows._replace(weights=namespace(given).where(kept, given, 0))
    return rows, () if one_target else rows.y.shape[1:]


def float_rows(rows: Rows, dtype: np.dtype) -> Rows:
    """Move rows into JAX, and blank what would turn a weight of 0 into NaN."""
    return blank_absent(rows.apply(lambda array: as_float(array, dtype)))


def blank_absent(rows: Rows) -> Rows:
    """Zero the NaN and huge values of rows that weigh nothing.

    Their ordinary values stay, because the derivative by that weight depends on them.
    """
    if rows.weights is None:
        return rows
    present, huge = rows.weights != 0, float(jnp.finfo(rows.x.dtype).max) ** 0.25

    def blanked(values: AnyArray, present: AnyArray) -> AnyArray:
        return jnp.where(present | (jnp.abs(values) < huge), values, 0)

    x, y = rows.x, blanked(rows.y, present[:, None])
    if isinstance(x, Entries):
        return Rows(x.with_values(blanked(x.values, x.of_rows(present))), y, rows.weights)
    return Rows(blanked(x, present[:, None]), y, rows.weights)


def require_shape(array: AnyArray, shape: tuple[int | None, ...], rule: str) -> None:
    chex.assert_shape(array, shape, custom_message=rule, exception_type=ValueError)


def mean(values: jax.Array, weights: jax.Array | None) -> jax.Array:
    """Take the weighted mean over rows."""
    if weights is None:
        return jnp.mean(values, axis=0)
    return product(weights, values) / jnp.sum(weights)


def varies(mean: AnyArray, spread: AnyArray) -> AnyArray:
    """Tell which columns are not constant: float32's last digit counts, and float64's does not."""
    return spread > max(4 * EPS, float(jnp.finfo(spread.dtype).eps) / 16) * abs(mean)


def rounded(value: AnyArray) -> AnyArray:
    """Make every use see the same float. XLA may fuse a product, unrounded, into just some."""
    return value if in_numpy(value) else jnp.where(jnp.isfinite(value), value, jnp.nan)


def centre(values: jax.Array, weights: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    """Subtract the mean, and then the mean that its rounding left."""
    rough = rounded(mean(values, weights))
    error = jax.lax.stop_gradient(mean(values - rough[None], weights))  # 0 but for rounding
    return values - rough[None] - error[None], rough + error


def is_zero(value: Any) -> bool:
    """Tell whether an option is off in a way that is known before tracing."""
    return isinstance(value, int | float | np.generic) and value == 0
