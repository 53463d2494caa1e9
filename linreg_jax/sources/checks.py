"""Check arrays that come from the user, and say where they are wrong."""

from typing import Any

import jax
import numpy as np

from linreg_jax.core.arrays import AnyArray, Rows, checked_rows, in_numpy
from linreg_jax.core.passes import on_host
from linreg_jax.core.sparse import Split, dense, is_sparse
from linreg_jax.sources import devices


def eager(array: AnyArray) -> AnyArray:
    """Give a NumPy view of host data, and leave other data on its device."""
    if isinstance(array, jax.core.Tracer):
        raise ValueError("fit runs on the host. Under jit, vmap or grad use solve or descend.")
    return np.asarray(array) if on_host(array) and not in_numpy(array) else array


def as_split(x: Any, name: str = "x") -> Any:
    """Take in a sparse matrix of SciPy's or of JAX's, and leave anything else as it is."""
    if type(x).__module__.startswith("jax.experimental.sparse"):
        import scipy.sparse

        x = (x.to_bcoo() if hasattr(x, "to_bcoo") else x).update_layout(n_batch=0, n_dense=0)
        values, places = np.asarray(eager(x.data), np.float64), np.asarray(x.indices)
        real = (places < x.shape).all(axis=1)  # the others are padding
        x = scipy.sparse.coo_array((values[real], tuple(places[real].T)), x.shape)
    if not is_sparse(x) or isinstance(x, Split):
        return x
    if x.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, not {x.dtype}.")
    return Split.of(x) if x.ndim == 2 else dense(x)


def eager_rows(x: Any, y: Any, weights: Any = None, *, where: str = "") -> tuple[Rows, bool]:
    """Check the arrays, and put them where x is. Also tell whether y is 1-D."""
    x, y = as_split(x, f"{where}x"), dense(as_split(y, f"{where}y"))
    rows, one_target = checked_rows(x, y, weights, where=where)
    rows = rows.apply(eager)
    if in_numpy(rows.x):
        rows = rows.apply(lambda array: array if in_numpy(array) else np.asarray(array))
    return rows, one_target


def check_weights(rows: Rows, start: int) -> None:
    for first, weights in () if rows.weights is None else devices.host_shards(rows.weights):
        if not (fine := (weights >= 0) & (weights < np.inf)).all():
            place = int(fine.argmin())
            raise ValueError(
                f"weights[{start + first + place}] is {_spelt(weights[place])}. "
                "It must be finite, and 0 or more."
            )


@np.errstate(invalid="ignore")
def finite_rows(array: Any) -> np.ndarray:
    """Find them by a product, which serves sparse rows too. Its small factor prevents overflow."""
    return np.isfinite(array @ np.full(array.shape[1], 1e-30))


def check_finite(rows: Rows, start: int) -> None:
    """Name the first NaN or infinity in a row that counts. It is slow: call it on suspicion."""
    for first, (x, y, weights) in devices.host_blocks(rows):
        for name, array in ("x", x), ("y", y):
            wrong = ~finite_rows(array)
            for row in np.flatnonzero(wrong & (True if weights is None else weights != 0))[:1]:
                [values] = dense(array[row : row + 1])
                column = np.isfinite(values).argmin()
                place = f"row {start + first + row}" + f", column {column}" * (len(values) > 1)
                raise ValueError(
                    f"{name} has {_spelt(values[column])} in {place} (counting from 0). "
                    "Remove that row, or give it the weight 0."
                )


def _spelt(value: Any) -> str:
    return str(float(value)).replace("nan", "NaN")
