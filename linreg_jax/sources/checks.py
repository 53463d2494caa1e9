"""Check arrays that come from the user, and say where they are wrong."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from linreg_jax.core.arrays import AnyArray, Rows, as_columns, namespace
from linreg_jax.core.passes import on_host

_PIECE_VALUES = 1 << 18


def numeric(values: Any, name: str) -> AnyArray:
    """Give a NumPy view of host data, and leave other data on its device."""
    if isinstance(values, jax.core.Tracer):
        raise ValueError("fit runs on the host. Under jit, vmap or grad use solve or descend.")
    if hasattr(values, "tocsr"):
        raise ValueError(f"{name} is a sparse matrix. Pass {name}.toarray(), or batches of it.")
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        array = np.asarray(values) if on_host(values) else values
        array = array.astype(np.float64) if array.dtype.kind == "O" else array
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    if not (array.dtype.kind in "biuf" or jax.dtypes.issubdtype(array.dtype, np.floating)):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}. Text needs a table.")
    return array


def checked_rows(x: Any, y: Any, weights: Any = None, *, where: str = "") -> tuple[Rows, bool]:
    """Check the shapes. Also tell whether y is one target with no axis for it."""
    x, y = numeric(x, "x"), numeric(y, "y")
    for name, array in ("x", x), ("y", y):
        if array.ndim not in (1, 2) or 0 in array.shape[1:]:
            raise ValueError(
                f"{where}{name} has the shape {array.shape}. It needs a row for each observation, "
                "and one or more columns."
            )
    if len(x) != len(y):
        raise ValueError(f"{where}x has {len(x):,} rows, but y has {len(y):,}.")
    if weights is not None and (weights := numeric(weights, "weights")).shape != (len(x),):
        raise ValueError(
            f"{where}weights has the shape {weights.shape}, but x has {len(x):,} rows."
        )
    rows = Rows(as_columns(x), as_columns(y), weights)
    if isinstance(x, np.ndarray):
        rows = rows.apply(np.asarray)
    return rows, y.ndim == 1


def check_weights(rows: Rows, start: int) -> None:
    if rows.weights is not None and (
        bad := _first(rows.weights, lambda w, _: ~(w >= 0) | (w == np.inf))
    ):
        raise ValueError(
            f"weights[{start + bad[0]}] is {bad[2]}. It must be finite, and 0 or more."
        )


def check_finite(rows: Rows, start: int) -> None:
    """Name the first NaN or infinity in a row that counts. It is slow: call it on suspicion."""
    weights = None
    if rows.weights is not None:
        weights = np.zeros(len(rows.x))
        for first, piece in _pieces(rows.weights):
            weights[first : first + len(piece)] = piece

    def wrong(piece: AnyArray, first: int) -> AnyArray:
        counts = True if weights is None else weights[first : first + len(piece), None] != 0
        return ~namespace(piece).isfinite(piece) & counts

    for name, array in ("x", rows.x), ("y", rows.y):
        if bad := _first(array, wrong):
            place = f"row {start + bad[0]}" + (f", column {bad[1]}" if array.shape[1] > 1 else "")
            raise ValueError(
                f"{name} has {bad[2]} in {place} (counting from 0). "
                "Remove that row, or give it the weight 0."
            )


def _first(
    array: AnyArray, is_wrong: Callable[[AnyArray, int], AnyArray]
) -> tuple[int, int, str] | None:
    for first, piece in _pieces(array):
        wrong = is_wrong(piece, first).ravel()
        if wrong.any():
            row, column = divmod(index := int(wrong.argmax()), piece.size // len(piece))
            return first + row, column, str(float(piece.ravel()[index])).replace("nan", "NaN")
    return None


def _pieces(array: AnyArray) -> Iterator[tuple[int, AnyArray]]:
    """Cut an array into blocks, or into this process's shards, each with its first row."""
    if isinstance(array, np.ndarray):
        size = _PIECE_VALUES // math.prod(array.shape[1:]) + 1
        return ((first, array[first : first + size]) for first in range(0, len(array), size))
    return ((shard.index[0].start or 0, shard.data) for shard in array.addressable_shards)
