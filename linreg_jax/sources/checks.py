"""Check arrays that come from the user, and say where they are wrong."""

from typing import Any

import jax
import numpy as np

from linreg_jax.core.arrays import AnyArray, Rows, checked_rows
from linreg_jax.core.passes import on_host
from linreg_jax.sources import devices


def eager(array: AnyArray) -> AnyArray:
    """Give a NumPy view of host data, and leave other data on its device."""
    if isinstance(array, jax.core.Tracer):
        raise ValueError("fit runs on the host. Under jit, vmap or grad use solve or descend.")
    return np.asarray(array) if on_host(array) else array


def eager_rows(x: Any, y: Any, weights: Any = None, *, where: str = "") -> tuple[Rows, bool]:
    """Check the arrays, and put them where x is. Also tell whether y is 1-D."""
    rows, one_target = checked_rows(x, y, weights, where=where)
    rows = rows.apply(eager)
    return rows.apply(np.asarray) if isinstance(rows.x, np.ndarray) else rows, one_target


def check_weights(rows: Rows, start: int) -> None:
    for first, weights in () if rows.weights is None else devices.host_shards(rows.weights):
        if not (fine := (weights >= 0) & (weights < np.inf)).all():
            place = int(fine.argmin())
            raise ValueError(
                f"weights[{start + first + place}] is {_spelt(weights[place])}. "
                "It must be finite, and 0 or more."
            )


def check_finite(rows: Rows, start: int) -> None:
    """Name the first NaN or infinity in a row that counts. It is slow: call it on suspicion."""
    for first, (x, y, weights) in devices.host_blocks(rows):
        for name, array in ("x", x), ("y", y):
            wrong = ~np.isfinite(array) & (True if weights is None else weights[:, None] != 0)
            for row, column in np.argwhere(wrong)[:1]:
                place = f"row {start + first + row}" + f", column {column}" * (array.shape[1] > 1)
                raise ValueError(
                    f"{name} has {_spelt(array[row, column])} in {place} (counting from 0). "
                    "Remove that row, or give it the weight 0."
                )


def _spelt(value: Any) -> str:
    return str(float(value)).replace("nan", "NaN")
